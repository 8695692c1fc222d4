"""Runs a step's rollouts in the trainer's process, as one batch.

verl's agent workers make some ten remote calls for each rollout, which on a CPU cost several times what a small model
does. This manager runs the same agent loops and the same reward worker, with one call to the rollout server and one
write to the queue. The demo's recipe names it; nothing else uses it.
"""

import asyncio
from collections.abc import Mapping
from typing import Any

import numpy as np
import ray
import torch
import transfer_queue as tq
from omegaconf import DictConfig
from tensordict import TensorDict
from verl import DataProto
from verl.experimental.agent_loop.agent_loop import DictConfigWrap
from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
from verl.utils import tensordict_utils
from verl.utils.config import omega_conf_to_dataclass
from verl.utils.dataset.rl_dataset import get_dataset_class

from supertok_rl.errors import ConfigError
from supertok_rl.hosts.verl.agent_loop import EarlyStopLoop
from supertok_rl.hosts.verl.cpu.rollout import server_name
from supertok_rl.hosts.verl.names import AGENT_LOOP, CPU, STOCK_AGENT_LOOP


class _LockstepClient:
    """Stands in for verl's client of the rollout servers. It asks once every unfinished rollout is waiting."""

    def __init__(self) -> None:
        self.unfinished = 0
        self._server = ray.get_actor(server_name(0))
        self._waiting: list[tuple[tuple[list[int], dict[str, Any]], asyncio.Future[Any]]] = []

    async def generate(self, *, prompt_ids: list[int], sampling_params: dict[str, Any], **_unused: Any) -> Any:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(((prompt_ids, sampling_params), answer))
        await self._ask_if_all_wait()
        return await answer

    async def finish_one(self) -> None:
        self.unfinished -= 1
        await self._ask_if_all_wait()

    async def _ask_if_all_wait(self) -> None:
        if self._waiting and len(self._waiting) == self.unfinished:
            waiting, self._waiting = self._waiting, []
            outputs = await self._server.generate_many.remote([request for request, _ in waiting])
            for (_, answer), output in zip(waiting, outputs, strict=True):
                answer.set_result(output)


class BatchedRollouts:
    """An `agent_loop_manager_class` for one training process, a synchronous trainer and single-turn text."""

    @classmethod
    def create(cls, config: DictConfig, **_remote_parts: Any) -> "BatchedRollouts":
        trainer, rollout = config.trainer, config.actor_rollout_ref.rollout
        is_one_process = trainer.nnodes * trainer.n_gpus_per_node == 1 and trainer.v1.trainer_mode == "sync"
        if rollout.name != CPU or not is_one_process or config.reward.reward_model.enable:
            raise ConfigError(
                f"{cls.__name__} needs one synchronous trainer on the CPU's own sampler, and no reward model. "
                "Set actor_rollout_ref.rollout.agent.agent_loop_manager_class=null."
            )
        return cls(config)

    def __init__(self, config: DictConfig) -> None:
        self._rollout, self._client = config.actor_rollout_ref.rollout, _LockstepClient()
        self._event_loop = asyncio.new_event_loop()
        self._event_loop.run_until_complete(self._build(config))

    async def _build(self, config: DictConfig) -> None:
        """Inside the event loop, which verl's parts take hold of as they are built."""
        model = omega_conf_to_dataclass(config.actor_rollout_ref.model)
        if model.custom_chat_template is not None:
            model.tokenizer.chat_template = model.custom_chat_template
        parts = (model.tokenizer, model.processor, get_dataset_class(config.data), DictConfigWrap(config.data))
        self._loops = {
            name: loop(DictConfigWrap(config), self._client, *parts, hf_model_type=model.hf_config.model_type)
            for name, loop in ((STOCK_AGENT_LOOP, SingleTurnAgentLoop), (AGENT_LOOP, EarlyStopLoop))
        }
        self._reward_worker = RewardLoopWorker(config)

    def generate_sequences(self, prompts: TensorDict) -> None:
        validating = bool(tensordict_utils.get_non_tensor_data(prompts, "validate", False))
        step = tensordict_utils.get_non_tensor_data(prompts, "global_steps", None)
        sampling = self._rollout.val_kwargs if validating else self._rollout
        params = {key: sampling[key] for key in ("temperature", "top_p", "top_k")}
        params["logprobs"] = self._rollout.calculate_log_probs
        wanted = {"uid", "raw_prompt", "data_source", "reward_model", "extra_info", "agent_name"}
        columns = {key: tensordict_utils.get(prompts, key) for key in wanted & set(prompts.keys())}
        problems = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
        samples = [(f"{problem['uid']}_{number}_0", problem) for problem in problems for number in range(sampling.n)]

        async def roll_out_all() -> list[dict[str, Any]]:
            self._client.unfinished = len(samples)
            return await asyncio.gather(*(self._roll_out(problem, params) for _, problem in samples))

        rows = self._event_loop.run_until_complete(roll_out_all())
        partition = "val" if validating else "train"
        fields = tensordict_utils.get_tensordict({key: _column([row[key] for row in rows]) for key in rows[0]})
        tags = [_tag(row, step) for row in rows]
        tq.kv_batch_put(keys=[key for key, _ in samples], partition_id=partition, fields=fields, tags=tags)
        tq.kv_batch_put(keys=columns["uid"], partition_id=partition, tags=[{"status": "finished"} for _ in problems])

    async def _roll_out(self, problem: dict[str, Any], params: dict[str, Any]) -> dict[str, Any]:
        agent = problem.get("agent_name", self._rollout.agent.default_agent_loop)
        output = await self._loops[agent].run(params, **problem)
        await self._client.finish_one()

        prompt, response = torch.tensor(output.prompt_ids), torch.tensor(output.response_ids)
        ids = torch.cat([prompt, response])
        tensors = {"prompts": prompt[None], "responses": response[None], "attention_mask": torch.ones_like(ids)[None]}
        described = problem | {"tool_extra_fields": output.extra_fields, "__num_turns__": output.num_turns}
        result = await self._reward_worker.compute_score(
            DataProto(TensorDict(tensors, batch_size=1), {key: np.array([value]) for key, value in described.items()})
        )
        output.reward_score = result["reward_score"]
        output.extra_fields["reward_extra_info"] = result["reward_extra_info"]
        row = {key: value for key, value in output.as_dict().items() if torch.is_tensor(value)}
        row |= {"input_ids": ids, "position_ids": torch.arange(len(ids)), "loss_mask": row["response_mask"]}
        row |= {"num_turns": output.num_turns, "extra_fields": output.extra_fields}
        return row | {key: problem[key] for key in ("uid", "data_source", "reward_model")}


def _column(values: list[Any]) -> Any:
    if torch.is_tensor(values[0]):
        return torch.nested.as_nested_tensor(values, layout=torch.jagged)
    return torch.tensor(values) if isinstance(values[0], int) else values


def _tag(row: Mapping[str, Any], step: int) -> dict[str, Any]:
    """What verl's replay buffer and trainer read about a rollout without fetching it."""
    lengths = {
        "prompt_len": len(row["prompts"]),
        "response_len": len(row["responses"]),
        "seq_len": len(row["input_ids"]),
    }
    version = row["extra_fields"]["global_steps"]
    return lengths | {
        "status": "success",
        "global_steps": step,
        "min_global_steps": version,
        "max_global_steps": version,
    }
