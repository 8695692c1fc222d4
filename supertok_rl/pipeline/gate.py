"""Checks, before GRPO, that the initial policy saves steps, and is still the policy that its control is."""

import gc
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.config.policy import GateConfig
from supertok_rl.errors import InputError
from supertok_rl.policy.distance import Distance, Reference, measure_distance, read_reference
from supertok_rl.policy.examples import ExampleMaker, messages_of, sample_traces
from supertok_rl.policy.measures import Fit, count_steps, measure_fit
from supertok_rl.policy.model import Model, context_length, load_model, load_settings
from supertok_rl.policy.origin import objective_of
from supertok_rl.policy.support import check_architecture, check_weights
from supertok_rl.progress import say, track
from supertok_rl.runs.atomic import PathLike, write_json
from supertok_rl.runs.kinds import GATE
from supertok_rl.runs.results import refuse_inputs, writing
from supertok_rl.sampling.generate import generate
from supertok_rl.traces.loading import TraceSource, each_trace, read_traces
from supertok_rl.traces.record import Problem, Trace
from supertok_rl.traces.split import is_held_out, stable_hash
from supertok_rl.vocab.table import Supertokens
from supertok_rl.vocab.tokenizer import load_tokenizer

LEAST_PROBLEMS = 4  # with fewer, nothing can be told from noise
_SAMPLES = ("samples", "control-samples", "reference-samples")
_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float | None  # the standard error over problems; None if there are too few
    problems: int

    @property
    def margin(self) -> float:
        """How far past a limit noise may carry it: three standard errors, and more where the error itself is rough."""
        return np.inf if self.error is None else (3 + 8 / (self.problems - 1)) * self.error


@dataclass(frozen=True)
class GateResult:
    measures: dict[str, Estimate]
    failures: list[str] = field(default_factory=list)  # each a sentence with the cause and a fix
    warnings: list[str] = field(default_factory=list)  # past a limit but within noise, or not measured

    @property
    def passed(self) -> bool:
        return not self.failures

    def as_dict(self) -> dict[str, Any]:
        values = {name: estimate.value for name, estimate in self.measures.items()}
        return {"passed": self.passed, **values, **asdict(self)}


def gate(
    model: PathLike,
    control: PathLike,
    traces: TraceSource,
    problems: Sequence[Problem] | None,
    out: PathLike,
    config: ConfigLike = None,
) -> GateResult:
    """Measure both models on the problems that `extend` and `sft` held out, and write the result to the file `out`.

    Responses are sampled for `problems`, else for the held-out traces' prompts, and are kept beside `out`.
    """
    config, out = as_config(config), Path(out)
    tokenizer = load_tokenizer(model)
    if tokenizer.supertokens is None:
        raise InputError(f"{model} has no supertokens. Give the gate the folder that `supertok sft` wrote.")
    tokenizer.supertokens.check(load_tokenizer(control), f"The table of {model}")
    files = [out.with_name(f"{out.stem}-{label}.jsonl") for label in _SAMPLES]
    refuse_inputs(files, [traces])
    with writing(out, GATE, overwrite=True, inputs=[traces]) as file:
        reference = held_out = _held_out(traces, config)
        measures: dict[str, Estimate | None] = {}
        if config.gate.samples and (asked := _asked(problems, held_out, config)):
            measures |= _sampled_measures(str(model), str(control), asked, files[:2], config)
            reference = _reference_samples(str(control), asked, files[2], config)
        measures |= _read_measures(str(model), str(control), tokenizer.supertokens, held_out, reference, config)
        found = {name: value for name, value in measures.items() if value is not None}
        result = judge(found, config.gate, objective_of(str(model)) == "cross_entropy")
        write_json(file, result.as_dict())
    for warning in result.warnings:
        say(f"Gate: {warning}")
    return result


def estimate(statistic: Callable[..., Any], *columns: np.ndarray) -> Estimate | None:
    """A statistic of the columns' sums, with its jackknife error. A column has an entry per problem."""
    sums, count = [column.sum() for column in columns], len(columns[0])
    if not count:
        return None
    with np.errstate(all="ignore"):
        value = float(statistic(*sums))
        without_one = statistic(*(total - column for total, column in zip(sums, columns, strict=True)))
        error = float(np.sqrt((count - 1) * np.var(without_one)))
    if not np.isfinite(value):
        return None
    return Estimate(value, error if count >= LEAST_PROBLEMS and np.isfinite(error) else None, count)


def judge(measures: dict[str, Estimate], limits: GateConfig, imitates: bool = True) -> GateResult:
    """Only a policy that `imitates` its traces was taught their fewest-token parse, and can be judged on it."""
    result = GateResult(measures)
    train_more = "Train longer, mine fewer supertokens, or give more traces"
    keep_out = "Raise sft.leak_weight, or train on more traces that have answers"
    least_savings = limits.min_savings * measures["parse_savings"].value if "parse_savings" in measures else 0.0

    def check(name: str, low: float, high: float, key: str, finding: str, fix: str = train_more) -> None:
        if (found := measures.get(name)) is None or low <= found.value <= high:
            return
        sentence = f"{finding.format(found.value)}, past gate.{key}={getattr(limits, key)}"
        if low - found.margin <= found.value <= high + found.margin:
            result.warnings.append(f"{sentence}, but {found.problems} problems cannot tell that from noise.")
        else:
            result.failures.append(f"{sentence}. {fix}.")

    rate, leak, drop = limits.max_rate_error, limits.max_leak, limits.max_accuracy_drop
    check("distance", -np.inf, limits.max_distance, "max_distance", "it is {:.3f} nats a token from the control")
    distil = "On a model's own traces, set sft.objective=distill. Otherwise lower sft.learning_rate"
    check("entropy_ratio", limits.min_entropy, np.inf, "min_entropy", "it has {:.0%} of the control's entropy", distil)
    if imitates:
        check("excess_bits", -np.inf, limits.max_excess, "max_excess", "bits per byte are {:+.1%} on the control's")
        check("rate_ratio", 1 / rate, rate, "max_rate_error", "it expects {:.2f} times the true supertoken rate")
    check("leak", -np.inf, leak, "max_leak", "supertokens take {:.1%} of the probability in answers", keep_out)
    check("sampled_leak", -np.inf, leak, "max_leak", "{:.1%} of its answers' tokens are supertokens", keep_out)
    check("sampled_savings", least_savings, np.inf, "min_savings", "its thinking saves only {:.1%} of its steps")
    longer, write_less = "it takes {:+.1%} steps on the control's", "Its text has grown. Lower extend.max_cost"
    check("step_change", -np.inf, limits.max_step_growth, "max_step_growth", longer, write_less)
    check("accuracy_change", -drop, np.inf, "max_accuracy_drop", "accuracy is {:+.1%} on the control's")
    if "excess_bits" not in measures:
        result.warnings.append(
            "no trace was held out, so leaks and the promised savings are unchecked. Raise sft.held_out."
        )
    return result


def _held_out(traces: TraceSource, config: Config) -> list[Trace]:
    """One trace of each problem, so that the errors' units are independent."""
    by_problem: dict[str, Trace] = {}
    for trace in track(each_trace(traces, config), "Reading traces"):
        if trace.response.strip() and is_held_out(trace.split_key, config.sft.held_out, config.seed):
            by_problem.setdefault(trace.group, trace)
    return sample_traces(by_problem.values(), config.gate.traces, config.seed)


def _read_measures(
    model: str, control: str, table: Supertokens, held_out: list[Trace], reference: list[Trace], config: Config
) -> dict[str, Estimate | None]:
    """The fit to the `held_out` traces, and the distance on the `reference` ones. Each model is loaded once."""
    context, tokenizer = context_length(load_settings(model)), load_tokenizer(model, config.chat)
    maker = ExampleMaker(tokenizer, config.moves)
    examples = [example.abridged(config.gate.window, context) for example in maker.make_all(held_out)]
    # Cut short, not abridged: a text with gaps is no longer one that the control would write.
    samples = [example.opening(config.gate.window, context) for example in maker.make_all(reference)]

    def read_control(network: Model) -> tuple[Fit, Reference]:
        return measure_fit(network, load_tokenizer(control), examples), read_reference(network, table.first_id, samples)

    def read_policy(network: Model) -> tuple[Fit, Distance]:
        return measure_fit(network, tokenizer, examples), measure_distance(network, table, samples, base, config.seed)

    if not samples:
        return {}
    theirs, base = _with_model(control, read_control)
    ours, apart = _with_model(model, read_policy)
    return {
        "distance": estimate(np.divide, apart.nats, apart.tokens),
        "entropy_ratio": estimate(np.divide, apart.entropy, apart.base_entropy),
        "step_entropy_ratio": estimate(np.divide, apart.step_entropy, apart.base_entropy),
        "bits_per_byte": estimate(np.divide, ours.bits, ours.bytes),
        "control_bits_per_byte": estimate(np.divide, theirs.bits, theirs.bytes),
        "excess_bits": estimate(lambda bits, base: bits / base - 1, ours.bits, theirs.bits),
        "predicted_rate": estimate(np.divide, ours.predicted, ours.thinking_steps),
        "true_rate": estimate(np.divide, ours.used, ours.thinking_steps),
        "rate_ratio": estimate(np.divide, ours.predicted, ours.used),
        "leak": estimate(np.divide, ours.leaked, ours.answer_steps),
        "parse_savings": estimate(_savings, ours.thinking_steps, theirs.thinking_steps),
    }


def _with_model(name: str, read: Callable[[Model], _Found]) -> _Found:
    network = load_model(name, spread=True)
    check_architecture(network.config, len(load_tokenizer(name)))
    check_weights(network)
    found = read(network)
    del network
    gc.collect()
    torch.cuda.empty_cache()  # the next model needs the memory
    return found


def _savings(steps: Any, base_steps: Any) -> Any:
    return 1 - steps / base_steps


def _asked(problems: Sequence[Problem] | None, held_out: list[Trace], config: Config) -> list[Problem]:
    asked = problems or [Problem(str(index), messages_of(trace)) for index, trace in enumerate(held_out)]
    asked = sorted(asked, key=lambda problem: stable_hash(problem.problem_id, config.seed, b"gate"))
    return asked[: config.gate.problems]


def _sample(model: str, asked: list[Problem], file: Path, config: Config, **changes: Any) -> list[Trace]:
    max_tokens = config.gate.max_tokens or config.generate.max_tokens
    sampling = replace(config.generate, samples=config.gate.samples, max_tokens=max_tokens, early_stop=False)
    generate(model, asked, file, replace(config, generate=replace(sampling, **changes)), overwrite=True)
    return list(read_traces(file))


def _reference_samples(control: str, asked: list[Problem], file: Path, config: Config) -> list[Trace]:
    """From the control's whole distribution, and only as far as they are read."""
    max_tokens = min(config.gate.window, config.gate.max_tokens or config.generate.max_tokens)
    return _sample(control, asked, file, config, samples=1, max_tokens=max_tokens, temperature=1.0, top_p=1.0, top_k=0)


def _sampled_measures(
    model: str, control: str, asked: list[Problem], files: list[Path], config: Config
) -> dict[str, Estimate | None]:
    index_of = {problem.group: index for index, problem in enumerate(asked)}

    def per_problem(responses: list[Trace], values: Sequence[Any]) -> np.ndarray:
        sums = np.zeros((len(asked), len(values[0])))
        np.add.at(sums, [index_of[response.group] for response in responses], values)
        return sums.T

    def grades(responses: list[Trace]) -> np.ndarray:
        return per_problem(responses, [(trace.correct is True, trace.correct is not None) for trace in responses])

    def all_steps(responses: list[Trace]) -> np.ndarray:
        return per_problem(responses, [(len(tokenizer.trace_ids(trace)),) for trace in responses])[0]

    ours, theirs = _sample(model, asked, files[0], config), _sample(control, asked, files[1], config)
    tokenizer = load_tokenizer(model, config.chat)
    counts = [count_steps(trace, tokenizer, config.moves) for trace in ours]
    steps, base_steps, leaked, answer_steps = per_problem(ours, counts)
    measures = {
        "sampled_savings": estimate(_savings, steps, base_steps),
        "sampled_leak": estimate(np.divide, leaked, answer_steps),
        # Fewer steps for a text are no gain if the policy writes more of it.
        "step_change": estimate(lambda steps, base: steps / base - 1, all_steps(ours), all_steps(theirs)),
    }
    if any(problem.ground_truth is not None for problem in asked):
        our_grades, their_grades = grades(ours), grades(theirs)
        measures["accuracy"] = estimate(np.divide, *our_grades)
        measures["control_accuracy"] = estimate(np.divide, *their_grades)
        measures["accuracy_change"] = estimate(
            lambda right, graded, their_right, their_graded: right / graded - their_right / their_graded,
            *our_grades,
            *their_grades,
        )
    return measures
