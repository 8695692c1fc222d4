"""The table of supertokens, and its file."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar

import msgspec
import numpy as np
import orjson
from msgspec import Meta

from supertok_rl.config.mining import MAX_PHRASE_IDS
from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import PathLike, write_text
from supertok_rl.vocab.token_bytes import Ids, TokenBytes

if TYPE_CHECKING:
    from supertok_rl.vocab.parse import Trie

TABLE_FILE = "supertokens.json"
FORMAT = 1
MAX_TABLE_BYTES = 32 << 20
MAX_VOCABULARY = 1 << 24

_Table = TypeVar("_Table", bound="Supertokens")


class Vocabulary(Protocol):
    """What a table is checked against: a loaded tokenizer has these."""

    name: str
    fingerprint: str
    base_size: int
    special_ids: frozenset[int]
    token_bytes: TokenBytes


@dataclass(frozen=True, slots=True)
class Supertoken:
    """A run of base ids that is emitted as one."""

    ids: Annotated[tuple[int, ...], Meta(min_length=2, max_length=MAX_PHRASE_IDS)]
    text: str
    category: str | None = None  # the reasoning move that it opens
    count: Annotated[int, Meta(ge=0, le=2**63 - 1)] = 0  # its uses in the parse of the mined traces
    bits: Annotated[float, Meta(ge=0)] | None = None  # mean surprisal of all its ids but the first, summed, per use

    @property
    def saved(self) -> int:
        """The steps that those uses saved."""
        return self.count * (len(self.ids) - 1)


class _Base(msgspec.Struct):
    name: str
    fingerprint: str
    size: Annotated[int, Meta(ge=1, le=MAX_VOCABULARY)]


class _Stored(msgspec.Struct):
    format: int
    tokenizer: _Base
    supertokens: list[Any]


class Supertokens:
    """Supertoken `i` has id `first_id + i`, where `first_id` is the size of the base vocabulary."""

    def __init__(self, entries: Iterable[Supertoken], first_id: int, tokenizer_name: str, fingerprint: str) -> None:
        self.entries = tuple(entries)
        self.first_id = first_id
        self.tokenizer_name = tokenizer_name
        self.fingerprint = fingerprint

    @classmethod
    def load(cls: type[_Table], path: PathLike, tokenizer: Any = None) -> _Table:
        """Read a supertokens.json, or the one in a folder. Given a tokenizer, `check` the table against it."""
        file = Path(path) / TABLE_FILE if Path(path).is_dir() else Path(path)
        stored = _read(file)
        base = stored.tokenizer
        table = cls(read_entries(stored.supertokens, base.size, str(file)), base.size, base.name, base.fingerprint)
        if tokenizer is not None:
            table.check(tokenizer, str(file))
        return table

    def save(self, folder: PathLike) -> Path:
        """Write `folder/supertokens.json`, an entry to a line, and return its path."""
        tokenizer = {"name": self.tokenizer_name, "fingerprint": self.fingerprint, "size": self.first_id}
        rows = b",".join(b"\n" + orjson.dumps(asdict(entry)) for entry in self)
        text = b'{"format":%d,"tokenizer":%b,"supertokens":[%b\n]}\n' % (FORMAT, orjson.dumps(tokenizer), rows)
        file = Path(folder) / TABLE_FILE
        write_text(file, text.decode())
        return file

    def check(self, tokenizer: Vocabulary, origin: str = "The table") -> None:
        """Raise unless every entry means, under this tokenizer or its extension, what the table says."""
        if (self.fingerprint, self.first_id) != (tokenizer.fingerprint, tokenizer.base_size):
            raise InputError(
                f"{origin} was mined with the tokenizer {self.tokenizer_name} (fingerprint {self.fingerprint}), "
                f"whose vocabulary differs from that of {tokenizer.name} ({tokenizer.fingerprint}). "
                f"Use that tokenizer, or run `supertok mine` with --tokenizer {tokenizer.name}."
            )
        for index, entry in enumerate(self):
            if not tokenizer.special_ids.isdisjoint(entry.ids):
                raise InputError(f"{origin}, supertoken {index}: it holds a special token. Remove the entry.")
            decoded = b"".join(tokenizer.token_bytes[token_id] for token_id in entry.ids)
            if decoded != entry.text.encode():
                raise InputError(
                    f"{origin}, supertoken {index}: its ids spell {decoded!r}, not {entry.text[:200]!r}. "
                    "Correct or remove the entry."
                )

    def pruned(
        self: _Table,
        drop: Iterable[int | str] = (),
        *,
        matching: str | None = None,
        min_count: int = 0,
        max_bits: float | None = None,
        size: int | None = None,
    ) -> _Table:
        """A new table without the supertokens in `drop`, by id or text, and those that fail the other tests.

        `matching` is a regular expression that drops a phrase wherever it matches. Of the rest, the first `size` stay.
        They get new ids, so a model that was extended with this table cannot use the new one.
        """
        dropped = {self._named(name) for name in ([drop] if isinstance(drop, int | str) else drop)}
        try:
            pattern = re.compile(matching) if matching is not None else None
        except re.error as error:
            raise InputError(f"{matching!r} is not a regular expression ({error}). Escape its symbols.") from None
        kept = [
            entry
            for entry in self
            if entry not in dropped
            and not (pattern and pattern.search(entry.text))
            and entry.count >= min_count
            and (max_bits is None or entry.bits is None or entry.bits <= max_bits)
        ]
        if not kept or (size is not None and size < 1):
            raise InputError(f"That would leave none of the {len(self):,} supertokens. Drop fewer.")
        return type(self)(kept[:size], self.first_id, self.tokenizer_name, self.fingerprint)

    def _named(self, name: int | str) -> Supertoken:
        if not isinstance(name, str):
            if name not in self._parts:
                raise InputError(
                    f"No supertoken has the id {name}. They run from {self.first_id} to {max(self._parts, default=0)}."
                )
            return self[name - self.first_id]
        if name not in self._by_text:
            close = "".join(f" Did you mean {text!r}?" for text in get_close_matches(name, self._by_text, n=1))
            raise InputError(f"No supertoken has the text {name!r}; its spaces count.{close}")
        return self._by_text[name]

    def merge(self, ids: Ids) -> list[int]:
        """The fewest tokens that expand to `ids`. Ids outside the base vocabulary pass through."""
        starts, phrases = self.parse(ids)
        return np.where(phrases < 0, np.asarray(ids, np.int64)[starts], phrases + self.first_id).tolist()

    def expand(self, ids: Ids) -> list[int]:
        """Each supertoken replaced by its base ids."""
        parts_of = self._parts.get
        return [part for token_id in np.asarray(ids, np.int64).tolist() for part in parts_of(token_id) or (token_id,)]

    def count_steps(self, ids: Ids) -> int:
        """`len(merge(ids))`, without building the list."""
        return len(self.parse(ids)[0])

    def parse(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """For each step of `merge(ids)`: where in `ids` it starts, and its entry's index or -1."""
        from supertok_rl.vocab.parse import shortest_parse

        return shortest_parse(self._trie, np.require(ids, np.int32, ["C", "W"]))

    def fitting(self, ids: Ids) -> np.ndarray:
        """Every phrase of every parse: `[start, n]` is the entry that spells `ids[start : start + n + 1]`, or -1."""
        from supertok_rl.vocab.parse import fitting_phrases

        return fitting_phrases(self._trie, np.require(ids, np.int32, ["C", "W"]), int(self.lengths.max(initial=1)))

    @cached_property
    def lengths(self) -> np.ndarray:
        """Of each entry, in base ids."""
        return np.array([len(entry.ids) for entry in self], np.int64)

    @cached_property
    def _trie(self) -> "Trie":
        from supertok_rl.vocab.parse import build_trie  # numba takes longer to import than a table to load

        return build_trie([entry.ids for entry in self])

    @cached_property
    def _parts(self) -> dict[int, tuple[int, ...]]:
        return {token_id: entry.ids for token_id, entry in enumerate(self, self.first_id)}

    @cached_property
    def _by_text(self) -> dict[str, Supertoken]:
        return {entry.text: entry for entry in self}

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Supertoken]:
        return iter(self.entries)

    def __getitem__(self, index: int) -> Supertoken:
        return self.entries[index]

    def __eq__(self, other: object) -> bool:
        """Equal tables give every id the same meaning; their statistics may differ."""
        return isinstance(other, Supertokens) and (self.fingerprint, self._parts) == (other.fingerprint, other._parts)

    def __hash__(self) -> int:
        return hash((self.fingerprint, len(self)))

    def __repr__(self) -> str:
        return f"<Supertokens: {len(self):,} for {self.tokenizer_name}>"


def _read(file: Path) -> _Stored:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_TABLE_BYTES + 1)
        if len(content) > MAX_TABLE_BYTES:
            raise InputError(f"{file} is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table of supertokens.")
        stored = orjson.loads(content.decode("utf-8-sig"))
        if isinstance(stored, dict) and (version := stored.get("format", FORMAT)) != FORMAT:
            raise InputError(f"{file} has format {version!r}; this version reads {FORMAT}. Upgrade, or mine again.")
        return msgspec.convert(stored, _Stored)
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Give the folder that `supertok mine` wrote.") from None
    except (UnicodeDecodeError, orjson.JSONDecodeError) as error:
        raise InputError(f"{file} is not valid UTF-8 JSON ({error}). Write it again with `supertok mine`.") from None
    except msgspec.ValidationError as error:
        raise InputError(f"{file} is not a table of supertokens ({error}). Write one with `supertok mine`.") from None


def read_entries(rows: list[Any], first_id: int, origin: str) -> list[Supertoken]:
    entries: dict[tuple[int, ...], Supertoken] = {}
    for index, row in enumerate(rows):
        try:
            entry = msgspec.convert(row, Supertoken)
            if min(entry.ids) < 0 or max(entry.ids) >= first_id:
                raise ValueError(f"its ids must be whole numbers from 0 to {first_id - 1}")
            if entries.setdefault(entry.ids, entry) is not entry:
                raise ValueError("an earlier entry has the same ids")
        except (ValueError, msgspec.ValidationError) as error:
            raise InputError(f"{origin}, supertoken {index}: {error}. Correct or remove the entry.") from None
    return list(entries.values())
