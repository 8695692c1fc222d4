"""Whether a policy with supertokens is as accurate as its base model, and how much time it saves on vLLM.

    PYTHONPATH=tests OMP_NUM_THREADS=1 python benchmarks/word_problems.py POLICY FOLDER

POLICY is the arm `ours` of initial_policy.py. SmolLM2-135M seldom boxes an answer, so the last number of a finished
response is graded. The split `pilot` set the problems' difficulty, and `dev` is for tuning.
"""

import argparse
import os
import re
import subprocess
from pathlib import Path

import numpy as np
from generated_problems import SPLITS, word_problems
from initial_policy import MODEL
from support.engine import on_vllm, seconds_computing, supertok_command, tokens_computed

from supertok_rl import read_traces
from supertok_rl.analysis.stats import paired
from supertok_rl.analysis.wording import points, signed_share, with_bounds
from supertok_rl.runs.atomic import write_jsonl

_NUMBER = re.compile(r"\d+(?:\.\d+)?")


def sample(model, folder, name):
    """Each problem's grade and steps, in one order."""
    out, meter = folder / f"{name}.jsonl", folder / f"{name}.meter"
    if not out.exists():
        meter.unlink(missing_ok=True)
        sets = [
            f"--set=generate.{one}" for one in ("engine=vllm", "samples=1", "max_tokens=128", "max_prompt_tokens=96")
        ]
        command = supertok_command(
            "generate", "--problems", folder / "problems.jsonl", "--model", model, "--out", out, *sets
        )
        began = sum(os.times()[2:4])
        subprocess.run(command, env=on_vllm(VLLM_ON_CPU_CACHE_MIB="2048", VLLM_ON_CPU_METER=str(meter)), check=True)
        print(f"{name}: the command took {sum(os.times()[2:4]) - began:.0f} CPU seconds, with its start-up")
    traces = sorted(read_traces(out), key=lambda trace: trace.problem_id)
    lasts = [float((_NUMBER.findall(trace.response) or ["nan"])[-1]) for trace in traces]
    right = np.array(
        [not one.truncated and last == float(one.ground_truth) for one, last in zip(traces, lasts, strict=True)]
    )
    steps = np.array([len(trace.token_ids) for trace in traces])
    print(
        f"{name}: {right.mean():.1%} right in {steps.mean():.1f} steps; {sum(one.truncated for one in traces)} cut off"
    )
    print(f"  vLLM computed {tokens_computed(meter):,} tokens in {seconds_computing(meter):.0f} wall seconds")
    return right[None, :, None].astype(float), steps[None, :, None].astype(float)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("policy")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", choices=SPLITS, default="test")
    arguments = parser.parse_args()
    write_jsonl(arguments.folder / "problems.jsonl", word_problems(arguments.split))
    base_right, base_steps = sample(MODEL, arguments.folder, "base")
    right, steps = sample(arguments.policy, arguments.folder, "policy")
    print("accuracy, points:", with_bounds(paired.accuracy_change(base_right, right).change, points))
    print("steps:", with_bounds(paired.relative_change(base_steps, steps).change, signed_share))


main()
