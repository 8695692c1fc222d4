"""Worker processes that can be killed at a deadline, from any thread.

They are plain subprocesses. `multiprocessing` would run the user's script again, refuse to start inside a daemonic
process, and leave workers behind when their parent is killed.
"""

import math
import os
import signal
import subprocess
import sys
import threading
import time
import weakref
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe
from typing import Any

from supertok_rl.errors import ConfigError

_START_SECONDS = 300.0
# Most answers take milliseconds and a worker takes a second to start, so each has this long to clear the queue alone.
_SECONDS_BETWEEN_STARTS = 0.5
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[3:]; from {__name__} import serve; serve(*map(int, sys.argv[1:3]))"

_POOLS: "weakref.WeakSet[Pool]" = weakref.WeakSet()


class WorkerFailed(Exception):
    """The function raised, or its process died."""


class Pool:
    """Runs the function that `module.prepare(*arguments)` returns. Workers start when they are needed."""

    def __init__(self, module: str, arguments: tuple[Any, ...], size: int) -> None:
        self._setup, self.size = (module, arguments), size
        self._workers: set[_Worker] = set()
        self._reset()
        _POOLS.add(self)
        weakref.finalize(self, _kill_all, self._workers)

    def call(self, arguments: tuple[Any, ...], seconds: float) -> Any:
        """Raises TimeoutError or WorkerFailed. Time spent queueing or starting a worker does not count."""
        worker = self._take()
        try:
            succeeded, result = worker.ask(arguments, seconds)
        except BaseException:
            self._release(worker, keep=False)
            raise
        self._release(worker, keep=True)
        if not succeeded:
            raise WorkerFailed(result)
        return result

    def start(self) -> None:
        """Load the function now, so that a fault in it shows before any work is done."""
        self._release(self._take(), keep=True)

    def interrupt(self) -> None:
        """Kill the workers, which frees the threads that wait for them. Later calls start new ones."""
        for worker in list(self._workers):
            worker.signal_kill()

    def _reset(self) -> None:
        self._workers.clear()
        self._idle: list[_Worker] = []
        self._next_start = 0.0
        self._changed = threading.Condition()

    def _take(self) -> "_Worker":
        with self._changed:
            while True:
                if self._idle:
                    worker = self._idle.pop()
                    if worker.process.poll() is None:
                        return worker
                    self._release(worker, keep=False)
                elif not self._workers or (len(self._workers) < self.size and time.monotonic() >= self._next_start):
                    worker = _Worker()
                    self._workers.add(worker)
                    self._next_start = math.inf
                    break
                else:
                    self._changed.wait(_SECONDS_BETWEEN_STARTS)
        try:
            loaded, fault = worker.ask(self._setup, _START_SECONDS)
            if not loaded:
                raise ConfigError(f"Cannot load {' '.join(self._setup[1]) or 'the grader'}: {fault}")
        except BaseException as error:
            self._release(worker, keep=False)
            if isinstance(error, WorkerFailed | TimeoutError):  # which a caller would blame on its arguments
                raise ChildProcessError(f"a worker did not start: {error}") from None
            raise
        finally:
            self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS
        return worker

    def _release(self, worker: "_Worker", keep: bool) -> None:
        if not keep:
            worker.kill()
        with self._changed:
            if keep:
                self._idle.append(worker)
            else:
                self._workers.discard(worker)
            self._changed.notify()


class _Worker:
    def __init__(self) -> None:
        self.connection, theirs = Pipe()
        watched, self.lifeline = Pipe(duplex=False)
        with theirs, watched:
            handles = theirs.fileno(), watched.fileno()
            self.process = subprocess.Popen(
                [sys.executable, "-c", _BOOTSTRAP, *map(str, [*handles, *sys.path])],
                pass_fds=handles,
                stdin=subprocess.DEVNULL,
                stdout=2,  # a verifier's prints must not land among our JSON Lines
                start_new_session=True,  # its own group, so that its children are killed with it
            )

    def ask(self, message: Any, seconds: float) -> tuple[bool, Any]:
        try:
            self.connection.send(message)
            if self.connection.poll(seconds):
                return self.connection.recv()
        except (EOFError, OSError):
            raise WorkerFailed("its process died") from None
        raise TimeoutError(f"no result in {seconds:g} s")

    def signal_kill(self) -> None:
        if self.process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def kill(self) -> None:
        self.signal_kill()
        self.process.wait()
        self.let_go()

    def let_go(self) -> None:
        self.connection.close()
        self.lifeline.close()


def serve(requests: int, lifeline: int) -> None:
    """A worker's whole life."""
    _die_with_parent(lifeline)
    os.set_inheritable(requests, False)
    connection = Connection(requests)
    function = None
    reply: tuple[bool, Any]
    with suppress(EOFError, OSError):
        while True:
            connection.poll(None)
            try:
                message = connection.recv()
                if function is None:
                    function, result = import_module(message[0]).prepare(*message[1]), None
                else:
                    result = function(*message)
                reply = True, result
            except (Exception, SystemExit) as error:
                reply = False, f"{type(error).__name__}: {error}"
            connection.send(reply)


def _die_with_parent(lifeline: int) -> None:
    """Only the parent holds the pipe's other end, so it closes however the parent ends.

    A watching thread could not run while sympy holds the GIL, so a second process waits, and then kills the group.
    """
    waiter = ["/bin/sh", "-c", f"read _; kill -s KILL -- -{os.getpid()}"]
    subprocess.Popen(waiter, stdin=lifeline, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    os.close(lifeline)


def _kill_all(workers: set[_Worker]) -> None:
    for worker in list(workers):
        worker.kill()


def _forget_after_fork() -> None:
    """A forked child must neither talk to its parent's workers nor keep them alive."""
    for pool in _POOLS:
        for worker in pool._workers:
            worker.let_go()
            worker.process.returncode = 0  # not this process's child, so not its to wait for
        pool._reset()


os.register_at_fork(after_in_child=_forget_after_fork)
