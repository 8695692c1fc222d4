"""Holds a rehearsal's projection to the full run: SmolLM2-135M through vLLM on the CPU, on easy sums.

PYTHONPATH=tests python benchmarks/rehearsal.py NEW_FOLDER     # on an idle machine
"""

import json
import subprocess
import sys
from pathlib import Path

from support.engine import on_vllm, supertok_command

from supertok_rl.runs.atomic import write_jsonl

RECIPE = [
    "grpo",
    "actor_rollout_ref.model.path=HuggingFaceTB/SmolLM2-135M-Instruct",
    *("data.train_files=sums-train.jsonl", "data.val_files=sums-test.jsonl"),
    *("supertok.generate.max_tokens=96", "supertok.generate.batch_size=32", "supertok.generate.samples=2"),
    *("supertok.run.trace_problems=80", "supertok.run.eval_problems=24", "supertok.run.eval_samples=2"),
    *("supertok.mining.size=24", "supertok.gate.problems=8", "supertok.reward.unfinished=grade"),
    "supertok.gate.max_distance=9",  # the timing needs every stage, whatever so little SFT does to the policy
    "supertok.gate.max_step_growth=9",
    *("supertok.gate.min_entropy=0", "supertok.gate.min_savings=0", "supertok.gate.max_accuracy_drop=1"),
    *("data.max_prompt_length=64", "data.max_response_length=64", "data.train_batch_size=4"),
    *("actor_rollout_ref.actor.ppo_mini_batch_size=2", "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=640"),
    *("actor_rollout_ref.rollout.n=4", "actor_rollout_ref.model.enable_gradient_checkpointing=false"),
    *(
        "trainer.total_training_steps=12",
        "trainer.save_freq=6",
        "trainer.val_before_train=false",
        "trainer.test_freq=-1",
    ),
]


def main(folder):
    folder.mkdir()
    sums = [{"problem": f"What is {a} + {b}?", "answer": a + b} for a in range(1, 12) for b in range(1, 12)]
    write_jsonl(folder / "sums-test.jsonl", sums[::5])
    write_jsonl(folder / "sums-train.jsonl", [row for index, row in enumerate(sums) if index % 5])
    for options in (["--rehearse"], []):
        command = supertok_command("run", *RECIPE, "--out", "run", *options)
        subprocess.run(command, cwd=folder, env=on_vllm(VLLM_ON_CPU_CACHE_MIB="1024"), check=True)
    projected = json.loads((folder / "run/rehearsal/projection.json").read_text())
    rehearsed, full = (
        json.loads((folder / run / "run.json").read_text())["stages"] for run in ("run/rehearsal", "run")
    )
    rows = [
        (name, rehearsed[name]["seconds"], projected["stages"][name]["seconds"], full[name]["seconds"]) for name in full
    ]
    rows.append(("all", *(sum(row[column] for row in rows) for column in (1, 2, 3))))
    print("stage         rehearsal  projected   full run  ratio")
    for name, small, expected, took in rows:
        print(f"{name:<12} {small:>8.0f} s {expected:>8.0f} s {took:>8.0f} s  {expected / took:.2f}")
    files = {
        file.stat().st_ino: file
        for file in (folder / "run").rglob("*")
        if "rehearsal" not in file.parts[len(folder.parts) :]
    }
    used = sum(file.stat().st_size for file in files.values())
    print(f"disk: {projected['bytes'] / 1e9:.2f} GB projected, {used / 1e9:.2f} GB used")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
