import pytest
from support.reasoning import WORDS, save_word_tokenizer

from supertok_rl import Reward, Supertokens


@pytest.fixture(scope="session")
def words_folder(tmp_path_factory):
    return save_word_tokenizer(tmp_path_factory.mktemp("words"))


@pytest.fixture(scope="session")
def reward(words_folder):
    return Reward(words_folder)


@pytest.fixture(scope="session")
def table(words_folder):
    phrases = [" Let me check", " But wait,", " The problem says", ". So", ". Hmm,", f" {WORDS[0]} {WORDS[1]}"]
    return Supertokens.from_phrases(phrases, words_folder)
