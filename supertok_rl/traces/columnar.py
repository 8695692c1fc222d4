"""What pyarrow reads for us: Parquet, Arrow and zstd. It is imported only when a file needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any, BinaryIO

from supertok_rl.traces.rows import CHUNK_BYTES, damaged

ARROW_FILE, ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"  # how they start

_BATCH_ROWS = 64


def parquet_rows(path: Path) -> Iterator[dict[str, Any]]:
    from pyarrow.parquet import ParquetFile

    with _naming_damage(path, "Parquet"), ParquetFile(path, buffer_size=CHUNK_BYTES, pre_buffer=False) as file:
        for batch in file.iter_batches(_BATCH_ROWS, use_threads=False):
            yield from batch.to_pylist()


def arrow_rows(path: Path, is_stream: bool) -> Iterator[dict[str, Any]]:
    """Hugging Face's data sets are saved as streams; Feather is the file format."""
    import pyarrow

    with _naming_damage(path, "Arrow"), pyarrow.OSFile(str(path)) as file:
        if is_stream:
            batches = pyarrow.ipc.open_stream(file)
        else:
            reader = pyarrow.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        for batch in batches:
            for start in range(0, len(batch), _BATCH_ROWS):
                yield from batch.slice(start, _BATCH_ROWS).to_pylist()


def zstd_stream(file: BinaryIO) -> BinaryIO:
    import pyarrow

    return BufferedReader(pyarrow.CompressedInputStream(file, "zstd"), CHUNK_BYTES)


@contextmanager
def _naming_damage(path: Path, format_name: str) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError, UnicodeDecodeError) as error:
        raise damaged(path, format_name, error) from None
