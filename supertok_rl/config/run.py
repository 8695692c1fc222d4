"""Settings of `supertok run`. The model and the problems are verl's keys, beside the `supertok:` block."""

from dataclasses import dataclass

from supertok_rl.config.setting import Result, Section, setting
from supertok_rl.errors import ConfigError


@dataclass
class RunConfig(Section):
    traces: list[str] = setting([], Result.TRACES, "Files to mine and teach from. If none, the model samples its own.")
    trace_problems: int = setting(2000, Result.TRACES, "The most training problems to sample traces for.", 1)
    eval_problems: int | None = setting(None, Result.EVALUATION, "The most validation problems. Unset, all.", 1)
    eval_samples: int = setting(4, Result.EVALUATION, "Responses to each, before SFT, after it and after GRPO.", 1)
    synthetic: bool = setting(False, Result.TESTBED, "Make the model and the problems on the spot, as the demo does.")
    synthetic_steps: int = setting(1500, Result.TESTBED, "Optimiser steps that such a model is trained for.", 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.synthetic and self.traces:
            raise ConfigError("run.traces cannot be used with run.synthetic, whose tiny model reads only its own task.")
