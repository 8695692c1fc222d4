# The whole pipeline for R1-Distill-Qwen-1.5B on one node of 8 GPUs: `supertok run r1_distill_1_5b`.
defaults: [grpo, _self_]

supertok:
  generate:
    max_tokens: 16384  # evaluation gives more room than training, so that the base model is not cut short

actor_rollout_ref:
  model: {path: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B}

trainer:
  experiment_name: r1_distill_1_5b
  total_training_steps: 400
