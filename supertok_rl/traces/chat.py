"""Chat messages in their several forms, and thinking that was stored apart from its answer."""

import re
from typing import Any

from supertok_rl.traces.record import Messages
from supertok_rl.traces.values import wrong_kind

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "reasoning_details")

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant"}
_CONTENT_KEYS = ("content", "value", "parts", "prompt")  # OpenAI and Anthropic, ShareGPT, Gemini, OpenCompass
_THINKING_TYPE = re.compile("reason|think|thought")
_MEDIA_TYPE = re.compile("image|audio|video|file|document")
_NOT_THE_MODELS_TEXT = re.compile(f"tool|function|_call|{_MEDIA_TYPE.pattern}")
_PART_TEXT_KEYS = ("thinking", "reasoning", "text", "content", "refusal", "summary")  # a summary is the last resort


def is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, dict) and ("role" in first or "from" in first)


def is_parts(value: Any) -> bool:
    """A list of typed parts that make up one reply, as in OpenAI's Responses API."""
    if not isinstance(value, list) or not value or not all(isinstance(part, dict) and "type" in part for part in value):
        return False
    return all(part.get("role") in (None, "assistant") and part.get("from") is None for part in value)


def has_media(turns: Any) -> bool:
    """Whether a message holds an image or a sound, which its text alone would lack."""
    contents = (turn.get("content") for turn in (turns if isinstance(turns, list) else [turns]))
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, dict) and _MEDIA_TYPE.search(str(part.get("type"))) for part in parts)


def as_messages(value: Any, field: str) -> Messages:
    """Messages with a `role` and a text `content`, from any of the usual forms."""
    turns = value if isinstance(value, list) else [value]
    if not turns or not all(isinstance(turn, dict) and is_chat(turn) for turn in turns):
        raise wrong_kind(field, value, "text, or a list of messages with `role` and `content`")
    return tuple(_as_message(turn, field) for turn in turns)


def _as_message(turn: dict[str, Any], field: str) -> dict[str, Any]:
    # Parquet gives every message the keys of all the others, as nulls.
    message = {key: value for key, value in turn.items() if value is not None}
    role = str(message.pop("from", None) or message.get("role")).lower()
    content = next((message.pop(key) for key in _CONTENT_KEYS if key in message), "")
    if isinstance(content, list) and all(isinstance(part, dict | str) for part in content):
        if thinking := reasoning_text([part for part in content if _is_thinking(part)]):
            message["reasoning_content"] = thinking
        content = "".join(_text_of(part) for part in content if not _is_thinking(part))
    if not isinstance(content, str):
        raise wrong_kind(f"{field}.content", content, "text")
    return message | {"role": _ROLES.get(role, role), "content": content}


def reasoning_of(message: dict[str, Any]) -> str | None:
    return next((text for key in REASONING_KEYS if (text := reasoning_text(message.get(key)))), None)


def reasoning_text(value: Any) -> str | None:
    """Thinking, stored as text or as a list of parts. An object in its place is a request's settings."""
    if isinstance(value, list):
        value = _text_of(value, "\n\n")
    return value if isinstance(value, str) and value and not value.isspace() else None


def _is_thinking(part: Any) -> bool:
    if not isinstance(part, dict):
        return False
    return bool(_THINKING_TYPE.search(str(part.get("type"))) or any(map(part.get, ("thought", *REASONING_KEYS))))


def _text_of(part: Any, separator: str = "", depth: int = 6) -> str:
    """The text of a part, which may itself be a list of parts. Redacted thinking is a cipher, and is left out."""
    if isinstance(part, str):
        return part
    if isinstance(part, list) and depth:
        return separator.join(filter(None, (_text_of(inner, separator, depth - 1) for inner in part)))
    if not isinstance(part, dict) or not depth or _NOT_THE_MODELS_TEXT.search(str(part.get("type"))):
        return ""
    keys = ("summary",) if part.get("redacted") else _PART_TEXT_KEYS
    return next((text for key in keys if (text := _text_of(part.get(key), separator, depth - 1))), "")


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
