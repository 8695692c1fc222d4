"""Atomic results: a file or folder appears under its name whole, or not at all."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO
from uuid import uuid4

import orjson

from supertok_rl.errors import InputError

PathLike = str | os.PathLike[str]

_PARTIAL = ".partial"


def refuse_existing(path: PathLike, overwrite: bool) -> None:
    """Call before long work, so that the refusal does not come at its end. An empty folder holds no result."""
    path = Path(path)
    if not overwrite and path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} already exists. Choose another --out, or pass --overwrite.")


def refuse_folder(path: PathLike, overwrite: bool, marker: str) -> None:
    """`marker` names a file that every such result holds. A folder without it is someone's other work, so not even
    `overwrite` replaces it."""
    path = Path(path)
    refuse_existing(path, overwrite)
    if path.exists() and not (path / marker).exists() and (path.is_file() or any(path.iterdir())):
        raise InputError(f"{path} holds no {marker}, so it is not an earlier result. Choose another --out.")


def open_locked(path: Path, guarded: Path) -> BinaryIO:
    """Open a file for appending, and keep other runs away from `guarded` until every copy of it is closed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.open("a+b")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise InputError(f"Another run is writing {guarded}. Wait for it, or choose another --out.") from None
    return file


def _scratch_beside(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid4().hex[:8]}{_PARTIAL}")


def _flush_to_disk(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def remove(path: Path) -> None:
    """Delete a file or folder if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partials(folder: Path) -> None:
    """Delete what killed writers left in a folder. Only for a folder that no other process is writing to."""
    for leftover in folder.glob(f".*{_PARTIAL}"):
        remove(leftover)


@contextmanager
def atomic_file(path: PathLike, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch path, which becomes `path` if the block succeeds."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    refuse_existing(path, overwrite)
    scratch = _scratch_beside(path)
    try:
        yield scratch
        _flush_to_disk(scratch)
        scratch.replace(path)
    finally:
        remove(scratch)


@contextmanager
def atomic_folder(path: PathLike, overwrite: bool = False, *, marker: str) -> Iterator[Path]:
    """Yield an empty scratch folder, which becomes `path` if the block succeeds. See `refuse_folder` for `marker`."""
    path = Path(path).resolve()
    refuse_folder(path, overwrite, marker)
    scratch, replaced = _scratch_beside(path), _scratch_beside(path)
    scratch.mkdir()
    try:
        yield scratch
        for file in scratch.rglob("*"):
            if file.is_file():
                _flush_to_disk(file)
        if path.exists():
            path.rename(replaced)
        scratch.rename(path)
        remove(replaced)
    finally:
        remove(scratch)


def write_text(path: PathLike, text: str, overwrite: bool = True) -> None:
    with atomic_file(path, overwrite) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any, overwrite: bool = True) -> None:
    options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    write_text(path, orjson.dumps(value, option=options).decode(), overwrite)


def json_line(row: Any) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE)


def write_jsonl(path: PathLike, rows: Iterable[Any], overwrite: bool = True) -> None:
    with atomic_file(path, overwrite) as scratch, scratch.open("wb") as file:
        file.writelines(map(json_line, rows))
