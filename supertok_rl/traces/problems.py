"""`read_problems`: questions with their answers, from the same kinds of file as traces."""

from typing import Any

from supertok_rl.config import ConfigLike, as_config
from supertok_rl.config.traces import ProblemColumns
from supertok_rl.traces import values
from supertok_rl.traces.chat import as_messages
from supertok_rl.traces.columns import BENCHMARK_NAMES, GROUND_TRUTH_NAMES, PROBLEM_ID_NAMES, PROMPT_NAMES, Columns
from supertok_rl.traces.paths import Paths
from supertok_rl.traces.record import Messages, Problem
from supertok_rl.traces.rows import BadRow
from supertok_rl.traces.scanning import RowReader, scan

_USUAL_NAMES = {
    "prompt": (*PROMPT_NAMES, "messages", "conversations"),
    "ground_truth": (*GROUND_TRUTH_NAMES, "final_answer", "label", "solution"),
    "problem_id": (*PROBLEM_ID_NAMES, "extra_info.problem_id"),
    "benchmark": BENCHMARK_NAMES,
    "extra_info": ("extra_info",),
}


def read_problems(*paths: Paths, config: ConfigLike = None) -> list[Problem]:
    """Every problem in files, folders or globs, in order. One that is listed twice comes twice, under one id."""
    named = as_config(config).traces.problem_columns
    first_seen: dict[str, tuple[Messages, str]] = {}
    return list(scan(paths, lambda: _ProblemReader(named, first_seen), "problems"))


def problem_columns(named: ProblemColumns) -> Columns:
    """Finds a problem's fields in a row of a file, or of a host's data set."""
    return Columns(_USUAL_NAMES, named, "traces.problem_columns")


class _ProblemReader(RowReader[Problem]):
    def __init__(self, named: ProblemColumns, first_seen: dict[str, tuple[Messages, str]]) -> None:
        self.columns = problem_columns(named)
        self._first_seen = first_seen

    def read(self, row: dict[str, Any], origin: str) -> list[Problem]:
        cells = self.columns.pick(row)
        if "prompt" not in cells:
            raise self.columns.missing("prompt", row)
        messages = _messages(cells["prompt"])
        problem_id = values.as_name(cells.get("problem_id", ""), "problem_id") or values.content_id(messages)
        earlier_messages, earlier_origin = self._first_seen.setdefault(problem_id, (messages, origin))
        if earlier_messages != messages:
            raise BadRow(
                f"the id {problem_id!r} belongs to another problem too ({earlier_origin}). "
                "Give each its own, or pass --set traces.problem_columns.problem_id=ignore."
            )
        extra_info = cells.get("extra_info")
        return [
            Problem(
                problem_id,
                messages,
                values.as_ground_truth(cells.get("ground_truth", ""), "ground_truth"),
                values.as_name(cells.get("benchmark", ""), "benchmark"),
                extra_info if isinstance(extra_info, dict) else None,
                origin,
            )
        ]


def _messages(prompt: Any) -> Messages:
    if isinstance(prompt, list | dict):
        messages = as_messages(prompt, "prompt")
    else:
        messages = ({"role": "user", "content": values.as_text(prompt, "prompt")},)
    # A chat data set ends in the worked solution, which the model must not see.
    while messages and messages[-1]["role"] == "assistant":
        messages = messages[:-1]
    if not messages or not messages[-1]["content"].strip():
        raise BadRow("its question is empty. Fill it in, or remove the row.")
    return messages
