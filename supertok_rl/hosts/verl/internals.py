"""Every private name of verl's that we use, each behind a public one. A contract test holds them to the installed verl.

The classes are mixins, which go before verl's class among the bases.
"""

from collections.abc import Callable
from importlib.metadata import version
from types import ModuleType
from typing import Any


class AdvantageHook:
    """For a `PPOTrainer`. No public hook sees a whole group together with its rewards' fields."""

    def advantages(self, batch: Any, metrics: dict[str, Any], stock: Callable[[Any, dict[str, Any]], Any]) -> Any:
        raise NotImplementedError

    def _compute_advantage(self, batch: Any, metrics: dict[str, Any]) -> Any:
        return self.advantages(batch, metrics, super()._compute_advantage)  # type: ignore[misc]


class ShardingHook:
    """For an `FSDPEngine`."""

    def shard(self, module: Any, stock: Callable[[Any], Any]) -> Any:
        raise NotImplementedError

    def _build_fsdp_module(self, module: Any) -> Any:
        return self.shard(module, super()._build_fsdp_module)  # type: ignore[misc]


def serve_from(replica: Any, server: Any, name: str) -> None:
    """Make a Ray actor the one server of a `RolloutReplica`."""
    replica.servers, replica._server_handle, replica._server_address = [server], server, name


def register_weight_sender(engine: str, sender: type) -> None:
    """Name the class through which training workers send their weights to a rollout engine."""
    from verl.workers.rollout.base import _ROLLOUT_REGISTRY

    _ROLLOUT_REGISTRY[engine, "async"] = f"{sender.__module__}.{sender.__name__}"


def overlook_new_trl(monkey_patch: ModuleType) -> None:
    """Let verl build a model beside TRL 1, from whose top level it would import a value head that has left it."""
    if monkey_patch.is_trl_available() and not version("trl").startswith("0."):
        monkey_patch.is_trl_available = lambda: False  # type: ignore[attr-defined]
