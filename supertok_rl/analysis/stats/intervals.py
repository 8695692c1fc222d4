"""The one bootstrap. Every statistic reduces itself to a value per problem and takes its interval from here."""

import math
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Labels = Collection[Hashable]

MIN_PROBLEMS = 5  # with fewer, resampling says nothing, and no interval is given

_DRAWS_AT_ONCE = 1 << 21
# A resample that misses the one outlying problem has next to no variance, and would make the interval endless.
_LEAST_VARIANCE_SHARE = 0.1


@dataclass(frozen=True, slots=True)
class Interval:
    """An estimate and its bounds. NaN stands for what the data cannot give."""

    estimate: float = math.nan
    low: float = math.nan
    high: float = math.nan

    @classmethod
    def around(cls, estimate: float, half_width: float) -> "Interval":
        return cls(float(estimate), float(estimate - half_width), float(estimate + half_width))

    @property
    def bounded(self) -> bool:
        return not math.isnan(self.low)

    def side_of(self, value: float) -> int:
        """1 if the interval lies wholly above `value`, -1 if wholly below, else 0."""
        return int(self.low > value) - int(self.high < value)

    def map(self, increasing: Callable[[float], float]) -> "Interval":
        return Interval(*(float(increasing(value)) for value in (self.estimate, self.low, self.high)))

    def clip(self, low: float, high: float) -> "Interval":
        return self.map(lambda value: np.clip(value, low, high))

    def as_dict(self) -> dict[str, float | None]:
        values = {"estimate": self.estimate, "low": self.low, "high": self.high}
        return {key: value if math.isfinite(value) else None for key, value in values.items()}


@dataclass(frozen=True, slots=True)
class Bootstrap:
    """How intervals are drawn."""

    confidence: float = 0.95
    resamples: int = 2000
    seed: int = 0

    def spread(self, per_problem: Floats, least_variance: Floats | float = 0.0) -> tuple[Floats, Floats]:
        """The variance of each column's mean, and how many standard errors its interval reaches to each side.

        A symmetric studentised bootstrap, which keeps its coverage on 30 skewed problems where percentiles do not.
        `least_variance` is for counts: that no problem differed does not show that none can.
        """
        problems, columns = per_problem.shape
        if problems < MIN_PROBLEMS:
            return np.full(columns, np.nan), np.full(columns, np.nan)
        centred = per_problem - per_problem.mean(axis=0)
        variance = np.maximum(centred.var(axis=0, ddof=1) / problems, least_variance)
        means, mean_squares = np.hsplit(self._resampled_means(np.hstack([centred, centred**2])), 2)
        floor = np.maximum(least_variance, _LEAST_VARIANCE_SHARE * variance) + np.finfo(float).tiny
        studentised = np.abs(means) / np.sqrt(np.maximum((mean_squares - means**2) / (problems - 1), floor))
        reach = np.quantile(studentised, self.confidence, axis=0)
        return variance, np.maximum(reach, student_reach(self.confidence, problems - 1))

    def jackknife(self, estimates: Floats, left_out: Floats, least_variance: Floats | float = 0.0) -> list[Interval]:
        """Intervals for statistics that are not means, from their values with each problem left out in turn."""
        variance, reach = self.spread((len(left_out) - 1) * left_out, least_variance)
        return list(map(Interval.around, estimates, reach * np.sqrt(variance)))

    def _resampled_means(self, values: Floats) -> Floats:
        random, problems = np.random.default_rng(self.seed), len(values)
        batch = max(1, _DRAWS_AT_ONCE // problems)
        sums = []
        for done in range(0, self.resamples, batch):
            rows = min(batch, self.resamples - done)
            drawn = random.integers(problems, size=(rows, problems)) + problems * np.arange(rows)[:, None]
            sums.append(np.bincount(drawn.ravel(), minlength=drawn.size).reshape(rows, problems) @ values)
        return np.vstack(sums) / problems


def student_reach(confidence: float, degrees: float) -> float:
    """The two-sided critical value of Student's t, for fractional degrees of freedom too.

    With t = sqrt(degrees) * tan(angle) the density is a power of the angle's cosine, which a short sum integrates.
    """
    angles = np.linspace(0, min(math.pi / 2, 8 / math.sqrt(degrees)), 2001)
    mass = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (degrees - 1))
    return math.sqrt(degrees) * math.tan(np.interp(confidence, mass / mass[-1], angles[1:]))


def number(labels: Labels) -> Indices:
    """Labels of any kind as 0, 1, 2... in order of first appearance."""
    seen: dict[Hashable, int] = {}
    return np.array([seen.setdefault(label, len(seen)) for label in labels], dtype=np.intp)


def sum_by(groups: Indices, values: NDArray, size: int = 0) -> Floats:
    """Column sums for each numbered group."""
    return np.stack([np.bincount(groups, column, size) for column in values.T], axis=1).astype(float)


def as_columns(values: ArrayLike) -> Floats:
    """A row per rollout, whether there is one quantity or many."""
    array = np.asarray(values, dtype=float)
    return array[:, None] if array.ndim == 1 else array
