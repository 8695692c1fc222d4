"""What early stopping costs on vLLM when its cache is too small: tokens computed, beside those of plain requests.

PYTHONPATH=tests python benchmarks/stopping_cost.py [generate|verl]...

It runs the real engine on the CPU (tests/engine). The models never loop, so stopping has nothing to save, and what is
left is its cost. One ends by itself at random. The other thinks until it is closed at the budget, which is the worst
case: every rollout needs a second request, for its answer.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from support.engine import build_rambler, on_vllm, supertok_command, tokens_computed
from support.verl_host import metrics_of, write_problems

from supertok_rl import read_traces

PROBLEMS, SAMPLES, BUDGET, PROMPT = 8, 4, 1024, 32
OVERSUBSCRIBED = 4


def generate(model, problems, out, stopping):
    options = ["--samples", SAMPLES, "--max-tokens", BUDGET, "--set", f"generate.max_prompt_tokens={PROMPT}"]
    options += ["--set", "generate.temperature=1", "--set", f"generate.early_stop={stopping}"]
    return ["generate", "--model", model, "--problems", problems, "--out", out.with_suffix(".jsonl"), *options]


def verl(model, problems, out, stopping):
    overrides = [
        *(f"data.train_batch_size={PROBLEMS}", f"actor_rollout_ref.actor.ppo_mini_batch_size={PROBLEMS}"),
        *(f"data.max_prompt_length={PROMPT}", f"data.max_response_length={BUDGET}", "trainer.total_training_steps=1"),
        *(f"actor_rollout_ref.rollout.n={SAMPLES}", f"actor_rollout_ref.rollout.max_model_len={PROMPT + BUDGET}"),
        "actor_rollout_ref.actor.ppo_max_token_len_per_gpu=4096",
    ]
    if not stopping:
        overrides += [
            "actor_rollout_ref.rollout.agent.default_agent_loop=single_turn_agent",
            "supertok.stopping.mode=none",
        ]
    return ["train", "grpo", "--model", model, "--problems", problems, "--out", out, *overrides]


def sampled_and_stopped(out):
    if out.is_dir():
        step = metrics_of(out)[1]
        return round(step["response_length/mean"] * PROBLEMS * SAMPLES), step["supertok/stopped"]
    traces = list(read_traces(out.with_suffix(".jsonl")))
    return sum(len(trace.token_ids) for trace in traces), sum(bool(trace.stopped) for trace in traces) / len(traces)


def main(hosts):
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        problems = write_problems(folder / "problems.jsonl", PROBLEMS)
        # Each with the usual length of its responses, of which the cache holds a quarter.
        models = {"always closed": (build_rambler(folder / "endless"), BUDGET)}
        models["ends at random"] = (build_rambler(folder / "ending", ends=True), BUDGET // 2)
        for host in hosts:
            for name, (model, usual_length) in models.items():
                cache, per_token = PROBLEMS * SAMPLES * (PROMPT + usual_length) // OVERSUBSCRIBED, []
                for stopping in (False, True):
                    out = folder / f"{host}-{model.name}-{stopping}"
                    meter, started = out.with_suffix(".meter"), time.monotonic()
                    environment = on_vllm(VLLM_ON_CPU_CACHE_TOKENS=str(cache), VLLM_ON_CPU_METER=str(meter))
                    command = supertok_command(
                        *{"generate": generate, "verl": verl}[host](model, problems, out, stopping)
                    )
                    subprocess.run(command, env=environment, check=True, capture_output=True)
                    (sampled, stopped), computed = sampled_and_stopped(out), tokens_computed(meter)
                    per_token.append(computed / sampled)
                    print(
                        f"{host}, {name}, cache of {cache:,}, {'stopping' if stopping else 'plain'}: {sampled:,} kept, "
                        f"{stopped:.0%} stopped, {computed:,} computed, {time.monotonic() - started:.0f} s",
                        flush=True,
                    )
                print(f"  computed for each token kept, stopping / plain: {per_token[1] / per_token[0]:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["generate", "verl"])
