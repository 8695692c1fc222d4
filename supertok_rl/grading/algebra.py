"""math-verify, for what `same_answer` cannot tell. It runs in the grader's workers, and the parent keeps the time."""

import logging
import resource
from contextlib import suppress
from functools import lru_cache
from typing import Any

from latex2sympy2_extended import NormalizationConfig, latex2sympy
from latex2sympy2_extended.latex2sympy2 import ConversionConfig
from math_verify import verify
from sympy import Expr

_MOST_MEMORY = 4 << 30
_KEEPING_UNITS = NormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none")
_KEEPING_CASE = ConversionConfig(lowercase_symbols=False)
# Under the antlr that omegaconf pins, the parser crashes on the first two. It drops the third.
_REPLACEMENTS = {"\\%": "/100", "\\gamma": "\\upsilon", "'": "_{9}"}
_PROBES = (("\\sum_{k=1}^{3} k", "6"), ("\\int_0^1 \\gamma dx", "\\gamma"), ("50\\%", "\\frac{1}{2}"))


def prepare() -> Any:
    """Runs once in each worker, off the clock. A broken install fails here, before it can call any answer wrong."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeouts are off
    with suppress(ValueError, OSError):  # a tighter limit is in force already
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    for answer, gold in _PROBES:
        if not equivalent(answer, gold):
            raise RuntimeError(f"math-verify does not find {answer} equal to {gold}. Reinstall it.")
    return equivalent


def equivalent(answer: str, gold: str) -> bool | None:
    """None if the gold answer cannot be parsed. A crash on the answer is raised, so that it is counted."""
    try:
        wanted = _parsed(gold)
    except Exception:
        return None
    try:
        given = _parsed(answer)
    except Exception as error:
        if type(error) is Exception:  # how the parser reports bad syntax
            return False
        raise
    are_numbers = all(getattr(value, "is_number", False) and value.is_finite for value in (given, wanted))
    # math-verify rounds to six places, at which all tiny numbers are equal.
    if are_numbers and abs((given - wanted).evalf(chop=not wanted)) > abs(wanted.evalf()) * 1e-5:
        return False
    return bool(verify(wanted, given, timeout_seconds=None, raise_on_error=True))


@lru_cache(maxsize=4096)
def _parsed(answer: str) -> Any:
    for symbol, other in _REPLACEMENTS.items():
        answer = answer.replace(symbol, other)
    parsed = latex2sympy(" ".join(answer.split()), normalization_config=_KEEPING_UNITS, conversion_config=_KEEPING_CASE)
    return parsed.doit() if isinstance(parsed, Expr) else parsed
