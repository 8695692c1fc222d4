"""For verl configs that name a file: the reward manager, which sees token ids, and the function, which sees text."""

from supertok_rl.hosts.verl.reward_function import compute_score
from supertok_rl.hosts.verl.reward_manager import SupertokRewardManager

__all__ = ["SupertokRewardManager", "compute_score"]
