"""Making the priors of a topology, adding a model to them, and reading their values."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ase import units
from scipy.optimize import minimize
from scipy.special import logsumexp

from potfit.data import Dataset, read
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.models import Model
from potfit.models.basis.lengths import as_lengths
from potfit.models.beads.bonded import Bonded, Constants, fourier_basis
from potfit.models.beads.model import BeadModel, is_bead_model
from potfit.models.beads.repulsion import Repulsion
from potfit.models.beads.topology import KINDS, Topology, partners_within, term_types, type_key
from potfit.models.protocol import abilities_of, check_model
from potfit.neighbors.lattice import half_widths
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.runtime import precision, prepare_runtime
from potfit.support.validation import Count, Positive, Whole, validate, validated
from potfit.support.wording import counted
from potfit.thermo.observables.geometry import internal_coordinates
from potfit.train.setup.priors import model_on_priors, without_partners

Given = Mapping[Any, Sequence[float]] | None

_FEWEST_SAMPLES = 10
# The wall has 0.4 kT at the closest pair in the data, and 35 kT at 0.8 of that distance.
WALL_RANGE = 1.15
_SEARCHED_BEADS, _SEARCH_RADII = 50_000, (6.0, 12.0, 24.0)
_POINTS = 2000
# In kT². It keeps a series bounded where a dihedral has visited only one well.
_FOURIER_VARIANCE = 25.0


@validated
def make_priors(
    topology: Topology,
    data: Any,
    temperature: Positive,
    *,
    bonds: Given = None,
    angles: Given = None,
    dihedrals: Given = None,
    dihedral_order: Count = 3,
    repulsion: float | bool = True,
) -> Potential:
    """Bonded terms by Boltzmann inversion, and a wall between the beads that are not excluded.

    >>> dimer = thermo.Topology(["A", "B"], [40, 40], bonds=[(0, 1)])
    >>> beads = dimer.frames([[[0, 0, 0], [x, 0, 0]] for x in np.linspace(1.4, 1.6, 50)])
    >>> priors = thermo.make_priors(dimer, beads, 300, repulsion=False)

    Args:
        topology: The beads.
        data: Frames of one system at this temperature, as anything that `potfit.read` takes. One
            is enough if every term is given.
        temperature: K.
        bonds: Values to take instead, as {("A", "B"): (length in Å, stiffness in eV/Å²)}.
        angles: Likewise, in degrees and eV/rad². An energy is ½ stiffness × deviation².
        dihedrals: Likewise, the factors of cos φ, sin φ, cos 2φ and so on, in eV.
        dihedral_order: The highest multiple of φ.
        repulsion: The wall's range in Å. True puts it at the closest pairs, and False omits it.
    """
    data, thermal = read(data), units.kB * temperature
    found = internal_coordinates(topology, data)
    given = {"bonds": bonds, "angles": angles, "dihedrals": dihedrals}
    _require_plausible_bonds(topology, data, found["bonds"])
    rows = {
        kind: _rows(topology, kind, found[kind], given[kind] or {}, dihedral_order, thermal)
        for kind in KINDS
    }
    terms: list[Model] = []
    if topology.bonds:
        reaches = [length + 12 * math.sqrt(thermal / k) for length, k in rows["bonds"]]
        cutoff = math.ceil(10 * max(*reaches, 1.5 * found["bonds"].max())) / 10
        terms.append(Bonded(topology, cutoff, **rows))
    if repulsion is not False and (ranges := _ranges(topology, data, repulsion)) is not None:
        terms.append(Repulsion(topology.elements, float(ranges.max()), as_lengths(ranges), thermal))
    if not terms:
        raise PotfitError("There are neither bonds nor a wall. Give repulsion a range in Å.")
    model = BeadModel(topology, tuple(terms))
    return Potential(model, _starting_params(model, 0, "float32"))


@validated
def add_model(priors: PotentialLike, model: Model, seed: Whole = 0) -> Potential:
    """The priors plus a model for `topology.elements`, with that model's starting parameters.

    >>> dimer = thermo.Topology(["A", "B"], [40, 40], bonds=[(0, 1)])
    >>> beads = dimer.frames([[[0, 0, 0], [x, 0, 0]] for x in np.linspace(1.4, 1.6, 50)])
    >>> priors = thermo.make_priors(dimer, beads, 300, repulsion=False)
    >>> potential = thermo.add_model(priors, potfit.models.PairSpline(dimer.elements, 6.0))
    """
    priors = as_potential(priors)
    check_model(model)
    if not is_bead_model(priors.model):
        raise PotfitError("add_model needs one potential of beads. Make it with make_priors.")
    params = [*priors.params, _starting_params(model, seed, priors.dtype)]
    return dataclasses.replace(priors, model=model_on_priors(model, priors), params=params)


def bonded_parameters(potential: PotentialLike) -> dict[str, Any]:
    """The values of its "bonds", "angles" and "dihedrals", in the form that `make_priors` takes.

    >>> dimer = thermo.Topology(["A", "B"], [40, 40], bonds=[(0, 1)])
    >>> beads = dimer.frames([[[0, 0, 0], [x, 0, 0]] for x in np.linspace(1.4, 1.6, 50)])
    >>> priors = thermo.make_priors(dimer, beads, 300, repulsion=False)
    >>> list(thermo.bonded_parameters(priors)["bonds"])
    [('A', 'B')]
    """
    potential = as_potential(potential).astype("float64")
    model: Any = potential.model
    if not is_bead_model(model):
        raise PotfitError("Give one potential of beads, or for an ensemble one of its members.")
    found: dict[str, Any] = {kind: {} for kind in KINDS}
    for term, params in zip(model.terms, potential.params, strict=True):
        for kind, rows in (
            term.values(params, np).items() if abilities_of(term).form == "bonded" else ()
        ):
            if kind == "angles":
                rows[:, 0] = np.degrees(rows[:, 0])
            types = term_types(model.topology, kind)[0]
            found[kind] = dict(zip(types, map(tuple, rows.tolist()), strict=True))
    return found


def _starting_params(model: Model, seed: int, dtype: str) -> Any:
    prepare_runtime()
    with precision(dtype):
        return jax.jit(model.init)(jax.random.key(seed))


def _require_plausible_bonds(topology: Topology, data: Dataset, lengths: np.ndarray) -> None:
    copies = len(lengths) // len(data)
    usual = np.median(lengths, axis=0)
    limits = np.minimum(4 * usual, np.repeat(half_widths(data.cells, data.pbc), copies)[:, None])
    for row, bond in np.argwhere(lengths >= limits)[:1].tolist():
        beads = [row % copies * len(topology.names) + bead for bead in topology.bonds[bond]]
        raise PotfitError(
            f"{data.place(row // copies)}: the bonded beads {beads[0]} and {beads[1]} are "
            f"{lengths[row, bond]:.3g} Å apart, which is over half the cell or four times their "
            "usual distance. Check the topology's bonds, the order of the beads, and the cell."
        )


def _rows(
    topology: Topology, kind: str, found: np.ndarray, given: Any, order: int, thermal: float
) -> Constants:
    types, of_term = term_types(topology, kind)
    given = {type_key(k.split("-") if isinstance(k, str) else k): v for k, v in given.items()}
    if unknown := sorted(given.keys() - set(types)):
        known = ", ".join(map("-".join, types)) or "none"
        raise PotfitError(f"{kind} has {'-'.join(unknown[0])}, but the topology's are: {known}.")
    rows = []
    for index, names in enumerate(types):
        samples = found[:, of_term == index].ravel()
        samples = samples if kind == "bonds" else np.radians(samples)
        if names in given:
            rows.append(_given_row(kind, names, given[names]))
        elif len(samples) < _FEWEST_SAMPLES or samples.std() < 1e-4:
            raise PotfitError(
                f"The {'-'.join(names)} {kind} hardly vary in {counted(len(samples), 'sample')}, "
                f"so they cannot be inverted. Give more frames, or their values in {kind}=."
            )
        elif kind == "dihedrals":
            rows.append(invert_dihedral(samples, order, thermal))
        else:
            rows.append(invert_harmonic(kind, samples, thermal))
    width = max(map(len, rows), default=0)
    return tuple(row + (0.0,) * (width - len(row)) for row in rows)


def _given_row(kind: str, names: tuple[str, ...], values: Any) -> tuple[float, ...]:
    row = np.array(values, float, ndmin=1)
    if kind == "dihedrals":
        sound, form = row.size and row.size % 2 == 0, "pairs of factors in eV"
    else:
        highest = 180 if kind == "angles" else np.inf
        # An angle of a few degrees is one in radians.
        lowest = 2 * np.pi if kind == "angles" else 0
        sound = row.size == 2 and lowest <= row[0] <= highest and row[1] > 0
        form = f"{'an angle in degrees' if kind == 'angles' else 'a length in Å'} and a stiffness"
    if not sound or row.ndim != 1 or not np.isfinite(row).all():
        raise PotfitError(f"{kind} has {values} for {'-'.join(names)}. Give {form}.")
    if kind == "angles":
        row[0] = math.radians(row[0])
    return tuple(row.tolist())


def _ranges(topology: Topology, data: Dataset, given: float | bool) -> np.ndarray | None:
    """(types, types) Å, or None if all pairs in the data are excluded."""
    count = len(topology.elements)
    if given is not True:
        return np.full((count, count), validate(Positive, given, "repulsion"))
    sample = data[:: max(len(data.numbers) // _SEARCHED_BEADS, 1)]
    # Further away lie images of a molecule, which say nothing about the size of its beads.
    widest = float(half_widths(sample.cells, sample.pbc).min())
    for radius in sorted({min(radius, widest) for radius in _SEARCH_RADII}):
        loader = Loader(sample, topology.elements, radius, dtype=np.float32)
        loader.edges = without_partners(loader, partners_within(topology, topology.exclusions))
        if len(loader.edges.vectors):
            shortest = loader.edges.shortest(loader.species, count)
            shortest = np.where(np.isfinite(shortest), shortest, shortest.min())
            return (WALL_RANGE * shortest).round(2)
    return None


def invert_harmonic(kind: str, samples: np.ndarray, thermal: float) -> tuple[float, float]:
    """The middle and the stiffness for "bonds" in Å or "angles" in radians, at kT = `thermal` eV.

    The volume that goes with a length or an angle, r² or sin θ, is allowed for.
    """
    mean, spread = float(samples.mean()), float(samples.std())
    highest = math.pi if kind == "angles" else math.inf
    edges = np.linspace(max(mean - 12 * spread, 0), min(mean + 12 * spread, highest), _POINTS + 1)
    grid = (edges[1:] + edges[:-1]) / 2
    volumes, places = np.sin(grid) if kind == "angles" else grid**2, (grid - mean) / spread

    def surprise(values: np.ndarray) -> float:
        middle, half = values[0], math.exp(values[1]) / 2
        return half * (1 + middle**2) + logsumexp(-half * (places - middle) ** 2, b=volumes)

    bounds = [(-mean / spread, (highest - mean) / spread), (-6, 6)]
    middle, log_stiffness = minimize(surprise, np.zeros(2), bounds=bounds, tol=1e-12).x
    return mean + spread * float(middle), thermal * math.exp(log_stiffness) / spread**2


def invert_dihedral(samples: np.ndarray, order: int, thermal: float) -> tuple[float, ...]:
    """The 2 × `order` factors in eV of a Fourier series, for dihedrals in radians."""
    basis = fourier_basis(np.linspace(-np.pi, np.pi, _POINTS, endpoint=False), order, np)
    means = fourier_basis(samples, order, np).mean(axis=0)
    ridge = 1 / (_FOURIER_VARIANCE * len(samples))

    def surprise(factors: np.ndarray) -> tuple[float, np.ndarray]:
        total = logsumexp(-basis @ factors)
        gradients = means - np.exp(-basis @ factors - total) @ basis + ridge * factors
        return means @ factors + total + ridge / 2 * factors @ factors, gradients

    factors = minimize(surprise, np.zeros(2 * order), jac=True, tol=1e-9).x
    return tuple((thermal * factors).tolist())
