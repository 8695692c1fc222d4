"""What is asked of an engine, and what comes back."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Request:
    """One continuation to sample."""

    prompt_ids: Sequence[int]
    max_tokens: int
    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    top_k: int = 0  # 0 or less keeps every token
    seed: int | None = None  # unset, the engine draws one
    key: str | None = None  # shared by the chunks of one rollout, so that the engine can keep its cache between them
    follows_stop: bool = False  # an answer, whose thinking is still in the engine's cache


@dataclass(frozen=True, slots=True)
class Chunk:
    """Sampled ids, with the end-of-sequence id if one was sampled."""

    ids: Sequence[int]
    logprobs: Sequence[float] | None = None
    # The model ended the response. Unset, it is inferred: fewer ids than were asked for, or an end-of-sequence id.
    finished: bool | None = None
