"""One finished response, read: the counts that the reward prices and the report sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config.reward import CATEGORIES, MAX_TAG_BYTES, MovesConfig
from supertok_rl.errors import InputError
from supertok_rl.moves import ledger, reader
from supertok_rl.moves.tables import Record, load_tables, read_whole, text_bytes
from supertok_rl.traces.thinking import Style, Styles, Thinking, styles_of, unknown_style

MAX_RESPONSE_BYTES = 64 << 20


@dataclass(frozen=True)
class Reading:
    """`words`, `moves` and `tally` cover the whole response, as the bill does. The properties cover its thinking."""

    thinking: Thinking  # in bytes
    words: NDArray[np.void]  # reader.WORD
    moves: NDArray[np.void]  # ledger.MOVE
    tally: Record  # ledger.TALLY
    rules: Record

    @cached_property
    def thinking_words(self) -> slice:
        first, end = np.searchsorted(self.words["start"], [self.thinking.start, self.thinking.end]).tolist()
        return slice(first, end)

    @cached_property
    def thinking_moves(self) -> NDArray[np.void]:
        within = self.thinking_words
        first, end = np.searchsorted(self.moves["first"], [within.start, within.stop])
        return self.moves[first:end]

    @cached_property
    def in_cycle(self) -> NDArray[np.bool_]:
        """For each word of the thinking."""
        marks = np.zeros(len(self.words), np.bool_)
        ledger.mark_cycles(self.rules, self.words[: self.thinking_words.stop], self.moves, marks)
        return marks[self.thinking_words]

    @property
    def repeats(self) -> NDArray[np.bool_]:
        """For each word of the thinking, whether it was said before."""
        return self.words["times"][self.thinking_words] > 0

    @property
    def novelty(self) -> float:
        repeats = self.repeats
        return 1 - float(repeats.mean()) if len(repeats) else 1.0

    @property
    def cycles(self) -> int:
        return len(runs(self.in_cycle))

    @property
    def recoveries(self) -> int:
        return int(np.count_nonzero(self.thinking_moves["doubt_first"] >= 0))

    @property
    def move_counts(self) -> NDArray[np.int64]:
        return np.bincount(self.thinking_moves["category"], minlength=len(CATEGORIES))

    @property
    def transitions(self) -> NDArray[np.int64]:
        """How often each category (row) is followed by each (column), in the order of CATEGORIES."""
        categories, size = self.thinking_moves["category"], len(CATEGORIES)
        return np.bincount(categories[:-1] * size + categories[1:], minlength=size * size).reshape(size, size)


class MoveReader:
    """Reads finished responses under one set of settings. Safe to share between threads."""

    def __init__(self, settings: MovesConfig) -> None:
        # A copy may wake in a worker that has another working directory.
        self.settings = replace(settings, cues=str(Path(settings.cues).resolve())) if settings.cues else settings
        self._styles = styles_of(settings)
        self._tables = load_tables(settings.cues, self._styles)
        self._rules = np.zeros(1, ledger.RULES)[0]
        for name in ("settle_words", "recovery_words", "relapse_words", "loop_words"):
            self._rules[name] = getattr(settings, name)
        for source, row in settings.transitions.items():
            for target, weight in row.items():
                self._rules["weights"][CATEGORIES.index(source), CATEGORIES.index(target)] = weight

    def __reduce__(self) -> tuple[type["MoveReader"], tuple[MovesConfig]]:
        return MoveReader, (self.settings,)

    def read(self, response: str | NDArray[np.uint8], opened: bool | Style = False) -> Reading:
        """`response` is text, or bytes as `reader.spell` gives them. `opened` comes from `prompt_opening`."""
        data = text_bytes(response) if isinstance(response, str) else response
        if len(data) > MAX_RESPONSE_BYTES:
            raise InputError(f"A response is over {MAX_RESPONSE_BYTES >> 20} MiB, the limit. Split or shorten it.")
        stream, words = read_whole(self._tables, data, opened)
        if stream["zone"] == reader.UNTAGGED:
            unknown_style(data[:MAX_TAG_BYTES].tobytes().decode(errors="replace"))
        moves, tally = np.empty(len(words), ledger.MOVE), np.zeros(1, ledger.TALLY)[0]
        count = ledger.follow(self._rules, words, moves, tally)
        return Reading(_thinking_of(stream, len(data) - 1, self._styles), words, moves[:count], tally, self._rules)


def runs(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The (first, end) of each run of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)


def _thinking_of(stream: Record, size: int, styles: Styles) -> Thinking:
    zone, start, style = int(stream["zone"]), int(stream["opened_at"]), int(stream["style"])
    known = styles[style - 1] if style else None
    if zone == reader.ANSWER:
        return Thinking(start, int(stream["closed_at"]), int(stream["answer_at"]), True, True, known)
    opened = zone == reader.THINKING
    return Thinking(start, size, size if opened else 0, opened, False, known)
