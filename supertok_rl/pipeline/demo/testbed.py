"""Builds the testbed: its problem files, and a policy that has learnt the scripted traces, faults included."""

from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from types import ModuleType

from supertok_rl.config import Config
from supertok_rl.config.policy import SftConfig
from supertok_rl.pipeline.demo import task as cafe
from supertok_rl.pipeline.demo.blank import write_blank_model
from supertok_rl.policy.sft import sft
from supertok_rl.runs.atomic import write_jsonl
from supertok_rl.runs.kinds import TESTBED
from supertok_rl.runs.results import writing

_WIDTH, _LAYERS = 64, 2
_BATCH_SIZE, _LEARNING_RATE = 8, 5e-3


def build_testbed(out: Path, steps: int, seed: int, task: ModuleType = cafe) -> None:
    """Write model/, train.jsonl, dev.jsonl and test.jsonl. A task has `problems` and `scripted_trace`."""
    splits, random = task.problems(), Random(seed)
    traces = [task.scripted_trace(random.choice(splits["train"]), random) for _ in range(steps * _BATCH_SIZE)]
    training = SftConfig(
        objective="cross_entropy",
        mode="full",
        control=True,
        held_out=0,
        steps=steps,
        batch_size=_BATCH_SIZE,
        learning_rate=_LEARNING_RATE,
        bf16=False,
        gradient_checkpointing=False,
        save_steps=steps,
    )
    with writing(out, TESTBED, overwrite=True) as folder, TemporaryDirectory() as blank:
        for name, split in splits.items():
            rows = (
                {"problem_id": p.problem_id, "problem": p.prompt, "answer": p.ground_truth, "benchmark": p.benchmark}
                for p in split
            )
            write_jsonl(folder / f"{name}.jsonl", rows)
        write_blank_model((f"{t.prompt}\n{t.response}" for t in traces), Path(blank), _WIDTH, _LAYERS, seed)
        sft(traces, blank, folder / "model", Config(seed=seed, sft=training))
