"""Graders and verifiers that hang, die, raise or outlive their parent."""

import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
from support.waiting import is_gone, wait_until

from supertok_rl import Reward
from supertok_rl.errors import ConfigError
from supertok_rl.grading.grader import Grader, Verdict

VERIFIERS = """
import os, pathlib

def usual(data_source, solution_str, ground_truth, extra_info=None, bonus=0):
    print("noise")
    return {"score": bonus + ((data_source, solution_str, ground_truth, extra_info) == ("set", "a", "b", {"n": 1}))}

def moody(answer, gold):
    if answer == "hang":
        pathlib.Path(gold).write_text(str(os.getpid()))
        7**7**7**7
    if answer == "die":
        os._exit(1)
    if answer == "raise":
        raise KeyError(gold)
    if answer == "offline":
        raise RuntimeError("no judge") from ConnectionRefusedError()
    return None if answer == "abstain" else answer == gold
"""


@pytest.fixture
def verifiers(tmp_path):
    (tmp_path / "checks.py").write_text(VERIFIERS)
    return tmp_path / "checks.py"


def test_a_power_tower_is_a_wrong_answer(reward):
    hasty = Reward(reward.tokenizer, config={"reward": {"grader_timeout": 1}})
    tower = hasty(r"\boxed{7^{7^{7^{7^{7^{7}}}}}}", "1")
    assert (tower.score, tower.grader_timeout, tower.grader_error) == (0, 1, 1)
    assert tower.as_dict().keys() == reward("1", "1").as_dict().keys()
    right, wrong = reward(r"\boxed{\sum_{k=1}^{1} k}", "1"), reward("2", "1")
    advantages = reward.advantages([right, wrong, tower])
    assert advantages[0] > 0 > advantages[1] == advantages[2]


def test_a_broken_parser_never_reads_as_a_wrong_answer(tmp_path, monkeypatch, caplog):
    (tmp_path / "math_verify.py").write_text("def verify(*_, **__):\n    raise AttributeError('FUNC_GAMMA')\n")
    monkeypatch.syspath_prepend(tmp_path)
    grader = Grader({"reward": {"grader_workers": 77}})  # a pool of its own
    assert grader(r"\boxed{\sum_{k=1}^{4} k}", "10") == Verdict(None, "error") and "FUNC_GAMMA" in caplog.text
    with pytest.raises(ConfigError, match="FUNC_GAMMA"):
        grader.start()


def test_a_verifier_that_hangs_dies_or_raises_costs_one_sample_each(reward, verifiers, tmp_path, caplog):
    settings = {"verifier": f"{verifiers}:moody", "verifier_timeout": 2}
    moody, pid = Reward(reward.tokenizer, config={"reward": settings}), tmp_path / "pid"
    scores = moody.score_many(["hang", "x", "die", "x", "raise", "y"], [str(pid), *"xxxxx"])
    assert [score.grader_error for score in scores] == [1, 0, 1, 0, 1, 0]
    assert [score.acc for score in scores] == [0, 1, 0, 1, 0, 0]
    assert sum(score.grader_timeout for score in scores) == 1
    assert is_gone(int(pid.read_text()))
    assert "no result in 2 s" in caplog.text


def test_only_faults_that_the_response_cannot_cause_leave_it_out(reward, verifiers):
    moody = Reward(reward.tokenizer, config={"reward": {"verifier": f"{verifiers}:moody"}})
    scores = moody.score_many(["die", "raise", "offline", "abstain"], "x")
    assert [(score.bad_answer, score.left_out) for score in scores] == [(1, False)] * 2 + [(0, True)] * 2


def test_a_verifier_gets_the_hosts_arguments_and_stays_off_stdout(verifiers, monkeypatch, capfd):
    monkeypatch.chdir(verifiers.parent)
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    grader = Grader(verifier="checks:usual")
    monkeypatch.chdir("/")
    assert pickle.loads(pickle.dumps(grader))("a", "b", data_source="set", extra_info={"n": 1}).correct
    assert not grader("a", "c").correct
    assert Grader(verifier=grader.verifier, verifier_kwargs={"bonus": 1})("a", "c").correct
    printed = capfd.readouterr()
    assert "noise" in printed.err
    assert not printed.out


def test_a_function_runs_here_with_a_deadline():
    async def later(answer, ground_truth):
        return answer == ground_truth

    release, config = threading.Event(), {"reward": {"verifier_timeout": 0.05}}
    assert Grader(verifier=later)("<think>a</think>b", "b").correct
    assert Grader(verifier=lambda **given: given["solution_str"] == "a")("a", None).correct
    assert Grader(config, lambda text, gold: release.wait())("a", "a") == Verdict(False, "timeout")
    release.set()


@pytest.mark.parametrize(
    ("result", "correct"),
    [
        *(
            (result, True)
            for result in (True, np.True_, 1, 2.5, {"score": -1, "acc": True}, {"reward": 1}, (1.0, "why"))
        ),
        *((result, False) for result in (False, 0, -1.0, 0.9, {"score": 1, "acc": 0})),
        *((result, None) for result in (float("nan"), "yes", {"pred": 1}, [])),
    ],
)
def test_results_are_mapped_by_one_rule(reward, result, correct):
    assert Grader(verifier=lambda text, gold: result)("a", "a").correct is correct
    score = reward("a", correct=result)
    assert (score.acc, score.grader_error) == (correct is True, correct is None)


def test_the_pass_mark_is_a_setting():
    assert Grader({"reward": {"pass_mark": 0.9}}).given(np.float32(0.9)).correct


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nowhere.py:f", "no file"),
        ("no_such_module:f", "no module"),
        ("json:nothing", "nothing"),
        ("f", "module:function"),
    ],
)
def test_a_verifier_that_cannot_be_loaded_is_an_error_and_not_a_wrong_answer(name, message):
    with pytest.raises(ConfigError, match=message):
        Grader({"reward": {"verifier": name}})("a", "a")


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGINT])
def test_a_busy_worker_dies_with_its_parent(verifiers, tmp_path, ending):
    pid = tmp_path / "pid"
    script = f"""
import signal
from supertok_rl.grading.grader import Grader
signal.signal(signal.SIGINT, signal.default_int_handler)
grader = Grader(verifier={f"{verifiers}:moody"!r})
grader.settle([grader.begin("hang", {str(pid)!r}), grader.begin("x", "x")])
"""
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.DEVNULL) as parent:
        try:
            wait_until(lambda: pid.exists() and pid.read_text())
            children = [child.pid for child in psutil.Process(parent.pid).children(recursive=True)]
            os.kill(parent.pid, ending)
            parent.wait(30)
        finally:
            parent.kill()
    assert int(pid.read_text()) in children
    wait_until(lambda: all(map(is_gone, children)))


def test_workers_serve_a_forked_daemon_and_never_run_the_script_again(verifiers, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import multiprocessing
from supertok_rl.grading.grader import Grader
grader = Grader(verifier={f"{verifiers}:moody"!r})
def grade(where):
    print(where, grader("x", "x").correct, flush=True)
grade("before")
child = multiprocessing.get_context("fork").Process(target=grade, args=["daemon"], daemon=True)
child.start()
child.join()
grade("after")
""")
    result = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=100)
    assert (result.stdout.splitlines(), result.stderr) == (["before True", "daemon True", "after True"], "")
