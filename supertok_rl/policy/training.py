"""Trains a student with transformers' Trainer, on one process or under `accelerate launch`."""

import math
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor
from torch.distributed.tensor import DTensor
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.utils import SAFE_WEIGHTS_NAME

from supertok_rl.config import Config
from supertok_rl.errors import ConfigError
from supertok_rl.policy.checkpoints import Checkpoints
from supertok_rl.policy.examples import ANSWER, PROMPT, Example, padded
from supertok_rl.policy.model import gpu_has_bf16, writing_weights
from supertok_rl.policy.student import IGNORED, Student
from supertok_rl.policy.teacher import as_a_policy_parses, teacher_inputs
from supertok_rl.progress import Progress, say

_LONG_TRACE = 4096
_NO_CLIPPING = 1e30
_SPIKE = 5  # times the median of the recent gradients' norms
_STEPS_BETWEEN_LOGS = 10


class _Arguments(TrainingArguments):
    @property
    def device(self) -> torch.device:
        """With several CPU processes it would be `cpu:0`, to which torch cannot load a checkpoint."""
        device = super().device
        return torch.device("cpu") if device.type == "cpu" else device


def training_arguments(config: Config) -> TrainingArguments:
    """Also joins the launcher's other processes, so make it before the model is loaded."""
    settings = config.sft
    arguments = _Arguments(
        per_device_train_batch_size=settings.batch_size,
        gradient_accumulation_steps=settings.accumulation,
        num_train_epochs=settings.epochs,
        max_steps=settings.steps or -1,
        warmup_steps=settings.warmup,
        bf16=gpu_has_bf16() if settings.bf16 is None else settings.bf16,
        use_cpu=not torch.cuda.is_available(),
        seed=config.seed % 2**32,
        save_steps=settings.save_steps,
        logging_steps=_STEPS_BETWEEN_LOGS,
        logging_nan_inf_filter=False,
        report_to="none",
        disable_tqdm=True,
        remove_unused_columns=False,
        max_grad_norm=_NO_CLIPPING,
        ddp_find_unused_parameters=False,
        ddp_timeout=4 * 3600,  # the others wait while the first process merges and writes a large model
    )
    if arguments.n_gpu > 1:
        raise ConfigError(
            f"{arguments.n_gpu} GPUs are visible to one process. To use them all, run `accelerate launch "
            "--config_file recipes/accelerate_fsdp.yaml -m supertok_rl sft ...`; for one, set CUDA_VISIBLE_DEVICES=0."
        )
    return arguments


def train(
    student: Student, examples: Sequence[Example], arguments: TrainingArguments, checkpoints: Checkpoints
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The trained parameters, whole and on the CPU of the first process; and a record of the run."""
    recompute = student.settings.gradient_checkpointing
    if recompute is None:
        recompute = torch.cuda.is_available() or max(map(len, examples)) > _LONG_TRACE
    if recompute:
        student.model.gradient_checkpointing_enable({"use_reentrant": False})
    arguments.output_dir = str(checkpoints.path)
    usual_tokens = arguments.train_batch_size * fmean(example.response_length for example in examples)
    collate = partial(_collate, student=student, usual_tokens=usual_tokens)
    trainer = _Trainer(student, arguments, collate, examples)
    trainer.remove_callback(PrinterCallback)  # it writes to stdout
    watcher = _Watcher(checkpoints, trainer.accelerator)
    trainer.add_callback(watcher)

    resumed = checkpoints.latest()
    if resumed and arguments.should_save:
        say(f"Resuming from {resumed}.")
    trainer.train(resume_from_checkpoint=resumed and str(resumed))
    watcher.progress.close()
    trained = {}
    for name, parameter in student.trained().items():
        whole = parameter.full_tensor() if isinstance(parameter, DTensor) else parameter
        if not whole.isfinite().all():
            raise _diverged(trainer.state.global_step)
        if arguments.should_save:
            trained[name] = whole.detach().cpu()
    losses = [{"step": row["step"], "loss": row["loss"]} for row in trainer.state.log_history if "loss" in row]
    progress = {"steps": trainer.state.global_step, "step_seconds": watcher.step_seconds}
    return trained, progress | {"resumed_from": resumed and resumed.name, "losses": losses}


def _collate(examples: Sequence[Example], student: Student, usual_tokens: float) -> dict[str, Any]:
    if student.teacher is not None:
        examples = [as_a_policy_parses(example, student.table) for example in examples]
    ids = padded([example.ids for example in examples], 0)
    roles = padded([example.roles for example in examples], PROMPT)[:, 1:]
    labels = ids[:, 1:].masked_fill(roles == PROMPT, IGNORED)
    batch = {"input_ids": ids[:, :-1], "labels": labels, "in_answer": roles == ANSWER, "usual_tokens": usual_tokens}
    return batch if student.teacher is None else batch | {"spelled": teacher_inputs(examples, student.table)}


def _diverged(step: int) -> ConfigError:
    return ConfigError(f"SFT diverged by step {step}, so nothing was written. Lower sft.learning_rate.")


class _Trainer(Trainer):
    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        self.optimizer = torch.optim.AdamW(self.model.parameter_groups(), weight_decay=0.0, fused=True)
        return self.optimizer

    def _get_train_sampler(self, train_dataset: Any = None) -> Any:
        """Traces of like length share a pass, so that little is padding and no process waits for another."""
        return _LikeLengths(self.train_dataset, self.args.train_batch_size * self.args.world_size, self.args.seed)

    def save_model(self, output_dir: str, _internal_call: bool = False) -> None:
        """Only what trains. Under FSDP the Trainer writes the shards together with the optimiser."""
        if self.args.should_save and not self.is_fsdp_enabled:
            Path(output_dir).mkdir(parents=True, exist_ok=True)
            trained = {name: parameter.detach() for name, parameter in self.model.trained().items()}
            with writing_weights(Path(output_dir)):
                save_file(trained, Path(output_dir) / SAFE_WEIGHTS_NAME)

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        """The frozen weights are missing from a checkpoint on purpose."""


class _LikeLengths(torch.utils.data.Sampler):
    """An order that depends on the seed and the epoch alone, so that a resumed run sees what it would have seen."""

    _POOL = 32  # batches whose traces are sorted together

    def __init__(self, examples: Sequence[Example], batch_size: int, seed: int) -> None:
        self.lengths = torch.tensor([len(example) for example in examples])
        self.batch_size, self.seed, self.epoch = batch_size, seed, 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Any:
        generator = torch.Generator().manual_seed(self.seed * 100_003 + self.epoch)
        pools = torch.randperm(len(self), generator=generator).split(self._POOL * self.batch_size)
        ordered = torch.cat([pool[self.lengths[pool].argsort(stable=True)] for pool in pools])
        *batches, last = ordered.split(self.batch_size)
        if len(last) == self.batch_size:
            batches, last = [*batches, last], last[:0]
        shuffled = [batches[index] for index in torch.randperm(len(batches), generator=generator)]
        return iter(torch.cat([*shuffled, last]).tolist())


class _Watcher(TrainerCallback):
    def __init__(self, checkpoints: Checkpoints, accelerator: Any) -> None:
        self.checkpoints, self.accelerator = checkpoints, accelerator
        self.step_began = self.step_seconds = 0.0  # of the latest step

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.progress = Progress("SFT", state.max_steps, initial=state.global_step, disable=not args.should_save)

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Clip spikes only. A fixed norm would scale long traces down and leave short ones as they are."""
        self.step_began = time.monotonic()
        norms = [row["grad_norm"] for row in state.log_history[-20:] if "grad_norm" in row]
        args.max_grad_norm = _SPIKE * median(norms) if len(norms) >= 3 else _NO_CLIPPING

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.step_seconds = time.monotonic() - self.step_began
        self.progress.update()
        control.should_save &= state.global_step < state.max_steps  # the result itself is about to be written

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **_: Any) -> None:
        if not math.isfinite(logs.get("loss", 0)):
            raise _diverged(state.global_step)
        self.progress.set_postfix(loss=logs.get("loss"), refresh=False)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.accelerator.wait_for_everyone()
        if args.should_save:
            self.checkpoints.commit(state.global_step)
