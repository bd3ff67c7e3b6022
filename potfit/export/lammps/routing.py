"""Choosing the pair styles for a potential's terms."""

import functools
import math
import sys
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.folder import POTENTIAL, potential_bytes
from potfit.export.guard import describe_guard
from potfit.export.kim.writing import model_files
from potfit.export.lammps.checks import stop_if
from potfit.export.lammps.native import bonded_route, is_native, native_route
from potfit.export.lammps.program import lacks_package
from potfit.export.lammps.route import SKIN, Route, Style
from potfit.inference.estimator import domain_estimator, stored_estimator
from potfit.inference.native.building import BuildError
from potfit.inference.native.parameters import split
from potfit.models import Sum
from potfit.models.long_range.dispersion import Dispersion
from potfit.models.protocol import abilities_of
from potfit.models.sum import plain_terms
from potfit.potential import Potential
from potfit.support.destinations import PathLike

# Atoms per Å³ that the neighbor lists have room for, which is more than diamond has.
_HIGHEST_DENSITY = 0.25
_USUAL_LIST = 2000
# The functionals for which LAMMPS's dispersion/d3 is tested against dftd3, with their names there.
_IN_LAMMPS = {name: name for name in ("pbe", "pbe0", "revpbe", "tpss")}
_IN_LAMMPS |= {"blyp": "b-lyp", "b3lyp": "b3-lyp"}
_START = (
    "python potfit_start input 1 SELF format p file potfit_start.py",
    "python potfit_start invoke",
)


class Wishes(NamedTuple):
    """The arguments of `to_lammps` that bear on the route. `types` are atomic numbers."""

    types: Sequence[int]
    pair_style: str | None
    max_uncertainty: float | None
    lmp: PathLike | None

    @property
    def symbols(self) -> str:
        return " ".join(chemical_symbols[number] for number in self.types)

    @property
    def are_plain(self) -> bool:
        """Whether LAMMPS's own styles can meet them, which know no uncertainty."""
        return self.pair_style is None and self.max_uncertainty is None


def route_for(potential: Potential, wishes: Wishes) -> Route:
    if potential.abilities.form == "beads":
        return _with_bonds(potential, wishes)
    if potential.topology and potential.topology.bonds:
        raise PotfitError(
            "LAMMPS cannot run an ensemble or a Sum of potentials with bonds. Export one of "
            "potential.members, or add terms with thermo.add_model."
        )
    dispersion = potential.dispersion
    if "mesh" in potential.abilities.inputs:
        return _whole_route(potential, wishes, "its electrostatics have no cutoff")
    # With several layers, mliap would reserve memory for all the ghost atoms of the dispersion.
    if dispersion and (potential.abilities.reach != 1 or dispersion.functional not in _IN_LAMMPS):
        return _whole_route(potential, wishes, "LAMMPS's own dispersion cannot be added to it")
    if is_native(potential) and wishes.are_plain:
        route = native_route(potential, wishes.types)
    else:
        route = _engine_route(potential, wishes, hybrid=bool(dispersion))
    return route.overlaid(_dispersion_route(dispersion, wishes)) if dispersion else route


def _dispersion_route(dispersion: Dispersion, wishes: Wishes) -> Route:
    name = _IN_LAMMPS[dispersion.functional]
    settings = f"bj {name}  {dispersion.cutoff} {dispersion.coordination_cutoff}"
    style = Style("dispersion/d3", settings, [("* *", wishes.symbols)])
    return Route([style], {}, {"packages": ["EXTRA-PAIR"]}, after=_list_size(dispersion.cutoff))


def _whole_route(potential: Potential, wishes: Wishes, reason: str) -> Route:
    """`fix external`, with which each rank computes the whole system."""
    if wishes.pair_style:
        raise PotfitError(f"The potential needs fix external, since {reason}. Give no pair_style.")
    files, facts = _python_parts(potential, wishes)
    files["potfit_whole.py"] = (resources.files(__package__) / "whole.py").read_bytes()
    facts |= {
        "packages": ["PYTHON"],
        "whole": True,
        "choice": f"It runs through fix external, which needs Python and potfit, since {reason}.",
        "guard": describe_guard(stored_estimator(potential), potential, wishes.max_uncertainty),
    }
    after = [
        "fix potfit all external pf/callback 1 1",
        "fix_modify potfit energy yes virial yes",
        *_START,
    ]
    # The pair style only lets LAMMPS move atoms between its ranks.
    return Route([Style("zero", "1.0", [("* *", "")])], files, facts, after=after)


def _list_size(reach: float) -> list[str]:
    """The command that makes room for the neighbors within so many Å, if it is needed."""
    most = 1000 * math.ceil(4 / 3 * math.pi * (reach + SKIN) ** 3 * _HIGHEST_DENSITY / 1000)
    return [f"neigh_modify one {most} page {50 * most}"] * (most > _USUAL_LIST)


def _with_bonds(potential: Potential, wishes: Wishes) -> Route:
    model: Any = potential.model
    terms, types = zip(model.terms, potential.params, strict=True), wishes.types
    routes, pairs, others = [], list[Any](), list[Any]()
    for term in terms:
        if (abilities := abilities_of(term[0])).form == "bonded":
            routes.append(bonded_route(*term))
        else:
            (pairs if abilities.only_pairs else others).append(term)
    plain = [own for term in pairs for own in plain_terms(*term)]
    if not others and not wishes.are_plain:
        raise PotfitError(
            "A potential of bonds and pair tables runs in LAMMPS's own styles. Leave out "
            "pair_style and max_uncertainty."
        )
    if others:
        models, params = zip(*others, strict=True)
        references = {} if pairs else potential.reference_energies
        rest = Potential(Sum(models), list(params), references, potential.dtype)
        estimator = stored_estimator(potential)
        if estimator and not any(abilities_of(term).features for term, _ in plain):
            rest = estimator.attach_to(rest)
        # Pair terms inside a many-body term have no exclusions, which a table would give them.
        inner = any(abilities_of(model).only_pairs for model, _ in plain_terms(rest.model))
        if is_native(rest) and wishes.are_plain and not inner:
            routes.append(native_route(rest, types))
        else:
            routes.append(_engine_route(rest, wishes, hybrid=bool(pairs)))
    if pairs or not others:
        routes.append(native_route(potential, types, plain))
    route = functools.reduce(Route.overlaid, routes)
    if not pairs and not others:
        # The bonds need a neighbor list, for LAMMPS to move atoms between its ranks.
        route.styles.append(Style("zero", f"{potential.cutoff:.10g}", [("* *", "")]))
    return route


def _engine_route(potential: Potential, wishes: Wishes, hybrid: bool) -> Route:
    """`kim` if nothing stands in its way, and otherwise `mliap`."""
    guard, route = (
        describe_guard(domain_estimator(potential), potential, wishes.max_uncertainty),
        None,
    )
    if wishes.pair_style == "mliap":
        obstacle = "you asked for it"
    elif hybrid:
        obstacle = "pair_style kim cannot be combined with other pair styles"
    elif split(potential)[0] is not None:
        obstacle = "the compiled engine does not know one of the model's terms"
    elif wishes.pair_style is None and (program := lacks_package(wishes.lmp, "KIM")):
        obstacle = f"{program} lacks the package KIM"
    else:
        try:
            route = _kim_route(potential, wishes)
        except BuildError as error:
            obstacle = f"no model could be compiled. {error}".rstrip(".")
    if route is None and wishes.pair_style == "kim":
        raise PotfitError(f"pair_style kim cannot be used, since {obstacle}.")
    choice = "It runs as a compiled model through pair_style kim, which needs no Python."
    if route is None:
        route = _mliap_route(potential, wishes)
        choice = (
            f"It runs through pair_style mliap, which needs Python and potfit, since {obstacle}."
        )
    return route._replace(facts=route.facts | {"choice": choice, "guard": guard})


def _kim_route(potential: Potential, wishes: Wishes) -> Route:
    name, files = model_files(potential, wishes.max_uncertainty)
    before = [
        *stop_if(
            "!is_available(pair,kim)",
            "this LAMMPS lacks the package KIM. Export again with --pair-style mliap.",
        ),
        "# If LAMMPS cannot load the model on this machine, run: sh build.sh",
    ]
    after = _list_size((potential.abilities.reach or 1) * potential.cutoff)
    facts = {"packages": ["KIM"], "model": name}
    return Route([Style("kim", name, [("* *", wishes.symbols)])], files, facts, before, after)


def _python_parts(potential: Potential, wishes: Wishes) -> tuple[dict[str, Any], dict[str, Any]]:
    """The files and the facts by which the Python inside LAMMPS starts potfit."""
    sources = resources.files(__package__)
    files: dict[str, str | bytes] = {
        POTENTIAL: potential_bytes(
            potential, "It runs in ASE, i-PI, jax-md and OpenMM, but not in LAMMPS."
        ),
        "potfit_start.py": (sources / "start.py").read_bytes(),
        "potfit_bridge.py": (sources / "bridge.py").read_bytes(),
    }
    return files, {
        "python": sys.executable,
        "potential": POTENTIAL,
        "cutoff": potential.cutoff,
        "layers": potential.abilities.reach,
        "limit": str(wishes.max_uncertainty or "report"),
    }


def _mliap_route(potential: Potential, wishes: Wishes) -> Route:
    files, facts = _python_parts(potential, wishes)
    if (layers := potential.abilities.reach) is None:
        raise PotfitError("The model does not state its reach, so LAMMPS cannot place its ghosts.")
    style = Style("mliap", f"unified EXISTS {int(layers > 1)}", [("* *", wishes.symbols)])
    reach = layers * potential.cutoff if layers > 1 else 0.0
    after = [
        "# Never evaluated. It makes LAMMPS refuse a run whose ghost atoms end too soon.",
        'if "$(is_defined(compute,potfit_ghosts))" then "uncompute potfit_ghosts"',
        f"compute potfit_ghosts all rdf 1 cutoff {reach:.10g}",
    ] * (layers > 1)
    return Route([style], files, facts | {"packages": ["ML-IAP", "PYTHON"]}, _START, after, reach)
