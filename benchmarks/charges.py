"""Fits with charges, long-range electrostatics and Born charges, each beside one without."""

import argparse
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import sets
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

import potfit

FOLDER = sets.files("water")[0][0].parents[1] / "charges"


def error(result: potfit.FitResult, test: potfit.Dataset, target: str, kind: str = "mae") -> float:
    """In thousandths of the target's unit."""
    return 1000 * potfit.evaluate(result.potential, test).to_dict()[target][kind]


def dimers(length: dict) -> None:
    """Each dimer's ten shortest distances are for training, and its three longest for the test."""
    data = potfit.read(FOLDER / "charged_dimers.xyz")
    ranks = data.frame_fields["distance"].astype(float).reshape(-1, 13).argsort().argsort().ravel()
    for long_range in (False, True):
        result = potfit.fit(data[ranks < 10], long_range=long_range, **length)
        rmse = error(result, data[ranks >= 10], "energy_per_atom", "rmse")
        print(f"long_range={long_range}: energy RMSE {rmse:.2f} meV/atom", flush=True)


def with_xtb(path: Path, charge: int) -> potfit.Dataset:
    from tblite.ase import TBLite

    frames = []
    for frame in potfit.read(path).to_atoms():
        atoms = Atoms(frame.numbers, frame.positions, info={"charge": charge})
        atoms.calc = TBLite(charge=charge, multiplicity=1 + abs(charge), verbosity=0)
        try:
            labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        except RuntimeError:
            continue
        atoms.calc = SinglePointCalculator(atoms, **labels)
        frames.append(atoms)
    return potfit.read(frames)


def ions(length: dict) -> None:
    """The bundled molecules as they are, as cations and as anions."""
    train, test = (
        {charge: with_xtb(sets.BUNDLED / f"molecules_{name}.xyz", charge) for charge in (0, 1, -1)}
        for name in ("train", "test")
    )
    joint = potfit.fit(potfit.read(list(train.values())), **length)
    for charge, own in test.items():
        together, alone = (
            error(r, own, "forces") for r in (joint, potfit.fit(train[charge], **length))
        )
        print(f"Charge {charge}: MAE {together:.1f} meV/Å together, {alone:.1f} alone", flush=True)


def born(length: dict) -> None:
    """Every fifth frame of SiO2 is for the test."""
    data = potfit.read(FOLDER / "SiO2.xyz")
    held = np.arange(len(data)) % 5 == 2
    for labels in (["born_effective_charges"], []):
        result = potfit.fit(data[~held], also_fit=labels, **length)
        found = [
            f"{name} MAE {error(result, data[held], name):.1f}" for name in ("forces", *labels)
        ]
        print(
            f"{', '.join(found)} thousandths, in {result.history[-1]['seconds']:.0f} s", flush=True
        )


def water(length: dict) -> None:
    """The cost of the long range, in training and in MD."""
    train, tests = sets.files("water")
    test = potfit.read(tests["test"])[::4]
    for long_range in (False, True):
        result = potfit.fit(train, long_range=long_range, **length)
        first, last = result.history[1], result.history[-1]
        step = (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
        print(
            f"long_range={long_range}: force MAE {error(result, test, 'forces'):.1f} meV/Å,",
            f"{1000 * step:.0f} ms a step",
            flush=True,
        )
    for repeats in ((2, 2, 2), (3, 3, 3), (4, 5, 5)):
        atoms, calculator = test[0].to_atoms()[0] * repeats, potfit.Calculator(result.potential)
        seconds = min(timeit.repeat(partial(calculator.calculate, atoms), number=1, repeat=2))
        print(f"{len(atoms):,} atoms: {1e6 * seconds / len(atoms):.0f} µs for each", flush=True)


def main() -> None:
    trials = {own.__name__: own for own in (dimers, ions, born, water)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=trials)
    parser.add_argument("--time")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--model")
    arguments = vars(parser.parse_args())
    trials[arguments.pop("trial")](arguments | {"verbose": False})


if __name__ == "__main__":
    main()
