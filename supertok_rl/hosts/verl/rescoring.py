"""Runs the reward manager in the trainer, which alone knows which tokens were a tool's."""

import asyncio
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from omegaconf import DictConfig
from verl import DataProto
from verl.trainer.ppo.reward import load_reward_manager
from verl.utils import hf_tokenizer

from supertok_rl.hosts.verl.reward_manager import MASK_FIELD
from supertok_rl.hosts.verl.settings import tokenizer_path
from supertok_rl.reward.score import Score

_FAULTS = ("grader_error", "grader_timeout", "bad_gold", "bad_answer")


@dataclass(frozen=True, slots=True)
class Rescoring:
    prompt: torch.Tensor
    response: torch.Tensor
    told: dict[str, Any]  # what verl's agent loop gives a manager beside the ids, with the mask added
    earlier: Score


class Rescorer:
    def __init__(self, recipe: DictConfig) -> None:
        self._recipe = recipe
        self.columns = recipe.data.reward_fn_key, "reward_model", "extra_info"

    def __call__(self, rollouts: list[Rescoring]) -> list[Score]:
        async def score_all() -> list[Score]:
            return await asyncio.gather(*map(self._score, rollouts))

        return self._loop.run_until_complete(score_all())

    async def _score(self, rollout: Rescoring) -> Score:
        # A reward model is out of the trainer's reach, so its verdict stands, as does one that needed no gold answer.
        if self._recipe.reward.reward_model.enable or "reward_model" not in rollout.told:
            return self._charged_again(rollout)
        present = torch.ones(1, len(rollout.prompt) + len(rollout.response), dtype=torch.int64)
        tensors = {"prompts": rollout.prompt[None], "responses": rollout.response[None], "attention_mask": present}
        columns = {name: np.array([value], dtype=object) for name, value in rollout.told.items()}
        result = await self._manager.run_single(DataProto.from_dict(tensors, columns))
        return Score.from_dict(result["reward_extra_info"])

    def _charged_again(self, rollout: Rescoring) -> Score:
        earlier, mask = rollout.earlier, rollout.told["tool_extra_fields"][MASK_FIELD]
        score = self._manager.reward(
            rollout.response,
            correct=earlier.acc > 0,
            prompt=rollout.prompt,
            truncated=bool(earlier.truncated),
            mask=mask,
        )
        return replace(score, **{name: getattr(earlier, name) for name in _FAULTS})

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        """One for the run, since a manager keeps the loop that it was built in."""
        return asyncio.new_event_loop()

    @cached_property
    def _manager(self) -> Any:
        return load_reward_manager(self._recipe, hf_tokenizer(tokenizer_path(self._recipe)))
