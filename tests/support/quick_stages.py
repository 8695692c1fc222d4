"""Stages that take no time, for testing the runner itself. They run in the runner's worker processes."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

from supertok_rl.pipeline import runner
from supertok_rl.pipeline.stages import Stage
from supertok_rl.runs.atomic import write_text


def write(job, out):
    """Goes wrong in the way that a file beside the run folder asks for."""
    scene = job.folder.parent
    with (scene / "calls").open("a") as calls:
        calls.write(f"{out.name}\n")
    if (scene / f"hang-{out.name}").exists():
        helper = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
        write_text(scene / "pids", f"{os.getpid()} {helper.pid}")
        time.sleep(60)
    if (scene / f"fill-{out.name}").exists():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
    write_text(out, f"seed {job.config.seed}".ljust(1000))


def plan(job):
    return [Stage("first", "first", write, (), None), Stage("second", "second", write, ("first",), job.config.seed)]


def run_quickly(folder, *arguments):
    """Start `supertok run` on these stages."""
    tests = Path(__file__).parents[1]
    command = [sys.executable, "-m", __name__, "run", "demo", "--out", folder, *arguments]
    environment = os.environ | {"PYTHONPATH": f"{tests}{os.pathsep}{tests.parent}"}
    return subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True)


if __name__ == "__main__":
    from support import quick_stages

    from supertok_rl.cli.app import main

    runner.plan, runner.describe_outcome = quick_stages.plan, lambda job: ""
    main()
