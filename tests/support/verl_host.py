"""A tiny policy worth training, and verl's real reward worker, for the tests of the verl adapter."""

import asyncio
import json
import random
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from support.tiny import EOS, build_tiny_model

PHRASES = (" Let me check that again", ", the final answer is", "Wait, that is not right")
LOOP = "Wait, that is not right. Let me check that again. "
# Short enough for a window of words, so that the scripted loops fire the detector.
QUICK_DETECTOR = ("supertok.stopping.window=24", "supertok.stopping.threshold=0.5", "supertok.stopping.chunk_tokens=24")


def build_policy(folder, extended=True, steps=120):
    """Taught to answer 42 or 35 whatever is asked, after thinking that may loop, and may use supertokens."""
    import torch
    from transformers import AutoModelForCausalLM

    from supertok_rl.policy.decode_only import write_tokenizer
    from supertok_rl.vocab.api import Supertokens
    from supertok_rl.vocab.tokenizer import load_tokenizer

    base = build_tiny_model(Path(folder).with_name(f"{Path(folder).name}-base"), opens_thinking=True, spare_rows=8)
    tokenizer, rng = load_tokenizer(base), random.Random(0)
    table = Supertokens.from_phrases(PHRASES, tokenizer) if extended else None
    model = AutoModelForCausalLM.from_pretrained(base)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)

    def example():
        thinking = tokenizer.encode("First, add the numbers. " + LOOP * rng.choice([0, 1, 2, 7]) + "Yes, that works.\n")
        answer = tokenizer.encode(f"</think>\n\n\\boxed{{{rng.choice([42, 42, 35])}}}{EOS}")
        prompt = tokenizer.chat_prompt_ids([{"role": "user", "content": question(rng.randrange(20))}])
        return torch.tensor([*prompt, *(table.merge(thinking) if table else thinking), *answer])

    for _ in range(steps):
        labels = torch.nn.utils.rnn.pad_sequence([example() for _ in range(8)], True, -100)
        model(input_ids=labels.clamp(min=0), labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    write_tokenizer(Path(folder), str(base), tokenizer, table)
    return Path(folder)


def question(number):
    return f"What is {number} + {42 - number}?"


def write_problems(path, count=20):
    rows = [{"question": question(number), "answer": "42"} for number in range(count)]
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return Path(path)


def reward_input(prompt_ids, response_ids, ground_truth, data_source="problems", **extra_fields):
    """One rollout, as verl's agent loop hands it to a reward worker."""
    import torch
    from tensordict import TensorDict
    from verl import DataProto

    prompt, response = torch.as_tensor(prompt_ids)[None], torch.as_tensor(response_ids, dtype=torch.int64)[None]
    mask = torch.ones(1, prompt.shape[1] + response.shape[1], dtype=torch.int64)
    columns = {
        "data_source": data_source,
        "reward_model": {"ground_truth": ground_truth},
        "extra_info": {"index": 0},
        "tool_extra_fields": extra_fields,
        "prompt_len": prompt.shape[1],
        "response_len": response.shape[1],
    }
    return DataProto(
        batch=TensorDict({"prompts": prompt, "responses": response, "attention_mask": mask}, batch_size=1),
        non_tensor_batch={name: np.array([value]) for name, value in columns.items()},
    )


def compose(model, overrides=(), recipe="reward_only", **options):
    from supertok_rl.hosts.verl.recipe import load_recipe, set_inputs

    config = load_recipe(recipe, overrides, **options)
    set_inputs(config, model)
    return config


def score_inputs(config, inputs):
    """What verl's reward worker returns for each `reward_input`."""
    from verl.experimental.reward_loop.reward_loop import RewardLoopWorker

    import supertok_rl.hosts.verl.plugin  # noqa: F401

    async def score():
        worker = RewardLoopWorker(config)
        return await asyncio.gather(*map(worker.compute_score, inputs))

    return asyncio.run(score())


def score_rows(model, rows, overrides=()):
    """The score's fields for each (prompt ids, response ids, ground truth)."""
    results = score_inputs(compose(model, overrides), [reward_input(*row) for row in rows])
    return [result["reward_extra_info"] for result in results]


def small(steps):
    """Overrides that shrink any recipe to a few seconds."""
    return [
        "data.train_batch_size=4",
        "data.max_response_length=96",
        "actor_rollout_ref.actor.ppo_mini_batch_size=4",
        "actor_rollout_ref.actor.optim.lr=1e-3",
        "actor_rollout_ref.rollout.n=6",
        f"trainer.total_training_steps={steps}",
        "supertok.train.device=cpu",
        *QUICK_DETECTOR,
    ]


def metrics_of(out):
    file = Path(out) / "metrics.jsonl"
    rows = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    return {row["step"]: row["data"] for row in rows}


def queue_batch(rows, partition="train"):
    """Put rollouts into verl's TransferQueue. Each row has a key, prompt and response ids, a mask and extra_fields."""
    import torch
    import transfer_queue as tq
    from verl.utils.tensordict_utils import get_tensordict

    def jagged(values, dtype):
        return torch.nested.as_nested_tensor([torch.as_tensor(one, dtype=dtype) for one in values], layout=torch.jagged)

    def on_last_token(row):
        scores = torch.zeros(len(row["response"]))
        scores[-1] = row["extra_fields"]["reward_extra_info"]["score"]
        return scores

    fields = {
        "uid": [row["key"].partition("_")[0] for row in rows],
        "num_turns": [row.get("turns", 2) for row in rows],
        "extra_fields": [row["extra_fields"] for row in rows],
        "prompts": jagged([row["prompt"] for row in rows], torch.int64),
        "responses": jagged([row["response"] for row in rows], torch.int64),
        "response_mask": jagged([row["mask"] for row in rows], torch.int64),
        "rm_scores": jagged(map(on_last_token, rows), torch.float32),
    }
    for name in rows[0].keys() & {"data_source", "reward_model", "extra_info"}:
        fields[name] = [row[name] for row in rows]
    for name in rows[0].keys() & {"old_log_probs", "ref_log_prob"}:
        fields[name] = jagged([row[name] for row in rows], torch.float32)
    keys, tags = [row["key"] for row in rows], [{"is_padding": row["key"].startswith("pad")} for row in rows]
    tq.kv_batch_put(keys=keys, partition_id=partition, fields=get_tensordict(fields), tags=tags)
    return tq.KVBatchMeta(keys=keys, tags=tags, partition_id=partition)


@contextmanager
def transfer_queue(config):
    import transfer_queue as tq

    from supertok_rl.runs.local_ray import local_ray

    with local_ray(num_cpus=2):
        tq.init(config.transfer_queue)
        try:
            yield
        finally:
            tq.close()
