"""Times a command as a whole process."""

import os
import subprocess
import time
from tempfile import TemporaryFile
from typing import NamedTuple


class Timing(NamedTuple):
    wall: float
    cpu: float
    peak_mb: float  # of its largest process, and never less than the caller's own size
    output: str


def time_command(*command) -> Timing:
    with TemporaryFile("w+", errors="replace") as output:
        started = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        wall, process.returncode = time.perf_counter() - started, os.waitstatus_to_exitcode(status)
        output.seek(0)
        text = output.read()
    if process.returncode:
        raise RuntimeError(f"{command} failed: {text[-2000:]}")
    return Timing(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, text)
