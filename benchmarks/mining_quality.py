"""Tokens removed and bits hidden on held-out problems, beside the paper's rule on the same split.

python benchmarks/mining_quality.py [surprisal] [files] [sample]
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from data import DATA

from supertok_rl import read_traces
from supertok_rl.config import load_config
from supertok_rl.mining.api import mine_and_summarize
from supertok_rl.traces.split import is_held_out

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
QWEN3 = DATA / "tokenizers" / "qwen3"
PRESETS = Path(__file__).resolve().parents[1] / "mining" / "presets"
SEEDS = range(10)


def recount(table, traces) -> tuple[float, float]:
    """Share removed and bits per removed token, from the stored log-probabilities and not from the summary."""
    tokens = removed = hidden = 0
    for trace in traces:
        bits = np.array(trace.logprobs) / -np.log(2)
        starts, _ = table.parse(trace.token_ids)
        tokens, removed = tokens + len(bits), removed + len(bits) - len(starts)
        hidden += bits.sum() - bits[starts].sum()
    return removed / tokens, hidden / removed


def surprisal() -> None:
    traces = list(read_traces(DATA / "logprobs"))
    cases = {
        "paper": ["mining.rule=paper"],
        "default": [],
        "`--size 250`": ["mining.size=250"],
        "`digits: true`": ["mining.digits=true"],
        "default, corpus statistics": ["mining.surprisal=corpus"],
        "default, a third of the logprobs": ["mining.surprisal=logprobs"],
        "max.yaml": ["mining.bits_budget=null", "mining.max_ids=16", "mining.digits=true"],
    }
    print("| table | K | removed | bits | removed / paper's | bits / paper's | the two ratios over 10 seeds |")
    baseline = None
    for name, overrides in cases.items():
        given = traces
        if "third" in name:
            given = [replace(trace, logprobs=None) if row % 3 else trace for row, trace in enumerate(traces)]
        rows = []
        for seed in SEEDS:
            config = load_config(overrides=[*overrides, f"seed={seed}"])
            table, _ = mine_and_summarize(given, SMOLLM2, config)
            held_out = [trace for trace in traces if is_held_out(trace.split_key, config.mining.held_out, seed)]
            rows.append((len(table), *recount(table, held_out)))
        results = np.array(rows)
        baseline = results if baseline is None else baseline
        ratios = results[:, 1:] / baseline[:, 1:]
        spread = "; ".join(f"{each.mean():.2f} ({each.min():.2f} to {each.max():.2f})" for each in ratios.T)
        size, removed, bits = rows[0]
        print(
            f"| {name} | {size:,} | {removed:.1%} | {bits:.2f} | {ratios[0, 0]:.2f} | {ratios[0, 1]:.2f} | {spread} |"
        )


def files() -> None:
    print("| file | tokens | held-out problems | paper, K=250 | default | max.yaml | max / paper | paper, uncapped K |")
    for file in sorted((DATA / "traces").iterdir()):
        traces = list(read_traces(file))
        default, most = (
            mine_and_summarize(traces, QWEN3, load_config([PRESETS / preset]))[1]
            for preset in ("default.yaml", "max.yaml")
        )
        data, savings = most["data"], most["held_out"]["savings"]
        paper, ours = savings["paper"]["removed"], [default["held_out"]["savings"]["entropy"], savings["entropy"]]
        cells = [
            file.name.removesuffix(".jsonl.gz"),
            f"{(data['mined']['tokens'] + data['held_out']['tokens']) / 1e6:.1f}M",
            data["held_out"]["problems"],
            f"{paper:.1%}",
            *(f"{each['removed']:.1%} (K={each['size']:,})" for each in ours),
            f"{ours[1]['removed'] / paper:.1f}",
            f"{most['held_out']['curves']['paper'][-1]['removed']:.1%}",
        ]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def sample() -> None:
    """What choosing on a sample costs, on all the files together. With no budget, since that moves with the sample."""
    for name, overrides in {"the default sample": [], "every token": ["mining.sample_tokens=100000000"]}.items():
        _, summary = mine_and_summarize(
            DATA / "traces", QWEN3, load_config(overrides=["mining.size=1000", "mining.bits_budget=null", *overrides])
        )
        print(name, f"{summary['data']['selected_on_tokens']:,}", summary["held_out"]["savings"]["entropy"])


if __name__ == "__main__":
    for part in (surprisal, files, sample):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
