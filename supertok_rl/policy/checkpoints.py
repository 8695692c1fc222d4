"""Where an SFT run keeps its checkpoints, and which one it may resume from."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import blake2b
from pathlib import Path

from supertok_rl.config import Config
from supertok_rl.config.setting import Result
from supertok_rl.policy.examples import Example
from supertok_rl.policy.model import Model
from supertok_rl.runs import released
from supertok_rl.runs.atomic import remove, write_text
from supertok_rl.runs.identity import digest, model_identity, settings_behind
from supertok_rl.runs.resuming import Unfinished

_WHOLE = "whole"  # written last, so a checkpoint without it was cut short


class Checkpoints(Unfinished):
    """`OUT.checkpoints/KEY/`, by the settings, the data, the starting model, and the `layout` of the processes."""

    def __init__(
        self,
        out: Path,
        source: str,
        model: Model,
        examples: Sequence[Example],
        config: Config,
        layout: str,
        objective: str,
    ) -> None:
        data = [blake2b(example.ids.tobytes() + example.roles.tobytes()).hexdigest() for example in examples]
        start = model_identity(source), model.config._commit_hash
        key = digest([settings_behind(config, Result.SFT), data, start, layout, objective])
        released_key = partial(released.checkpoints_key, model, examples, config, layout)
        super().__init__(out.with_name(f"{out.name}.checkpoints"), "", "", key, released_key)
        self.objective = objective if self.path.name == key else "cross_entropy"  # 0.1.0 had no other

    def latest(self) -> Path | None:
        whole = [marker.parent for marker in self.path.glob(f"checkpoint-*/{_WHOLE}")]
        return max(whole, key=lambda folder: int(folder.name.partition("-")[2]), default=None)

    def commit(self, step: int) -> None:
        """Call once every process has written its part. Only then are the earlier ones deleted."""
        current = self.path / f"checkpoint-{step}"
        write_text(current / _WHOLE, "")
        for folder in self.path.glob("checkpoint-*"):
            if folder != current:
                remove(folder)

    def discard(self) -> None:
        remove(self.path)
        with suppress(OSError):  # other runs' checkpoints are still in it
            self.path.parent.rmdir()
