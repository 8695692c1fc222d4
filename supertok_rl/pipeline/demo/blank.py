"""An untrained tiny model, with a tokenizer made for the given text."""

from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from supertok_rl.pipeline.demo.task import THINK_CLOSE, THINK_OPEN

_END, _PAD = "<|end|>", "<|pad|>"
_CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ message['content'] }}{{ eos_token if message['role'] == 'assistant' else '\\n' }}"
    "{% endfor %}{% if add_generation_prompt %}" + THINK_OPEN + "\n{% endif %}"
)


def write_blank_model(texts: Iterable[str], out: Path, width: int, layers: int, seed: int) -> None:
    tokenizer = _train_tokenizer(texts)
    torch.manual_seed(seed)
    shape = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=4,
        max_position_embeddings=1024,
        initializer_range=0.05,
        tie_word_embeddings=False,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    LlamaForCausalLM(shape).save_pretrained(out)
    tokenizer.save_pretrained(out)


def _train_tokenizer(texts: Iterable[str]) -> PreTrainedTokenizerFast:
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=1000,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        special_tokens=[_END, _PAD],
        show_progress=False,
    )
    core.train_from_iterator((text.replace(THINK_CLOSE, "") for text in texts), trainer)
    core.add_tokens([AddedToken(tag, normalized=False) for tag in (THINK_OPEN, THINK_CLOSE)])
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=_END, pad_token=_PAD, chat_template=_CHAT_TEMPLATE)
