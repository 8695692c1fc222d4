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
    rehearse: Annotated[
        bool, typer.Option("--rehearse", help="Run every stage small, and project the full run's hours and disk.")
    ] = False,
    config: options.ConfigFiles = None,
    overrides: options.Overrides = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete outdated outputs, which are otherwise set aside.")
    ] = False,
) -> None:
    """Run the whole pipeline into one folder. Repeat the command to resume."""
    from supertok_rl.hosts.verl.settings import require_verl

    require_verl()
    from supertok_rl.hosts.verl.recipe import cpu_notice, load_recipe
    from supertok_rl.pipeline import runner
    from supertok_rl.progress import say

    composed = load_recipe(recipe, verl_overrides or (), config or (), overrides or ())
    if notice := cpu_notice(composed):
        say(notice)
    out = out or Path("runs", Path(recipe).stem)
    if rehearse:
        runner.rehearse(composed, out, until=until, dry_run=dry_run)
    else:
        if not dry_run:
            runner.refuse_changing_record(composed, [recipe, *(config or ())], out)
        runner.run(composed, out, until=until, dry_run=dry_run, overwrite=overwrite)
