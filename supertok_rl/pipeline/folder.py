"""The run folder: what each stage was run with, whether it finished, and who holds the folder now."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import orjson

from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import open_locked, remove_partials, write_json
from supertok_rl.runs.results import remove_result

FORMAT = 1
RECORD = "run.json"
CONFIG = "config.yaml"
SUPERSEDED = "superseded"
REHEARSAL = "rehearsal"
_LOCK = ".lock"


@dataclass
class Attempt:
    """One go at a stage. Later stages name its `id`, so redoing it redoes them."""

    id: str
    key: str  # a digest of its settings and inputs
    finished: bool = False
    seconds: float = 0.0
    peak_memory_mb: int = 0  # of all its processes together
    work_seconds: dict[str, float] = field(default_factory=dict)  # the part of its time that grows with the job


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.facts: dict[str, Any] = {}
        self.attempts: dict[str, Attempt] = {}
        self._read()

    def _read(self) -> None:
        record = self.path / RECORD
        if not record.exists():
            if any(entry.name != REHEARSAL for entry in self.path.glob("[!.]*")):
                raise InputError(f"{self.path} holds files but no {RECORD}, so it is not a run. Choose another --out.")
            return
        try:
            self.facts = orjson.loads(record.read_bytes())
            if (version := self.facts.pop("format")) != FORMAT:
                raise ValueError(f"it has format {version}, and this version reads format {FORMAT}")
            self.attempts = {name: Attempt(**attempt) for name, attempt in self.facts.pop("stages").items()}
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"Cannot read {record} ({error}). Restore it, or choose another --out.") from None

    def save(self) -> None:
        stages = {name: asdict(attempt) for name, attempt in self.attempts.items()}
        write_json(self.path / RECORD, {"format": FORMAT, **self.facts, "stages": stages})

    @contextmanager
    def hold(self) -> Iterator[int]:
        """Keep other runs out. Yields the lock's descriptor; a stage that inherits it holds the folder too."""
        with open_locked(self.path / _LOCK, self.path) as lock:
            self._read()
            remove_partials(self.path)
            yield lock.fileno()

    def is_finished(self, stage: str, key: str, output: str) -> bool:
        attempt = self.attempts.get(stage)
        return attempt is not None and attempt.finished and attempt.key == key and (self.path / output).exists()

    def begin(self, stage: str, key: str, output: str, overwrite: bool) -> Attempt:
        """Go on with an interrupted attempt that had the same key, or start a new one."""
        attempt = self.attempts.get(stage)
        if attempt is None or attempt.finished or attempt.key != key:
            self.retire(stage, output, overwrite)
            attempt = self.attempts[stage] = Attempt(uuid4().hex[:8], key)
            self.save()
        return attempt

    def retire(self, stage: str, output: str, overwrite: bool) -> None:
        """Clear a stage's outdated output. It may have cost GPU days, so it is deleted only on request."""
        attempt, old = self.attempts.get(stage), self.path / output
        if overwrite and attempt:
            remove_result(old)
        if old.exists():  # under `overwrite`, whatever the stage did not write
            aside = self.path / SUPERSEDED / f"{attempt.id if attempt else uuid4().hex[:8]}-{old.name}"
            aside.parent.mkdir(exist_ok=True)
            old.rename(aside)
        if self.attempts.pop(stage, None):
            self.save()
