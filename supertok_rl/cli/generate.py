from pathlib import Path
from typing import Annotated

import typer

from supertok_rl.cli import options


def command(
    model: Annotated[str, typer.Option(metavar="M", help="A hub name or a folder.")],
    problems: Annotated[list[str], typer.Option(metavar="FILE", help="A file of problems; repeatable.")],
    out: Annotated[Path, typer.Option(metavar="FILE.jsonl", help="The graded traces. A killed run resumes.")],
    samples: Annotated[int | None, typer.Option(help="Responses per problem.")] = None,
    max_tokens: Annotated[int | None, typer.Option(help="The longest response.")] = None,
    early_stop: Annotated[bool | None, typer.Option("--early-stop", help="Close thinking that loops.")] = None,
    address: Annotated[str | None, typer.Option(help="A Ray cluster to sample on: auto, or HOST:PORT.")] = None,
    config: options.ConfigFiles = None,
    overrides: options.Overrides = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Sample and grade traces, keeping their ids and log-probabilities."""
    from supertok_rl.errors import require_extra
    from supertok_rl.runs.kinds import SAMPLES
    from supertok_rl.runs.results import check_destination
    from supertok_rl.traces.problems import read_problems

    settings = options.settings(
        config, overrides, generate__samples=samples, generate__max_tokens=max_tokens, generate__early_stop=early_stop
    )
    require_extra("sft")
    check_destination(out, SAMPLES, overwrite, [problems, config])
    questions = read_problems(problems, config=settings)

    from supertok_rl.sampling.generate import generate  # torch takes seconds to load, so bad input fails first

    generate(model, questions, out, settings, overwrite, address=address)
