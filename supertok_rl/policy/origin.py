"""Whether traces are a model's own, which decides how it is taught."""

from collections import Counter
from pathlib import Path
from typing import Any

import orjson

from supertok_rl.errors import InputError
from supertok_rl.runs.kinds import EXTENDED_MODEL, SFT_MODEL

# Of a trace's surprisal to the model's entropy along it. Sampling at a low temperature gives less, and it is on such
# traces that cross-entropy sharpens a model. Another model's text gives about 1, or more.
_MOST_SURPRISE = 0.8


def usual_author(authors: Counter[str | None]) -> str | None:
    return max(authors, key=authors.__getitem__, default=None)


def are_own(author: str | None, model: str, surprise: float | None = None) -> bool:
    """By the model that the traces name, by their `surprise`, or by what `extend` found on that author's traces."""
    record = record_of(model, EXTENDED_MODEL.marker)
    if record.get("own_traces") and record.get("author") == author:
        return True
    base = record.get("model", model)
    is_named = author is not None and Path(author).name.casefold() == Path(base).name.casefold()
    return is_named or (surprise is not None and surprise < _MOST_SURPRISE)


def objective_of(model: str) -> str | None:
    """How `sft` taught it, if it did. 0.1.0 had one way, and did not record it."""
    record = record_of(model, SFT_MODEL.marker)
    return record.get("objective", "cross_entropy") if record else None


def record_of(model: str, marker: str) -> dict[str, Any]:
    """What `extend` or `sft` wrote into a folder; empty for any other model."""
    file = Path(model).expanduser() / marker
    try:
        return dict(orjson.loads(file.read_bytes())) if file.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error}). Restore it, or delete it and set sft.objective.") from None
