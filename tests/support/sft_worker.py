"""Runs SFT jobs on each of a launcher's processes: `sft_worker.py JOBS.json`."""

import json
import os
import sys
from pathlib import Path

from accelerate import DistributedType, PartialState
from accelerate.commands.config.config_args import load_config_from_file
from accelerate.state import AcceleratorState

from supertok_rl.policy.checkpoints import Checkpoints
from supertok_rl.policy.sft import sft


def use_fsdp(config_file):
    """accelerate offers FSDP on GPUs only, though torch shards on CPUs too. This lifts that one condition."""
    from accelerate import FullyShardedDataParallelPlugin

    for key, value in load_config_from_file(config_file).fsdp_config.items():
        os.environ[key.upper()] = str(value)
    os.environ["ACCELERATE_USE_FSDP"] = "true"
    start = AcceleratorState.__init__

    def start_sharded(state, *arguments, **options):
        start(state, *arguments, **options)
        if not hasattr(state, "fsdp_plugin"):
            state.fsdp_plugin = options.get("fsdp_plugin") or FullyShardedDataParallelPlugin()
            if state._mixed_precision != "no":
                state.fsdp_plugin.set_mixed_precision(state._mixed_precision)
        state.distributed_type = PartialState._shared_state["distributed_type"] = DistributedType.FSDP

    AcceleratorState.__init__ = start_sharded


if __name__ == "__main__":
    Checkpoints.discard = lambda _: None  # so that a repeated job resumes
    for job in json.loads(Path(sys.argv[1]).read_text()):
        if "fsdp" in job:
            use_fsdp(job["fsdp"])
        else:
            sft(**job, overwrite=True)
