"""What we take from verl that it does not promise. A failure here means that a new verl needs a look."""

import asyncio
import inspect
import re
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

from support.verl_host import LOOP, QUICK_DETECTOR, compose

import supertok_rl.hosts.verl
from supertok_rl.hosts.verl import names
from supertok_rl.vocab.tokenizer import load_tokenizer


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_the_private_names_that_we_use_are_there():
    from verl.models.transformers import monkey_patch
    from verl.trainer.ppo.v1 import PPOTrainer, get_trainer_cls
    from verl.workers.engine.fsdp import transformer_impl
    from verl.workers.rollout.base import _ROLLOUT_REGISTRY
    from verl.workers.rollout.replica import RolloutReplica

    assert version("verl") == names.VERL_VERSION
    assert parameters(PPOTrainer._compute_advantage) == ["self", "batch", "metrics"]
    for mode in names.TRAINER_MODES.values():
        assert get_trainer_cls(mode)._compute_advantage is PPOTrainer._compute_advantage
    assert parameters(transformer_impl.FSDPEngine._build_fsdp_module) == ["self", "module"]
    assert parameters(transformer_impl.logprobs_from_logits)[:2] == ["logits", "labels"]
    assert isinstance(_ROLLOUT_REGISTRY["vllm", "async"], str)
    assert {"_server_handle", "_server_address", "servers"} <= set(RolloutReplica.__init__.__code__.co_names)
    assert "is_trl_available" in monkey_patch.apply_monkey_patch.__code__.co_names


def test_only_one_file_names_them():
    private = re.compile(r"\b(_compute_advantage|_build_fsdp_module|_ROLLOUT_REGISTRY|_server_handle)\b")
    files = Path(supertok_rl.hosts.verl.__file__).parent.rglob("*.py")
    assert [file.name for file in files if private.search(file.read_text())] == ["internals.py"]


def test_the_loop_asks_vllm_in_chunks_and_reports_every_weight_version(base_model):
    from transformers import AutoTokenizer
    from verl.experimental.agent_loop.agent_loop import DictConfigWrap
    from verl.workers.rollout.replica import TokenOutput
    from vllm import SamplingParams

    from supertok_rl.hosts.verl.agent_loop import EarlyStopLoop

    overrides = [*QUICK_DETECTOR, "actor_rollout_ref.rollout.full_determinism=true"]
    config, tokenizer = compose(base_model, overrides, "grpo", on_cluster=True), load_tokenizer(base_model)
    looping, asked = tokenizer.encode(LOOP * 100), []

    async def generate(request_id, prompt_ids, sampling_params, priority):
        """A policy that loops until its thinking is closed, and whose weights change after every chunk."""
        params = SamplingParams(**sampling_params | {"logprobs": 0})
        asked.append((request_id, len(prompt_ids), params.seed))
        closed = tokenizer.added_tokens["</think>"] in prompt_ids
        ids = [tokenizer.eos_id] if closed else looping[len(prompt_ids) - asked[0][1] :][: params.max_tokens]
        versions = dict.fromkeys(("global_steps", "min_global_steps", "max_global_steps"), len(asked))
        return TokenOutput(token_ids=ids, log_probs=[-1.0] * len(ids), extra_fields=versions)

    async def run():
        parts = AutoTokenizer.from_pretrained(base_model), None, None, DictConfigWrap(config.data)
        loop = EarlyStopLoop(DictConfigWrap(config), SimpleNamespace(generate=generate), *parts)
        return await loop.run({"temperature": 1.0, "logprobs": True}, raw_prompt=[{"role": "user", "content": "Hi"}])

    output = asyncio.run(run())
    request_ids, _, seeds = zip(*asked, strict=True)
    assert len(asked) > 2 and len(set(request_ids)) == 1 and len(set(seeds)) == len(asked)
    assert (output.extra_fields["min_global_steps"], output.extra_fields["max_global_steps"]) == (1, len(asked))
    forced = [token for token, own in zip(output.response_ids, output.response_mask, strict=True) if not own]
    assert tokenizer.decode(forced).strip() == "</think>" and output.extra_fields[names.STOP_FIELD]["finished"]
