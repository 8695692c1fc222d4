"""How wrong traces differ from right ones: over all traces, and between rollouts of one problem.

Pooled figures mostly tell hard problems from easy ones. GRPO compares only rollouts of one problem, so the figures
within a problem are those that bear on training.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from supertok_rl.analysis.stats.intervals import (
    MIN_PROBLEMS,
    Bootstrap,
    Floats,
    Indices,
    Interval,
    Labels,
    as_columns,
    number,
    sum_by,
)


@dataclass(frozen=True, slots=True)
class Prediction:
    auc: Interval  # the chance that a wrong trace has more of the signal than a right one
    over_reference: Interval  # its AUC less the reference signal's, each read in the direction that it points


class Outcomes:
    """Which traces are wrong, and which problem each belongs to."""

    def __init__(self, wrong: ArrayLike, problems: Labels, *, within: bool, bootstrap: Bootstrap | None = None):
        self.within, self.bootstrap = within, bootstrap or Bootstrap()
        is_wrong, numbered = np.asarray(wrong, dtype=bool), number(problems)
        wrong_share = np.bincount(numbered, is_wrong) / np.bincount(numbered)
        self._kept = ((wrong_share > 0) & (wrong_share < 1))[numbered] if within else np.ones(len(numbered), bool)
        self._wrong, self._problem = is_wrong[self._kept], number(numbered[self._kept])
        self.problems = int(self._problem.max(initial=-1)) + 1
        self._wrong_traces, self._right_traces = self._by_class(np.ones((len(self._wrong), 1)))

    @property
    def comparable(self) -> bool:
        """There are both right and wrong traces (in one problem, if `within`)."""
        return bool(self._wrong.any() and not self._wrong.all())

    def predictions(self, signals: ArrayLike, reference: int = 0) -> list[Prediction]:
        """How well each column predicts a wrong answer. Within a problem, every problem weighs the same."""
        columns = as_columns(signals)[self._kept]
        if not self.comparable:
            return [Prediction(Interval(), Interval())] * columns.shape[1]
        wins, pairs, problem_wins, problem_pairs = self._count_wins(columns)
        auc = wins / pairs
        direction = np.where(auc < 0.5, -1, 1)

        def lead(values: Floats) -> Floats:
            strength = (values - 0.5) * direction
            return strength - strength[..., [reference]]

        if (evidence := self._problems_in_rarer_class(self._wrong_traces, self._right_traces)[0]) < MIN_PROBLEMS:
            return [Prediction(Interval(float(a)), Interval(float(b))) for a, b in zip(auc, lead(auc), strict=True)]
        left_out = (wins - problem_wins) / (pairs - problem_pairs)
        # A signal that separates every problem seen so far may still fail on the next.
        rarer_traces = min(self._wrong.sum(), (~self._wrong).sum())
        least_variance = 1 / (evidence * rarer_traces)
        intervals = self.bootstrap.jackknife(
            np.hstack([auc, lead(auc)]), np.hstack([left_out, lead(left_out)]), least_variance
        )
        return [Prediction(a.clip(0, 1), b) for a, b in zip(intervals[: len(auc)], intervals[len(auc) :], strict=True)]

    def ratios(self, events: ArrayLike, chances: ArrayLike, weights: ArrayLike | None = None) -> list[Interval]:
        """For each column, the rate of events per chance in wrong traces over that in right ones.

        `weights` scale each trace's counts. Within a problem this is the Mantel-Haenszel ratio, so a rate that
        differs only between problems gives 1.
        """
        counts = as_columns(events)[self._kept]
        exposure = np.broadcast_to(as_columns(chances)[self._kept], counts.shape)
        weight = 1.0 if weights is None else as_columns(weights)[self._kept]
        results = [Interval()] * counts.shape[1]
        wrong_chances, right_chances = self._by_class(exposure * weight)
        if self.within:
            # Events count only where the other class had the chance too.
            counts = counts * ((wrong_chances > 0) & (right_chances > 0))[self._problem]
            wrong_chances, right_chances = wrong_chances * (right_chances > 0), right_chances * (wrong_chances > 0)
        common_enough = (sum_by(self._problem, counts, self.problems) > 0).sum(axis=0) >= MIN_PROBLEMS
        common_enough &= self._problems_in_rarer_class(wrong_chances, right_chances) >= MIN_PROBLEMS
        if not (columns := np.flatnonzero(common_enough)).size:
            return results

        counts, exposure = counts[:, columns], exposure[:, columns]
        wrong_chances, right_chances = wrong_chances[:, columns], right_chances[:, columns]
        wrong_events, right_events = self._by_class(counts * weight)
        class_chances = np.array([wrong_chances.sum(axis=0), right_chances.sum(axis=0)])
        if self.within:
            wrong_share = wrong_chances / np.maximum(wrong_chances + right_chances, np.finfo(float).tiny)
            wrong_events, right_events = wrong_events * (1 - wrong_share), right_events * wrong_share
            wrong_chances = right_chances = wrong_chances * (1 - wrong_share)
        parts = np.stack([wrong_events, wrong_chances, right_events, right_chances])
        totals = parts.sum(axis=1, keepdims=True)
        event_counts = np.array([counts[self._wrong].sum(axis=0), counts[~self._wrong].sum(axis=0)])
        # One event's worth, shared between the classes as their chances are, so that a zero has a logarithm.
        smoothing = (totals[0] + totals[2]) / (totals[1] + totals[3]) / event_counts.sum(axis=0)

        def log_ratio(sums: Floats) -> Floats:
            return np.log((sums[0] / sums[1] + smoothing) / (sums[2] / sums[3] + smoothing))

        rate = event_counts.sum(axis=0) / exposure.sum(axis=0)
        smoothed_counts = event_counts + class_chances / class_chances.sum(axis=0)
        counting_noise = np.maximum(1 - rate, 0) * (1 / smoothed_counts).sum(axis=0)
        intervals = self.bootstrap.jackknife(log_ratio(totals)[0], log_ratio(totals - parts), counting_noise)
        for column, interval in zip(columns, intervals, strict=True):
            results[column] = interval.map(np.exp)
        return results

    def _by_class(self, values: Floats) -> tuple[Floats, Floats]:
        """Each problem's sums over its wrong traces, and over its right ones."""
        of_wrong, of_right = values * self._wrong[:, None], values * ~self._wrong[:, None]
        return sum_by(self._problem, of_wrong, self.problems), sum_by(self._problem, of_right, self.problems)

    @staticmethod
    def _problems_in_rarer_class(wrong: Floats, right: Floats) -> Indices:
        return np.minimum((wrong > 0).sum(axis=0), (right > 0).sum(axis=0))

    def _count_wins(self, signals: Floats) -> tuple[Floats, float, Floats, Floats]:
        """Pairs of a wrong and a right trace in which the wrong one has more, and all pairs: in all, and by problem."""
        own_wins = self._by_class(_rivals_below(signals, self._wrong, self._problem))[0]
        own_pairs = self._wrong_traces * self._right_traces
        if self.within:
            return (own_wins / own_pairs).sum(axis=0), self.problems, own_wins / own_pairs, np.ones_like(own_pairs)
        wrong_total, right_total = self._wrong_traces.sum(), self._right_traces.sum()
        wins, wrong_below = self._by_class(_rivals_below(signals, self._wrong, np.zeros_like(self._problem)))
        problem_wins = wins + (self._right_traces * wrong_total - wrong_below) - own_wins
        problem_pairs = self._wrong_traces * right_total + self._right_traces * wrong_total - own_pairs
        return wins.sum(axis=0), wrong_total * right_total, problem_wins, problem_pairs


def _rivals_below(signals: Floats, wrong: NDArray[np.bool_], groups: Indices) -> Floats:
    """For each trace, how many traces of the other class in its group have a lower signal. Ties count half."""
    below = np.empty_like(signals)
    group_start = groups * len(signals)
    for column, signal in enumerate(signals.T):
        keys = group_start + np.unique(signal, return_inverse=True)[1]
        for own in (wrong, ~wrong):
            rivals = np.sort(keys[~own])
            position = (np.searchsorted(rivals, keys[own]) + np.searchsorted(rivals, keys[own], side="right")) / 2
            below[own, column] = position - np.searchsorted(rivals, group_start[own])
    return below
