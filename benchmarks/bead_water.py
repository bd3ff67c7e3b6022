"""The O-O distribution that LAMMPS gives for the potential of examples/difftre_water.py."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np

import potfit
from potfit.export.lammps.running import run_lammps

SCRIPT = """\
units metal
read_data example.data
include potential.in
timestep 0.004
velocity all create 296.15 1 mom yes
fix thermostat all nvt temp 296.15 296.15 0.4
run 2500
compute radial all rdf 160 cutoff 8
reset_timestep 0
fix average all ave/time 25 300 7500 c_radial[*] file radial.txt mode vector
run 7500
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("potential", type=Path)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--lmp", help="the program, if not lmp on PATH")
    arguments = parser.parse_args()
    data = Path(os.environ["POTFIT_DATA"]) / "cg_water"
    distances, values = np.loadtxt(data / "O_O_RDF.csv").T
    lines = (data / "Water_experimental.gro").read_text().splitlines()
    positions = 10 * np.array([line[20:44].split() for line in lines[2:-1]], float)
    potential = potfit.load(arguments.potential)
    box = potential.topology.atoms(positions, 10 * np.array(lines[-1].split(), float))
    with tempfile.TemporaryDirectory() as scratch:
        folder = potfit.export.to_lammps(potential, scratch, atoms=box)
        run_lammps(folder, SCRIPT, arguments.ranks, arguments.lmp)
        grid, found = np.loadtxt(folder / "radial.txt", skiprows=4, usecols=(1, 2), unpack=True)
    errors = (found - np.interp(grid, 10 * distances, values))[grid > 2]
    print(f"From 2 to 8 Å: RMS {np.sqrt(np.mean(errors**2)):.3f}, at most {abs(errors).max():.3f}")


if __name__ == "__main__":
    main()
