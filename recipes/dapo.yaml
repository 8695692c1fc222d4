# DAPO's higher clip and group filter. Our length term stands in for its overlong penalty.
defaults: [grpo, _self_]

algorithm:
  # All-wrong groups score alike and are replaced. All-correct ones differ in score, and stay.
  filter_groups: {enable: true, metric: score}

actor_rollout_ref:
  actor:
    clip_ratio_high: 0.28
    clip_ratio_c: 10.0

trainer:
  experiment_name: dapo
