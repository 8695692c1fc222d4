"""The closed-loop study: our rewards and our peers' train the demo's synthetic policy through real verl.

    supertok run demo --until gate
    python benchmarks/closed_loop runs/demo runs/closed-loop

Each arm tries the values of its knob on the dev problems with one seed. It keeps the value with the fewest steps among
those within 2 points of its best accuracy, and then trains three other seeds, which are measured on the test problems.
Our arms are also run at the value that they did not keep, so that each term can be judged at an equal weight.
Finished runs are kept, so the command resumes.
"""

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from arms import ARMS
from results import Outcome, plot, table

from supertok_rl.hosts.verl.recipe import RECIPES
from supertok_rl.progress import say

TUNING_SEED, SEEDS = 100, (1, 2, 3)
ACCURACY_SLACK = 0.02


def supertok(*arguments, log):
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a") as file:
        command = [sys.executable, "-m", "supertok_rl", *map(str, arguments)]
        done = subprocess.run(command, stdout=file, stderr=file, env=os.environ | {"OMP_NUM_THREADS": "1"})
    if done.returncode:
        sys.exit(f"A run failed; see {log}")


def sample(model, problems, seed, out):
    """With the whole budget and no early stopping, so that only the policy is measured."""
    if not out.exists():
        options = ["--config", RECIPES / "demo.yaml", "--set", f"seed={seed}", "--samples", 2]
        supertok(
            "generate", "--model", model, "--problems", problems, "--out", out, *options, log=out.with_suffix(".log")
        )
    return out


def train_and_sample(demo, study, arm, value, seed, split):
    folder = study / f"{arm.name}-{value}-seed{seed}"
    if not (folder / "model").exists():
        inputs = [f"actor_rollout_ref.model.path={demo / arm.start}", f"data.train_files={demo}/testbed/train.jsonl"]
        overrides = [*inputs, *arm.overrides, arm.knob.format(value), f"supertok.seed={seed}"]
        supertok("train", "demo", *overrides, "--out", folder, log=folder / "train.log")
    samples = sample(folder / "model", demo / "testbed" / f"{split}.jsonl", seed, folder / f"{split}.jsonl")
    say(f"{folder.name} on {split}: {Outcome.of([samples])}")
    return samples


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demo", type=Path)
    parser.add_argument("study", type=Path)
    parser.add_argument("--jobs", type=int, default=2, help="runs at a time, each on one thread")
    arguments = parser.parse_args()
    demo, study = arguments.demo.resolve(), arguments.study.resolve()

    with ThreadPoolExecutor(arguments.jobs) as pool:

        def start(arm, value, seed, split):
            return pool.submit(train_and_sample, demo, study, arm, value, seed, split)

        trials = {arm: {value: start(arm, value, TUNING_SEED, "dev") for value in arm.values} for arm in ARMS}
        chosen, finals = {}, {}
        for arm in ARMS:
            tried = {value: Outcome.of([trial.result()]) for value, trial in trials[arm].items()}
            enough = max(outcome.accuracy.mean() for outcome in tried.values()) - ACCURACY_SLACK
            steps = {
                value: outcome.steps.mean() for value, outcome in tried.items() if outcome.accuracy.mean() >= enough
            }
            chosen[arm] = min(steps, key=steps.get)
            for value in [chosen[arm]] if arm.is_peer else arm.values:
                finals[arm, value] = [start(arm, value, seed, "test") for seed in SEEDS]
        outcomes = {key: Outcome.of([run.result() for run in runs]) for key, runs in finals.items()}

    untrained = Outcome.of([sample(demo / "control", demo / "testbed" / "test.jsonl", 0, study / "start.jsonl")])
    print(table(untrained, outcomes, chosen))
    plot(untrained, {arm: outcomes[arm, value] for arm, value in chosen.items()}, study / "closed-loop.png")


main()
