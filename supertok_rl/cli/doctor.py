from typing import Annotated

import typer

from supertok_rl.cli import options


def command(
    arguments: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RECIPE] [KEY=VALUE]...", help="A recipe or a verl config file, and verl's overrides."),
    ] = None,
    model: Annotated[str | None, typer.Option(metavar="M", help="A hub name or a folder.")] = None,
    problems: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Training problems; repeatable.")] = None,
    traces: Annotated[list[str] | None, typer.Option(metavar="FILE", help="Stored traces; repeatable.")] = None,
    config: options.ConfigFiles = None,
    overrides: options.Overrides = None,
) -> None:
    """Check versions, settings, grader, model and data before GPUs are taken. Exits with 1 on any error."""
    from supertok_rl.pipeline.doctor import Doctor

    verl_overrides = list(arguments or ())
    recipe = verl_overrides.pop(0) if verl_overrides and "=" not in verl_overrides[0] else None
    doctor = Doctor(recipe, verl_overrides, config or (), overrides or (), model, problems or (), traces or ())
    failed = False
    for note in doctor.notes():
        print(f"{note.level:8}{note.subject:10}{note.message}", flush=True)
        failed |= note.level == "error"
    raise typer.Exit(int(failed))
