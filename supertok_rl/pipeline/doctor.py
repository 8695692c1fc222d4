"""Finds what would end or spoil a run, before GPUs are taken. One failed check does not hide the others."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal

from omegaconf import DictConfig, OmegaConf

from supertok_rl.config import Config, ConfigLike, load_config
from supertok_rl.config.loading import literal
from supertok_rl.errors import EXTRAS, SupertokError, missing_of
from supertok_rl.grading.answers import gold_answers
from supertok_rl.grading.grader import Grader
from supertok_rl.hosts.verl import capacity, checks, settings
from supertok_rl.hosts.verl.recipe import cpu_notice, load_recipe, set_inputs
from supertok_rl.pipeline import doctor_versions
from supertok_rl.pipeline.model_support import refusals
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.problems import read_problems
from supertok_rl.traces.record import Problem
from supertok_rl.traces.thinking import split_thinking, styles_of
from supertok_rl.vocab.tokenizer import BaseTokenizer, load_tokenizer

Level = Literal["ok", "warning", "error"]
_Notes = Iterator[tuple[Level, str]]

# Rendering prompts and decoding ids are the slow parts, so large files are sampled.
_PROMPTS_MEASURED = 2000
_TRACES_CHECKED = 2000
_PIPELINE_RECIPES = ("qwen3_8b", "r1_distill_1_5b")  # any other may be meant for `train` alone


@dataclass(frozen=True, slots=True)
class Note:
    level: Level
    subject: str
    message: str


@dataclass
class Doctor:
    """`overrides` are verl's. Without a recipe they go over verl's own defaults, as on its command line."""

    recipe: str | None = None
    overrides: Sequence[str] = ()
    config_files: Sequence[ConfigLike] = ()
    sets: Sequence[str] = ()
    model: str | None = None
    problems: Sequence[str] = ()
    traces: Sequence[str] = ()

    def notes(self) -> Iterator[Note]:
        yield from _noted("versions", self._check_versions)
        try:
            _ = self._config
        except SupertokError as error:
            yield Note("error", "config", str(error))  # everything else is read from it
            return
        yield from _noted("config", self._check_config)
        yield from _noted("grader", self._check_grader)
        # The demo makes its model and its problems itself.
        if not self._config.run.synthetic:
            yield from _noted("model", self._check_model)
            yield from _noted("problems", self._check_problems)
            yield from _noted("traces", self._check_traces)

    @property
    def _for_verl(self) -> bool:
        return bool(self.recipe or self.overrides)

    @cached_property
    def _composed(self) -> DictConfig:
        if self._for_verl:
            file = self.recipe or settings.verl_configs() / "ppo_trainer.yaml"
            composed = load_recipe(file, self.overrides, self.config_files, self.sets, check=False)
        else:
            composed = OmegaConf.create({"supertok": literal(asdict(load_config(self.config_files, self.sets)))})
        set_inputs(composed, self.model, self.problems)
        return composed

    @cached_property
    def _config(self) -> Config:
        return settings.our_settings(self._composed)

    @cached_property
    def _tokenizer(self) -> BaseTokenizer | None:
        """None where there is none to be had, which the model's own check reports."""
        try:
            name = settings.tokenizer_path(self._composed)
            return load_tokenizer(name, self._config.chat) if self._setting(settings.MODEL_KEY) else None
        except SupertokError:
            return None

    def _setting(self, key: str) -> int:
        return settings.get(self._composed, key) or 0

    def _check_versions(self) -> _Notes:
        yield "ok", ", ".join(map(" ".join, doctor_versions.versions().items()))
        for extra in filter(missing_of, EXTRAS):
            yield "ok", f"The `{extra}` extra is not installed (no {missing_of(extra)})."
        for conflict in doctor_versions.conflicts():
            yield "warning", conflict

    def _check_config(self) -> _Notes:
        if not self._for_verl:
            yield "ok", "The settings are valid."
            return
        found = checks.config_findings(self._composed) + checks.machine_findings(self._composed)
        yield from _from_findings(found, "It composes, and its parts fit together.")
        if notice := cpu_notice(self._composed):
            yield "warning", notice
        elif settings.runs_on_cpu(self._composed):
            yield "ok", "`supertok train` would run on the CPU."

    def _check_grader(self) -> _Notes:
        grader = Grader(self._config)
        grader.start()
        if grader.verifier is not None:
            yield "ok", f"The verifier {grader.verifier} loads."
        elif grader("\\boxed{\\sum_{k=1}^{3} k}", "6").correct:  # the quick rule leaves a sum to the worker
            yield "ok", "math-verify answers from its worker process."
        else:
            yield "error", "The grader does not find that 1 + 2 + 3 is 6. Reinstall math-verify."

    def _check_model(self) -> _Notes:
        if not (self._for_verl or self.model):
            return
        found = checks.model_findings(self._composed)
        if found or (tokenizer := self._tokenizer) is None:
            yield from _from_findings(found, "")
            return
        shape = settings.model_config(self._composed)
        if rows := shape.get("vocab_size"):
            table = f", {len(tokenizer.supertokens):,} of them supertokens" if tokenizer.supertokens else ""
            yield "ok", f"{tokenizer.name} has {len(tokenizer):,} tokens{table}, and embeddings for {rows:,}."
        else:
            yield (
                "error",
                f"{self._setting(settings.MODEL_KEY)} has no config.json with a vocab_size. Name a whole model.",
            )
        if tokenizer.chat_template is None and not self._for_verl:
            yield "warning", "It has no chat template, so prompts are plain lines. verl needs one: set chat.template."
        is_only_grpo = self._for_verl and Path(self.recipe or "").stem not in _PIPELINE_RECIPES
        for refusal in refusals(self._composed):
            if is_only_grpo and not refusal.fatal:
                yield "warning", f"GRPO can train it, but `supertok run` and `extend` refuse it. {refusal.message}"
            else:
                yield "error", refusal.message
        for warning in capacity.context_warnings(self._composed):
            yield "warning", warning

    def _check_problems(self) -> _Notes:
        if self._for_verl and (found := checks.data_findings(self._composed)):
            yield from _from_findings(found, "")
            if any(finding.fatal for finding in found):
                return
        if not (files := settings.data_files(self._composed, settings.TRAIN_KEY)):
            return
        problems = read_problems(files, config=self._config)
        distinct = {problem.problem_id for problem in problems}
        yield "ok", f"{len(problems):,} problems, {len(distinct):,} of them distinct."
        if not self._for_verl and not self._config.reward.verifier:
            yield from _check_answers(problems)
        if files := settings.data_files(self._composed, settings.VAL_KEY):
            trained_on = {problem.prompt for problem in problems}
            validation = read_problems(files, config=self._config)
            if seen := sum(problem.prompt in trained_on for problem in validation):
                yield "warning", f"{seen:,} of {len(validation):,} validation problems are training problems too."
        if self._tokenizer is not None and self._for_verl:
            yield from self._check_prompt_lengths(self._tokenizer, problems)

    def _check_prompt_lengths(self, tokenizer: BaseTokenizer, problems: list[Problem]) -> _Notes:
        sample = problems[:: math.ceil(len(problems) / _PROMPTS_MEASURED)]
        lengths = [len(tokenizer.chat_prompt_ids(problem.messages)) for problem in sample]
        limit = self._setting("data.max_prompt_length")
        if over := sum(length > limit for length in lengths):
            fate = "drops" if self._setting("data.filter_overlong_prompts") else "cuts or refuses"
            yield (
                "error" if over == len(lengths) else "warning",
                f"{over:,} of {len(lengths):,} prompts measured are over data.max_prompt_length={limit}, and verl "
                f"{fate} those. The longest has {max(lengths):,} tokens.",
            )

    def _check_traces(self) -> _Notes:
        if not (files := self.traces or self._config.run.traces):
            return
        traces = read_traces(files, config=self._config)
        count = thinking = gradable = 0
        for trace in islice(traces, _TRACES_CHECKED):
            if self._tokenizer is not None and trace.token_ids is not None:
                self._tokenizer.trace_ids(trace)
            count += 1
            thinking += split_thinking(trace.response, trace.prompt, styles=styles_of(self._config.moves)).opened
            gradable += trace.correct is not None or bool(gold_answers(trace.ground_truth))
        total = count + sum(1 for _ in traces)
        yield (
            "ok",
            f"{total:,} traces. Of the first {count:,}, {thinking:,} show thinking and {gradable:,} can be graded.",
        )
        if not (gradable or self._config.reward.verifier or self.problems):
            yield (
                "warning",
                "None has `correct` or a `ground_truth`, which `score` and `calibrate` need, or else --problems.",
            )


def _noted(subject: str, check: Callable[[], _Notes]) -> Iterator[Note]:
    try:
        for level, message in check():
            yield Note(level, subject, message)
    except SupertokError as error:
        yield Note("error", subject, str(error))


def _from_findings(found: Iterable[checks.Finding], if_none: str) -> _Notes:
    notes: list[tuple[Level, str]] = [("error" if finding.fatal else "warning", finding.message) for finding in found]
    return iter(notes or [("ok", if_none)])


def _check_answers(problems: list[Problem]) -> _Notes:
    if unchecked := [problem for problem in problems if not gold_answers(problem.ground_truth)]:
        yield (
            "error" if len(unchecked) == len(problems) else "warning",
            f"The grader cannot check the answers of {len(unchecked):,} of them, such as {unchecked[0].problem_id}. "
            "Name their column in traces.problem_columns.ground_truth, or set reward.verifier.",
        )
