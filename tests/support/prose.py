"""Made-up thinking with common phrases, and tokenizers of each family trained on it. Needs no transformers."""

import json
import random

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from supertok_rl.traces.record import Trace

QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
NOUNS = ("apples", "boats", "coins", "doors", "eggs", "flags", "gears", "hats", "inks", "jars", "keys", "lamps")
SENTENCES = (
    "Wait, let me check that again.",
    "So the total is {number} {noun}.",
    "Alternatively, maybe there are {number} {noun} in the box.",
    "Therefore, we need {digit} more {noun}.",
    "The angle is 90° and 3.5 × {digit} gives √{number}.",
    "Hmm, I think that is right.\n\n",
    "Count the {noun} and the {other} once more.",
)
ANSWER = "Final reply: kindly observe zebra {number}."


def thinking(random_, sentences=25):
    return " ".join(
        random_.choice(SENTENCES).format(
            number=random_.randrange(10, 999),
            digit=random_.randrange(10),
            noun=random_.choice(NOUNS),
            other=random_.choice(NOUNS),
        )
        for _ in range(sentences)
    )


def prose_traces(count=60, seed=0):
    random_ = random.Random(seed)
    return [
        Trace(f"<think>{thinking(random_)}</think>{ANSWER.format(number=row)}", f"Question {row}?", problem_id=str(row))
        for row in range(count)
    ]


def train_tokenizer(family):
    """Its text holds no character beyond ASCII, so those take several tokens."""
    texts = [trace.response.encode("ascii", "ignore").decode() for trace in prose_traces(30, seed=99)]
    texts = [text.replace("<think>", "").replace("</think>", " ") for text in texts]
    if family == "unigram":
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        alphabet = list("°×√\n")
        trainer = trainers.UnigramTrainer(vocab_size=200, initial_alphabet=alphabet, show_progress=False)
    elif family == "sentencepiece":
        tokenizer = Tokenizer(models.BPE(byte_fallback=True))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
        tokenizer.decoder = decoders.Sequence(steps)
        pieces = [f"<0x{byte:02X}>" for byte in range(256)]
        trainer = trainers.BpeTrainer(vocab_size=550, special_tokens=pieces, show_progress=False)
    else:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        if family == "qwen":
            tokenizer.normalizer = normalizers.NFC()
            byte_level = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            split = pre_tokenizers.Split(Regex(QWEN_PATTERN), "isolated")
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, byte_level])
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=550, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    # The byte pieces belong to the vocabulary, not to the added tokens.
    tokenizer = Tokenizer.from_str(json.dumps(json.loads(tokenizer.to_str()) | {"added_tokens": []}))
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


def save_tokenizer(folder, family="qwen", **settings):
    folder.mkdir(parents=True, exist_ok=True)
    train_tokenizer(family).save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|end|>", **settings}))
    return folder
