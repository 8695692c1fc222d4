"""Samples responses to problems and grades them, keeping ids and log-probabilities. A killed run resumes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from hashlib import blake2b
from pathlib import Path
from typing import Any

import orjson
import torch

from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.errors import InputError
from supertok_rl.grading.grader import Grader
from supertok_rl.policy.model import context_length, load_settings
from supertok_rl.progress import say, track
from supertok_rl.runs.atomic import PathLike, write_jsonl
from supertok_rl.runs.kinds import SAMPLES
from supertok_rl.runs.results import check_destination, writing
from supertok_rl.sampling.journal import Journal
from supertok_rl.sampling.loop import Rollout
from supertok_rl.sampling.worker import Job, sample_here
from supertok_rl.traces.record import Problem, Trace, file_of
from supertok_rl.traces.thinking import prompt_opening
from supertok_rl.vocab.tokenizer import BaseTokenizer, load_tokenizer

_GRADED_AT_ONCE = 256
_MODEL_FILES = (".json", ".jinja", ".safetensors", ".bin")
# These change how fast responses come, not how they are distributed, so a run may resume under other values.
_SCHEDULING_KEYS = ("samples", "max_prompt_tokens", "engine", "batch_size", "gpus", "tensor_parallel", "gpu_memory")


def generate(
    model: PathLike,
    problems: Sequence[Problem],
    out: PathLike,
    config: ConfigLike = None,
    overwrite: bool = False,
    *,
    address: str | None = None,
) -> None:
    """Write `generate.samples` rows per problem to `out`, in order. `address` names a Ray cluster to sample on."""
    config, out = as_config(config), Path(out).expanduser()
    _check_destination(out, overwrite, problems)
    model = str(folder) if (folder := Path(model).expanduser()).is_dir() else str(model)
    tokenizer, model_settings = load_tokenizer(model, config.chat), load_settings(model)
    jobs = _plan(problems, tokenizer, model_settings, config)
    grader = Grader(config)
    if config.reward.verifier:
        grader.start()  # a verifier that cannot be loaded should fail before the sampling, not after it

    with Journal(out, _fingerprint(model, model_settings, config)) as journal, writing(out, SAMPLES, overwrite) as file:
        missing = [job for _, job in jobs if job.seed not in journal]
        if len(missing) < len(jobs):
            say(f"Resuming: {len(jobs) - len(missing):,} of {len(jobs):,} responses are sampled already.")
        for job, rollout in track(_sample(model, missing, config, address), "Sampling", len(missing)):
            journal.add(job.seed, rollout)
        writer = _RowWriter(model, tokenizer, grader, config, Counter())
        write_jsonl(file, writer.rows(jobs, journal))
    say(f"Wrote {out}: {writer.summary()}")


def _check_destination(out: Path, overwrite: bool, problems: Sequence[Problem]) -> None:
    if out.is_dir() or out.suffix in (".gz", ".parquet", ".json"):
        raise InputError(f"{out} cannot take JSON Lines. Give the name of a .jsonl file.")
    check_destination(out, SAMPLES, overwrite, {file_of(problem) for problem in problems})


def _plan(
    problems: Sequence[Problem], tokenizer: BaseTokenizer, model_settings: Any, config: Config
) -> list[tuple[Problem, Job]]:
    """A job's seed depends on its own problem alone, so other problems, their order and the model do not move it."""
    if not problems:
        raise InputError("There are no problems to sample.")
    rows, context = model_settings.get_text_config().vocab_size, context_length(model_settings)
    jobs, planned = [], Counter[int]()
    for problem in problems:
        prompt_ids = tokenizer.chat_prompt_ids(problem.messages)
        if len(prompt_ids) > min(config.generate.max_prompt_tokens, context - 1):
            limit = f"the model's context holds {context:,}. Shorten it, or leave it out"
            if len(prompt_ids) < context:
                limit = f"generate.max_prompt_tokens is {config.generate.max_prompt_tokens:,}. Raise that"
            raise InputError(f"The prompt of problem {problem.problem_id} has {len(prompt_ids):,} tokens, and {limit}.")
        if max(prompt_ids, default=0) >= rows or (tokenizer.supertokens is not None and len(tokenizer) > rows):
            raise InputError(
                f"{tokenizer.name} has a tokenizer with ids beyond the model's {rows:,}. Put back its own."
            )
        name = _digest([config.seed, problem.problem_id, problem.messages])
        for _ in range(config.generate.samples):
            planned[name] += 1  # a problem that is listed twice gets further samples, not the same ones
            jobs.append((problem, Job(_digest([name, planned[name]]), prompt_ids)))
    return jobs


def _digest(value: Any) -> int:
    return int.from_bytes(blake2b(orjson.dumps(value, default=str), digest_size=8).digest(), "big") >> 1


def _fingerprint(model: str, model_settings: Any, config: Config) -> str:
    """Everything besides its job that decides a response. Grading comes later, so its settings are not in it."""
    files = [file for file in sorted(Path(model).glob("*")) if file.suffix in _MODEL_FILES]
    sampling = {key: value for key, value in asdict(config.generate).items() if key not in _SCHEDULING_KEYS}
    stopping = None
    if config.generate.early_stop:
        stopping = (
            config.stopping,
            config.moves.prompt_opens_thinking,
            config.moves.cues,
            *(config.moves.thinking_tags or ()),
        )
        files += [Path(config.moves.cues)] if config.moves.cues and Path(config.moves.cues).is_file() else []
    versions = [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
    source = Path(model).resolve() if Path(model).is_dir() else (model, model_settings._commit_hash)
    chat = [config.chat] if config.chat else []
    return f"{_digest([source, versions, sampling, stopping, *chat]):016x}"


def _sample(model: str, jobs: list[Job], config: Config, address: str | None) -> Iterator[tuple[Job, Rollout]]:
    settings = config.generate
    if address is None and (settings.gpus or torch.cuda.device_count()) <= settings.tensor_parallel:
        return sample_here(model, jobs, config)
    from supertok_rl.sampling.spread import spread

    return spread(model, jobs, config, address)


@dataclass(frozen=True, slots=True)
class _RowWriter:
    model: str
    tokenizer: BaseTokenizer
    grader: Grader
    config: Config
    tally: Counter[str]

    def rows(self, jobs: list[tuple[Problem, Job]], journal: Journal) -> Iterator[dict[str, Any]]:
        for start in track(range(0, len(jobs), _GRADED_AT_ONCE), "Grading batches"):
            batch = [(problem, job, journal.read(job.seed)) for problem, job in jobs[start : start + _GRADED_AT_ONCE]]
            traces = [self._trace(problem, rollout) for problem, _, rollout in batch]
            pending = [
                self.grader.begin(
                    trace.response,
                    problem.ground_truth,
                    prompt=problem.prompt,
                    opened=prompt_opening(job.prompt_ids, self.tokenizer, self.config.moves),
                    truncated=trace.truncated,
                    data_source=problem.benchmark,
                    extra_info=problem.extra_info,
                )
                for trace, (problem, job, _) in zip(traces, batch, strict=True)
            ]
            for trace, verdict, (_, _, rollout) in zip(traces, self.grader.settle(pending), batch, strict=True):
                yield self._row(replace(trace, correct=verdict.correct), rollout)

    def summary(self) -> str:
        count = self.tally["responses"]
        kinds = ", ".join(f"{self.tally[kind]:,} {kind}" for kind in ("correct", "ungraded", "truncated", "stopped"))
        shadow = f" {self.tally['shadowed']:,} would have been stopped." if self.tally["shadowed"] else ""
        return f"{count:,} responses of {self.tally['tokens'] / count:,.0f} tokens on average; {kinds}.{shadow}"

    def _trace(self, problem: Problem, rollout: Rollout) -> Trace:
        # The end-of-sequence id is a decoding step, so it stays among the ids, but it is no part of the text.
        ends_unwritten = rollout.finished and rollout.ids[-1] in self.tokenizer.special_ids
        return Trace(
            response=self.tokenizer.decode(rollout.ids[:-1] if ends_unwritten else rollout.ids),
            prompt=problem.prompt,
            messages=problem.messages if len(problem.messages) > 1 else None,
            problem_id=problem.problem_id,
            ground_truth=problem.ground_truth,
            truncated=not rollout.finished,
            token_ids=rollout.ids,
            logprobs=rollout.logprobs,
            benchmark=problem.benchmark,
            model=self.model,
            seed=self.config.seed,
            stopped=rollout.stopped,
        )

    def _row(self, trace: Trace, rollout: Rollout) -> dict[str, Any]:
        self.tally.update(
            responses=1,
            tokens=len(rollout.ids),
            correct=int(trace.correct is True),
            ungraded=int(trace.correct is None),
            truncated=int(not rollout.finished),
            stopped=int(rollout.stopped),
            shadowed=int(rollout.stop is not None and not rollout.stopped),
        )
        row = trace.to_row()
        if stop := rollout.stop:
            offset = len(self.tokenizer.decode(rollout.ids[: stop.at]))
            forced = rollout.mask.count(0)
            row["early_stop"] = {"stop_at": offset, "reason": stop.reason, "tokens": stop.at, "forced": forced}
        return row
