"""Tells the policy's tokens from tool replies, for a host that keeps its own mask from the reward."""

from collections.abc import Sequence
from functools import cache

from supertok_rl.vocab.tokenizer import BaseTokenizer


def policy_mask(ids: Sequence[int], tokenizer: BaseTokenizer) -> list[int]:
    """0 after the token that ends each of the policy's turns, through the chat template's next assistant header."""
    header, ids = _assistant_header(tokenizer), list(ids)
    mask = [1] * len(ids)
    turn_end = None
    for at, token in enumerate(ids):
        if turn_end is None:
            turn_end = at + 1 if token in tokenizer.eos_ids else None
        elif header and token == header[-1] and ids[at + 1 - len(header) : at + 1] == header:
            mask[turn_end : at + 1] = [0] * (at + 1 - turn_end)
            turn_end = None
    if turn_end is not None:
        mask[turn_end:] = [0] * (len(ids) - turn_end)
    return mask


def has_turns(text: str, tokenizer: BaseTokenizer) -> bool:
    """Whether anything follows the end of a turn."""
    endings = filter(None, (tokenizer.decode([end]) for end in tokenizer.eos_ids))
    return any(text.partition(ending)[2].strip() for ending in endings)


@cache
def _assistant_header(tokenizer: BaseTokenizer) -> list[int]:
    """What the template puts after the question, less the end of the user's turn."""
    question = "\u2603"
    ids = tokenizer.encode(tokenizer.chat_prompt([{"role": "user", "content": question}]).rpartition(question)[2])
    special = [at for at, token in enumerate(ids) if token in tokenizer.special_ids]
    return ids[special[-1] :] if special else []
