"""Through verl's real reward worker, which builds our manager from the config."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf
from support.tiny import EOS, build_tiny_model
from support.verl_host import LOOP, compose, reward_input, score_inputs

from supertok_rl import Reward
from supertok_rl.errors import ConfigError
from supertok_rl.hosts.verl.names import STOP_FIELD, VERL_GRADED_SOURCES
from supertok_rl.reward.score import FIELDS
from supertok_rl.vocab.tokenizer import load_tokenizer

RIGHT = f"First, add. {LOOP * 3}\n</think>\n\n\\boxed{{42}}"
FUNCTION = (
    "reward.reward_manager.name=naive",
    "reward.custom_reward_function.path=pkg://supertok_rl.hosts.verl.reward_function",
    "+reward.custom_reward_function.reward_kwargs.tokenizer=${actor_rollout_ref.model.path}",
)
OWN = """
import asyncio

async def compute_score(data_source, solution_str, ground_truth, extra_info, word):
    if "crash" in solution_str:
        raise KeyError("no")
    if "hang" in solution_str:
        await asyncio.sleep(60)
    return {"score": 1.0 if word in solution_str else -1.0, "pred": data_source}
"""


def rollout(model, text, gold="42", end=EOS, **options):
    tokenizer = load_tokenizer(model)
    prompt = tokenizer.chat_prompt_ids([{"role": "user", "content": "What is 12 + 30?"}])
    return reward_input(prompt, tokenizer.encode(text + end), gold, **options)


def fields(model, inputs, *overrides):
    return [result["reward_extra_info"] for result in score_inputs(compose(model, overrides), inputs)]


def test_a_configured_length_weight_changes_the_score_and_shows_in_the_extras(base_model):
    (plain,) = score_inputs(compose(base_model), [rollout(base_model, RIGHT)])
    (doubled,) = score_inputs(compose(base_model, ["supertok.reward.length=2"]), [rollout(base_model, RIGHT)])
    length = plain["reward_extra_info"]["length"]
    assert doubled["reward_extra_info"]["length"] == pytest.approx(2 * length) and length > 0
    assert doubled["reward_score"] == pytest.approx(plain["reward_score"] - length)


def test_manager_function_and_python_give_one_score(base_model):
    expected = Reward(base_model)(RIGHT, "42").as_dict()
    for overrides in ((), FUNCTION):
        (found,) = fields(base_model, [rollout(base_model, RIGHT)], *overrides)
        assert {name: found[name] for name in FIELDS} == expected and expected["acc"] == 1


def test_a_rollout_that_ends_with_the_context_is_truncated(base_model):
    cut_off = rollout(base_model, RIGHT + " and so" * 40, end="")
    length = cut_off.batch["attention_mask"].shape[1]
    for context, truncated in ((length, 1), (length + 1, 0)):
        [found] = fields(base_model, [cut_off], f"actor_rollout_ref.rollout.max_model_len={context}")
        assert found["truncated"] == truncated


def test_every_kind_of_rollout_has_the_same_flat_keys(base_model):
    cut_off = rollout(base_model, RIGHT + " and so" * 40, end="")
    budget = f"data.max_response_length={cut_off.batch['responses'].shape[1]}"
    inputs = [rollout(base_model, RIGHT), rollout(base_model, ""), cut_off, rollout(base_model, RIGHT, gold="")]
    found = fields(base_model, inputs, budget)
    assert all(one.keys() == found[0].keys() and {type(value) for value in one.values()} == {float} for one in found)
    assert [(one["acc"], one["truncated"], one["bad_gold"]) for one in found] == [
        (1, 0, 0),
        (0, 1, 0),
        (0, 1, 0),
        (0, 0, 1),
    ]


def test_a_padded_batch_scores_as_an_unpadded_rollout(base_model):
    plain, padded = rollout(base_model, RIGHT), rollout(base_model, RIGHT)
    for key, widths in (("prompts", (7, 0)), ("responses", (0, 500)), ("attention_mask", (7, 500))):
        padded.batch[key] = torch.nn.functional.pad(padded.batch[key], widths)
    del padded.non_tensor_batch["prompt_len"], padded.non_tensor_batch["response_len"]
    first, second = score_inputs(compose(base_model), [plain, padded])
    assert first["reward_score"] == second["reward_score"] > 0


def test_a_stopped_rollout_scores_below_one_that_closed_by_itself(base_model):
    stopped = rollout(base_model, RIGHT, **{STOP_FIELD: {"stopped": True, "finished": True}})
    forced, own = fields(base_model, [stopped, rollout(base_model, RIGHT)])
    assert forced["stopped"] == 1 and 0 < forced["score"] < own["score"]


def test_her_own_verifier_decides_and_one_failure_costs_one_sample(base_model, tmp_path):
    (tmp_path / "own.py").write_text(OWN)
    texts = [f"Hmm.</think>{answer}" for answer in ("banana", "\\boxed{42}", "crash", "hang")]
    found = fields(
        base_model,
        [rollout(base_model, text, data_source="fruit") for text in texts],
        f"reward.custom_reward_function.path={tmp_path / 'own.py'}",
        "+reward.custom_reward_function.reward_kwargs.word=banana",
        "supertok.reward.verifier_timeout=2",
    )
    outcomes = [(one["acc"], one["grader_error"], one["grader_timeout"]) for one in found]
    assert outcomes == [(1, 0, 0), (0, 0, 0), (0, 1, 0), (0, 1, 1)]
    assert [one["bad_answer"] for one in found] == [0, 0, 1, 1]
    assert 0.5 < found[0]["score"] < 1 and found[1]["score"] == 0
    assert (found[1]["verifier_score"], found[1]["pred"]) == (-1, "fruit")


@pytest.mark.parametrize("overrides", [(), FUNCTION], ids=["manager", "function"])
def test_sources_that_only_verl_can_grade_go_to_its_scorer(base_model, overrides):
    search = {"gold": {"target": ["the Paris"]}, "data_source": "searchR1_nq"}  # verl's scorer drops articles
    inputs = [
        rollout(base_model, "Hmm.</think><answer>paris</answer>", **search),
        rollout(base_model, "Hmm.</think><answer>Rome</answer>", **search),
        rollout(base_model, "Hmm.</think>\\boxed{42}", data_source="openai/gsm8k"),
        rollout(base_model, "Hmm.</think>#### 42", data_source="a source that verl does not know"),
    ]
    found = fields(base_model, inputs, *overrides)
    assert [(one["acc"], one["grader_error"]) for one in found] == [(1, 0), (0, 0), (1, 0), (1, 0)]


@pytest.mark.parametrize("own_function", [False, True])
def test_a_tools_reply_is_not_graded_or_billed(base_model, tmp_path, own_function):
    (tmp_path / "own.py").write_text("def compute_score(solution_str, **_):\n    return '42' in solution_str\n")
    overrides = [f"reward.custom_reward_function.path={tmp_path}/own.py"] * own_function
    encode, call, answer = load_tokenizer(base_model).encode, f"Add.</think>add(){EOS}", "Yes.</think>It is 17."
    reply = f"\n<|im_start|>tool\n\\boxed{{42}}{EOS}\n<|im_start|>assistant\n<think>\n"
    by_template = rollout(base_model, call + reply + answer)
    mask = [1] * len(encode("Add.</think>17")) + [0] * len(encode(" \\boxed{42}"))
    by_mask = rollout(base_model, "Add.</think>17 \\boxed{42}", end="", response_mask=mask)
    found = fields(base_model, [by_template, by_mask], *overrides)
    assert [(one["acc"], one["steps"]) for one in found] == [(0, len(encode(call + answer))), (0, sum(mask))]


def test_verl_has_a_scorer_for_each_source_that_we_leave_to_it():
    import inspect

    from verl.utils.reward_score import default_compute_score

    assert all(f'"{source}"' in inspect.getsource(default_compute_score) for source in VERL_GRADED_SOURCES)


def test_emitted_supertokens_are_one_step_each(policy):
    tokenizer, spelt = load_tokenizer(policy), rollout(policy, RIGHT)
    ids = spelt.batch["responses"][0].tolist()
    merged = reward_input(spelt.batch["prompts"][0], np.array(tokenizer.supertokens.merge(ids)), "42")
    long, short = fields(policy, [spelt, merged])
    assert short["supertokens"] == 6 and short["steps"] < long["steps"] and short["score"] > long["score"]


def test_the_function_refuses_a_model_whose_text_hides_what_it_needs(policy, tmp_path):
    special = build_tiny_model(tmp_path, opens_thinking=True, special_think_tags=True)
    for model, unseen in ((policy, "which supertokens"), (special, "where its thinking ends")):
        with pytest.raises(ConfigError, match=unseen):
            fields(model, [rollout(model, RIGHT)], *FUNCTION)
    assert fields(special, [rollout(special, RIGHT)])[0]["acc"] == 1


def test_the_manager_checks_its_config_at_start_up(base_model):
    config = compose(base_model, ["algorithm.norm_adv_by_std_in_grpo=true"], check=False)
    with pytest.raises(ConfigError, match="standard deviation"):
        score_inputs(config, [])


FRESH_PROCESS = """
import asyncio, json, pickle, sys
from omegaconf import OmegaConf
import verl.trainer.ppo.v1
from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

unasked = sorted(name for name in sys.modules if name == "numba" or name.startswith("supertok_rl.reward"))

async def score():
    return await RewardLoopWorker(OmegaConf.load("config.yaml")).compute_score(pickle.load(open("row.pickle", "rb")))

print(json.dumps([unasked, asyncio.run(score())["reward_score"]]))
"""


def test_another_process_finds_the_manager_by_config_alone_and_loads_it_only_then(base_model, tmp_path):
    import pickle

    config, row = compose(base_model), rollout(base_model, RIGHT)
    OmegaConf.save(config, tmp_path / "config.yaml")
    (tmp_path / "row.pickle").write_bytes(pickle.dumps(row))
    output = subprocess.run([sys.executable, "-c", FRESH_PROCESS], cwd=tmp_path, capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
    assert json.loads(output.stdout.splitlines()[-1]) == [[], score_inputs(config, [row])[0]["reward_score"]]
