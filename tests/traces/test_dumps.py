"""Rows in the layouts of other tools. The rows here are written for the tests; real dumps are read where present."""

import pytest

from supertok_rl.files import write_jsonl
from supertok_rl.traces.loading import read_traces

USER, REPLY = {"role": "user", "content": "Q"}, {"role": "assistant", "content": "R"}
THOUGHT = "<think>\nT\n</think>\n\nR"


@pytest.fixture
def read(tmp_path):
    def read_rows(*rows):
        write_jsonl(tmp_path / "dump.jsonl", rows)
        return list(read_traces(tmp_path / "dump.jsonl"))

    return read_rows


def completion(*choices):
    return {"model": "m", "choices": [{"message": message, "finish_reason": reason} for message, reason in choices]}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, REPLY | {"reasoning_content": "T"}]},
        {"messages": [USER, {"role": "assistant", "content": [{"thinking": "T"}, {"type": "text", "text": "R"}]}]},
        {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": THOUGHT}]},
        {"prompt": [USER], "completion": [REPLY | {"thinking": "T"}]},
        {"messages": [USER], "response": THOUGHT},
        {"question": "Q", "reasoning": "T", "output": "R", "token_ids": [5]},
        {"question": "Q", "reasoning": "T", "output": THOUGHT},
        {"question": "Q", "reasoning": "<think>\nT\n</think>", "output": "R"},
    ],
)
def test_chats_and_separate_reasoning_give_the_text_that_the_model_wrote(read, row):
    (trace,) = read(row)
    assert (trace.prompt, trace.response, trace.token_ids) == ("Q", THOUGHT, None)
    assert trace.messages in (None, (USER,))


def test_conversations_that_end_in_the_same_words_are_different_problems(read):
    first, second = read(*({"messages": [USER | {"content": text}, REPLY, USER, REPLY]} for text in "AB"))
    assert first.group != second.group
    assert len(first.messages) == 3


def test_each_choice_of_a_chat_completion_is_a_trace_of_one_group(read):
    done, cut = read(completion((REPLY | {"reasoning": "T"}, "stop"), ({"content": None, "reasoning": "T"}, "length")))
    assert (done.response, done.truncated, done.model) == (THOUGHT, False, "m")
    assert (cut.response, cut.truncated) == ("<think>\nT", True)
    assert done.group == cut.group


def test_failed_requests_of_a_batch_are_counted_and_left_out(read, capsys):
    (trace,) = read(
        {"custom_id": "r1", "response": None, "error": {"code": "timeout"}},
        {"custom_id": "r2", "response": {"status_code": 200, "body": completion((REPLY, "stop"))}},
        {"custom_id": "r3", "response": {"status_code": 400, "body": {"error": {}}}},
    )
    assert (trace.problem_id, trace.response) == ("r2", "R")
    assert "Left out 2 of 3 rows" in capsys.readouterr().err


def test_verl_dumps_take_acc_and_not_score(read):
    row = {"input": "Q", "output": "R", "gts": "7", "score": 1.0, "step": 1}
    traces = read(row, row | {"acc": 0.0}, row | {"acc": True}, row | {"acc": 0.5}, row | {"acc": 0, "grader_error": 1})
    assert [trace.correct for trace in traces] == [None, False, True, None, None]
    assert {(trace.group, trace.ground_truth) for trace in traces} == {("Q", "7")}


def test_lm_eval_samples_are_read_once_and_left_to_the_grader(read):
    row = {
        "doc_id": 0,
        "doc": {"question": "Q"},
        "target": "Add them.\n#### 1,200",
        "arguments": {"gen_args_0": {"arg_0": "User: Q"}},
        "resps": [["A", "B"]],
        "exact_match": 0.0,
    }
    traces = read(row | {"filter": "strict"}, row | {"filter": "flexible"})
    assert [(t.prompt, t.response, t.ground_truth, t.correct) for t in traces] == [
        ("User: Q", response, "1200", None) for response in "AB"
    ]


def test_lighteval_details(read):
    flat = {"example": "Q", "full_prompt": "P", "predictions": ["R"], "gold": ["7"], "truncated": [12]}
    nested = {"doc": {"query": "Q", "choices": ["7"], "gold_index": 0}, "model_response": {"input": "P", "text": ["R"]}}
    old, new = read(flat | {"metrics": {"extractive_match": 1.0}}, nested | {"metric": {"extractive_match": 1.0}})
    assert old.to_row() == new.to_row()
    assert (old.prompt, old.response, old.ground_truth, old.correct, old.truncated) == ("P", "R", "7", True, None)


def test_qwen_math_verdicts_are_taken_only_as_booleans(read):
    row = {"idx": 0, "question": "Q", "gt": "7", "code": ["A", "B"], "pred": ["7", "8"]}
    traces = read(row | {"score": [True, False]}, row | {"score": [1.0, 0.0]})
    assert [trace.correct for trace in traces] == [True, False, None, None]


def test_lists_of_responses_take_their_own_values(read):
    row = {"responses": ["A", "B"], "finish_reasons": ["stop", "length"], "token_ids": [[1], [2, 3]], "answer": 7.0}
    assert [(t.response, t.truncated, t.token_ids, t.ground_truth) for t in read(row)] == [
        ("A", False, [1], "7"),
        ("B", True, [2, 3], "7"),
    ]


def test_vllm_outputs_keep_their_ids(read):
    (trace,) = read({"prompt": "Q", "outputs": [{"text": "R", "token_ids": [4], "finish_reason": "length"}]})
    assert (trace.response, trace.token_ids, trace.truncated) == ("R", [4], True)


@pytest.mark.parametrize(
    ("name", "count", "labelled", "with_answer"),
    [
        ("chat-completion.json", 1, 0, 0),
        ("lighteval-details.parquet", 30, 30, 30),
        ("lm-eval-samples.jsonl", 20, 0, 20),
        ("openai-batch-output.jsonl", 3, 0, 0),
        ("qwen-math-eval.jsonl", 6, 6, 6),
        ("verl-rollout-step1.jsonl", 128, 0, 0),
    ],
)
def test_real_dumps_load_as_they_are(shared_data, name, count, labelled, with_answer):
    traces = list(read_traces(shared_data / "dumps" / name))
    assert sum(bool(trace.response) for trace in traces) == count
    assert sum(trace.correct is not None for trace in traces) == labelled
    assert sum(trace.ground_truth is not None for trace in traces) == with_answer
