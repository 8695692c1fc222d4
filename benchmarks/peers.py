"""Other projects' rewards, written from their published formulas, to measure ours beside.

Each group reward takes one problem's rollouts and returns a reward for each.
"""

import re
from collections.abc import Sequence

import numpy as np

# The words that ARLCP counts (arXiv 2602.12113).
KEYWORDS = (
    *("wait", "alternatively", "hold on", "another thought", "verify", "think again", "but"),
    *("however", "alternative", "check", "double-check", "oh", "hmm"),
)
KEYWORD = re.compile(rf"\b(?:{'|'.join(sorted(KEYWORDS, key=len, reverse=True))})\b", re.IGNORECASE)


def keyword_count(text: str) -> int:
    return len(KEYWORD.findall(text))


def keyword_reward(text: str, correct: bool = True, cost: float = 0.002) -> float:
    """The simplest keyword reward: a fixed cost for each."""
    return correct * (1 - cost * keyword_count(text))


def arlcp_rewards(
    correct: Sequence[bool], lengths: Sequence[int], keywords: Sequence[int], tiers: tuple[int, int] = (40, 80)
) -> list[float]:
    """acc * (1 - a * sigmoid(z of keywords) - (0.2 - a) * sigmoid(z of length)), z among the correct rollouts.

    `a` is 0.05, 0.10 or 0.15, by which of `tiers` the rollout's keyword count is past.
    """
    right = np.asarray(correct, bool)
    if not right.any():
        return [0.0] * len(right)

    def squashed(values: Sequence[int]) -> np.ndarray:
        array = np.asarray(values, float)
        z = (array - array[right].mean()) / ((right.sum() > 1 and array[right].std(ddof=1)) or 1.0)
        return (1 + np.tanh(z / 2)) / 2

    weight = 0.05 * (1 + np.searchsorted(tiers, keywords))
    return (right * (1 - weight * squashed(keywords) - (0.2 - weight) * squashed(lengths))).tolist()


def keywords_and_trigrams(tokenizer, ids: Sequence[int]) -> tuple[int, int]:
    """The work that a keyword reward and a repetition penalty do together, with a `tokenizers.Tokenizer`."""
    return keyword_count(tokenizer.decode(ids)), len(set(zip(ids, ids[1:], ids[2:], strict=False)))
