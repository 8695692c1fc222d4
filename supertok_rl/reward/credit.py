"""Moves a right rollout's shaping to the tokens at fault, and leaves its total alone.

Once an answer is stated, one token decides what happens next: the cue that opens another round, or the close. Those
tokens are marked. A needless round's cue loses, and the close gains, in step with how long the group's right rollouts
went on after their answers. A recovery's cue gains, the more so the fewer of the group were right. So the push against
checking fades as checks grow rare, while the pull grows where they are missed. A policy then keeps trying both, for as
long as it takes to learn where a check pays.

What is left of the total is spread over the other tokens. A penalty goes on needless thinking first, and on a recovery
only if nothing else has room. A bonus goes on all but needless thinking.

The total is the sum over the policy's own ids, since a token-mean loss weighs each of them alike. A rollout's mean is
therefore its shaping, and a sequence-mean loss sees no change in it either.
"""

from bisect import bisect_left
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config.moves import REOPENING
from supertok_rl.config.reward import RewardConfig
from supertok_rl.moves.reading import Reading
from supertok_rl.moves.rounds import RECOVERY, Round
from supertok_rl.moves.words import PARAGRAPH
from supertok_rl.reward.waste import Waste

Values = NDArray[np.float64]

MOST_MARK = 10.0
# Spread thinly: were a right rollout's tokens to fall under a wrong one's, garbling them would pay.
_MOST_SPREAD, _MOST_TIMES_SHAPING = 1.0, 3.0
_SIGN_OFF_WORDS = 12


class Marks(NamedTuple):
    """The advantages of the tokens that decide. A mark of 0 leaves its tokens as any others."""

    needless: float
    closing: float
    recovery: float

    @classmethod
    def of(cls, price: float, tail_share: float, accuracy: float, settings: RewardConfig) -> "Marks":
        """`price` is `length_price`, and `accuracy` the rollout's accuracy advantage.

        `tail_share` is the share of the steps of the group's right rollouts that follows the settled point.
        """
        tail = settings.confusion * price * tail_share
        fix = settings.recovery * price * (3 + 2.5 * max(accuracy, 0))
        return cls(-min(3 * tail, MOST_MARK), min(tail, MOST_MARK), min(fix, MOST_MARK))


def credit(reading: Reading, own: NDArray[np.bool_], shaping: float, marks: Marks, settings: RewardConfig) -> Values:
    """A value for each of the ids that a host gave: 0 where `own` is false, and `shaping` on average elsewhere."""
    faults = _Faults.none(len(reading.tokens.ids))
    if settings.confusion:
        faults.blame_waste(reading, marks.needless + min(shaping, 0), marks.closing)
    if settings.recovery:
        faults.spare_recoveries(reading, marks.recovery)
    faults = faults.among(own, reading.tokens.positions)

    rest = shaping * len(faults.marks) - faults.marks.sum()
    thinly = max(_MOST_SPREAD, _MOST_TIMES_SHAPING * abs(shaping))
    blameless = faults.blame == 0
    if rest < 0:
        unmarked = faults.marks == 0
        takers = [(faults.blame * unmarked, thinly), (blameless & ~faults.spared, thinly), (~faults.spared, MOST_MARK)]
    else:
        takers = [(blameless, thinly)]
    values = np.zeros(len(own))
    values[own] = faults.marks + _spread(rest, takers)
    return values


def _spread(amount: float, takers: list[tuple[NDArray, float]]) -> Values:
    """Each set of weights in turn takes what it can, up to its limit for one token. Any more is shared by all."""
    values = np.zeros(len(takers[0][0]))
    for weights, most in takers:
        if amount and weights.any():
            wanted = amount * weights / weights.sum()
            taken = wanted.clip(-most, most)
            values += taken
            amount = float((wanted - taken).sum())
    return values + amount / max(len(values), 1)


@dataclass(frozen=True)
class _Faults:
    """For each token: its mark, its weight in a penalty, and whether it is spared one."""

    marks: Values
    blame: Values
    spared: NDArray[np.bool_]

    @classmethod
    def none(cls, count: int) -> "_Faults":
        return cls(np.zeros(count), np.zeros(count), np.zeros(count, np.bool_))

    def among(self, own: NDArray[np.bool_], positions: slice | NDArray[np.int64]) -> "_Faults":
        """From the tokens that were read, at `positions` of a host's ids, to the policy's own."""
        given = self.none(len(own))
        given.marks[positions], given.blame[positions], given.spared[positions] = self.marks, self.blame, self.spared
        return _Faults(given.marks[own], given.blame[own], given.spared[own])

    def blame_waste(self, reading: Reading, opening: float, closing: float) -> None:
        waste, cues = Waste.of(reading), reading.cue_starts()
        needless = [(one, 1.0) for one in waste.first_check] + [(one, 2 + one.weight) for one in waste.cycles]
        for one, weight in needless:
            self.blame[_tokens(reading, one.start, one.end)] = weight
            self.marks[_with_its_newlines(_opening(reading, one, cues))] = opening
        for start, end in waste.loops.tolist():
            self.blame[_tokens(reading, start, end)] += 1
        for tokens in _closing(reading):
            self.marks[tokens], self.blame[tokens], self.spared[tokens] = closing, 0, True

    def spare_recoveries(self, reading: Reading, opening: float) -> None:
        for one in reading.rounds:
            if one.kind == RECOVERY:
                tokens, first = _tokens(reading, one.start, one.end), _opening(reading, one, reading.cue_starts())
                self.marks[tokens], self.blame[tokens], self.spared[tokens] = self.marks[tokens].clip(0), 0, True
                self.marks[first], self.blame[first], self.spared[first] = opening, 0, True


def _tokens(reading: Reading, start: int, end: int) -> slice:
    """Those that start between two byte offsets."""
    return slice(*reading.tokens.bounds[:-1].searchsorted([start, end]).tolist())


def _token_at(reading: Reading, offset: int) -> slice:
    token = int(reading.tokens.bounds.searchsorted(offset, "right")) - 1
    return slice(token, token + 1)


def _with_its_newlines(token: slice) -> slice:
    """And the token before, which may have chosen between one newline and two, and so between closing and going on.

    A paragraph's cue is never rewarded so. The token before it also ended the work, perhaps too soon.
    """
    return slice(max(token.start - 1, 0), token.stop)


def _opening(reading: Reading, one: Round, cues: NDArray[np.int32]) -> slice:
    """Where its first cue begins, or failing that its first word."""
    for starts in (cues, reading.words["start"]):
        first = bisect_left(starts, one.start)
        if first < len(starts) and starts[first] < one.end:
            return _token_at(reading, int(starts[first]))
    return slice(0, 0)


def _closing(reading: Reading) -> list[slice]:
    """Where the closing tag begins, and a short last paragraph with no doubt in it, such as "So the answer is 42"."""
    if not reading.thinking.closed or reading.settled_at is None:
        return []
    first, end = reading.block_words[-1]
    last_words = reading.words[max(first + 1, end - _SIGN_OFF_WORDS) : end]
    paragraphs = last_words["start"][last_words["gap"] == PARAGRAPH].tolist()
    sign_off = [start for start in paragraphs[-1:] if not (reading.cue_starts(REOPENING) >= start).any()]
    tag = _with_its_newlines(_token_at(reading, reading.thinking.blocks[-1][1]))
    return [*(_token_at(reading, start) for start in sign_off), tag]
