"""Where the thinking goes: repeats, moves and lengths."""

import numpy as np
from numpy.typing import NDArray

from supertok_rl.analysis.measures import Measures
from supertok_rl.analysis.page.charts import BLUE, GREY, VERMILION, Axis, Chart, Series, chart, percent
from supertok_rl.analysis.page.parts import Section, Tile
from supertok_rl.analysis.page.reader import Embedded
from supertok_rl.analysis.page.survey import Survey
from supertok_rl.analysis.wording import amount, counted, listed, share
from supertok_rl.moves import CATEGORIES

Group = tuple[str, Measures, NDArray[np.bool_]]

_COLOURS = {"Right": BLUE, "Wrong": VERMILION, "After SFT": VERMILION, "After GRPO": BLUE}
_PLACES = {"Right": " in right traces", "Wrong": " in wrong ones"}
_LENGTH_BINS = 24
# Darkest first within each family, as the legend has them.
MOVE_FAMILIES = {
    "Doubt": ("backtracking", "counterargument", "hedging", "problem_reference"),
    "Checking": ("strategy_shift", "verification"),
    "Progress": ("consequence", "reasoning", "sequencing"),
}


def waste_section(surveys: list[Survey], embedded: Embedded) -> Section:
    """One set is split by outcome; a run's sets are shown stage by stage."""
    first = surveys[0].measures
    groups: list[Group] = [(name, first, mask) for name, mask in first.classes.items()]
    if len(surveys) > 1:
        groups = [(survey.name, survey.measures, np.ones(len(survey.measures), bool)) for survey in surveys]
    content = {
        "novelty": [(name, _novelty(measures, mask)) for name, measures, mask in groups],
        "moves": [(name, _move_shares(measures, mask)) for name, measures, mask in groups],
        "lengths": _lengths(groups, "steps" if all(measures.has_steps for _, measures, _ in groups) else "characters"),
        "families": MOVE_FAMILIES,
        "embedded": embedded,
    }
    return Section("waste", "Waste", "What is the model wasting?", _answer(groups), content, _tiles(first))


def _answer(groups: list[Group]) -> str:
    if not any(measures["words"].any() for _, measures, _ in groups):
        return "These responses hold no thinking."
    groups = [group for group in groups if group[0] != "Not graded"] or groups
    repeats, cycles = (
        [share(measures.rate(count, "words", mask)) for _, measures, mask in groups]
        for count in ("repeated", "cycle_words")
    )
    places = [_PLACES.get(name, f" {name[:1].lower()}{name[1:]}") if len(groups) > 1 else "" for name, _, _ in groups]
    repeats[0] += " of the thinking"
    by_place = listed([figure + place for figure, place in zip(repeats, places, strict=True)])
    return f"Repeats take {by_place}. Confusion cycles cover {listed(cycles)}."


def _tiles(measures: Measures) -> list[Tile]:
    lengths, graded = measures[measures.unit], measures.graded
    tiles = [Tile("Traces", f"{len(measures):,}", f"of {counted(len(set(measures.problems)), 'problem')}")]
    if graded.any():
        detail = f"{int(measures['truncated'].sum()):,} cut off, {np.count_nonzero(~graded):,} not graded"
        tiles.append(Tile("Right", share(measures["correct"][graded].mean()), detail))
    tiles.append(Tile(f"Median {measures.unit}", f"{np.median(lengths):,.0f}", f"mean {amount(lengths.mean())}"))
    tiles.append(Tile("Repeated", share(measures.rate("repeated", "words")), "of the thinking's words"))
    if measures.table is not None:
        saved = 1 - measures.rate("steps", "base_steps") if measures["base_steps"].any() else 0
        tiles.append(Tile("Supertokens save", share(saved), "of steps, on these traces"))
    return tiles


def _novelty(measures: Measures, mask: NDArray[np.bool_]) -> list[tuple[str, float]]:
    restated, repeated = (measures.rate(count, "words", mask) for count in ("restated", "repeated"))
    return [("repeated", repeated), ("restated", restated), ("new", 1 - restated - repeated)]


def _move_shares(measures: Measures, mask: NDArray[np.bool_]) -> list[tuple[str, float]]:
    counts = (measures["moves"] * measures.transition_weights[:, None])[mask].sum(axis=0)
    shares = dict(zip(CATEGORIES, (counts / max(counts.sum(), 1)).tolist(), strict=True))
    return [(category, shares[category]) for family in MOVE_FAMILIES.values() for category in family]


def _lengths(groups: list[Group], unit: str) -> Chart | None:
    lengths = [np.maximum(measures[unit][mask], 1) for _, measures, mask in groups]
    edges = np.geomspace(min(map(np.min, lengths)) / 1.1, max(map(np.max, lengths)) * 1.1, _LENGTH_BINS + 1)
    series = [
        Series(
            f"{name} ({len(values):,})",
            np.repeat(edges, 2)[1:-1],
            np.repeat(np.histogram(values, edges)[0] / len(values), 2),
            _COLOURS.get(name, GREY),
            "area",
        )
        for (name, _, _), values in zip(groups, lengths, strict=True)
    ]
    return chart("Length", series, Axis(f"{unit} per response", log=True), Axis(show=percent), size=(420, 220))
