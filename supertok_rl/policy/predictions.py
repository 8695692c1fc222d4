"""Runs a model over examples, a chunk of logits at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from supertok_rl.policy.examples import PROMPT, Example, padded
from supertok_rl.policy.model import Model, final_states, finish_logits, rows_per_chunk
from supertok_rl.progress import track
from supertok_rl.vocab.token_bytes import offsets_of

_BATCH_TOKENS = 1024


class Predictions(NamedTuple):
    """The model's view of some response tokens, a row for each."""

    states: Tensor
    logits: Tensor
    ids: Tensor  # the tokens that came
    roles: Tensor
    examples: Tensor  # which example each is from
    places: Tensor  # among the response tokens of all the examples, end to end

    @property
    def bits(self) -> Tensor:
        return torch.nn.functional.cross_entropy(self.logits, self.ids, reduction="none") / math.log(2)


@torch.no_grad()
def predict(model: Model, examples: Sequence[Example], description: str) -> Iterator[Predictions]:
    head = model.get_output_embeddings()
    bounds = offsets_of([example.response_length for example in examples])
    for batch in track(_batches(examples), description):
        ids = padded([examples[index].ids for index in batch], 0)
        roles = padded([examples[index].roles for index in batch], PROMPT)[:, 1:]
        scored = roles != PROMPT
        states = final_states(model, ids[:, :-1])[scored]
        places = torch.from_numpy(np.concatenate([np.arange(bounds[index], bounds[index + 1]) for index in batch]))
        labels = ids[:, 1:][scored], roles[scored], torch.tensor(batch)[scored.nonzero()[:, 0]], places
        columns = (column.to(head.weight.device) for column in (states, *labels))
        for chunk, *rest in zip(*(column.split(rows_per_chunk(len(head.weight))) for column in columns), strict=True):
            yield Predictions(chunk, finish_logits(model, head(chunk)), *rest)


def by_token(
    model: Model, examples: Sequence[Example], description: str, columns: Callable[[Predictions], Sequence[Tensor]]
) -> list[Tensor]:
    """The `columns` of every response token, in the examples' order."""
    count, whole = sum(example.response_length for example in examples), list[Tensor]()
    for seen in predict(model, examples, description):
        parts = columns(seen)
        whole = whole or [part.new_zeros(count, *part.shape[1:]) for part in parts]
        for column, part in zip(whole, parts, strict=True):
            column[seen.places] = part
    return whole


def entropy_of(log_probs: Tensor) -> Tensor:
    return -log_probs.exp().mul_(log_probs).nansum(1)


def _batches(examples: Sequence[Example]) -> list[list[int]]:
    batches: list[list[int]] = []
    for index in sorted(range(len(examples)), key=lambda index: -len(examples[index])):
        if not batches or (len(batches[-1]) + 1) * len(examples[batches[-1][0]]) > _BATCH_TOKENS:
            batches.append([])
        batches[-1].append(index)
    return batches
