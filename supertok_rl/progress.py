"""Progress on stderr: a bar on a terminal, and an occasional line in a log."""

import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

# This process's time in each kind of work that grows with the job. A rehearsal scales these, and not the start-up.
SECONDS_SPENT: defaultdict[str, float] = defaultdict(float)


class Throttle:
    """Spaces out the progress lines of one job."""

    def __init__(self, seconds: float = 10) -> None:
        self._seconds, self._shown = seconds, time.monotonic()

    def is_due(self) -> bool:
        """A true answer starts the next wait."""
        if due := (now := time.monotonic()) - self._shown >= self._seconds:
            self._shown = now
        return due


@contextmanager
def timed(work: str) -> Iterator[None]:
    """Add the block's time to `SECONDS_SPENT`."""
    started = time.monotonic()
    try:
        yield
    finally:
        SECONDS_SPENT[work] += time.monotonic() - started


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, showing how many have been handled."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    if sys.stderr.isatty():
        yield from _with_bar(items, description, total)
        return
    started, throttle = time.monotonic(), Throttle()
    for done, item in enumerate(items, 1):
        yield item
        if throttle.is_due():
            say(f"{description}: {done:,}{f' of {total:,}' if total else ''} ({time.monotonic() - started:.0f} s)")


def _with_bar(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        yield from bar.track(items, total=total, description=description)
