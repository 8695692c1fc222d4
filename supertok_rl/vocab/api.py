"""`Supertokens` as users get it. A tokenizer holds a table, so the table itself cannot load one."""

from collections.abc import Iterable

from supertok_rl.vocab import table
from supertok_rl.vocab.token_bytes import Ids
from supertok_rl.vocab.tokenizer import TokenizerLike, load_tokenizer


class Supertokens(table.Supertokens):
    """A table that takes a tokenizer in any form, such as its name."""

    @classmethod
    def from_phrases(cls, phrases: Iterable[str | Ids], tokenizer: TokenizerLike) -> "Supertokens":
        """A table of your own choosing. Each phrase is text or base ids."""
        base = load_tokenizer(tokenizer)
        runs = [base.encode(phrase) if isinstance(phrase, str) else list(map(int, phrase)) for phrase in phrases]
        rows = [{"ids": ids, "text": base.token_bytes.join(ids).decode(errors="replace")} for ids in runs]
        made = cls(table.read_entries(rows, base.base_size, "The phrases"), base.base_size, base.name, base.fingerprint)
        made.check(base)
        return made

    def check(self, tokenizer: TokenizerLike, origin: str = "The table") -> None:
        super().check(load_tokenizer(tokenizer), origin)
