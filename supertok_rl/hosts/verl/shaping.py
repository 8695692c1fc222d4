"""One training batch's advantages: verl normalises accuracy within each group, and then our shaping is added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import transfer_queue as tq
from omegaconf import DictConfig
from verl.utils.import_utils import load_extern_object
from verl.utils.tensordict_utils import get_tensordict

from supertok_rl.errors import ConfigError
from supertok_rl.hosts.verl.names import METRIC_PREFIX, SECONDS_FIELD, STOP_FIELD
from supertok_rl.hosts.verl.settings import our_settings, tokenizer_path
from supertok_rl.reward.advantages import group_rows, shaping
from supertok_rl.reward.api import Reward
from supertok_rl.reward.metrics import summarize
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
    score: Score
    extra_fields: dict[str, Any]


class BatchShaper:
    """Works on a batch in verl's TransferQueue."""

    def __init__(self, recipe: DictConfig) -> None:
        self.config = our_settings(recipe)
        self.tokenizer = load_tokenizer(tokenizer_path(recipe))
        self._group_reward = _load(self.config.train.group_reward) if self.config.train.group_reward else None

    def __call__(self, batch: Any, metrics: dict[str, Any], stock: Callable[[Any, dict[str, Any]], Any]) -> Any:
        """`stock` is verl's own step from `rm_scores` to `advantages`."""
        data = _read(batch, "uid", "rm_scores", "response_mask", "extra_fields")
        rollouts = _rollouts(batch, list(data["uid"]), list(data["extra_fields"]))
        logged_scores = self._without_tool_replies(batch, rollouts, data["response_mask"], data["rm_scores"])
        counted = [rollout for rollout in rollouts if not rollout.score.left_out]
        groups = [[counted[index] for index in group] for group in group_rows(one.problem for one in counted)]
        groups = [group for group in groups if len(group) > 1]  # verl would give a lone rollout its whole reward

        # A row outside these groups gets a group of its own, so that it moves no mean and no deviation.
        problems, rewards = list(batch.keys), [0.0] * len(batch)
        for group, group_rewards in zip(groups, self._rewards(batch, groups), strict=True):
            for rollout, reward in zip(group, group_rewards, strict=True):
                for row in rollout.rows:
                    problems[row], rewards[row] = rollout.problem, reward
        _write(batch, uid=problems, rm_scores=_on_last_token(rewards, logged_scores))
        result = stock(batch, metrics)

        advantages = self._shaped(groups, _read(batch, "advantages", "response_mask"))
        _write(batch, uid=list(data["uid"]), rm_scores=logged_scores, advantages=advantages, returns=advantages)
        metrics.update({METRIC_PREFIX + name: value for name, value in self._metrics(rollouts).items()})
        return result

    def _rewards(self, batch: Any, groups: list[list[_Rollout]]) -> list[Sequence[float]]:
        """What verl is to normalise."""
        if self._group_reward is None:
            return [[rollout.score.acc for rollout in group] for group in groups]
        responses = _rows(_read(batch, "responses")["responses"])

        def member(rollout: _Rollout) -> GroupMember:
            ids = responses[rollout.rows[-1]].tolist()
            return GroupMember(rollout.score, ids, self.tokenizer.decode(ids))

        return [self._group_reward([member(rollout) for rollout in group]) for group in groups]

    def _shaped(self, groups: list[list[_Rollout]], data: Any) -> torch.Tensor:
        # verl gives all of a rollout's own tokens one advantage. Its mask is read anew, since it may reject tokens.
        masks, normalised = data["response_mask"], _rows(data["advantages"])
        accuracy = [float(row[mask.numpy().argmax()]) for row, mask in zip(normalised, _rows(masks), strict=True)]
        totals = torch.zeros(len(accuracy))
        for group in groups:
            bases = [accuracy[rollout.rows[-1]] for rollout in group]
            scores = [rollout.score for rollout in group]
            shaped = [0.0] * len(group) if self._group_reward else shaping(scores, self.config, bases)
            for rollout, base, extra in zip(group, bases, shaped, strict=True):
                totals[rollout.rows] = base + extra
        per_token = totals.repeat_interleave(masks.offsets().diff()).mul_(masks.values())
        return torch.nested.nested_tensor_from_jagged(per_token, masks.offsets())

    def _without_tool_replies(self, batch: Any, rollouts: list[_Rollout], masks: Any, scores: Any) -> Any:
        """Bill again the rollouts that hold a tool's tokens, since a reward manager is not shown the mask."""
        own = _rows(masks)
        with_tools = [one for one in rollouts if STOP_FIELD not in one.extra_fields and not own[one.rows[-1]].all()]
        if not with_tools:
            return scores
        data = _read(batch, "prompts", "responses")
        prompts, responses, values = _rows(data["prompts"]), _rows(data["responses"]), scores.sum(dim=1).tolist()
        for rollout in with_tools:
            row, old = rollout.rows[-1], rollout.score
            new = self._reward(
                responses[row], correct=old.acc > 0, prompt=prompts[row], truncated=bool(old.truncated), mask=own[row]
            )
            faults = {name: getattr(old, name) for name in ("grader_error", "grader_timeout", "bad_gold")}
            rollout.score = replace(new, **faults)
            for row in rollout.rows:
                values[row] = new.score
        return _on_last_token(values, scores)

    @cached_property
    def _reward(self) -> Reward:
        return Reward(self.tokenizer, self.config.train.vocab, self.config)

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


def _rollouts(batch: Any, problems: list[str], extra_fields: list[dict[str, Any]]) -> list[_Rollout]:
    """verl's keys are `{problem}_{rollout}_{sequence}`."""
    sequences: dict[str, list[tuple[int, int]]] = {}
    for row, (key, tag) in enumerate(zip(batch.keys, batch.tags, strict=True)):
        if not tag.get("is_padding"):
            rollout, _, sequence = key.rpartition("_")
            sequences.setdefault(rollout, []).append((int(sequence), row))
    rollouts = []
    for numbered in sequences.values():
        rows = [row for _, row in sorted(numbered)]
        fields = extra_fields[rows[-1]]
        if "steps" not in fields.get("reward_extra_info", ()):
            raise ConfigError(
                "A rollout was not scored by our reward, so there is nothing to shape. Its agent loop may set "
                "reward_score itself; leave that to reward.reward_manager.name=supertok."
            )
        rollouts.append(_Rollout(rows, problems[rows[-1]], Score.from_dict(fields["reward_extra_info"]), fields))
    return rollouts


def _rows(jagged: Any) -> Sequence[torch.Tensor]:
    """As `unbind`, without its checks in Python on every row."""
    return jagged.values().split(jagged.offsets().diff().tolist())


def _on_last_token(values: Sequence[float], like: Any) -> torch.Tensor:
    per_token = torch.zeros_like(like.values())
    per_token[like.offsets()[1:] - 1] = torch.tensor(values, dtype=per_token.dtype)
    return torch.nested.nested_tensor_from_jagged(per_token, like.offsets())


def _read(batch: Any, *fields: str) -> Any:
    return tq.kv_batch_get(keys=batch.keys, partition_id=batch.partition_id, select_fields=list(fields))


def _write(batch: Any, **fields: Any) -> None:
    tq.kv_batch_put(keys=batch.keys, partition_id=batch.partition_id, fields=get_tensordict(fields))


def _load(spec: str) -> Callable[[list[GroupMember]], Sequence[float]]:
    place, _, name = spec.rpartition(":")
    return load_extern_object(place if place.endswith(".py") else f"pkg://{place}", name)
