"""The Coulomb energy of point charges, damped where they are close, as in PhysNet.

It is split as in Ewald's method. The sharp part is summed over the graph's edges. The smooth part
is summed directly in a molecule, and by jax-pme's P3M in a cell, with a neutralising background. A
few atoms in a large cell are summed directly as far as half its width, and the rest on the mesh.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from ase import units
from jax.scipy.special import erf

from potfit.graph import Graph
from potfit.models.basis.lengths import smooth_step
from potfit.models.basis.matmul import chunk_rows, in_chunks
from potfit.models.pairwise import switch

_COULOMB = units.Hartree * units.Bohr  # eV Å
# Of the cutoff: the width of the smeared charges, and the distance from which 1/r is exact.
_SMEARING, _UNDAMPED = 0.21, 0.5
_SPLINE_ORDER = 5


def coulomb_energies(charges: jax.Array, graph: Graph, cutoff: float) -> jax.Array:
    """(atoms,) eV, for charges (atoms,) in e that are zero on padding."""
    smearing, distances = _SMEARING * cutoff, graph.distances
    exact = smooth_step(distances / (_UNDAMPED * cutoff))
    rest = exact / distances + (1 - exact) / jnp.sqrt(distances**2 + 1)
    # The switch takes away a step of two millionths of 1/r.
    rest = (rest - _smooth(distances, smearing)) * switch(distances, cutoff, 0.95)
    potentials = graph.sum_edges(rest * charges[graph.neighbors])
    cells = jnp.where(graph.periodic[:, None, None], graph.cells, np.eye(3, dtype=charges.dtype))
    half_widths = 0.5 / jnp.linalg.norm(jnp.linalg.inv(cells), axis=1).max(axis=1)
    reach = jnp.maximum(cutoff, half_widths) if graph.mesh.direct else jnp.full(len(cells), cutoff)
    if graph.mesh.direct:
        potentials += _direct_sum(charges, graph, cells, smearing, _SMEARING * reach)
    if any(graph.mesh.points):
        on_mesh = _mesh_sum(charges, graph, cells, _SMEARING * reach)
        potentials += jnp.where(graph.periodic[graph.frame_of_atom], on_mesh, 0)
    return _COULOMB / 2 * charges * potentials


def _smooth(distances: jax.Array, smearing: float | jax.Array) -> jax.Array:
    return erf(distances / (math.sqrt(2) * smearing)) / distances


def _direct_sum(
    charges: jax.Array, graph: Graph, cells: jax.Array, smearing: float, on_mesh: jax.Array
) -> jax.Array:
    """The smooth part, less what the mesh has of it with the smearings `on_mesh` (frames,)."""
    atoms, positions, frames = jnp.arange(len(charges)), graph.positions, graph.frame_of_atom

    def at(own: jax.Array) -> jax.Array:
        counts = (frames[own, None] == frames) & (own[:, None] != atoms)
        counts &= graph.atom_mask[own, None] & graph.atom_mask
        steps, periodic = positions[own, None] - positions, graph.periodic[frames[own], None]
        if any(graph.mesh.points):
            images = jnp.round(steps @ jnp.linalg.inv(cells)[frames[own]])
            steps -= (periodic[..., None] * images) @ cells[frames[own]]
        distances = jnp.sqrt(jnp.where(counts, (steps**2).sum(axis=2), 1))
        smooth = _smooth(distances, smearing)
        if any(graph.mesh.points):
            smooth -= periodic * _smooth(distances, on_mesh[frames[own], None])
        return jnp.where(counts, smooth * charges, 0).sum(axis=1)

    return in_chunks(at, chunk_rows(max(len(charges) // 64, 1)), atoms)


def _mesh_sum(
    charges: jax.Array, graph: Graph, cells: jax.Array, smearings: jax.Array
) -> jax.Array:
    from jaxpme.kspace import generate_kvectors, get_reciprocal
    from jaxpme.potentials import potential
    from jaxpme.solvers import p3m

    solve, points = p3m(potential(), _SPLINE_ORDER).kspace, graph.mesh.points

    def of_frame(frame: jax.Array, cell: jax.Array, smearing: jax.Array) -> jax.Array:
        own, reciprocal = graph.frame_of_atom == frame, get_reciprocal(cell)
        waves = generate_kvectors(reciprocal, points, False, cell.dtype)
        volume, mesh = (
            jnp.abs(jnp.linalg.det(cell)),
            np.broadcast_to(np.zeros((), cell.dtype), points),
        )
        halves = solve(
            smearing, own * charges, reciprocal, mesh, waves, graph.positions, volume, cell, None
        )
        return 2 * own * halves

    return (
        jax.vmap(of_frame)(jnp.arange(len(cells)), cells, smearings)
        .sum(axis=0)
        .astype(charges.dtype)
    )
