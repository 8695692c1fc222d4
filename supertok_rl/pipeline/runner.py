"""`run`: takes the stages in order, and skips those that have finished with the same settings and inputs."""

import platform
import time
from copy import deepcopy
from functools import partial
from importlib import metadata
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from supertok_rl.config.loading import literal
from supertok_rl.errors import ConfigError, SupertokError
from supertok_rl.files import PathLike, write_text
from supertok_rl.files.results import refuse_inputs
from supertok_rl.hosts.verl.settings import data_files, our_settings, put
from supertok_rl.pipeline.fingerprint import digest
from supertok_rl.pipeline.folder import CONFIG, SUPERSEDED, RunFolder
from supertok_rl.pipeline.job import MODEL_KEY, TRAIN_KEY, VAL_KEY, Job
from supertok_rl.pipeline.outcome import describe_outcome
from supertok_rl.pipeline.preflight import check_inputs
from supertok_rl.pipeline.stages import Stage, plan
from supertok_rl.pipeline.worker import run_apart
from supertok_rl.progress import say

_VERSIONED = (
    *("supertok-rl", "torch", "transformers", "tokenizers", "peft", "accelerate"),
    *("verl", "ray", "vllm", "numba", "numpy", "math-verify"),
)


def run(
    recipe: DictConfig, out: PathLike, *, until: str | None = None, dry_run: bool = False, overwrite: bool = False
) -> None:
    """Run a recipe from `load_recipe` into the folder `out`."""
    job = make_job(recipe, Path(out).expanduser().resolve())
    check_inputs(job)
    stages = plan(job)
    names = [stage.name for stage in stages]
    if until is not None and until not in names:
        raise ConfigError(f"--until {until}: the stages of this run are {', '.join(names)}.")
    wanted = stages[: names.index(until) + 1] if until else stages
    folder = RunFolder(job.folder)
    if dry_run:
        outdated = _outdated(stages, folder)
        for stage in wanted:
            print(f"{stage.name:<12} {'run' if stage in outdated else 'finished':<9} {job.folder / stage.output}")
        return

    with folder.hold() as lock:
        outdated = _outdated(stages, folder)
        refuse_inputs([job.folder / stage.output for stage in outdated], _outside_inputs(job))
        _begin_run(job, folder, outdated, overwrite)
        for number, stage in enumerate(wanted, 1):
            heading = f"[{number}/{len(stages)}] {stage.name}"
            if stage not in outdated:
                say(f"{heading}: already finished")
                continue
            say(heading)
            attempt = folder.begin(stage.name, stage_key(stage, folder), stage.output, overwrite)
            started = time.monotonic()
            try:
                peak = run_apart(partial(stage.work, job, job.folder / stage.output), lock)
            except SupertokError as error:
                raise SupertokError(f"Stage {stage.name} failed, and earlier stages are kept. {error}") from None
            attempt.seconds, attempt.peak_memory_mb = round(time.monotonic() - started, 1), peak >> 20
            attempt.finished = True
            folder.save()
            say(f"{heading}: finished in {attempt.seconds:.0f} s")
        if wanted == stages:
            print(describe_outcome(job))


def make_job(recipe: DictConfig, folder: Path) -> Job:
    recipe = deepcopy(recipe)
    if our_settings(recipe).run.synthetic:
        for key, name in ((MODEL_KEY, "model"), (TRAIN_KEY, "train.jsonl"), (VAL_KEY, "test.jsonl")):
            put(recipe, key, literal(folder / "testbed" / name))
    return Job(recipe, folder)


def stage_key(stage: Stage, folder: RunFolder) -> str:
    return digest([stage.inputs, [folder.attempts[name].id for name in stage.after if name in folder.attempts]])


def _outdated(stages: list[Stage], folder: RunFolder) -> list[Stage]:
    outdated: list[Stage] = []
    for stage in stages:
        follows_one = any(earlier.name in stage.after for earlier in outdated)
        if follows_one or not folder.is_finished(stage.name, stage_key(stage, folder), stage.output):
            outdated.append(stage)
    return outdated


def _outside_inputs(job: Job) -> list[object]:
    inputs: list[object] = [job.config.run.traces, job.config.mining.scorer, job.config.moves.cues]
    if not job.config.run.synthetic:
        inputs += [job.base_model, data_files(job.recipe, TRAIN_KEY), data_files(job.recipe, VAL_KEY)]
    return inputs


def _begin_run(job: Job, folder: RunFolder, outdated: list[Stage], overwrite: bool) -> None:
    """Clear all outdated results now, so that the folder never shows one beside settings that did not make it."""
    folder.facts |= {"synthetic": job.config.run.synthetic, "seed": job.config.seed, "base_model": job.base_model}
    if outdated:
        folder.facts["versions"] = _versions()
    folder.save()
    finished = [stage for stage in outdated if stage.name in folder.attempts and folder.attempts[stage.name].finished]
    for stage in reversed(finished):
        folder.retire(stage.name, stage.output, overwrite)
    if finished:
        fate = "deleted" if overwrite else f"moved to {job.folder / SUPERSEDED}"
        say(f"Redoing {', '.join(stage.name for stage in finished)}. Their earlier outputs were {fate}.")
    write_text(job.folder / CONFIG, OmegaConf.to_yaml(job.recipe))


def _versions() -> dict[str, str]:
    installed = {name: next(iter(metadata.distributions(name=name)), None) for name in _VERSIONED}
    return {"python": platform.python_version()} | {name: found.version for name, found in installed.items() if found}
