"""A response's ids beside the bytes that they stand for: the one map between tokens and bytes."""

from dataclasses import dataclass

import numpy as np
from numba import int64, uint64
from numpy.typing import NDArray

from supertok_rl.compiled import njit
from supertok_rl.vocab.token_bytes import Ids, TokenBytes

_ALL = slice(None)


@dataclass(frozen=True, slots=True)
class Tokens:
    ids: NDArray[np.int64]
    data: NDArray[np.uint8]  # and one more space, which ends the last word
    bounds: NDArray[np.int64]  # id `i` stands for `data[bounds[i] : bounds[i + 1]]`
    unknown: int  # ids outside the vocabulary, which stand for nothing
    # Which of the ids that a host gave these are: the policy's and the forced ones, without padding or tools' replies.
    positions: slice | NDArray[np.int64]

    @classmethod
    def of(cls, ids: Ids, token_bytes: TokenBytes, positions: slice | NDArray[np.int64] = _ALL) -> "Tokens":
        chosen = np.asarray(ids, np.int64)[positions]
        data, bounds, unknown = _join(chosen, token_bytes.blob, token_bytes.offsets)
        return cls(chosen, data, bounds, unknown, positions)

    @property
    def raw(self) -> bytes:
        return self.data[:-1].tobytes()

    def within(self, start: int, end: int) -> slice:
        """The ids that lie wholly between two byte offsets."""
        first = int(self.bounds.searchsorted(start))
        return slice(first, max(first, int(self.bounds.searchsorted(end, "right")) - 1))


@njit(cache=True, nogil=True)
def _join(
    ids: NDArray[np.int64], blob: NDArray[np.uint8], offsets: NDArray[np.int64]
) -> tuple[NDArray[np.uint8], NDArray[np.int64], int]:
    bounds = np.zeros(len(ids) + 1, np.int64)
    total = unknown = 0
    for index, token in enumerate(ids):
        length = offsets[uint64(token + 1)] - offsets[uint64(token)] if 0 <= token < len(offsets) - 1 else 0
        unknown += length == 0
        total += length
        bounds[index + 1] = total
    # Copying a fixed 8 bytes spares a mispredicted loop for each token. The next token overwrites the excess.
    data = np.empty(total + 8, np.uint8)
    for index, token in enumerate(ids):
        length = bounds[index + 1] - bounds[index]
        if length:
            source, target = uint64(offsets[uint64(token)]), uint64(bounds[index])
            if length <= 8 and int64(source) + 8 <= len(blob):
                for step in range(8):
                    data[target + uint64(step)] = blob[source + uint64(step)]
            else:
                for step in range(length):
                    data[target + uint64(step)] = blob[source + uint64(step)]
    data[total] = 0x20
    return data[: total + 1], bounds, unknown
