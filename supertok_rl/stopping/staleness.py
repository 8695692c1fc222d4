"""The rule: how stale the latest words of the thinking are. It is kept on top of the reader's words, in fixed memory.

A word is stale when it was said three times before in its context, or when the eight words that end with it were,
with any numbers in place of theirs. The first catches loops that reword themselves, the second loops that count.
Neither minds a second or third telling, which is how right answers check their work.
"""

import math

import numpy as np
from numba import uint64
from numpy.typing import NDArray

from supertok_rl.compiled import njit
from supertok_rl.config.reward import DOUBT
from supertok_rl.config.stopping import StoppingConfig
from supertok_rl.moves import reader

REASONS = ("confusion", "repetition", "budget")
CONFUSION, REPETITION, BUDGET = range(len(REASONS))

# Staleness is compared in whole thousandths, so a threshold written to a file means exactly what was calibrated.
LEVELS = 1000
NO_BUDGET = 1 << 62

_TEMPLATE_WORDS = 8
_STALE_AFTER = 3
_MEMORY_BITS = 15
_DOUBT_MOVES = len(DOUBT)
_CONFUSED_SHARE = 0.25  # of the staleness that lies in doubt moves, for a stop to be put down to confusion
_MIX = 0x9E3779B97F4A7C15
_LEAVING_MIX = pow(_MIX, _TEMPLATE_WORDS, 2**64)

RULE = np.dtype(
    [
        ("level", "i8"),
        ("min_words", "i8"),
        ("rate", "f8"),
        ("template_share", "f8"),
        ("doubt_weight", "f8"),
        ("close_at_budget", "?"),
    ],
    align=True,
)

WATCH = np.dtype(  # a record of zeros is a fresh one, once `last_token` is set
    [
        ("tokens", "i8"),  # ids read
        ("last_token", "i8"),  # the closing text must end by this many ids, to leave room for the answer
        ("stop_at", "i8"),  # ids before the stop; 0 while there is none
        ("due", "?"),  # the threshold was reached, perhaps in the middle of a character
        ("ended", "?"),  # stopped, closed or finished: later ids change nothing
        ("reason", "i1"),
        ("closing", "i1"),  # 0 with no thinking to close, else 1 + the index of its style (the first, while unknown)
        ("words", "i8"),
        ("staleness", "f8"),
        ("in_doubt", "f8"),  # the part of it that doubt moves gave
        ("template", "u8"),  # a rolling hash of `recent`
        ("recent", "u4", _TEMPLATE_WORDS),
        ("memory", "u2", 1 << _MEMORY_BITS),  # 14 bits of a template's hash and a 2-bit count; newer ones overwrite
    ],
    align=True,
)

RECORD_HIGH = np.dtype([("level", "i4"), ("offset", "i4"), ("reason", "i1")], align=True)


def level_of(threshold: float) -> int:
    return math.ceil(round(threshold * LEVELS, 6))


def rule_of(settings: StoppingConfig) -> np.void:
    weights = 1 / settings.window, settings.template_share, settings.doubt_weight
    return np.array([(level_of(settings.threshold), settings.min_words, *weights, settings.close_at_budget)], RULE)[0]


@njit(cache=True, nogil=True)
def _take_word(rule: np.record, watch: np.record, word: np.record) -> int:
    """Advance over one word, and return the level that the threshold is compared with."""
    key = uint64(1) if ord("0") <= word.initial <= ord("9") else uint64(word.key)
    oldest = uint64(watch.words) % uint64(_TEMPLATE_WORDS)
    watch.template = watch.template * uint64(_MIX) + key - uint64(watch.recent[oldest]) * uint64(_LEAVING_MIX)
    watch.recent[oldest] = key
    watch.words += 1

    mixed = watch.template * uint64(_MIX)
    slot, fingerprint = mixed >> uint64(64 - _MEMORY_BITS), mixed >> uint64(32) & uint64(0xFFFC)
    difference = uint64(watch.memory[slot]) ^ fingerprint
    times = np.int64(difference) if difference <= uint64(_STALE_AFTER) else 0
    watch.memory[slot] = fingerprint | uint64(min(times + 1, _STALE_AFTER))

    stale = rule.template_share * (times == _STALE_AFTER) + (1 - rule.template_share) * (word.times >= _STALE_AFTER)
    doubting = 0 <= word.move < _DOUBT_MOVES
    stale *= 1 + rule.doubt_weight * doubting
    watch.staleness += (stale - watch.staleness) * rule.rate
    watch.in_doubt += (stale * doubting - watch.in_doubt) * rule.rate
    return int(watch.staleness * LEVELS) if watch.words >= rule.min_words else 0


@njit(cache=True, nogil=True)
def _reason(watch: np.record) -> int:
    return CONFUSION if watch.in_doubt >= _CONFUSED_SHARE * watch.staleness else REPETITION


@njit(cache=True, nogil=True)
def advance(
    tables: np.record,
    rule: np.record,
    spelling: tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.bool_]],
    closing_lengths: NDArray[np.int64],
    streams: NDArray[np.void],
    watches: NDArray[np.void],
    words: NDArray[np.void],
    slots: NDArray[np.int64],
    ids: NDArray[np.int64],
) -> NDArray[np.bool_]:
    """Give ids[i] to the stream in slots[i], in order, and return for each whether it ended that stream's watch."""
    blob, offsets, is_eos = spelling
    ended = np.zeros(len(ids), np.bool_)
    for index, token in enumerate(ids):
        stream, watch = streams[slots[index]], watches[slots[index]]
        if watch.ended:
            continue
        watch.tokens += 1
        known = token < len(is_eos)
        if known:
            for word in words[: reader.read(tables, stream, blob[offsets[token] : offsets[token + 1]], words)]:
                if _take_word(rule, watch, word) >= rule.level and not watch.due:
                    watch.due, watch.reason = True, _reason(watch)
        watch.closing = 0 if stream.zone == reader.UNTAGGED else max(stream.style, 1)
        spare = watch.last_token - closing_lengths[watch.closing] - watch.tokens
        if stream.zone == reader.ANSWER or (known and is_eos[token]) or spare < 0:
            watch.ended = True
        elif watch.due and (stream.bytes_due == 0 or spare == 0):
            watch.ended, watch.stop_at = True, watch.tokens
        elif spare == 0 and rule.close_at_budget and stream.zone == reader.THINKING:
            watch.ended, watch.stop_at, watch.reason = True, watch.tokens, BUDGET
        ended[index] = watch.ended
    return ended


@njit(cache=True, nogil=True)
def record_highs(
    rule: np.record, watch: np.record, words: NDArray[np.void], data: NDArray[np.uint8], highs: NDArray[np.void]
) -> int:
    """Write each point of a finished text at which the level passes all before it, and return how many there are."""
    count = highest = bytes_counted = characters = 0
    for word in words:
        if word.zone == reader.ANSWER or word.known_at == len(data):  # the last byte is not the text's own
            break
        level = _take_word(rule, watch, word)
        if level > highest:
            while bytes_counted < word.known_at:
                characters += data[bytes_counted] & 0xC0 != 0x80
                bytes_counted += 1
            highest = level
            highs[count].level, highs[count].offset, highs[count].reason = level, characters, _reason(watch)
            count += 1
    return count
