"""Two policies on the same problems, with intervals over both problems and seeds.

Problems are resampled in pairs. Seeds are too few to resample: three have ten distinct resamples, and intervals drawn
from them are far too narrow. Their resampling variance has a closed form, so it enters with Student's critical
value at the degrees of freedom that the seeds really have (Graybill and Wang's way of adding variance components).
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from supertok_rl.analysis.stats.intervals import (
    MIN_PROBLEMS,
    Bootstrap,
    Floats,
    Interval,
    Labels,
    as_columns,
    number,
    student_reach,
    sum_by,
)
from supertok_rl.errors import InputError

DEFAULT = Bootstrap()


@dataclass(frozen=True)
class Rollouts:
    """One policy's results, a row per rollout. Every problem weighs the same, and so does every seed within it."""

    values: ArrayLike  # one column, or one per quantity
    problems: Labels  # any labels; the two sides are paired by them
    seeds: Labels | None = None  # labels of independent runs; those of the two sides are unrelated
    per: ArrayLike | None = None  # denominators, where the quantity is a ratio of two means


# A plain array is indexed [problem], [seed, problem] or [seed, problem, rollout], with NaN where there is no result.
RolloutsLike = Rollouts | ArrayLike


@dataclass(frozen=True, slots=True)
class Change:
    base: float
    new: float
    change: Interval

    def as_dict(self) -> dict[str, Any]:
        levels = {"base": self.base, "new": self.new}
        return {key: None if np.isnan(value) else value for key, value in levels.items()} | {
            "change": self.change.as_dict()
        }


@dataclass(frozen=True, slots=True)
class Equivalence:
    """Two one-sided tests: at 95% confidence, whether the 90% interval stays within the margin."""

    margin: float
    interval: Interval

    @property
    def not_worse(self) -> bool:
        return self.interval.low > -self.margin

    @property
    def equivalent(self) -> bool:
        return self.not_worse and self.interval.high < self.margin

    @property
    def verdict(self) -> str:
        if self.equivalent:
            return "equivalent"
        if self.not_worse:
            return "better" if self.interval.low > self.margin else "not worse"
        return "worse" if self.interval.high < -self.margin else "undecided"

    def as_dict(self) -> dict[str, Any]:
        verdicts = {"equivalent": self.equivalent, "not_worse": self.not_worse, "verdict": self.verdict}
        return {"margin": self.margin, "interval": self.interval.as_dict(), **verdicts}


def mean(rollouts: RolloutsLike, bootstrap: Bootstrap = DEFAULT) -> Interval:
    """One policy's mean."""
    (side,) = _sides(rollouts)
    return Interval.around(side.level[0], _half_widths([(side, 1)], bootstrap)[0])


def differences(
    base: RolloutsLike, new: RolloutsLike, bootstrap: Bootstrap = DEFAULT, least_variance: Floats | float = 0.0
) -> list[Change]:
    """New less base, for each column, on the problems that both have."""
    before, after = _sides(base, new)
    return _differences(before, after, bootstrap, least_variance)


def difference(base: RolloutsLike, new: RolloutsLike, bootstrap: Bootstrap = DEFAULT) -> Change:
    return differences(base, new, bootstrap)[0]


def accuracy_change(base: RolloutsLike, new: RolloutsLike, bootstrap: Bootstrap = DEFAULT) -> Change:
    """The difference in a share of rollouts. Two policies that never disagreed still get an interval with width."""
    before, after = _sides(base, new)
    # What one more disagreement each way would add (Bonett and Price).
    (result,) = _differences(before, after, bootstrap, sum(max(side.rollouts, 1) ** -2.0 for side in (before, after)))
    return replace(result, change=result.change.clip(-1, 1))


def equivalence(base: RolloutsLike, new: RolloutsLike, margin: float, bootstrap: Bootstrap = DEFAULT) -> Equivalence:
    """Whether two accuracies are within `margin` of each other."""
    one_sided = replace(bootstrap, confidence=2 * bootstrap.confidence - 1)
    return Equivalence(margin, accuracy_change(base, new, one_sided).change)


def relative_change(base: RolloutsLike, new: RolloutsLike, bootstrap: Bootstrap = DEFAULT) -> Change:
    """New over base, less one: -0.25 is a quarter fewer. For quantities that cannot be negative."""
    before, after = _sides(base, new)
    old_level, new_level = float(before.level[0]), float(after.level[0])
    if not (old_level > 0 and new_level > 0):
        return Change(old_level, new_level, Interval(new_level / old_level - 1 if old_level > 0 else np.nan))
    for side in (before, after):
        side.take_logarithm()
    half_width = _half_widths([(before, -1), (after, 1)], bootstrap)[0]
    return Change(old_level, new_level, Interval.around(np.log(new_level / old_level), half_width).map(np.expm1))


class _Side:
    """One policy's mean, and the parts of its variance."""

    def __init__(self, rollouts: Rollouts, shared: dict[object, int]) -> None:
        problems = np.array([shared.get(label, -1) for label in rollouts.problems], dtype=np.intp)
        kept = problems >= 0
        values = as_columns(rollouts.values)
        per = np.broadcast_to(1.0 if rollouts.per is None else as_columns(rollouts.per), values.shape)
        seeds = np.zeros_like(problems) if rollouts.seeds is None else number(rollouts.seeds)
        self.rollouts = int(kept.sum())

        # A cell is one seed's rollouts of one problem.
        size = max(len(shared), 1)
        cells, cell_of = np.unique(seeds[kept] * size + problems[kept], return_inverse=True)
        cell_seed, cell_problem = np.divmod(cells, size)
        seeds_of_problem = np.bincount(cell_problem)[cell_problem, None]
        cell_values, cell_per = (
            sum_by(cell_of, array[kept]) / np.bincount(cell_of)[:, None] / seeds_of_problem for array in (values, per)
        )
        total_per = cell_per.sum(axis=0)
        total_per[total_per == 0] = np.nan
        self.level: Floats = cell_values.sum(axis=0) / total_per
        influence = (cell_values - self.level * cell_per) / total_per
        by_problem = sum_by(cell_problem, influence)
        self.per_problem = by_problem * size
        self.measurable = (sum_by(cell_problem, cell_per) > 0).sum(axis=0) >= MIN_PROBLEMS

        # A problem that only one seed saw tells nothing of how seeds differ, and departs from itself by zero.
        departure = (influence - by_problem[cell_problem] / seeds_of_problem) * np.sqrt(
            seeds_of_problem / np.maximum(seeds_of_problem - 1, 1)
        )
        self.seed_variance: Floats = (sum_by(cell_seed, departure) ** 2).sum(axis=0)
        self.rollout_variance: Floats = (departure**2).sum(axis=0)
        self.seed_degrees = max(len(np.unique(cell_seed[seeds_of_problem[:, 0] > 1])) - 1, 1)

    def take_logarithm(self) -> None:
        """Make the parts those of the mean's logarithm. Leaving each problem out gives a very long one its due."""
        others = max(len(self.per_problem) - 1, 1)
        self.per_problem = -others * np.log(np.maximum(1 - self.per_problem / self.level / others, 1e-9))
        self.seed_variance /= self.level**2
        self.rollout_variance /= self.level**2


def _as_rollouts(given: RolloutsLike) -> Rollouts:
    if isinstance(given, Rollouts):
        return given
    grid = np.atleast_2d(np.asarray(given, dtype=float))
    if grid.ndim > 3:
        raise InputError(f"Results have {grid.ndim} axes. Index them [seed, problem] or [seed, problem, rollout].")
    present = np.nonzero(~np.isnan(grid))
    return Rollouts(grid[present], problems=present[1], seeds=present[0])


def _sides(*given: RolloutsLike) -> list[_Side]:
    sides = [_as_rollouts(rollouts) for rollouts in given]
    common = set.intersection(*(set(side.problems) for side in sides))
    # Sorted, so that the order of rows does not change which problems a resample draws.
    shared = {label: index for index, label in enumerate(sorted(common, key=str))}
    return [_Side(side, shared) for side in sides]


def _differences(base: _Side, new: _Side, bootstrap: Bootstrap, least_variance: Floats | float = 0.0) -> list[Change]:
    half_widths = _half_widths([(base, -1), (new, 1)], bootstrap, least_variance)
    return [
        Change(float(before), float(after), Interval.around(after - before, half_width))
        for before, after, half_width in zip(base.level, new.level, half_widths, strict=True)
    ]


def _half_widths(terms: list[tuple[_Side, int]], bootstrap: Bootstrap, least_variance: Floats | float = 0.0) -> Floats:
    """For a sum of the sides' means, each with its sign."""
    variance, reach = bootstrap.spread(np.sum([side.per_problem * sign for side, sign in terms], 0), least_variance)
    seed_variances = np.array([side.seed_variance for side, _ in terms])
    seed_variance = seed_variances.sum(axis=0)
    degrees = np.array([[side.seed_degrees] for side, _ in terms])
    seed_reach = np.zeros_like(seed_variance)
    for column in np.flatnonzero(seed_variance > 0):
        shares = seed_variances[:, [column]] / seed_variance[column]
        seed_reach[column] = student_reach(bootstrap.confidence, 1 / float((shares**2 / degrees).sum()))
    # The noise of single rollouts shows between problems and again between seeds; it must count once. Taken out at
    # the problems' critical value it leaves intervals too wide, and at the seeds' too narrow; their product covers.
    counted_twice = np.sum([side.rollout_variance for side, _ in terms], axis=0)
    from_seeds = np.maximum(seed_reach**2 * seed_variance - seed_reach * reach * counted_twice, 0)
    measurable = np.all([side.measurable for side, _ in terms], axis=0)
    return np.where(measurable, np.sqrt(reach**2 * variance + from_seeds), np.nan)
