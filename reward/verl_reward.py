"""For verl configs that name a file: the reward function, which sees text, and the manager, which sees token ids."""

from supertok_rl.hosts.verl.reward_function import compute_score  # noqa: F401


def __getattr__(name):
    """The manager needs verl 0.9, so it is imported only on request, and the function loads under older ones too."""
    if name != "SupertokRewardManager":
        raise AttributeError(name)
    from supertok_rl.hosts.verl.reward_manager import SupertokRewardManager

    return SupertokRewardManager
