"""Writes sums that even a 135M-parameter model sometimes gets right: sums-train.jsonl and sums-test.jsonl."""

import json
from itertools import combinations_with_replacement
from pathlib import Path

rows = [
    json.dumps({"problem": f"What is {first} + {second}?", "answer": first + second}) + "\n"
    for first, second in combinations_with_replacement(range(1, 9), 2)
]
Path("sums-test.jsonl").write_text("".join(rows[::5]))
Path("sums-train.jsonl").write_text("".join(row for index, row in enumerate(rows) if index % 5))
print(f"Wrote {len(rows)} sums.")
