"""Where thinking starts and ends, in each model family's delimiters."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Style:
    name: str
    opening: str
    closings: tuple[str, ...]
    closing_text: str  # what to force on a model so that it stops thinking and answers


_HARMONY_FINAL = "<|channel|>final<|message|>"
_HARMONY_TURN = f"<|end|><|start|>assistant{_HARMONY_FINAL}"

STYLES = (
    Style("think", "<think>", ("</think>",), "\n</think>\n\n"),
    Style("gemma", "<|channel>thought", ("<channel|>",), "<channel|>"),
    # A bare <|end|> is no closing tag, since it ends any turn of Phi. The last form is what skipping specials leaves.
    Style(
        "gpt-oss", "<|channel|>analysis<|message|>", (_HARMONY_TURN, _HARMONY_FINAL, "assistantfinal"), _HARMONY_TURN
    ),
    Style("sky-t1", "<|begin_of_thought|>", ("<|end_of_thought|>",), "\n\n<|end_of_thought|>\n\n"),
    Style("reasoning", "<reasoning>", ("</reasoning>",), "\n</reasoning>\n"),
    Style("thinking", "<thinking>", ("</thinking>",), "\n</thinking>\n\n"),
    Style("magistral", "[THINK]", ("[/THINK]",), "[/THINK]"),
)
THINK = STYLES[0]

OPENINGS = {style.opening: style for style in STYLES}
CLOSINGS = {closing: style for style in STYLES for closing in style.closings}

# A model may write the opening tag although its prompt did. It counts this near the start, which allows a blank line.
LEADING_BYTES = 4
_PROMPT_END_IDS = 48
_TAG = re.compile("|".join(map(re.escape, [*OPENINGS, *CLOSINGS])))


@dataclass(frozen=True, slots=True)
class Thinking:
    """Character offsets in a response. One with no tags at all is thinking and answer at once."""

    start: int
    end: int
    answer_start: int  # past the closing tag; the response's length if thinking never closed; 0 with no tags
    opened: bool  # by a tag or by the prompt
    closed: bool
    style: Style | None

    @property
    def unfinished(self) -> bool:
        return self.opened and not self.closed


def opening_style(prompt: str | None) -> Style | None:
    """The style whose opening tag ends the prompt. A tag that the question merely mentions opens nothing."""
    ending = (prompt or "").rstrip()
    return next((style for style in STYLES if ending.endswith(style.opening)), None)


def opens_thinking(prompt: str | None) -> bool:
    return opening_style(prompt) is not None


def closes_thinking(prompt: str | None) -> bool:
    """The prompt ends with a closed block, as templates write it when thinking is switched off."""
    return (prompt or "").rstrip().endswith(tuple(CLOSINGS))


def prompt_opening(prompt: Any, tokenizer: Any = None, setting: bool | None = None) -> bool | Style:
    """Whether a response starts inside its thinking, and in which style if the prompt shows it.

    Prompt ids are what the model saw, so they decide. Text may be the bare question, so the tokenizer's chat
    template speaks for it. `setting` is `moves.prompt_opens_thinking`, which overrules both.
    """
    are_ids = not isinstance(prompt, str | None) and len(prompt) > 0 and not isinstance(prompt[0], Mapping)
    if are_ids:
        prompt = tokenizer.decode(prompt[-_PROMPT_END_IDS:])
    text = prompt if isinstance(prompt, str) else None
    if setting is not None:
        return setting and (opening_style(text) or True)
    return opening_style(text) or bool(
        not are_ids and tokenizer is not None and not closes_thinking(text) and tokenizer.opens_thinking
    )


def split_thinking(response: str, prompt: str | None = None, *, opened: bool | Style = False) -> Thinking:
    """Find the first block of thinking. `opened` says that the chat template opens it, where no prompt shows that.

    Once a style is open, only its own closing tag or </think> ends it, so a model may think about other tags.
    """
    style = opening_style(prompt) or (opened if isinstance(opened, Style) else None)
    is_open = style is not None or (bool(opened) and not closes_thinking(prompt))
    start = 0
    for tag in _TAG.finditer(response):
        if closing := CLOSINGS.get(tag[0]):
            if style in (None, closing) or closing is THINK:
                return Thinking(start, tag.start(), tag.end(), True, True, closing)
        elif not is_open or _leads(response, tag.start()):
            is_open, style, start = True, OPENINGS[tag[0]], tag.end()
    return Thinking(start, len(response), len(response) if is_open else 0, is_open, False, style)


def _leads(response: str, start: int) -> bool:
    return start <= LEADING_BYTES and len(response[:start].encode(errors="surrogatepass")) <= LEADING_BYTES


def answer_text(response: str, thinking: Thinking) -> str:
    """What follows the thinking, less any block that the model opens again, as it does after a tool's reply."""
    answer = response[thinking.answer_start :]
    if thinking.style is None:
        return answer
    first, *reopened = answer.split(thinking.style.opening)
    after_blocks = (block[split_thinking(block, opened=thinking.style).answer_start :] for block in reopened)
    return "\n".join([first, *after_blocks])
