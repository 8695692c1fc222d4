"""The two records that every stage passes on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

Messages = tuple[dict[str, Any], ...]


@dataclass(frozen=True, slots=True)
class Trace:
    """One response of a model, with whatever else its file told us."""

    response: str
    prompt: str | None = None  # the question as text; it may already be wrapped in a chat template
    messages: Messages | None = None  # the turns before the response, where the file kept them
    problem_id: str | None = None
    ground_truth: str | None = None
    correct: bool | None = None
    truncated: bool | None = None
    token_ids: Sequence[int] | None = None
    logprobs: Sequence[float] | None = None  # natural log, one per id
    benchmark: str | None = None
    model: str | None = None
    seed: int | None = None  # of the run that sampled it
    stopped: bool | None = None  # the detector closed its thinking
    origin: str = ""  # "file, row N", for messages

    @property
    def group(self) -> str:
        """Traces of one problem share this. A trace with neither id nor prompt stands alone."""
        return self.problem_id or self.prompt or self.origin or self.response

    def to_row(self) -> dict[str, Any]:
        """The JSON row that reads back as this trace."""
        row = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "origin"}
        return {key: value for key, value in row.items() if value is not None}


@dataclass(frozen=True, slots=True)
class Problem:
    """One question to sample or train on."""

    problem_id: str
    messages: Messages
    ground_truth: str | None = None
    benchmark: str | None = None  # verl's data_source
    extra_info: dict[str, Any] | None = None  # handed to the user's verifier
    origin: str = field(default="", compare=False)  # as in a trace

    @property
    def prompt(self) -> str:
        return str(self.messages[-1]["content"])


def file_of(record: Trace | Problem) -> str:
    """The file that it was read from; empty if it was made in memory."""
    return record.origin.rpartition(", row ")[0]
