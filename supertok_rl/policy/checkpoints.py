"""Where an SFT run keeps its checkpoints, and which one it may resume from."""

import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from hashlib import blake2b
from pathlib import Path

import orjson
import torch

from supertok_rl.config import Config
from supertok_rl.policy.examples import Example
from supertok_rl.policy.model import Model
from supertok_rl.runs.atomic import remove, write_text

_WHOLE = "whole"  # written last, so a checkpoint without it was cut short
_NO_EFFECT_ON_WEIGHTS = ("save_steps", "gradient_checkpointing")


def run_identity(model: Model, examples: Sequence[Example], config: Config, layout: str) -> str:
    """Changes with anything that would change the result: settings, data, starting weights, or processes."""
    settings = {key: value for key, value in asdict(config.sft).items() if key not in _NO_EFFECT_ON_WEIGHTS}
    digest = blake2b(orjson.dumps([settings, config.seed, layout]), digest_size=8)
    digest.update(model.config.to_json_string().encode())
    for example in examples:
        digest.update(example.ids.tobytes() + example.roles.tobytes())
    for parameter in model.parameters():
        digest.update(zlib.crc32(parameter.detach().contiguous().view(-1).view(torch.uint8).numpy()).to_bytes(4, "big"))
    return digest.hexdigest()


class Checkpoints:
    """`OUT.checkpoints/IDENTITY/`. A run with another identity neither reads nor deletes it."""

    def __init__(self, out: Path, identity: str) -> None:
        self.folder = out.with_name(f"{out.name}.checkpoints") / identity

    def of_other_runs(self) -> list[Path]:
        return [folder for folder in self.folder.parent.glob("*") if folder != self.folder and any(folder.glob("*"))]

    def latest(self) -> Path | None:
        whole = [marker.parent for marker in self.folder.glob(f"checkpoint-*/{_WHOLE}")]
        return max(whole, key=lambda folder: int(folder.name.partition("-")[2]), default=None)

    def commit(self, step: int) -> None:
        """Call once every process has written its part. Only then are the earlier ones deleted."""
        current = self.folder / f"checkpoint-{step}"
        write_text(current / _WHOLE, "")
        for folder in self.folder.glob("checkpoint-*"):
            if folder != current:
                remove(folder)

    def discard(self) -> None:
        remove(self.folder)
        with suppress(OSError):  # other runs' checkpoints are still in it
            self.folder.parent.rmdir()
