"""A run's before and after, its training curves, and any signs of gaming."""

import re
from typing import Any

import numpy as np

from supertok_rl.analysis.compare import Comparison, compare_measures
from supertok_rl.analysis.gaming import gaming_signs
from supertok_rl.analysis.measures import bootstrap_of
from supertok_rl.analysis.page.charts import PALETTE, Axis, Chart, Series, chart, percent
from supertok_rl.analysis.page.parts import Section, Tile
from supertok_rl.analysis.page.survey import Survey
from supertok_rl.analysis.page.transitions import share_matrix, shift_matrix
from supertok_rl.analysis.stats import paired
from supertok_rl.analysis.stats.intervals import MIN_PROBLEMS, Floats
from supertok_rl.analysis.wording import (
    Table,
    amount,
    benchmark_tables,
    comparison_sentence,
    counted,
    habit_table,
    points,
    share,
    shown,
    signed_share,
    with_bounds,
)
from supertok_rl.config import Config

_PREFIX = "supertok/"
_VALIDATION = "validation"
_VALIDATION_KEY = re.compile(r"val-core/.*/acc/mean@\d+")  # verl logs one for each data source
_SHARE = Axis(show=percent)
# Title, axis, and the metric behind each line.
_CURVES: list[tuple[str, Axis, dict[str, str]]] = [
    ("Accuracy and score", _SHARE, {"Accuracy": "acc", "Score": "score", "Validation": _VALIDATION}),
    ("Steps per response", Axis(), {"All": "steps", "Right answers": "correct/steps"}),
    (
        "Score terms of right answers",
        Axis(),
        {"Confusion": "correct/confusion", "Recovery": "correct/recovery"},
    ),
    ("Cues per response", Axis(), {"Doubt upon doubt": "transitions", "Recoveries": "recoveries"}),
    (
        "Repeats and supertokens",
        _SHARE,
        {"Supertoken steps": "supertoken_share", "Words repeated": "repeat_share"},
    ),
    (
        "Responses",
        _SHARE,
        {
            "Stopped early": "stopped",
            "Empty thinking": "empty_thinking",
            "Cut off": "truncated",
            "Grader failed": "grader_error",
        },
    ),
]


def training_section(
    surveys: list[Survey], metrics: dict[int, dict[str, Any]], gate: dict[str, Any], config: Config
) -> Section:
    comparisons = [compare_measures(surveys[0].measures, later.measures, config) for later in surveys[1:]]
    curve_signs = _signs_in_curves(metrics, config)
    content: dict[str, Any] = {"curves": _curves(metrics), "gate": gate, "checked": curve_signs is not None}
    content["gaming"] = [f"{sign} This is from the training curves." for sign in curve_signs or []]
    answer, tiles = "Unknown until the run has evaluated the policy before and after.", []
    if comparisons:
        last = comparisons[-1]
        answer, tiles = comparison_sentence(last, f"{surveys[-1].name}, "), _tiles(last, surveys[-1].name)
        content |= {
            "checked": content["checked"] or last.overall.length.change.bounded,
            "gaming": [*last.gaming, *content["gaming"]],
            "stages": _stage_table(surveys, comparisons),
            "tables": [
                *(benchmark_tables(last) if len(last.benchmarks) > 1 else []),
                habit_table(last, surveys[0].name, surveys[-1].name),
            ],
            "notes": last.notes,
            "matrices": [
                share_matrix(surveys[0].name, [cell.base for cell in last.transitions.values()]),
                *map(shift_matrix, (survey.name for survey in surveys[1:]), comparisons),
            ],
        }
    if content["gaming"]:
        answer += " Read the signs of gaming before trusting this."
    return Section("training", "Before and after", "Did the training work?", answer, content, tiles)


def _tiles(comparison: Comparison, stage: str) -> list[Tile]:
    result = comparison.overall

    def tile(label: str, change: paired.Change, show: Any, detail: str) -> Tile:
        return Tile(label, f"{shown(change.base, show)} → {shown(change.new, show)}", detail)

    repeats, checks = comparison.habits["repeats"], comparison.habits["checks"]
    tiles = [
        tile(comparison.unit.capitalize(), result.length, amount, with_bounds(result.length.change, signed_share)),
        tile("Accuracy", result.accuracy, share, f"{with_bounds(result.accuracy.change, points)} points"),
        tile("Repeated", repeats, share, "of the thinking's words"),
        tile("Verifications", checks, amount, "per response"),
    ]
    if comparison.adoption:
        tiles.append(Tile("Supertokens", shown(comparison.adoption.share.new, share), f"of steps, a{stage[1:]}"))
    return tiles


def _stage_table(surveys: list[Survey], comparisons: list[Comparison]) -> Table:
    first, unit = comparisons[0].overall, comparisons[0].unit
    rows = [[surveys[0].name, shown(first.length.base, amount), "", shown(first.accuracy.base, share), "", ""]]
    for survey, comparison in zip(surveys[1:], comparisons, strict=True):
        length, accuracy = comparison.overall.length, comparison.overall.accuracy
        rows.append(
            [
                *(survey.name, shown(length.new, amount), with_bounds(length.change, signed_share)),
                *(shown(accuracy.new, share), with_bounds(accuracy.change, points)),
                comparison.overall.equivalence.verdict,
            ]
        )
    columns = ["stage", unit, "change", "accuracy", "points", f"within ±{100 * first.equivalence.margin:g} points"]
    return Table(f"Each stage against the first, on {counted(first.problems, 'problem')}", columns, rows)


def _metric(metrics: dict[int, dict[str, Any]], name: str) -> Floats:
    values = (_validation(row) if name == _VALIDATION else row.get(_PREFIX + name) for row in metrics.values())
    found = np.array([value if isinstance(value, int | float) else np.nan for value in values], dtype=float)
    # A step with no right answer logs 0 for their means.
    return np.where(_metric(metrics, "acc") == 0, np.nan, found) if name.startswith("correct/") else found


def _validation(row: dict[str, Any]) -> float | None:
    found = [value for key, value in row.items() if _VALIDATION_KEY.fullmatch(key) and isinstance(value, int | float)]
    return sum(found) / len(found) if found else None


def _curves(metrics: dict[int, dict[str, Any]]) -> list[Chart]:
    across = Axis("training step", from_zero=False, whole=True)
    charts = (
        chart(
            title,
            [
                Series(label, list(metrics), _metric(metrics, name), colour, "dashed" if place % 2 else "line")
                for place, ((label, name), colour) in enumerate(zip(lines.items(), PALETTE, strict=False))
            ],
            *(across, up),
            size=(350, 200),
        )
        for title, up, lines in _CURVES
    )
    return [drawn for drawn in charts if drawn]


def _signs_in_curves(metrics: dict[int, dict[str, Any]], config: Config) -> list[str] | None:
    """The first fifth of the steps against the last. None if there are too few."""
    logged = {step: row for step, row in metrics.items() if row.get(_PREFIX + "steps")}
    window = max(len(logged) // 5, MIN_PROBLEMS)
    if len(logged) < 2 * window:
        return None
    steps, thinking = _metric(logged, "steps"), _metric(logged, "thinking_steps")
    habits = {
        "empty_thinking": _metric(logged, "empty_thinking"),
        "doubts": _metric(logged, "transitions") / steps,
        "repeats": _metric(logged, "repeat_share"),
        "thinking": thinking,
        "answer": steps - thinking,
    }
    bootstrap = bootstrap_of(config)
    return gaming_signs(
        {name: paired.difference(row[:window], row[-window:], bootstrap) for name, row in habits.items()}
    )
