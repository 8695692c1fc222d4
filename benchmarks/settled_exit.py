"""Fits the settled exit, and sets it beside DEER and a length cap on traces with recorded probes.

python benchmarks/settled_exit.py fit                        the tuning half alone: weights, and what each choice buys
python benchmarks/settled_exit.py report [--plot FILE.png]   the other half
python benchmarks/settled_exit.py calibration                whether `calibrate` keeps its bound

"Saved" is the share of thinking tokens, less what the probes wrote. "Harm" is the share of all traces that were right
and are wrong once stopped, and "net" the change in accuracy. A stop that is not at a probe gets the next of the answers
that were forced every 64 tokens. Those are unreliable unless the answer is a whole number from 0 up, so
on all problems the harm of such stops is overstated.
"""

import argparse
import gzip
import json
import re
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, product

import numpy as np
from data import DATA

from supertok_rl.config import Config
from supertok_rl.grading.grader import Grader
from supertok_rl.moves.reading import Reader
from supertok_rl.stopping.calibration import profile_and_peak
from supertok_rl.stopping.conformal import lowest_safe_level
from supertok_rl.stopping.outcome import paragraph_ends
from supertok_rl.stopping.profile import profile
from supertok_rl.stopping.settled import FITTED, asked, level_by_text
from supertok_rl.stopping.staleness import LEVELS
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.split import is_held_out

CONFIG = Config()
MOST_HARM, TUNING_HARM, MARGIN = 0.01, 0.009, 2  # the margin counts steps of each setting
# Our levels are evenly spaced in their odds, as DEER's confidences are in their doubt. Each list ends with "off".
PROBE_LEVELS, TEXT_LEVELS = (
    np.append(np.round(LEVELS / (1 + np.exp(-log_odds))), LEVELS)
    for log_odds in (np.arange(-15, 65) / 10, np.arange(-40, 40) / 20)
)
CONFIDENCES = np.append(1 - np.geomspace(0.3, 1e-6, 80), np.inf)
CAPS = np.append(np.arange(2000, 22_000, 250), np.inf)
SHAPES = {  # of each rule's settings, which get safer along each axis
    "probes and text": (len(PROBE_LEVELS), len(TEXT_LEVELS)),
    "probes": PROBE_LEVELS.shape,
    "text": TEXT_LEVELS.shape,
    "DEER and a cap": (len(CONFIDENCES), len(CAPS)),
    "DEER": CONFIDENCES.shape,
    "a cap": CAPS.shape,
}
WITHOUT_PROBES = ("text", "a cap")
RIDGE = np.diag([2.0, 2.0, 0.0])
FOLDS, ROUNDS, SPLITS = 5, 3, 1000


class Case:
    """One trace, with the file's own labels and token counts."""

    def __init__(self, trace, row, reader):
        self.trace, self.reading = trace, reader.read(trace.response)
        self.right, self.tokens = row["correct"], row["think_tokens"]
        self.whole = bool(re.fullmatch(r"\d+(\.0)?", row["ground_truth"].strip()))
        self.probes = {probe["at"]: probe for probe in row["probes"]}
        self.asked = [
            (self.probes[probe.at], evidence)
            for probe, evidence in asked(trace.response, trace.probes, self.reading.answers)
        ]
        forced = [one for one in row["forced"] if one["at"] < row["think_end"]]
        self._at = [0, *(one["at"] for one in forced), row["think_end"]]
        self._token = [0, *(one["token"] for one in forced), self.tokens]
        self._right = np.array([False, *(one["correct"] for one in forced), self.right])

    def tokens_at(self, offsets):
        return np.interp(offsets, self._at, self._token)

    def right_at(self, tokens):
        return self._right[np.searchsorted(self._token, tokens)]

    @cached_property
    def paragraphs(self):
        """Where each ends, in bytes and in tokens."""
        ends = paragraph_ends(self.reading)
        return ends, self.tokens_at(self.reading.characters(ends))


@dataclass(frozen=True)
class Stops:
    """For each trace (rows) and setting (columns). A trace that is not stopped has its own length and label."""

    tokens: np.ndarray
    right: np.ndarray

    @classmethod
    def first(cls, cases, candidates, thresholds):
        """`candidates(case)` gives the scores, token counts and labels of its possible stops, in order."""
        tokens, right = [], []
        for case in cases:
            scores, at, labels = candidates(case)
            index = np.searchsorted(np.maximum.accumulate(scores), thresholds)
            tokens.append(np.append(at, case.tokens)[index])
            right.append(np.append(labels, case.right)[index])
        return cls(np.array(tokens), np.array(right, bool))

    def with_each(self, other):
        """The earlier stop, for every pair of settings. This one's varies slowest."""
        earlier = self.tokens[:, :, None] <= other.tokens[:, None]
        pairs = (self.tokens, other.tokens), (self.right, other.right)
        return Stops(*(np.where(earlier, a[:, :, None], b[:, None]).reshape(len(a), -1) for a, b in pairs))


@dataclass(frozen=True)
class Results:
    """For each trace and setting."""

    saved: np.ndarray
    probes: np.ndarray
    gain: np.ndarray  # -1 for harm, 1 for a rescue
    tokens: np.ndarray  # one column

    @classmethod
    def of(cls, cases, stops, probes_of=lambda case: []):
        costs, counts = [], []
        for case, stop in zip(cases, stops.tokens, strict=True):
            probes = probes_of(case)
            counts.append(np.searchsorted([probe["token"] for probe in probes], stop, side="right"))
            costs.append(np.cumsum([0, *(probe["cost"] for probe in probes)])[counts[-1]])
        tokens, right = np.array([[case.tokens, case.right] for case in cases]).T[:, :, None]
        saved = (tokens - stops.tokens - costs).astype(np.float32)
        return cls(saved, np.array(counts, np.int8), (stops.right - right).astype(np.int8), tokens)

    @classmethod
    def joined(cls, parts):
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows):
        return Results(*(values[rows] for values in vars(self).values()))

    def at(self, column):
        return replace(self, **{name: getattr(self, name)[:, [column]] for name in ("saved", "probes", "gain")})

    def figures(self):
        return self.saved.sum(0) / self.tokens.sum(), (self.gain < 0).mean(0), self.gain.mean(0)

    def __str__(self):
        (saved,), (harm,), (net,) = self.figures()
        counts = f"({(self.gain < 0).sum()} of {len(self.gain)})"
        return f"saved {saved:.1%}, harm {harm:.2%} {counts}, net {100 * net:+.1f}, {self.probes.mean():.1f} probes"


def best(saved, harm, most_harm=MOST_HARM):
    """The setting that saves most within that harm."""
    return int(np.argmax(np.where(harm <= most_harm, saved, -1 - harm)))


def tune(name, results, margin=MARGIN):
    """One way to choose a setting, for every rule. The best sits just short of its next harm, so step back from it."""
    places = np.unravel_index(best(*results.figures()[:2], TUNING_HARM), SHAPES[name])
    return int(np.ravel_multi_index([place + margin for place in places], SHAPES[name], mode="clip"))


def tuned_and_scored(by_rule, tuned, scored, whole, margin=MARGIN):
    """Each rule at its setting. The masks say which traces choose that, and which are scored."""
    rows = [(name, name, True) for name in by_rule] + [(f"{n}, whole numbers", n, whole) for n in WITHOUT_PROBES]
    return {
        label: by_rule[name].at(tune(name, by_rule[name][tuned & judged], margin))[scored & judged]
        for label, name, judged in rows
    }


def show(title, parts):
    """`parts` are from `tuned_and_scored`."""
    print(title)
    for label in parts[0]:
        print(f"  {label}: {Results.joined([part[label] for part in parts])}")


def at_probes(probes, scores):
    return scores, [probe["token"] for probe in probes], [probe["correct"] for probe in probes]


def rules(cases, weights):
    """Every rule under all of its settings. Ours have the loop exit, at its default."""

    def by_deer(case):
        probes = case.probes.values()  # as under our rule, one that gave no answer never stops
        return at_probes(probes, [probe["confidence"] if probe["answer"] else 0 for probe in probes])

    def by_cap(case):
        caps = CAPS[case.tokens > CAPS]
        return caps, caps, case.right_at(caps)

    deer, cap = Stops.first(cases, by_deer, CONFIDENCES), Stops.first(cases, by_cap, CAPS)
    probes, text, loops = by_our_probes(cases, weights), by_our_text(cases, weights), by_loops(cases)
    return {
        "probes and text": Results.of(cases, probes.with_each(text).with_each(loops), our_probes),
        "probes": Results.of(cases, probes.with_each(loops), our_probes),
        "text": Results.of(cases, text.with_each(loops)),
        "DEER and a cap": Results.of(cases, deer.with_each(cap), lambda case: case.probes.values()),
        "DEER": Results.of(cases, deer, lambda case: case.probes.values()),
        "a cap": Results.of(cases, cap),
    }


def our_probes(case):
    return [probe for probe, _ in case.asked]


def by_our_probes(cases, weights):
    def candidates(case):
        return at_probes(our_probes(case), [evidence.level(weights) for _, evidence in case.asked])

    return Stops.first(cases, candidates, PROBE_LEVELS)


def by_our_text(cases, weights):
    def candidates(case):
        ends, tokens = case.paragraphs
        return [level_by_text(case.reading.answers, end, weights) for end in ends], tokens, case.right_at(tokens)

    return Stops.first(cases, candidates, TEXT_LEVELS)


def by_loops(cases):
    def candidates(case):
        highs = profile(case.reading, CONFIG.stopping).highs
        tokens = case.tokens_at(highs["offset"])
        return highs["level"] / LEVELS, tokens, case.right_at(tokens)

    return Stops.first(cases, candidates, [CONFIG.stopping.threshold])


def fitted(cases, uses_agreement=True):
    """A logistic regression over the probes that are asked for in right traces. Only those can be harmed."""
    rows = [(*evidence[:2], 1, probe["correct"]) for case in cases if case.right for probe, evidence in case.asked]
    inputs, labels = np.array(rows, float)[:, :3] * [1, uses_agreement, 1], np.array(rows, float)[:, 3]
    found = np.zeros(3)
    for _ in range(20):  # Newton's method
        chance = 1 / (1 + np.exp(-inputs @ found))
        curvature = inputs.T * (chance * (1 - chance)) @ inputs + RIDGE
        found += np.linalg.solve(curvature, inputs.T @ (labels - chance) - RIDGE @ found)
    return FITTED._replace(**dict(zip(("sureness", "agrees", "bias"), found.round(2).tolist(), strict=True)))


def load(halves):
    reader, cases = Reader(CONFIG.moves), []
    for file in sorted((DATA / "probes").glob("*.jsonl.gz")):
        with gzip.open(file) as lines:
            pairs = zip(read_traces(file), map(json.loads, lines), strict=True)
            cases += [Case(trace, row, reader) for trace, row in pairs if is_held_out(trace.split_key, 0.5) in halves]
    return cases


def where(cases, test):
    return np.array([bool(test(case)) for case in cases])


def mean_saved(results):
    """Over several limits on harm, since the saving at one rests on a few traces."""
    saved, harm, _ = results.figures()
    return np.mean([saved[best(saved, harm, limit)] for limit in (0.005, 0.01, 0.02, 0.03)])


def with_models_left_out(cases, tuning):
    """For each model: its name, its rows, and every rule with the weights of the other's tuning traces."""
    for model in sorted({case.trace.model for case in cases}):
        own = where(cases, lambda case, model=model: case.trace.model == model)
        yield model, own, rules(cases, fitted(list(compress(cases, tuning & ~own))))


def fit():
    cases = load([False])
    weights, whole = fitted(cases), where(cases, lambda case: case.whole)
    by_rule, everything = rules(cases, weights), np.ones(len(cases), bool)
    by_probe = PROBE_LEVELS[tune("probes", by_rule["probes"])] / LEVELS
    by_text = TEXT_LEVELS[tune("text", by_rule["text"][whole])] / LEVELS
    price, patience = weights.price * by_probe / (1 - by_probe), weights.patience * by_text / (1 - by_text)
    print(weights._replace(price=round(price), patience=100 * round(patience / 100)))

    print("Mean saving at harms of 0.5% to 3%")
    for label, tried in (("probes", weights), ("without the stated answer", fitted(cases, uses_agreement=False))):
        print(f"  {label}: {mean_saved(Results.of(cases, by_our_probes(cases, tried), our_probes)):.1%}")
    for firm in (0, 6000, 12_000, 24_000):
        text = Results.of(cases, by_our_text(cases, weights._replace(firm=firm)))
        print(f"  text, whole numbers, firm={firm}: {mean_saved(text[whole]):.1%}")

    _, problem = np.unique([case.trace.split_key for case in cases], return_inverse=True)
    rounds = [np.random.default_rng(seed).permutation(problem.max() + 1)[problem] % FOLDS for seed in range(ROUNDS)]
    splits = {
        "a fold of the problems": [(fold == index, by_rule) for fold in rounds for index in range(FOLDS)],
        "a model": [(own, others) for _, own, others in with_models_left_out(cases, everything)],
    }
    for (left_out, folds), margin in product(splits.items(), (0, 2, 4)):
        parts = [tuned_and_scored(fold_rules, ~rows, rows, whole, margin) for rows, fold_rules in folds]
        show(f"Scored on {left_out} left out of the tuning, with a margin of {margin}", parts)


def report(plot_file):
    cases = load([False, True])
    held, whole = where(cases, lambda c: is_held_out(c.trace.split_key, 0.5)), where(cases, lambda case: case.whole)
    by_rule = rules(cases, FITTED)
    show("Tuned on one half, and scored on the other", [tuned_and_scored(by_rule, ~held, held, whole)])
    print("With hindsight, the most that is saved on that half at a harm of 1%")
    for name, results in by_rule.items():
        print(f"  {name}: {results[held].at(best(*results[held].figures()[:2]))}")

    print("Thresholds of 0.5 in each set: probes (the defaults); the text alone, on whole numbers")
    probes = by_rule["probes"].at(np.searchsorted(PROBE_LEVELS, LEVELS // 2))
    text = by_rule["text"].at(np.searchsorted(TEXT_LEVELS, LEVELS // 2))
    sets = np.array([f"{case.trace.model}, {case.trace.benchmark}" for case in cases])
    for name, rows in {"all": held, **{name: held & (sets == name) for name in np.unique(sets)}}.items():
        print(f"  {name}: {probes[rows]}; {text[rows & whole]}")

    parts = []
    for model, own, others in with_models_left_out(cases, ~held):
        parts.append(tuned_and_scored(others, ~held & ~own, held & own, whole))
        show(f"{model}, with weights and thresholds from the other model", parts[-1:])
    show("Both", parts)
    if plot_file:
        plot(plot_file, by_rule, held)


def plot(file, by_rule, held):
    """The scored half: each rule's frontier over all its settings, and a dot for the one tuned on the other half."""
    from matplotlib import pyplot

    figure, axes = pyplot.subplots(figsize=(7.2, 4), layout="constrained")
    limits = np.linspace(0, 0.05, 200)
    for (name, results), colour in zip(by_rule.items(), ("C0", "C9", "C2", "C3", "C1", "C7"), strict=True):
        saved, harm, _ = results[held].figures()
        frontier = [100 * saved[harm <= limit].max(initial=0) for limit in limits]
        label, dashes = (name, "--") if "DEER" in name or "cap" in name else (f"ours: {name}", "-")
        axes.plot(100 * limits, frontier, dashes, color=colour, linewidth=1.4, label=label)
        chosen = tune(name, results[~held])
        axes.plot(100 * harm[chosen], 100 * saved[chosen], "o", color=colour)
    axes.plot([], [], "ko", label="tuned on the other half")
    axes.axvline(100 * MOST_HARM, color="black", linewidth=0.6)
    axes.set(xlim=(-0.05, 5), ylim=(0, 55), xlabel="traces harmed (%)", ylabel="thinking saved, net of probes (%)")
    figure.legend(loc="outside right center", frameon=False)
    axes.grid(alpha=0.25)
    figure.savefig(file, dpi=120)


def calibration():
    """Calibrate on a random half of the problems, by our grader, and score the rest by the file's labels."""
    cases, grader, random = load([False, True]), Grader(CONFIG), np.random.default_rng(0)
    levels = np.arange(LEVELS + 2)
    for model in sorted({case.trace.model for case in cases}):
        own = [case for case in cases if case.trace.model == model]
        _, problem = np.unique([case.trace.split_key for case in own], return_inverse=True)
        right = where(own, lambda case: case.right)
        probes = Stops.first(own, lambda c: at_probes(our_probes(c), [e.level() for _, e in c.asked]), levels)
        results = Results.of(own, probes.with_each(by_loops(own)), our_probes)
        peaks = np.array([profile_and_peak(c.reading, c.trace, CONFIG.stopping, grader)[1] for c in own])
        by_problem = {index: peaks[right & (problem == index)] for index in np.unique(problem[right])}
        weights = right / np.maximum(np.bincount(problem, right), 1)[problem]
        print(f"{model}: {len(by_problem)} problems with a right trace. Mean harm to right traces over {SPLITS} splits")
        for bound in (0.01, 0.02, 0.05):
            found = []
            for _ in range(SPLITS):
                used = random.permutation(problem.max() + 1) % 2 == 0
                level = lowest_safe_level([one for index, one in by_problem.items() if used[index]], bound)
                rest = ~used[problem]
                harm = np.average(results.gain[rest, level] < 0, weights=weights[rest])
                found.append((harm, results.saved[rest, level].sum() / results.tokens[rest].sum()))
            print("  bound {:.0%}: harm {:.2%}, saved {:.1%}".format(bound, *np.mean(found, axis=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("fit", "report", "calibration"))
    parser.add_argument("--plot")
    arguments = parser.parse_args()
    {"fit": fit, "report": lambda: report(arguments.plot), "calibration": calibration}[arguments.part]()


if __name__ == "__main__":
    main()
