# GRPO under verl's own trainer, with our reward in place of its reward. The other recipes build on this one.
defaults: [ppo_trainer, _self_]

supertok:
  seed: 0

reward:
  reward_manager: {name: supertok}
  num_workers: 4

algorithm:
  adv_estimator: grpo
  # Dividing by a group's standard deviation would blow up small differences among correct answers.
  norm_adv_by_std_in_grpo: false

data:
  train_files: null
  val_files: null
  train_batch_size: 128
  max_prompt_length: 1024
  max_response_length: 8192
  filter_overlong_prompts: true  # verl would otherwise cut off their start
  filter_overlong_prompts_workers: null
  seed: ${supertok.seed}

actor_rollout_ref:
  model:
    path: null
  actor:
    strategy: fsdp2
    ppo_mini_batch_size: 32
    use_dynamic_bsz: true
    ppo_max_token_len_per_gpu: 24576  # at least one whole prompt and response
    optim: {lr: 1.0e-6}
  rollout:
    name: vllm
    n: 8
    seed: ${supertok.seed}
    tensor_model_parallel_size: 1
    gpu_memory_utilization: 0.7
    val_kwargs: {do_sample: true, temperature: 0.6, top_p: 0.95}  # greedy decoding makes reasoning models loop

trainer:
  project_name: supertok
  experiment_name: reward_only
  logger: [console]
  total_epochs: 1
  save_freq: 20
  test_freq: 20
  max_actor_ckpt_to_keep: 2  # with 1, verl deletes the old checkpoint before the new one is whole

ray_kwargs:
  ray_init:
    runtime_env:
      env_vars:
        # For nodes that get the package through `py_modules`, which carries no entry points.
        VERL_USE_EXTERNAL_MODULES: supertok_rl.hosts.verl.plugin
