"""What a short answer means: a quantity, a group of values, an equation, a time, or words."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from string import ascii_lowercase

from supertok_rl.grading import units
from supertok_rl.grading.arithmetic import Number, Undefined, constant_of, inexact, points_for, value_of
from supertok_rl.grading.expressions import TooLarge, Tree, Unreadable, parse
from supertok_rl.grading.notation import LETTER, TEXT, is_word, normalised


@dataclass(frozen=True, slots=True)
class Quantity:
    formula: Tree
    unit: units.Unit | None = None
    slack: Fraction = Fraction(0)  # how far off a long decimal may be, for having been rounded
    needs_unit: bool = False  # 8m is 8 metres only beside an answer that has a unit


@dataclass(frozen=True, slots=True)
class Group:
    kind: str  # list, set, union, matrix, ratio, or the brackets of a tuple or interval, such as "(]"
    items: tuple["Value", ...]


@dataclass(frozen=True, slots=True)
class Relation:
    """`difference` stands in this relation to zero: =, ≠, < or ≤."""

    sign: str
    difference: Tree


@dataclass(frozen=True, slots=True)
class Named:
    """x = 5. With no `name`, the left side is working, as in 6 * 7 = 42."""

    name: str | None
    value: "Value"


@dataclass(frozen=True, slots=True)
class Clock:
    hour: int
    rest: str
    half: str | None  # a or p


@dataclass(frozen=True, slots=True)
class InBase:
    digits: str
    base: str


@dataclass(frozen=True, slots=True)
class Literal:
    """Words, which equal only themselves."""

    text: str


@dataclass(frozen=True, slots=True)
class Unknown:
    text: str
    may_be_maths: bool  # calculus, or numbers too large to work out here


@dataclass(frozen=True, slots=True)
class Either:
    """Text that can be read in several ways, the likeliest first."""

    readings: tuple["Value", ...]


Value = Quantity | Group | Relation | Named | Clock | InBase | Literal | Unknown | Either

_OPENERS, _CLOSERS = "([{⦃⟨", ")]}⦄⟩"
_MOST_NESTED = 6
_MOST_ITEMS = 100
_INFINITY, _MINUS_INFINITY = Quantity("∞"), Quantity(("neg", "∞"))
_SIGNS = {">": "<", "≥": "≤"}

_BRACKET = re.compile(f"[{re.escape(_OPENERS + _CLOSERS)}]")
_JOINER = r"(?:(?<![a-zA-Z])(?:or|and)(?![a-zA-Z])|[或和]者?)"
_SEPARATOR = re.compile(rf"[,;]? ?~?{_JOINER}|[,;]")
_THOUSANDS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})+(?![\d]|,\d)")
_RELATION = re.compile("[=≈<>≤≥≠∈]")
_NAME = re.compile(
    r"(?:Δ ?)?(?:\\[a-z]+ ?\{? ?\w ?\}?|[^\W\d_]|[A-Z]{2,3}|(?:\\angle )[A-Z]+)'*"
    r"(?:_ ?(?:\{[^=]*\}|\w+))?(?:\^\{?[*']\}?|\^\{-1\})?(?: ?\([^()]*\))?"
    rf"|~?{LETTER}{{4,}}[\w ~]*|\((?:\w, ?)+\w\)"
)
_NAMED_BY_NOTATION = re.compile(
    r"⟨[^⟨⟩]*⟩|\\frac\{(?:d|\\partial)[^{}]*\}\{(?:d|\\partial)[^{}]*\}"
)  # a mean, a derivative
_MATRIX = re.compile(r"[(\[]? ?\\begin\{(?:[pb]?matrix|array\}\{[lcr]+)\}(.*)\\end\{(?:[pb]?matrix|array)\} ?[)\]]?")
_SET_BUILDER = re.compile(r"⦃ ?[a-z](?: ?∈ ?\\mathbb\{R\})? ?[|:](.*)⦄")
_CLOCK = re.compile(r"([01]?\d|2[0-4])((?: ?: ?[0-5]\d){0,2})[ ~]*(?:([ap])\.? ?m\.?)?", re.IGNORECASE)
_IN_BASE = re.compile(
    r"(-?)\(?(\d[\dA-F]*(?:\.[\dA-F]+)?|[A-F][\dA-F]+)\)? ?(?:_ ?\{?[ ~]*\(?|~?\(?(?:in )?base[ -])(\w+)\)? ?\}?"
)
_DECIMAL = re.compile(r"[-+ ]*(\d*)\.(\d{6,})(?: ?(?:[eE]|\* ?10\^\{?)([-+]?\d{1,3})\}?)? ?")
_CURRENCY = re.compile(r"([-+]?) ?([¤€£¥]) ?(.+)")
_MONEY_MAGNITUDES = {"K": "thousand", "M": "million", "B": "billion"}
_CALCULUS = re.compile(
    r"\\(?:i+nt|sum|prod|lim|det|gcd|lcm|max|min|[bp]?mod|choose|over)(?![a-zA-Z])"
    r"|\\frac\{[ ~]*d[^{}]{0,4}\}\{[ ~]*d ?\w|Γ ?\("
)
_LEAD_IN = re.compile(
    r"^~?(?i:approximately|approx\.?|about|exactly|either|both|only)\b|^[=≈]|^~?(?:\([A-E]\)|[A-E]:) (?=[-\d\\¤])"
)
_WORDS = re.compile(rf"{LETTER}{{2,}}|[^\x00-\u2fff]")
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: number for number, word in enumerate(_SMALL.split())}
NUMBER_WORDS |= {word: 20 + 10 * at for at, word in enumerate(_TENS.split())}
_NUMBER_WORD = re.compile(
    rf"~?(?:({_TENS.replace(' ', '|')})[ -](?={_SMALL.replace(' ', '|')}))?({'|'.join(NUMBER_WORDS)})(?![\w-])",
    re.IGNORECASE,
)
_NOTHING = re.compile(r"∅|⦃ ?⦄|(?:the )?empty set|no (?:real )?solutions?|无解")
_EVERYTHING = re.compile(r"\\mathbb\{r\}|all real(?:s| numbers)")


@lru_cache(maxsize=8192)
def read(answer: str) -> Value:
    return _read(normalised(answer), 0)


def is_known(value: Value) -> bool:
    """Whether all of it could be read."""
    if isinstance(value, Group):
        return all(map(is_known, value.items))
    if isinstance(value, Either):
        return any(map(is_known, value.readings))
    return is_known(value.value) if isinstance(value, Named) else not isinstance(value, Unknown)


def name_of(value: Value) -> str | None:
    value = value.readings[0] if isinstance(value, Either) else value
    return value.name if isinstance(value, Named) else None


def _read(text: str, depth: int) -> Value:
    """From the outside in: a list, then a relation, then brackets, and last a single value."""
    text = _LEAD_IN.sub("", text.strip()).strip()
    if depth > _MOST_NESTED:
        return _unknown(text)
    for form in (_matrix, _list, _relation, _union, _plus_or_minus, _bracketed, _in_base, _with_colons):
        if (value := form(text, depth + 1)) is not None:
            return value
    return _single(text)


def _split(text: str, separator: re.Pattern[str]) -> tuple[list[str], list[str]]:
    """The pieces between the separators that stand outside all brackets, and those separators."""
    pieces, separators = [], []
    start = counted = depth = 0
    for found in separator.finditer(text):
        brackets = _BRACKET.findall(text, counted, found.start())
        depth += sum(1 if bracket in _OPENERS else -1 for bracket in brackets)
        counted = found.start()
        if depth == 0:
            pieces.append(text[start : found.start()].strip())
            separators.append(found[0])
            start = found.end()
    return [*pieces, text[start:].strip()], separators


def _group(kind: str, pieces: list[str], depth: int) -> Value:
    if len(pieces) > _MOST_ITEMS:
        return Literal(kind + ",".join(pieces).replace(" ", ""))
    items: list[Value] = []
    for item in (_read(piece, depth) for piece in pieces):
        # The two values of a ± join the list that holds it.
        items += item.items if kind in ("list", "set") and isinstance(item, Group) and item.kind == "list" else [item]
    names = [name_of(item) or "?" for item in items]
    if kind == "list" and "".join(sorted(names)) in ascii_lowercase:  # y = 2, x = 1 is the point (1, 2)
        items.sort(key=lambda item: name_of(item) or "")
    return Group(kind, tuple(items))


def _matrix(text: str, depth: int) -> Value | None:
    if (matrix := _MATRIX.fullmatch(text)) is None or "\\begin" in matrix[1]:
        return None
    rows = [row.split("&") for row in matrix[1].split("\\\\") if row.strip()]
    if len(rows) == 1 or all(len(row) == 1 for row in rows):
        return _group("()", [cell for row in rows for cell in row], depth)
    return Group("[]", tuple(_group("[]", row, depth) for row in rows))


def _list(text: str, depth: int) -> Value | None:
    pieces, separators = _split(text, _SEPARATOR)
    if not separators or not all(pieces):
        return None
    # Outside brackets, 58,500 is one number before it is two.
    joined, _ = _split(_THOUSANDS.sub(lambda number: number[0].replace(",", "\0"), text), _SEPARATOR)
    if len(joined) < len(pieces):
        numbers = _read(", ".join(joined).replace("\0", ""), depth)
        return Either((numbers, _group("list", pieces, depth))) if ",0" not in text and len(joined) == 1 else numbers
    listed = _group("list", pieces, depth)
    if isinstance(listed, Group) and "and" in separators[0] and (overlap := _overlap(listed.items)):
        return overlap
    return listed


def _overlap(items: tuple[Value, ...]) -> Value | None:
    """x > 1 and x < 3."""
    rays = [item for item in items if isinstance(item, Group) and len(item.items) == 2]
    above = next((ray for ray in rays if ray.items[1] == _INFINITY), None)
    below = next((ray for ray in rays if ray.items[0] == _MINUS_INFINITY), None)
    if len(items) != 2 or above is None or below is None:
        return None
    low, high = _real(above.items[0]), _real(below.items[1])
    if low is None or high is None or low >= high:
        return None
    return Group(above.kind[0] + below.kind[1], (above.items[0], below.items[1]))


def _relation(text: str, depth: int) -> Value | None:
    sides, signs = _split(text, _RELATION)
    if not signs or not all(sides):
        return None
    if set(signs) <= set("=≈∈"):
        return _equation(sides, signs, depth)
    if signs[0] in _SIGNS:
        sides, signs = sides[::-1], [_SIGNS.get(sign, "?") for sign in reversed(signs)]
    if not set(signs) <= set("<≤") and signs != ["≠"]:
        return None
    if (solutions := _solutions(sides, signs, depth)) is not None:
        return solutions
    steps = [_comparison(sign, left, right) for sign, left, right in zip(signs, sides, sides[1:], strict=False)]
    return steps[0] if len(steps) == 1 else Group("list", tuple(steps))


def _equation(sides: list[str], signs: list[str], depth: int) -> Value:
    """Its last side, by name if the first is one. A rounded value may follow the exact one, and either counts."""
    is_named = _NAME.fullmatch(sides[0]) or _NAMED_BY_NOTATION.fullmatch(sides[0])
    value = _read(sides[-1], depth)
    if signs[-1] == "≈" and not (is_named and len(sides) == 2):
        exact = _read(sides[-2], depth)
        first, second = _real(exact), _real(value)
        if first is not None and second is not None and abs(first - second) <= abs(first) / 10:
            value = Either((exact, value))
    readings: list[Value] = [_comparison("=", sides[0], sides[-1])] if signs[-1] == "=" else []
    if is_named or len(sides) > 2 or sides[-1] != "0":
        readings.insert(0 if is_named else 1, Named(_compact(sides[0]) if is_named else None, value))
    known = tuple(filter(is_known, readings)) if is_known(value) else ()
    return Either(known) if known else _unknown("=".join(sides), value)


def _comparison(sign: str, left: str, right: str) -> Value:
    difference = _formula(f"({left})-({right})")
    return Relation(sign, difference.formula) if isinstance(difference, Quantity) else _unknown(left + sign + right)


def _solutions(sides: list[str], signs: list[str], depth: int) -> Value | None:
    """An inequality that bounds one variable by numbers is the interval that it describes."""
    values = [_read(side, depth) for side in sides]
    free = [at for at, value in enumerate(values) if _real(value) is None]
    bounds_one = len(free) == 1 and (len(sides) < 3 or (len(sides) == 3 and free == [1]))
    if not bounds_one or not _NAME.fullmatch(sides[at := free[0]]):
        return None
    if signs == ["≠"]:
        return _all_but(values[1 - at])
    low: Value = _MINUS_INFINITY
    high: Value = _INFINITY
    opener, closer = "(", ")"
    if at > 0:
        low, opener = values[at - 1], "[" if signs[at - 1] == "≤" else "("
    if at < len(signs):
        high, closer = values[at + 1], "]" if signs[at] == "≤" else ")"
    return Group(opener + closer, (low, high))


def _all_but(point: Value) -> Value:
    return Group("union", (Group("()", (_MINUS_INFINITY, point)), Group("()", (point, _INFINITY))))


def _union(text: str, depth: int) -> Value | None:
    if but := re.fullmatch(r"\\mathbb\{R\} ?[∖-] ?⦃([^,]*)⦄", text):
        return _all_but(_read(but[1], depth))
    pieces, separators = _split(text, re.compile("∪"))
    return _group("union", pieces, depth) if separators else None


def _plus_or_minus(text: str, depth: int) -> Value | None:
    if ("±" not in text and "∓" not in text) or text.startswith("⦃"):
        return None
    return _group("list", [text.translate(str.maketrans("±∓", signs)) for signs in ("+-", "-+")], depth)


def _bracketed(text: str, depth: int) -> Value | None:
    if len(text) < 3 or text[0] not in _OPENERS or text[-1] not in _CLOSERS:
        return None
    if condition := _SET_BUILDER.fullmatch(text):
        return _read(condition[1], depth)
    level = 0
    for bracket in _BRACKET.findall(text[1:-1]):
        if (level := level + (1 if bracket in _OPENERS else -1)) < 0:  # (a)(b)
            return None
    pieces, separators = _split(text[1:-1], re.compile("[,;]"))
    if text[0] == "⦃" or (text[0] == "{" and separators):
        return _group("set", pieces, depth) if pieces[0] else None
    return _group("()" if text[0] == "⟨" else text[0] + text[-1], pieces, depth) if separators else None


def _in_base(text: str, _depth: int) -> Value | None:
    if (number := _IN_BASE.fullmatch(text)) is None:
        return None
    sign, digits, base = number.groups()
    base = str(NUMBER_WORDS.get(base, base))
    if not base.isdecimal():
        return None
    return InBase(sign + digits.lstrip("0"), base)


def _with_colons(text: str, depth: int) -> Value | None:
    if (clock := _CLOCK.fullmatch(text)) and (clock[2] or clock[3]):
        time = Clock(int(clock[1]), clock[2].replace(" ", "") or ":00", clock[3] and clock[3].lower())
        return time if clock[2] else Either((time, Quantity(Fraction(time.hour), units.unit_of(f"~{time.half}m"))))
    pieces, separators = _split(text, re.compile(r":|(?<=\d) ~?to (?=\d)"))
    if not separators or not all(pieces):
        return None
    if len(pieces) == 2 and isinstance(_read(pieces[0], depth), Literal):  # a label, as in "Area: 5"
        return Named(None, _read(pieces[1], depth))
    return _group("ratio", pieces, depth)


def _single(text: str) -> Value:
    words = " ".join(text.replace(TEXT, " ").casefold().split()).strip("\"'!. ")
    if _NOTHING.fullmatch(words):
        return Group("set", ())
    if _EVERYTHING.fullmatch(words):
        return Group("()", (_MINUS_INFINITY, _INFINITY))
    if in_words := _NUMBER_WORD.match(text):
        text = f"{sum(NUMBER_WORDS[word.lower()] for word in in_words.groups() if word)}{text[in_words.end() :]}"
    elif _is_words(text):
        return Literal(re.sub(r"^(?:the|an?) (?=.)", "", words.strip("()")))
    if money := _CURRENCY.fullmatch(text):
        amount = re.sub(r"~?(?:dollars?|USD|euros?)", "", money[3])
        amount = re.sub(r"(?<=\d)[ ~]*([kKMB])$", lambda short: f" {_MONEY_MAGNITUDES[short[1].upper()]}", amount)
        text = f"{money[1]}{amount} {money[2]}"
    readings = tuple(_quantities(text))
    if any(isinstance(reading, Quantity) and not reading.needs_unit for reading in readings):
        known = tuple(filter(is_known, readings))
        return known[0] if len(known) == 1 else Either(known)
    has_words = any(map(is_word, _WORDS.findall(re.sub(r"\\[a-zA-Z]+|_\{[^{}]*\}", "", text))))
    unknown = _unknown(text, *readings)
    return Literal(words.replace(" ", "")) if has_words and not unknown.may_be_maths else unknown


def _is_words(text: str) -> bool:
    words = _WORDS.findall(text)
    only_letters = all(character.isalpha() or character in " ~'\".!()-" for character in text)
    return only_letters and any(is_word(word) or f"{TEXT}{word}" in text for word in words) and " - " not in text


def _quantities(text: str) -> Iterator[Value]:
    """With its unit, if it has one; and as a bare formula, whose letters are variables."""
    for formula, magnitude, unit, is_certain in units.splits(text):
        has_angle = text[len(formula)] == "°" and re.search(r"\\(?:sin|cos|tan|cot|sec|csc)", formula)
        if has_angle:
            continue
        yield (quantity := _formula(formula, unit, magnitude, needs_unit=not is_certain))
        if isinstance(quantity, Quantity):
            tail = text[len(formula) :]
            if is_certain and (TEXT in tail or tail[0] in "°%" or magnitude != 1):
                return
            break
    yield _formula(text)
    if re.search(r"\\log(?! ?_)", text):  # to many, log is ln
        yield _formula(re.sub(r"\\log(?! ?_)", r"\\ln", text))
    if re.fullmatch(r"-?\d+e[-+]\d", text):  # 2e-1 may hold Euler's number
        yield _formula(text.replace("e", " e"))


def _formula(text: str, unit: units.Unit | None = None, magnitude: int = 1, needs_unit: bool = False) -> Value:
    if _CALCULUS.search(text):
        return _unknown(text)
    try:
        tree = parse(text) if magnitude == 1 else ("*", parse(text), Fraction(magnitude))
        for point in points_for(tree)[:2]:
            value_of(tree, point)
    except TooLarge:
        return replace(_unknown(text), may_be_maths=True)
    except (Unreadable, Undefined):
        return _unknown(text)
    return Quantity(tree, unit, _slack(text) * magnitude, needs_unit)


def _slack(text: str) -> Fraction:
    """A decimal with six places and five significant digits stands for whatever rounds to it."""
    decimal = _DECIMAL.fullmatch(text)
    if decimal is None or (digits := len((decimal[1] + decimal[2]).strip("0"))) < 5:
        return Fraction(0)
    places = len(decimal[2]) - max(0, digits - 14)  # the last digits of a float are noise
    return Fraction(10) ** (int(decimal[3] or 0) - places) / 2


def _real(value: Value) -> Number | None:
    """The value, if it is a real number."""
    value = value.readings[0] if isinstance(value, Either) else value
    with suppress(Undefined, TooLarge):
        if isinstance(value, Quantity) and (number := constant_of(value.formula)) is not None and not number.imag:
            return inexact(number).real
    return None


def _unknown(text: str, *parts: Value) -> Unknown:
    has_maths = any(isinstance(part, Unknown) and part.may_be_maths for part in parts)
    return Unknown(_compact(text), has_maths or bool(_CALCULUS.search(text)))


def _compact(text: str) -> str:
    return text.replace(" ", "").replace(TEXT, "")
