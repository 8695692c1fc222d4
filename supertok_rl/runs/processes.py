"""Ends a run's processes, Ray's and the graders' among them, however the run itself ends."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import psutil


def end_session(leader: int) -> None:
    """Kill every other process that the leader of a session started, orphans included."""
    for _ in range(100):  # one may start another before it dies
        members = set()
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == leader and process.status() != psutil.STATUS_ZOMBIE:
                    members |= {process, *process.children(recursive=True)}
        members.discard(psutil.Process())
        if not members:
            return
        for process in members:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.05)  # on a busy machine a killed process takes a while to go


def end_with_launcher(clean_up: Callable[[], None]) -> None:
    """For a session's leader whose stdin is a pipe from its launcher. The pipe closes even if that gets SIGKILL."""
    launcher = os.dup(sys.stdin.fileno())

    def watch() -> None:
        os.read(launcher, 1)
        end_session(os.getpid())
        clean_up()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
