"""What the adapters for TRL, OpenRLHF and slime have in common."""

import inspect
import logging
import math
import os
from collections.abc import Callable, Collection
from typing import Any

from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.errors import ConfigError
from supertok_rl.grading import verifier as verifiers

LOG = logging.getLogger("supertok_rl")


# As a verifier's result, this leaves the rollout out of its group and counts it in `grader_error`.
UNGRADED = math.nan


def settings_or_environment(config: ConfigLike = None) -> Config:
    """A hook that is named on a command line has no other way to be given a file."""
    return as_config(config if config is not None else os.environ.get("SUPERTOK_CONFIG") or None)


def vocab_from_environment() -> str | None:
    return os.environ.get("SUPERTOK_VOCAB") or None


def host_verifier(verifier: Callable[..., Any] | str | None, parameters: Collection[str]) -> Callable[..., Any] | None:
    """The verifier, if it is one of the host's own reward functions, which is told by the names of its parameters.

    The adapter calls such a function where and as the host would. Any other verifier is left to the grader.
    """
    if verifier is None:
        return None
    if isinstance(verifier, str):
        located = verifiers.locate(verifier)
        try:
            verifier = verifiers.load(located)
        except Exception as error:
            raise ConfigError(f"reward.verifier {located} cannot be loaded: {error!r}") from error
    assert callable(verifier)
    return verifier if inspect.signature(verifier).parameters.keys() & parameters else None


def verdict_of(result: Any) -> Any:
    """To the hosts None means no verdict, while to `Reward` it means that the built-in grader should decide."""
    return UNGRADED if result is None else result
