"""Compiles characters, delimiters and the cue table into the record that the reader looks things up in."""

import re
from collections import deque
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config.reward import CATEGORIES
from supertok_rl.errors import ConfigError
from supertok_rl.moves import reader
from supertok_rl.traces.thinking import STYLES, Style, Styles, closings_of, openings_of

DEFAULT_CUES = Path(__file__).with_name("cues.tsv")
MAX_CUE_ENDINGS = reader.CUE_SLOTS // 2

_CHOICES = re.compile(r"\{([^{}]*)\}")
_LETTERS = ((0x30, 0x39), (0x41, 0x5A), (0x61, 0x7A), (0xC0, 0xD6), (0xD8, 0xF6), (0xF8, 0xDFF), (0x1100, 0x1FFF))
_HANGUL = (0xAC00, 0xD7A3)
# Thai to Myanmar, kana, and Chinese characters.
_UNSPACED = ((0xE00, 0x109F), (0x3040, 0x30FF), (0x3400, 0x9FFF), (0xF900, 0xFAFF))
_CASED_BELOW = 0x590
_STYLE_NUMBERS = {style.name: number for number, style in enumerate(STYLES, 1)}

Record = Any  # one row of a structured array; numpy's own type for it has no fields


def load_tables(cues: str | None = None, styles: Styles = STYLES) -> Record:
    """The tables for a cue file (`moves.cues`), or for the built-in one. Cached until the file changes."""
    if cues is None:
        return _compile(DEFAULT_CUES, 0, styles)
    try:
        return _compile(Path(cues).resolve(), Path(cues).stat().st_mtime_ns, styles)
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"moves.cues: cannot read {cues} as UTF-8 text: {error}") from None


def new_streams(count: int) -> NDArray[np.void]:
    return np.zeros(count, reader.STREAM)


def restart(streams: NDArray[np.void], slot: int, opened: bool | Style = False) -> None:
    """Make one stream of a pool fresh. `opened` says that the prompt has opened the thinking, and in which style."""
    streams[slot : slot + 1].view(np.uint8).fill(0)
    streams["zone"][slot] = reader.THINKING if opened else reader.UNTAGGED
    streams["style"][slot] = _number(opened) if isinstance(opened, Style) else 0


def text_bytes(text: str) -> NDArray[np.uint8]:
    """A finished text as the reader takes it. Writable, since numba would compile again for a read-only array."""
    return np.frombuffer(bytearray(text + " ", "utf-8", "surrogatepass"), np.uint8)


def read_whole(
    tables: Record, data: NDArray[np.uint8], opened: bool | Style = False
) -> tuple[Record, NDArray[np.void]]:
    """The final state and the words of one finished text."""
    streams = np.empty(1, reader.STREAM)
    restart(streams, 0, opened)
    words = np.empty(reader.room_for(len(data)), reader.WORD)
    return streams[0], words[: reader.read(tables, streams[0], data, words)]


@lru_cache(maxsize=8)
def _compile(path: Path, _modified: int, styles: Styles) -> Record:
    tables = np.zeros(1, reader.TABLES)[0]
    _add_characters(tables)
    _add_tags(tables, styles)
    _add_cues(tables, path)
    return tables


def _add_characters(tables: Record) -> None:
    for kind, ranges in ((reader.LETTER, (*_LETTERS, _HANGUL)), (reader.ALONE, _UNSPACED)):
        for first, last in ranges:
            tables["kind"][first : last + 1] = kind
    tables["kind"][[ord(stop) for stop in ".?!:;—…。？！：；"]] = reader.STOP
    tables["kind"][[ord(blank) for blank in " \t\r"]] = reader.BLANK
    tables["kind"][ord("\n")] = reader.NEWLINE
    tables["folded"][:] = np.arange(reader.CHARACTERS)
    tables["folded"][:_CASED_BELOW] = [ord(chr(code).lower()[0]) for code in range(_CASED_BELOW)]


def _number(style: Style) -> int:
    """Its place among the styles, from 1. The user's own comes last."""
    return _STYLE_NUMBERS.get(style.name, len(STYLES) + 1)


def _add_tags(tables: Record, styles: Styles) -> None:
    """An Aho-Corasick automaton: each state is the longest start of a tag that the bytes so far end with."""
    numbers = {tag.encode(): _number(style) for tag, style in openings_of(styles).items()}
    numbers |= {tag.encode(): -_number(style) for tag, style in closings_of(styles).items()}
    starts = sorted({tag[:length] for tag in numbers for length in range(len(tag) + 1)})
    children: dict[bytes, list[int]] = {start: [] for start in starts}
    for state, start in enumerate(starts[1:], 1):
        children[start[:-1]].append(state)
    following = tables["next_tag"].reshape(-1, 256)
    waiting = deque([(0, 0)])
    while waiting:
        state, fallback = waiting.popleft()
        following[state] = following[fallback]
        start, number = starts[state], numbers.get(starts[state], 0)
        tables["tag_style"][state] = number
        tables["tag_is_prose"][state] = number and styles[abs(number) - 1].is_prose
        # "Here is" starts one tag and a great many sentences, whose words must be kept.
        tables["tag_length"][state] = len(start) if number or not start[:1].isalpha() else 0
        for child in children[starts[state]]:
            waiting.append((child, following[state, starts[child][-1]]))
            following[state, starts[child][-1]] = child


def _add_cues(tables: Record, path: Path) -> None:
    rows = read_cues(path)
    phrases = [(row, line, phrase) for row, (line, _, spelt) in enumerate(rows) for phrase in spelt]
    # The reader itself cuts the phrases into words, so the two cannot disagree.
    ends = np.cumsum([len(phrase.encode()) + 1 for _, _, phrase in phrases])
    _, words = read_whole(tables, text_bytes("\n".join(phrase for _, _, phrase in phrases)))
    keys, bounds = words["key"].tolist(), [0, *np.searchsorted(words["start"], ends).tolist()]

    endings: dict[int, list[int]] = {}  # hash -> the highest row that matches anywhere, and at an opening
    for (row, line, phrase), first, last in zip(phrases, bounds, bounds[1:], strict=False):
        if not 1 <= last - first <= reader.MAX_CUE_WORDS:
            raise ConfigError(f"{path}, line {line}: {phrase!r} must have 1 to {reader.MAX_CUE_WORDS} words.")
        ending = 0
        for key in reversed(keys[first:last]):
            ending = (ending * reader.CUE_MIX + key) & 0xFFFFFFFF | 1
            highest = endings.setdefault(ending, [reader.NO_CUE, reader.NO_CUE])
        highest[:] = highest[0] if phrase.startswith("^") else min(highest[0], row), min(highest[1], row)
    if len(endings) > MAX_CUE_ENDINGS:
        raise ConfigError(f"{path} holds too many cues: the limit is about {MAX_CUE_ENDINGS:,} words in all.")

    slots: dict[int, int] = {}
    for ending in endings:
        slot = ending >> 17
        while slot in slots:
            slot = (slot + 1) % reader.CUE_SLOTS
        slots[slot] = ending
    taken = list(slots)
    tables["cue_key"][taken] = list(endings)
    tables["cue_anywhere"][taken], tables["cue_opening"][taken] = zip(*endings.values(), strict=True)
    tables["cue_category"][: len(rows)] = [CATEGORIES.index(category) for _, category, _ in rows]


def read_cues(path: Path = DEFAULT_CUES) -> list[tuple[int, str, list[str]]]:
    """Each row's line number, category and phrases, highest priority first."""
    rows = []
    room = MAX_CUE_ENDINGS
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        category, *pattern = line.split(None, 1)
        if category not in CATEGORIES or not pattern:
            raise ConfigError(f"{path}, line {number}: write one of {', '.join(CATEGORIES)}, a tab, and a phrase.")
        parts = _CHOICES.split(pattern[0])
        if any("{" in part or "}" in part for part in parts):
            raise ConfigError(f"{path}, line {number}: braces must be paired, and cannot be nested.")
        choices = [part.split(",") if index % 2 else [part] for index, part in enumerate(parts)]
        if (room := room - np.prod([len(options) for options in choices], dtype=float)) < 0:
            raise ConfigError(f"{path}, line {number}: too many cues; the limit is {MAX_CUE_ENDINGS:,} phrases.")
        rows.append((number, category, ["".join(chosen).strip() for chosen in product(*choices)]))
    if not rows:
        raise ConfigError(f"{path} holds no cues. Write a category, a tab and a phrase on each line.")
    return rows
