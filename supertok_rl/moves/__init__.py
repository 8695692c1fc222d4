"""The nine reasoning moves, and the one streaming reader that finds them."""

from supertok_rl.config.reward import CATEGORIES, DOUBT, RECOVERY, REFLECTIVE, MovesConfig

__all__ = ["CATEGORIES", "DOUBT", "RECOVERY", "REFLECTIVE", "categorize"]


def categorize(text: str, cues: str | None = None) -> str | None:
    """The category of the highest cue in a phrase, read as if it opened a sentence. `cues` is `moves.cues`."""
    from supertok_rl.moves.tables import load_tables, read_whole, text_bytes  # numba loads only for those who read

    tables = load_tables(MovesConfig(cues=cues))
    words, _ = read_whole(tables, text_bytes(text))
    rows = words["cue"][words["cue_words"] > 0]
    return CATEGORIES[tables["cue_category"][rows.min()]] if len(rows) else None
