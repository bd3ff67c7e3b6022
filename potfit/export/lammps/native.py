"""Pair styles that need no Python: `table`, `eam/fs` and `pace`, overlaid as the terms demand."""

import itertools
from collections.abc import Sequence
from typing import Any

from ase.data import chemical_symbols

from potfit.export.lammps.route import Route, Style
from potfit.export.lammps.table import constants_text, table_name, table_text
from potfit.export.pace import pace_text
from potfit.export.setfl import setfl_text
from potfit.models.ace import ACE
from potfit.models.eam import EAM
from potfit.models.pairwise import is_pair_term
from potfit.models.sum import plain_terms
from potfit.potential import Potential

_PACKAGES = {"eam/fs": "MANYBODY", "pace": "ML-PACE"}


def is_native(potential: Potential) -> bool:
    """Whether LAMMPS has a pair style for each of its terms."""
    terms = plain_terms(potential.model, potential.params)
    return all(is_pair_term(model) or type(model) in (EAM, ACE) for model, _ in terms)


def native_route(
    potential: Potential, types: Sequence[int], terms: list[tuple[Any, Any]] | None = None
) -> Route:
    """The route for a potential that `is_native`, or for its references and some pair terms.

    `types` are the atomic numbers of the atom types.
    """
    potential = potential.astype("float64")
    terms = plain_terms(potential.model, potential.params) if terms is None else terms
    pairs = [term for term in terms if is_pair_term(term[0])]
    symbols = [chemical_symbols[number] for number in types]
    references = dict(potential.reference_energies)
    files: dict[str, str | bytes] = {}
    styles: list[Style] = []

    def add_many_body(name: str, stem: str, suffix: str, text: str) -> None:
        earlier = sum(style.name == name for style in styles)
        file = f"{stem}{f'_{earlier + 1}' if earlier else ''}.{suffix}"
        files[file] = text
        styles.append(Style(name, "", [("* *", " ".join([file, *symbols]))]))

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
        styles.append(Style("table", f"spline {points}", coefficients))
    if any(references[number] for number in types):
        text = constants_text({number: references[number] for number in types})
        add_many_body("eam/fs", "references", "eam.fs", text)
    packages = sorted({_PACKAGES[style.name] for style in styles if style.name in _PACKAGES})
    return Route(styles, files, {"packages": packages})
