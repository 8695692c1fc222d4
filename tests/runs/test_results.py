"""Never delete or replace what we did not write, or what we are reading."""

import os
from pathlib import Path

import pytest
from support.evaluations import evaluation, save

from supertok_rl.errors import InputError
from supertok_rl.runs.kinds import CALIBRATION, EXTENDED_MODEL, TRAINING, VOCABULARY
from supertok_rl.runs.results import refuse_other_work, remove_result, writing

CALIBRATED = "# Threshold 0.5, from 9 correct traces\n"
RECORD = '{\n  "model": "base",\n  "supertokens": 5\n}'


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_text() for file in folder.rglob("*") if file.is_file()}


@pytest.fixture
def model(tmp_path):
    return fill(tmp_path / "out", {"extend.json": RECORD, "model-00001-of-00002.safetensors": "old"})


def test_an_earlier_result_goes_whole_and_files_saved_meanwhile_stay(model, tmp_path):
    fill(model, {".DS_Store": "finder"})
    with writing(model, EXTENDED_MODEL, overwrite=True) as scratch:
        fill(scratch, {"extend.json": RECORD, "model.safetensors": "new"})
        fill(model, {"notes/today.md": "mine"})
    kept = {".DS_Store": "finder", "notes/today.md": "mine"}
    assert contents(model) == {"extend.json": RECORD, "model.safetensors": "new"} | kept
    assert list(tmp_path.iterdir()) == [model]


@pytest.mark.parametrize("name", ["README.md", "eval/results.json", "adapter_model.safetensors", "sft.json"])
def test_a_result_that_holds_other_work_is_refused(model, name):
    before = contents(fill(model, {name: "mine"}))
    with pytest.raises(InputError, match=f"holds {name}"), writing(model, EXTENDED_MODEL, overwrite=True):
        pass
    assert contents(model) == before


def test_a_name_of_ours_does_not_make_a_file_ours(tmp_path):
    fill(tmp_path, {"supertokens.json": "{}", "summary.json": '{"accuracy": 1}', "settings.yaml": "seed: 1"})
    with pytest.raises(InputError, match="holds settings"), writing(tmp_path, VOCABULARY, overwrite=True):
        pass
    for out in (tmp_path / "settings.yaml", os.devnull):
        with pytest.raises(InputError, match="not an earlier result"), writing(out, CALIBRATION, overwrite=True):
            pass
    (tmp_path / "settings.yaml").unlink()
    with pytest.raises(InputError, match="holds summary"), writing(tmp_path, VOCABULARY, overwrite=True):
        pass


@pytest.mark.parametrize("name", ["a.yaml", "soft", "hard", "*.yaml", "linked/a.yaml", "sub/../a.yaml", "sub"])
def test_an_input_is_known_under_any_name(tmp_path, name):
    out = fill(tmp_path, {"a.yaml": CALIBRATED, "sub/other": ""}) / "a.yaml"
    for link, target in (("soft", out), ("sub/inner", out), ("linked", tmp_path)):
        (tmp_path / link).symlink_to(target)
    os.link(out, tmp_path / "hard")
    with pytest.raises(InputError, match="is an input"), writing(out, CALIBRATION, True, [None, [tmp_path / name]]):
        pass


def test_a_result_may_lie_in_a_folder_that_is_read(model, tmp_path):
    with writing(model, EXTENDED_MODEL, True, [tmp_path, "a/hub-name"]) as scratch:
        fill(scratch, {"extend.json": RECORD})
    assert contents(model) == {"extend.json": RECORD}


@pytest.mark.parametrize("overwrite", [False, True])
def test_of_two_runs_only_one_writes(tmp_path, overwrite):
    out = tmp_path / "a.yaml"
    with writing(out, CALIBRATION, overwrite) as file:
        with pytest.raises(InputError, match="Another run"), writing(out, CALIBRATION, overwrite):
            pass
        file.write_text(CALIBRATED)
    assert contents(tmp_path) == {"a.yaml": CALIBRATED}


@pytest.mark.parametrize("name", ["model.safetensors", "model-00001-of-00002.safetensors"])
def test_a_clash_with_a_file_saved_meanwhile_loses_neither(model, tmp_path, name):
    result = {"extend.json": RECORD, "model.safetensors": "new"}
    with pytest.raises(InputError, match="Someone saved") as error, writing(model, EXTENDED_MODEL, True) as scratch:
        fill(scratch, result)
        before = contents(fill(model, {name: "theirs"}))
    (kept,) = set(tmp_path.iterdir()) - {model}
    assert contents(model) == before and contents(kept) == result and str(kept) in str(error.value)


@pytest.mark.parametrize("failing", range(4))
def test_an_interrupted_write_keeps_the_earlier_result(model, tmp_path, monkeypatch, failing):
    before, rename, calls = contents(tmp_path), Path.rename, iter(range(99))

    def interrupted(source, destination):
        rename(source, destination)
        if next(calls) == failing:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), writing(model, EXTENDED_MODEL, overwrite=True) as scratch:
        fill(scratch, {"extend.json": "new", "model.safetensors": "new"})
        monkeypatch.setattr(Path, "rename", interrupted)
    assert contents(tmp_path) == before


def test_a_link_is_written_through(tmp_path):
    (fill(tmp_path, {"a.yaml": CALIBRATED}) / "link").symlink_to("a.yaml")
    with writing(tmp_path / "link", CALIBRATION, overwrite=True) as file:
        file.write_text("new")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "a.yaml").read_text() == "new"


def test_clearing_a_training_run_spares_other_work(tmp_path):
    step = "checkpoints/global_step_3"
    ours = ["train.json", "model/config.json", f"{step}/data.pt", f"{step}/actor/optim_world_size_8_rank_0.pt"]
    refuse_other_work(fill(tmp_path, dict.fromkeys(ours, "")), TRAINING)
    theirs = {f"{step}/actor/merged/model.safetensors": "mine"}
    with pytest.raises(InputError, match="merged"):
        refuse_other_work(fill(tmp_path, theirs), TRAINING)
    remove_result(tmp_path)
    assert contents(tmp_path) == theirs


def test_compare_replaces_only_its_own_figures(supertok, tmp_path):
    file, out = save(tmp_path / "traces.jsonl", evaluation(2)), tmp_path / "figures.json"
    command, before = ("compare", tmp_path, "--against", file, "--overwrite", "--out"), file.read_bytes()
    assert [supertok(*command, path).code for path in (out, out, file)] == [0, 0, 1]
    assert file.read_bytes() == before
