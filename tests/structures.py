"""Structures and untrained potentials that several test modules share."""

import jax
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from potfit import Potential
from potfit.runtime import precision


def untrained(model, dtype="float64", references=None, seed=0):
    with precision(dtype):
        params = jax.jit(model.init)(jax.random.key(seed))
    random = np.random.default_rng(seed)
    # Splines and expansions start at zero, where every test would pass.
    params = jax.tree.map(
        lambda leaf: leaf if np.any(leaf) or not leaf.ndim else random.normal(0, 0.05, leaf.shape),
        params,
    )
    return Potential(model, params, references or {}, dtype)


def skewed_crystal(seed=0):
    """Two elements in a skewed cell that is thinner than any cutoff in the tests."""
    atoms = Atoms(
        "C2O2",
        scaled_positions=[[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]],
        cell=[[3.0, 0, 0], [1.1, 3.1, 0], [-0.7, 0.9, 3.3]],
        pbc=True,
    )
    atoms.rattle(0.1, seed=seed)
    return atoms


def cluster(count=6, seed=0):
    """C and O atoms, 1.1 Å apart or more."""
    random = np.random.default_rng(seed)
    positions = np.zeros((1, 3))
    while len(positions) < count:
        trial = positions[random.integers(len(positions))] + random.normal(0, 1.0, 3)
        if 1.1 < np.linalg.norm(positions - trial, axis=1).min() < 2.0:
            positions = np.vstack([positions, trial])
    return Atoms(np.resize([6, 8], count), positions)


def slab(seed=0):
    atoms = skewed_crystal(seed)
    atoms.pbc = [True, True, False]
    atoms.cell[2] = 0
    return atoms


def mixed_frames(count, seed=0):
    """Molecules, slabs and crystals of many sizes."""
    makers = [
        lambda i: cluster(2 + i % 11, seed + i),
        lambda i: skewed_crystal(seed + i),
        lambda i: slab(seed + i),
        lambda i: skewed_crystal(seed + i) * (1 + i % 3, 1, 2),
    ]
    return [makers[i % 4](i) for i in range(count)]


def with_random_labels(frames, seed=0):
    """Copies with labels of which some are missing, for a frame or for an atom."""
    random = np.random.default_rng(seed)
    labelled = []
    for index, frame in enumerate(frames):
        labels = {"forces": random.normal(size=(len(frame), 3))}
        labels["forces"][random.random(len(frame)) < 0.2] = np.nan
        if index % 3:
            labels["energy"] = random.normal() * len(frame)
        if frame.pbc.all() and index % 5:
            labels["stress"] = random.normal(size=6)
        labelled.append(frame.copy())
        labelled[-1].calc = SinglePointCalculator(labelled[-1], **labels)
    return labelled
