"""The settled exit's rule: when to ask for a probe, and how settled the answer is by a probe or by the text alone.

Both verdicts are levels on the scale of staleness, and neither depends on a threshold, so one pass over a trace gives
its stop under every threshold. Lengths count bytes, which mean the same under any tokenizer, supertokens included.
benchmarks/settled_exit.py fits the weights.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from supertok_rl.grading import answer_key
from supertok_rl.moves.answers import Statement
from supertok_rl.stopping.probing import CUE
from supertok_rl.stopping.staleness import LEVELS
from supertok_rl.traces.record import Probe

_NEARLY_SURE = 0.9  # a probe's least likely token, for the next place to be asked too
_GROWTH, _GROWTH_UNSTATED = 1.3, 1.6  # of the thinking since the last probe, with an answer stated and with none
_CUE_BYTES = len(f" {CUE},")  # read before a place is known. They show that the sentence before it has ended
_LEAST_DOUBT = 1e-4  # probabilities nearer to 1 than this are rounding


class Weights(NamedTuple):
    """The first three give the log-odds that a probe has the answer that its trace will rightly end on."""

    sureness: float = 0.7
    agrees: float = 1.39
    bias: float = -1.13
    price: float = 873.0  # of a certain harm, in the units of `_likely_left`; it puts the tuned point at 0.5
    firm: float = 12_000.0  # the bytes of thinking that a firm statement of the current answer counts as
    patience: float = 35_300.0  # bytes, so counted, at which the text alone reaches 0.5


FITTED = Weights()


class Evidence(NamedTuple):
    sureness: float  # -log of the doubt in the probe's least likely token; 0 if it would rather have thought on
    agrees: bool  # with the answer that the thinking stated last
    length: int

    def level(self, weights: Weights = FITTED) -> int:
        """Half of LEVELS where the thinking that is likely left just pays for the risk of harm."""
        log_odds = weights.sureness * self.sureness + weights.agrees * self.agrees + weights.bias
        risk = 1 / (1 + math.exp(log_odds))
        return _level(_likely_left(self.length), weights.price * risk)


class Prober:
    """Goes through one response's places in order. `stated` may still be growing.

    A place is worth a probe if an answer was stated since the last one, if that one was nearly sure, or if the thinking
    has grown by much. The last needs no tracked answer, and its probes grow only as the log of the length.
    """

    def __init__(self, stated: Sequence[Statement]) -> None:
        self._stated = stated
        self._length = self._statements = 0  # at the last probe
        self._nearly_sure = False

    def wants(self, length: int) -> bool:
        statements = _known_by(self._stated, length + _CUE_BYTES)
        growth = _GROWTH if statements else _GROWTH_UNSTATED
        return statements > self._statements or self._nearly_sure or length >= growth * self._length

    def take(self, length: int, probe: Probe) -> Evidence:
        lowest = probe.min_p if probe.answer and probe.confidence else 0.0
        self._length, self._statements = length, _known_by(self._stated, length + _CUE_BYTES)
        self._nearly_sure = lowest > _NEARLY_SURE
        last = self._stated[self._statements - 1].key if self._statements else None
        agrees = bool(probe.answer) and answer_key(probe.answer) == last
        return Evidence(-math.log(max(1 - lowest, _LEAST_DOUBT)), agrees, length)


def asked(response: str, probes: Iterable[Probe], stated: Sequence[Statement]) -> Iterator[tuple[Probe, Evidence]]:
    """Those of a trace's recorded probes that a live run asks for, as long as it does not stop."""
    prober, at, length = Prober(stated), 0, 0
    for probe in probes:
        length += len(response[at : probe.at].encode(errors="replace"))
        at = probe.at
        if prober.wants(length):
            yield probe, prober.take(length, probe)


def level_by_text(stated: Sequence[Statement], length: int, weights: Weights = FITTED) -> int:
    """With no probe: it rises with the thinking's length, and each time that its current answer is boxed or named."""
    count = _known_by(stated, length)
    if not count:
        return 0
    current = stated[count - 1].key
    firm = sum(one.firm and one.key == current for one in stated[:count])
    return _level(length + weights.firm * firm, weights.patience)


def _likely_left(length: int) -> float:
    """Thinking that has gone on for long tends to go on for longer."""
    return math.sqrt(length)


def _level(gain: float, loss: float) -> int:
    """Always under LEVELS, so that a threshold of 1 is never reached."""
    return min(int(LEVELS * gain / (gain + loss)), LEVELS - 1)


def _known_by(stated: Sequence[Statement], length: int) -> int:
    return bisect_right(stated, length, key=attrgetter("known_at"))
