"""What follows a number: a unit, the name of what is counted, or a word such as "million" that changes its size."""

import re
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from supertok_rl.grading.notation import CHINESE, TEXT, is_word

# Each row is one dimension. An entry is a size and its names. A name with a * takes the SI prefixes.
_TABLE = {
    "m": "1 *m *meter *metre 米; 1e-2 厘米; 1e3 千米 公里; 1e-10 Å angstrom; 0.0254 in inch; 0.3048 ft foot feet; "
    "0.9144 yd yard; 1609.344 mi mile",
    "g": "1 *g *gram 克; 1e3 千克 kilo; 453.59237 lb lbs pound; 28.349523125 oz ounce",
    "s": "1 *s *second sec secs 秒; 60 min mins minute 分钟; 3600 h hr hrs hour 小时; 86400 day 天; 604800 week",
    "year": "1 yr yrs year 年; 1/12 month",
    "m m m": "1e-3 *L *liter *litre; 1e-6 ml cc; 0.003785411784 gal gallon",
    "m /s": "0.44704 mph; 5/18 kph",
    "/s": "1 *Hz hertz",
    "°": "1 ° deg degree 度",
    "rad": "1 rad radian",
    "°C": "1 °C celsius",
    "°F": "1 °F fahrenheit",
    "%": "1 % percent pct",
    "¤": "1 ¤ dollar USD; 1e-2 cent ¢",
    "€": "1 € euro EUR",
    "£": "1 £ GBP",
    "¥": "1 ¥ 元 yuan yen",
    "J": "1 *J *joule; 1.602176634e-19 *eV; 4.184 *cal *calorie; 1e-7 erg",
    "J /s": "1 *W *watt",
    "J /m": "1 *N *newton",
    "J /m /m /m": "1 *Pa *pascal; 101325 atm",
    "V": "1 *V *volt",
    "A": "1 *A *ampere amp",
    "C": "1 *C coulomb",
    "K": "1 K kelvin",
    "T": "1 *T tesla",
    "F": "1 *F farad",
    "H": "1 *H henry",
    "Ω": "1 *Ω ohm",
    "mol": "1 *mol mole",
    "M": "1 *M",
}
_PREFIXES = {
    "G giga": 9,
    "M mega": 6,
    "k kilo": 3,
    "c centi": -2,
    "m milli": -3,
    "μ micro": -6,
    "n nano": -9,
    "p pico": -12,
}
MAGNITUDES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "k": 10**3, "million": 10**6, "billion": 10**9}
MAGNITUDES |= {
    "bn": 10**9,
    "trillion": 10**12,
    "quadrillion": 10**15,
    "lakh": 10**5,
    "crore": 10**7,
    "万": 10**4,
    "亿": 10**8,
}
_POWER_BEFORE = {"square": 2, "sq": 2, "平方": 2, "cubic": 3, "cu": 3, "立方": 3}
_POWER_AFTER = {"squared": 2, "cubed": 3}
# These make the number something other than the answer, so what holds one is no unit.
_NOT_A_UNIT = re.compile(
    r"or|and|not|no|maybe|perhaps|possibly|least|most|than|plus|minus|factorial|root|power|base|wrong|incorrect"
    r"|hal(?:f|ves)|(?:third|fourth|fifth|sixth|seventh|eighth|ninth|tenth|hundredth|thousandth|millionth)s?|.*[或不].*"
)
_TOKEN = re.compile(
    rf"\^ ?\{{? ?(-?\d) ?\}}?|°[CF]\b|[/()°%¤¢€£¥]|[万亿]|[平立]方|[{CHINESE}]+|[a-zA-ZμΩÅ]+(?:'s)?"
    r"|(?P<gap>[ ~*.-])|(?P<other>.)"
)
_START = re.compile(rf"[~°%¤¢€£¥{CHINESE}]|(?<![a-zA-Z\\_^])[a-zA-ZμΩÅ]|\\frac\{{ ?~|(?<= )\((?=[a-z]{{3}})")
_FRACTION = re.compile(r"\\frac\{([^{}]*(?:\{-?\d\})?[^{}]*)\}\{([^{}]*(?:\{-?\d\})?[^{}]*)\}")
_WITHOUT_VARIABLES = re.compile(r"(?:[\W\dπ]|\\(?:frac|sqrt)|(?<=\d)[eE](?=[-+]?\d))*[\d})π] ?")
_PLAIN_NUMBER = re.compile(r"[-+ ]*[\d.,]+(?:[eE][-+]?\d+| ?\* ?10\^\{?-?\d+\}?)? ")
_ALSO_PRODUCTS = re.compile(r"(?:m[gsVNM]|[kn][TVNs]|p[VTs])(?:\W.*)?|./.")  # 8m and 2mg are formulas, and 5cm is not
_LONGEST = 60


@dataclass(frozen=True, slots=True)
class Unit:
    size: Fraction
    dimensions: frozenset[tuple[str, int]]  # a word that is not in the table is a dimension of its own


def _known_units() -> dict[str, tuple[Fraction, str]]:
    plain, prefixed = {}, {}
    for dimension, row in _TABLE.items():
        for size, *names in map(str.split, row.split(";")):
            for name in names:
                plain[name.lstrip("*")] = Fraction(size), dimension
                for forms, power in _PREFIXES.items() if name.startswith("*") else ():
                    prefix = forms.split()[len(name) > 4]  # km, but kilometer
                    prefixed[prefix + name[1:]] = Fraction(size) * Fraction(10) ** power, dimension
    return prefixed | plain


_KNOWN = _known_units()


def is_unit_word(word: str) -> bool:
    """Whether it says how much a number is, and so belongs to the number in a sentence."""
    name = _singular(word)
    return name != "in" and any(name in names for names in (_KNOWN, MAGNITUDES, _POWER_BEFORE, _POWER_AFTER, ("per",)))


def splits(text: str) -> list[tuple[str, int, Unit | None, bool]]:
    """Each way to read the text as a formula and a unit, longest unit first.

    An entry is the formula, a magnitude to multiply it by, the unit, and whether the unit is certain. It is, if it was
    set as text, is made of words, or stands apart after a plain number. Otherwise its letters may be variables.
    """
    found = []
    for start in _START.finditer(text, max(1, len(text) - _LONGEST)):
        formula, tail = text[: start.start()], text[start.start() :]
        if (read := _read(tail)) is None or not formula.strip():
            continue
        magnitude, unit, words = read
        if tail[0] in "°%¤¢€£¥" or TEXT in tail[:8] or all(map(is_word, words)):
            found.append((formula, magnitude, unit, True))
        elif _WITHOUT_VARIABLES.fullmatch(formula):
            stands_apart = _PLAIN_NUMBER.fullmatch(formula) and (unit or magnitude != 1000)
            may_be_product = _ALSO_PRODUCTS.fullmatch(tail) or (
                all(len(word) == 1 for word in words) and "/" not in tail
            )
            found.append((formula, magnitude, unit, bool(stands_apart or not may_be_product)))
    return found


@lru_cache(maxsize=4096)
def unit_of(text: str) -> Unit | None:
    return read[1] if (read := _read(text)) else None


def _read(tail: str) -> tuple[int, Unit | None, tuple[str, ...]] | None:
    """The magnitude, the unit and the words. None if it is not a unit."""
    tail = re.sub(r"(?:°|degrees?)[ ~]*([CF])(?:elsius|ahrenheit)?\b", r"°\1", _FRACTION.sub(r"\1/(\2)", tail))
    tail = re.sub(r"μ[ ~]+", "μ", tail.replace("per cent", "percent"))
    magnitude, sign, next_power = 1, 1, 1
    factors: list[tuple[str, int]] = []
    words: list[str] = []
    for token in _TOKEN.finditer(tail):
        name = _singular(token[0])
        if token["gap"] or name in ("(", ")"):
            continue
        if token["other"] or _NOT_A_UNIT.fullmatch(token[0].lower()):
            return None
        if token[1] or name in _POWER_AFTER:
            if not factors:
                return None
            factors[-1] = factors[-1][0], factors[-1][1] * int(token[1] or _POWER_AFTER[name])
        elif name in ("/", "per"):
            sign = -1
        elif name in _POWER_BEFORE:
            next_power = _POWER_BEFORE[name]
        elif name in MAGNITUDES and not factors:
            magnitude *= MAGNITUDES[name]
        elif (
            name in _KNOWN
            or is_word(token[0])
            or (len(name) > 1 and TEXT in tail[: token.start()])
            or (words and name in ("a", "an"))
        ):
            factors.append((name, sign * next_power))
            next_power = 1
        else:
            return None
        if token[0][0].isalpha():
            words.append(token[0])
    if next_power != 1:  # "5 squares"
        factors.append((words[-1].lower(), 1))
    if not factors and magnitude == 1:
        return None
    return magnitude, _product(factors) if factors else None, tuple(words)


def _product(factors: list[tuple[str, int]]) -> Unit:
    """Beside a known unit, other words only describe: "5 cm long" is 5 cm."""
    known = [(name, power) for name, power in factors if name in _KNOWN and (name != "in" or name == factors[0][0])]
    size = Fraction(1)
    dimensions: Counter[str] = Counter()
    for name, power in known or factors:
        scale, bases = _KNOWN.get(name, (Fraction(1), name))
        size *= scale ** max(-9, min(power, 9))
        for base in bases.split():
            dimensions[base.lstrip("/")] += -power if base.startswith("/") else power
    return Unit(size, frozenset((base, power) for base, power in dimensions.items() if power))


def _singular(word: str) -> str:
    if word in _KNOWN or len(word) < 3:
        return word
    lower = word.lower()
    return lower if lower in _KNOWN else re.sub(r"(?<=ch|sh|ss)es$|(?<=x)es$|(?<!s)s$", "", lower)
