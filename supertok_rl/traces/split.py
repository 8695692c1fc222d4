"""The one train/held-out split. It is by problem, and the same in every stage."""

from hashlib import blake2b


def stable_hash(group: str, seed: int = 0, detail: bytes = b"") -> int:
    """64 random bits that depend on the arguments alone, so order, sharding and other problems do not move them."""
    return int.from_bytes(blake2b(f"{seed}:{group}".encode(errors="replace") + detail, digest_size=8).digest(), "big")


def is_held_out(group: str, share: float, seed: int = 0) -> bool:
    """A problem held out at one share is also held out at every larger share."""
    return stable_hash(group, seed) / 2**64 < share
