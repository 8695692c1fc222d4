"""Early stopping as a verl agent loop."""

from typing import TYPE_CHECKING, Any
from uuid import uuid4

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput, register
from verl.utils.profiler import simple_timer
from verl.utils.rollout_trace import rollout_trace_op

from supertok_rl.hosts.verl.names import AGENT_LOOP, CPU, STOP_FIELD
from supertok_rl.sampling.loop import roll_out
from supertok_rl.sampling.request import Chunk

if TYPE_CHECKING:
    from supertok_rl.stopping.detector import Detector

_DETECTORS: dict[int, tuple[Any, "Detector"]] = {}


def _detector(recipe: Any, tokenizer: Any) -> "Detector":
    """One for all of a worker's rollouts, since verl builds a new loop for each."""
    if id(recipe) not in _DETECTORS:
        from supertok_rl.hosts.verl.settings import our_settings
        from supertok_rl.stopping.detector import Detector

        _DETECTORS[id(recipe)] = recipe, Detector(tokenizer, our_settings(recipe))  # held, so its id is not reused
    return _DETECTORS[id(recipe)][1]


@register(AGENT_LOOP)
class EarlyStopLoop(AgentLoopBase):
    """One turn, generated in chunks. When the detector fires, the thinking is closed with ids that get no gradient."""

    @rollout_trace_op
    async def run(self, sampling_params: dict[str, Any], priority: int = 0, **row: Any) -> AgentLoopOutput:
        detector = _detector(self.config, self.tokenizer)
        messages = list(row["raw_prompt"])
        media = await self.process_multi_modal_info(messages)
        if media:
            raise ValueError(f"{AGENT_LOOP} reads text only. Give rows with images, video or audio another agent_name.")
        prompt_ids = await self.ct_build_initial_tokens(messages)
        request_id = uuid4().hex  # the same for every chunk, which keeps them on the server that has their prefix
        outputs: list[Any] = []

        async def generate(ids: list[int], max_tokens: int) -> Chunk:
            params = sampling_params | {"max_tokens": max_tokens}
            if self.rollout_config.name == CPU:
                params["cache_key"] = request_id
            elif self.rollout_config.name == "vllm" and self.rollout_config.full_determinism:
                # verl would give each chunk the same seed, and so the same random draws.
                params["seed"] = self.rollout_config.seed + len(ids) + (int(row.get("session_id", 0)) << 32)
            output = await self.server_manager.generate(
                request_id=request_id, prompt_ids=ids, sampling_params=params, priority=int(priority)
            )
            outputs.append(output)
            return Chunk(output.token_ids, output.log_probs or None)

        metrics: dict[str, Any] = {}
        with simple_timer("generate_sequences", metrics):
            budget, eos_ids = self.rollout_config.response_length, detector.tokenizer.eos_ids
            rollout = await roll_out(generate, prompt_ids, budget, detector, eos_ids=eos_ids)
        if preempted := [output.num_preempted for output in outputs if output.num_preempted is not None]:
            metrics["num_preempted"] = sum(preempted)
        stop = {
            "reason": rollout.stop.reason if rollout.stop else None,
            "stopped": rollout.stopped,
            "finished": rollout.finished,
            "forced_tokens": rollout.mask.count(0),
            "discarded_tokens": rollout.discarded,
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
    """Under an asynchronous trainer, the weights may change between one chunk and the next."""
    first, last = outputs[0].extra_fields, outputs[-1].extra_fields
    return first | {key: last.get(key) for key in ("global_steps", "max_global_steps")}
