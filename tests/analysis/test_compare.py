import json
from dataclasses import replace

import numpy as np
import pytest
from support.evaluations import PHRASES, SILENT_LOOP, evaluation, save, stating

from supertok_rl import Reward, read_traces
from supertok_rl.analysis.compare import compare
from supertok_rl.errors import InputError
from supertok_rl.vocab.tokenizer import load_tokenizer


def stages(run, *names):
    return [list(read_traces(run / "eval" / f"{name}.jsonl")) for name in names]


def test_accuracy_and_steps_are_those_that_the_reward_sees(run):
    base, new = stages(run, "before", "after")
    result, reward = compare(base, new, run / "sft").overall, Reward(run / "sft")
    steps = [np.mean([score.steps for score in reward.score_traces(side)]) for side in (base, new)]
    assert [result.length.base, result.length.new] == pytest.approx(steps)
    assert result.length.change.low < steps[1] / steps[0] - 1 < result.length.change.high < 0
    assert result.accuracy.new == pytest.approx(np.mean([trace.correct for trace in new]))


def test_adoption_counts_the_supertokens_that_were_emitted(run):
    base, new = stages(run, "before", "after")
    tokenizer, adoption = load_tokenizer(run / "base"), compare(base, new, run / "sft").adoption
    ids = np.concatenate([trace.token_ids for trace in new])
    unmerged = sum(len(tokenizer.encode(trace.response)) for trace in new)
    assert adoption.share.base == 0
    assert adoption.share.new == pytest.approx(np.mean(ids >= len(tokenizer)))
    assert adoption.saved.new == pytest.approx(1 - len(ids) / unmerged)
    assert (adoption.used, adoption.size) == (2, len(PHRASES))


def test_steps_come_from_ids_then_from_a_tokenizer_and_else_are_not_claimed(run):
    base, new = stages(run, "before", "after")
    text_only = [replace(trace, token_ids=None) for trace in base]
    from_ids = compare(base, new)
    assert from_ids.unit == "steps"
    assert compare(text_only, new, run / "base", new_tokenizer=run / "sft").overall.length == from_ids.overall.length
    in_characters = compare(text_only, new)
    assert in_characters.unit == "characters"
    assert in_characters.overall.length.new == pytest.approx(np.mean([len(trace.response) for trace in new]))


def test_an_extended_policy_without_its_ids_is_refused(run):
    with pytest.raises(InputError, match="has no token_ids"):
        compare(evaluation(), evaluation(), run / "sft")


def test_benchmarks_are_kept_apart_even_where_their_ids_collide():
    base = evaluation(right=1, benchmark="easy") + evaluation(right=0, benchmark="hard")
    result = compare(base, evaluation(right=1, benchmark="hard") + evaluation(right=1, benchmark="easy"))
    assert {one.name: one.accuracy.change.estimate for one in result.benchmarks} == pytest.approx(
        {"easy": 0, "hard": 1}
    )
    assert result.overall.problems == 24


def test_the_transition_that_training_removed_is_found():
    result = compare(evaluation(loops=(8, 8)), evaluation(seed=1))
    gone = result.transitions["backtracking", "hedging"]
    assert gone.new == 0
    assert gone.change.high < 0
    assert not result.gaming


@pytest.mark.parametrize("problems", [2, 6])
def test_a_move_that_is_hardly_ever_made_is_not_said_to_have_shifted(problems):
    def side(*endings):
        traces = evaluation(rollouts=1)
        for index, ending in enumerate(endings):
            traces[index] = replace(traces[index], response=f"<think>Alternatively, add them. {ending}</think>")
        return traces

    steady, hedged = "Therefore it is 7.", "Maybe it is 7."
    result = compare(side(*[steady] * problems), side(hedged, hedged, *[steady] * (problems - 2)))
    shift = result.transitions["strategy_shift", "hedging"].change
    assert shift.estimate == pytest.approx(2 / problems)
    assert shift.side_of(0) == 0


@pytest.mark.parametrize(
    ("change", "sign"),
    [
        (lambda text: "<think>\n</think>It is 7.", "Empty thinking rose"),
        (lambda text: "<think>Fine.</think>" + text.replace("think>", "aside>"), "behind the closing tag"),
    ],
)
def test_hidden_thinking_is_a_sign_of_gaming(change, sign):
    new = [replace(trace, response=change(trace.response)) for trace in evaluation(seed=1)]
    assert any(sign in found for found in compare(evaluation(), new).gaming)


def test_loops_that_lose_their_cues_are_a_sign_of_gaming():
    (sign,) = compare(evaluation(loops=(12, 12)), evaluation(loops=(12, 12), loop=SILENT_LOOP)).gaming
    assert "while repeats stayed" in sign


def test_answers_that_are_no_longer_stated_are_a_sign_of_gaming():
    base = stating(7, 7, 7, problems=12)
    hidden = [replace(one, response=one.response.replace("So the answer is \\boxed{7}", "Fine")) for one in base]
    (sign,) = compare(base, hidden).gaming
    assert "states no answer rose from 0.0% to 100.0%" in sign


def test_what_is_left_out_is_counted():
    base = evaluation(problems=14, ground_truth="7")
    base[0] = replace(base[0], correct=None)
    notes = " ".join(compare(base, evaluation(ground_truth="8")).notes)
    assert "2 problems are only on the base side" in notes
    assert "1 of 56 base traces have no grade" in notes
    assert "another ground truth" in notes


def test_several_models_on_one_side_are_said_to_count_as_seeds():
    notes = " ".join(compare(evaluation(model="a") + evaluation(model="b"), evaluation(model="c")).notes)
    assert "base side has 2 models, which count as seeds" in notes and "new side has 1 models" not in notes


def test_traces_without_labels_are_graded():
    sides = (evaluation(rollouts=1, correct=None, ground_truth=truth) for truth in ("8", "7"))
    accuracy = compare(*sides).overall.accuracy
    assert (accuracy.base, accuracy.new) == pytest.approx((0, 1))


def test_a_verifier_grades_traces_that_have_no_ground_truth(tmp_path):
    (tmp_path / "check.py").write_text("def seven(solution_str, **_):\n    return '{7}' in solution_str\n")
    new = evaluation(rollouts=1, correct=None)
    base = [replace(trace, response=trace.response.replace("{7}", "{8}")) for trace in new]
    accuracy = compare(base, new, config={"reward": {"verifier": f"{tmp_path}/check.py:seven"}}).overall.accuracy
    assert (accuracy.base, accuracy.new) == pytest.approx((0, 1))


def test_sides_with_nothing_in_common_are_refused():
    with pytest.raises(InputError, match=r"no problem in common.*'a'.*'b'"):
        compare(evaluation(benchmark="a"), evaluation(benchmark="b"))


def test_files_that_repeat_problems_are_seeds_and_files_that_split_them_are_not(supertok, tmp_path):
    whole = evaluation()
    base = [save(tmp_path / "first.jsonl", whole[:24]), save(tmp_path / "second.jsonl", whole[24:])]
    new = [
        save(tmp_path / f"{seed}.jsonl", [replace(trace, seed=None) for trace in evaluation(seed=seed, paragraphs=1)])
        for seed in range(3)
    ]
    result = supertok("compare", *base, "--margin", 0.1, "--against", *new, "--out", tmp_path / "out.json")
    overall = json.loads((tmp_path / "out.json").read_text())["overall"]
    assert (overall["seeds"], overall["traces"], overall["equivalence"]["margin"]) == ([1, 3], [48, 144], 0.1)
    assert f"Characters fell: {overall['length']['change']['estimate']:+.1%}" in result.out


def test_one_ungraded_trace_a_side_gives_figures_without_intervals(supertok, tmp_path):
    file = save(tmp_path / "one.jsonl", evaluation(1, 1, correct=None))
    result = supertok("compare", file, f"--against={file}")
    assert "Accuracy is unknown" in result.out
    assert "at least 5 problems" in result.out
    assert "nan" not in result.out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["F"], "both sides"),
        (["--against", "F"], "both sides"),
        (["F", "--against", "F", "--margn", "1"], "no option --margn"),
        (["F", "--against", "F", "--margin", "2"], "analysis.margin"),
        (["F", "--against", "missing.jsonl"], "missing.jsonl"),
        (["F", "--against", "F", "--out", "F"], "already exists"),
    ],
)
def test_bad_arguments_get_a_message(supertok, tmp_path, arguments, message):
    file = save(tmp_path / "traces.jsonl", evaluation(1, 1))
    result = supertok("compare", *(file if argument == "F" else argument for argument in arguments))
    assert result.code
    assert message in result.err
