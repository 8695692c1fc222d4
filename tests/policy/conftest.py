import pytest
from support.shorthand import PHRASES, make_traces
from support.tiny import build_tiny_model

from supertok_rl.policy.extend import extend
from supertok_rl.policy.sft import sft
from supertok_rl.vocab.api import Supertokens


@pytest.fixture(scope="session")
def thoughts():
    return make_traces()


@pytest.fixture(scope="session")
def bases(tmp_path_factory):
    """Random models; the tied one is padded too."""
    folder = tmp_path_factory.mktemp("bases")
    return {
        "tied": build_tiny_model(folder / "tied", tied=True, spare_rows=20, layers=3),
        "untied": build_tiny_model(folder / "untied", layers=3),
    }


@pytest.fixture(scope="session")
def phrases(bases):
    return Supertokens.from_phrases(PHRASES, bases["untied"])


@pytest.fixture(scope="session")
def extended(bases, phrases, thoughts):
    settings = {"extend": {"init": "mean"}}
    return {kind: extend(thoughts, base, phrases, f"{base}-extended", settings) for kind, base in bases.items()}


@pytest.fixture(scope="session")
def fluent(bases, thoughts, tmp_path_factory):
    """A base model that has learnt the traces."""
    settings = {"mode": "full", "control": True, "steps": 150, "batch_size": 8, "learning_rate": 1e-2}
    return sft(thoughts, bases["untied"], tmp_path_factory.mktemp("fluent"), {"sft": settings})


@pytest.fixture(scope="session")
def distilled(fluent, phrases, thoughts, tmp_path_factory):
    settings = {"extend": {"contexts": 60, "max_cost": None}}
    return extend(thoughts, fluent, phrases, tmp_path_factory.mktemp("distilled"), settings)
