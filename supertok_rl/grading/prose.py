"""The answer in text that does not mark it with a box or a tag.

The last statement such as "the answer is" decides, else the last sentence that holds a value. In either, a value that
is denied ("not 96") is no answer, and values offered together ("3 or 4") are one answer, which no single value equals.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from supertok_rl.grading.choices import chosen, is_choice
from supertok_rl.grading.comparing import same_answer
from supertok_rl.grading.notation import CHINESE, LETTER, MATHS_WORDS
from supertok_rl.grading.units import is_unit_word
from supertok_rl.grading.values import NUMBER_WORDS, Literal, read

_TAIL = 4000  # characters in which an answer is looked for
_MOST_STATEMENTS = 8
_IN_PASSING, _PLAIN, _RESULT, _BOLD_FACE = range(4)  # the ranks of a value's mention; "in 3 days" is in passing

STATEMENT = re.compile(
    r"(?:\b(?:answers?|(?:correct|best|right) (?:option|choice))[*\"' ]{0,4}(?:to (?:the|this|your) \w+ )?"
    r"(?:(?:is|are|would be|should be|must be|will be)\b[* ]{0,4}:?"
    r"|(?P<colon>[:：=]|[-–—] |(?<=Final Answer)\**$|(?<=Final Answer\*\*)$))"
    r"|答案(?:应该?)?(?:[是为][:：]?|[:：])|故选[:：]?|(?<!#)####(?=[^\n#]{1,100}\Z))\**\s{0,20}",
    re.IGNORECASE | re.MULTILINE,
)
DENIAL = re.compile(
    r"(?:\b(?:not|never|cannot|neither|nor|than|except|instead of|anything but|rules? out|eliminate|reject)"
    r"|n['’]t|≠|\\neq?|不是|不等于|不选)"
    r"(?:[\s*:$]|\\[(\[]"
    r"|\b(?:be|equal|to|exactly|just|think|believe|that|it['’]s|it|is|the|answer|option|choice|choose)\b){0,16}\Z",
    re.IGNORECASE,
)
_REFUTED = re.compile(r"[\s*]*(?:\w+ )?(?:is|was|would be)(?: not|n't| wrong| incorrect| impossible| false)\b")
_FILLER = re.compile(
    r"(?:[\s*:,]|\b(?:therefore|thus|then|indeed|simply|just|clearly|exactly|approximately|about|roughly|equal to"
    r"|probably|likely|most likely|actually|still|either)\b){0,12}",
    re.IGNORECASE,
)
ALTERNATIVE = re.compile(
    r"[\s*$,;(]*(?:\w+ ?)??[,;( ]*(?:(?:\b(?:or|maybe|perhaps|possibly|alternatively)\b|或者?)"
    r"(?:[\s,]|\b(?:maybe|perhaps|possibly|else|even|also|it|is|could|might|may|be)\b){0,12}"
    r"|\b(?:but|though|although) (?:it )?(?:could|might|may) (?:also )?be )[\s*]*",
    re.IGNORECASE,
)
_AFTERTHOUGHT = re.compile(r"[.\s]*(?:Or|Maybe|Perhaps|Possibly|It (?:could|might|may) (?:also )?be),? ([^.\n]{1,40})")
_SECOND_THOUGHT = re.compile(r"\s*(?:Or|It (?:could|might|may) also be)\b")
_LISTED = re.compile(r"[\s*]*,? ?(?:and|to|和)[\s*]*")
_AS_RESULT = re.compile(
    r"(?:\b(?:is|are|was|were|be|equals?|gets?|gives?|obtain|yields?|total of|equal to|(?:left|up) with|comes? to)"
    r"|[:=是为得])"
    r"(?:[\s*]|\b(?:exactly|approximately|about|only|us|therefore|thus)\b)*\Z"
)
_AS_ASIDE = re.compile(
    r"\b(?:in|for|of|the|all|after|per|from|with|among|each|every|on|over|by|at|these|those|her|his|their|step|within)[\s*]*\Z",
    re.IGNORECASE,
)
_DELIMITED = re.compile(
    r"\$\$[^$]{1,500}\$\$|\\\(.{1,500}?\\\)|\\\[[\s\S]{1,500}?\\\]|(?<!\\)\$(?:\\\$|[^$\n]){1,500}?(?<!\\)\$(?!\d)"
    r"|\\(?:text|mathrm|mbox)[a-z]{0,2}\{[^{}]{0,200}\}"
)
_WORD = re.compile(
    rf"[{CHINESE}]+|(?<![\\\w{{^]){LETTER}{{2,}}(?:['’]\w+)?(?![\w{{(^])"
    r"|\b[aAI](?= [a-z]{2})|[—。，；]| [-–] (?=[a-zA-Z]{3})"
)
_SENTENCE_END = re.compile(r"(?<![ap]\.m)[.!?](?<!\d!)(?=\**(?:\s|\Z))|[\n。]")
_HAS_VALUE = re.compile(r"[\d√π∞½-¾\0]|\\[a-zA-Z]|\b(?:pi|infinity)\b")
_OPERATOR_WORD = re.compile(
    r"(?:times|plus|minus|negative|divided by|over|base) [\d(]|(?<=divided )by \d|[ap]m\b", re.IGNORECASE
)
_CLAUSE_END = re.compile(r",? (?:because|since|as|which|who|with|so)\b|[;:(—]| - ")
_ASIDE = re.compile(r"(?<=[\d\0*%]) \([\d .]+[-+*/×=][-+*/×=\d .]+\)\W*$| \([^()]*$")  # "42 (6 * 7)"
_OPTIONS_LISTED = re.compile(r"^\(?[A-J][.)] .*\n\(?[A-J][.)] .*\Z", re.MULTILINE)
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_OPTION = re.compile(
    r"(?<![\w)])\((?=[A-J]\))|\*\*(?=\(?[A-J](?:\*\*|[.):]))|^(?=[A-J](?:[.)]|$))"
    r"|\b(?:is|[Oo]ption|[Cc]hoice|choose|pick|select|go with) (?=[A-J]\b)|选(?:项[为是]?)? ?(?=[A-J])",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class _Mention:
    text: str
    start: int
    rank: int


def stated_answer(text: str, gold: str) -> str | None:
    """`gold` gives only the form of the answer: an option, words, or maths."""
    text = text.rstrip()[-_TAIL:].strip()
    if is_choice(gold):
        pick, pick_stated = _last_option, _first_option
        if is_choice(last_line := text.rpartition("\n")[2]):
            return last_line
    elif gold and isinstance(read(gold), Literal) and not any(map(str.isdigit, gold)):
        pick, pick_stated = _last_words, _first_words
    else:
        pick, pick_stated = _last_value, _first_value

    denied: list[str] = []
    for statement in reversed(list(STATEMENT.finditer(text))[-_MOST_STATEMENTS:]):
        rest = _sentence_at(text, statement.end())
        rest = rest[_FILLER.match(rest).end() :]  # type: ignore[union-attr]
        if negation := re.match(r"(?:not|at least|at most) (.*?)(?:,? (?:but|it is|it's) (?:rather )?(.*))?$", rest):
            denied.append(pick_stated(negation[1]) or "")
            rest = negation[2] or ""
        answer = pick_stated(rest) or (pick(rest) if statement["colon"] else None)
        if answer:
            break
    else:
        answer = pick(text)
    return None if answer and any(same_answer(answer, other) for other in denied if other) else answer


def _masked(text: str) -> str:
    """The same length, with formulas blanked out, so that no word or full stop is found inside one."""

    def blank(formula: re.Match[str]) -> str:
        is_between_prices = re.match(r"\$\d[\d,.]*,? [a-z]{2,} ", formula[0])
        return formula[0] if is_between_prices else "\0" * len(formula[0])

    return _DELIMITED.sub(blank, text) if "$" in text or "\\" in text else text


def _sentence_at(text: str, start: int) -> str:
    """The rest of a sentence, with the next one if that offers another answer."""
    rest = text[start : start + _TAIL // 2]
    masked = _masked(rest)
    if (end := _SENTENCE_END.search(masked)) is None:
        return rest
    ends_a_label = end[0] == "." and re.fullmatch(r"\W*[A-J]", masked[: end.start()])  # "B. Its text"
    if ends_a_label and not _AFTERTHOUGHT.match(masked, end.start()):
        end = _SENTENCE_END.search(masked, end.end()) or end
    if afterthought := _AFTERTHOUGHT.match(masked, end.start()):
        return f"{rest[: end.start()]}, or {rest[slice(*afterthought.span(1))]}"
    return rest[: end.start()]


def _sentences(text: str) -> list[str]:
    """Without their full stops. A question keeps its mark."""
    sentences, start = [], 0
    for end in _SENTENCE_END.finditer(_masked(text)):
        sentences.append(text[start : end.start() + (end[0] == "?")])
        start = end.end()
    return [*sentences, text[start:]]


def _first_option(statement: str) -> str | None:
    return statement if chosen(statement) or re.match(r"\W*[A-J]\W+or\b|\W*\([A-J]\)", statement) else None


def _last_option(text: str) -> str | None:
    """From the last sentence that names an option and does not rule it out."""
    if _OPTIONS_LISTED.search(text[-400:]):
        return None
    for sentence in reversed(_sentences(re.sub(r"(?m)^(\W*[A-J])\. ", r"\1) ", text))):
        for option in _OPTION.finditer(sentence := sentence.strip()):
            rest = sentence[option.end() - option[0].endswith("(") :]
            before, after = sentence[: option.start()][-80:], rest.lstrip("(")[1:].lstrip(")")
            is_ruled_out = DENIAL.search(before) or _REFUTED.match(after)
            if not is_ruled_out and _first_option(rest):
                return rest
    return text if "\n" not in text and chosen(text) else None


def _first_words(statement: str) -> str | None:
    words = _CLAUSE_END.split(statement, maxsplit=1)[0].replace("*", "").strip()
    return re.split(r"(?<=^yes),|(?<=^no),|, (?=not |the |it )", words, maxsplit=1, flags=re.IGNORECASE)[0] or None


def _last_words(text: str) -> str | None:
    line = text.rpartition("\n")[2]
    bold = [span for span in _BOLD.finditer(line) if not span[1].endswith(":")]
    if len(bold) == 1:
        return None if DENIAL.search(line[: bold[0].start()][-80:]) else bold[0][1]
    line = line.rstrip(".")
    return _first_words(line if re.match("(?i)(?:yes|no),", line) else line.rpartition(" is ")[2])


def _first_value(statement: str) -> str | None:
    masked = _masked(statement)
    if not any(_prose_words(masked)):
        return statement[slice(*_trimmed(masked, 0, len(masked)))] or None
    if _first_word(statement) in NUMBER_WORDS:
        return _first_words(statement)
    mention = next(_mentions(statement, is_statement=True), None)
    return mention.text if mention and mention.start == 0 else None


def _first_word(text: str) -> str:
    return re.split("[^a-z]", text[:20].lower())[0]


def _last_value(text: str) -> str | None:
    """The best mention in the last sentence that has one, unless the last paragraph sets a value in bold."""
    if "\n" not in text and not any(_prose_words(_masked(text))) and not re.search(r"\. ", text):
        return text or None
    paragraph = text.rpartition("\n\n")[2]
    with_bold = [sentence for sentence in _sentences(paragraph) if "**" in sentence]
    bold = [one for sentence in with_bold for one in _mentions(sentence) if one.rank == _BOLD_FACE]
    if bold:
        return bold[-1].text
    for sentence in reversed(_sentences(text)):
        if sentence.endswith("?") or _SECOND_THOUGHT.match(sentence):
            if _HAS_VALUE.search(sentence):
                return None
        elif _HAS_VALUE.search(masked := _masked(sentence)):
            mentions = list(_mentions(sentence))
            if mentions or any(map(str.isdigit, masked)):
                return max(reversed(mentions), key=lambda mention: mention.rank).text if mentions else None
    return None


def _prose_words(masked: str) -> Iterator[re.Match[str]]:
    for word in _WORD.finditer(masked):
        beside = masked[max(0, word.start() - 2) : word.start()] + masked[word.end() : word.end() + 2]
        is_product = len(word[0]) == 2 and word[0].isascii() and "+" in beside
        if not (word[0] in MATHS_WORDS or is_product or _OPERATOR_WORD.match(masked, word.start())):
            yield word


def _runs(sentence: str) -> Iterator[tuple[int, int]]:
    """Where each formula between a sentence's words starts and ends, with its unit."""
    masked = _masked(sentence)
    words = list(_prose_words(masked))
    start = 0
    for at, word in enumerate([*words, None]):
        end = word.start() if word else len(masked)
        if start < end and _HAS_VALUE.search(masked, start, end):
            for unit in words[at : at + 4]:
                if not is_unit_word(unit[0]) or masked[end : unit.start()].strip(" /") or masked[end - 2 : end] == ", ":
                    break
                end = unit.end()
            yield _trimmed(masked, start, end)
        start = max(end, word.end() if word else end)


def _trimmed(masked: str, start: int, end: int) -> tuple[int, int]:
    """Without the sentence's own punctuation: commas, bullets, stars, and brackets that belong to its words."""
    start += 2 * (start == 0 and masked.startswith("- "))
    run = masked[start:end].lstrip(" \t\n*,:;)\"'#")
    start = end - len(run)
    if aside := _ASIDE.search(run):
        run = run[: aside.start()]
    run = run.rstrip(" \n*,:;(\"'")
    if run.endswith(")") and not re.search(r"[(\[]", run):
        run = run[:-1]
    opens_aside = run.startswith("(") and not re.search(r"[)\]]", run)
    return start + opens_aside, start + len(run)


def _mentions(sentence: str, is_statement: bool = False) -> Iterator[_Mention]:
    """The values that a sentence asserts. Those that it lists, offers as alternatives or works with come as one."""
    runs = list(_runs(sentence))
    while runs:
        start, end = runs.pop(0)
        text, before = sentence[start:end], sentence[:start][-80:]
        if _AS_RESULT.search(before) or "=" in text:
            rank = _RESULT
        else:
            rank = _IN_PASSING if _AS_ASIDE.search(before) else _PLAIN
        offers_each = rank != _IN_PASSING or is_statement or "between" in before
        while runs:
            gap, following = sentence[end : runs[0][0]], sentence[slice(*runs[0])]
            if following.startswith(("=", "+", "×")) and re.fullmatch(r" ?(?:\w+ ?){0,3}", gap):  # 5 cats + 3 cats = 8
                text = following
            elif ALTERNATIVE.fullmatch(gap) or (offers_each and _LISTED.fullmatch(gap)):
                text = f"{text}, {following}"
            else:
                break
            end = runs.pop(0)[1]
        if not offers_each and re.fullmatch(r"[^()\[\]{}]*, [^()\[\]{}]*", text):
            text, rank = text.rpartition(", ")[2], _PLAIN  # "After step 2, 96 remain"
        link = ALTERNATIVE.match(sentence, end)
        if link and (word := _first_word(sentence[link.end() :])) in NUMBER_WORDS:
            text = f"{text}, {word}"
        if not DENIAL.search(before) and not _REFUTED.match(sentence, end):
            opens_bold = before.endswith("**") and sentence[:start].count("**") % 2
            in_bold = opens_bold and not re.match(r"[^*]*:\*\*", sentence[end:])
            yield _Mention(text, start, _BOLD_FACE if in_bold else rank)
