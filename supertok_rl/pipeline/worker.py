"""Runs one stage in a process of its own, which ends when the run does, however that ends."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import orjson
import psutil

from supertok_rl.errors import SupertokError
from supertok_rl.progress import SECONDS_SPENT
from supertok_rl.runs.processes import end_session, end_with_launcher

_SECONDS_BETWEEN_SAMPLES = 1.0


def run_apart(work: Callable[[], None], lock: int) -> tuple[int, dict[str, float]]:
    """Return the peak memory in bytes of all its processes, and its `SECONDS_SPENT`. It inherits `lock`."""
    message_in, message_out = os.pipe()
    ignoring_this_folder = ["-P"] if sys.version_info >= (3, 11) else []  # a user's files must not shadow modules
    command = [sys.executable, *ignoring_this_folder, "-m", __name__, str(message_out)]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=(lock, message_out), start_new_session=True) as child,
        os.fdopen(message_in, encoding="utf-8") as messages,
    ):
        os.close(message_out)
        assert child.stdin is not None
        peak = 0
        try:
            pickle.dump(work, child.stdin)
            child.stdin.flush()
            while child.poll() is None:
                peak = max(peak, _memory_below(child.pid))
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_BETWEEN_SAMPLES)
        finally:
            end_session(child.pid)
        if child.returncode:
            killed = f"It was killed by signal {-child.returncode}; was the machine out of memory?"
            raise SupertokError(messages.read() or (killed if child.returncode < 0 else "Its traceback is above."))
        return peak, orjson.loads(messages.read())


def _memory_below(pid: int) -> int:
    """Proportional set sizes, so that pages which Ray's workers share are counted once."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total


def _serve(message_out: int) -> None:
    os.set_inheritable(message_out, False)
    work = pickle.load(sys.stdin.buffer)
    end_with_launcher(lambda: None)
    try:
        work()
    except (SupertokError, OSError) as error:
        os.write(message_out, str(error).encode(errors="replace")[:4000])  # more could fill the pipe, and block
        sys.exit(1)
    os.write(message_out, orjson.dumps(SECONDS_SPENT))


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
