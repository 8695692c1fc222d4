"""The lowest threshold that a conformal bound allows, with problems as the exchangeable units."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from supertok_rl.errors import InputError


def problems_needed(false_stop: float) -> int:
    return math.ceil(round(1 / false_stop, 9)) - 1


def lowest_safe_level(peaks_by_problem: Collection[Sequence[int]], false_stop: float) -> int:
    """Given the peak levels of each problem's correct traces. A trace is cut when its peak reaches the level.

    This is conformal risk control: the loss on the problems seen, plus the worst that one more could add, stays within
    the share. Rollouts of one problem loop together, so they count as one draw.
    """
    count = len(peaks_by_problem)
    if count < problems_needed(false_stop):
        reachable = f", or ask for --false-stop {math.ceil(1e4 / (count + 1)) / 1e4:g} or more" if count else ""
        raise InputError(
            f"Too few problems: a false-stop rate of {false_stop:g} needs {problems_needed(false_stop):,} with a "
            f"correct trace, and there are {count:,}. Add problems (more rollouts do not help){reachable}."
        )
    sizes = np.array([len(peaks) for peaks in peaks_by_problem])
    peaks = np.concatenate([*peaks_by_problem])
    order = np.argsort(-peaks, kind="stable")
    # How many of the highest may be cut: with each problem weighing the same, and with each trace.
    problem_loss = np.cumsum(np.repeat(1 / sizes, sizes)[order])
    by_problem = np.searchsorted(problem_loss, false_stop * (count + 1) - 1 + 1e-9, side="right")
    by_trace = math.floor(false_stop * (len(peaks) + sizes.max()) - sizes.max() + 1e-9)
    return int(peaks[order[max(0, min(by_problem, by_trace))]]) + 1
