"""What supertokens cost SmolLM2-135M on QwQ traces, before and after SFT, beside the paper's recipe.

    python benchmarks/initial_policy.py FOLDER [ARM...]

Finished steps are kept in FOLDER, so a rerun only prints. The sampled text is in FOLDER/ARM-samples.json.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
from data import DATA

from supertok_rl import Reward
from supertok_rl.config import load_config
from supertok_rl.mining.api import mine
from supertok_rl.pipeline.gate import estimate
from supertok_rl.policy.examples import ANSWER, ExampleMaker, messages_of, sample_traces
from supertok_rl.policy.extend import extend
from supertok_rl.policy.measures import Fit, count_steps, measure_fit
from supertok_rl.policy.model import load_model
from supertok_rl.policy.sft import sft
from supertok_rl.runs.atomic import write_json
from supertok_rl.sampling.request import Request
from supertok_rl.sampling.transformers_engine import TransformersEngine
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Trace
from supertok_rl.traces.split import is_held_out
from supertok_rl.vocab.tokenizer import load_tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TRACES = DATA / "traces" / "qwq-32b-math.jsonl.gz"
LOGPROBS = DATA / "logprobs"  # some of the same traces, with the model's surprisal
SFT = ["sft.mode=lora", "sft.learning_rate=2e-3", "sft.max_length=1400"]
PROBLEMS, WINDOW = 49, 512
THINKING_TOKENS, ANSWER_TOKENS = 256, 64
LOOPING = 0.1  # share of a sample's words that it has said twice before
# Mean rows take no time to make, so their SFT gets that time in more traces, and a rate at which they can catch up.
MORE = {"paper-sft": ["sft.max_length=1650", "sft.rows_learning_rate=0.03"]}

# Each arm: what it is made from, and how.
TABLES = {"entropy": {}, "digits": {"digits": True}, "paper": {"rule": "paper"}}
EXTENSIONS = {
    "distilled": ("entropy", "distill"),
    "mean": ("entropy", "mean"),
    "digits": ("digits", "distill"),
    "paper": ("paper", "mean"),
}
SFTS = {"distilled-sft": "distilled", "control": "base", "paper-sft": "paper"}
ARMS = ("base", *EXTENSIONS, *SFTS)

folder = Path(sys.argv[1])
held_out = sample_traces((trace for trace in read_traces(TRACES) if is_held_out(trace.split_key, 0.1)), PROBLEMS, 0)
examples = list(ExampleMaker(load_tokenizer(MODEL)).make_all(held_out))


def kept(name, compute):
    file = folder / f"{name}.json"
    if not file.exists():
        write_json(file, compute())
    return json.loads(file.read_text())


def cpu_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def model_of(arm):
    out = folder / arm
    if arm in EXTENSIONS:
        table, init = EXTENSIONS[arm]
        if not (vocab := folder / f"vocab-{table}").exists():
            mine(LOGPROBS, MODEL, {"mining": TABLES[table]}, size=250, out=vocab)
        kept(f"{arm}-seconds", lambda: cpu_seconds(extend, TRACES, MODEL, vocab, out, {"extend": {"init": init}}))
    elif arm in SFTS:
        config = load_config(overrides=[*SFT, *MORE.get(arm, []), f"sft.control={arm == 'control'}"])
        start = model_of(SFTS[arm])
        kept(f"{arm}-seconds", lambda: cpu_seconds(sft, TRACES, start, out, config))
    return MODEL if arm == "base" else str(out)


def fit_of(arm):
    def measure():
        name = model_of(arm)
        fit = measure_fit(load_model(name), load_tokenizer(name), [example.abridged(WINDOW) for example in examples])
        return [column.tolist() for column in fit]

    return Fit(*map(np.array, kept(f"{arm}-fit", measure)))


def sample(arm):
    """Thinking from the prompt; and, as so small a model seldom ends its thinking, answers after QwQ's."""
    tokenizer = load_tokenizer(model_of(arm))
    engine = TransformersEngine(load_model(model_of(arm)), len(tokenizer), tokenizer.eos_ids)
    prompts = [tokenizer.chat_prompt_ids(messages_of(trace)) for trace in held_out]
    closed = [example.abridged(WINDOW // 2).merged(tokenizer.supertokens) for example in examples]
    requests = [Request(prompt, THINKING_TOKENS, 0.6, 0.95) for prompt in prompts]
    answers = [Request(e.ids[e.roles != ANSWER].tolist(), ANSWER_TOKENS, 0.6, 0.95) for e in closed]
    reward, rows = Reward(tokenizer), []
    for trace, thinking, answer in zip(held_out, engine.generate(requests), engine.generate(answers), strict=True):
        ids = list(map(int, thinking.ids))
        steps, base_steps, *_ = count_steps(Trace(tokenizer.decode(ids), trace.prompt, token_ids=ids), tokenizer)
        counts = [steps, base_steps, sum(int(i) >= tokenizer.base_size for i in answer.ids), len(answer.ids)]
        texts = {"thinking": tokenizer.decode(ids), "answer": tokenizer.decode(answer.ids)}
        rows.append({"counts": counts, "loops": reward(ids, correct=True).repeat_share > LOOPING, **texts})
    return rows


def shown(statistic, *columns, form=".1%"):
    found = estimate(statistic, *columns)
    return "-" if found is None else f"{found.value:{form}} ± {found.error or 0:{form}}"


for arm in sys.argv[2:] or ARMS:
    fit, reference = fit_of(arm), fit_of("control" if arm in SFTS else "base")
    row = {
        "bits per byte": f"{fit.bits.sum() / fit.bytes.sum():.3f}",
        "excess": shown(lambda ours, theirs: ours / theirs - 1, fit.bits, reference.bits),
        "in thinking": shown(lambda ours, theirs: ours / theirs - 1, fit.thinking_bits, reference.thinking_bits),
        "parse saves": shown(lambda ours, theirs: 1 - ours / theirs, fit.thinking_steps, reference.thinking_steps),
        "predicted/true": shown(np.divide, fit.predicted, fit.used, form=".2f"),
        "probability in answers": shown(np.divide, fit.leaked, fit.answer_steps),
    }
    if arm in SFTS:
        rows = kept(f"{arm}-samples", lambda arm=arm: sample(arm))
        steps, base_steps, leaked, answer_steps = np.array([row["counts"] for row in rows]).T
        row["sampled savings"] = shown(lambda ours, base: 1 - ours / base, steps, base_steps)
        loops = np.array([row["loops"] for row in rows])
        row["samples that loop"] = int(loops.sum())
        row["savings in the rest"] = shown(lambda ours, base: 1 - ours / base, steps[~loops], base_steps[~loops])
        row["in sampled answers"] = shown(np.divide, leaked, answer_steps)
    if arm != "base":
        row["CPU seconds"] = round(json.loads((folder / f"{arm}-seconds.json").read_text()))
    print(arm, json.dumps(row, ensure_ascii=False), flush=True)
