"""One training batch's advantages: verl normalises accuracy within each group, and then our shaping is added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transfer_queue as tq
from omegaconf import DictConfig
from verl.trainer.ppo.core_algos import compute_grpo_outcome_advantage
from verl.utils.import_utils import load_extern_object
from verl.utils.tensordict_utils import get_tensordict

from supertok_rl.errors import ConfigError
from supertok_rl.hosts.tool_turns import policy_mask
from supertok_rl.hosts.verl.names import SECONDS_FIELD, STOP_FIELD
from supertok_rl.hosts.verl.rescoring import Rescorer, Rescoring
from supertok_rl.hosts.verl.reward_manager import MASK_FIELD, SINGLE_TURN
from supertok_rl.hosts.verl.settings import our_settings, tokenizer_path
from supertok_rl.reward.advantages import group_rows, shaping
from supertok_rl.reward.metrics import METRIC_PREFIX, summarize
from supertok_rl.reward.score import Score
from supertok_rl.stopping.detector import REASONS
from supertok_rl.vocab.tokenizer import load_tokenizer


@dataclass(frozen=True, slots=True)
class GroupMember:
    """What a `train.group_reward` function is given for each rollout of one problem."""

    score: Score
    ids: list[int]
    text: str


@dataclass(slots=True)
class _Rollout:
    rows: list[int]  # an agent may write several sequences, of which the last is scored
    problem: str
    turns: int
    score: Score
    extra_fields: dict[str, Any]


class BatchShaper:
    """Works on a batch in verl's TransferQueue."""

    def __init__(self, recipe: DictConfig) -> None:
        self.config = our_settings(recipe)
        self._rescorer = Rescorer(recipe)
        self.tokenizer = load_tokenizer(tokenizer_path(recipe))
        self._has_kl_penalty = recipe.algorithm.use_kl_in_reward
        self._group_reward = _load(self.config.train.group_reward) if self.config.train.group_reward else None

    def __call__(self, batch: Any, metrics: dict[str, Any], stock: Callable[[Any, dict[str, Any]], Any]) -> Any:
        """`stock` is verl's own step, which also applies its KL penalty and rollout correction."""
        rollouts = _rollouts(batch)
        self._without_tool_replies(batch, rollouts)
        result = stock(batch, metrics)

        counted = [rollout for rollout in rollouts if not rollout.score.left_out]
        groups = [[counted[index] for index in group] for group in group_rows(one.problem for one in counted)]
        groups = [group for group in groups if len(group) > 1]  # verl would give a lone rollout its whole reward
        totals = np.zeros(len(batch), np.float32)
        for group, bases in zip(groups, self._normalised(batch, groups), strict=True):
            scores = [rollout.score for rollout in group]
            shaped = [0.0] * len(group) if self._group_reward else shaping(scores, self.config, bases)
            for rollout, base, extra in zip(group, bases, shaped, strict=True):
                totals[rollout.rows] = base + extra

        masks = _read(batch, "response_mask")["response_mask"]  # only now, since verl may have rejected tokens
        per_token = np.repeat(totals, masks.offsets().diff().numpy())
        per_token[masks.values().numpy() == 0] = 0
        advantages = torch.nested.nested_tensor_from_jagged(torch.from_numpy(per_token), masks.offsets())
        _write(batch, advantages=advantages, returns=advantages)
        metrics.update({METRIC_PREFIX + name: value for name, value in self._metrics(rollouts).items()})
        return result

    def _normalised(self, batch: Any, groups: list[list[_Rollout]]) -> list[list[float]]:
        """verl's GRPO advantages, from one number for each rollout."""
        rollouts = [rollout for group in groups for rollout in group]
        flat = [reward for group in self._rewards(batch, groups) for reward in group]
        rewards = torch.tensor(flat, dtype=torch.float32)
        if self._has_kl_penalty and rollouts:
            penalised = _rows(_read(batch, "token_level_rewards")["token_level_rewards"])
            rewards += torch.stack([penalised[one.rows[-1]].sum() - one.score.score for one in rollouts])
        normalised, _ = compute_grpo_outcome_advantage(
            token_level_rewards=rewards[:, None],
            response_mask=torch.ones(len(rewards), 1),
            index=[rollout.problem for rollout in rollouts],
            norm_adv_by_std_in_grpo=self.config.reward.normalize,
        )
        return [part.tolist() for part in normalised[:, 0].split([len(group) for group in groups])]

    def _rewards(self, batch: Any, groups: list[list[_Rollout]]) -> list[Sequence[float]]:
        if self._group_reward is None:
            return [[rollout.score.acc for rollout in group] for group in groups]
        responses = _rows(_read(batch, "responses")["responses"])

        def member(rollout: _Rollout) -> GroupMember:
            ids = responses[rollout.rows[-1]].tolist()
            return GroupMember(rollout.score, ids, self.tokenizer.decode(ids))

        return [self._group_reward([member(rollout) for rollout in group]) for group in groups]

    def _without_tool_replies(self, batch: Any, rollouts: list[_Rollout]) -> None:
        """Score again, under the real mask, the rollouts whose tool replies the manager could not tell."""
        masks = _rows(_read(batch, "response_mask")["response_mask"])
        with_tools = [one for one in rollouts if _has_tool_replies(one, masks[one.rows[-1]])]
        if not with_tools:
            return
        data = _read(batch, "prompts", "responses", "rm_scores", *self._rescorer.columns)
        prompts, responses, scores = (_rows(data[field]) for field in ("prompts", "responses", "rm_scores"))
        columns = {name: list(data[name]) for name in self._rescorer.columns if name in data}
        misread, inputs = [], []
        for rollout in with_tools:
            row = rollout.rows[-1]
            mask = masks[row].tolist()
            if rollout.turns == SINGLE_TURN or mask != policy_mask(responses[row].tolist(), self.tokenizer):
                told = {name: cells[row] for name, cells in columns.items()} | {"__num_turns__": rollout.turns}
                told["tool_extra_fields"] = rollout.extra_fields | {MASK_FIELD: mask}
                misread.append(rollout)
                inputs.append(Rescoring(prompts[row], responses[row], told, rollout.score))
        for rollout, score in zip(misread, self._rescorer(inputs), strict=True):
            rollout.score = score
            for row in rollout.rows:
                scores[row][-1] = score.score
        _write(batch, rm_scores=data["rm_scores"])

    def _metrics(self, rollouts: list[_Rollout]) -> dict[str, float]:
        seconds = sum(rollout.extra_fields["reward_extra_info"].get(SECONDS_FIELD, 0.0) for rollout in rollouts)
        scores, problems = [rollout.score for rollout in rollouts], [rollout.problem for rollout in rollouts]
        metrics = summarize(scores, problems, self.config, seconds=seconds)
        if stops := [rollout.extra_fields[STOP_FIELD] for rollout in rollouts if STOP_FIELD in rollout.extra_fields]:
            reasons = [stop["reason"] for stop in stops]
            metrics |= {f"stop/{reason}": reasons.count(reason) / len(stops) for reason in REASONS}
            for name in ("forced_tokens", "discarded_tokens"):
                metrics[f"stop/{name}"] = sum(stop[name] for stop in stops) / len(stops)
        return metrics


def _has_tool_replies(rollout: _Rollout, mask: torch.Tensor) -> bool:
    """Those that the manager was not told of. Under early stopping, a zero in the mask is a forced token."""
    is_ours = rollout.turns == SINGLE_TURN and STOP_FIELD in rollout.extra_fields
    return not is_ours and MASK_FIELD not in rollout.extra_fields and not mask.all()


def _rollouts(batch: Any) -> list[_Rollout]:
    """verl's keys are `{problem}_{rollout}_{sequence}`."""
    data = _read(batch, "num_turns", "extra_fields")
    turns, extra_fields = list(map(int, data["num_turns"])), list(data["extra_fields"])
    sequences: dict[str, list[tuple[int, int]]] = {}
    for row, (key, tag) in enumerate(zip(batch.keys, batch.tags, strict=True)):
        if not tag.get("is_padding"):
            rollout, _, sequence = key.rpartition("_")
            sequences.setdefault(rollout, []).append((int(sequence), row))
    rollouts = []
    for key, numbered in sequences.items():
        rows = [row for _, row in sorted(numbered)]
        fields = extra_fields[rows[-1]]
        if "steps" not in fields.get("reward_extra_info", ()):
            raise ConfigError(
                "A rollout was not scored by our reward, so there is nothing to shape. Its agent loop may set "
                "reward_score itself; leave that to reward.reward_manager.name=supertok."
            )
        problem, score = key.rpartition("_")[0], Score.from_dict(fields["reward_extra_info"])
        rollouts.append(_Rollout(rows, problem, turns[rows[-1]], score, fields))
    return rollouts


def _rows(jagged: Any) -> Sequence[torch.Tensor]:
    """As `unbind`, without its checks in Python on every row."""
    return jagged.values().split(jagged.offsets().diff().tolist())


def _read(batch: Any, *fields: str) -> Any:
    return tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=list(fields))


def _write(batch: Any, **fields: Any) -> None:
    tq.kv_batch_put(keys=batch.keys, partition_id=batch.partition_id, fields=get_tensordict(fields))


def _load(spec: str) -> Callable[[list[GroupMember]], Sequence[float]]:
    place, _, name = spec.rpartition(":")
    return load_extern_object(place if place.endswith(".py") else f"pkg://{place}", name)
