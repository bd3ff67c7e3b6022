"""A potential as a jax-md energy function, with its neighbor list."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ase import Atoms

from potfit.data.states import stated_state
from potfit.exceptions import PotfitError
from potfit.graph.edges import frame_edges
from potfit.graph.graph import Graph, table_graph
from potfit.graph.mesh import mesh_for
from potfit.inference.variants import for_dynamics, in_state, state_of
from potfit.models.protocol import require_edges_alone
from potfit.neighbors.skin import Neighbors, edge_vectors, find_neighbors, still_holds, times
from potfit.potential import Potential, PotentialLike, as_potential
from potfit.runtime import choose_profile

# `needed` after a search that failed, as it does for a structure that has blown up.
FAILED = np.iinfo(np.int32).max
_HEADROOM = 1.15
# A block of steps ends when this share of the skin is used up, so that few steps are in vain.
_USED_SKIN = 0.9
_LEAST_SKIN, _MOST_SKIN = 0.25, 2.0  # Å
# The mesh of a long-ranged sum is laid for the first box, and serves up to this many times that.
_MOST_GROWTH = 1.25


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class NeighborList:
    """Positions are fractional, and a box has the lattice vectors in its columns.

    Attributes:
        table: From the last search. Its cell is the whole box, along open axes too.
        positions: (atoms, 3) at that search.
        needed: () the greatest width that any search has needed.
        pbc: Whether each axis is periodic.
        cutoff, reach: Å, without and with the skin.
        is_fixed: Whether `update` leaves it as it is, since the caller sees to it that it holds.
    """

    table: Neighbors
    positions: jax.Array
    needed: jax.Array
    pbc: tuple[bool, ...] = dataclasses.field(metadata={"static": True})
    cutoff: float = dataclasses.field(metadata={"static": True})
    reach: float = dataclasses.field(metadata={"static": True})
    is_fixed: bool = dataclasses.field(default=False, metadata={"static": True})

    @property
    def did_buffer_overflow(self) -> jax.Array:
        """Whether it has been too narrow at any time, so that it must be allocated again."""
        return self.needed > self.table.indices.shape[1]

    def update(self, positions: jax.Array, box: Any = None) -> "NeighborList":
        """The list for these positions, in the last box unless one is given. It can be compiled."""
        if self.is_fixed:
            return self
        _require_host()
        old, dtype = self.table, self.positions.dtype
        cell = old.cell if box is None else as_matrix(box, dtype).T
        positions, cell = jax.lax.stop_gradient((jnp.asarray(positions, dtype), cell))
        search = partial(_search, self.pbc, self.reach, old.indices.shape[1])

        def searched() -> NeighborList:
            like = old.indices, old.shifts, old.dual, self.needed
            indices, shifts, dual, needed = jax.pure_callback(
                search, like, positions, cell, vmap_method="sequential"
            )
            table = Neighbors(indices, shifts, times(positions, cell), cell, dual)
            needed = jnp.maximum(needed, self.needed)
            return dataclasses.replace(self, table=table, positions=positions, needed=needed)

        # The comparison fails for positions that are NaN, whose search then fails too.
        return jax.lax.cond(self.holds(positions, cell), lambda: self, searched)

    def holds(self, positions: jax.Array, cell: jax.Array, share: float = 1.0) -> jax.Array:
        """Whether it has every pair, even with only this share of its skin."""
        reach = self.cutoff + share * (self.reach - self.cutoff)
        return still_holds(
            self.table, times(self.unwrapped(positions), cell), cell, self.cutoff, reach
        )

    def unwrapped(self, positions: jax.Array) -> jax.Array:
        """The images (atoms, 3) of these positions that the shifts refer to."""
        return positions - np.array(self.pbc) * jnp.round(positions - self.positions)


def to_jax_md(potential: PotentialLike, atoms: Atoms, *, skin: float = 0.5) -> "JaxMD":
    """The potential and the structure in jax-md's terms. Cells may be of any size and shape.

    >>> md = potfit.export.to_jax_md(potfit.load("run").astype("float32"), atoms)
    >>> energy = md.energy(md.positions, md.allocate()) + md.reference_energy

    Args:
        potential: A potential, or the path of its file.
        atoms: The structure.
        skin: Å that the neighbor list reaches beyond the cutoff.
    """
    return JaxMD(as_potential(potential), atoms, skin)


class JaxMD:
    """In eV, Å and daltons, and in float64 where jax has that enabled.

    Attributes:
        positions: (atoms, 3) fractional coordinates.
        box: (3, 3) Å, with the lattice vectors in its columns. Without a cell it is the identity.
        masses: (atoms,).
        params: The potential's parameters.
        reference_energy: The constant that `energy` leaves out, since float32 cannot hold both.
        displacement, shift: The functions of `jax_md.space.periodic_general` for this box.
    """

    def __init__(self, potential: Potential, atoms: Atoms, skin: float) -> None:
        from potfit.dynamics.jax_md_modules import space

        choose_profile()
        self._dtype = jnp.result_type(float)
        if self._dtype != np.float64 and potential.dtype == "float64":
            raise PotfitError(
                "The potential is in float64. Call jax.config.update('jax_enable_x64', True) "
                "first, or pass potential.astype('float32')."
            )
        if not len(atoms) or not 0 <= skin < np.inf:
            raise PotfitError("jax-md needs at least one atom, and a skin of 0 Å or more.")
        potential.refuse_dispersion("jax-md")
        stated, constant = stated_state(atoms.info, atoms.numbers), 0.0
        if potential.states:
            state = state_of(potential, stated, "The structure", "Set atoms.info[{!r}].")
            potential, constant = in_state(potential, state), potential.states[state]
        potential, self._mesh = for_dynamics(potential), None
        if "mesh" in potential.abilities.inputs:
            self._mesh = mesh_for(
                atoms.cell.array[None], atoms.pbc[None], np.array([len(atoms)]), potential.cutoff
            )
        else:
            require_edges_alone(potential.model, "the route to jax-md")
        species = potential.species_of(atoms)
        # This refuses a cell that cannot be periodic, before `complete` would make one up.
        frame_edges(atoms.positions[:1], atoms.cell.array, atoms.pbc, potential.cutoff, float)
        self._potential, self._species, self._skin = potential, species, float(skin)
        self._pbc = tuple(atoms.pbc.tolist())

        cell = atoms.cell.complete()
        positions = cell.scaled_positions(atoms.positions)
        self.positions = self._array(positions - atoms.pbc * np.floor(positions))
        self.box, self.masses = self._array(cell.array.T), self._array(atoms.get_masses())
        self.params = jax.tree.map(self._array, potential.params)
        references = potential.reference_energies
        self.reference_energy = constant + sum(references[number] for number in atoms.numbers)
        functions = space.periodic_general(self.box, wrapped=all(self._pbc))
        self.displacement, self.shift = map(_at_full_precision, functions)

    def allocate(self, positions: Any = None, box: Any = None) -> NeighborList:
        """A neighbor list with room to spare, by default for the structure. It is not compiled."""
        positions = self.positions if positions is None else positions
        return self._allocate(positions, box, 0, self._potential.cutoff + self._skin)

    def energy(
        self,
        positions: jax.Array,
        neighbor: NeighborList,
        *,
        box: Any = None,
        params: Any = None,
        perturbation: Any = None,
        **ignored: Any,
    ) -> jax.Array:
        """The energy in eV. A list that is out of date is searched again; one too narrow gives NaN.

        As everywhere in jax-md, the gradient by fractional `positions` is in eV/Å.

        Args:
            positions: (atoms, 3) fractional coordinates.
            neighbor: From `allocate`.
            box, params: In place of the attributes.
            perturbation: A deformation of the box, by which jax-md finds the stress.
            ignored: What jax-md's integrators pass on, such as `kT`.
        """
        if jnp.shape(positions) != self.positions.shape:
            raise PotfitError(
                f"The positions have the shape {jnp.shape(positions)}, and the structure "
                f"{self.positions.shape}. Call to_jax_md for each structure."
            )
        box = self.box if box is None else as_matrix(box, self._dtype)
        if perturbation is not None:
            box = times(as_matrix(perturbation, self._dtype), box)
        neighbor = neighbor.update(positions, box)
        indices, axes = edge_vectors(
            neighbor.table, neighbor.unwrapped(positions), np.eye(3, dtype=np.int32)
        )
        steps = jnp.stack(axes, axis=-1)
        # As in jax-md's transform, gradients pass to the fractional steps unchanged.
        fixed = jax.lax.stop_gradient(steps)
        vectors = times(fixed, box.T) + (steps - fixed)
        with jax.default_matmul_precision("highest"):
            graph = table_graph(
                jnp.asarray(self._species), indices, vectors, self._potential.cutoff
            )
            if self._mesh:
                graph = self._with_geometry(graph, positions, box)
            energy = self._potential.model(self.params if params is None else params, graph).sum()
        # A product, so that the forces are NaN as well.
        poison = jnp.where(neighbor.did_buffer_overflow, jnp.nan, 0).astype(energy.dtype)
        return energy + poison * (energy + positions.sum() + box.sum())

    def run(
        self, step: Callable[..., Any], state: Any, neighbor: NeighborList, steps: int, **extra: Any
    ) -> tuple[Any, NeighborList]:
        """Advance a jax-md simulation or minimisation, and keep the list up to date.

        The steps between two searches run on the device in one block.

        Args:
            step: The second function of a pair from `jax_md.simulate` or `jax_md.minimize`.
            state, neighbor: Where to start. Their new values are returned.
            steps: How many to take.
            extra: Passed to each step, as `params`, `box` or `kT` may be.
        """
        while np.isfinite(state.position).all() and int(neighbor.needed) != FAILED:
            if steps <= 0 and not neighbor.did_buffer_overflow:
                return state, neighbor
            box = as_matrix(_box_of(state, extra, self.box), self._dtype)
            if not _is_fresh(neighbor, state.position, box):
                width = neighbor.table.indices.shape[1]
                neighbor = self._allocate(state.position, box, width, neighbor.reach)
            if int(neighbor.needed) == FAILED:
                break
            state, left, is_finite = _advance(step, state, neighbor, steps, self.box, extra)
            if int(left) == steps > 0:
                # A single step has outrun the skin.
                skin = max(2 * (neighbor.reach - neighbor.cutoff), _LEAST_SKIN)
                if skin > max(_MOST_SKIN, 2 * self._skin) or not is_finite:
                    break
                neighbor = self._allocate(state.position, box, 0, neighbor.cutoff + skin)
            steps = int(left)
        raise PotfitError(
            "The simulation has blown up. Check the time step: jax-md's unit of time is 10.18 fs."
        )

    def _with_geometry(self, graph: Graph, positions: jax.Array, box: jax.Array) -> Graph:
        """For a long-ranged sum. A box that has outgrown the mesh gives NaN."""
        fixed, periodic = jax.lax.stop_gradient(positions), all(self._pbc)
        growth = jnp.linalg.norm(box, axis=0) / jnp.linalg.norm(self.box, axis=0)
        sound = jnp.where(periodic & (growth.max() > _MOST_GROWTH), jnp.nan, 1)
        return dataclasses.replace(
            graph,
            positions=sound * times(fixed, box.T) + (positions - fixed),
            cells=box.T[None],
            frame_of_atom=jnp.zeros(len(positions), jnp.int32),
            periodic=jnp.array([periodic]),
            mesh=self._mesh,
        )

    def _allocate(self, positions: Any, box: Any, width: int, reach: float) -> NeighborList:
        box = self.box if box is None else as_matrix(box, self._dtype)
        cutoff = self._potential.cutoff
        return allocate(self._array(positions), box, self._pbc, cutoff, reach, width)

    def _array(self, values: Any) -> jax.Array:
        return jnp.asarray(values, self._dtype)


def _at_full_precision(function: Callable[..., Any]) -> Callable[..., Any]:
    """By default, a GPU rounds the factors of a matrix product to about three digits."""

    @wraps(function)
    def exact(*arguments: Any, **options: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return exact


def _box_of(state: Any, extra: dict[str, Any], default: jax.Array) -> Any:
    from potfit.dynamics.jax_md_modules import simulate

    if isinstance(state, simulate.NPTNoseHooverState):
        return simulate.npt_box(state)
    return extra.get("box", default)


@partial(jax.jit, static_argnums=0)
@_at_full_precision
def _advance(
    step: Callable[..., Any],
    state: Any,
    neighbor: NeighborList,
    steps: Any,
    box: jax.Array,
    extra: dict[str, Any],
) -> tuple[Any, jax.Array, jax.Array]:
    """Steps while the list holds. Gives the last sound state, the steps that are left, and
    whether the last step that was tried is finite."""
    fixed = dataclasses.replace(neighbor, is_fixed=True)

    def advance(carry: Any) -> Any:
        state, left, *_ = carry
        trial = step(state, neighbor=fixed, **extra)
        place = trial.position, as_matrix(_box_of(trial, extra, box), box.dtype).T
        sound = fixed.holds(*place)
        state = jax.tree.map(partial(jnp.where, sound), trial, state)
        return state, left - sound, jnp.isfinite(place[0]).all(), fixed.holds(*place, _USED_SKIN)

    start = state, jnp.asarray(steps, int), jnp.array(True), jnp.array(True)
    return jax.lax.while_loop(lambda carry: (carry[1] > 0) & carry[3], advance, start)[:3]


@jax.jit
def _is_fresh(neighbor: NeighborList, positions: jax.Array, box: jax.Array) -> jax.Array:
    return neighbor.holds(positions, box.T, _USED_SKIN / 2) & ~neighbor.did_buffer_overflow


def _require_host() -> None:
    try:
        jax.local_devices(backend="cpu")
    except RuntimeError:
        raise PotfitError(
            "The neighbor search calls back to the CPU, which jax was started without. Set "
            "JAX_PLATFORMS=cuda,cpu, or advance the simulation with the method run."
        ) from None


def allocate(
    positions: jax.Array,
    box: jax.Array,
    pbc: tuple[bool, ...],
    cutoff: float,
    reach: float,
    width: int,
) -> NeighborList:
    """A list of this width if that is enough, or else one with room to spare."""
    # A search comes every few dozen steps, and NumPy spares it many small calls to the device.
    places, cell = np.asarray(positions), np.asarray(box).T
    indices, shifts, dual, needed = _search(pbc, reach, max(width, 1), places, cell)
    if needed != FAILED and not needed <= width > 0:
        width = 4 * math.ceil((_HEADROOM * needed + 1) / 4)
        indices, shifts, dual, needed = _search(pbc, reach, width, places, cell)
    table = Neighbors(indices, shifts, times(places, cell), cell, dual)
    return jax.device_put(NeighborList(table, positions, needed, pbc, cutoff, reach))


def as_matrix(box: Any, dtype: Any) -> jax.Array:
    """jax-md writes a box or a deformation as a number, a diagonal or a matrix."""
    box = jnp.asarray(box, dtype)
    return box if box.ndim == 2 else box * jnp.eye(3, dtype=dtype)


def _search(pbc: tuple[bool, ...], reach: float, width: int, positions: Any, cell: Any) -> Any:
    """Indices, shifts, the dual and the width needed. A callback's thread may not have float64."""
    positions, cell = np.asarray(positions, float), np.asarray(cell, float)
    try:
        found = find_neighbors(
            (positions @ cell)[None], cell[None], np.array(pbc), reach, width, True
        )
        indices, shifts, dual = found.indices[0], found.shifts[0], np.linalg.inv(cell).T
        needed = (indices >= 0).sum(axis=1).max()
    except (PotfitError, np.linalg.LinAlgError):
        indices, shifts = (
            np.full((len(positions), width), -1, np.int32),
            np.zeros((3, len(positions), width), np.int32),
        )
        dual, needed = np.zeros((3, 3)), FAILED
    return (
        indices[:, :width],
        shifts[..., :width],
        dual.astype(np.float32),
        np.array(needed, np.int32),
    )
