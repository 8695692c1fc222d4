"""Range checks for the sections' `__post_init__`, worded one way."""

from collections.abc import Collection

from supertok_rl.errors import ConfigError


def check_range(key: str, value: float | None, low: float, high: float = float("inf")) -> None:
    """Both ends are allowed, and so is an unset value."""
    if value is not None and not low <= value <= high:
        bounds = f"at least {low}" if high == float("inf") else f"from {low} to {high}"
        raise ConfigError(f"{key} is {value}; it must be {bounds}.")


def check_choice(key: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise ConfigError(f"{key} is {value!r}; it must be one of: {', '.join(choices)}.")
