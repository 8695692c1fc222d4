"""CPU time of the TRL, slime and OpenRLHF adapters on real rollouts, grading included, beside `Reward` alone."""

import asyncio
import os
import time
from argparse import Namespace
from itertools import cycle, islice
from types import SimpleNamespace

from data import DATA

from supertok_rl import Reward, read_traces
from supertok_rl.hosts import openrlhf, slime, trl

TOKENIZER = str(DATA / "tokenizers" / "qwen3")
GROUP_SIZE = 8


def adapters(reward):
    os.environ["SUPERTOK_TOKENIZER"] = TOKENIZER
    for_trl, for_openrlhf = trl.ScoreReward(TOKENIZER), openrlhf.RewardFunc()
    args = Namespace(hf_checkpoint=TOKENIZER, custom_reward_post_process_path="ours")

    def alone(rows):
        reward.score_many([ids for _, ids in rows], [trace.ground_truth for trace, _ in rows])

    def through_trl(rows):
        columns = {"prompts": [trace.prompt for trace, _ in rows], "answer": [trace.ground_truth for trace, _ in rows]}
        for_trl(completion_ids=[ids for _, ids in rows], log_metric=lambda name, value: None, **columns)

    async def through_slime(rows):
        plain = {"status": SimpleNamespace(value="completed"), "loss_mask": None, "metadata": {}}
        samples = [
            SimpleNamespace(
                group_index=at // GROUP_SIZE, tokens=ids, response_length=len(ids), label=trace.ground_truth, **plain
            )
            for at, (trace, ids) in enumerate(rows)
        ]
        for sample, score in zip(
            samples, await asyncio.gather(*(slime.reward(args, one) for one in samples)), strict=True
        ):
            sample.reward = score
        slime.group_advantages(args, samples)

    def through_openrlhf(rows):
        for trace, _ in rows:
            for_openrlhf([trace.prompt + trace.response], [trace.prompt], [trace.ground_truth])

    return {
        "Reward.score_many": alone,
        "TRL": through_trl,
        "slime": lambda rows: asyncio.run(through_slime(rows)),
        "OpenRLHF (text)": through_openrlhf,
    }


def main():
    reward = Reward(TOKENIZER)
    traces = islice(read_traces(DATA / "traces" / "r1-math.jsonl.gz"), 0, None, 4)
    rollouts = [(trace, reward.tokenizer.encode(trace.response)) for trace in traces]
    print("| Adapter | Rollouts | Tokens | CPU s |\n|---|---|---|---|")
    for name, run in adapters(reward).items():
        run(rollouts)  # starts the grader's workers
        for copies in (1, 10):
            rows = list(islice(cycle(rollouts), copies * len(rollouts)))
            started = time.process_time()
            run(rows)
            seconds = time.process_time() - started
            print(f"| {name} | {len(rows):,} | {sum(len(ids) for _, ids in rows):,} | {seconds:.3f} |")


if __name__ == "__main__":
    main()
