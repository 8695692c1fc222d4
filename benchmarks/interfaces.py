"""Times every verb, Python call and host adapter on a small input and on one ten times as large.

    supertok run demo
    PYTHONPATH=tests python benchmarks/interfaces.py [runs/demo] [--only WORD...]

Whatever reads text gets a mix of five real sets under the Qwen3 tokenizer. Whatever runs a model gets the demo's tiny
policy. `--endpoint` gets a server on loopback that streams 500 tokens at once. The rows that run no model need no demo
folder. Each measurement is a process of its own, so that its peak memory is its own.
"""

import argparse
import gzip
import re
import sys
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from calls import CALLS, TOKENIZER
from data import DATA
from support.served import NAME, chat_events, serving
from timing import time_command

from supertok_rl import Supertokens, read_traces
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.vocab.table import Supertoken

SETS = ("r1-physics", "puzzles-groups", "gemma-4-mmlu-pro-groups", "qwen3.6-chinese-math", "r1-math")


def real_traces():
    for name in SETS:
        with gzip.open(DATA / "traces" / f"{name}.jsonl.gz") as file:
            yield from file


def every(step, lines, out):
    with out.open("wb") as file:
        file.writelines(islice(lines, 0, None, step))
    return out


def without_answers(traces, folder):
    """The traces as a server's dump has them, the problems, and the traces again as a data set's folder."""
    golds = {trace.prompt: trace.ground_truth for trace in read_traces(traces) if trace.prompt and trace.ground_truth}
    write_jsonl(folder / "answers.jsonl", ({"prompt": prompt, "answer": gold} for prompt, gold in golds.items()))
    asked = (trace for trace in read_traces(traces) if trace.prompt in golds)
    write_jsonl(folder / "dump.jsonl", ({"prompt": f"User: {one.prompt}\n", "response": one.response} for one in asked))
    write_jsonl(folder / "set/train.jsonl", (trace.to_row() for trace in read_traces(traces)))
    return [folder / "dump.jsonl", "--problems", folder / "answers.jsonl"]


def table_of(size, folder):
    entries = [Supertoken((index, index + 1), f"phrase {index}", None, index, 0.5) for index in range(size)]
    return Supertokens(entries, 151_669, "synthetic", "none").save(folder / "table").parent


def text_verbs(folder, scale, url):
    """`scale` is 1 or 10."""
    traces = every(10 // scale, real_traces(), folder / "real.jsonl")
    real = [traces, "--tokenizer", TOKENIZER]
    dump, table = [*without_answers(traces, folder), "--tokenizer", TOKENIZER], table_of(6500 * scale, folder)
    boxed = ["--set", r"traces.prompt_template='{question} Put the answer in \boxed{}.'"]
    write_jsonl(sums := folder / "sums.jsonl", ({"question": f"{n} + 1?", "answer": n + 1} for n in range(25 * scale)))
    return {
        "annotate": [traces],
        "score": real,
        "score --problems": dump,
        "score FOLDER:SPLIT": [f"{folder / 'set'}:train", "--tokenizer", TOKENIZER],
        "list": [table],
        "prune": [table, "--matching", "7", "--out", folder / "pruned"],
        "replay": real,
        "calibrate": [*real, "--false-stop", 0.05, "--out", folder / "calibrated.yaml"],
        "mine": [*real, "--size", 250, "--out", folder / "vocab"],
        "compare": [*real, "--against", traces],
        "report": [*real, "--out", folder / "report.html"],
        "doctor with a prompt template": ["--problems", folder / "answers.jsonl", *boxed],
        "generate --endpoint": ["--endpoint", url, "--model", NAME, "--problems", sums, "--out", folder / "got.jsonl"],
    }


def model_verbs(demo, folder, scale):
    step, model = 10 // scale, demo / "testbed" / "model"
    tiny = every(step, (demo / "traces.jsonl").read_bytes().splitlines(True), folder / "tiny.jsonl")
    problems = every(step, (demo / "testbed" / "test.jsonl").read_bytes().splitlines(True), folder / "problems.jsonl")
    settings = ["--config", demo / "config.yaml"]
    training = [f"actor_rollout_ref.model.path={model}", f"data.train_files={demo}/testbed/train.jsonl"]
    training += [f"data.val_files={problems}", f"trainer.total_training_steps={2 * scale}"]
    # So short an SFT would not pass the gate.
    whole = [f"supertok.run.traces=[{tiny}]", "supertok.run.synthetic=false", f"supertok.sft.steps={30 * scale}"]
    whole += [
        f"supertok.gate.{limit}" for limit in ("max_distance=99", "min_entropy=0", "max_leak=1", "max_step_growth=9")
    ]
    whole += ["supertok.gate.max_accuracy_drop=1"]
    return {
        "doctor": ["--model", model, "--problems", problems, "--traces", tiny],
        "generate": ["--model", model, "--problems", problems, "--out", folder / "sampled.jsonl", *settings],
        "generate --probes --prompt-template": [
            *("--model", model, "--problems", problems, "--out", folder / "probed.jsonl", *settings),
            *("--probes", "--prompt-template", "{question} Think."),
        ],
        "extend": [tiny, "--model", model, "--vocab", demo / "vocab", "--out", folder / "extended", *settings],
        "sft": [tiny, "--model", demo / "extended", "--out", folder / "sft", *settings, "--set", "sft.steps=null"],
        "train": ["demo", *training, "--out", folder / "train"],
        "run": ["demo", *training, *whole, "--out", folder / "run"],
    }


def supertok(*arguments):
    return time_command(sys.executable, "-m", "supertok_rl", *arguments)


def time_call(name, warm_up, traces):
    timing = time_command(sys.executable, Path(__file__).with_name("calls.py"), name, warm_up, traces)
    return timing._replace(wall=float(re.search(r"seconds=(\S+)", timing.output)[1]))


def show(name, small, large):
    times = f"{small.wall:.2f} | {large.wall:.2f} | {large.wall / small.wall:.1f}x"
    print(
        f"| {name} | {times} | {small.peak_mb:,.0f} | {large.peak_mb:,.0f} | {small.cpu:.2f} | {large.cpu:.2f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("demo", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", default=[""], help="just the rows whose name holds one of these")
    options = parser.parse_args()

    def wanted(name):
        return any(word in name for word in options.only)

    with TemporaryDirectory() as small, TemporaryDirectory() as large, serving() as server:
        server.respond = lambda request: chat_events(request.body, thoughts=[" word"] * 494)
        folders = {1: Path(small), 10: Path(large)}
        inputs = [
            text_verbs(folder, scale, server.url)
            | (model_verbs(options.demo.resolve(), folder, scale) if options.demo else {})
            for scale, folder in folders.items()
        ]
        ten = every(1, islice(real_traces(), 10), folders[1] / "ten.jsonl")
        starts = {"--help": ["--help"], "score, ten traces": ["score", ten, "--tokenizer", TOKENIZER]}
        for name, arguments in filter(lambda start: wanted(start[0]), starts.items()):
            print(f"supertok {name}: {sorted(supertok(*arguments).wall for _ in range(3))[1]:.2f} s, the median of 3")
        print("\n| interface | small, s | 10x, s | growth | small, MB | 10x, MB | small, CPU s | 10x, CPU s |")
        print("|---" * 8 + "|")
        for verb in inputs[0]:
            if wanted(name := f"`supertok {verb}`"):
                show(name, *(supertok(verb.split()[0], *arguments[verb]) for arguments in inputs))
        warm_up = folders[1] / "real.jsonl"
        for name in filter(wanted, CALLS):
            show(name, *(time_call(name, warm_up, folder / "real.jsonl") for folder in folders.values()))


if __name__ == "__main__":
    main()
