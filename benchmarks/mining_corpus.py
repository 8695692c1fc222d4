"""Builds a corpus of any size from the real traces, for timing `supertok mine`.

The first pass is the real thinking of every file, shuffled. Each later pass swaps every word outside the 300 commonest
for another of like frequency, and maps the digits anew. So no trace comes twice, and the number of distinct phrases
keeps growing with the corpus, as it does in real text.
"""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
from data import DATA

from supertok_rl import read_traces
from supertok_rl.runs.atomic import json_line
from supertok_rl.traces.thinking import split_thinking

COMMON_WORDS = 300
WORDS_OF_LIKE_FREQUENCY = 200
BYTES_PER_TOKEN = 3.1  # of these traces under Qwen3's tokenizer
FILE_BYTES = 64 << 20


def real_thinking() -> list[tuple[str, str]]:
    rows = []
    for trace in read_traces(DATA / "traces"):
        thinking = split_thinking(trace.response, trace.prompt)
        rows.append((trace.split_key, "".join(trace.response[start:end] for start, end in thinking.blocks)))
    return [rows[index] for index in np.random.default_rng(0).permutation(len(rows))]


def endless_rows() -> Iterator[tuple[str, str]]:
    rows = real_thinking()
    yield from rows
    words = [word for word, _ in Counter(word for _, text in rows for word in text.split(" ")).most_common()]
    rank = {word: index for index, word in enumerate(words)}
    ranked = [np.array([rank[word] for word in text.split(" ")]) for _, text in rows]
    ranks = np.arange(len(words))
    bands = np.where(ranks < COMMON_WORDS, ranks, COMMON_WORDS + ranks // WORDS_OF_LIKE_FREQUENCY)
    for number in count(1):
        random = np.random.default_rng(number)
        swapped = np.array(words, object)[np.lexsort((random.random(len(words)), bands))]
        digits = bytes.maketrans(b"0123456789", bytes(random.permutation(list(b"0123456789")).tolist()))
        for (group, _), text in zip(rows, ranked, strict=True):
            yield f"{number}:{group}", " ".join(swapped[text].tolist()).encode().translate(digits).decode()


def build(folder: Path, tokens: int) -> None:
    """About `tokens` tokens of thinking, in files of 64 MiB."""
    folder.mkdir(parents=True)
    rows, written = endless_rows(), 0
    while written < tokens * BYTES_PER_TOKEN:
        stop = min(written + FILE_BYTES, tokens * BYTES_PER_TOKEN)
        with (folder / f"{written:012}.jsonl").open("wb") as file:
            while written < stop:
                group, text = next(rows)
                file.write(json_line({"problem_id": group, "response": f"<think>{text}</think>"}))
                written += len(text.encode())


if __name__ == "__main__":
    build(Path(sys.argv[1]), int(sys.argv[2]))
