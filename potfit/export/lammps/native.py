"""Styles that need no Python: `table`, `eam/fs`, `pace` and those of bonded terms."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from potfit.export.lammps.checks import ELECTRONVOLT
from potfit.export.lammps.pace import pace_text
from potfit.export.lammps.route import Route, Style
from potfit.export.lammps.table import constants_text, setfl_text, table_name, table_text
from potfit.models.beads.bonded import Bonded
from potfit.models.beads.topology import term_types
from potfit.models.protocol import abilities_of
from potfit.models.sum import plain_terms
from potfit.potential import Potential

_PACKAGES = {"eam/fs": "MANYBODY", "pace": "ML-PACE"}
_EVALUATOR = "potfit_pace"
_CHOICE_OF_EVALUATOR = [
    "# The recursive evaluator is faster, but KOKKOS has only the other.",
    f"variable {_EVALUATOR} string recursive",
    f'if "$(is_active(package,kokkos))" then "variable {_EVALUATOR} string product"',
]
_STYLES = {"bonds": "harmonic", "angles": "harmonic", "dihedrals": "fourier"}


def is_native(potential: Potential) -> bool:
    """Whether LAMMPS has a pair style for each of its terms."""
    terms = plain_terms(potential.model, potential.params)
    return all(abilities_of(model).form in ("pairs", "eam", "ace") for model, _ in terms)


def native_route(
    potential: Potential, types: Sequence[int], terms: list[tuple[Any, Any]] | None = None
) -> Route:
    """The route for a potential that `is_native`, or for its references and some pair terms.

    `types` are the atomic numbers of the atom types.
    """
    potential = potential.astype("float64")
    terms = plain_terms(potential.model, potential.params) if terms is None else terms
    pairs = [term for term in terms if abilities_of(term[0]).only_pairs]
    symbols = [chemical_symbols[number] for number in types]
    references = dict(potential.reference_energies)
    files: dict[str, str | bytes] = {}
    styles: list[Style] = []

    def add_many_body(name: str, stem: str, suffix: str, text: str) -> None:
        earlier = sum(style.name == name for style in styles)
        file = f"{stem}{f'_{earlier + 1}' if earlier else ''}.{suffix}"
        files[file] = text
        styles.append(
            Style(
                name, f"${{{_EVALUATOR}}}" * (name == "pace"), [("* *", " ".join([file, *symbols]))]
            )
        )

    for model, params in terms:
        if (form := abilities_of(model).form) == "eam":
            # Longer pair terms would coarsen its grid, and they go into a table instead.
            folded = [pair for pair in pairs if pair[0].cutoff <= model.cutoff]
            pairs = [pair for pair in pairs if pair[0].cutoff > model.cutoff]
            text = setfl_text(model, params, list(dict.fromkeys(symbols)), references, folded)
            add_many_body("eam/fs", "potential", "eam.fs", text)
        elif form == "ace":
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
    before = _CHOICE_OF_EVALUATOR if "ML-PACE" in packages else []
    return Route(styles, files, {"packages": packages}, before)


def bonded_route(model: Bonded, params: Any) -> Route:
    """It has no pair style."""
    exact = {kind: np.asarray(own, np.float64) for kind, own in params.items()}
    lines = []
    for kind, rows in model.values(exact, np).items():
        lines += ["", f"{kind[:-1]}_style {_STYLES[kind]}"]
        types = term_types(model.topology, kind)[0]
        for index, (names, row) in enumerate(zip(types, rows.tolist(), strict=True), 1):
            numbers = " ".join(_coefficients(kind, row))
            lines.append(f"{kind[:-1]}_coeff {index} {numbers}  # {'-'.join(names)}")
    packages = ["MOLECULE"] + ["EXTRA-MOLECULE"] * bool(model.dihedrals)
    reach = model.cutoff * (2 if model.dihedrals else 1)
    return Route([], {}, {"packages": packages}, after=lines, reach=reach)


def _coefficients(kind: str, row: list[float]) -> list[str]:
    # LAMMPS has the half inside its constants.
    if kind != "dihedrals":
        return [_energy(row[1] / 2), f"{math.degrees(row[0]) if kind == 'angles' else row[0]:.14g}"]
    # Its terms are K (1 + cos(nφ − d)). One more, with n = 0, takes the constants off again.
    waves = [
        (math.hypot(cosine, sine), order, math.degrees(math.atan2(sine, cosine)))
        for order, (cosine, sine) in enumerate(zip(row[::2], row[1::2], strict=True), 1)
    ]
    waves.append((-sum(wave[0] for wave in waves) / 2, 0, 0.0))
    return [str(len(waves)), *(f"{_energy(size)} {n} {phase:.14g}" for size, n, phase in waves)]


def _energy(value: float) -> str:
    """So many eV, in the unit of the run."""
    return f"$({value:.14g}*v_{ELECTRONVOLT})"
