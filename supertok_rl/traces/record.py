"""The two records that every stage passes on."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

Messages = tuple[dict[str, Any], ...]

_NOT_STORED = ("origin", "namesake", "extra_info")


@dataclass(frozen=True, slots=True)
class Probe:
    """What the model answered when it was made to, having seen `response[:at]`."""

    at: int
    answer: str  # empty if it gave none
    confidence: float  # the mean probability of its tokens; 0 if it went on thinking after the answer
    min_p: float  # the lowest
    cost: int  # tokens written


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
    namesake: str | None = None  # tells its problem from an earlier one that was read under the same id
    probes: tuple[Probe, ...] | None = None  # in order; None if none were recorded
    extra_info: dict[str, Any] | None = field(default=None, compare=False)  # its problem's, where one was looked up

    @property
    def group(self) -> str:
        """Traces of one problem share this, and no others. A trace with neither id nor prompt stands alone."""
        return _qualified(self.benchmark, self.problem_id, self.namesake) if self.problem_id else self.split_key

    @property
    def split_key(self) -> str:
        """What a held-out split draws on. It leaves out the benchmark, which only some of a problem's files name."""
        return self.problem_id or self.prompt or self.origin or self.response

    def to_row(self) -> dict[str, Any]:
        """The JSON row that reads back as this trace."""
        row = {each.name: getattr(self, each.name) for each in fields(self) if each.name not in _NOT_STORED}
        row["probes"] = None if self.probes is None else [asdict(probe) for probe in self.probes]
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
    def group(self) -> str:
        """That of its traces."""
        return _qualified(self.benchmark, self.problem_id)

    @property
    def prompt(self) -> str:
        return str(self.messages[-1]["content"])


def _qualified(*names: str | None) -> str:
    return ": ".join(filter(None, names))


def file_of(record: Trace | Problem) -> str:
    """The file that it was read from; empty if it was made in memory."""
    return record.origin.rpartition(", row ")[0]
