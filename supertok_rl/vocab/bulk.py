"""Bulk encoding, with the ids that `tokenizers` gives and many times its speed.

Byte-level tokenizers of the GPT family never join a space to the visible character before it. So text can be cut there
into words, each encoded once and remembered. Nine words in ten have been seen before; tiktoken encodes the rest.
"""

import re
import threading
import unicodedata
from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import tiktoken

from supertok_rl.compiled import njit
from supertok_rl.vocab.token_bytes import TokenBytes, offsets_of

Encoder = Callable[[str], np.ndarray]

# What a ByteLevel pre-tokeniser splits by when it brings no pattern of its own.
_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_FAMILY_ENDING = r"|\s+(?!\S)|\s+"
_VISIBLE_THEN_SPACE = re.compile(rb"[!-~] ")
# tiktoken's regex engine gives up on a run of about a million spaces, so no text that long is handed to it.
_MAX_CHARACTERS = 500_000
# A thread forgets its words once they fill this many bytes. So many distinct words cannot fill the slots.
_REMEMBERED_BYTES = 3 << 20
_SLOTS = 1 << 20


def bulk_encoder(
    pipeline: dict[str, Any], token_bytes: TokenBytes, base_size: int, added: dict[str, int], encode_plainly: Encoder
) -> Encoder:
    """For a ranked BPE: a thread-safe function with the ids of `encode_plainly`, which gets whatever it cannot do."""
    pattern = _split_pattern(pipeline["pre_tokenizer"])
    normalizers = [step["type"] for step in pipeline["normalizer"]]
    if pattern is None or normalizers not in ([], ["NFC"]):
        return encode_plainly
    added_pieces = {text.encode() for text in added}
    ranks = {piece: rank for rank, piece in enumerate(islice(token_bytes, base_size)) if piece not in added_pieces}
    if _VISIBLE_THEN_SPACE.search(b"\0".join(ranks)):
        return encode_plainly
    # tiktoken needs all 256 bytes. `tokenizers` drops those that have no token, and so text with one is left to it.
    unknown_bytes = [piece for byte in range(256) if (piece := bytes([byte])) not in ranks]
    ranks |= {piece: len(token_bytes) + index for index, piece in enumerate(unknown_bytes)}
    encoding = tiktoken.Encoding("mining", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    memory = _WordMemory(encoding, np.append(np.diff(token_bytes.offsets), [1] * 256).astype(np.int32))
    added_pattern = re.compile(f"({'|'.join(map(re.escape, sorted(added, key=len, reverse=True))) or '(?!)'})")

    def encode(text: str) -> np.ndarray:
        if len(text) > _MAX_CHARACTERS:
            return encode_plainly(text)
        parts = []
        for index, part in enumerate(added_pattern.split(text)):
            if index % 2:
                parts.append(np.array([added[part]], np.int32))
            else:
                parts.append(memory.encode((unicodedata.normalize("NFC", part) if normalizers else part).encode()))
        ids = np.concatenate(parts)
        return ids if ids.max(initial=0) < base_size else encode_plainly(text)

    return encode


def _split_pattern(pre_tokenizer: list[dict[str, Any]]) -> str | None:
    match pre_tokenizer:
        case [{"type": "ByteLevel", "add_prefix_space": False} as only] if only.get("use_regex", True):
            return _GPT2_PATTERN
        case [
            {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ] if pattern.endswith(_FAMILY_ENDING):
            return pattern
    return None


class _WordMemory(threading.local):
    """One for each thread. New words are laid end to end, and each token's id is noted at its first byte."""

    def __init__(self, encoding: tiktoken.Encoding, token_lengths: np.ndarray) -> None:
        self._encoding = encoding
        self._token_lengths = token_lengths
        self._slots = np.zeros((_SLOTS, 2), np.int64)  # a word's hash, and where it starts
        self._id_at = np.empty(_REMEMBERED_BYTES, np.int32)
        self._used = 0

    def encode(self, text: bytes) -> np.ndarray:
        if self._used + len(text) > _REMEMBERED_BYTES:
            self._slots[:] = self._used = 0
        words, new_text = _look_up(np.frombuffer(text, np.uint8), self._slots, self._used)
        if len(new_text):
            # Only a text's first word can lack the space, and only its last the visible end: the cuts stay cuts.
            ids = self._encoding.encode_to_numpy(new_text.tobytes().decode(), disallowed_special=())
            self._id_at[self._used + offsets_of(self._token_lengths[ids])[:-1]] = ids
            self._used += len(new_text)
        return _ids_of(words, self._id_at, self._token_lengths, len(text))


@njit(cache=True, nogil=True)
def _look_up(text: np.ndarray, slots: np.ndarray, used: int) -> tuple[np.ndarray, np.ndarray]:
    """Each word's start and end in the memory, and the text of the words that are new to it."""
    words = np.empty((len(text) // 2 + 1, 2), np.int32)
    new_text = np.empty(len(text), np.uint8)
    count = new_bytes = start = key = 0
    for end in range(1, len(text) + 1):
        key = (key + text[end - 1] + 1) * 0x2545F4914F6CDD1D
        key ^= key >> 32
        if end < len(text) and not (text[end] == 0x20 and 0x20 < text[end - 1] < 0x7F):
            continue
        slot = key & (len(slots) - 1)
        while slots[slot, 0] != key | 1 and slots[slot, 0] != 0:
            slot = (slot + 1) & (len(slots) - 1)
        if slots[slot, 0] == 0:
            slots[slot, 0], slots[slot, 1] = key | 1, used + new_bytes
            for position in range(start, end):
                new_text[new_bytes] = text[position]
                new_bytes += 1
        words[count, 0], words[count, 1] = slots[slot, 1], slots[slot, 1] + end - start
        count, start, key = count + 1, end, 0
    return words[:count], new_text[:new_bytes]


@njit(cache=True, nogil=True)
def _ids_of(words: np.ndarray, id_at: np.ndarray, token_lengths: np.ndarray, most: int) -> np.ndarray:
    ids = np.empty(most, np.int32)
    count = 0
    for word in range(len(words)):
        position = words[word, 0]
        while position < words[word, 1]:
            ids[count] = id_at[position]
            position += token_lengths[ids[count]]
            count += 1
    return ids[:count]
