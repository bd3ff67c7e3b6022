"""Running a potential, or any ASE calculator, over a data set."""

import math
import os
from functools import partial
from time import monotonic
from typing import Any

import jax
import numpy as np
from ase.calculators.calculator import PropertyNotImplementedError

from potfit.data import Dataset
from potfit.evaluation.errors import atoms_of, predictions
from potfit.exceptions import PotfitError
from potfit.graph.batch import Batch, Loader
from potfit.graph.packing import plan_batches
from potfit.graph.shapes import frame_work, group_frames
from potfit.graph.table import Shape
from potfit.inference.calculator import Calculator
from potfit.inference.estimator import Readings, stored_estimator
from potfit.inference.predictions import Predictions, select
from potfit.inference.program import compiled_shapes, program_for
from potfit.models.beads.model import require_bead_frames
from potfit.models.ensemble import Ensemble
from potfit.potential import Potential, as_potential
from potfit.runtime import precision, prepare_runtime

_PACK_ATOMS = 128
# Evaluating this many edges takes about as long as compiling for one more shape.
_WORK_PER_SHAPE = 5_000_000
# Neighbor lists are built for this many atoms at a time.
_ATOMS_AT_ONCE = 25_000


def runs_of_frames(atom_counts: np.ndarray) -> list[np.ndarray]:
    """The indices of runs of frames that are small enough to work on at once."""
    starts = np.cumsum(atom_counts) - atom_counts
    bounds = np.flatnonzero(np.diff(starts // _ATOMS_AT_ONCE)) + 1
    return np.split(np.arange(len(atom_counts)), bounds)


class BatchPredictor:
    """Runs a potential in batches, and reuses their shapes from one set to the next."""

    def __init__(self, potential: Potential) -> None:
        prepare_runtime()
        self.potential, self._estimator = potential, stored_estimator(potential)
        self._shapes: set[Shape] = set()

    def settle_shape(self, data: Dataset) -> bool:
        """Choose shapes for all these frames, and say whether that costs a compilation.

        It is never more than one, and none if the shape of the calibration holds them.
        """
        known = set() if self._estimator is None else compiled_shapes(self.potential)
        groups = group_frames(self._loader(data).edges, _PACK_ATOMS, 1, sorted(known))
        self._shapes |= {group.shape for group in groups}
        return not self._shapes <= known

    def __call__(self, data: Dataset, deadline: float = math.inf) -> Predictions:
        """The predictions for all frames, or for those that are done at `deadline`.

        It is on the monotonic clock. The frames are taken in order, and one batch is always run.
        """
        parts = []
        for frames in runs_of_frames(data.atom_counts):
            loader = self._loader(data if len(frames) == len(data) else data[frames])
            parts.append(self._predict(loader, deadline))
            if monotonic() > deadline:
                break
        done, energies, forces, stresses, uncertainty = map(
            np.concatenate, zip(*parts, strict=True)
        )
        found = Predictions(
            data if len(done) == len(data) else data[: len(done)],
            energies,
            forces,
            stresses,
            None if self._estimator is None else uncertainty,
        )
        return found if done.all() else select(found, np.flatnonzero(done))

    def _predict(self, loader: Loader, deadline: float) -> tuple[np.ndarray, ...]:
        """Which frames were done, and their energies, forces, stresses and uncertainty."""
        data, potential = loader.data, self.potential
        done, by_atom = np.zeros(len(data), bool), list[np.ndarray]()
        single = not isinstance(potential.model, Ensemble)
        with precision(potential.dtype):
            run = partial(self._run, jax.device_put(potential.params))
            for batch, (results, features) in predictions(run, loader.batches(self._plan(loader))):
                frames = batch.frames[batch.frames >= 0]
                atoms = atoms_of(data, frames)
                # With the atoms first, and then the members.
                arrays = [a[:, None] if single else a.swapaxes(0, 1) for a in results] + features
                by_atom = by_atom or [
                    np.zeros((len(data.numbers), *a.shape[1:]), a.dtype) for a in arrays
                ]
                for whole, own in zip(by_atom, arrays, strict=True):
                    whole[atoms] = own[: len(atoms)]
                done[frames] = True
                if monotonic() > deadline:
                    break
        energies, forces, strain_gradients = (a.mean(axis=1, dtype=np.float64) for a in by_atom[:3])
        starts, volumes = data.offsets[:-1], np.abs(np.linalg.det(data.cells))[:, None]
        stresses = np.add.reduceat(strain_gradients, starts) / np.where(
            volumes > 0, volumes, np.nan
        )
        uncertainty = np.zeros(0)
        if self._estimator is not None:
            members = by_atom[1].swapaxes(0, 1).astype(np.float64)
            uncertainty = self._estimator(
                Readings(loader.edges, loader.species, members, by_atom[3])
            )
        energies = np.add.reduceat(energies, starts) + loader.baselines
        return done, energies, forces, stresses, uncertainty

    def _run(self, params: Any, batch: Batch) -> tuple[Any, list[Any]]:
        graph = jax.tree.map(lambda array: array[0], batch.graph)
        if self._estimator is None:
            return self.potential._predict_atoms(params, graph), []
        results, features = program_for(self.potential)(params, graph)
        return results, [features]

    def _loader(self, data: Dataset) -> Loader:
        potential = self.potential
        require_bead_frames(potential.topology, data)
        references = list(potential.reference_energies.values())
        return Loader(data, potential.elements, potential.cutoff, references, potential.dtype)

    def _plan(self, loader: Loader) -> list[Any]:
        max_shapes = min(1 + int(frame_work(loader.edges).sum()) // _WORK_PER_SHAPE, 3)
        groups = group_frames(loader.edges, _PACK_ATOMS, max_shapes, sorted(self._shapes))
        self._shapes |= {group.shape for group in groups}
        return plan_batches(loader.edges, groups, 1)


class FramePredictor:
    """Runs an ASE calculator frame by frame. It is asked for stress only where there is a label."""

    potential = None

    def __init__(self, calculator: Any) -> None:
        self._calculator = calculator
        self._lacks: set[str] = set()

    def __call__(self, data: Dataset) -> Predictions:
        found = {
            "energy": np.full(len(data), np.nan),
            "forces": np.full_like(data.forces, np.nan),
            "stress": np.full((len(data), 6), np.nan),
        }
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
        return Predictions(data, *(None if n in self._lacks else a for n, a in found.items()))

    def _ask(self, atoms: Any, name: str) -> Any:
        if name != "energy":
            return atoms.get_forces() if name == "forces" else atoms.get_stress()
        energy = atoms.get_potential_energy()
        # As in the labels, this is the energy whose gradient the forces are.
        return getattr(self._calculator, "results", {}).get("free_energy", energy)


def predictor_for(source: Any) -> BatchPredictor | FramePredictor:
    """For a potential, its path, or an ASE calculator."""
    if type(source) is Calculator:
        return BatchPredictor(source.potential)
    if isinstance(source, type):
        raise PotfitError(f"Give a calculator and not its class: {source.__name__}().")
    if hasattr(source, "get_forces") and not hasattr(source, "positions"):
        return FramePredictor(source)
    if not isinstance(source, Potential | str | os.PathLike):
        raise PotfitError(
            "Expected a potential, the path of its file or an ASE calculator, not a "
            f"{type(source).__name__}. The result of a fit has its potential as `.potential`."
        )
    return BatchPredictor(as_potential(source))
