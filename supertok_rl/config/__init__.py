"""One schema of dataclasses for every verb, for Python, and for verl's `supertok:` block."""

from supertok_rl.config.loading import ConfigLike, as_config, load_config
from supertok_rl.config.schema import Config

__all__ = ["Config", "ConfigLike", "as_config", "load_config"]
