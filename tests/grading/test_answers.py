from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from supertok_rl.grading.answers import gold_answers, last_answer
from supertok_rl.grading.grader import Grader, Verdict, correctness
from supertok_rl.traces.record import Trace

PLAINLY_RIGHT = [
    (r"\boxed{42}", 42),
    (r"\boxed{42}", np.float64(42.0)),
    (r"\boxed{0.00001}", 1e-5),
    (r"\boxed{24}", "024"),
    (r"\boxed{\dfrac{1}{2}}", "$0.5$"),
    (r"\boxed{\$1{,}250.00}", "1250"),
    (r"\boxed 7", r"It is $3 + 4 = \boxed{7}$ in all, as we have shown."),
    (r"\boxed{\left\{ 1, 2 \right\}}", r"\{1,2\}"),
    (r"\boxed{3}. No, it is \boxed{4}", "4"),
    (r"\boxed{1} and \boxed{2}", "1, 2"),
    ("Add 3 and 4.\n#### 7", "She has 3 + 4 eggs.\n#### 7"),
    ("\\boxed{7}\n#### Step 2 of the check", "7"),
    ("#### 18 dollars", "18"),
    ("<ANSWER>3</ANSWER>", "3"),
    ("**Final Answer:** 12 apples, from 3 boxes.", "12"),
    (r"The answer is \( x^2 \).", "x^2"),
    ("Adding 3 and −7 gives\n\n-4 in all.", -4),
    ("答案是 5。", "5"),
    (r"\boxed{\text{(B)}}", "B"),
    ("A is tempting. The answer is (C) since it fits.", "C"),
    ("Thinking it over,\n\nH. disruptive selection", "H"),
    (r"\boxed{B, C}", "BC"),
    (r"\boxed{\text{east}}", "East"),
    (r"\boxed{Paris}", ["Lyon", "Paris"]),
    (r"\boxed{0.5}", '["1/2", "half"]'),
    (r"\boxed{[1,2]}", "[1, 2]"),
]
PLAINLY_WRONG = [
    ("", "4"),
    (r"\boxed{4}. No, it is \boxed{3}", "4"),
    (r"\boxed{4} \boxed{4", "4"),
    (r"\boxed{}", "4"),
    (r"<think>\boxed{4}</think>I cannot say.", "4"),
    (r"\boxed{-4}", "4"),
    (r"\boxed{A or B}", "A"),
    (r"\boxed{(A), (B)}", "A"),
    ("A car is faster.", "A"),
    (r"\boxed{seat}", "east"),
]
FRAGMENTS = [
    *"{}$\\ \n.,(A1/",
    "\\boxed",
    "\\boxed{",
    "####",
    "<answer>",
    "</answer>",
    "answer is ",
    "\\(",
    "\\[",
    "\\text{",
]
fragments = st.lists(st.sampled_from([*FRAGMENTS, "\\frac{1}{0}", "٣", "²", "**"]) | st.text(max_size=3)).map("".join)


@pytest.mark.parametrize(("text", "gold"), PLAINLY_RIGHT)
def test_plain_answers_are_right_without_a_worker(text, gold):
    assert Grader().begin(text, gold) == Verdict(True)


@pytest.mark.parametrize(("text", "gold"), PLAINLY_WRONG)
def test_plain_answers_are_wrong_without_a_worker(text, gold):
    assert Grader().begin(text, gold) == Verdict(False)


@pytest.mark.parametrize(
    ("text", "gold", "correct"),
    [
        (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{\sqrt{2}}{2}", True),
        (r"\boxed{x = 2/7}", "2/7", True),
        (r"\boxed{(x+1)^2}", "x^2 + 2x + 1", True),
        (r"\boxed{0.333333}", "1/3", True),
        (r"\boxed{90^\circ}", 90, True),
        (r"\boxed{18 \text{ eggs}}", 18, True),
        (r"\boxed{(2, 1)}", "(1, 2)", False),
        (r"\boxed{3 \text{ or } 4}", "4", False),
        ("The answer is 3 or 4.", "4", False),
        (r"\boxed{2\pi}", "2", False),
        (r"\boxed{\sum_{k=1}^{4} k}", "10", True),
        (r"\boxed{\int_0^1 \gamma x \, dx}", r"\frac{\gamma}{2}", True),
        (r"\boxed{\frac{d}{dx} M x}", "m", False),
        (r"\boxed{0.0000001}", r"\sum_{k=7}^{7} 2 \cdot 10^{-k}", False),
        (r"\boxed{\int ) 5\%}", "5", False),
        (r"\boxed{1}", r"\frac{1}{", None),
        ("", r"\frac{1}{", None),
    ],
)
def test_algebra_is_graded_from_any_thread(text, gold, correct):
    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(Grader(), text, gold).result().correct is correct


@pytest.mark.parametrize(
    "gold", ["The farmer takes 1 goat across first.", "", None, float("nan"), {"a": 1}, '{"a": 1}', []]
)
def test_a_gold_answer_that_cannot_be_checked_is_counted_and_left_out(reward, gold):
    group = reward.score_many([r"\boxed{1}", r"\boxed{2}", "<think>cut"], [gold] * 3)
    assert all((score.score, score.bad_gold, score.grader_error) == (0, 1, 1) for score in group)
    assert reward.advantages(group) == [0, 0, 0]


@given(fragments)
def test_the_last_box_is_found_after_any_text(text):
    assert last_answer(f"{text}\n\\boxed{{x_{{1}}}}") == "x_{1}"


def test_long_runs_of_openers_do_not_stall_the_search():
    """A search that is quadratic in any of them would take hours."""
    for fragment in FRAGMENTS:
        assert last_answer(fragment * 100_000, "B") != "B"
        assert "B" not in gold_answers(fragment * 100_000)


def test_stored_traces_are_graded_without_a_tokenizer():
    traces = [Trace("4", ground_truth="4"), Trace("4", ground_truth="4", correct=False), Trace("4")]
    assert correctness([*traces, Trace("4", "Q<think>", correct=True)]) == [True, False, None, False]
