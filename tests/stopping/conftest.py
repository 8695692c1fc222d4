import pytest
from support.tiny import tiny_tokenizer

from supertok_rl.stopping.detector import Detector
from supertok_rl.vocab.tokenizer import load_tokenizer


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer(tiny_tokenizer(opens_thinking=True))


@pytest.fixture(scope="module")
def detector(tokenizer):
    return Detector(tokenizer)
