"""Renders a model's chat template without transformers, in the environment that templates are written for."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from supertok_rl.errors import InputError


class _GenerationBlock(Extension):
    """`{% generation %}` marks the assistant's text for training masks; in a prompt it is just its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


@lru_cache(maxsize=16)
def _compile(template: str) -> Template:
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationBlock]
    )
    # Jinja's own filter escapes HTML, which would change the prompt.
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False, **options})
    environment.globals.update(raise_exception=_refuse, strftime_now=lambda pattern: datetime.now().strftime(pattern))
    return environment.from_string(template)


def render_prompt(
    template: str, messages: Sequence[Mapping[str, Any]], owner: str, variables: Mapping[str, Any]
) -> str:
    """The text after which the model writes its response."""
    defaults = {"add_generation_prompt": True, "tools": None, "documents": None}
    try:
        return _compile(template).render({**defaults, **variables, "messages": list(messages)})
    except (TemplateError, TypeError) as error:
        raise InputError(f"The chat template of {owner} cannot render this prompt: {error}") from None
