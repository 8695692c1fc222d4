"""Small traces, phrases and checks for the tests of `extend`, `sft` and the gate."""

import random
import re

import torch
from safetensors.torch import load_file
from support.tiny import CORPUS
from transformers import AutoModelForCausalLM

from supertok_rl.traces.record import Trace

PHRASES = (" Let me check", " Let me", " the problem", " is 4", "Wait,", ", so", " I made a mistake")
ANSWER = "\n\nTherefore, the final answer is \\boxed{42}."
MODES = ("rows", "lora", "layers", "full")
QUICK = {"steps": 4, "batch_size": 2, "first_layers": 1, "last_layers": 1, "learning_rate": 1e-3, "held_out": 0}


def make_traces(count=120, seed=0):
    draw = random.Random(seed)
    return [
        Trace(
            "<think>\n" + "".join(draw.choices(CORPUS[:4], k=draw.randint(1, 3))) + "</think>" + ANSWER,
            prompt=f"What is {number}?",
            problem_id=f"p{number}",
        )
        for number in range(count)
    ]


def weights(folder):
    return load_file(folder / "model.safetensors")


@torch.no_grad()
def logits(model, ids):
    model = model if isinstance(model, torch.nn.Module) else AutoModelForCausalLM.from_pretrained(model)
    return model(torch.tensor([ids])).logits[0].float()


def assert_only_intended_moved(before, after, mode, first_id=None, distilled=()):
    """For a three-layer model under QUICK. `first_id` is None for a control. `distilled` is a table."""
    old, new = weights(before), weights(after)
    assert old.keys() == new.keys()
    for name in old:
        moved = old[name].to(new[name].dtype) != new[name]
        if mode == "full":
            assert moved.any(), name
        elif "embed_tokens" in name or "lm_head" in name:
            rows = [] if first_id is None else list(range(first_id, first_id + len(PHRASES)))
            old_rows = sorted({entry.ids[0] for entry in distilled}) if "lm_head" in name and mode != "rows" else []
            assert moved.any(1).nonzero()[:, 0].tolist() == old_rows + rows, name
        else:
            pattern = {"rows": "^$", "lora": r"_proj\.weight", "layers": r"layers\.[02]\."}[mode]
            assert bool(moved.any()) == bool(re.search(pattern, name)), name
