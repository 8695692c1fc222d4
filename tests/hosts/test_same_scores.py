"""The same rollouts get the same scores through every host and the command."""

import json
import pickle
import runpy
import subprocess
import sys

import pytest
from support import rollouts as written
from support.host_calls import openrlhf_outputs, slime_args, slime_samples, slime_step, trl_replaying
from support.tiny import build_tiny_model
from support.verl_host import compose, reward_input, score_inputs

from supertok_rl.errors import InputError
from supertok_rl.hosts.trl import reward_funcs
from supertok_rl.policy.decode_only import write_tokenizer
from supertok_rl.reward.score import FIELDS
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

pytestmark = pytest.mark.filterwarnings("ignore:.*rollout_func")

SETTINGS = {"reward": {"length_scale": 300}}  # not the default, so that a host that drops the settings shows


@pytest.fixture(scope="module", params=["base", "extended"])
def case(request, tmp_path_factory):
    """A policy and its rollouts. The extended one emits supertokens."""
    folder = tmp_path_factory.mktemp("same")
    model = build_tiny_model(folder / "base", opens_thinking=True, spare_rows=8)
    rollouts = written.rollouts(model)
    if request.param == "extended":
        tokenizer = load_tokenizer(model)
        table = Supertokens.from_phrases(["Wait, that is not right", ", add the numbers"], tokenizer)
        base, model = model, build_tiny_model(folder / "extended", opens_thinking=True, spare_rows=8)
        write_tokenizer(model, str(base), tokenizer, table)
        for rollout in rollouts:
            rollout.ids[:] = map(int, table.merge(rollout.ids))
    return model, rollouts, request.param == "extended"


@pytest.fixture
def printed(case, supertok, tmp_path):
    """The rows of `supertok score`."""
    model, rollouts, extended = case
    rows = [
        {"prompt": r.question, "response": r.response, "ground_truth": r.answer, "token_ids": r.ids} for r in rollouts
    ]
    write_jsonl(tmp_path / "traces.jsonl", rows)
    result = supertok("score", tmp_path / "traces.jsonl", "--tokenizer", model, "--set", "reward.length_scale=300")
    rows = [json.loads(line) for line in result.out.splitlines()]
    assert [row["acc"] for row in rows] == [1, 1, 0, 0, 1, 1, 1, 1]
    assert len({row["score"] for row in rows}) >= 6
    assert any(row["supertokens"] for row in rows) == extended
    return rows


def fields(rows, prefix=""):
    return [{name: row[prefix + name] for name in FIELDS} for row in rows]


def advantages(rows):
    return [row["advantage"] for row in rows]


def test_trl(case, printed, tmp_path):
    functions = reward_funcs(config=SETTINGS)
    trainer = trl_replaying(case[0], tmp_path / "out", functions, case[1])
    trainer.train()
    assert [score.as_dict() for score in functions[0].latest] == fields(printed)
    assert list(trainer._logs["rewards"]["supertok"]) == pytest.approx([row["score"] for row in printed])
    assert trainer.batches[0]["advantages"].tolist() == pytest.approx(advantages(printed), abs=1e-5)


def test_slime(case, printed):
    samples = slime_samples(case[1])
    raw, shaped = slime_step(slime_args(case[0], supertok=SETTINGS), samples)
    assert [sample.metadata["supertok"] for sample in samples] == fields(printed)
    assert (raw, shaped) == ([row["score"] for row in printed], advantages(printed))


def test_openrlhf_which_refuses_supertokens(case, printed, repo, tmp_path, monkeypatch):
    model, rollouts, extended = case
    (tmp_path / "settings.yaml").write_text(json.dumps(SETTINGS))
    monkeypatch.setenv("SUPERTOK_CONFIG", str(tmp_path / "settings.yaml"))
    monkeypatch.setenv("SUPERTOK_TOKENIZER", str(model))
    if extended:
        with pytest.raises(InputError, match="only text"):
            openrlhf_outputs(repo / "reward" / "openrlhf_reward.py", model, rollouts)
        return
    outputs = openrlhf_outputs(repo / "reward" / "openrlhf_reward.py", model, rollouts)
    assert [output["reward"] for output in outputs] == [row["score"] for row in printed]
    assert fields([output["extra_logs"] for output in outputs], "supertok/") == fields(printed)


def through_verl(case, overrides):
    model, rollouts, _ = case
    inputs = [reward_input(rollout.prompt_ids, rollout.ids, rollout.answer) for rollout in rollouts]
    return fields(result["reward_extra_info"] for result in score_inputs(compose(model, overrides), inputs))


def test_verls_manager_loaded_by_path(case, printed, repo):
    manager = {"source": "importlib", "module.path": repo / "reward/verl_reward.py", "name": "SupertokRewardManager"}
    overrides = [f"reward.reward_manager.{key}={value}" for key, value in manager.items()]
    assert through_verl(case, [*overrides, "supertok.reward.length_scale=300"]) == fields(printed)


def test_verls_function_loaded_by_path_which_refuses_supertokens(case, printed, repo):
    overrides = [
        "reward.reward_manager.name=naive",
        f"reward.custom_reward_function.path={repo}/reward/verl_reward.py",
        f"+reward.custom_reward_function.reward_kwargs.tokenizer={case[0]}",
        "+reward.custom_reward_function.reward_kwargs.config.reward.length_scale=300",
    ]
    if case[2]:
        with pytest.raises(ValueError, match="which supertokens"):
            through_verl(case, overrides)
    else:
        assert through_verl(case, overrides) == fields(printed)


def test_a_file_loaded_reward_can_be_pickled_and_scores_the_same_in_another_process(
    policy, rollouts, scores, repo, tmp_path, monkeypatch
):
    monkeypatch.setenv("SUPERTOK_TOKENIZER", str(policy))
    reward_func = runpy.run_path(str(repo / "reward" / "openrlhf_reward.py"))["reward_func"]
    first = rollouts[0]
    given = pickle.dumps((reward_func, [first.prompt + first.response], [first.prompt], [first.answer]))
    code = "import pickle, sys; call, *arguments = pickle.load(sys.stdin.buffer); print(call(*arguments)['rewards'])"
    assert float(subprocess.check_output([sys.executable, "-c", code], input=given, cwd=tmp_path)) == scores[0].score
