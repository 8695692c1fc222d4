"""Writes synthetic_problems.jsonl and synthetic_traces.jsonl from templates. No model wrote these traces.

They show the formats and let every command run in seconds. Nothing measured on them says anything about a real model.

    python examples/make_synthetic_data.py [FOLDER]
"""

import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from supertok_rl.runs.atomic import write_jsonl

PROBLEMS, ROLLOUTS = 24, 4
GOODS = ("pens", "apples", "tiles", "stamps", "bolts", "candles")
DOUBTS = (
    "Wait, that is not right. Did I multiply {boxes} by {each} correctly?",
    "Hmm, maybe the {sold} {goods} were taken from each box.",
    "But the problem says that {sold} {goods} are sold.",
    "But then again, it could be {wrong} instead of {left}.",
)
STEPS = {
    "solve": (
        "Okay, so I need to find how many {goods} are left. Let me think about this step by step.",
        "First, there are {boxes} boxes with {each} {goods} in each, which gives {boxes} * {each} = {total}.",
        "Next, I need to subtract the {sold} that are sold. That means {total} - {sold} = {left}.",
    ),
    "check": ("Let me check that again. Adding them back gives {left} + {sold} = {total}, which matches.",),
    "doubt": DOUBTS[:2],
    "recover": (
        "Alternatively, let me try another way. All but one box hold {most}, and the last one brings that to {total}.",
    ),
    "circle": DOUBTS * 3,
    "loop": DOUBTS * 32,
}
# Each way of thinking, how often it is drawn, and how often it ends in the right answer.
MANNERS = (
    (("solve",), 3, 0.8),
    (("solve", "check"), 3, 0.9),
    (("solve", "doubt", "recover"), 3, 0.9),
    (("solve", "circle"), 2, 0.5),
    (("solve", "loop"), 1, 0.0),
)


def draw_numbers(rng: random.Random) -> dict[str, Any]:
    boxes, each, sold = rng.randint(4, 19), rng.randint(12, 48), rng.randint(5, 40)
    total = boxes * each
    given = {"goods": rng.choice(GOODS), "boxes": boxes, "each": each, "sold": sold}
    return given | {"total": total, "most": total - each, "left": total - sold, "wrong": total + sold}


def rollouts(numbers: dict[str, Any], rng: random.Random) -> Iterator[dict[str, Any]]:
    for manner, _, accuracy in rng.choices(MANNERS, [weight for _, weight, _ in MANNERS], k=ROLLOUTS):
        response = "<think>\n" + "\n\n".join(line.format(**numbers) for step in manner for line in STEPS[step])
        correct, truncated = rng.random() < accuracy, "loop" in manner
        if not truncated:
            answer = numbers["left" if correct else "wrong"]
            response += f"\n\nTherefore, the answer is {answer}.\n</think>\n\nThere are \\boxed{{{answer}}} left."
        yield {"response": response, "correct": correct, "truncated": truncated}


def main(folder: Path) -> None:
    rng = random.Random(0)
    problems, traces = [], []
    for number in range(PROBLEMS):
        numbers = draw_numbers(rng)
        question = "A shop has {boxes} boxes of {each} {goods}, and sells {sold} {goods}. How many are left?"
        problem = {"problem_id": f"shop-{number}", "benchmark": "synthetic", "prompt": question.format(**numbers)}
        problems.append(problem | {"ground_truth": str(numbers["left"])})
        traces += [problems[-1] | {"model": "synthetic"} | rollout for rollout in rollouts(numbers, rng)]
    write_jsonl(folder / "synthetic_problems.jsonl", problems)
    write_jsonl(folder / "synthetic_traces.jsonl", traces)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent)
