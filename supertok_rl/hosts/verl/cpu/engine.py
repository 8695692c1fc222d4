"""verl's FSDP2 training engine, on the CPU."""

from collections.abc import Callable
from copy import copy
from typing import Any
from unittest.mock import patch

import torch
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp import transformer_impl

from supertok_rl.hosts.verl.internals import ShardingHook


def _label_logprobs(logits: torch.Tensor, labels: torch.Tensor, **_options: Any) -> torch.Tensor:
    return -torch.nn.functional.cross_entropy(logits, labels, reduction="none")


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
class CpuEngine(ShardingHook, transformer_impl.FSDPEngineWithLMHead):
    engine_config: Any

    def shard(self, module: Any, stock: Callable[[Any], Any]) -> Any:
        # verl offloads a forward-only model, the reference policy, to pinned memory, which needs an accelerator.
        unpinned = copy(self.engine_config)
        vars(unpinned)["forward_only"] = False
        with patch.object(self, "engine_config", unpinned):
            return stock(module)

    def prepare_model_outputs(self, *args: Any, **kwargs: Any) -> Any:
        # Without flash-attn, verl takes log-probabilities in a Python loop over tokens, which outlasts a small model.
        with patch.object(transformer_impl, "logprobs_from_logits", _label_logprobs):
            return super().prepare_model_outputs(*args, **kwargs)
