"""Sampling on vLLM's asynchronous engine. Its prefix cache carries a rollout from one chunk to the next."""

import os
from collections.abc import Collection
from typing import Any
from uuid import uuid4

import numpy as np
from vllm import AsyncEngineArgs, RequestOutput, SamplingParams
from vllm.sampling_params import RequestOutputKind

from supertok_rl.config.stopping import GenerateConfig
from supertok_rl.errors import SupertokError
from supertok_rl.sampling.request import Chunk, Request


class VllmEngine:
    """Create it inside the event loop that will use it."""

    def __init__(self, engine: Any, eos_ids: Collection[int]) -> None:
        self._engine, self._eos_ids = engine, eos_ids

    @classmethod
    async def start(cls, arguments: AsyncEngineArgs, vocab_size: int, eos_ids: Collection[int]) -> "VllmEngine":
        os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
        # This process has asked CUDA about its devices, which a forked worker would not survive.
        os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
        from vllm.v1.engine.async_llm import AsyncLLM

        engine = AsyncLLM.from_engine_args(arguments)
        await engine.collective_rpc(PaddingRowBan.ban_ids_from.__name__, args=(vocab_size,))
        return cls(engine, eos_ids)

    async def submit(self, request: Request) -> Chunk:
        prompt, params = {"prompt_token_ids": list(request.prompt_ids)}, sampling_params(request, self._eos_ids)
        outputs = [output async for output in self._engine.generate(prompt, params, uuid4().hex)]
        return as_chunk(outputs[-1])

    def close(self) -> None:
        self._engine.shutdown()


class PaddingRowBan:
    """Mixed into vLLM's workers. Rows past the tokenizer spell nothing, yet an extended model may favour them."""

    def ban_ids_from(self: Any, vocab_size: int) -> None:
        model = self.get_model()
        all_logits = model.compute_logits

        def known_logits(*arguments: Any, **options: Any) -> Any:
            logits = all_logits(*arguments, **options)
            if logits is not None:  # some ranks hold none
                logits[..., vocab_size:] = -np.inf
            return logits

        model.compute_logits = known_logits


def engine_arguments(model: str, settings: GenerateConfig, longest_sequence: int) -> AsyncEngineArgs:
    return AsyncEngineArgs(
        model=model,
        dtype={None: "auto", True: "bfloat16", False: "float32"}[settings.bf16],
        tensor_parallel_size=settings.tensor_parallel,
        gpu_memory_utilization=settings.gpu_memory,
        max_model_len=longest_sequence,
        max_num_seqs=settings.batch_size,
        enable_prefix_caching=True,
        logprobs_mode="raw_logprobs",
        # The model's generation_config.json may hold a max_new_tokens, or sampling defaults of its own.
        generation_config="vllm",
        worker_extension_cls=f"{__name__}.{PaddingRowBan.__name__}",
        disable_log_stats=True,
    )


def sampling_params(request: Request, eos_ids: Collection[int]) -> SamplingParams:
    # vLLM restarts its generator with each request, so one seed would give every chunk the same noise.
    chunk_seed = None if request.seed is None else np.random.SeedSequence([request.seed, len(request.prompt_ids)])
    return SamplingParams(
        max_tokens=request.max_tokens,
        temperature=request.temperature,
        top_p=request.top_p,
        top_k=max(request.top_k, 0),
        seed=chunk_seed and int(chunk_seed.generate_state(1)[0]),
        stop_token_ids=sorted(eos_ids),
        logprobs=0,
        detokenize=False,
        output_kind=RequestOutputKind.FINAL_ONLY,
    )


def as_chunk(output: RequestOutput) -> Chunk:
    [completion] = output.outputs
    if completion.finish_reason not in ("stop", "length"):
        raise SupertokError(f"vLLM ended a request with {completion.finish_reason!r}. Run again to resume.")
    ids = list(completion.token_ids)
    logprobs = [candidates[token].logprob for token, candidates in zip(ids, completion.logprobs, strict=True)]
    return Chunk(ids, logprobs, finished=completion.finish_reason == "stop")
