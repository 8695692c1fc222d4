"""Finding and comparing answers. The names here are pure and quick: they start no worker and load no sympy."""

from supertok_rl.grading.answers import gold_answers, last_answer
from supertok_rl.grading.comparing import answer_key, same_answer

__all__ = ["answer_key", "gold_answers", "last_answer", "same_answer"]
