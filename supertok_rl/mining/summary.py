"""The analyses in summary.json, all on held-out problems."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from supertok_rl.config.mining import MiningConfig
from supertok_rl.mining.corpus import Sample
from supertok_rl.mining.growing import Phrase
from supertok_rl.mining.usage import Usage, measure_usage
from supertok_rl.vocab.table import Supertokens

SUMMARY_FILE = "summary.json"

_CURVE_SIZES = (25, 50, 100, 250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000)
_BIN_BITS, _BINS = 0.5, 25
_STRUCTURAL_BITS = 1.0  # a token under this surprisal is structural, and any other organic


def analyse(
    table: Supertokens, ranked: dict[str, list[Phrase]], sizes: dict[str, int], sample: Sample, settings: MiningConfig
) -> dict[str, Any]:
    """`ranked` holds each rule's phrases, best first, and `sizes` how many of them make its table."""
    bits = sample.bits[np.isfinite(sample.bits)].astype(np.float64)
    curves = {
        rule: {
            size: _savings(measure_usage(phrases[:size], sample, settings.workers), sample)
            for size in sorted({sizes[rule], len(phrases), *(size for size in _CURVE_SIZES if size < len(phrases))})
        }
        for rule, phrases in ranked.items()
    }
    usage = measure_usage([entry.ids for entry in table], sample, settings.workers)
    tokens = _structural_and_organic(bits, _STRUCTURAL_BITS)
    return {
        "mean_bits": _ratio(bits.sum(), len(bits)),
        "savings": {rule: curve[sizes[rule]] for rule, curve in curves.items()},
        "curves": {rule: list(curve.values()) for rule, curve in curves.items()},
        "tokens": tokens,
        "by_length": [_of_length(usage, length) for length in np.unique(usage.lengths).tolist()],
        "ceiling": {
            "structural": tokens["structural_share"],
            "at_equal_bits": _oracle_share(bits, _savings(usage, sample)["bits_per_removed_token"]),
        },
        "categories": _by_category([entry.category for entry in table], usage, sample),
    }


def _ratio(part: float, whole: float) -> float | None:
    return round(float(part / whole), 5) if whole else None


def _savings(usage: Usage, sample: Sample) -> dict[str, Any]:
    removed = usage.lengths - 1
    return {
        "size": len(removed),
        "removed": _ratio(usage.uses @ removed, sample.tokens),
        "bits_per_removed_token": _ratio(usage.measured_uses @ usage.hidden_bits, usage.measured_uses @ removed),
    }


def _structural_and_organic(bits: np.ndarray, threshold: float) -> dict[str, Any]:
    structural, organic = bits[bits < threshold], bits[bits >= threshold]
    histogram = np.bincount((bits / _BIN_BITS).astype(np.int64).clip(0, _BINS - 1), minlength=_BINS)
    return {
        "threshold_bits": threshold,
        "structural_share": _ratio(len(structural), len(bits)),
        "organic_share": _ratio(len(organic), len(bits)),
        "structural_mean_bits": _ratio(structural.sum(), len(structural)),
        "organic_mean_bits": _ratio(organic.sum(), len(organic)),
        "histogram": [
            {"from_bits": index * _BIN_BITS, "share": _ratio(count, len(bits))} for index, count in enumerate(histogram)
        ],
    }


def _of_length(usage: Usage, length: int) -> dict[str, Any]:
    own = usage.lengths == length
    measured = usage.measured_uses * own
    return {
        "length": length,
        "supertokens": int(own.sum()),
        "uses": int(usage.uses[own].sum()),
        "first_bits": _ratio(measured @ usage.first_bits, measured.sum()),
        "continuation_bits": _ratio(measured @ usage.hidden_bits, measured.sum() * (length - 1)),
    }


def _oracle_share(bits: np.ndarray, bits_per_token: float | None) -> float | None:
    """No table removes more at this mean than one that could hide exactly the least surprising tokens."""
    if bits_per_token is None:
        return None
    return _ratio((np.cumsum(np.sort(bits) - bits_per_token) <= 0).sum(), len(bits))


def _by_category(categories: Sequence[str | None], usage: Usage, sample: Sample) -> list[dict[str, Any]]:
    rows = []
    for category in dict.fromkeys(categories):
        own = np.array([other == category for other in categories])
        uses = usage.uses[own]
        removed = _ratio(uses @ (usage.lengths[own] - 1), sample.tokens)
        rows.append({"category": category, "supertokens": len(uses), "uses": int(uses.sum()), "removed": removed})
    return rows
