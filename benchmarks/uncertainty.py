"""The uncertainty of a model fitted to acetylacetone at 300 K: its quality and its cost in MD."""

import argparse
import dataclasses
import time

import numpy as np
import sets
from ase import units
from ase.md.verlet import VelocityVerlet
from scipy.stats import spearmanr

import potfit
from potfit.uncertainty import INTERVAL_90, describe_uncertainty, has_uncertainty


def errors_and_uncertainties(potential, data):
    """(frames, atoms, 3) and (frames, atoms), in eV/Å, as a user gets them from the calculator."""
    calculator, errors, uncertainties = potfit.Calculator(potential), [], []
    for atoms in data.to_atoms():
        errors.append(calculator.get_forces(atoms) - atoms.get_forces())
        uncertainties.append(calculator.results["force_uncertainty"])
    return np.array(errors), np.array(uncertainties)


def step_times(potential, atoms, rounds=15, steps=60):
    """Median ms per MD step, as (without, with) × (wall, processor). The two runs take turns."""
    runs = []
    for own in (dataclasses.replace(potential, attachments={}), potential):
        moving = atoms.copy()
        moving.calc = potfit.Calculator(own)
        runs.append(VelocityVerlet(moving, 0.5 * units.fs))
    times = []
    for run in runs * rounds:
        started = np.array([time.perf_counter(), time.process_time()])
        run.run(steps)
        times.append([time.perf_counter(), time.process_time()] - started)
    return 1000 * np.median(np.reshape(times, (rounds, 2, 2)), axis=0) / steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--potential", help="one that was fitted to acac; by default it is fitted")
    parser.add_argument("--epochs", type=int, default=60)
    arguments = parser.parse_args()
    train, tests = sets.files("acac")
    if arguments.potential:
        potential = potfit.load(arguments.potential)
    else:
        potential = potfit.fit(train, epochs=arguments.epochs, verbose=False).potential
    if not has_uncertainty(potential):
        potential = potfit.calibrate(potential, train)
    print(describe_uncertainty(potential))

    found = {name: errors_and_uncertainties(potential, potfit.read(tests[name])) for name in tests}
    found["both"] = tuple(map(np.concatenate, zip(*found.values(), strict=True)))
    print("\nTest set  RMSE, meV/Å  Rank correlation by frame  by atom  In the 90% interval")
    for name, (errors, uncertainties) in found.items():
        squares = np.mean(errors**2, axis=2)
        by_frame = spearmanr(np.mean(uncertainties**2, axis=1), squares.mean(axis=1)).statistic
        by_atom = spearmanr(uncertainties.ravel(), squares.ravel()).statistic
        covered = np.mean(np.abs(errors) <= INTERVAL_90 * uncertainties[..., None])
        rmse = 1000 * np.sqrt(squares.mean())
        print(f"{name:<8}  {rmse:11.1f}  {by_frame:25.2f}  {by_atom:7.2f}  {covered:19.1%}")

    plain, calibrated = step_times(potential, potfit.read(train)[0].to_atoms()[0])
    print()
    for clock, before, after in zip(("wall", "processor"), plain, calibrated, strict=True):
        print(f"MD step, {clock} time: {before:.2f} ms, and {after / before - 1:+.0%} with it")


if __name__ == "__main__":
    main()
