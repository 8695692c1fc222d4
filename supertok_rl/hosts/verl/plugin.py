"""Adds our names to verl's registries. verl loads it as an entry point, or through VERL_USE_EXTERNAL_MODULES.

It runs in every process that imports verl, whether or not the run asks for us. So it imports nothing of verl's that the
process would not, and a part that fails to load only leaves its name out.
"""

import logging
import os
from functools import partial
from importlib import import_module
from types import ModuleType

from wrapt import register_post_import_hook

from supertok_rl.hosts.verl.internals import fall_back_to_plain_prompts, keep_packed_rollouts_apart, overlook_new_trl
from supertok_rl.hosts.verl.names import CPU, VERL_VERSION

# The package of verl's that holds a registry, and the module of ours that adds to it.
_PARTS = {
    "verl.experimental.reward_loop.reward_manager": "reward_manager",
    "verl.experimental.agent_loop": "agent_loop",
    "verl.trainer.ppo.v1": "trainer",
}
_CPU_PARTS = {
    "verl.plugin.platform": "cpu.platform",
    "verl.workers.engine": "cpu.engine",
    "verl.workers.rollout.replica": "cpu.rollout",
}


def _load(part: str, _registry: ModuleType) -> None:
    try:
        import_module(f"{__package__}.{part}")
    except Exception as error:
        logging.getLogger(__name__).warning(
            "supertok-rl's %s is not available (it is built for verl %s): %r", part, VERL_VERSION, error
        )


def _mend_tokenizers(tokenization_auto: ModuleType) -> None:
    from supertok_rl.vocab.stock import mend_auto_tokenizer

    mend_auto_tokenizer(tokenization_auto)


for registry, part in ((_CPU_PARTS if os.environ.get("VERL_PLATFORM") == CPU else {}) | _PARTS).items():
    register_post_import_hook(partial(_load, part), registry)
register_post_import_hook(fall_back_to_plain_prompts, "verl.experimental.agent_loop.agent_loop")  # reads the config
if __name__ in os.environ.get("VERL_USE_EXTERNAL_MODULES", ""):  # this run asks for us
    register_post_import_hook(overlook_new_trl, "verl.models.transformers.monkey_patch")
    register_post_import_hook(keep_packed_rollouts_apart, "verl.models.transformers.qwen3_5")
    register_post_import_hook(_mend_tokenizers, "transformers.models.auto.tokenization_auto")
