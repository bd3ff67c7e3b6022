"""HTML from Jinja templates. Every value is escaped, so users' text stays text."""

import functools
from pathlib import Path
from typing import Any

from potfit.support.wording import printable


def render(template: str, **values: Any) -> str:
    """`template` is a path within the package."""
    return str(_environment().get_template(template).render(values))


def html_of(macro: str, *arguments: Any) -> str:
    """What a macro of display.html gives."""
    return str(
        getattr(_environment().get_template("support/display.html").module, macro)(*arguments)
    )


@functools.cache
def _environment() -> Any:
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parents[1]),
        autoescape=True,
        finalize=lambda value: printable(value, "\n") if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
