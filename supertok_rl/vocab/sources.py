"""Gathers a tokenizer's definition from a folder, the hub or a live object."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from supertok_rl.errors import InputError
from supertok_rl.vocab.table import TABLE_FILE

TOKENIZER_FILE = "tokenizer.json"
# The key in tokenizer_config.json that marks an extended tokenizer. transformers keeps it through load and save.
EXTENDED_KEY = "supertok_first_id"
# vLLM and verl load a multimodal model's processor even where every prompt is text.
PROCESSOR_FILES = (
    "processor_config.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "chat_template.json",
)


@dataclass(frozen=True)
class TokenizerSource:
    name: str
    definition: bytes  # tokenizer.json
    settings: dict[str, Any]  # tokenizer_config.json, with the chat template and the named special tokens
    stop_ids: list[int]  # from generation_config.json
    table_file: Path | None


def read_named(name: str) -> TokenizerSource:
    """From a folder, a tokenizer.json or a hub name."""
    path = Path(name).expanduser()
    home = str(path.parent) if path.is_file() else name
    definition = path if path.is_file() else find_model_file(home, TOKENIZER_FILE)
    if definition is None:
        raise InputError(
            f"Found no {TOKENIZER_FILE} for {name!r}. Give a model's folder or a hub name that can be reached. "
            "For a model that has none, `AutoTokenizer.from_pretrained(model).save_pretrained(folder)` writes one."
        )
    settings = read_model_json(home, "tokenizer_config.json")
    if "added_tokens_decoder" not in settings:  # older folders name their special tokens apart
        settings |= read_model_json(home, "special_tokens_map.json")
    if template := find_model_file(home, "chat_template.jinja"):
        settings["chat_template"] = template.read_text(encoding="utf-8")
    return _source(name, home, definition.read_bytes(), settings, download=True)


def read_object(tokenizer: Any) -> TokenizerSource:
    """From a transformers tokenizer or a `tokenizers.Tokenizer`."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    home = str(getattr(tokenizer, "name_or_path", ""))
    settings = {
        **getattr(tokenizer, "special_tokens_map", {}),
        "chat_template": getattr(tokenizer, "chat_template", None),
    }
    if EXTENDED_KEY in getattr(tokenizer, "init_kwargs", {}):
        settings[EXTENDED_KEY] = tokenizer.init_kwargs[EXTENDED_KEY]
    return _source(home or type(tokenizer).__name__, home, backend.to_str().encode(), settings, download=False)


def read_model_json(home: str, file: str, download: bool = True) -> dict[str, Any]:
    """A JSON file of a model's folder or hub repository; empty if there is none."""
    found = find_model_file(home, file, download)
    try:
        return dict(orjson.loads(found.read_bytes())) if found else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{found} is not a JSON object ({error}). Download or save the tokenizer again.") from None


def read_text_config(home: str, download: bool = True) -> dict[str, Any]:
    """A model's config.json, with a multimodal model's part about text laid over it."""
    config = read_model_json(home, "config.json", download)
    return config | (config.get("text_config") or {})


def refuse_quantised(home: str, why: str = "such weights cannot be trained") -> None:
    """By its config, since loading such weights needs packages of its own, or silently converts them."""
    config = read_text_config(home)
    if quantisation := config.get("quantization_config") or config.get("quantization"):
        method = quantisation.get("quant_method", "by its config") if isinstance(quantisation, dict) else quantisation
        raise InputError(
            f"{home} is quantised ({method}), and {why}. Give the model in bfloat16. "
            "For gpt-oss, load it with `Mxfp4Config(dequantize=True)` and save it with `save_original_format=False`."
        )


def _source(name: str, home: str, definition: bytes, settings: dict[str, Any], download: bool) -> TokenizerSource:
    # transformers and vLLM both fall back on the model's config, which is all that the small Qwen3.5 models have.
    generation = read_model_json(home, "generation_config.json", download) or read_text_config(home, download)
    stop_ids = generation.get("eos_token_id")
    stop_ids = [stop_ids] if isinstance(stop_ids, int) else stop_ids or []
    return TokenizerSource(
        name, definition, settings, stop_ids, find_model_file(home, TABLE_FILE, EXTENDED_KEY in settings)
    )


def find_model_file(home: str, file: str, download: bool = True) -> Path | None:
    """A file of a model's folder or hub repository; None if there is none."""
    if not home:
        return None
    if (folder := Path(home).expanduser()).is_dir():
        return folder / file if (folder / file).is_file() else None

    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        # The cache also remembers which files a model lacks, so a warm start makes no request.
        found = hub.try_to_load_from_cache(home, file)
        if found is None and download:
            found = hub.hf_hub_download(home, file)
    except errors.GatedRepoError:
        raise InputError(f"{home} is gated. Accept its terms on the hub, then run `hf auth login`.") from None
    except (errors.EntryNotFoundError, errors.RepositoryNotFoundError, errors.HFValidationError):
        return None
    except errors.HfHubHTTPError as error:
        raise InputError(f"{home} is not a folder, and the hub did not give its {file}: {error}") from None
    return Path(found) if isinstance(found, str) else None


def copy_model_files(source: str, folder: Path, names: Iterable[str]) -> None:
    """Those of them that the model's folder or hub repository has."""
    for name in names:
        if found := find_model_file(source, name):
            shutil.copyfile(found, folder / name)
