"""Which transition claims of *Shorthand for Thought* hold on each set of real traces, as Markdown.

python benchmarks/transition_claims.py
"""

from data import DATA

from supertok_rl import read_traces
from supertok_rl.analysis.evidence import CLAIMS, Evidence, claim_verdict
from supertok_rl.analysis.measures import Measurer, bootstrap_of
from supertok_rl.analysis.stats.intervals import Interval
from supertok_rl.config import Config


def cell(ratio: Interval) -> str:
    figure = f"{ratio.estimate:.2f}"
    return {"holds": f"**{figure}** ✓", "reversed": f"{figure} ✗", "unclear": figure, "too few": "–"}[
        claim_verdict(ratio)
    ]


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |")


def main() -> None:
    config = Config()
    sets = {
        file.name.removesuffix(".jsonl.gz"): Measurer(config).measure(read_traces(file))
        for file in sorted((DATA / "traces").glob("*.jsonl.gz"))
    }
    print_row("claim", "transition", "more in", "the paper's ratio")
    print_row(*["---"] * 4)
    for number, claim in enumerate(CLAIMS, 1):
        name = claim.name + (f" ({claim.of_all})" if claim.of_all else "")
        print_row(number, name, claim.more_in, claim.reported or "not stated")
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


if __name__ == "__main__":
    main()
