"""Bulk encoding. tiktoken is several times as fast as `tokenizers`, so it is used wherever it gives the same ids."""

import unicodedata
from collections.abc import Callable

import numpy as np
import tiktoken

from supertok_rl.vocab.tokenizer import BaseTokenizer

Encoder = Callable[[str], np.ndarray]

# What a ByteLevel pre-tokeniser splits by when it brings no pattern of its own.
_GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# tiktoken's regex engine gives up on a run of about a million spaces, so no text that long is handed to it.
_MAX_TIKTOKEN_CHARACTERS = 500_000


def bulk_encoder(tokenizer: BaseTokenizer) -> Encoder:
    """A thread-safe function that gives the ids of `tokenizer.encode`, as an array."""

    def encode_exactly(text: str) -> np.ndarray:
        return np.array(tokenizer.encode(text), np.int32)

    pattern = _split_pattern(tokenizer)
    normalizers = [step["type"] for step in tokenizer.pipeline["normalizer"]]
    if pattern is None or not tokenizer.merges_by_rank or normalizers not in ([], ["NFC"]):
        return encode_exactly
    ranks = dict(tokenizer.spellings)  # added tokens may stay, since no text that holds one is encoded by rank
    # `tokenizers` drops a byte that has no token. tiktoken needs all 256, so such a byte gets a rank past the end.
    ranks |= {piece: tokenizer.base_size + byte for byte in range(256) if (piece := bytes([byte])) not in ranks}
    encoding = tiktoken.Encoding("mining", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    openings = {text[:2] for text in tokenizer.added_tokens}

    def encode(text: str) -> np.ndarray:
        # Added tokens have matching rules of their own, and are rare inside thinking.
        has_added = any(map(text.__contains__, openings)) and any(map(text.__contains__, tokenizer.added_tokens))
        if has_added or len(text) > _MAX_TIKTOKEN_CHARACTERS:
            return encode_exactly(text)
        normal = unicodedata.normalize("NFC", text) if normalizers else text
        ids = encoding.encode_to_numpy(normal, disallowed_special=()).view(np.int32)
        return ids if ids.max(initial=0) < tokenizer.base_size else encode_exactly(text)

    return encode


def _split_pattern(tokenizer: BaseTokenizer) -> str | None:
    match tokenizer.pipeline["pre_tokenizer"]:
        case [{"type": "ByteLevel", "add_prefix_space": False} as only] if only.get("use_regex", True):
            return _GPT2_PATTERN
        case [
            {"type": "Split", "pattern": {"Regex": str(pattern)}, "behavior": "Isolated", "invert": False},
            {"type": "ByteLevel", "add_prefix_space": False, "use_regex": False},
        ] if pattern.endswith(
            r"|\s+(?!\S)|\s+"
        ):  # tiktoken drops text that the pattern misses; this family misses none
            return pattern
    return None
