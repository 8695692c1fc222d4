"""The figure that the report opens with, its change in `compare`, and the commands that follow it."""

import random
import re
import shlex
from dataclasses import replace

import numpy as np
import pytest
from support.evaluations import LOOP, evaluation, novel, rounds, save, stating

from supertok_rl import read_traces
from supertok_rl.analysis.compare import compare
from supertok_rl.analysis.measures import Measurer
from supertok_rl.analysis.report import write_report
from supertok_rl.analysis.waste import PARTS
from supertok_rl.config import Config
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.traces.record import Trace


@pytest.fixture
def summary(tmp_path):
    return lambda traces, **options: write_report(traces, tmp_path / "page.html", overwrite=True, **options)


def shares(text):
    found = re.search(r"([\d.]+)% of the thinking is waste.*: ([\d.]+)% is re-checking and ([\d.]+)% is loops", text)
    return [float(figure) / 100 for figure in found.groups()]


def commands(text):
    return {words[1]: words[2:] for words in map(shlex.split, re.findall(r"^  (supertok .*)", text, re.M))}


@pytest.mark.parametrize(
    ("answers", "kinds"),
    [
        ((7, 7, 7, 7), ["work", "check", "cycle", "cycle"]),
        ((5, 7), ["work", "recovery"]),
        ((4, 5, 7, 7), ["work", "detour", "recovery", "check"]),
    ],
)
def test_each_round_counts_as_what_it_changed(answers, kinds):
    texts = rounds(random.Random(0), *answers)
    (sizes,) = Measurer(Config()).measure([Trace(f"<think>{''.join(texts)}</think>\\boxed{{7}}")])["parts"]
    expected = [sum(len(text) for text, kind in zip(texts, kinds, strict=True) if kind == part) for part in PARTS]
    assert sizes.tolist() == pytest.approx(expected[:-1], abs=4)


def test_a_loop_inside_a_check_counts_once_and_only_thinking_counts(run):
    first, check = rounds(random.Random(0), 7, 7)
    blocks = ["数学 😀. " + first + LOOP * 20 + check, "One more thing."]
    trace = Trace(f"<think>{blocks[0]}</think>{LOOP * 20}<think>{blocks[1]}</think>\\boxed{{7}}")
    for tokenizer in (None, run / "base"):
        (row,) = Measurer(Config(), tokenizer).measure([trace]).rows
        assert row["thinking"] == row["parts"].sum() == len("".join(blocks))
        assert row["waste"] == row["loops"] + row["rechecks"] == pytest.approx(row["thinking"] - len(first), abs=12)
        assert 17 * len(LOOP) < row["loops"] <= 20 * len(LOOP)


def test_the_figure_is_compares_and_a_fix_is_not_waste(summary):
    traces = stating(7, 7, 7, 7, problems=6) + stating(5, 7, problems=3) * 4 + evaluation(loops=(9, 9))
    habits = compare(traces, traces).habits
    assert shares(summary(traces)) == pytest.approx(
        [habits[one].new for one in ("waste", "rechecks", "loops")], abs=6e-4
    )
    fixed = summary(stating(5, 7))
    assert shares(fixed) == [0, 0, 0]
    assert "100.0% of right traces fixed an earlier answer" in fixed


def test_traces_with_no_answer_to_track_are_counted(summary):
    essays = [Trace(f"<think>{novel(random.Random(seed), 50)}</think>Done.") for seed in range(2)]
    traces = stating(7, 7, problems=6)
    traces[0] = replace(traces[0], response=traces[0].response.replace("It is \\boxed{7}", "It is \\boxed{9}"))
    text = summary(traces + essays)
    assert "25.0% of traces state no answer that can be tracked, and in 12.5% more the final answer is not" in text


def test_compare_shows_waste_and_true_recoveries(supertok, tmp_path):
    base = stating(5, 7, 7, 7) + stating(5, 7, 7, 7, correct=False, seed=1) + stating(5, 7, 7, 7, correct=None, seed=2)
    habits = compare(base, stating(7, 7)).habits
    assert (habits["recoveries"].base, habits["recoveries"].new) == pytest.approx((0.5, 0))
    assert (habits["waste"].base, habits["waste"].new) == pytest.approx((0.5, 0.5), abs=0.02)
    out = supertok("compare", save(tmp_path / "a.jsonl", base), "--against", save(tmp_path / "b.jsonl", stating(7))).out
    assert re.search(r"share of waste fell from \d\d\.\d% to 0\.0%: -\d\d\.\d \[.*\] points", out)
    assert re.search(r"true recovery fell from 50\.0% to 0\.0%: -50\.0 \[", out)


def test_waste_that_falls_because_answers_are_hidden_is_not_taken_on_trust(supertok, tmp_path):
    base = stating(7, 7, 7)
    new = [replace(trace, response=re.sub(r" So the answer is .*", "", trace.response)) for trace in base]
    files = [save(tmp_path / f"{name}.jsonl", side) for name, side in (("base", base), ("new", new))]
    assert "no answer to track rose from 0.0% to 100.0%" in supertok("compare", files[0], "--against", files[1]).out


def test_a_few_recoveries_do_not_give_a_sure_change():
    new = stating(5, 7, problems=30)[:1] + stating(7, problems=30)[1:]
    for side in (new, stating(7, problems=30)):
        change = compare(stating(7, problems=30), side).habits["recoveries"].change
        assert change.low < 0 < change.high


def test_the_commands_run_as_pasted(supertok, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traces = stating(7, 7, 7, problems=120) + evaluation(6, right=0, loops=(0, 60), benchmark="loops")
    name = save(tmp_path / "it's $HOME; `x`.jsonl", traces).name
    options = ["--tokenizer", str(run / "base"), "--set", "mining.bits_budget=9"]
    suggested = commands(supertok("report", name, "--out", "page.html", *options).out)
    assert suggested["train"][:3] == ["grpo", "--model", "$MODEL"]  # that folder holds a tokenizer and no model
    for verb in ("calibrate", "mine"):
        assert suggested[verb][0] == name
        assert suggested[verb][-2:] == options[-2:]
        assert supertok(verb, *suggested[verb]).code == 0
    for verb in ("generate", "train"):  # they need a model, so only their options are tried
        known = supertok(verb, "--help").out
        assert all(word in known for word in suggested[verb] if word.startswith("--"))


def test_calibrating_is_suggested_only_with_enough_problems_for_its_bound(summary):
    traces = stating(7, problems=9) + evaluation(6, right=0, loops=(0, 60), benchmark="loops")
    assert "--early-stop" in commands(summary(traces))["generate"] and "calibrate" not in commands(summary(traces))
    assert "calibrate" in commands(summary(traces, config={"stopping": {"false_stop": 0.1}}))


@pytest.mark.parametrize(("label", "model"), [("Qwen/Qwen3-8B", "Qwen/Qwen3-8B"), ("my best one; $(x)", "$MODEL")])
def test_the_traces_model_is_named_only_if_it_could_be_loaded(summary, label, model):
    assert commands(summary(stating(7, 7, 7, model=label)))["train"][2] == model


def test_a_dump_is_graded_against_a_problems_file_which_the_commands_then_name(supertok, tmp_path):
    dump = save(tmp_path / "dump.jsonl", stating(7, 7, 7, correct=None, ground_truth=None))
    problems = tmp_path / "my problems.jsonl"
    write_jsonl(problems, [{"question": f"Question {at}?", "answer": "7" if at < 6 else "8"} for at in range(8)])
    out = supertok("report", dump, "--problems", problems, "--out", tmp_path / "page.html").out
    assert "6 right, 2 wrong" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert commands(out)["generate"][2:4] == ["--problems", str(problems)]
    assert "$TRAIN" in commands(out)["train"]
    assert re.search(r"75\.0% +75\.0%", supertok("compare", dump, "--against", dump, "--problems", problems).out)


def test_what_training_aims_at_is_the_cycles_of_right_answers(summary):
    text = summary(stating(7, 7, 7, 7) + stating(7, 7, 7, 7, correct=False))
    assert float(re.search(r"Train it out: aims at ([\d.]+)%", text)[1]) == pytest.approx(25, abs=1)
    assert '"$TRACES"' in text and "TRACES to a file of traces" in text
    assert "train" not in commands(summary(stating(7, 7)))


def test_what_supertokens_would_save_is_a_ceiling_from_these_traces(summary, run):
    traces = list(read_traces(run / "eval/before.jsonl"))
    merged = Measurer(Config(), run / "base", run / "vocab").measure(traces)["steps"].sum()
    removed = sum(len(trace.token_ids) for trace in traces) - merged
    thinking = np.sum([score.thinking_steps for score in Measurer(Config(), run / "base").measure(traces).scores])
    assert f"saves at most {removed / thinking:.1%}" in summary(traces, tokenizer=run / "base", vocab=run / "vocab")
