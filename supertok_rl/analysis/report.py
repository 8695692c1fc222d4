"""The one-file HTML page, for a set of traces or for a run folder."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from supertok_rl.analysis import run_folder
from supertok_rl.analysis.evidence import Evidence
from supertok_rl.analysis.measures import Measurer, bootstrap_of
from supertok_rl.analysis.page.parts import Page, Section
from supertok_rl.analysis.page.reader import embed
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
from supertok_rl.runs.kinds import REPORT
from supertok_rl.runs.results import writing
from supertok_rl.traces.loading import read_traces
from supertok_rl.traces.record import Trace
from supertok_rl.vocab.table import TABLE_FILE, Supertokens
from supertok_rl.vocab.tokenizer import TokenizerLike

_NAMES_IN_TITLE = 2


def write_report(
    traces: Iterable[Trace],
    out: PathLike,
    config: ConfigLike = None,
    *,
    tokenizer: TokenizerLike | None = None,
    vocab: Supertokens | PathLike | None = None,
    overwrite: bool = False,
) -> None:
    """Statistics use every trace; the page holds the text of a sample. `vocab`, as a folder, adds mining's plots."""
    config = as_config(config)
    with writing(_page_path(out), REPORT, overwrite) as scratch:
        survey = Survey("", traces, Measurer(config, tokenizer, vocab))
        measures = survey.measures
        if not len(measures):
            raise InputError("There are no traces to report on.")
        sections = _trace_sections([survey], config)
        if measures.table is not None:
            folder = None if isinstance(vocab, Supertokens | None) else Path(vocab)
            sections.append(
                supertokens_section(measures.table, folder and (folder if folder.is_dir() else folder.parent))
            )
        files = list(dict.fromkeys(Path(file).name for file, _, _ in measures.sources if file))
        facts = [_some(measures.models), _some(sorted({name for name, _ in measures.problems if name}))]
        warnings = []
        if len(measures.models) > 1:
            warnings.append(
                f"These traces come from {len(measures.models)} models, so figures over all traces also reflect how "
                "the models differ. Figures within a problem compare one model's rollouts only."
            )
        page = Page(
            title=_some(files) or "Reasoning traces",
            facts=list(filter(None, facts)),
            tiles=[tile for section in sections for tile in section.tiles],
            sections=sections,
            warnings=warnings,
            confidence=config.analysis.confidence,
        )
        scratch.write_text(render(page), encoding="utf-8")


def write_run_report(
    folder: PathLike,
    out: PathLike,
    config: ConfigLike = None,
    *,
    tokenizer: TokenizerLike | None = None,
    overwrite: bool = False,
) -> None:
    """Before and after, from whatever stages have finished. Without `config`, the run's own settings apply."""
    folder = Path(folder)
    config = as_config(next(iter(run_folder.run_settings(folder)), None) if config is None else config)
    with writing(_page_path(out), REPORT, overwrite) as scratch:
        record, metrics = run_folder.read_object(folder / "run.json"), run_folder.read_metrics(folder)
        measurer = Measurer(config, tokenizer or run_folder.extended_model(folder))
        surveys = [
            Survey(name, read_traces(folder / file), measurer)
            for name, file in run_folder.STAGES.items()
            if (folder / file).is_file()
        ]
        sections = [training_section(surveys, metrics, run_folder.read_object(folder / "gate.json"), config)]
        if surveys:
            sections += _trace_sections(surveys, config)
        if (folder / "vocab" / TABLE_FILE).is_file():
            sections.append(supertokens_section(Supertokens.load(folder / "vocab"), folder / "vocab"))
        elif not (surveys or metrics):
            raise InputError(f"{folder} holds no supertokens, training metrics or evaluations yet. Let the run go on.")
        facts = [_model_name(record), f"seed {record['seed']}" if "seed" in record else ""]
        facts.append(counted(max(metrics), "training step") if metrics else "")
        page = Page(
            title=f"Run {folder.resolve().name}",
            facts=list(filter(None, facts)),
            tiles=sections[0].tiles,
            synthetic=bool(record.get("synthetic")),
            scope=surveys[0].name if surveys else "",
            sections=sections,
            confidence=config.analysis.confidence,
        )
        scratch.write_text(render(page), encoding="utf-8")


def _page_path(out: PathLike) -> Path:
    """With a shell's glob after a bare `--out`, a file of traces would otherwise be the one to be replaced."""
    if Path(out).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out is {out}; the report is a web page, so its name must end in .html.")
    return Path(out)


def _trace_sections(surveys: list[Survey], config: Config) -> list[Section]:
    """Whether the signals mean anything is a question about the model before training, so the first set answers it."""
    first = surveys[0]
    pooled, within = (Evidence(first.measures, bootstrap_of(config), within=flag) for flag in (False, True))
    return [
        waste_section(surveys, embed(surveys, config)),
        signals_section(first, pooled, within),
        transitions_section(first.measures, pooled, within),
        stops_section(first),
    ]


def _model_name(record: dict[str, Any]) -> str:
    """Two parts are a hub name, and enough of a local path to know it by."""
    return "/".join(Path(str(record.get("base_model") or "")).parts[-2:])


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_IN_TITLE
    return ", ".join(name[:80] for name in names[:_NAMES_IN_TITLE]) + (f" and {more:,} more" if more > 0 else "")
