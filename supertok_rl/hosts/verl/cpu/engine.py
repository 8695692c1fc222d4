"""verl's FSDP2 training engine, on the CPU."""

from collections.abc import Callable
from copy import copy
from typing import Any

import torch
from verl.workers.engine import EngineRegistry
from verl.workers.engine.fsdp import transformer_impl

from supertok_rl.hosts.verl.internals import ShardingHook


def _label_logprobs(logits: torch.Tensor, labels: torch.Tensor, **_options: Any) -> torch.Tensor:
    return -torch.nn.functional.cross_entropy(logits, labels, reduction="none")


# Without flash-attn, verl takes log-probabilities in a Python loop over tokens, which outlasts a small model.
transformer_impl.logprobs_from_logits = _label_logprobs


@EngineRegistry.register(model_type="language_model", backend="fsdp2", device="cpu")
class CpuEngine(ShardingHook, transformer_impl.FSDPEngineWithLMHead):
    engine_config: Any

    def shard(self, module: Any, stock: Callable[[Any], Any]) -> Any:
        # verl offloads a forward-only model, the reference policy, to pinned memory, which needs an accelerator.
        given, self.engine_config = self.engine_config, copy(self.engine_config)
        vars(self.engine_config)["forward_only"] = False
        try:
            return stock(module)
        finally:
            self.engine_config = given
