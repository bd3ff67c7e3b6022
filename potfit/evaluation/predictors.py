"""Running any ASE calculator over a data set, as an `Evaluator` runs a potential."""

import os
from typing import Any

import numpy as np
from ase.calculators.calculator import PropertyNotImplementedError

from potfit.data import Dataset
from potfit.data.dataset import runs_of_frames
from potfit.data.labels import LABELS
from potfit.exceptions import PotfitError
from potfit.inference.calculator import Calculator
from potfit.inference.evaluator import Evaluator
from potfit.inference.predictions import Predictions
from potfit.potential import Potential, as_potential


class FramePredictor:
    """Runs an ASE calculator frame by frame. It is asked for stress only where there is a label."""

    potential = None

    def __init__(self, calculator: Any) -> None:
        self._calculator = calculator
        self._lacks: set[str] = set()

    def __call__(self, data: Dataset) -> Predictions:
        found = {label.name: label.values(data) * np.nan for label in LABELS}
        given = set()
        for part in runs_of_frames(data.atom_counts):
            for frame, atoms in zip(part.tolist(), data[part].to_atoms(), strict=True):
                atoms.calc = self._calculator
                # Forces come first, since many calculators then have the energy too.
                rows = {"forces": slice(*data.offsets[frame : frame + 2]), "energy": frame}
                rows |= {"stress": frame} if np.isfinite(data.stresses[frame]).any() else {}
                for name in [name for name in rows if name not in self._lacks]:
                    try:
                        found[name][rows[name]] = self._ask(atoms, name)
                        given.add(name)
                    except Exception as error:
                        if name in given or not isinstance(error, PropertyNotImplementedError):
                            raise PotfitError(
                                f"{data.place(frame)}: the calculator failed to give the {name} "
                                f"({type(error).__name__}: {error}). Leave this frame out, or use "
                                "a calculator that covers it."
                            ) from error
                        self._lacks.add(name)
        return Predictions(data, {name: found[name] for name in found if name not in self._lacks})

    def _ask(self, atoms: Any, name: str) -> Any:
        if name != "energy":
            return atoms.get_forces() if name == "forces" else atoms.get_stress()
        energy = atoms.get_potential_energy()
        # As in the labels, this is the energy whose gradient the forces are.
        return getattr(self._calculator, "results", {}).get("free_energy", energy)


def predictor_for(source: Any) -> Evaluator | FramePredictor:
    """For a potential, its path, or an ASE calculator."""
    if type(source) is Calculator:
        return Evaluator(source.potential)
    if isinstance(source, type):
        raise PotfitError(f"Give a calculator and not its class: {source.__name__}().")
    if hasattr(source, "get_forces") and not hasattr(source, "positions"):
        return FramePredictor(source)
    if not isinstance(source, Potential | str | os.PathLike):
        raise PotfitError(
            "Expected a potential, the path of its file or an ASE calculator, not a "
            f"{type(source).__name__}. The result of a fit has its potential as `.potential`."
        )
    return Evaluator(as_potential(source))
