import importlib.util
import itertools

import numpy as np
import pytest

from supertok_rl.analysis.stats import paired
from supertok_rl.analysis.stats.intervals import Bootstrap, Interval, student_reach
from supertok_rl.analysis.stats.outcomes import Outcomes
from supertok_rl.errors import InputError


@pytest.fixture(scope="module")
def simulation(repo):
    spec = importlib.util.spec_from_file_location("interval_coverage", repo / "benchmarks" / "interval_coverage.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.mark.parametrize(
    ("scenario", "most"),
    [
        ("accuracy: 30 problems x 16, one seed", 0.98),
        ("accuracy: 200 x 4, 3 seeds that differ", 0.99),
        ("accuracy: 200 x 4, one base against 3 seeds", 0.99),
        ("steps: 30 x 4, one seed", 0.98),
        ("AUC pooled: 50 x 8", 0.98),
        ("AUC less length's, within: 50 x 8", 0.98),
        ("transition ratio pooled: 50 x 8", 0.98),
        ("transition ratio within: 50 x 8", 0.98),
    ],
)
def test_intervals_cover_a_known_effect(simulation, scenario, most):
    assert 0.92 <= simulation.coverage(scenario, trials=400, resamples=200) <= most


@pytest.mark.parametrize(
    ("confidence", "degrees", "tabled"), [(0.95, 1, 12.706), (0.95, 2, 4.303), (0.9, 4, 2.132), (0.95, 1e5, 1.960)]
)
def test_critical_values_match_students_table(confidence, degrees, tabled):
    assert student_reach(confidence, degrees) == pytest.approx(tabled, abs=1e-3)


def width(interval):
    return interval.high - interval.low


def test_pairing_removes_the_spread_between_problems():
    random = np.random.default_rng(0)
    base = random.normal(0, 10, 50)
    change = paired.difference(base, base + 1 + random.normal(0, 0.1, 50)).change
    assert change.low < 1 < change.high
    assert width(change) < 0.1


def test_seeds_that_disagree_widen_the_interval_to_students():
    problems = np.random.default_rng(0).normal(size=2000)
    change = paired.difference(problems, problems + np.array([[1.0], [2.0], [3.0]])).change
    assert change.high - 2 == pytest.approx(4.303 / np.sqrt(3), rel=0.01)


def test_each_problem_weighs_the_same_and_unshared_ones_are_left_out():
    base = paired.Rollouts([1, 1, 1, 0, 1], ["a", "a", "a", "b", "only here"])
    result = paired.difference(base, paired.Rollouts([1, 1], ["b", "a"]))
    assert (result.base, result.new, result.change.estimate) == (0.5, 1.0, 0.5)
    assert not result.change.bounded


def test_the_order_of_rows_does_not_matter():
    random = np.random.default_rng(0)
    values, problems, seeds = random.random(120), np.arange(120) % 20, np.arange(120) // 40
    order, base = random.permutation(120), random.random(20)
    first = paired.difference(base, paired.Rollouts(values, problems, seeds)).change
    second = paired.difference(base, paired.Rollouts(values[order], problems[order], seeds[order])).change
    assert second.as_dict() == pytest.approx(first.as_dict())


def test_missing_results_are_skipped():
    grid = np.array([[1.0, 3.0, np.nan], [3.0, np.nan, 7.0]])
    assert paired.mean(grid).estimate == pytest.approx(4)


def test_no_shared_problem_gives_no_figure():
    result = paired.accuracy_change(paired.Rollouts([1], ["a"]), paired.Rollouts([1], ["b"]))
    assert result.as_dict() == {"base": None, "new": None, "change": Interval().as_dict()}


def test_an_array_with_too_many_axes_is_refused():
    with pytest.raises(InputError, match="seed, problem, rollout"):
        paired.mean(np.ones((2, 2, 2, 2)))


def test_agreeing_on_a_few_problems_does_not_show_equivalence():
    assert paired.equivalence(np.ones(30), np.ones(30), 0.02).verdict == "undecided"
    assert paired.equivalence(np.ones(1000), np.ones(1000), 0.02).verdict == "equivalent"


@pytest.mark.parametrize(("lost", "gained", "verdict"), [(200, 0, "worse"), (0, 200, "better"), (20, 50, "not worse")])
def test_equivalence_verdicts(lost, gained, verdict):
    base = np.arange(2000) < 1000
    new = base.copy()
    new[:lost], new[1000 : 1000 + gained] = False, True
    assert paired.equivalence(base, new, 0.02).verdict == verdict


def test_equivalence_is_wrongly_declared_about_one_time_in_twenty_at_the_margin():
    random = np.random.default_rng(0)
    declared = [
        paired.equivalence(
            random.random((1, 150, 8)) < 0.6, random.random((1, 150, 8)) < 0.5, 0.1, Bootstrap(resamples=200)
        ).equivalent
        for _ in range(400)
    ]
    assert 0.02 <= np.mean(declared) <= 0.08


def brute_force_auc(signal, wrong):
    pairs = list(itertools.product(signal[wrong], signal[~wrong]))
    return np.mean([(a > b) + (a == b) / 2 for a, b in pairs])


def test_aucs_match_counting_every_pair():
    random = np.random.default_rng(0)
    problems, wrong = random.integers(12, size=90), random.random(90) < 0.4
    signal = random.integers(5, size=90) + wrong
    mixed = [problems == problem for problem in range(12) if len(set(wrong[problems == problem])) == 2]
    pooled, within = (Outcomes(wrong, problems, within=flag).predictions(signal)[0].auc for flag in (False, True))
    assert pooled.estimate == pytest.approx(brute_force_auc(signal, wrong))
    assert within.estimate == pytest.approx(np.mean([brute_force_auc(signal[own], wrong[own]) for own in mixed]))


def test_what_only_marks_hard_problems_predicts_pooled_and_not_within():
    random = np.random.default_rng(0)
    problems = np.repeat(np.arange(60), 16)
    hard = problems % 2
    wrong = random.random(960) < np.where(hard, 0.8, 0.2)
    events = random.binomial(50, np.where(hard, 0.3, 0.1))
    pooled, within = (Outcomes(wrong, problems, within=flag) for flag in (False, True))
    assert pooled.predictions(events)[0].auc.low > 0.7
    assert within.predictions(events)[0].auc.side_of(0.5) == 0
    assert pooled.ratios(events, np.full(960, 50))[0].low > 1.5
    assert within.ratios(events, np.full(960, 50))[0].side_of(1) == 0


def test_a_signal_does_not_beat_length_just_because_wrong_traces_are_short():
    random = np.random.default_rng(0)
    wrong = np.arange(400) % 2 == 0
    signals = np.column_stack([random.normal(-2.0 * wrong), random.normal(0.5 * wrong)])
    assert Outcomes(wrong, range(400), within=False).predictions(signals)[1].over_reference.high < 0


def test_an_event_missing_from_a_few_wrong_traces_is_not_called_rarer():
    wrong = np.arange(400) < 6
    events = np.arange(400) > 380
    ratio = Outcomes(wrong, range(400), within=False).ratios(events, np.full(400, 10))[0]
    assert ratio.bounded
    assert ratio.side_of(1) == 0


@pytest.mark.parametrize("within", [False, True])
@pytest.mark.parametrize("wrong", [[], [True], [False] * 9])
def test_one_class_gives_no_figure(wrong, within):
    outcomes, ones = Outcomes(wrong, range(len(wrong)), within=within), np.ones(len(wrong))
    assert (
        outcomes.predictions(ones)[0].auc.as_dict() == outcomes.ratios(ones, ones)[0].as_dict() == Interval().as_dict()
    )
