"""Settings of `supertok run`. The model and the problems are verl's keys, beside the `supertok:` block."""

from dataclasses import dataclass, field

from supertok_rl.config.checks import check_range
from supertok_rl.errors import ConfigError


@dataclass
class RunConfig:
    traces: list[str] = field(default_factory=list)  # to mine and teach from; if none, the model samples its own
    trace_problems: int = 2000  # the most training problems that it samples those for
    eval_problems: int | None = None  # the most validation problems to evaluate on; unset is all
    eval_samples: int = 4  # responses to each, from the base model, after SFT and after GRPO
    synthetic: bool = False  # make the model and the problems on the spot: the demo's testbed
    synthetic_steps: int = 1500  # optimiser steps that its policy is trained for

    def __post_init__(self) -> None:
        for key in ("trace_problems", "eval_problems", "eval_samples", "synthetic_steps"):
            check_range(f"run.{key}", getattr(self, key), 1)
        if self.synthetic and self.traces:
            raise ConfigError("run.traces cannot be used with run.synthetic, whose tiny model reads only its own task.")
