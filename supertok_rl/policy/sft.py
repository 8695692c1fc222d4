"""Teaches an extended model to think in its supertokens."""

import heapq
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.config.policy import SftConfig
from supertok_rl.errors import InputError
from supertok_rl.policy.checkpoints import Checkpoints
from supertok_rl.policy.decode_only import write_tokenizer
from supertok_rl.policy.examples import Example, ExampleMaker, training_traces
from supertok_rl.policy.model import (
    Model,
    context_length,
    load_model,
    load_settings,
    resize,
    save_model,
)
from supertok_rl.policy.origin import are_own, usual_author
from supertok_rl.policy.student import Student
from supertok_rl.policy.support import check_architecture, check_weights
from supertok_rl.policy.training import train, training_arguments
from supertok_rl.progress import say
from supertok_rl.runs.atomic import PathLike, write_json
from supertok_rl.runs.kinds import SFT_MODEL
from supertok_rl.runs.results import check_destination, writing
from supertok_rl.traces.loading import TraceSource
from supertok_rl.traces.split import stable_hash
from supertok_rl.vocab.sources import refuse_quantised
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

_WHY = {
    "distill": "These are the model's own traces, so SFT holds it to its frozen self. "
    "To make it imitate them instead, set sft.objective=cross_entropy.",
    "cross_entropy": "SFT imitates these traces, by cross-entropy. "
    "If they are the model's own, that costs it entropy: set sft.objective=distill.",
}


def sft(
    traces: TraceSource, model: PathLike, out: PathLike, config: ConfigLike = None, overwrite: bool = False
) -> Path:
    """Write to `out` a Hugging Face folder with everything merged. A run that was killed resumes when repeated."""
    with ExitStack() as held:
        return _sft(traces, str(model), Path(out).expanduser(), as_config(config), overwrite, held)


def _sft(traces: TraceSource, source: str, out: Path, config: Config, overwrite: bool, held: ExitStack) -> Path:
    check_destination(out, SFT_MODEL, overwrite, [traces, source])
    tokenizer = load_tokenizer(source, config.chat)
    if tokenizer.supertokens is None and not config.sft.control:
        raise InputError(f"{source} has no supertokens. Run `supertok extend` first, or pass --control.")
    table = None if config.sft.control else tokenizer.supertokens
    arguments = training_arguments(config)
    if arguments.should_save:  # one of the processes holds `out`, from now until the model is in it
        folder = held.enter_context(writing(out, SFT_MODEL, overwrite))
    refuse_quantised(source)
    settings = load_settings(source)
    check_architecture(settings, len(tokenizer))
    limit = min(config.sft.max_length, context_length(settings))
    maker = ExampleMaker(tokenizer, config.moves, config.sft.cut)
    examples = _examples(traces, maker, table, limit, config)

    def starting_model() -> Model:
        network = load_model(source, arguments.bf16)
        if table is None and tokenizer.supertokens is not None:
            resize(network, tokenizer.base_size)  # the control is a base model again
        torch.manual_seed(config.seed)  # LoRA starts at random
        return network

    network = starting_model()
    check_weights(network)
    layout = f"{arguments.world_size} {os.environ.get('ACCELERATE_USE_FSDP')} {arguments.bf16}"
    objective = _objective(usual_author(maker.authors), source, config.sft)
    checkpoints = Checkpoints(out.resolve(), source, network, examples, config, layout, objective)
    distils = checkpoints.objective == "distill"
    mode = config.sft.mode or ("lora" if distils else "layers")
    teaching = replace(config.sft, mode=mode, objective=checkpoints.objective)
    if arguments.should_save:
        checkpoints.mention_others()
        if config.sft.objective == "auto":
            say(_WHY[checkpoints.objective])
    student = Student(network, table, teaching, tokenizer.base_size if distils else None)
    trained: dict[str, Any] = {}
    record: dict[str, Any] = {"steps": 0}
    # A model that is its own teacher has no gradient but rounding noise, which Adam would scale up.
    if student.trained() and not (distils and table is None and not maker.counts["cut"]):
        trained, record = train(student, examples, arguments, checkpoints)
    else:
        say("With no supertokens these settings leave nothing to train, so the control is the base model.")
    del student, network

    if arguments.should_save:
        # The trained copy may be sharded or wrapped, so what it learnt goes into a fresh one.
        student = Student(starting_model(), table, teaching)
        for name, value in trained.items():
            student.get_parameter(name).data = value
        save_model(student.merged().to(torch.bfloat16 if arguments.bf16 else torch.float32), folder)
        write_tokenizer(folder, source, tokenizer, table)
        made_from = {"model": source, "settings": asdict(teaching), "objective": checkpoints.objective}
        write_json(folder / SFT_MODEL.marker, made_from | {"traces": maker.counts} | record)
        held.close()
        checkpoints.discard()
        say(f"Wrote {out} after {record['steps']:,} steps on {len(examples):,} traces.")
    arguments.distributed_state.wait_for_everyone()
    return out


def _objective(author: str | None, model: str, settings: SftConfig) -> str:
    if settings.objective != "auto":
        return settings.objective
    return "distill" if are_own(author, model) else "cross_entropy"


def _examples(
    traces: TraceSource, maker: ExampleMaker, table: Supertokens | None, limit: int, config: Config
) -> list[Example]:
    """Chosen by their base ids, so that a run and its control get the same traces in the same order."""
    counts = maker.counts

    def fitting(examples: Iterable[Example]) -> Iterator[Example]:
        for example in examples:
            counts["too_long"] += len(example) > limit
            if len(example) <= limit:
                yield example

    wanted = (t for t in training_traces(traces, config) if not (config.sft.only_correct and t.correct is False))
    chosen = heapq.nsmallest(
        config.sft.max_traces or 2**62,
        fitting(maker.make_all(wanted)),
        key=lambda example: stable_hash("", config.seed, example.ids.tobytes()),
    )
    if not counts["read"]:
        raise InputError("Every trace is marked wrong. Add correct ones, or set sft.only_correct=false.")
    maker.report()
    if counts["too_long"]:
        lengths = f"{counts['too_long']:,} of {counts['read']:,} traces are longer than {limit:,} tokens"
        fix = "Raise sft.max_length" if limit == config.sft.max_length else "That is the model's context"
        if not chosen:
            raise InputError(f"{lengths}, which leaves none. {fix}, or give shorter traces.")
        say(f"{lengths} and were left out, not cut. {fix}.")
    examples = [example.merged(table) for example in chosen]
    counts["used"] = len(examples)
    counts["base_tokens"], counts["tokens"] = sum(map(len, chosen)), sum(map(len, examples))
    return examples
