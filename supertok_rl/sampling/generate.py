"""Samples responses to problems and grades them, keeping ids and log-probabilities. A killed run resumes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import Any

import orjson
import torch

from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.config.setting import Result
from supertok_rl.errors import InputError
from supertok_rl.grading.grader import Grader
from supertok_rl.policy.model import context_length, load_settings
from supertok_rl.progress import say, track
from supertok_rl.runs import released
from supertok_rl.runs.atomic import PathLike, json_line
from supertok_rl.runs.identity import digest, model_identity, settings_behind
from supertok_rl.runs.kinds import SAMPLES
from supertok_rl.runs.results import check_destination, writing
from supertok_rl.sampling.journal import Journal
from supertok_rl.sampling.loop import Rollout
from supertok_rl.sampling.worker import Job, sample_here
from supertok_rl.traces.record import Problem, Trace, file_of
from supertok_rl.traces.thinking import prompt_opening
from supertok_rl.vocab.tokenizer import BaseTokenizer, load_tokenizer

Row = dict[str, Any]

_GRADED_AT_ONCE = 256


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

    # Grading comes later, so its settings are not in the key.
    results = Result.RESPONSES | (Result.STOPS if config.generate.early_stop else Result.NONE)
    revision = model_settings._commit_hash
    key = digest([model_identity(model), revision, settings_behind(config, results)])
    released_key = partial(released.journal_key, model, revision, config)
    with Journal(out, key, released_key) as journal, writing(out, SAMPLES, overwrite) as file:
        missing = [job for _, job in jobs if job.seed not in journal]
        if len(missing) < len(jobs):
            say(f"Resuming: {len(jobs) - len(missing):,} of {len(jobs):,} responses are sampled already.")
        for job, rollout in track(_sample(model, missing, config, address), "Sampling", len(missing)):
            journal.add(job.seed, rollout)
        rows = (_row(problem, journal.read(job.seed), tokenizer, model, config.seed) for problem, job in jobs)
        summary = _write_graded(file, rows, jobs, tokenizer, grader)
    say(f"Wrote {out}: {summary}")


def regrade(model: PathLike, problems: Sequence[Problem], out: Path, config: Config) -> None:
    """Grade again what `generate` wrote to `out` from the same model, problems and sampling settings."""
    tokenizer = load_tokenizer(model, config.chat)
    jobs = _plan(problems, tokenizer, load_settings(str(model)), config)
    with writing(out, SAMPLES, overwrite=True) as file, out.open("rb") as lines:
        try:
            summary = _write_graded(file, map(orjson.loads, lines), jobs, tokenizer, Grader(config))
        except (orjson.JSONDecodeError, LookupError):
            raise InputError(f"{out} is not as it was written. Restore it, or delete it to sample again.") from None
    say(f"Graded {out} again: {summary}")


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
        name = _seed([config.seed, problem.problem_id, problem.messages])
        for _ in range(config.generate.samples):
            planned[name] += 1  # a problem that is listed twice gets further samples, not the same ones
            jobs.append((problem, Job(_seed([name, planned[name]]), prompt_ids)))
    return jobs


def _seed(value: Any) -> int:
    return int.from_bytes(blake2b(orjson.dumps(value, default=str), digest_size=8).digest(), "big") >> 1


def _sample(model: str, jobs: list[Job], config: Config, address: str | None) -> Iterator[tuple[Job, Rollout]]:
    settings = config.generate
    if address is None and (settings.gpus or torch.cuda.device_count()) <= settings.tensor_parallel:
        return sample_here(model, jobs, config)
    from supertok_rl.sampling.spread import spread

    return spread(model, jobs, config, address)


def _row(problem: Problem, rollout: Rollout, tokenizer: BaseTokenizer, model: str, seed: int) -> Row:
    # The end-of-sequence id is a decoding step, so it stays among the ids, but it is no part of the text.
    ends_unwritten = rollout.finished and rollout.ids[-1] in tokenizer.special_ids
    row = Trace(
        response=tokenizer.decode(rollout.ids[:-1] if ends_unwritten else rollout.ids),
        prompt=problem.prompt,
        messages=problem.messages if len(problem.messages) > 1 else None,
        problem_id=problem.problem_id,
        ground_truth=problem.ground_truth,
        truncated=not rollout.finished,
        token_ids=rollout.ids,
        logprobs=rollout.logprobs,
        benchmark=problem.benchmark,
        model=model,
        seed=seed,
        stopped=rollout.stopped,
    ).to_row()
    if stop := rollout.stop:
        offset, forced = len(tokenizer.decode(rollout.ids[: stop.at])), rollout.mask.count(0)
        row["early_stop"] = {"stop_at": offset, "reason": stop.reason, "tokens": stop.at, "forced": forced}
    return row


def _write_graded(
    file: Path, rows: Iterator[Row], jobs: list[tuple[Problem, Job]], tokenizer: BaseTokenizer, grader: Grader
) -> str:
    """Write each job's row with its grade, and return a summary."""
    tally: Counter[str] = Counter()
    with file.open("wb") as opened:
        for start in track(range(0, len(jobs), _GRADED_AT_ONCE), "Grading batches"):
            batch = [(problem, job, next(rows, {})) for problem, job in jobs[start : start + _GRADED_AT_ONCE]]
            if any(row["problem_id"] != problem.problem_id for problem, _, row in batch):
                raise LookupError("a row is of another problem")
            pending = [
                grader.begin(
                    row["response"],
                    problem.ground_truth,
                    prompt=problem.prompt,
                    opened=prompt_opening(job.prompt_ids, tokenizer, grader.config.moves),
                    truncated=row["truncated"],
                    data_source=problem.benchmark,
                    extra_info=problem.extra_info,
                )
                for problem, job, row in batch
            ]
            for (_, _, row), verdict in zip(batch, grader.settle(pending), strict=True):
                row["correct"] = verdict.correct
                opened.write(json_line({key: value for key, value in row.items() if value is not None}))
                tally.update(
                    tokens=len(row["token_ids"]),
                    correct=int(verdict.correct is True),
                    ungraded=int(verdict.correct is None),
                    truncated=int(row["truncated"]),
                    stopped=int(row["stopped"]),
                    shadowed=int("early_stop" in row and not row["stopped"]),
                )
    if next(rows, None) is not None:
        raise LookupError("there are more rows than jobs")
    kinds = ", ".join(f"{tally[kind]:,} {kind}" for kind in ("correct", "ungraded", "truncated", "stopped"))
    shadow = f" {tally['shadowed']:,} would have been stopped." if tally["shadowed"] else ""
    return f"{len(jobs):,} responses of {tally['tokens'] / len(jobs):,.0f} tokens on average; {kinds}.{shadow}"
