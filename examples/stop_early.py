"""Feeds the synthetic traces to the detector a few tokens at a time, as a sampling loop would.

python examples/stop_early.py [TOKENIZER]
"""

import sys
from pathlib import Path

from supertok_rl import Detector, read_traces
from supertok_rl.vocab.tokenizer import load_tokenizer

CHUNK = 16

tokenizer = load_tokenizer(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct")
detector = Detector(tokenizer)
for trace in read_traces(Path(__file__).with_name("synthetic_traces.jsonl")):
    ids, stream = tokenizer.encode(trace.response), detector.stream()
    if any(stream.push(ids[start : start + CHUNK]) for start in range(0, len(ids), CHUNK)):
        # Here a sampling loop would append stream.closing_ids, and let the model answer.
        outcome = "correct" if trace.correct else "wrong"
        print(f"{trace.problem_id} ({outcome}): stop at token {stream.stop_at} of {len(ids)}, for {stream.reason}")
