# Not a recipe: what `supertok train` changes in any recipe to run it without a GPU. Overrides on the command line win.
actor_rollout_ref:
  model:
    override_config: {attn_implementation: sdpa}
    use_remove_padding: false
    use_fused_kernels: false
  actor:
    strategy: fsdp2
    use_torch_compile: false
    ulysses_sequence_parallel_size: 1
    fsdp_config: &float32
      # In bfloat16, rollout and actor disagree on probabilities, and most CPUs are slower too.
      mixed_precision: {param_dtype: fp32, reduce_dtype: fp32, buffer_dtype: fp32}
      use_torch_compile: false
      param_offload: false
      optimizer_offload: false
  ref:
    fsdp_config: *float32
  rollout:
    name: supertok_cpu
    tensor_model_parallel_size: 1
    agent: {num_workers: 1}

data:
  dataloader_num_workers: 0

reward:
  num_workers: 1

transfer_queue:
  backend:
    SimpleStorage: {num_data_storage_units: 1}

trainer:
  device: cpu
  nnodes: 1
  n_gpus_per_node: 1

ray_kwargs:
  ray_init:
    runtime_env:
      env_vars:
        VERL_PLATFORM: supertok_cpu
        TOKENIZERS_PARALLELISM: "false"
        TQ_NUM_THREADS: "1"
        TQ_CLIENT_ZMQ_IO_THREADS: "1"
