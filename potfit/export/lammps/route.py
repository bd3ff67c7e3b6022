"""`Route`: one way of running a potential in LAMMPS."""

from collections.abc import Sequence
from typing import Any, NamedTuple

# LAMMPS's default in metal units, in Å.
SKIN = 2.0


class Style(NamedTuple):
    """A pair style. Each of its coefficients is two atom types and what follows them."""

    name: str
    settings: str
    coefficients: list[tuple[str, str]]


class Route(NamedTuple):
    """Attributes:
    styles: The pair styles, which are overlaid.
    files: Those that they read.
    facts: For the record. "packages" lists those that LAMMPS needs.
    before, after: Commands around the pair styles.
    reach: Å that ghost atoms must cover, where that may be more than the styles' cutoffs.
    """

    styles: list[Style]
    files: dict[str, str | bytes]
    facts: dict[str, Any]
    before: Sequence[str] = ()
    after: Sequence[str] = ()
    reach: float = 0.0

    def overlaid(self, other: "Route") -> "Route":
        """The route of the sum."""
        packages = sorted({*self.facts["packages"], *other.facts["packages"]})
        return Route(
            self.styles + other.styles,
            self.files | other.files,
            self.facts | other.facts | {"packages": packages},
            [*self.before, *other.before],
            [*self.after, *other.after],
            max(self.reach, other.reach),
        )

    def commands(self) -> list[str]:
        """The lines of potential.in that set it up."""
        names, several = [style.name for style in self.styles], len(self.styles) > 1
        declared = " ".join(f"{style.name} {style.settings}".strip() for style in self.styles)
        lines = [*self.before, f"pair_style {'hybrid/overlay ' * several}{declared}"]
        for index, style in enumerate(self.styles):
            which = [style.name] * several
            if names.count(style.name) > 1:
                which.append(str(names[: index + 1].count(style.name)))
            for pair, rest in style.coefficients:
                lines.append(" ".join(["pair_coeff", pair, *which, rest]).strip())
        if self.reach:
            lines += [
                "",
                f"# An atom's energy sees {self.reach:g} A. Ghosts must cover that and the skin.",
                f"comm_modify cutoff {self.reach + SKIN + 0.01:.10g}",
            ]
        return [*lines, *self.after]
