"""For OpenRLHF: --reward.remote_url /path/to/this/file --algo.advantage.estimator dr_grpo"""

from supertok_rl.hosts.openrlhf import RewardFunc

reward_func = RewardFunc()
