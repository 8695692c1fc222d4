"""Times one Python call or host adapter on a traces file, for interfaces.py. Prints its seconds, set-up apart."""

import asyncio
import os
import sys
import time
from argparse import Namespace
from functools import cached_property
from types import SimpleNamespace

from data import DATA

import supertok_rl

TOKENIZER = str(DATA / "tokenizers" / "qwen3")
GROUP_SIZE = 8
GOLD = "B"  # every rollout is graded, and a choice needs no algebra, whose time is math-verify's


class Inputs:
    def __init__(self, path):
        self.path, self.traces = path, list(supertok_rl.read_traces(path))
        self.reward = supertok_rl.Reward(TOKENIZER)
        self.golds = [GOLD] * len(self.traces)

    @cached_property
    def ids(self):
        return [self.reward.tokenizer.encode(trace.response) for trace in self.traces]


def read_traces(given):
    return lambda: sum(1 for _ in supertok_rl.read_traces(given.path))


def annotate(given):
    return lambda: sum(len(supertok_rl.annotate(trace).moves) for trace in given.traces)


def reward(given):
    ids, groups = given.ids, range(0, len(given.traces), GROUP_SIZE)

    def call():
        scores = given.reward.score_many(ids, given.golds)
        return [given.reward.advantages(scores[first : first + GROUP_SIZE]) for first in groups]

    return call


def detector(given):
    ids, watcher = given.ids, supertok_rl.Detector(TOKENIZER)
    return lambda: [watcher.stream().push(one) for one in ids]


def mine(given):
    return lambda: supertok_rl.mine(given.traces, TOKENIZER, size=250)


def supertokens(given):
    ids, table = given.ids, supertok_rl.mine(given.traces[:200], TOKENIZER, size=250)
    return lambda: sum(len(table.expand(table.merge(one))) for one in ids)


def trl(given):
    from supertok_rl.hosts.trl import ScoreReward

    hook = ScoreReward(TOKENIZER)
    columns = {"completion_ids": given.ids, "prompts": [trace.prompt for trace in given.traces], "answer": given.golds}
    return lambda: hook(log_metric=lambda name, value: None, **columns)


def slime(given):
    from supertok_rl.hosts import slime as hooks

    args = Namespace(hf_checkpoint=TOKENIZER, custom_reward_post_process_path="ours")
    plain = {"status": SimpleNamespace(value="completed"), "loss_mask": None, "metadata": {}, "label": GOLD}
    samples = [
        SimpleNamespace(group_index=row // GROUP_SIZE, tokens=ids, response_length=len(ids), **plain)
        for row, ids in enumerate(given.ids)
    ]

    async def score(sample):
        sample.reward = await hooks.reward(args, sample)

    async def step():
        await asyncio.gather(*map(score, samples))
        hooks.group_advantages(args, samples)

    return lambda: asyncio.run(step())


def openrlhf(given):
    from supertok_rl.hosts.openrlhf import RewardFunc

    os.environ["SUPERTOK_TOKENIZER"] = TOKENIZER
    hook = RewardFunc()
    return lambda: [hook([trace.prompt + trace.response], [trace.prompt], [GOLD]) for trace in given.traces]


def verl(given):
    from verl_adapter import compose, score

    config = compose(TOKENIZER, ["supertok.train.device=cpu"], "grpo")
    ids, prompt = given.ids, given.reward.tokenizer.encode("<|im_start|>assistant\n")
    return lambda: asyncio.run(score(config, prompt, ids, GOLD))


CALLS = {
    "`read_traces`": read_traces,
    "`annotate`": annotate,
    "`Reward` and `advantages`": reward,
    "`Detector`": detector,
    "`mine`": mine,
    "`Supertokens` merge and expand": supertokens,
    "verl's reward worker": verl,
    "TRL": trl,
    "slime": slime,
    "OpenRLHF, from text": openrlhf,
}

if __name__ == "__main__":
    name, warm_up, path = sys.argv[1:]
    CALLS[name](Inputs(warm_up))()
    call, started = CALLS[name](Inputs(path)), time.perf_counter()
    call()
    print(f"seconds={time.perf_counter() - started}")
