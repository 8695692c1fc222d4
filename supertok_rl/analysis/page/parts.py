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


@dataclass(frozen=True)
class Page:
    title: str
    facts: list[str]  # under the title
    tiles: list[Tile]
    sections: list[Section]
    confidence: float
    warnings: list[str] = field(default_factory=list)
    synthetic: bool = False
    scope: str = ""  # in a run, the stage that the sections on signals are about
