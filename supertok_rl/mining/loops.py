"""Takes loops out of a sample before it votes, and before its average surprisal is taken."""

from dataclasses import replace

import numpy as np

from supertok_rl.compiled import njit
from supertok_rl.mining.corpus import SEPARATOR, Sample

_REPEAT_TOKENS = 32
_HASH_BASE = 0x2545F4914F6CDD1D


def without_loops(sample: Sample) -> Sample:
    """Walls off what a trace repeats word for word, and cuts the two longest problems to the length of the third.

    The cut is for loops that count as they go, and so never repeat exactly.
    """
    ids = _without_repeats(sample.ids, sample.trace_ends)
    lengths = sample.sum_by_problem(ids != SEPARATOR).astype(np.int64)
    longest = np.argsort(-lengths, kind="stable")[:3]
    for problem in longest[:-1]:
        own = ids[sample.problem_starts[problem] : sample.problem_ends[problem]]
        own[np.flatnonzero(own != SEPARATOR)[lengths[longest[-1]] :]] = SEPARATOR
    return replace(sample, ids=ids)


@njit(cache=True, nogil=True)
def _without_repeats(ids: np.ndarray, trace_ends: np.ndarray) -> np.ndarray:
    kept = ids.copy()
    leaving_weight = 1
    for _ in range(_REPEAT_TOKENS):
        leaving_weight *= _HASH_BASE
    start = 1
    for end in trace_ends:
        slots = 2
        while slots < 4 * (end - start):
            slots *= 2
        seen = np.zeros(slots, np.int64)  # a slot may be overwritten, which lets through a few tokens of a loop
        window = 0
        for position in range(start, end):
            window = window * _HASH_BASE + (ids[position] + 2) * _HASH_BASE
            if position - start >= _REPEAT_TOKENS:
                window -= (ids[position - _REPEAT_TOKENS] + 2) * _HASH_BASE * leaving_weight
                slot = (window >> 32) & (slots - 1)
                if seen[slot] == window:
                    kept[position] = SEPARATOR
                seen[slot] = window
        start = end
    return kept
