"""Runs the command with vLLM's real engine on the CPU. The kernels for that are in tests/engine."""

import os
import sys
from pathlib import Path

from vllm_on_cpu import ENVIRONMENT


def on_vllm(**variables):
    """The environment of a child process. Its engines are forks, which spares each a second import of vLLM."""
    return os.environ | ENVIRONMENT | {"VLLM_WORKER_MULTIPROC_METHOD": "fork", "RAY_ADDRESS": "local"} | variables


def supertok_command(*arguments):
    return [sys.executable, "-m", "supertok_rl", *map(str, arguments)]


def tokens_computed(meter):
    """By the engines that had this file as their VLLM_ON_CPU_METER."""
    return sum(map(int, Path(meter).read_text().split()))


def build_rambler(folder, ends=False):
    """A random model whose thinking never repeats. It closes or ends once in 200 tokens if it `ends`, or never."""
    import torch
    from support.tiny import build_tiny_model
    from transformers import AutoModelForCausalLM, AutoTokenizer

    build_tiny_model(folder, opens_thinking=True, spare_rows=8, layers=1)
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        model.model.embed_tokens.weight[:, 0] = 1  # a feature that is always on, so that its column acts as a bias
        model.lm_head.weight[:, 0] = 0
        model.lm_head.weight[len(tokenizer) :, 0] = 1  # the spare rows would win, were they not banned
        if not ends:
            model.lm_head.weight[list(tokenizer.added_tokens_decoder), 0] = -20
    model.save_pretrained(folder)
    return Path(folder)
