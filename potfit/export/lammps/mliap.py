"""The route for networks: `pair_style mliap unified`, served by a process that runs potfit.

LAMMPS embeds a Python of its own, which seldom has potfit and may be of another version. It runs
only `start.py` and `bridge.py`, copied into the folder. They start `worker.py` in potfit's Python.
"""

import sys
from collections.abc import Sequence
from importlib import resources

from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.folder import POTENTIAL, potential_bytes
from potfit.export.lammps.route import Route, Style
from potfit.potential import Potential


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
    if (layers := potential.abilities.reach) is None:
        raise PotfitError("The model does not state its reach, so LAMMPS cannot place its ghosts.")
    before = [
        "python potfit_start input 1 SELF format p file potfit_start.py",
        "python potfit_start invoke",
    ]
    symbols = " ".join(chemical_symbols[number] for number in types)
    style = Style("mliap", f"unified EXISTS {int(layers > 1)}", [("* *", symbols)])
    reach = layers * potential.cutoff if layers > 1 else 0.0
    after = [
        "# Never evaluated. It makes LAMMPS refuse a run whose ghost atoms end too soon.",
        'if "$(is_defined(compute,potfit_ghosts))" then "uncompute potfit_ghosts"',
        f"compute potfit_ghosts all rdf 1 cutoff {reach:.10g}",
    ] * (layers > 1)
    facts = {
        "packages": ["ML-IAP", "PYTHON"],
        "python": sys.executable,
        "potential": POTENTIAL,
        "cutoff": potential.cutoff,
        "layers": layers,
    }
    return Route([style], files, facts, before, after, reach)
