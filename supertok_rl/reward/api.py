"""The reward that hosts and people call."""

import asyncio
import inspect
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from supertok_rl.config import ConfigLike, as_config
from supertok_rl.errors import InputError
from supertok_rl.grading.grader import WRONG, Grader, Pending, Verdict, batches, details_of
from supertok_rl.grading.verifier import Verifier
from supertok_rl.moves.reading import MoveReader
from supertok_rl.reward.advantages import Scores, advantages
from supertok_rl.reward.score import Bill, Score, correct_score
from supertok_rl.reward.steps import StepCounter
from supertok_rl.runs.atomic import PathLike
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import prompt_opening, styles_of
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.tokenizer import TokenizerLike, load_tokenizer


@dataclass(frozen=True, slots=True)
class _Billed:
    """A score that waits for its grade."""

    if_correct: float
    fields: dict[str, float]
    verdict: Pending


class Reward:
    """`acc * (1 - length - confusion + recovery)` for a response's text or ids. Picklable and thread-safe.

    `vocab` bills a base policy as if it had those supertokens; an extended model's tokenizer brings its own.
    `verifier` and `verifier_kwargs` are those of `Grader`.
    """

    def __init__(
        self,
        tokenizer: TokenizerLike,
        vocab: Supertokens | PathLike | None = None,
        config: ConfigLike = None,
        *,
        verifier: Verifier | str | None = None,
        verifier_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.config = as_config(config)
        self.tokenizer = load_tokenizer(tokenizer, self.config.chat)
        self.vocab = self._table(vocab)
        self.grader = Grader(self.config, verifier, verifier_kwargs)
        self._reader = MoveReader(self.config.moves)
        self._counter = StepCounter(self.tokenizer, self.vocab, styles_of(self.config.moves))
        self._seconds, self._lock = 0.0, threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_seconds", "_lock")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _seconds=0.0, _lock=threading.Lock())

    def __call__(
        self,
        response: Any,
        ground_truth: Any = None,
        *,
        correct: Any = None,
        prompt: Any = None,
        truncated: bool | None = None,
        mask: Any = None,
        stopped: bool | None = False,
        data_source: Any = None,
        extra_info: Any = None,
    ) -> Score:
        """Score one response, given as text or ids.

        `correct` is a verifier's result, and replaces the grader. `prompt` (text or ids) shows whether thinking
        starts open. `mask` is 1 for each of the policy's own ids. `stopped` says that its thinking was closed for it.
        """
        told = {"ground_truth": ground_truth, "data_source": data_source, "extra_info": extra_info}
        billed = self._bill(response, prompt, mask, stopped, correct=correct, truncated=truncated, **told)
        return self._finish([billed])[0]

    async def score_async(self, response: Any, **details: Any) -> Score:
        """`__call__` for an event loop. Only an answer that waits for a grader's process is worth a thread."""
        billed = self._bill(response, **details)
        if callable(billed.verdict):
            return (await asyncio.to_thread(self._finish, [billed]))[0]
        return self._finish([billed])[0]

    def score_many(self, responses: Sequence[Any], ground_truth: Any = None, **columns: Any) -> list[Score]:
        """Score a batch, grading in parallel.

        Each argument is one of `__call__`'s: a list or array with an item for each response, or one string, number
        or dict for all.
        """
        inspect.signature(self.__call__).bind(responses, **columns)  # a misspelt keyword must not pass unread
        columns["ground_truth"] = ground_truth
        rows = zip(*(_column(name, values, len(responses)) for name, values in columns.items()), strict=True)
        return self._finish(
            [
                self._bill(response, **dict(zip(columns, row, strict=True)))
                for response, row in zip(responses, rows, strict=True)
            ]
        )

    def score_traces(self, traces: Iterable[Trace]) -> list[Score]:
        """Score stored traces, from their ids where they have them."""
        return [score for batch in batches(traces) for score in self._finish(list(map(self._bill_trace, batch)))]

    def advantages(self, scores: Scores) -> list[float]:
        """For the rollouts of one problem."""
        return advantages(scores, self.config)

    def correctness(self, traces: Iterable[Trace]) -> list[bool | None]:
        """Each trace's grade alone. None where it could not be graded."""
        return self.grader.correctness(traces, self.tokenizer)

    def take_seconds(self) -> float:
        """The time spent reading and billing, grading apart, since this was last called."""
        with self._lock:
            seconds, self._seconds = self._seconds, 0.0
        return seconds

    def _table(self, vocab: Supertokens | PathLike | None) -> Supertokens | None:
        own = self.tokenizer.supertokens
        if vocab is None:
            return own
        if isinstance(vocab, Supertokens):
            vocab.check(self.tokenizer)
        table = vocab if isinstance(vocab, Supertokens) else Supertokens.load(vocab, self.tokenizer)
        if own is not None and table != own:
            raise InputError(f"{self.tokenizer.name} was extended with another table of supertokens. Leave vocab out.")
        return table

    def _bill_trace(self, trace: Trace) -> _Billed:
        if trace.token_ids is None and self.tokenizer.supertokens is not None:
            raise InputError(
                f"{trace.origin or 'A trace'} has no token_ids, and its text does not show which supertokens "
                f"{self.tokenizer.name} emitted. Keep the ids, or give the base tokenizer and --vocab."
            )
        response = trace.response if trace.token_ids is None else self.tokenizer.trace_ids(trace)
        return self._bill(response, ground_truth=trace.ground_truth, stopped=trace.stopped, **details_of(trace))

    def _bill(self, response: Any, prompt: Any = None, mask: Any = None, stopped: Any = False, **told: Any) -> _Billed:
        """`told` is the rest of `__call__`'s arguments, which are for the grader."""
        started, settings = time.perf_counter(), self.config.reward
        opened = prompt_opening(prompt, self.tokenizer, self.config.moves)
        spelt = self._counter.spell(response, mask, bool(stopped))
        reading = self._reader.read(spelt.data, opened)
        steps = self._counter.count(spelt, reading.thinking)
        terms = Bill.of(reading, steps.billed, settings, bool(stopped)).terms(settings)
        unfinished = bool(told.get("truncated")) or reading.thinking.unfinished
        fields = {
            "length": terms[0],
            "confusion": terms[1],
            "recovery": 0.0 if unfinished else terms[2],
            "steps": steps.total,
            "thinking_steps": steps.thinking,
            "supertokens": steps.supertokens,
            "repeat_share": int(reading.tally["repeated"]) / max(len(reading.words), 1),
            "transitions": reading.tally["transitions"],
            "recoveries": reading.tally["recoveries"],
            "truncated": unfinished,
            "stopped": bool(stopped),
            "empty_thinking": reading.thinking.closed and not reading.tally["thinking_words"],
            "unknown_ids": spelt.unknown,
            "skipped": unfinished and settings.unfinished == "skip",
        }
        with self._lock:
            self._seconds += time.perf_counter() - started

        verdict: Pending
        if (correct := told.get("correct")) is not None:  # spares decoding the response
            verdict = WRONG if self.grader.gives_up(unfinished) else self.grader.given(correct)
        else:
            text = prompt if isinstance(prompt, str) else None
            verdict = self.grader.begin(spelt.text(), prompt=text, opened=opened, **told)
        if_correct = settings.floor if unfinished else correct_score(terms, settings)
        return _Billed(if_correct, {name: float(value) for name, value in fields.items()}, verdict)

    def _finish(self, batch: list[_Billed]) -> list[Score]:
        return list(map(_graded, batch, self.grader.settle([billed.verdict for billed in batch])))


def _graded(billed: _Billed, verdict: Verdict) -> Score:
    return Score(
        score=billed.if_correct if verdict.correct else 0.0,
        acc=float(bool(verdict.correct)),
        grader_error=float(verdict.fault is not None),
        grader_timeout=float(verdict.fault == "timeout"),
        bad_gold=float(verdict.fault == "bad_gold"),
        bad_answer=float(verdict.fault is not None and verdict.correct is False),
        **billed.fields,
    )


def _column(name: str, values: Any, count: int) -> Iterator[Any]:
    if isinstance(values, str | Mapping) or not hasattr(values, "__len__"):
        return repeat(values, count)
    if len(values) != count:
        raise InputError(f"score_many got {count} responses and {len(values)} of `{name}`. Give one for each.")
    return iter(values)
