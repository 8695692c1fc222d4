"""The default rule: the phrases that remove most tokens while the table stays within a budget of hidden bits.

Merging proposes more phrases than are wanted. Rounds of pruning then parse the sample and drop the phrases that would
be missed least, counting a hidden bit at the lowest price at which the rest keep to the budget.
"""

import re
from itertools import islice

import numpy as np

from supertok_rl.config.mining import MiningConfig
from supertok_rl.mining.corpus import SEPARATOR, Sample
from supertok_rl.mining.growing import Phrase, grow_phrases
from supertok_rl.mining.usage import Usage, measure_usage
from supertok_rl.progress import track
from supertok_rl.vocab.parse import build_trie, shortest_parse
from supertok_rl.vocab.token_bytes import offsets_of
from supertok_rl.vocab.tokenizer import BaseTokenizer

_PROPOSALS_PER_ENTRY = 3
# A merge is proposed if it hides under this many times the budget: the many merges far below it leave room for some.
_PROPOSAL_SLACK = 2.5
# The share of the unwanted phrases that each round drops. Their uses pass to others, which may then be wanted.
_DROPPED_SHARES = (0.5, 0.6, 0.7, 1.0)
_DIGIT = re.compile(r"\d")
# A result needs a step of its own, in which the model can work it out.
_LEAD_IN = r"(?:[=≈<>:#→]|\\(?:approx|equiv|[lg]eq?)|boxed|\b(?:is|are|was|be|equals?|to|gets?|gives|makes|costs)\b)"
_ANSWER_LEAD_IN = r"(?:[Aa]nswer(?: is)?|[Oo]ption is|boxed)"
_FILLER = r"(?:[\s:$*({\[−-]|\\(?:[dt]?frac|sqrt|text|[(\[]))*"
_VERDICT = r"(?:[A-J]|(?i:yes|no|true|false|zero|one|two|three))\b"
_STATES_A_RESULT = re.compile(rf"{_LEAD_IN}{_FILLER}\d|{_ANSWER_LEAD_IN}{_FILLER}{_VERDICT}")
_MAX_PRICE = 64.0  # in tokens for each budget's worth of bits


def entropy_phrases(
    sample: Sample, tokenizer: BaseTokenizer, settings: MiningConfig, *, size: int, min_count: int, budget: float | None
) -> list[Phrase]:
    """At most `size` phrases of at least `min_count` each, the most useful first. `budget` is in bits."""
    budget = np.inf if budget is None else budget

    def has_shape(text: str) -> bool:
        return not (_STATES_A_RESULT.search(text) or (not settings.digits and _DIGIT.search(text)))

    proposals = grow_phrases(
        sample,
        tokenizer,
        max_ids=settings.max_ids,
        min_count=min_count,
        price=1 / (_PROPOSAL_SLACK * budget),
        has_shape=has_shape,
    )
    most = _PROPOSALS_PER_ENTRY * size
    phrases = list(islice(proposals, 1))  # the first may wait for numba, which says nothing of the time left
    phrases += track(islice(proposals, most - 1), "Proposing phrases", most - 1)
    for share in track(_DROPPED_SHARES, "Pruning rounds"):
        if phrases:
            phrases = _prune(phrases, measure_usage(phrases, sample, settings.workers), share, size, min_count, budget)
    # A drop can break up a parse that a neighbour relied on.
    while (usage := measure_usage(phrases, sample, settings.workers)).capped_uses.min(initial=min_count) < min_count:
        phrases = [phrase for phrase, count in zip(phrases, usage.capped_uses, strict=True) if count >= min_count]
    return [phrases[index] for index in np.argsort(-usage.capped_uses * (usage.lengths - 1), kind="stable")]


def _prune(phrases: list[Phrase], usage: Usage, share: float, size: int, min_count: int, budget: float) -> list[Phrase]:
    saved_tokens, saved_bits = _margins(phrases, usage)
    # What each phrase puts the table over its budget, or under it.
    overspent = usage.capped_uses * (usage.hidden_bits / budget - (usage.lengths - 1))

    def ranked(price: float) -> tuple[np.ndarray, int]:
        """All phrases, best first, and how many of them are wanted."""
        worth = usage.capped_uses * (saved_tokens - price * saved_bits / budget)
        wanted = (worth > 0) & (usage.capped_uses >= min_count)
        return np.lexsort((-worth, ~wanted)), min(size, int(wanted.sum()))

    cheap, dear = 0.0, _MAX_PRICE
    for _ in range(16):
        price = (cheap + dear) / 2
        order, wanted = ranked(price)
        if overspent[order[:wanted]].sum() > 0:
            cheap = price
        else:
            dear = price
    order, wanted = ranked(dear)
    kept = wanted + int((len(phrases) - wanted) * (1 - share))
    return [phrases[index] for index in np.sort(order[:kept])]


def _margins(phrases: list[Phrase], usage: Usage) -> tuple[np.ndarray, np.ndarray]:
    """The tokens that a use of each phrase removes and the bits that it hides, against spelling it with the others."""
    joined = np.array([token_id for phrase in phrases for token_id in (*phrase, SEPARATOR)], np.int32)
    starts, _ = shortest_parse(build_trie(phrases), joined, whole_runs=False)
    owner = np.repeat(np.arange(len(phrases)), usage.lengths + 1)[starts]
    inner = (joined[starts] != SEPARATOR) & (starts != offsets_of(usage.lengths + 1)[owner])
    starts, owner = starts[inner], owner[inner]
    bits = usage.part_bits[starts - owner]  # each phrase before it adds one SEPARATOR
    return np.bincount(owner, minlength=len(phrases)), np.bincount(owner, bits, len(phrases))
