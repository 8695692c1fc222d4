"""lm-evaluation-harness's `think_end_token`, which removes the thinking from each response before it is logged."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from supertok_rl.progress import say
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import opening_style, split_thinking

_FEWEST_BYTES_PER_TOKEN = 2


class StrippedThinking:
    """Decides for one file whether responses that never close their thinking were cut off, or had it removed.

    The harness removes everything up to the closing tag, so one response that still has the tag shows that nothing was
    removed. Until one comes, traces are held back. If none does, each prompt's thinking is closed, which makes its
    response an answer. The exception is a response that fills its budget: that is thinking which was cut off.
    """

    def __init__(self) -> None:
        self._held: list[tuple[Trace, Any]] = []
        self._is_intact = False

    def hold(self, traces: list[Trace], max_tokens: Any) -> list[Trace]:
        """Returns the traces that need no longer wait."""
        if self._is_intact or not (self._held or any(opening_style(trace.prompt) for trace in traces)):
            return traces
        self._held += [(trace, max_tokens) for trace in traces]
        self._is_intact = any(split_thinking(trace.response, trace.prompt).closed for trace in traces)
        if not self._is_intact:
            return []
        held, self._held = self._held, []
        return [trace for trace, _ in held]

    def release(self, file: Path) -> list[Trace]:
        traces = [_as_answer(trace, max_tokens) for trace, max_tokens in self._held]
        if any(trace is not held for trace, (held, _) in zip(traces, self._held, strict=True)):
            say(
                f"{file}: no response closes its thinking, so the harness has removed the thinking (think_end_token). "
                "The answers are graded, but lengths and moves do not describe the model. For those, log without it."
            )
        return traces


def _as_answer(trace: Trace, max_tokens: Any) -> Trace:
    style = opening_style(trace.prompt)
    fills_budget = isinstance(max_tokens, int) and len(trace.response.encode()) >= _FEWEST_BYTES_PER_TOKEN * max_tokens
    return trace if style is None or fills_budget else replace(trace, prompt=f"{trace.prompt}{style.closing_text}")
