"""Chat messages in their several spellings, and thinking that was stored apart from its answer."""

from typing import Any

from supertok_rl.traces.record import Messages
from supertok_rl.traces.values import wrong_kind

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}


def is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and ("role" in first or "from" in first)


def as_messages(value: Any, field: str) -> Messages:
    """Messages with a `role` and a text `content`, from OpenAI's, Anthropic's or ShareGPT's form."""
    turns = value if isinstance(value, list) else [value]
    if not turns or not all(isinstance(turn, dict) and is_chat(turn) for turn in turns):
        raise wrong_kind(field, value, "text, or a list of messages with `role` and `content`")
    return tuple(_as_message(turn, field) for turn in turns)


def _as_message(turn: dict[str, Any], field: str) -> dict[str, Any]:
    # Parquet gives every message the keys of all the others, as nulls.
    message = {key: value for key, value in turn.items() if value is not None}
    role = str(message.pop("from", None) or message.get("role")).lower()
    content = message.pop("value", None) or message.get("content", "")
    if isinstance(content, list) and all(isinstance(part, dict) for part in content):
        if thinking := "".join(str(part.get("thinking") or "") for part in content):
            message["reasoning_content"] = thinking
        content = "".join(str(part.get("text") or "") for part in content)
    if not isinstance(content, str):
        raise wrong_kind(f"{field}.content", content, "text")
    return message | {"role": _ROLES.get(role, role), "content": content}


def reasoning_of(message: dict[str, Any]) -> str | None:
    return next((text for key in REASONING_KEYS if isinstance(text := message.get(key), str) and text), None)


def question_of(messages: Messages) -> str | None:
    return next((message["content"] for message in reversed(messages) if message["role"] == "user"), None)


def with_reasoning(reasoning: str, answer: str) -> str:
    """The response as the model wrote it, before a server took it apart. With no answer, the thinking never closed."""
    if answer.lstrip().startswith("<think>") or ("</think>" in answer and reasoning.strip() in answer):
        return answer
    if not reasoning.lstrip().startswith("<think>"):
        reasoning = ("<think>" if reasoning.startswith("\n") else "<think>\n") + reasoning
    if not answer:
        return reasoning
    if not reasoning.rstrip().endswith("</think>"):
        reasoning += "</think>" if reasoning.endswith("\n") else "\n</think>"
    return reasoning + ("" if answer.startswith("\n") else "\n\n") + answer
