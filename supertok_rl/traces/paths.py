"""Turns files, folders and globs into files, in an order that is the same on every machine."""

import os
import re
from collections.abc import Iterable, Iterator
from glob import glob
from pathlib import Path
from typing import NamedTuple

from supertok_rl.errors import InputError
from supertok_rl.files import PathLike

Paths = PathLike | Iterable[PathLike]

_DATA_FILE = re.compile(r"\.(parquet|(jsonl?|ndjson)(\.gz)?)$", re.IGNORECASE)


class DataFile(NamedTuple):
    path: Path
    may_be_metadata: bool  # a .json met in a folder, where tools also keep their settings and summaries


def find_files(paths: Iterable[Paths]) -> list[DataFile]:
    """Arguments keep their order. Within a folder or glob, names sort with numbers as numbers: 2 before 10."""
    names = [name for given in paths for name in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not names:
        raise InputError("No input was given. Name a file, a folder or a glob.")
    return [file for name in names for match in _matches(Path(name).expanduser()) for file in _files_at(match)]


def _matches(path: Path) -> list[Path]:
    if path.exists():
        return [path]
    matches = [Path(name) for name in glob(str(path), recursive=True)]  # noqa: PTH207 - Path.glob needs a root
    if not matches:
        raise InputError(f"{path} matches no file or folder. Check the path.")
    # `**` matches a folder and also what is in it, which must not be read twice.
    found = set(matches)
    return sorted((match for match in matches if found.isdisjoint(match.parents)), key=_natural_order)


def _files_at(path: Path) -> list[DataFile]:
    if not path.is_dir():
        return [DataFile(path, False)]
    files = sorted(_walk(path), key=_natural_order)
    if not files:
        raise InputError(f"{path} holds no .jsonl, .json or .parquet file, gzipped or not. Check the path.")
    return [DataFile(file, file.suffix.lower() == ".json") for file in files]


def _walk(folder: Path) -> Iterator[Path]:
    for child in folder.iterdir():
        if child.name.startswith("."):
            continue
        if not child.is_dir():
            if _DATA_FILE.search(child.name):
                yield child
        elif not child.is_symlink():
            yield from _walk(child)


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"([0-9]+)", path.as_posix())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.as_posix()
