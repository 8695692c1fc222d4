"""Where thinking starts and ends, in each model family's delimiters."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from supertok_rl.config.reward import MAX_TAG_BYTES, MovesConfig


@dataclass(frozen=True, slots=True, eq=False)  # hashed by identity, being a cache's key for every response
class Style:
    name: str
    openings: tuple[str, ...]
    closings: tuple[str, ...]
    closing_text: str  # what to force on a model so that it stops thinking and answers
    # Any model might write such tags in passing, so they open only a response's start, and close only what they opened.
    is_prose: bool = False

    @property
    def opening(self) -> str:
        return self.openings[0]


Styles = tuple[Style, ...]


def _pair(name: str, opening: str, closing: str, closing_text: str | None = None) -> Style:
    return Style(name, (opening,), (closing,), closing_text or closing)


_HARMONY_FINAL = "<|channel|>final<|message|>"
_HARMONY_TURN = f"<|end|><|start|>assistant{_HARMONY_FINAL}"

STYLES: Styles = (
    _pair("think", "<think>", "</think>", "\n</think>\n\n"),
    _pair("gemma", "<|channel>thought", "<channel|>"),
    # A bare <|end|> is no closing tag, since it ends any turn of Phi. The last form is what skipping specials leaves.
    Style(
        "gpt-oss", ("<|channel|>analysis<|message|>",), (_HARMONY_TURN, _HARMONY_FINAL, "assistantfinal"), _HARMONY_TURN
    ),
    _pair("sky-t1", "<|begin_of_thought|>", "<|end_of_thought|>", "\n\n<|end_of_thought|>\n\n"),
    _pair("reasoning", "<reasoning>", "</reasoning>", "\n</reasoning>\n"),
    _pair("thinking", "<thinking>", "</thinking>", "\n</thinking>\n\n"),
    _pair("magistral", "[THINK]", "[/THINK]"),
    _pair("seed-oss", "<seed:think>", "</seed:think>"),
    _pair("exaone", "<thought>", "</thought>", "\n</thought>\n\n"),
    _pair("cohere", "<|START_THINKING|>", "<|END_THINKING|>"),
    _pair("minimax-m3", "<mm:think>", "</mm:think>"),
    _pair("kimi-vl", "◁think▷", "◁/think▷"),
    Style(
        "granite",
        ("Here is my thought process:", "Here's my thought process:"),
        ("Here is my response:", "Here's my response:"),
        "\n\nHere is my response:\n",
        is_prose=True,
    ),
)
THINK = STYLES[0]

# A model may write the opening tag although its prompt did. It counts this near the start, which allows a blank line.
LEADING_BYTES = 4
_PROMPT_END_IDS = 96
_LEADING_TAG = re.compile(r"\s{0,4}(<\|?([A-Za-z][\w:▁-]{2,40})\|?>|\[([A-Z_]{4,40})\])")
_TRAILING_TAG = re.compile(
    r"([<\[](?!/|\|?end)[\w|:▁-]{0,20}(?:think|thought|reason)[\w|:▁-]{0,20}[>\]])\s*\Z", re.IGNORECASE
)
_NOT_THINKING = re.compile(
    r"answer|solution|response|output|result|final|text|box|tool|function|code|html|div|table|assistant|im_|eot|eos|pad",
    re.IGNORECASE,
)
_TAG_SIDE = re.compile(r"(?:begin|start)(?:_of)?_|_(?:begin|start|prefix)", re.IGNORECASE)
_MOST_REPORTED = 5
_reported_tags: set[str] = set()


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


def styles_of(settings: MovesConfig) -> Styles:
    """The built-in styles, with the pair in `moves.thinking_tags`."""
    return _with_pair(*settings.thinking_tags) if settings.thinking_tags else STYLES


@cache
def _with_pair(opening: str, closing: str) -> Styles:
    """A tag belongs to one style, so a pair that shares one with a built-in style joins that style."""
    for at, style in enumerate(STYLES):
        if opening in style.openings or closing in style.closings:
            closing_text = style.closing_text if closing in style.closings else closing
            joined = Style(style.name, (opening, *style.openings), (closing, *style.closings), closing_text)
            return (*STYLES[:at], joined, *STYLES[at + 1 :])
    return (*STYLES, _pair("own", opening, closing))


def openings_of(styles: Styles) -> dict[str, Style]:
    return {tag: style for style in styles for tag in style.openings}


def closings_of(styles: Styles) -> dict[str, Style]:
    return {tag: style for style in styles for tag in style.closings}


def opening_style(prompt: str | None, styles: Styles = STYLES) -> Style | None:
    """The style whose opening tag ends the prompt. A tag that the question merely mentions opens nothing."""
    ending = (prompt or "").rstrip()
    return next((style for style in styles if ending.endswith(style.openings)), None) if ending else None


def closes_thinking(prompt: str | None, styles: Styles = STYLES) -> bool:
    """The prompt ends with a closed block, as templates write it when thinking is switched off."""
    ending = (prompt or "").rstrip()
    return bool(ending) and any(ending.endswith(style.closings) for style in styles)


def prompt_opening(prompt: Any, tokenizer: Any, settings: MovesConfig) -> bool | Style:
    """Whether a response starts inside its thinking, and in which style if the prompt shows it.

    Prompt ids are what the model saw, so they decide. Text may be the bare question, so the tokenizer's chat
    template speaks for it. `moves.prompt_opens_thinking` overrules both.
    """
    are_ids = not isinstance(prompt, str | None) and len(prompt) > 0 and not isinstance(prompt[0], Mapping)
    if are_ids:
        prompt = tokenizer.decode(prompt[-_PROMPT_END_IDS:])
    styles = styles_of(settings)
    shown = _left_by(prompt.rstrip()[-MAX_TAG_BYTES:], styles) if isinstance(prompt, str) else None
    if settings.prompt_opens_thinking is not None:
        return settings.prompt_opens_thinking and (shown or True)
    if shown is None and not are_ids and tokenizer is not None:
        return bool(_left_by(tokenizer.sample_prompt, styles))
    return shown or False


@lru_cache(maxsize=256)
def _left_by(prompt: str, styles: Styles) -> Style | bool | None:
    """The style that a prompt's end leaves open, False if it closes one, or None if it does neither."""
    if style := opening_style(prompt, styles):
        return style
    if closes_thinking(prompt, styles):
        return False
    if tag := _TRAILING_TAG.search(prompt[-MAX_TAG_BYTES:]):
        _report(tag[1], "a prompt ends")
    return None


def split_thinking(
    response: str, prompt: str | None = None, *, opened: bool | Style = False, styles: Styles = STYLES
) -> Thinking:
    """Find the first block of thinking. `opened` says that the chat template opens it, where no prompt shows that.

    Once a style is open, only its own closing tag or </think> ends it, so a model may think about other tags.
    """
    style = opening_style(prompt, styles) or (opened if isinstance(opened, Style) else None)
    is_open = style is not None or (bool(opened) and not closes_thinking(prompt, styles))
    start = 0
    while found := _next_tag(response, start, styles, style, is_open):
        tag, owner = found
        if tag[0] in owner.closings:
            return Thinking(start, tag.start(), tag.end(), True, True, owner)
        is_open, style, start = True, owner, tag.end()
    if not is_open:
        unknown_style(response)
    return Thinking(start, len(response), len(response) if is_open else 0, is_open, False, style)


def unknown_style(response: str) -> Style | None:
    """For a response with no known tags: a guess at its style, if it starts with a tag. The user is told of it."""
    if (tag := _LEADING_TAG.match(response)) is None or _NOT_THINKING.search(name := tag[2] or tag[3]):
        return None
    _report(tag[1], "a response starts")
    core = re.escape(_TAG_SIDE.sub("", name))
    closing = re.compile(rf"[<\[][\w|/:▁-]{{0,20}}{core}[\w|/:▁-]{{0,20}}[>\]]").search(response, tag.end())
    return _pair("unknown", tag[1], closing[0] if closing else f"</{name}>")


def answer_text(response: str, thinking: Thinking) -> str:
    """What follows the thinking, less any block that the model opens again, as it does after a tool's reply."""
    answer = response[thinking.answer_start :]
    if thinking.style is None or thinking.style.is_prose:
        return answer
    first, *reopened = answer.split(thinking.style.opening)
    style, styles = thinking.style, (THINK, thinking.style)
    after_blocks = (block[split_thinking(block, opened=style, styles=styles).answer_start :] for block in reopened)
    return "\n".join([first, *after_blocks])


def _next_tag(
    response: str, start: int, styles: Styles, style: Style | None, is_open: bool
) -> tuple[re.Match[str], Style] | None:
    openings, awaited, owners = _tags_that_count(styles, style, is_open)
    tag = openings.search(response, start, LEADING_BYTES + MAX_TAG_BYTES)
    if tag is None or not _leads(response, tag.start()):
        tag = awaited.search(response, start)
    return (tag, owners[tag[0]]) if tag else None


@lru_cache(maxsize=256)
def _tags_that_count(
    styles: Styles, style: Style | None, is_open: bool
) -> tuple[re.Pattern[str], re.Pattern[str], dict[str, Style]]:
    """Those that count at the very start, those that count anywhere, and each one's style."""
    possible = tuple(one for one in styles if not one.is_prose) if style is None else (style, styles[0])
    awaited = closings_of(possible) | ({} if is_open else openings_of(possible))
    leading = openings_of(styles)
    return _any_of(leading), _any_of(awaited), leading | awaited


def _any_of(tags: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, tags)))


def _leads(response: str, start: int) -> bool:
    return start <= LEADING_BYTES and len(response[:start].encode(errors="surrogatepass")) <= LEADING_BYTES


def _report(tag: str, where: str) -> None:
    if tag not in _reported_tags and len(_reported_tags) < _MOST_REPORTED:
        _reported_tags.add(tag)
        logging.getLogger("supertok_rl").warning(
            f"supertok: {where} with {tag}, which is not a known thinking tag. If the model thinks inside it, "
            "set moves.thinking_tags to its opening and closing tags."
        )
