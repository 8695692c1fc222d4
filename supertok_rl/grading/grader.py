"""Right or wrong: by the built-in grader, or by the user's own verifier."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice
from typing import Any, TypeVar

from supertok_rl.config import ConfigLike, as_config
from supertok_rl.errors import ConfigError
from supertok_rl.grading import verifier as verifiers
from supertok_rl.grading.answers import gold_answers, last_answer
from supertok_rl.grading.comparing import same_answer
from supertok_rl.grading.verifier import Verifier
from supertok_rl.grading.workers import Pool
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import (
    Style,
    Thinking,
    answer_text,
    prompt_opening,
    split_thinking,
    styles_of,
    unknown_style,
)

_LOG = logging.getLogger("supertok_rl")
_MOST_WORKERS = 8
_FIRST_TRACES, _TRACES_AT_ONCE = 16, 512
_TIMEOUTS = TimeoutError, asyncio.TimeoutError, futures.TimeoutError  # three classes before Python 3.11
_Result = TypeVar("_Result")


@dataclass(frozen=True, slots=True)
class Verdict:
    correct: bool | None  # None: it could not be graded
    fault: str | None = None  # "timeout", "bad_gold" or "error". Where the response may have caused it, it is wrong


RIGHT, WRONG, BAD_GOLD = Verdict(True), Verdict(False), Verdict(None, "bad_gold")

# Either settled already, or the work that will settle it, which may wait for a worker.
Pending = Verdict | Callable[[], Verdict]


class Grader:
    """Safe to call from any thread, and picklable. A failure costs one sample, whose verdict says so.

    `verifier` replaces `reward.verifier`. A name runs in worker processes that can be killed. A function runs in
    this process, on a thread that is abandoned at the deadline. `verifier_kwargs` go to it on every call.
    """

    def __init__(
        self,
        config: ConfigLike = None,
        verifier: Verifier | str | None = None,
        verifier_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        self.config = as_config(config)
        self._settings = self.config.reward
        verifier = verifier or self._settings.verifier
        self.verifier = verifiers.locate(verifier) if isinstance(verifier, str) else verifier
        self._verifier_kwargs = dict(verifier_kwargs or {})
        self._warned: set[str] = set()
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        size = self._settings.grader_workers or min(max(cores, 2), _MOST_WORKERS)
        is_named = isinstance(self.verifier, str)
        self._pool = Pool(verifiers.__name__, (self.verifier,), size) if is_named else _algebra_pool(size)

    def __reduce__(self) -> tuple[Any, ...]:
        return Grader, (self.config, self.verifier, self._verifier_kwargs)

    def __call__(self, response: str, ground_truth: Any, **details: Any) -> Verdict:
        """Grade one response. `details` are those of `begin`."""
        return self.settle([self.begin(response, ground_truth, **details)])[0]

    def start(self) -> None:
        """Start a worker now. A verifier that cannot be loaded raises ConfigError, here or on first use."""
        if not callable(self.verifier):
            self._pool.start()

    def begin(
        self,
        response: str,
        ground_truth: Any,
        *,
        correct: Any = None,
        prompt: str | None = None,
        opened: bool | Style | None = None,
        truncated: bool | None = None,
        data_source: Any = None,
        extra_info: Any = None,
    ) -> Pending:
        """Do the quick part of grading. `opened` comes from `prompt_opening`; unset, the prompt's text decides."""
        if opened is None:
            opened = prompt_opening(prompt, None, self.config.moves)
        answer, hopeless = self._answer_part(response, opened, truncated)
        if correct is not None:
            return WRONG if hopeless else self.given(correct)
        if self.verifier is None:
            return self._guarded(self._check, "" if hopeless else answer, ground_truth)
        offered = {"data_source": data_source, "solution_str": response, "ground_truth": ground_truth}
        offered |= {"extra_info": extra_info, "answer": answer, "prompt": prompt}
        return WRONG if hopeless else partial(self._guarded, self._verify, offered, exposed=True)

    def given(self, result: Any) -> Verdict:
        """A verdict from a verifier's result, or from the exception that it raised."""
        if isinstance(result, BaseException):
            return self._failed(result, by_the_response=not verifiers.is_outage(result))
        if isinstance(result, bool):
            return RIGHT if result else WRONG
        return self._guarded(lambda: self._passes(verifiers.number_of(result)))

    def settle(self, pending: Sequence[Pending]) -> list[Verdict]:
        """Finish what `begin` left, in parallel."""
        if sum(map(callable, pending)) < 2:
            return [one() if callable(one) else one for one in pending]
        threads = ThreadPoolExecutor(self._pool.size, "supertok-grader")
        try:
            started = [threads.submit(one) if callable(one) else one for one in pending]
            return [one.result() if isinstance(one, Future) else one for one in started]
        except KeyboardInterrupt:
            threads.shutdown(wait=False, cancel_futures=True)
            self._pool.interrupt()
            raise
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def correctness(self, traces: Iterable[Trace], tokenizer: Any = None) -> list[bool | None]:
        """For each trace: its `correct` if given, else the grade; False if unfinished; None if it cannot be graded."""
        begun = ([self._begin_trace(trace, tokenizer) for trace in batch] for batch in batches(traces))
        return [verdict.correct for pending in begun for verdict in self.settle(pending)]

    def answer_of(self, trace: Trace, tokenizer: Any = None) -> str | None:
        """The answer that the built-in grader reads in a trace; None if it finds none, or the trace is unfinished."""
        opened = prompt_opening(trace.prompt, tokenizer, self.config.moves)
        text, hopeless = self._answer_part(trace.response, opened, trace.truncated)
        if hopeless:
            return None
        # The form of a gold answer decides what is looked for, so with several the one that matches is shown.
        read = [(last_answer(text, gold), gold) for gold in gold_answers(trace.ground_truth) or [""]]
        return next((answer for answer, gold in read[1:] if answer and same_answer(answer, gold)), read[0][0]) or None

    def _answer_part(self, response: str, opened: bool | Style, truncated: bool | None) -> tuple[str, bool]:
        """The text in which the answer is looked for, and whether the response is wrong for being unfinished."""
        thinking = self._thinking_of(response, opened)
        hopeless = (truncated or thinking.unfinished) and self._settings.unfinished != "grade"
        return response if thinking.unfinished else answer_text(response, thinking), hopeless

    def _thinking_of(self, response: str, opened: bool | Style) -> Thinking:
        thinking = split_thinking(response, opened=opened, styles=styles_of(self.config.moves))
        if thinking.opened or (unknown := unknown_style(response)) is None:
            return thinking
        guessed = split_thinking(response, styles=(unknown,))
        wraps_the_answer = guessed.closed and not answer_text(response, guessed).strip()
        return thinking if wraps_the_answer else guessed

    def _begin_trace(self, trace: Trace, tokenizer: Any) -> Pending:
        opened = prompt_opening(trace.prompt, tokenizer, self.config.moves)
        return self.begin(trace.response, trace.ground_truth, opened=opened, **details_of(trace))

    def _check(self, text: str, ground_truth: Any) -> Pending:
        golds = gold_answers(ground_truth)
        if not golds:
            return self._bad_gold(ground_truth)
        pairs = [(last_answer(text, gold) or "", gold) for gold in golds]
        outcomes = [same_answer(*pair) for pair in pairs]
        if any(outcomes):
            return RIGHT
        hard = [pair for pair, equal in zip(pairs, outcomes, strict=True) if equal is None]
        return partial(self._guarded, self._compare, hard, exposed=True) if hard else WRONG

    def _compare(self, pairs: list[tuple[str, str]]) -> Verdict:
        try:
            outcomes = [self._pool.call(pair, self._settings.grader_timeout) for pair in pairs]
        except ConfigError as error:  # the first answer that needs a worker may come days into a run
            return self._failed(error, by_the_response=False)
        if any(outcomes):
            return RIGHT
        return WRONG if False in outcomes else self._bad_gold(pairs[0][1])

    def _verify(self, offered: dict[str, Any]) -> Verdict:
        arguments, seconds = (offered, self._verifier_kwargs), self._settings.verifier_timeout
        if callable(self.verifier):
            return self._passes(_on_a_thread(partial(verifiers.call, self.verifier, *arguments), seconds))
        return self._passes(self._pool.call(arguments, seconds))

    def _passes(self, number: float | verifiers.NoVerdict) -> Verdict:
        if isinstance(number, verifiers.NoVerdict):
            return self._failed(number, by_the_response=False)
        mark = self._settings.pass_mark
        if number >= mark - 1e-6:  # 0.1 + 0.9 in float32 is a pass
            return RIGHT
        if number > 0:
            self._warn("partial", f"A verifier's {number:g} counts as wrong, since reward.pass_mark is {mark:g}.")
        return WRONG

    def _guarded(self, work: Callable[..., _Result], *arguments: Any, exposed: bool = False) -> _Result | Verdict:
        """No text should make our own code raise, so if one does, that says nothing about the answer.

        A response can hang or crash `exposed` code. If that left it out, a policy could learn to do so.
        """
        try:
            return work(*arguments)
        except ConfigError:
            raise
        except Exception as error:
            return self.given(error) if exposed else self._failed(error, by_the_response=False)

    def _failed(self, error: BaseException, by_the_response: bool) -> Verdict:
        fault = "timeout" if isinstance(error, _TIMEOUTS) else "error"
        outcome = "are left out, and counted in grader_error"
        if by_the_response:
            outcome = "are wrong, and counted in bad_answer"
        self._warn(f"{fault} {outcome}", f"Grading failed ({error!r}). Such samples {outcome}.")
        return Verdict(False if by_the_response else None, fault)

    def _bad_gold(self, gold: Any) -> Verdict:
        if gold is not None:
            self._warn(
                "bad_gold",
                f"The gold answer {str(gold)[:60]!r} cannot be checked. Such samples are left out, and counted in "
                "bad_gold. Set reward.verifier to grade them.",
            )
        return BAD_GOLD

    def _warn(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            _LOG.warning("supertok: %s", message)


def correctness(traces: Iterable[Trace], config: ConfigLike = None, tokenizer: Any = None) -> list[bool | None]:
    """`Grader.correctness`. A `BaseTokenizer` tells it whether the chat template opens the thinking."""
    return Grader(config).correctness(traces, tokenizer)


def details_of(trace: Trace) -> dict[str, Any]:
    """What a trace tells the grader besides its response and gold answer."""
    return {
        "correct": trace.correct,
        "prompt": trace.prompt,
        "truncated": trace.truncated,
        "data_source": trace.benchmark,
        "extra_info": trace.extra_info,
    }


def batches(traces: Iterable[Trace]) -> Iterable[list[Trace]]:
    """Enough to keep the workers busy, and few enough to stream. A stream's first are small, for early progress."""
    remaining, size = iter(traces), _TRACES_AT_ONCE if isinstance(traces, list) else _FIRST_TRACES
    while batch := list(islice(remaining, size)):
        yield batch
        size = min(2 * size, _TRACES_AT_ONCE)


@cache
def _algebra_pool(size: int) -> Pool:
    """One for the process, however many rewards it builds."""
    return Pool("supertok_rl.grading.algebra", (), size)


def _on_a_thread(work: Callable[[], _Result], seconds: float) -> _Result:
    outcome: Future[_Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except (Exception, SystemExit) as error:
            outcome.set_exception(RuntimeError(f"{type(error).__name__}: {error}"))

    threading.Thread(target=run, name="supertok-verifier", daemon=True).start()
    return outcome.result(seconds)
