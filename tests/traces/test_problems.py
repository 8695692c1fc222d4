import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from supertok_rl.errors import InputError
from supertok_rl.traces.problems import read_problems
from supertok_rl.traces.record import Problem

USER = {"role": "user", "content": "Q"}


@pytest.fixture
def read(tmp_path):
    def read_rows(*rows, **columns):
        (tmp_path / "p.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return read_problems(tmp_path / "p.jsonl", config={"traces": {"problem_columns": columns}})

    return read_rows


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (18, "18"),
        (18.0, "18"),
        (0, "0"),
        (1e-7, "0.0000001"),
        ("007", "007"),
        ("1,2", "1,2"),
        (" \\frac{1}{2}\n", "\\frac{1}{2}"),
        ("9 * 2 = <<9*2=18>>18\n#### 18", "18"),
        ("#### -1,200\n", "-1200"),
        ("#### Step 1\nAdd them, and get \\boxed{3}.", "#### Step 1\nAdd them, and get \\boxed{3}."),
        (["18"], "18"),
        ({"tests": [1]}, '{"tests":[1]}'),
        ("", None),
        (None, None),
    ],
)
def test_answers(read, answer, expected):
    assert read({"question": "Q", "answer": answer})[0].ground_truth == expected


def test_an_answer_that_lost_digits_is_refused(read):
    with pytest.raises(InputError, match=r"row 1: `ground_truth`.*in quotes"):
        read({"question": "Q", "answer": 10**30 + 1})


def test_the_short_answer_wins_over_the_solution(read):
    assert read({"Problem": "Q", "Solution": "long", "Answer": 3})[0].ground_truth == "3"


def test_verls_parquet(tmp_path):
    messages = [{"role": "system", "content": "S"}, USER]
    extra_info = {"index": 0, "problem_id": "p"}
    reward_model = {"style": "rule", "ground_truth": "7"}
    row = {"data_source": "gsm8k", "prompt": messages, "reward_model": reward_model, "extra_info": extra_info}
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "train.parquet")
    assert read_problems(tmp_path) == [Problem("p", tuple(messages), "7", "gsm8k", extra_info)]


def test_a_chats_solution_is_kept_from_the_model(read):
    (problem,) = read({"messages": [USER, {"role": "assistant", "content": "It is 7."}], "label": "7"})
    assert (problem.messages, problem.ground_truth) == ((USER,), "7")


def test_ids_come_from_the_question_and_not_from_its_place(read):
    first, second, again = read({"id": 0, "prompt": "Q"}, {"id": 0, "prompt": "R"}, {"id": 1, "prompt": [USER]})
    assert first.problem_id == again.problem_id != second.problem_id


def test_one_id_for_two_questions_is_refused(read):
    rows = {"problem_id": 1, "prompt": "Q"}, {"problem_id": "1", "prompt": "R"}
    with pytest.raises(InputError, match=r"row 2: the id '1'.*row 1"):
        read(*rows)
    assert len({problem.problem_id for problem in read(*rows, problem_id="ignore")}) == 2


def test_columns_by_option(read):
    with pytest.raises(InputError, match=r"traces.problem_columns.prompt="):
        read({"task": "Q", "key": 3})
    (problem,) = read({"task": "Q", "key": 3}, prompt="task", ground_truth="key")
    assert (problem.prompt, problem.ground_truth) == ("Q", "3")


def test_an_instruction_keeps_its_input(read):
    assert read({"instruction": "Add.", "input": "1, 2", "answer": 3})[0].prompt == "Add.\n\n1, 2"


def test_an_empty_question_is_refused(read):
    with pytest.raises(InputError, match="row 1: its question is empty"):
        read({"question": " ", "answer": 1})


LISTED = "Q\n\nA. w\nB. x\nC. y\nD. z\n\nAnswer with the letter of the correct option."
TEXTS = ["w", "x", "y", "z"]
BY_LETTER = dict(zip("ABCD", TEXTS, strict=True))
THIRD_IS_RIGHT = {
    "mmlu": {"choices": TEXTS, "answer": 2},
    "mmlu-pro": {"options": TEXTS, "answer": "C", "answer_index": 2, "cot_content": "Let us think. It is C."},
    "supergpqa": {"options": TEXTS, "answer": "y", "answer_letter": "C"},
    "c-eval": BY_LETTER | {"answer": "C"},
    "arc": {"choices": {"text": TEXTS, "label": ["1", "2", "3", "4"]}, "answerKey": "3"},
    "arc's own": {
        "question": {"stem": "Q", "choices": [{"text": t, "label": a} for a, t in BY_LETTER.items()]},
        "answerKey": "C",
    },
    "medqa": {"options": BY_LETTER, "answer": "y", "answer_idx": "C"},
    "medmcqa": {f"op{letter.lower()}": text for letter, text in BY_LETTER.items()} | {"cop": 2},
    "aqua": {"options": ["A)w", "B)x", "C)y", "D)z"], "rationale": "So it is y.", "correct": "C"},
    "mathqa": {"options": "a ) w , b ) x , c ) y , d ) z", "correct": "c"},
    "winogrande": {f"option{n}": text for n, text in enumerate(TEXTS, 1)} | {"answer": "3"},
    "musr": {"choices": str(TEXTS), "answer_index": 2},
    "numpy": {"choices": "['w' 'x'\n 'y' \"z\"]", "label": "2"},
    "by text": {"options": [*TEXTS, None], "answer": "y"},
    "in brackets": {"options": TEXTS, "target": "(C)"},
    "listed already": {"question": LISTED, "options": TEXTS, "answer": 2},
}


@pytest.mark.parametrize("layout", THIRD_IS_RIGHT)
def test_options_are_listed_and_the_answer_is_a_letter(read, layout):
    (problem,) = read({"question": "Q"} | THIRD_IS_RIGHT[layout])
    assert (problem.prompt, problem.ground_truth) == (LISTED, "C")


def test_options_stored_with_the_right_one_first_are_shuffled(read):
    wrong = {f"Incorrect Answer {n}": f"wrong {n}\n" for n in (1, 2, 3)}
    rows = [
        {"Pre-Revision Question": "Is it so?", "Question": "Q", "Correct Answer": f"right {n}"} | wrong
        for n in range(40)
    ]
    problems = read(*rows, {"question": "Q", "mc1_targets": {"choices": ["right", "w", "x"], "labels": [1, 0, 0]}})
    assert all(f"\n{problem.ground_truth}. right" in problem.prompt for problem in problems)
    assert {problem.ground_truth for problem in problems} == set("ABCD")
    assert read(rows[7]) == [problems[7]]


@pytest.mark.parametrize(
    ("options", "answers", "letters"),
    [
        (["1", "2", "3"], [0, 2], "AC"),
        (["x", "y", "z"], [1, 3], "AC"),
        (["2", "1", "0"], ["1", "2"], "BA"),
        (["2", "1", "64"], [1, 64], "BC"),
        ([2, 1, 3], [2, 1], "AB"),
        (["B", "C", "A"], ["A", "B"], "AB"),
        (["x", "y", "z"], ["A", "z"], "AC"),
    ],
)
def test_the_whole_file_shows_how_answers_name_options(read, options, answers, letters):
    problems = read(*({"question": "Q", "options": options, "answer": answer} for answer in answers))
    assert "".join(problem.ground_truth for problem in problems) == letters


def test_answers_that_leave_doubt_are_named(read, capsys):
    row = {"question": "Q", "options": TEXTS}
    assert read(row | {"answer": 1})[0].ground_truth == "B" and "a position from 1" in capsys.readouterr().err
    with pytest.raises(InputError, match="names none of its 4 options"):
        read(row | {"answer": "v"})
    with pytest.raises(InputError, match="names none of its 3 options"):
        read({"question": "Q"} | BY_LETTER | {"C": None, "answer": "C"})
    with pytest.raises(InputError, match="in another way"):
        read(row | {"answer": 0}, row | {"answer": 4})
    assert read(row | {"answer": "v"}, ground_truth="answer")[0].ground_truth == "v"
    assert read(row | {"answer": [0, 2]})[0].ground_truth == "AC"


def test_variables_are_not_options(read):
    assert read({"question": "Q", "a": 1, "b": 2, "answer": 1})[0].prompt == "Q"


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        ({"Question": "Q?", "Body": "Tom has 6."}, "Tom has 6.\n\nQ?"),
        ({"context": ["One.", "Two."], "question": "Q?"}, "One.\nTwo.\n\nQ?"),
        ({"Instruction": "Multiply by 2.", "Input": "2"}, "Multiply by 2.\n\n2"),
        ({"prompt": "Tom has 6. Q? Box it.", "body": "Tom has 6.", "question": "Q?"}, "Tom has 6. Q? Box it."),
        ({"worked_solution": "It is 6.", "topic": "Sums of things.", "question": "Q?", "context": None}, "Q?"),
    ],
)
def test_a_question_in_several_columns_is_joined(read, row, prompt):
    assert read(row | {"answer": 6})[0].prompt == prompt


def test_prose_that_is_left_over_is_named(read, capsys):
    row = {"setup": "Tom has six bags.", "question": "Q?", "answer": 6}
    with pytest.raises(InputError, match=r"`setup` was left over.*prompt=setup\+question"):
        read(row)
    assert read(row, prompt="setup+question")[0].prompt == "Tom has six bags.\n\nQ?"
    assert read(row, prompt="question")[0].prompt == "Q?"
    assert read(dict(reversed(row.items())))[0].prompt == "Q?" and "`setup` was left over" in capsys.readouterr().err


def test_benchmarks_may_share_ids(read):
    first, second = read(*({"problem_id": 0, "prompt": name, "benchmark": name} for name in "ab"))
    assert first.group != second.group


def test_a_question_is_not_asked_without_its_image(read):
    with pytest.raises(InputError, match="holds an image"):
        read({"messages": [USER | {"content": [{"type": "image_url"}, {"type": "text", "text": "Q"}]}]})
