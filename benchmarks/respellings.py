"""Responses generated from a gold answer: other spellings of it, which are right, and near misses, which are wrong.

Each follows from the gold answer's text by a rule, so its label owes nothing to either grader.
"""

import re
from fractions import Fraction

INTEGER = re.compile(r"-?\d+")
FRACTION = re.compile(r"(-?)\\d?frac ?(?:\{(\d+)\}|(\d))(?:\{(\d+)\}|(\d))")
PLAIN_FRACTION = re.compile(r"\\d?frac\{([^{}]+)\}\{([^{}]+)\}")
ROOT = re.compile(r"\\sqrt\{?(\d+)\}?")
INTERVAL = re.compile(r"([(\[])([^,]+), ?([^,]+)([)\]])")
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


def boxed(answer):
    return f"Putting it together, the result is\n\n\\[\n\\boxed{{{answer}}}\n\\]"


def variants(gold):
    """(kind, gold answer, response, whether it is right). Some kinds respell the gold answer too."""
    for kind, response, right in framings(gold):
        yield kind, gold, response, right
    for kind, answer, right in spellings(gold):
        if answer != gold:
            yield kind, gold, boxed(answer), right
    if INTEGER.fullmatch(gold) and int(gold) > 0:
        for kind, other_gold, answer, right in quantities(int(gold)):
            yield kind, other_gold, boxed(answer), right


def bracketed(part):
    return part if part.isdigit() else f"({part})"


def changed(gold):
    """Its last number, one higher."""
    return re.sub(r"\d+(?=\D*$)", lambda number: str(int(number[0]) + 1).zfill(len(number[0])), gold)


def framings(gold):
    yield "as it is", boxed(gold), True
    yield "in a sentence", f"**Final answer:** ${gold}$", True
    yield "in a sentence", f"The answer is ${gold}$, which meets all 3 conditions.", True
    yield "wrapper", f"<answer>\nThe answer is ${gold}$.\n</answer>", True
    yield "wrapper", f"<|begin_of_box|>{gold}<|end_of_box|>", True
    yield "denied or hedged", f"The answer is not ${gold}$.", False
    if (other := changed(gold)) != gold:
        yield "one digit off", boxed(other), False
        yield "corrected", f"At first I had \\boxed{{{other}}}.\n\nChecking again gives \\boxed{{{gold}}}.", True
        yield "corrected", f"At first I had \\boxed{{{gold}}}.\n\nChecking again gives \\boxed{{{other}}}.", False
        yield "denied or hedged", f"The answer is ${other}$ or ${gold}$.", False
    if INTEGER.fullmatch(gold):
        yield "in a sentence", f"There are **{gold}** of them in the {abs(int(gold)) + 2} groups.", True
        yield "in a sentence", f"So we get \\frac{{{abs(int(gold)) + 1}}}{{{gold}}} overall.", False


def spellings(gold):
    yield "LaTeX", gold.replace("\\frac", "\\dfrac").replace("\\left", "").replace("\\right", ""), True
    plain = ROOT.sub(r"sqrt(\1)", gold).replace("\\pi", " pi")
    plain = PLAIN_FRACTION.sub(lambda parts: "/".join(map(bracketed, parts.groups())), plain)
    yield "ASCII or Unicode", gold if "\\" in plain else plain, True
    unicode = ROOT.sub(r"√\1", gold).replace("\\pi", "π").replace("^\\circ", "°").replace("-", "−")
    unicode = re.sub(r"\^(\d)", lambda power: power[1].translate(SUPERSCRIPTS), unicode).replace("\\infty", "∞")
    yield "ASCII or Unicode", gold if "\\" in unicode else unicode, True
    yield "part dropped", re.sub(r"(?<=\d) ?(?:\\pi|[a-z]|\\sqrt\{?\d+\}?)$", "", gold), False

    if INTEGER.fullmatch(gold) and (number := int(gold)):
        for answer in (f"{number:,}", f"{number}.0", f"\\frac{{{2 * number}}}{{2}}", f"x = {number}"):
            yield "same value", answer, True
        for answer in (f"{number} \\text{{ apples}}", f"\\${number}", f"{number}\\%"):
            yield "unit added", answer, True
        yield "sign", str(-number), False
        for factor in ("t", "\\pi", " \\text{ million}"):
            yield "factor added", f"{number}{factor}", False
    if fraction := FRACTION.fullmatch(gold):
        sign, (above, below) = fraction[1], map(int, filter(None, fraction.groups()[1:]))
        yield "same value", f"{sign}\\frac{{{3 * above}}}{{{3 * below}}}", True
        if 10**6 % Fraction(above, below).denominator == 0:
            yield "same value", f"{sign}{above / below:.6f}".rstrip("0"), True
        yield "order", f"{sign}\\frac{{{below}}}{{{above}}}", False
    if root := ROOT.search(gold):
        yield "same value", gold.replace(root[0], f"\\sqrt{{\\frac{{{2 * int(root[1])}}}{{2}}}}"), True
    if re.fullmatch(r"-?\d+(?:, ?-?\d{1,2})+", gold):
        parts = re.split(", ?", gold)
        yield "order", ", ".join(reversed(parts)), True
        yield "part dropped", ", ".join(parts[1:]), False
    if pair := INTERVAL.fullmatch(gold):
        opener, low, high, closer = pair.groups()
        yield "order", f"{opener}{high}, {low}{closer}", low == high
        if "[" in gold or "]" in gold:
            signs = ["\\le" if bracket in "[]" else "<" for bracket in (opener, closer)]
            yield "same value", f"{low} {signs[0]} x {signs[1]} {high}", True


def quantities(number):
    """The same number as the gold answer of a science or word problem."""
    yield "e-notation", f"{number}e12", f"{number} \\times 10^{{12}}", True
    yield "e-notation", f"{number}e12", f"{number} \\times 10^{{13}}", False
    yield "tiny", f"{number} \\times 10^{{-19}}", f"{number + 1} \\times 10^{{-19}}", False
    yield "tiny", f"0.0000000{number}", f"0.0000000{number}1", False
    yield "percent", f"{number}\\%", str(number), True
    yield "percent", f"{number}\\%", f"{number + 1}\\%", False
    yield "units", f"{number} \\text{{ cm}}", f"{number} \\text{{ centimeters}}", True
    yield "units", f"{number} \\text{{ cm}}", f"{number} \\text{{ km}}", False
    hour, minute = number % 5 + 1, number % 20 + 10
    yield "time", f"{2 * hour}:{2 * minute}", f"{hour}:{minute}", False
