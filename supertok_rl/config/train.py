"""Settings of training under verl. verl's own keys stand beside the `supertok:` block of a recipe."""

from dataclasses import dataclass, field

from supertok_rl.config.checks import check_choice

# Start-up checks that a user can know better than we do.
WAIVABLE_CHECKS = ("normalized_shaping", "stacked_penalty", "ignored_key", "disk")


@dataclass
class TrainConfig:
    device: str = "auto"  # auto, gpu or cpu; auto takes the CPU only on a machine that shows no GPU
    vocab: str | None = None  # a mined table, to count a base policy's steps in supertokens
    group_reward: str | None = None  # module:function or file.py:function; a group's rewards, in place of our shaping
    allow: list[str] = field(default_factory=list)  # start-up checks to turn from errors into warnings
    warm_workers: bool = True  # on the CPU, fork Ray's workers from one process that has imported verl
    batch_rollouts: bool = True  # on the CPU, run a step's rollouts as one batch, without verl's agent workers

    def __post_init__(self) -> None:
        check_choice("train.device", self.device, ("auto", "gpu", "cpu"))
        for name in self.allow:
            check_choice("train.allow", name, WAIVABLE_CHECKS)
