"""Pair styles that need no Python: `table`, `eam/fs` and `pace`, overlaid as the terms demand."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from ase.data import chemical_symbols

from potfit.export.lammps.route import Route
from potfit.export.lammps.table import constants_text, table_name, table_text
from potfit.export.pace import pace_text
from potfit.export.pairs import is_pair_term
from potfit.export.setfl import setfl_text
from potfit.models.ace import ACE
from potfit.models.eam import EAM
from potfit.models.sum import plain_terms
from potfit.potential import Potential

_PACKAGES = {"eam/fs": "MANYBODY", "pace": "ML-PACE"}


class _Style(NamedTuple):
    """A pair style. Each of its coefficients is two atom types and what follows them."""

    name: str
    settings: str
    coefficients: list[tuple[str, str]]


def is_native(potential: Potential) -> bool:
    """Whether LAMMPS has a pair style for each of its terms."""
    terms = plain_terms(potential.model, potential.params)
    return all(is_pair_term(model) or type(model) in (EAM, ACE) for model, _ in terms)


def native_route(potential: Potential, types: Sequence[int]) -> Route:
    """The route for a potential that `is_native`. `types` are the atomic numbers of the types."""
    potential = potential.astype("float64")
    terms = plain_terms(potential.model, potential.params)
    pairs = [term for term in terms if is_pair_term(term[0])]
    symbols = [chemical_symbols[number] for number in types]
    references = dict(potential.reference_energies)
    files: dict[str, str | bytes] = {}
    styles: list[_Style] = []

    def add_many_body(name: str, stem: str, suffix: str, text: str) -> None:
        earlier = sum(style.name == name for style in styles)
        file = f"{stem}{f'_{earlier + 1}' if earlier else ''}.{suffix}"
        files[file] = text
        styles.append(_Style(name, "", [("* *", " ".join([file, *symbols]))]))

    for model, params in terms:
        if isinstance(model, EAM):
            # Longer pair terms would coarsen its grid, and they go into a table instead.
            folded = [pair for pair in pairs if pair[0].cutoff <= model.cutoff]
            pairs = [pair for pair in pairs if pair[0].cutoff > model.cutoff]
            text = setfl_text(model, params, list(dict.fromkeys(symbols)), references, folded)
            add_many_body("eam/fs", "potential", "eam.fs", text)
        elif isinstance(model, ACE):
            add_many_body("pace", "potential", "yace", pace_text(model, params, references))
        else:
            continue
        references = dict.fromkeys(references, 0.0)
    if pairs:
        files["pairs.table"], points = table_text(pairs, types)
        coefficients = [
            (f"{i} {j}", f"pairs.table {table_name(first, second)}")
            for (i, first), (j, second) in itertools.combinations_with_replacement(
                enumerate(types, 1), 2
            )
        ]
        styles.append(_Style("table", f"spline {points}", coefficients))
    if any(references[number] for number in types):
        text = constants_text({number: references[number] for number in types})
        add_many_body("eam/fs", "references", "eam.fs", text)
    packages = sorted({_PACKAGES[style.name] for style in styles if style.name in _PACKAGES})
    return Route(_commands(styles), files, {"packages": packages})


def _commands(styles: list[_Style]) -> list[str]:
    names = [style.name for style in styles]
    declared = " ".join(f"{style.name} {style.settings}".strip() for style in styles)
    lines = [f"pair_style {'hybrid/overlay ' if len(styles) > 1 else ''}{declared}"]
    for index, style in enumerate(styles):
        which = [style.name] if len(styles) > 1 else []
        if names.count(style.name) > 1:
            which.append(str(names[: index + 1].count(style.name)))
        lines += [" ".join(["pair_coeff", pair, *which, rest]) for pair, rest in style.coefficients]
    return lines
