"""Reads one formula, in `notation`'s normal form, into a tree."""

import re
from fractions import Fraction
from typing import Any

from supertok_rl.grading.notation import FUNCTIONS, TEXT, is_word

# A number, a variable's name, or an operation and its operands, as in ("+", "x", Fraction(1)).
Tree = Fraction | str | tuple[Any, ...]

MOST_DIGITS = 3600
_MOST_NESTED = 40

NUMBER = re.compile(
    r"(\d{1,3}(?:,\d{3})+(?!\d)|\d+|(?=\.\d))(?:\.(\d*)(?:\\(?:overline|bar) ?\{(\d+)\})?)?(?:[eE]([-+]?\d+))?"
)
_MIXED_PART = re.compile(r" ?\\frac ?(?:\{ ?(\d+) ?\}|(\d)) ?(?:\{ ?(\d+) ?\}|(\d))| (\d+)/(\d+)(?![\d.^])")
_COMMAND = re.compile(r"\\([a-zA-Z]+)")
_LETTERS = re.compile(r"[a-zA-Z]{2,}")
_VARIABLE = re.compile(r"[a-zA-Zα-ωΑ-Ωħ]'*(?: ?_ ?(?:\{(?:[^{}]|\{[^{}]*\})*\}|\d+|[-+∞\w]))?(?:'|\^\{? ?['*]+ ?\}?)*")
_CLOSERS = {"(": ")", "[": "]", "{": "}", "⦃": "⦄", "|": "|", "⌊": "⌋", "⌈": "⌉"}
_ENCLOSING = {"|": "abs", "⌊": "floor", "⌈": "ceil"}
_ACCENTS = ("vec", "hat", "bar", "overline", "dot", "ddot", "tilde", "mathcal")
_ONE = Fraction(1)


class Unreadable(Exception):
    """It is not a formula of the kind that is read here."""


class TooLarge(Exception):
    """A number in it has thousands of digits."""


def parse(text: str) -> Tree:
    """Arithmetic, powers, roots, factorials, binomials and the elementary functions, of any variables."""
    parser = _Parser(text)
    tree = parser.sum()
    if parser.peek():
        raise Unreadable
    return tree


def parts_of(tree: Tree) -> set[str]:
    """The names of its variables, constants and operations."""
    if isinstance(tree, tuple):
        return set().union(*map(parts_of, tree))
    return {tree} if isinstance(tree, str) else set()


def number_of(number: re.Match[str]) -> Fraction:
    whole, decimals, recurring, exponent = number.groups("")
    if len(number[0]) > MOST_DIGITS or len(number[0]) + abs(int(exponent or 0)) > MOST_DIGITS:
        raise TooLarge
    value = Fraction(int(whole.replace(",", "") + decimals), 10 ** len(decimals))
    if recurring:
        value += Fraction(int(recurring), (10 ** len(recurring) - 1) * 10 ** len(decimals))
    return value * Fraction(10) ** int(exponent) if exponent else value


class _Parser:
    """Recursive descent, a method for each level of precedence. Sums and products are flat, so trees stay shallow."""

    def __init__(self, text: str) -> None:
        self.text, self.at = text, 0
        self.depth = 0
        self.in_bars = False

    def peek(self) -> str:
        while self.text[self.at : self.at + 1] in (" ", TEXT):
            self.at += 1
        return self.text[self.at : self.at + 1]

    def take(self, options: str) -> str:
        if (found := self.peek()) and found in options:
            self.at += 1
            return found
        return ""

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def sum(self) -> Tree:
        terms = [self.product()]
        while self.peek() in ("+", "-"):
            terms.append(self.product())
        return _joined("+", terms)

    def product(self) -> Tree:
        depth, factors = self.depth, [self.signed()]
        while True:
            if self.take("*"):
                factors.append(self.signed())
            elif self.take("/"):
                divisors = [self.signed()]
                while self.factor_follows() and self.text[self.at - 1] != " ":  # h/2π, but 1/2 mv^2
                    divisors.append(self.power())
                factors = [("/", _joined("*", factors), _joined("*", divisors))]
                self.descend()
            elif self.factor_follows():
                factors.append(self.power())
            else:
                self.depth = depth
                return _joined("*", factors)

    def factor_follows(self) -> bool:
        following = self.peek()
        if following.isdigit():  # "2 3" is no product
            return self.text[: self.at].rstrip()[-1] in ")}!π"
        return (
            following.isalpha()
            or following in ("(", "[", "{", "\\", "⌊", "⌈")
            or (following == "|" and not self.in_bars)
        )

    def signed(self) -> Tree:
        is_negative = False
        while sign := self.take("+-"):
            is_negative ^= sign == "-"
        return ("neg", self.power()) if is_negative else self.power()

    def power(self) -> Tree:
        depth = self.descend()
        tree = self.atom()
        while mark := self.take("^!°%"):
            self.descend()
            if mark == "^":
                tree = ("^", tree, self.exponent())
            elif mark == "!":
                tree = ("!!" if self.take("!") else "!", tree)
            else:
                tree = ("*", tree, "π", _ONE / 180) if mark == "°" else ("*", tree, _ONE / 100)
        self.depth = depth
        return tree

    def descend(self) -> int:
        self.depth += 1
        if self.depth > _MOST_NESTED:
            raise Unreadable
        return self.depth - 1

    def exponent(self) -> Tree:
        is_negative = self.take("+-") == "-"
        tree = self.atom(alone=True)
        if self.take("^"):
            self.descend()
            tree = ("^", tree, self.exponent())
        return ("neg", tree) if is_negative else tree

    def atom(self, alone: bool = False) -> Tree:
        """`alone` is for an operand, as in 2^3\\frac12, where no mixed number starts."""
        if opener := self.take("([{⦃|⌊⌈"):
            return self.enclosed(opener)
        if number := self.match(NUMBER):
            return number_of(number) if alone else self.mixed(number)
        if command := self.match(_COMMAND):
            return self.command(command[1])
        if self.take("∞"):
            return "∞"
        starts_letters = not self.text[self.at - 1 : self.at].isalpha()
        if starts_letters and (letters := _LETTERS.match(self.text, self.at)):
            was_text = self.text[self.at - 1 : self.at] == TEXT
            if (was_text or len(letters[0]) > 3 or letters[0] in ("or", "not")) and is_word(letters[0]):
                raise Unreadable
        if variable := self.match(_VARIABLE):
            return re.sub(r"[ {}~^]", "", variable[0])
        raise Unreadable

    def enclosed(self, opener: str) -> Tree:
        depth, outer, self.in_bars = self.descend(), self.in_bars, opener == "|"
        tree = self.sum()
        if not self.take(_CLOSERS[opener]):
            raise Unreadable
        self.depth, self.in_bars = depth, outer
        return (_ENCLOSING[opener], tree) if opener in _ENCLOSING else tree

    def mixed(self, number: re.Match[str]) -> Fraction:
        """A whole number and a proper fraction are added: 2\\frac12, or 2 1/2."""
        if number[0].isdigit() and (part := _MIXED_PART.match(self.text, self.at)):
            above, below = map(int, filter(None, part.groups()))
            if above < below:
                self.at = part.end()
                return number_of(number) + Fraction(above, below)
        return number_of(number)

    def argument(self) -> Tree:
        """LaTeX takes one digit, as in \\frac12."""
        if self.peek().isdecimal():
            return Fraction(int(self.take(self.peek())))
        return self.atom(alone=True)

    def command(self, name: str) -> Tree:
        self.descend()
        if name in ("frac", "binom"):
            return ("/" if name == "frac" else name, self.argument(), self.argument())
        if name in ("sqrt", "cbrt"):
            degree = self.enclosed("[") if self.take("[") else Fraction(2 if name == "sqrt" else 3)
            return ("^", self.atom(alone=True), ("/", _ONE, degree))
        if name in _ACCENTS and isinstance(accented := self.atom(), str):
            subscript = self.argument() if self.take("_") else ""
            return f"{name}({accented}){subscript}"
        if name in FUNCTIONS:
            return self.function(name)
        raise Unreadable

    def function(self, name: str) -> Tree:
        base = self.atom(alone=True) if name == "log" and self.take("_") else None
        power = self.exponent() if self.take("^") else None
        if self.peek() in ("(", "[", "{", "⦃", "|"):
            operand = self.atom()
        else:  # \sin 2x \cos x
            factors = [self.signed()]
            while self.factor_follows() and self.peek() not in "\\(":
                factors.append(self.power())
            operand = _joined("*", factors)
        if power == ("neg", _ONE) and f"arc{name}" in FUNCTIONS:
            return (f"arc{name}", operand)
        tree: Tree = (name, operand) if base is None else ("/", ("ln", operand), ("ln", base))
        return tree if power is None else ("^", tree, power)


def _joined(operation: str, operands: list[Tree]) -> Tree:
    return operands[0] if len(operands) == 1 else (operation, *operands)
