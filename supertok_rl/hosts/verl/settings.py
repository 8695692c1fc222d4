"""Reads from verl's config what concerns us."""

import sys
from collections.abc import Callable
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf
from packaging.version import Version

from supertok_rl.config import Config, as_config
from supertok_rl.config.chat import VERL_KEYS, ChatConfig, recipe_chat
from supertok_rl.errors import ConfigError, InputError, require_extra
from supertok_rl.hosts.verl import names

MODEL_KEY, TRAIN_KEY, VAL_KEY = "actor_rollout_ref.model.path", "data.train_files", "data.val_files"
MODEL_KEYS = (MODEL_KEY, "actor_rollout_ref.model.tokenizer_path", "actor_rollout_ref.model.hf_config_path")
_PATH_KEYS = (
    *MODEL_KEYS,
    "reward.custom_reward_function.path",
    "reward.reward_manager.module.path",
    "data.custom_cls.path",
    "supertok.train.vocab",
    "supertok.moves.cues",
)
_FUNCTION_KEYS = ("supertok.reward.verifier", "supertok.train.group_reward")


def refuse_old_verl() -> None:
    """Before 0.9, verl has no registry for a trainer, and reads other keys than those that we check."""
    if find_spec("verl") and Version(installed := version("verl")).release < (0, 9):
        raise ConfigError(
            f"verl {installed} has no hook for our trainer, reward manager or recipes, which need verl "
            f"{names.VERL_VERSION}. Use our plain reward function with it (docs/hosts.md), or install "
            "'.[verl]' in an environment of its own."
        )


def require_verl() -> None:
    refuse_old_verl()
    require_extra("verl")


def verl_configs() -> Path:
    require_verl()
    spec = find_spec("verl")
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent / "trainer" / "config"


def get(recipe: DictConfig, key: str) -> Any:
    """The value under a dotted key as plain data, or None where there is none."""
    value = OmegaConf.select(recipe, key)
    return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value


def put(recipe: DictConfig, key: str, value: Any) -> None:
    OmegaConf.update(recipe, key, value, merge=False, force_add=True)


def flat(node: Any, prefix: str = "") -> dict[str, Any]:
    """Every value by its dotted key, with references left as they are written."""
    node = OmegaConf.to_container(node) if isinstance(node, DictConfig) else node
    if not isinstance(node, dict):
        return {prefix.removesuffix("."): node}
    return {name: value for key, child in node.items() for name, value in flat(child, f"{prefix}{key}.").items()}


def our_settings(recipe: DictConfig) -> Config:
    """The `supertok:` block. verl normalises accuracy and builds prompts itself, so its keys for those replace ours."""
    config = as_config(recipe.get("supertok"))
    config.reward.normalize = get(recipe, "algorithm.norm_adv_by_std_in_grpo") is not False
    if (column := get(recipe, "data.prompt_key")) not in (None, "prompt"):
        config.traces.problem_columns.prompt = config.traces.problem_columns.prompt or column
    if "trainer" in recipe:
        ours, config.chat = config.chat, ChatConfig(**recipe_chat(recipe))
        if ours and ours != config.chat:
            raise ConfigError(f"verl does not read supertok.chat. Move it to {' and '.join(VERL_KEYS.values())}.")
    return config


def tokenizer_path(recipe: DictConfig) -> str:
    return str(get(recipe, "actor_rollout_ref.model.tokenizer_path") or get(recipe, MODEL_KEY))


def model_config(recipe: DictConfig) -> dict[str, Any]:
    """The starting model's config.json, or for a multimodal model the part about text."""
    from supertok_rl.vocab.sources import read_text_config

    return read_text_config(get(recipe, "actor_rollout_ref.model.hf_config_path") or get(recipe, MODEL_KEY))


def rollout_context(recipe: DictConfig) -> int:
    """How many tokens a prompt and its response may have together."""
    limits = get(recipe, "actor_rollout_ref.rollout.max_model_len"), model_context(recipe)
    return min(filter(None, limits))


def model_context(recipe: DictConfig) -> int:
    key = "max_position_embeddings"
    overridden = get(recipe, f"actor_rollout_ref.model.override_config.{key}")
    return overridden or model_config(recipe).get(key) or sys.maxsize


def plain_path(path: Path) -> str:
    """verl resolves its config more than once, so no escape would keep `${` as text."""
    if "${" in str(path):
        raise InputError(f"verl would read the `${{` in {path} as a reference to a setting. Use a path without it.")
    return str(path)


def relocate_files(recipe: DictConfig, move: Callable[[str, Path], str]) -> None:
    """Replace each setting that names a local file or folder, the problems apart, by `move(key, path)`."""
    for key in _PATH_KEYS + _FUNCTION_KEYS:
        if not isinstance(value := get(recipe, key), str):
            continue
        place, colon, function = value.rpartition(":") if key in _FUNCTION_KEYS else (value, "", "")
        path = Path(place.removeprefix("file://")).expanduser()
        if key in _FUNCTION_KEYS and path.suffix != ".py":
            path = Path(f"{place.replace('.', '/')}.py")  # a module in the current folder
        if path.exists():
            put(recipe, key, move(key, path) + colon + function)


def data_files(recipe: DictConfig, key: str) -> list[str]:
    files = get(recipe, key) or []
    return [files] if isinstance(files, str) else [str(file) for file in files]


def uses_our_trainer(recipe: DictConfig) -> bool:
    return (get(recipe, names.CHOSEN_MODE_KEY) or get(recipe, "trainer.v1.trainer_mode")) in names.TRAINER_MODES


def uses_our_manager(recipe: DictConfig) -> bool:
    return get(recipe, "reward.reward_manager.name") in (names.REWARD_MANAGER, "SupertokRewardManager")


def uses_our_function(recipe: DictConfig) -> bool:
    path = str(get(recipe, "reward.custom_reward_function.path")).replace("/", ".").removesuffix(".py")
    return path.endswith(("supertok_rl.hosts.verl.reward_function", "reward.verl_reward"))


def uses_our_loop(recipe: DictConfig) -> bool:
    return get(recipe, "actor_rollout_ref.rollout.agent.default_agent_loop") == names.AGENT_LOOP


def runs_on_cpu(recipe: DictConfig) -> bool:
    return get(recipe, "trainer.device") == "cpu"


def uses_fsdp(recipe: DictConfig) -> bool:
    return str(get(recipe, "actor_rollout_ref.actor.strategy")).startswith("fsdp")


def rollout_engine(recipe: DictConfig) -> str:
    return str(get(recipe, "actor_rollout_ref.rollout.name"))


def has_own_function(recipe: DictConfig) -> bool:
    return bool(get(recipe, "reward.custom_reward_function.path")) and not uses_our_function(recipe)


def has_verifier(recipe: DictConfig) -> bool:
    return has_own_function(recipe) or our_settings(recipe).reward.verifier is not None
