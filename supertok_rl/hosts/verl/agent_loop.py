"""Early stopping as a verl agent loop."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any
from uuid import uuid4

import orjson
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput, register
from verl.utils.profiler import simple_timer
from verl.utils.rollout_trace import rollout_trace_op

from supertok_rl.hosts.verl.names import AGENT_LOOP, DISCARDED_FIELD, STOP_FIELD, STOPPING_SERVERS, WATCH_ARGUMENT
from supertok_rl.hosts.verl.watching import detector_for
from supertok_rl.sampling.loop import in_chunks, stream_out
from supertok_rl.sampling.request import Chunk


@dataclass(frozen=True)
class _Shared:
    """What all of a worker's rollouts share, since verl builds a new loop for each."""

    recipe: Any  # held, so that its id is not used again
    settings: str  # ours, as JSON for the server
    context: int


_SHARED: dict[int, _Shared] = {}


def _shared(recipe: Any) -> _Shared:
    if id(recipe) not in _SHARED:
        from supertok_rl.hosts.verl.settings import our_settings, rollout_context

        as_json = orjson.dumps(asdict(our_settings(recipe))).decode()
        _SHARED[id(recipe)] = _Shared(recipe, as_json, rollout_context(recipe))
    return _SHARED[id(recipe)]


@register(AGENT_LOOP)
class EarlyStopLoop(AgentLoopBase):
    """One turn. When the detector fires, the thinking is closed with ids that get no gradient.

    Our servers stop the request as it runs, and this loop finds the same stop again in what comes back. Any other
    server samples to the end, and the response is cut back here.
    """

    @rollout_trace_op
    async def run(self, sampling_params: dict[str, Any], priority: int = 0, **row: Any) -> AgentLoopOutput:
        shared = _shared(self.config)
        detector, engine = detector_for(self.tokenizer, shared.settings), self.rollout_config.name
        messages = list(row["raw_prompt"])
        media = await self.process_multi_modal_info(messages)
        if media:
            raise ValueError(f"{AGENT_LOOP} reads text only. Give rows with images, video or audio another agent_name.")
        prompt_ids = await self.ct_build_initial_tokens(messages)
        budget = min(self.rollout_config.response_length, shared.context - len(prompt_ids))
        request_id = uuid4().hex  # the same for every request, which keeps them on the server that has their prefix
        outputs: list[Any] = []

        async def generate(ids: list[int], max_tokens: int, watched: bool = False) -> Chunk:
            params = sampling_params | {"max_tokens": max_tokens}
            if engine == "vllm" and self.rollout_config.full_determinism:
                # verl would give every rollout of a problem the same seed.
                params["seed"] = self.rollout_config.seed + (int(row.get("session_id", 0)) << 32)
            if engine in STOPPING_SERVERS and watched:
                watch = {"prompt_length": len(prompt_ids), "budget": budget, "settings": shared.settings}
                params["extra_args"] = {WATCH_ARGUMENT: watch}
            output = await self.server_manager.generate(
                request_id=request_id, prompt_ids=ids, sampling_params=params, priority=int(priority)
            )
            outputs.append(output)
            return Chunk(output.token_ids, output.log_probs or None)

        thinking = in_chunks(partial(generate, watched=True), budget, detector.tokenizer.eos_ids)
        answer = in_chunks(generate, budget, detector.tokenizer.eos_ids)
        metrics: dict[str, Any] = {}
        with simple_timer("generate_sequences", metrics):
            rollout = await stream_out(thinking, prompt_ids, budget, detector, answer=answer)
        if not rollout.ids:
            raise RuntimeError(f"The rollout server gave no tokens for a prompt of {len(prompt_ids):,}.")
        if preempted := [output.num_preempted for output in outputs if output.num_preempted is not None]:
            metrics["num_preempted"] = sum(preempted)
        stop = {
            "reason": rollout.stop.reason if rollout.stop else None,
            "stopped": rollout.stopped,
            "finished": rollout.finished,
            "forced_tokens": rollout.mask.count(0),
            "discarded_tokens": rollout.discarded + outputs[0].extra_fields.pop(DISCARDED_FIELD, 0),
        }
        return AgentLoopOutput(
            prompt_ids=prompt_ids,
            response_ids=rollout.ids,
            response_mask=rollout.mask,
            response_logprobs=rollout.logprobs,
            num_turns=2,
            metrics=metrics,
            extra_fields=_merged_fields(outputs) | {STOP_FIELD: stop, "turn_scores": [], "tool_rewards": []},
        )


def _merged_fields(outputs: list[Any]) -> dict[str, Any]:
    """Under an asynchronous trainer, the weights may change between one request and the next."""
    first, last = outputs[0].extra_fields, outputs[-1].extra_fields
    return first | {key: last.get(key) for key in ("global_steps", "max_global_steps")}
