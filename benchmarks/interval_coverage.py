"""How often the 95% intervals cover a known effect, on simulated data.

    python benchmarks/interval_coverage.py [TRIALS]

Each true value comes from the simulation's own parameters, or from one very large draw of it.
"""

import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from supertok_rl.analysis.stats import paired
from supertok_rl.analysis.stats.intervals import Bootstrap, Interval
from supertok_rl.analysis.stats.outcomes import Outcomes

Trial = Callable[[Generator, Bootstrap], Interval]
STEPS_RATIO = 0.75
RATE_RATIO = 1.5


def policy_effects(random: Generator, seeds: int, problems: int, seed_sd: float, problem_sd: float) -> np.ndarray:
    """What a policy adds to a problem's difficulty: its own strengths, and each seed's luck in training."""
    return random.normal(0, problem_sd, (1, problems, 1)) + random.normal(0, seed_sd, (seeds, 1, 1))


def accuracies(
    random: Generator, problems: int, rollouts: int, seeds: tuple[int, int], seed_sd: tuple[float, float], skill: float
) -> Iterator[np.ndarray]:
    ease = random.normal(skill, 2, (1, problems, 1))
    for gain, count, sd in zip((0, 0.3), seeds, seed_sd, strict=True):
        noise = random.logistic(size=(count, problems, rollouts))
        yield ease + gain + policy_effects(random, count, problems, sd, 0.5) + noise > 0


def accuracy(
    problems: int, rollouts: int, seeds: tuple[int, int], seed_sd: tuple[float, float], skill: float = 0.5
) -> tuple[Trial, float]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(80)
    base, new = (
        np.average(1 / (1 + np.exp(-skill - gain - nodes * np.sqrt(2**2 + 0.5**2 + sd**2))), weights=weights)
        for gain, sd in zip((0, 0.3), seed_sd, strict=True)
    )

    def trial(random: Generator, bootstrap: Bootstrap) -> Interval:
        before, after = accuracies(random, problems, rollouts, seeds, seed_sd, skill)
        return paired.accuracy_change(before, after, bootstrap).change

    return trial, new - base


def steps(problems: int, rollouts: int, seeds: int, seed_sd: float) -> tuple[Trial, float]:
    def trial(random: Generator, bootstrap: Bootstrap) -> Interval:
        size = random.normal(8, 0.8, (1, problems, 1))
        before, after = (
            np.exp(random.normal(size + policy_effects(random, seeds, problems, seed_sd, 0.2), 0.5, shape))
            for shape in [(seeds, problems, rollouts)] * 2
        )
        return paired.relative_change(before, after * STEPS_RATIO, bootstrap).change

    return trial, STEPS_RATIO - 1


def graded(random: Generator, problems: int, rollouts: int, skill: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each trace's problem, that problem's difficulty, and whether the trace is wrong."""
    problem = np.repeat(np.arange(problems), rollouts)
    difficulty = random.normal(size=problems)[problem]
    return problem, difficulty, 1.5 * difficulty + random.logistic(size=len(problem)) > skill


def auc(problems: int, rollouts: int, within: bool, lead: bool = False, skill: float = 0.5) -> tuple[Trial, float]:
    def trial(random: Generator, bootstrap: Bootstrap, problems: int = problems) -> Interval:
        problem, difficulty, wrong = graded(random, problems, rollouts, skill)
        length = 0.7 * difficulty + 0.5 * wrong + random.normal(size=len(wrong))
        signal = 0.5 * length + 0.6 * wrong + random.normal(size=len(wrong))
        outcomes = Outcomes(wrong, problem, within=within, bootstrap=bootstrap)
        prediction = outcomes.predictions(np.column_stack([length, signal]))[1]
        return prediction.over_reference if lead else prediction.auc

    return trial, trial(np.random.default_rng(1), Bootstrap(resamples=1), 400_000 // rollouts).estimate


def ratio(problems: int, rollouts: int, within: bool, rate: float, skill: float = 0.5) -> tuple[Trial, float]:
    def trial(random: Generator, bootstrap: Bootstrap, problems: int = problems) -> Interval:
        problem, difficulty, wrong = graded(random, problems, rollouts, skill)
        chances = np.ceil(random.lognormal(2.5 + 0.4 * difficulty, 0.7)).astype(int)
        habit = random.gamma(3, 1 / 3, len(wrong)) * np.exp(0.3 * difficulty)
        events = random.binomial(chances, np.minimum(rate * habit * np.where(wrong, RATE_RATIO, 1), 1))
        return Outcomes(wrong, problem, within=within, bootstrap=bootstrap).ratios(events, chances, 1 / chances)[0]

    pooled = partial(trial, np.random.default_rng(1), Bootstrap(resamples=1), 400_000 // rollouts)
    return trial, RATE_RATIO if within else pooled().estimate


SCENARIOS: dict[str, Callable[[], tuple[Trial, float]]] = {
    "accuracy: 30 problems x 16, one seed": partial(accuracy, 30, 16, (1, 1), (0, 0)),
    "accuracy: 500 x 1, one seed": partial(accuracy, 500, 1, (1, 1), (0, 0)),
    "accuracy: 100 x 1, about 95% right": partial(accuracy, 100, 1, (1, 1), (0, 0), skill=4.5),
    "accuracy: 200 x 4, 3 seeds that agree": partial(accuracy, 200, 4, (3, 3), (0, 0)),
    "accuracy: 200 x 4, 3 seeds that differ": partial(accuracy, 200, 4, (3, 3), (0.3, 0.3)),
    "accuracy: 200 x 4, one base against 3 seeds": partial(accuracy, 200, 4, (1, 3), (0, 0.3)),
    "accuracy: 200 x 4, 3 seeds, only the new differ": partial(accuracy, 200, 4, (3, 3), (0, 0.4)),
    "steps: 30 x 4, one seed": partial(steps, 30, 4, 1, 0),
    "steps: 200 x 4, 3 seeds that agree": partial(steps, 200, 4, 3, 0),
    "steps: 200 x 4, 3 seeds that differ": partial(steps, 200, 4, 3, 0.15),
    "AUC pooled: 50 x 8": partial(auc, 50, 8, within=False),
    "AUC pooled: 400 x 1, about 7% wrong": partial(auc, 400, 1, within=False, skill=3.4),
    "AUC within a problem: 50 x 8": partial(auc, 50, 8, within=True),
    "AUC within a problem: 15 x 16": partial(auc, 15, 16, within=True),
    "AUC less length's, pooled: 50 x 8": partial(auc, 50, 8, within=False, lead=True),
    "AUC less length's, within: 50 x 8": partial(auc, 50, 8, within=True, lead=True),
    "transition ratio pooled: 50 x 8": partial(ratio, 50, 8, within=False, rate=0.1),
    "transition ratio pooled: 400 x 1, rare": partial(ratio, 400, 1, within=False, rate=0.02, skill=3.4),
    "transition ratio within: 50 x 8": partial(ratio, 50, 8, within=True, rate=0.1),
    "transition ratio within: 15 x 16, rare": partial(ratio, 15, 16, within=True, rate=0.02),
}


def coverage(scenario: str, trials: int, resamples: int = 2000, seed: int = 0) -> float:
    """The share of intervals that hold the true value."""
    trial, truth = SCENARIOS[scenario]()
    random = np.random.default_rng([seed, 2])
    intervals = [trial(random, Bootstrap(resamples=resamples, seed=index)) for index in range(trials)]
    return float(np.mean([interval.side_of(truth) == 0 for interval in intervals if interval.bounded]))


if __name__ == "__main__":
    print("| statistic and design (problems x rollouts) | covered |\n|---|---|")
    for name in SCENARIOS:
        print(f"| {name} | {coverage(name, int(sys.argv[1]) if len(sys.argv) > 1 else 1000):.1%} |", flush=True)
