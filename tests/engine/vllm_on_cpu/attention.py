"""Causal attention over vLLM's paged cache. Requests that decode one token go in one padded batch."""

from dataclasses import dataclass

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm.v1.attention.backend import AttentionBackend, AttentionImpl, AttentionMetadataBuilder


@dataclass
class Group:
    """Requests with equally many new tokens."""

    tokens: torch.Tensor  # [requests, new]: their places among the step's tokens
    slots: torch.Tensor  # [requests, longest]: their places in the cache, padded
    visible: torch.Tensor  # [requests, 1, new, longest]


@dataclass
class Step:
    written: torch.Tensor  # the cache slot of each new token
    groups: list[Group]


class StepBuilder(AttentionMetadataBuilder[Step]):
    def __init__(self, kv_cache_spec, layer_names, vllm_config, device):  # abstract in the base class
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        batch = common_attn_metadata
        new_counts = batch.query_start_loc[: batch.num_reqs + 1].diff()
        decoding, prefilling = (new_counts == 1).nonzero()[:, 0], (new_counts > 1).nonzero()
        groups = [self._group(batch, rows, int(new_counts[rows[0]])) for rows in (decoding, *prefilling) if len(rows)]
        return Step(batch.slot_mapping[: batch.num_actual_tokens], groups)

    def _group(self, batch, rows, new_count):
        block_size, lengths = self.kv_cache_spec.block_size, batch.seq_lens[rows].long()
        positions, offsets = torch.arange(int(lengths.max())), torch.arange(new_count)
        # Padding repeats a request's last slot, since a slot that was never written may hold anything.
        filled = torch.minimum(positions, lengths[:, None] - 1)
        blocks = batch.block_table_tensor[rows].long().gather(1, filled // block_size)
        new_positions = lengths[:, None] - new_count + offsets
        return Group(
            tokens=batch.query_start_loc[rows].long()[:, None] + offsets,
            slots=blocks * block_size + filled % block_size,
            visible=(positions <= new_positions[..., None])[:, None],
        )


class PagedAttention(AttentionImpl):
    def __init__(self, num_heads, head_size, scale, num_kv_heads, alibi_slopes, sliding_window, *_rest, **_options):
        if alibi_slopes or sliding_window:
            raise NotImplementedError("The CPU engine of the tests has full causal attention only.")
        self.num_heads, self.head_size, self.scale, self.num_kv_heads = num_heads, head_size, scale, num_kv_heads

    def forward(self, layer, query, key, value, kv_cache, attn_metadata, output, **_options):
        if attn_metadata is None:  # vLLM is warming up
            return output.zero_()
        written, cache = attn_metadata.written, kv_cache.flatten(0, 1)
        cache[written] = torch.cat([key, value], -1)[: len(written)]
        for group in attn_metadata.groups:
            stored = cache.index_select(0, group.slots.flatten()).unflatten(0, group.slots.shape)
            keys, values = stored.transpose(1, 2).chunk(2, -1)
            queries = query[group.tokens].transpose(1, 2)
            mixed = scaled_dot_product_attention(
                queries, keys, values, group.visible, scale=self.scale, enable_gqa=True
            )
            output[group.tokens] = mixed.transpose(1, 2)
        return output


class PagedBackend(AttentionBackend):
    supported_dtypes = (torch.float16, torch.bfloat16, torch.float32)

    @staticmethod
    def get_name():
        return "CUSTOM"

    @staticmethod
    def get_impl_cls():
        return PagedAttention

    @staticmethod
    def get_builder_cls():
        return StepBuilder

    @staticmethod
    def get_kv_cache_shape(num_blocks, block_size, num_kv_heads, head_size, cache_dtype_str="auto"):
        return num_blocks, block_size, num_kv_heads, 2 * head_size
