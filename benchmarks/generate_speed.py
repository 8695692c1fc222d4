"""The speed and memory of `generate`.

PYTHONPATH=tests python benchmarks/generate_speed.py [engine|memory]...

engine    our transformers engine beside `model.generate`, in tokens per CPU second, on the same model and requests
memory    the first CPU minute of 640 GSM8K responses from SmolLM2-135M: its progress lines, and its peak memory
"""

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from data import DATA
from support.engine import supertok_command
from transformers import AutoModelForCausalLM, Qwen2Config

from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.sampling.request import Request
from supertok_rl.sampling.transformers_engine import TransformersEngine
from supertok_rl.traces.problems import read_problems

TINY = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
SAMPLES, SMOL = 8, "HuggingFaceTB/SmolLM2-135M-Instruct"


def compare(label, model, rows, max_tokens, eos_ids):
    prompts = np.repeat(np.random.default_rng(0).integers(10, 150, (rows // SAMPLES, 24)), SAMPLES, axis=0)
    engine = TransformersEngine(model, model.config.vocab_size, eos_ids)

    def ours():
        return sum(len(chunk.ids) for chunk in engine.generate([Request(p, max_tokens, 0.6, 0.95) for p in prompts]))

    def theirs():
        sampling = {"do_sample": True, "temperature": 0.6, "top_p": 0.95, "top_k": 0, "max_new_tokens": max_tokens}
        ids = torch.from_numpy(prompts)
        output = model.generate(ids, attention_mask=ids > 0, eos_token_id=eos_ids or None, pad_token_id=0, **sampling)
        ended = np.isin(output[:, prompts.shape[1] :], eos_ids)
        return np.where(ended.any(1), ended.argmax(1) + 1, ended.shape[1]).sum()

    rates = []
    for sample in (ours, theirs):
        started = time.process_time()
        rates.append(sample() / (time.process_time() - started))
    print(f"{label}, {rows} x {max_tokens}: ours {rates[0]:,.0f}, theirs {rates[1]:,.0f} ({rates[0] / rates[1]:.1f}x)")


def engine(_folder):
    torch.manual_seed(0)
    tiny = AutoModelForCausalLM.from_config(Qwen2Config(vocab_size=160, num_key_value_heads=2, **TINY)).eval()
    compare("warm-up", tiny, 8, 8, [])
    compare("tiny random model, equal lengths", tiny, 256, 250, [])
    compare("tiny random model, mixed lengths", tiny, 256, 250, [1])
    smol = AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    compare("SmolLM2-135M", smol, 16, 32, [])


def watched(command, cpu_seconds):
    """The command's CPU time and peak memory in MB. It is ended once it has used `cpu_seconds`."""
    process, cpu, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0, 0
    with suppress(psutil.NoSuchProcess):
        while process.poll() is None and (cpu := sum(process.cpu_times()[:2])) < cpu_seconds:
            status = Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2]
            peak = max(peak, int(status.split()[0]) / 1024 if status else 0)
            time.sleep(0.05)
        process.kill()
    assert process.wait() == 0 or cpu >= cpu_seconds
    return cpu, peak


def memory(folder):
    [gsm8k] = (DATA / "problems").glob("gsm8k*")
    problems = read_problems(gsm8k)[:160]
    write_jsonl(folder / "p.jsonl", ({"question": each.prompt, "answer": each.ground_truth} for each in problems))
    options = ["--model", SMOL, "--problems", folder / "p.jsonl", "--out", folder / "out.jsonl", "--max-tokens", 512]
    command = supertok_command("generate", *options, "--set", "generate.engine=transformers")
    print(f"peak: {watched(command, cpu_seconds=60)[1]:,.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (engine, memory)}
    with TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
