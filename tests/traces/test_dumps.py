"""Rows in the layouts of other tools. The rows here are written for the tests; real dumps are read where present."""

import pytest

from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.thinking import split_thinking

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


def part(kind, text, key="text"):
    return {"type": kind, key: text}


THINKING_PARTS = [
    part("reasoning", "T", "reasoning"),
    part("reasoning", "T"),
    part("thinking", "T", "thinking"),
    part("thinking", [part("text", "T")], "thinking"),
    part("reasoning", [part("summary_text", "T")], "summary"),
    {"type": "reasoning", "reasoning": "cipher", "redacted": True, "summary": "T"},
    {"text": "T", "thought": True},
]


@pytest.mark.parametrize("thinking", THINKING_PARTS)
def test_typed_parts_keep_their_thinking(read, thinking):
    content = [thinking, part("tool_result", "42", "content"), part("text", "R")]
    assert read({"messages": [USER, REPLY | {"content": content}]})[0].response == THOUGHT


ITEMS = [
    {"type": "reasoning", "summary": [part("summary_text", "S")], "content": [part("reasoning_text", "T")]},
    {"type": "message", "role": "assistant", "content": [part("output_text", "R")]},
]
CUT_OFF_REPLIES = {
    "chat": completion((REPLY | {"reasoning_details": [part("reasoning.text", "T")]}, "length")),
    "responses": {"object": "response", "status": "incomplete", "reasoning": {"effort": "low"}, "output": ITEMS},
    "anthropic": {"type": "message", "content": [THINKING_PARTS[2], part("text", "R")], "stop_reason": "max_tokens"},
    "gemini": {
        "candidates": [{"content": {"parts": [THINKING_PARTS[-1], {"text": "R"}]}, "finishReason": "MAX_TOKENS"}]
    },
    "ollama chat": {"message": REPLY | {"thinking": "T"}, "done": True, "done_reason": "length"},
    "ollama generate": {"created_at": "", "response": "R", "thinking": "T", "done": True, "done_reason": "length"},
    "sglang": {"text": THOUGHT, "meta_info": {"finish_reason": {"type": "length"}}},
}


@pytest.mark.parametrize("server", CUT_OFF_REPLIES)
def test_a_reply_keeps_the_columns_beside_it(read, server):
    reply, own = CUT_OFF_REPLIES[server], {"question": "Q", "answer": 7, "correct": False}
    traces = read(own | reply, own | {"response": reply}, own | {"custom_id": "1", "response": {"body": reply}})
    assert [(t.prompt, t.response, t.ground_truth, t.correct, t.truncated) for t in traces] == [
        ("Q", THOUGHT, "7", False, True)
    ] * 3


def test_a_streamed_piece_is_no_trace(read):
    with pytest.raises(InputError, match="streamed"):
        read({"message": REPLY, "done": False})


def test_cut_off_flags(read):
    flags = [{"stop_reason": "max_tokens"}, {"status": "aborted"}, {"is_truncated": 1}, {"status": "completed"}]
    traces = read(*({"response": "R"} | flag for flag in [*flags, {"stop_reason": 128009}]))
    assert [trace.truncated for trace in traces] == [True, True, True, False, None]


def test_lm_eval_answers_whose_thinking_was_removed(read, capsys):
    def unfinished(*responses):
        arguments = {"gen_args_0": {"arg_0": "Q<think>\n", "arg_1": {"max_gen_toks": 50}}}
        traces = read(*({"doc": {}, "arguments": arguments, "resps": [[response]]} for response in responses))
        assert [trace.response for trace in traces] == list(responses)
        return [split_thinking(trace.response, trace.prompt).unfinished for trace in traces]

    assert unfinished("So", "T</think>R", "So") == [True, False, True] and not capsys.readouterr().err
    assert unfinished("R", "word " * 50) == [False, True] and "removed the thinking" in capsys.readouterr().err


def test_one_id_in_two_benchmarks_is_two_problems(read, tmp_path):
    row = {"problem_id": 0, "prompt": "Q", "response": "R", "answer": 1}
    first, reworded, *others = read(
        row, row | {"prompt": "Q?"}, row | {"benchmark": "b"}, row | {"prompt": "P", "answer": 2}
    )
    assert first.group == reworded.group and len({trace.group for trace in [first, *others]}) == 3
    write_jsonl(tmp_path / "other.jsonl", [row, row | {"prompt": "P"}])
    traces = list(read_traces(tmp_path))
    assert traces[0].group == traces[-2].group != traces[-1].group and traces[-1].problem_id == "0"


def test_a_traces_gold_position_becomes_its_letter(read):
    row = {"question": "Q", "choices": ["x", "y"], "answer": 1, "response": "B"}
    bare, shuffled, open_ended = read(row, row | {"prompt": "Q (A) y (B) x"}, row | {"prompt": "Q", "answer": "y"})
    assert [trace.ground_truth for trace in (bare, shuffled, open_ended)] == ["B", "A", "y"]
    assert "B. y" in bare.prompt and open_ended.prompt == "Q"
