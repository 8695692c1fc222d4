# The whole pipeline for Qwen3-8B on one node of 8 GPUs with 80 GB each: `supertok run qwen3_8b`.
defaults: [grpo, _self_]

supertok:
  generate: {max_tokens: 32768, top_k: 20}

data:
  max_response_length: 16384

actor_rollout_ref:
  model: {path: Qwen/Qwen3-8B}
  actor:
    ppo_max_token_len_per_gpu: 18432
    entropy_from_logits_with_chunking: true
    fsdp_config: {param_offload: true, optimizer_offload: true}  # which leaves the memory to vLLM while it samples
  rollout:
    tensor_model_parallel_size: 2
    val_kwargs: {top_k: 20}

trainer:
  experiment_name: qwen3_8b
  total_training_steps: 300
