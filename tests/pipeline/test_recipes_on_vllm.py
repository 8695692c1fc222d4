"""The shipped GPU recipes, with only the model and the sizes changed, through every stage on the real vLLM engine."""

import json
import subprocess

import pytest
from support.engine import on_vllm, supertok_command
from support.miniatures import build_miniature
from support.verl_host import write_problems

from supertok_rl import read_traces
from supertok_rl.analysis.run_folder import read_metrics
from supertok_rl.vocab.tokenizer import load_tokenizer

SIZES = [
    *("supertok.generate.max_tokens=128", "supertok.generate.samples=2", "supertok.run.eval_samples=2"),
    *("supertok.mining.size=6", "supertok.extend.head_tokens=3000", "supertok.sft.steps=10"),
    *("data.train_batch_size=4", "actor_rollout_ref.actor.ppo_mini_batch_size=4", "trainer.total_training_steps=2"),
    *("data.max_prompt_length=64", "data.max_response_length=48"),
]
# This miniature takes longer to tell supertokens that end alike apart, and then needs less room.
FOR_QWEN3_5 = ["supertok.sft.steps=60", "supertok.sft.learning_rate=3e-3", "data.max_response_length=24"]
exhaustive = pytest.mark.exhaustive


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "family"),
    [
        ("r1_distill_1_5b", "r1-qwen"),
        pytest.param("r1_distill_1_5b", "r1-llama", marks=exhaustive),
        pytest.param("qwen3_8b", "qwen3", marks=exhaustive),
        pytest.param("qwen3_8b", "qwen3.5", marks=exhaustive),
    ],
)
def test_a_recipe_runs_every_stage(recipe, family, tmp_path):
    model, out = build_miniature(family, tmp_path / "model", trained=True), tmp_path / "run"
    train, test = write_problems(tmp_path / "train.jsonl", 40), write_problems(tmp_path / "test.jsonl", 8)
    inputs = [f"actor_rollout_ref.model.path={model}", f"data.train_files={train}", f"data.val_files={test}"]
    command = supertok_command(
        "run", recipe, "--out", out, *inputs, *SIZES, *(FOR_QWEN3_5 if family == "qwen3.5" else ())
    )
    result = subprocess.run(command, env=on_vllm(), capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr[-6000:]

    stages = json.loads((out / "run.json").read_text())["stages"]
    assert len(stages) == 11 and all(stage["finished"] for stage in stages.values())
    # The traces, the gate's three sets of samples, and three evaluations.
    assert result.stderr.count("Initializing a V1 LLM engine") == 7
    log = (out / "train" / "verl.log").read_text()
    assert "StoppingServer" in log and "AgentLoopWorker" in log

    steps = read_metrics(out)
    assert steps[0]["val-aux/problems/stopped/mean@1"] == 0
    for step in (steps[1], steps[2]):
        assert 0 < step["supertok/acc"] < 1 and step["supertok/lost"] == 0
        assert step["training/rollout_probs_diff_mean"] < 1e-3  # so the weights reached vLLM, and the prompts agree
    assert steps[1]["supertok/stopped"] + steps[2]["supertok/stopped"] > 0

    after, table = list(read_traces(out / "eval" / "after.jsonl")), load_tokenizer(out / "train" / "model").supertokens
    assert any(trace.correct for trace in after) and any(max(trace.token_ids) >= table.first_id for trace in after)
