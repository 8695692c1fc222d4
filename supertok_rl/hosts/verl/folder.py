"""The folder of one training run: its checkpoints, metrics and exported model."""

import os
import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import orjson
from omegaconf import DictConfig, OmegaConf

from supertok_rl.config import Config
from supertok_rl.config.removed import drop_former_defaults
from supertok_rl.config.setting import Result
from supertok_rl.errors import InputError
from supertok_rl.hosts.verl.settings import flat, get, has_own_function, our_settings, put
from supertok_rl.runs.atomic import remove, write_json, write_jsonl, write_text
from supertok_rl.runs.identity import function_identity, settings_behind
from supertok_rl.runs.kinds import TRAINED_MODEL, TRAINING
from supertok_rl.runs.results import refuse_other_work, writing
from supertok_rl.runs.resuming import read_record
from supertok_rl.vocab.sources import PROCESSOR_FILES, copy_model_files
from supertok_rl.vocab.tokenizer import BaseTokenizer, load_tokenizer

FORMAT = 2
_STEP_PREFIX = "global_step_"
_FUNCTION = "reward.custom_reward_function"
# What people change after a crash, to go on from the checkpoint: memory, logging and saving. The model and the
# problems count by their contents, not by their paths.
NO_EFFECT_IN_FORMAT_1 = re.compile(  # stored keys rest on it, so add to the next one
    r"^(supertok|ray_kwargs|transfer_queue|global_profiler)\.|^data\.(train|val)_files$|^actor_rollout_ref\.model\.path$"
    r"|^trainer\.(logger|project_name|experiment_name|save_freq|test_freq|val_before_train|max_\w+_to_keep)$"
    r"|micro_batch_size|max_token_len|gpu_memory_utilization|_offload$|num_workers$|gradient_checkpointing$"
)
_NO_EFFECT_ON_TRAINING = re.compile(rf"{NO_EFFECT_IN_FORMAT_1.pattern}|attn_implementation$")
_DEMOS_SHORT_CUT = f"{__package__}.cpu.batched.BatchedRollouts"  # only quicker than verl's agent workers


def training_settings(recipe: DictConfig, config: Config) -> dict[str, Any]:
    """verl's settings and ours that change what is trained, by their keys in a recipe."""
    theirs = {
        key: get(recipe, key) if "${supertok." in str(value) else value
        for key, value in flat(recipe).items()
        if not _NO_EFFECT_ON_TRAINING.search(key) and value != _DEMOS_SHORT_CUT
    }
    if has_own_function(recipe):
        place = get(recipe, f"{_FUNCTION}.path").removeprefix("file://").removeprefix("pkg://")
        theirs[f"{_FUNCTION}.path"] = function_identity(f"{place}:")
    ours = settings_behind(config, Result.TRAINING | Result.SCORES | Result.GRADES | Result.STOPS)
    return theirs | {f"supertok.{key}": value for key, value in ours.items()}


def model_in(checkpoints: Path, step: int) -> Path:
    """Where verl saves a checkpoint's Hugging Face folder."""
    return checkpoints / f"{_STEP_PREFIX}{step}" / "actor" / "huggingface"


class TrainFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "train.json"  # what it was trained from; also marks the folder as ours
        self.lock = path / ".train.lock"
        self.config = path / "verl.yaml"
        self.log = path / "verl.log"
        self.data = path / "data"
        self.checkpoints = path / "checkpoints"
        self.model = path / "model"
        self.metrics = path / "metrics.jsonl"
        # verl's file logger empties its file at every start, so each attempt's rows are gathered from here.
        self.fresh_metrics = path / ".metrics.attempt.jsonl"
        self.early_metrics = path / ".metrics.early.jsonl"
        self.outputs = [self.model, self.checkpoints, self.data, self.metrics, self.config, self.log]
        self._tracker = self.checkpoints / "latest_checkpointed_iteration.txt"

    def clear(self) -> None:
        refuse_other_work(self.path, TRAINING, self.outputs)
        # The tracker goes first, so that a run killed here cannot resume from what is left.
        for entry in (self.model, self._tracker, self.fresh_metrics, *self.outputs):
            remove(entry)

    def read_record(self) -> dict[str, Any]:
        record = read_record(self.record, "train", {"model": str, "problems": str, "settings": dict}, self.outputs)
        if record and "format" not in record:  # the first format kept every setting, as it was written
            recipe = OmegaConf.create()
            for key, value in record["settings"].items():
                put(recipe, key, value)
            drop_former_defaults(recipe.get("supertok", {}))
            record["settings"] = training_settings(recipe, our_settings(recipe))
        return record

    def settle_checkpoints(self) -> int:
        """Point verl at the last whole checkpoint, delete what a kill left of a later one, and return its step or 0."""
        steps = {folder: folder.name.removeprefix(_STEP_PREFIX) for folder in self.checkpoints.glob(f"{_STEP_PREFIX}*")}
        saved = {folder: int(step) for folder, step in steps.items() if step.isdigit()}
        whole = [step for step in saved.values() if self._is_whole(step)]
        newest = 0
        if self._tracker.exists():  # verl first writes it once a checkpoint is whole
            tracked = self._tracker.read_text().strip()
            # The tracker is rewritten in place, so a kill can leave it empty.
            newest = int(tracked) if tracked.isdigit() and int(tracked) in whole else max(whole, default=0)
            if not newest:
                raise InputError(f"{self.checkpoints} holds no whole checkpoint. Restore it, or pass --overwrite.")
            write_text(self._tracker, str(newest))
        for folder, step in saved.items():
            if step > newest and step not in whole:
                remove(folder)
        return newest

    def _is_whole(self, step: int) -> bool:
        """verl saves the data loader's state after the weights, as a zip file, which is valid only once it ends."""
        actor = model_in(self.checkpoints, step).parent
        return actor.is_dir() and zipfile.is_zipfile(actor.with_name("data.pt"))

    def gather_metrics(self, up_to: float = float("inf")) -> list[dict[str, Any]]:
        """Bring metrics.jsonl up to date, with one row a step. Steps past `up_to` are about to be taken again."""
        by_step: dict[int, dict[str, Any]] = {}
        resumed = [self.early_metrics] if up_to < float("inf") else []
        for file in (*resumed, self.metrics, self.fresh_metrics):
            for line in file.read_bytes().splitlines() if file.exists() else ():
                with suppress(orjson.JSONDecodeError):  # a line that is still being written
                    row = orjson.loads(line)
                    by_step.setdefault(row["step"], {}).update(row["data"])
        rows = [{"step": step, "data": data} for step, data in sorted(by_step.items()) if step <= up_to]
        write_jsonl(self.metrics, rows)
        return rows

    def export(self, step: int, tokenizer: BaseTokenizer, dtype: str | None) -> None:
        """Make a checkpoint the run's model. `dtype` is the one that the starting model's config names."""
        source = model_in(self.checkpoints, step)
        if not any(source.glob("*.safetensors")):
            raise InputError(f"{source} holds no weights, so there is no model to export. See {self.log}.")
        with writing(self.model, TRAINED_MODEL) as scratch:
            shutil.copytree(source, scratch, copy_function=_link_weights, dirs_exist_ok=True)
            if not any((scratch / name).exists() for name in PROCESSOR_FILES):  # verl could not load it here
                copy_model_files(tokenizer.name, scratch, PROCESSOR_FILES)
            if tokenizer.supertokens is not None:
                tokenizer.supertokens.save(scratch)
            if dtype:  # verl saves the weights as it trains them, yet labels them bfloat16
                config = scratch / "config.json"
                write_json(config, orjson.loads(config.read_bytes()) | {"dtype": dtype})
            exported = load_tokenizer(scratch)
            if (exported.fingerprint, len(exported)) != (tokenizer.fingerprint, len(tokenizer)):
                raise InputError(f"The tokenizer that verl saved in {source} is not that of {tokenizer.name}.")


def _link_weights(source: str, target: str) -> None:
    if source.endswith(".safetensors"):
        with suppress(OSError):  # not every file system has hard links
            os.link(source, target)
            return
    shutil.copyfile(source, target)
