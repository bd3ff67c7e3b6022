"""Molecular dynamics at 300 K with a fitted potential: do the molecules and the energy last?"""

import argparse

import numpy as np
from ase import units
from ase.md.bussi import Bussi
from ase.md.verlet import VelocityVerlet

import potfit
from potfit.dynamics.molecules import molecules

STEP = 0.5  # fs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("potential")
    parser.add_argument("structure", help="the run starts from its first frame")
    parser.add_argument("--picoseconds", type=float, default=20, help="the last tenth is NVE")
    arguments = parser.parse_args()

    atoms = potfit.read(arguments.structure)[0].to_atoms()[0]
    atoms.calc = potfit.Calculator(arguments.potential)
    random = np.random.default_rng(0)
    spreads = np.sqrt(300 * units.kB / atoms.get_masses())[:, None]
    atoms.set_velocities(spreads * random.normal(size=(len(atoms), 3)))
    start, steps = molecules(atoms), round(100 * arguments.picoseconds / STEP)

    thermostat = Bussi(atoms, STEP * units.fs, 300, taut=100 * units.fs, rng=random)
    broken = [not np.array_equal(molecules(atoms), start) for _ in thermostat.irun(9 * steps)]
    energies = []
    for _ in VelocityVerlet(atoms, STEP * units.fs).irun(steps):
        energies.append(1000 * atoms.get_total_energy() / len(atoms))
        broken.append(not np.array_equal(molecules(atoms), start))
    drift = np.polyfit(np.arange(len(energies)) * STEP / 1000, energies, 1)[0]
    print(f"Steps with a changed molecule: {sum(broken)} of {len(broken)}")
    print(f"NVE: drift {drift:.4f} meV/atom/ps, standard deviation {np.std(energies):.4f} meV/atom")


if __name__ == "__main__":
    main()
