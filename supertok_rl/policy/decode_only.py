"""Writes a tokenizer in which supertokens decode, and to which no text encodes.

Each is an entry of the BPE vocabulary that no merge produces. An added token would instead match inside prompts
and words, and vanish under `skip_special_tokens` if it were special.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson
from transformers import AutoTokenizer

from supertok_rl.errors import InputError
from supertok_rl.progress import say
from supertok_rl.vocab.sources import EXTENDED_KEY, PROCESSOR_FILES, TOKENIZER_FILE, copy_model_files
from supertok_rl.vocab.stock import PLAIN_CLASS, SPLITS_OTHERWISE, misreading
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.token_bytes import byte_alphabet, steps_of
from supertok_rl.vocab.tokenizer import BaseTokenizer, load_tokenizer

_SETTINGS_FILE = "tokenizer_config.json"
# Not vocab.json or tokenizer.model: a loader that took them would get the base vocabulary.
_COPIED_FILES = (_SETTINGS_FILE, "special_tokens_map.json", "chat_template.jinja", "generation_config.json")
_ALPHABET = byte_alphabet()
_MARK = "\ue000"  # a private-use character, which the byte alphabet lacks
_DROP_MARK = {"type": "Replace", "pattern": {"String": _MARK}, "content": ""}


def write_tokenizer(folder: Path, source: str, tokenizer: BaseTokenizer, table: Supertokens | None) -> None:
    """Write the base tokenizer of the model `source`, extended by `table` if there is one."""
    copy_model_files(source, folder, _COPIED_FILES + PROCESSOR_FILES)
    settings_file = folder / _SETTINGS_FILE
    settings = orjson.loads(settings_file.read_bytes()) if settings_file.exists() else {}
    settings.pop(EXTENDED_KEY, None)
    if _is_misread(load_tokenizer(source)):
        settings["tokenizer_class"] = PLAIN_CLASS
    definition = orjson.loads(tokenizer.backend.to_str())
    if table is not None:
        _add_entries(definition, tokenizer, table)
        # The clean-up would close the space in a supertoken such as " , so".
        settings |= {EXTENDED_KEY: table.first_id, "clean_up_tokenization_spaces": False}
        table.save(folder)
    (folder / TOKENIZER_FILE).write_bytes(orjson.dumps(definition))
    settings_file.write_bytes(orjson.dumps(settings, option=orjson.OPT_INDENT_2))


@lru_cache(maxsize=2)
def _is_misread(tokenizer: BaseTokenizer) -> bool:
    return misreading(AutoTokenizer.from_pretrained(tokenizer.name, trust_remote_code=False), tokenizer) is not None


def check_stock_tokenizer(folder: Path, source: str, table: Supertokens) -> None:
    """transformers rebuilds many tokenizers from their class, so only loading one shows what survives."""
    stock = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    name = f"The tokenizer of {source}, which transformers loads as {type(stock).__name__},"
    fault = misreading(stock, load_tokenizer(source))
    if fault == SPLITS_OTHERWISE:  # the architecture forces that class, so the base model is served no better
        say(f"Warning: {name} {fault}. Our stages follow the file; a server that you start will not.")
    elif fault:
        raise InputError(
            f"{name} {fault}, and so would vLLM and verl with the extended model. Make tokenizer.json and "
            f"{_SETTINGS_FILE} agree with that class (an unused `unk_token` should be null), and mine again."
        )
    letter = stock.encode("a", add_special_tokens=False)
    lead = stock.decode(letter)  # decoders treat the start of a text apart
    encoded = stock([entry.text for entry in table], add_special_tokens=False)["input_ids"]
    for index, (entry, ids) in enumerate(zip(table, encoded, strict=True)):
        decoded = stock.decode([*letter, table.first_id + index], skip_special_tokens=True)
        if decoded != lead + entry.text or max(ids, default=0) >= table.first_id:
            raise InputError(
                f"{name} cannot hold supertoken {index} ({entry.text!r}) as a decode-only token. "
                "Remove that entry from the table."
            )


def _add_entries(definition: dict[str, Any], tokenizer: BaseTokenizer, table: Supertokens) -> None:
    model = definition["model"]
    if model["type"] != "BPE":
        raise InputError(f"{tokenizer.name} is a {model['type']} tokenizer; only BPE can hold decode-only tokens.")
    # Added tokens that the vocabulary lacks are renumbered to follow it, which would move EOS and the think tags.
    vocab = model["vocab"]
    vocab |= {token["content"]: token["id"] for token in definition["added_tokens"]}
    marked = False
    for index, entry in enumerate(table):
        piece = next((form for form in _pieces_for(entry.text, tokenizer, model) if form not in vocab), None)
        if piece is None:
            raise InputError(f"Supertoken {index} ({entry.text!r}) spells the same as other entries. Remove it.")
        vocab[piece] = table.first_id + index
        marked |= piece.startswith(_MARK)
    steps = steps_of(definition["decoder"])
    if marked and _DROP_MARK not in steps:
        definition["decoder"] = {"type": "Sequence", "decoders": [_DROP_MARK, *steps]}


def _pieces_for(text: str, tokenizer: BaseTokenizer, model: dict[str, Any]) -> list[str]:
    """Forms that decode to `text` and that encoding cannot reach, the most ordinary first."""
    byte_level = any(step["type"] == "ByteLevel" for step in tokenizer.pipeline["decoder"])
    usual = "".join(_ALPHABET[byte] for byte in text.encode()) if byte_level else text.replace(" ", "▁")
    splitter = tokenizer.backend.pre_tokenizer
    # BPE looks up single characters with no merge, and under `ignore_merges` (Llama 3) whole words too.
    reachable = len(usual) == 1 or (
        model.get("ignore_merges") and (splitter is None or len(splitter.pre_tokenize_str(text)) == 1)
    )
    forms = [] if reachable else [usual]
    if byte_level and not set(text) <= set(_ALPHABET):  # the decoder passes such an entry through as it is
        forms.append(text)
    return [*forms, _MARK + usual]
