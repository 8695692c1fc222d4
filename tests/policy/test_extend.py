import json
import shutil
from dataclasses import replace
from itertools import islice, product

import pytest
import torch
from support.shorthand import QUICK, logits, make_traces, weights
from support.tiny import build_tiny_model, tiny_tokenizer
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from supertok_rl.errors import InputError
from supertok_rl.policy.examples import ExampleMaker
from supertok_rl.policy.extend import extend
from supertok_rl.policy.measures import measure_fit
from supertok_rl.policy.model import load_model
from supertok_rl.policy.sft import sft
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

MEAN = {"extend": {"init": "mean"}}
MATRICES = ("model.embed_tokens.weight", "lm_head.weight")


def fit_of(folder):
    tokenizer = load_tokenizer(folder)
    return measure_fit(load_model(str(folder)), tokenizer, list(ExampleMaker(tokenizer).make_all(make_traces(30, 1))))


def test_distilled_rows_cost_far_less_than_means(fluent, distilled, phrases, thoughts, tmp_path):
    ours, mean = fit_of(distilled), fit_of(extend(thoughts, fluent, phrases, tmp_path / "mean", MEAN))
    base = fit_of(fluent).bits.sum()
    assert ours.bits.sum() - base < (mean.bits.sum() - base) / 2
    assert 0.6 < ours.predicted.sum() / ours.used.sum() < 1.25
    assert ours.leaked.sum() / ours.answer_steps.sum() < 0.02


@pytest.mark.parametrize("spare_rows", [0, 5])
def test_costly_phrases_are_dropped_and_leave_no_trace(spare_rows, fluent, phrases, thoughts, tmp_path):
    base, model = shutil.copytree(fluent, tmp_path / "base"), load_model(str(fluent))
    model.resize_token_embeddings(phrases.first_id + spare_rows, mean_resizing=False)
    model.save_pretrained(base)
    own = [replace(trace, model="elsewhere/Base") for trace in thoughts]
    out = extend(own, base, phrases, tmp_path / "out", {"extend": {"max_cost": 0}})

    costs, table = json.loads((out / "extend.json").read_text())["costs"], load_tokenizer(out).supertokens
    kept, dropped = ([row for row in costs if row["kept"] == side] for side in (True, False))
    assert [entry.text for entry in table] == [row["text"] for row in kept]
    assert max(row["reading"] / 2 + row["choice"] for row in kept) < min(
        r["reading"] / 2 + r["choice"] for r in dropped
    )
    assert sum(row["saved"] for row in kept) >= sum(row["saved"] for row in dropped)
    end = table.first_id + len(table)
    for name in MATRICES:
        assert torch.equal(weights(out)[name][end:], weights(base)[name][end:])
    whole = extend(own, base, phrases, tmp_path / "whole", {"extend": {"max_cost": None}})
    places = [table.first_id + index for index, row in enumerate(costs) if row["kept"]]
    assert torch.equal(weights(out)[MATRICES[0]][table.first_id : end], weights(whole)[MATRICES[0]][places])


def test_no_time_goes_to_rows_that_the_policy_would_never_write(fluent, phrases, thoughts, tmp_path):
    odd = replace(thoughts[0], response="<think>\nzq qz\n</think>42", token_ids=None)
    wider = Supertokens.from_phrases([*(entry.text for entry in phrases), "zq qz"], fluent)
    own = [replace(trace, model=fluent.name) for trace in (*thoughts, odd)]
    out = extend(own, fluent, wider, tmp_path / "out", {"extend": {"max_cost": None}, "sft": {"held_out": 0}})
    rows, parts = weights(out)[MATRICES[0]], list(wider[len(phrases)].ids)
    assert torch.allclose(rows[wider.first_id + len(phrases)], (rows[parts].mean(0) + rows[parts[-1]]) / 2, atol=1e-6)


def test_every_phrase_stays_on_another_models_traces(bases, phrases, thoughts, tmp_path):
    out = extend(thoughts[:20], bases["untied"], phrases, tmp_path / "out", {"extend": {"max_cost": 0}})
    assert load_tokenizer(out).supertokens == phrases


def test_distilling_moves_new_rows_and_nothing_else(fluent, distilled, phrases):
    before, after = weights(fluent), weights(distilled)
    assert all(torch.equal(old, after[name][: len(old)]) for name, old in before.items())
    for name in MATRICES:
        means = torch.stack([before[name][list(entry.ids)].mean(0) for entry in phrases])
        assert (after[name][phrases.first_id :] != means).any(1).all()


@pytest.mark.parametrize(("name", "tied"), [("smollm", True), ("qwen3", False), ("r1-distill-llama", True)])
def test_spare_rows_are_used_and_a_larger_table_grows_the_matrix(name, tied, request, thoughts, tmp_path):
    real = request.getfixturevalue("smollm" if name == "smollm" else "shared_data")
    # With no `unk_token` at all in its settings, Qwen2's class would add one.
    tokenizer = AutoTokenizer.from_pretrained(real if name == "smollm" else real / "tokenizers" / name, unk_token=None)
    base = build_tiny_model(tmp_path / "base", tokenizer=tokenizer, spare_rows=271, tied=tied, hidden_size=8, layers=1)
    before, first = weights(base), len(tokenizer)
    words = " the of and to in is that for it as with on be at by not or an".replace(" ", "| ").split("|")[1:]
    for size, rows in ((250, first + 271), (300, first + 300)):
        table = Supertokens.from_phrases(map("".join, islice(product(words, words), size)), base)
        model = AutoModelForCausalLM.from_pretrained(extend(thoughts[:9], base, table, tmp_path / str(size), MEAN))
        assert model.config.vocab_size == rows
        assert model.lm_head.weight is not model.model.embed_tokens.weight
        for matrix in MATRICES:
            old, new = before.get(matrix, before[MATRICES[0]]), model.get_parameter(matrix)
            assert len(new) == rows
            assert torch.equal(new[:first], old[:first])
            assert torch.equal(new[first + size :], old[first + size :])
            assert torch.equal(new[first : first + size], torch.stack([old[list(e.ids)].mean(0) for e in table]))

    trace = Trace("<think>\nIt is one of the two.</think>Yes.", prompt="Q")
    taught = sft([trace], tmp_path / "300", tmp_path / "sft", {"sft": QUICK | {"mode": "lora", "steps": 2}})
    head = AutoModelForCausalLM.from_pretrained(taught).lm_head.weight
    assert torch.equal(head[:first], model.lm_head.weight[:first])
    assert (head[first:] != model.lm_head.weight[first:]).any(1).all()


@pytest.mark.parametrize("family", ["gemma2", "granite", "phi", "gpt2"])
def test_families_that_scale_embeddings_or_logits_or_have_a_bias(family, thoughts, phrases, bases, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": phrases.first_id}
    more = {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8, "bos_token_id": 0, "eos_token_id": 0}
    scaled = {"logits_scaling": 4.0, "embedding_multiplier": 3.0} if family == "granite" else {}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes, **more, **scaled)).save_pretrained(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"):
        shutil.copy(bases["untied"] / name, tmp_path)
    out = extend(thoughts[:30], tmp_path, phrases, tmp_path / "out", {"extend": {"contexts": 2}})
    assert torch.allclose(logits(out, [5, 6, 7])[:, : phrases.first_id], logits(tmp_path, [5, 6, 7]), atol=1e-6)
    fit = fit_of(out)
    assert 0.5 < fit.predicted.sum() / fit.used.sum() < 2


def test_the_command_keeps_the_dtype_and_sampling_settings(bases, phrases, thoughts, supertok, tmp_path):
    base = shutil.copytree(bases["tied"], tmp_path / "base")
    AutoModelForCausalLM.from_pretrained(bases["tied"], dtype=torch.bfloat16).save_pretrained(base)
    sampling = {"eos_token_id": [439, 438], "temperature": 0.6}  # transformers would refuse to save this
    (base / "generation_config.json").write_text(json.dumps(sampling))
    write_jsonl(tmp_path / "t.jsonl", (trace.to_row() for trace in thoughts[:20]))
    phrases.save(tmp_path / "vocab")
    command = "extend", tmp_path / "t.jsonl", "--model", base, "--vocab", tmp_path / "vocab", "--out", tmp_path / "out"

    result = supertok(*command)
    assert (result.code, result.out) == (0, "")
    assert {tensor.dtype for tensor in weights(tmp_path / "out").values()} == {torch.bfloat16}
    assert json.loads((tmp_path / "out" / "generation_config.json").read_text()) == sampling
    assert "--overwrite" in supertok(*command).err
    assert "not an earlier result" in supertok(*command[:-1], base, "--overwrite").err


def test_what_cannot_be_extended_is_refused_and_leaves_nothing(bases, extended, phrases, thoughts, tmp_path):
    foreign = Supertokens.from_phrases([" Let me"], tiny_tokenizer(vocab_size=300))
    base = bases["untied"]
    for traces, model, table, message in (
        (thoughts, base, foreign, "vocabulary differs"),
        (thoughts, extended["untied"], phrases, "already has supertokens"),
        ([Trace("123", prompt=str(number)) for number in range(9)], base, phrases, "No supertoken occurs"),
        ([], base, phrases, "no traces"),
    ):
        with pytest.raises(InputError, match=message):
            extend(traces, model, table, tmp_path / "out")
    assert not list(tmp_path.iterdir())
