"""Choosing the routes for a potential's terms. Networks go through `pair_style mliap unified`."""

import functools
import sys
from collections.abc import Sequence
from importlib import resources
from typing import Any

from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.folder import POTENTIAL, potential_bytes
from potfit.export.lammps.native import bonded_route, is_native, native_route
from potfit.export.lammps.route import Route, Style
from potfit.models import Sum
from potfit.models.protocol import abilities_of
from potfit.models.sum import plain_terms
from potfit.potential import Potential


def route_for(potential: Potential, types: Sequence[int]) -> Route:
    """`types` are the atomic numbers of the atom types."""
    model: Any = potential.model
    if potential.abilities.form == "beads":
        return _with_bonds(potential, list(zip(model.terms, potential.params, strict=True)), types)
    if potential.topology and potential.topology.bonds:
        raise PotfitError(
            "LAMMPS cannot run an ensemble or a Sum of potentials with bonds. Export one of "
            "potential.members, or add terms with thermo.add_model."
        )
    return (native_route if is_native(potential) else mliap_route)(potential, types)


def _with_bonds(potential: Potential, terms: list[tuple[Any, Any]], types: Sequence[int]) -> Route:
    routes, pairs, others = [], list[Any](), list[Any]()
    for term in terms:
        if (abilities := abilities_of(term[0])).form == "bonded":
            routes.append(bonded_route(*term))
        else:
            (pairs if abilities.only_pairs else others).append(term)
    if others:
        models, params = zip(*others, strict=True)
        rest = Potential(Sum(models), list(params), {}, potential.dtype)
        # Pair terms inside a many-body term have no exclusions, which a table would give them.
        inner = any(abilities_of(model).only_pairs for model, _ in plain_terms(rest.model))
        routes.append((native_route if is_native(rest) and not inner else mliap_route)(rest, types))
    plain = [own for term in pairs for own in plain_terms(*term)]
    routes.append(native_route(potential, types, plain))
    route = functools.reduce(Route.overlaid, routes)
    if not pairs and not others:
        # The bonds need a neighbor list, for LAMMPS to move atoms between its ranks.
        route.styles.append(Style("zero", f"{potential.cutoff:.10g}", [("* *", "")]))
    return route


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
