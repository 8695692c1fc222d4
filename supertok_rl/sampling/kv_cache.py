"""A key-value cache and an attention function that copy nothing from one decoding step to the next."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from transformers import AttentionInterface, AttentionMaskInterface, DynamicCache
from transformers.cache_utils import DynamicLayer
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

_GROUPED_SDPA = "supertok_sdpa"


class ReservedLayer(DynamicLayer):
    """Writes into room reserved for `capacity` positions, where the stock layer joins its whole history each step."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity, self._length = capacity, 0
        self._stores: list[torch.Tensor] = []

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
            self._stores = [new.new_empty(*new.shape[:2], self._capacity, new.shape[3]) for new in (keys, values)]
        for store, new in zip(self._stores, (keys, values), strict=True):
            store.narrow(2, self._length, new.shape[2]).copy_(new)
        self._length += keys.shape[2]
        return self._expose()

    def reorder_cache(self, order: torch.Tensor) -> None:
        """Row i becomes the former row order[i]. Only rows that change place are copied."""
        order = order.to(self.device)
        if len(order) > len(self.keys):
            keys, values = self.keys[order], self.values[order]
            self._length, self.is_initialized = 0, False
            self.update(keys, values)
            return
        moved = (order != torch.arange(len(order), device=self.device)).nonzero()[:, 0]
        for filled in (self.keys, self.values):
            filled[moved] = filled[order[moved]]
        self._stores = [store[: len(order)] for store in self._stores]
        self._expose()

    def _expose(self) -> tuple[torch.Tensor, torch.Tensor]:
        self.keys, self.values = (store.narrow(2, 0, self._length) for store in self._stores)
        return self.keys, self.values


def attends_to_everything(model: Any) -> bool:
    """False for a model with sliding-window or recurrent layers, whose cache cannot be cut and rejoined."""
    return all(type(layer) is DynamicLayer for layer in DynamicCache(config=model.config).layers)


def new_cache(model: Any, capacity: int) -> DynamicCache:
    cache = DynamicCache(config=model.config)
    cache.layers = [ReservedLayer(capacity) if type(layer) is DynamicLayer else layer for layer in cache.layers]
    return cache


def _grouped_sdpa(
    module: Any, query: torch.Tensor, keys: torch.Tensor, values: torch.Tensor, mask: Any, **options: Any
) -> tuple[torch.Tensor, None]:
    """While decoding, the query heads that share a key head attend as its rows, so keys need not be repeated."""
    rows, heads, length, width = query.shape
    if length > 1 or (mask is not None and mask.shape[1] > 1):
        return sdpa_attention_forward(module, query, keys, values, mask, **options)
    grouped = query.reshape(rows, keys.shape[1], -1, width)
    attended = torch.nn.functional.scaled_dot_product_attention(
        grouped, keys, values, attn_mask=mask, scale=options.get("scaling")
    )
    return attended.reshape(rows, 1, heads, -1), None


AttentionInterface.register(_GROUPED_SDPA, _grouped_sdpa)
AttentionMaskInterface.register(_GROUPED_SDPA, sdpa_mask)


@contextmanager
def decoding(model: Any) -> Iterator[None]:
    """Set the model up for sampling, and hand it back as it was."""
    was_training, attention = model.training, model.config._attn_implementation
    swap = attention == "sdpa" and model.is_backend_compatible()
    model.eval()
    if swap:
        model.config._attn_implementation = _GROUPED_SDPA
    try:
        with torch.inference_mode():
            yield
    finally:
        model.train(was_training)
        if swap:
            model.config._attn_implementation = attention
