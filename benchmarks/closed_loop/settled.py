"""Whether the settled exit should be on in training: the same runs through real verl, with it and without.

    OMP_NUM_THREADS=1 python benchmarks/closed_loop/settled.py runs/settled

Every arm uses our agent loop and stops loops. The trained policies are measured on the test problems with no detector.
The exit earns its place if they are no longer and no less accurate. Finished runs are kept, so the command resumes.
"""

import argparse
from pathlib import Path

import numpy as np
import orjson
import probed_parcels
from arms import Arm
from results import Outcome
from study import SEEDS, Study
from warm import WarmVerl

from supertok_rl import read_problems, read_traces
from supertok_rl.analysis.stats import paired
from supertok_rl.analysis.wording import points, signed_share, with_bounds
from supertok_rl.hosts.verl.names import AGENT_LOOP
from supertok_rl.pipeline.demo.testbed import build_testbed
from supertok_rl.progress import say
from supertok_rl.sampling.generate import generate
from supertok_rl.stopping.calibration import calibrate

_TESTBED_STEPS = 2500
_HARM = 0.02  # under a bound of 1%, the exit closes too few of these traces to show what it does
_RECORDING = {"samples": 2, "max_tokens": 224, "temperature": 1, "top_p": 1, "engine": "transformers", "probes": True}
_COMMON = (
    f"actor_rollout_ref.rollout.agent.default_agent_loop={AGENT_LOOP}",
    "supertok.reward.shaping_weight=5",  # what the race kept for this task
    "supertok.stopping.chunk_tokens=16",  # so the thinking runs on past a stop about as far as on a streaming engine
)
_THRESHOLD = "supertok.stopping.probe_threshold={}"
_ON, _OFF = (f"supertok.stopping.settled_in_training={on}" for on in ("true", "false"))
ARMS = (
    Arm("off", "exit off", _THRESHOLD, (), (*_COMMON, _OFF)),
    Arm("on", "exit on", _THRESHOLD, (), (*_COMMON, _ON)),
    # This drops the charge for being stopped, and with it those for cycles and loops.
    Arm("uncharged", "exit on, reward.confusion=0", _THRESHOLD, (), (*_COMMON, _ON, "supertok.reward.confusion=0")),
)


def calibrated_threshold(testbed, out):
    """As a user would find it, from the start's recorded probes on the dev problems."""
    if not out.exists():
        generate(testbed / "model", list(read_problems(testbed / "dev.jsonl")), out, {"generate": _RECORDING})
    calibration = calibrate(read_traces(out), testbed / "model", {"stopping": {"false_stop": _HARM}})
    say(" ".join(calibration.summary()))
    return calibration.probe_threshold


def rows_of(file):
    return map(orjson.loads, file.read_bytes().splitlines())


def in_training(files):
    """Tokens sampled for a rollout, and the share that the exit closed: at the first step, overall and at the last."""
    logs = [[row["data"] for row in rows_of(file.with_name("metrics.jsonl"))] for file in files]

    def by_step(name):
        return np.mean([[step[f"supertok/{name}"] for step in log] for log in logs], axis=0)

    kept = by_step("steps") - by_step("stop/forced_tokens")
    sampled = kept + by_step("stop/discarded_tokens") + by_step("stop/probe_tokens")
    closed = by_step("stop/settled")
    return f"{sampled.mean():.1f}", f"{closed[0]:.1%}, {closed.mean():.1%}, {closed[-1]:.1%}"


def table(files_by_arm):
    header = ["arm", "accuracy", "steps", "against off: points", "steps", "re-checks", "says wait", "sampled", "closed"]
    rows, off = [header, ["---"] * len(header)], Outcome.of(files_by_arm[ARMS[0]])
    for arm, files in files_by_arm.items():
        outcome, against = Outcome.of(files), ["", ""]
        if arm is not ARMS[0]:
            against[0] = with_bounds(paired.accuracy_change(off.accuracy, outcome.accuracy).change, points)
            against[1] = with_bounds(paired.relative_change(off.steps, outcome.steps).change, signed_share)
        waits = np.mean(["Wait" in row["response"] for file in files for row in rows_of(file)])
        conduct = f"{outcome.checks['re-checks'].mean():.1%}", f"{waits:.1%}"
        measures = f"{outcome.accuracy.mean():.1%}", f"{outcome.steps.mean():.1f}"
        rows.append([arm.label, *measures, *against, *conduct, *in_training(files)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
    out = parser.parse_args().study.resolve()
    testbed = out / "testbed"
    if not testbed.exists():
        build_testbed(testbed, _TESTBED_STEPS, seed=0, task=probed_parcels)
    threshold = calibrated_threshold(testbed, out / "probes.jsonl")

    with WarmVerl() as verl:
        study = Study("parcels", {"test": verl}, testbed / "model", testbed, out)
        print(table({arm: [study.run(arm, threshold, seed, "test") for seed in SEEDS] for arm in ARMS}))


if __name__ == "__main__":
    main()
