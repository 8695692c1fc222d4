"""What each supertoken costs one model, in nats: to choose it a step early, and to read it from one row."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from supertok_rl.policy.examples import PROMPT, Example
from supertok_rl.policy.model import Model, finish_logits
from supertok_rl.policy.output_rows import Head
from supertok_rl.policy.predictions import Predictions, by_token
from supertok_rl.policy.teacher import step_starts
from supertok_rl.vocab.table import Supertokens

_READING_LEFT = 0.5  # SFT reduces the reading cost, and hardly the other
_PRIOR_USES = 3  # a phrase that was hardly seen is taken to cost what the others do
_LEAST_SAVINGS = 0.5
_SHARE_READ = 1 / 3  # of the output rows' sample: a mean for each phrase needs less text than a row does


class Costs(NamedTuple):
    """By supertoken. The costs are for each step that it saves."""

    reading: np.ndarray
    choice: np.ndarray
    saved: np.ndarray  # steps, in the sample

    def worthwhile(self, most: float) -> np.ndarray:
        """Those that cost at most `most`, or else the cheapest that give half of the savings."""
        total = _READING_LEFT * self.reading + self.choice
        order = np.argsort(total, kind="stable")
        enough = np.searchsorted(np.cumsum(self.saved[order]), _LEAST_SAVINGS * self.saved.sum())
        return total <= max(most, total[order[enough]])


def choice_costs(head: Head, leak_weight: float) -> tuple[np.ndarray, np.ndarray]:
    """By supertoken: the cost for each step saved, and how often it is rightly chosen. It needs no input rows."""
    count = len(head.seen.states)
    # Each half is judged by rows that were fitted on the other, since a rare phrase's row learns its few uses by heart.
    halves = slice(0, count // 2), slice(count // 2, count)
    judged = [_choice(head, head.fit(leak_weight, one), other) for one, other in (halves, halves[::-1])]
    cost, chosen = np.sum(judged, 0)
    return _per_use(cost, chosen) / (head.table.lengths - 1), chosen


def reading_costs(model: Model, table: Supertokens, examples: Sequence[Example], base_states: Tensor) -> np.ndarray:
    """For each step saved. The model has its input rows, and `base_states` are its own on the examples in base ids."""
    read = examples[: math.ceil(_SHARE_READ * len(examples))]
    return _per_use(*_reading(model, table, read, base_states)) / (table.lengths - 1)


def _per_use(cost: np.ndarray, uses: np.ndarray) -> np.ndarray:
    usual = cost.sum() / max(uses.sum(), 1)
    return (cost + _PRIOR_USES * usual) / (uses + _PRIOR_USES)


@torch.no_grad()
def _choice(head: Head, rows: Tensor, part: slice) -> np.ndarray:
    """Each phrase's summed cost, and how often it is rightly chosen.

    Where its first part comes, the policy takes the phrase with some `share`, and else goes on as the base model does.
    The cost is the divergence that this leaves in whether the rest follows.
    """
    groups, sums = head.groups, rows.new_zeros(2, len(rows))
    for chunk in head.chunks(part):
        options = head.options[chunk]
        share = groups.shares(head.logits(rows, chunk), options[:, 0]).clamp(max=1 - 1e-4)
        by_column = share.new_zeros(len(share), groups.new.stop)
        follows = by_column.scatter(1, options.clamp(min=0), head.chances[chunk] + 1e-12)[:, groups.new]
        likelier = torch.xlogy(follows, (share + (1 - share) * follows) / follows.clamp(min=1e-12))
        cost = -(1 - follows) * torch.log1p(-share) - likelier
        sums += torch.stack([cost.sum(0), (share * (follows > 0)).sum(0)])
    return sums.cpu().numpy()


def _reading(
    model: Model, table: Supertokens, examples: Sequence[Example], base_states: Tensor
) -> tuple[np.ndarray, np.ndarray]:
    """Each phrase's summed cost, and its uses. The divergence at a step is charged to the last phrase before it."""
    merged, base = [example.merged(table) for example in examples], slice(table.first_id)
    starts = torch.from_numpy(step_starts(merged, table)).to(base_states.device)

    def divergence(read: Predictions) -> tuple[Tensor]:
        wanted = finish_logits(model, model.get_output_embeddings()(base_states[starts[read.places]]))
        pair = read.logits[:, base].log_softmax(1), wanted[:, base].log_softmax(1)
        return (nn.functional.kl_div(*pair, reduction="none", log_target=True).sum(1),)

    (divergences,) = by_token(model, merged, "Measuring what each supertoken costs", divergence)
    charged = np.concatenate([_last_phrases(example, table.first_id) for example in merged])
    steps = np.concatenate([example.ids for example in merged]) - table.first_id
    cost = np.bincount(charged[charged >= 0], divergences.cpu().numpy()[charged >= 0], len(table))
    return cost, np.bincount(steps[steps >= 0], minlength=len(table))


def _last_phrases(merged: Example, first_id: int) -> np.ndarray:
    """For each step of the response, the last supertoken before it, or a negative number."""
    latest = np.maximum.accumulate(np.arange(len(merged)) * (merged.ids >= first_id))
    return (merged.ids[latest] - first_id)[:-1][merged.roles[1:] != PROMPT]
