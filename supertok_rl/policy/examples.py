"""Turns traces into the ids that a policy would have read and written.

They are built as generation prompt plus response, because chat templates strip the thinking from a finished turn.
"""

import heapq
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from supertok_rl.config import Config
from supertok_rl.config.moves import MovesConfig
from supertok_rl.errors import InputError
from supertok_rl.moves.reading import Reader, Reading
from supertok_rl.moves.tokens import Tokens
from supertok_rl.policy.cut import needless_span
from supertok_rl.progress import say, track
from supertok_rl.traces.loading import TraceSource, each_trace
from supertok_rl.traces.record import Messages, Trace
from supertok_rl.traces.split import is_held_out, stable_hash
from supertok_rl.traces.thinking import ANSWER, FRAME, THINKING, closes_thinking, opening_style, prompt_opening
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.token_bytes import Ids
from supertok_rl.vocab.tokenizer import BaseTokenizer

PROMPT = 0  # the role of a prompt's tokens; those of a response have their zones
CLOSING = max(FRAME, THINKING, ANSWER) + 1  # but for those that end the thinking after a cut

_NOTICES = {
    "empty": "{:,} traces are empty and were left out.",
    "no_prompt": "{:,} traces have no prompt, and are read after an empty question.",
    "unfinished": "{:,} traces are unfinished, so they end with no end-of-sequence token.",
    "unknown_ids": "{:,} stored ids are outside the tokenizer and were dropped.",
    "cut": "{:,} right traces were cut after their settled answer and one check.",
}


@dataclass(frozen=True, slots=True)
class Example:
    ids: np.ndarray
    roles: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def response_length(self) -> int:
        return int((self.roles != PROMPT).sum())

    def merged(self, table: Supertokens | None, alone: np.ndarray | None = None) -> "Example":
        """With its thinking, and nothing else, in the fewest tokens. The ids at the places `alone` join no phrase."""
        if table is None:
            return self
        mergeable = np.where(self.roles == THINKING, self.ids, -1)
        if alone is not None:
            mergeable[alone] = -1
        starts, phrases = table.parse(mergeable)
        ids = np.where(phrases < 0, self.ids[starts], phrases + table.first_id)
        return Example(ids.astype(np.int32), self.roles[starts])

    def step_lengths(self, table: Supertokens | None) -> np.ndarray:
        """How many base ids each of its ids stands for."""
        lengths = np.ones(len(self), np.int64)
        if table is not None:
            is_new = self.ids >= table.first_id
            lengths[is_new] = table.lengths[self.ids[is_new] - table.first_id]
        return lengths

    def expanded(self, table: Supertokens | None) -> "Example":
        if table is None:
            return self
        return Example(np.array(table.expand(self.ids), np.int32), self.roles.repeat(self.step_lengths(table)))

    def opening(self, window: int, context: int) -> "Example":
        """The prompt, and the first `window` tokens of the response."""
        kept = slice(len(self) - self.response_length + min(window, context // 2))
        return Example(self.ids[kept][-context:], self.roles[kept][-context:])

    def abridged(self, window: int, context: int = sys.maxsize) -> "Example":
        """The prompt, and a quarter of `window` each from the start, middle and end of the thinking and the answer."""
        window = min(window, context // 2)
        if (excess := len(self) - self.response_length + window - context) > 0:  # the prompt loses its start
            return Example(self.ids[excess:], self.roles[excess:]).abridged(window)
        if self.response_length <= window:
            return self
        quarter, start = window // 4, len(self) - self.response_length
        close = start + int(np.isin(self.roles, (FRAME, THINKING)).sum())
        kept = np.zeros(len(self), bool)
        kept[: start + quarter] = True
        for centre, reach in (((start + close) // 2, quarter // 2), (close, quarter)):
            kept[max(0, centre - reach) : centre + reach] = True
        return Example(self.ids[kept], self.roles[kept])


class ExampleMaker:
    """Makes examples in base ids, and counts what was odd about the traces. With `cut`, right ones get shorter."""

    def __init__(self, tokenizer: BaseTokenizer, settings: MovesConfig | None = None, cut: bool = False) -> None:
        self.tokenizer, self._reader, self._cuts = tokenizer, Reader(settings or MovesConfig()), cut
        self.counts: Counter[str] = Counter()
        self.authors: Counter[str | None] = Counter()
        self._added = tuple(tokenizer.added_tokens)
        self._endings = {*tokenizer.eos_ids, tokenizer.pad_id}

    def make_all(self, traces: Iterable[Trace]) -> Iterator[Example]:
        return (example for example in map(self.make, traces) if example is not None)

    def make(self, trace: Trace) -> Example | None:
        self.counts["read"] += 1
        self.authors[trace.model] += 1
        prompt = self._prompt(trace)
        ids, ending = self._response(trace)
        reading = self._read(ids, prompt)
        text, thinking = reading.tokens.raw, reading.thinking
        if not text.strip():
            self.counts["empty"] += 1
            return None
        if (tagged := self._with_one_opening(reading, prompt)) != text:
            ids = self.tokenizer.encode(tagged.decode(errors="replace"))
            reading = self._read(ids, prompt)
        roles = self._roles(reading, prompt)
        if self._cuts and trace.correct and not trace.truncated:
            ids, roles = self._cut(reading, prompt) or (ids, roles)
        if trace.truncated or thinking.unfinished:
            self.counts["unfinished"] += 1
        elif ending is not None:
            ends_answer = thinking.closed or roles[-1] == ANSWER
            ids, roles = [*ids, ending], np.append(roles, ANSWER if ends_answer else FRAME)
        # With no template and no BOS a prompt can be empty, and the first token would have nothing to follow.
        prompt_ids = self.tokenizer.encode(prompt) or self.tokenizer.encode("\n")
        roles = np.concatenate([np.full(len(prompt_ids), PROMPT), roles])
        return Example(np.array([*prompt_ids, *ids], np.int32), roles.astype(np.int8))

    def roles(self, ids: Ids, prompt: str) -> np.ndarray:
        """The part that each id of a response plays. With no tags it is all thinking, unless the prompt closed that."""
        return self._roles(self._read(ids, prompt), prompt)

    def _roles(self, reading: Reading, prompt: str) -> np.ndarray:
        if not reading.thinking.opened and closes_thinking(prompt, self._reader.styles):
            return np.full(len(reading.tokens.ids), ANSWER)
        return reading.token_zones

    def report(self) -> None:
        for key, notice in _NOTICES.items():
            if self.counts[key]:
                say(notice.format(self.counts[key]))
        if self.counts["read"] == self.counts["empty"]:
            raise InputError("Every trace is empty. Check that `response` is the column that holds the text.")

    def _cut(self, reading: Reading, prompt: str) -> tuple[list[int], np.ndarray] | None:
        if (span := needless_span(reading)) is None:
            return None
        (start, end), text = span, reading.tokens.raw
        shorter = self.tokenizer.encode((text[:start] + text[end:]).decode(errors="replace"))
        self.counts.update(cut=1, cut_tokens=len(reading.tokens.ids) - len(shorter))
        reading = self._read(shorter, prompt)
        # From the token that ends the last kept paragraph to the first of the closing tag.
        first, last = reading.tokens.bounds.searchsorted([start, reading.thinking.blocks[-1][1]], "right") - 1
        roles = reading.token_zones
        roles[first : last + 1] = CLOSING
        return shorter, roles

    def _prompt(self, trace: Trace) -> str:
        if trace.prompt and trace.prompt.startswith(self._added):  # already in this model's template
            return trace.prompt
        self.counts["no_prompt"] += not (trace.prompt or trace.messages)
        return self.tokenizer.chat_prompt(messages_of(trace))

    def _response(self, trace: Trace) -> tuple[list[int], int | None]:
        """Base ids without padding, and apart from them the id that ends a finished response."""
        stored = self.tokenizer.trace_ids(trace)
        ids = [token_id for token_id in stored if 0 <= token_id < len(self.tokenizer)]
        self.counts["unknown_ids"] += len(stored) - len(ids)
        ending = self.tokenizer.eos_id
        while ids and ids[-1] in self._endings:
            if (last := ids.pop()) != self.tokenizer.pad_id:
                ending = last
        table = self.tokenizer.supertokens
        return ids if table is None else table.expand(ids), ending

    def _read(self, ids: Ids, prompt: str) -> Reading:
        opened = prompt_opening(prompt, None, self._reader.settings)
        return self._reader.read(Tokens.of(ids, self.tokenizer.token_bytes), opened)

    def _with_one_opening(self, reading: Reading, prompt: str) -> bytes:
        """Traces come with and without the opening tag; this model's template decides who writes it."""
        text, style, opened_at = reading.tokens.raw, reading.thinking.style, reading.thinking.opened_at
        template_opens = opening_style(prompt, self._reader.styles) is not None
        if template_opens and opened_at:
            return text[opened_at:].lstrip(b"\n")
        if style is not None and not (template_opens or opened_at):
            return f"{style.opening}\n".encode() + text.lstrip(b"\n")
        return text


def messages_of(trace: Trace) -> Messages:
    return trace.messages or ({"role": "user", "content": trace.prompt or ""},)


def training_traces(traces: TraceSource, config: Config) -> Iterator[Trace]:
    """All but those of the problems that are left to the gate."""
    read = kept = False
    for trace in track(each_trace(traces, config), "Reading traces"):
        read = True
        if not is_held_out(trace.split_key, config.sft.held_out, config.seed):
            kept = True
            yield trace
    if not read:
        raise InputError("There are no traces. Give a file that holds some.")
    if not kept:
        raise InputError("No trace is left once the gate's problems are held out. Add traces, or set sft.held_out=0.")


def sample_traces(traces: Iterable[Trace], count: int, seed: int) -> list[Trace]:
    """A shuffled sample that does not depend on the order of the files, in one pass and bounded memory."""
    return heapq.nsmallest(count, traces, key=lambda trace: stable_hash(trace.response, seed))


def padded(rows: Sequence[Ids], fill: int) -> torch.Tensor:
    return pad_sequence([torch.tensor(row, dtype=torch.long) for row in rows], batch_first=True, padding_value=fill)
