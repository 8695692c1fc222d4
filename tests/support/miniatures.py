"""Miniatures of the models that people bring. Nothing is downloaded.

Each is laid out as its maker's folder on the hub is: the architecture and its config, the tokenizer's class, pipeline
and special tokens, and the chat template, which TRL ships. Only the sizes, the vocabulary and the weights differ.
The files are written by hand, since `save_pretrained` would tidy away the quirks that they are here for.
"""

import json
import random
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

from support.tiny import CORPUS
from support.verl_host import LOOP, question
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_QWEN_SPLIT = rf"{_CONTRACTIONS}|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
_LLAMA_SPLIT = _QWEN_SPLIT.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
_QWEN35_SPLIT = _QWEN_SPLIT.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_O200K_SPLIT = "|".join(
    [
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTIONS}?",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTIONS}?",
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*",
        _SPACES,
    ]
)

_R1_BOS, _R1_EOS = "<｜begin▁of▁sentence｜>", "<｜end▁of▁sentence｜>"


def _special(names):
    return dict.fromkeys(names.split(), True)


def _plain(names):
    return dict.fromkeys(names.split(), False)


_QWEN_LATER_TOKENS = _special(
    "<|quad_start|> <|quad_end|> <|vision_start|> <|vision_end|> <|vision_pad|> <|image_pad|> <|video_pad|>"
) | _plain(
    "<tool_call> </tool_call> <|fim_prefix|> <|fim_middle|> <|fim_suffix|> <|fim_pad|> <|repo_name|> <|file_sep|>"
)
_QWEN3_TOKENS = (
    _special("<|endoftext|> <|im_start|> <|im_end|> <|object_ref_start|> <|object_ref_end|> <|box_start|> <|box_end|>")
    | _QWEN_LATER_TOKENS
    | _plain("<tool_response> </tool_response> <think> </think>")
)
_QWEN3_SETTINGS = {
    "tokenizer_class": "Qwen2Tokenizer",
    "bos_token": None,
    "eos_token": "<|im_end|>",
    "pad_token": "<|endoftext|>",
    "unk_token": None,
    "add_bos_token": False,
    "add_prefix_space": False,
    "errors": "replace",
    "split_special_tokens": False,
    "additional_special_tokens": [text for text, special in _QWEN3_TOKENS.items() if special][1:],
}
# Both distils name Llama's class, although neither has a SentencePiece vocabulary.
_R1_SETTINGS = {
    "tokenizer_class": "LlamaTokenizerFast",
    **{
        key: {"__type": "AddedToken", "content": text, "normalized": True}
        | dict.fromkeys(("lstrip", "rstrip", "single_word"), False)
        for key, text in (("bos_token", _R1_BOS), ("eos_token", _R1_EOS), ("pad_token", _R1_EOS))
    },
    "unk_token": None,
    "add_bos_token": True,
    "add_eos_token": False,
    "legacy": True,
    "sp_model_kwargs": {},
}
_SAMPLING = {"do_sample": True, "temperature": 0.6, "top_p": 0.95}
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}


@dataclass(frozen=True)
class Family:
    """In `config`, `wrapper` and `generation`, a key that ends in `_token_id` holds the token's text."""

    model_type: str
    config: dict
    spare_rows: int  # of the embeddings, past the tokenizer
    generation: dict | None
    template: str  # its name among TRL's
    split: str
    added: dict  # each added token in the order of the ids, and whether it is special
    settings: dict  # tokenizer_config.json
    normalizes: bool = True
    ignore_merges: bool = False
    added_by_settings: dict = field(default_factory=dict)  # tokens that tokenizer.json itself lacks
    template_file: bool = False
    wrapper: dict | None = None  # the multimodal config around `config`
    files: dict = field(default_factory=dict)
    opening: str = ""  # what the model itself writes before its thinking
    closing: str = "\n</think>\n\n"


_PICTURES = {"patch_size": 16, "temporal_patch_size": 2, "merge_size": 2, "processor_class": "Qwen3VLProcessor"} | {
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}

FAMILIES = {
    # DeepSeek-R1-Distill-Qwen-1.5B: Qwen2's architecture without <|im_end|>, and a config with the wrong BOS.
    "r1-qwen": Family(
        "qwen2",
        {"bos_token_id": _R1_EOS, "eos_token_id": _R1_EOS, "tie_word_embeddings": False, "rope_theta": 10000}
        | {"sliding_window": 4096, "use_sliding_window": False, "use_mrope": False},
        spare_rows=271,
        generation={"bos_token_id": _R1_BOS, "eos_token_id": _R1_EOS, **_SAMPLING},
        template="deepseek_r1_distill",
        split=_QWEN_SPLIT,
        added=_special(_R1_EOS)
        | _plain("<｜User｜> <｜Assistant｜>")
        | _special(_R1_BOS)
        | _plain("<|EOT|> <think> </think>")
        | _QWEN_LATER_TOKENS,
        settings=_R1_SETTINGS,
    ),
    # DeepSeek-R1-Distill-Llama-8B, with the first 16 of its 256 added tokens.
    "r1-llama": Family(
        "llama",
        {"bos_token_id": _R1_BOS, "eos_token_id": _R1_EOS, "tie_word_embeddings": False, "rope_theta": 500000.0}
        | {
            "rope_scaling": {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
            | {"original_max_position_embeddings": 256}
        },
        spare_rows=0,
        generation={"bos_token_id": _R1_BOS, "eos_token_id": _R1_EOS, **_SAMPLING},
        template="deepseek_r1_distill",
        split=_LLAMA_SPLIT,
        added=_special(
            f"{_R1_BOS} {_R1_EOS} <|reserved_special_token_0|> <|reserved_special_token_1|> <|finetune_right_pad_id|> "
            "<|reserved_special_token_2|> <|start_header_id|> <|end_header_id|> <|eom_id|> <|eot_id|> <|python_tag|>"
        )
        | _plain("<｜User｜> <｜Assistant｜> <think> </think>")
        | _special("<｜▁pad▁｜>"),
        settings=_R1_SETTINGS,
        normalizes=False,
        ignore_merges=True,
    ),
    # Qwen3-8B. The model opens its own thinking, and its heads are wider than its states divided among them.
    "qwen3": Family(
        "qwen3",
        {"bos_token_id": "<|endoftext|>", "eos_token_id": "<|im_end|>", "tie_word_embeddings": False}
        | {"rope_theta": 1000000, "head_dim": 16},
        spare_rows=267,
        generation={"bos_token_id": "<|endoftext|>", "eos_token_id": ["<|im_end|>", "<|endoftext|>"], **_SAMPLING}
        | {"pad_token_id": "<|endoftext|>", "top_k": 20},
        template="qwen3",
        split=_QWEN_SPLIT,
        added=_QWEN3_TOKENS,
        settings=_QWEN3_SETTINGS,
        opening="<think>\n",
    ),
    # The small, tied Qwen3.5 models. As in the 2B, the vision tower is as deep as the decoder.
    "qwen3.5": Family(
        "qwen3_5",
        {"eos_token_id": "<|endoftext|>", "tie_word_embeddings": True, "head_dim": 32, "attn_output_gate": True}
        | {"layer_types": ["linear_attention", "full_attention"], "mamba_ssm_dtype": "float32"}
        | {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
        | {"mtp_num_hidden_layers": 1}
        | {
            "rope_parameters": {"rope_type": "default", "rope_theta": 10000000, "partial_rotary_factor": 0.25}
            | {"mrope_section": [2, 1, 1], "mrope_interleaved": True}
        },
        spare_rows=243,
        generation=None,
        template="qwen3_5_think",
        split=_QWEN35_SPLIT,
        added=_QWEN3_TOKENS,
        added_by_settings=_special(
            "<|audio_start|> <|audio_end|> <tts_pad> <tts_text_bos> <tts_text_eod> <tts_text_bos_single> <|audio_pad|>"
        ),
        settings=_QWEN3_SETTINGS
        | {
            "pretokenize_regex": _QWEN35_SPLIT,
            "extra_special_tokens": {"image_token": "<|image_pad|>", "video_token": "<|video_pad|>"}
            | {"vision_bos_token": "<|vision_start|>", "vision_eos_token": "<|vision_end|>"},
        },
        template_file=True,
        wrapper={"image_token_id": "<|image_pad|>", "video_token_id": "<|video_pad|>", "tie_word_embeddings": True}
        | {"vision_start_token_id": "<|vision_start|>", "vision_end_token_id": "<|vision_end|>"}
        | {
            "vision_config": {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
            | {"out_hidden_size": 32, "num_position_embeddings": 16, "deepstack_visual_indexes": []}
        },
        files={
            "preprocessor_config.json": _PICTURES
            | {"image_processor_type": "Qwen2VLImageProcessorFast"}
            | {"size": {"shortest_edge": 1024, "longest_edge": 16384}},
            "video_preprocessor_config.json": _PICTURES
            | {"video_processor_type": "Qwen3VLVideoProcessor"}
            | {"size": {"shortest_edge": 4096, "longest_edge": 32768}},
        },
    ),
    # gpt-oss-20b: experts in MXFP4, attention sinks, a sliding window, and channels in place of tags.
    "gpt-oss": Family(
        "gpt_oss",
        {"eos_token_id": "<|return|>", "pad_token_id": "<|endoftext|>", "tie_word_embeddings": False}
        | {"head_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 128}
        | {"layer_types": ["sliding_attention", "full_attention"], "rope_theta": 150000}
        | {
            "rope_scaling": {"rope_type": "yarn", "factor": 32.0, "beta_fast": 32.0, "beta_slow": 1.0}
            | {"truncate": False, "original_max_position_embeddings": 128}
        },
        spare_rows=1069,
        generation={"bos_token_id": "<|startoftext|>", "pad_token_id": "<|endoftext|>", "do_sample": True}
        | {"eos_token_id": ["<|return|>", "<|endoftext|>", "<|call|>"]},
        template="gptoss",
        split=_O200K_SPLIT,
        added=_special(
            "<|startoftext|> <|endoftext|> <|reserved_200000|> <|reserved_200001|> <|return|> <|constrain|> "
            "<|reserved_200004|> <|channel|> <|start|> <|end|> <|message|> <|reserved_200009|> <|reserved_200010|> "
            "<|reserved_200011|> <|call|>"
        ),
        settings={"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": ["input_ids", "attention_mask"]}
        | {"bos_token": "<|startoftext|>", "eos_token": "<|return|>", "pad_token": "<|endoftext|>"},
        normalizes=False,
        ignore_merges=True,
        template_file=True,
        opening="<|channel|>analysis<|message|>",
        closing="<|end|><|start|>assistant<|channel|>final<|message|>",
    ),
}
TRAINABLE = ("r1-qwen", "r1-llama", "qwen3", "qwen3.5")

# Qwen3.5's file keeps a letter and its marks together, and the class that it names does not. A merge must show that.
_WITH_MARKS = "नमस्ते नमस्ते"
_NOT_QUANTISED = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]


def build_miniature(family, folder, *, trained=False, quantised=True, **config):
    """Write the family's miniature and return its folder. `config` changes its (text) config.

    A `trained` one thinks about `question(n)`, sometimes loops, closes its thinking, and boxes 42 or, wrongly, 35.
    `quantised` concerns gpt-oss alone, which people also convert to bfloat16.
    """
    import torch

    folder, facts = Path(folder), FAMILIES[family]
    folder.mkdir(parents=True, exist_ok=True)
    ids = _write_tokenizer(facts, folder)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = _random_model(facts, ids, config)
    if trained:
        _train(model, facts, folder)
    model.to(torch.bfloat16).save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    if facts.generation:
        _write(folder / "generation_config.json", _with_ids(facts.generation, ids))
    for name, content in facts.files.items():
        _write(folder / name, content)
    if family == "gpt-oss" and quantised:
        _quantise_experts(folder)
    return folder


def chat_template(family):
    return _template(FAMILIES[family])


def _template(facts):
    return (Path(find_spec("trl").origin).parent / "chat_templates" / f"{facts.template}.jinja").read_text("utf-8")


def _write(file, content):
    file.write_text(json.dumps(content, ensure_ascii=False, indent=2), "utf-8")


def _write_tokenizer(facts, folder):
    """Returns each token's id."""
    core = Tokenizer(models.BPE(ignore_merges=facts.ignore_merges))
    if facts.normalizes:
        core.normalizer = normalizers.NFC()
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(facts.split), "isolated"), as_bytes])
    core.decoder, core.post_processor = decoders.ByteLevel(), processors.ByteLevel(trim_offsets=False)
    learner = trainers.BpeTrainer(vocab_size=512, initial_alphabet=as_bytes.alphabet(), show_progress=False)
    core.train_from_iterator([*CORPUS, _WITH_MARKS], learner)
    for text, special in facts.added.items():
        core.add_tokens([AddedToken(text, special=special, normalized=False)])
    if facts.settings.get("add_bos_token"):
        bos = [(_R1_BOS, core.token_to_id(_R1_BOS))]
        core.post_processor = processors.TemplateProcessing(f"{_R1_BOS} $A", f"{_R1_BOS} $A {_R1_BOS}:1 $B:1", bos)
    core.save(str(folder / "tokenizer.json"))

    for text, special in facts.added_by_settings.items():
        core.add_tokens([AddedToken(text, special=special, normalized=False)])
    settings = facts.settings | {"clean_up_tokenization_spaces": False, "model_max_length": 16384}
    if facts.settings is not _R1_SETTINGS:
        added = json.loads(core.to_str())["added_tokens"]
        settings["added_tokens_decoder"] = {token.pop("id"): token for token in added}
    if facts.template_file:
        (folder / "chat_template.jinja").write_text(_template(facts), "utf-8")
    else:
        settings["chat_template"] = _template(facts)
    _write(folder / "tokenizer_config.json", settings)
    if facts.settings["tokenizer_class"] == "Qwen2Tokenizer":
        core.model.save(str(folder))  # vocab.json and merges.txt
    return core.get_vocab()


def _with_ids(settings, ids):
    def look_up(tokens):
        return [ids[token] for token in tokens] if isinstance(tokens, list) else ids[tokens]

    return {key: look_up(value) if key.endswith("_token_id") else value for key, value in settings.items()}


def _random_model(facts, ids, changes):
    from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

    text = _SIZES | {"vocab_size": len(ids) + facts.spare_rows} | _with_ids(facts.config, ids) | changes
    text = json.loads(json.dumps(text))  # transformers writes into the rope settings
    if facts.wrapper is None:
        return AutoModelForCausalLM.from_config(AutoConfig.for_model(facts.model_type, **text))
    wrapper = _with_ids(facts.wrapper, ids) | {"tie_word_embeddings": text["tie_word_embeddings"]}
    return AutoModelForImageTextToText.from_config(AutoConfig.for_model(facts.model_type, text_config=text, **wrapper))


def _train(model, facts, folder, steps=120):
    import torch

    from supertok_rl.vocab.tokenizer import load_tokenizer

    tokenizer, rng = load_tokenizer(folder), random.Random(0)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, 3 * (1 - step / steps)))

    def example():
        prompt = tokenizer.chat_prompt_ids([{"role": "user", "content": question(rng.randrange(43))}])
        thinking = "First, add the numbers. " + LOOP * rng.choice([0, 1, 2, 7]) + "Yes, that works."
        answer = f"\\boxed{{{rng.choice([42, 42, 35])}}}"
        response = [*tokenizer.encode(facts.opening + thinking + facts.closing + answer), tokenizer.eos_id]
        return torch.tensor(prompt + response), torch.tensor([-100] * len(prompt) + response)

    for _ in range(steps):
        ids, labels = zip(*(example() for _ in range(8)), strict=True)
        pad = torch.nn.utils.rnn.pad_sequence
        model(input_ids=pad(ids, True), labels=pad(labels, True, -100), use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def _quantise_experts(folder):
    """MXFP4: blocks of 32 weights share a power of two, and each weight is a sign and one of eight sizes."""
    import torch
    from safetensors.torch import load_file, save_file

    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    weights = load_file(folder / "model.safetensors")
    for name in [name for name in weights if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        blocks = weights.pop(name).float().transpose(1, 2).unflatten(-1, (-1, 32))
        exponents = (blocks.abs().amax(-1, keepdim=True) / sizes[-1]).log2().ceil()
        codes = ((blocks.abs() / 2**exponents)[..., None] - sizes).abs().argmin(-1) + 8 * (blocks < 0)
        weights[f"{name}_blocks"] = (codes[..., ::2] + 16 * codes[..., 1::2]).to(torch.uint8).contiguous()
        weights[f"{name}_scales"] = (exponents[..., 0] + 127).to(torch.uint8).contiguous()
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    quantisation = {"quantization_config": {"quant_method": "mxfp4", "modules_to_not_convert": _NOT_QUANTISED}}
    _write(folder / "config.json", json.loads((folder / "config.json").read_text()) | quantisation)
