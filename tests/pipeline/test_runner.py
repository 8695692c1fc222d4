"""Resuming, interruption and faults, with real processes and stages that take no time."""

import signal
from unittest.mock import patch

import pytest
from support.quick_stages import run_quickly
from support.waiting import is_gone, wait_until


def finish(folder, *arguments):
    process = run_quickly(folder, *arguments)
    return process.communicate()[1], process.returncode


def calls(tmp_path):
    return (tmp_path / "calls").read_text().split()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT], ids=lambda how: how.name)
def test_an_interrupted_run_leaves_no_process_and_resumes(tmp_path, how):
    (tmp_path / "hang-second").touch()
    process = run_quickly(tmp_path / "run")
    wait_until((tmp_path / "pids").exists)
    message, code = finish(tmp_path / "run")
    assert code == 1 and "Another run is writing" in message

    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    wait_until(lambda: all(is_gone(int(pid)) for pid in (tmp_path / "pids").read_text().split()), seconds=20)
    (tmp_path / "hang-second").unlink()
    assert finish(tmp_path / "run")[1] == 0
    assert calls(tmp_path) == ["first", "second", "second"]


def test_a_failed_write_leaves_nothing_that_a_rerun_accepts(tmp_path):
    (tmp_path / "fill-second").touch()
    message, code = finish(tmp_path / "run")
    assert code == 1 and "Stage second failed" in message and "Traceback" not in message
    assert not list((tmp_path / "run").glob("*second*"))
    (tmp_path / "fill-second").unlink()
    assert finish(tmp_path / "run")[1] == 0
    assert (tmp_path / "run" / "second").read_text().strip() == "seed 0"


def test_an_outdated_result_is_set_aside_unless_overwritten(tmp_path):
    folder = tmp_path / "run"
    for arguments in ([], [], ["--set", "seed=1"], ["--set", "seed=2", "--overwrite"]):
        assert finish(folder, *arguments)[1] == 0
    assert calls(tmp_path) == ["first", "second", "second", "second"]
    assert (folder / "second").read_text().strip() == "seed 2"
    assert [old.read_text().strip() for old in (folder / "superseded").iterdir()] == ["seed 0"]


def test_a_folder_of_other_work_is_refused_untouched(tmp_path, supertok):
    (tmp_path / "sft").write_text("mine")
    result = supertok("run", "demo", "--out", tmp_path, "--overwrite")
    assert result.code == 1 and "is not a run" in result.err
    assert [entry.name for entry in tmp_path.iterdir()] == ["sft"]


def test_a_run_does_not_replace_the_config_that_it_is_given(tmp_path, supertok):
    assert finish(tmp_path / "run")[1] == 0
    record = tmp_path / "run" / "config.yaml"
    record.write_text(edited := f"# my notes\n{record.read_text()}")
    for arguments in ([record], ["demo", "--config", record]):
        result = supertok("run", *arguments, "--out", tmp_path / "run", "--set", "seed=3")
        assert result.code == 1 and "Copy it elsewhere" in result.err and record.read_text() == edited
    command = ["run", record, "--out", tmp_path / "run", "--until", "testbed"]
    with patch("supertok_rl.pipeline.runner.run_apart", return_value=(0, {})):
        assert supertok(*command).code == 0 and record.read_text() == edited
