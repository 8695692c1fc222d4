"""What a policy with supertokens should emit, if it is to write what its base model would have written.

Any token that starts with the base model's next token will do, so the student's probabilities are summed over the
tokens that share a first part, and that sum must match the teacher's. Within such a group, a phrase deserves the
teacher's probability that its later parts follow. After a first part alone, what its phrases took is spoken for.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from supertok_rl.policy.examples import PROMPT, THINKING, Example
from supertok_rl.vocab.table import Supertokens

NO_OPTION = -1
MOST_SHARE = 0.9  # the head is sometimes wrongly sure, and a commitment cannot be undone
_MOST_LOG_ODDS = 50.0
# A phrase that runs past the end of the thinking makes the policy go on, which costs many steps and saves one or two.
STOP_WEIGHT = 20.0


def options_of(examples: Sequence[Example], table: Supertokens) -> Tensor:
    """A row for each response token: column `n` has the id that spells it and the `n` after it, or NO_OPTION.

    The examples are in base ids. Only thinking has phrases.
    """
    ids = np.concatenate([example.ids for example in examples])
    roles = np.concatenate([example.roles for example in examples])
    phrases = table.fitting(np.where(roles == THINKING, ids, -1))
    options = np.where(phrases < 0, NO_OPTION, phrases.astype(np.int64) + table.first_id)
    options[:, 0] = ids
    return torch.from_numpy(options[roles != PROMPT])


def choice_weights(examples: Sequence[Example], table: Supertokens) -> Tensor:
    """For each response token: STOP_WEIGHT if a phrase from there would overrun the end of the thinking, else 1."""
    beginnings = {entry.ids[:length] for entry in table for length in range(1, len(entry.ids))}
    ids = np.concatenate([example.ids for example in examples])
    roles = np.concatenate([example.roles for example in examples])
    weights = np.ones(len(ids), np.float32)
    for stop in np.flatnonzero((roles[:-1] == THINKING) & ~np.isin(roles[1:], (THINKING, PROMPT))) + 1:
        for start in range(max(0, stop - table.lengths.max()), stop):
            if tuple(ids[start:stop].tolist()) in beginnings:
                weights[start] = STOP_WEIGHT
    return torch.from_numpy(weights[roles != PROMPT])


def later_parts(options: Tensor) -> Tensor:
    """Whether each token is a later part of some phrase that fits."""
    places, lengths = (options != NO_OPTION).nonzero(as_tuple=True)
    begun_less_ended = places.new_zeros(len(options) + 1).index_add(0, places + 1, torch.ones_like(places))
    return begun_less_ended.index_add(0, places + lengths + 1, -torch.ones_like(places)).cumsum(0)[:-1] > 0


def follow_chances(options: Tensor, log_probs: Tensor) -> Tensor:
    """For each option, the chance that its later parts follow its first, from each token's log-probability."""
    later = nn.functional.pad(log_probs, (0, options.shape[1] - 1)).unfold(0, options.shape[1], 1)[:, 1:]
    return nn.functional.pad(later.cumsum(1), (1, 0)).exp() * (options != NO_OPTION)


def shares_of(chances: Tensor) -> Tensor:
    """How a group's probability is best divided among the options: each gets what no longer one has taken.

    A phrase is taught only where it fits, which at temperature 1 is as often as it deserves. At 0.6 it fits more often,
    by about the root of its chance.
    """
    taken = torch.cat([chances[:, :1], MOST_SHARE * chances[:, 1:].sqrt()], 1)
    by_longer = nn.functional.pad(taken.flip(1).cummax(1).values.flip(1)[:, 1:], (0, 1))
    return (taken - by_longer).clamp(min=0)


class Groups(NamedTuple):
    """Which columns of the logits share a first part."""

    new: slice  # the supertokens
    firsts: Tensor  # each group's first part
    of_phrase: Tensor  # each supertoken's group
    seconds: Tensor  # each supertoken's second part

    @classmethod
    def of(cls, table: Supertokens | None, base_size: int, device: torch.device) -> "Groups":
        pairs = torch.tensor([entry.ids[:2] for entry in table or ()], dtype=torch.long, device=device).reshape(-1, 2)
        firsts, of_phrase = pairs[:, 0].unique(return_inverse=True)
        return cls(slice(base_size, base_size + len(pairs)), firsts, of_phrase, pairs[:, 1])

    def odds(self, logits: Tensor) -> Tensor:
        """Of each supertoken against its first part alone."""
        return (logits[:, self.new] - logits[:, self.firsts[self.of_phrase]]).clamp(max=_MOST_LOG_ODDS).exp()

    def gains(self, odds: Tensor) -> Tensor:
        """What each group's phrases add to the log-probability of its first part."""
        return odds.new_zeros(len(odds), len(self.firsts)).index_add(1, self.of_phrase, odds).log1p()

    def shares(self, logits: Tensor, came: Tensor) -> Tensor:
        """Each supertoken's share of its group, in the rows where its first part `came`, and 0 in the others."""
        odds = self.odds(logits)
        return odds / self.gains(odds)[:, self.of_phrase].exp() * (self.firsts[self.of_phrase] == came[:, None])

    def left_over(self, teacher: Tensor, shares_before: Tensor) -> Tensor:
        """The `teacher`'s probabilities, less what the phrases that were passed over a step before have taken.

        Without this a phrase's second part has two chances, and the policy writes it more often than the base model.
        """
        left = teacher.index_add(1, self.seconds, shares_before, alpha=-1).maximum((1 - MOST_SHARE) * teacher)
        return left.div_(left.sum(1, keepdim=True))

    def by_first_part(self, probabilities: Tensor) -> Tensor:
        firsts = self.firsts[self.of_phrase]
        return probabilities[:, : self.new.start].index_add(1, firsts, probabilities[:, self.new])

    def loss(self, log_probs: Tensor, teacher: Tensor, options: Tensor, shares: Tensor) -> Tensor:
        """The divergence from the `teacher`'s probabilities of first parts, plus the cross-entropy within the group."""
        gains = self.gains(self.odds(log_probs))
        divergence = nn.functional.kl_div(log_probs[:, : self.new.start], teacher, reduction="sum")
        divergence = divergence - (teacher[:, self.firsts] * gains).sum()
        of_options = log_probs.gather(1, options.clamp(min=0))
        of_group = of_options[:, 0] + (gains * (self.firsts == options[:, :1])).sum(1)
        return divergence + (shares * (of_group[:, None] - of_options)).sum()


def leak_loss(log_probs: Tensor, new: slice, in_answer: Tensor) -> Tensor:
    """The surprisal of emitting no supertoken, over the answer's steps."""
    leaked = log_probs[:, new][in_answer].exp().sum(1).clamp(max=1 - 1e-6)
    return -torch.log1p(-leaked).sum()
