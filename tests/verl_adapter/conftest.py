import pytest
from support.tiny import build_tiny_model
from support.verl_host import build_policy, write_problems


@pytest.fixture(scope="session")
def policy(tmp_path_factory):
    """Extended with supertokens, and trained enough to be right, wrong, brief and repetitive."""
    return build_policy(tmp_path_factory.mktemp("policy") / "model")


@pytest.fixture(scope="session")
def base_model(tmp_path_factory):
    return build_tiny_model(tmp_path_factory.mktemp("base"), opens_thinking=True)


@pytest.fixture(scope="session")
def problems(tmp_path_factory):
    return write_problems(tmp_path_factory.mktemp("problems") / "problems.jsonl")
