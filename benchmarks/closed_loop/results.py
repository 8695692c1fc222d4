"""The study's table and plot."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from supertok_rl import read_traces
from supertok_rl.analysis.stats import paired
from supertok_rl.analysis.wording import amount, points, share, signed_share, with_bounds
from supertok_rl.pipeline.demo.task import CHECK_MARK, invites_slip

_COLOURS = ("#999999", "#E69F00", "#D55E00", "#56B4E9", "#0072B2", "#009E73", "#CC79A7")


@dataclass(frozen=True)
class Outcome:
    """Arrays of [seed, problem, rollout]."""

    accuracy: np.ndarray
    steps: np.ndarray
    useful_checks: np.ndarray  # on the problems whose first pass slips
    needless_checks: np.ndarray  # on the rest

    @classmethod
    def of(cls, files):
        runs = []
        for file in files:
            by_problem = {}
            for trace in read_traces(file):
                measures = trace.correct is True, len(trace.token_ids), CHECK_MARK in trace.response
                by_problem.setdefault(trace.problem_id, []).append(measures)
            runs.append([by_problem[problem] for problem in sorted(by_problem)])
        accuracy, steps, checked = np.moveaxis(np.array(runs, float), -1, 0)
        slips = np.array([invites_slip(problem) for problem in sorted(by_problem)])
        return cls(accuracy, steps, checked[:, slips], checked[:, ~slips])

    def __str__(self):
        return ", ".join(f"{name} {values.mean():.3f}" for name, values in vars(self).items())


def table(untrained, outcomes, chosen):
    """`outcomes` is keyed by arm and value, and `chosen` has the value that each arm kept."""
    lines = ["| arm | knob | accuracy | steps | useful checks | needless checks |", "|---|---|---|---|---|---|"]
    rows = [("Before RL", "", untrained)]
    for (arm, value), outcome in outcomes.items():
        rows.append((arm.label, f"**{value}**" if value == chosen[arm] else value, outcome))
    for label, knob, outcome in rows:
        cells = [
            with_bounds(paired.mean(values), amount)
            if name == "steps"
            else with_bounds(paired.mean(values).clip(0, 1), share)
            for name, values in vars(outcome).items()
        ]
        lines.append(f"| {label} | {knob} | {' | '.join(cells)} |")

    named = {arm.name: arm for arm in chosen}
    system, reward, length = named["system"], named["reward"], named["length"]
    pairs = [((system, value), (arm, chosen[arm])) for value in system.values for arm in chosen if arm.is_peer]
    pairs.append(((reward, chosen[reward]), (length, chosen[length])))
    pairs += [((arm, value), (length, value)) for arm in (reward, named["refund"]) for value in length.values]
    lines += ["", "| comparison | steps | accuracy, points | useful checks, points |", "|---|---|---|---|"]
    for pair in dict.fromkeys(pairs):
        new, base = (outcomes[key] for key in pair)
        cells = [
            with_bounds(paired.relative_change(base.steps, new.steps).change, signed_share),
            with_bounds(paired.accuracy_change(base.accuracy, new.accuracy).change, points),
            with_bounds(paired.accuracy_change(base.useful_checks, new.useful_checks).change, points),
        ]
        names = " against ".join(f"{arm.label} ({value})" for arm, value in pair)
        lines.append(f"| {names} | {' | '.join(cells)} |")
    return "\n".join(lines)


def plot(untrained, outcomes, out):
    figure = Figure(figsize=(9.5, 3.8), layout="constrained")
    figure.suptitle("Closed-loop study on the synthetic task (a point per seed)")
    panels = {"accuracy": "Accuracy, %", "useful_checks": "Checks where the first pass slips, %"}
    for axes, (name, label) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        axes.scatter(
            untrained.steps.mean(), 100 * getattr(untrained, name).mean(), c="k", marker="x", label="Before RL"
        )
        for (arm, outcome), colour in zip(outcomes.items(), _COLOURS, strict=True):
            steps, values = outcome.steps.mean((1, 2)), 100 * getattr(outcome, name).mean((1, 2))
            axes.scatter(steps, values, c=colour, marker="s" if arm.is_peer else "o", alpha=0.85, label=arm.label)
        axes.set(xlabel="Decoding steps per response", ylabel=label, xlim=(0, None))
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(out, dpi=110)
