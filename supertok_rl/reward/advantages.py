"""Advantages within one group: accuracy as GRPO has it, then shaping, which never ranks the wrong rollouts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from supertok_rl.config import ConfigLike, as_config
from supertok_rl.config.reward import RewardConfig
from supertok_rl.reward.score import Score, cost_slope

Scores = Iterable[Score | Mapping[str, Any]]

_EPSILON = 1e-6  # GRPO's, as verl has it
# In a mixed group, shaping may take this much of a correct rollout's advantage, so that it stays above zero.
_MOST_TAKEN = 0.75


def as_scores(scores: Scores) -> list[Score]:
    return [score if isinstance(score, Score) else Score.from_dict(score) for score in scores]


def advantages(scores: Scores, config: ConfigLike = None, pressure: float = 1.0) -> list[float]:
    """One group's advantages. A rollout that is left out gets 0, and the rest are as if it were not there."""
    group, config = as_scores(scores), as_config(config)
    accuracy = accuracy_advantages(group, config)
    shaped = shaping(group, config, accuracy, pressure)
    return [base + extra for base, extra in zip(accuracy, shaped, strict=True)]


def accuracy_advantages(scores: Scores, config: ConfigLike = None) -> list[float]:
    """`acc` less the group's mean, divided by its standard deviation if `reward.normalize`."""
    group = as_scores(scores)
    counted = [score.acc for score in group if not score.left_out]
    if len(set(counted)) < 2:
        return [0.0] * len(group)
    mean = math.fsum(counted) / len(counted)
    deviation = math.sqrt(math.fsum((acc - mean) ** 2 for acc in counted) / (len(counted) - 1))
    scale = deviation + _EPSILON if as_config(config).reward.normalize else 1.0
    return [0.0 if score.left_out else (score.acc - mean) / scale for score in group]


def shaping(
    scores: Scores, config: ConfigLike = None, accuracy: Sequence[float] | None = None, pressure: float = 1.0
) -> list[float]:
    """What to add to a group's accuracy advantages. It sums to zero, and is zero for every wrong rollout.

    A host that works out the accuracy advantages itself passes them, so that the limit on shaping fits them.
    `pressure` multiplies `reward.shaping_weight`.
    """
    group, config = as_scores(scores), as_config(config)
    correct = right_rows(group)
    shaped = [0.0] * len(group)
    if len(correct) < 2:
        return shaped
    # Measured from one of them, so that equal scores give exactly zero and not rounding noise.
    gaps = [group[index].score - group[correct[0]].score for index in correct]
    mean = math.fsum(gaps) / len(gaps)
    # Scores flatten far from `length_scale`. Divided by their slope, a 10% cut is worth the same at any length.
    settings, steps = config.reward, math.fsum(group[index].steps for index in correct) / len(correct)
    slope = cost_slope(steps or settings.length_scale, settings)
    weight = length_price(settings, pressure) / slope if slope else 0.0
    if any(score.acc <= 0 and not score.left_out for score in group) and min(gaps) < mean:
        accuracy = accuracy_advantages(group, config) if accuracy is None else accuracy
        room = _MOST_TAKEN * max(0.0, min(float(accuracy[index]) for index in correct))
        weight = min(weight, room / (mean - min(gaps)))
    for index, gap in zip(correct, gaps, strict=True):
        shaped[index] = weight * (gap - mean)
    return shaped


def right_rows(group: Sequence[Score]) -> list[int]:
    return [index for index, score in enumerate(group) if score.acc > 0 and not score.left_out]


def length_price(settings: RewardConfig, pressure: float = 1.0) -> float:
    """The advantage lost for each share that a rollout is charged above the others: by default, 0.0625 for 10%."""
    return pressure * settings.shaping_weight / 4


def group_rows(groups: Iterable[Any]) -> list[list[int]]:
    """The positions that share each group key, in order of first appearance."""
    rows: dict[Any, list[int]] = {}
    for index, key in enumerate(groups.tolist() if hasattr(groups, "tolist") else groups):
        rows.setdefault(key, []).append(index)
    return list(rows.values())


def batch_advantages(
    scores: Scores, groups: Iterable[Any], config: ConfigLike = None, pressure: float = 1.0
) -> list[float]:
    """`advantages` for a batch that holds several groups in any order. `groups` has a key for each score."""
    batch, config = as_scores(scores), as_config(config)
    found: dict[int, float] = {}
    for rows in group_rows(groups):
        found.update(zip(rows, advantages([batch[row] for row in rows], config, pressure), strict=True))
    return [found[row] for row in range(len(batch))]
