"""Bonds, angles and dihedrals over a topology."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from potfit.graph import Graph
from potfit.models.beads.topology import KINDS, Topology, partners_within, term_types
from potfit.models.protocol import Abilities

Constants = tuple[tuple[float, ...], ...]

# A parameter of 1 changes an energy by about this many eV, which is kT at room temperature.
_UNIT = 0.025


@dataclasses.dataclass(frozen=True)
class Bonded:
    """Harmonic bonds and angles, and dihedrals as Fourier series.

    The fields have a row for each of `term_types`. The parameters are changes to them, and start
    at zero. A bond that is longer than the cutoff, or a structure with other beads, gives NaN.

    Attributes:
        cutoff: Å, beyond the longest bond.
        bonds: The length in Å and the stiffness k in eV/Å², for ½ k (r − r₀)².
        angles: Likewise in radians and eV/rad².
        dihedrals: eV, the factors of cos φ, sin φ, cos 2φ, sin 2φ and so on.
    """

    topology: Topology
    cutoff: float
    bonds: Constants
    angles: Constants = ()
    dihedrals: Constants = ()

    version: ClassVar[int] = 1

    @property
    def elements(self) -> tuple[int, ...]:
        return self.topology.elements

    @property
    def abilities(self) -> Abilities:
        return Abilities(form="bonded", reach=3)

    def init(self, key: jax.Array) -> dict[str, jax.Array]:
        rows = {kind: getattr(self, kind) for kind in KINDS}
        return {kind: jnp.zeros(np.shape(own)) for kind, own in rows.items() if own}

    def values(self, params: dict[str, Any], arrays: Any = jnp) -> dict[str, Any]:
        """The fields as the parameters change them, computed with jax.numpy or NumPy."""
        values = {}
        for kind, changes in params.items():
            start = arrays.asarray(getattr(self, kind), changes.dtype)
            if kind == "dihedrals":
                values[kind] = start + _UNIT * changes
                continue
            middles = start[:, 0] + changes[:, 0] * arrays.sqrt(_UNIT / start[:, 1])
            values[kind] = arrays.stack([middles, start[:, 1] * arrays.exp(changes[:, 1])], axis=1)
        return values

    def __call__(self, params: dict[str, jax.Array], graph: Graph) -> jax.Array:
        size, atoms = len(self.topology.names), len(graph.species)
        copies, partners = atoms // size, partners_within(self.topology, 1)
        edges = partner_edges(graph, partners)
        vectors = graph.sum_rows((edges[..., None] * graph.vectors[:, :, None]).sum(axis=1))
        found = graph.sum_rows(edges.sum(axis=1)) == 1
        # Padding gets vectors in general position, at which no gradient is NaN.
        spare = np.random.default_rng(0).normal(size=(atoms, partners.shape[1], 3))
        vectors = jnp.where(found[..., None], vectors, spare.astype(vectors.dtype))
        vectors = vectors[: copies * size].reshape(copies, size, partners.shape[1], 3)

        def step(starts: np.ndarray, ends: np.ndarray) -> jax.Array:
            return vectors[:, starts, (partners[starts] == ends[:, None]).argmax(axis=1)]

        energies = jnp.zeros((copies, size), vectors.dtype)
        for kind, values in self.values(params).items():
            beads, own = np.array(getattr(self.topology, kind)), values[self._types(kind)]
            places = coordinates(beads, step, jnp)
            if kind == "dihedrals":
                terms = (fourier_basis(places, own.shape[1] // 2, jnp) * own).sum(axis=-1)
            else:
                terms = own[:, 1] / 2 * (places - own[:, 0]) ** 2
            energies = energies.at[:, beads].add(terms[..., None] / beads.shape[1])

        species = np.searchsorted(self.elements, self.topology._repeated(size)[2])
        index = np.arange(atoms)
        sound = (found | (partners[index % size] < 0)).all(axis=1)
        sound &= (graph.species == species[index % size]) & (index < copies * size)
        # A product, so that the forces are NaN as well.
        poison = jnp.where(graph.atom_mask & ~sound, jnp.nan, 0).astype(vectors.dtype)
        poison *= 1 + graph.sum_edges(graph.distances)
        return jnp.pad(energies.ravel(), (0, atoms - copies * size)) + poison

    def _types(self, kind: str) -> np.ndarray:
        return term_types(self.topology, kind)[1]


def partner_edges(graph: Graph, partners: np.ndarray) -> jax.Array:
    """(rows, width, partners) whether an edge leads to the nearest image of each partner.

    `partners` is from `partners_within`, and repeats over the atoms.
    """
    atoms, centers = len(graph.species), graph.centers
    bead = centers % len(partners)
    own = jnp.asarray(partners)[bead]
    wanted = jnp.where(own >= 0, own + (centers - bead)[:, None], -1)
    matches = graph.edge_mask[..., None] & (graph.neighbors[..., None] == wanted[:, None])
    lengths = jnp.where(matches, jax.lax.stop_gradient(graph.distances)[..., None], jnp.inf)
    shortest = lengths.min(axis=1)
    if len(centers) > atoms:
        shortest = shortest[:atoms].at[graph.extra_centers].min(shortest[atoms:])[centers]
    # The compiler may compute a length twice, and round it differently.
    return matches & (lengths <= (1 + 1e-6) * shortest[:, None])


def coordinates(beads: np.ndarray, step: Callable[..., Any], arrays: Any) -> Any:
    """Lengths in Å, angles or IUPAC dihedrals in radians, of shape (..., terms).

    Args:
        beads: (terms, 2, 3 or 4).
        step: From two columns of `beads` to the vectors (..., terms, 3) between them.
        arrays: jax.numpy or NumPy.
    """

    def dot(first: Any, second: Any) -> Any:
        return (first * second).sum(axis=-1)

    steps = [step(beads[:, index], beads[:, index + 1]) for index in range(beads.shape[1] - 1)]
    if len(steps) == 1:
        return arrays.sqrt(dot(steps[0], steps[0]))
    normal = arrays.cross(steps[0], steps[1])
    if len(steps) == 2:
        # The small number keeps the gradient of a straight angle finite.
        return arrays.arctan2(arrays.sqrt(dot(normal, normal) + 1e-20), -dot(*steps))
    other = arrays.cross(steps[1], steps[2])
    sine = arrays.sqrt(dot(steps[1], steps[1])) * dot(steps[0], other)
    return arrays.arctan2(sine, dot(normal, other))


def fourier_basis(angles: Any, order: int, arrays: Any) -> Any:
    """(...,) radians -> (..., 2 × order), as `Bonded.dihedrals` has them."""
    waves = [wave(n * angles) for n in range(1, order + 1) for wave in (arrays.cos, arrays.sin)]
    return arrays.stack(waves, axis=-1)
