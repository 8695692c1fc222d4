"""Scores the rollouts of one problem, and shows the advantages that GRPO would train on.

python examples/score_group.py [TOKENIZER]
"""

import sys

from supertok_rl import Reward

SUM = "12 * 4 is 48, and 48 - 6 is 42. "
DOUBT = "Wait, is that right? Hmm, maybe I misread the problem. "
THINKING = {
    "direct": SUM,
    "recovers": SUM + DOUBT + "Let me check: adding 6 back gives 48, and a quarter of that is 12. ",
    "circles": SUM + DOUBT * 8,
}

reward = Reward(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
responses = {name: f"<think>{thinking}</think>\\boxed{{42}}" for name, thinking in THINKING.items()}
responses["wrong"] = "<think>12 * 4 is 48.</think>\\boxed{48}"
scores = [reward(response, ground_truth="42") for response in responses.values()]

print("rollout    score  steps  length  confusion  recovery  advantage")
for name, score, advantage in zip(responses, scores, reward.advantages(scores), strict=True):
    terms = f"{score.length:7.3f} {score.confusion:10.3f} {score.recovery:9.3f}"
    print(f"{name:9} {score.score:6.3f} {score.steps:6.0f} {terms} {advantage:10.3f}")
