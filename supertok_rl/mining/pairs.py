"""The kernels of byte-pair merging over ids.

A symbol is a base id or a merged run. `symbols` holds it at the run's first position; a run's later positions are
negative, and its last holds minus its length. All occurrences of a pair appear at once, when the newer of its symbols
is made, and can only vanish later. So each pair owns one slice of `places`, which is re-read when its turn comes; no
count is ever updated.
"""

from typing import NamedTuple

import numpy as np

from supertok_rl.compiled import njit
from supertok_rl.mining.capping import capped_count
from supertok_rl.mining.corpus import SEPARATOR

# (minus the score, left symbol, right symbol, start and stop in `places`), so that a heap pops the best first.
Pair = tuple[float, int, int, int, int]


class PairState(NamedTuple):
    symbols: np.ndarray
    bits: np.ndarray
    problem_ends: np.ndarray
    lengths: np.ndarray  # by symbol, in base ids
    places: np.ndarray
    used_places: np.ndarray  # one number
    tally: np.ndarray  # by symbol; all zeros between calls
    price: float  # of a hidden bit, in tokens
    min_count: int
    fixed_cap: int


@njit(cache=True, nogil=True)
def group_by(keys: np.ndarray, groups: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of each key in rising order, and each key's offset among them. Negative keys are left out."""
    offsets = np.zeros(groups + 2, np.int64)
    for key in keys:
        if key >= 0:
            offsets[key + 2] += 1
    offsets = np.cumsum(offsets)
    indices = np.empty(offsets[-1], np.int32)
    for index, key in enumerate(keys):
        if key >= 0:
            indices[offsets[key + 1]] = index
            offsets[key + 1] += 1
    return indices, offsets[:-1]


@njit(cache=True, nogil=True)
def first_pairs(state: PairState, vocabulary: int) -> list[Pair]:
    positions, offsets = group_by(state.symbols, vocabulary)
    pairs = [(0.0, 0, 0, 0, 0) for _ in range(0)]
    for symbol in range(vocabulary):
        if offsets[symbol + 1] - offsets[symbol] >= state.min_count:
            _add_pairs(state, symbol, positions[offsets[symbol] : offsets[symbol + 1]], False, pairs)
    return pairs


@njit(cache=True, nogil=True)
def merge_if_best(state: PairState, pair: Pair, rival_score: float, symbol: int) -> tuple[bool, list[Pair]]:
    """Make the pair into `symbol` if it still scores as well as its rival. Also gives the pairs to queue next."""
    _, left, right, start, stop = pair
    symbols, left_length = state.symbols, state.lengths[left]
    length = left_length + state.lengths[right]
    kept = start
    for position in state.places[start:stop]:
        if symbols[position] == left and symbols[position + left_length] == right:
            state.places[kept] = position
            kept += 1
    pairs = [(0.0, 0, 0, 0, 0) for _ in range(0)]
    _add_if_worthwhile(state, left, right, start, kept, pairs)
    if len(pairs) == 0 or -pairs[0][0] < rival_score:
        return False, pairs

    state.lengths[symbol] = length
    merged = start
    for position in state.places[start:kept]:
        if symbols[position] == left:  # not so where a run of one symbol overlaps itself
            symbols[position] = symbol
            symbols[position + left_length] = symbols[position + length - 1] = -length
            state.places[merged] = position
            merged += 1
    pairs.clear()
    for leftwards in (False, True):
        _add_pairs(state, symbol, state.places[start:merged], leftwards, pairs)
    return True, pairs


@njit(cache=True, nogil=True)
def _add_pairs(state: PairState, symbol: int, positions: np.ndarray, leftwards: bool, pairs: list[Pair]) -> None:
    """Sort a symbol's occurrences by their neighbour on one side, giving each frequent neighbour a slice."""
    symbols, tally, lengths = state.symbols, state.tally, state.lengths
    neighbours = np.empty(len(positions), np.int32)
    frequent = []
    for index, position in enumerate(positions):
        if leftwards:
            before = symbols[position - 1]
            neighbour = before if before >= SEPARATOR else symbols[position + before]
            neighbour = SEPARATOR if neighbour == symbol else neighbour  # the other side has found that pair
        else:
            neighbour = symbols[position + lengths[symbol]]
        neighbours[index] = neighbour
        if neighbour >= 0:
            tally[neighbour] += 1
            if tally[neighbour] == state.min_count:
                frequent.append(neighbour)
    start = state.used_places[0]
    for neighbour in frequent:  # from here on, its tally is the complement of its next free place
        count = tally[neighbour]
        tally[neighbour] = ~state.used_places[0]
        state.used_places[0] += count
    for index, neighbour in enumerate(neighbours):
        if neighbour >= 0 and tally[neighbour] < 0:
            state.places[~tally[neighbour]] = positions[index] - (lengths[neighbour] if leftwards else 0)
            tally[neighbour] -= 1
        elif neighbour >= 0:
            tally[neighbour] = 0
    for neighbour in frequent:
        stop, tally[neighbour] = ~tally[neighbour], 0
        left, right = (neighbour, symbol) if leftwards else (symbol, neighbour)
        _add_if_worthwhile(state, left, right, start, stop, pairs)
        start = stop


@njit(cache=True, nogil=True)
def _add_if_worthwhile(state: PairState, left: int, right: int, start: int, stop: int, pairs: list[Pair]) -> None:
    """Merging removes one token, and hides the surprisal of the right symbol's first id."""
    count, bits = capped_count(
        state.places[start:stop], state.bits, state.lengths[left], state.problem_ends, state.fixed_cap
    )
    score = count - state.price * bits
    if count >= state.min_count and score > 0:
        pairs.append((-score, left, right, start, stop))
