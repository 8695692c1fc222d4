"""Advantages within one group: accuracy as GRPO has it, then shaping, which never ranks the wrong rollouts."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.reward.score import Score

Scores = Iterable[Score | Mapping[str, Any]]

_EPSILON = 1e-6  # GRPO's, as verl has it
# In a mixed group, shaping may take this much of a correct rollout's advantage, so that it stays above zero.
_MOST_TAKEN = 0.75
# Over a group's size, how often recoveries that fix nothing may seem to have decided it. This bounds a fake's gain.
_CHANCE = 0.29


def as_scores(scores: Scores) -> list[Score]:
    return [score if isinstance(score, Score) else Score.from_dict(score) for score in scores]


def advantages(scores: Scores, config: ConfigLike = None) -> list[float]:
    """One group's advantages. A rollout that is left out gets 0, and the rest are as if it were not there."""
    group, config = as_scores(scores), as_config(config)
    accuracy = accuracy_advantages(group, config)
    return [base + shaped for base, shaped in zip(accuracy, shaping(group, config, accuracy), strict=True)]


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


def shaping(scores: Scores, config: ConfigLike = None, accuracy: Sequence[float] | None = None) -> list[float]:
    """What to add to a group's accuracy advantages. It sums to zero, and is the same for every wrong rollout.

    A host that works out the accuracy advantages itself passes them, so that the limit on shaping fits them.
    """
    group, config = as_scores(scores), as_config(config)
    shaped = _among_correct(group, config, accuracy)
    if not recovery_decided(group):
        return shaped
    # Checks are charged on every problem, and pay off on a few. A refund large enough to cover them could be faked,
    # so the few count for more instead.
    credit = config.reward.shaping_weight * config.reward.recovery * config.reward.recovery_credit
    return [part + credit * base for part, base in zip(shaped, accuracy_advantages(group, config), strict=True)]


def recovery_decided(group: Sequence[Score]) -> bool:
    """Whether the rollouts with a recovery were right more often than the rest, by Fisher's exact test."""
    counted = [score for score in group if not score.left_out]
    size, right = len(counted), sum(score.acc > 0 for score in counted)
    if not 0 < right < size:
        return False
    recovered = [score.acc > 0 for score in counted if score.recoveries > 0]
    as_lopsided = sum(
        math.comb(len(recovered), both) * math.comb(size - len(recovered), right - both)
        for both in range(sum(recovered), right + 1)
    )
    return as_lopsided / math.comb(size, right) <= _CHANCE / size


def _among_correct(group: list[Score], config: Config, accuracy: Sequence[float] | None) -> list[float]:
    correct = [index for index, score in enumerate(group) if score.acc > 0 and not score.left_out]
    shaped = [0.0] * len(group)
    if len(correct) < 2:
        return shaped
    # Measured from one of them, so that equal scores give exactly zero and not rounding noise.
    gaps = [group[index].score - group[correct[0]].score for index in correct]
    mean = math.fsum(gaps) / len(gaps)
    weight = config.reward.shaping_weight
    if any(score.acc <= 0 and not score.left_out for score in group) and min(gaps) < mean:
        accuracy = accuracy_advantages(group, config) if accuracy is None else accuracy
        room = _MOST_TAKEN * max(0.0, min(float(accuracy[index]) for index in correct))
        weight = min(weight, room / (mean - min(gaps)))
    for index, gap in zip(correct, gaps, strict=True):
        shaped[index] = weight * (gap - mean)
    return shaped


def group_rows(groups: Iterable[Any]) -> list[list[int]]:
    """The positions that share each group key, in order of first appearance."""
    rows: dict[Any, list[int]] = {}
    for index, key in enumerate(groups.tolist() if hasattr(groups, "tolist") else groups):
        rows.setdefault(key, []).append(index)
    return list(rows.values())


def batch_advantages(scores: Scores, groups: Iterable[Any], config: ConfigLike = None) -> list[float]:
    """`advantages` for a batch that holds several groups in any order. `groups` has a key for each score."""
    batch, config = as_scores(scores), as_config(config)
    found: dict[int, float] = {}
    for rows in group_rows(groups):
        found.update(zip(rows, advantages([batch[row] for row in rows], config), strict=True))
    return [found[row] for row in range(len(batch))]
