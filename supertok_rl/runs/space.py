"""Refuses work whose results would not fit on the disk."""

import shutil
from pathlib import Path

from supertok_rl.errors import InputError


def free_bytes(folder: Path) -> int:
    """On the disk that holds `folder`, or will."""
    existing = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    return shutil.disk_usage(existing).free


def refuse_without_room(folder: Path, needed: float, advice: str) -> None:
    if needed > (free := free_bytes(folder)):
        raise InputError(
            f"{folder} would need about {gigabytes(needed)}, and its disk has {gigabytes(free)} free. {advice}"
        )


def gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f} GB" if size >= 1e10 else f"{size / 1e9:.2g} GB"
