"""Rows as other tools write them, where a column's name alone does not tell what it means."""

from typing import Any

from supertok_rl.traces.columns import dig
from supertok_rl.traces.rows import BadRow
from supertok_rl.traces.values import content_id

Row = dict[str, Any]

# Metrics of lighteval that judge one answer right or wrong. The others are averages or overlaps.
_LIGHTEVAL_VERDICTS = ("extractive_match", "math_pass@1:1_samples", "gpqa_pass@1:1_samples")


class FailedRequest(BadRow):
    """An API's record of a request that gave no response."""


def read_dump(row: Row) -> Row | None:
    """The trace fields of a row in a known layout, else None. A list under `response` stands for several traces."""
    if "resps" in row and "doc" in row:
        return _lm_eval(row)
    if isinstance(row.get("predictions"), list) and "full_prompt" in row:
        return _lighteval(row)
    if isinstance(row.get("model_response"), dict) and "doc" in row:
        return _lighteval_nested(row)
    if isinstance(row.get("code"), list) and "gt" in row and "pred" in row:
        return _qwen_math(row)
    if "custom_id" in row and not isinstance(row.get("response", ""), str):
        return _batch_result(row)
    if _is_completion(row):
        return _completion(row)
    if row.get("type") == "message" and "stop_reason" in row:
        return {"response": {"role": "assistant", "content": row.get("content")}, "truncated": row["stop_reason"]}
    return None


def _lm_eval(row: Row) -> Row:
    # Its `exact_match` is not taken: it fails a right answer that the task's regex does not find, such as a boxed one.
    return {
        "response": dig(row, "resps", "0"),
        "prompt": dig(row, "arguments", "gen_args_0", "arg_0") or dig(row, "arguments", "0", "0"),
        "problem_id": row.get("doc_hash") or content_id(row["doc"]),  # `doc_id` starts again in every task
        "ground_truth": row.get("target"),
    }


def _lighteval(row: Row) -> Row:
    # Its `truncated` counts tokens cut from the prompt, and says nothing of the response.
    responses = row["predictions"]
    responses = responses[0] if len(responses) == 1 and isinstance(responses[0], list) else responses
    return {
        "response": responses,
        "prompt": row["full_prompt"],
        "problem_id": content_id(row.get("example") or row["full_prompt"]),
        "ground_truth": dig(row, "gold", "0"),
        "correct": _lighteval_verdict(row.get("metrics"), responses),
    }


def _lighteval_nested(row: Row) -> Row:
    responses, gold = dig(row, "model_response", "text"), dig(row, "doc", "gold_index")
    return {
        "response": responses,
        "prompt": dig(row, "model_response", "input") or dig(row, "doc", "query"),
        "problem_id": content_id(dig(row, "doc", "query")),
        "ground_truth": dig(row, "doc", "choices", str(dig(gold, "0") if isinstance(gold, list) else gold)),
        "correct": _lighteval_verdict(row.get("metric"), responses),
        "benchmark": dig(row, "doc", "task_name"),
    }


def _lighteval_verdict(metrics: Any, responses: Any) -> Any:
    if not isinstance(responses, list) or len(responses) != 1:
        return None
    return next((verdict for name in _LIGHTEVAL_VERDICTS if (verdict := dig(metrics, name)) in (0, 1)), None)


def _qwen_math(row: Row) -> Row:
    # Here `score` holds the checker's true or false for each sample. Numbers in its place could be anything.
    verdicts = row.get("score")
    are_verdicts = isinstance(verdicts, list) and all(isinstance(verdict, bool) for verdict in verdicts)
    return {
        "response": row["code"],
        "prompt": row.get("question"),
        "ground_truth": row["gt"],
        "correct": verdicts if are_verdicts else None,
        "truncated": row.get("finish_reason"),
    }


def _batch_result(row: Row) -> Row:
    body = dig(row, "response", "body") or row["response"]
    if not _is_completion(body):
        raise FailedRequest("the request failed")
    return _completion(body) | {"problem_id": row["custom_id"]}


def _is_completion(body: Any) -> bool:
    choice = dig(body, "choices", "0")
    return isinstance(choice, dict) and ("message" in choice or "finish_reason" in choice)


def _completion(body: Row) -> Row:
    choices = body["choices"]
    replies = [dig(choice, "message") or dig(choice, "text") for choice in choices]
    return {
        "response": Samples({"role": "assistant"} | reply if isinstance(reply, dict) else reply for reply in replies),
        "truncated": [dig(choice, "finish_reason") for choice in choices],
        "model": body.get("model"),
    }


class Samples(list[Any]):
    """Several responses to one prompt. A plain list of messages would be one conversation."""
