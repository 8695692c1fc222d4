"""The plain reward function inside verl 0.5 and 0.7, which `make test` unpacks beside the installed one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from supertok_rl import Reward
from supertok_rl.hosts.verl import reward_function

RESPONSES = ["Add them.\n</think>\n\n\\boxed{42}", "Guess.\n</think>\n\n\\boxed{35}", "It is \\boxed{42}, or is it"]

# Scores as that release's trainer does: its own config, its own loader, and its own reward manager.
SCORE = """
import asyncio, json, sys
from pathlib import Path
import hydra, numpy as np, torch, verl
from transformers import AutoTokenizer
from verl.trainer.ppo.reward import load_reward_manager

model, key, paths, responses = json.loads(sys.argv[1])
tokenizer = AutoTokenizer.from_pretrained(model)

def batch(response):
    prompt, ids = (torch.tensor([tokenizer.encode(text)]) for text in ("Hi", response))
    tensors = {"prompts": prompt, "responses": ids, "attention_mask": torch.ones_like(torch.cat([prompt, ids], 1))}
    columns = {"data_source": "sums", "reward_model": {"ground_truth": "42"}, "extra_info": {}}
    return verl.DataProto.from_dict(tensors, {name: np.array([value]) for name, value in columns.items()})

async def scores(path):
    overrides = [f"{key}.path={path}", f"+{key}.reward_kwargs.tokenizer={model}"]
    overrides.append(f"+{key}.reward_kwargs.config.reward.length_scale=50")
    with hydra.initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
        config = hydra.compose("ppo_trainer", overrides)
    if key.startswith("reward."):
        manager = load_reward_manager(config, tokenizer)
        return [(await manager.run_single(batch(response)))["reward_score"] for response in responses]
    manager = load_reward_manager(config, tokenizer, num_examine=0)
    return [manager(batch(response)).sum().item() for response in responses]

print(json.dumps([verl.__version__, [asyncio.run(scores(path)) for path in paths]]))
"""


def with_verl(release):
    folder = Path(sys.prefix) / "old-verl" / release
    if not folder.is_dir():
        pytest.skip("`make test` unpacks the older releases")
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), *sys.path])}


@pytest.mark.parametrize(
    ("release", "key", "by_name"),
    [("0.5.0", "custom_reward_function", False), ("0.7.1", "reward.custom_reward_function", True)],
)
def test_the_reward_function_scores_through_that_releases_loader(release, key, by_name, base_model, repo, tmp_path):
    paths = [str(repo / "reward" / "verl_reward.py"), reward_function.__file__]
    paths += [f"pkg://{reward_function.__name__}"] * by_name
    command = [sys.executable, "-c", SCORE, json.dumps([str(base_model), key, paths, RESPONSES])]
    result = subprocess.run(command, env=with_verl(release), cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]

    reward = Reward(base_model, config={"reward": {"length_scale": 50}})
    expected = [reward(response, "42").score for response in RESPONSES]
    assert 0 < expected[0] < 1 and expected[1:] == [0, 0]
    version, scores = json.loads(result.stdout.splitlines()[-1])
    assert version.startswith(release[:3]) and scores == [pytest.approx(expected)] * len(paths)


@pytest.mark.parametrize("verb", ["train", "run", "doctor"])
def test_our_trainer_refuses_a_verl_that_it_cannot_hook(verb, tmp_path):
    command = [sys.executable, "-m", "supertok_rl", verb, "grpo"]
    result = subprocess.run(command, env=with_verl("0.7.1"), cwd=tmp_path, capture_output=True, text=True)
    said = result.stdout + result.stderr
    assert result.returncode == 1 and "verl 0.7.1 has no hook for our trainer" in said and "Traceback" not in said
