"""Hooks for slime, named on its command line.

--custom-rm-path supertok_rl.hosts.slime.reward
--custom-reward-post-process-path supertok_rl.hosts.slime.group_advantages
--custom-rollout-log-function-path supertok_rl.hosts.slime.log_terms
"""

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from supertok_rl.errors import ConfigError
from supertok_rl.hosts import shared
from supertok_rl.hosts.tool_turns import policy_mask
from supertok_rl.reward.advantages import advantages, group_rows
from supertok_rl.reward.api import Reward
from supertok_rl.reward.metrics import METRIC_PREFIX, summarize
from supertok_rl.reward.score import FIELDS
from supertok_rl.vocab.stock import refuse_if_host_misreads

_SCORE_KEY = "supertok"  # in a sample's metadata, where the later hooks find it
_DIVIDING_ESTIMATORS = ("grpo", "gspo", "cispo")
_GROUP_ESTIMATORS = (*_DIVIDING_ESTIMATORS, "reinforce_plus_plus_baseline")
_GROUP_HOOK = "--custom-reward-post-process-path supertok_rl.hosts.slime.group_advantages"


@dataclass(frozen=True)
class _Run:
    args: Any  # held, so that no other object can take its id
    reward: Reward
    verifier: Callable[..., Any] | None


_runs: dict[int, _Run] = {}


async def reward(args: Any, sample: Any, **kwargs: Any) -> Any:
    """A sample's score, or a list of them for a list. With --reward-key, each is a dict of all its fields."""
    run = _run_of(args)
    samples = sample if isinstance(sample, list) else [sample]
    correct = None
    if run.verifier is not None:
        correct = await asyncio.gather(*(_verify(run.verifier, args, one, kwargs) for one in samples))
    # The grader may wait for a worker, and this event loop also drives every request in flight.
    scores = await asyncio.to_thread(_score, run, samples, correct)
    for one, score in zip(samples, scores, strict=True):
        # A new dict, since the samples of a fan-out may share theirs.
        one.metadata = _metadata(one) | {_SCORE_KEY: score}
    results = [score if getattr(args, "reward_key", None) else score["score"] for score in scores]
    return results if isinstance(sample, list) else results[0]


def group_advantages(args: Any, samples: list[Any]) -> tuple[list[float], list[float]]:
    """The raw rewards and the advantages. It replaces slime's own group normalisation."""
    key = getattr(args, "reward_key", None)
    raw = [sample.reward[key] if key else sample.reward for sample in samples]
    if not _centres_groups(args):
        return raw, raw
    config = _run_of(args).reward.config
    found: dict[int, float] = {}
    for rows in group_rows(_groups(args, samples)):
        scores = [_metadata(samples[row]).get(_SCORE_KEY, {}) for row in rows]
        if all(scores):
            found.update(zip(rows, advantages(scores, config), strict=True))
        else:  # A custom rollout function rewarded these itself.
            found.update(zip(rows, _as_slime_would(args, [raw[row] for row in rows]), strict=True))
    return raw, [found[row] for row in range(len(samples))]


def log_terms(rollout_id: int, args: Any, samples: list[Any], metrics: dict[str, Any] | None, seconds: float) -> bool:
    """Adds our metrics to slime's. Returning False lets slime go on to log them all."""
    run = _run_of(args)
    rows = [
        (score, group)
        for sample, group in zip(samples, _groups(args, samples), strict=True)
        if (score := _metadata(sample).get(_SCORE_KEY))
    ]
    scores, groups = [score for score, _ in rows], [group for _, group in rows]
    summary = summarize(scores, groups, run.reward.config, seconds=run.reward.take_seconds())
    # slime plots only some prefixes against the rollout's step.
    named = {f"rollout/{METRIC_PREFIX}{name}": value for name, value in summary.items()}
    if metrics is None:
        shared.LOG.warning(f"supertok: rollout {rollout_id}: {named}")
    else:
        metrics.update(named)
    return False


def _run_of(args: Any) -> _Run:
    if id(args) not in _runs:
        _check_settings(args)
        config = shared.settings_or_environment(getattr(args, "supertok", None))
        scorer = Reward(args.hf_checkpoint, shared.vocab_from_environment(), config)
        refuse_if_host_misreads(scorer.tokenizer)
        verifier = shared.host_verifier(scorer.config.reward.verifier, ("sample", "samples"))
        _runs[id(args)] = _Run(args, scorer, verifier)
    return _runs[id(args)]


def _check_settings(args: Any) -> None:
    train_key, eval_key = getattr(args, "reward_key", None), getattr(args, "eval_reward_key", None)
    if (eval_key and not train_key) or any(key and key not in FIELDS for key in (train_key, eval_key)):
        raise ConfigError("With supertok's reward, pass --reward-key score --eval-reward-key acc, or neither.")
    if getattr(args, "custom_reward_post_process_path", None) or not _centres_groups(args):
        return
    if _divides(args):
        raise ConfigError(
            f"Pass {_GROUP_HOOK}. Without it slime divides by each group's standard deviation, and the smallest "
            "difference in length between correct answers counts as much as right against wrong."
        )
    shared.LOG.warning(f"supertok: a long correct answer can get a negative advantage. Pass {_GROUP_HOOK}.")


def _centres_groups(args: Any) -> bool:
    estimator = getattr(args, "advantage_estimator", "grpo")
    return estimator in _GROUP_ESTIMATORS and getattr(args, "rewards_normalization", True)


def _divides(args: Any) -> bool:
    return getattr(args, "advantage_estimator", None) in _DIVIDING_ESTIMATORS and args.grpo_std_normalization


def _score(run: _Run, samples: list[Any], correct: list[Any] | None) -> list[dict[str, float]]:
    starts = [len(sample.tokens) - sample.response_length for sample in samples]
    scores = run.reward.score_many(
        [sample.tokens[start:] for sample, start in zip(samples, starts, strict=True)],
        [sample.label for sample in samples],
        correct=correct,
        prompt=[sample.tokens[:start] for sample, start in zip(samples, starts, strict=True)],
        truncated=[sample.status.value in ("truncated", "aborted") for sample in samples],
        mask=[_own_tokens(run, sample, start) for sample, start in zip(samples, starts, strict=True)],
        data_source=[_metadata(sample).get("data_source") for sample in samples],
        extra_info=[_metadata(sample) for sample in samples],
    )
    return [score.as_dict() for score in scores]


def _own_tokens(run: _Run, sample: Any, start: int) -> list[int] | None:
    # This option also masks the policy's own earlier tokens, which it must still pay for.
    if sample.loss_mask is None or not getattr(run.args, "mask_offpolicy_in_partial_rollout", False):
        return sample.loss_mask
    earlier = next((at for at, own in enumerate(sample.loss_mask) if own), sample.response_length)
    return policy_mask(sample.tokens[start:], run.reward.tokenizer)[:earlier] + list(sample.loss_mask[earlier:])


async def _verify(verifier: Callable[..., Any], args: Any, sample: Any, kwargs: dict[str, Any]) -> Any:
    try:
        takes_list = "samples" in inspect.signature(verifier).parameters
        result = verifier(args, [sample] if takes_list else sample, **kwargs)
        return shared.verdict_of(await result if inspect.isawaitable(result) else result)
    except Exception as error:
        return error


def _metadata(sample: Any) -> dict[str, Any]:
    return sample.metadata if isinstance(sample.metadata, dict) else {}


def _groups(args: Any, samples: list[Any]) -> list[int]:
    if all(sample.group_index is not None for sample in samples):
        return [sample.group_index for sample in samples]
    return [row // args.n_samples_per_prompt for row in range(len(samples))]


def _as_slime_would(args: Any, rewards: list[float]) -> list[float]:
    mean = fmean(rewards)
    scale = stdev(rewards) + 1e-6 if _divides(args) and len(rewards) > 1 else 1.0
    return [(value - mean) / scale for value in rewards]
