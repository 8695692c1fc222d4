"""Settings of training under verl. verl's own keys stand beside the `supertok:` block of a recipe."""

from dataclasses import dataclass

from supertok_rl.config.setting import Result, Section, setting

# Start-up checks that a user can know better than we do.
WAIVABLE_CHECKS = ("normalized_shaping", "stacked_penalty", "ignored_key", "disk")


@dataclass
class TrainConfig(Section):
    # It only chooses verl's keys, and those count.
    device: str = setting("auto", Result.NONE, "`auto` takes the CPU if no GPU shows.", choices=("auto", "gpu", "cpu"))
    vocab: str | None = setting(None, Result.TRAINING, "A mined table to count a base policy's steps in.", names="file")
    group_reward: str | None = setting(
        None, Result.TRAINING, "A group's rewards in place of our shaping, as file.py:function.", names="function"
    )
    allow: list[str] = setting([], Result.NONE, "Start-up checks to turn into warnings.", choices=WAIVABLE_CHECKS)
    warm_workers: bool = setting(True, Result.NONE, "On a Linux CPU, fork Ray's workers from one that has verl loaded.")
