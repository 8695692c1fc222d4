"""One engine and one detector, turning prompts into rollouts. `generate` runs one, or one per GPU."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

import torch

from supertok_rl.config import Config
from supertok_rl.policy.model import context_length, load_model, load_settings
from supertok_rl.sampling.engines import choose_engine, prepare_for_vllm
from supertok_rl.sampling.jobs import Job, as_finished, detector_of, sample_job
from supertok_rl.sampling.loop import Rollout, in_chunks
from supertok_rl.sampling.meter import Meter, counted
from supertok_rl.sampling.request import Chunk, Engine, Request
from supertok_rl.vocab.sources import refuse_quantised
from supertok_rl.vocab.tokenizer import load_tokenizer

# A transformers batch lasts as long as its longest row. Between slices, waiting jobs take the places of finished ones.
_SLICE_TOKENS = 128


class Worker:
    """`start` it inside the event loop that will use it, and then call `sample` for many jobs at once."""

    def __init__(self, model: str, config: Config, count: Callable[[int], None]) -> None:
        """`count` is told of ids as they are sampled."""
        self._model, self._settings, self._count = model, config.generate, count
        self._tokenizer = load_tokenizer(model)
        self._context = context_length(load_settings(model))
        self._detector = detector_of(self._tokenizer, config)
        self._close: Callable[[], None] = lambda: None

    async def start(self) -> None:
        on_vllm = choose_engine(self._settings, torch.cuda.is_available()) == "vllm"
        self._engine = await self._start_vllm() if on_vllm else self._start_transformers()

    async def sample(self, job: Job) -> Rollout:
        return await sample_job(self._engine, job, self._settings, self._context, self._detector)

    async def close(self) -> None:
        self._close()

    async def _start_vllm(self) -> Engine:
        prepare_for_vllm()
        from supertok_rl.sampling.vllm_engine import VllmEngine, engine_arguments

        longest = min(self._context, self._settings.max_prompt_tokens + self._settings.max_tokens)
        arguments = engine_arguments(self._model, self._settings, longest)
        engine = await VllmEngine.start(arguments, len(self._tokenizer), self._tokenizer.eos_ids)
        self._close = engine.close
        return counted(engine.stream, self._count)

    def _start_transformers(self) -> Engine:
        from supertok_rl.sampling.transformers_engine import TransformersEngine

        refuse_quantised(self._model, "only vLLM or a server (--endpoint) samples from such weights")
        engine = TransformersEngine(
            load_model(self._model, self._settings.bf16, spread=True),
            len(self._tokenizer),
            self._tokenizer.eos_ids,
            raw_logprobs=True,
            batch_size=self._settings.batch_size,
            count=self._count,
        )
        # Where the cache cannot be kept, each slice reads the whole response again, so there are as few as can be.
        slice_tokens = self._detector.settings.chunk_tokens if self._detector else self._settings.max_tokens
        if engine.keeps_prefixes:
            slice_tokens = min(slice_tokens, _SLICE_TOKENS)

        def stream(request: Request) -> AsyncGenerator[Chunk, None]:
            def generate(prompt_ids: list[int], max_tokens: int) -> Awaitable[Chunk]:
                return engine.submit(replace(request, prompt_ids=prompt_ids, max_tokens=max_tokens))

            if request.is_probe:
                return engine.probe(request, request.key)
            return in_chunks(generate, slice_tokens)(list(request.prompt_ids), request.max_tokens)

        return stream


def sample_here(
    model: str, jobs: Sequence[Job], config: Config, meter: Meter | None = None
) -> Iterator[tuple[Job, Rollout]]:
    """Each job with its rollout, as it finishes, from one worker in this process."""
    meter = meter or Meter(len(jobs), config.generate.max_tokens)
    return as_finished(Worker(model, config, meter.count), jobs, config.generate.batch_size, meter)
