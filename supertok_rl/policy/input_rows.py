"""Distils input rows: after a supertoken, the model should be in the state that its parts would have left."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from supertok_rl.config.policy import ExtendConfig
from supertok_rl.policy.examples import THINKING, Example, padded
from supertok_rl.policy.model import Model, decoder_layers, final_states, shift_embeddings, typical_entry
from supertok_rl.progress import track
from supertok_rl.vocab.table import Supertokens

# Steps of a snippet on either side of the supertoken that it was chosen for.
_BEFORE, _AFTER = 40, 24
_SNIPPETS_PER_STEP = 3
_DEPTH = 0.8  # the share of the layers after which states are matched; the rest are not run


def thinking_steps(examples: Sequence[Example], table: Supertokens) -> np.ndarray:
    """The merged thinking of all the examples, end to end."""
    merged = (example.merged(table) for example in examples)
    return np.concatenate([example.ids[example.roles == THINKING] for example in merged])


def choose_snippets(
    examples: Sequence[Example], table: Supertokens, contexts: np.ndarray, random: np.random.Generator
) -> list[np.ndarray]:
    """Runs of merged thinking that between them show each supertoken its number of `contexts`, if the traces do.

    It is a greedy cover. Each supertoken in turn gets a snippet around as many of its uses, drawn at random, as it
    still lacks, and a snippet counts for every supertoken that it holds.
    """
    steps = thinking_steps(examples, table)
    places = random.permutation(np.flatnonzero(steps >= table.first_id))
    places = places[np.argsort(steps[places], kind="stable")]
    counts = np.bincount(steps[places] - table.first_id, minlength=len(table))
    places_of = np.split(places, np.cumsum(counts)[:-1])
    seen = np.zeros(len(table), np.int64)
    # Models park attention on the first position, so it holds what it holds in a prompt.
    opening = examples[0].ids[:1]
    snippets = []
    for index in np.argsort(counts, kind="stable"):  # the rarest first, since their snippets hold common ones too
        for place in places_of[index][: max(0, contexts[index] - seen[index])]:
            snippet = steps[max(0, place - _BEFORE) : place + _AFTER + 1]
            np.add.at(seen, snippet[snippet >= table.first_id] - table.first_id, 1)
            snippets.append(np.concatenate([opening, snippet]))
    return [snippets[index] for index in random.permutation(len(snippets))]


def distill_input_rows(model: Model, table: Supertokens, snippets: list[np.ndarray], settings: ExtendConfig) -> None:
    """The new rows must hold the means of their parts. The frozen model, reading base ids, is its own teacher.

    Each snippet is read twice, in base ids and merged. From its first supertoken on, the hidden state at each merged
    step should equal the teacher's at that step's last base id. Only shifts of the new rows get the gradient of that
    squared error, in one pass over the snippets.
    """
    embedding = model.get_input_embeddings()
    rows = embedding.weight[table.first_id : table.first_id + len(table)]
    # What follows a phrase depends most on its last part, so start halfway between that and the mean.
    rows.lerp_(embedding.weight[[entry.ids[-1] for entry in table]], 0.5)
    shifts = torch.zeros_like(rows, dtype=torch.float32, requires_grad=True)
    mean_shifts = torch.zeros_like(shifts)
    # Adagrad slows each row by how often it was seen, so rare rows take long steps while common ones settle.
    optimizer = torch.optim.Adagrad([shifts], lr=settings.learning_rate * typical_entry(embedding.weight))
    layers = decoder_layers(model)
    layer = layers[math.ceil(_DEPTH * len(layers)) - 1]
    parts = torch.from_numpy(np.pad(table.lengths, (table.first_id, 0), constant_values=1))

    starts = range(0, len(snippets), _SNIPPETS_PER_STEP)
    averaged = starts[len(starts) * 2 // 3 :]  # the mean of the last third is less noisy than the last step
    for start in track(starts, "Distilling input rows"):
        batch = snippets[start : start + _SNIPPETS_PER_STEP]
        ids = padded(batch, -1)
        # States before the first supertoken match already.
        compared = ((ids >= table.first_id).cumsum(1) > 0) & (ids >= 0)
        ids = ids.clamp(min=0)
        last_parts = (parts[ids].cumsum(1) - 1)[compared]
        with torch.no_grad():
            teacher = _states_after(layer, model, padded([table.expand(snippet) for snippet in batch], 0))
        wanted = teacher[compared.nonzero()[:, 0], last_parts]
        with embedding.register_forward_hook(
            lambda module, inputs, output: shift_embeddings(module, inputs[0], output, table.first_id, shifts)
        ):
            got = _states_after(layer, model, ids)[compared]
        # Relative, since a few positions have states hundreds of times larger than the rest.
        ((got - wanted).square().sum(1) / wanted.square().sum(1)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        if start in averaged:
            mean_shifts += shifts.detach() / len(averaged)
    rows += mean_shifts.to(rows.dtype)


class _Reached(Exception):
    """Ends a forward pass at the layer that was asked for."""


def _states_after(layer: torch.nn.Module, model: Model, ids: Tensor) -> Tensor:
    states = []

    def keep(_module: Any, _inputs: Any, output: Any) -> None:
        states.append(output[0] if isinstance(output, tuple) else output)
        raise _Reached

    with layer.register_forward_hook(keep), suppress(_Reached):
        final_states(model, ids)
    return states.pop().float()
