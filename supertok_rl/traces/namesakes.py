"""Tells apart problems that share an id, as when two benchmarks both count from 0 and no column names them."""

from dataclasses import replace
from pathlib import Path

from supertok_rl.progress import say
from supertok_rl.traces.record import Trace
from supertok_rl.traces.values import content_id


class Namesakes:
    """An id that comes again with another prompt is another problem, if its file or its gold answer differs too.

    A new prompt alone may be a rewording. Where traces have no prompt, the gold answer stands for it.
    """

    def __init__(self) -> None:
        self._first: dict[str, tuple[Path, int, int]] = {}
        self._told = False

    def marked(self, trace: Trace, file: Path) -> Trace:
        asked = trace.prompt or trace.ground_truth
        if not (trace.problem_id and asked):
            return trace
        question, gold = hash(asked), hash(trace.ground_truth)
        first_file, first_question, first_gold = self._first.setdefault(trace.group, (file, question, gold))
        if question == first_question or (file is first_file and gold == first_gold):
            return trace
        if not self._told:
            self._told = True
            say(
                f"{trace.origin}: the id {trace.problem_id!r} came before with another question. Such problems are "
                "kept apart. A `benchmark` column would name them."
            )
        return replace(trace, namesake=content_id(asked))
