"""Where a trace can lose its re-checking: after the settled point and one check, and before its own closing."""

import re
from collections import Counter

import numpy as np
from numpy.typing import NDArray

from supertok_rl.config.moves import REOPENING
from supertok_rl.moves.reading import Reading
from supertok_rl.moves.rounds import DETOUR, RECOVERY

_PARAGRAPH_BREAK = re.compile(rb"\n[ \t]*\n\s*")
_LEFT_OPEN = (b"?", b":", "\N{FULLWIDTH QUESTION MARK}".encode(), "\N{FULLWIDTH COLON}".encode())
# In bytes. A paragraph's opening leaves room for "But" or "Okay," before its cue.
_OPENING, _LAST_SENTENCE = 16, 100
_CONTESTED = 4  # statements after the settled point
_LONGEST_CLOSING = 300  # a longer last paragraph is still at work, and may lean on what is cut


def needless_span(reading: Reading) -> tuple[int, int] | None:
    """The bytes to take out, which are whole paragraphs. Every change of answer stays, and a check after the last."""
    if reading.kept is None or not reading.thinking.closed:
        return None
    changed_at = _last_change(reading)
    check = next((one for one in reading.rounds if one.start >= changed_at), None)
    block_start, block_end = reading.thinking.blocks[-1]
    if check is None or check.start < block_start:  # a cut across blocks would lose a tool's reply
        return None
    text, cues, doubts = reading.tokens.raw, reading.cue_starts(), reading.cue_starts(REOPENING)

    def ends_the_check(gap: re.Match[bytes]) -> bool:
        """The paragraph before it leaves no question open, and the one after takes up another."""
        ending = max(gap.start() - _LAST_SENTENCE, 0)
        ending = max(ending, text.rfind(b". ", ending, gap.start() - 1))
        is_open = text[ending : gap.start()].rstrip().endswith(_LEFT_OPEN) or _holds(doubts, ending, gap.start())
        return not is_open and _holds(cues, gap.end(), gap.end() + _OPENING)

    end_of_words = len(text[:block_end].rstrip())
    gaps = list(_PARAGRAPH_BREAK.finditer(text, check.end - 1, end_of_words))
    if (first := next(filter(ends_the_check, gaps), None)) is None:
        return None
    has_closing = end_of_words - gaps[-1].end() <= _LONGEST_CLOSING
    end = gaps[-1].start() if has_closing else end_of_words
    return (first.start(), end) if first.start() < end else None


def _last_change(reading: Reading) -> int:
    """A value that keeps coming back may be an answer that the rounds took for a step, so it counts as one."""
    assert reading.kept is not None
    others = [one for one in reading.answers if one.end > reading.kept.end and one.key != reading.kept.key]
    times = Counter(one.key for one in others)
    contested = (one.end for one in others if times[one.key] >= _CONTESTED)
    return max([reading.kept.end, *contested, *(one.end for one in reading.rounds if one.kind in (DETOUR, RECOVERY))])


def _holds(offsets: NDArray[np.int32], start: int, end: int) -> bool:
    return bool(offsets.searchsorted(start) < offsets.searchsorted(end))
