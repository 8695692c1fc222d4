"""Makes 6e2f831.tar.xz: what that release stored, from really running it on a tiny model.

    mkdir /tmp/release && git archive 6e2f831 | tar -x -C /tmp/release
    PYTHONPATH=/tmp/release:/tmp/release/tests python tests/stored/make.py

The archive holds a finished run, the journal of a killed `generate`, the checkpoint of a killed `sft`, and a
calibration. verl's log and its optimiser's state are left out.
"""

import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from support.tiny import build_tiny_model

import supertok_rl
from supertok_rl.policy import checkpoints
from supertok_rl.policy.sft import sft
from supertok_rl.sampling import generate as sampling
from supertok_rl.traces.problems import read_problems

ARCHIVE = Path(__file__).resolve().with_name("6e2f831.tar.xz")
PLACE = Path("/tmp/supertok-stored")  # a journal's name depended on the model's path and times
EXAMPLES = Path(supertok_rl.__file__).parents[1] / "examples"

RECIPE = """\
defaults: [grpo, _self_]
supertok:
  run: {trace_problems: 12, eval_problems: 2, eval_samples: 2}
  generate: {samples: 2, max_tokens: 48, temperature: 0.1, early_stop: true, engine: transformers}
  mining: {size: 4, min_count: 2, bits_budget: null}
  extend: {contexts: 1, head_tokens: 200}
  sft: {steps: 2, held_out: 0.3}
  gate: {samples: 0, max_excess: 1000, max_rate_error: 1.0e+9, max_leak: 1}
  reward: {verifier: "verifier.py:check"}
  train: {device: cpu}
data: {train_files: problems.jsonl, val_files: problems.jsonl, train_batch_size: 2, max_prompt_length: 128, max_response_length: 16}
actor_rollout_ref:
  model: {path: model}
  actor: {ppo_mini_batch_size: 2}
  rollout: {n: 2}
trainer: {total_training_steps: 1, val_before_train: false, test_freq: -1}
"""  # noqa: E501


def supertok(*arguments):
    subprocess.run([sys.executable, "-m", "supertok_rl", *arguments], check=True)


def kill_generate():
    def three_responses(*arguments, sample=sampling._sample):
        yield from islice(sample(*arguments), 3)
        raise KeyboardInterrupt

    sampling._sample = three_responses
    with suppress(KeyboardInterrupt):
        sampling.generate("model", read_problems("problems.jsonl")[:2], "samples.jsonl", "run/config.yaml")


def kill_sft():
    def commit_and_die(self, step, commit=checkpoints.Checkpoints.commit):
        commit(self, step)
        raise KeyboardInterrupt

    checkpoints.Checkpoints.commit = commit_and_die
    with suppress(KeyboardInterrupt):
        sft("run/traces.jsonl", "run/extended", "taught", {"sft": {"steps": 2, "save_steps": 1}})


def is_needed(member):
    bulky = member.name.endswith("verl.log") or "_world_size_" in member.name
    member.uname = member.gname = ""
    return None if bulky or "__pycache__" in member.name else member


if __name__ == "__main__":
    PLACE.mkdir(exist_ok=True)
    os.chdir(PLACE)
    for file in build_tiny_model("model", vocab_size=300, hidden_size=16, tied=True, opens_thinking=True).iterdir():
        os.utime(file, (10**9, 10**9))
    shutil.copy(EXAMPLES / "synthetic_problems.jsonl", "problems.jsonl")
    Path("verifier.py").write_text("def check(answer, ground_truth):\n    return False\n")
    Path("recipe.yaml").write_text(RECIPE)
    supertok("run", "recipe.yaml", "--out", "run", "supertok.extend.depth=0.5")
    traces = str(EXAMPLES / "synthetic_traces.jsonl")
    supertok("calibrate", traces, "--tokenizer", "model", "--out", "calibration.yaml", "--false-stop", "0.1")
    kill_generate()
    kill_sft()
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=is_needed)
