"""The frozen model that self-distillation holds the student to. It reads base ids."""

import zlib
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from supertok_rl.policy.choices import choice_weights, follow_chances, later_parts, options_of, shares_of
from supertok_rl.policy.examples import CLOSING, PROMPT, Example, padded
from supertok_rl.policy.model import Model, final_states, finish_logits, rows_per_chunk
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.token_bytes import offsets_of

_PASSED_OVER = 0.2  # about as often as the policy emits a first part where a phrase would have fitted


def as_a_policy_parses(merged: Example, table: Supertokens | None) -> Example:
    """With some phrases passed over. On the shortest parse alone, a student forgets how to go on from a first part."""
    if table is None:
        return merged
    lengths = merged.step_lengths(table)
    random = np.random.default_rng(zlib.crc32(merged.ids.tobytes()))  # so that a resumed run sees the same
    is_passed_over = (lengths > 1) & (random.random(len(merged)) < _PASSED_OVER)
    return merged.expanded(table).merged(table, alone=offsets_of(lengths)[:-1][is_passed_over])


def teacher_inputs(batch: Sequence[Example], table: Supertokens | None) -> dict[str, Tensor]:
    """The arguments of `Teacher.forward`, for a batch of merged examples."""
    spelled = [example.expanded(table) for example in batch]
    ids, roles = padded([one.ids for one in spelled], 0), padded([one.roles for one in spelled], PROMPT)
    scored = roles != PROMPT
    return {
        "ids": ids[:, :-1],
        "scored": scored[:, 1:],
        "options": ids[scored][:, None] if table is None else options_of(spelled, table),
        "weights": torch.ones(int(scored.sum())) if table is None else choice_weights(spelled, table),
        "starts": torch.from_numpy(step_starts(batch, table)),
        "copied": roles[scored] == CLOSING,
    }


def step_starts(merged: Sequence[Example], table: Supertokens | None) -> np.ndarray:
    """Where each step of the responses starts, among all their base tokens."""
    lengths = np.concatenate([example.step_lengths(table)[example.roles != PROMPT] for example in merged])
    return offsets_of(lengths)[:-1]


class Lesson(NamedTuple):
    """A row for each of the student's steps."""

    states: Tensor  # the teacher's
    options: Tensor
    shares: Tensor
    copied: Tensor  # the trace departs from the teacher here, on purpose


class Teacher(nn.Module):
    """A copy of the model before it trains. With `shares_weights`, it takes memory only for those that will change."""

    def __init__(self, model: Model, base_size: int, shares_weights: bool) -> None:
        super().__init__()
        shared = {id(weight): weight for weight in model.parameters() if shares_weights and not weight.requires_grad}
        self.model, self.base_size = deepcopy(model, shared).requires_grad_(False), base_size

    def train(self, mode: bool = True) -> "Teacher":
        """It never has dropout."""
        return super().train(False)

    @torch.no_grad()
    def forward(
        self, ids: Tensor, scored: Tensor, options: Tensor, weights: Tensor, starts: Tensor, copied: Tensor
    ) -> Lesson:
        states = final_states(self.model, ids)[scored]
        log_probs = torch.zeros(len(states), device=states.device)
        for rows in later_parts(options).nonzero()[:, 0].split(rows_per_chunk(self.base_size)):
            log_probs[rows] = -nn.functional.cross_entropy(
                self._logits(states[rows]), options[rows, 0], reduction="none"
            )
        shares = shares_of(follow_chances(options, log_probs)) * weights[:, None]
        return Lesson(states[starts], options[starts], shares[starts], copied[starts])

    @torch.no_grad()
    def probabilities(self, lesson: Lesson, chunk: slice) -> Tensor:
        probabilities, copied = self._logits(lesson.states[chunk]).softmax(1), lesson.copied[chunk]
        probabilities[copied] = nn.functional.one_hot(lesson.options[chunk][copied, 0], self.base_size).float()
        return probabilities

    def _logits(self, states: Tensor) -> Tensor:
        return finish_logits(self.model, self.model.get_output_embeddings()(states)[:, : self.base_size])
