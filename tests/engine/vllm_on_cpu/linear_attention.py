"""The gated delta rule of Qwen3.5's linear-attention layers, a token at a time, over vLLM's own state cache."""

import ctypes

import torch
from torch.nn.functional import silu, softplus
from vllm.forward_context import get_forward_context
from vllm.model_executor.layers.mamba.mamba_utils import is_conv_state_dim_first
from vllm.utils.torch_utils import _resolve_layer_name


def gated_delta_net(mixed_qkv, b, a, output, layer_name):
    context = get_forward_context()
    if context.attn_metadata is None:  # vLLM is warming up
        return
    layer = context.no_compile_layers[_resolve_layer_name(layer_name)]
    step = context.attn_metadata[layer.prefix]
    requests = step.num_decodes + step.num_prefills
    starts = step.non_spec_query_start_loc[: requests + 1].long()
    slots, lengths = step.non_spec_state_indices_tensor[:requests].long(), starts.diff()
    windows, memories = layer.kv_cache
    if not is_conv_state_dim_first():
        windows = windows.transpose(1, 2)
    if step.has_initial_state is not None:  # a new request's slot still holds its last owner's state
        fresh = slots[~step.has_initial_state[:requests]]
        windows[fresh], memories[fresh] = 0, 0

    for offset in range(int(lengths.max())):
        running = lengths > offset
        tokens, rows = starts[:-1][running] + offset, slots[running]
        window = torch.cat([windows[rows].to(mixed_qkv.dtype), mixed_qkv[tokens, :, None]], -1)
        windows[rows] = window[..., 1:].to(windows.dtype)
        mixed = silu((window.float() * layer.conv1d.weight[:, 0].float()).sum(-1))
        read, memory = _delta_rule(layer, mixed, b[tokens].float(), a[tokens].float(), memories[rows].float())
        output[tokens], memories[rows] = read.to(output.dtype), memory.to(memories.dtype)


def _delta_rule(layer, mixed, b, a, memory):
    """Each head's memory [values, keys] fades, is corrected towards giving this value for this key, and is read."""
    queries, keys, values = mixed.split([layer.key_dim, layer.key_dim, layer.value_dim], -1)
    queries, keys = (_unit_heads(layer, part) for part in (queries, keys))
    values = values.unflatten(-1, (layer.num_v_heads, -1))
    fading = (-layer.A_log.float().exp() * softplus(a + layer.dt_bias.float())).exp()
    memory = memory * fading[..., None, None]
    error = values - (memory @ keys[..., None])[..., 0]
    memory = memory + (b.sigmoid()[..., None] * error)[..., None] * keys[..., None, :]
    return (memory @ queries[..., None])[..., 0] / layer.head_k_dim**0.5, memory


def _unit_heads(layer, part):
    heads = part.unflatten(-1, (layer.num_k_heads, -1)).repeat_interleave(layer.num_v_heads // layer.num_k_heads, 1)
    return heads * (heads.square().sum(-1, keepdim=True) + 1e-6).rsqrt()


def copy_states(sources, targets, sizes):
    """How the prefix cache moves a state from one block to the next. On a GPU this is a Triton kernel."""
    for source, target, size in zip(sources.tolist(), targets.tolist(), sizes.tolist(), strict=True):
        ctypes.memmove(target, source, size)
