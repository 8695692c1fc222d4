"""`run --rehearse`, on the transformers engine. benchmarks/rehearsal.py holds its projection to a full run on vLLM."""

import json
import os
import subprocess
from types import SimpleNamespace

import pytest
from support.engine import supertok_command
from support.miniatures import build_miniature
from support.verl_host import write_problems

from supertok_rl import read_traces
from supertok_rl.analysis.run_folder import read_metrics
from supertok_rl.hosts.verl.recipe import load_recipe
from supertok_rl.pipeline.folder import RunFolder
from supertok_rl.pipeline.projection import Projection
from supertok_rl.pipeline.rehearsal import rehearsal_of
from supertok_rl.pipeline.runner import make_job

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]


@pytest.fixture(scope="module")
def rehearsed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rehearsal")
    overrides = [
        f"actor_rollout_ref.model.path={build_miniature('qwen3', folder / 'model', trained=True)}",
        f"data.train_files={write_problems(folder / 'train.jsonl', 40)}",
        f"data.val_files={write_problems(folder / 'test.jsonl', 10)}",
        *("supertok.generate.max_tokens=300", "supertok.generate.batch_size=8", "data.max_response_length=200"),
        *("data.train_batch_size=8", "actor_rollout_ref.actor.ppo_mini_batch_size=2", "supertok.mining.size=8"),
        *("algorithm.filter_groups.enable=true", "algorithm.filter_groups.metric=score"),
    ]
    command = supertok_command("run", "qwen3_8b", "--rehearse", "--out", folder / "run", *overrides)
    result = subprocess.run(command, env=os.environ | {"RAY_ADDRESS": "local"}, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-6000:]
    return SimpleNamespace(out=folder / "run", small=folder / "run/rehearsal", overrides=overrides, said=result.stdout)


def projection(rehearsed, *changes):
    job = make_job(load_recipe("qwen3_8b", [*rehearsed.overrides, *changes]), rehearsed.out)
    return Projection(job, rehearsal_of(job)[0], RunFolder(rehearsed.small).attempts)


def test_every_stage_runs_small_and_both_trainings_at_full_length(rehearsed):
    attempts = RunFolder(rehearsed.small).attempts
    assert len(attempts) == 11 and all(attempt.finished for attempt in attempts.values())
    traces = list(read_traces(rehearsed.small / "traces.jsonl"))
    assert len(traces) == 16 * 4 and sum(len(trace.token_ids) for trace in traces) < 150 * len(traces)
    for stage in ("sft", "control"):
        record = json.loads((rehearsed.small / stage / "sft.json").read_text())
        assert record["steps"] == 2 * (stage == "sft")  # a control that is its own teacher does not train
        assert record["traces"]["base_tokens"] > 2 * 300
    assert [step["response_length/min"] for step in read_metrics(rehearsed.small).values()] == [200, 200]


def test_it_ends_with_hours_gpu_hours_and_disk(rehearsed):
    figures = json.loads((rehearsed.small / "projection.json").read_text())
    assert f"{figures['hours']:.2f} hours, 0.0 GPU hours" in rehearsed.said and "GB of disk" in rehearsed.said
    exported = (rehearsed.small / "train/model/model.safetensors").stat().st_size
    assert figures["stages"]["train"]["bytes"] == pytest.approx(2 * 4 * exported, rel=0.05)
    assert figures["stages"]["sft"]["bytes"] == pytest.approx(exported, rel=0.05)


@pytest.mark.parametrize(
    ("stage", "setting", "base"),
    [
        ("train", "trainer.total_training_steps", 100),
        ("sft", "supertok.sft.epochs", 1),
        ("traces", "supertok.generate.samples", 4),
        ("eval-after", "supertok.run.eval_samples", 8),
        ("extend", "supertok.extend.contexts", 5),
    ],
)
def test_a_stages_time_grows_in_step_with_its_work(rehearsed, stage, setting, base):
    one, two, three = (projection(rehearsed, f"{setting}={base * times}").seconds(stage) for times in (1, 2, 3))
    assert 0 < one < two and three - two == pytest.approx(two - one)


def test_the_full_run_takes_the_same_folder_and_none_of_its_results(rehearsed, supertok):
    listed = supertok("run", "qwen3_8b", "--dry-run", "--out", rehearsed.out, *rehearsed.overrides)
    assert listed.code == 0 and [line.split()[1] for line in listed.out.splitlines()] == ["run"] * 11
    assert not (rehearsed.small / "train/checkpoints").exists()
