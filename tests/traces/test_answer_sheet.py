"""Gold answers from a problems file, for a dump that has none; and the wording around a question."""

import json

import pytest

from supertok_rl import read_problems, read_traces
from supertok_rl.config import load_config
from supertok_rl.errors import ConfigError, InputError
from supertok_rl.grading.grader import Grader
from supertok_rl.runs.atomic import write_jsonl

PROBLEMS = [
    {"problem_id": 0, "question": "What is 2 + 3?", "answer": 5},
    {"problem_id": 1, "question": "Tom has 1 cat. What is 2 + 3?  Add his cat.", "answer": 6},
    {"problem_id": 2, "question": "Compute 7 * 8", "answer": 56},
    {"problem_id": 3, "question": "Which is even?", "choices": ["1", "4"], "answer": "B"},
    {"problem_id": 4, "question": "一加一等于几？", "answer": 2},
    {"problem_id": 6, "question": "How old is José?", "answer": 9},
    {"problem_id": 5, "question": "Count the set A.", "answer": 0},
]
BOX = r"Solve {question} Put the answer in \boxed{}, not {0} or {{x}} or ${y}."


@pytest.fixture
def joined(tmp_path):
    def read(*rows, problems=PROBLEMS, **settings):
        write_jsonl(tmp_path / "problems.jsonl", problems)
        write_jsonl(tmp_path / "dump.jsonl", [{"response": "R"} | row for row in rows])
        traces = read_traces(tmp_path / "dump.jsonl", problems=tmp_path / "problems.jsonl", config={"traces": settings})
        return [(trace.problem_id, trace.ground_truth) for trace in traces]

    return read


@pytest.mark.parametrize(
    ("row", "found"),
    [
        ({"problem_id": "2"}, ("2", "56")),
        ({"prompt": "What is 2+3?"}, ("0", "5")),
        ({"prompt": "<|im_start|>user\nTom has 1 cat.\r\nWhat is 2 + 3? Add his cat.<|im_end|>"}, ("1", "6")),
        ({"prompt": "<｜User｜>Compute 7 * 8<｜Assistant｜><think>\n"}, ("2", "56")),
        ({"prompt": "[INST] Compute 7 * 8 [/INST]"}, ("2", "56")),
        ({"prompt": "Compute 7 * 8 Let's think step by step."}, ("2", "56")),
        ({"prompt": "Q: What is 2 + 3?\nA: 5\n\nQ: Compute 7 * 8\nA:"}, ("2", "56")),
        ({"prompt": [{"role": "user", "content": "Which is even?\nChoices:\n(A) 1\n(B) 4"}]}, ("3", "B")),
        ({"prompt": "Count the set A.\nGo on."}, ("5", "0")),
        ({"prompt": "Count the set A.<|im_end|>"}, ("5", "0")),
        ({"prompt": "How old is Jose\u0301?"}, ("6", "9")),
        ({"prompt": "问题：一加一等于几？请推理。"}, ("4", "2")),
        ({"problem_id": "0", "prompt": "Compute 7 * 8"}, ("0", "56")),  # the dump counts in its own order
        ({"problem_id": "0", "answer": "what the model said"}, ("0", "5")),
    ],
)
def test_a_trace_finds_its_problem(joined, row, found):
    assert joined(row) == joined(row, prompt_template=BOX) == [found]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": "Compute 7 * 8 + 1"}, "no problem in .*problems.jsonl has its question"),
        ({"prompt": "Compute 7 * 81"}, "no problem"),
        ({"prompt": "Compute 7 * 8.5"}, "no problem"),
        ({"prompt": "Compute 7 * 8 < 60"}, "no problem"),
        ({"prompt": "Which is even?\nA. 4\nB. 1"}, "no problem"),  # the letter would be another
        ({"problem_id": "9"}, "has the id '9'"),
        ({"problem_id": "0", "prompt": "What is 4 + 4?"}, "has the id of .*row 1, but its prompt"),
        ({}, "no id and no prompt"),
    ],
)
def test_no_answer_is_guessed(joined, row, message):
    with pytest.raises(InputError, match=f"dump.jsonl, row 2: .*{message}"):
        joined({"problem_id": "0"}, row)
    assert joined({"problem_id": "0"}, row, skip_bad_rows=True) == [("0", "5")]


def test_a_worked_example_is_not_taken_for_missing_problems(joined):
    rows = [{"prompt": f"What is 2 + 3?\n5\n\nWhat is {n} - 1?"} for n in (1, 2)]
    with pytest.raises(InputError, match="may be a worked example"):
        joined(*rows)


def test_a_named_id_is_trusted_whatever_the_wording(joined):
    assert joined({"n": 0, "prompt": "Combien font 2 + 3 ?"}, columns={"problem_id": "n"}) == [("0", "5")]


def test_one_question_with_two_answers_needs_a_name(joined):
    twins = [{"question": "How many?", "answer": n, "benchmark": name} for n, name in ((1, "a"), (2, "b"))]
    assert joined({"prompt": "How many?", "benchmark": "b"}, problems=twins)[0][1] == "2"
    with pytest.raises(InputError, match="whose answers differ"):
        joined({"prompt": "How many?"}, problems=twins)
    with pytest.raises(InputError, match="holds no gold answers"):
        joined({"prompt": "How many?"}, problems=[{"question": "How many?"}])


def test_rows_name_their_problem_and_score_its_answer(supertok, words_folder, tmp_path):
    write_jsonl(problems := tmp_path / "problems.jsonl", PROBLEMS)
    rows = [
        {"problem_id": "0", "response": r"<think>\boxed{4}</think>The answer is 5.", "correct": False},
        {"problem_id": "3", "response": r"<think>So</think>\boxed{A}"},
        {"problem_id": "2", "response": r"<think>\boxed{56}"},
    ]
    write_jsonl(dump := tmp_path / "dump.jsonl", rows)
    scored = supertok("score", dump, "--tokenizer", words_folder, "--problems", problems)
    read = [(row["problem_id"], row["answer"], row["acc"]) for row in map(json.loads, scored.out.splitlines())]
    assert read == [("0", "5", 1), ("3", "A", 0), ("2", None, 0)]
    for verb in (["annotate"], ["replay", "--tokenizer", words_folder]):
        assert [json.loads(line)["problem_id"] for line in supertok(*verb, dump).out.splitlines()] == ["0", "3", "2"]


def test_a_verifier_gets_the_problems_extra_info(tmp_path):
    problems = [row | {"extra_info": {"passes": passes}} for row, passes in zip(PROBLEMS, (True, False), strict=False)]
    write_jsonl(tmp_path / "problems.jsonl", problems)
    write_jsonl(tmp_path / "dump.jsonl", ({"problem_id": n, "response": "R"} for n in (1, 0)))
    traces = read_traces(tmp_path / "dump.jsonl", problems=tmp_path / "problems.jsonl")
    assert Grader(verifier=lambda answer, extra_info: extra_info["passes"]).correctness(traces) == [False, True]


def test_calibrate_takes_the_gold_answers_too(supertok, words_folder, tmp_path):
    write_jsonl(
        problems := tmp_path / "problems.jsonl", ({"problem_id": n, "question": "Q?", "answer": 5} for n in range(9))
    )
    rows = [{"problem_id": n, "response": rf"<think>So it is.</think>\boxed{{{4 + n % 2}}}"} for n in range(9)]
    write_jsonl(dump := tmp_path / "dump.jsonl", rows)
    write_jsonl(whole := tmp_path / "whole.jsonl", (row | {"answer": 5} for row in rows))
    calibrate = ["calibrate", "--tokenizer", words_folder, "--false-stop", 0.4, "--out"]
    assert supertok(*calibrate, tmp_path / "none.yaml", dump).code == 1
    assert supertok(*calibrate, tmp_path / "joined.yaml", dump, "--problems", problems).code == 0
    assert supertok(*calibrate, tmp_path / "whole.yaml", whole).code == 0
    assert (tmp_path / "joined.yaml").read_text() == (tmp_path / "whole.yaml").read_text()


def test_a_template_wraps_the_last_turn_and_all_else_in_it_is_text(tmp_path):
    rows = [{"system": "Be brief.", "question": r"Is {question} in \{1\}?", "answer": "no"}, PROBLEMS[3]]
    write_jsonl(file := tmp_path / "problems.jsonl", rows)
    plain, wrapped = read_problems(file), read_problems(file, config={"traces": {"prompt_template": BOX}})
    assert wrapped[0].prompt == r"Solve Is {question} in \{1\}? Put the answer in \boxed{}, not {0} or {{x}} or ${y}."
    assert wrapped[0].messages[0] == plain[0].messages[0] and plain[1].prompt in wrapped[1].prompt
    assert [problem.problem_id for problem in wrapped] == [problem.problem_id for problem in plain]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (r"Box {problem} in \boxed{}", "lacks {question}"),
        (r'"{question} Use \boxed{}"', "control character"),
        (r"{question} Use \boxed{}", "quote it"),
    ],
)
def test_a_template_that_would_go_wrong_is_refused(value, message):
    with pytest.raises(ConfigError, match=message):
        load_config(overrides=[f"traces.prompt_template={value}"])


def test_grpo_gets_the_template_or_says_why_not(tmp_path):
    from supertok_rl.hosts.verl.problems import training_data
    from supertok_rl.hosts.verl.recipe import load_recipe

    write_jsonl(file := tmp_path / "problems.jsonl", PROBLEMS[:1])
    template = r"supertok.traces.prompt_template='{question} Use \boxed{}.'"
    recipe = load_recipe("grpo", [template, f"data.train_files={file}"])
    [part] = training_data(recipe, "data.train_files")
    assert part.table["prompt"][0][0]["content"].as_py() == r"What is 2 + 3? Use \boxed{}."
    recipe.data.train_files = str(part.as_file(tmp_path / "verl.parquet"))
    with pytest.raises(InputError, match="would not reach GRPO"):
        training_data(recipe, "data.train_files")
