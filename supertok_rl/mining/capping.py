"""Caps what one problem adds to a phrase's count, so that a loop or a quirk of its own cannot carry the phrase."""

import numpy as np

from supertok_rl.compiled import njit

_LEAST_CAP = 2.0


@njit(cache=True, nogil=True)
def capped_count(
    positions: np.ndarray, bits: np.ndarray, offset: int, problem_ends: np.ndarray, fixed_cap: int
) -> tuple[float, float]:
    """The count of a phrase found at `positions` (rising), and its sum of `bits[position + offset]`.

    A `fixed_cap` holds every problem to that many uses. With 0, the two problems that use it most are held to the
    count of the third: a fixed cap would rank ", so" no higher than any phrase that each trace uses a few times.
    """
    count = total_bits = 0.0
    first = second = (0.0, 0.0)  # the count and bits of the two problems that use it most
    third = 0.0
    index = 0
    while index < len(positions):
        problem_end = problem_ends[np.searchsorted(problem_ends, positions[index], side="right")]
        own_count = own_bits = 0.0
        while index < len(positions) and positions[index] < problem_end:
            own_count += 1
            own_bits += bits[positions[index] + offset]
            index += 1
        if 0 < fixed_cap < own_count:
            own_count, own_bits = float(fixed_cap), own_bits * fixed_cap / own_count
        count += own_count
        total_bits += own_bits
        if own_count > first[0]:
            first, second, third = (own_count, own_bits), first, second[0]
        elif own_count > second[0]:
            second, third = (own_count, own_bits), second[0]
        else:
            third = max(third, own_count)
    if fixed_cap == 0:
        cap = max(third, _LEAST_CAP)
        for own_count, own_bits in (first, second):
            if own_count > cap:
                count -= own_count - cap
                total_bits -= own_bits * (1 - cap / own_count)
    return count, total_bits
