import json
import shutil

import numpy as np
import pytest

from supertok_rl import read_traces
from supertok_rl.config.policy import GateConfig
from supertok_rl.errors import InputError
from supertok_rl.pipeline.gate import Estimate, estimate, gate, judge
from supertok_rl.policy.extend import extend
from supertok_rl.policy.measures import count_steps
from supertok_rl.policy.model import load_model
from supertok_rl.policy.sft import sft
from supertok_rl.traces.record import Problem, Trace
from supertok_rl.vocab.tokenizer import load_tokenizer

SAMPLING = {"gate": {"max_tokens": 150}}


@pytest.fixture(scope="module")
def taught(distilled, thoughts, tmp_path_factory):
    settings = {"mode": "full", "steps": 100, "batch_size": 8, "learning_rate": 2e-3}
    return sft(thoughts, distilled, tmp_path_factory.mktemp("taught"), {"sft": settings})


def test_a_taught_policy_passes_with_every_measure(taught, fluent, thoughts, tmp_path):
    problems = [Problem(f"q{n}", ({"role": "user", "content": f"What is {n}?"},), "42") for n in range(8)]
    result = gate(taught, fluent, thoughts, problems, tmp_path / "gate.json", SAMPLING)
    written = json.loads((tmp_path / "gate.json").read_text())
    assert result.failures == []
    assert written["passed"]
    assert written["sampled_savings"] == pytest.approx(written["parse_savings"], abs=0.04)
    assert written["sampled_savings"] > 0.05
    assert 0 < written["distance"] < 0.1
    assert written["entropy_ratio"] == pytest.approx(1, abs=0.1)
    assert written["accuracy"] > 0.5
    assert written["accuracy_change"] == pytest.approx(written["accuracy"] - written["control_accuracy"])
    assert written["sampled_leak"] < 0.02
    steps = [
        sum(len(trace.token_ids) for trace in read_traces(tmp_path / f"gate-{name}.jsonl"))
        for name in ("samples", "control-samples")
    ]
    assert written["step_change"] == pytest.approx(steps[0] / steps[1] - 1)
    assert len((tmp_path / "gate-samples.jsonl").read_text().splitlines()) == 16


@pytest.mark.parametrize(("scale", "limit"), [(1.3, "gate.min_entropy"), (0.5, "gate.max_distance")])
def test_a_sharpened_or_blurred_policy_fails(scale, limit, taught, fluent, thoughts, tmp_path):
    damaged, model = shutil.copytree(taught, tmp_path / "damaged"), load_model(str(taught))
    model.lm_head.weight *= scale
    model.save_pretrained(damaged)
    assert limit in gate(damaged, fluent, thoughts, None, tmp_path / "gate.json", SAMPLING).failures[0]


def test_a_garbled_policy_fails_without_problems(fluent, phrases, thoughts, tmp_path):
    garbled = extend(thoughts, fluent, phrases, tmp_path / "mean", {"extend": {"init": "mean"}})
    result = gate(garbled, fluent, thoughts, None, tmp_path / "gate.json", SAMPLING)
    assert "gate.min_savings" in result.failures[0]
    assert "sampled_savings" in result.measures
    assert "accuracy" not in result.measures


def test_nothing_held_out_is_said_and_a_base_model_is_refused(taught, fluent, thoughts, tmp_path):
    result = gate(taught, fluent, thoughts, None, tmp_path / "gate.json", {"sft": {"held_out": 0}})
    assert "unchecked" in result.warnings[0]
    problems = [Problem(f"q{n}", ({"role": "user", "content": f"What is {n}?"},)) for n in range(2)]
    result = gate(taught, fluent, thoughts, problems, tmp_path / "gate.json", SAMPLING | {"sft": {"held_out": 0}})
    assert "distance" in result.measures and "leak" not in result.measures
    with pytest.raises(InputError, match="no supertokens"):
        gate(fluent, fluent, thoughts, None, tmp_path / "gate.json")


@pytest.mark.parametrize(
    ("name", "bad"),
    [
        *(("excess_bits", 0.2), ("rate_ratio", 0.5), ("rate_ratio", 2.0), ("leak", 0.1), ("sampled_leak", 0.1)),
        *(("distance", 0.3), ("entropy_ratio", 0.7), ("sampled_savings", 0.05), ("accuracy_change", -0.2)),
        ("step_change", 0.1),
    ],
)
def test_each_check_fails_past_its_limit_and_only_warns_within_noise(name, bad):
    sound = {"excess_bits": Estimate(0.0, 0.001, 50), "parse_savings": Estimate(0.2, 0.001, 50)}
    for error, failures, warnings in ((0.001, 1, 0), (0.5, 0, 1), (None, 0, 1)):
        result = judge(sound | {name: Estimate(bad, error, 50)}, GateConfig())
        assert (len(result.failures), len(result.warnings)) == (failures, warnings)


def test_a_distilled_policy_is_not_judged_on_the_fewest_token_parse():
    measures = {"excess_bits": Estimate(0.6, 0.001, 50), "rate_ratio": Estimate(0.6, 0.001, 50)}
    assert judge(measures, GateConfig(), imitates=False).passed


def test_noise_alone_seldom_fails_accuracy_while_damage_does():
    random = np.random.default_rng(0)

    def failure_rate(problems, ours, theirs):
        def fails():
            change = random.binomial(2, ours, problems) - random.binomial(2, theirs, problems)
            found = estimate(np.divide, change, np.full(problems, 2))
            return not judge({"accuracy_change": found}, GateConfig()).passed

        return np.mean([fails() for _ in range(500)])

    assert max(failure_rate(problems, 0.5, 0.5) for problems in (2, 4, 8, 64)) < 0.02
    assert failure_rate(64, 0.3, 0.7) > 0.95


def test_savings_count_the_thinking_and_leaks_the_answer(extended, phrases):
    tokenizer = load_tokenizer(extended["tied"])
    text = "<think> Let me check that</think> Let me see"
    sample = Trace(text, prompt="Q", token_ids=phrases.merge(tokenizer.encode(text)))
    assert count_steps(sample, tokenizer) == (2, 4, 1, 2)
