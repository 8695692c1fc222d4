"""Caps what one problem can say for a phrase, so that a loop or a quirk of its own cannot carry the phrase."""

import numpy as np

from supertok_rl.compiled import njit

_LEAST_CAP = 2.0


@njit(cache=True, nogil=True)
def capped_votes(
    positions: np.ndarray, bits: np.ndarray, offset: int, voter_ends: np.ndarray, fixed_cap: int
) -> tuple[float, float]:
    """The votes for a phrase found at `positions` (rising), and their sum of `bits[position + offset]`.

    A `fixed_cap` holds every voter to that many. With 0, the two keenest are held to the votes of the third: a fixed
    cap would rank ", so" no higher than any phrase that each trace uses a few times.
    """
    votes = total_bits = 0.0
    first = second = (0.0, 0.0)  # the keenest voters' votes and bits
    third = 0.0
    index = 0
    while index < len(positions):
        voter_end = voter_ends[np.searchsorted(voter_ends, positions[index], side="right")]
        own_votes = own_bits = 0.0
        while index < len(positions) and positions[index] < voter_end:
            own_votes += 1
            own_bits += bits[positions[index] + offset]
            index += 1
        if 0 < fixed_cap < own_votes:
            own_votes, own_bits = float(fixed_cap), own_bits * fixed_cap / own_votes
        votes += own_votes
        total_bits += own_bits
        if own_votes > first[0]:
            first, second, third = (own_votes, own_bits), first, second[0]
        elif own_votes > second[0]:
            second, third = (own_votes, own_bits), second[0]
        else:
            third = max(third, own_votes)
    if fixed_cap == 0:
        cap = max(third, _LEAST_CAP)
        for keen_votes, keen_bits in (first, second):
            if keen_votes > cap:
                votes -= keen_votes - cap
                total_bits -= keen_bits * (1 - cap / keen_votes)
    return votes, total_bits
