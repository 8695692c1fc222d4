"""How far a policy with supertokens is from a base policy, on that policy's text.

A text has many parses, and the policy may write any of them. One pass over the base ids gives the policy's probability
of every token that fits, at every place. A parse is drawn by those, and a second pass reads it as the policy would.
Its log-probability, less that of drawing it, is on average a lower bound on the text's. So the distance is an upper
bound, and on the base policy's samples at temperature 1 it bounds the KL divergence.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from supertok_rl.policy.choices import NO_OPTION, Groups, options_of
from supertok_rl.policy.examples import PROMPT, Example
from supertok_rl.policy.model import Model
from supertok_rl.policy.output_rows import observe
from supertok_rl.policy.predictions import Predictions, by_token, entropy_of
from supertok_rl.policy.teacher import step_starts
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.token_bytes import offsets_of


class Reference(NamedTuple):
    """The base policy at each response token."""

    log_probs: np.ndarray
    entropy: np.ndarray


class Distance(NamedTuple):
    """Sums over each example's response, an entry per example."""

    nats: np.ndarray  # over the base policy's
    tokens: np.ndarray
    entropy: np.ndarray  # of the next base token, at each step of the parse
    step_entropy: np.ndarray  # of the step itself, which also chooses a parse
    base_entropy: np.ndarray  # at the same places


def read_reference(model: Model, base_size: int, examples: Sequence[Example]) -> Reference:
    seen = observe(model, base_size, examples)
    return Reference(*_arrays([seen.log_probs, seen.entropy]))


def measure_distance(
    model: Model, table: Supertokens, examples: Sequence[Example], reference: Reference, seed: int = 0
) -> Distance:
    """`examples` are in base ids."""
    device = model.get_output_embeddings().weight.device
    options, groups = options_of(examples, table), Groups.of(table, table.first_id, device)

    def of_options(seen: Predictions) -> tuple[Tensor]:
        fitting = options[seen.places.cpu()].to(device)
        log_probs = seen.logits[:, : groups.new.stop].log_softmax(1).gather(1, fitting.clamp(min=0))
        return (log_probs.masked_fill(fitting == NO_OPTION, -torch.inf),)

    def of_steps(seen: Predictions) -> tuple[Tensor, ...]:
        log_probs = seen.logits[:, : groups.new.stop].log_softmax(1)
        came, by_first_part = log_probs.gather(1, seen.ids[:, None])[:, 0], groups.by_first_part(log_probs.exp())
        return came, entropy_of(by_first_part.log()), entropy_of(log_probs)

    (lattice,) = _arrays(by_token(model, examples, "Weighing parses", of_options))
    tokens, random = np.array([example.response_length for example in examples]), np.random.default_rng(seed % 2**32)
    parsed, log_draws = [], []
    for example, end in zip(examples, np.cumsum(tokens), strict=True):
        rows = slice(end - example.response_length, end)
        starts, columns, log_draw = draw_parse(lattice[rows], random)
        parsed.append(_respelled(example, starts, options[rows].numpy()[starts, columns]))
        log_draws.append(log_draw)

    steps = np.array([example.response_length for example in parsed])
    by_step = _arrays(by_token(model, parsed, "Reading the parses", of_steps))
    by_step.append(reference.entropy[step_starts(parsed, table)])
    log_probs, *entropies = (_sums(column, steps) for column in by_step)
    return Distance(_sums(reference.log_probs, tokens) - log_probs + log_draws, tokens, *entropies)


def draw_parse(lattice: np.ndarray, random: np.random.Generator) -> tuple[list[int], list[int], float]:
    """A path, by its probability: its places, its columns, and the log of the chance of drawing it.

    `lattice[place, n]` is the log-probability of the step from `place` that takes `n + 1` tokens.
    """
    count, longest = lattice.shape
    to_end = np.zeros(count + longest)  # the log of the summed probability of all paths from a place

    def ways_from(place: int) -> np.ndarray:
        return lattice[place] + to_end[place + 1 : place + 1 + longest]

    for place in reversed(range(count)):
        to_end[place] = np.logaddexp.reduce(ways_from(place))
    starts, columns, place = [], [], 0
    while place < count:
        starts.append(place)
        columns.append(int((ways_from(place) + random.gumbel(size=longest)).argmax()))
        place += columns[-1] + 1
    return starts, columns, float(lattice[starts, columns].sum() - to_end[0])


def _respelled(example: Example, starts: list[int], steps: np.ndarray) -> Example:
    prompt = example.roles == PROMPT
    ids = np.concatenate([example.ids[prompt], steps.astype(example.ids.dtype)])
    return Example(ids, np.concatenate([example.roles[prompt], example.roles[~prompt][starts]]))


def _sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    return np.add.reduceat(values, offsets_of(lengths)[:-1])


def _arrays(columns: Sequence[Tensor]) -> list[np.ndarray]:
    return [column.cpu().double().numpy() for column in columns]
