from pathlib import Path
from typing import Annotated

import typer

from supertok_rl.cli import options
from supertok_rl.errors import require_extra


def command(
    traces: options.Traces,
    model: Annotated[str, typer.Option(metavar="DIR", help="The folder that `extend` wrote.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the trained model goes.")],
    mode: Annotated[str | None, typer.Option(metavar="layers|lora|rows|full", help="What trains.")] = None,
    control: Annotated[bool, typer.Option("--control", help="Run the same SFT without supertokens.")] = False,
    config: options.ConfigFiles = None,
    overrides: options.Overrides = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Teach an extended model to think in its supertokens. Repeat the command to resume."""
    chosen = options.settings(config, overrides, sft__mode=mode, sft__control=control or None)
    require_extra("sft")
    from supertok_rl.policy.sft import sft

    sft(traces, model, out, chosen, overwrite)
