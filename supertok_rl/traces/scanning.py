"""The walk over files and rows that traces and problems share, with its errors and its account of what was left out."""

import reprlib
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, Protocol, TypeVar

from supertok_rl.errors import InputError
from supertok_rl.progress import say
from supertok_rl.traces.columns import Columns, MissingColumn
from supertok_rl.traces.dumps import FailedRequest
from supertok_rl.traces.paths import DataFile, Paths, find_files
from supertok_rl.traces.rows import BadRow, UnreadableRest, read_rows

Record = TypeVar("Record")

# Where an object that wraps a whole file keeps its rows.
_WRAPPER_KEYS = (
    "data",
    "rows",
    "records",
    "results",
    "samples",
    "examples",
    "items",
    "traces",
    "problems",
    "questions",
)


class RowReader(Protocol[Record]):
    """Reads the rows of one file."""

    columns: Columns

    def read(self, row: dict[str, Any], origin: str) -> list[Record]: ...


def scan(
    paths: Iterable[Paths], new_reader: Callable[[], RowReader[Record]], noun: str, skip_bad_rows: bool = False
) -> Iterator[Record]:
    files = find_files(paths)

    def records() -> Iterator[Record]:
        metadata = []
        for file in files:
            if complaint := (yield from _scan_file(file, new_reader(), noun, skip_bad_rows)):
                metadata.append(complaint)
                if len(metadata) == len(files):
                    raise InputError(metadata[0])
                say(f"Skipped {file.path}: it holds no {noun}.")

    return records()


def _scan_file(
    file: DataFile, reader: RowReader[Record], noun: str, skip_bad_rows: bool
) -> Generator[Record, None, str | None]:
    """Returns why the file was taken for metadata, if it was."""
    rows_read, left_out, first_complaint = 0, 0, ""
    for number, row in _unwrapped(read_rows(file.path)):
        origin = f"{file.path}, row {number}"
        try:
            if not isinstance(row, dict):
                raise row if isinstance(row, BadRow) else _not_an_object(row)
            records = reader.read(row, origin)
        except BadRow as error:
            complaint = f"{origin}: {error}"
            if file.may_be_metadata and not rows_read and isinstance(error, MissingColumn):
                return complaint
            if not isinstance(error, FailedRequest) and (not skip_bad_rows or isinstance(error, UnreadableRest)):
                raise InputError(complaint) from None
            left_out += 1
            first_complaint = first_complaint or complaint
        else:
            rows_read += 1
            yield from records
    if not rows_read:
        raise InputError(first_complaint or f"{file.path} is empty: it holds no {noun}. Check the path.")
    if unseen := reader.columns.never_seen():
        raise InputError(f"{file.path}: {unseen}")
    if left_out:
        say(f"Left out {left_out:,} of {left_out + rows_read:,} rows. The first was {first_complaint}")
    return None


def _not_an_object(row: Any) -> BadRow:
    return MissingColumn(f'it is {reprlib.repr(row)}, not an object. Write each row as {{"column": value, ...}}.')


def _unwrapped(rows: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    """A file that is one object may hold its rows under a key, or keyed by their ids."""
    first = next(rows, None)
    if first is None:
        return
    inner = _rows_inside(first[1]) if isinstance(first[1], dict) else None
    second = None if inner is None else next(rows, None)
    if inner is not None and second is None:
        yield from enumerate(inner, 1)
        return
    yield from filter(None, (first, second))
    yield from rows


def _rows_inside(whole: dict[str, Any]) -> list[Any] | None:
    if any(key in whole for key in ("response", "prompt", "question", "problem", "messages")):
        return None
    for key in _WRAPPER_KEYS:
        if isinstance(inner := whole.get(key), list) and inner and all(isinstance(row, dict) for row in inner):
            return inner
    inner = list(whole.values())
    is_keyed = len(inner) > 1 and all(isinstance(row, dict) and row.keys() == inner[0].keys() for row in inner)
    return inner if is_keyed else None
