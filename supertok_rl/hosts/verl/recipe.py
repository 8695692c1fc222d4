"""Composes a recipe, or a user's plain verl config, over verl's own, without importing verl."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import OmegaConfBaseException

from supertok_rl.config import ConfigLike, load_config
from supertok_rl.config.chat import VERL_KEYS, ChatConfig, recipe_chat
from supertok_rl.config.loading import literal, read_yaml
from supertok_rl.errors import ConfigError
from supertok_rl.hosts.verl import settings
from supertok_rl.hosts.verl.capacity import ATTENTION_KEY, lacks_flash_attention
from supertok_rl.hosts.verl.checks import config_findings, enforce
from supertok_rl.hosts.verl.settings import get, put
from supertok_rl.runs.atomic import PathLike
from supertok_rl.runs.local_ray import cluster_address
from supertok_rl.sampling.engines import choose_engine, has_gpu

RECIPES = Path(__file__).parents[2] / "recipes"
_EXAMPLE_DATA = "~/data/rlhf/gsm8k/"
# YAML files in that folder that are not verl configs.
_NOT_RECIPES = ("accelerate_fsdp", "cpu", "cpu_vllm", "kuberay_job", "runtime_env")


def recipe_names() -> list[str]:
    return sorted(file.stem for file in RECIPES.glob("*.yaml") if file.stem not in _NOT_RECIPES)


def load_recipe(
    recipe: PathLike,
    overrides: Iterable[str] = (),
    config_files: Iterable[ConfigLike] = (),
    sets: Iterable[str] = (),
    *,
    check: bool = True,
    on_cluster: bool = False,
) -> DictConfig:
    """verl's whole config, with our whole schema under `supertok`.

    `overrides` are Hydra's, as for verl's own command. `config_files` and `sets` change our block only. `check`
    refuses settings that are at odds; the model and the problems are checked when training starts.
    """
    ours, theirs = [], []
    for override in overrides:
        if override.lstrip("+").startswith("supertok."):
            ours.append(override.lstrip("+").removeprefix("supertok."))
        else:
            theirs.append(override)
    composed = _compose(_find(recipe), theirs)
    config = load_config([composed.get("supertok"), *config_files], [*ours, *sets])
    put(composed, "supertok", literal(asdict(replace(config, chat=ChatConfig()))))
    _hand_chat_to_verl(composed, config.chat)

    if not on_cluster:
        _drop_example_files(composed)

    # A cluster's GPUs need not be on the machine that drives it.
    elsewhere = on_cluster or cluster_address() is not None
    wants_cpu = config.train.device == "cpu" or (config.train.device == "auto" and not elsewhere and not has_gpu())
    if wants_cpu and not settings.runs_on_cpu(composed):
        on_vllm = settings.rollout_engine(composed) == "vllm" and choose_engine(config.generate, on_gpu=False) == "vllm"
        keep = {override.lstrip("+~").partition("=")[0] for override in theirs}
        _move_to_cpu(composed, ["cpu", "cpu_vllm"] if on_vllm else ["cpu"], keep)
    if not on_cluster and lacks_flash_attention(composed) and get(composed, ATTENTION_KEY) is None:
        put(composed, ATTENTION_KEY, "sdpa")
    if check:
        enforce(config_findings(composed), warn=False)
    return composed


def set_inputs(
    recipe: DictConfig,
    model: PathLike | None = None,
    problems: Sequence[PathLike] | None = None,
    validation: Sequence[PathLike] | None = None,
) -> None:
    """Name the model and the problems. Unlike overrides, these are plain text whatever characters they hold."""
    if model is not None:
        put(recipe, settings.MODEL_KEY, literal(model))
    for key, files in ((settings.TRAIN_KEY, problems), (settings.VAL_KEY, validation)):
        if files:
            put(recipe, key, literal(list(files)))


def _find(recipe: PathLike) -> Path:
    if (path := Path(recipe).expanduser()).is_file():
        return path.absolute()
    if path.stem in recipe_names() and path.parent == Path():
        return RECIPES / f"{path.stem}.yaml"
    raise ConfigError(f"{recipe} is neither a file nor one of the recipes: {', '.join(recipe_names())}.")


def _compose(file: Path, overrides: list[str]) -> DictConfig:
    stock = settings.verl_configs()
    from hydra import compose, initialize_config_dir
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException

    # Hydra gets the file as we read it, which spares it the file's name, encoding and search path.
    primary = read_yaml(file)
    primary.setdefault("defaults", ["ppo_trainer", "_self_"])
    # Its neighbours come before our recipes, unless it builds on ours under the same name.
    first, *others = [RECIPES, file.parent] if file.stem in primary.defaults else [file.parent, RECIPES]
    primary["hydra"] = {"searchpath": [literal(f"file://{folder}") for folder in (*others, stock)]}
    ConfigStore.instance().store("supertok_recipe", primary)
    try:
        with initialize_config_dir(str(first), version_base=None):
            return compose("supertok_recipe", overrides)
    except (HydraException, OmegaConfBaseException) as error:
        reason = " ".join(str(error).partition("\n\n")[0].split()) or error.__cause__
        raise ConfigError(f"Cannot compose {file.name} over verl's config: {reason}") from None


def _hand_chat_to_verl(recipe: DictConfig, chat: ChatConfig) -> None:
    """A recipe holds the prompt's settings once, under verl's keys, and every stage reads them there."""
    theirs = recipe_chat(recipe)
    for name, ours in asdict(chat).items():
        if ours and theirs.get(name, ours) != ours:
            raise ConfigError(f"chat.{name} and {VERL_KEYS[name]} ask for different prompts. Remove one.")
        if ours:
            put(recipe, VERL_KEYS[name], literal(ours))


def _drop_example_files(recipe: DictConfig) -> None:
    """verl's defaults name the files of its own example, which count only where the user has made them."""
    for key in (settings.TRAIN_KEY, settings.VAL_KEY):
        example = get(recipe, key)
        if str(example).startswith(_EXAMPLE_DATA) and not Path(example).expanduser().exists():
            put(recipe, key, None)


def cpu_notice(recipe: DictConfig) -> str | None:
    """Says that a recipe was changed for the CPU, where the user did not ask for that."""
    if not settings.runs_on_cpu(recipe) or settings.our_settings(recipe).train.device == "cpu" or has_gpu():
        return None
    return (
        "This machine shows no GPU, so the recipe is changed to run on the CPU, which suits only tiny models. "
        "To check it as a GPU machine would run it, add supertok.train.device=gpu."
    )


def _move_to_cpu(recipe: DictConfig, files: list[str], keep: set[str]) -> None:
    """Apply the files in order, except to the keys that the user set on the command line."""
    kept = {key: OmegaConf.select(recipe, key) for key in keep if "@" not in key}
    kept = {key: value for key, value in kept.items() if not OmegaConf.is_dict(value) and value is not None}
    with open_dict(recipe):
        recipe.merge_with(*(read_yaml(RECIPES / f"{name}.yaml") for name in files))
    for key, value in kept.items():
        put(recipe, key, literal(value) if isinstance(value, str) else value)
