"""Answers to multiple-choice questions, whose options are lettered A to J."""

import re
from functools import lru_cache

from supertok_rl.grading.notation import TEXT, normalised

_LETTERS_ONLY = re.compile(r"[(\[]?[A-J][)\]]?(?:[, &]{0,3}(?:and |和)?[(\[]?[A-J][)\]]?){0,9}")
_LEAD_IN = re.compile(r"[\s\"']*(?:(?:the )?(?:options?|choices?|letter|answer)\b:? ?|选项?)?", re.IGNORECASE)
# "A car" and "I think" start sentences. "A because" and "I is" do not.
_ARTICLE = r"[AI] (?!(?:as|because|since|is|and|or|which|with|but|for|given|due|not|only)\b)[a-z]|I'"
_LABEL = re.compile(rf"[(\[]([A-Ja-j])[)\]]|(?!{_ARTICLE})([A-J]|[a-j](?=[.)]|$))(?![a-zA-Z\d_^]| ?[=+*])\)?")
_LINK = re.compile(r"[,/& ]*(?:and |和)?(?:option )?[(\[]?([A-J])(?:[)\]]|(?=[,/&]| and |\.?$))")
_DOUBT = r"maybe|perhaps|possibly|alternatively|could be|might be|或者?"
_ALTERNATIVE = re.compile(
    rf"^[,;( ]*(?:and/)?or (?:else |also )?[A-J]\b|\bor (?:\w+ )?(?:[(\[]|option )[A-J]\b"
    rf"|(?:{_DOUBT}),? ?(?:it is |it's |also |option )?[(\[]?(?!{_ARTICLE})[A-J]\b"
    r"|[A-J]\)? (?:is also|could also|might also|may also|also works)"
)
_REASON = re.compile(
    r"\b(?:as|because|since|not|while|whereas|but|both|neither|unlike|than|which)\b|[.;] [A-Z][a-z]", re.IGNORECASE
)
_OTHER_LABEL = re.compile(r"(?<![\w)])\(([A-J])\)|(?<=[,;] )([A-J])[.)] ")


@lru_cache(maxsize=4096)
def is_choice(gold: str) -> bool:
    """One letter, or several in order. "(A, B)" is a pair and "BAD" is a word."""
    if not re.search("[A-J]", gold):
        return False
    plain = _plain(gold)
    letters = re.findall("[A-J]", plain)
    is_pair = plain.startswith("(") and plain.count("(") < len(letters)
    return bool(_LETTERS_ONLY.fullmatch(plain)) and letters == sorted(set(letters)) and not is_pair


@lru_cache(maxsize=4096)
def chosen(answer: str) -> frozenset[str]:
    """The options that an answer picks: the labels that it starts with. Empty if it goes on to offer another."""
    if not re.search("[A-Ja-j]", answer):
        return frozenset()
    plain = _plain(answer)
    plain = plain[_LEAD_IN.match(plain).end() :].strip("\"' ")  # type: ignore[union-attr]
    if _LETTERS_ONLY.fullmatch(plain):
        return frozenset(re.findall("[A-J]", plain))
    if (label := _LABEL.match(plain)) is None:
        return frozenset()
    letters, end = {(label[1] or label[2]).upper()}, label.end()
    while link := _LINK.match(plain, end):
        letters.add(link[1])
        end = link.end()
    rest = plain[end:]
    if _ALTERNATIVE.search(rest) or re.match(r" is (?:not|wrong|incorrect|false)\b|\?", rest):
        return frozenset()
    before_reasons = _REASON.split(rest, maxsplit=1)[0]
    return frozenset(letters | {other[1] or other[2] for other in _OTHER_LABEL.finditer(before_reasons)})


def _plain(answer: str) -> str:
    return " ".join(normalised(answer.replace("*", "")).replace(TEXT, " ").split())
