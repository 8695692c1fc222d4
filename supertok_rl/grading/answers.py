"""Finds a response's last answer, reads a gold answer, and settles the comparisons that need no algebra."""

import math
import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import orjson

MAX_ANSWER_CHARACTERS = 2000

_NUMBER = r"(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,100})(?:\.\d{1,100})?|\.\d{1,100}"
_BOX = re.compile(r"\\(?:boxed|fbox)(?![a-zA-Z])\s{0,20}")
_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_UNBRACED = re.compile(r"[^\s$]{1,200}")
# Markdown writes headings with ####, so a line that goes on in words is not an answer.
_HASHES = re.compile(r"(?<!#)####[ \t]{0,20}((?:\\[a-zA-Z]{1,20}\b|[^\n#a-zA-Z]|[a-zA-Z]\b){1,200}+)$", re.MULTILINE)
_LAST_HASHES = re.compile(r"(?<!#)####([^\n#]{1,100})\Z")
_TAGGED = re.compile(r"<answer>((?:[^<]|<(?!/?answer>)){1,2000}+)</answer>", re.IGNORECASE)
_STATED = re.compile(
    r"(?:\b(?:answer|correct (?:option|choice))[* ]{0,4}(?:is\b[* ]{0,4}:?|:)"
    r"|答案(?:[是为][:：]?|[:：])|故选[:：]?)[\s*]{0,20}",
    re.IGNORECASE,
)
_SENTENCE = re.compile(r"(?:[^\n.。]|\.(?![\s*]|\Z)){1,2000}")
_MATH = re.compile(
    r"\$\$([^$]{1,500}+)\$\$|\$([^$\n]{1,500}+)\$|\\\((.{1,500}?)\\\)|\\\[([\s\S]{1,500}?)\\\]"
    rf"|((?:(?<![\w)])-)?(?<![\d.^_])(?:{_NUMBER})(?:/\d{{1,100}})?)"
)
_DELIMITED = re.compile(r"\$\$([^$]*)\$\$|\$([^$]*)\$|\\\(((?:(?!\\\)).)*)\\\)|\\\[((?:(?!\\\]).)*)\\\]", re.DOTALL)
_TEXT_COMMAND = re.compile(r"\\(?:text|textbf|textit|textrm|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_SPACING = re.compile(r"\\(?:left|right|displaystyle)(?![a-zA-Z])|(?<!\\)\\[,!;: ]|\\?\$|\*\*")
_WORD = re.compile(r"(?<![\\\w{])[^\W\d_]{2,}(?![\w{(^])")
_CHINESE = re.compile(r"[\u4e00-\u9fff]")
_CHOICES = re.compile(r"\(?[A-J]\)?(?:[, 、]{0,2}(?:and )?\(?[A-J]\)?){0,9}")
_LABELLED_CHOICE = re.compile(
    r"(?:[Oo]ption |[Cc]hoice )?(?:\(([A-J])\)|([A-J])(?:[.:)]|$| [(-]|,? (?:because|since)))(.*)"
)
_ANOTHER_CHOICE = re.compile(r"[,/ ]*(?:or |and )?\(?[A-J](?:[.)]|$)")
_MARKED_CHOICE = re.compile(
    r"\(([A-J])\)|\*\*([A-J])(?:\*\*|[.)])|^([A-J])(?:[.)]|$)|\b(?:is|[Oo]ption) ([A-J])(?:\.|$)", re.MULTILINE
)
_RATIONAL = re.compile(rf"([-+]?)(?:({_NUMBER})(?:/(\d{{1,100}}))?|\\frac\{{(\d{{1,100}})\}}\{{(\d{{1,100}})\}})")
_JSON_START = re.compile(r'[\[{\s]{1,20}"')  # [1, 2] is an interval
_TAIL = 4000  # characters in which an unmarked answer is looked for


def gold_answers(gold: Any) -> list[str]:
    """The acceptable answers; a list gives several. Empty if there is none that can be checked, as with prose."""
    gold = gold.tolist() if hasattr(gold, "tolist") else gold
    if isinstance(gold, str) and _JSON_START.match(gold):  # a list or dict, as `read_traces` stores it
        with suppress(orjson.JSONDecodeError):
            gold = orjson.loads(gold)
    if isinstance(gold, list | tuple):
        return [answer for one in gold if not isinstance(one, list | tuple) for answer in gold_answers(one)]
    if isinstance(gold, bool | Integral | Fraction | Decimal):
        return [str(gold)]
    if isinstance(gold, Real):
        return [format(Decimal(str(gold)), "f")] if math.isfinite(gold) else []
    if not isinstance(gold, str):
        return []
    stated = _STATED.search(gold[:40])
    answer = _unwrapped(_marked(gold) or (gold[stated.end() :] if stated else gold))
    if not answer or len(answer) > MAX_ANSWER_CHARACTERS or answer.casefold() == "nan" or _is_prose(gold, answer):
        return []
    return [answer]


def last_answer(text: str, gold: str = "") -> str | None:
    """The last marked answer, else the last stated one, else the last formula or number. `gold` gives only its form."""
    if (marked := _marked(text, several="," in gold)) is not None:
        return _unwrapped(marked)
    text = text.rstrip()[-_TAIL:].strip()
    if _is_choice(gold) and _is_choice(last_line := text.rpartition("\n")[2]):
        return last_line
    wants_words = _is_choice(gold) or _is_words(gold)
    if (stated := _last(_STATED, text) or _last(_LAST_HASHES, text)) is not None:
        rest = stated[1].strip() if stated.re is _LAST_HASHES else text[stated.end() :]
        if sentence := _DELIMITED.match(rest) or _SENTENCE.match(rest):
            answer = _unwrapped(sentence[0])
            if wants_words or sentence.re is _DELIMITED or not _has_words(answer):
                return answer
            if first := _MATH.search(answer):
                return answer if " or " in answer else _unwrapped(first[0])
    if _is_choice(gold):
        choice = _last(_MARKED_CHOICE, text)
        return choice[choice.lastindex or 0] if choice else _unwrapped(text) or None
    if wants_words or ("\n" not in text and not _has_words(text)):
        return _unwrapped(text.rpartition("\n")[2]) or None
    formula = _last(_MATH, text)
    return _unwrapped(formula[0]) if formula else None


def plainly_equal(answer: str, gold: str) -> bool | None:
    """None where only math-verify can tell."""
    if not answer or len(answer) > MAX_ANSWER_CHARACTERS:
        return False
    if answer == gold:
        return True
    if _is_choice(gold):
        return _chosen(answer) == _chosen(gold)
    if _is_words(gold) and _plain(answer).casefold() == _plain(gold).casefold():
        return True
    answer, gold = _compact(answer), _compact(gold)
    if answer == gold:
        return True
    given, wanted = _rational(answer), _rational(gold)
    # math-verify accepts a decimal that is right to six places.
    if given is None or wanted is None or 0 < abs(given - wanted) < Fraction(1, 100_000):
        return None
    return given == wanted


def is_phrase(gold: str) -> bool:
    """A name or a word, which algebra would read as a product of letters and match to its anagrams."""
    return _is_words(gold) and len(_plain(gold)) > 3


def _last(pattern: re.Pattern[str], text: str) -> re.Match[str] | None:
    match = None
    for match in pattern.finditer(text):  # noqa: B007
        pass
    return match


def _marked(text: str, several: bool = False) -> str | None:
    """The last box, #### line or <answer> block. A box that never closes is an empty answer."""
    boxes = list(_BOX.finditer(text))
    tagged = _last(_TAGGED, text) if "</" in text else None
    hashes = _last(_HASHES, text) if "####" in text else None
    found = max((match for match in (*boxes[-1:], tagged, hashes) if match), key=re.Match.start, default=None)
    if found is None:
        return None
    if found.re is not _BOX:
        return found[1]
    answer, _ = _box_content(text, found.end())
    # A list may come as one line of boxes.
    for box in reversed(boxes[-10:-1] if several and "," not in answer else []):
        content, end = _box_content(text, box.end())
        if end > found.start() or "\n" in text[end : found.start()]:
            break
        answer, found = f"{content}, {answer}", box
    return answer


def _box_content(text: str, start: int) -> tuple[str, int]:
    if not text.startswith("{", start):
        bare = _UNBRACED.match(text, start)
        return (bare[0], bare.end()) if bare else ("", start)
    depth = 0
    for brace in _BRACE.finditer(text, start, start + MAX_ANSWER_CHARACTERS):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return text[start + 1 : brace.start()], brace.end()
    return "", start


def _unwrapped(answer: str) -> str:
    answer = answer.strip().removeprefix("**").rstrip(".。").removesuffix("**").rstrip(".。").strip()
    if len(answer) <= MAX_ANSWER_CHARACTERS and (delimited := _DELIMITED.fullmatch(answer)):
        answer = delimited[delimited.lastindex or 0].strip()
    return answer.replace("−", "-")


def _plain(answer: str) -> str:
    return " ".join(_SPACING.sub(" ", _TEXT_COMMAND.sub(r"\1", unicodedata.normalize("NFC", answer))).split())


def _compact(answer: str) -> str:
    return _plain(answer).replace(" ", "").replace("{,}", ",").replace("\\dfrac", "\\frac").replace("\\tfrac", "\\frac")


def _has_words(text: str) -> bool:
    return bool(_WORD.search(_TEXT_COMMAND.sub("", text)) or _CHINESE.search(text))


def _is_words(gold: str) -> bool:
    plain = _plain(gold).replace(" ", "")
    return plain.isalpha() and len(plain) > 1


def _is_prose(gold: str, answer: str) -> bool:
    bare = _DELIMITED.sub("", _TEXT_COMMAND.sub("", answer))
    words = [word for word in _WORD.findall(bare) if word not in ("or", "and")]
    is_sentence = len(words) >= 3 and gold.rstrip().endswith((".", "?", "!"))
    return is_sentence or sum(len(word) > 2 for word in words) >= 4 or len(_CHINESE.findall(bare)) >= 10


def _is_choice(gold: str) -> bool:
    """One letter, or several in order. "(A, B)" is a pair and "BAD" is a word."""
    plain = _plain(gold)
    letters = re.findall("[A-J]", plain)
    is_pair = plain.startswith("(") and plain.count("(") < len(letters)
    return bool(_CHOICES.fullmatch(plain)) and letters == sorted(set(letters)) and not is_pair


def _chosen(answer: str) -> set[str]:
    plain = _plain(answer)
    plain = plain.upper() if len(plain.strip("()")) == 1 else plain
    if _CHOICES.fullmatch(plain):
        return set(re.findall("[A-J]", plain))
    labelled = _LABELLED_CHOICE.match(plain)
    return {labelled[1] or labelled[2]} if labelled and not _ANOTHER_CHOICE.match(labelled[3]) else set()


def _rational(compact: str) -> Fraction | None:
    if (match := _RATIONAL.fullmatch(compact)) is None:
        return None
    sign, number, divisor, numerator, denominator = match.groups()
    below = int(divisor or denominator or 1)
    return Fraction(sign + (number or numerator).replace(",", "")) / below if below else None
