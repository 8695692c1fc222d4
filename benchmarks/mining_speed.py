"""Times `supertok mine --size 1000` as a whole process, beside `tokenizers` encoding plus its BpeTrainer.

python benchmarks/mining_speed.py FOLDER [--millions 4 40] [--no-peer] [--repeats 1] [--preset FILE]

Corpora are built in FOLDER once (see mining_corpus.py). Both sides get every core.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from data import DATA
from timing import time_command

TOKENIZER = DATA / "tokenizers" / "qwen3"
SIZE = 1000
FIRST_CHARACTER = 0x10000  # above the surrogates, with room for every id


def run_peer(corpus: Path) -> None:
    """Each line of text is one "word" to the trainer, which is much slower on longer ones."""
    import numpy as np
    import orjson
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    base = Tokenizer.from_file(str(TOKENIZER / "tokenizer.json"))
    ends_line = np.zeros(base.get_vocab_size(), bool)
    ends_line[[token_id for token, token_id in base.get_vocab().items() if "Ċ" in token]] = True
    alphabet, texts = np.zeros_like(ends_line), []
    for file in sorted(corpus.iterdir()):
        responses = [orjson.loads(line)["response"] for line in file.read_bytes().splitlines()]
        for first in range(0, len(responses), 256):
            for encoding in base.encode_batch_fast(responses[first : first + 256], add_special_tokens=False):
                ids = np.array(encoding.ids)
                alphabet[ids] = True
                characters = np.insert(ids + FIRST_CHARACTER, np.flatnonzero(ends_line[ids]) + 1, ord(" "))
                texts.append(characters.astype("<u4").tobytes().decode("utf-32-le"))
    learner = Tokenizer(models.BPE())
    learner.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    wanted = int(alphabet.sum()) + SIZE
    learner.train_from_iterator(texts, trainers.BpeTrainer(vocab_size=wanted, show_progress=False))
    assert learner.get_vocab_size() == wanted


def timed(repeats: int, *arguments: object) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak GB of the fastest run."""
    os.environ["TOKENIZERS_PARALLELISM"] = "true"
    fastest = min(time_command(sys.executable, *arguments) for _ in range(repeats))
    return fastest.wall, fastest.cpu, fastest.peak_mb / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--millions", type=int, nargs="+", default=[4, 40])
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--preset", type=Path, help="mine with this config instead of --size 1000")
    parser.add_argument("--be-peer", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.be_peer:
        run_peer(options.folder)
        return
    for millions in options.millions:
        corpus, out = options.folder / str(millions), options.folder / f"{millions}-vocab"
        if not corpus.exists():  # in a process of its own, or its memory would count in the children's peaks
            timed(1, Path(__file__).with_name("mining_corpus.py"), corpus, millions * 1_000_000)
        mine = "-m", "supertok_rl", "mine", corpus, "--tokenizer", TOKENIZER, "--out", out, "--overwrite"
        ours = timed(options.repeats, *mine, *(["--config", options.preset] if options.preset else ["--size", SIZE]))
        data = json.loads((out / "summary.json").read_text())["data"]
        tokens = data["mined"]["tokens"] + data["held_out"]["tokens"]
        print(f"{tokens:,} tokens: ours {ours[0]:.2f} s wall, {ours[1]:.2f} s CPU, {ours[2]:.2f} GB", flush=True)
        if not options.no_peer:
            peer = timed(options.repeats, __file__, corpus, "--be-peer")
            print(
                f"  peer {peer[0]:.2f} s wall, {peer[1]:.2f} s CPU, {peer[2]:.2f} GB: "
                f"{peer[0] / ours[0]:.1f}x by wall, {peer[1] / ours[1]:.1f}x by CPU"
            )


if __name__ == "__main__":
    main()
