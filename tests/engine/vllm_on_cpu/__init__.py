"""A vLLM platform that runs the official CUDA wheel on a CPU. It is chosen only where VLLM_ON_CPU=1.

Only kernels are replaced. The scheduler, the paged cache with its prefix reuse and preemption, the model runner, the
sampler and the servers are vLLM's own, so the tests see the engine's real behaviour.
"""

import os

# What a process needs in its environment to get this platform, on loopback and on one thread.
ENVIRONMENT = {
    "VLLM_ON_CPU": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
    "OMP_NUM_THREADS": "1",
}


def platform():
    return "vllm_on_cpu.platform.TorchOnCpu" if os.environ.get("VLLM_ON_CPU") == "1" else None
