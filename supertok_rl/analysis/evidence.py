"""Whether moves say anything about correctness: each signal beside length, and the paper's transition claims."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from supertok_rl.analysis.measures import Measures
from supertok_rl.analysis.stats.intervals import Bootstrap, Floats, Interval, Labels
from supertok_rl.analysis.stats.outcomes import Outcomes
from supertok_rl.moves import CATEGORIES, DOUBT, RECOVERY


@dataclass(frozen=True, slots=True)
class Claim:
    """A kind of transition that *Shorthand for Thought* finds more often in right traces, or in wrong ones."""

    name: str
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    more_in: str  # right | wrong
    reported: float | None = None  # how many times as often
    of_all: str = ""  # for a rate among all transitions, and not among those that leave `sources`: what it counts

    def counts(self, transitions: Floats) -> tuple[Floats, Floats]:
        """For each trace, how often it happened and how often it could have."""
        leaving = transitions[:, np.isin(CATEGORIES, self.sources)]
        chances = transitions if self.of_all else leaving
        return leaving[:, :, np.isin(CATEGORIES, self.targets)].sum(axis=(1, 2)), chances.sum(axis=(1, 2))


CLAIMS = (
    Claim("Problem reference → strategy shift", ("problem_reference",), ("strategy_shift",), "right", 3.0),
    Claim("Verification → strategy shift", ("verification",), ("strategy_shift",), "right", 2.1),
    Claim("Backtracking → shift or verification", ("backtracking",), RECOVERY, "right"),
    Claim("Productive recovery rate", DOUBT, RECOVERY, "right", 1.34, of_all="doubt → shift or verification"),
    Claim("Verification inflow rate", CATEGORIES, ("verification",), "right", 1.14, of_all="any move → verification"),
    Claim("Problem reference → hedging", ("problem_reference",), ("hedging",), "wrong", 2.1),
    Claim("Counterargument → problem reference", ("counterargument",), ("problem_reference",), "wrong", 2.0),
    Claim("Hedging → hedging", ("hedging",), ("hedging",), "wrong"),
    Claim("Confusion cycle rate", DOUBT, DOUBT, "wrong", 1.5, of_all="doubt → doubt"),
)


def claim_verdict(ratio: Interval) -> str:
    return {1: "holds", -1: "reversed", 0: "unclear"}[ratio.side_of(1)] if ratio.bounded else "too few"


class Evidence:
    """The graded traces of one set, compared over all problems or within each."""

    def __init__(self, measures: Measures, bootstrap: Bootstrap, *, within: bool) -> None:
        self._measures, self._graded = measures, measures.graded
        problems: Labels = measures.policy_problems if within else measures.problems
        wrong = measures["correct"][self._graded] == 0
        self.outcomes = Outcomes(wrong, list(compress(problems, self._graded)), within=within, bootstrap=bootstrap)

    def claims(self) -> list[Interval]:
        """For each of CLAIMS, how many times as often it occurs in the class that the paper names."""
        events, chances = zip(*(claim.counts(self._measures["transitions"]) for claim in CLAIMS), strict=True)
        ratios = self._ratios(np.column_stack(events), np.column_stack(chances))
        return [
            ratio if claim.more_in == "wrong" else Interval(1 / ratio.estimate, 1 / ratio.high, 1 / ratio.low)
            for claim, ratio in zip(CLAIMS, ratios, strict=True)
        ]

    def transition_ratios(self) -> list[Interval]:
        """Wrong over right, for each cell of the matrix in turn."""
        return self._ratios(*self._measures.transition_cells)

    def _ratios(self, events: Floats, chances: Floats) -> list[Interval]:
        weights = self._measures.transition_weights
        return self.outcomes.ratios(events[self._graded], chances[self._graded], weights[self._graded])
