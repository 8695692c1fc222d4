"""The stages of a run in order, and exactly what each depends on."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from supertok_rl.hosts.verl.settings import data_files, flat
from supertok_rl.pipeline import work
from supertok_rl.pipeline.fingerprint import contents
from supertok_rl.pipeline.job import TRAIN_KEY, VAL_KEY, Job
from supertok_rl.traces.paths import find_files

# What people change after a crash, to go on from the checkpoint: memory, logging and saving. The model and the
# problems count by their contents, not by their paths.
_NO_EFFECT_ON_TRAINING = re.compile(
    r"^(supertok|ray_kwargs|transfer_queue|global_profiler)\.|^data\.(train|val)_files$|^actor_rollout_ref\.model\.path$"
    r"|^trainer\.(logger|project_name|experiment_name|save_freq|test_freq|val_before_train|max_\w+_to_keep)$"
    r"|micro_batch_size|max_token_len|gpu_memory_utilization|_offload$|num_workers$|gradient_checkpointing$"
    r"|attn_implementation$"
)


@dataclass(frozen=True)
class Stage:
    name: str
    output: str  # within the run folder
    work: Callable[[Job, Path], None]
    after: tuple[str, ...]  # the stages whose outputs it reads
    inputs: Any  # the settings and the outside files that decide its result


def plan(job: Job) -> list[Stage]:
    config, run = job.config, job.config.run
    made_here = run.synthetic
    model = None if made_here else contents(job.base_model)
    train_files = None if made_here else _files(data_files(job.recipe, TRAIN_KEY))
    val_files = None if made_here else _files(data_files(job.recipe, VAL_KEY))
    cues = config.moves.cues and contents(config.moves.cues)

    where_set = [*(config.moves.thinking_tags or ()), *filter(None, [config.chat])]

    # Every stage takes the seed, reads files by the `traces` settings, and uses the base model or its tokenizer.
    common = config.seed, config.traces, config.moves.prompt_opens_thinking, model, *where_set
    grading = config.reward.verifier, config.reward.pass_mark, config.reward.unfinished
    sampling = _but(config.generate, "samples", "early_stop", "batch_size", "gpus", "tensor_parallel", "gpu_memory")
    stopping = (config.stopping, config.moves, cues) if config.generate.early_stop else None
    evaluation = sampling, stopping, grading, val_files, run.eval_problems, run.eval_samples
    fine_tuning = _but(config.sft, "control", "save_steps", "gradient_checkpointing")
    given_traces = _files(run.traces) if run.traces else None

    def stage(name: str, output: str, does: Callable[[Job, Path], None], after: str, *inputs: Any) -> Stage:
        return Stage(name, output, does, tuple(after.split()), (common, inputs))

    stages = [
        Stage("testbed", "testbed", work.build_testbed, (), (config.seed, run.synthetic_steps)),
        stage(
            *("traces", "traces.jsonl", work.sample_traces, "testbed"),
            *(sampling, config.generate.samples, grading, train_files, run.trace_problems),
        ),
        stage("mine", "vocab", work.mine_table, "traces", given_traces, _but(config.mining, "workers"), cues),
        stage("extend", "extended", work.extend_model, "mine", config.extend, config.sft.held_out),
        stage("sft", "sft", work.teach, "extend", fine_tuning),
        stage("control", "control", work.teach_control, "traces", given_traces, fine_tuning),
        stage("gate", "gate.json", work.check_gate, "sft control", config.gate, sampling, grading, train_files),
        stage("train", "train", work.train_policy, "sft", _training(job), cues, train_files),
        stage("eval-before", "eval/before.jsonl", partial(work.evaluate, None), "testbed", evaluation),
        stage("eval-sft", "eval/sft.jsonl", partial(work.evaluate, "sft"), "sft", evaluation),
        stage("eval-after", "eval/after.jsonl", partial(work.evaluate, "train/model"), "train", evaluation),
        stage(
            *("report", "report.html", work.write_page, "gate eval-before eval-sft eval-after"),
            *(config.analysis, config.moves, config.reward, config.stopping),
        ),
    ]
    unused = {"testbed": not made_here, "traces": bool(run.traces)}
    return [stage for stage in stages if not unused.get(stage.name)]


def _files(paths: list[str]) -> list[Any]:
    return [contents(file.path) for file in find_files(paths)]


def _but(section: Any, *left_out: str) -> dict[str, Any]:
    """A section without the settings that change only how fast the result comes."""
    return {key: value for key, value in asdict(section).items() if key not in left_out}


def _training(job: Job) -> Any:
    """verl's settings, and those of ours that it reads."""
    config = job.config
    theirs = {key: value for key, value in flat(job.recipe).items() if not _NO_EFFECT_ON_TRAINING.search(key)}
    reward = _but(config.reward, "grader_workers")
    return theirs, reward, config.moves, config.stopping, config.train.vocab, config.train.group_reward
