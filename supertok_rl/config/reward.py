from dataclasses import dataclass, field

from supertok_rl.config.checks import check_choice, check_range
from supertok_rl.errors import ConfigError

CATEGORIES = (
    *("backtracking", "hedging", "counterargument", "problem_reference"),
    *("strategy_shift", "verification"),
    *("sequencing", "reasoning", "consequence"),
)
DOUBT = CATEGORIES[:4]
RECOVERY = CATEGORIES[4:6]
MAX_TAG_BYTES = 64
REFLECTIVE = (*DOUBT[:3], *RECOVERY)


def _default_transitions() -> dict[str, dict[str, float]]:
    """Going back on a doubt costs most. Looking at the problem again is often the way out, so it costs least."""
    entering = {"backtracking": 1.0, "hedging": 0.75, "counterargument": 0.75, "problem_reference": 0.5}
    return {source: dict(entering) for source in DOUBT}


@dataclass
class MovesConfig:
    cues: str | None = None  # a cue table to use in place of the built-in one
    prompt_opens_thinking: bool | None = None  # unset: the prompt decides, else the tokenizer's chat template
    thinking_tags: list[str] | None = None  # [opening, closing], for a model whose tags are not built in
    # from -> to -> weight. A positive weight marks part of a confusion cycle; a negative one earns a refund.
    transitions: dict[str, dict[str, float]] = field(default_factory=_default_transitions)
    settle_words: int = 50  # new words after which a doubt is over; a transition's weight fades to 0 over them
    recovery_words: int = 6  # new words that a strategy shift or verification needs to be a recovery
    relapse_words: int = 20  # doubt that resumes within this many words of a recovery's cue cancels it
    loop_words: int = 12  # a run of this many words said twice before, or twice as many said once, is a cycle

    def __post_init__(self) -> None:
        if (tags := self.thinking_tags) is not None:
            self.thinking_tags = tags = [tag.strip() for tag in tags]
            fit = len(tags) == 2 and all(0 < len(tag.encode()) <= MAX_TAG_BYTES for tag in tags)
            if not fit or tags[0] in tags[1] or tags[1] in tags[0]:
                raise ConfigError(
                    f"moves.thinking_tags is {tags}. Give an opening and a closing tag, as in ['<plan>', '</plan>']. "
                    f"Each takes up to {MAX_TAG_BYTES} bytes, and neither may hold the other."
                )
        for source, row in self.transitions.items():
            check_choice("a row of moves.transitions", source, CATEGORIES)
            for target, weight in row.items():
                check_choice(f"a key of moves.transitions.{source}", target, CATEGORIES)
                check_range(f"moves.transitions.{source}.{target}", weight, -1000, 1000)
        for key in ("settle_words", "recovery_words", "relapse_words", "loop_words"):
            check_range(f"moves.{key}", getattr(self, key), 1)


@dataclass
class RewardConfig:
    # The weight of each term. 0 switches it off.
    length: float = 1.0  # every step
    confusion: float = 1.0  # repeats, transitions among doubts, and being stopped
    recovery: float = 1.0  # the refund for doubt that was resolved, and recovery_credit

    length_scale: float = 4096.0  # the bill that scores halfway between floor and 1; `calibrate` writes it
    floor: float = 0.5  # no correct answer scores below this
    # Costs are in steps. Each cap is a share of the response's steps, and bounds what disguise or faking can gain.
    loop_cost: float = 0.6  # a word said twice before; it has no cap, being less than fillers to hide it would cost
    repeat_cost: float = 3.0  # the same word again, under repeat_cap
    restate_cost: float = 0.4  # a word said once before, under repeat_cap; free in the answer
    repeat_cap: float = 0.16
    transition_cost: float = 16.0  # a transition of weight 1
    transition_cap: float = 0.05
    refund_rate: float = 0.75  # for each new word of a recovery
    refund_cap: float = 0.045
    stopped_cost: float = 0.1  # share added to the bill of a rollout that the detector stopped
    unfinished: str = "wrong"  # cut-off rollouts: wrong | skip (left out of the group) | grade (the floor, if right)

    shaping_weight: float = 5.0  # advantage per unit of score among a group's correct rollouts
    # Where recoveries decided who was right, accuracy advantages grow by this share for each unit of shaping_weight.
    recovery_credit: float = 0.2
    normalize: bool = True  # divide accuracy advantages by the group's standard deviation, as GRPO does

    verifier: str | None = None  # module:function or path/to/file.py:function, in place of the built-in grader
    pass_mark: float = 1.0  # a verifier's number counts as correct from here up
    grader_timeout: float = 5.0  # seconds that the built-in grader may spend on one answer
    verifier_timeout: float = 120.0  # seconds that a verifier may spend on one answer
    grader_workers: int | None = None  # most processes, started as needed; unset: the usable cores, up to 8

    def __post_init__(self) -> None:
        for key in ("length", "confusion", "recovery", "loop_cost", "repeat_cost", "restate_cost"):
            check_range(f"reward.{key}", getattr(self, key), 0, 1e6)
        for key in (
            "repeat_cap",
            "transition_cost",
            "transition_cap",
            "stopped_cost",
            "shaping_weight",
            "recovery_credit",
        ):
            check_range(f"reward.{key}", getattr(self, key), 0, 1e6)
        check_range("reward.length_scale", self.length_scale, 1, 1e9)
        check_range("reward.floor", self.floor, 0.01, 1)
        check_range("reward.refund_rate", self.refund_rate, 0, 1)
        check_range("reward.refund_cap", self.refund_cap, 0, 0.9)
        check_range("reward.pass_mark", self.pass_mark, -1e9, 1e9)
        check_range("reward.grader_timeout", self.grader_timeout, 0.01, 86400)
        check_range("reward.verifier_timeout", self.verifier_timeout, 0.01, 86400)
        check_range("reward.grader_workers", self.grader_workers, 1, 1024)
        check_choice("reward.unfinished", self.unfinished, ("wrong", "skip", "grade"))
        if self.verifier is not None and not all(self.verifier.rpartition(":")):
            raise ConfigError(
                f"reward.verifier is {self.verifier!r}; write it as module:function or path/to/file.py:function."
            )
