# Full GRPO: accuracy is normalised as usual, shaping is added after, every term is logged, and loops are stopped.
defaults: [reward_only, _self_]

algorithm:
  norm_adv_by_std_in_grpo: true

actor_rollout_ref:
  rollout:
    agent: {default_agent_loop: supertok_early_stop}

trainer:
  experiment_name: grpo
  v1: {trainer_mode: supertok_sync}
