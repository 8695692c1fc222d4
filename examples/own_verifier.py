"""Keeps your own check of correctness, and prices the tokens of the answers that pass it.

In a config, the same function is `reward.verifier: examples/own_verifier.py:is_anagram`.

    python examples/own_verifier.py [TOKENIZER]
"""

import sys

from supertok_rl import Reward


def is_anagram(answer: str, ground_truth: str) -> bool:
    """`answer` is the text after the thinking."""
    word = answer.strip().lower()
    return word != ground_truth and sorted(word) == sorted(ground_truth)


if __name__ == "__main__":
    reward = Reward(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct", verifier=is_anagram)
    for word in ("silent", "enlist", "listed"):
        score = reward(f"<think>Move the letters of listen around.</think>{word}", ground_truth="listen")
        print(f"{word}: acc {score.acc:.0f}, score {score.score:.3f}")
