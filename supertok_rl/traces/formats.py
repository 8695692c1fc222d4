"""Streams the rows of one file, whatever its format and whatever they mean."""

import bz2
import codecs
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any, BinaryIO

from supertok_rl.errors import InputError
from supertok_rl.traces.archives import archive_rows
from supertok_rl.traces.columnar import ARROW_FILE, ARROW_STREAM, arrow_rows, parquet_rows, zstd_stream
from supertok_rl.traces.delimited import delimited_rows
from supertok_rl.traces.rows import CHUNK_BYTES, damaged, json_rows

_COMPRESSIONS: dict[str, tuple[tuple[bytes, ...], Any]] = {
    "gzip": ((b"\x1f\x8b",), gzip.open),
    "zstd": ((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"), zstd_stream),  # the second is how pzstd starts
    "bzip2": ((b"BZh",), bz2.open),
    "xz": ((b"\xfd7zXZ",), lzma.open),
}
_JSON_NAME = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$", re.IGNORECASE)
_PEEKED_BYTES = 4096
_INFLATED_BYTES = 1 << 17  # at a time, which is faster than the decompressors' own small buffers


def read_rows(path: Path) -> Iterator[tuple[int, Any]]:
    """Each row with its number, which in a text file is its line. A row that cannot be parsed comes as a `BadRow`.

    The content decides the format, since `.json` files often hold lines, and a pipe has no suffix.
    """
    compression = None
    try:
        with BufferedReader(FileIO(path), CHUNK_BYTES) as file:
            magic = file.peek(8)[:8]
            compression = next((name for name, (starts, _) in _COMPRESSIONS.items() if magic.startswith(starts)), None)
            if compression:
                yield from _text_rows(BufferedReader(_COMPRESSIONS[compression][1](file), _INFLATED_BYTES), path)
            elif magic.startswith(b"PAR1"):
                yield from enumerate(parquet_rows(path), 1)
            elif magic.startswith((ARROW_FILE, ARROW_STREAM)):
                yield from enumerate(arrow_rows(path, magic.startswith(ARROW_STREAM)), 1)
            elif magic.startswith(b"PK\x03\x04"):
                yield from enumerate(archive_rows(path), 1)
            else:
                yield from _text_rows(file, path)
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if compression:
            raise damaged(path, compression, error) from None
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _text_rows(file: BinaryIO, path: Path) -> Iterator[tuple[int, Any]]:
    start = file.peek(_PEEKED_BYTES)[:_PEEKED_BYTES].removeprefix(codecs.BOM_UTF8).lstrip()  # type: ignore[attr-defined]
    if _JSON_NAME.search(path.name) or start[:1] in (b"{", b"[", b""):
        return json_rows(file)
    return delimited_rows(file)
