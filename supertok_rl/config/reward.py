"""Settings of how a response is read, graded and scored."""

from dataclasses import dataclass

from supertok_rl.config.setting import Result, Section, Setting, setting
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

_SCORES, _GRADES = Result.SCORES, Result.GRADES
_CUE_READERS = _SCORES | Result.STOPS | Result.TABLE | Result.CALIBRATION
_THINKING_READERS = _CUE_READERS | _GRADES | Result.EXTENSION | Result.SFT | Result.GATE
# Going back on a doubt costs most. Looking at the problem again is often the way out, so it costs least.
_ENTERING = {"backtracking": 1.0, "hedging": 0.75, "counterargument": 0.75, "problem_reference": 0.5}
_CATEGORY = Setting(_SCORES, "A row or column of the transition table.", choices=CATEGORIES)
_WEIGHT = Setting(_SCORES, "An entry of the transition table.", -1000, 1000)
_LARGE = 1_000_000


@dataclass
class MovesConfig(Section):
    cues: str | None = setting(None, _CUE_READERS, "A cue table in place of the built-in one.", names="file")
    prompt_opens_thinking: bool | None = setting(None, _THINKING_READERS, "Overrules the prompt and the template.")
    thinking_tags: list[str] | None = setting(None, _THINKING_READERS, "[opening, closing], beside the built-in ones.")
    transitions: dict[str, dict[str, float]] = setting(
        {source: dict(_ENTERING) for source in DOUBT},
        _SCORES,
        "{from: {to: weight}}, merged over the default. A positive weight marks confusion; a negative one is refunded.",
    )
    settle_words: int = setting(50, _SCORES, "New words after which a doubt is over. A transition fades over them.", 1)
    recovery_words: int = setting(6, _SCORES, "New words that a recovery needs.", 1)
    relapse_words: int = setting(20, _SCORES, "Doubt within this many words of a recovery's cue cancels it.", 1)
    loop_words: int = setting(12, _CUE_READERS, "A loop is this many words said twice before, or double that once.", 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (tags := self.thinking_tags) is not None:
            self.thinking_tags = tags = [tag.strip() for tag in tags]
            fit = len(tags) == 2 and all(0 < len(tag.encode()) <= MAX_TAG_BYTES for tag in tags)
            if not fit or tags[0] in tags[1] or tags[1] in tags[0]:
                raise ConfigError(
                    f"moves.thinking_tags is {tags}. Give an opening and a closing tag, as in ['<plan>', '</plan>']. "
                    f"Each takes up to {MAX_TAG_BYTES} bytes, and neither may hold the other."
                )
        for source, row in self.transitions.items():
            _CATEGORY.check("a key of moves.transitions", [source, *row])
            _WEIGHT.check(f"a weight of moves.transitions.{source}", list(row.values()))


@dataclass
class RewardConfig(Section):
    length: float = setting(1.0, _SCORES, "The weight of every step. 0 switches a term off.", 0, _LARGE)
    confusion: float = setting(1.0, _SCORES, "The weight of repeats, transitions and being stopped.", 0, _LARGE)
    recovery: float = setting(1.0, _SCORES, "The weight of the refund and of recovery_credit.", 0, _LARGE)

    length_scale: float = setting(4096.0, _SCORES, "The length that scores halfway from floor to 1.", 1, 10**9)
    floor: float = setting(0.5, _SCORES, "The lowest score of a right answer.", 0.01, 1)
    # A cap bounds what disguise or faking can gain. Loops have none, since they cost less than fillers to hide them.
    loop_cost: float = setting(0.6, _SCORES, "Steps charged for a word said twice before, with no cap.", 0, _LARGE)
    repeat_cost: float = setting(3.0, _SCORES, "More steps for the same word, under repeat_cap.", 0, _LARGE)
    restate_cost: float = setting(0.4, _SCORES, "Steps for thinking said once before, under repeat_cap.", 0, _LARGE)
    repeat_cap: float = setting(0.16, _SCORES, "The most for repeats, as a share of the steps.", 0, _LARGE)
    transition_cost: float = setting(16.0, _SCORES, "Steps for a transition of weight 1.", 0, _LARGE)
    transition_cap: float = setting(0.05, _SCORES, "The most for transitions, as a share of the steps.", 0, _LARGE)
    refund_rate: float = setting(0.75, _SCORES, "Steps refunded for each new word of a recovery.", 0, 1)
    refund_cap: float = setting(0.045, _SCORES, "The largest refund, as a share of the steps.", 0, 0.9)
    stopped_cost: float = setting(0.1, _SCORES, "The share added to the steps of a stopped rollout.", 0, _LARGE)
    unfinished: str = setting(
        "wrong",
        _GRADES,
        "A cut-off rollout is wrong, is left out of its group, or is graded and gets the floor if it is right.",
        choices=("wrong", "skip", "grade"),
    )

    shaping_weight: float = setting(5.0, _SCORES, "Advantage per unit of score among right rollouts.", 0, _LARGE)
    recovery_credit: float = setting(
        0.2, _SCORES, "Where recoveries decide, accuracy advantages grow by this times shaping_weight.", 0, _LARGE
    )
    normalize: bool = setting(True, _SCORES, "Divide accuracy advantages by the group's standard deviation.")

    verifier: str | None = setting(None, _GRADES, "Your grader: module:function or file.py:function.", names="function")
    pass_mark: float = setting(1.0, _GRADES, "A verifier's number is correct from here up.", -(10**9), 10**9)
    grader_timeout: float = setting(5.0, _GRADES, "The built-in grader's seconds for one answer.", 0.01, 86400)
    verifier_timeout: float = setting(120.0, _GRADES, "A verifier's seconds for one answer.", 0.01, 86400)
    grader_workers: int | None = setting(None, Result.NONE, "The most processes. Unset, the cores: 2 to 8.", 1, 1024)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.verifier is not None and not all(self.verifier.rpartition(":")):
            raise ConfigError(
                f"reward.verifier is {self.verifier!r}; write it as module:function or path/to/file.py:function."
            )
