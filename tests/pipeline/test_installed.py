"""The package as users get it: built, installed away from the checkout, and run from another folder."""

import json
import os
import signal
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest
from support.waiting import wait_until

from supertok_rl import read_traces
from supertok_rl.analysis.run_folder import read_metrics
from supertok_rl.vocab.tokenizer import load_tokenizer

# The demo, trained too briefly to be any good. That is why the gate is let off.
SHORT = [
    *("supertok.run.synthetic_steps=500", "supertok.run.trace_problems=150", "supertok.sft.steps=40"),
    *("supertok.run.eval_problems=16", "supertok.gate.samples=0", "supertok.gate.max_distance=9"),
    *("supertok.gate.min_entropy=0", "trainer.total_training_steps=3"),
]


def test_the_wheel_has_one_import_name(wheel):
    tops = {name.partition("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {top for top in tops if not top.endswith(".dist-info")} == {"supertok_rl"}


@pytest.mark.slow
def test_the_installed_demo_runs_is_killed_and_resumes(wheel, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    python = tmp_path / "env" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", wheel], check=True)
    # This lends it our dependencies. Their .pth files are not run, so the checkout stays out of reach.
    (next(tmp_path.glob("env/lib/*/site-packages")) / "lent.pth").write_text(sysconfig.get_path("purelib"))
    command = [python.with_name("supertok"), "run", "demo", *SHORT]
    options = {"cwd": tmp_path, "env": os.environ | {"HF_HUB_OFFLINE": "1"}, "text": True}
    folder = tmp_path / "runs" / "demo"

    def stages():
        return json.loads((folder / "run.json").read_text())["stages"] if (folder / "run.json").exists() else {}

    with subprocess.Popen(command, **options) as first:
        wait_until(lambda: "extend" in stages() or first.poll() is not None, seconds=900)
        first.send_signal(signal.SIGKILL)
    assert first.returncode == -signal.SIGKILL
    finished = {name: stage for name, stage in stages().items() if stage["finished"]}
    assert list(finished) == ["testbed", "traces", "mine"]

    second = subprocess.run(command, stdout=subprocess.PIPE, **options)
    assert second.returncode == 0 and "synthetic" in second.stdout
    assert finished.items() <= stages().items() and all(stage["finished"] for stage in stages().values())
    first_supertoken = load_tokenizer(folder / "train" / "model").supertokens.first_id
    assert any(max(trace.token_ids) >= first_supertoken for trace in read_traces(folder / "eval" / "after.jsonl"))
    assert list(read_metrics(folder)) == [1, 2, 3]
    assert "synthetic" in (folder / "report.html").read_text().lower()
