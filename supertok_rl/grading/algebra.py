"""math-verify, as the grader's worker processes run it. The parent keeps the time."""

import logging
import resource
from contextlib import suppress
from functools import lru_cache
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

_MOST_MEMORY = 4 << 30


def prepare() -> Any:
    """Runs once in each worker, off the clock, since the first parse builds the grammar."""
    logging.getLogger("math_verify").setLevel(logging.ERROR)  # it warns that its own timeouts are off
    with suppress(ValueError, OSError):  # a tighter limit is in force already
        resource.setrlimit(resource.RLIMIT_AS, (_MOST_MEMORY, _MOST_MEMORY))
    equivalent("x^2", "\\frac{1}{2}")
    return equivalent


def equivalent(answer: str, gold: str) -> bool | None:
    """None if the gold answer cannot be parsed."""
    wanted = _parsed(gold)
    return bool(verify(wanted, _parsed(answer), timeout_seconds=None)) if wanted else None


@lru_cache(maxsize=4096)
def _parsed(answer: str) -> list[Any]:
    # Boxed, or math-verify would pick the first formula that it can parse out of one that it cannot.
    boxed = f"\\boxed{{{' '.join(answer.split())}}}"
    target = [LatexExtractionConfig(boxed_match_priority=0)]
    return parse(boxed, target, fallback_mode="no_fallback", extraction_mode="first_match", parsing_timeout=None)
