"""Time from nothing to a score: the `score` verb as a whole process, and a fresh Ray worker."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import ray
from data import DATA

from supertok_rl import read_traces
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.runs.local_ray import local_ray

TOKENIZER = str(DATA / "tokenizers" / "qwen3")


def clock():
    """Wall seconds, and CPU seconds of this process and its finished children."""
    return np.array([time.perf_counter(), sum(os.times()[:4])])


def cells(seconds):
    return " | ".join(f"{value:.2f} s" for value in seconds)


def time_verb(name, traces):
    """Their labels are dropped, so that the grader works. The first run also fills numba's cache."""
    with TemporaryDirectory() as folder:
        path = Path(folder) / "traces.jsonl"
        write_jsonl(path, (replace(trace, correct=None).to_row() for trace in traces))
        seconds = []
        for _ in range(3):
            started = clock()
            command = [sys.executable, "-m", "supertok_rl", "score", path, "--tokenizer", TOKENIZER]
            subprocess.run(command, check=True, capture_output=True)
            seconds.append(clock() - started)
    print(f"| `supertok score`, {name} | {cells(np.min(seconds, axis=0))} |")


@ray.remote
class Scorer:
    def start(self):
        started = clock()
        from supertok_rl import Reward

        reward = Reward(TOKENIZER)
        reward([1, 2, 3], correct=True)
        ready = clock()
        assert reward.grader(r"\boxed{\sum_{k=1}^{3} k}", "6").correct
        return ready - started


def main():
    traces = list(islice(read_traces(DATA / "traces" / "qwq-32b-math.jsonl.gz"), 10))
    print("| what | wall time | CPU time |\n|---|---|---|")
    time_verb("ten traces with plain answers", traces)
    time_verb("ten traces that need math-verify", [replace(trace, ground_truth=r"\int_0^1 x dx") for trace in traces])
    with local_ray(num_cpus=1):
        first_score = ray.get(Scorer.remote().start.remote())
    print(f"| a fresh Ray actor: import, build and first score | {cells(first_score)} |")


if __name__ == "__main__":
    main()
