"""Moves, cycles and recoveries as spans of a response's characters."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config import ConfigLike, as_config
from supertok_rl.config.reward import CATEGORIES
from supertok_rl.errors import InputError
from supertok_rl.moves.reader import NO_CUE
from supertok_rl.moves.reading import MoveReader, Reading, runs
from supertok_rl.moves.tables import load_tables, read_whole, text_bytes
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import prompt_opening

_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")


@dataclass(frozen=True, slots=True)
class Span:
    start: int
    end: int
    novelty: float  # the share of its words that the trace had not said before


@dataclass(frozen=True, slots=True)
class Move(Span):
    category: str
    cue_end: int  # its cue runs from `start` to here


@dataclass(frozen=True, slots=True)
class Recovery(Span):
    """It starts at the strategy shift or verification."""

    doubt_start: int


@dataclass(frozen=True, slots=True)
class Annotation:
    """The thinking of one response, or all of a response that has no tags."""

    thinking: Span
    closed: bool
    moves: tuple[Move, ...]
    cycles: tuple[Span, ...]
    recoveries: tuple[Recovery, ...]
    repeats: tuple[Span, ...]  # runs of words that were said before
    transitions: tuple[tuple[int, ...], ...]  # counts, from (row) and to (column), in the order of CATEGORIES

    @property
    def novelty(self) -> float:
        return self.thinking.novelty

    def as_dict(self) -> dict[str, Any]:
        """The row that `supertok annotate` prints."""
        spans = {name: list(map(_row, getattr(self, name))) for name in ("moves", "cycles", "recoveries")}
        transitions = {
            source: {target: count for target, count in zip(CATEGORIES, row, strict=True) if count}
            for source, row in zip(CATEGORIES, self.transitions, strict=True)
            if any(row)
        }
        return spans | {"thinking": _row(self.thinking), "closed": self.closed, "transitions": transitions}


def annotate(trace: str | Trace, config: ConfigLike = None, *, prompt: str | None = None) -> Annotation:
    """The reasoning moves of a response. `prompt` matters only if it ends by opening the thinking."""
    if not isinstance(trace, str | Trace):
        raise InputError(f"annotate takes a response's text or a Trace, not {type(trace).__name__}. Decode ids first.")
    text, prompt = (trace, prompt) if isinstance(trace, str) else (trace.response, prompt or trace.prompt)
    settings = as_config(config).moves
    opened = prompt_opening(prompt, None, settings)
    return annotation_of(text, MoveReader(settings).read(text, opened))


def annotation_of(text: str, reading: Reading) -> Annotation:
    """Spans for a text that has been read already."""
    places, within, moves = _Places(text, reading), reading.thinking_words, reading.thinking_moves
    rows = moves[["first", "cue_end", "end", "category", "doubt_first", "recovery_end"]].tolist()
    return Annotation(
        Span(places.thinking_start, places.thinking_end, reading.novelty),
        reading.thinking.closed,
        tuple(
            Move(*places.span(first, end), CATEGORIES[category], places.ends[cue_end - 1])
            for first, cue_end, end, category, _, _ in rows
        ),
        tuple(Span(*places.span(*run)) for run in (runs(reading.in_cycle) + within.start).tolist()),
        tuple(
            Recovery(*places.span(first, end), max(places.starts[doubt], places.thinking_start))
            for first, _, _, _, doubt, end in rows
            if doubt >= 0
        ),
        tuple(
            Span(places.starts[first], places.ends[end - 1], 0.0)
            for first, end in (runs(reading.repeats) + within.start).tolist()
        ),
        tuple(map(tuple, reading.transitions.tolist())),
    )


def top_category(text: str, cues: str | None) -> str | None:
    tables = load_tables(cues)
    row = read_whole(tables, text_bytes(text))[1]["cue"].min(initial=NO_CUE)
    return None if row == NO_CUE else CATEGORIES[tables["cue_category"][row]]


class _Places:
    """Turns runs of words into spans of characters."""

    def __init__(self, text: str, reading: Reading) -> None:
        self.text = text
        continuations = np.flatnonzero(text_bytes(text) & 0xC0 == 0x80)

        def characters(offsets: NDArray[np.integer]) -> list[int]:
            return (offsets - np.searchsorted(continuations, offsets)).tolist()

        self.thinking_start, self.thinking_end = characters(np.array([reading.thinking.start, reading.thinking.end]))
        self.starts = [*characters(reading.words["start"]), len(text)]
        self.ends = characters(reading.words["end"])
        self.new_before = [0, *np.cumsum(reading.words["times"] == 0).tolist()]

    def span(self, first: int, end: int) -> tuple[int, int, float]:
        """It takes in the symbols after its last word, up to the paragraph's end."""
        last = self.ends[end - 1]
        trailing = _BLANK_LINE.split(self.text[last : min(self.starts[end], self.thinking_end)], maxsplit=1)[0]
        novelty = (self.new_before[end] - self.new_before[first]) / (end - first)
        return self.starts[first], last + len(trailing.rstrip()), novelty


def _row(span: Span) -> dict[str, Any]:
    return {name: getattr(span, name) for name in span.__match_args__} | {"novelty": round(span.novelty, 3)}
