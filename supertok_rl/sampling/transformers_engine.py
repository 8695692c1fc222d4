"""Batched, cached sampling on a transformers model: for CPUs, tests, and models that vLLM does not serve."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from supertok_rl.errors import InputError
from supertok_rl.sampling.choice import choose, uniform_draws
from supertok_rl.sampling.kv_cache import attends_to_everything, decoding, new_cache
from supertok_rl.sampling.request import Chunk, Request

_PREFILL_TOKENS = 4096  # per forward pass, which bounds the memory of activations
_CHEAP_PADDING = 256  # a prompt this much shorter than the longest may always share its batch


@dataclass(frozen=True, slots=True)
class _Prefix:
    """The keys and values of one unfinished rollout, as [heads, positions, width] per layer."""

    ids: np.ndarray
    layers: list[tuple[torch.Tensor, torch.Tensor]]

    def shared_with(self, prompt: np.ndarray) -> int:
        length = min(len(self.ids), len(prompt))
        differing = np.flatnonzero(self.ids[:length] != prompt[:length])
        return int(differing[0]) if len(differing) else length


class TransformersEngine:
    """Samples many requests at once.

    Ids from `vocab_size` up, the padding rows of an embedding matrix, are never sampled. Log-probabilities are those
    of the distribution sampled from, as in verl, or with `raw_logprobs` the model's own.
    """

    def __init__(
        self,
        model: Any,
        vocab_size: int,
        eos_ids: Collection[int],
        *,
        seed: int = 0,
        raw_logprobs: bool = False,
        batch_size: int = 256,
        cache_bytes: int = 4 << 30,
    ) -> None:
        self.model, self._vocab_size, self._raw_logprobs = model, vocab_size, raw_logprobs
        self._is_eos = np.isin(np.arange(vocab_size), list(eos_ids))
        self._seeds = np.random.default_rng(seed)
        self._batch_size, self._cache_positions = batch_size, cache_bytes // _bytes_per_position(model)
        self.keeps_prefixes = attends_to_everything(model)
        self._prefixes: dict[str, _Prefix] = {}
        self._kept_positions = 0
        self._waiting: list[tuple[Request, asyncio.Future[Chunk]]] = []

    def generate(self, requests: Sequence[Request]) -> list[Chunk]:
        """One chunk per request, in order."""
        if any(len(request.prompt_ids) == 0 for request in requests):
            raise InputError("A prompt has no tokens, so there is nothing to continue.")
        chunks = [Chunk([], [], finished=False)] * len(requests)
        # What the last call kept serves only this one, which bounds the memory held for rollouts that never return.
        prefixes = self._prefixes
        self.forget()
        with decoding(self.model):
            for batch in self._batches(requests):
                for index, chunk in zip(batch, self._sample([requests[i] for i in batch], prefixes), strict=True):
                    chunks[index] = chunk
        return chunks

    async def submit(self, request: Request, *, wait: float = 0.001) -> Chunk:
        """Sample together with all other requests that arrive until none has come for `wait` seconds."""
        loop = asyncio.get_running_loop()
        result: asyncio.Future[Chunk] = loop.create_future()
        self._waiting.append((request, result))
        if len(self._waiting) == 1:
            loop.call_later(wait, self._run_when_quiet, 1, wait)
        return await result

    def forget(self) -> None:
        """Drop what was cached for requests with a `key`. Call it whenever the weights change."""
        self._prefixes, self._kept_positions = {}, 0

    def _run_when_quiet(self, count_before: int, wait: float) -> None:
        if len(self._waiting) > count_before:
            asyncio.get_running_loop().call_later(wait, self._run_when_quiet, len(self._waiting), wait)
            return
        waiting, self._waiting = [pair for pair in self._waiting if not pair[1].cancelled()], []
        try:
            chunks = self.generate([request for request, _ in waiting])
        except Exception as error:
            for _, result in waiting:
                result.set_exception(error)
        else:
            for (_, result), chunk in zip(waiting, chunks, strict=True):
                result.set_result(chunk)

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[int]]:
        """Indices of requests with equal settings and prompts of like length, as many as the cache holds."""
        by_settings: dict[tuple[float, float, int], list[int]] = {}
        for index in sorted(range(len(requests)), key=lambda i: -len(requests[i].prompt_ids)):
            if (request := requests[index]).max_tokens > 0:
                by_settings.setdefault((request.temperature, request.top_p, request.top_k), []).append(index)
        for indices in by_settings.values():
            batch: list[int] = []
            steps = 0
            for index in indices:
                length, steps = len(requests[index].prompt_ids), max(steps, requests[index].max_tokens)
                width = len(requests[batch[0]].prompt_ids) if batch else length
                room = min(self._batch_size, self._cache_positions // (width + steps))
                if batch and (len(batch) >= room or width - length > max(_CHEAP_PADDING, length + steps)):
                    yield batch
                    batch, steps = [], requests[index].max_tokens
                batch.append(index)
            yield batch

    def _sample(self, requests: list[Request], prefixes: dict[str, _Prefix]) -> list[Chunk]:
        """Decode one batch to its end.

        Prompts are padded on the left, so that all rows write the same column at each step. `live` holds the request of
        each row in the cache. A row that ends leaves the cache and a later row takes its place, so no work is spent on
        it. One that only reached its limit keeps its keys and values under its `key`, for the next call.
        """
        lengths = np.array([len(request.prompt_ids) for request in requests])
        limits = np.array([request.max_tokens for request in requests])
        width, steps = int(lengths.max()), int(limits.max())
        padding = width - lengths
        ids = np.zeros((len(requests), width + steps), np.int64)
        for row, request in enumerate(requests):
            ids[row, padding[row] : width] = request.prompt_ids
        positions = np.arange(width + steps) - padding[:, None]
        draws = uniform_draws(np.array([self._seed(r) for r in requests], np.uint64)[:, None], positions[:, width:])
        logprobs = np.zeros((len(requests), steps), np.float32)
        chunks: dict[int, Chunk] = {}

        cache = new_cache(self.model, width + steps)
        kept = [prefixes.pop(request.key, None) if request.key else None for request in requests]
        logits = self._prefill(cache, ids[:, :width], positions[:, :width], kept)
        live, live_positions = np.arange(len(requests)), self._tensor(positions)
        live_mask = live_positions >= 0
        for step in range(steps):
            column = width + step
            tokens, logprobs[live, step] = choose(logits, draws[live, step], requests[0], self._raw_logprobs)
            ids[live, column] = tokens
            finished = self._is_eos[tokens]
            done = finished | (limits[live] == step + 1)
            if done.any():
                for slot in np.flatnonzero(done).tolist():
                    row = live[slot]
                    sampled = ids[row, width : column + 1].tolist()
                    chunks[row] = Chunk(sampled, logprobs[row, : step + 1].tolist(), bool(finished[slot]))
                    if not finished[slot]:
                        self._keep(requests[row].key, cache, slot, ids[row, padding[row] : column])
                if done.all():
                    break
                order = _fill_gaps(done)
                live, tokens, selection = live[order], tokens[order], self._tensor(order)
                live_positions, live_mask = live_positions[selection], live_mask[selection]
                cache.reorder_cache(selection)
            logits = self._forward(cache, self._tensor(tokens[:, None]), live_positions, live_mask, column + 1)
        if np.isnan(logprobs).any():
            raise InputError("The model's logits are not numbers: its weights are damaged, or overflow their dtype.")
        return [chunks[row] for row in range(len(requests))]

    def _keep(self, key: str | None, cache: Any, slot: int, ids: np.ndarray) -> None:
        """A rollout that does not fit beside those already kept is read again when it goes on."""
        if key and self.keeps_prefixes and self._kept_positions + len(ids) <= self._cache_positions:
            own = np.s_[slot, :, -len(ids) :]
            layers = [(layer.keys[own].clone(), layer.values[own].clone()) for layer in cache.layers]
            self._prefixes[key] = _Prefix(ids.copy(), layers)
            self._kept_positions += len(ids)

    def _prefill(self, cache: Any, ids: np.ndarray, positions: np.ndarray, kept: list[_Prefix | None]) -> torch.Tensor:
        """Fill the cache with left-padded prompts, and return the logits that follow them."""
        # The samples of one problem share a prompt, which is read once.
        slots: dict[bytes, int] = {}
        copies = np.array([slots.setdefault(row.tobytes(), len(slots)) for row in np.where(positions < 0, -1, ids)])
        distinct = np.unique(copies, return_index=True)[1]
        ids, positions, width = ids[distinct], positions[distinct], ids.shape[1]
        start = _rejoin(cache, ids, -positions[:, 0], [kept[row] for row in distinct])
        stride = max(1, _PREFILL_TOKENS // len(distinct)) if self.keeps_prefixes else width
        mask, places = self._tensor(positions >= 0), self._tensor(positions.clip(min=0))
        for left in range(start, width, stride):
            right = min(left + stride, width)
            logits = self._forward(cache, self._tensor(ids[:, left:right]), places, mask, right)
        if len(distinct) < len(copies):
            cache.reorder_cache(self._tensor(copies))
        return logits[self._tensor(copies)]

    def _forward(
        self, cache: Any, ids: torch.Tensor, positions: torch.Tensor, mask: torch.Tensor, end: int
    ) -> torch.Tensor:
        """Read `ids`, the columns up to `end`."""
        output = self.model(
            input_ids=ids,
            position_ids=positions[:, end - ids.shape[1] : end],
            attention_mask=mask[:, :end],
            past_key_values=cache,
            use_cache=True,
            logits_to_keep=1,
        )
        return output.logits[:, -1, : self._vocab_size].float()

    def _seed(self, request: Request) -> int:
        return int(self._seeds.integers(2**63)) if request.seed is None else request.seed % 2**64

    def _tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self.model.device)


def _bytes_per_position(model: Any) -> int:
    config = model.config.get_text_config()
    head_width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    key_heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
    return 2 * config.num_hidden_layers * key_heads * head_width * model.dtype.itemsize


def _fill_gaps(done: np.ndarray) -> np.ndarray:
    """The rows that go on, in an order that moves as few as possible: the last ones take the places of those done."""
    remaining = len(done) - int(done.sum())
    order = np.arange(remaining)
    order[done[:remaining]] = remaining + np.flatnonzero(~done[remaining:])
    return order


def _rejoin(cache: Any, ids: np.ndarray, padding: np.ndarray, kept: list[_Prefix | None]) -> int:
    """Put kept prefixes into the cache, as far as every row has one or is padding. Returns that many columns."""
    known = [
        int(pad) + (prefix.shared_with(row[pad:-1]) if prefix else 0)
        for row, pad, prefix in zip(ids, padding, kept, strict=True)
    ]
    columns = min(known)
    present = [(row, prefix) for row, prefix in enumerate(kept) if prefix and padding[row] < columns]
    if not present:
        return 0
    for depth, layer in enumerate(cache.layers):
        joined = [part.new_zeros(len(ids), len(part), columns, part.shape[2]) for part in present[0][1].layers[depth]]
        for row, prefix in present:
            for whole, part in zip(joined, prefix.layers[depth], strict=True):
                whole[row, :, padding[row] :] = part[:, : columns - padding[row]]
        layer.update(*joined)
    return columns
