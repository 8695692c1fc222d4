import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.shorthand import MODES, QUICK, assert_only_intended_moved, logits, weights

from supertok_rl.config.policy import SftConfig
from supertok_rl.policy import student as student_module
from supertok_rl.policy.choices import MOST_SHARE, STOP_WEIGHT, Groups, choice_weights
from supertok_rl.policy.distance import draw_parse, measure_distance, read_reference
from supertok_rl.policy.examples import PROMPT, THINKING, Example, ExampleMaker
from supertok_rl.policy.model import final_states, load_model
from supertok_rl.policy.sft import sft
from supertok_rl.policy.student import Student
from supertok_rl.policy.teacher import as_a_policy_parses
from supertok_rl.policy.training import _collate
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import load_tokenizer

DISTILL = QUICK | {"objective": "distill"}


def record(folder):
    return json.loads((folder / "sft.json").read_text())


def plain_loss(model, table, example):
    """One step at a time, from whole passes of transformers."""
    merged, first = as_a_policy_parses(example.merged(table), table), table.first_id
    teacher = logits(model, example.ids.tolist())[:, :first].softmax(1)
    student = logits(model, merged.ids.tolist()).softmax(1)
    parts_of = {first + index: list(entry.ids) for index, entry in enumerate(table)}
    loss, passed_over = 0.0, {}
    for step in np.flatnonzero(merged.roles != PROMPT):
        at = len(table.expand(merged.ids[:step]))
        wanted, got = teacher[at - 1].clone(), student[step - 1]
        for second, share in passed_over.items():
            wanted[second] = max(wanted[second] - share, (1 - MOST_SHARE) * wanted[second])
        wanted /= wanted.sum()
        grouped = got[:first].clone()
        for token, parts in parts_of.items():
            grouped[parts[0]] += got[token]
        loss += (wanted * (wanted / grouped).log()).sum()
        came, taken, passed_over = int(example.ids[at]), 0.0, Counter()
        for token, parts in parts_of.items():
            if parts[0] == merged.ids[step]:
                passed_over[parts[1]] += float(got[token] / grouped[came])
        rest = example.ids[at:][example.roles[at:] == THINKING].tolist()
        overruns = rest and any(parts[:-1][: len(rest)] == rest for parts in parts_of.values())
        weight = STOP_WEIGHT if overruns and example.roles[at] == THINKING else 1
        for token, parts in sorted(parts_of.items(), key=lambda item: -len(item[1])):
            span = slice(at, at + len(parts))
            if example.ids[span].tolist() == parts and (example.roles[span] == THINKING).all():
                follows = MOST_SHARE * np.prod([teacher[at + n, part] for n, part in enumerate(parts[1:])]) ** 0.5
                loss -= weight * (follows - taken) * (got[token] / grouped[came]).log()
                taken = follows
        loss -= weight * (1 - taken) * (got[came] / grouped[came]).log()
    return float(loss)


def test_the_chunked_loss_is_the_plain_one(distilled, phrases, thoughts, monkeypatch):
    monkeypatch.setattr(student_module, "rows_per_chunk", lambda _: 7)
    stops_in_a_phrase = Trace("So, Let me", "Q")
    examples = list(ExampleMaker(load_tokenizer(distilled)).make_all([*thoughts[:3], stops_in_a_phrase]))
    assert STOP_WEIGHT in choice_weights(examples, phrases)
    student = Student(load_model(str(distilled)), phrases, SftConfig(mode="rows", leak_weight=0), phrases.first_id)
    loss = student(**_collate([example.merged(phrases) for example in examples], student, usual_tokens=1))["loss"]
    expected = sum(plain_loss(load_model(str(distilled)), phrases, example) for example in examples)
    assert loss.item() == pytest.approx(expected, rel=1e-3)


def test_a_second_part_is_as_likely_as_the_teacher_has_it_by_both_routes(phrases):
    groups, (_, second, *_) = Groups.of(phrases, phrases.first_id, "cpu"), phrases[0].ids
    teacher, shares = torch.zeros(1, phrases.first_id), torch.zeros(1, len(phrases))
    teacher[0, [second, second + 1]], shares[0, 0] = torch.tensor([0.6, 0.4]), 0.5
    assert 0.5 + 0.5 * groups.left_over(teacher, shares)[0, second] == pytest.approx(0.6)


@pytest.mark.parametrize(("truncated", "weighed"), [(False, 1), (True, 0)])
def test_only_a_real_stop_weighs_more(truncated, weighed, distilled, phrases):
    tokenizer = load_tokenizer(distilled)
    examples = list(ExampleMaker(tokenizer).make_all([Trace("So, Let me see. Let", "Q", truncated=truncated)] * 2))
    assert (choice_weights(examples, phrases) == STOP_WEIGHT).sum() == 2 * weighed


def test_merging_keeps_what_the_student_learnt(distilled, phrases):
    student = Student(load_model(str(distilled)), phrases, SftConfig(mode="layers", objective="distill"))
    for shift in student.shifts.values():
        shift.data.normal_(std=0.1)
    assert "shared" in student.shifts
    ids = [5, phrases.first_id, 7]
    with torch.no_grad():
        states = final_states(student.model, torch.tensor([ids]))[0]
        learnt = student._logits(states, student._head_weights(), student._groups())
    assert torch.allclose(logits(student.merged(), ids), learnt, atol=1e-4)


def test_a_student_reads_the_same_text_with_some_phrases_passed_over(distilled, phrases, thoughts):
    shortest = [example.merged(phrases) for example in ExampleMaker(load_tokenizer(distilled)).make_all(thoughts)]
    varied = [as_a_policy_parses(example, phrases) for example in shortest]
    assert [phrases.expand(one.ids) for one in varied] == [phrases.expand(one.ids) for one in shortest]
    before, after = (sum((one.ids >= phrases.first_id).sum() for one in side) for side in (shortest, varied))
    assert 0.6 < after / before < 0.95


@pytest.mark.parametrize("mode", MODES)
def test_the_teacher_stays_frozen_and_copies_only_what_trains(mode, extended, phrases, thoughts, tmp_path, monkeypatch):
    start, students = extended["tied"], []
    monkeypatch.setattr(
        "supertok_rl.policy.sft.Student", lambda *given: students.append(Student(*given)) or students[-1]
    )
    out = sft(thoughts, start, tmp_path / "out", {"sft": DISTILL | {"mode": mode, "batch_size": 8}})
    assert_only_intended_moved(start, out, mode, phrases.first_id, distilled=phrases)
    trained, ids = students[0], [5, 6, 7]
    assert torch.equal(logits(trained.teacher.model, ids), logits(start, ids))
    copies = set(trained.teacher.parameters()) - set(trained.model.parameters())
    assert len(copies) == sum(name.startswith("model.") and "lora" not in name for name in trained.trained())


def test_own_traces_are_distilled_and_others_imitated(bases, extended, distilled, thoughts, tmp_path):
    def taught(model, author, **settings):
        traces = [replace(trace, model=author) for trace in thoughts[:4]]
        written = record(sft(traces, model, tmp_path / "out", {"sft": QUICK | settings}, overwrite=True))
        return written["objective"], written["settings"]["mode"]

    assert taught(extended["untied"], f"lab/{bases['untied'].name}") == ("distill", "lora")
    assert taught(extended["untied"], "lab/another") == taught(extended["untied"], None) == ("cross_entropy", "layers")
    assert taught(extended["untied"], "untied", objective="cross_entropy")[0] == "cross_entropy"
    # `extend` found that these are likelier than the model's own samples would be, though they name no model.
    assert taught(distilled, None)[0] == "distill"
    assert taught(distilled, "lab/another")[0] == "cross_entropy"


def test_a_control_that_is_its_own_teacher_is_the_base_model(bases, thoughts, tmp_path):
    out = sft(thoughts, bases["untied"], tmp_path / "out", {"sft": DISTILL | {"control": True}})
    assert all(torch.equal(tensor, weights(out)[name]) for name, tensor in weights(bases["untied"]).items())


def test_distilling_keeps_the_entropy_that_cross_entropy_takes(distilled, fluent, phrases, thoughts, tmp_path):
    alike = [replace(trace, response=thoughts[0].response) for trace in thoughts]  # as a low temperature gives
    examples = list(ExampleMaker(load_tokenizer(fluent)).make_all(alike[:8]))
    reference = read_reference(load_model(str(fluent)), phrases.first_id, examples)

    def entropy_kept(objective):
        settings = {"objective": objective, "mode": "full", "steps": 40, "batch_size": 4, "learning_rate": 2e-3}
        model = load_model(str(sft(alike, distilled, tmp_path / objective, {"sft": settings})))
        found = measure_distance(model, phrases, examples, reference)
        return found.entropy.sum() / found.base_entropy.sum()

    assert entropy_kept("cross_entropy") < 0.9 < entropy_kept("distill")


def test_a_parse_is_drawn_by_its_probability():
    lattice = np.log([[0.2, 0.3], [0.5, 0.1], [0.4, 1e-300]])
    paths = {(0, 0, 0): 0.2 * 0.5 * 0.4, (1, 0): 0.3 * 0.4, (0, 1): 0.2 * 0.1}
    random = np.random.default_rng(0)
    draws = [draw_parse(lattice, random) for _ in range(1000)]
    for columns, weight in paths.items():
        chance, own = weight / sum(paths.values()), [draw for draw in draws if tuple(draw[1]) == columns]
        assert np.exp(own[0][2]) == pytest.approx(chance)
        assert len(own) / len(draws) == pytest.approx(chance, abs=0.04)


def test_the_distance_bounds_the_sum_over_every_parse(distilled, fluent, phrases):
    tokenizer, model = load_tokenizer(fluent), load_model(str(distilled))
    prompt = tokenizer.chat_prompt_ids([{"role": "user", "content": "What is 1?"}]) + tokenizer.encode("<think>\n")
    text = tokenizer.encode("Wait, Let me check")
    example = Example(np.array(prompt + text), np.array([PROMPT] * len(prompt) + [THINKING] * len(text)))

    def parses(rest):
        steps = [(rest[0], 1)] if rest else []
        steps += [
            (phrases.first_id + n, len(e.ids)) for n, e in enumerate(phrases) if e.ids == tuple(rest[: len(e.ids)])
        ]
        return [[token, *later] for token, length in steps for later in parses(rest[length:])] or [[]]

    def log_prob(network, ids):
        return logits(network, prompt + ids)[len(prompt) - 1 : -1].log_softmax(1)[range(len(ids)), ids].sum()

    assert len(parses(text)) == 6
    exact = log_prob(fluent, text) - torch.stack([log_prob(model, ids) for ids in parses(text)]).logsumexp(0)
    reference = read_reference(load_model(str(fluent)), phrases.first_id, [example] * 200)
    assert float(exact) - 0.1 < measure_distance(model, phrases, [example] * 200, reference).nats.mean() < exact + 1


def test_a_cut_is_learnt_against_the_teacher_by_the_control_too(bases, tmp_path):
    check = "\n\nWait, let me check. The answer is 42."
    trace = Trace(f"<think>\nSo the answer is 42.{check * 4}\n\nDone.\n</think>\\boxed{{42}}", "Q", correct=True)
    settings = DISTILL | {"control": True, "cut": True, "mode": "full", "steps": 30, "learning_rate": 1e-2}
    out = sft([trace], bases["untied"], tmp_path / "out", {"sft": settings})
    tokenizer = load_tokenizer(out)
    ids = tokenizer.chat_prompt_ids([{"role": "user", "content": "Q"}])
    ids += tokenizer.encode(f"<think>\nSo the answer is 42.{check}\n\nDone")
    assert record(out)["traces"]["cut"] == 1
    assert logits(out, ids)[-2].softmax(0)[ids[-1]] > 20 * logits(bases["untied"], ids)[-2].softmax(0)[ids[-1]]
