"""One engine and one detector, turning prompts into rollouts. `generate` runs one, or one per GPU."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice

import torch

from supertok_rl.config import Config
from supertok_rl.errors import ConfigError, require_extra
from supertok_rl.policy.model import context_length, load_model, load_settings
from supertok_rl.sampling.loop import Rollout, roll_out
from supertok_rl.sampling.request import Chunk, Request
from supertok_rl.sampling.transformers_engine import TransformersEngine
from supertok_rl.vocab.tokenizer import load_tokenizer

_SLICE_TOKENS = 128


@dataclass(frozen=True, slots=True)
class Job:
    seed: int  # also its name: no two jobs of a run share one
    prompt_ids: Sequence[int]


def choose_engine(config: Config) -> str:
    engine = config.generate.engine
    if engine == "auto":
        engine = "vllm" if torch.cuda.is_available() and find_spec("vllm") else "transformers"
    if engine == "vllm":
        require_extra("gpu")
        if not torch.cuda.is_available():
            raise ConfigError("generate.engine is vllm, but no GPU is visible. Use --set generate.engine=transformers.")
    elif config.generate.tensor_parallel > 1:
        raise ConfigError("generate.tensor_parallel needs vLLM and GPUs; the transformers engine uses one device.")
    return engine


class Worker:
    """Call `sample` for many jobs at once. The model is loaded by the first call, inside the caller's event loop."""

    def __init__(self, model: str, config: Config) -> None:
        self._model, self._config, self._settings = model, config, config.generate
        self._tokenizer = load_tokenizer(model)
        self._context = context_length(load_settings(model))
        self._detector = None
        if self._settings.early_stop:
            from supertok_rl.stopping.detector import Detector

            self._detector = Detector(self._tokenizer, config)
        self._in_flight = asyncio.Semaphore(self._settings.batch_size)
        self._starting: asyncio.Task[Callable[[Request], Awaitable[Chunk]]] | None = None
        self.close: Callable[[], None] = lambda: None

    async def sample(self, job: Job) -> Rollout:
        self._starting = self._starting or asyncio.create_task(self._start())
        submit, settings = await self._starting, self._settings

        async def generate(prompt_ids: list[int], max_tokens: int) -> Chunk:
            sampling = settings.temperature, settings.top_p, settings.top_k
            return await submit(Request(prompt_ids, max_tokens, *sampling, seed=job.seed, key=str(job.seed)))

        budget = min(settings.max_tokens, self._context - len(job.prompt_ids))
        async with self._in_flight:
            return await roll_out(generate, job.prompt_ids, budget, self._detector)

    async def _start(self) -> Callable[[Request], Awaitable[Chunk]]:
        if choose_engine(self._config) == "transformers":
            return self._start_transformers()
        from supertok_rl.sampling.vllm_engine import VllmEngine, engine_arguments

        longest = min(self._context, self._settings.max_prompt_tokens + self._settings.max_tokens)
        arguments = engine_arguments(self._model, self._settings, longest)
        engine = await VllmEngine.start(arguments, len(self._tokenizer), self._tokenizer.eos_ids)
        self.close = engine.close
        return engine.submit

    def _start_transformers(self) -> Callable[[Request], Awaitable[Chunk]]:
        engine = TransformersEngine(
            load_model(self._model, self._settings.bf16, spread=True),
            len(self._tokenizer),
            self._tokenizer.eos_ids,
            raw_logprobs=True,
            batch_size=self._settings.batch_size,
        )
        if not engine.keeps_prefixes:
            return engine.submit

        def submit_slice(request: Request) -> Awaitable[Chunk]:
            # A batch lasts as long as its longest row. Between slices, waiting jobs take the places of finished ones.
            return engine.submit(replace(request, max_tokens=min(request.max_tokens, _SLICE_TOKENS)))

        return submit_slice


def sample_here(model: str, jobs: Sequence[Job], config: Config) -> Iterator[tuple[Job, Rollout]]:
    """Each job with its rollout, as it finishes, from one worker in this process."""
    worker, waiting = Worker(model, config), iter(jobs)
    running: dict[asyncio.Task[Rollout], Job] = {}
    loop = asyncio.new_event_loop()
    try:
        while True:
            for job in islice(waiting, config.generate.batch_size - len(running)):
                running[loop.create_task(worker.sample(job))] = job
            if not running:
                return
            done, _ = loop.run_until_complete(asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))
            for task in done:
                yield running.pop(task), task.result()
    finally:
        loop.run_until_complete(_cancel(running))
        worker.close()
        loop.close()


async def _cancel(tasks: Collection[asyncio.Task[Rollout]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
