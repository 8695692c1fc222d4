"""`run --rehearse`: the same stages on the same model and hardware, with as little work as still shows their cost.

One sampling stage fills every engine once, at full length, which gives the speed and the usual length of a response.
The other sampling stages only have to start. SFT and GRPO run at the longest length that the full run allows, for two
steps: the optimiser's state exists only from the second, and the first is slowed by warming up.
"""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path
from typing import Any

from supertok_rl.hosts.verl.settings import get, model_context, put
from supertok_rl.pipeline import work
from supertok_rl.pipeline.folder import REHEARSAL
from supertok_rl.pipeline.job import Job
from supertok_rl.pipeline.stages import Stage, plan
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Trace
from supertok_rl.traces.split import is_held_out
from supertok_rl.vocab.tokenizer import load_tokenizer

STEPS = 2
_FEW = 4  # problems, where a stage only has to run
_LEAST_TRACED = 16  # problems, so that there is something to mine and something to hold out
_SHORT_RESPONSE = 64
_TAG_ROOM = 8  # for the opening tag that SFT may put before a response


def rehearsal_of(job: Job) -> tuple[Job, list[Stage]]:
    """The small job, in a folder within the run's, and its stages."""
    small = _changed(replace(job, folder=job.folder / REHEARSAL), _shrunk(job))
    timed = _changed(small, _one_full_batch(job))
    stand_ins: dict[str, Callable[[Job, Path], None]] = {
        "sft": partial(_at_full_length, False, job),
        "control": partial(_at_full_length, True, job),
        "gate": partial(work.check_gate, must_pass=False),  # two steps of SFT cannot pass it
    }
    stages = [replace(stage, work=stand_ins.get(stage.name, stage.work)) for stage in plan(small)]
    [timed_stage] = (stage for stage in plan(timed) if stage.name == timed_stage_of(job))
    timed_stage = replace(timed_stage, work=partial(_for_job, timed_stage.work, timed))
    return small, [timed_stage if stage.name == timed_stage.name else stage for stage in stages]


def timed_stage_of(job: Job) -> str:
    return "eval-before" if job.config.run.traces else "traces"


def gpu_count() -> int:
    import torch

    return torch.cuda.device_count()


def _shrunk(job: Job) -> dict[str, Any]:
    config, recipe = job.config, job.recipe
    changes = {
        "supertok.generate.max_tokens": min(config.generate.max_tokens, _SHORT_RESPONSE),
        "supertok.run.eval_problems": _FEW,
        "supertok.extend.contexts": 1,
        "supertok.extend.head_tokens": min(config.extend.head_tokens or math.inf, 2000),
        "supertok.sft.steps": STEPS,
        "supertok.sft.held_out": max(config.sft.held_out, 0.25),
        "supertok.gate.traces": _FEW,
        "supertok.gate.problems": _FEW,
        "supertok.gate.max_tokens": None,
        # Every rollout runs to its full length: none ends by itself, none is stopped, and none is filtered out.
        "data.max_response_length": get(recipe, "data.max_response_length"),  # it may refer to generate.max_tokens
        "actor_rollout_ref.rollout.ignore_eos": True,
        "supertok.stopping.mode": "none" if config.stopping.mode == "none" else "shadow",
        "algorithm.filter_groups.enable": False,
        "data.train_batch_size": get(recipe, "actor_rollout_ref.actor.ppo_mini_batch_size") * _updates_per_step(job),
        "data.val_max_samples": 2,
        "trainer.total_training_steps": STEPS,
        "trainer.save_freq": STEPS,
        "trainer.test_freq": STEPS if recipe.trainer.test_freq > 0 or recipe.trainer.val_before_train else -1,
        "trainer.val_before_train": False,
        "trainer.logger": ["console"],  # a rehearsal is no experiment to track
    }
    if not config.run.traces:
        changes["supertok.mining.min_count"] = min(config.mining.min_count, 2)
    return changes


def _updates_per_step(job: Job) -> int:
    """1, but for verl's asynchronous trainers, which take several mini-batches between two weight updates."""
    mode = str(get(job.recipe, "trainer.v1.trainer_mode")).removeprefix("supertok_")
    return get(job.recipe, f"trainer.v1.{mode}.parameter_sync_step") or 1


def _one_full_batch(job: Job) -> dict[str, Any]:
    run, sampling = job.config.run, job.config.generate
    engines = max((sampling.gpus or gpu_count()) // sampling.tensor_parallel, 1)
    responses = engines * sampling.batch_size
    traced = max(math.ceil(responses / sampling.samples), _LEAST_TRACED)
    return {
        "supertok.generate.max_tokens": sampling.max_tokens,
        "supertok.run.trace_problems": min(run.trace_problems, traced),
        "supertok.run.eval_problems": min(run.eval_problems or math.inf, math.ceil(responses / run.eval_samples)),
    }


def _changed(job: Job, changes: dict[str, Any]) -> Job:
    recipe = deepcopy(job.recipe)
    for key, value in changes.items():
        put(recipe, key, value)
    return replace(job, recipe=recipe).with_testbed()


def _for_job(does: Callable[[Job, Path], None], job: Job, _small: Job, out: Path) -> None:
    does(job, out)


def _at_full_length(control: bool, full: Job, small: Job, out: Path) -> None:
    """Fine-tune on copies of one trace that is as long as any that the full run could train on."""
    settings = small.config.sft
    copies = STEPS * settings.batch_size * settings.accumulation * max(gpu_count(), 1)
    names = (name for name in map(str, count()) if not is_held_out(name, settings.held_out, small.config.seed))
    trace, file = _longest_trace(full, small), small.folder / "longest.jsonl"
    write_jsonl(file, (replace(trace, problem_id=name).to_row() for name in islice(names, copies)))
    work.fine_tune(control, replace(small, stand_in_traces=file), out)


def _longest_trace(full: Job, small: Job) -> Trace:
    from supertok_rl.policy.examples import ExampleMaker

    config, tokenizer = full.config, load_tokenizer(small.base_model, full.config.chat)
    longest = max(read_traces(small.traces, config=config), key=lambda trace: len(trace.response))
    example = ExampleMaker(tokenizer).make(longest)
    assert example is not None  # `extend` has refused traces that are all empty
    prompt_length = len(example) - example.response_length
    room = min(config.sft.max_length, model_context(small.recipe)) - prompt_length - _TAG_ROOM
    # Traces that are still to be sampled may be as long as the budget allows.
    wanted = example.response_length if config.run.traces else config.generate.max_tokens
    ids = list(islice(cycle(tokenizer.trace_ids(longest)), max(min(wanted, room), 1)))
    return Trace(
        tokenizer.decode(ids),
        prompt=longest.prompt,
        messages=longest.messages,
        token_ids=ids,
        truncated=True,
        model=longest.model,
    )
