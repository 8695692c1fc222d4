"""Writing to disk. A verb's result goes through `results.writing`; these serve files in a place that a verb holds."""

from supertok_rl.files.atomic import (
    PathLike,
    atomic_file,
    json_line,
    open_locked,
    remove,
    remove_partials,
    write_json,
    write_jsonl,
    write_text,
)

__all__ = [
    "PathLike",
    "atomic_file",
    "json_line",
    "open_locked",
    "remove",
    "remove_partials",
    "write_json",
    "write_jsonl",
    "write_text",
]
