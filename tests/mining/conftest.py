import pytest
from support.prose import prose_traces, save_tokenizer

from supertok_rl.config import as_config
from supertok_rl.mining.api import mine_and_summarize
from supertok_rl.vocab.tokenizer import load_tokenizer


@pytest.fixture(scope="session")
def prose_tokenizer(tmp_path_factory):
    return load_tokenizer(save_tokenizer(tmp_path_factory.mktemp("tokenizer")))


@pytest.fixture(scope="session")
def prose():
    return prose_traces()


@pytest.fixture(scope="session")
def mined(prose_tokenizer):
    """`mined(traces, **settings)` gives the table and its summary."""

    def run(traces, tokenizer=prose_tokenizer, seed=0, **settings):
        return mine_and_summarize(traces, tokenizer, as_config({"seed": seed, "mining": settings}))

    return run
