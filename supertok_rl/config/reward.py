"""Settings of how a response is graded and scored."""

from dataclasses import dataclass

from supertok_rl.config.setting import Result, Section, setting
from supertok_rl.errors import ConfigError

_SCORES, _GRADES = Result.SCORES, Result.GRADES
_LARGE = 1_000_000


@dataclass
class RewardConfig(Section):
    length: float = setting(1.0, _SCORES, "The weight of every step. 0 switches a term off.", 0, _LARGE)
    confusion: float = setting(1.0, _SCORES, "The weight of cycles, loops and being stopped.", 0, _LARGE)
    recovery: float = setting(1.0, _SCORES, "The weight of a round that fixed the answer.", 0, _LARGE)

    length_scale: float = setting(4096.0, _SCORES, "The length that scores halfway from floor to 1.", 1, 10**9)
    floor: float = setting(0.5, _SCORES, "The lowest score of a right answer.", 0.01, 1)
    unfinished: str = setting(
        "wrong",
        _GRADES,
        "A cut-off rollout is wrong, is left out of its group, or is graded and gets the floor if it is right.",
        choices=("wrong", "skip", "grade"),
    )

    shaping_weight: float = setting(2.5, _SCORES, "At 4, 10% more steps cost 0.1 of advantage.", 0, _LARGE)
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
