"""Whether a recipe's sequences fit the model and the micro-batches, and its attention this machine."""

from collections.abc import Iterator
from importlib.util import find_spec

from omegaconf import DictConfig

from supertok_rl.hosts.verl.settings import get, model_context, rollout_context, uses_fsdp

ATTENTION_KEY = "actor_rollout_ref.model.override_config.attn_implementation"
_INSTALL_FLASH = "pip install flash-attn --no-build-isolation"
SDPA_NOTICE = (
    f"flash-attn is not installed, so training uses sdpa, which is slower on long responses ({_INSTALL_FLASH}). "
    f"Under verl's own command, add +{ATTENTION_KEY}=sdpa."
)
_ACTOR = "actor_rollout_ref.actor"
# Each pass over a batch: the switch for micro-batches by token count, and that count.
_TOKEN_LIMITS = {
    f"{_ACTOR}.use_dynamic_bsz": f"{_ACTOR}.ppo_max_token_len_per_gpu",
    "actor_rollout_ref.rollout.log_prob_use_dynamic_bsz": "actor_rollout_ref.rollout.log_prob_max_token_len_per_gpu",
    "actor_rollout_ref.ref.log_prob_use_dynamic_bsz": "actor_rollout_ref.ref.log_prob_max_token_len_per_gpu",
}


def lacks_flash_attention(recipe: DictConfig) -> bool:
    """verl's FSDP engine asks transformers for flash-attn unless it is told otherwise."""
    return uses_fsdp(recipe) and get(recipe, "trainer.device") == "cuda" and find_spec("flash_attn") is None


def attention_faults(recipe: DictConfig) -> Iterator[str]:
    if not lacks_flash_attention(recipe):
        return
    if get(recipe, ATTENTION_KEY) == "flash_attention_2":
        yield f"{ATTENTION_KEY} asks for flash-attn, which is not installed. Leave that key out, or: {_INSTALL_FLASH}"
    if _gpus_per_sequence(recipe) > 1:
        yield f"verl splits a sequence over GPUs only with flash-attn, which is not installed. Run: {_INSTALL_FLASH}"


def length_faults(recipe: DictConfig) -> Iterator[str]:
    if (lengths := _lengths(recipe)) is None:
        return
    (prompt, response), context = lengths, rollout_context(recipe)
    if (engine_limit := get(recipe, "actor_rollout_ref.rollout.max_model_len") or 0) > model_context(recipe):
        yield f"actor_rollout_ref.rollout.max_model_len={engine_limit} is past the model's context of {context:,}."
    if prompt >= context:
        yield f"data.max_prompt_length={prompt} leaves no room for a response in a context of {context:,}. Lower it."
    longest, gpus = min(prompt + response, context), _gpus_per_sequence(recipe)
    for switch, key in _TOKEN_LIMITS.items():
        if get(recipe, switch) and get(recipe, key) * gpus < longest:
            yield (
                f"{key}={get(recipe, key)} cannot hold one prompt and response of {longest:,} tokens, so the first "
                f"long rollout would end the run. Raise it to {-(-longest // gpus)}, or lower data.max_response_length."
            )
            return  # by default the other limits follow the actor's


def context_warnings(recipe: DictConfig) -> Iterator[str]:
    if (lengths := _lengths(recipe)) and sum(lengths) > (context := rollout_context(recipe)):
        yield (
            f"A prompt and its response may take {sum(lengths):,} tokens, and the context is {context:,}, so responses "
            "end there. Lower data.max_response_length to give all prompts the same room."
        )


def _lengths(recipe: DictConfig) -> tuple[int, int] | None:
    """The longest prompt and response. None for a config that is not verl's."""
    prompt, response = (get(recipe, f"actor_rollout_ref.rollout.{part}_length") for part in ("prompt", "response"))
    return (prompt, response) if prompt and response else None


def _gpus_per_sequence(recipe: DictConfig) -> int:
    keys = (
        "ulysses_sequence_parallel_size",
        "fsdp_config.ulysses_sequence_parallel_size",
        "megatron.context_parallel_size",
    )
    return max(get(recipe, f"{_ACTOR}.{key}") or 1 for key in keys)
