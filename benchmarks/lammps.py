"""Atom-steps per second of molecular dynamics, in LAMMPS and through ASE."""

import argparse
import json
import re
import tempfile
import time
from pathlib import Path

import numpy as np
from ase import Atoms, units
from ase.data import chemical_symbols
from ase.md.verlet import VelocityVerlet

import potfit
from potfit.export.folder import RECORD, read_record
from potfit.export.frames import in_standard_cell
from potfit.export.lammps.running import run_lammps
from potfit.export.lammps.writing import data_text

START = """\
units metal
read_data structure.data
include potential.in
timestep 0.001
velocity all create {temperature} 1 mom yes
fix integrator all nve
"""
# The first run may compile, and the timer ends the second.
TIMED = "run 2 post no\ntimer timeout {} every 2\nrun 100000000\n"
DRIFT = (
    'run 1000 post no\nfix log all print 100 "$(time) $(etotal/atoms)" file energies screen no\n'
)
# The published MTP for the alloy has its own order of types.
_MTP_ORDER = ("Nb", "Mo", "Ta", "W")


def export(path: Path, atoms: Atoms, folder: Path, pair_style: str | None = None) -> Path:
    """The file is a potential of potfit's, or an MTP."""
    if path.suffix != ".mtp":
        return potfit.export.to_lammps(path, folder, pair_style=pair_style)
    symbols = [own for own in _MTP_ORDER if own in atoms.symbols] or [atoms[0].symbol]
    (folder / "model.mtp").write_bytes(path.read_bytes())
    (folder / "potential.in").write_text("pair_style mlip load_from=model.mtp\npair_coeff * *\n")
    record = {"code": "lammps", "elements": symbols, "packages": []}
    (folder / RECORD).write_text(
        json.dumps(record | {"files": dict.fromkeys(["potential.in", "model.mtp"])})
    )
    return folder


def run(
    folder: Path,
    atoms: Atoms,
    commands: str,
    ranks: int,
    lmp: str | None,
    temperature: float = 600,
    **variables: str,
) -> str:
    """From a crystal at rest, half of the `temperature` in K remains."""
    types = [chemical_symbols.index(symbol) for symbol in read_record(folder)["elements"]]
    (folder / "structure.data").write_text(data_text(in_standard_cell(atoms, 10.0), types))
    script = START.format(temperature=temperature) + commands
    return run_lammps(folder, script, ranks, lmp, **variables)


def rate(
    folder: Path, atoms: Atoms, seconds: int, ranks: int, lmp: str | None, **variables: str
) -> float:
    output = run(folder, atoms, TIMED.format(seconds), ranks, lmp, **variables)
    taken, steps = re.findall(r"Loop time of (\S+) on \d+ procs for (\d+) steps", output)[-1]
    return len(atoms) * int(steps) / float(taken)


def drift(folder: Path, atoms: Atoms, picoseconds: int, ranks: int, lmp: str | None) -> float:
    """meV/atom/ps, in steps of 1 fs at about 1,000 K."""
    run(folder, atoms, f"{DRIFT}run {1000 * picoseconds}\n", ranks, lmp, 2000)
    return 1000 * np.polyfit(*np.loadtxt(folder / "energies").T, 1)[0]


def in_ase(calculator: object, atoms: Atoms, seconds: float) -> float:
    atoms = atoms.copy()
    atoms.calc = calculator
    spreads = np.sqrt(600 * units.kB / atoms.get_masses())[:, None]
    atoms.set_velocities(spreads * np.random.default_rng(0).normal(size=(len(atoms), 3)))
    dynamics = VelocityVerlet(atoms, units.fs)
    dynamics.run(2)
    started, steps = time.perf_counter(), 0
    while time.perf_counter() - started < seconds:
        dynamics.step()
        steps += 1
    return len(atoms) * steps / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structure", help="its first frame, periodic, is repeated")
    parser.add_argument("potentials", nargs="+", type=Path, help="of potfit, or MTP files")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--seconds", type=int, default=4, help="for each figure")
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--pair-style", choices=["kim", "mliap"])
    parser.add_argument("--drift", type=int, metavar="PS", help="measure the drift in NVE instead")
    parser.add_argument("--lmp", help="the program, if not lmp on PATH")
    arguments = parser.parse_args()
    atoms = potfit.read(arguments.structure)[0].to_atoms()[0] * arguments.repeats
    where = arguments.ranks, arguments.lmp
    print(f"{len(atoms):,} atoms, ranks: {arguments.ranks}")
    for path in arguments.potentials:
        with tempfile.TemporaryDirectory() as scratch:
            folder = export(path, atoms, Path(scratch), arguments.pair_style)
            if arguments.drift:
                print(f"{path}: {drift(folder, atoms, arguments.drift, *where):.2g} meV/atom/ps")
                continue
            rates = {"in LAMMPS": rate(folder, atoms, arguments.seconds, *where)}
            if "guard" in read_record(folder):
                rates["without the guard"] = rate(
                    folder, atoms, arguments.seconds, *where, POTFIT_MAX_UNCERTAINTY="inf"
                )
        if path.suffix != ".mtp":
            rates["through ASE"] = in_ase(potfit.Calculator(path), atoms, arguments.seconds)
        print(
            f"{path}:", ", ".join(f"{own:,.0f} {name}" for name, own in rates.items()), flush=True
        )


if __name__ == "__main__":
    main()
