"""Distil CHGNet into a potential for one crystal: `python examples/distil.py`.

The teacher knows most of the periodic table, but is slow. It needs `pip install chgnet`, which
holds the weights and is no requirement of potfit's. CHGNet is by Deng et al., Nat. Mach. Intell. 5,
1031.
"""

import argparse
import timeit

import ase.io
import numpy as np
from ase import units
from ase.build import bulk
from ase.md.langevin import Langevin

import potfit


def teacher():
    from chgnet.model import CHGNetCalculator

    return CHGNetCalculator(use_device="cpu")


def seconds_per_step(calculator, atoms):
    def step():
        atoms.rattle(0.002, rng=random)
        calculator.get_forces(atoms)

    return min(timeit.repeat(step, number=1, repeat=4))


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("structure", nargs="?", help="by default, MgO")
parser.add_argument("--labels", type=int, default=150)
parser.add_argument("--time", default="5m")
parser.add_argument("--out", default="distilled")
arguments = parser.parse_args()
crystal = ase.io.read(arguments.structure) if arguments.structure else None
crystal, random = crystal or bulk("MgO", "rocksalt", a=4.25, cubic=True), np.random.default_rng(0)

options = {"temperature": (300, 1500), "time": arguments.time, "out": arguments.out}
grown = potfit.grow(crystal, teacher, arguments.labels, model="local", **options)
student, reference = potfit.Calculator(grown.potential), teacher()

# The teacher labels a new run, which the student has never seen.
atoms, frames = crystal * 2, []
atoms.calc = student
bath = {"temperature_K": 1500, "friction": 0.01 / units.fs}
dynamics = Langevin(atoms, 2 * units.fs, **bath, fixcm=False, rng=random)
for _ in range(20):
    dynamics.run(200)
    frames.append(atoms.copy())
    frames[-1].info["energy"] = float(reference.get_potential_energy(atoms))
    frames[-1].arrays["forces"] = reference.get_forces(atoms)
print(f"\nErrors against the teacher at 1,500 K\n{potfit.evaluate(grown.potential, frames)}")

atoms = crystal * 3
theirs, ours = (seconds_per_step(own, atoms) for own in (reference, student))
print(
    f"A step of {len(atoms)} atoms takes {1000 * ours:.1f} ms, and {theirs / ours:.0f} times that"
)
print("with the teacher.")
