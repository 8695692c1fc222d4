"""Mines supertokens from the synthetic traces, and merges a sentence with them.

python examples/mine_supertokens.py [TOKENIZER]
"""

import sys
from pathlib import Path

from supertok_rl import mine
from supertok_rl.vocab.tokenizer import load_tokenizer

tokenizer = load_tokenizer(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
table = mine(Path(__file__).with_name("synthetic_traces.jsonl"), tokenizer, size=16)
for entry in table:
    print(f"{entry.text!r:60} {len(entry.ids)} tokens  {entry.category or ''}")

ids = tokenizer.encode("Okay, so I need to find how many coins are left. Let me think about this step by step.")
merged = table.merge(ids)
print(f"{len(ids)} tokens become {len(merged)} steps. They expand to the same ids: {table.expand(merged) == ids}")
