"""How supertokens are chosen."""

from dataclasses import dataclass

from supertok_rl.config.setting import Result, Section, setting

MAX_SUPERTOKENS = 65_536
MAX_PHRASE_IDS = 64

_TABLE = Result.TABLE


@dataclass
class MiningConfig(Section):
    rule: str = setting(
        "entropy",
        _TABLE,
        "`entropy` picks by surprisal. `paper` picks by frequency, and ignores max_size, max_ids, digits, bits_budget.",
        choices=("entropy", "paper"),
    )
    size: int | None = setting(
        None, _TABLE, "Supertokens. Unset, all that pass min_count, or 250 for `paper`.", 1, MAX_SUPERTOKENS
    )
    max_size: int = setting(4096, _TABLE, "The most supertokens that an unset size gives.", 1, MAX_SUPERTOKENS)
    min_count: int = setting(6, _TABLE, "Uses that a phrase needs. A given size is filled below this too.", 2)
    max_ids: int = setting(12, _TABLE, "The most base ids in one supertoken.", 2, MAX_PHRASE_IDS)
    digits: bool | None = setting(False, _TABLE, "Whether a phrase may hold a digit that is no result.")
    bits_budget: float | None = setting(
        0.5, _TABLE, "Bits hidden per removed token, as a share of an average token's. Null is no limit.", 0.01
    )
    surprisal: str = setting(
        "auto", _TABLE, "`auto` takes the first that there is.", choices=("auto", "logprobs", "scorer", "corpus")
    )
    scorer: str | None = setting(None, _TABLE, "A hub name or folder of a model to measure surprisal.", names="model")
    scorer_tokens: int | None = setting(None, _TABLE, "Tokens that the scorer reads. Unset, by size and device.", 1000)
    sample_tokens: int | None = setting(
        None, _TABLE, "Tokens that phrases are chosen on; all are counted. Unset, by size.", 10_000, 500_000_000
    )
    held_out: float = setting(0.1, _TABLE, "The share of problems kept out, to measure the summary on.", 0, 0.9)
    workers: int | None = setting(None, Result.NONE, "Threads. Unset, one per core, up to 32.", 1, 1024)
