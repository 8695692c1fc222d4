# Not a recipe: what follows cpu.yaml where vLLM itself runs on the CPU, and `generate.engine` allows it.
actor_rollout_ref:
  rollout:
    name: vllm
    dtype: float32
    checkpoint_engine: {update_weights_bucket_megabytes: 512}  # shared memory, which containers keep small
    engine_kwargs:
      vllm: {distributed_executor_backend: uni}
