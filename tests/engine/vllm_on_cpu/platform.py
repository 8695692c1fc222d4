"""The platform: which worker and attention vLLM takes, and what it must not try."""

import os
from importlib.util import find_spec

from vllm.platforms.cpu import CpuPlatform

from vllm_on_cpu.pictures import import_without_torchvision

import_without_torchvision()


class TorchOnCpu(CpuPlatform):
    """vLLM's own CPU platform changes the block size and the scheduling. This one leaves them as a GPU has them."""

    simple_compile_backend = "eager"

    @classmethod
    def import_kernels(cls):
        """The CUDA wheel has none for a CPU."""

    @classmethod
    def get_attn_backend_cls(cls, *_arguments, **_options):
        return "vllm_on_cpu.attention.PagedBackend"

    def is_sleep_mode_available(self):
        """verl insists on it. Asleep, the engine pauses and forgets its cache, though no memory is freed."""
        return True

    @classmethod
    def check_and_update_config(cls, vllm_config):
        from vllm.config import CompilationMode, CUDAGraphMode

        compilation = vllm_config.compilation_config
        compilation.mode = CompilationMode.NONE
        compilation.cudagraph_mode = CUDAGraphMode.NONE
        compilation.cudagraph_capture_sizes = []
        compilation.custom_ops = ["none"]

        if vllm_config.parallel_config.worker_cls == "auto":
            vllm_config.parallel_config.worker_cls = "vllm_on_cpu.worker.Worker"
        if vllm_config.model_config is not None:
            vllm_config.model_config.disable_cascade_attn = True
            if (multimodal := vllm_config.model_config.multimodal_config) and not find_spec("torchvision"):
                multimodal.language_model_only = True
        cache = vllm_config.cache_config
        cache.kv_cache_memory_bytes = int(os.environ.get("VLLM_ON_CPU_CACHE_MIB", 256)) << 20
        if tokens := os.environ.get("VLLM_ON_CPU_CACHE_TOKENS"):  # a small cache makes the scheduler preempt
            cache.num_gpu_blocks_override = int(tokens) // cache.block_size
