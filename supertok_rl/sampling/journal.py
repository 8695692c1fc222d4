"""The responses that `generate` has sampled so far, kept so that a killed run goes on where it was."""

import os
from glob import escape
from pathlib import Path

import orjson

from supertok_rl.progress import say
from supertok_rl.runs.atomic import json_line, open_locked
from supertok_rl.sampling.loop import Rollout, Stop


class Journal:
    """An append-only file beside `out`, named after the settings, so that other settings never read it."""

    def __init__(self, out: Path, fingerprint: str) -> None:
        self._path = out.with_name(f".{out.name}.{fingerprint}.journal")
        self._pattern = f".{escape(out.name)}.{'?' * len(fingerprint)}.journal"
        self._file = open_locked(self._path, out)
        self._offsets = self._index()
        if not self._offsets and len(list(out.parent.glob(self._pattern))) > 1:
            say(f"An unfinished run for {out} had another model or other settings, so this one starts afresh.")

    def __enter__(self) -> "Journal":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            for journal in self._path.parent.glob(self._pattern):
                journal.unlink(missing_ok=True)
        elif not self._offsets:
            self._path.unlink(missing_ok=True)
        self._file.close()

    def __contains__(self, seed: int) -> bool:
        return seed in self._offsets

    def add(self, seed: int, rollout: Rollout) -> None:
        offset = self._file.seek(0, os.SEEK_END)
        self._file.write(json_line([seed, rollout]))
        self._file.flush()
        self._offsets[seed] = offset

    def read(self, seed: int) -> Rollout:
        self._file.seek(self._offsets[seed])
        fields = orjson.loads(self._file.readline())[1]
        return Rollout(**fields | {"stop": fields["stop"] and Stop(**fields["stop"])})

    def _index(self) -> dict[int, int]:
        """Where each whole line starts. The file is cut at the first line that a kill left incomplete."""
        offsets, end = {}, self._file.seek(0)
        for line in self._file:
            try:
                seed, _ = orjson.loads(line[:-1])  # without its newline, the line loses its bracket and fails
            except ValueError:
                break
            offsets[seed] = end
            end += len(line)
        self._file.truncate(end)
        return offsets
