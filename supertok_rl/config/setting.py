"""How a setting is declared: its default, the results that it changes, its help, and the values that it may take."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field, fields
from enum import Flag, auto
from typing import Any, Literal

from supertok_rl.errors import ConfigError


class Result(Flag):
    """What a setting can change. Work is kept and resumed for as long as no setting of its kinds has changed."""

    NONE = 0  # speed, memory, logging, and limits that can only refuse
    TESTBED = auto()
    RESPONSES = auto()  # how a model's responses are distributed, before any is stopped
    STOPS = auto()
    GRADES = auto()
    SCORES = auto()  # and advantages
    TRACES = auto()  # which traces a run learns from
    TABLE = auto()
    EXTENSION = auto()
    SFT = auto()
    GATE = auto()
    TRAINING = auto()
    EVALUATION = auto()
    REPORT = auto()
    CALIBRATION = auto()


@dataclass(frozen=True)
class Setting:
    changes: Result
    help: str
    low: float = -math.inf  # both ends are allowed, and so is an unset value
    high: float = math.inf
    choices: tuple[str, ...] = ()  # for a list, of its items
    names: Literal["file", "function", "model"] | None = None  # such a value counts by what it leads to

    @property
    def allowed(self) -> str:
        if self.choices:
            return f"one of: {', '.join(self.choices)}"
        if self.high < math.inf:
            return f"from {self.low:,} to {self.high:,}"
        return f"at least {self.low:,}" if self.low > -math.inf else ""

    def check(self, key: str, value: Any) -> None:
        if value is None or not self.allowed:
            return
        for item in value if isinstance(value, list) else [value]:
            if not (item in self.choices if self.choices else self.low <= item <= self.high):
                raise ConfigError(f"{key} is {item!r}; it must be {self.allowed}.")


def setting(default: Any, changes: Result, help: str, *ends: float, **others: Any) -> Any:
    """A field of a `Section`. `ends` are its lowest value, and its highest if it has one."""
    metadata = {"setting": Setting(changes, help, *ends, **others)}  # type: ignore[arg-type]
    if isinstance(default, list | dict):
        return field(default_factory=lambda: deepcopy(default), metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass
class Section:
    """A dataclass of settings and of other sections. `MiningConfig` is the section `mining`."""

    def __post_init__(self) -> None:
        section = type(self).__name__.removesuffix("Config").lower()
        for each in fields(self):
            if each.metadata:
                each.metadata["setting"].check(f"{section}.{each.name}", getattr(self, each.name))

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Setting, Any]]:
        """Each setting's dotted key, declaration and value."""
        for each in fields(self):
            value = getattr(self, each.name)
            if isinstance(value, Section):
                yield from value.walk(f"{prefix}{each.name}.")
            else:
                yield prefix + each.name, each.metadata["setting"], value
