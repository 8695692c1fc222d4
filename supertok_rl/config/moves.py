"""Settings of how a response is read."""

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
# These moves reopen the question. Verification need not: "That matches", and "Final Answer".
REOPENING = tuple(category for category in REFLECTIVE if category != "verification")

_SCORES, _GRADES = Result.SCORES, Result.GRADES
_CUE_READERS = _SCORES | Result.STOPS | Result.TABLE | Result.CALIBRATION
_THINKING_READERS = _CUE_READERS | _GRADES | Result.EXTENSION | Result.SFT | Result.GATE
# Going back on a doubt costs most. Looking at the problem again is often the way out, so it costs least.
_ENTERING = {"backtracking": 1.0, "hedging": 0.75, "counterargument": 0.75, "problem_reference": 0.5}
_CATEGORY = Setting(_SCORES, "A row or column of the transition table.", choices=CATEGORIES)
_WEIGHT = Setting(_SCORES, "An entry of the transition table.", -1000, 1000)


@dataclass
class MovesConfig(Section):
    cues: str | None = setting(None, _CUE_READERS, "A cue table in place of the built-in one.", names="file")
    prompt_opens_thinking: bool | None = setting(None, _THINKING_READERS, "Overrules the prompt and the template.")
    thinking_tags: list[str] | None = setting(None, _THINKING_READERS, "[opening, closing], beside the built-in ones.")
    transitions: dict[str, dict[str, float]] = setting(
        {source: dict(_ENTERING) for source in DOUBT},
        _SCORES,
        "{from: {to: weight}}, merged over the default. The heaviest transition in a cycle weights it.",
    )
    loop_words: int = setting(12, _CUE_READERS, "The fewest words that a loop repeats.", 1)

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
