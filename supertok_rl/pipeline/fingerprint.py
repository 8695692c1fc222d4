"""Digests that change when a stage's settings or input files do."""

from hashlib import blake2b
from pathlib import Path
from typing import Any

import orjson

# Reading a model's weights on every rerun would take minutes, so larger files go by size and time.
_LARGEST_READ = 256 << 20


def digest(value: Any) -> str:
    encoded = orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS, default=str)
    return blake2b(encoded, digest_size=12).hexdigest()


def contents(source: str | Path) -> Any:
    """What a file or folder holds, wherever it lies. Anything else, such as a hub name, stands for itself."""
    path = Path(source).expanduser()
    if path.is_dir():
        return {file.name: contents(file) for file in path.iterdir() if file.is_file()}
    if not path.is_file():
        return str(source)
    if (stat := path.stat()).st_size > _LARGEST_READ:
        return stat.st_size, stat.st_mtime_ns
    return blake2b(path.read_bytes()).hexdigest()
