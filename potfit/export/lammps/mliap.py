"""The route for networks: `pair_style mliap unified`, served by a process that runs potfit.

LAMMPS embeds a Python of its own, which seldom has potfit and may be of another version. It runs
only `start.py` and `bridge.py`, copied into the folder. They start `worker.py` in potfit's Python.
"""

import sys
from collections.abc import Sequence
from importlib import resources

from ase.data import chemical_symbols

from potfit.export.folder import POTENTIAL, potential_bytes
from potfit.export.lammps.route import Route
from potfit.models import Equivariant, Model, Sum
from potfit.models.ensemble import Ensemble
from potfit.potential import Potential

# LAMMPS's default in metal units, in Å.
_SKIN = 2.0


def layers_of(model: Model) -> int:
    """Over how many edges in a row an atom's energy sees, for a model that potfit ships."""
    if isinstance(model, Sum):
        return max(map(layers_of, model.terms))
    if isinstance(model, Ensemble):
        return layers_of(model.member)
    return model.layers if isinstance(model, Equivariant) else 1


def mliap_route(potential: Potential, types: Sequence[int]) -> Route:
    """`types` are the atomic numbers of the atom types."""
    sources = resources.files(__package__)
    files: dict[str, str | bytes] = {
        POTENTIAL: potential_bytes(
            potential, "It runs in ASE, i-PI, jax-md and OpenMM, but not in LAMMPS."
        ),
        "potfit_start.py": (sources / "start.py").read_bytes(),
        "potfit_bridge.py": (sources / "bridge.py").read_bytes(),
    }
    layers = layers_of(potential.model)
    commands = [
        "python potfit_start input 1 SELF format p file potfit_start.py",
        "python potfit_start invoke",
        f"pair_style mliap unified EXISTS {int(layers > 1)}",
        f"pair_coeff * * {' '.join(chemical_symbols[number] for number in types)}",
    ]
    if layers > 1:
        reach = layers * potential.cutoff
        commands += [
            "",
            f"# {layers} layers see {reach:g} A. Ghost atoms must cover that and the skin.",
            f"comm_modify cutoff {reach + _SKIN + 0.01:.10g}",
            "# Never evaluated. It makes LAMMPS refuse a run in which they do not.",
            'if "$(is_defined(compute,potfit_ghosts))" then "uncompute potfit_ghosts"',
            f"compute potfit_ghosts all rdf 1 cutoff {reach:.10g}",
        ]
    facts = {
        "packages": ["ML-IAP", "PYTHON"],
        "python": sys.executable,
        "potential": POTENTIAL,
        "cutoff": potential.cutoff,
        "layers": layers,
    }
    return Route(commands, files, facts)
