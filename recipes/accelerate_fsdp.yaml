# For `supertok sft` on several GPUs; this is not a verl recipe.
#   accelerate launch --config_file recipes/accelerate_fsdp.yaml --num_processes 8 -m supertok_rl sft ...
compute_environment: LOCAL_MACHINE
distributed_type: FSDP
mixed_precision: "no" # sft.bf16 turns it on; set here, it could not be turned off
num_machines: 1
num_processes: 8
machine_rank: 0
main_process_ip: 127.0.0.1
rdzv_backend: static
use_cpu: false
fsdp_config:
  fsdp_version: 2 # the first version cannot hold frozen bf16 and trained float32 weights in one unit
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
  fsdp_reshard_after_forward: true
  fsdp_state_dict_type: SHARDED_STATE_DICT
  fsdp_offload_params: false
  fsdp_cpu_ram_efficient_loading: false # every process checks the weights against the checkpoint's
  fsdp_activation_checkpointing: false # sft.gradient_checkpointing does this
