"""Our transformers engine beside `model.generate`, in tokens per CPU second, on the same model and requests.

python benchmarks/generate_speed.py
"""

import time

import numpy as np
import torch
from transformers import AutoModelForCausalLM, Qwen2Config

from supertok_rl.sampling.request import Request
from supertok_rl.sampling.transformers_engine import TransformersEngine

TINY = {"hidden_size": 96, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 4}
SAMPLES = 8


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


if __name__ == "__main__":
    torch.manual_seed(0)
    tiny = AutoModelForCausalLM.from_config(Qwen2Config(vocab_size=160, num_key_value_heads=2, **TINY)).eval()
    compare("warm-up", tiny, 8, 8, [])
    compare("tiny random model, equal lengths", tiny, 256, 250, [])
    compare("tiny random model, mixed lengths", tiny, 256, 250, [1])
    smol = AutoModelForCausalLM.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct", dtype=torch.float32)
    compare("SmolLM2-135M", smol, 16, 32, [])
