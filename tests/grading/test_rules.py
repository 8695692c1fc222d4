"""The quick rule, on the kinds of answer that graders get wrong."""

import json
import re
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from supertok_rl.grading import answer_key, gold_answers, last_answer, same_answer
from supertok_rl.grading.grader import Grader, Verdict

LINES = [line for line in Path(__file__).with_name("cases.txt").read_text("utf-8").splitlines() if line[:1] not in "#"]
PIECES = [
    *"0123456789xeimAB+-*/^_(){}[]|,.:=<>!%°π√∞± ~$&\n",
    *(
        r"\frac",
        r"\sqrt",
        r"\sin",
        r"\log",
        r"\binom",
        r"\text{",
        r"\{",
        r"\}",
        r"\cup",
        r"\in",
        r"\lfloor",
        r"\rfloor",
    ),
    *(
        r"\begin{pmatrix}",
        r"\end{pmatrix}",
        r"\\",
        r"\approx",
        r"\ne",
        r"\overline{3}",
        r"\vec",
        "999",
        "1e9",
        "٣",
        "²",
    ),
    *(" or ", " and ", " not ", " cm", " million", " per ", " square", "answer is ", r"\boxed{", "**", "pm", "万"),
]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.parametrize("line", LINES, ids=lambda line: line[:30])
def test_each_kind_is_graded_without_a_worker(line):
    gold, label, responses = re.split(" (right|wrong): ", line, maxsplit=1)
    grader = Grader()
    for response in responses.replace("⏎", "\n").split(" ||| "):
        text = f"\\boxed{{{response[1:]}}}" if response.startswith("@") else response
        assert grader.begin(f"<think>Hm.</think>{text}", gold) == Verdict(label == "right"), response


def test_the_shared_cases_hold(shared_data):
    grader = Grader({"reward": {"grader_timeout": 0.5}})
    for row in map(json.loads, (shared_data.parent / "cases" / "grading.jsonl").read_text().splitlines()):
        assert grader(row["response"], row["ground_truth"]).correct == row["expect_acc"], row


@settings(max_examples=500)
@given(texts, texts)
def test_no_text_makes_the_rule_raise(text, other):
    """A crash leaves the rollout out of its group, so no response may be able to cause one."""
    for gold in [*gold_answers(other), "A", "1, 2", "east", "5 cm", "x = 1", "(1, 2]"]:
        assert same_answer(last_answer(text, gold) or "", gold) in (True, False, None)
        assert same_answer(text, gold) in (True, False, None)
    assert isinstance(answer_key(text), str)


@given(st.fractions(max_denominator=10**6), st.integers(-300, 300))
def test_numbers_of_any_size_equal_their_other_spellings_and_not_their_neighbours(number, power):
    def spelt(value):
        return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"

    gold = rf"{spelt(number)} \times 10^{{{power}}} \sqrt{{2}}"
    scaled = number * Fraction(10) ** power
    assert same_answer(rf"\sqrt{{8}} \cdot {spelt(scaled / 2)}", gold)
    assert same_answer(rf"\sqrt{{2}} \cdot {spelt(scaled + Fraction(10) ** (power - 7))}", gold) is False


def test_the_spellings_of_an_answer_share_a_key_and_other_answers_do_not():
    spellings = [
        ["0.5", r"\frac12", "x = 1/2", r"0.5 \text{ cm}"],
        [r"2\sqrt{2}", "√8"],
        ["(x+1)^2", "x^2+2x+1"],
        ["1, 2", r"\{2, 1\}"],
        ["(1, 2)"],
        ["(2, 1)"],
        ["B", r"\text{(B)}"],
        [r"\text{East}", "east"],
        ["8m"],
        ["8"],
    ]
    keys = [set(map(answer_key, group)) for group in spellings]
    assert all(len(group) == 1 for group in keys) and len(set().union(*keys)) == len(keys)


@pytest.mark.parametrize(
    ("answer", "gold"), [(r"\int_0^1 x dx", "1/2"), ("9^{9^9}", "4"), ("4", r"\frac{1}{"), ("", "1+")]
)
def test_it_says_when_it_cannot_tell(answer, gold):
    assert same_answer(answer, gold) is None


def test_it_loads_no_algebra_and_no_workers():
    script = "import sys; from supertok_rl.grading import *; print(same_answer('√8', '2√2'), *sys.modules)"
    same, *loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert same == "True" and not {"sympy", "numba", "math_verify", "supertok_rl.grading.workers"} & set(loaded)
