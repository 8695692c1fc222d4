# The whole pipeline on a synthetic task, with a tiny policy that is trained on the spot. It downloads nothing.
defaults: [grpo, _self_]

supertok:
  run: {synthetic: true, trace_problems: 2000}
  generate: {samples: 2, max_tokens: 224, temperature: 1.0, top_p: 1.0, engine: transformers, bf16: false, gpus: 1}
  mining: {size: 48, max_ids: 6}
  sft: {cut: true, mode: full, steps: 600, batch_size: 16, learning_rate: 2.0e-3, bf16: false}
  gate: {problems: 128}
  train: {device: cpu}
  # These traces are a hundred tokens long, not thousands.
  reward: {length_scale: 100}
  stopping: {window: 8, chunk_tokens: 96, answer_room: 12, answer_limit: 24, close_at_budget: false}

data:
  train_batch_size: 8
  max_prompt_length: 32
  max_response_length: ${supertok.generate.max_tokens}

actor_rollout_ref:
  model: {enable_gradient_checkpointing: false}
  actor:
    ppo_mini_batch_size: 8
    ppo_max_token_len_per_gpu: 3072
    optim: {lr: 5.0e-4}
  rollout:
    # For so small a model, verl's agent workers would take several times as long as the sampling itself.
    agent: {agent_loop_manager_class: supertok_rl.hosts.verl.cpu.batched.BatchedRollouts}

trainer:
  experiment_name: demo
  total_training_steps: 30
  val_before_train: false
  test_freq: -1
  save_freq: 10
