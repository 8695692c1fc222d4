"""Each example runs as a script, with a tiny model in place of the one that it would download."""

import runpy
import sys

import pytest

from supertok_rl.grading.grader import correctness
from supertok_rl.traces.loading import read_traces


@pytest.fixture
def run(repo, policy, monkeypatch, capsys, tmp_path):
    def run_example(name, argument=policy):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, str(argument)])
        runpy.run_path(str(repo / "examples" / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run_example


def test_every_example_is_tested_and_listed(repo):
    listing = (repo / "examples" / "README.md").read_text()
    for file in (repo / "examples").glob("*.py"):
        assert f"test_{file.stem}" in globals()
        assert file.name in listing


def test_make_synthetic_data(run, repo, tmp_path):
    run("make_synthetic_data", tmp_path)
    for name in ("synthetic_traces.jsonl", "synthetic_problems.jsonl"):
        assert (tmp_path / name).read_bytes() == (repo / "examples" / name).read_bytes()
    file = tmp_path / "synthetic_traces.jsonl"
    unlabelled = read_traces(file, config={"traces": {"columns": {"correct": "ignore"}}})
    assert correctness(unlabelled) == [trace.correct for trace in read_traces(file)]


def test_score_group(run):
    advantage = {line.split()[0]: float(line.split()[-1]) for line in run("score_group").splitlines()[1:]}
    assert advantage["direct"] > advantage["recovers"] > advantage["circles"] > 0 > advantage["wrong"]


def test_own_verifier(run):
    assert [line.split()[2] for line in run("own_verifier").splitlines()] == ["1,", "1,", "0,"]


def test_stop_early(run):
    output = run("stop_early")
    assert "(wrong): stop at token" in output
    assert "(correct)" not in output


def test_mine_supertokens(run):
    words = run("mine_supertokens").splitlines()[-1].split()
    assert int(words[0]) > int(words[3])
    assert words[-1] == "True"


def test_trl_grpo(run):
    assert run("trl_grpo").count("'supertok/steps'") == 2


def test_make_easy_sums(run, repo, supertok):
    run("make_easy_sums")
    traces = f"supertok.run.traces=[{repo / 'examples' / 'synthetic_traces.jsonl'}]"
    result = supertok("run", repo / "examples" / "smollm2_cpu.yaml", traces, "--dry-run", "supertok.train.device=cpu")
    assert (result.code, result.err, result.out.split()[0]) == (0, "", "mine")
