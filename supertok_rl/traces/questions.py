"""Puts together a question that a data set keeps in several columns."""

import re
from functools import lru_cache
from typing import Any

from supertok_rl.traces.columns import plain_name

# In the order in which they are joined.
_PARTS = (
    *("instruction", "context", "ctx", "passage", "paragraph", "article", "narrative", "story", "background"),
    *("scenario", "premise", "facts", "table", "body", "problem", "question_stem", "question", "query", "prompt"),
    "input",
)
# Prose that the model must not see, or that describes the row.
_NOT_THE_QUESTION = re.compile(
    "answer|solution|expla|rational|reason|think|thought|cot|proof|hint|support|response|output|completion|generat"
    "|predict|attempt|target|gold|truth|label|original|revis|comment|note|feedback|source|licen|cit|meta|topic|title"
    "|system|canary|test|option|choice|distractor|correct|ref"
)
_SHORT_INPUT = 20
_SENTENCE = re.compile(r"\w+ \w+[.?!:](\s|$)|[^\W\d_]{4}[。？！]")


def whole_question(row: dict[str, Any]) -> str | None:
    """The row's context and question, joined. A part that another one already holds is left out."""
    columns = _part_columns(tuple(row))
    if len(columns) < 2:
        return None
    texts = {column: text for column in columns if (text := _text(row[column]))}
    for column, text in list(texts.items()):
        is_operand = column.lower() == "input" and len(text) < _SHORT_INPUT  # "2", beside "Multiply by 2."
        if not is_operand and any(_holds(texts[other], text) for other in texts if other != column):
            del texts[column]
    return "\n\n".join(dict.fromkeys(texts.values())) or None


def left_over(row: dict[str, Any], question: str, used: set[str]) -> list[str]:
    """The columns that may be part of the question and are not in it: unknown ones with a sentence, and contexts."""
    parts = _part_columns(tuple(row))
    return [
        column
        for column, cell in row.items()
        if column not in used
        and (cell and isinstance(cell, dict) if column in parts else _is_prose(column, cell))
        and not (isinstance(cell, str) and _holds(question, cell))
    ]


@lru_cache(maxsize=64)
def _part_columns(columns: tuple[str, ...]) -> list[str]:
    by_name = {plain_name(column): column for column in columns}
    return [by_name[name] for name in _PARTS if name in by_name]


def _text(cell: Any) -> str | None:
    if isinstance(cell, list) and all(isinstance(line, str) for line in cell):
        cell = "\n".join(cell)
    return cell if isinstance(cell, str) and cell.strip() else None


def _holds(whole: str, part: str) -> bool:
    return part in whole or " ".join(part.split()) in " ".join(whole.split())


def _is_prose(column: str, cell: Any) -> bool:
    return isinstance(cell, str) and not _NOT_THE_QUESTION.search(column.lower()) and bool(_SENTENCE.search(cell))
