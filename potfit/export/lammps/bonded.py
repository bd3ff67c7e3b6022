"""The route for bonds, angles and dihedrals."""

import math
from typing import Any

import numpy as np

from potfit.export.lammps.checks import ELECTRONVOLT
from potfit.export.lammps.route import Route
from potfit.models.bonded import Bonded
from potfit.models.topology import term_types

_STYLES = {"bonds": "harmonic", "angles": "harmonic", "dihedrals": "fourier"}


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
