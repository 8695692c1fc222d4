"""Watches streams of ids, and says when thinking that goes round with nothing new should be closed."""

import threading
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config import ConfigLike, as_config
from supertok_rl.moves.reading import Reader
from supertok_rl.moves.tables import restart
from supertok_rl.moves.words import STREAM, TAG, WORD
from supertok_rl.stopping.profile import Profile, profile
from supertok_rl.stopping.staleness import NO_BUDGET, REASONS, WATCH, advance, rule_of
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import Style, prompt_opening
from supertok_rl.vocab.token_bytes import Ids
from supertok_rl.vocab.tokenizer import TokenizerLike, load_tokenizer

__all__ = ["REASONS", "Detector", "Replay", "Stream"]

_WITHOUT_THINKING = "\n\nThe final answer is"  # for a model that loops with no thinking to close
_ANSWER_SHARE_OF_BUDGET = 0.25


@dataclass(frozen=True, slots=True)
class Replay:
    stop_at: int | None = None  # characters of the response before the stop
    reason: str | None = None


class Detector:
    """Holds the state of all its streams in one pool, so make one per process and a stream per response."""

    def __init__(self, tokenizer: TokenizerLike, config: ConfigLike = None) -> None:
        self.config = as_config(config)
        self.tokenizer = load_tokenizer(tokenizer, self.config.chat)
        self.settings = self.config.stopping
        self._reader, self._rule = Reader(self.config.moves), rule_of(self.settings)
        token_bytes = self.tokenizer.token_bytes
        is_eos = np.isin(np.arange(len(token_bytes)), list(self.tokenizer.eos_ids))
        self._vocabulary = token_bytes.blob, token_bytes.offsets, is_eos
        longest = int(np.diff(token_bytes.offsets).max())
        self._scratch = np.empty(longest, WORD), np.empty(longest, TAG)
        self._closing_lengths = np.zeros(1 + len(self._reader.styles), np.int64)  # filled in once a stream has a budget
        self._streams, self._watches = np.zeros(0, STREAM), np.zeros(0, WATCH)
        self._free: list[int] = []
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["Detector"], tuple[object, ...]]:
        return type(self), (self.tokenizer, self.config)

    def stream(self, prompt: str | Ids | None = None, *, max_tokens: int | None = None) -> "Stream":
        """Watch one response. With its budget, `max_tokens`, every stop leaves room for the answer."""
        return Stream(self, self._take_slot(self._opening(prompt), max_tokens))

    def advance(self, slots: NDArray[np.int64], ids: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Push ids[i] to the stream whose `slot` is slots[i], for a whole batch in one call.

        Returns for each id whether its stream stopped, finished or ran out of room there. Leave negative ids out.
        """
        with self._lock:
            state = self._streams, self._watches, *self._scratch
            return advance(self._reader.tables, self._rule, self._vocabulary, self._closing_lengths, *state, slots, ids)

    def replay(self, trace: Trace | str, *, max_tokens: int | None = None) -> Replay:
        """Where a live stream would have stopped this response."""
        trace = Trace(trace) if isinstance(trace, str) else trace
        # Encoding costs many times more than reading, and ids for the same bytes read the same.
        unchanged = trace.token_ids is None and unicodedata.is_normalized("NFC", trace.response)
        if unchanged and max_tokens is None and self.profile(trace).stop_at(self.settings.threshold) is None:
            return Replay()
        ids = self.tokenizer.trace_ids(trace)
        stream = self.stream(trace.prompt, max_tokens=max_tokens)
        if not stream.push(ids):
            return Replay()
        return Replay(self._characters_of(ids[: stream.stop_at], trace.response), stream.reason)

    def profile(self, trace: Trace) -> Profile:
        return profile(self._reader.read(trace.response, self._opening(trace.prompt)), self.settings)

    def answer_limit(self, max_tokens: int | None) -> int:
        """How many ids may follow the closing text. A model that looped may well loop in its answer too."""
        return _within_budget(self.settings.answer_limit, max_tokens)

    @cached_property
    def _closings(self) -> list[list[int]]:
        """In the order that a watch's `closing` counts them."""
        texts = [_WITHOUT_THINKING, *(style.closing_text for style in self._reader.styles)]
        return [self.tokenizer.encode(self.settings.closing_text or text) for text in texts]

    def _opening(self, prompt: str | Ids | None) -> bool | Style:
        return prompt_opening(prompt, self.tokenizer, self.config.moves)

    def _take_slot(self, opened: bool | Style, max_tokens: int | None) -> int:
        last_token = NO_BUDGET
        if max_tokens is not None:
            last_token = max_tokens - _within_budget(self.settings.answer_room, max_tokens)
            self._closing_lengths[:] = [len(ids) for ids in self._closings]
        with self._lock:
            if not self._free:
                self._grow()
            slot = self._free.pop()
            restart(self._streams, slot, opened)
            self._watches[slot : slot + 1].view(np.uint8).fill(0)
            self._watches["last_token"][slot] = last_token
        return slot

    def _grow(self) -> None:
        size = len(self._streams)
        streams, watches = np.zeros(2 * size + 1, STREAM), np.zeros(2 * size + 1, WATCH)
        streams[:size], watches[:size] = self._streams, self._watches
        self._streams, self._watches = streams, watches
        self._free.extend(reversed(range(size, len(streams))))

    def _characters_of(self, ids: Sequence[int], response: str) -> int:
        """How much of the response its first ids cover. It may lack their special tokens, or not be normalised."""
        if response.startswith(text := self.tokenizer.decode(ids)):
            return len(text)
        text = unicodedata.normalize("NFC", self.tokenizer.decode(ids, skip_special_tokens=True)).lstrip()

        def normal_length(end: int) -> int:
            return len(unicodedata.normalize("NFC", response[:end]).lstrip())

        return bisect_left(range(len(response)), len(text), key=normal_length)


class Stream:
    """One response. Its place in the pool is freed with it."""

    __slots__ = ("_detector", "slot")

    def __init__(self, detector: Detector, slot: int) -> None:
        self._detector, self.slot = detector, slot

    def __del__(self) -> None:
        self._detector._free.append(self.slot)

    def __reduce__(self) -> str:
        raise TypeError("A stream cannot be copied. Push the same ids to a new one.")

    def push(self, ids: Ids | int) -> bool:
        """Read the next ids. True once the thinking should close: keep `stop_at` ids, and force `closing_ids`.

        Negative ids, an engine's placeholders, are not counted; push the real ones when they are known.
        """
        given = np.asarray(ids, np.int64).reshape(-1)
        given = given[given >= 0]
        self._detector.advance(np.full(len(given), self.slot), given)
        return self.stop_at is not None

    @property
    def stop_at(self) -> int | None:
        """How many ids came before the stop."""
        return self._field("stop_at") or None

    @property
    def reason(self) -> str | None:
        return REASONS[self._field("reason")] if self.stop_at else None

    @property
    def closing_ids(self) -> list[int]:
        return list(self._detector._closings[self._field("closing")])

    def _field(self, name: str) -> int:
        return int(self._detector._watches[name][self.slot])


def _within_budget(tokens: int, max_tokens: int | None) -> int:
    return tokens if max_tokens is None else max(1, min(tokens, int(max_tokens * _ANSWER_SHARE_OF_BUDGET)))
