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
