"""verl's vLLM server, with the stopping loop beside the engine.

verl's client returns a response only once it is whole, so an agent loop cannot stop one that is running. This server
runs the loop itself for the requests that ask for it, and serves all others as verl's own does.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from functools import partial
from typing import Any

import ray
from verl.workers.rollout.replica import TokenOutput
from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer, vLLMReplica

from supertok_rl.hosts.verl.names import DISCARDED_FIELD, WATCH_ARGUMENT
from supertok_rl.hosts.verl.watching import detector_for
from supertok_rl.sampling.loop import stream_out
from supertok_rl.sampling.request import Chunk
from supertok_rl.sampling.vllm_stream import ANSWER_PRIORITY, SCHEDULING_POLICY, Listener, stream_of


class StoppingServer(vLLMHttpServer):
    async def run_server(self, args: Any) -> None:
        args.scheduling_policy = SCHEDULING_POLICY
        await super().run_server(args)
        self.listen_to_engine()

    def listen_to_engine(self) -> None:
        """Our requests go through verl's `generate`, for its LoRA, seeds and pauses, and that shows only their end."""
        self._listeners: dict[str, Listener] = {}
        self.engine.generate = partial(self._overhear, self.engine.generate)

    async def _overhear(self, generate: Callable[..., Any], *arguments: Any, **options: Any) -> AsyncIterator[Any]:
        listen = self._listeners.pop(options.get("request_id", ""), None)
        async for output in generate(*arguments, **options):
            if listen is not None:
                listen(output)
            yield output

    async def generate(
        self, prompt_ids: list[int], sampling_params: dict[str, Any], request_id: str, **options: Any
    ) -> TokenOutput:
        stock = super().generate
        if not (watch := (sampling_params.get("extra_args") or {}).get(WATCH_ARGUMENT)):
            return await stock(prompt_ids, sampling_params, request_id, **options)
        # After a weight update has cut a response short, verl's client sends it back as part of the prompt.
        prompt, written = prompt_ids[: watch["prompt_length"]], prompt_ids[watch["prompt_length"] :]
        others = {name: value for name, value in sampling_params["extra_args"].items() if name != WATCH_ARGUMENT}
        answer_id = f"{request_id}-answer"
        outputs: dict[str, TokenOutput] = {}

        async def request(name: str, priority: int, ids: list[int], max_tokens: int, listen: Listener) -> None:
            params: dict[str, Any] = sampling_params | {"max_tokens": max_tokens, "extra_args": others or None}
            if params.get("seed") is not None:  # or an answer would get its thinking's noise
                params["seed"] += len(ids)
            self._listeners[name] = listen
            try:
                outputs[name] = await stock(ids, params, name, **options | {"priority": priority})
            finally:
                self._listeners.pop(name, None)

        async def thinking(_prompt: list[int], max_tokens: int) -> AsyncGenerator[Chunk, None]:
            yield Chunk(written, [0.0] * len(written))
            asked = partial(request, request_id, options.get("priority", 0), prompt_ids, max_tokens - len(written))
            async with aclosing(stream_of(asked)) as chunks:
                async for chunk in chunks:
                    yield chunk

        def answer(ids: list[int], max_tokens: int) -> AsyncGenerator[Chunk, None]:
            return stream_of(partial(request, answer_id, ANSWER_PRIORITY, ids, max_tokens))

        version, detector = self.global_steps, detector_for(self.model_config.tokenizer, watch["settings"])
        rollout = await stream_out(thinking, prompt, watch["budget"], detector, answer=answer)
        # Where the answer needed no request, the response is complete as it stands.
        last = outputs.get(answer_id if rollout.stopped else request_id)
        last = last or TokenOutput(token_ids=[], stop_reason="completed")
        return TokenOutput(
            token_ids=rollout.ids[len(written) :],
            log_probs=None if rollout.logprobs is None else rollout.logprobs[len(written) :],
            stop_reason=last.stop_reason,
            num_preempted=last.num_preempted,
            extra_fields={"global_steps": version} | last.extra_fields | {DISCARDED_FIELD: rollout.discarded},
        )


class StoppingReplica(vLLMReplica):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.server_class = ray.remote(StoppingServer)
