"""CPU time for stock transformers to load an extended tokenizer and to encode with it, over the base's."""

import tempfile
import time
from itertools import islice, product
from pathlib import Path

from data import DATA
from transformers import AutoTokenizer

from supertok_rl.policy.decode_only import write_tokenizer
from supertok_rl.traces.loading import read_traces
from supertok_rl.vocab.api import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

TEXTS = [trace.response for trace in islice(read_traces(DATA / "traces" / "qwq-32b-math.jsonl.gz"), 40)]


def seconds(folder):
    start = time.process_time()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    loaded = time.process_time()
    tokenizer(TEXTS)
    return loaded - start, time.process_time() - loaded


for source in sorted((DATA / "tokenizers").iterdir()):
    base = load_tokenizer(source)
    words = [token_id for token_id, word in enumerate(base.token_bytes) if word[:1] == b" " and word[1:].isalpha()]
    load, encode = map(min, seconds(source), seconds(source))  # the first also pays for imports
    for size in (250, 4000):
        with tempfile.TemporaryDirectory() as folder:
            table = Supertokens.from_phrases(islice(product(words[:64], repeat=2), size), base)
            write_tokenizer(Path(folder), str(source), base, table)
            new_load, new_encode = seconds(folder)
        print(f"{source.name}, K={size}: load {new_load / load:.2f}x, encode {new_encode / encode:.2f}x")
