"""Column names, for files whose own names the reader does not know."""

from dataclasses import dataclass, field

IGNORE = "ignore"  # in place of a column's name: read nothing for this field


@dataclass
class TraceColumns:
    """Each is a column, a dotted path into one (`meta.outputs.0.text`), or `ignore`. Unset: the usual names."""

    response: str | None = None  # text, a list of texts, or chat messages
    reasoning: str | None = None  # thinking that was stored apart from the answer
    prompt: str | None = None  # text or chat messages
    problem_id: str | None = None
    ground_truth: str | None = None
    correct: str | None = None
    truncated: str | None = None  # a flag, or a finish reason
    token_ids: str | None = None
    logprobs: str | None = None
    benchmark: str | None = None
    model: str | None = None
    seed: str | None = None
    stopped: str | None = None


@dataclass
class ProblemColumns:
    """Written as in `TraceColumns`."""

    prompt: str | None = None  # text or chat messages; or columns of text to join, as in `Body+Question`
    ground_truth: str | None = None
    problem_id: str | None = None
    benchmark: str | None = None


@dataclass
class TracesConfig:
    columns: TraceColumns = field(default_factory=TraceColumns)
    problem_columns: ProblemColumns = field(default_factory=ProblemColumns)
    skip_bad_rows: bool = False  # leave out and count the trace rows that cannot be read, instead of stopping
