"""The one reading of a response, which serves the reward, `annotate`, the report, calibration, mining and SFT."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config.moves import CATEGORIES, MAX_TAG_BYTES, REFLECTIVE, MovesConfig
from supertok_rl.errors import InputError
from supertok_rl.moves.answers import Statement, Tracker
from supertok_rl.moves.rivals import Rivals, final_statements
from supertok_rl.moves.rounds import CYCLE, FINAL, Round, find_rounds
from supertok_rl.moves.spans import find_moves
from supertok_rl.moves.tables import load_tables, read_whole, text_bytes
from supertok_rl.moves.tokens import Tokens
from supertok_rl.moves.words import NO_CUE, NO_MOVE
from supertok_rl.traces.thinking import ANSWER, FRAME, THINKING, Style, Thinking, styles_of, unknown_style

MAX_RESPONSE_BYTES = 64 << 20


@dataclass(frozen=True)
class Reading:
    """Offsets count bytes. `words` and `moves` cover the whole response, answer included."""

    tokens: Tokens  # without ids, if only text was read
    opened_by_prompt: bool | Style
    thinking: Thinking
    words: NDArray[np.void]  # words.WORD
    reader: "Reader"

    @cached_property
    def answers(self) -> list[Statement]:
        """What the thinking states, in every block."""
        tracker = Tracker(self.reader.tables)
        for (start, end), (first, end_word) in zip(self.thinking.blocks, self.block_words, strict=True):
            closes = end == self.thinking.blocks[-1][1] and not self.thinking.unfinished
            tracker.read(self.tokens.data, self.words[first:end_word], start, end, closes)
        return tracker.answers

    @property
    def kept(self) -> Statement | None:
        """The first statement of the answer that the response finally gives."""
        return self._finals[0] if self._finals else None

    @property
    def settled_at(self) -> int | None:
        return self._finals[0].end if self._finals else None

    @cached_property
    def rounds(self) -> list[Round]:
        """They cover the thinking, from the start of its first block to the end of its last."""
        stops = [(one.sentence_end, FINAL) for one in self._finals]
        if len(stops) < len(self.answers):
            numbers: dict[str, int] = {}
            for one in Rivals(self.answers, self._finals, self.tokens.raw, self._solution or b"").find():
                stops.append((one.sentence_end, numbers.setdefault(one.key, FINAL + 1 + len(numbers))))
        span = self.thinking.blocks[0][0], self.thinking.blocks[-1][1]
        return find_rounds(sorted(stops), span, self.words, self.reader.transitions)

    @cached_property
    def _finals(self) -> list[Statement]:
        return final_statements(self.answers, self._solution) if self.answers and not self.thinking.unfinished else []

    @property
    def _solution(self) -> bytes | None:
        """What follows the thinking, if tags mark that."""
        parts = [self.tokens.data[start:end].tobytes() for start, end in self.thinking.answers]
        return b"\n".join(parts) if self.thinking.opened else None

    @property
    def token_rounds(self) -> NDArray[np.int64]:
        """Each token's index into `rounds`, or -1 outside the thinking. A token is in the round where it starts."""
        index = np.searchsorted([round_.end for round_ in self.rounds[:-1]], self.tokens.bounds[:-1], "right")
        return np.where(self.token_zones == THINKING, index, -1)

    @cached_property
    def block_words(self) -> list[list[int]]:
        """The (first, end) of the words of each block of thinking."""
        return np.searchsorted(self.words["start"], self.thinking.blocks).tolist()

    @cached_property
    def in_thinking(self) -> NDArray[np.bool_]:
        """For each word, like the next two."""
        flags = np.zeros(len(self.words), np.bool_)
        for first, end in self.block_words:
            flags[first:end] = True
        return flags

    @property
    def in_loop(self) -> NDArray[np.bool_]:
        """The kernel knows a loop once it is long enough. Here it is marked from its first word."""
        lengths, flags = self.words["loop"], np.zeros(len(self.words), np.bool_)
        for last in np.flatnonzero(lengths > np.append(lengths[1:], 0)).tolist():
            flags[last + 1 - lengths[last] : last + 1] = True
        return flags

    @property
    def in_cycle(self) -> NDArray[np.bool_]:
        return (self.in_loop & self.in_thinking) | self.in_rounds(CYCLE)

    def in_rounds(self, kind: str) -> NDArray[np.bool_]:
        flags = np.zeros(len(self.words), np.bool_)
        spans = [(one.start, one.end) for one in self.rounds if one.kind == kind]
        for first, end in np.searchsorted(self.words["start"], spans).tolist():
            flags[first:end] = True
        return flags & self.in_thinking

    @cached_property
    def moves(self) -> NDArray[np.void]:
        return find_moves(self.words)

    @cached_property
    def thinking_moves(self) -> NDArray[np.void]:
        return self.moves[self.in_thinking[self.moves["first"]]]

    def cue_starts(self, categories: Sequence[str] = REFLECTIVE) -> NDArray[np.int32]:
        """The byte offsets of the thinking's cues of those categories."""
        moves, wanted = self.thinking_moves, np.array([category in categories for category in CATEGORIES])
        return self.words["start"][moves["first"][wanted[moves["category"]]]]

    @property
    def transition_counts(self) -> NDArray[np.int64]:
        """How often each category (row) is followed by each (column) in the thinking, in the order of CATEGORIES."""
        categories, size = self.thinking_moves["category"], len(CATEGORIES)
        return np.bincount(categories[:-1] * size + categories[1:], minlength=size * size).reshape(size, size)

    @property
    def token_zones(self) -> NDArray[np.int8]:
        """THINKING, ANSWER or FRAME for each token. A response with no tags is THINKING."""
        zones = np.full(len(self.tokens.ids), FRAME, np.int8)
        for zone, parts in ((ANSWER, self.thinking.answers), (THINKING, self.thinking.blocks)):
            for start, end in parts:
                zones[self.tokens.within(start, end)] = zone
        return zones

    @property
    def token_loops(self) -> NDArray[np.bool_]:
        return self.by_token(self.in_loop, False)

    @property
    def token_moves(self) -> NDArray[np.int8]:
        """Each token's index into CATEGORIES, or NO_MOVE."""
        categories = np.full(len(self.words), NO_MOVE, np.int8)
        for first, end, category in self.moves[["first", "end", "category"]].tolist():
            categories[first:end] = category
        return self.by_token(categories, NO_MOVE)

    def by_token(self, by_word: NDArray, before_any: int) -> NDArray:
        """Give each token the value of the last word that starts before the token ends."""
        words_begun = np.searchsorted(self.words["start"], self.tokens.bounds[1:])
        return np.insert(by_word, 0, before_any)[words_begun]

    def characters(self, offsets: NDArray[np.integer] | list) -> NDArray[np.int64]:
        """Byte offsets as character offsets."""
        return np.asarray(offsets) - np.searchsorted(self._continuation_bytes, offsets)

    @cached_property
    def _continuation_bytes(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.tokens.data & 0xC0 == 0x80)


class Reader:
    """Reads finished responses under one set of settings. Safe to share between threads."""

    def __init__(self, settings: MovesConfig) -> None:
        # A copy may wake in a worker that has another working directory.
        self.settings = replace(settings, cues=str(Path(settings.cues).resolve())) if settings.cues else settings
        self.styles, self.tables = styles_of(settings), load_tables(settings)
        self.transitions = np.zeros((len(CATEGORIES), len(CATEGORIES)))
        for source, row in settings.transitions.items():
            for target, weight in row.items():
                self.transitions[CATEGORIES.index(source), CATEGORIES.index(target)] = weight

    def __reduce__(self) -> tuple[type["Reader"], tuple[MovesConfig]]:
        return Reader, (self.settings,)

    def read(self, response: str | Tokens, opened: bool | Style = False) -> Reading:
        """`opened` comes from `prompt_opening`."""
        if isinstance(response, str):
            response = Tokens(np.zeros(0, np.int64), text_bytes(response), np.zeros(1, np.int64), 0, slice(0))
        data = response.data
        if len(data) > MAX_RESPONSE_BYTES:
            raise InputError(f"A response is over {MAX_RESPONSE_BYTES >> 20} MiB, the limit. Split or shorten it.")
        words, found = read_whole(self.tables, data, opened)
        tags = [(start, end, leads, zone, self.styles[style - 1]) for start, end, leads, zone, style in found.tolist()]
        thinking = Thinking.of(tags, len(data) - 1, opened)
        if not thinking.opened:
            unknown_style(data[:MAX_TAG_BYTES].tobytes().decode(errors="replace"))
        return Reading(response, opened, thinking, words, self)

    def categorize(self, phrase: str) -> str | None:
        """The category of the highest cue in a phrase, read as if it opened a sentence."""
        words, _ = read_whole(self.tables, text_bytes(phrase))
        row = words["cue"].min(initial=NO_CUE)
        return None if row == NO_CUE else CATEGORIES[self.tables["cue_category"][row]]


def runs(flags: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The (first, end) of each run of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
