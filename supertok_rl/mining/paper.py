"""The baseline of *Shorthand for Thought*: BPE over ids by capped frequency, keeping phrases of three shapes."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from supertok_rl.mining.corpus import Sample
from supertok_rl.mining.growing import Phrase, grow_phrases
from supertok_rl.vocab.tokenizer import BaseTokenizer

PAPER_SIZE = 250
_MAX_IDS = 10
_MOST_USES_PER_TRACE = 10

_CAPITALISED_OPENING = r" ?[A-Z][A-Za-z'’, ]*"
_PUNCTUATION_CONTINUATION = r"[,.;:!?][A-Za-z'’,\s]+"
_SPACE_AND_DIGIT = r" [0-9]"
_SHAPES = re.compile(f"{_CAPITALISED_OPENING}|{_PUNCTUATION_CONTINUATION}|{_SPACE_AND_DIGIT}")


def paper_phrases(sample: Sample, tokenizer: BaseTokenizer, min_count: int) -> Iterator[Phrase]:
    """In merge order, so the first K are the table of size K."""
    return grow_phrases(
        replace(sample, bits=np.zeros_like(sample.bits), problem_ends=sample.trace_ends),
        tokenizer,
        max_ids=_MAX_IDS,
        min_count=min_count,
        fixed_cap=_MOST_USES_PER_TRACE,
        has_shape=_SHAPES.fullmatch,
    )
