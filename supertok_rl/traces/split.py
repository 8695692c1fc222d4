"""The one train/held-out split. It is by problem, and the same in every stage."""

from hashlib import blake2b


def problem_rank(group: str, seed: int = 0) -> float:
    """Uniform in [0, 1). It depends on the problem alone, so order, sharding and other problems do not move it."""
    digest = blake2b(f"{seed}:{group}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest) / 2**64


def is_held_out(group: str, share: float, seed: int = 0) -> bool:
    """A problem held out at one share is also held out at every larger share."""
    return problem_rank(group, seed) < share
