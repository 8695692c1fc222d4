# The whole pipeline on a real model, shrunk until two CPU cores can run it. It shows that the parts fit, not what they gain.
defaults: [grpo, _self_]

supertok:
  run: {eval_samples: 2}
  generate: {max_tokens: 48, temperature: 0.7}
  mining: {size: 100, scorer_tokens: 10000}
  sft: {max_length: 1024, max_traces: 12, learning_rate: 5.0e-4}
  gate: {traces: 8, window: 384, samples: 0}
  # This model seldom stops by itself within so small a budget, so a cut-off response is graded as it stands.
  reward: {length_scale: 64, unfinished: grade}

data:
  train_files: sums-train.jsonl
  val_files: sums-test.jsonl
  train_batch_size: 3
  max_prompt_length: 64
  max_response_length: ${supertok.generate.max_tokens}

actor_rollout_ref:
  model: {path: HuggingFaceTB/SmolLM2-135M-Instruct, enable_gradient_checkpointing: false}
  actor: {ppo_mini_batch_size: 3, ppo_max_token_len_per_gpu: 640}
  rollout: {n: 4, temperature: 0.7}

trainer:
  experiment_name: smollm2_cpu
  total_training_steps: 5
  val_before_train: false
  test_freq: -1
