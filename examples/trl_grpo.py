"""Two steps of TRL's GRPO with our reward, small enough for a CPU. It needs the `trl` extra.

python examples/trl_grpo.py [MODEL]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from supertok_rl.hosts.trl import reward_funcs
from supertok_rl.traces.problems import read_problems

problems = read_problems(Path(__file__).with_name("synthetic_problems.jsonl"))
dataset = Dataset.from_list([{"prompt": list(one.messages), "answer": one.ground_truth} for one in problems])

with TemporaryDirectory() as out:
    settings = GRPOConfig(
        out,
        scale_rewards="none",  # the one setting that our reward needs; the rest keep this run small
        max_steps=2,
        num_generations=4,
        per_device_train_batch_size=4,
        max_completion_length=48,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=True,
        bf16=False,
    )
    model = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
    GRPOTrainer(model, reward_funcs=reward_funcs(), args=settings, train_dataset=dataset).train()
