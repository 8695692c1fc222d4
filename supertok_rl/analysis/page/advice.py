"""What to do next: commands to paste, each with what these traces say that it should save."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from supertok_rl.analysis import run_folder
from supertok_rl.analysis.page.stops import Stopping
from supertok_rl.analysis.page.survey import Survey
from supertok_rl.analysis.wording import listed, share
from supertok_rl.runs.atomic import PathLike
from supertok_rl.stopping.conformal import problems_needed

# What the report was not told. The shell fills these in, so they alone are not quoted as text.
_UNKNOWN = {
    '"$MODEL"': "MODEL to the model's hub name or folder",
    '"$TRACES"': "TRACES to a file of traces",
    '"$PROBLEMS"': "PROBLEMS to a file of problems",
    '"$TRAIN"': "TRAIN to problems that you do not evaluate on",
}
_MODEL, _TRACES, _PROBLEMS, _TRAIN = _UNKNOWN
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.-]+")
_WORTH_DOING = 0.01  # of the thinking


@dataclass(frozen=True)
class Step:
    action: str
    saving: str
    basis: str  # where that figure comes from
    command: str


@dataclass(frozen=True)
class Advice:
    steps: list[Step]

    @property
    def note(self) -> str:
        commands = " ".join(step.command for step in self.steps)
        unknown = [meaning for name, meaning in _UNKNOWN.items() if name in commands]
        to_set = f" First set {listed(unknown)}." if unknown else ""
        return f"Savings are shares of the thinking, and overlap.{to_set}"

    def as_text(self) -> str:
        lines = [f"What to do next. {self.note}"] if self.steps else []
        for step in self.steps:
            lines += ["", f"{step.action}: {step.saving}. {step.basis}", f"  {step.command}"]
        return "\n".join(lines)


@dataclass(frozen=True)
class Arguments:
    """What the report was asked for, which the commands that it suggests repeat."""

    traces: Sequence[str] = ()
    problems: Sequence[str] = ()
    config: Sequence[PathLike] = ()
    overrides: Sequence[str] = ()


class Inputs:
    """The same as words for a shell."""

    def __init__(self, given: Arguments, tokenizer: object, vocab: Path | None, models: Sequence[str]) -> None:
        is_pipe = any(path == "-" or path.startswith(("/dev/", "/proc/")) for path in given.traces)
        self.traces = " ".join(map(_word, given.traces)) if given.traces and not is_pipe else _TRACES
        self.grading = "".join(f" --problems {_word(path)}" for path in given.problems)
        self.problems = self.grading.lstrip() or f"--problems {_PROBLEMS}"
        self.vocab = None if vocab is None else _word(vocab)
        named = [os.fspath(tokenizer)] if isinstance(tokenizer, str | os.PathLike) else []
        candidates = [*(models if len(models) == 1 else ()), *named]
        self.model = next((_word(name) for name in candidates if _is_model(name)), _MODEL)
        self.tokenizer = _word(named[0]) if named else self.model
        self._settings = [f"--config {_word(file)}" for file in given.config]
        self._settings += [f"--set {shlex.quote(override)}" for override in given.overrides]

    def command(self, words: str) -> str:
        return " ".join(["supertok", words, *self._settings])


def _is_model(name: str) -> bool:
    """Traces also carry labels that load nothing, and a tokenizer's folder may hold no model."""
    if os.path.isdir(name):  # noqa: PTH112 - Path raises on a name that is too long
        return Path(name, "config.json").is_file()
    return bool(_HUB_NAME.fullmatch(name))


def _word(path: PathLike) -> str:
    name = os.fspath(path)
    return shlex.quote(f"./{name}" if name.startswith("-") else name)


def advise(survey: Survey, inputs: Inputs) -> Advice:
    steps = (step(survey, inputs) for step in (_stop, _probe, _train, _shorten))
    return Advice(list(filter(None, steps)))


def advise_after_run(survey: Survey, folder: Path, traces: Path) -> Advice:
    """A run mines and trains by itself. That leaves stopping, once it has its model."""
    model = folder / run_folder.TRAINED_MODEL
    if not (model.is_dir() and traces == folder / run_folder.STAGES["After GRPO"]):
        return Advice([])
    inputs = Inputs(Arguments([str(traces)], config=run_folder.run_settings(folder)), model, None, [])
    return Advice(list(filter(None, (step(survey, inputs) for step in (_stop, _probe)))))


def _stop(survey: Survey, inputs: Inputs) -> Step | None:
    stopping = Stopping(survey)
    if stopping.saved < _WORTH_DOING:
        return None
    action = "Stop early, with no training" if stopping.settled.any() else "Stop loops, with no training"
    basis = f"Replayed on these traces at today's settings. {stopping.risk}"
    command = f"generate --model {inputs.model} {inputs.problems} --early-stop --out stopped.jsonl"
    if _can_calibrate(survey):
        basis += " This fits the thresholds to your model, for generate to use."
        command = f"calibrate {inputs.traces}{inputs.grading} --tokenizer {inputs.tokenizer} --out stopping.yaml"
    return Step(action, f"saves {share(stopping.saved)}", basis, inputs.command(command))


def _can_calibrate(survey: Survey) -> bool:
    """`calibrate` refuses traces that were stopped, and too few problems for its bound."""
    measures = survey.measures
    solved = set(compress(measures.problems, measures.classes.get("Right", ())))
    return len(solved) >= problems_needed(survey.measurer.config.stopping.false_stop) and not measures["stopped"].any()


def _probe(survey: Survey, inputs: Inputs) -> Step | None:
    measures = survey.measures
    tail = measures.share_of_thinking(measures["after_settled"])
    if measures["probed"].any() or tail < _WORTH_DOING:
        return None
    basis = (
        "That much follows the settled point, which is known only with hindsight, so expect less. "
        "Record probes, and a report on that file gives the saving and the harm."
    )
    command = inputs.command(f"generate --model {inputs.model} {inputs.problems} --probes --out probed.jsonl")
    return Step("Stop once the answer is settled", f"aims at {share(tail)}", basis, command)


def _train(survey: Survey, inputs: Inputs) -> Step | None:
    """Shaping ranks right answers only, and a first check costs only its length."""
    measures = survey.measures
    right = measures.classes.get("Right", measures.classes.get("Not graded"))
    if right is None:
        return None
    most = measures.share_of_thinking(measures["surcharged"] * right)
    if most < _WORTH_DOING:
        return None
    whose = "right answers" if "Right" in measures.classes else "finished answers, if all are right"
    basis = f"That is the cycles and loops of {whose}, which the reward surcharges. It is a target, not a forecast."
    command = inputs.command(f"train grpo --model {inputs.model} --problems {_TRAIN} --out runs/shorter")
    return Step("Train it out", f"aims at {share(most)}", basis, command)


def _shorten(survey: Survey, inputs: Inputs) -> Step | None:
    measures, tokenizer, action = survey.measures, survey.measurer.tokenizer, "Say the rest in fewer steps"
    if not measures["thinking"].any() or (tokenizer is not None and tokenizer.supertokens is not None):
        return None
    if inputs.vocab is None:
        command = inputs.command(f"mine {inputs.traces} --tokenizer {inputs.tokenizer} --out vocab")
        return Step(action, "not measured yet", "Mining supertokens needs no GPU, and prints their saving.", command)
    removed = (measures["base_steps"] - measures["steps"]).sum()
    most = removed / max(removed + sum(score.thinking_steps for score in measures.scores), 1)
    command = inputs.command(f"extend {inputs.traces} --model {inputs.model} --vocab {inputs.vocab} --out extended")
    basis = "If the model used every supertoken that fits these traces. It will use fewer. Run supertok sft next."
    return Step(action, f"saves at most {share(most)}", basis, command)
