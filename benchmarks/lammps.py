"""Atom-steps per second of molecular dynamics, in LAMMPS and through ASE."""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.md.verlet import VelocityVerlet

import potfit
from potfit.export.frames import in_standard_cell
from potfit.export.lammps.running import run_lammps
from potfit.export.lammps.writing import data_text

# The first run compiles, and the timer ends the second.
SCRIPT = """\
units metal
read_data structure.data
include potential.in
timestep 0.001
velocity all create 300 1 mom yes
fix integrator all nve
run 10 post no
timer timeout {seconds} every 10
run 100000000
"""


def in_lammps(potential: potfit.Potential, atoms: Atoms, arguments: argparse.Namespace) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        folder = potfit.export.to_lammps(potential, scratch)
        (folder / "structure.data").write_text(data_text(atoms, potential.elements))
        script = SCRIPT.format(seconds=arguments.seconds)
        output = run_lammps(folder, script, arguments.ranks, arguments.lmp)
    seconds, steps = re.findall(r"Loop time of (\S+) on \d+ procs for (\d+) steps", output)[-1]
    return len(atoms) * int(steps) / float(seconds)


def in_ase(potential: potfit.Potential, atoms: Atoms, seconds: float) -> float:
    atoms = atoms.copy()
    atoms.calc = potfit.Calculator(potential)
    spreads = np.sqrt(300 * units.kB / atoms.get_masses())[:, None]
    atoms.set_velocities(spreads * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, units.fs)
    dynamics.run(10)
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        dynamics.step()
        steps += 1
    return len(atoms) * steps / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structure", help="its first frame, periodic, is repeated")
    parser.add_argument("potentials", nargs="+", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seconds", type=int, default=4, help="for each figure")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--lmp", help="the program, if not lmp on PATH")
    arguments = parser.parse_args()
    structure = potfit.read(arguments.structure)[0].to_atoms()[0] * arguments.repeats
    print(f"{len(structure):,} atoms, in atom-steps per second\n")
    print(f"| Potential | LAMMPS, ranks: {arguments.ranks} | ASE | Time in LAMMPS / time in ASE |")
    print("|---|---|---|---|")
    for path in arguments.potentials:
        potential = potfit.load(path)
        atoms = in_standard_cell(structure, potential.cutoff)
        lammps = in_lammps(potential, atoms, arguments)
        ase = in_ase(potential, atoms, arguments.seconds)
        print(f"| {path} | {lammps:,.0f} | {ase:,.0f} | {ase / lammps:.2g} |", flush=True)


if __name__ == "__main__":
    main()
