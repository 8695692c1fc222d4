"""The record that every host logs, and the formula behind it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from supertok_rl.config.reward import RewardConfig

if TYPE_CHECKING:
    from supertok_rl.moves.reading import Reading


@dataclass(frozen=True, slots=True)
class Score:
    """Every sample has every field, as a float. No name holds `min`, `max` or `sum`, which verl would act on."""

    score: float  # acc * (1 - length - confusion + recovery)
    acc: float
    length: float = 0.0
    confusion: float = 0.0
    recovery: float = 0.0
    steps: float = 0.0  # decoding steps of the whole response
    thinking_steps: float = 0.0
    supertokens: float = 0.0  # steps that are supertokens
    repeat_share: float = 0.0  # of its words, those said twice or more before
    transitions: float = 0.0  # from doubt to doubt
    recoveries: float = 0.0
    truncated: float = 0.0  # cut off, or its thinking never closed
    stopped: float = 0.0
    empty_thinking: float = 0.0
    unknown_ids: float = 0.0
    grader_error: float = 0.0  # for any reason, bad_answer and the next two included
    grader_timeout: float = 0.0
    bad_gold: float = 0.0
    skipped: float = 0.0  # unfinished, under reward.unfinished=skip
    bad_answer: float = 0.0  # grading it hung or crashed, which makes it wrong

    @property
    def left_out(self) -> bool:
        """It gets no advantage, and does not count towards its group's."""
        return bool((self.grader_error and not self.bad_answer) or self.skipped)

    def __float__(self) -> float:
        return float(self.score)

    def as_wrong(self) -> "Score":
        return replace(self, score=0.0, acc=0.0)

    def as_dict(self) -> dict[str, float]:
        return {name: float(getattr(self, name)) for name in FIELDS}

    @classmethod
    def from_dict(cls, row: Mapping[str, Any]) -> "Score":
        """Keys that are not fields are ignored, since hosts add their own."""
        return cls(**{name: float(row[name]) for name in FIELDS if name in row})


FIELDS: tuple[str, ...] = Score.__match_args__


class Steps(NamedTuple):
    total: int
    charged: int  # less a leading tag
    thinking: int = 0
    supertokens: int = 0


def score_if_right(reading: "Reading", steps: Steps, settings: RewardConfig, truncated: bool, stopped: bool) -> Score:
    """The score before grading. An unfinished response is wrong already, unless `reward.unfinished` is `grade`."""
    length, confusion, recovery = _terms(reading, steps.charged, settings, stopped)
    unfinished = truncated or reading.thinking.unfinished
    if unfinished:
        acc, recovery = float(settings.unfinished == "grade"), 0.0
        score = acc * settings.floor
    else:
        acc, score = 1.0, correct_score((length, confusion, recovery), settings)
    return Score(
        score,
        acc,
        length,
        confusion,
        recovery,
        steps=float(steps.total),
        thinking_steps=float(steps.thinking),
        supertokens=float(steps.supertokens),
        repeat_share=int(reading.counts["repeated"]) / max(len(reading.words), 1),
        transitions=float(reading.counts["transitions"]),
        recoveries=float(reading.counts["recoveries"]),
        truncated=float(unfinished),
        stopped=float(stopped),
        empty_thinking=float(reading.thinking.closed and not reading.counts["thinking_words"]),
        unknown_ids=float(reading.tokens.unknown),
        skipped=float(unfinished and settings.unfinished == "skip"),
    )


def _terms(reading: "Reading", steps: int, settings: RewardConfig, stopped: bool) -> tuple[float, float, float]:
    """Length, confusion and recovery.

    All three are priced in steps. Repeats, transitions and a stop add to the response's steps and recoveries take some
    off, which gives its effective length. Each term is what its part adds to the cost of the parts before it. Repeats
    are charged by the word, in a loop or not, so that breaking a loop into short pieces gains nothing.
    """
    _, restated, repeated, _, confusing, productive, _, recovered_words = reading.counts.item()
    repeats = settings.restate_cost * restated + settings.repeat_cost * repeated
    repeats = settings.loop_cost * repeated + _capped(repeats, settings.repeat_cap * steps)
    transitions = _capped(settings.transition_cost * confusing, settings.transition_cap * steps)
    charged = steps + repeats + transitions + settings.stopped_cost * steps * stopped
    # Where a step holds several words, as with supertokens or Chinese, a word must earn less to stay a net cost.
    word_size = min(1.0, steps / max(len(reading.words), 1))
    refund = settings.refund_rate * word_size * recovered_words + settings.transition_cost * productive
    effective = charged - _capped(refund, settings.refund_cap * steps)
    plain, confused, refunded = (_cost(length, settings) for length in (steps, charged, effective))
    return settings.length * plain, settings.confusion * (confused - plain), settings.recovery * (confused - refunded)


def correct_score(terms: tuple[float, float, float], settings: RewardConfig) -> float:
    """The score of a right answer. Only weights other than 1 can reach the limits."""
    length, confusion, recovery = terms
    return min(max(1 - length - confusion + recovery, settings.floor), 1.0)


def _capped(amount: float, cap: float) -> float:
    """Nearly the smaller of the two, but smooth, so that one more of anything always counts for something."""
    return amount / (1 + (amount / cap) ** 4) ** 0.25 if cap > 1e-9 else 0.0


def _cost(length: float, settings: RewardConfig) -> float:
    """With the square root, a 10% cut is worth about the same over a hundredfold range of lengths."""
    root = math.sqrt(length)
    return (1 - settings.floor) * root / (root + math.sqrt(settings.length_scale))
