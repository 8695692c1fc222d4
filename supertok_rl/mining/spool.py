"""Arrays parked on disk, so that memory does not grow with the corpus."""

from array import array
from tempfile import TemporaryFile, gettempdir

import numpy as np

from supertok_rl.errors import InputError


class Spool:
    """A list of arrays in a file without a name, which the system reclaims however the process ends."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._dtype = np.dtype(dtype)
        self._file = TemporaryFile()  # noqa: SIM115
        self.offsets = array("q", [0])

    def extend(self, arrays: list[np.ndarray]) -> None:
        """All writing comes before any reading."""
        for values in arrays:
            self.offsets.append(self.offsets[-1] + len(values))
        try:
            self._file.write(np.concatenate(arrays, dtype=self._dtype).tobytes())
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot keep the encoded traces in {gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with 8 bytes free for each token."
            ) from None

    def read(self, first: int, stop: int) -> np.ndarray:
        """Arrays `first` up to `stop`, end to end."""
        self._file.seek(self.offsets[first] * self._dtype.itemsize)
        size = self.offsets[stop] - self.offsets[first]
        return np.frombuffer(self._file.read(size * self._dtype.itemsize), self._dtype)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.read(index, index + 1)

    def close(self) -> None:
        self._file.raw.close()  # unflushed: after a full disk, a second attempt would hide the first message
