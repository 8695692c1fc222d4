"""The table of supertokens, and its file."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import orjson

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

    ids: tuple[int, ...]
    text: str
    category: str | None = None  # the reasoning move that it opens
    count: int = 0  # its uses in the parse of the mined traces
    bits: float | None = None  # mean surprisal of all its ids but the first, summed, per use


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
        match stored.get("tokenizer"), stored.get("supertokens"):
            case {"name": str(name), "fingerprint": str(fingerprint), "size": size}, list(rows) if _is_whole(
                size, 1, MAX_VOCABULARY
            ):
                table = cls(read_entries(rows, size, str(file)), size, name, fingerprint)
            case _:
                raise InputError(
                    f"{file} needs `tokenizer` (with `name`, `fingerprint` and `size`) and a list `supertokens`. "
                    "Write it again with `supertok mine`."
                )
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

    def merge(self, ids: Ids) -> list[int]:
        """The fewest tokens that expand to `ids`. Ids outside the base vocabulary pass through."""
        starts, phrases = self.parse(ids)
        return np.where(phrases < 0, np.asarray(ids, np.int64)[starts], phrases + self.first_id).tolist()

    def expand(self, ids: Ids) -> list[int]:
        """Each supertoken replaced by its base ids."""
        expanded: list[int] = []
        for token_id in np.asarray(ids, np.int64).tolist():
            if (parts := self._parts.get(token_id)) is None:
                expanded.append(token_id)
            else:
                expanded += parts
        return expanded

    def count_steps(self, ids: Ids) -> int:
        """`len(merge(ids))`, without building the list."""
        return len(self.parse(ids)[0])

    def parse(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """For each step of `merge(ids)`: where in `ids` it starts, and its entry's index or -1."""
        from supertok_rl.vocab.parse import shortest_parse

        return shortest_parse(*self._trie, np.require(ids, np.int32, ["C", "W"]))

    @cached_property
    def _trie(self) -> "Trie":
        from supertok_rl.vocab.parse import build_trie  # numba takes longer to import than a table to load

        return build_trie([entry.ids for entry in self])

    @cached_property
    def _parts(self) -> dict[int, tuple[int, ...]]:
        return {token_id: entry.ids for token_id, entry in enumerate(self, self.first_id)}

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


def _read(file: Path) -> dict[str, Any]:
    try:
        with file.open("rb") as opened:
            content = opened.read(MAX_TABLE_BYTES + 1)
        if len(content) > MAX_TABLE_BYTES:
            raise InputError(f"{file} is over {MAX_TABLE_BYTES >> 20} MiB, the limit for a table of supertokens.")
        stored = orjson.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {file}: {error.strerror}. Give the folder that `supertok mine` wrote.") from None
    except (UnicodeDecodeError, orjson.JSONDecodeError) as error:
        raise InputError(f"{file} is not valid UTF-8 JSON ({error}). Write it again with `supertok mine`.") from None
    if not isinstance(stored, dict) or not _is_whole(stored.get("format"), 0, 2**31):
        raise InputError(f"{file} is not a table of supertokens. Give the folder that `supertok mine` wrote.")
    if stored["format"] != FORMAT:
        raise InputError(f"{file} has format {stored['format']}; this version reads {FORMAT}. Upgrade, or mine again.")
    return stored


def _is_whole(value: Any, low: int, high: int) -> bool:
    return type(value) is int and low <= value <= high


def read_entries(rows: list[Any], first_id: int, origin: str) -> list[Supertoken]:
    entries: dict[tuple[int, ...], Supertoken] = {}
    for index, row in enumerate(rows):
        fault = _fault_in(row, first_id)
        if fault is None and tuple(row["ids"]) in entries:
            fault = "an earlier entry has the same ids"
        if fault:
            raise InputError(f"{origin}, supertoken {index}: {fault}. Correct or remove the entry.")
        ids = tuple(row["ids"])
        entries[ids] = Supertoken(ids, row["text"], row.get("category"), row.get("count", 0), row.get("bits"))
    return list(entries.values())


def _fault_in(row: Any, first_id: int) -> str | None:
    if not isinstance(row, dict) or not isinstance(row.get("ids"), list) or not isinstance(row.get("text"), str):
        return "it needs a list `ids` and a string `text`"
    if not 2 <= len(row["ids"]) <= MAX_PHRASE_IDS:
        return f"it needs from 2 to {MAX_PHRASE_IDS} ids and has {len(row['ids'])}"
    if not all(_is_whole(token_id, 0, first_id - 1) for token_id in row["ids"]):
        return f"its ids must be whole numbers from 0 to {first_id - 1}"
    if not isinstance(row.get("category"), str | None):
        return "`category` must be a string or null"
    if not _is_whole(row.get("count", 0), 0, 2**63 - 1):
        return "`count` must be a whole number, 0 or more"
    if (bits := row.get("bits")) is not None and (type(bits) not in (int, float) or bits < 0):
        return "`bits` must be a number, 0 or more, or null"
    return None
