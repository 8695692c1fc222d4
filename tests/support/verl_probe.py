"""Loaded into verl's training worker through `external_lib`: records the gradient that reaches each response token."""

import json
import os

from supertok_rl.hosts.verl.cpu.engine import CpuEngine

_stock = CpuEngine.prepare_model_outputs


def _recording(self, output, output_args, micro_batch, **options):
    def record(gradient):
        columns = (micro_batch[key].unbind() for key in ("prompts", "responses", "rollout_log_probs"))
        with open(os.environ["GRADIENT_FILE"], "a") as file:  # noqa: PTH123
            for sizes, prompt, response, logprobs in zip(gradient.abs().sum(-1), *columns, strict=True):
                # The logits at one position predict the next token.
                own = sizes[len(prompt) - 1 : len(prompt) + len(response) - 1]
                row = {"ids": response.tolist(), "logprobs": logprobs.tolist(), "gradient": own.tolist()}
                file.write(json.dumps(row) + "\n")

    if output.logits.requires_grad:
        output.logits.register_hook(record)
    return _stock(self, output, output_args, micro_batch, **options)


CpuEngine.prepare_model_outputs = _recording
