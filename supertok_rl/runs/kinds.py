"""How each verb's result is told from other people's work: a file by how it opens, a folder by the names in it."""

import mmap
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class FileKind:
    verb: str
    opening: bytes  # a regular expression

    def wrote(self, file: Path) -> bool:
        if file.is_symlink() or not file.is_file() or not file.stat().st_size:
            return False
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return re.match(self.opening, content) is not None


@dataclass(frozen=True)
class FolderKind:
    verb: str
    marker: str  # the file that every such result holds
    names: str  # a regular expression for the paths of its other files, within the folder

    def wrote(self, file: Path, folder: Path) -> bool:
        name = file.relative_to(folder).as_posix()
        if file.is_symlink() or not (name == self.marker or re.fullmatch(self.names, name)):
            return False
        return name not in _RECORDS or _RECORDS[name].wrote(file)


Kind = FileKind | FolderKind

SAMPLES = FileKind("generate", rb'\{"response":.*"seed":-?\d+,"stopped":(true|false)')
CALIBRATION = FileKind("calibrate", rb"# Threshold \S+, from ")
COMPARISON = FileKind("compare", rb'\{\s*"format": \d+,\s*"unit": ')
GATE = FileKind("run", rb'\{\s*"passed": (true|false),[^{]*"measures": ')
REPORT = FileKind("report", rb"<!doctype html>(?s:.{0,200000}?)<p>supertok report")

# Other tools use these names too.
_RECORDS = {
    "summary.json": FileKind("mine", rb'\{\s*"format": \d+,\s*"rule": '),
    "extend.json": FileKind("extend", rb'\{\s*"model": .*\s*"supertokens": '),
    "sft.json": FileKind("sft", rb'\{\s*"model": .*\s*"settings": '),
}
_MODEL = (
    r"(config|generation_config|tokenizer|tokenizer_config|special_tokens_map|supertokens)\.json|chat_template\.jinja"
    r"|model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json"
)
# verl saves a tokenizer through transformers, with all of its files and a model's own code.
_VERL_MODEL = (
    rf"{_MODEL}|(vocab|added_tokens|chat_template|\w*processor_config)\.json|merges\.txt|tokenizer\.model"
    r"|additional_chat_templates/.*|(modeling|configuration|tokenization|\w*processing)_\w+\.py"
)
_VERL_WORKER = (
    rf"\w+_world_size_\d+_rank_\d+\.pt|(fsdp|transformer)_config\.json|dist_ckpt/.*|huggingface/({_VERL_MODEL})"
)

VOCABULARY = FolderKind("mine", "supertokens.json", r"summary\.json")
EXTENDED_MODEL = FolderKind("extend", "extend.json", _MODEL)
SFT_MODEL = FolderKind("sft", "sft.json", _MODEL)
TRAINED_MODEL = FolderKind("train", "config.json", _VERL_MODEL)
TESTBED = FolderKind("run", "test.jsonl", rf"(train|dev)\.jsonl|model/(sft\.json|{_MODEL})")
TRAINING = FolderKind(
    "train",
    "train.json",
    r"verl\.(yaml|log)|metrics\.jsonl|\.metrics\.(attempt|early)\.jsonl|\.train\.lock|data/(train|val)\.parquet"
    rf"|model/({_VERL_MODEL})|checkpoints/latest_checkpointed_iteration\.txt"
    rf"|checkpoints/global_step_\d+/(data\.pt|transfer_queue/.*|(actor|critic)/({_VERL_WORKER}))",
)
FOLDER_KINDS = (VOCABULARY, EXTENDED_MODEL, SFT_MODEL, TESTBED, TRAINING)
