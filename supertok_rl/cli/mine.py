"""`supertok mine`"""

from pathlib import Path
from typing import Annotated

import typer

from supertok_rl.cli.options import ConfigFiles, Overrides, Overwrite, Tokenizer, Traces, settings


def command(
    traces: Traces,
    tokenizer: Tokenizer,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets supertokens.json and summary.json.")],
    size: Annotated[
        int | None, typer.Option(metavar="K", help="How many; by default it follows from the data.")
    ] = None,
    rule: Annotated[str | None, typer.Option(metavar="entropy|paper", help="How they are chosen.")] = None,
    scorer: Annotated[
        str | None, typer.Option(metavar="M", help="A model that measures surprisal, for traces without logprobs.")
    ] = None,
    config: ConfigFiles = None,
    overrides: Overrides = None,
    overwrite: Overwrite = False,
) -> None:
    """Choose supertokens from the thinking in traces."""
    from supertok_rl.mining.api import mine

    chosen = settings(config, overrides)
    mine(traces, tokenizer, chosen, size=size, rule=rule, scorer=scorer, out=out, overwrite=overwrite)
