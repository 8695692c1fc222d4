"""How many pairs of correct rollouts of one problem each part of the reward puts in another order.

Weights were tuned on half of the problems. This reports on the other half; `--tuning` shows the first.
"""

import sys
from dataclasses import replace

import numpy as np
from data import DATA

from supertok_rl import Reward, read_traces
from supertok_rl.config import Config
from supertok_rl.reward.advantages import group_rows, recovery_decided
from supertok_rl.traces.split import is_held_out

SETS = {"r1-llama-8b-math-groups": "r1-distill-llama", "gemma-4-mmlu-pro-groups": "qwen3"}
# What is switched off, to compare the default with.
PARTS = {
    "confusion and recovery": {"confusion": 0, "recovery": 0},
    "repeats": {"loop_cost": 0, "repeat_cost": 0, "restate_cost": 0},
    "the transition table": {"transition_cost": 0},
    "recovery": {"recovery": 0},
    "transitions and recovery": {"transition_cost": 0, "recovery": 0},
}


def measure(name, tokenizer, held_out):
    default = Reward(DATA / "tokenizers" / tokenizer)
    traces = read_traces(DATA / "traces" / f"{name}.jsonl.gz")
    traces = [trace for trace in traces if trace.correct and is_held_out(trace.split_key, 0.5) == held_out]
    ids = [default.tokenizer.encode(trace.response) for trace in traces]
    scores = default.score_many(ids, correct=True, truncated=[trace.truncated for trace in traces])
    steps, full, finished = np.transpose([(score.steps, score.score, score.acc) for score in scores])
    groups = np.where(finished, np.unique([trace.group for trace in traces], return_inverse=True)[1], np.nan)
    first, second = np.nonzero(np.triu(groups[:, None] == groups, 1))
    near = np.maximum(steps[first], steps[second]) <= 1.1 * np.minimum(steps[first], steps[second])

    print(f"\n{name}: {len(first):,} pairs, {near.sum():,} of them within 10% in length\n")
    print("| part | reorders, within 10% | reorders, all pairs |\n|---|---|---|")
    for part, switches in PARTS.items():
        config = Config(reward=replace(default.config.reward, **switches))
        without = np.array(list(map(float, Reward(default.tokenizer, config=config).score_many(ids, correct=True))))
        flipped = (full[first] - full[second]) * (without[first] - without[second]) < 0  # a broken tie is no flip
        print(f"| {part} | {flipped[near].mean():.1%} | {flipped.mean():.1%} |")
    means = {term: np.mean([getattr(score, term) for score in scores]) for term in ("length", "confusion", "recovery")}
    spread = np.mean([full[groups == group].std() for group in np.unique(groups[first])])
    print("\nMeans:", ", ".join(f"{term} {mean:.4f}" for term, mean in means.items()), end="; ")
    print(f"standard deviation of scores within a problem {spread:.3f}")


def decided_share(name, tokenizer):
    """Of the mixed groups of 8 that each problem's rollouts make, in the order of the file."""
    traces = list(read_traces(DATA / "traces" / f"{name}.jsonl.gz"))
    columns = {key: [getattr(trace, key) for trace in traces] for key in ("correct", "truncated")}
    scores = Reward(DATA / "tokenizers" / tokenizer).score_many([trace.response for trace in traces], **columns)
    problems = group_rows(trace.group for trace in traces)
    groups = [[scores[row] for row in rows[at : at + 8]] for rows in problems for at in range(0, len(rows) - 7, 8)]
    mixed = [group for group in groups if len({score.acc for score in group}) == 2]
    print(f"Recoveries decided {sum(map(recovery_decided, mixed))} of {len(mixed)} mixed groups of 8;", end=" ")
    print(f"{np.mean([score.recoveries > 0 for score in scores]):.0%} of the traces hold one.")


if __name__ == "__main__":
    for name, tokenizer in SETS.items():
        measure(name, tokenizer, held_out="--tuning" not in sys.argv)
        decided_share(name, tokenizer)
