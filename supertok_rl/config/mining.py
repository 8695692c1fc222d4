"""How supertokens are chosen."""

from dataclasses import dataclass

from supertok_rl.config.checks import check_choice, check_range

RULES = ("entropy", "paper")
SURPRISAL_SOURCES = ("auto", "logprobs", "scorer", "corpus")
MAX_SUPERTOKENS = 65_536
MAX_PHRASE_IDS = 64


@dataclass
class MiningConfig:
    # `entropy` picks by surprisal; `paper` by frequency and shape, with the paper's own fixed limits.
    rule: str = "entropy"
    # How many supertokens. Unset, `paper` takes 250 and `entropy` all that pass `min_count`, up to `max_size`.
    size: int | None = None
    max_size: int = 4096
    # Uses in the mined traces that a phrase needs for SFT to learn it. A given `size` is filled below this too.
    min_count: int = 6
    # Base ids in one supertoken, at most.
    max_ids: int = 12
    # Whether an `entropy` phrase may hold a single digit. Those save much, but a small model learns them worst.
    # Unset, it may only if `size` is unset too: a table of a given size is filled with phrases that cost less.
    digits: bool | None = None
    # Bits that the table may hide per removed token, as a share of an average token's. Null means no limit.
    bits_budget: float | None = 0.5
    # `auto` takes the traces' logprobs, else the scorer, else corpus statistics.
    surprisal: str = "auto"
    # A causal language model (hub name or folder) that measures surprisal.
    scorer: str | None = None
    # Tokens that the scorer reads. Unset, it follows from the size and the device.
    scorer_tokens: int | None = None
    # Tokens that phrases are chosen on; all are counted afterwards. Unset, it follows from the size.
    sample_tokens: int | None = None
    # Share of problems kept out of mining, on which the summary is measured.
    held_out: float = 0.1
    # The summary calls a token structural if its surprisal is under this, and organic otherwise.
    structural_bits: float = 1.0
    # Threads. Unset, one per core. The table does not depend on it.
    workers: int | None = None

    def __post_init__(self) -> None:
        check_choice("mining.rule", self.rule, RULES)
        check_choice("mining.surprisal", self.surprisal, SURPRISAL_SOURCES)
        check_range("mining.size", self.size, 1, MAX_SUPERTOKENS)
        check_range("mining.max_size", self.max_size, 1, MAX_SUPERTOKENS)
        check_range("mining.min_count", self.min_count, 2)
        check_range("mining.max_ids", self.max_ids, 2, MAX_PHRASE_IDS)
        check_range("mining.bits_budget", self.bits_budget, 0.01)
        check_range("mining.scorer_tokens", self.scorer_tokens, 1000)
        check_range("mining.sample_tokens", self.sample_tokens, 10_000, 500_000_000)
        check_range("mining.held_out", self.held_out, 0, 0.9)
        check_range("mining.structural_bits", self.structural_bits, 0)
        check_range("mining.workers", self.workers, 1, 1024)
