"""Which stages a change redoes."""

import shutil

import pytest
from support.tiny import build_tiny_model

from supertok_rl.hosts.verl.recipe import load_recipe
from supertok_rl.pipeline.folder import RunFolder
from supertok_rl.pipeline.runner import make_job, stage_key
from supertok_rl.pipeline.stages import plan

FROM_TRAINING = {"train", "eval-after", "report"}
FROM_SFT = FROM_TRAINING | {"sft", "gate", "eval-sft"}
FROM_MINING = FROM_SFT | {"mine", "extend"}


def mark_finished(path, recipe, overrides=()):
    folder = RunFolder(path)
    for stage in plan(make_job(load_recipe(recipe, overrides), path)):
        folder.begin(stage.name, stage_key(stage, folder), stage.output, overwrite=False).finished = True
        (path / stage.output).parent.mkdir(exist_ok=True)
        (path / stage.output).touch()
    folder.save()


def to_redo(supertok, recipe, path, *overrides):
    result = supertok("run", recipe, "--out", path, "--dry-run", *overrides)
    assert result.code == 0, result.err
    return {line.split()[0] for line in result.out.splitlines() if line.split()[1] == "run"}


@pytest.fixture(scope="module")
def finished_demo(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo")
    mark_finished(path, "demo")
    return path


@pytest.mark.parametrize(
    ("change", "redone"),
    [
        ("supertok.mining.workers=1", set()),
        ("actor_rollout_ref.actor.ppo_max_token_len_per_gpu=999", set()),
        ("supertok.gate.max_excess=0.5", {"gate", "report"}),
        ("supertok.run.eval_samples=1", {"eval-before", "eval-sft", "eval-after", "report"}),
        ("supertok.reward.confusion=0", FROM_TRAINING),
        ("supertok.stopping.threshold=0.9", FROM_TRAINING),
        ("actor_rollout_ref.actor.optim.lr=0.1", FROM_TRAINING),
        ("supertok.sft.steps=7", FROM_SFT | {"control"}),
        ("supertok.mining.size=7", FROM_MINING),
    ],
)
def test_a_changed_setting_redoes_only_what_it_touches(finished_demo, supertok, change, redone):
    assert to_redo(supertok, "demo", finished_demo, change) == redone


def test_input_files_count_by_their_contents(tmp_path, supertok, repo):
    traces = shutil.copy(repo / "examples" / "synthetic_traces.jsonl", tmp_path / "traces.jsonl")
    problems = repo / "examples" / "synthetic_problems.jsonl"
    inputs = [
        f"actor_rollout_ref.model.path={build_tiny_model(tmp_path / 'model')}",
        *(f"data.train_files={problems}", f"data.val_files={problems}", f"supertok.run.traces=[{traces}]"),
        *("data.train_batch_size=4", "actor_rollout_ref.actor.ppo_mini_batch_size=4", "data.max_response_length=64"),
        "data.max_prompt_length=128",
    ]
    run = tmp_path / "run"
    mark_finished(run, "grpo", inputs)
    traces.touch()
    assert to_redo(supertok, "grpo", run, *inputs) == set()
    traces.write_text(traces.read_text() + '{"response": "One more."}\n')
    assert to_redo(supertok, "grpo", run, *inputs) == FROM_MINING | {"control"}


def test_a_deleted_output_is_made_again_with_all_that_follows(tmp_path, supertok):
    mark_finished(tmp_path, "demo")
    (tmp_path / "sft").unlink()
    assert to_redo(supertok, "demo", tmp_path) == FROM_SFT


def test_a_dry_run_writes_nothing(tmp_path, supertok):
    assert len(to_redo(supertok, "demo", tmp_path / "new")) == 12
    assert not (tmp_path / "new").exists()
