"""A tiny thinking model with random weights, and its tokenizer. Nothing is downloaded."""

from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

EOS, PAD = "<|im_end|>", "<|endoftext|>"
SPECIAL_TOKENS = (PAD, "<|im_start|>", EOS)
THINK_TAGS = ("<think>", "</think>")

CORPUS = (
    "Okay, so I need to find the sum of 12 and 30. Let me think about the problem step by step.\n\n",
    "First, add the numbers: 12 + 30 = 42. Then the result is 42, so the answer should be 42.\n\n",
    "Wait, that is not right. Hmm, maybe I made a mistake. But the problem says to add them.\n\n",
    "Alternatively, let me try another way. Let me check that again. Let me verify: yes, that works.\n\n",
    "Therefore, the final answer is \\boxed{42}. What is 5 times 7? user assistant system mean see be",
)


def chat_template(opens_thinking):
    """ChatML. Like the real ones, it strips the thinking from an assistant's turn."""
    return (
        "{% for message in messages %}<|im_start|>{{ message['role'] }}\n"
        "{{ message['content'].split('</think>')[-1] if message['role'] == 'assistant' else message['content'] }}"
        "<|im_end|>\n{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant\n" + ("<think>\n" * opens_thinking) + "{% endif %}"
    )


def tiny_tokenizer(texts=CORPUS, vocab_size=512, *, opens_thinking=False, special_think_tags=False):
    """A `Qwen2Tokenizer` of at most `vocab_size` learnt tokens, followed by the special tokens and think tags."""
    import json

    from transformers import Qwen2Tokenizer

    learner = Tokenizer(models.BPE())
    learner.normalizer = normalizers.NFC()
    learner.pre_tokenizer = Qwen2Tokenizer().backend_tokenizer.pre_tokenizer
    learner.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    learner.train_from_iterator(
        texts, trainers.BpeTrainer(vocab_size=vocab_size, initial_alphabet=alphabet, show_progress=False)
    )
    learnt = json.loads(learner.to_str())["model"]
    tokenizer = Qwen2Tokenizer(vocab=learnt["vocab"], merges=[tuple(pair) for pair in learnt["merges"]], unk_token=None)
    tokenizer.add_special_tokens({"pad_token": PAD, "eos_token": EOS})
    tokenizer.add_tokens(list(SPECIAL_TOKENS), special_tokens=True)
    tokenizer.add_tokens(list(THINK_TAGS), special_tokens=special_think_tags)
    tokenizer.chat_template = chat_template(opens_thinking)
    return tokenizer


def build_tiny_model(
    folder,
    *,
    texts=CORPUS,
    vocab_size=512,
    tied=False,
    spare_rows=0,
    opens_thinking=False,
    special_think_tags=False,
    tokenizer=None,
    hidden_size=32,
    layers=2,
    seed=0,
    **settings,
):
    """Write a Qwen2 model folder and return its path.

    `spare_rows` pads the embeddings past the tokenizer, as Qwen does. `settings` go to `Qwen2Config`.
    """
    import torch
    from transformers import Qwen2Config, Qwen2ForCausalLM

    if tokenizer is None:
        tokenizer = tiny_tokenizer(
            texts, vocab_size, opens_thinking=opens_thinking, special_think_tags=special_think_tags
        )
    defaults = {
        "vocab_size": len(tokenizer) + spare_rows,
        "hidden_size": hidden_size,
        "intermediate_size": 2 * hidden_size,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 4096,
        "tie_word_embeddings": tied,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = Qwen2ForCausalLM(Qwen2Config(**defaults | settings))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return Path(folder)
