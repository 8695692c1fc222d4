"""How well the cue table tells reflective sentences from the rest, beside 13 keywords.

The table was tuned on half of the problems. This reports on the other half; `--tuning` shows the first.
"""

import gzip
import json
import sys

from data import DATA
from peers import keyword_count

from supertok_rl.config import Config
from supertok_rl.moves import REFLECTIVE
from supertok_rl.moves.api import annotate
from supertok_rl.traces.split import is_held_out

REFLECTIVE_LABELS = {
    *("Monitor", "Explore", "Verify"),
    *("uncertainty_management", "self_checking"),
    *("backtracking", "uncertainty-estimation"),
}
CONFIG = Config()


def labelled_sets(held_out):
    """Several models answered each problem, so the split is by the problem's part of the document's name."""
    for path in sorted((DATA / "moves").glob("*.jsonl.gz")):
        with gzip.open(path) as file:
            rows = [json.loads(line) for line in file]
        kept = [row for row in rows if is_held_out(row["doc_id"].rpartition("/")[2], 0.5) == held_out]
        yield path.name.split(".")[0], [(row["text"], row["label"] in REFLECTIVE_LABELS) for row in kept]


def is_reflective(sentence):
    return any(move.category in REFLECTIVE for move in annotate(sentence, CONFIG).moves)


def f1(predict, sentences):
    pairs = [(bool(predict(text)), label) for text, label in sentences]
    return 2 * sum(said and label for said, label in pairs) / sum(said + label for said, label in pairs)


def main():
    print("| set | sentences | F1, our cues | F1, 13 keywords |\n|---|---|---|---|")
    results = []
    for name, sentences in labelled_sets(held_out="--tuning" not in sys.argv):
        results.append((f1(is_reflective, sentences), f1(keyword_count, sentences)))
        print(f"| {name} | {len(sentences):,} | {results[-1][0]:.3f} | {results[-1][1]:.3f} |")
    ours, theirs = (sum(column) / len(column) for column in zip(*results, strict=True))
    print(f"| mean | | {ours:.3f} | {theirs:.3f} |")


if __name__ == "__main__":
    main()
