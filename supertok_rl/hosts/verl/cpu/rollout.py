"""A rollout engine for verl on our transformers sampler: one server beside each training process."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import ray
import torch
from verl.workers.rollout.base import BaseRollout
from verl.workers.rollout.replica import RolloutReplica, RolloutReplicaRegistry, TokenOutput

from supertok_rl.hosts.verl.internals import register_weight_sender, serve_from
from supertok_rl.hosts.verl.names import CPU
from supertok_rl.sampling.request import Chunk, Request

# Requests trickle in through verl's load balancer. A batch starts once none has come for this long.
_QUIET_SECONDS = 0.1


def server_name(rank: int) -> str:
    return f"{CPU}_server_{rank}"


class Server:
    """Tokens in, tokens out."""

    def __init__(self, rollout: Any, model_config: Any) -> None:
        from verl.utils.config import omega_conf_to_dataclass

        from supertok_rl.policy.model import model_class
        from supertok_rl.sampling.transformers_engine import TransformersEngine
        from supertok_rl.vocab.tokenizer import load_tokenizer

        source = omega_conf_to_dataclass(model_config)
        tokenizer = load_tokenizer(source.tokenizer)
        # Random weights until verl sends the real ones, so that a broken transfer cannot pass unseen.
        model = model_class(source.hf_config).from_config(
            source.hf_config, dtype=torch.float32, trust_remote_code=source.trust_remote_code
        )
        self._rollout = rollout
        self._engine = TransformersEngine(model.eval(), len(tokenizer), () if rollout.ignore_eos else tokenizer.eos_ids)
        self._version: int | None = None
        self._times_asked: Counter[bytes] = Counter()
        self._admitting = asyncio.Event()
        self._admitting.set()

    async def load(self, weights: dict[str, Any], version: int | None) -> None:
        self._engine.model.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        self._engine.forget()
        self._version = version
        self._times_asked.clear()

    async def generate(
        self, request_id: str, prompt_ids: list[int], sampling_params: dict[str, Any], **_media: Any
    ) -> TokenOutput:
        await self._admitting.wait()
        version = self._version
        chunk = await self._engine.submit(self._request(prompt_ids, sampling_params), wait=_QUIET_SECONDS)
        return _output(chunk, sampling_params, version)

    async def generate_many(self, asked: list[tuple[list[int], dict[str, Any]]]) -> list[TokenOutput]:
        chunks = self._engine.generate([self._request(*one) for one in asked])
        return [_output(chunk, params, self._version) for chunk, (_, params) in zip(chunks, asked, strict=True)]

    def _request(self, prompt_ids: list[int], params: dict[str, Any]) -> Request:
        sampling = {key: params[key] for key in ("temperature", "top_p", "top_k")}
        max_tokens = params.get("max_tokens", self._rollout.response_length)
        return Request(prompt_ids, max_tokens, seed=self._seed(prompt_ids), key=params.get("cache_key"), **sampling)

    def _seed(self, prompt_ids: list[int]) -> int:
        """A group's set of responses then depends on the seed and the step, and not on the order of arrival."""
        prompt = blake2b(repr((self._rollout.seed, self._version, prompt_ids)).encode(), digest_size=7).digest()
        self._times_asked[prompt] += 1
        return int.from_bytes(blake2b(b"%d" % self._times_asked[prompt], key=prompt, digest_size=7).digest(), "big")

    async def abort_all_requests(self, reject_request: bool = False) -> None:
        """A batch is sampled in one go, so there is nothing to cut short; later requests wait for the new weights."""
        self._admitting.clear()

    async def resume_generation(self) -> None:
        self._admitting.set()

    async def wake_up(self, **_options: Any) -> None:
        """The server shares no scarce memory with training, so it neither sleeps nor wakes."""

    sleep = start_profile = stop_profile = wake_up


def _output(chunk: Chunk, params: dict[str, Any], version: int | None) -> TokenOutput:
    logprobs = chunk.logprobs if params.get("logprobs") else None
    return TokenOutput(
        token_ids=chunk.ids, log_probs=logprobs, stop_reason="completed", extra_fields={"global_steps": version}
    )


class Replica(RolloutReplica):
    async def launch_servers(self) -> None:
        name = server_name(self.replica_rank)
        actor = ray.remote(Server).options(name=name, num_cpus=0, max_concurrency=self.max_concurrency)
        serve_from(self, actor.remote(self.config, self.model_config), name)


class WeightSender(BaseRollout):
    async def update_weights(
        self, weights: Iterable[tuple[str, torch.Tensor]], global_steps: int | None = None, **_options: Any
    ) -> None:
        server = ray.get_actor(server_name(torch.distributed.get_rank()))
        await server.load.remote({name: tensor.detach().float().numpy() for name, tensor in weights}, global_steps)

    async def release(self, tags: Iterable[str] = ()) -> None:
        """The server keeps its memory."""

    resume = release


RolloutReplicaRegistry.register(CPU, lambda: Replica)
register_weight_sender(CPU, WeightSender)
