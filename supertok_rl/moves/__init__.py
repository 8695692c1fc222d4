"""The nine reasoning moves, and the one streaming reader that finds them."""

from supertok_rl.config.reward import CATEGORIES, DOUBT, RECOVERY, REFLECTIVE

__all__ = ["CATEGORIES", "DOUBT", "RECOVERY", "REFLECTIVE", "categorize"]


def categorize(text: str, cues: str | None = None) -> str | None:
    """The category of the highest cue in a phrase, read as if it opened a sentence. `cues` is `moves.cues`."""
    from supertok_rl.moves.api import top_category  # numba loads only for those who read

    return top_category(text, cues)
