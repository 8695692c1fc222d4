"""Which engine samples, and the environment that vLLM is started in. Nothing heavy is imported."""

import os
import shutil
import subprocess
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from supertok_rl.config.stopping import GenerateConfig
from supertok_rl.errors import ConfigError, require_extra
from supertok_rl.runs.local_ray import PRIVATE_VLLM

OWNER_VARIABLE = "SUPERTOK_ENGINE_OWNER"  # the id of the process that started an engine


def has_gpu() -> bool:
    """Asks the vendors' tools, which answer sooner than torch can be imported."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return any(Path("/dev").glob("nvidia[0-9]*")) or any(
        shutil.which(command[0]) and subprocess.run(command, capture_output=True).returncode == 0
        for command in (["nvidia-smi", "-L"], ["rocm-smi", "--showid"], ["npu-smi", "info"])
    )


def choose_engine(settings: GenerateConfig, on_gpu: bool) -> str:
    engine = settings.engine
    if engine == "auto":
        engine = "vllm" if find_spec("vllm") and (on_gpu or _vllm_has_another_platform()) else "transformers"
    if engine == "vllm":
        require_extra("gpu")
    elif settings.tensor_parallel > 1:
        raise ConfigError("generate.tensor_parallel needs vLLM and GPUs; the transformers engine uses one device.")
    return engine


def _vllm_has_another_platform() -> bool:
    """Whether a platform plugin, vLLM's way to run on other devices, claims this machine."""
    if "vllm.platforms" in sys.modules:
        platform = sys.modules["vllm.platforms"].current_platform
        return not (platform.is_unspecified() or platform.is_cuda_alike())
    # Asked as vLLM would ask, since importing it takes many seconds.
    plugins = metadata.entry_points(group="vllm.platform_plugins")
    return any(plugin.load()() for plugin in plugins)


def prepare_for_vllm() -> None:
    """Call before vLLM is imported. What the user has set is kept."""
    defaults = PRIVATE_VLLM | {
        "VLLM_LOGGING_STREAM": "ext://sys.stderr",
        # This process has asked CUDA about its devices, which a forked engine would not survive.
        "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    }
    for name, value in defaults.items():
        os.environ.setdefault(name, value)
    os.environ[OWNER_VARIABLE] = str(os.getpid())
