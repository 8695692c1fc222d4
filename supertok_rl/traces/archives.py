"""The two zip files that tools leave their samples in: Inspect's `.eval` log, and slime's `torch.save` dump."""

import pickle
import zlib
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from supertok_rl.errors import InputError
from supertok_rl.traces.columnar import zstd_stream
from supertok_rl.traces.paths import natural_order
from supertok_rl.traces.rows import MAX_ROW_BYTES, damaged, parse_row
from supertok_rl.traces.wrappers import shared_columns

_ZIP_ZSTD = 93
_INSPECT_HEADERS = ("header.json", "_journal/start.json")  # a log that is still being written has only the second


def archive_rows(path: Path) -> Iterator[Any]:
    try:
        with ZipFile(path) as archive:
            members = {member.filename: member for member in archive.infolist()}  # a sample's last attempt stands
            if header := next((members[name] for name in _INSPECT_HEADERS if name in members), None):
                shared = shared_columns(parse_row(_content(archive, header)))
                samples = [name for name in members if name.startswith("samples/") and name.endswith(".json")]
                for name in sorted(samples, key=natural_order):
                    sample = parse_row(_content(archive, members[name]))
                    yield shared | sample if isinstance(sample, dict) else sample
            elif pickled := next((name for name in members if name.endswith("/data.pkl")), None):
                with archive.open(pickled) as file:
                    yield _plain_data(_PlainUnpickler(file), path)
            else:
                raise InputError(
                    f"{path} is a zip file, but no Inspect log or slime dump. Unpack it, or save a workbook as CSV."
                )
    except InputError:
        raise
    except (BadZipFile, EOFError, OSError, zlib.error, RuntimeError, ValueError) as error:
        raise damaged(path, "zip", error) from None


def _content(archive: ZipFile, member: ZipInfo) -> bytes:
    """Up to one byte past the limit for a row."""
    if member.compress_type != _ZIP_ZSTD:
        with archive.open(member) as file:
            return file.read(MAX_ROW_BYTES + 1)
    # Before Python 3.14, zipfile lacks zstd, so it is asked for the bytes as they are stored.
    stored = copy(member)
    stored.compress_type, stored.file_size = ZIP_STORED, member.compress_size
    del stored.CRC
    with archive.open(stored) as file:
        content = zstd_stream(file).read(min(member.file_size, MAX_ROW_BYTES + 1))  # type: ignore[arg-type]
    if len(content) <= MAX_ROW_BYTES and zlib.crc32(content) != member.CRC:
        raise BadZipFile(f"{member.filename} fails its checksum")
    return content


class _Opaque:
    """Stands for any object in a pickle that is not plain data, such as a tensor."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    def __call__(self, *_: Any) -> "_Opaque":
        return self

    __setstate__ = __setitem__ = append = extend = __init__


class _PlainUnpickler(pickle.Unpickler):
    """Imports and runs nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        return _Opaque

    def persistent_load(self, _: Any) -> None:
        return None


def _plain_data(unpickler: _PlainUnpickler, path: Path) -> Any:
    try:
        dump = unpickler.load()
    except (pickle.UnpicklingError, ValueError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {path} ({error}). Save its samples as JSON Lines.") from None
    if not isinstance(dump, dict) or "samples" not in dump:
        raise InputError(f"{path} holds no `samples`, so it is not a dump of slime's rollouts. Check the path.")
    return dump
