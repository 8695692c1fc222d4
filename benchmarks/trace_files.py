"""CPU time and peak memory of reading traces, beside pandas and datasets, at two sizes; and the cost of refusals.

Each measure is a fresh process. Imports are left out of the time, and are part of the memory.
"""

import gzip
import json
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from data import DATA

MEMORY_CAP = 1 << 30


def ours():
    import pyarrow.parquet  # noqa: F401

    from supertok_rl import read_traces

    return lambda path: sum(len(trace.response) for trace in read_traces(path))


def with_pandas():
    import pandas

    def read(path):
        table = pandas.read_parquet(path) if ".parquet" in path else pandas.read_json(path, lines=".jsonl" in path)
        return sum(map(len, table["response"]))

    return read


def with_datasets():
    from datasets import Dataset, disable_progress_bars

    disable_progress_bars()

    def read(path):
        load = Dataset.from_parquet if ".parquet" in path else Dataset.from_json
        with TemporaryDirectory() as cache:
            return sum(len(text) for batch in load(path, cache_dir=cache).iter(256) for text in batch["response"])

    return read


READERS = {"supertok": ours, "pandas": with_pandas, "datasets": with_datasets}


def measure_here(reader, path):
    read = READERS[reader]()
    started = time.process_time()
    characters = read(path)
    # ru_maxrss would include the parent's memory at the fork.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    print(json.dumps([characters, time.process_time() - started, peak / 1024]))


def write_copies(folder, rows, copies):
    import pyarrow as pa
    import pyarrow.parquet as pq

    lines = [json.dumps(row, ensure_ascii=False) for row in rows]
    (folder / "t.jsonl").write_text("\n".join(lines * copies))
    (folder / "t.jsonl.gz").write_bytes(gzip.compress("\n".join([*lines, ""]).encode(), 1) * copies)
    (folder / "t.json").write_text("[" + ",".join(lines * copies) + "]")
    pq.write_table(pa.concat_tables([pa.Table.from_pylist(rows)] * copies), folder / "t.parquet", len(rows))


def compare(folder):
    files = [DATA / "traces" / f"{name}.jsonl.gz" for name in ("r1-llama-8b-math-groups", "r1-physics")]
    rows = [json.loads(line) for file in files for line in gzip.decompress(file.read_bytes()).splitlines()]
    print("| Format | Characters | Reader | CPU s | Peak MB |\n|---|---|---|---|---|")
    for copies in (1, 10):
        write_copies(folder, rows, copies)
        for name in ("t.jsonl", "t.jsonl.gz", "t.json", "t.parquet"):
            for reader in READERS if copies > 1 else ["supertok"]:
                output = subprocess.check_output([sys.executable, __file__, reader, folder / name])
                characters, seconds, peak = json.loads(output)
                print(f"| {name[2:]} | {characters / 1e6:.0f} M | {reader} | {seconds:.2f} | {peak:.0f} |", flush=True)


def refusals(folder):
    endless = gzip.compress(b"a" * (1 << 20)) * 4096
    aliases = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
    cases = {
        "A 4 GiB line": ("read_traces", gzip.compress(b'{"response": "') + endless),
        "A 4 GiB row of an array": ("read_traces", gzip.compress(b'[{"response": "') + endless),
        "Nesting 10 million deep": ("read_traces", b'{"response": ' + b"[" * 10**7 + b"]" * 10**7 + b"}\n"),
        "A config of 2^60 aliases": ("as_config", aliases.encode()),
    }
    print("\n| Refused under a 1 GiB cap | CPU s, with start-up |\n|---|---|")
    for case, (function, content) in cases.items():
        (folder / "bad").write_bytes(content)
        code = "from supertok_rl import read_traces; from supertok_rl.config import as_config"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        result = subprocess.run(
            [sys.executable, "-c", f"{code}; list({function}('bad'))"],
            cwd=folder,
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert b"limit" in result.stderr.splitlines()[-1], result.stderr
        print(f"| {case} | {sum(after[:2]) - sum(before[:2]):.2f} |")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        measure_here(*sys.argv[1:])
    else:
        with TemporaryDirectory() as scratch:
            compare(Path(scratch))
            refusals(Path(scratch))
