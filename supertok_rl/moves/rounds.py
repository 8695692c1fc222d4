"""Rounds: the thinking, cut at the answers that it states. A round is worth what it changes.

A round runs from the end of one sentence that states an answer to the end of the next, and the last runs to the close.
Its kind depends on those answers alone, so rewording a cue cannot hide it. Its cues only weight it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from supertok_rl.compiled import inner_kernel, njit
from supertok_rl.config.moves import CATEGORIES, REOPENING

WORK = "work"  # before any answer
DETOUR = "detour"  # ends on a new answer, which is dropped later
RECOVERY = "recovery"  # ends on another answer, which the response keeps
CHECK = "check"  # the first that ends on the same answer
CYCLE = "cycle"  # a further one, or one that goes back to a dropped answer and drops it again
KINDS = (WORK, DETOUR, RECOVERY, CHECK, CYCLE)
_WORK, _DETOUR, _RECOVERY, _CHECK, _CYCLE = range(len(KINDS))

FINAL = 0  # answers are numbered, and this is the one that the response gives

# Saying an answer once more as it is reached, or in closing, is no round of its own: "... = 33. So the answer is 33."
# That may take a share of the thinking so far, within limits in bytes.
ECHO_SHARE, SHORTEST_ECHO, LONGEST_ECHO, LONGEST_CLOSING = 0.1, 40, 160, 320
_BLANK_BYTES = 8
_REOPENING = sum(1 << CATEGORIES.index(category) for category in REOPENING)
_CATEGORIES = len(CATEGORIES)


class Round(NamedTuple):
    start: int  # byte offsets
    end: int
    kind: str
    weight: float = 0.0  # of the heaviest transition into one of its moves, from any move since the round before began


def find_rounds(
    stops: list[tuple[int, int]], span: tuple[int, int], words: NDArray[np.void], table: NDArray[np.float64]
) -> list[Round]:
    """`stops` has the end of each sentence that states an answer, and that answer's number, in order."""
    if not stops:
        return [Round(*span, WORK)]
    has_final = any(answer == FINAL for _, answer in stops)
    closing = span[1], FINAL if has_final else stops[-1][1]
    ends, kinds, weights = _cut(np.array([*stops, closing]), span[0], words, table)
    starts = [span[0], *ends.tolist()]
    return list(map(Round, starts, starts[1:], map(KINDS.__getitem__, kinds.tolist()), weights.tolist()))


@njit(cache=True, nogil=True)
def _cut(
    stops: NDArray[np.int64], start: int, words: NDArray[np.void], table: NDArray[np.float64]
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    ends, kinds, weights = np.empty(len(stops), np.int64), np.empty(len(stops), np.int64), np.empty(len(stops))
    rounds_on = np.zeros(len(stops) + 1, np.int64)  # for each answer: 0 until it is stated, then 1, and 2 once checked
    end, last_other = stops[-1, 0], start
    for stop, answer in stops:
        last_other = last_other if answer == FINAL else stop
    count = next_word = moves_before = 0
    current, reached_at = -1, start
    for stop, answer in stops:
        next_word, moves, weight = _weigh(words, next_word, stop, moves_before, table)
        room = max(SHORTEST_ECHO, ECHO_SHARE * reached_at)
        is_short = stop - reached_at <= min(room, LONGEST_ECHO) or end - start <= min(room, LONGEST_CLOSING)
        is_echo = answer == current and is_short and not moves & _REOPENING
        if is_echo or (count and stop - start < _BLANK_BYTES):
            ends[count - 1] = start = stop
            continue
        if count == 0:
            kind = _WORK
        elif answer == current:
            kind = _CYCLE if rounds_on[answer] == 2 else _CHECK
        elif answer == FINAL and start >= last_other:
            kind = _RECOVERY
        else:
            kind = _CYCLE if rounds_on[answer] else _DETOUR
        rounds_on[answer] = max(rounds_on[answer], 1 + (answer == current))
        ends[count], kinds[count], weights[count] = stop, kind, weight
        count, start, reached_at, current, moves_before = count + 1, stop, stop, answer, moves
    return ends[:count], kinds[:count], weights[:count]


@inner_kernel
def _weigh(
    words: NDArray[np.void], index: int, stop: int, moves_before: int, table: NDArray[np.float64]
) -> tuple[int, int, float]:
    """Read words from `index` up to the byte `stop`. Returns the next word, a bit for each kind of move, and a weight.

    Moves in between do not matter to a transition, so adding a cue never lowers a weight.
    """
    moves, weight = 0, 0.0
    while index < len(words) and words[index].start < stop:
        if words[index].cue_words:
            for source in range(_CATEGORIES):
                weight = max(weight, table[source, words[index].move] * ((moves | moves_before) >> source & 1))
            moves |= 1 << words[index].move
        index += 1
    return index, moves, weight
