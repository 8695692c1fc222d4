"""The prompts that verl builds for each family, and our patches that make them right."""

import asyncio
import os
import shutil
import subprocess
import sys

import pytest
from support.miniatures import TRAINABLE
from support.verl_host import compose

from supertok_rl.errors import InputError
from supertok_rl.hosts.verl import names
from supertok_rl.hosts.verl.reward_function import compute_score
from supertok_rl.vocab.stock import load_mended
from supertok_rl.vocab.tokenizer import load_tokenizer

CHAT = [{"role": "user", "content": "What is 12 + 30?"}]


def verls_prompt(recipe, folder):
    """From verl's own agent loop, which validation runs whatever ours is."""
    from transformers import AutoConfig
    from verl.experimental.agent_loop.agent_loop import DictConfigWrap
    from verl.experimental.agent_loop.single_turn_agent_loop import SingleTurnAgentLoop

    import supertok_rl.hosts.verl.plugin  # noqa: F401

    async def build():
        parts = DictConfigWrap(recipe), None, load_mended(folder), None, None, DictConfigWrap(recipe.data)
        loop = SingleTurnAgentLoop(*parts, hf_model_type=AutoConfig.from_pretrained(folder).model_type)
        return await loop.ct_build_initial_tokens(CHAT)

    return asyncio.run(build())


@pytest.mark.parametrize("family", TRAINABLE)
def test_verl_builds_the_prompt_that_we_do(family, miniature, caplog):
    folder = miniature(family)
    assert verls_prompt(compose(folder), folder) == load_tokenizer(folder).chat_prompt_ids(CHAT)
    assert "supertok_plain" not in caplog.text


def test_a_run_that_does_not_ask_for_us_keeps_verls_builder(miniature):
    """When this fails, verl has mended it, and `fall_back_to_plain_prompts` can go."""
    recipe = compose(miniature("r1-qwen"), ["reward.reward_manager.name=naive"], check=False)
    with pytest.raises(ValueError, match="im_end"):
        verls_prompt(recipe, miniature("r1-qwen"))


def test_a_users_own_run_refuses_the_misread_tokenizer_with_the_fix(miniature):
    from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

    import supertok_rl.hosts.verl.plugin  # noqa: F401

    with pytest.raises(InputError, match=f"VERL_USE_EXTERNAL_MODULES={names.PLUGIN}"):
        RewardLoopWorker(compose(miniature("r1-llama")))
    with pytest.raises(InputError, match=f"VERL_USE_EXTERNAL_MODULES={names.PLUGIN}"):
        compute_score("problems", "</think>\\boxed{42}", "42", tokenizer=str(miniature("r1-llama")))
    assert compute_score("problems", "</think>\\boxed{42}", "42", tokenizer=str(miniature("r1-qwen")))["acc"] == 1


@pytest.mark.slow
def test_with_that_fix_verl_and_vllm_keep_the_spaces(miniature):
    code = (
        "import sys; from verl.utils import hf_tokenizer; from vllm.tokenizers import get_tokenizer\n"
        "for load in (hf_tokenizer, get_tokenizer):\n"
        "    tokenizer = load(sys.argv[1])\n"
        "    print('read', tokenizer.decode(tokenizer.encode('It is 42.', add_special_tokens=False)))"
    )
    environment = os.environ | {"VERL_USE_EXTERNAL_MODULES": names.PLUGIN}
    output = subprocess.check_output([sys.executable, "-c", code, miniature("r1-llama")], env=environment, text=True)
    assert output.count("read It is 42.") == 2


def test_qwen3_5_keeps_packed_rollouts_apart_only_with_our_patch(miniature, monkeypatch):
    """When the first assertion fails, verl has mended it, and `keep_packed_rollouts_apart` can go."""
    import torch
    from verl.models.transformers import qwen3_5

    from supertok_rl.hosts.verl.internals import keep_packed_rollouts_apart
    from supertok_rl.policy.model import decoder_layers, load_model

    layer = decoder_layers(load_model(str(miniature("qwen3.5")), bf16=False))[0].linear_attn
    layer.A_log.fill_(-3)  # a long memory
    states = 10 * torch.randn(1, 12, 32, generator=torch.Generator().manual_seed(0))

    def leaked():
        packed = qwen3_5.qwen3_5_gated_delta_net_forward(layer, states, cu_seqlens=torch.tensor([0, 7, 12]))
        alone = layer(states[:, 7:])
        return (packed[:, 7:] - alone).norm() / alone.norm()

    assert leaked() > 0.1
    monkeypatch.setattr(qwen3_5, "_call_accepts_kwarg", qwen3_5._call_accepts_kwarg)  # so that it is put back
    keep_packed_rollouts_apart(qwen3_5)
    assert leaked() < 1e-4


def test_an_export_has_the_processor_even_if_verl_saved_none(miniature, tmp_path):
    from supertok_rl.hosts.verl.folder import TrainFolder, model_in

    folder, base = TrainFolder(tmp_path), miniature("qwen3.5")
    shutil.copytree(base, model_in(folder.checkpoints, 1), ignore=shutil.ignore_patterns("*processor*"))
    folder.export(1, load_tokenizer(base), "bfloat16")
    assert {file.name for file in base.iterdir()} <= {file.name for file in folder.model.iterdir()}
