"""Choosing the routes for a potential's terms."""

import functools
from collections.abc import Sequence
from typing import Any

from potfit.exceptions import PotfitError
from potfit.export.lammps.mliap import mliap_route
from potfit.export.lammps.native import bonded_route, is_native, native_route
from potfit.export.lammps.route import Route, Style
from potfit.models import Sum
from potfit.models.beads.bonded import Bonded
from potfit.models.beads.model import BeadModel, is_only_pairs
from potfit.models.sum import plain_terms
from potfit.potential import Potential


def route_for(potential: Potential, types: Sequence[int]) -> Route:
    """`types` are the atomic numbers of the atom types."""
    model, has_bonds = potential.model, bool(potential.topology and potential.topology.bonds)
    if isinstance(model, BeadModel):
        terms = list(zip(model.terms, potential.params, strict=True))
        if has_bonds:
            return _with_bonds(potential, terms, types)
        potential = _sum_of(terms, potential, potential.reference_energies)
    elif has_bonds:
        raise PotfitError(
            "LAMMPS cannot run an ensemble or a Sum of potentials with bonds. Export one of "
            "potential.members, or add terms with thermo.add_model."
        )
    return (native_route if is_native(potential) else mliap_route)(potential, types)


def _with_bonds(potential: Potential, terms: list[tuple[Any, Any]], types: Sequence[int]) -> Route:
    routes = [bonded_route(*term) for term in terms if isinstance(term[0], Bonded)]
    terms = [term for term in terms if not isinstance(term[0], Bonded)]
    pairs = [term for term in terms if is_only_pairs(term[0])]
    if others := [term for term in terms if not is_only_pairs(term[0])]:
        rest = _sum_of(others, potential, {})
        # Pair terms inside a many-body term have no exclusions, which a table would give them.
        inner = any(is_only_pairs(model) for model, _ in plain_terms(rest.model, rest.params))
        routes.append((native_route if is_native(rest) and not inner else mliap_route)(rest, types))
    plain = [own for term in pairs for own in plain_terms(*term)]
    routes.append(native_route(potential, types, plain))
    route = functools.reduce(Route.overlaid, routes)
    if not pairs and not others:
        # The bonds need a neighbor list, for LAMMPS to move atoms between its ranks.
        route.styles.append(Style("zero", f"{potential.cutoff:.10g}", [("* *", "")]))
    return route


def _sum_of(terms: list[tuple[Any, Any]], potential: Potential, references: Any) -> Potential:
    models, params = zip(*terms, strict=True)
    return Potential(Sum(models), list(params), references, potential.dtype)
