"""The one streaming reader: bytes in, words out, each with its move and how often it was said before.

It sees only bytes and carries all it knows in one fixed-size record, so text, base ids and supertokens read the
same in any chunking, and a pool of streams is one array. A record of zeros is a fresh stream.
"""

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from supertok_rl.compiled import njit
from supertok_rl.traces.thinking import LEADING_BYTES

# A stream's zone. Text before any tag may still turn out to be thinking, if a closing tag follows.
UNTAGGED, THINKING, ANSWER = 0, 1, 2
# What separates a word from the one before.
SPACE, SENTENCE, LINE, PARAGRAPH = 0, 1, 2, 3
# Kinds of character. In scripts without spaces, each character stands alone as a word.
SYMBOL, BLANK, STOP, NEWLINE, LETTER, ALONE = 0, 1, 2, 3, 4, 5
NO_MOVE = -1

MAX_CUE_WORDS = 8
CUE_SLOTS = 1 << 15
NO_CUE = 0xFFFF
TAG_STATES = 768
CHARACTERS = 1 << 16
CUE_MIX = 0x01000193

# Endless digits or symbols are cut into words, so that they show as repeats too.
_MAX_WORD_BYTES = 32
_MAX_GAP = 48
_MEMORY_BITS = 16
# A gap so far (row) and the next character's kind (column) give the gap now. Only a blank line ends a paragraph.
_WIDENED = np.array(
    [
        [SPACE, SPACE, SENTENCE, LINE, SPACE, SPACE],
        [SENTENCE, SENTENCE, SENTENCE, LINE, SENTENCE, SENTENCE],
        [SENTENCE, LINE, SENTENCE, PARAGRAPH, LINE, LINE],
        [PARAGRAPH] * 6,
    ],
    np.uint8,
)

WORD = np.dtype(
    [
        ("start", "i4"),  # byte offsets in the stream
        ("end", "i4"),
        ("known_at", "i4"),  # bytes that had to be read to know this word
        ("key", "u4"),  # hash of its case-folded letters
        ("run", "i4"),  # repeated words in a row, ending with this one
        ("initial", "u2"),  # its first character's code
        ("cue", "u2"),  # the table row of the cue that ends here, or NO_CUE
        ("cue_words", "u1"),
        ("times", "u1"),  # how often it was said before in this context: 0 (new) to 3 (or more)
        ("move", "i1"),  # index into CATEGORIES, from the last word of a cue on; or NO_MOVE
        ("zone", "u1"),
        ("gap", "u1"),
    ],
    align=True,
)

STREAM = np.dtype(
    [
        ("position", "i8"),  # bytes read
        ("words", "i8"),  # words read
        ("zone", "i8"),
        ("style", "i8"),  # 1 + index into the styles, or 0 while unknown
        ("opened_at", "i8"),  # past the opening tag
        ("closed_at", "i8"),  # start of the closing tag
        ("answer_at", "i8"),  # past it
        ("tag", "u8"),
        ("code", "u8"),  # a character in the making
        ("bytes_due", "i8"),
        ("character_start", "i8"),
        ("hash", "u8"),  # a word in the making
        ("word_start", "i8"),
        ("word_kind", "i8"),
        ("initial", "u8"),
        ("gap_length", "i8"),
        ("gap", "u8"),
        ("run", "i8"),
        ("move", "i8"),  # 1 + index into CATEGORIES, or 0
        ("cue", "i8"),
        ("cue_end", "i8"),  # words read when the last cue ended
        ("cue_opened", "i8"),
        ("sentence_start", "i8"),
        ("openers", "u8"),  # a bit for each recent word: may a ^cue start there?
        ("recent", "u8", MAX_CUE_WORDS),
        ("memory", "u2", 1 << _MEMORY_BITS),
    ],
    align=True,
)

TABLES = np.dtype(
    [
        ("kind", "u1", CHARACTERS),
        ("folded", "u2", CHARACTERS),
        ("next_tag", "u2", TAG_STATES * 256),  # an automaton over all tags
        ("tag_length", "u1", TAG_STATES),
        ("tag_style", "i1", TAG_STATES),  # of a whole tag: + for an opening, - for a closing
        ("tag_is_prose", "u1", TAG_STATES),
        ("cue_key", "u4", CUE_SLOTS),  # every ending of every cue, so that a match grows backwards from a word
        ("cue_anywhere", "u2", CUE_SLOTS),
        ("cue_opening", "u2", CUE_SLOTS),
        ("cue_category", "i1", CUE_SLOTS),  # by table row
    ],
    align=True,
)


@njit(cache=True, nogil=True)
def read(tables: np.record, stream: np.record, data: NDArray[np.uint8], words: NDArray[np.void]) -> int:
    """Advance a stream over `data`, and return how many words it wrote. `words` needs `room_for(len(data))` rows.

    A word is known once the character after it is read, so end a finished text with a space.
    """
    count = 0
    position, tag, word_hash, word_kind = stream.position, stream.tag, stream.hash, stream.word_kind
    word_start, gap_length, bytes_due = stream.word_start, stream.gap_length, stream.bytes_due
    for offset in range(uint64(len(data))):
        byte = data[offset]
        character_start = position
        position += 1
        tag = uint64(tables.next_tag[tag << uint64(8) | uint64(byte)])
        code = uint64(byte)
        if byte >= 0x80:
            bytes_due = _decode(stream, byte, bytes_due, character_start)
            if bytes_due:
                continue
            code, character_start = stream.code, stream.character_start
        bytes_due = 0
        kind = int64(tables.kind[code])

        if kind == LETTER and word_kind == LETTER and position - word_start <= _MAX_WORD_BYTES:
            word_hash = (word_hash ^ uint64(tables.folded[code])) * uint64(0x9E3779B97F4A7C15)
        else:
            # The letters inside a tag are not words.
            if word_kind and tables.tag_length[tag] < position - word_start:
                word = words[uint64(count)]
                word.start, word.end, word.known_at = word_start, character_start, position
                _take_word(tables, stream, word, word_hash >> uint64(32) | uint64(1))
                count += 1
            gap_length = gap_length + 1 if kind < LETTER else 0
            if gap_length == _MAX_GAP:
                kind, gap_length = ALONE, 0
            stream.gap = _WIDENED[stream.gap, uint64(kind)]
            word_kind = kind if kind >= LETTER else 0
            word_start, stream.initial = character_start, code
            word_hash = (uint64(tables.folded[code]) + uint64(1)) * uint64(0xD6E8FEB86659FD93)
        if tables.tag_style[tag]:
            _take_tag(
                stream, tables.tag_style[tag], tables.tag_is_prose[tag], position - tables.tag_length[tag], position
            )
            tag, word_kind, gap_length = uint64(0), 0, 0
    stream.position, stream.tag, stream.hash, stream.word_kind = position, tag, word_hash, word_kind
    stream.word_start, stream.gap_length, stream.bytes_due = word_start, gap_length, bytes_due
    return count


def room_for(byte_count: int) -> int:
    """A word and its gap take two bytes or more, and a few words can be pending from earlier data."""
    return byte_count // 2 + 4


@njit(cache=True, nogil=True)
def _decode(stream: np.record, byte: int, bytes_due: int, position: int) -> int:
    """Take one byte of a multi-byte character, and return how many are still due. Broken ones read as symbols."""
    if byte >= 0xC0:
        bytes_due = 1 if byte < 0xE0 else 2 if byte < 0xF0 else 3
        stream.code, stream.character_start = byte & (0x3F >> bytes_due), position
        return bytes_due
    if bytes_due == 0:
        stream.code, stream.character_start = 0, position
        return 0
    stream.code = min(stream.code << uint64(6) | uint64(byte & 0x3F), uint64(CHARACTERS - 1))
    return bytes_due - 1


@njit(cache=True, nogil=True)
def _take_tag(stream: np.record, style: int, is_prose: int, start: int, end: int) -> None:
    """The streaming form of `split_thinking`."""
    if stream.zone != ANSWER:
        if style < 0 and ((stream.style == 0 and not is_prose) or stream.style == -style or style == -1):
            stream.zone, stream.style, stream.closed_at, stream.answer_at = ANSWER, -style, start, end
        elif style > 0 and ((stream.zone == UNTAGGED and not is_prose) or start <= LEADING_BYTES):
            stream.zone, stream.style, stream.opened_at = THINKING, style, end
    stream.gap = PARAGRAPH


@njit(cache=True, nogil=True, inline="always")
def _take_word(tables: np.record, stream: np.record, word: np.record, key: int) -> None:
    index = stream.words
    gap = int64(stream.gap) if index else PARAGRAPH
    stream.gap = SPACE
    stream.sentence_start = index if gap else stream.sentence_start
    stream.move = 0 if gap == PARAGRAPH else stream.move
    # In "Okay, so", the second cue opens the sentence as much as the first.
    opens = (gap != SPACE) | ((stream.cue_end == index) & (stream.cue_opened != 0))
    stream.openers = stream.openers << uint64(1) | uint64(opens)

    times = _recall(stream, key) * (index > 3)
    stream.run = (stream.run + 1) * (times > 0)
    stream.recent[uint64(index & (MAX_CUE_WORDS - 1))] = key
    stream.words = index + 1
    word.cue, word.cue_words = NO_CUE, 0
    _match_cue(tables, stream, word, key)
    word.key, word.initial, word.times, word.run = key, stream.initial, times, stream.run
    word.move, word.zone, word.gap = stream.move - 1, stream.zone, gap


@njit(cache=True, nogil=True)
def _back(stream: np.record, distance: int) -> int:
    return stream.recent[uint64((stream.words - distance) & (MAX_CUE_WORDS - 1))]


@njit(cache=True, nogil=True)
def _recall(stream: np.record, key: int) -> int:
    """How often this word has followed any three of the four words now before it.

    Leaving one word out sees through a filler, in the copy or in the original.
    """
    first, second, third, fourth = _back(stream, 4), _back(stream, 3), _back(stream, 2), _back(stream, 1)
    contexts = (
        _mix(second, third, fourth, key),
        _mix(first, third, fourth, key),
        _mix(first, second, fourth, key),
        _mix(first, second, third, key),
    )
    counts = (
        _count(stream, contexts[0]),
        _count(stream, contexts[1]),
        _count(stream, contexts[2]),
        _count(stream, contexts[3]),
    )
    _remember(stream, contexts[0], counts[0])
    _remember(stream, contexts[1], counts[1])
    _remember(stream, contexts[2], counts[2])
    _remember(stream, contexts[3], counts[3])
    return max(counts[0], counts[1], counts[2], counts[3])


@njit(cache=True, nogil=True)
def _mix(first: int, second: int, third: int, last: int) -> int:
    return (
        first * uint64(0xFF51AFD7ED558CCD)
        + second * uint64(0xC4CEB9FE1A85EC53)
        + third * uint64(0x9FB21C651E98DF25)
        + last * uint64(0xBF58476D1CE4E5B9)
    )


# A slot of the memory holds 14 bits of a context's hash and a 2-bit count. A newer context overwrites an older
# one, which bounds the memory and lets it fade over tens of thousands of words.
@njit(cache=True, nogil=True)
def _count(stream: np.record, context: int) -> int:
    difference = uint64(stream.memory[context >> uint64(64 - _MEMORY_BITS)]) ^ (context >> uint64(32) & uint64(0xFFFC))
    return int64(difference) * (difference < uint64(4))


@njit(cache=True, nogil=True)
def _remember(stream: np.record, context: int, count: int) -> None:
    fingerprint = context >> uint64(32) & uint64(0xFFFC)
    stream.memory[context >> uint64(64 - _MEMORY_BITS)] = fingerprint | uint64(min(count + 1, 3))


@njit(cache=True, nogil=True, inline="always")
def _match_cue(tables: np.record, stream: np.record, word: np.record, ending: int) -> None:
    """Find the highest cue that ends with this word. It gives way to a higher one that it overlaps."""
    best, best_length = NO_CUE, 0
    for length in range(1, min(MAX_CUE_WORDS, stream.words - stream.sentence_start) + 1):
        if length > 1:
            ending = (ending * uint64(CUE_MIX) + _back(stream, length)) & uint64(0xFFFFFFFF) | uint64(1)
        slot = ending >> uint64(17)
        while tables.cue_key[slot] != ending and tables.cue_key[slot] != 0:
            slot = (slot + uint64(1)) & uint64(CUE_SLOTS - 1)
        if tables.cue_key[slot] == 0:
            break
        opens = stream.openers >> uint64(length - 1) & uint64(1)
        cue = int64(tables.cue_opening[slot] if opens else tables.cue_anywhere[slot])
        if cue != NO_CUE and cue <= best:
            best, best_length = cue, length
    if best != NO_CUE and (stream.words - best_length >= stream.cue_end or best <= stream.cue):
        stream.cue, stream.cue_end, stream.move = best, stream.words, tables.cue_category[best] + 1
        stream.cue_opened = stream.openers >> uint64(best_length - 1) & uint64(1)
        word.cue, word.cue_words = best, best_length


@njit(cache=True, nogil=True)
def spell(
    ids: NDArray[np.int64], blob: NDArray[np.uint8], offsets: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64], int]:
    """The bytes of `ids` and a closing space, the offset at which each id ends, and how many ids spell nothing."""
    ends = np.empty(len(ids), np.int64)
    total = unknown = 0
    for index, token in enumerate(ids):
        length = offsets[uint64(token + 1)] - offsets[uint64(token)] if 0 <= token < len(offsets) - 1 else 0
        unknown += length == 0
        total += length
        ends[index] = total
    # Copying a fixed 8 bytes spares a mispredicted loop for each token. The next token overwrites the excess.
    data = np.empty(total + 8, np.uint8)
    start = 0
    for index, token in enumerate(ids):
        length = ends[index] - start
        if length:
            source, target = uint64(offsets[uint64(token)]), uint64(start)
            if length <= 8 and int64(source) + 8 <= len(blob):
                for step in range(8):
                    data[target + uint64(step)] = blob[source + uint64(step)]
            else:
                for step in range(length):
                    data[target + uint64(step)] = blob[source + uint64(step)]
            start += length
    data[total] = 0x20
    return data[: total + 1], ends, unknown
