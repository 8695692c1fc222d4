"""Reward functions for TRL's GRPOTrainer.

TRL hands a reward function one rank's slice of the batch, and then centres the summed rewards within each group. So one
function returns the score, and a second gathers the groups and adds what turns centred scores into our advantages.
"""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from supertok_rl.config import ConfigLike, as_config
from supertok_rl.errors import ConfigError, InputError
from supertok_rl.grading.verifier import is_outage
from supertok_rl.hosts import shared
from supertok_rl.hosts.tool_turns import policy_mask
from supertok_rl.reward.advantages import advantages, group_rows
from supertok_rl.reward.api import Reward
from supertok_rl.reward.metrics import METRIC_PREFIX, summarize
from supertok_rl.reward.score import Score
from supertok_rl.runs.atomic import PathLike
from supertok_rl.traces.problems import problem_columns
from supertok_rl.vocab.table import Supertokens

_TRL_PARAMETERS = ("completions", "completion_ids")
_TABLE_COLUMNS = ("acc", "length", "confusion", "recovery", "steps")
# Parts of the names of TRL's own length and repetition rewards, and of Open-R1's.
_LENGTH_REWARDS = ("overlong", "cosine", "repetition_penalty", "len_reward")


def reward_funcs(
    tokenizer: Any = None,
    vocab: Supertokens | PathLike | None = None,
    config: ConfigLike = None,
    *,
    verifier: Callable[..., Any] | str | None = None,
) -> list[Callable[..., list[float | None]]]:
    """The `reward_funcs` of a GRPOTrainer with `scale_rewards="none"`. The arguments are those of `ScoreReward`."""
    score = ScoreReward(tokenizer, vocab, config, verifier=verifier)
    return [score, GroupReward(score)]


class ScoreReward:
    """Each completion's score, from its ids. None where it could not be graded.

    The tokenizer defaults to the trainer's. `verifier` replaces the built-in grader, and may be a TRL reward function.
    """

    def __init__(
        self,
        tokenizer: Any = None,
        vocab: Supertokens | PathLike | None = None,
        config: ConfigLike = None,
        *,
        verifier: Callable[..., Any] | str | None = None,
    ) -> None:
        self.__name__ = "supertok"
        self.config = as_config(config)
        # Of the latest batch, for the group function: this rank's scores, and all ranks' with the group of each.
        self.latest: list[Score] = []
        self.gathered: tuple[list[Score], list[int]] = [], []
        self._vocab, self._verifier = vocab, verifier or self.config.reward.verifier
        self._trl_verifier = shared.host_verifier(self._verifier, _TRL_PARAMETERS)
        self._reward = None if tokenizer is None else self._build(tokenizer)
        self._checked = False

    def __call__(self, *, completion_ids: Sequence[Sequence[int]], **arguments: Any) -> list[float | None]:
        trainer = _trainer_of(arguments)
        reward = self._start(trainer)
        count = len(completion_ids)
        details = self._grading_details(count, arguments | {"completion_ids": completion_ids})
        if prompts := arguments.get("prompts"):
            details["prompt"] = _rendered(prompts, reward, trainer)
        if trainer is not None:
            details["truncated"] = _cut_off(completion_ids, trainer)
        if (masks := _tool_masks(trainer)) is not None:
            details["mask"] = masks
        elif any(isinstance(turns, list) and len(turns) > 1 for turns in arguments.get("completions") or ()):
            details["mask"] = [policy_mask(ids, reward.tokenizer) for ids in completion_ids]
        self.latest = reward.score_many(completion_ids, **details)
        self.gathered = (self.latest, []) if trainer is None else _gather(self.latest, trainer)
        self._log(arguments, reward.take_seconds())
        return [None if score.left_out else score.score for score in self.latest]

    def _build(self, tokenizer: Any) -> Reward:
        reward = Reward(tokenizer, self._vocab, self.config, verifier=self._verifier)
        if self._verifier and not self._trl_verifier:
            reward.grader.start()
        return reward

    def _start(self, trainer: Any) -> Reward:
        if trainer is not None and not self._checked:
            _check_settings(trainer, self)
            # A processor holds its tokenizer.
            own = self._build(getattr(trainer.processing_class, "tokenizer", trainer.processing_class))
            given = (self._reward or own).tokenizer
            if (given.fingerprint, len(given)) != (own.tokenizer.fingerprint, len(own.tokenizer)):
                raise InputError(f"{given.name} is not the trainer's tokenizer. Leave the reward's tokenizer out.")
            self._reward, self._checked = own, True
        if self._reward is None:
            raise ConfigError("Outside a GRPOTrainer the reward needs a tokenizer: reward_funcs(tokenizer).")
        return self._reward

    def _grading_details(self, count: int, arguments: dict[str, Any]) -> dict[str, Any]:
        if self._trl_verifier is not None:
            return {"correct": _verify(self._trl_verifier, count, arguments)}
        table = {name: cells for name, cells in arguments.items() if isinstance(cells, list) and len(cells) == count}
        columns = problem_columns(self.config.traces.problem_columns)
        rows = [columns.pick({name: cells[row] for name, cells in table.items()}) for row in range(count)]
        if not self._verifier and not self.latest and not any("ground_truth" in row for row in rows):
            raise InputError(
                f"The data set has no column of answers (the reward was given: {', '.join(table)}). Call it `answer`, "
                "or pass config={'traces': {'problem_columns': {'ground_truth': NAME}}}."
            )
        return {
            "ground_truth": [row.get("ground_truth") for row in rows],
            "data_source": [row.get("benchmark") for row in rows],
            "extra_info": [row.get("extra_info") for row in rows],
        }

    def _log(self, arguments: dict[str, Any], seconds: float) -> None:
        if log_extra := arguments.get("log_extra"):
            for name in _TABLE_COLUMNS:
                log_extra(f"supertok_{name}", [getattr(score, name) for score in self.latest])
        if log_metric := arguments.get("log_metric"):
            scores, groups = self.gathered
            for name, value in summarize(scores, groups or None, self.config, seconds=seconds).items():
                log_metric(METRIC_PREFIX + name, value)


class GroupReward:
    """What to add to each score, so that TRL's centring gives our advantage. It averages to zero in every group."""

    def __init__(self, score: ScoreReward) -> None:
        self.__name__ = "supertok_group"
        self.score = score

    def __call__(self, **arguments: Any) -> list[float | None]:
        trainer = _trainer_of(arguments)
        if trainer is None:
            raise ConfigError("supertok_group needs the groups, which only a GRPOTrainer can give it.")
        scores, groups = self.score.gathered
        alone = len(trainer.reward_funcs) == 2
        terms = [term for rows in group_rows(groups) for term in self._terms([scores[row] for row in rows], alone)]
        count = len(self.score.latest)
        return terms[trainer.accelerator.process_index * count :][:count]

    def _terms(self, group: list[Score], alone: bool) -> list[float | None]:
        mean = fmean([score.score for score in group if not score.left_out] or [0.0])
        # TRL leaves out a row only if every function gives None. Otherwise it reads None as 0, a wrong answer.
        left_out = None if alone else mean
        return [
            left_out if score.left_out else advantage + mean - score.score
            for score, advantage in zip(group, advantages(group, self.score.config), strict=True)
        ]


def _trainer_of(arguments: dict[str, Any]) -> Any:
    """TRL passes neither its settings nor the group size, but `log_metric` is a method of the trainer."""
    owner = getattr(arguments.get("log_metric"), "__self__", None)
    return owner if hasattr(owner, "num_generations") else None


def _tool_masks(trainer: Any) -> list[list[int]] | None:
    """TRL's mask of tool replies, or a `rollout_func`'s `env_mask`. Only the method that calls the reward holds it."""
    frame = inspect.currentframe() if trainer is not None else None
    while frame is not None and frame.f_code.co_name != "_generate_and_score_completions":
        frame = frame.f_back
    return None if frame is None else frame.f_locals.get("tool_mask_list")


def _gather(scores: list[Score], trainer: Any) -> tuple[list[Score], list[int]]:
    """All ranks' scores, with the group of each. A group's members are adjacent in rank order."""
    from accelerate.utils import gather_object

    everyone = gather_object(scores)
    size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
    return everyone, [row // size for row in range(len(everyone))]


def _check_settings(trainer: Any, score: ScoreReward) -> None:
    # RLOOTrainer has neither setting, and only centres.
    aggregation = getattr(trainer, "multi_objective_aggregation", "sum_then_normalize")
    if getattr(trainer, "scale_rewards", "none") != "none" or aggregation != "sum_then_normalize":
        raise ConfigError(
            'Set scale_rewards="none" in GRPOConfig, and leave multi_objective_aggregation="sum_then_normalize". '
            "Otherwise TRL divides by the standard deviation, and the smallest difference in length between correct "
            "answers counts as much as right against wrong. supertok_group normalises accuracy itself."
        )
    functions, weights = trainer.reward_funcs, trainer.reward_weights.tolist()
    group = next((at for at, one in enumerate(functions) if isinstance(one, GroupReward) and one.score is score), None)
    if group is None:
        shared.LOG.warning(
            "supertok: without supertok_group, a long correct answer can get a negative advantage. "
            "Pass both functions of reward_funcs()."
        )
    elif score in functions and (functions.index(score) > group or weights[functions.index(score)] != weights[group]):
        raise ConfigError("Keep supertok before supertok_group in reward_funcs, and give both one reward weight.")
    for name, weight in zip(trainer.reward_func_names, weights, strict=True):
        if weight and any(part in name.lower() for part in _LENGTH_REWARDS):
            shared.LOG.warning(f"supertok: {name} also prices length, and ranks wrong answers by it. Remove it.")


def _rendered(prompts: Sequence[Any], reward: Reward, trainer: Any) -> list[Any]:
    """Each prompt's ids, which settle whether it opens the thinking; its text could be a bare question."""
    variables = getattr(trainer, "chat_template_kwargs", None) or {}
    template = getattr(trainer, "chat_template", None)
    rendered: list[Any] = []
    for at, prompt in enumerate(prompts):
        if at and prompt == prompts[at - 1]:
            rendered.append(rendered[-1])
        elif trainer is None:
            rendered.append(prompt if isinstance(prompt, str) else reward.tokenizer.chat_prompt(prompt))
        elif isinstance(prompt, str):
            rendered.append(reward.tokenizer.encode(prompt))
        else:
            render = trainer.processing_class.apply_chat_template
            text = render(prompt, chat_template=template, add_generation_prompt=True, tokenize=False, **variables)
            rendered.append(reward.tokenizer.encode(text))
    return rendered


def _cut_off(completion_ids: Sequence[Sequence[int]], trainer: Any) -> list[bool]:
    """TRL's own test, but for a completion that a stop string ended early."""
    tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    ends = {*getattr(trainer, "eos_token_ids", ()), tokenizer.eos_token_id, tokenizer.pad_token_id}
    limit = trainer.max_completion_length or 1
    return [len(ids) >= limit and ids[-1] not in ends for ids in completion_ids]


def _verify(verifier: Callable[..., Any], count: int, arguments: dict[str, Any]) -> list[Any]:
    """If it raises, it is asked about each completion alone, so that one cannot take the others with it."""
    results = _ask(verifier, count, arguments)
    if not isinstance(results, Exception):
        return results
    shared.LOG.warning("supertok: the verifier failed on a batch.", exc_info=results)
    by_row = {name: cells for name, cells in arguments.items() if isinstance(cells, list) and len(cells) == count}
    rows = [arguments | {name: [cells[row]] for name, cells in by_row.items()} for row in range(count)]
    alone = [] if is_outage(results) else [_ask(verifier, 1, row) for row in rows]
    if all(isinstance(result, Exception) for result in alone):
        return [shared.UNGRADED] * count
    return [result if isinstance(result, Exception) else result[0] for result in alone]


def _ask(verifier: Callable[..., Any], count: int, arguments: dict[str, Any]) -> list[Any] | Exception:
    try:
        returned = verifier(**arguments)
        results = list(asyncio.run(returned) if inspect.iscoroutine(returned) else returned)
    except Exception as error:
        return error
    if len(results) != count:
        raise ConfigError(f"The verifier gave {len(results)} results for {count} completions. Return one for each.")
    return list(map(shared.verdict_of, results))
