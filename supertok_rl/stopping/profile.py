"""Where a finished trace would be stopped under every threshold, from one pass over its text."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config import Config
from supertok_rl.moves.tables import load_tables, read_whole, text_bytes
from supertok_rl.stopping.staleness import LEVELS, REASONS, RECORD_HIGH, WATCH, level_of, record_highs, rule_of
from supertok_rl.traces.record import Trace
from supertok_rl.traces.thinking import Style, prompt_opening, styles_of


@dataclass(frozen=True, slots=True, eq=False)
class Profile:
    """Offsets count characters. A live stop comes at the end of the token that holds the same point."""

    length: int
    thinking_end: int
    highs: NDArray[np.void]  # of RECORD_HIGH, rising

    @property
    def peak_level(self) -> int:
        return int(self.highs["level"][-1]) if len(self.highs) else 0

    @property
    def peak(self) -> float:
        """The highest threshold that stops it."""
        return self.peak_level / LEVELS

    def stop_at(self, threshold: float) -> int | None:
        high = self._first_high(threshold)
        return None if high is None else int(high["offset"])

    def reason(self, threshold: float) -> str | None:
        high = self._first_high(threshold)
        return None if high is None else REASONS[high["reason"]]

    def saved(self, levels: NDArray[np.int64]) -> NDArray[np.int64]:
        """The characters of thinking that a stop at each level spares. The answer is still written."""
        offsets = np.append(self.highs["offset"], self.thinking_end)
        return np.maximum(self.thinking_end - offsets[np.searchsorted(self.highs["level"], levels)], 0)

    def _first_high(self, threshold: float) -> np.void | None:
        index = np.searchsorted(self.highs["level"], level_of(threshold))
        return self.highs[index] if index < len(self.highs) else None


def profile(trace: Trace, config: Config, opened: bool | Style | None = None) -> Profile:
    """`opened` says whether the prompt opened the thinking, for a caller that knows more than the trace shows."""
    data = text_bytes(trace.response)
    opened = prompt_opening(trace.prompt, None, config.moves) if opened is None else opened
    stream, words = read_whole(load_tables(config.moves.cues, styles_of(config.moves)), data, opened)
    highs = np.empty(len(words), RECORD_HIGH)
    count = record_highs(rule_of(config.stopping), np.zeros(1, WATCH)[0], words, data, highs)
    thinking = data[: stream["closed_at"]] if stream["answer_at"] else data[:-1]
    return Profile(len(trace.response), int(np.count_nonzero(thinking & 0xC0 != 0x80)), highs[:count].copy())
