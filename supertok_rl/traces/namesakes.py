"""Tells apart problems that share an id, as when two benchmarks both count from 0 and no column names them."""

import re
from dataclasses import replace
from pathlib import Path

from supertok_rl.progress import say
from supertok_rl.traces.record import Trace
from supertok_rl.traces.values import content_id

_COUNTER = re.compile(r"\D*\d{1,6}")


class Namesakes:
    """An id that comes again with another prompt and another gold answer is another problem.

    A new prompt alone may be a rewording, unless the id is a counter and the file is another: counters start again.
    Where traces have no prompt, the gold answer stands for it.
    """

    def __init__(self) -> None:
        self._first: dict[tuple[str | None, str], tuple[Path, int, int]] = {}
        self._told = False

    def marked(self, trace: Trace, file: Path) -> Trace:
        asked = trace.prompt or trace.ground_truth
        if not (trace.problem_id and asked):
            return trace
        key, question, gold = (trace.benchmark, trace.problem_id), hash(asked), hash(trace.ground_truth)
        first_file, first_question, first_gold = self._first.setdefault(key, (file, question, gold))
        if question == first_question:
            return trace
        if gold == first_gold and (file is first_file or not _COUNTER.fullmatch(trace.problem_id)):
            return trace
        if not self._told:
            self._told = True
            say(
                f"{trace.origin}: the id {trace.problem_id!r} came before with another question. Such problems are "
                "kept apart. A `benchmark` column would name them."
            )
        return replace(trace, namesake=content_id(asked))
