"""Fit, run MD, select and label with tblite, in a loop: `python examples/active_learning.py`.

The first frames show methanol barely moving. Each round lets the potential run at 900 K until it is
out of its depth, labels the frames that it knows least, and trains on. It needs potfit[xtb].
"""

import argparse

import numpy as np
from ase import units
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin
from tblite.ase import TBLite

import potfit

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--steps", type=int, default=1500, help="of each fit")
parser.add_argument("--model", default="local")
arguments = parser.parse_args()
random = np.random.default_rng(0)


def xtb():
    return TBLite(method="GFN1-xTB", verbosity=0)


def label(frames):
    """Here a real project would send jobs to its quantum chemistry code."""
    for atoms in frames:
        atoms.calc = xtb()
        forces = atoms.get_forces()
        energy = atoms.get_potential_energy()
        atoms.calc = SinglePointCalculator(atoms, energy=energy, forces=forces)
    return potfit.read(frames)


def explore(calculator, kelvin, steps):
    """Every fifth frame of a run, and whether it reached its end."""
    atoms = molecule("CH3OH")
    atoms.calc = calculator
    dynamics = Langevin(
        atoms,
        0.5 * units.fs,
        temperature_K=kelvin,
        friction=0.05 / units.fs,
        fixcm=False,
        rng=random,
    )
    frames = []
    dynamics.attach(lambda: frames.append(atoms.copy()), interval=5)
    try:
        dynamics.run(steps)
    except potfit.UncertaintyError as error:
        return [*frames, error.atoms], False
    return frames, True


train, valid = label(explore(xtb(), 100, 300)[0][1::2]).split(0.7)
test = label(explore(xtb(), 900, 600)[0][20::4])
settings = {"model": arguments.model}

for turn in range(arguments.rounds + 1):
    result = potfit.fit(train, valid, steps=arguments.steps, verbose=False, **settings)
    potential = potfit.calibrate(result.potential, train, valid)
    error = 1000 * potfit.evaluate(potential, test)["forces"].rmse
    print(f"{len(train)} training frames: force RMSE {error:.0f} meV/Å at 900 K")
    if turn == arguments.rounds:
        break

    calculator = potfit.Calculator(potential, max_uncertainty=0.5)
    runs = [explore(calculator, 900, 400) for _ in range(4)]
    pool = [atoms for frames, _ in runs for atoms in frames]
    chosen = potfit.select(potential, pool, 20)
    stopped = sum(not finished for _, finished in runs)
    print(f"  {stopped} of 4 runs were stopped; labelling {len(chosen)} of {len(pool)} frames")

    # Some new frames are held out, so that the uncertainty is calibrated where it is used.
    more_train, more_valid = label(chosen.to_atoms()).split(0.85)
    train, valid = potfit.read([train, more_train]), potfit.read([valid, more_valid])
    settings = {"start_from": potential}

print(f"\n{potfit.check(potential, train, hot_temperature=900, frames=1, steps=400)}")
