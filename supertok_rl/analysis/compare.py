"""Two policies on the same problems: accuracy, steps, supertokens and moves, with paired intervals."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from supertok_rl.analysis.gaming import gaming_signs
from supertok_rl.analysis.measures import Measurer, Measures, ProblemKey, bootstrap_of
from supertok_rl.analysis.stats import paired
from supertok_rl.analysis.stats.intervals import MIN_PROBLEMS, Floats, number
from supertok_rl.analysis.stats.paired import Change, Equivalence, Rollouts
from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.errors import InputError
from supertok_rl.moves import CATEGORIES
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import TokenizerLike


@dataclass(frozen=True, slots=True)
class Habit:
    label: str
    count: str
    per: str | None = None  # unset: per trace
    scale: float = 1.0
    is_share: bool = True

    @property
    def is_share_of_responses(self) -> bool:
        return self.is_share and self.per in (None, "graded")


HABITS = {
    "waste": Habit("Thinking that is waste", "waste", "thinking"),
    "rechecks": Habit("Thinking that re-checks", "rechecks", "thinking"),
    "loops": Habit("Thinking in loops", "loops", "thinking"),
    "recoveries": Habit("Responses with a true recovery", "true_recovery", "graded"),
    "untracked": Habit("Responses with no answer to track", "untracked"),
    "truncated": Habit("Responses cut off", "truncated"),
    "stopped": Habit("Responses stopped early", "stopped"),
    "empty_thinking": Habit("Empty thinking", "empty_thinking"),
    "repeats": Habit("Words said twice or more before", "repeated", "words"),
    "doubts": Habit("Doubt cues per 1,000 words", "doubts", "words", 1000, is_share=False),
    "checks": Habit("Verification cues per response", "checks", is_share=False),
    "thinking": Habit("Words of thinking", "words", is_share=False),
    "answer": Habit("Bytes of answer", "answer_bytes", is_share=False),
}


@dataclass(frozen=True)
class BenchmarkResult:
    name: str
    problems: int  # that both sides have
    traces: tuple[int, int]
    seeds: tuple[int, int]
    accuracy: Change
    equivalence: Equivalence
    length: Change  # relative, in the comparison's unit
    correct_length: Change  # of right answers, on the problems that both sides solved

    def as_dict(self) -> dict[str, Any]:
        return {name: value.as_dict() if hasattr(value, "as_dict") else value for name, value in vars(self).items()}


@dataclass(frozen=True)
class Adoption:
    share: Change  # of steps, those that are supertokens
    saved: Change  # the share of steps that the same text would take without them
    used: int  # entries that the new side emitted at least once
    size: int

    def as_dict(self) -> dict[str, Any]:
        return {"share": self.share.as_dict(), "saved": self.saved.as_dict(), "used": self.used, "size": self.size}


@dataclass(frozen=True)
class Comparison:
    unit: str  # "steps", or "characters" where steps are unknown
    confidence: float
    overall: BenchmarkResult  # every problem weighs the same
    benchmarks: list[BenchmarkResult]
    adoption: Adoption | None  # None without an extended model's tokenizer
    habits: dict[str, Change]  # the keys of HABITS
    transitions: dict[tuple[str, str], Change]  # the chance that the first move is followed by the second
    gaming: list[str]
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        return {
            "format": 1,
            "unit": self.unit,
            "confidence": self.confidence,
            "overall": self.overall.as_dict(),
            "benchmarks": [result.as_dict() for result in self.benchmarks],
            "adoption": self.adoption and self.adoption.as_dict(),
            "habits": {name: change.as_dict() for name, change in self.habits.items()},
            "transitions": {
                source: {target: self.transitions[source, target].as_dict() for target in CATEGORIES}
                for source in CATEGORIES
            },
            "gaming": self.gaming,
            "notes": self.notes,
        }


def compare(
    base: Iterable[Trace],
    new: Iterable[Trace],
    tokenizer: TokenizerLike | None = None,
    config: ConfigLike = None,
    *,
    new_tokenizer: TokenizerLike | None = None,
) -> Comparison:
    """`tokenizer` serves both sides unless the new one has its own. An extended model's serves its base too."""
    config = as_config(config)
    base_tokenizer = new_tokenizer if tokenizer is None else tokenizer
    before = Measurer(config, base_tokenizer, text_is_base=True)
    after = Measurer(config, tokenizer if new_tokenizer is None else new_tokenizer)
    return compare_measures(before.measure(base), after.measure(new), config)


def compare_measures(base: Measures, new: Measures, config: Config) -> Comparison:
    shared = sorted(set(base.problems) & set(new.problems))
    if not shared:
        raise InputError(_why_unpaired(base, new))
    unit = "steps" if base.has_steps and new.has_steps else "characters"
    sides, bootstrap = [_Side(base, shared), _Side(new, shared)], bootstrap_of(config)
    overall = _benchmark_result(None, sides, unit, config)
    names = sorted({benchmark for benchmark, _ in shared})
    before, after = sides
    habits = {
        name: (paired.accuracy_change if habit.is_share_of_responses else paired.difference)(
            before.habit(habit), after.habit(habit), bootstrap
        )
        for name, habit in HABITS.items()
    }
    cells = paired.differences(before.transitions(), after.transitions(), bootstrap, _counting_noise(base, new))
    adoption = None
    if new.table is not None:
        share, saved = paired.differences(before.adoption(), after.adoption(), bootstrap)
        adoption = Adoption(share, saved, len(new.supertoken_uses), len(new.table))
    return Comparison(
        unit,
        config.analysis.confidence,
        overall,
        [_benchmark_result(name, sides, unit, config) for name in names] if names != [""] else [],
        adoption,
        habits,
        dict(zip(product(CATEGORIES, CATEGORIES), cells, strict=True)),
        gaming_signs(habits),
        _notes(base, new, overall, unit),
    )


class _Side:
    """A policy's measures, cut to what the statistics take."""

    def __init__(self, measures: Measures, shared: list[ProblemKey]) -> None:
        place = {problem: index for index, problem in enumerate(shared)}
        self.measures = measures
        self.problems = np.array([place.get(problem, -1) for problem in measures.problems])
        self.benchmarks = np.array([benchmark for benchmark, _ in measures.problems], dtype=object)
        self.seeds = number(measures.runs)

    def within(self, benchmark: str | None) -> NDArray[np.bool_]:
        return (self.problems >= 0) & (benchmark is None or self.benchmarks == benchmark)

    def rollouts(self, values: Floats, per: Floats | None = None, among: NDArray[np.bool_] | None = None) -> Rollouts:
        kept = self.within(None) if among is None else among
        return Rollouts(
            values[kept], self.problems[kept].tolist(), self.seeds[kept], None if per is None else per[kept]
        )

    def habit(self, habit: Habit) -> Rollouts:
        return self.rollouts(self.measures[habit.count] * habit.scale, self.measures[habit.per] if habit.per else None)

    def transitions(self) -> Rollouts:
        counts, row_counts = self.measures.transition_cells
        weights = self.measures.transition_weights[:, None]
        return self.rollouts(counts * weights, row_counts * weights)

    def adoption(self) -> Rollouts:
        supertokens, steps, base_steps = (self.measures[name] for name in ("supertokens", "steps", "base_steps"))
        return self.rollouts(np.column_stack([supertokens, base_steps - steps]), np.column_stack([steps, base_steps]))


def _counting_noise(base: Measures, new: Measures) -> Floats:
    """The binomial variance of each cell's change, so that a move made six times cannot seem to have shifted."""
    totals = np.array([[part.sum(axis=0) for part in side.transition_cells] for side in (base, new)])
    counts, chances = totals[:, 0], totals[:, 1]
    chance = counts.sum(axis=0) / np.maximum(chances.sum(axis=0), 1)
    return chance * (1 - chance) * (1 / np.maximum(chances, 1)).sum(axis=0)


def _benchmark_result(benchmark: str | None, sides: list[_Side], unit: str, config: Config) -> BenchmarkResult:
    bootstrap = bootstrap_of(config)
    (base, in_base), (new, in_new) = chosen = [(side, side.within(benchmark)) for side in sides]
    grades = [side.rollouts(side.measures["correct"], among=kept & side.measures.graded) for side, kept in chosen]
    lengths = [side.rollouts(side.measures[unit], among=kept) for side, kept in chosen]
    right = [side.rollouts(side.measures[unit], among=kept & (side.measures["correct"] == 1)) for side, kept in chosen]
    return BenchmarkResult(
        "all" if benchmark is None else benchmark or "unnamed",
        len(set(base.problems[in_base])),
        (int(in_base.sum()), int(in_new.sum())),
        (len(set(base.seeds[in_base])), len(set(new.seeds[in_new]))),
        paired.accuracy_change(grades[0], grades[1], bootstrap),
        paired.equivalence(grades[0], grades[1], config.analysis.margin, bootstrap),
        paired.relative_change(lengths[0], lengths[1], bootstrap),
        paired.relative_change(right[0], right[1], bootstrap),
    )


def _why_unpaired(base: Measures, new: Measures) -> str:
    if not (len(base) and len(new)):
        return f"The {'new' if len(base) else 'base'} side has no traces. Give at least one on each side."
    first, second = ((benchmark or None, group[:60]) for benchmark, group in (base.problems[0], new.problems[0]))
    return (
        "The two sides have no problem in common, so nothing can be paired. Problems match by `benchmark` and "
        f"`problem_id` (else `prompt`); the base side starts with {first} and the new with {second}. Sample both on "
        "one problems file, or drop the column that differs, as in --set traces.columns.benchmark=ignore."
    )


def _notes(base: Measures, new: Measures, overall: BenchmarkResult, unit: str) -> list[str]:
    notes = []
    if differing := [key for key, truth in base.ground_truths.items() if new.ground_truths.get(key, truth) != truth]:
        notes.append(
            f"{len(differing):,} problems, such as {differing[0][1][:60]!r}, have another ground truth on each side. "
            "Check that their ids name the same problems."
        )
    for name, side in (("base", base), ("new", new)):
        if unpaired := len(set(side.problems)) - overall.problems:
            notes.append(f"{unpaired:,} problems are only on the {name} side, and are left out.")
        if len(side.models) > 1:
            notes.append(
                f"The {name} side has {len(side.models)} models, which count as seeds, so their differences widen "
                "every interval. If they are not runs of one recipe, compare one at a time."
            )
        if ungraded := np.count_nonzero(~side.graded):
            notes.append(f"{ungraded:,} of {len(side):,} {name} traces have no grade, and are left out of accuracy.")
    if unit != "steps":
        notes.append("Lengths are in characters, because some traces have no token ids. Give --tokenizer for steps.")
    if overall.problems < MIN_PROBLEMS:
        notes.append(f"Intervals need at least {MIN_PROBLEMS} problems on both sides.")
    elif overall.seeds[1] == 1:
        notes.append("The new side has one seed, so the intervals hold for this checkpoint and not for another run.")
    return notes
