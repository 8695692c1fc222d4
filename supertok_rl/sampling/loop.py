"""The one loop that generates in chunks, watches the thinking, and closes it when the detector fires."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from supertok_rl.sampling.request import Chunk

if TYPE_CHECKING:
    from supertok_rl.stopping.detector import Detector

Generate = Callable[[list[int], int], Awaitable[Chunk]]  # (prompt ids, max tokens)


@dataclass(frozen=True, slots=True)
class Stop:
    at: int  # how many of the response's ids came before it
    reason: str


@dataclass(slots=True)
class Rollout:
    ids: list[int] = field(default_factory=list)
    mask: list[int] = field(default_factory=list)  # 0 on forced ids, which must get no gradient
    logprobs: list[float] | None = field(default_factory=list)  # 0.0 on forced ids; None if the engine gave none
    stop: Stop | None = None  # in shadow mode, where it would have stopped
    stopped: bool = False  # the thinking was really closed
    finished: bool = False  # the model ended the response itself
    discarded: int = 0  # ids that the engine sampled past the stop

    def force(self, at: int, closing_ids: Sequence[int]) -> None:
        self.discarded, self.stopped, self.finished = len(self.ids) - at, True, False
        self.ids[at:] = closing_ids
        self.mask[at:] = [0] * len(closing_ids)
        if self.logprobs is not None:
            self.logprobs[at:] = [0.0] * len(closing_ids)


async def roll_out(
    generate: Generate,
    prompt_ids: Sequence[int],
    max_tokens: int,
    detector: "Detector | None" = None,
    *,
    eos_ids: Collection[int] = (),
) -> Rollout:
    """One response of at most `max_tokens` ids, forced ones included.

    `eos_ids` are needed only for an engine whose chunks do not say whether they `finished`.
    """
    rollout = Rollout()

    async def extend(wanted: int) -> None:
        _append(rollout, await generate([*prompt_ids, *rollout.ids], wanted), wanted, eos_ids)

    if detector is not None and detector.settings.mode != "none":
        acting, stream = detector.settings.mode == "stop", detector.stream(prompt_ids, max_tokens=max_tokens)
        chunk_tokens = detector.settings.chunk_tokens if acting else max_tokens
        while stream.watching and not rollout.finished and (seen := len(rollout.ids)) < max_tokens:
            await extend(min(chunk_tokens, max_tokens - seen))
            stream.push(rollout.ids[seen:])
        if stream.stop_at is not None:
            rollout.stop = Stop(stream.stop_at, str(stream.reason))
            if acting:
                rollout.force(stream.stop_at, stream.closing_ids)
                max_tokens = min(max_tokens, len(rollout.ids) + detector.answer_limit(max_tokens))
    while not rollout.finished and len(rollout.ids) < max_tokens:
        await extend(max_tokens - len(rollout.ids))
    return rollout


def _append(rollout: Rollout, chunk: Chunk, wanted: int, eos_ids: Collection[int]) -> None:
    ids = chunk.ids[:wanted]
    rollout.ids += ids
    rollout.mask += [1] * len(ids)
    if not ids:  # an engine that gives nothing would give nothing again
        rollout.finished = True
        return
    if chunk.logprobs is None:
        rollout.logprobs = None
    elif rollout.logprobs is not None:
        rollout.logprobs += chunk.logprobs[:wanted]
    rollout.finished = (len(ids) < wanted or ids[-1] in eos_ids) if chunk.finished is None else chunk.finished
