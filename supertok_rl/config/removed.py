"""Settings that a release had and this one has not, and defaults that have moved."""

from typing import Any

from supertok_rl.errors import ConfigError
from supertok_rl.progress import say

_CONFUSION = "Delete it. reward.confusion weighs cycles, loops and being stopped."
_ROUNDS = "Delete it. Cycles and recoveries now follow from the answers that the thinking states."
_RECOVERY = "Delete it. reward.recovery weighs the credit for a round that fixed the answer."
# The key, its last default, and the upgrade step. What that release stored is recognised by the default.
REMOVED: dict[str, tuple[Any, str]] = {
    "mining.structural_bits": (1.0, "Delete it. The summary's histogram gives the shares for any other line."),
    "extend.depth": (0.8, "Delete it. States are matched after 0.8 of the layers."),
    "extend.batch_size": (3, "Delete it. A step takes 3 snippets."),
    "extend.window": (512, "Delete it. The output rows are fitted on 512 tokens of each trace."),
    "stopping.doubt_weight": (0.25, "Delete it. Doubt moves now only name a stop's reason."),
    "train.batch_rollouts": (True, "Delete it. Every run but the demo now uses verl's agent workers."),
    "moves.settle_words": (50, _ROUNDS),
    "moves.recovery_words": (6, _ROUNDS),
    "moves.relapse_words": (20, _ROUNDS),
    "reward.loop_cost": (0.6, _CONFUSION),
    "reward.repeat_cost": (3.0, _CONFUSION),
    "reward.restate_cost": (0.4, _CONFUSION),
    "reward.repeat_cap": (0.16, _CONFUSION),
    "reward.transition_cost": (16.0, _CONFUSION),
    "reward.transition_cap": (0.05, _CONFUSION),
    "reward.stopped_cost": (0.1, _CONFUSION),
    "reward.refund_rate": (0.75, _RECOVERY),
    "reward.refund_cap": (0.045, _RECOVERY),
    "reward.recovery_credit": (0.2, _RECOVERY),
}
FORMER_DEFAULTS: dict[str, Any] = {
    "stopping.threshold": 0.65,
    "reward.shaping_weight": 5.0,
    "mining.digits": None,
    "sft.mode": "layers",
}

CALIBRATION_OPENING = b"# Threshold "
# Only we write out every section, as in a run's config.yaml.
_SECTIONS = {"traces", "moves", "reward", "stopping", "mining", "extend", "sft", "gate", "generate", "train", "run"}


def drop_removed(settings: Any, origin: str, stored: bool = False) -> None:
    """Take them out of what we stored, which must go on opening. In what a user wrote, they are errors."""
    stored = stored or settings.keys() >= _SECTIONS
    for key, (default, step) in REMOVED.items():
        section, name = key.split(".")
        if not hasattr(values := settings.get(section), "keys") or name not in values:
            continue
        if not stored:
            raise ConfigError(f"{origin}: {key} has been removed. {step}")
        if values.pop(name) != default:
            say(f"{origin} sets {key}, which has been removed and is left out. {step}")


def drop_former_defaults(settings: Any, now: Any = None) -> None:
    """From a record of the first format, so that work that was done under the defaults still counts as that.

    A setting that the settings of `now` also hold at its former default was chosen, and stays.
    """
    for key, former in FORMER_DEFAULTS.items():
        section, name = key.split(".")
        values, is_chosen = settings.get(section) or {}, now and getattr(getattr(now, section), name) == former
        if name in values and values[name] == former and not is_chosen:
            del values[name]
