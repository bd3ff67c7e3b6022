"""`Engine`: the compiled library, loaded with one potential. source/interface.h is its side."""

import ctypes
import functools
import os
import threading
import weakref
from typing import Any

import numpy as np
from ase import Atoms

from potfit.data.labels import ENERGY, FORCES, STRESS
from potfit.graph.edges import Edges
from potfit.inference.estimator import Estimator
from potfit.inference.native.building import BuildError, engine_library
from potfit.inference.native.parameters import feature_count, parameters_of
from potfit.inference.predictions import Readings
from potfit.neighbors.skin import PairList
from potfit.potential import Potential
from potfit.support.machine import core_count

_INPUTS = {
    "species": np.int32, "counted": np.int32, "positions": float, "offsets": float, "cell": float,
    "starts": np.int64, "others": np.int32, "list": None, "context": None,
}  # fmt: skip
_OUTPUTS = (
    ENERGY.name,
    FORCES.name,
    STRESS.name,
    "gradients",
    "features",
    "distances",
    "loneliness",
)
# Beyond this, what each thread must clear and add up outweighs its share of the work.
_MOST_THREADS = 16


class _Structure(ctypes.Structure):
    _fields_ = (("atoms", ctypes.c_int64), *((name, ctypes.c_void_p) for name in _INPUTS))


class _Results(ctypes.Structure):
    _fields_ = (
        ("by_member", ctypes.c_int64),
        *((name, ctypes.c_void_p) for name in _OUTPUTS),
        ("shortest", ctypes.c_double),
    )


@functools.cache
def _load(dtype: str) -> ctypes.CDLL:
    path = engine_library(dtype)
    try:
        library = ctypes.CDLL(str(path))
    except OSError as error:
        raise BuildError(
            f"The compiled engine does not load ({error}). Delete that file."
        ) from None
    pointer = ctypes.c_void_p
    library.potfit_create.argtypes = pointer, ctypes.c_int64
    library.potfit_create.restype = pointer
    library.potfit_compute.argtypes = pointer, pointer, pointer, ctypes.c_int
    library.potfit_compute.restype = ctypes.c_bool
    library.potfit_destroy.argtypes = (pointer,)
    return library


class Engine:
    """Runs a potential that has only terms which the engine knows.

    Args:
        estimator: With one, readings have what it needs in the place of features.

    Attributes:
        shortest: Å, the shortest distance between two atoms in the last call.
    """

    def __init__(self, potential: Potential, estimator: Estimator | None) -> None:
        self._library, self._potential = _load(potential.dtype), potential
        self._features, self._estimates = feature_count(potential), estimator is not None
        if estimator is not None and not self._features:
            estimator, self._estimates = None, False
        parameters = parameters_of(potential, estimator)
        self._handle = self._library.potfit_create(parameters.ctypes.data, len(parameters))
        if not self._handle:
            raise MemoryError("The compiled engine has too little memory for the potential.")
        weakref.finalize(self, self._library.potfit_destroy, self._handle).atexit = False
        self._pairs, self._lock = PairList(potential.cutoff), threading.Lock()
        wanted = os.environ.get("OMP_NUM_THREADS", "")
        self._threads = min(core_count(), (wanted.isdecimal() and int(wanted)) or _MOST_THREADS)
        self.shortest = potential.cutoff

    def structure(self, atoms: Atoms, species: np.ndarray) -> Readings:
        """The readings have no edges. The neighbor list is kept for as long as it holds."""
        pairs, positions, cell = self._pairs, atoms.positions, atoms.cell.array * atoms.pbc[:, None]
        pairs.update(positions, cell, atoms.pbc)
        lists = {"starts": pairs.starts, "others": pairs.others, "offsets": pairs.shifts}
        found = self._run(
            self._by_member(len(atoms)), species, positions=positions, cell=cell, **lists
        )
        return _readings(None, species, found)

    def frames(self, edges: Edges, species: np.ndarray, features: bool) -> Readings:
        found = self._by_member(len(species))
        if features:
            found["features"] = np.zeros((len(species), self._features), self._potential.dtype)
        return _readings(edges, species, self._run(found, species, **_lists(edges)))

    def domain(self, edges: Edges, species: np.ndarray, owned: int) -> tuple[Readings, np.ndarray]:
        """The mean energies of the first atoms, and their gradient (edges, 3) by the vectors."""
        found = {
            ENERGY.name: np.zeros((1, len(species))),
            "gradients": np.zeros(edges.vectors.shape),
        }
        self._run(found, species, counted=np.arange(len(species)) < owned, **_lists(edges))
        gradients = found.pop("gradients")
        return _readings(edges, species, found), gradients

    def _by_member(self, atoms: int) -> dict[str, np.ndarray]:
        members = self._potential.abilities.members
        return {
            own.name: np.zeros((members, atoms, *own.shape)) for own in (ENERGY, FORCES, STRESS)
        }

    def _run(self, found: dict[str, np.ndarray], species: np.ndarray, **inputs: Any) -> Any:
        """Fills the arrays that are `found`, and returns them."""
        if self._estimates:
            found["distances"], found["loneliness"] = np.zeros((2, len(species)))
        arrays = {
            name: np.ascontiguousarray(array, _INPUTS[name])
            for name, array in (inputs | {"species": species}).items()
            if array is not None
        }
        structure = _Structure(len(species), **{n: own.ctypes.data for n, own in arrays.items()})
        results = _Results(
            len(found[ENERGY.name]) > 1, **{name: own.ctypes.data for name, own in found.items()}
        )
        with self._lock:
            pointers = map(ctypes.addressof, (structure, results))
            if not self._library.potfit_compute(self._handle, *pointers, self._threads):
                raise MemoryError(
                    f"The compiled engine has too little memory for {len(species):,} atoms."
                )
        self.shortest = results.shortest
        return found


def _lists(edges: Edges) -> dict[str, np.ndarray]:
    starts = np.append(edges.first_edges, len(edges.neighbors))
    return {"starts": starts, "others": edges.others, "offsets": edges.vectors, "cell": np.eye(3)}


def _readings(edges: Any, species: np.ndarray, found: dict[str, np.ndarray]) -> Readings:
    further: list[Any] = [found.pop(name, None) for name in ("features", "distances", "loneliness")]
    return Readings(edges, species, found, *further)
