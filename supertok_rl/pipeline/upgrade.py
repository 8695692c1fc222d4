"""Gives the stages of a run folder of format 1 today's keys, so that none is redone for the format alone.

The folder's config.yaml says what they were run with. Format 1's key is computed again from that and from the input
files as they are now. Where it is the stored key, nothing has changed, and the stage gets today's key for the same.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
from omegaconf import DictConfig

from supertok_rl.config.loading import literal, read_yaml
from supertok_rl.config.removed import drop_former_defaults, drop_removed
from supertok_rl.hosts.verl.folder import NO_EFFECT_IN_FORMAT_1
from supertok_rl.hosts.verl.settings import MODEL_KEY, TRAIN_KEY, VAL_KEY, data_files, flat, get, put
from supertok_rl.pipeline.folder import CONFIG, RunFolder
from supertok_rl.pipeline.job import Job
from supertok_rl.pipeline.stages import plan
from supertok_rl.runs.identity import digest, file_identity
from supertok_rl.traces.paths import find_files


def upgrade(folder: RunFolder, job: Job) -> None:
    if folder.format != 1 or not folder.attempts or folder.facts.get("synthetic") != job.config.run.synthetic:
        return
    stored = read_yaml(folder.path / CONFIG)
    for key in (MODEL_KEY, TRAIN_KEY, VAL_KEY, "supertok.run.traces"):  # the files may have moved
        put(stored, key, literal(get(job.recipe, key)))
    inputs = _inputs_of_format_1(stored)
    drop_removed(stored.supertok, str(folder.path / CONFIG))
    drop_former_defaults(stored.supertok, job.config)
    for stage in plan(replace(job, recipe=stored)):
        attempt = folder.attempts.get(stage.name)
        is_evaluation = stage.name.startswith("eval-")
        if is_evaluation and job.config.chat:  # it had the model's own prompt, and cannot be compared with a new one
            continue
        if attempt and attempt.key == digest([inputs[stage.name], folder.ids(stage.after)], size=12):
            attempt.key, attempt.grades = folder.key(stage.inputs, stage.after), stage.grades
            attempt.has_old_grades = is_evaluation


def _inputs_of_format_1(recipe: DictConfig) -> dict[str, Any]:
    ours = get(recipe, "supertok")
    moves, reward, run, generate = ours["moves"], ours["reward"], ours["run"], ours["generate"]
    reward["normalize"] = get(recipe, "algorithm.norm_adv_by_std_in_grpo") is not False
    moves["transitions"] = orjson.loads(orjson.dumps(moves["transitions"], option=orjson.OPT_SORT_KEYS))
    whole = {name: orjson.Fragment(orjson.dumps(section)) for name, section in ours.items()}  # these were not sorted

    def but(section: str, *left_out: str) -> dict[str, Any]:
        return {key: value for key, value in ours[section].items() if key not in left_out}

    def files(key: str) -> list[Any] | None:
        paths = [] if run["synthetic"] else data_files(recipe, key)
        return [_contents(file) for file in find_files(paths)] if paths else None

    model = None if run["synthetic"] else _contents(get(recipe, MODEL_KEY))
    cues, problems, traces = moves["cues"] and _contents(moves["cues"]), files(TRAIN_KEY), files("supertok.run.traces")
    grading = reward["verifier"], reward["pass_mark"], reward["unfinished"]
    sampling = but("generate", "samples", "early_stop", "batch_size", "gpus", "tensor_parallel", "gpu_memory")
    stopping = (whole["stopping"], whole["moves"], cues) if generate["early_stop"] else None
    evaluation = sampling, stopping, grading, files(VAL_KEY), run["eval_problems"], run["eval_samples"]
    fine_tuning = but("sft", "control", "save_steps", "gradient_checkpointing")
    theirs = {key: value for key, value in flat(recipe).items() if not NO_EFFECT_IN_FORMAT_1.search(key)}
    training = [theirs, but("reward", "grader_workers"), whole["moves"], whole["stopping"]]
    inputs = {
        "traces": [sampling, generate["samples"], grading, problems, run["trace_problems"]],
        "mine": [traces, but("mining", "workers"), cues],
        "extend": [whole["extend"], ours["sft"]["held_out"]],
        "sft": [fine_tuning],
        "control": [traces, fine_tuning],
        "gate": [whole["gate"], sampling, grading, problems],
        "train": [[*training, ours["train"]["vocab"], ours["train"]["group_reward"]], cues, problems],
        "report": [whole[name] for name in ("analysis", "moves", "reward", "stopping")],
    } | {name: [evaluation] for name in ("eval-before", "eval-sft", "eval-after")}
    common = ours["seed"], whole["traces"], moves["prompt_opens_thinking"], model
    return {name: (common, own) for name, own in inputs.items()} | {"testbed": (ours["seed"], run["synthetic_steps"])}


def _contents(source: str | Path) -> Any:
    path = Path(source).expanduser()
    if path.is_dir():
        return {file.name: _contents(file) for file in path.iterdir() if file.is_file()}
    if path.is_file() and path.stat().st_size > 256 << 20:
        return path.stat().st_size, path.stat().st_mtime_ns
    return file_identity(source)
