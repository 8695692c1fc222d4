# Qwen3-8B on four nodes of 8 GPUs: `supertok train multi_node --address URL --out SHARED_FOLDER`.
defaults: [qwen3_8b, _self_]

data:
  train_batch_size: 512

actor_rollout_ref:
  actor:
    ppo_mini_batch_size: 128
    fsdp_config:
      fsdp_size: ${trainer.n_gpus_per_node}  # shard within a node, and copy across nodes
  rollout:
    agent: {num_workers: 32}

reward:
  num_workers: 16

trainer:
  experiment_name: multi_node
  nnodes: 4
