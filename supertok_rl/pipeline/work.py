"""What each stage does. Each runs in a process of its own, so it imports what it needs and frees the GPU on exit."""

import subprocess
import sys
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from supertok_rl.config import Config
from supertok_rl.config.loading import literal
from supertok_rl.errors import SupertokError
from supertok_rl.hosts.verl.recipe import RECIPES
from supertok_rl.hosts.verl.settings import MODEL_KEY, TRAIN_KEY, VAL_KEY, put
from supertok_rl.pipeline.folder import CONFIG
from supertok_rl.pipeline.job import Job
from supertok_rl.traces.record import Problem


def build_testbed(job: Job, out: Path) -> None:
    from supertok_rl.pipeline.demo import testbed

    testbed.build_testbed(out, job.config.run.synthetic_steps, job.config.seed)


def sample_traces(job: Job, out: Path) -> None:
    whole = replace(job.config, generate=replace(job.config.generate, early_stop=False))
    _sample(job.base_model, job.problems(TRAIN_KEY, job.config.run.trace_problems), out, whole)


def _sample(model: str | Path, problems: list[Problem], out: Path, config: Config) -> None:
    from supertok_rl.sampling.generate import generate, regrade

    if out.exists():  # this attempt's responses, since any other attempt's output has been set aside
        regrade(model, problems, out, config)
    else:
        generate(model, problems, out, config)


def mine_table(job: Job, out: Path) -> None:
    from supertok_rl.mining.api import mine

    scorer = job.config.mining.scorer or job.base_model
    mine(job.traces, job.base_model, job.config, scorer=scorer, out=out, overwrite=True)


def extend_model(job: Job, out: Path) -> None:
    from supertok_rl.policy.extend import extend

    extend(job.traces, job.base_model, job.folder / "vocab", out, job.config, overwrite=True)


def fine_tune(control: bool, job: Job, out: Path) -> None:
    import torch

    from supertok_rl.policy.origin import objective_of
    from supertok_rl.policy.sft import sft

    model = job.base_model if control else str(job.folder / "extended")
    settings = replace(job.config.sft, control=control)
    if control and settings.objective == "auto":  # the policy's, which only the extended model may know
        settings = replace(settings, objective=objective_of(str(job.folder / "sft")) or "auto")
    if (gpus := torch.cuda.device_count()) <= 1:
        sft(job.traces, model, out, replace(job.config, sft=settings), overwrite=True)
        return
    launch = ["--config_file", str(RECIPES / "accelerate_fsdp.yaml"), "--num_processes", str(gpus)]
    options = ["--model", model, "--out", str(out), "--config", str(job.folder / CONFIG), "--overwrite"]
    changes = ["--set", f"sft.control={control}", "--set", f"sft.objective={settings.objective}"]
    verb = ["-m", "supertok_rl", "sft", *options, *changes, *job.traces]
    if subprocess.run([sys.executable, "-m", "accelerate.commands.launch", *launch, *verb]).returncode:
        raise SupertokError(f"SFT on {gpus} GPUs failed; its own message is above.")


def check_gate(job: Job, out: Path, must_pass: bool = True) -> None:
    from supertok_rl.pipeline.gate import gate

    # Not the validation problems: they are what the run reports, so they must not decide whether it goes on.
    problems = job.held_out_problems() or None
    result = gate(job.folder / "sft", job.folder / "control", job.traces, problems, out, job.config)
    if must_pass and not result.passed:
        reasons = "".join(f"\n  - {failure}" for failure in result.failures)
        raise SupertokError(f"SFT has damaged the policy, so GRPO was not started. {out} has the measures.{reasons}")


def train_policy(job: Job, out: Path) -> None:
    from supertok_rl.hosts.verl.launch import train

    if (out / "model").exists():  # exported just before a kill; any other attempt's output has been set aside
        return
    recipe = deepcopy(job.recipe)
    put(recipe, MODEL_KEY, literal(job.folder / "sft"))
    train(recipe, out)


def evaluate(model: str | None, job: Job, out: Path) -> None:
    """`model` is a folder of the run, or None for the base model."""
    problems = job.problems(VAL_KEY, job.config.run.eval_problems)
    source = job.base_model if model is None else job.folder / model
    sampling = replace(job.config.generate, samples=job.config.run.eval_samples)
    _sample(source, problems, out, replace(job.config, generate=sampling))


def write_page(job: Job, out: Path) -> None:
    from supertok_rl.analysis.report import write_run_report

    write_run_report(job.folder, out, job.config, overwrite=True)
