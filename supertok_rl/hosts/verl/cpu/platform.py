"""The CPU as a verl platform. VERL_PLATFORM=supertok_cpu selects it."""

import os
import socket
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from verl.plugin.platform import PlatformBase, PlatformRegistry

from supertok_rl.hosts.verl.names import CPU


def _nothing(*_args: Any, **_kwargs: Any) -> None:
    """A CPU has no device to select, wait for, profile or free."""


def _no_bytes(*_args: Any, **_kwargs: Any) -> int:
    return 0


# verl calls the memory API of `torch.cuda` on whatever module a platform gives it, and `torch.cpu` has none.
_DEVICE = SimpleNamespace(
    **dict.fromkeys(("memory_allocated", "memory_reserved", "max_memory_allocated", "max_memory_reserved"), _no_bytes),
    **dict.fromkeys(("empty_cache", "ipc_collect", "reset_peak_memory_stats", "set_device", "synchronize"), _nothing),
    mem_get_info=lambda *_: (0, 0),
    is_available=torch.cpu.is_available,
    device_count=torch.cpu.device_count,
    current_device=torch.cpu.current_device,
    get_device_name=lambda *_: "CPU",
    manual_seed=torch.manual_seed,
    manual_seed_all=torch.manual_seed,
    get_rng_state=torch.get_rng_state,
    set_rng_state=torch.set_rng_state,
)


def _join_process_group() -> None:
    from verl.utils.distributed import create_tcp_store

    rank, ranks, port = (int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"))
    host = os.environ["MASTER_ADDR"]
    # Left to itself, torch's store would listen on every interface, and not only on the one that Ray uses.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family) if rank == 0 else None
    store = create_tcp_store(host, port, listener, world_size=ranks, is_master=rank == 0, use_libuv=False)
    torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=ranks)


@PlatformRegistry.register(platform=CPU)
class CpuPlatform(PlatformBase):
    device_name = vendor_name = "cpu"
    device_module = _DEVICE

    set_device = synchronize = set_allocator_settings = empty_cache = _nothing
    profiler_start = profiler_stop = cudart = _nothing
    manual_seed = manual_seed_all = staticmethod(torch.manual_seed)
    is_available = staticmethod(torch.cpu.is_available)
    device_count = staticmethod(torch.cpu.device_count)
    current_device = staticmethod(torch.cpu.current_device)  # "cpu": `tensor.to(0)` would mean CUDA

    def get_device_capability(self, device_index: int = 0) -> tuple[None, None]:
        return None, None

    def communication_backend_name(self) -> str:
        # verl is about to ask torch for "cpu:gloo,cpu:gloo", which it rejects, unless a process group exists by then.
        if "WG_PREFIX" in os.environ and not torch.distributed.is_initialized():
            _join_process_group()
        return "gloo"

    def visible_devices_envvar(self) -> str:
        return "CUDA_VISIBLE_DEVICES"

    def nvtx_range(self, msg: str) -> AbstractContextManager[None]:
        return nullcontext()

    def ray_resource_name(self) -> str:
        return "GPU"  # verl counts only GPUs and NPUs, so each training process takes a nominal one

    def ray_noset_envvars(self) -> list[str]:
        return []

    def is_ipc_supported(self) -> bool:
        return False
