"""One engine and one detector, turning prompts into rollouts. `generate` runs one, or one per GPU."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import torch

from supertok_rl.config import Config
from supertok_rl.policy.model import context_length, load_model, load_settings
from supertok_rl.progress import timed
from supertok_rl.sampling.engines import choose_engine, prepare_for_vllm
from supertok_rl.sampling.loop import Rollout, in_chunks, stream_out
from supertok_rl.sampling.request import Chunk, Request
from supertok_rl.vocab.tokenizer import load_tokenizer

# A transformers batch lasts as long as its longest row. Between slices, waiting jobs take the places of finished ones.
_SLICE_TOKENS = 128

Engine = Callable[[Request], AsyncGenerator[Chunk, None]]


@dataclass(frozen=True, slots=True)
class Job:
    seed: int  # also its name: no two jobs of a run share one
    prompt_ids: Sequence[int]


class Worker:
    """`start` it inside the event loop that will use it, and then call `sample` for many jobs at once."""

    def __init__(self, model: str, config: Config) -> None:
        self._model, self._settings = model, config.generate
        self._tokenizer = load_tokenizer(model)
        self._context = context_length(load_settings(model))
        self._detector = None
        if self._settings.early_stop:
            from supertok_rl.stopping.detector import Detector

            self._detector = Detector(self._tokenizer, config)
        self.close: Callable[[], None] = lambda: None

    async def start(self) -> None:
        on_vllm = choose_engine(self._settings, torch.cuda.is_available()) == "vllm"
        self._engine = await self._start_vllm() if on_vllm else self._start_transformers()

    async def sample(self, job: Job) -> Rollout:
        settings = self._settings
        sampling = settings.temperature, settings.top_p, settings.top_k

        def stream(prompt_ids: list[int], max_tokens: int, follows_stop: bool = False) -> AsyncGenerator[Chunk, None]:
            return self._engine(Request(prompt_ids, max_tokens, *sampling, job.seed, str(job.seed), follows_stop))

        budget = min(settings.max_tokens, self._context - len(job.prompt_ids))
        answer = partial(stream, follows_stop=True)
        return await stream_out(stream, job.prompt_ids, budget, self._detector, answer=answer)

    async def _start_vllm(self) -> Engine:
        prepare_for_vllm()
        from supertok_rl.sampling.vllm_engine import VllmEngine, engine_arguments

        longest = min(self._context, self._settings.max_prompt_tokens + self._settings.max_tokens)
        arguments = engine_arguments(self._model, self._settings, longest)
        engine = await VllmEngine.start(arguments, len(self._tokenizer), self._tokenizer.eos_ids)
        self.close = engine.close
        return engine.stream

    def _start_transformers(self) -> Engine:
        from supertok_rl.sampling.transformers_engine import TransformersEngine

        engine = TransformersEngine(
            load_model(self._model, self._settings.bf16, spread=True),
            len(self._tokenizer),
            self._tokenizer.eos_ids,
            raw_logprobs=True,
            batch_size=self._settings.batch_size,
        )
        # Where the cache cannot be kept, each slice reads the whole response again, so there are as few as can be.
        slice_tokens = self._detector.settings.chunk_tokens if self._detector else self._settings.max_tokens
        if engine.keeps_prefixes:
            slice_tokens = min(slice_tokens, _SLICE_TOKENS)

        def stream(request: Request) -> AsyncGenerator[Chunk, None]:
            def generate(prompt_ids: list[int], max_tokens: int) -> Awaitable[Chunk]:
                return engine.submit(replace(request, prompt_ids=prompt_ids, max_tokens=max_tokens))

            return in_chunks(generate, slice_tokens)(list(request.prompt_ids), request.max_tokens)

        return stream


def sample_here(model: str, jobs: Sequence[Job], config: Config) -> Iterator[tuple[Job, Rollout]]:
    """Each job with its rollout, as it finishes, from one worker in this process."""
    if not jobs:
        return
    worker, waiting = Worker(model, config), iter(jobs)
    running: dict[asyncio.Task[Rollout], Job] = {}
    loop = asyncio.new_event_loop()
    try:
        loop.run_until_complete(worker.start())
        with timed("sampling"):
            while True:
                for job in islice(waiting, config.generate.batch_size - len(running)):
                    running[loop.create_task(worker.sample(job))] = job
                if not running:
                    return
                done, _ = loop.run_until_complete(asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED))
                # A failure comes last, so that what finished beside it is kept.
                for task in sorted(done, key=lambda task: task.exception() is not None):
                    yield running.pop(task), task.result()
    finally:
        loop.run_until_complete(_cancel_all(list(running)))
        worker.close()
        loop.close()


async def _cancel_all(rollouts: list[asyncio.Task[Rollout]]) -> None:
    """The rollouts, failed ones included, and then the engine's own tasks."""
    tasks = [task for task in {*rollouts, *asyncio.all_tasks()} if task is not asyncio.current_task()]
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
