"""The compiled steps of several chains: jax-md's Langevin integrator, and volume moves."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ase import units

from potfit.neighbors.skin import Neighbors, still_holds
from potfit.runtime import QuickJit
from potfit.thermo.sampling.state import State
from potfit.thermo.sampling.system import System

# An atom with this many kT of kinetic energy has not got them from the thermostat.
_HOTTEST = 200
_STEPS_PER_VOLUME_MOVE = 5
# Of ln V. Any such move stays within a fresh table's skin.
_WIDEST_MOVE = 0.3


class Chains(NamedTuple):
    """Each array has a leading axis of chains, left out here. Units are ASE's.

    Attributes:
        positions, momenta, forces: (atoms, 3).
        cell: (3, 3), zero along open axes.
        key: (2,) of the random numbers.
        volume_step: () the widest change of ln V in a move.
    """

    positions: Any
    momenta: Any
    forces: Any
    cell: Any
    key: Any
    volume_step: Any


class Stretch(NamedTuple):
    """Attributes:
    chains: After the last step that was sound.
    step: The number of the next one.
    tried: (chains, atoms, 3) Å, where the step after that led.
    blown_up: (chains,) whether that step failed, with a table that held.
    """

    chains: Chains
    step: Any
    tried: Any
    blown_up: Any


class Dynamics:
    """`advance(params, chains, neighbors, step, last, timestep, adapt)` gives a `Stretch`.

    It ends at step `last`, or before a step that blows up or needs a new table. With `adapt`, the
    volume moves are tuned, which only equilibration may do.

    Attributes:
        reach: Å, the cutoff and the skin.
    """

    def __init__(self, system: System, state: State) -> None:
        self._system, self._state = system, state
        self.reach = system.cutoff + max(1.0, 0.18 * system.cutoff)
        # Pair forces compile in a moment anyway, and run twice as fast with XLA's own options.
        self.advance = (jax.jit if system.only_pairs else QuickJit)(self._advance)

    def _advance(
        self,
        params: Any,
        chains: Chains,
        neighbors: Neighbors,
        step: jax.Array,
        last: jax.Array,
        timestep: jax.Array,
        adapt: jax.Array,
    ) -> Stretch:
        def take_step(carry: tuple[Stretch, jax.Array]) -> tuple[Stretch, jax.Array]:
            before, step = carry[0].chains, carry[0].step
            moved, holds = jax.vmap(partial(self._move_atoms, params, timestep))(before, neighbors)
            after = moved
            if self._state.pressure is not None:
                after, holds = jax.lax.cond(
                    (step % _STEPS_PER_VOLUME_MOVE == 0) & (timestep > 0),
                    jax.vmap(partial(self._move_volume, params, adapt)),
                    lambda chains, _, holds: (chains, holds),
                    moved, neighbors, holds,
                )  # fmt: skip
            kinetic = (after.momenta**2).sum(axis=-1) / (2 * self._masses())
            calm = kinetic.max(axis=-1) < _HOTTEST * self._system.thermal
            finite = jnp.isfinite(moved.positions).all(axis=(1, 2))
            sound = (holds & calm).all()
            kept = jax.tree.map(partial(jnp.where, sound), after, before)
            return Stretch(kept, step + sound, moved.positions, ~finite | (holds & ~calm)), sound

        start = Stretch(chains, step, chains.positions, jnp.zeros(len(chains.cell), bool))
        return jax.lax.while_loop(
            lambda carry: carry[1] & (carry[0].step < last), take_step, (start, jnp.array(True))
        )[0]

    def _masses(self) -> jax.Array:
        return jnp.asarray(self._system.masses, self._system.dtype)

    def _holds(self, neighbors: Neighbors, positions: jax.Array, cell: jax.Array) -> jax.Array:
        return still_holds(neighbors, positions, cell, self._system.cutoff, self.reach)

    def _move_atoms(
        self, params: Any, timestep: jax.Array, chain: Chains, neighbors: Neighbors
    ) -> tuple[Chains, jax.Array]:
        from potfit.dynamics.jax_md_modules import simulate, space

        def forces(positions: jax.Array) -> jax.Array:
            return self._system.forces(params, neighbors, positions, chain.cell)

        friction, thermal = self._state.friction / (1000 * units.fs), self._system.thermal
        step = simulate.nvt_langevin(forces, space.free()[1], timestep, thermal, friction)[1]
        state = step(simulate.NVTLangevinState(*chain[:3], self._masses()[:, None], chain.key))
        moved = Chains(
            state.position, state.momentum, state.force, chain.cell, state.rng, chain.volume_step
        )
        return moved, self._holds(neighbors, state.position, chain.cell)

    def _move_volume(
        self, params: Any, adapt: jax.Array, chain: Chains, neighbors: Neighbors, holds: jax.Array
    ) -> tuple[Chains, jax.Array]:
        system, cell = self._system, chain.cell
        key, own = jax.random.split(chain.key)
        size, chance = jax.random.uniform(own, (2,), cell.dtype)
        change = (2 * size - 1) * chain.volume_step
        scaled = [jnp.exp(change / 3) * array for array in (chain.positions, cell)]
        volume = jnp.abs(cell[0] @ jnp.cross(cell[1], cell[2]))
        work = system.energy(params, neighbors, *scaled)
        work -= system.energy(params, neighbors, chain.positions, cell)
        work += (self._state.pressure or 0) * units.bar * volume * jnp.expm1(change)
        # Moves that are even in ln V add one to the number of atoms.
        accepted = jnp.log(chance) < (len(system.masses) + 1) * change - work / system.thermal
        trial = chain._replace(
            positions=scaled[0], cell=scaled[1], forces=system.forces(params, neighbors, *scaled)
        )
        chain = jax.tree.map(partial(jnp.where, accepted), trial, chain)
        tuned = chain.volume_step * jnp.where(adapt, jnp.where(accepted, 1.12, 0.92), 1)
        tuned = jnp.minimum(tuned, _WIDEST_MOVE).astype(cell.dtype)
        return chain._replace(key=key, volume_step=tuned), holds & self._holds(neighbors, *scaled)
