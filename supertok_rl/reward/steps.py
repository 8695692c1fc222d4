"""A response as the bytes to read and the decoding steps to bill."""

import struct
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supertok_rl.compiled import njit
from supertok_rl.errors import InputError
from supertok_rl.moves.reader import spell
from supertok_rl.moves.reading import runs
from supertok_rl.moves.tables import text_bytes
from supertok_rl.traces.thinking import LEADING_BYTES, Styles, Thinking, closings_of
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.tokenizer import BaseTokenizer


@dataclass(frozen=True, slots=True)
class Spelt:
    ids: NDArray[np.int64]
    data: NDArray[np.uint8]  # with the reader's closing space
    ends: NDArray[np.int64]  # where each id's bytes end
    unknown: int

    def text(self, start: int = 0) -> str:
        return self.data[start:-1].tobytes().decode(errors="replace")


@dataclass(frozen=True, slots=True)
class Steps:
    total: int
    billed: int
    thinking: int
    supertokens: int


class StepCounter:
    """Steps are the emitted ids for an extended policy, the fewest-token parse under a `vocab`, else base ids."""

    def __init__(self, tokenizer: BaseTokenizer, vocab: Supertokens | None, styles: Styles) -> None:
        self._closing_tags = tuple(tag.encode() for tag in closings_of(styles))
        self._tokenizer = tokenizer
        self._merging = vocab if tokenizer.supertokens is None else None
        self._token_bytes = tokenizer.token_bytes
        if self._merging is not None:
            self._token_bytes = self._token_bytes.followed_by([entry.text.encode() for entry in self._merging])
        self._padding = np.array(list({*tokenizer.eos_ids, tokenizer.pad_id} - {None}), np.int64)

    def spell(self, response: Any, mask: Any = None, stopped: bool = False) -> Spelt:
        """The policy's own tokens, without padding or the end-of-text token, which text does not show."""
        if isinstance(response, str):
            return self._from_text(response, mask)
        ids = as_ids(response)
        if mask is not None:
            own = np.asarray(mask) != 0
            if own.shape != ids.shape:
                raise InputError(f"The mask has shape {own.shape} and the ids {ids.shape}. Give one value for each id.")
            within = slice(*_unpadded(ids, self._padding))
            ids = self._own(ids[within], own[within], stopped)
        return self._from_ids(ids[slice(*_unpadded(ids, self._padding))])

    def count(self, spelt: Spelt, thinking: Thinking) -> Steps:
        ids = spelt.ids
        # A leading tag and its newline are free, since another template would have put them in the prompt.
        is_leading = thinking.style is not None and 0 < thinking.start <= len(thinking.style.opening) + LEADING_BYTES
        start = thinking.start + (is_leading and spelt.data[thinking.start] == ord("\n"))
        first, end = spelt.ends.searchsorted((start, max(start, thinking.end)), "right").tolist()
        first *= start > 0
        inside, supertokens = end - first, 0
        if len(self._token_bytes) > self._tokenizer.base_size:
            supertokens = int(np.count_nonzero((ids >= self._tokenizer.base_size) & (ids < len(self._token_bytes))))
        if self._merging is not None:
            phrases = self._merging.parse(ids[first:end])[1]
            inside, supertokens = len(phrases), supertokens + int(np.count_nonzero(phrases >= 0))
        total = len(ids) - (end - first) + inside
        free = min(first, start) if is_leading else 0
        return Steps(total, total - free, inside if thinking.opened else 0, supertokens)

    def _from_ids(self, ids: NDArray[np.int64]) -> Spelt:
        return Spelt(ids, *spell(ids, self._token_bytes.blob, self._token_bytes.offsets))

    def _from_text(self, text: str, mask: Any) -> Spelt:
        if self._tokenizer.supertokens is not None:
            raise InputError(
                f"{self._tokenizer.name} is extended with supertokens, and text does not show which of them were "
                "emitted. Give the response's token ids."
            )
        if mask is not None:
            raise InputError("A mask marks token ids, so give the response's ids and not its text.")
        # Half a surrogate pair, as a cut-off JSON escape leaves, is more than a tokenizer accepts.
        text = text.encode(errors="replace").decode()
        ids = as_ids(self._tokenizer.bulk_encode(text))
        first, end = _unpadded(ids, self._padding)
        text = text.removeprefix(self._from_ids(ids[:first]).text()).removesuffix(self._from_ids(ids[end:]).text())
        # The text itself is read, since some tokenizers lose characters.
        return Spelt(ids[first:end], text_bytes(text), self._from_ids(ids[first:end]).ends, 0)

    def _own(self, ids: NDArray[np.int64], own: NDArray[np.bool_], stopped: bool) -> NDArray[np.int64]:
        """Tool replies are dropped. A forced close is kept and billed, as the policy's own would have been."""
        if own.all():
            return ids
        edges = [0, *(np.flatnonzero(own[1:] != own[:-1]) + 1).tolist(), len(ids)]
        for first, end in pairwise(edges):
            piece = self._from_ids(ids[first:end]).data.tobytes()
            # A tool may quote the tag, so without a stop it closes nothing unless it stands alone.
            may_close = own[first] or stopped or piece.strip() in self._closing_tags
            if may_close and any(tag in piece for tag in self._closing_tags):
                own[first:end] = True
                break
        else:
            if stopped:  # a model that does not think is given the lead-in of an answer, with no tag
                first, end = runs(~own)[-1]
                own[first:end] = True
        return ids[own]


def as_ids(ids: Any) -> NDArray[np.int64]:
    """A list, tuple, array or CPU tensor of ids as the one array type that the kernels are compiled for."""
    try:
        if isinstance(ids, list | tuple):
            array = np.empty(len(ids), np.int64)
            struct.pack_into(f"{len(ids)}q", array.data, 0, *ids)  # several times as fast as numpy's own conversion
            return array
        array = np.asarray(ids)
        if array.dtype == object and array.ndim == 1:
            return as_ids(array.tolist())
        if array.ndim == 1 and (array.dtype.kind in "iu" or not len(array)):
            return np.array(array, np.int64)
    except struct.error:
        pass
    raise InputError(f"A response must be text or one flat sequence of token ids, not {str(ids)[:60]}.")


@njit(cache=True, nogil=True)
def _unpadded(ids: NDArray[np.int64], padding: NDArray[np.int64]) -> tuple[int, int]:
    """Hosts also pad with negative ids."""
    first, end = 0, len(ids)
    while end > 0 and (ids[end - 1] < 0 or _is_among(ids[end - 1], padding)):
        end -= 1
    while first < end and (ids[first] < 0 or _is_among(ids[first], padding)):
        first += 1
    return first, end


@njit(cache=True, nogil=True)
def _is_among(token: int, tokens: NDArray[np.int64]) -> bool:
    found = False
    for other in tokens:
        found |= other == token
    return found
