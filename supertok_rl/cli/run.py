from pathlib import Path
from typing import Annotated

import typer

from supertok_rl.cli import options


def command(
    recipe: Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe's name, such as demo, or a YAML file.")],
    verl_overrides: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="verl's settings, as Hydra takes them.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder. [default: runs/RECIPE]")] = None,
    until: Annotated[str | None, typer.Option(metavar="STAGE", help="Stop once this stage has finished.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say which stages would run, and write nothing.")] = False,
    config: options.ConfigFiles = None,
    overrides: options.Overrides = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete outdated outputs, which are otherwise set aside.")
    ] = False,
) -> None:
    """Run the whole pipeline into one folder. Repeat the command to resume."""
    from supertok_rl.hosts.verl.recipe import load_recipe
    from supertok_rl.pipeline.runner import run

    composed = load_recipe(recipe, verl_overrides or (), config or (), overrides or ())
    run(composed, out or Path("runs", Path(recipe).stem), until=until, dry_run=dry_run, overwrite=overwrite)
