"""The keys under which 0.1.0 kept unfinished work, so that it still resumes. No key may change."""

import zlib
from collections.abc import Iterable
from hashlib import blake2b
from pathlib import Path
from typing import Any

import orjson

from supertok_rl.config import Config
from supertok_rl.config.removed import FORMER_DEFAULTS, REMOVED

_GENERATE = "max_tokens temperature top_p top_k early_stop bf16"
_STOPPING = """mode threshold window template_share doubt_weight min_words false_stop chunk_tokens close_at_budget
    answer_room answer_limit closing_text"""
_SFT = """mode control first_layers last_layers lora_rank lora_alpha learning_rate rows_learning_rate leak_weight epochs
    steps batch_size accumulation warmup weight_decay max_length max_traces only_correct held_out bf16"""


def journal_key(model: str, revision: str | None, config: Config) -> str:
    if config.chat or (config.generate.early_stop and config.moves.thinking_tags):
        return ""  # it had no such settings, so its responses are others
    files = [
        file for file in sorted(Path(model).glob("*")) if file.suffix in (".json", ".jinja", ".safetensors", ".bin")
    ]
    stopping, cues = None, config.moves.cues
    if config.generate.early_stop:
        stopping = _section(config, "stopping", _STOPPING), config.moves.prompt_opens_thinking, cues
        files += [Path(cues)] if cues else []
    versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    source = str(Path(model).resolve()) if Path(model).is_dir() else (model, revision)
    encoded = orjson.dumps([source, versions, _section(config, "generate", _GENERATE), stopping])
    return f"{int(blake2b(encoded, digest_size=8).hexdigest(), 16) >> 1:016x}"


def checkpoints_key(model: Any, examples: Iterable[Any], config: Config, layout: str) -> str:
    import torch

    if config.sft.objective == "distill":
        return ""
    settings = _section(config, "sft", _SFT) | {"mode": config.sft.mode or FORMER_DEFAULTS["sft.mode"]}
    hasher = blake2b(orjson.dumps([settings, config.seed, layout]), digest_size=8)
    hasher.update(model.config.to_json_string().encode())
    for example in examples:
        hasher.update(example.ids.tobytes() + example.roles.tobytes())
    for parameter in model.parameters():
        hasher.update(zlib.crc32(parameter.detach().contiguous().view(-1).view(torch.uint8).numpy()).to_bytes(4, "big"))
    return hasher.hexdigest()


def _section(config: Config, section: str, names: str) -> dict[str, Any]:
    values = {key: default for key, (default, _) in REMOVED.items()} | {key: value for key, _, value in config.walk()}
    return {name: values[f"{section}.{name}"] for name in names.split()}
