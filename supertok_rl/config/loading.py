"""Defaults, then files, then `key=value` overrides. Unknown keys fail."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from supertok_rl.config.schema import Config
from supertok_rl.errors import ConfigError
from supertok_rl.files import PathLike

ConfigLike = Config | Mapping[str, Any] | DictConfig | PathLike | None

MAX_CONFIG_BYTES = 1 << 20


def as_config(config: ConfigLike) -> Config:
    """Take settings in any form that the Python API accepts: a Config, a mapping, a YAML file or nothing."""
    if isinstance(config, Config):
        return config
    return Config() if config is None else load_config([config])


def load_config(
    sources: Iterable[ConfigLike] = (), overrides: Iterable[str] = (), flags: Mapping[str, Any] | None = None
) -> Config:
    """Later sources win over earlier ones, overrides over sources, and a verb's own flags over all."""
    merged = OmegaConf.structured(Config)
    for origin, layer in [*config_layers(sources, overrides), ("options", flags or {})]:
        try:
            merged = OmegaConf.merge(merged, layer)
        except (OmegaConfBaseException, TypeError) as error:
            raise ConfigError(f"{origin}: {_explain(error)}") from None
    try:
        return cast(Config, OmegaConf.to_object(merged))
    except OmegaConfBaseException as error:
        raise ConfigError(_explain(error)) from None


def config_layers(sources: Iterable[ConfigLike], overrides: Iterable[str]) -> list[tuple[str, Any]]:
    """What each source sets, with the name to blame for it."""
    layers: list[tuple[str, Any]] = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            settings = read_yaml(source)
            # A recipe serves as a config file too: ours is its `supertok:` block.
            layers.append((str(source), settings.get("supertok", settings) or {}))
        elif source is not None:
            layers.append(("config", source))
    return layers + [(f"--set {override}", _parse_override(override)) for override in overrides]


def read_yaml(path: PathLike) -> DictConfig:
    """A YAML file of `key: value` settings."""
    path = Path(path)
    try:
        if path.stat().st_size > MAX_CONFIG_BYTES:
            raise ConfigError(f"{path} is over {MAX_CONFIG_BYTES >> 20} MiB, the limit for a config file.")
        with path.open("rb") as file:  # as bytes, so that YAML reads the byte order mark itself
            settings = OmegaConf.load(file)
    except OSError as error:
        raise ConfigError(f"Cannot read the config {path}: {error.strerror or error}.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply to be a config file.") from None
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"{path} is not valid UTF-8 YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, DictConfig):
        raise ConfigError(f"{path} holds a list. Write settings as `key: value`.")
    return settings


def _parse_override(override: str) -> DictConfig:
    if "=" not in override:
        raise ConfigError(f"--set {override}: write it as key=value, such as --set seed=1.")
    try:
        return OmegaConf.from_dotlist([override])
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise ConfigError(f"--set {override}: the value is not valid YAML; quote it. {_explain(error)}") from None


def _explain(error: Exception) -> str:
    reason = str(error).partition("\n")[0]
    key = getattr(error, "full_key", None)
    if key and isinstance(error, KeyError | AttributeError):
        close = get_close_matches(key, list(_keys(Config())), n=1)
        return f"unknown key `{key}`. " + (f"Did you mean `{close[0]}`?" if close else "See docs/configuration.md.")
    return f"{key}: {reason}" if key else reason


def _keys(section: Any, prefix: str = "") -> Iterable[str]:
    for field in fields(section):
        yield prefix + field.name
        if is_dataclass(value := getattr(section, field.name)):
            yield from _keys(value, f"{prefix}{field.name}.")
