"""`grow` beside a fit to as many frames of plain MD, and the physics of what it has grown."""

import argparse
import time
import warnings
from pathlib import Path

import ase.io
import numpy as np
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from ase.md.langevin import Langevin

import potfit
from potfit.dynamics.methods import calculator_for
from potfit.dynamics.molecules import BondWatch
from potfit.dynamics.relaxation import relax

# A rough drawing, which the reference relaxes: the ring, its hydrogens, the acid and the ester.
ASPIRIN = """C 0 1.4 0  C 1.21 0.7 0  C 1.21 -0.7 0  C 0 -1.4 0  C -1.21 -0.7 0  C -1.21 0.7 0
H 2.15 -1.24 0  H 0 -2.49 0  H -2.15 -1.24 0  H -2.15 1.24 0
C 0 2.89 0  O 0.98 3.6 0  O -1.25 3.41 0  H -1.17 4.38 0
O 2.45 1.3 0  C 3 1.6 1.22  O 2.48 1.37 2.28  C 4.35 2.25 1.02  H 4.23 3.2 0.5  H 4.99 1.6 0.42
H 4.81 2.43 1.99"""
# The reference, the temperatures in K, the labels, the time, and the step of MD in fs.
CASES = {
    "Cu3Au": ("emt", (300, 1500), 200, "10m", 4),
    "aspirin": ("xtb", (300, 600), 300, "15m", 1),
}
# Steps between two frames of plain MD.
SPACING = 25


def structure(name: str) -> Atoms:
    if name == "Cu3Au":
        atoms = bulk("Cu", a=3.75, cubic=True)
        atoms.symbols[0] = "Au"
        return atoms
    words = np.reshape(ASPIRIN.split(), (-1, 4))
    atoms = Atoms(words[:, 0].tolist(), words[:, 1:].astype(float))
    relax(atoms, calculator_for("xtb", atoms), 0.01)
    return atoms.copy()


def dynamics(atoms: Atoms, calculator: object, kelvin: float, step: float, seed: int) -> Langevin:
    atoms.calc, random = calculator, np.random.default_rng(seed)
    bath = {"temperature_K": kelvin, "friction": 0.01 / (step * units.fs)}
    return Langevin(atoms, step * units.fs, **bath, fixcm=False, rng=random)


def plain_frames(name: str, kelvin: float, count: int, seed: int, folder: Path) -> list[Atoms]:
    """From MD with the reference at a fixed volume. They are kept in the folder."""
    path, (method, *_, step) = folder / f"{name}-{kelvin:g}K-{seed}.xyz", CASES[name]
    if not path.exists():
        atoms, frames = structure(name), []
        atoms = atoms.repeat(2) if atoms.pbc.any() else atoms
        run = dynamics(atoms, calculator_for(method, atoms), kelvin, step, seed)
        run.run(400)
        for _ in range(count):
            run.run(SPACING)
            names = ("energy", "forces", "stress")[: 2 + int(atoms.pbc.any())]
            labels = {own: atoms.calc.get_property(own, atoms) for own in names}
            frames.append(atoms.copy())
            frames[-1].calc = SinglePointCalculator(frames[-1], **labels)
        ase.io.write(path, frames)
    return ase.io.read(path, ":")


def hot_run(name: str, potential: potfit.Potential) -> str:
    """100 ps at the highest temperature."""
    atoms, (_, (_, kelvin), *_, step) = structure(name), CASES[name]
    atoms = atoms.repeat(2) if atoms.pbc.any() else atoms
    calculator, bonds, closest, largest = potfit.Calculator(potential), BondWatch(atoms), 9.0, 0.0
    run = dynamics(atoms, calculator, kelvin, step, 99)
    for picosecond in range(100):
        run.run(1000 // step)
        distances = atoms.get_all_distances(mic=True)
        closest = min(closest, distances[distances > 0].min())
        largest = max(largest, calculator.results["force_uncertainty"].max())
        if bonds.strayed(atoms) is not None or atoms.get_temperature() > 3 * kelvin:
            return f"It fell apart after {picosecond} ps at {kelvin} K."
    return f"100 ps at {kelvin} K held: closest {closest:.2f} Å, uncertainty up to {largest:.2f}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--parts", nargs="+", default=["grow", "plain", "physics"])
    parser.add_argument("--time", help="in place of the target's, for grow and the plain fit")
    parser.add_argument("--out", type=Path, default=Path("growing"))
    arguments = parser.parse_args()
    name, out = arguments.name, arguments.out
    method, (low, high), labels, budget, _ = CASES[name]
    out.mkdir(exist_ok=True)
    warnings.simplefilter("ignore", potfit.UncertaintyWarning)
    test = plain_frames(name, high, 150, 100, out)

    def report(title: str, potential: potfit.Potential) -> None:
        errors = potfit.evaluate(potential, test)
        energy, forces = (1000 * errors[own].rmse for own in ("energy_per_atom", "forces"))
        print(f"{title}: RMSE at {high} K {energy:.2f} meV/atom, {forces:.1f} meV/Å", flush=True)

    for seed in arguments.seeds:
        folder, started = out / f"{name}-{seed}", time.monotonic()
        length = {"time": arguments.time or budget, "seed": seed}
        if "grow" in arguments.parts:
            grown = potfit.grow(
                structure(name), method, labels, temperature=(low, high), out=folder, **length
            )
            report(f"Seed {seed}, grown in {time.monotonic() - started:.0f} s", grown.potential)
        elif "plain" in arguments.parts:
            report(f"Seed {seed}, grown earlier", potfit.load(folder))
        if "plain" in arguments.parts:
            count = len(potfit.read(folder / "labelled.xyz"))
            frames = plain_frames(name, (low + high) / 2, labels, seed, out)[:count]
            fitted = potfit.fit(frames, verbose=False, **length)
            report(f"Seed {seed}, {count} frames of plain MD", fitted.potential)
        if "physics" in arguments.parts:
            only = "lattice elastic vacancy surfaces" if name == "Cu3Au" else "geometry frequencies"
            print(potfit.compute_properties(folder, structure(name), reference=method, only=only))
            print(hot_run(name, potfit.load(folder)), flush=True)


if __name__ == "__main__":
    main()
