"""What `sft.cut` takes out of the right traces of probes/, and whether any of it had fixed an answer.

    python benchmarks/sft_cut.py [--tuning] [--show 20]

The rule was written on one half of the problems (`--tuning`), and is reported on the other. A right trace has a true
recovery after its last probe that was sure of a wrong answer. `--show` prints the seams of a seeded sample.
"""

import argparse
import gzip
import json
from random import Random

from data import DATA

from supertok_rl.config.moves import MovesConfig
from supertok_rl.moves.reading import Reader
from supertok_rl.policy.cut import needless_span
from supertok_rl.traces.split import is_held_out

CONFIDENT = 0.95


def recovers_at(row):
    """The last place where the model was sure of a wrong answer, or None."""
    sure = [probe for probe in row["probes"] if probe["answer"] and probe["confidence"] >= CONFIDENT]
    return max((probe["at"] for probe in sure if not probe["correct"]), default=None)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tuning", action="store_true")
    parser.add_argument("--show", type=int, default=0)
    arguments = parser.parse_args()
    files = sorted((DATA / "probes").glob("*.jsonl.gz"))
    rows = [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
    rows = [row for row in rows if row["correct"] and is_held_out(row["problem_id"], 0.5) != arguments.tuning]

    reader, thinking, cuts = Reader(MovesConfig()), 0, []
    for row in rows:
        reading = reader.read(row["response"], opened=True)
        thinking += row["think_end"] or 0
        if span := needless_span(reading):
            cuts.append((row, *reading.characters(span).tolist()))
    recovering = [row for row in rows if recovers_at(row) is not None]
    lost = [(row, start) for row, start, _ in cuts if (recovers_at(row) or 0) >= start]
    print(f"{len(cuts)} of {len(rows)} right traces are cut.")
    print(f"That removes {sum(end - start for _, start, end in cuts) / thinking:.1%} of their thinking's characters.")
    print(f"{len(lost)} of {len(recovering)} true recoveries are removed.")
    for row, start in lost:
        answers = [(probe["at"] >= start, probe["answer"], round(probe["confidence"], 2)) for probe in row["probes"]]
        print(f"  {row['problem_id']}, gold {row['ground_truth']}; after the cut, answer, confidence: {answers}")
    for row, start, end in Random(0).sample(cuts, arguments.show):
        text = row["response"]
        print(f"\n--- {row['problem_id']}\n...{text[start - 260 : start]}[CUT]{text[end : row['think_end'] + 8]}")


main()
