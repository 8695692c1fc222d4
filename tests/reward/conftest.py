import pytest
from support.reasoning import WORDS

from supertok_rl import Supertokens


@pytest.fixture(scope="session")
def table(words_folder):
    phrases = [" Let me check", " But wait,", " The problem says", ". So", ". Hmm,", f" {WORDS[0]} {WORDS[1]}"]
    return Supertokens.from_phrases(phrases, words_folder)
