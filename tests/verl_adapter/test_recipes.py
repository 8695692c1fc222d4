"""Recipes, users' own verl configs, and what is checked before a run starts."""

import json
import shutil
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from omegaconf import OmegaConf
from support.verl_host import compose, small

from supertok_rl.errors import ConfigError, InputError
from supertok_rl.hosts.verl import checks, settings
from supertok_rl.hosts.verl.problems import training_data
from supertok_rl.hosts.verl.recipe import RECIPES, load_recipe, recipe_names, set_inputs

FUNCTION = [
    "reward.reward_manager.name=dapo",
    "reward.custom_reward_function.path=pkg://supertok_rl.hosts.verl.reward_function",
    "+reward.custom_reward_function.reward_kwargs.tokenizer=model",
]
OVERLONG = "+reward.reward_kwargs.overlong_buffer_cfg.enable=true"


@pytest.mark.parametrize("device", ["gpu", "cpu"])
@pytest.mark.parametrize("name", recipe_names())
def test_every_recipe_passes_verls_own_validation(name, device):
    from verl.trainer.ppo.utils import need_reference_policy
    from verl.utils.config import omega_conf_to_dataclass, validate_config

    recipe = load_recipe(name, sets=[f"train.device={device}"])
    validate_config(recipe, need_reference_policy(recipe), use_critic=False)
    rollout = omega_conf_to_dataclass(recipe.actor_rollout_ref.rollout)
    assert rollout.name == {"gpu": "vllm", "cpu": "supertok_cpu"}[device]
    assert rollout.prompt_length + rollout.response_length <= recipe.actor_rollout_ref.actor.ppo_max_token_len_per_gpu
    assert "wandb" not in recipe.trainer.logger and not checks.config_findings(recipe)


def test_verls_own_command_composes_a_recipe_as_we_do(tmp_path):
    command = [sys.executable, "-m", "verl.trainer.main_ppo", "--config-dir", RECIPES, "--config-name", "dapo"]
    theirs = OmegaConf.create(subprocess.check_output([*command, "--cfg", "job"], cwd=tmp_path, text=True))
    ours = load_recipe("dapo", on_cluster=True)
    assert OmegaConf.to_container(theirs) | {"supertok": 0} == OmegaConf.to_container(ours) | {"supertok": 0}


def test_loading_and_checking_import_no_torch(policy, problems):
    code = f"""
import sys
from supertok_rl.hosts.verl import checks, recipe
config = recipe.load_recipe("grpo", ["data.train_batch_size=4"])
recipe.set_inputs(config, {str(policy)!r}, [{str(problems)!r}])
kinds = checks.config_findings, checks.machine_findings, checks.model_findings, checks.data_findings
found = [finding for kind in kinds for finding in kind(config)]
print(found, {{"torch", "verl", "ray", "transformers"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[] set()\n"


def test_settings_apply_in_order_and_the_command_line_wins_over_the_cpu(tmp_path):
    (tmp_path / "my run.yml").write_text("\ufeffdefaults: [grpo, _self_]\nsupertok: {seed: 1, reward: {floor: 0.6}}\n")
    (tmp_path / "more.yaml").write_text("seed: 2\nreward: {length: 0.5}\n")
    overrides = ["reward.num_workers=3", "+supertok.seed=3", "supertok.train.device=cpu"]
    recipe = load_recipe(tmp_path / "my run.yml", overrides, [tmp_path / "more.yaml"])
    ours = settings.our_settings(recipe)
    assert (ours.seed, ours.reward.floor, ours.reward.length, recipe.data.seed) == (3, 0.6, 0.5, 3)
    assert (recipe.reward.num_workers, recipe.actor_rollout_ref.rollout.agent.num_workers) == (3, 1)


def test_an_edited_copy_of_a_recipe_wins_over_ours(tmp_path):
    (tmp_path / "grpo.yaml").write_text("defaults: [grpo, _self_]\ntrainer: {save_freq: 7}\n")
    assert load_recipe(tmp_path / "grpo.yaml").trainer.save_freq == 7
    copies = shutil.copytree(RECIPES, tmp_path / "copies")
    (copies / "reward_only.yaml").write_text((RECIPES / "reward_only.yaml").read_text().replace("n: 8", "n: 5"))
    assert load_recipe(copies / "dapo.yaml").actor_rollout_ref.rollout.n == 5


def test_a_plain_verl_config_is_composed_over_verls_defaults(tmp_path):
    (tmp_path / "mine.yaml").write_text("reward: {reward_manager: {name: supertok}}\ntrainer: {save_frek: 5}\n")
    (found,) = checks.config_findings(load_recipe(tmp_path / "mine.yaml", check=False))
    assert "Did you mean trainer.save_freq" in found.message


@pytest.mark.parametrize(
    ("recipe", "overrides", "message"),
    [
        ("gpro", [], "neither a file nor one of the recipes"),
        ("grpo", ["trainer.nnode=2"], "trainer.nnode"),
        ("grpo", ["no equals sign"], "Cannot compose"),
        ("grpo", ["supertok.reward.lenght=2"], "Did you mean `reward.length`"),
        ("grpo", ["custom_reward_function.path=mine.py"], "ignores custom_reward_function.path"),
        ("grpo", ["reward_model.reward_manager=dapo"], "ignores reward_model.reward_manager"),
        ("grpo", ["reward.reward_manager.module.name=Mine"], "ignores reward.reward_manager.module.name"),
        ("grpo", ["+supertoks.seed=1"], "Did you mean supertok"),
        ("grpo", ["supertok.reward.normalize=false"], "norm_adv_by_std_in_grpo"),
        ("grpo", [OVERLONG], "Only verl's dapo manager"),
        ("reward_only", [*FUNCTION, OVERLONG], "on top of our length term"),
        (
            "grpo",
            [
                "reward.custom_reward_function.path=a.py",
                "+reward.custom_reward_function.reward_kwargs.length_penalty=1",
            ],
            "seems to charge for length",
        ),
        ("grpo", ["reward.custom_reward_function.path=a.py", "supertok.reward.verifier=b:c"], "Remove one"),
        ("reward_only", ["algorithm.norm_adv_by_std_in_grpo=true"], "standard deviation"),
        ("reward_only", ["reward.reward_manager.name=naive"], "does not use"),
        ("grpo", ["reward.reward_model.enable=true"], "calls no reward manager"),
        ("grpo", ["trainer.use_v1=false"], "trainer.use_v1=true"),
        ("grpo", ["algorithm.adv_estimator=gae"], "adv_estimator=grpo"),
        ("grpo", ["trainer.v1.trainer_mode=sync"], "keeps validation from being stopped"),
        ("grpo", ["trainer.v1.trainer_mode=supertok_separate_async", "supertok.train.device=cpu"], "separate_async"),
    ],
)
def test_a_config_that_would_mislead_is_refused(recipe, overrides, message):
    with pytest.raises(ConfigError, match=message):
        load_recipe(recipe, overrides)


def test_a_check_can_be_waived_by_name_and_then_warns():
    recipe = load_recipe("reward_only", [*FUNCTION, OVERLONG, "supertok.train.allow=[stacked_penalty]"])
    assert [(found.name, found.fatal) for found in checks.config_findings(recipe)] == [("stacked_penalty", False)]


def test_a_model_and_a_tokenizer_that_disagree_on_supertokens_are_refused(policy, base_model, tmp_path):
    def fault(model, *overrides):
        return " ".join(found.message for found in checks.model_findings(compose(model, overrides)))

    assert fault(policy) == fault(base_model) == ""
    assert "never sample them" in fault(policy, f"actor_rollout_ref.model.tokenizer_path={base_model}")
    assert "has embeddings for" in fault(base_model, f"actor_rollout_ref.model.tokenizer_path={policy}")
    stale, bare = shutil.copytree(policy, tmp_path / "stale"), shutil.copytree(policy, tmp_path / "bare")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(base_model / name, stale)
    (bare / "supertokens.json").unlink()
    assert "never sample them" in fault(stale) and "supertokens.json is missing" in fault(bare)


def with_problems(*files, overrides=()):
    recipe = load_recipe("grpo", ["data.train_batch_size=2", *overrides])
    set_inputs(recipe, problems=files)
    return recipe


def jsonl(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_problems_become_rows_that_verl_loads_and_its_own_files_pass_untouched(base_model, tmp_path):
    from transformers import AutoTokenizer
    from verl.utils.dataset.rl_dataset import RLHFDataset

    ours = jsonl(tmp_path / "a ${b}.jsonl", {"question": "Is ${x} 1?", "answer": 1, "extra_info": {"level": 3}})
    theirs = {"data_source": "searchR1_nq", "prompt": [{"role": "user", "content": "Where?"}]}
    pq.write_table(
        pa.Table.from_pylist([theirs | {"reward_model": {"ground_truth": {"target": ["Paris"]}}}]),
        tmp_path / "v.parquet",
    )
    recipe = with_problems(ours, tmp_path / "v.parquet")
    untouched, converted = (
        part.as_file(tmp_path / "out.parquet") for part in training_data(recipe, "data.train_files")
    )

    assert untouched == tmp_path / "v.parquet" and not checks.data_findings(recipe)
    recipe.data.merge_with({"filter_overlong_prompts": False})
    row = RLHFDataset([str(converted)], AutoTokenizer.from_pretrained(base_model), recipe.data)[0]
    assert row["raw_prompt"] == [{"role": "user", "content": "Is ${x} 1?"}]
    assert (row["reward_model"]["ground_truth"], row["extra_info"]["level"]) == ("1", 3)


def test_problems_that_cannot_be_trained_on_are_named(tmp_path):
    def fault(*rows, overrides=()):
        found = checks.data_findings(with_problems(jsonl(tmp_path / "p.jsonl", *rows), overrides=overrides))
        return [(one.message, one.fatal) for one in found]

    good, prose = (
        {"question": "a", "answer": "1"},
        {"question": "b", "answer": "It is true because both sides agree here."},
    )
    assert "a step takes 2" in fault(good)[0][0]
    assert "p.jsonl, problem 2, has no answer" in fault(good, {"question": "b"})[0][0]
    assert fault(good, {"question": "b"}, overrides=["supertok.reward.verifier=os:getenv"]) == []
    assert [fatal for _, fatal in fault(good, prose) + fault(prose, prose)] == [False, True]


def test_a_path_that_verl_would_read_as_a_setting_is_refused(tmp_path):
    with pytest.raises(InputError, match="without it"):
        settings.plain_path(tmp_path / "${oc.env:HOME}")


def test_a_dry_run_prints_the_config_and_writes_nothing(supertok, policy, problems, tmp_path):
    arguments = ["--model", policy, "--problems", problems, "--out", tmp_path / "out", "data.train_batch_size=4"]
    result = supertok("train", "grpo", *arguments, "--dry-run")
    assert OmegaConf.create(result.out).actor_rollout_ref.model.path == str(policy) and not (tmp_path / "out").exists()
    assert "No model is named" in supertok("train", "grpo").err


def test_grpo_is_what_the_r1_recipe_trains_with_once_both_are_shrunk():
    """So one real run serves for both."""
    same = [*small(1), "trainer.experiment_name=x", "supertok.generate.max_tokens=96"]
    assert compose("model", same, "grpo") == compose("model", same, "r1_distill_1_5b")
