import numpy as np
import pytest
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit import PotfitError, thermo
from tests.thermo.systems import CHAIN, chains

PAIR = thermo.Topology("Left Right", {"Left": 18.0, "Right": 15.0})
GROUPS = [[0, 1, 2], [3, 4, 5, 6]]
CELL = np.array([[8.0, 0, 0], [2.0, 9.0, 0], [-1.5, 1.0, 7.0]])


def whole_and_wrapped(seed):
    random = np.random.default_rng(seed)
    positions = random.uniform(-0.8, 0.8, (7, 3))
    for group in GROUPS:
        positions[group] += random.integers(-2, 3, 3) @ CELL + random.normal(size=3)
    whole = Atoms("OH2CH3", positions, cell=CELL, pbc=True)
    wrapped = whole.copy()
    wrapped.wrap()
    wrapped.calc = SinglePointCalculator(wrapped, energy=1.0, forces=random.normal(size=(7, 3)))
    return whole, wrapped


def assert_same_places(found, expected):
    cells = (found - expected) @ np.linalg.inv(CELL)
    np.testing.assert_allclose(cells, cells.round(), atol=1e-9)


@given(st.integers(0, 10**6))
def test_beads_sit_at_the_centres_of_mass_of_molecules_that_the_cell_cuts(seed):
    whole, wrapped = whole_and_wrapped(seed)
    beads = thermo.coarse_grain(wrapped, PAIR, GROUPS)
    assert_same_places(beads.positions, [whole[own].get_center_of_mass() for own in GROUPS])
    np.testing.assert_allclose(beads.forces, [wrapped.get_forces()[own].sum(0) for own in GROUPS])
    assert np.isnan(beads.energies).all()


def test_a_bead_on_an_atom_has_that_atoms_place_and_force():
    _, wrapped = whole_and_wrapped(0)
    beads = thermo.coarse_grain(wrapped, PAIR, [0, 3])
    np.testing.assert_allclose(beads.positions, wrapped.positions[[0, 3]])
    np.testing.assert_allclose(beads.forces, wrapped.get_forces()[[0, 3]])


def test_beads_that_share_an_atom_get_back_the_forces_that_acted_on_them():
    whole, wrapped = whole_and_wrapped(1)
    matrix = np.zeros((2, 7))
    matrix[0, :2], matrix[1, 1:3] = (0.7, 0.3), (0.4, 0.6)
    on_beads = np.array([[1.0, 2, 3], [-2, 0.5, 1]])
    wrapped.calc = SinglePointCalculator(wrapped, forces=matrix.T @ on_beads)
    beads = thermo.coarse_grain(wrapped, PAIR, matrix)
    assert_same_places(beads.positions, matrix @ whole.positions)
    np.testing.assert_allclose(beads.forces, on_beads)
    with pytest.raises(PotfitError, match="must be the identity"):
        thermo.coarse_grain(wrapped, PAIR, matrix, force_matrix=matrix)


@pytest.mark.parametrize("suffix", ["xyz", "h5"])
def test_names_and_masses_survive_a_file(suffix, tmp_path):
    thermo.coarse_grain(whole_and_wrapped(0)[1], PAIR, GROUPS).write(tmp_path / f"beads.{suffix}")
    data = potfit.read(tmp_path / f"beads.{suffix}")
    (atoms,) = data.to_atoms()
    assert list(atoms.arrays["bead"]) == ["Left", "Right"] and list(atoms.get_masses()) == [18, 15]
    assert "Left" in str(data.summary())


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ([[0, 1], [7]], "bead 1 the atoms"),
        ([[0, 0], [1]], "different atoms"),
        ([0, 1, 2], "whole copies"),
        (np.ones((2, 7)), "adds up to 7"),
        (np.ones((2, 4)) / 4, r"Give \(beads, 7\)"),
        ([0, 0], "not independent"),
    ],
)
def test_a_wrong_mapping_is_explained(mapping, message):
    with pytest.raises(PotfitError, match=message):
        thermo.coarse_grain(whole_and_wrapped(0)[1], PAIR, mapping)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["A", "B;quit"], 1), "cannot take the bead name"),
        (("A B", {"A": 1}), "positive mass"),
        (("A A", [1, 2]), "different names"),
        (("A B", 1, [(1, 2)]), "from 0 to 1"),
        (("A B", 1, [(0, 1), (1, 0)]), "twice"),
        (("A B C", 1, [(0, 1)], [(0, 1, 2)]), "is not a bond"),
    ],
)
def test_a_wrong_topology_is_explained(arguments, message):
    with pytest.raises(PotfitError, match=message):
        thermo.Topology(*arguments)


@given(st.integers(0, 10**6))
def test_internal_coordinates_are_those_of_ase(seed):
    atoms = chains(seed, (2, 2, 1))
    found = thermo.internal_coordinates(CHAIN, atoms)
    for copy in range(4):
        beads = range(4 * copy, 4 * copy + 4)
        assert found["bonds"][copy, 1] == pytest.approx(atoms.get_distance(*beads[1:3], mic=True))
        assert found["angles"][copy, 0] == pytest.approx(atoms.get_angle(*beads[:3], mic=True))
        assert found["dihedrals"][copy, 0] % 360 == pytest.approx(atoms.get_dihedral(*beads, True))
