from textwrap import wrap
from typing import Annotated

import typer

from supertok_rl.cli import options
from supertok_rl.errors import ConfigError


def command(
    key: Annotated[str, typer.Argument(metavar="[KEY]", help="A setting, or a section such as reward.")] = "",
    config: options.ConfigFiles = None,
    overrides: options.Overrides = None,
) -> None:
    """Print the settings: each one's value, meaning and range, and the results that it changes."""
    import orjson

    from supertok_rl.config.loading import literal, unknown_key
    from supertok_rl.config.setting import Result

    shown = [row for row in options.settings(config, overrides).walk() if not key or f"{row[0]}.".startswith(f"{key}.")]
    if not shown:
        raise ConfigError(unknown_key(key))
    for name, setting, value in shown:
        allowed = f"It is {setting.allowed}. " if setting.allowed else ""
        changes = ", ".join(str(kind.name).lower() for kind in Result if kind & setting.changes) or "no result"
        print(f"{name}={orjson.dumps(literal(value)).decode()}")
        print(*(f"    {line}" for line in wrap(f"{setting.help} {allowed}Changes: {changes}.", 96)), sep="\n")
