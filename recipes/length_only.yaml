# The ablation: correct answers are ranked by decoding steps alone, and nothing is stopped early.
defaults: [grpo, _self_]

supertok:
  reward: {confusion: 0, recovery: 0}
  stopping: {mode: none}

trainer:
  experiment_name: length_only
