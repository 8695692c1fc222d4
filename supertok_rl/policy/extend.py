"""Gives a model its supertokens: a decode-only entry, an input row and an output row for each."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch

from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.config.policy import ExtendConfig
from supertok_rl.errors import InputError
from supertok_rl.policy.costs import Costs, choice_costs, reading_costs
from supertok_rl.policy.decode_only import write_tokenizer
from supertok_rl.policy.examples import Example, ExampleMaker, sample_traces, training_traces
from supertok_rl.policy.input_rows import choose_snippets, distill_input_rows, thinking_steps
from supertok_rl.policy.model import (
    Model,
    context_length,
    gpu_has_bf16,
    load_model,
    load_settings,
    resize,
    save_model,
    untie,
)
from supertok_rl.policy.origin import are_own, usual_author
from supertok_rl.policy.output_rows import Head, observe
from supertok_rl.policy.support import check_extendable, check_weights
from supertok_rl.progress import say, timed, track
from supertok_rl.runs.atomic import PathLike, write_json
from supertok_rl.runs.kinds import EXTENDED_MODEL
from supertok_rl.runs.results import writing
from supertok_rl.traces.loading import TraceSource
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

# On a CPU: for each supertoken, and for the square root of their number. More is better, so a GPU takes a multiple.
_CONTEXTS, _HEAD_TOKENS, _GPU_MULTIPLE = 5, 2400, 4
_USED_ROW_MULTIPLE = 3
_MOST_HEAD_TOKENS = 400_000
_WINDOW = 512  # response tokens of one trace for the output rows: its start, middle, close and answer


def extend(
    traces: TraceSource,
    model: PathLike,
    vocab: Supertokens | PathLike,
    out: PathLike,
    config: ConfigLike = None,
    overwrite: bool = False,
) -> Path:
    """Write to `out` a Hugging Face folder with the supertokens that are worth their cost to this model.

    The folder holds their table, in which supertoken `i` has id `len(tokenizer) + i`.
    """
    config, source = as_config(config), str(model)
    tokenizer = load_tokenizer(source, config.chat)
    if tokenizer.supertokens is not None:
        raise InputError(f"{source} already has supertokens. Extend the base model that it was made from.")
    table = vocab if isinstance(vocab, Supertokens) else Supertokens.load(vocab, tokenizer)
    table.check(tokenizer)
    if not len(table):
        raise InputError("The table holds no supertokens, so there is nothing to add. Mine more traces.")

    with writing(out, EXTENDED_MODEL, overwrite, [traces, model, vocab]) as folder:
        check_extendable(source, table)
        maker = ExampleMaker(tokenizer, config.moves)
        sample = sample_traces(training_traces(traces, config), config.extend.traces, config.seed)
        examples = list(maker.make_all(track(sample, "Encoding traces")))
        maker.report()

        dtype = load_settings(source).dtype or torch.float32
        # bfloat16 would round the older rows of a model that is stored more finely.
        network = load_model(source, gpu_has_bf16() and dtype == torch.bfloat16, spread=True)
        check_weights(network)
        author = usual_author(maker.authors)
        if config.extend.init == "distill":
            table, findings = _distill(network, table, examples, author, config)
        else:
            add_mean_rows(network, table)
            findings = {}
        record = {"model": source, "supertokens": len(table), "settings": asdict(config.extend)}
        record |= {"traces": maker.counts, "author": author} | findings
        save_model(network.to(dtype), folder)
        write_tokenizer(folder, source, tokenizer, table)
        write_json(folder / EXTENDED_MODEL.marker, record)
    say(f"Wrote {out}, with {len(table):,} supertokens from id {table.first_id:,}.")
    return Path(out)


def add_mean_rows(model: Model, table: Supertokens) -> None:
    """Make room for the table, and start each new row of both matrices at the mean of its parts."""
    embedding, needed = model.get_input_embeddings(), table.first_id + len(table)
    untie(model)
    if needed > len(embedding.weight):  # a padded matrix may have the room, and must never shrink
        resize(model, needed)
    for matrix in _matrices(model):
        means = [matrix[list(entry.ids)].float().mean(0) for entry in table]
        matrix[table.first_id : needed] = torch.stack(means).to(matrix.dtype)


def _matrices(model: Model) -> list[torch.Tensor]:
    """All that has a row for each token."""
    return [model.get_input_embeddings().weight, *model.get_output_embeddings().parameters()]


def budgets(settings: ExtendConfig, table_size: float) -> tuple[int, int]:
    """How many snippets show each supertoken to its input row, and how many positions the output rows are fitted on."""
    multiple = _GPU_MULTIPLE if torch.cuda.is_available() else 1
    head_tokens = min(round(multiple * _HEAD_TOKENS * table_size**0.5), _MOST_HEAD_TOKENS)
    return settings.contexts or _CONTEXTS * multiple, settings.head_tokens or head_tokens


def _distill(
    model: Model, table: Supertokens, examples: Sequence[Example], author: str | None, config: Config
) -> tuple[Supertokens, dict[str, Any]]:
    """Give the model its rows. Returns the table that it now has, and what extend.json records."""
    settings, random = config.extend, np.random.default_rng(config.seed % 2**32)
    usual_contexts, head_tokens = budgets(settings, len(table))
    unseen = _count_unseen(examples, table)
    spare_rows = [matrix[table.first_id :].clone() for matrix in _matrices(model)]
    add_mean_rows(model, table)

    excerpts = _excerpts(examples, head_tokens, context_length(model.config))
    with timed("output rows"):
        seen = observe(model, table.first_id, excerpts)
    own = are_own(author, model.name_or_path, seen.surprise)
    findings: dict[str, Any] = {"own_traces": own, "surprise": seen.surprise, "unseen_supertokens": unseen}
    contexts = np.full(len(table), usual_contexts)
    if own:  # On another model's traces the costs would be those of a text that SFT has yet to teach.
        with timed("output rows"):
            choice, chosen = choice_costs(Head(model, table, excerpts, seen, own), settings.leak_weight)
        # A row is read as often as it is written, so the time that unused ones would take goes to the others.
        contexts = np.minimum(_USED_ROW_MULTIPLE * contexts, chosen.round().astype(int))

    snippets = choose_snippets(examples, table, contexts, random)
    with timed("input rows"):
        distill_input_rows(model, table, snippets, settings)
    with timed("output rows"):
        if own and settings.max_cost is not None:
            costs = Costs(reading_costs(model, table, excerpts, seen.states), choice, chosen * (table.lengths - 1))
            kept = costs.worthwhile(settings.max_cost)
            findings["costs"] = _listed(table, costs, kept)
            table = _keep(model, table, kept, spare_rows)
        head = Head(model, table, excerpts, seen, own)
        head.write(head.fit(settings.leak_weight))
    return table, {"snippets": len(snippets), "head_tokens": len(seen.states)} | findings


def _count_unseen(examples: Sequence[Example], table: Supertokens) -> int:
    unseen = len(table) - int((np.unique(thinking_steps(examples, table)) >= table.first_id).sum())
    if unseen == len(table):
        raise InputError("No supertoken occurs in the traces' thinking. Give the traces that the table was mined on.")
    if unseen:
        say(f"{unseen:,} supertokens occur in none of the sampled traces; their input rows are not distilled.")
    return unseen


def _excerpts(examples: Sequence[Example], tokens: int, context: int) -> list[Example]:
    """Of the first examples, as many as give that many response tokens."""
    excerpts, positions = [], 0
    for example in examples:
        if positions < tokens:
            excerpts.append(example.abridged(_WINDOW, context))
            positions += excerpts[-1].response_length
    return excerpts


def _listed(table: Supertokens, costs: Costs, kept: np.ndarray) -> list[dict[str, Any]]:
    if not kept.all():
        share = costs.saved[kept].sum() / costs.saved.sum()
        say(f"Dropped {(~kept).sum():,} supertokens that cost this model too much. {share:.0%} of the savings stay.")
    rows = zip(table, kept.tolist(), np.column_stack(costs).round(3).tolist(), strict=True)
    return [{"text": one.text, "kept": stays, **dict(zip(Costs._fields, row, strict=True))} for one, stays, row in rows]


def _keep(model: Model, table: Supertokens, kept: np.ndarray, spare_rows: list[torch.Tensor]) -> Supertokens:
    """Leave the model as if it had been given the `kept` supertokens alone, with the input rows that they have."""
    first_id, smaller = table.first_id, table.pruned((table.first_id + np.flatnonzero(~kept)).tolist())
    input_rows = model.get_input_embeddings().weight[first_id + np.flatnonzero(kept)]
    resize(model, first_id + len(spare_rows[0]))
    for matrix, spare in zip(_matrices(model), spare_rows, strict=True):
        matrix[first_id:] = spare
    add_mean_rows(model, smaller)
    model.get_input_embeddings().weight[first_id : first_id + len(smaller)] = input_rows
    return smaller
