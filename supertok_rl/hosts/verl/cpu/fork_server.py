"""Starts Ray's workers as forks of one process that has imported verl.

A verl run has ten processes that would each spend seconds importing torch, transformers and verl, which is most of a
short run on a CPU. This is for a private Ray on Linux without GPUs, whose drivers do not survive a fork.
"""

import ctypes
import gc
import json
import os
import runpy
import shlex
import signal
import socket
import sys
import traceback
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from omegaconf import DictConfig

from supertok_rl.hosts.verl.settings import our_settings, put
from supertok_rl.runs.local_ray import loopback_environment

_PR_SET_PDEATHSIG = 1
# What most of a run's processes import.
_PRELOAD = (
    "verl.trainer.main_ppo",
    "verl.trainer.ppo.v1",
    "supertok_rl.hosts.verl.shaping",
    "supertok_rl.hosts.verl.cpu.batched",
    "supertok_rl.sampling.transformers_engine",
)
# No idle workers that verl's runtime env would never match, and no bookkeeping for a dashboard that is off.
_LEAN_RAY = dict.fromkeys(
    (
        "RAY_enable_worker_prestart",
        "RAY_prestart_worker_first_driver",
        "RAY_enable_metrics_collection",
        "RAY_task_events_report_interval_ms",
    ),
    "0",
)


def warm_workers(recipe: DictConfig, scratch: Path) -> None:
    """Have the recipe's Ray fork its workers, unless that is switched off. Call before `ray.init`."""
    if sys.platform != "linux" or not our_settings(recipe).train.warm_workers:
        return
    os.environ.update(_LEAN_RAY)
    with loopback_environment(scratch) as real_home:
        os.environ.update(real_home)  # libraries settle where their caches are as they are imported
        executable = _start_fork_server(scratch, _PRELOAD)
    put(recipe, "ray_kwargs.ray_init.runtime_env.py_executable", executable)


def _start_fork_server(folder: Path, preload: Iterable[str]) -> str:
    """Only this user may be able to enter the folder. Returns a runtime env's `py_executable`."""
    gc.disable()  # collecting while importing finds nothing, slowly
    for module in preload:
        import_module(module)
    gc.freeze()  # and later collections would copy every page that the forks share
    gc.enable()

    address = str(folder / "fork")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        sys.stdout.flush()
        if os.fork() == 0:
            try:
                _serve(listener)
            finally:
                os._exit(1)
    return shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("warm_worker.py")), address])


def _serve(listener: socket.socket) -> NoReturn:
    _die_with_parent()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the workers
    while True:
        connection, _ = listener.accept()
        with connection:
            if os.fork() == 0:
                listener.close()
                _become_worker(connection)


def _become_worker(connection: socket.socket) -> NoReturn:
    try:
        _die_with_parent()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.setpgid(0, 0)  # Ray ends a worker's whole process group
        for descriptor, standard in zip(socket.recv_fds(connection, 1, 2)[1], (1, 2), strict=True):
            os.dup2(descriptor, standard)
            os.close(descriptor)
        request = json.loads(connection.makefile("rb").readline())
        os.environ.clear()
        os.environ.update(request["environ"])
        sys.argv = request["argv"]
        runpy.run_path(sys.argv[0], run_name="__main__")
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def _die_with_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
