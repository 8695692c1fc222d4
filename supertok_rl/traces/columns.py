"""Finds each field of a record among a row's columns."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

from supertok_rl.config.traces import IGNORE, ProblemColumns, TraceColumns
from supertok_rl.traces.rows import BadRow

# The names that traces and problems share, best first. `id` and `idx` are left out: they number rows, not problems.
PROMPT_NAMES = ("prompt", "question", "problem", "query", "instruction", "input")
PROBLEM_ID_NAMES = ("problem_id", "prompt_id", "question_id", "task_id", "unique_id")
BENCHMARK_NAMES = ("benchmark", "data_source")
GROUND_TRUTH_NAMES = (
    *("ground_truth", "reward_model.ground_truth", "gts", "gt", "gt_answer", "gold", "gold_answer"),
    *("expected_answer", "reference_answer", "correct_answer", "golden_answer", "true_answer", "target", "answer"),
)

_COLUMNS_SHOWN = 12

_Steps = tuple[str, ...]


class MissingColumn(BadRow):
    """The row lacks what makes it a trace or a problem."""


def dig(value: Any, *steps: str) -> Any:
    """What lies at the end of a path of keys and list positions, or None."""
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def first_at(value: Any, paths: Iterable[str]) -> Any:
    """What lies at the first of these dotted paths that leads to something."""
    return next((found for path in paths if (found := dig(value, *path.split("."))) not in (None, [])), None)


class Columns:
    """The usual names of each field, and the names that the user gave in their place. One for each file."""

    def __init__(self, usual: Mapping[str, tuple[str, ...]], named: TraceColumns | ProblemColumns, setting: str):
        self._usual = usual
        self._setting = setting
        self.named: dict[str, str] = {field: name for field, name in asdict(named).items() if name}
        self._unseen = {field for field, name in self.named.items() if name != IGNORE}
        # Rows of one file nearly always have the same columns, so names are matched once.
        self._plan = lru_cache(maxsize=64)(self._make_plan)

    def pick(self, row: dict[str, Any], known: dict[str, Any] | None = None) -> dict[str, Any]:
        """The fields that the row has a value for. A field in `known`, a dump's own reading, is not looked for."""
        cells, plan = {}, self._plan(tuple(row))
        if known:
            cells = {field: cell for field, cell in known.items() if cell is not None and field not in self.named}
            plan = [(field, steps) for field, steps in plan if field not in known or field in self.named]
        for field, steps in plan:
            if field not in cells:
                cell = dig(row, *steps) if len(steps) > 1 else row[steps[0]]
                if cell is not None and cell == cell:  # NaN is Parquet's other way to write a gap
                    cells[field] = cell
                if self._unseen and (len(steps) == 1 or cell is not None):
                    self._unseen.discard(field)
        return cells

    def never_seen(self) -> str | None:
        """After the last row: the complaint about a name that the user gave and no row had."""
        for field in sorted(self._unseen):
            return f"no row has the column `{self.named[field]}`. Check {self._setting}.{field}."
        return None

    def missing(self, field: str, row: dict[str, Any]) -> BadRow:
        for planned, steps in self._plan(tuple(row)):
            if planned == field and len(steps) == 1:
                return BadRow(f"`{steps[0]}` is empty. Fill it in, or remove the row.")
        wanted = self.named.get(field, field)
        shown = ", ".join(name[:40] for name in list(row)[:_COLUMNS_SHOWN]) or "none"
        close = get_close_matches(wanted, [name for name in row if len(name) <= 40], n=1)
        return MissingColumn(
            f"it has no `{wanted}` column (it has: {shown}{', ...' * (len(row) > _COLUMNS_SHOWN)}). "
            f"Name the right one with --set {self._setting}.{field}={close[0] if close else 'NAME'}."
        )

    def _make_plan(self, keys: tuple[str, ...]) -> list[tuple[str, _Steps]]:
        by_name = {plain_name(key): key for key in keys} | {key: key for key in keys}
        return [(field, steps) for field in self._usual for steps in self._paths(field, by_name)]

    def _paths(self, field: str, by_name: dict[str, str]) -> Iterator[_Steps]:
        named = self.named.get(field)
        if named == IGNORE:
            return
        for name in self._usual[field] if named is None else (named,):
            first, *rest = [name] if name in by_name else name.split(".")
            if first in by_name:
                yield (by_name[first], *rest)


def plain_name(key: str) -> str:
    """`Ground Truth` and `groundTruth` are `ground_truth`."""
    return re.sub(r"[ -]|(?<=[a-z])(?=[A-Z])", "_", key.strip()).lower()
