"""Time, peak memory and page size of `report`, and time of `compare`, as whole processes on real traces.

    python benchmarks/report_size.py [TRACES...]

Every set is mixed in, and sets are used again under new problem ids to reach the count.
"""

import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from data import DATA
from timing import time_command

from supertok_rl import read_traces
from supertok_rl.runs.atomic import write_jsonl


def write_traces(path: Path, count: int) -> None:
    real = list(read_traces(DATA / "traces"))
    random.Random(0).shuffle(real)
    copies = (divmod(index, len(real)) for index in range(count))
    traces = (replace(real[row], problem_id=f"{copy}/{real[row].problem_id}") for copy, row in copies)
    write_jsonl(path, (trace.to_row() for trace in traces))


def run(*arguments: object) -> str:
    timing = time_command(sys.executable, "-m", "supertok_rl", *arguments)
    return f"{timing.wall:.1f} | {timing.cpu:.1f} | {timing.peak_mb:.0f}"


def main() -> None:
    tokenizer = ["--tokenizer", DATA / "tokenizers" / "qwen3"]
    print("| command | traces | input MB | wall s | CPU s | peak MB | page MB |\n|---|---|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        traces, page = Path(folder, "traces.jsonl"), Path(folder, "page.html")
        for count in map(int, sys.argv[1:] or (1000, 10_000)):
            # In a process of its own, since a child's peak memory counts its parent's.
            subprocess.run([sys.executable, __file__, "--write", traces, str(count)], check=True)
            size = f"{count:,} | {traces.stat().st_size / 1e6:.0f}"
            for name, options in (("report", []), ("report --tokenizer", tokenizer)):
                figures = run("report", traces, "--out", page, "--overwrite", *options)
                print(f"| `{name}` | {size} | {figures} | {page.stat().st_size / 1e6:.1f} |", flush=True)
            print(f"| `compare`, each side | {size} | {run('compare', traces, '--against', traces)} | |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_traces(Path(sys.argv[2]), int(sys.argv[3]))
    else:
        main()
