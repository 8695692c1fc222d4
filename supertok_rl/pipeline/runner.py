"""`run`: takes the stages in order, and skips those that have finished with the same settings and inputs."""

import os
import time
from collections.abc import Iterable
from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from pathlib import Path

from omegaconf import DictConfig, OmegaConf

from supertok_rl.config.loading import read_yaml
from supertok_rl.errors import ConfigError, InputError, SupertokError
from supertok_rl.hosts.verl.folder import TrainFolder
from supertok_rl.hosts.verl.settings import TRAIN_KEY, VAL_KEY, data_files, flat
from supertok_rl.pipeline import doctor_versions
from supertok_rl.pipeline.folder import CONFIG, SUPERSEDED, RunFolder
from supertok_rl.pipeline.job import Job
from supertok_rl.pipeline.outcome import describe_outcome
from supertok_rl.pipeline.preflight import check_inputs, check_room
from supertok_rl.pipeline.projection import PROJECTION_FILE, Projection
from supertok_rl.pipeline.rehearsal import rehearsal_of
from supertok_rl.pipeline.stages import Stage, plan
from supertok_rl.pipeline.upgrade import upgrade
from supertok_rl.progress import say
from supertok_rl.runs.atomic import PathLike, remove, write_text
from supertok_rl.runs.processes import run_apart
from supertok_rl.runs.results import refuse_inputs


def run(
    recipe: DictConfig, out: PathLike, *, until: str | None = None, dry_run: bool = False, overwrite: bool = False
) -> None:
    """Run a recipe from `load_recipe` into the folder `out`."""
    job = make_job(recipe, out)
    check_inputs(job)
    if _run_stages(job, plan(job), until, dry_run, overwrite):
        print(describe_outcome(job))


def refuse_changing_record(recipe: DictConfig, files: Iterable[PathLike], out: Path) -> None:
    """`files` are what the recipe was read from. A run does not rewrite its config.yaml while that is one of them."""
    record = out.expanduser() / CONFIG
    is_input = record.exists() and any(Path(file).exists() and record.samefile(file) for file in files)
    if is_input and not _is_recorded(make_job(recipe, out)):
        raise InputError(f"{record} is this run's record, which would change. Copy it elsewhere, and name the copy.")


def _is_recorded(job: Job) -> bool:
    record = job.folder / CONFIG
    return record.exists() and flat(read_yaml(record)) == flat(job.recipe)


def rehearse(recipe: DictConfig, out: PathLike, *, until: str | None = None, dry_run: bool = False) -> None:
    """Run every stage small, in a folder within `out`, and project the full run. It resumes as a run does."""
    job = make_job(recipe, out)
    check_inputs(job)
    RunFolder(job.folder)  # refuses a folder that the full run would refuse
    small, stages = rehearsal_of(job)
    projected = small.folder / PROJECTION_FILE
    if not _run_stages(small, stages, until, dry_run, overwrite=True, afresh=projected):
        return
    if job.config.run.synthetic:
        job = make_job(recipe, small.folder)  # its model and problems exist only there
    remove(TrainFolder(small.folder / "train").checkpoints)  # most of its disk
    print(Projection(job, small, RunFolder(small.folder).attempts).write())


def _run_stages(
    job: Job, stages: list[Stage], until: str | None, dry_run: bool, overwrite: bool, afresh: Path | None = None
) -> bool:
    """Returns whether all have finished. If the file `afresh` exists, all are redone, and it is deleted."""
    names = [stage.name for stage in stages]
    if until is not None and until not in names:
        raise ConfigError(f"--until {until}: the stages of this run are {', '.join(names)}.")
    wanted = stages[: names.index(until) + 1] if until else stages
    folder = RunFolder(job.folder)
    redo_all = afresh is not None and afresh.exists()
    with nullcontext(-1) if dry_run else folder.hold() as lock:
        upgrade(folder, job)
        outdated = stages if redo_all else _outdated(stages, folder)
        todo = {stage.name: _todo(stage, outdated, folder) for stage in wanted}
        refuse_inputs([job.folder / stage.output for stage in outdated], _outside_inputs(job))
        check_room(job, [stage for stage in wanted if stage in outdated], folder)
        if dry_run:
            for stage in wanted:
                print(f"{stage.name:<12} {todo[stage.name]:<9} {job.folder / stage.output}")
            return False
        _begin_run(job, folder, outdated, overwrite)
        if afresh is not None:
            remove(afresh)
        for number, stage in enumerate(wanted, 1):
            heading = f"[{number}/{len(stages)}] {stage.name}"
            if todo[stage.name] == "finished":
                say(f"{heading}: already finished")
                continue
            say(heading)
            seconds = _run_stage(job, stage, folder, lock, overwrite, regrading=todo[stage.name] == "regrade")
            say(f"{heading}: finished in {seconds:.0f} s")
    return wanted == stages


def _todo(stage: Stage, outdated: list[Stage], folder: RunFolder) -> str:
    if stage in outdated:
        return "run"
    attempt = folder.attempts[stage.name]
    would_mix_grades = attempt.has_old_grades and outdated
    return "regrade" if attempt.grades != stage.grades or would_mix_grades else "finished"


def _run_stage(job: Job, stage: Stage, folder: RunFolder, lock: int, overwrite: bool, regrading: bool) -> float:
    """A stage that is regraded keeps its output and its attempt, so the stages that read only its responses stay."""
    if not regrading:
        folder.begin(stage.name, folder.key(stage.inputs, stage.after), stage.output, overwrite)
    attempt, started = folder.attempts[stage.name], time.monotonic()
    try:
        peak, work_seconds = run_apart(partial(_perform, stage, job), lock)
    except SupertokError as error:
        raise SupertokError(f"Stage {stage.name} failed, and earlier stages are kept. {error}") from None
    seconds = round(time.monotonic() - started, 1)
    if not regrading:
        attempt.seconds, attempt.peak_memory_mb, attempt.work_seconds = seconds, peak >> 20, work_seconds
    attempt.finished, attempt.grades, attempt.has_old_grades = True, stage.grades, False
    folder.save()
    return seconds


def _perform(stage: Stage, job: Job) -> None:
    """In the stage's own process, before it imports torch."""
    if job.config.run.synthetic:  # so tiny a model gains little from threads, and on a busy machine runs 7 times slower
        os.environ.setdefault("OMP_NUM_THREADS", "1")
    stage.work(job, job.folder / stage.output)


def make_job(recipe: DictConfig, folder: PathLike) -> Job:
    return Job(deepcopy(recipe), Path(folder).expanduser().resolve()).with_testbed()


def _outdated(stages: list[Stage], folder: RunFolder) -> list[Stage]:
    outdated: list[Stage] = []
    for stage in stages:
        follows_one = any(earlier.name in stage.after for earlier in outdated)
        if follows_one or not folder.is_finished(stage.name, folder.key(stage.inputs, stage.after), stage.output):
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
        folder.facts["versions"] = doctor_versions.versions()
    folder.save()
    finished = [stage for stage in outdated if stage.name in folder.attempts and folder.attempts[stage.name].finished]
    for stage in reversed(finished):
        folder.retire(stage.name, stage.output, overwrite)
    if finished:
        fate = "deleted" if overwrite else f"moved to {job.folder / SUPERSEDED}"
        say(f"Redoing {', '.join(stage.name for stage in finished)}. Their earlier outputs were {fate}.")
    if not _is_recorded(job):
        write_text(job.folder / CONFIG, OmegaConf.to_yaml(job.recipe))
