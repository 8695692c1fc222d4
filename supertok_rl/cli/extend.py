from pathlib import Path
from typing import Annotated

import typer

from supertok_rl.cli.options import ConfigFiles, Overrides, Overwrite, Traces, settings
from supertok_rl.errors import require_extra


def command(
    traces: Traces,
    model: Annotated[str, typer.Option(metavar="M", help="The base model: a hub name or a folder.")],
    vocab: Annotated[Path, typer.Option(metavar="DIR", help="The folder that `mine` wrote.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The Hugging Face folder to write.")],
    init: Annotated[str | None, typer.Option(metavar="distill|mean", help="How the new rows start.")] = None,
    config: ConfigFiles = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Add supertokens to a model, with rows fitted on a sample of the traces."""
    chosen = settings(config, overrides, extend__init=init)
    require_extra("sft")
    from supertok_rl.policy.extend import extend

    extend(traces, model, vocab, out, chosen, overwrite)
