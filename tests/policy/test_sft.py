import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from support.shorthand import MODES, QUICK, assert_only_intended_moved, logits, weights
from transformers import AutoTokenizer

from supertok_rl.config.policy import SftConfig
from supertok_rl.errors import ConfigError, InputError
from supertok_rl.policy import checkpoints, student
from supertok_rl.policy import sft as sft_module
from supertok_rl.policy.model import final_states, load_model
from supertok_rl.policy.sft import sft
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import load_tokenizer


def record(folder):
    return json.loads((folder / "sft.json").read_text())


def same_weights(first, second):
    return all(torch.equal(tensor, weights(second)[name]) for name, tensor in weights(first).items())


@pytest.mark.parametrize("kind", ["tied", "untied"])
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("control", [False, True])
def test_only_intended_weights_move_and_the_saved_model_is_the_trained_one(
    kind, mode, control, bases, extended, phrases, thoughts, tmp_path, monkeypatch
):
    start, students = (bases if control else extended)[kind], []
    monkeypatch.setattr(sft_module, "Student", lambda *given: students.append(student.Student(*given)) or students[-1])
    settings = QUICK | {"mode": mode, "control": control, "batch_size": 8, "gradient_checkpointing": kind == "tied"}
    out = sft(thoughts, start, tmp_path / "out", {"sft": settings})

    assert_only_intended_moved(start, out, mode, None if control else phrases.first_id)
    ids, trained = [5, 6, 7] if control else [5, phrases.first_id, 7], students[0].eval()
    expected = logits(trained.requires_grad_(False).model, ids).clone()
    if trained.shifts:
        expected[:, trained.new] += final_states(trained.model, torch.tensor([ids]))[0] @ trained.shifts["output"].T
    assert torch.allclose(logits(out, ids), expected, atol=1e-5)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("mode", ["layers", "full"])
def test_the_chunked_loss_and_its_gradients_match_transformers(mode, extended, phrases, monkeypatch):
    monkeypatch.setattr(student, "rows_per_chunk", lambda _: 7)
    ours = student.Student(load_model(str(extended["untied"])), phrases, SftConfig(mode=mode, leak_weight=2))
    stock = load_model(str(extended["untied"])).requires_grad_(True)
    ids = torch.randint(phrases.first_id - 9, phrases.first_id + 7, (2, 31), generator=torch.Generator().manual_seed(0))
    labels, in_answer = ids.clone(), torch.arange(30).expand(2, 30) >= 20
    labels[:, :5] = -100

    loss = ours(ids[:, :-1], labels[:, 1:], in_answer, 52)["loss"]
    output = stock(ids, labels=labels)
    kept_out = output.logits[:, 20:-1].softmax(2)[..., : phrases.first_id].sum(2)
    expected = output.loss - 2 * kept_out.log().sum() / 52
    (loss + expected).backward()
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    gradients = {f"model.{name}": parameter.grad for name, parameter in stock.named_parameters()}
    gradients["shifts.input"] = stock.model.embed_tokens.weight.grad[ours.new]
    gradients["shifts.output"] = stock.lm_head.weight.grad[ours.new]
    for name, parameter in ours.trained().items():
        assert torch.allclose(parameter.grad, gradients[name], atol=1e-5), name


def test_accumulation_weighs_tokens_as_one_batch_does(extended, thoughts, tmp_path):
    def trained(batch_size, accumulation):
        settings = QUICK | {"batch_size": batch_size, "accumulation": accumulation, "steps": 10}
        return record(sft(thoughts[:4], extended["untied"], tmp_path / str(batch_size), {"sft": settings}))["losses"]

    assert trained(4, 1)[0]["loss"] == pytest.approx(trained(1, 4)[0]["loss"], rel=1e-4)


def test_short_traces_are_not_favoured(bases, tmp_path):
    traces = [Trace("1", prompt="Q"), Trace("2" + " the" * 40, prompt="Q")] * 10
    settings = QUICK | {"mode": "full", "control": True, "batch_size": 1, "steps": 200, "learning_rate": 5e-3}
    tokenizer = load_tokenizer(out := sft(traces, bases["untied"], tmp_path / "out", {"sft": settings}))
    first = logits(out, tokenizer.chat_prompt_ids([{"role": "user", "content": "Q"}]))[-1]
    assert first[tokenizer.encode("12")].softmax(0)[0] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("mode", MODES)
def test_bf16(mode, extended, thoughts, tmp_path):
    out = sft(thoughts, extended["tied"], tmp_path / "out", {"sft": QUICK | {"mode": mode, "bf16": True}})
    after = weights(out)
    assert {tensor.dtype for tensor in after.values()} == {torch.bfloat16}
    assert (after["lm_head.weight"] != weights(extended["tied"])["lm_head.weight"].bfloat16()).any()


def test_the_control_of_an_extended_model_is_the_control_of_its_base(bases, extended, phrases, thoughts, tmp_path):
    settings = {"sft": QUICK | {"control": True}}
    out = sft(thoughts, extended["untied"], tmp_path / "out", settings)
    assert same_weights(out, sft(thoughts, bases["untied"], tmp_path / "base", settings))
    assert load_tokenizer(out).supertokens is None
    assert len(AutoTokenizer.from_pretrained(out)) == phrases.first_id


def test_long_wrong_and_held_out_traces_are_left_out(extended, thoughts, supertok, tmp_path):
    traces = [*thoughts[:5], Trace(" the" * 300, prompt="Q"), replace(thoughts[6], correct=False), Trace(" ", "Q")]
    write_jsonl(tmp_path / "t.jsonl", (trace.to_row() for trace in traces))
    sets = [f"--set=sft.{setting}" for setting in ("max_length=200", "only_correct=true", "held_out=0")]
    result = supertok("sft", tmp_path / "t.jsonl", "--model", extended["tied"], "--out", tmp_path / "out", *sets)
    assert (result.code, result.out) == (0, "")
    assert "1 of 7 traces are longer than 200 tokens and were left out" in result.err
    assert record(tmp_path / "out")["traces"].items() >= {"used": 5, "too_long": 1, "empty": 1}.items()
    half = sft(thoughts, extended["tied"], tmp_path / "half", {"sft": QUICK | {"held_out": 0.5}})
    assert 40 < record(half)["traces"]["used"] < 80


def test_refusals_come_with_their_fix(bases, extended, thoughts, tmp_path):
    with pytest.raises(InputError, match="supertok extend"):
        sft(thoughts, bases["tied"], tmp_path / "out")
    with pytest.raises(InputError, match=r"Raise sft\.max_length"):
        sft(thoughts, extended["tied"], tmp_path / "out", {"sft": {"max_length": 5}})
    with pytest.raises(InputError, match="not an earlier result"):
        sft(thoughts, extended["tied"], extended["tied"], overwrite=True)
    assert not list(tmp_path.iterdir())


def test_a_diverged_run_writes_nothing(extended, thoughts, tmp_path, monkeypatch):
    monkeypatch.setattr(student, "finish_logits", lambda _, values: values * torch.nan)
    with pytest.raises(ConfigError, match="diverged"):
        sft(thoughts, extended["tied"], tmp_path / "out", {"sft": QUICK})
    assert not (tmp_path / "out").exists()


RESUMED = QUICK | {"mode": "lora", "steps": 14, "save_steps": 4}
KILLED_WHILE_SAVING = """
import json, os, signal, sys
from supertok_rl.policy.checkpoints import Checkpoints
from supertok_rl.policy.sft import sft
commit = Checkpoints.commit
Checkpoints.commit = lambda self, step: commit(self, step) if step < 12 else os.kill(os.getpid(), signal.SIGKILL)
sft(*sys.argv[1:4], {"sft": json.loads(sys.argv[4])})
"""


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(extended, thoughts, tmp_path):
    write_jsonl(file := tmp_path / "t.jsonl", (trace.to_row() for trace in thoughts[:10]))  # so it crosses epochs
    given = file, extended["tied"], tmp_path / "out"
    killed = subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, *given, json.dumps(RESUMED)], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert not (tmp_path / "out").exists()

    out = sft(*given, {"sft": RESUMED})
    assert record(out)["resumed_from"] == "checkpoint-8"
    assert same_weights(out, sft(file, extended["tied"], tmp_path / "unbroken", {"sft": RESUMED}))


def test_a_changed_run_never_resumes(extended, thoughts, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints.Checkpoints, "discard", lambda _: None)
    model = shutil.copytree(extended["untied"], tmp_path / "model")

    def resumes(traces=thoughts[:10], seed=0, **changes):
        settings = {"seed": seed, "sft": QUICK | {"save_steps": 3} | changes}
        return record(sft(traces, model, tmp_path / "out", settings, overwrite=True))["resumed_from"] is not None

    assert not resumes()
    assert resumes(save_steps=2)
    assert not resumes(learning_rate=2e-3)
    assert not resumes(seed=1)
    assert not resumes(thoughts[1:11])
    shutil.copy(tmp_path / "out" / "model.safetensors", model)
    assert not resumes()
