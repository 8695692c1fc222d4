"""The one train/held-out split. It is by problem, and the same in every stage."""

from hashlib import blake2b


def is_held_out(group: str, share: float, seed: int = 0) -> bool:
    """Depends on the problem alone, so order, sharding and other problems do not move it.

    A problem held out at one share is also held out at every larger share.
    """
    digest = blake2b(f"{seed}:{group}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64 < share
