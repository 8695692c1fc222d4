"""Chooses where surprisal comes from, and gives every sampled token its bits."""

from dataclasses import dataclass, replace

import numpy as np

from supertok_rl.config.mining import MiningConfig
from supertok_rl.errors import ConfigError, InputError, require_extra
from supertok_rl.mining.corpus import Corpus, Sample
from supertok_rl.mining.ngrams import Trigrams, fill_gaps
from supertok_rl.progress import say
from supertok_rl.vocab.tokenizer import BaseTokenizer

# Stored log-probabilities are used if they cover this many tokens, or half of a smaller sample.
_ENOUGH_LOGPROBS = 30_000
# A trigram model overrates rare words, which lifts its average far above what it gives to common phrases.
_TRIGRAM_DISCOUNT = 0.5
_LEAST_MEAN_BITS = 0.2  # where nearly all of the text is certain, no phrase hides anything worth refusing it for
_LEAST_PREDICTABLE_SHARE = 0.05  # of tokens under half the mean; a language model has about ten times this


@dataclass(frozen=True)
class Surprisal:
    source: str
    description: str
    measured_share: float  # of the sample; the rest is estimated from like contexts
    budget_bits: float | None  # what the table may hide per removed token


def check_source(settings: MiningConfig) -> None:
    """What can be refused before any trace is read."""
    if settings.surprisal == "scorer" and not settings.scorer:
        raise ConfigError("mining.surprisal is `scorer`, but no scorer is named. Pass --scorer MODEL.")
    if settings.scorer and settings.surprisal in ("auto", "scorer"):
        require_extra("sft")


def add_surprisal(
    mined: Sample, held_out: Sample, corpus: Corpus, tokenizer: BaseTokenizer, settings: MiningConfig
) -> tuple[Sample, Sample, Surprisal]:
    """Every token of `mined` gets bits. In `held_out`, a token that the source did not measure keeps NaN."""
    tokens = mined.ids >= 0
    source = _choose(settings, mined.bits[tokens])
    if source == "corpus":
        trigrams = Trigrams(mined, tokenizer.base_size)
        mined = replace(mined, bits=trigrams.own_bits())
        held_out = replace(held_out, bits=trigrams.bits_of(held_out.ids))
        budget = _budget_bits(mined, settings.bits_budget and settings.bits_budget * _TRIGRAM_DISCOUNT)
        return mined, held_out, Surprisal(source, "corpus statistics (a trigram model of the traces)", 1.0, budget)
    description = "stored log-probabilities"
    if source == "scorer":
        from supertok_rl.mining.scorer import score_samples

        mined, held_out = score_samples(mined, held_out, corpus, tokenizer, settings)
        description = f"the scorer {settings.scorer}"
    measured_share = float(np.isfinite(mined.bits[tokens]).mean())
    if measured_share < 1:
        mined = replace(mined, bits=fill_gaps(mined.ids, mined.bits, Trigrams(mined, tokenizer.base_size).own_bits()))
    return mined, held_out, Surprisal(source, description, measured_share, _budget_bits(mined, settings.bits_budget))


def _budget_bits(mined: Sample, share: float | None) -> float | None:
    if share is None:
        return None
    bits = mined.bits[mined.ids >= 0]
    mean = max(_typical_mean(mined), _LEAST_MEAN_BITS)
    if np.mean(bits < mean / 2) < _LEAST_PREDICTABLE_SHARE:
        say(
            "Warning: nearly every token is as surprising as the next, as under an untrained model or with very "
            "little text. So surprisal cannot guide the choice, and phrases are chosen by frequency."
        )
        return None
    return share * mean


def _typical_mean(sample: Sample) -> float:
    """Bits per token, with the two highest and the two lowest problems held to the third, as their counts are."""
    tokens = sample.sum_by_problem(sample.ids >= 0)
    means = sample.sum_by_problem(np.where(sample.ids >= 0, sample.bits, 0))[tokens > 0] / tokens[tokens > 0]
    ordered, outliers = np.sort(means), min(2, (len(means) - 1) // 2)
    return float(np.average(means.clip(ordered[outliers], ordered[-1 - outliers]), weights=tokens[tokens > 0]))


def _choose(settings: MiningConfig, stored_bits: np.ndarray) -> str:
    covered = int(np.isfinite(stored_bits).sum())
    # All zeros is what some engines store when log-probabilities were not asked for.
    informative = bool((stored_bits > 0).any())
    if settings.surprisal == "logprobs" and not informative:
        raise InputError(
            "mining.surprisal is `logprobs`, but the traces store none, or only zeros. "
            "Sample them with `supertok generate`, or pass --scorer MODEL with mining.surprisal=scorer."
        )
    if settings.surprisal != "auto":
        return settings.surprisal
    if informative and covered >= min(_ENOUGH_LOGPROBS, len(stored_bits) / 2):
        if settings.scorer:
            say("The traces store log-probabilities, so the scorer is not run; mining.surprisal=scorer forces it.")
        return "logprobs"
    if covered:
        say(f"The stored log-probabilities are not used: they are all zero, or cover too few tokens ({covered:,}).")
    return "scorer" if settings.scorer else "corpus"
