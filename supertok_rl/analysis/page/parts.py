"""The small pieces that sections hand to the template."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Tile:
    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Section:
    name: str  # its template and its anchor
    label: str  # in the navigation bar
    question: str
    answer: str
    content: dict[str, Any] = field(default_factory=dict)
    tiles: list[Tile] = field(default_factory=list)
