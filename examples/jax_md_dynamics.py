"""Constant pressure in jax-md: `python examples/jax_md_dynamics.py POTENTIAL STRUCTURE [STEPS]`."""

import sys

import ase.io
import jax
from ase import units
from jax_md import simulate

import potfit

jax.config.update("jax_enable_x64", True)

steps = int(sys.argv[3]) if len(sys.argv) > 3 else 250
atoms = ase.io.read(sys.argv[2], 0)
md = potfit.export.to_jax_md(sys.argv[1], atoms)

# jax-md takes any consistent units, and ASE's are.
start, step = simulate.npt_nose_hoover(
    md.energy, md.shift, dt=0.5 * units.fs, pressure=units.bar, kT=300 * units.kB
)
neighbor = md.allocate()
state = jax.jit(start)(jax.random.key(0), md.positions, md.box, md.masses, neighbor=neighbor)
energy = jax.jit(md.energy)
for done in range(0, steps, steps // 5):
    box = simulate.npt_box(state)
    total = float(energy(state.position, neighbor, box=box)) + md.reference_energy
    print(f"{done / 2:5} fs: {total:.6f} eV, {abs(jax.numpy.linalg.det(box)):.3f} Å³")
    state, neighbor = md.run(step, state, neighbor, steps // 5)
