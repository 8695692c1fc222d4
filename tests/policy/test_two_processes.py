"""One launch on two CPU processes runs every mode, first replicated and then sharded by the shipped FSDP config."""

import json
import socket
import subprocess
import sys

import pytest
import torch
from support.shorthand import MODES, QUICK, assert_only_intended_moved, logits

from supertok_rl.policy.sft import sft
from supertok_rl.runs.atomic import write_json, write_jsonl

pytestmark = pytest.mark.slow

RUNS = [(kind, mode) for kind in ("tied", "untied") for mode in MODES]
LAYOUTS = ("ddp", "fsdp")
CONTROL = {"control": True, "mode": "full"}
DISTILL = {"objective": "distill"}


def settings(**changes):
    """Each step sees all eight traces, so one process must give the same model."""
    return {"sft": QUICK | {"batch_size": 4} | changes}


@pytest.fixture(scope="module")
def launched(bases, extended, thoughts, miniature, repo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("launch")
    write_jsonl(folder / "t.jsonl", (trace.to_row() for trace in thoughts[:8]))

    def job(model, out, **changes):
        paths = {"traces": folder / "t.jsonl", "model": model, "out": folder / out}
        return {key: str(path) for key, path in paths.items()} | {"config": settings(**changes)}

    jobs = []
    for layout in LAYOUTS:
        jobs += [{"fsdp": str(repo / "recipes" / "accelerate_fsdp.yaml")}] * (layout == "fsdp")
        jobs += [job(extended[kind], f"{layout}-{kind}-{mode}", mode=mode) for kind, mode in RUNS]
        jobs += [job(extended["tied"], f"{layout}-distill-{mode}", mode=mode, **DISTILL) for mode in MODES]
        jobs += [job(extended["tied"], f"{layout}-distill-resumed", save_steps=3, **DISTILL)] * 2
        jobs += [job(extended["tied"], f"{layout}-distill-bf16", bf16=True, gradient_checkpointing=True, **DISTILL)]
        jobs += [job(bases["tied"], f"{layout}-control", **CONTROL)]
        jobs += [job(extended["tied"], f"{layout}-resumed", save_steps=3, gradient_checkpointing=True)] * 2
        jobs += [job(extended["tied"], f"{layout}-bf16", bf16=True)]
        jobs += [job(miniature("qwen3.5"), f"{layout}-multimodal", **CONTROL, bf16=True, gradient_checkpointing=True)]
    write_json(folder / "jobs.json", jobs)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    worker = repo / "tests" / "support" / "sft_worker.py"
    subprocess.run([sys.executable, "-m", *launcher, worker, folder / "jobs.json"], check=True, timeout=600)
    return folder


@pytest.mark.parametrize(("kind", "mode"), [*RUNS, *(("distill", mode) for mode in MODES)])
def test_two_processes_train_the_model_that_one_does(kind, mode, launched, extended, phrases, tmp_path):
    start, objective = (extended["tied"], DISTILL) if kind == "distill" else (extended[kind], {})
    alone = sft(launched / "t.jsonl", start, tmp_path / "out", settings(mode=mode, batch_size=8, **objective))
    ids = [5, phrases.first_id, 7]
    for layout in LAYOUTS:
        out = launched / f"{layout}-{kind}-{mode}"
        old, new = logits(start, ids), logits(alone, ids)
        assert (logits(out, ids) - new).norm() < 0.01 * (new - old).norm()
        assert_only_intended_moved(start, out, mode, phrases.first_id, phrases if objective else ())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tied_control_bf16_and_resuming(layout, launched, bases, tmp_path):
    alone = sft(launched / "t.jsonl", bases["tied"], tmp_path / "out", settings(**CONTROL, batch_size=8))
    assert torch.allclose(logits(launched / f"{layout}-control", [5, 6]), logits(alone, [5, 6]), atol=1e-4)
    unbroken = logits(launched / f"{layout}-tied-layers", [5, 6])
    assert torch.allclose(logits(launched / f"{layout}-bf16", [5, 6]), unbroken, atol=0.02)
    assert json.loads((launched / f"{layout}-resumed" / "sft.json").read_text())["resumed_from"] == "checkpoint-3"
    assert torch.allclose(logits(launched / f"{layout}-resumed", [5, 6]), unbroken, atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_distilling_in_bf16_and_resuming(layout, launched):
    unbroken = logits(launched / f"{layout}-distill-lora", [5, 6])
    assert torch.allclose(logits(launched / f"{layout}-distill-bf16", [5, 6]), unbroken, atol=0.02)
    assert json.loads((launched / f"{layout}-distill-resumed" / "sft.json").read_text())["resumed_from"]
    assert torch.allclose(logits(launched / f"{layout}-distill-resumed", [5, 6]), unbroken, atol=1e-6)


def test_a_multimodal_model_trains_alike_replicated_and_sharded(launched, miniature):
    old = logits(miniature("qwen3.5"), [5, 6, 7]).float()
    replicated, sharded = (logits(launched / f"{layout}-multimodal", [5, 6, 7]).float() for layout in LAYOUTS)
    assert (replicated - sharded).norm() < 0.2 * (replicated - old).norm()
