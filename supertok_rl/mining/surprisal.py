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


@dataclass(frozen=True)
class Surprisal:
    source: str
    description: str
    measured_share: float  # of the sample; the rest is estimated from like contexts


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
        mined, held_out = (
            replace(mined, bits=trigrams.own_bits()),
            replace(held_out, bits=trigrams.bits_of(held_out.ids)),
        )
        return mined, held_out, Surprisal(source, "corpus statistics (a trigram model of the traces)", 1.0)
    description = "stored log-probabilities"
    if source == "scorer":
        from supertok_rl.mining.scorer import score_samples

        mined, held_out = score_samples(mined, held_out, corpus, tokenizer, settings)
        description = f"the scorer {settings.scorer}"
    measured_share = float(np.isfinite(mined.bits[tokens]).mean())
    if measured_share < 1:
        mined = replace(mined, bits=fill_gaps(mined.ids, mined.bits, Trigrams(mined, tokenizer.base_size).own_bits()))
    return mined, held_out, Surprisal(source, description, measured_share)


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
