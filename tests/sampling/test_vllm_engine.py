"""`generate` on vLLM's real engine, whose cache holds a quarter of what the responses need."""

import json
import subprocess
from types import SimpleNamespace

import psutil
import pytest
import torch
from support.engine import build_rambler, on_vllm, supertok_command, tokens_computed
from support.verl_host import write_problems
from support.waiting import is_alive, wait_until

from supertok_rl.vocab.tokenizer import load_tokenizer

pytestmark = pytest.mark.slow

RESPONSES, BUDGET, PROMPT = 24, 600, 32  # long enough that preempted requests are read again in pieces


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    model, problems = build_rambler(folder / "model"), write_problems(folder / "problems.jsonl", RESPONSES // 2)

    def start(name, *options, **variables):
        command = ["generate", "--model", model, "--problems", problems, "--out", folder / f"{name}.jsonl"]
        command += ["--samples", 2, "--max-tokens", BUDGET, "--set", f"generate.max_prompt_tokens={PROMPT}"]
        cache = {"VLLM_ON_CPU_CACHE_TOKENS": str(RESPONSES * (PROMPT + BUDGET) // 4)}
        environment = on_vllm(VLLM_ON_CPU_METER=str(folder / f"{name}.meter"), **cache, **variables)
        with (folder / f"{name}.log").open("w") as log:
            return psutil.Popen(
                supertok_command(*command, *options), env=environment, stdout=subprocess.PIPE, stderr=log
            )

    return SimpleNamespace(folder=folder, model=model, start=start)


@pytest.fixture(scope="module")
def runs(job):
    found = {}
    for name, options in (("plain", ["--set", "generate.engine=vllm"]), ("stopping", ["--early-stop"])):
        process = job.start(name, *options)
        assert process.communicate()[0] == b"" and process.returncode == 0, (job.folder / f"{name}.log").read_text()
        rows = [json.loads(line) for line in (job.folder / f"{name}.jsonl").read_bytes().splitlines()]
        found[name] = SimpleNamespace(rows=rows, computed=tokens_computed(job.folder / f"{name}.meter"))
    return SimpleNamespace(**found)


def test_stopping_computes_little_more_than_plain_requests_under_a_full_cache(runs):
    assert all(row["early_stop"]["reason"] == "budget" for row in runs.stopping.rows)
    assert runs.plain.computed > 1.2 * RESPONSES * (PROMPT + BUDGET)  # so requests were preempted
    assert runs.stopping.computed <= 1.1 * runs.plain.computed


def test_a_stopped_response_is_the_plain_one_until_its_stop(runs, job):
    closing = load_tokenizer(job.model).encode("\n</think>\n\n")
    same = 0
    for plain, stopped in zip(runs.plain.rows, runs.stopping.rows, strict=True):
        at = stopped["early_stop"]["tokens"]
        assert stopped["token_ids"][at : at + len(closing)] == closing and len(stopped["token_ids"]) == BUDGET
        same += stopped["token_ids"][:at] == plain["token_ids"][:at]
    assert same >= RESPONSES - 2  # rounding differs with the batch, and may turn a draw


def test_logprobs_are_the_models_own_and_spare_rows_are_never_sampled(runs, job):
    from transformers import AutoModelForCausalLM

    tokenizer, row = load_tokenizer(job.model), runs.plain.rows[0]
    prompt = tokenizer.chat_prompt_ids([{"role": "user", "content": row["prompt"]}])
    ids = torch.tensor(prompt + row["token_ids"])
    logits = AutoModelForCausalLM.from_pretrained(job.model)(ids[None]).logits[0, len(prompt) - 1 : -1]
    assert (logits.argmax(-1) >= len(tokenizer)).all() and ids.max() < len(tokenizer)
    expected = logits[:, : len(tokenizer)].log_softmax(-1).gather(1, ids[len(prompt) :, None])[:, 0]
    assert row["logprobs"] == pytest.approx(expected.tolist(), abs=1e-3)


def sampling(job, name, **variables):
    """A run that will take long, once its first responses are in; and its engine's process."""
    process = job.start(name, "--samples", 500, **variables)
    wait_until(lambda: any(file.stat().st_size for file in job.folder.glob(f".{name}.jsonl.*.journal")), seconds=300)
    [engine] = (child for child in process.children() if "EngineCore" in child.name())
    return process, engine


def test_the_engine_ends_when_generate_is_killed(job):
    process, _ = sampling(job, "killed", VLLM_WORKER_MULTIPROC_METHOD="spawn")
    family = process.children(recursive=True)
    process.kill()
    wait_until(lambda: not any(map(is_alive, family)), seconds=30)
    process.communicate()


def test_a_dead_engine_is_one_message_and_its_responses_are_kept(job):
    process, engine = sampling(job, "died")
    engine.kill()
    process.communicate(timeout=120)
    log = (job.folder / "died.log").read_text()
    assert process.returncode == 1 and "Traceback" not in log
    assert log.splitlines()[-1].startswith("supertok: vLLM's engine died")
    assert any(job.folder.glob(".died.jsonl.*.journal"))
