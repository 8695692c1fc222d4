"""How a problem's messages become a prompt. Under verl, its own two keys say that."""

from dataclasses import dataclass
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from supertok_rl.config.setting import Result, Section, setting
from supertok_rl.errors import ConfigError

VERL_KEYS = {
    "template": "actor_rollout_ref.model.custom_chat_template",
    "template_kwargs": "data.apply_chat_template_kwargs",
}


@dataclass
class ChatConfig(Section):
    template: str | None = setting(None, ~Result.TESTBED, "Jinja text, in place of the model's own chat template.")
    template_kwargs: dict[str, Any] = setting({}, ~Result.TESTBED, "The template's variables, such as enable_thinking.")

    def __bool__(self) -> bool:
        """Whether it changes the model's own prompt at all."""
        return self.template is not None or bool(self.template_kwargs)


def recipe_chat(recipe: DictConfig) -> dict[str, Any]:
    """What verl's keys set, by our names."""
    return {name: value for name, key in VERL_KEYS.items() if (value := _plain(recipe, key))}


def _plain(recipe: DictConfig, key: str) -> Any:
    try:
        value = OmegaConf.select(recipe, key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
    except OmegaConfBaseException as error:
        reason = str(error).partition("\n")[0]
        raise ConfigError(f"{key}: {reason}. `${{` refers to another setting; write `\\${{` for the text.") from None
