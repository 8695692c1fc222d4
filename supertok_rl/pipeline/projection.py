"""The hours and disk of a full run, from what its rehearsal took.

A stage's time is its start-up, which the full run pays once as well, and work that grows with the job. Each stage
measures that work, and it is scaled here by the full run's responses, tokens, supertokens or steps.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from supertok_rl.analysis.run_folder import read_metrics, read_object
from supertok_rl.hosts.verl.schedule import Schedule, count_parameters, free_bytes, gigabytes
from supertok_rl.hosts.verl.settings import TRAIN_KEY, VAL_KEY, get
from supertok_rl.pipeline.disk import disk_by_stage, responses_by_stage
from supertok_rl.pipeline.folder import Attempt
from supertok_rl.pipeline.job import Job
from supertok_rl.pipeline.rehearsal import STEPS, gpu_count, timed_stage_of
from supertok_rl.runs.atomic import write_json
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.tokenizer import load_tokenizer

PROJECTION_FILE = "projection.json"
_TRACES_MEASURED = 2000
_PASSES = ("old_log_prob", "ref", "values", "update_critic", "update_actor")  # verl's, over prompt and response
_FORWARD_SHARE = 1 / 3  # of a training pass


@dataclass(frozen=True)
class Projection:
    full: Job
    small: Job
    attempts: dict[str, Attempt]

    def write(self) -> str:
        """Store the figures beside the rehearsal, and return them as a table."""
        seconds = {stage: self.seconds(stage) for stage in self.attempts}
        disk = disk_by_stage(self.full, count_parameters(self.full.recipe), self._lengths.mean())
        hours, gpus, needed = sum(seconds.values()) / 3600, gpu_count(), sum(disk.values())
        stages = {stage: {"seconds": round(seconds[stage]), "bytes": round(disk.get(stage, 0))} for stage in seconds}
        totals = {"hours": hours, "gpu_hours": hours * gpus, "bytes": round(needed)}
        write_json(self.small.folder / PROJECTION_FILE, totals | {"stages": stages})

        lines = [f"{'stage':<12} {'rehearsal':>10} {'full run':>10} {'disk':>11}"]
        for stage, attempt in self.attempts.items():
            size = gigabytes(disk[stage]) if disk.get(stage) else ""
            lines.append(f"{stage:<12} {_duration(attempt.seconds):>10} {_duration(seconds[stage]):>10} {size:>11}")
        free = free_bytes(self.small.folder)
        lines.append(
            f"Projected for the full run: {hours:,.2f} hours, {hours * gpus:,.1f} GPU hours on {gpus} GPUs, and "
            f"{gigabytes(needed)} of disk ({gigabytes(free)} are free)."
        )
        if free < needed:
            lines.append("That does not fit, so the full run would be refused. Give it another --out.")
        return "\n".join(
            [*lines, f"The rehearsal's files are in {self.small.folder}; the full run needs none of them."]
        )

    def seconds(self, stage: str) -> float:
        attempt = self.attempts[stage]
        if stage == "train":
            return self._grpo(attempt.seconds)
        if stage in ("sft", "control"):
            return self._fine_tuning(stage, attempt.seconds)
        start_up = attempt.seconds - sum(attempt.work_seconds.values())
        if stage == "extend":
            return start_up + self._fitting_rows(attempt.work_seconds)
        budget = self.full.config.generate.max_tokens
        if stage == "gate":
            start_up += self._gate_reading()
            budget = self.full.config.gate.max_tokens or budget
        return start_up + self._sampling(self._responses.get(stage, 0), budget)

    @cached_property
    def _responses(self) -> dict[str, int]:
        return responses_by_stage(self.full)

    @cached_property
    def _lengths(self) -> np.ndarray:
        """Of the responses that the base model gave with its full budget."""
        file = "eval/before.jsonl" if timed_stage_of(self.full) == "eval-before" else "traces.jsonl"
        return np.array([len(trace.token_ids or ()) for trace in read_traces(self.small.folder / file)])

    def _sampling(self, responses: int, budget: int) -> float:
        if not responses:
            return 0.0
        batch_seconds = self.attempts[timed_stage_of(self.full)].work_seconds["sampling"]
        batches = responses / len(self._lengths)
        batches = max(batches, (1 + batches) / 2)  # a small batch still waits for its longest response
        return batches * batch_seconds * self._lengths.clip(max=budget).mean() / self._lengths.mean()

    @cached_property
    def _traces(self) -> tuple[int, list[Trace]]:
        """How many the full run learns from, and some like them."""
        traces = iter(read_traces(self.small.traces, config=self.full.config))
        sample = list(islice(traces, _TRACES_MEASURED))
        return self._responses["traces"] or len(sample) + sum(1 for _ in traces), sample

    def _fitting_rows(self, rehearsed: dict[str, float]) -> float:
        from supertok_rl.policy.extend import budgets

        if not rehearsed:  # the rows are plain means
            return 0.0
        record, mining = read_object(self.small.folder / "extended" / "extend.json"), self.full.config.mining
        size = record["supertokens"]
        if not self.full.config.run.traces:
            # Phrases with a given count of uses grow about as the text does.
            more_text = self._traces[0] / len(self._lengths) * self.small.config.mining.min_count / mining.min_count
            size = min(size * more_text, mining.size or mining.max_size)
        contexts, head_tokens = budgets(self.full.config.extend, size)
        head_tokens = min(head_tokens, self._traces[0] * self._lengths.mean())
        input_rows = rehearsed["input rows"] * contexts * size / max(record["snippets"], 1)
        return input_rows + rehearsed["output rows"] * head_tokens / record["head_tokens"]

    @cached_property
    def _example_lengths(self) -> np.ndarray:
        """Of the sampled traces that SFT would take, prompts included."""
        from supertok_rl.policy.examples import ExampleMaker

        config = self.full.config
        wanted = (trace for trace in self._traces[1] if not (config.sft.only_correct and trace.correct is False))
        examples = ExampleMaker(load_tokenizer(self.small.base_model, config.chat)).make_all(wanted)
        return np.array([len(example) for example in examples if len(example) <= config.sft.max_length] or [0])

    def _fine_tuning(self, stage: str, rehearsed: float) -> float:
        record, settings = read_object(self.small.folder / stage / "sft.json"), self.full.config.sft
        if not record["steps"]:  # a control with nothing to train
            return rehearsed
        count, sample = self._traces
        examples = count * (1 - settings.held_out) * len(self._example_lengths) / len(sample)
        examples = min(examples, settings.max_traces or examples)
        per_step = record["traces"]["used"] / STEPS
        trained_on = settings.steps * per_step if settings.steps else settings.epochs * examples
        training = trained_on * self._example_lengths.mean() * self._seconds_per_token(stage)
        return rehearsed - STEPS * record["step_seconds"] + training

    def _seconds_per_token(self, stage: str) -> float:
        record = read_object(self.small.folder / stage / "sft.json")
        return float(record["step_seconds"] * STEPS / record["traces"]["base_tokens"])

    def _gate_reading(self) -> float:
        """Two passes over the held-out traces and three over the reference samples, one GPU at a time."""
        settings = self.full.config.gate
        traces = min(settings.traces, len(self.full.held_out_problems()))
        tokens = 5 * traces * self._example_lengths.clip(max=settings.window).mean()
        return float(tokens * self._seconds_per_token("sft") * max(gpu_count(), 1) * _FORWARD_SHARE)

    def _grpo(self, rehearsed: float) -> float:
        recipe, rows = self.full.recipe, read_metrics(self.small.folder)
        last = rows[STEPS]

        def took(*names: str) -> float:
            return sum(last.get(f"timing_s/{name}", 0.0) for name in names)

        prompt, longest = last["prompt_length/mean"], last["response_length/mean"]
        lengths = self._lengths.clip(max=longest)
        batches = recipe.data.train_batch_size / self.small.recipe.data.train_batch_size
        # However few the rollouts, a step waits for the longest.
        rolling_out = took("gen") * max(batches * lengths.mean(), lengths.max()) / longest
        passes = took(*_PASSES) * batches * (prompt + lengths.mean()) / (prompt + longest)
        rest_of_step = took("step") - took("gen", "save_checkpoint", *_PASSES)

        schedule = Schedule.of(recipe, len(self.full.problems(TRAIN_KEY)))
        validated = len(self.full.problems(VAL_KEY)) * get(recipe, "actor_rollout_ref.rollout.val_kwargs.n")
        start_up = rehearsed - STEPS * took("step") + (STEPS - 1) * took("save_checkpoint") - took("testing")
        return float(
            start_up
            + schedule.steps * (rolling_out + passes + rest_of_step)
            + schedule.saves * took("save_checkpoint")
            + schedule.validations * self._sampling(validated, longest)
        )


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:,.1f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 180 else f"{seconds:.0f} s"
