"""Fits output rows by a regularised logistic regression on the frozen model's final states.

A phrase is as likely as its first part, times the chance that the rest follows. So each row is its first part's row
plus a correction, and a supertoken that the sample hardly shows keeps the rate that counting gives it.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from supertok_rl.policy.choices import (
    NO_OPTION,
    Groups,
    choice_weights,
    follow_chances,
    leak_loss,
    options_of,
    shares_of,
)
from supertok_rl.policy.examples import ANSWER, Example
from supertok_rl.policy.model import Model, finish_logits
from supertok_rl.policy.predictions import Predictions, by_token, entropy_of
from supertok_rl.policy.teacher import step_starts
from supertok_rl.progress import Progress
from supertok_rl.vocab.table import Supertokens

# The priors' standard deviations, in logits: of a row's offset, and of how its correction varies over contexts.
_OFFSET_SPREAD = 1.0
_OWN_SPREAD = 1.5
_SHARED_SPREAD = 1.5
_PART_SPREAD = 1.0
_ITERATIONS = 25


class Observations(NamedTuple):
    """All that the regression needs of the model, a row for each base token, so that its whole head is run once."""

    states: Tensor
    mass: Tensor  # the log of the summed exponentials of the base vocabulary's logits
    log_probs: Tensor  # of the tokens that came
    entropy: Tensor
    in_answer: Tensor

    @property
    def surprise(self) -> float:
        """About 1 on the model's own samples at temperature 1."""
        return float(-self.log_probs.sum() / self.entropy.sum())


def observe(model: Model, base_size: int, examples: Sequence[Example]) -> Observations:
    def columns(seen: Predictions) -> tuple[Tensor, ...]:
        log_probs = seen.logits[:, :base_size].log_softmax(1)
        mass, came = seen.logits[:, 0] - log_probs[:, 0], log_probs.gather(1, seen.ids[:, None])[:, 0]
        return seen.states, mass, came, entropy_of(log_probs), seen.roles == ANSWER

    return Observations(*by_token(model, examples, "Reading in base tokens", columns))


class Head:
    """The model's head, shrunk to three kinds of column: first parts, the other old tokens as one, and supertokens.

    On the model's `own` traces it is held to the base model, as in self-distillation. On others it learns the
    fewest-token parse of the text.
    """

    def __init__(
        self, model: Model, table: Supertokens, examples: Sequence[Example], seen: Observations, own: bool
    ) -> None:
        self.model, self.table, self.seen, self._own = model, table, seen, own
        whole = Groups.of(table, table.first_id, seen.states.device)
        self._firsts, others = whole.firsts, len(whole.firsts)
        columns = torch.arange(others + 1 + len(table), device=seen.states.device)
        new = slice(others + 1, len(columns))
        column_of = torch.cat([columns[others].repeat(table.first_id), columns[new]])
        column_of[self._firsts] = columns[:others]
        self.groups = Groups(new, columns[:others], whole.of_phrase, column_of[whole.seconds])
        options = options_of(examples, table).to(columns.device)
        self.options = torch.where(options == NO_OPTION, NO_OPTION, column_of[options])
        self.chances = follow_chances(options, seen.log_probs)
        if own:
            self._shares = shares_of(self.chances) * choice_weights(examples, table)[:, None].to(columns.device)
        else:
            self._shares = _fewest_tokens(examples, table, options)

    def chunks(self, part: slice) -> Sequence[Tensor]:
        """The rows of `part` at which a step starts."""
        rows = torch.arange(len(self._shares), device=self._shares.device)[part]
        return rows[self._shares[part].any(1)].split(8192 if rows.is_cuda else 1024)

    def logits(self, rows: Tensor, chunk: Tensor) -> Tensor:
        """With `rows` for the supertokens. The old columns are the base model's log-probabilities."""
        head, states, mass = self.model.get_output_embeddings(), self.seen.states[chunk].float(), self.seen.mass[chunk]
        bias = head.weight.new_zeros(len(self._firsts)) if head.bias is None else head.bias[self._firsts]
        firsts = finish_logits(self.model, states @ head.weight[self._firsts].float().T + bias) - mass[:, None]
        others = (1 - firsts.exp().sum(1, keepdim=True)).clamp(min=1e-7).log()
        new = finish_logits(self.model, states @ rows.T + bias[self.groups.of_phrase]) - mass[:, None]
        return torch.cat([firsts, others, new], 1)

    def write(self, rows: Tensor) -> None:
        head, new = self.model.get_output_embeddings(), slice(self.table.first_id, self.table.first_id + len(rows))
        head.weight[new] = rows.to(head.weight.dtype)
        if head.bias is not None:
            head.bias[new] = head.bias[self._firsts[self.groups.of_phrase]]

    def fit(self, leak_weight: float, part: slice = slice(None)) -> Tensor:
        """The most probable rows, given that `part` of the observations.

        A row is its first part's row plus an offset, which starts at the log of its continuation rate, a correction of
        its own, one that all rows share, and a mix of its parts' rows. Each has a normal prior. L-BFGS minimises the
        loss, whose gradient is summed over chunks of positions.
        """
        matrix, states = self.model.get_output_embeddings().weight, self.seen.states[part]
        first_rows = matrix[self._firsts[self.groups.of_phrase]].float()
        scale = float(finish_logits(self.model, torch.tensor(0.01))) / 0.01  # the priors are about the finished logits
        whitening, constant = (one / scale for one in _geometry(states))
        shown, rates = self._uses_and_rates(part)

        # The logits of a phrase's own parts say most about it, so how much of each to add is fitted apart.
        parts = matrix[torch.tensor([(*entry.ids[:2], entry.ids[-1]) for entry in self.table])].float()
        parts = _varying_part(parts, matrix[: self.table.first_id], states, constant * scale) / scale

        # Every unknown has a standard normal prior. The optimiser sees it in units of about its posterior's spread,
        # since common rows are much stiffer than rare ones.
        count, width = first_rows.shape
        unit = (1 + shown / 2).rsqrt()
        units = (1 + shown * _OWN_SPREAD**2 / width).rsqrt(), 0.2, unit, unit[:, None], 0.05
        shapes = (count, width), (width,), (count, 1), (count, 3, 1), (3, 1)
        unknowns = [first_rows.new_zeros(shape, requires_grad=True) for shape in shapes]

        def rows_and_prior() -> tuple[Tensor, Tensor]:
            values = [unknown * size for unknown, size in zip(unknowns, units, strict=True)]
            own, shared, offset, mix, shared_mix = values
            correction = (_OWN_SPREAD * own + _SHARED_SPREAD * shared) @ whitening
            mixed = (_PART_SPREAD * (mix + shared_mix / 4) * parts).sum(1)
            rows = first_rows + correction + mixed + (rates.log() + _OFFSET_SPREAD * offset) * constant
            return rows, torch.stack([value.square().sum() for value in values]).sum() / 2

        optimizer = torch.optim.LBFGS(unknowns, max_iter=_ITERATIONS, history_size=10, line_search_fn="strong_wolfe")
        progress = Progress("Fitting output rows", optimizer.defaults["max_eval"])

        def loss_and_gradient() -> Tensor:
            optimizer.zero_grad()
            current, prior = rows_and_prior()
            leaf, total = current.detach().requires_grad_(), prior.detach()
            for chunk in self.chunks(part):
                loss = self._loss(leaf, chunk, leak_weight)
                loss.backward()
                total = total + loss.detach()
            (prior + (current * leaf.grad).sum()).backward()
            progress.update()
            return total

        with progress:
            optimizer.step(loss_and_gradient)
        return rows_and_prior()[0].detach()

    def _loss(self, rows: Tensor, chunk: Tensor, leak_weight: float) -> Tensor:
        logits, options, new = self.logits(rows, chunk), self.options[chunk], self.groups.new
        if self._own:
            wanted = logits[:, : new.start].detach().exp()
        else:
            wanted = nn.functional.one_hot(options[:, 0], new.start).float()
        log_probs = logits.log_softmax(1)
        leak = leak_loss(log_probs, new, self.seen.in_answer[chunk])
        return self.groups.loss(log_probs, wanted, options, self._shares[chunk]) + leak_weight * leak

    def _uses_and_rates(self, part: slice) -> tuple[Tensor, Tensor]:
        """For each supertoken: the steps that it should take, and their share of those that start as it does."""
        options, shares, groups = self.options[part], self._shares[part], self.groups
        uses = shares.new_zeros(groups.new.stop).index_add(0, options.clamp(min=0).flatten(), shares.flatten())
        starts = groups.by_first_part(uses[None])[0, groups.of_phrase]
        return uses[groups.new, None], ((uses[groups.new] + 0.5) / (starts + 5))[:, None]


def _fewest_tokens(examples: Sequence[Example], table: Supertokens, options: Tensor) -> Tensor:
    """1 for the options that the fewest-token parse takes."""
    merged = [example.merged(table) for example in examples]
    starts = step_starts(merged, table)
    taken = torch.zeros_like(options, dtype=torch.float32)
    taken[starts, np.diff(starts, append=len(options)) - 1] = 1
    return taken


def _geometry(states: Tensor) -> tuple[Tensor, Tensor]:
    """A map from unit normal vectors to rows whose logit has unit spread, and the row whose logit is always near 1.

    The second stands in for the bias that most heads lack.
    """
    width = states.shape[1]
    moments = states.new_zeros((width, width), dtype=torch.float64)
    for chunk in states.split(4096):
        moments += chunk.float().T @ chunk.float() / len(states)
    sizes, axes = torch.linalg.eigh(moments)
    # Directions that the sample hardly shows must not be blown up.
    sizes = sizes.clamp(min=0) + sizes.mean() * (1e-4 + 0.1 * width / len(states))
    constant = axes @ (axes.T @ states.mean(0, dtype=torch.float32).double() / sizes)
    shares = sizes.sqrt() / sizes.sqrt().sum()  # the directions in which states vary most are likelier to matter
    return (axes * (shares / sizes).sqrt()).T.float(), constant.float()


def _varying_part(rows: Tensor, matrix: Tensor, states: Tensor, constant: Tensor) -> Tensor:
    """`rows` changed so that their logits, relative to the average token's, have mean 0 and spread 1."""
    rows = rows - matrix.mean(0, dtype=torch.float32)
    logits = rows @ states[:: max(1, len(states) // 2048)].float().T
    return (rows - logits.mean(-1, keepdim=True) * constant) / (logits.std(-1, correction=0, keepdim=True) + 1e-3)
