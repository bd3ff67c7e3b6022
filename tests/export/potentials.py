"""Small potentials of every kind with random weights, and the programs that run them."""

import functools
import importlib
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
from ase import Atoms

import potfit
from potfit.models import ACE, EAM, ZBL, Equivariant, LennardJones, Morse, PairSpline, Sum
from potfit.models.ensemble import Ensemble
from potfit.runtime import precision

ELEMENTS = (6, 8)
REFERENCES = {6: -1029.5, 8: -2041.25}
_NETWORK = {"channels": 4, "max_degree": 1, "message_degree": 1, "radial_functions": 3}
_CORE = ZBL(ELEMENTS, 2.4, ((2.3, 2.4), (2.4, 2.2)))
_PAIR, _EAM = PairSpline(ELEMENTS, 4.0, knots=8), EAM(ELEMENTS, 3.6, knots=8)
_ACE = ACE(ELEMENTS, 3.4, basis_size=40, max_degree=2)
_LOCAL = Equivariant(ELEMENTS, 3.2, layers=1, typical_neighbors=8, closest=_CORE.ranges, **_NETWORK)
_DEEP = Equivariant(ELEMENTS, 3.0, layers=2, typical_neighbors=8, energy_scale=5.0, **_NETWORK)
MODELS = {
    "pair": Sum((_PAIR, _CORE)),
    "lennard_jones": LennardJones(ELEMENTS, 4.0, sigma=1.9),
    "morse": Morse(ELEMENTS, 4.0),
    "eam": Sum((_EAM, _CORE)),
    "ace": Sum((_ACE, _CORE)),
    "native_sum": Sum((_EAM, _ACE, _PAIR, _EAM, _CORE)),
    "local": Sum((_LOCAL, _CORE)),
    "equivariant": _DEEP,
    "eam_and_network": Ensemble(Sum((_EAM, _LOCAL)), 2),
}


@functools.cache
def potential_of(name):
    model, random = MODELS[name], np.random.default_rng(0)
    network = name in ("local", "equivariant", "eam_and_network")
    with precision("float64"):
        if network:
            shapes = jax.eval_shape(model.init, jax.random.key(0))
            start = jax.tree.map(lambda shape: np.zeros(shape.shape), shapes)
        else:
            start = jax.tree.map(np.asarray, jax.jit(model.init)(jax.random.key(0)))
    spread = {"local": 0.7, "equivariant": 1.0, "eam_and_network": 0.4}.get(name, 0.05)
    params = jax.tree.map(lambda leaf: leaf + spread * random.normal(size=leaf.shape), start)
    dtype = "float32" if name == "local" else "float64"
    return potfit.Potential(model, params, REFERENCES, dtype)


def crystal(repeats=(2, 1, 1)):
    """Skewed, with unequal numbers of the elements, and thinner than any cutoff."""
    atoms = Atoms(
        "C2O2",
        scaled_positions=[[0.1, 0.1, 0.1], [0.6, 0.6, 0.1], [0.6, 0.1, 0.6], [0.1, 0.6, 0.6]],
        cell=[[3.0, 0, 0], [1.1, 3.1, 0], [-0.7, 0.9, 3.3]],
        pbc=True,
    ).repeat(repeats)
    atoms.numbers[0] = 8
    atoms.rattle(0.08, seed=1)
    return atoms


@functools.cache
def _calculator(name):
    return potfit.Calculator(potential_of(name), engine="jax")


def in_ase(name, atoms):
    """The calculator's results, by their names in ASE."""
    _calculator(name).calculate(atoms)
    return dict(_calculator(name).results)


def _missing(advice):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(advice)


def need_lammps():
    installed = Path(__file__).parents[2] / ".venv/lammps/bin/lmp"
    found = shutil.which(os.environ.get("POTFIT_LMP") or installed) or shutil.which("lmp")
    if not found:
        _missing("LAMMPS is missing: install micromamba and run `make lammps`, or set POTFIT_LMP")
    # Open MPI refuses root, which CI is, and would otherwise probe the network.
    os.environ.setdefault("OMPI_ALLOW_RUN_AS_ROOT", "1")
    os.environ.setdefault("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    os.environ.setdefault("OMPI_MCA_pml", "ob1")
    os.environ.setdefault("OMPI_MCA_btl", "self,sm")
    return found


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        _missing(f"pip install {name}")
