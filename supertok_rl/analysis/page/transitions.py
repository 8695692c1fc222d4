"""Transition matrices for right and wrong traces, their ratios, and the paper's claims about them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from supertok_rl.analysis.compare import Comparison
from supertok_rl.analysis.evidence import CLAIMS, Evidence, claim_verdict
from supertok_rl.analysis.measures import Measures
from supertok_rl.analysis.page.charts import BLUE, INK, VERMILION
from supertok_rl.analysis.page.parts import Section
from supertok_rl.analysis.stats.intervals import Interval
from supertok_rl.analysis.wording import NOTHING, points, share, with_bounds

_FULL_SHARE = 0.6  # where each scale reaches its darkest
_FULL_RATIO = 4.0
_FULL_SHIFT = 0.3
_UNCLEAR_DEPTH = 0.35  # so that noise stays pale


@dataclass(frozen=True, slots=True)
class Cell:
    text: str = ""
    tip: str = "too rare to say"
    colour: str = INK
    depth: float = 0.0
    clear: bool = False  # its interval leaves out "no difference"


@dataclass(frozen=True)
class Matrix:
    title: str
    note: str
    cells: list[Cell]  # row by row


def times(ratio: float) -> str:
    if not 0.01 <= ratio < 1000:
        return f"{ratio:.0e}"
    return f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}"


def share_matrix(title: str, chances: list[float]) -> Matrix:
    cells = [
        Cell(f"{100 * chance:.0f}", share(chance), INK, min(chance / _FULL_SHARE, 1) * 0.85)
        if math.isfinite(chance)
        else Cell(tip="the first move never occurs")
        for chance in chances
    ]
    return Matrix(title, "The chance, in %, that the row's move is followed by the column's.", cells)


def shift_matrix(stage: str, comparison: Comparison) -> Matrix:
    cells = [
        Cell(
            f"{100 * shift.estimate:z.0f}",
            f"{with_bounds(shift, points)} points",
            VERMILION if shift.estimate < 0 else BLUE,
            min(abs(shift.estimate) / _FULL_SHIFT, 1),
            bool(shift.side_of(0)),
        )
        if math.isfinite((shift := change.change).estimate)
        else Cell()
        for change in comparison.transitions.values()
    ]
    return Matrix(
        f"{stage}: change", "In points since before. Boxed where the interval leaves out 0; hover for it.", cells
    )


def transitions_section(measures: Measures, pooled: Evidence, within: Evidence) -> Section:
    question = "Do right and wrong traces move differently?"
    classes = {name: mask for name, mask in measures.classes.items() if name != "Not graded"} or measures.classes
    matrices = [
        share_matrix(f"{name if measures.graded.any() else 'All'} traces", _chances(measures, mask))
        for name, mask in classes.items()
    ]
    if not pooled.outcomes.comparable:
        answer = "Unknown without both right and wrong traces."
        return Section("transitions", "Transitions", question, answer, {"matrices": matrices})
    scopes = {"Over all traces": pooled} | ({"Within a problem": within} if within.outcomes.comparable else {})
    ratios = {name: evidence.transition_ratios() for name, evidence in scopes.items()}
    claims = {name: evidence.claims() for name, evidence in scopes.items()}
    content = {
        "matrices": matrices,
        "ratios": [
            Matrix(f"Wrong ÷ right, {name.lower()}", _ratio_note(cells, pooled), list(map(_ratio_cell, cells)))
            for name, cells in ratios.items()
        ],
        "scopes": list(scopes),
        "claims": [
            (
                claim,
                NOTHING if claim.reported is None else f"{claim.reported:g}×",
                [(with_bounds(found[row], times), claim_verdict(found[row])) for found in claims.values()],
            )
            for row, claim in enumerate(CLAIMS)
        ],
    }
    tallies = "; ".join(f"{name.lower()}, {_tally(found)}" for name, found in claims.items())
    answer = f"Of the {len(CLAIMS)} transition claims of Shorthand for Thought: {tallies}."
    return Section("transitions", "Transitions", question, answer, content)


def _chances(measures: Measures, mask: NDArray[np.bool_]) -> list[float]:
    counts, rows = (measures.transition_weights[mask] @ part[mask] for part in measures.transition_cells)
    return (counts / np.where(rows > 0, rows, np.nan)).tolist()


def _ratio_cell(ratio: Interval) -> Cell:
    if not ratio.bounded:
        return Cell()
    depth = min(abs(math.log(ratio.estimate)) / math.log(_FULL_RATIO), 1) * (1 if ratio.side_of(1) else _UNCLEAR_DEPTH)
    colour = VERMILION if ratio.estimate > 1 else BLUE
    decimals = sum(ratio.estimate < limit for limit in (0.1, 10))
    return Cell(f"{ratio.estimate:.{decimals}f}", with_bounds(ratio, times), colour, depth, bool(ratio.side_of(1)))


def _ratio_note(ratios: list[Interval], evidence: Evidence) -> str:
    measured, clear = sum(ratio.bounded for ratio in ratios), sum(bool(ratio.side_of(1)) for ratio in ratios)
    if not measured:
        return "Too few problems to give any ratio."
    by_chance = measured * (1 - evidence.outcomes.bootstrap.confidence)
    return (
        f"Orange: more in wrong traces. {clear} of {measured} intervals leave out 1 (boxed; hover to see them), "
        f"where chance would give about {by_chance:.0f}."
    )


def _tally(ratios: list[Interval]) -> str:
    verdicts = list(map(claim_verdict, ratios))
    if set(verdicts) == {"too few"}:
        return "there are too few problems to tell"
    held, reversed_ = verdicts.count("holds"), verdicts.count("reversed")
    holding = f"{held or 'none'} {'hold' if held > 1 else 'holds'}"
    return holding + (f" and {reversed_} {'is' if reversed_ == 1 else 'are'} reversed" if reversed_ else "")
