"""Which transition claims of *Shorthand for Thought* hold on each set of real traces, as Markdown.

python benchmarks/transition_claims.py
"""

from dataclasses import replace

import numpy as np
from data import DATA

from supertok_rl import read_traces
from supertok_rl.analysis.evidence import CLAIMS, Evidence, claim_verdict
from supertok_rl.analysis.measures import Measurer, Measures, bootstrap_of
from supertok_rl.analysis.stats.intervals import Bootstrap, Interval, number
from supertok_rl.config import Config


def cell(ratio: Interval) -> str:
    figure = f"{ratio.estimate:.2f}"
    return {"holds": f"**{figure}** ✓", "reversed": f"{figure} ✗", "unclear": figure, "too few": "–"}[
        claim_verdict(ratio)
    ]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def false_alarms(measures: Measures, within: bool, shuffles: int = 10) -> list[bool]:
    """With the grades shuffled, whether each of the matrix's intervals still leaves out 1."""
    random, strata = np.random.default_rng(0), number(measures.policy_problems) * within
    alarms = []
    for _ in range(shuffles):
        shuffled = replace(measures, rows=measures.rows.copy())
        order = np.lexsort((random.random(len(strata)), strata))
        shuffled["correct"][np.argsort(strata)] = measures["correct"][order]
        ratios = Evidence(shuffled, Bootstrap(resamples=400), within=within).transition_ratios()
        alarms += [ratio.side_of(1) != 0 for ratio in ratios if ratio.bounded]
    return alarms


def main() -> None:
    config = Config()
    sets = {
        file.name.removesuffix(".jsonl.gz"): Measurer(config).measure(read_traces(file))
        for file in sorted((DATA / "traces").glob("*.jsonl.gz"))
    }
    print_row("claim", "transition", "more in", "the paper's ratio")
    print_row(*["---"] * 4)
    for place, claim in enumerate(CLAIMS, 1):
        name = claim.name + (f" ({claim.of_all})" if claim.of_all else "")
        print_row(place, name, claim.more_in, claim.reported or "not stated")
    for within in (False, True):
        print(f"\n{'Within a problem' if within else 'Over all traces'}:\n")
        print_row("set", "problems", *range(1, len(CLAIMS) + 1))
        print_row(*["---"] * (len(CLAIMS) + 2))
        verdicts = []
        for name, measures in sets.items():
            evidence = Evidence(measures, bootstrap_of(config), within=within)
            ratios = evidence.claims()
            verdicts.append(list(map(claim_verdict, ratios)))
            print_row(name, evidence.outcomes.problems, *map(cell, ratios))
        tallies = [
            f"{found.count('holds')} / {found.count('reversed')} / {found.count('unclear')}"
            for found in zip(*verdicts, strict=True)
        ]
        print_row("holds / reversed / unclear", "", *tallies)
        alarms = [alarm for measures in sets.values() for alarm in false_alarms(measures, within)]
        print(f"\nWith grades shuffled, {np.mean(alarms):.1%} of {len(alarms):,} such intervals leave out 1.")


if __name__ == "__main__":
    main()
