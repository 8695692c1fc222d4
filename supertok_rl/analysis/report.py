"""The one-file HTML page, for a set of traces or for a run folder."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from supertok_rl.analysis import run_folder
from supertok_rl.analysis.compare import compare_measures
from supertok_rl.analysis.evidence import Evidence
from supertok_rl.analysis.measures import Measurer, Measures, bootstrap_of
from supertok_rl.analysis.page.advice import Arguments, Inputs, advise, advise_after_run
from supertok_rl.analysis.page.parts import Page, Section
from supertok_rl.analysis.page.reader import traces_section
from supertok_rl.analysis.page.render import render
from supertok_rl.analysis.page.signals import signals_section
from supertok_rl.analysis.page.stops import stops_section
from supertok_rl.analysis.page.supertokens import supertokens_section
from supertok_rl.analysis.page.survey import Survey
from supertok_rl.analysis.page.training import training_section
from supertok_rl.analysis.page.transitions import transitions_section
from supertok_rl.analysis.page.waste import waste_section
from supertok_rl.analysis.wording import counted
from supertok_rl.config import Config, ConfigLike, as_config
from supertok_rl.errors import InputError
from supertok_rl.runs.atomic import PathLike
from supertok_rl.runs.kinds import EXTENDED_MODEL, REPORT
from supertok_rl.runs.results import writing
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.table import TABLE_FILE, Supertokens
from supertok_rl.vocab.tokenizer import TokenizerLike

_NAMES_IN_TITLE = 2
_SYNTHETIC = (
    "This run is synthetic: a tiny policy on a generated task. It shows that the pipeline works, and says nothing of "
    "real models."
)


def write_report(
    traces: Iterable[Trace],
    out: PathLike,
    config: ConfigLike = None,
    *,
    tokenizer: TokenizerLike | None = None,
    vocab: Supertokens | PathLike | None = None,
    overwrite: bool = False,
    arguments: Arguments | None = None,
) -> str:
    """Write the page, and return its first screen as text. Statistics use every trace; the page holds a sample's text.

    `vocab`, as a folder, adds mining's plots. `arguments` are those of the command line.
    """
    config = as_config(config)
    with writing(_page_path(out), REPORT, overwrite) as scratch:
        survey = Survey("", traces, Measurer(config, tokenizer, vocab))
        measures = survey.measures
        if not len(measures):
            raise InputError("There are no traces to report on.")
        files = list(dict.fromkeys(file for file, _, _ in measures.sources if file))
        folder = None if isinstance(vocab, Supertokens | None) else Path(vocab)
        advice = advise(survey, Inputs(arguments or Arguments(files), tokenizer, folder, measures.models))
        sections = [waste_section([survey], advice), *_trace_sections([survey], config)]
        if measures.table is not None:
            sections.append(
                supertokens_section(measures.table, folder and (folder if folder.is_dir() else folder.parent))
            )
        title = _some([Path(file).name for file in files]) or "Reasoning traces"
        facts = [_some(measures.models), _some(sorted({name for name, _ in measures.problems if name}))]
        warnings = []
        if len(measures.models) > 1:
            warnings.append(
                f"These traces come from {len(measures.models)} models, so figures over all traces also reflect how "
                "the models differ. Figures within a problem compare one model's rollouts only."
            )
        return _write(scratch, title, [*facts, *_sizes(measures)], warnings, sections, config)


def write_run_report(
    folder: PathLike,
    out: PathLike,
    config: ConfigLike = None,
    *,
    tokenizer: TokenizerLike | None = None,
    overwrite: bool = False,
) -> str:
    """Before and after, from whatever stages have finished. Without `config`, the run's own settings apply."""
    folder = Path(folder)
    config = as_config(next(iter(run_folder.run_settings(folder)), None) if config is None else config)
    with writing(_page_path(out), REPORT, overwrite) as scratch:
        record, metrics = run_folder.read_object(folder / "run.json"), run_folder.read_metrics(folder)
        measurer = Measurer(config, tokenizer or run_folder.extended_model(folder))
        files = {name: folder / file for name, file in run_folder.STAGES.items() if (folder / file).is_file()}
        surveys = [Survey(name, read_traces(file), measurer) for name, file in files.items()]
        comparisons = [compare_measures(surveys[0].measures, later.measures, config) for later in surveys[1:]]
        sections = [training_section(folder, surveys, comparisons, config)]
        if surveys:
            advice = advise_after_run(surveys[-1], folder, files[surveys[-1].name])
            opening = waste_section(surveys, advice, comparisons[-1] if comparisons else None)
            sections = [opening, *sections, *_trace_sections(surveys, config)]
        if (folder / "vocab" / TABLE_FILE).is_file():
            kept = run_folder.read_object(folder / "extended" / EXTENDED_MODEL.marker).get("supertokens")
            sections.append(supertokens_section(Supertokens.load(folder / "vocab"), folder / "vocab", kept))
        elif not (surveys or metrics):
            raise InputError(f"{folder} holds no supertokens, training metrics or evaluations yet. Let the run go on.")
        facts = [_model_name(record), f"seed {record['seed']}" if "seed" in record else ""]
        facts.append(counted(max(metrics), "training iteration") if metrics else "")
        title, warnings = f"Run {folder.resolve().name}", []
        if record.get("synthetic"):
            title, warnings = f"{title} (synthetic)", [_SYNTHETIC]
        return _write(scratch, title, facts, warnings, sections, config)


def _write(
    file: Path, title: str, facts: list[str], warnings: list[str], sections: list[Section], config: Config
) -> str:
    warnings = [*warnings, *(warning for section in sections for warning in section.warnings)]
    page = Page(title, list(filter(None, facts)), warnings, sections, config.analysis.confidence)
    file.write_text(render(page), encoding="utf-8")
    advice = sections[0].content.get("advice")
    return "\n\n".join(filter(None, [*warnings, sections[0].answer, advice and advice.as_text()]))


def _sizes(measures: Measures) -> list[str]:
    outcomes = (f"{mask.sum():,} {name.lower()}" for name, mask in measures.classes.items())
    marked = np.count_nonzero((measures["correct"] == 1) & (measures["truncated"] > 0))
    problems = counted(len(set(measures.problems)), "problem")
    return [
        f"{counted(len(measures), 'trace')} of {problems}: {', '.join(outcomes)}"
        + (f" ({marked:,} of the cut-off are marked right)" if marked else ""),
        f"median {np.median(measures[measures.unit]):,.0f} {measures.unit}",
    ]


def _page_path(out: PathLike) -> Path:
    """With a shell's glob after a bare `--out`, a file of traces would otherwise be the one to be replaced."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}; the report is a web page, so its name must end in .html.")
    return Path(out)


def _trace_sections(surveys: list[Survey], config: Config) -> list[Section]:
    """Stopping is for the policy that will be used. Signals are judged on the one before training."""
    first, last = surveys[0], surveys[-1]
    pooled, within = (Evidence(first.measures, bootstrap_of(config), within=flag) for flag in (False, True))
    return [
        traces_section(surveys, config),
        replace(stops_section(last), stage=last.name),
        replace(signals_section(first, pooled, within), stage=first.name),
        replace(transitions_section(first.measures, pooled, within), stage=first.name),
    ]


def _model_name(record: dict[str, Any]) -> str:
    """Two parts are a hub name, and enough of a local path to know it by."""
    return "/".join(Path(str(record.get("base_model") or "")).parts[-2:])


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_IN_TITLE
    return ", ".join(name[:80] for name in names[:_NAMES_IN_TITLE]) + (f" and {more:,} more" if more > 0 else "")
