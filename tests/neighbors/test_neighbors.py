import itertools
from unittest import mock

import numpy as np
import pytest
from ase.build import bulk
from hypothesis import given, settings
from hypothesis import strategies as st

from potfit import PotfitError
from potfit.neighbors import search as neighbors
from potfit.neighbors.search import neighbor_pairs


def brute_force(positions, cell, pbc, cutoff):
    """All images in reach of each pair, from the pseudo-inverse of the periodic vectors."""
    dual = np.linalg.pinv(cell * pbc[:, None]) * pbc
    reach = np.ceil(cutoff * np.linalg.norm(dual, axis=0) + 0.5 * pbc).astype(int)
    grid = np.array(list(itertools.product(*(range(-n, n + 1) for n in reach))))
    pairs = set()
    for i, j in itertools.product(range(len(positions)), repeat=2):
        vector = positions[j] - positions[i]
        shifts = grid - np.rint(vector @ dual).astype(int)
        inside = np.linalg.norm(vector + shifts @ cell, axis=1) < cutoff
        pairs |= {(i, j, *shift) for shift in shifts[inside].tolist() if i != j or any(shift)}
    return pairs


@settings(max_examples=300)
@given(
    seed=st.integers(0, 2**32 - 1),
    pbc=st.tuples(st.booleans(), st.booleans(), st.booleans()),
    atoms=st.integers(1, 9),
    scales=st.tuples(*[st.sampled_from([2.0, 2.0, 6.0, 40.0, 3000.0])] * 3),
    skew=st.integers(0, 3),
    spread=st.sampled_from([0, 1, 1000]),
    flat=st.booleans(),
    tree=st.booleans(),
)
def test_pairs_match_brute_force(seed, pbc, atoms, scales, skew, spread, flat, tree):
    random = np.random.default_rng(seed)
    pbc = np.array(pbc)
    rotation = np.linalg.qr(random.normal(size=(3, 3)))[0] if seed % 3 else np.eye(3)
    cell = (np.eye(3) + random.uniform(-0.2, 0.2, (3, 3))) * np.array(scales)[:, None] @ rotation
    if scales[0] <= scales[1]:
        cell[1] += skew * cell[0]
    clusters = random.integers(0, 3, (atoms, 1)) * random.uniform(0, 1, 3) @ cell
    images = random.integers(-spread, spread + 1, (atoms, 3)) * pbc @ cell
    positions = random.uniform(-2, 2, (atoms, 3)) + clusters + images
    if flat:
        cell[~pbc] = 0
    cutoff = random.uniform(1, 5)

    with mock.patch.multiple(neighbors, _MOST_BINS=0 if tree else np.inf, _FEWEST_FOR_TREE=0):
        centers, others, shifts = neighbor_pairs(positions, cell, pbc, cutoff)

    found = [tuple(row) for row in np.column_stack([centers, others, shifts]).tolist()]
    assert len(found) == len(set(found))
    assert set(found) == brute_force(positions, cell, pbc, cutoff)
    assert (np.diff(centers) >= 0).all()


@pytest.mark.parametrize("pbc", [False, True, (True, True, False)])
def test_atoms_in_one_plane_or_on_one_line(pbc):
    positions = np.array([[0.0, 0, 0], [1, 0, 0], [2.5, 0, 0]])
    centers, others, _ = neighbor_pairs(positions, np.eye(3) * 20, pbc, 2.0)
    assert sorted(zip(centers, others, strict=True)) == [(0, 1), (1, 0), (1, 2), (2, 1)]


def test_large_crystal_has_twelve_neighbors_each():
    atoms = bulk("Cu", cubic=True).repeat(20)
    centers, _, _ = neighbor_pairs(atoms.positions, atoms.cell.array, atoms.pbc, 3.0)
    assert (np.bincount(centers) == 12).all()


@pytest.mark.parametrize("pbc", [False, True])
def test_a_far_flung_atom_changes_no_pair(pbc):
    cluster = bulk("Cu", cubic=True).repeat(12).positions
    positions = np.vstack([cluster, [4e5, 3e5, -2e5]])
    centers, _, _ = neighbor_pairs(positions, np.eye(3) * 1e6, pbc, 3.0)
    # An fcc block of n³ cubes has 3 (2n - 1)² 2n bonds.
    assert len(centers) == 2 * 3 * 23**2 * 24


@pytest.mark.parametrize("pbc", [False, True])
def test_a_droplet_in_a_wide_vapour_is_not_binned(pbc, monkeypatch):
    monkeypatch.delattr(neighbors.vesin, "NeighborList")
    # It lies across a corner of the box.
    droplet = bulk("Cu", cubic=True).repeat(8).positions - 10
    vapour = np.random.default_rng(0).uniform(50, 2950, (500, 3))
    centers, _, _ = neighbor_pairs(np.vstack([droplet, vapour]), np.eye(3) * 3000, pbc, 3.0)
    assert len(centers) == 2 * 3 * 15**2 * 16


@pytest.mark.parametrize(
    ("positions", "cell", "pbc", "message"),
    [
        (np.zeros((1, 3)), np.eye(3) * 0.02, True, "neighbors within"),
        (np.random.default_rng(0).random((50_000, 3)), np.zeros((3, 3)), False, "neighbors within"),
        (np.full((2, 3), np.nan), np.eye(3), True, "not finite"),
        (np.full((2, 3), 1e30), np.eye(3), False, "blown up"),
        (np.zeros((1, 3)), np.diag([3.0, 3, 0]), True, "not independent"),
        (np.zeros((1, 3)), np.ones((3, 3)), (True, True, False), "not independent"),
    ],
)
def test_impossible_input_is_refused(positions, cell, pbc, message):
    with pytest.raises(PotfitError, match=message):
        neighbor_pairs(positions, cell, pbc, 5.0)
