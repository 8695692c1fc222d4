"""What stopping saves against the correct traces that it cuts, over all settings: ours, and a length cap's."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from supertok_rl.stopping.profile import Profile
from supertok_rl.stopping.staleness import LEVELS, level_of


@dataclass(frozen=True, slots=True, eq=False)
class Curve:
    settings: NDArray[np.float64]  # thresholds, or caps in characters
    saved: NDArray[np.float64]  # share of all characters
    cut: NDArray[np.float64]  # share of correct traces; 0 where there are none

    def saved_at(self, cut: float) -> float:
        """The most that any setting saves while cutting no more than this."""
        return float(self.saved[self.cut <= cut + 1e-12].max(initial=0))


def curve(
    profiles: Sequence[Profile], correct: Sequence[bool | None], thresholds: Sequence[float] | None = None
) -> Curve:
    """By default, over every threshold up to one that stops nothing."""
    peaks = np.array([profile.peak_level for profile in profiles], np.int64)
    levels = np.arange(1, peaks.max(initial=0) + 2) if thresholds is None else np.array([*map(level_of, thresholds)])
    saved = sum((profile.saved(levels) for profile in profiles), np.zeros(len(levels)))
    total = sum(profile.length for profile in profiles)
    return Curve(levels / LEVELS, saved / max(total, 1), _share_above(peaks, correct, levels - 1))


def cap_curve(
    lengths: Sequence[int], correct: Sequence[bool | None], caps: Sequence[int] | None = None, total: int | None = None
) -> Curve:
    """By default, over every cap that equals one of the lengths.

    For a cap on the thinking alone, give its lengths, and the characters of the whole responses as `total`.
    """
    ordered = np.sort(np.array(lengths, np.int64))
    limits = np.unique(ordered) if caps is None else np.array(caps, np.int64)
    spared = np.searchsorted(ordered, limits, side="right")
    beyond = ordered.sum() - np.append(0, np.cumsum(ordered))[spared] - limits * (len(ordered) - spared)
    total = int(ordered.sum()) if total is None else total
    return Curve(limits.astype(float), beyond / max(total, 1), _share_above(np.array(lengths), correct, limits))


def _share_above(values: NDArray[np.int64], correct: Sequence[bool | None], limits: NDArray[np.int64]) -> NDArray:
    of_correct = np.sort(values[np.array([bool(label) for label in correct], bool)])
    return (len(of_correct) - np.searchsorted(of_correct, limits, side="right")) / max(len(of_correct), 1)
