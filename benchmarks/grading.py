"""The grader beside plain math-verify: false accepts and false rejects, on generated answers and on real traces."""

import argparse
import logging
import time
from collections import Counter, defaultdict

from data import DATA
from math_verify import parse, verify
from respellings import variants

from supertok_rl import read_traces
from supertok_rl.grading.grader import Grader
from supertok_rl.traces.problems import read_problems
from supertok_rl.traces.thinking import answer_text, split_thinking

# The other sets have a rubric, tests, or a list of parts where a gold answer would be.
REAL = (
    *(f"traces/{name}" for name in ("qwq-32b-math", "r1-math", "r1-llama-8b-math-groups", "r1-qwen-1.5b-math")),
    *(f"traces/{name}" for name in ("sky-t1-aime", "gemma-4-mmlu-pro-groups", "qwen3.6-chinese-math")),
    *("traces/qwen3-logic", "traces/gpt-oss-logic", "probes/qwen3-8b", "probes/r1-qwen-7b"),
)
GRADER = Grader()


def ours(response, gold):
    return bool(GRADER(response, gold).correct)


def theirs(response, gold):
    """As its README has it, on the text after the thinking."""
    return verify(parse(f"${gold}$"), parse(answer_text(response, split_thinking(response))))


def generated(split):
    """The rules were written with the even problem ids in view, and are reported on the odd ones."""
    golds = defaultdict(set)
    for path in sorted((DATA / "problems").iterdir()):
        for problem in read_problems(path):
            golds[("tune", "report")[int(problem.problem_id, 16) % 2]].add(problem.ground_truth)
    for gold in sorted(golds["tune"] if split == "tune" else golds["report"] - golds["tune"]):
        yield from variants(gold)


def real():
    for name in REAL:
        for trace in read_traces(DATA / f"{name}.jsonl.gz"):
            is_finished = not (trace.truncated or split_thinking(trace.response).unfinished)
            if is_finished and trace.correct is not None and trace.ground_truth is not None:
                yield name.partition("/")[2], trace.ground_truth, trace.response, trace.correct


def measure(rows, show):
    counts, seconds = defaultdict(Counter), Counter()
    for kind, gold, response, right in rows:
        grades = {}
        for grade in (ours, theirs):
            started = time.process_time()
            grades[grade.__name__] = grade(response, gold)
            seconds[grade.__name__] += time.process_time() - started
        for group in (kind, "all"):
            counts[group][right] += 1
            counts[group].update((name, right) for name, given in grades.items() if given != right)
        if show and grades["ours"] != right:
            print(f"{kind}: labelled {right}, {grades}, gold {gold!r}, response ends {response[-show:]!r}")

    print("| | wrong | accepted, ours | math-verify | right | rejected, ours | math-verify |\n" + "|---" * 7 + "|")
    for kind in sorted(counts, key=lambda kind: (kind == "all", kind)):
        cells = [counts[kind][key] for right in (False, True) for key in (right, ("ours", right), ("theirs", right))]
        print(f"| {kind} | " + " | ".join(f"{cell:,}" for cell in cells) + " |")
    print(f"\nCPU seconds: ours {seconds['ours']:.1f}, math-verify {seconds['theirs']:.1f}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=["report", "real"], help="tune, report or real")
    parser.add_argument("--show", type=int, default=0, help="print this many characters where we differ from a label")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    for name in arguments.sets:
        measure(real() if name == "real" else generated(name), arguments.show)
