"""What stock transformers makes of a tokenizer, and our one patch of it.

transformers 5 takes only the vocabulary from tokenizer.json, and the rest from the class that tokenizer_config.json
names. Where a maker names a class that splits text in another way, verl and vLLM feed the model ids that it was never
trained on: R1-Distill-Llama loses every space. transformers' plain class takes the file whole, so it is the mend.
"""

import sys
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any

from supertok_rl.errors import InputError
from supertok_rl.vocab.tokenizer import BaseTokenizer, load_tokenizer

PLAIN_CLASS = "PreTrainedTokenizerFast"  # the name that transformers 4 and 5 both know
SPLITS_OTHERWISE = "encodes text to other ids than its tokenizer.json does"  # the one misreading that loses no text
# What pipelines differ on: spaces, digits, case, contractions, marks, and characters outside the vocabulary.
_SAMPLE = (
    "Wait, let's check: 12345 + 6.78 isn't  \\boxed{42}.\n\n  So camelCase WON'T do; x² ≤ π, cafe\u0301, नमस्ते, 你好."
)


def misreading(stock: Any, tokenizer: BaseTokenizer) -> str | None:
    """How a transformers tokenizer departs from the files that it was loaded from; None if it does not."""
    ids = tokenizer.encode(_SAMPLE)
    if stock.decode(ids, clean_up_tokenization_spaces=False) != tokenizer.decode(ids):
        return "decodes ids to other text than its tokenizer.json does"
    if gained := [text for text, token_id in stock.get_added_vocab().items() if token_id >= len(tokenizer)]:
        return f"gains tokens that its files lack ({', '.join(gained[:3])})"
    if stock.encode(_SAMPLE, add_special_tokens=False) != ids:
        return SPLITS_OTHERWISE
    return None


def refuse_if_host_misreads(tokenizer: BaseTokenizer) -> None:
    """For code that is given a name, inside a host that loads its own tokenizer with transformers."""
    is_model = not tokenizer.name.endswith(".json")
    if "transformers" in sys.modules and tokenizer.named_class.startswith("LlamaTokenizer") and is_model:
        from transformers import AutoTokenizer

        load_tokenizer(AutoTokenizer.from_pretrained(tokenizer.name))  # which refuses one that was rebuilt wrongly


def load_mended(name: str, **options: Any) -> Any:
    """The transformers tokenizer that verl and vLLM get in a run of ours."""
    from transformers import AutoTokenizer

    return _mending(AutoTokenizer.from_pretrained)(name, **options)


def mend_auto_tokenizer(tokenization_auto: ModuleType) -> None:
    """Have `AutoTokenizer` take the plain class where, and only where, that puts a misreading right."""
    auto = tokenization_auto.AutoTokenizer
    auto.from_pretrained = staticmethod(_mending(auto.from_pretrained))


def _mending(load: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(load)
    def from_pretrained(pretrained_model_name_or_path: Any, *inputs: Any, **options: Any) -> Any:
        from transformers import PreTrainedTokenizerFast

        name = pretrained_model_name_or_path
        stock = load(name, *inputs, **options)
        if not isinstance(stock, PreTrainedTokenizerFast) or options.get("subfolder") or options.get("revision"):
            return stock  # not built from the tokenizer.json that we would read
        try:
            tokenizer = load_tokenizer(name)
        except InputError:  # some other model's, such as a reward model's
            return stock
        if misreading(stock, tokenizer) is None:
            return stock
        plain = PreTrainedTokenizerFast.from_pretrained(name, *inputs, **options)
        return stock if misreading(plain, tokenizer) else plain

    return from_pretrained
