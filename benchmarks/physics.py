"""Vacancies, surfaces, cohesion and the repulsive core of default fits, beside published values."""

import argparse
import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
import sets
from ase import Atoms, units
from ase.build import bcc100, bcc110, bulk, fcc100, fcc110
from ase.data import chemical_symbols
from ase.optimize import LBFGS
from process import fresh_folder, measure
from scipy.optimize import minimize_scalar

import potfit

# The vacancy in eV, the (100) and (110) surfaces in J/m², and the cohesive energy in eV. The last
# is measured and the others are from PBE; docs/performance.md has the sources.
PUBLISHED = {
    "Nb": (2.66, 2.28, 2.07, 7.57),
    "Mo": (2.80, 3.18, 2.80, 6.82),
    "Ta": (2.88, 2.47, 2.34, 8.10),
    "W": (3.23, 3.95, 3.23, 8.90),
    "Cu": (1.07, 1.47, 1.56, 3.49),
    "Si": (np.nan, np.nan, np.nan, 4.63),
}
SLABS = {"bcc": (bcc100, bcc110), "fcc": (fcc100, fcc110)}


def energy(atoms: Atoms, calculator: potfit.Calculator, relax: bool = False) -> float:
    atoms.calc = calculator
    if relax:
        LBFGS(atoms, logfile=None).run(fmax=0.01, steps=100)
    return atoms.get_potential_energy()


def crystal_properties(symbol: str, calculator: potfit.Calculator) -> list[float]:
    """In the order of `PUBLISHED`, with relaxed atoms at the potential's own lattice constant."""
    usual = bulk(symbol, cubic=True)
    found = minimize_scalar(
        lambda a: energy(bulk(symbol, a=a, cubic=True), calculator) / len(usual),
        bounds=np.array([0.96, 1.04]) * usual.cell[0, 0],
        options={"xatol": 1e-3},
    )
    cohesion = energy(Atoms(symbol), calculator) - found.fun
    builders = SLABS.get({2: "bcc", 4: "fcc"}.get(len(usual)))
    if builders is None:
        return [np.nan, np.nan, np.nan, cohesion]
    holed = bulk(symbol, a=found.x, cubic=True).repeat(4 if len(usual) == 2 else 3)[1:]
    slabs = [build(symbol, (1, 1, 12), a=found.x, vacuum=8.0) for build in builders]
    vacancy, *surfaces = (
        energy(atoms, calculator, relax=True) - len(atoms) * found.fun for atoms in (holed, *slabs)
    )
    areas = [2 * slab.cell.area(2) * units.J / units.m**2 for slab in slabs]
    return [vacancy, *np.divide(surfaces, areas), cohesion]


def zbl(first: int, second: int, distances: np.ndarray) -> np.ndarray:
    scaled = distances * (first**0.23 + second**0.23) / 0.46850
    terms = ((0.18175, 3.19980), (0.50986, 0.94229), (0.28022, 0.40290), (0.02817, 0.20162))
    return 14.3996 * first * second / distances * sum(c * np.exp(-d * scaled) for c, d in terms)


def print_dimers(potential: potfit.Potential, calculator: potfit.Calculator) -> None:
    print("Dimer   depth, eV   at, Å   rises inside, Å   off ZBL above 80 eV")
    distances = np.arange(0.1, potential.cutoff + 0.05, 0.02)
    for pair in itertools.combinations_with_replacement(potential.elements, 2):
        curve = np.array(
            [energy(Atoms(pair, [(0, 0, 0), (r, 0, 0)]), calculator) for r in distances]
        )
        curve -= curve[-1]
        core = zbl(*pair, distances)
        off = np.abs(curve / core - 1)[core > 80].max(initial=0)
        name = "-".join(chemical_symbols[number] for number in pair)
        wall = distances[np.argmax(np.diff(curve) >= 0)]
        bond = distances[curve.argmin()]
        print(f"{name:7} {-curve.min():9.2f} {bond:7.2f} {wall:17.2f} {off:21.0%}")


def print_physics(potential: potfit.Potential) -> None:
    # Dimers and lone atoms are meant to be unlike the training frames.
    warnings.simplefilter("ignore", potfit.UncertaintyWarning)
    calculator = potfit.Calculator(potential)
    print("    vacancy, eV    (100), J/m²    (110), J/m²    cohesion, eV")
    for symbol in (chemical_symbols[number] for number in potential.elements):
        if symbol in PUBLISHED:
            pairs = zip(crystal_properties(symbol, calculator), PUBLISHED[symbol], strict=True)
            cells = (f"{own:5.2f} ({own / theirs - 1:+4.0%})" for own, theirs in pairs)
            print(f"{symbol:3}", "   ".join(cells), flush=True)
    print_dimers(potential, calculator)


def print_errors(potential: potfit.Potential, name: str) -> None:
    train, tests = sets.files(name)
    for title, paths in ({"training": train} | tests).items():
        data = potfit.read(paths)
        errors = potfit.evaluate(potential, data)
        print(f"{title}\n{errors}")
        if "config_type" in data.frame_fields:
            print(errors.by("config_type"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to potfit fit.", allow_abbrev=False
    )
    parser.add_argument("--sets", nargs="+", choices=sets.NAMES, default=["NbMoTaW"])
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--time", default="5m")
    parser.add_argument("--potential", type=Path, help="judge this one, and fit nothing")
    parser.add_argument("--out", type=Path)
    arguments, flags = parser.parse_known_args()
    if arguments.potential:
        print_physics(potfit.load(arguments.potential))
        return
    out = fresh_folder(arguments.out, "physics")
    for name, seed in itertools.product(arguments.sets, arguments.seeds):
        command = [sys.executable, "-m", "potfit", "fit", *sets.files(name)[0], "--seed", seed]
        folder = out / f"{name}-{seed}"
        usage = measure([*command, "--time", arguments.time, "--out", "run", *flags], folder)
        print(f"\n{name}, seed {seed}: {usage.seconds:.0f} s, {usage.peak_gigabytes:.2f} GB")
        potential = potfit.load(folder / "run")
        print_errors(potential, name)
        print_physics(potential)


if __name__ == "__main__":
    main()
