import pytest
from support import rollouts as written
from support.tiny import build_tiny_model

from supertok_rl.reward.api import Reward


@pytest.fixture(scope="session")
def policy(tmp_path_factory):
    """Its think tags are special tokens, which hosts drop from the text that they decode."""
    return build_tiny_model(tmp_path_factory.mktemp("policy"), opens_thinking=True, special_think_tags=True)


@pytest.fixture(scope="session")
def rollouts(policy):
    return written.rollouts(policy)


@pytest.fixture(scope="session")
def scores(policy, rollouts):
    reward = Reward(policy)
    return [reward(rollout.ids, rollout.answer, prompt=rollout.prompt_ids) for rollout in rollouts]
