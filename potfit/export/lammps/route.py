"""`Route`: one way of running a potential in LAMMPS."""

from typing import Any, NamedTuple


class Route(NamedTuple):
    """The commands that set the pair style, the files they read, and facts for the record."""

    commands: list[str]
    files: dict[str, str | bytes]
    facts: dict[str, Any]
