"""A loss that never holds all the logits: those of 32k tokens over Qwen's vocabulary would take 20 GB."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def chunked_sum(loss_of: Callable[..., Tensor], states: Tensor, weights: Sequence[Tensor], rows: int) -> Tensor:
    """The sum of `loss_of(chunk, states[chunk], *weights)` over slices of `rows` positions."""
    return _ChunkedSum.apply(loss_of, rows, states, *weights)


class _ChunkedSum(torch.autograd.Function):
    """Takes each chunk's gradient while its logits exist, which spares computing them again on the way back."""

    @staticmethod
    def forward(context: Any, loss_of: Callable[..., Tensor], rows: int, states: Tensor, *weights: Tensor) -> Tensor:
        needs_states, *needs_weights = context.needs_input_grad[2:]
        leaves = [weight.detach().requires_grad_(needed) for weight, needed in zip(weights, needs_weights, strict=True)]
        total = states.new_zeros((), dtype=torch.float32)
        of_states = torch.zeros_like(states) if needs_states else None
        # Summed in float32: bf16 would round away the later chunks of a long trace.
        of_weights = [torch.zeros_like(leaf, dtype=torch.float32) if leaf.requires_grad else None for leaf in leaves]
        for start in range(0, len(states), rows):
            chunk = slice(start, start + rows)
            inputs = [states[chunk].detach().requires_grad_(needs_states), *leaves]
            with torch.enable_grad():
                loss = loss_of(chunk, *inputs)
            total += loss.detach()
            if loss.requires_grad:
                with torch.autocast(states.device.type, enabled=False):
                    gradients = torch.autograd.grad(loss, [leaf for leaf in inputs if leaf.requires_grad])
                sums = [None if of_states is None else of_states[chunk], *of_weights]
                for running, gradient in zip([s for s in sums if s is not None], gradients, strict=True):
                    running += gradient
        context.save_for_backward(of_states, *of_weights)
        return total

    @staticmethod
    def backward(context: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(None if gradient is None else gradient * scale for gradient in context.saved_tensors)
