import json
import os
import shutil
from itertools import islice

import numpy as np
import pytest
import torch
from support.tiny import build_tiny_model
from transformers import AutoModelForCausalLM

from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.sampling import local
from supertok_rl.sampling.journal import Journal
from supertok_rl.sampling.worker import sample_here
from supertok_rl.stopping.detector import Detector
from supertok_rl.traces.loading import read_traces
from supertok_rl.vocab.tokenizer import load_tokenizer

PROBLEMS = [
    {"problem_id": f"p{n}", "prompt": f"What is {n} times 7?" * n, "ground_truth": str(7 * n)} for n in (1, 2, 3)
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return build_tiny_model(folder, opens_thinking=True, spare_rows=200, max_position_embeddings=256)


@pytest.fixture
def generate(supertok, model, tmp_path):
    def run(*settings, out="out.jsonl", problems=PROBLEMS, model=model, options=()):
        write_jsonl(tmp_path / "problems.jsonl", problems)
        sets = [part for setting in ("generate.max_tokens=24", *settings) for part in ("--set", setting)]
        paths = ["--model", model, "--problems", tmp_path / "problems.jsonl", "--out", tmp_path / out]
        result = supertok("generate", *paths, *sets, *options)
        result.rows = [json.loads(line) for line in (tmp_path / out).open()] if result.code == 0 else None
        return result

    return run


@pytest.fixture
def sampled(monkeypatch):
    """Counts the jobs of each run, and interrupts the first run after five responses."""
    counts = []

    def interrupted(model, jobs, *rest):
        counts.append(len(jobs))
        yield from islice(sample_here(model, jobs, *rest), 5 if len(counts) == 1 else None)
        if len(counts) == 1:
            raise OSError("interrupted")

    monkeypatch.setattr(local, "sample_here", interrupted)
    return counts


def ids_of(result):
    return [row["token_ids"] for row in result.rows]


def test_the_prompt_template_is_plain_text(generate):
    [row] = generate(
        "generate.samples=1", problems=PROBLEMS[:1], options=["--prompt-template", r"{question} ${\boxed{}}$"]
    ).rows
    assert (row["problem_id"], row["prompt"]) == ("p1", r"What is 1 times 7? ${\boxed{}}$")


def test_rows_read_back_with_their_ids_and_the_models_own_logprobs(generate, model, tmp_path):
    rows, tokenizer = generate().rows, load_tokenizer(model)
    assert [row["problem_id"] for row in rows] == ["p1"] * 4 + ["p2"] * 4 + ["p3"] * 4
    assert len({row["response"] for row in rows}) == 12
    weights = AutoModelForCausalLM.from_pretrained(model)
    for trace in read_traces(tmp_path / "out.jsonl"):
        ids, prompt = tokenizer.trace_ids(trace), tokenizer.chat_prompt_ids([{"role": "user", "content": trace.prompt}])
        logits = weights(torch.tensor([prompt + ids])).logits[0, len(prompt) - 1 : -1, : len(tokenizer)].detach()
        assert np.allclose(trace.logprobs, logits.log_softmax(-1)[range(len(ids)), ids], atol=1e-4)
        assert trace.truncated == (ids[-1] != tokenizer.eos_id) and trace.correct is False and not trace.stopped
    assert sorted(file.name for file in tmp_path.iterdir()) == ["out.jsonl", "problems.jsonl"]


def test_a_response_depends_on_the_seed_and_its_own_problem_alone(generate, monkeypatch):
    first = ids_of(generate())
    monkeypatch.setattr("supertok_rl.sampling.worker._SLICE_TOKENS", 5)
    assert ids_of(generate("generate.batch_size=3", out="b.jsonl", problems=PROBLEMS[1:])) == first[4:]
    twice = ids_of(generate(out="c.jsonl", problems=PROBLEMS[:1] * 2))
    assert twice[:4] == first[:4] != twice[4:]
    assert ids_of(generate("seed=1", out="d.jsonl"))[0] != first[0]


def test_the_users_verifier_grades_finished_responses(generate, tmp_path):
    (tmp_path / "judge.py").write_text("def judge(solution_str, ground_truth, **_):\n    return ground_truth == '14'\n")
    rows = generate(f"reward.verifier={tmp_path}/judge.py:judge", "reward.unfinished=grade").rows
    assert [row["correct"] for row in rows] == [False] * 4 + [True] * 4 + [False] * 4


def test_early_stops_agree_with_shadow_mode_and_with_replay(generate, model, tmp_path):
    settings = ["generate.temperature=0", "generate.samples=1", "generate.max_tokens=160", "stopping.window=4"]
    settings += ["generate.early_stop=true", "stopping.chunk_tokens=16"]
    stopped, shadow = generate(*settings), generate(*settings, "stopping.mode=shadow", out="shadow.jsonl")
    count = sum(row["stopped"] for row in stopped.rows)
    assert count and f"{count} stopped" in stopped.err and f"{count} would have been stopped" in shadow.err
    detector = Detector(model, {"stopping": {"window": 4}})
    for live, logged, whole in zip(stopped.rows, shadow.rows, read_traces(tmp_path / "shadow.jsonl"), strict=True):
        stop, replay = live.get("early_stop"), detector.replay(whole, max_tokens=160)
        if replay.stop_at is None:
            assert stop is None and live["response"] == whole.response
            continue
        assert stop == logged["early_stop"] | {"forced": 4} and live["stopped"] and not whole.stopped
        assert (stop["stop_at"], stop["reason"]) == (replay.stop_at, replay.reason)
        assert live["response"].startswith(whole.response[: replay.stop_at] + "\n</think>\n\n")


@pytest.mark.parametrize("torn", [1, 2, 40])
def test_a_killed_run_resumes_and_samples_a_torn_line_again(generate, sampled, tmp_path, torn):
    assert generate().code == 1 and not (tmp_path / "out.jsonl").exists()
    [journal] = tmp_path.glob(".*.journal")
    os.truncate(journal, journal.stat().st_size - torn)
    resumed = generate("generate.batch_size=5")
    assert "Resuming: 4 of 12" in resumed.err and not journal.exists()
    assert ids_of(resumed) == ids_of(generate(out="whole.jsonl")) and sampled == [12, 8, 12]


@pytest.mark.parametrize(
    "change",
    ["generate.temperature=1", "generate.early_stop=true", "generate.probes=true", "seed=1", "weights", "prompt"],
)
def test_nothing_sampled_under_other_settings_is_kept(generate, sampled, model, tmp_path, change):
    copy = shutil.copytree(model, tmp_path / "copy")
    assert generate(model=copy).code == 1
    if change == "weights":
        build_tiny_model(copy, opens_thinking=True, spare_rows=200, max_position_embeddings=256, seed=1)
    problems = [row | {"prompt": row["prompt"] + "!" * (change == "prompt")} for row in PROBLEMS]
    assert generate(*[change] * ("=" in change), model=copy, problems=problems).code == 0
    assert sampled == [12, 12] and not list(tmp_path.glob(".*"))


def test_two_runs_cannot_share_a_journal(tmp_path):
    with Journal(tmp_path / "out.jsonl", "ab", str), pytest.raises(InputError, match="Another run is writing"):
        Journal(tmp_path / "out.jsonl", "ab", str)


def test_a_response_ends_with_the_models_context(generate, model):
    [row] = generate(
        "generate.max_tokens=9999", "generate.samples=1", "generate.temperature=0", problems=PROBLEMS[:1]
    ).rows
    prompt = load_tokenizer(model).chat_prompt_ids([{"role": "user", "content": row["prompt"]}])
    assert len(prompt) + len(row["token_ids"]) == 256 and row["truncated"]


def test_an_existing_result_needs_overwrite(generate):
    first = ids_of(generate())
    assert "already exists" in generate("seed=1").err
    assert ids_of(generate("seed=1", options=["--overwrite"])) != first


@pytest.mark.parametrize(
    ("settings", "given", "message"),
    [
        ([], {"problems": [{"problem_id": "long", "prompt": "x y " * 200}]}, "problem long has"),
        (["generate.max_prompt_tokens=5"], {}, "generate.max_prompt_tokens is 5"),
        ([], {"out": "out.parquet"}, "Give the name of a .jsonl file"),
        (["generate.top_p=0"], {}, "generate.top_p"),
        (["reward.verifier=no_such_module:judge"], {}, "no_such_module"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(generate, tmp_path, settings, given, message):
    result = generate(*settings, **given)
    assert result.code == 1 and message in result.err
    assert [file.name for file in tmp_path.iterdir()] == ["problems.jsonl"]


def test_transformers_refuses_a_quantised_model_before_it_reads_the_weights(generate, model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "quantised")
    config = json.loads((copy / "config.json").read_text()) | {"quantization_config": {"quant_method": "awq"}}
    (copy / "config.json").write_text(json.dumps(config))
    result = generate("generate.engine=transformers", model=copy)
    assert result.code == 1 and "is quantised (awq), and only vLLM or a server" in result.err
