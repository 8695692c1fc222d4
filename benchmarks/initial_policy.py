"""How far supertokens move SmolLM2-135M from itself, and what they save, beside the paper's recipe.

    OMP_NUM_THREADS=1 python benchmarks/initial_policy.py FOLDER [ARM...] [--dev] [--plot FILE] [--rates]

The arms learn from the model's own answers: 560 given ones to GSM8K at temperature 0.6, 500 more at 1, and 300 to
generated word problems at 0.6. `paper-250` has only the first. All are measured on other GSM8K problems: 64 for the
report, and 40 more for tuning. Distance and entropy are the gate's, on the base model's samples at temperature 1.
Savings are on the arm's own samples at 0.6. Finished steps are kept in FOLDER, so a rerun only prints.
`--rates` instead tries learning rates for each mode, by the loss on the last 10 of 30 traces, all new.
"""

import argparse
import json
import shutil
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from data import DATA
from generated_problems import word_problems
from matplotlib.figure import Figure

from supertok_rl import mine, read_problems, read_traces
from supertok_rl.pipeline.gate import estimate
from supertok_rl.policy.distance import Reference, measure_distance, read_reference
from supertok_rl.policy.examples import ExampleMaker
from supertok_rl.policy.extend import extend
from supertok_rl.policy.measures import count_steps
from supertok_rl.policy.model import load_model
from supertok_rl.policy.sft import sft
from supertok_rl.runs.atomic import write_json, write_jsonl
from supertok_rl.sampling.generate import generate
from supertok_rl.vocab.tokenizer import load_tokenizer

MODEL, OWN = "HuggingFaceTB/SmolLM2-135M-Instruct", DATA / "own"
SAMPLING = {"samples": 1, "max_tokens": 224}
UNTEMPERED = {"temperature": 1.0, "top_p": 1.0}
_CROSS_ENTROPY = {"objective": "cross_entropy", "mode": "lora", "rows_learning_rate": 0.02}
# Each arm: the verb, the arm that it starts from, and its settings. The paper's recipe gets our time in more epochs,
# and a rate at which its mean rows can catch up.
STEPS = {
    "our-table": ("mine", None, {"size": 350}),
    "our-rows": ("extend", "our-table", {}),
    "more-rows": ("extend", "our-table", {"max_cost": 1.8}),
    "most-rows": ("extend", "our-table", {"max_cost": 2.8}),
    "ours-short": ("sft", "most-rows", {"steps": 150}),
    "ours": ("sft", "more-rows", {"epochs": 1.5}),
    "paper-table": ("mine", None, {"rule": "paper", "size": 25}),
    "paper-rows": ("extend", "paper-table", {"init": "mean"}),
    "paper": ("sft", "paper-rows", _CROSS_ENTROPY | {"epochs": 2.3}),
    "paper-250-table": ("mine", None, {"rule": "paper"}),
    "paper-250-rows": ("extend", "paper-250-table", {"init": "mean"}),
    "paper-250": ("sft", "paper-250-rows", _CROSS_ENTROPY | {"epochs": 1.75}),
}
RATES = {"lora": (2e-4, 5e-4), "layers": (3e-5, 1e-4, 3e-4), "full": (1e-5, 3e-5)}
METHODS = {"ours": ("ours", "ours-short"), "the paper's recipe": ("paper", "paper-250")}


class Study:
    def __init__(self, folder, split):
        self.folder, self.split = folder, split
        learnt = {trace.prompt for trace in read_traces(OWN)}
        unseen = [one for one in read_problems(DATA / "problems" / "gsm8k.jsonl.gz") if one.prompt not in learnt]
        self.problems = unseen[:40] if split == "dev" else unseen[40:104]
        self.traces = self.gather_traces(unseen[104:604])

    def gather_traces(self, more_problems):
        traces, words = self.folder / "traces", self.folder / "word-problems.jsonl"
        if not (traces / "words.jsonl").exists():
            traces.mkdir(parents=True, exist_ok=True)
            for file in OWN.iterdir():
                shutil.copyfile(file, traces / file.name)
            generate(MODEL, more_problems, traces / "gsm8k.jsonl", {"generate": SAMPLING | UNTEMPERED}, overwrite=True)
            write_jsonl(words, word_problems("train"))
            generate(MODEL, read_problems(words), traces / "words.jsonl", {"generate": SAMPLING | {"max_tokens": 128}})
        return traces

    def kept(self, name, compute):
        file = self.folder / f"{name}.json"
        if not file.exists():
            write_json(file, compute())
        return json.loads(file.read_text())

    def build(self, arm):
        """Returns the CPU seconds of it and of all that it is made from."""
        (verb, start, settings), out = STEPS[arm], self.folder / arm
        before, traces = self.build(start) if start else 0, OWN if arm.startswith("paper-250") else self.traces

        def timed():
            began = time.process_time()
            if verb == "mine":
                mine(traces, MODEL, {"mining": settings}, out=out)
            elif verb == "extend":
                extend(traces, MODEL, self.folder / start, out, {"extend": settings})
            else:
                sft(traces, self.folder / start, out, {"sft": settings})
            return time.process_time() - began

        return before + self.kept(f"{arm}-seconds", timed)

    def loss_at(self, mode, rate):
        self.build("our-rows")
        with TemporaryDirectory() as scratch:
            settings = {"sft": {"mode": mode, "learning_rate": rate, "steps": 30}}
            out = sft(self.traces, self.folder / "our-rows", Path(scratch) / "out", settings)
            return json.loads((out / "sft.json").read_text())["losses"][-1]["loss"]

    def samples(self, name, model, **settings):
        file = self.folder / f"{name}-{self.split}.jsonl"
        if not file.exists():
            generate(model, self.problems, file, {"generate": SAMPLING | settings})
        return list(read_traces(file))

    def distance(self, model):
        tokenizer = load_tokenizer(model)
        examples = list(ExampleMaker(tokenizer).make_all(self.samples("base", MODEL, **UNTEMPERED)))

        def base():
            return _lists(read_reference(load_model(MODEL), tokenizer.base_size, examples))

        reference = Reference(*map(np.array, self.kept(f"base-{self.split}", base)))
        return _lists(measure_distance(load_model(str(model)), tokenizer.supertokens, examples, reference))

    def measures(self, arm):
        minutes, model = self.build(arm) / 60, self.folder / arm
        sums = self.kept(f"{arm}-{self.split}", lambda: self.distance(model))
        nats, tokens, entropy, step_entropy, base_entropy = map(np.array, sums)
        tokenizer = load_tokenizer(model)
        steps, base_steps, *_ = np.array([count_steps(trace, tokenizer) for trace in self.samples(arm, model)]).T
        print(f"{arm}: {len(tokenizer.supertokens)} supertokens, {minutes:.1f} CPU minutes")
        found = {
            "distance": estimate(np.divide, nats, tokens),
            "entropy": estimate(np.divide, entropy, base_entropy),
            "entropy of steps": estimate(np.divide, step_entropy, base_entropy),
            "savings": estimate(lambda ours, base: 1 - ours / base, steps, base_steps),
        }
        print("  " + ", ".join(f"{name} {one.value:.3f} ± {one.error:.3f}" for name, one in found.items()))
        return found | {"minutes": minutes}


def _lists(columns):
    return [column.tolist() for column in columns]


def plot(results, out):
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between([12, 100], 0, 0.06, color="#009E73", alpha=0.15, label="target")
    for colour, (method, arms) in zip(("#0072B2", "#D55E00"), METHODS.items(), strict=True):
        for index, arm in enumerate(arm for arm in arms if arm in results):
            savings, distance = results[arm]["savings"], results[arm]["distance"]
            point, label = (100 * savings.value, distance.value), None if index else method
            axes.errorbar(*point, distance.error, 100 * savings.error, "o", color=colour, label=label)
            axes.annotate(f"{results[arm]['minutes']:.0f} min", point, (0, 8), textcoords="offset points", ha="center")
    most = max(100 * found["savings"].value for found in results.values())
    axes.set(xlabel="steps saved at temperature 0.6, %", ylabel="nats a token from the base model")
    axes.set(xlim=(0, most + 5), ylim=(0, None), title="SmolLM2-135M on its own traces (± a standard error)")
    axes.legend()
    figure.savefig(out, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("arms", nargs="*", default=[arm for arms in METHODS.values() for arm in arms])
    parser.add_argument("--dev", action="store_true")
    parser.add_argument("--rates", action="store_true")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    study, results = Study(arguments.folder, "dev" if arguments.dev else "test"), {}
    if arguments.rates:
        for mode, rate in ((mode, rate) for mode, rates in RATES.items() for rate in rates):
            print(mode, rate, study.kept(f"rate-{mode}-{rate}", partial(study.loss_at, mode, rate)), flush=True)
        return
    for arm in arguments.arms:
        results[arm] = study.measures(arm)
    if arguments.plot:
        plot(results, arguments.plot)


if __name__ == "__main__":
    main()
