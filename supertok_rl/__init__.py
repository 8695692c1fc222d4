"""Make reasoning models reach the same answers in fewer decoding steps."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from supertok_rl.mining.api import mine
    from supertok_rl.moves.api import annotate
    from supertok_rl.reward.api import Reward
    from supertok_rl.stopping.detector import Detector
    from supertok_rl.traces.loading import read_traces
    from supertok_rl.traces.problems import read_problems
    from supertok_rl.vocab.api import Supertokens

__all__ = ["Detector", "Reward", "Supertokens", "annotate", "mine", "read_problems", "read_traces"]

# Loaded on first use, so that `supertok --help` and every Ray worker pay only for what they call.
_HOMES = {
    "Detector": "stopping.detector",
    "Reward": "reward.api",
    "Supertokens": "vocab.api",
    "annotate": "moves.api",
    "mine": "mining.api",
    "read_problems": "traces.problems",
    "read_traces": "traces.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
