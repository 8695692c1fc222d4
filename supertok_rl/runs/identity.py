"""What a result is made from. Inputs count by their contents, so moving or copying one changes nothing."""

import ast
import re
from contextlib import suppress
from functools import cache, partial
from hashlib import blake2b
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import orjson

from supertok_rl.config import Config
from supertok_rl.config.setting import Result
from supertok_rl.errors import ConfigError

_BESIDE_WEIGHTS = (".json", ".jinja", ".txt", ".model", ".tiktoken", ".py")
_SAMPLES_OF_WEIGHTS = 256


def digest(value: Any, size: int = 8) -> str:
    encoded = orjson.dumps(value, option=orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS, default=str)
    return blake2b(encoded, digest_size=size).hexdigest()


def settings_behind(config: Config, results: Result) -> dict[str, Any]:
    """The settings that the schema marks as changing any of these results. What one names stands in its place."""
    identities = {"file": file_identity, "function": function_identity, "model": model_identity}
    return {
        key: identities[setting.names](value) if setting.names and value else value
        for key, setting, value in config.walk()
        if setting.changes & results
    }


def file_identity(source: str | Path) -> str:
    """Of all the bytes of a file, or of the files in a folder. Anything else stands for itself."""
    path = Path(source).expanduser()
    if path.is_dir():
        return digest({file.name: file_identity(file) for file in path.iterdir() if file.is_file()})
    return _read_whole(path.resolve(), path.stat().st_ctime_ns) if path.is_file() else str(source)


@cache
def _read_whole(file: Path, _changed_at: int) -> str:
    hasher = blake2b()
    with file.open("rb") as opened:
        for block in iter(partial(opened.read, 1 << 20), b""):
            hasher.update(block)
    return hasher.hexdigest()


def model_identity(model: str) -> str:
    """Of a folder's weights, config, tokenizer and code. A hub name stands for itself."""
    beside = [file for file in Path(model).expanduser().glob("[!.]*") if file.suffix in _BESIDE_WEIGHTS]
    return digest([weights_identity(model), {file.name: file_identity(file) for file in beside}])


def weights_identity(model: str) -> str:
    """Of evenly spaced samples from each file of weights, since reading them all would take minutes."""
    files = sorted(file for kind in ("*.safetensors", "*.bin") for file in Path(model).expanduser().glob(kind))
    hasher = blake2b(digest_size=12)
    for file in files:
        with file.open("rb") as weights:
            for part in range(_SAMPLES_OF_WEIGHTS):
                weights.seek(file.stat().st_size * part // _SAMPLES_OF_WEIGHTS)
                hasher.update(weights.read(4096))
    return hasher.hexdigest() if files else model


def function_identity(spec: str) -> str:
    """Of the code of a `module:function` or `file.py:function`, without comments or layout.

    That is its file, and the files beside it that it imports. Code that only a cluster has stands for itself.
    """
    place, _, name = spec.rpartition(":")
    file = Path(place if place.endswith(".py") else f"{place.replace('.', '/')}.py").expanduser()
    with suppress(ImportError, ValueError):
        if not place.endswith(".py") and (module := find_spec(place)) and module.origin:
            file = Path(module.origin)
    if file.suffix != ".py" or not file.is_file():
        return spec
    sources: dict[Path, str] = {}
    files = [file]
    for file in files:  # it grows as imports are found
        if file not in sources and file.is_file():
            try:
                tree = ast.parse(file.read_bytes())
            except (SyntaxError, ValueError) as error:
                raise ConfigError(f"{spec} cannot be loaded, because {file} is not valid Python: {error}") from None
            sources[file] = ast.unparse(tree)
            imports = " ".join(ast.unparse(n) for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom))
            files += [file.with_name(f"{word}.py") for word in re.findall(r"\w+", imports)]
    return digest([name, list(sources.values())])
