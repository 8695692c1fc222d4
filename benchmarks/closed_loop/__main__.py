"""The closed-loop study: our reward and its peers train a synthetic policy through real verl, on two tasks.

    supertok run demo --until traces
    OMP_NUM_THREADS=1 python benchmarks/closed_loop runs/demo runs/closed-loop

Finished runs are kept, so the command resumes. Two commands with different `--tasks` can run side by side.
"""

import argparse
from pathlib import Path

import parcels
from arms import arms
from in_process import InProcess
from results import plot, table
from study import Study
from warm import WarmVerl

from supertok_rl.pipeline.demo.testbed import build_testbed
from supertok_rl.policy.sft import sft

TASKS = ("cafe", "parcels")
SPLITS = ("dev", "test")
_PARCEL_STEPS = 2500
_CAFE_START = {
    "objective": "cross_entropy",
    "control": True,
    "mode": "full",
    "steps": 900,
    "batch_size": 16,
    "learning_rate": 3e-3,
}


def start_of(task, demo, out):
    """The starting model and the folder of problems. The café's is the demo's, trained further on its own traces."""
    if task == "cafe":
        if not (out / "start").exists():
            sft(demo / "traces.jsonl", demo / "testbed" / "model", out / "start", {"sft": _CAFE_START})
        return out / "start", demo / "testbed"
    testbed = out / "testbed"
    if not testbed.exists():
        build_testbed(testbed, _PARCEL_STEPS, seed=0, task=parcels)
    return testbed / "model", testbed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demo", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--arms", nargs="+", choices=[arm.name for arm in arms("parcels")], help="unset, all")
    parser.add_argument("--in-process", nargs="+", choices=SPLITS, default=(), help="train these runs without Ray")
    arguments = parser.parse_args()

    results = {}
    with WarmVerl() as verl:
        trainers = {split: InProcess() if split in arguments.in_process else verl for split in SPLITS}
        for task in arguments.tasks:
            out = arguments.study.resolve() / task
            study = Study(task, trainers, *start_of(task, arguments.demo.resolve(), out), out)
            kept = {arm: study.tune(arm) for arm in arms(task) if not arguments.arms or arm.name in arguments.arms}
            results[task] = {arm: study.test(arm, value) for arm, value in kept.items()}
            print(f"\n{task}\n\n{table(results[task], kept)}")
    plot(results, arguments.study / "closed-loop.png")


main()
