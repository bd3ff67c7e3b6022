import dataclasses

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from potfit import PotfitError, read
from potfit.data.references import reference_energies


@pytest.mark.parametrize(
    ("index", "frames"),
    [
        (3, [3]),
        (-1, [59]),
        (slice(10, 4, -3), [10, 7]),
        ([5, 2, 5], [5, 2, 5]),
        (np.arange(60) % 29 == 0, [0, 29, 58]),
        ([], []),
    ],
)
def test_indexing(alloy, index, frames):
    part = read(alloy)[index]
    assert [part.place(i) for i in range(len(part))] == [f"Atoms, frame {i}" for i in frames]
    for atoms, frame in zip(part.to_atoms(), frames, strict=True):
        assert atoms == alloy[frame]
        assert_array_equal(atoms.get_forces(), alloy[frame].get_forces())
        assert_array_equal(atoms.get_stress(), alloy[frame].get_stress())


def test_bad_indices_and_writes_are_refused(alloy):
    data = read(alloy[:3])
    for index in (3, [0, -4], np.array([True, False])):
        with pytest.raises(IndexError):
            data[index]
    with pytest.raises(ValueError, match="read-only"):
        data.forces[0] = 0


def test_split_is_seeded_and_loses_nothing(alloy):
    data = dataclasses.replace(read(alloy), isolated_energies={29: 3.5})
    train, valid = data.split(0.9, seed=1)
    assert (len(train), len(valid)) == (54, 6)
    assert sorted([*train.energies, *valid.energies]) == sorted(data.energies)
    assert valid.fingerprint() == data.split(0.9, seed=1)[1].fingerprint()
    assert valid.fingerprint() != data.split(0.9, seed=2)[1].fingerprint()
    assert valid.isolated_energies == read([train, valid]).isolated_energies == {29: 3.5}
    assert [len(part) for part in data[:2].split(0.99)] == [1, 1]
    with pytest.raises(PotfitError, match="from 0 to 1"):
        data.split(90)


@pytest.mark.parametrize(
    "name",
    ["positions", "cells", "energies", "forces", "stresses", "frame_weights", "atom_weights"],
)
def test_fingerprint_sees_the_last_bit(alloy, name):
    data = read(alloy[:2])
    changed = getattr(data, name).copy()
    changed.flat[-1] = np.nextafter(changed.flat[-1], np.inf)
    assert dataclasses.replace(data, **{name: changed}).fingerprint() != data.fingerprint()


def test_constraints_do_not_zero_forces():
    atoms = bulk("Cu", cubic=True)
    atoms.rattle(0.1)
    atoms.calc = EMT()
    forces = atoms.get_forces()
    atoms.set_constraint(FixAtoms([0]))
    assert_array_equal(read(atoms).forces, forces)


def test_stale_results_are_refused():
    calculator = EMT()
    images = [bulk("Cu", a=a) for a in (3.5, 3.6)]
    for atoms in images:
        atoms.calc = calculator
        atoms.get_potential_energy()
    with pytest.raises(PotfitError, match=r"frame 0: .* another geometry"):
        read(images)


def test_a_generator_may_move_one_atoms_object():
    def scan():
        atoms = Atoms("Cu2", [[0, 0, 0], [2, 0, 0]], calculator=EMT())
        for distance in (2.0, 2.5):
            atoms.positions[1, 0] = distance
            atoms.get_forces()
            yield atoms

    data = read(scan())
    assert data.positions[[1, 3], 0].tolist() == [2.0, 2.5]
    assert data.forces[1, 0] > 0 > data.forces[3, 0]


def test_labels_in_info_that_contradict_the_calculator_need_a_choice(alloy):
    atoms = read(alloy[0]).to_atoms()[0]
    atoms.info["REF_energy"], atoms.arrays["REF_forces"] = 1.5, np.ones((len(atoms), 3))
    with pytest.raises(PotfitError, match="2 sets of labels"):
        read(atoms)
    assert read(atoms, labels="REF").energies.tolist() == [1.5]


@given(st.integers(0, 2**32 - 1), st.tuples(*[st.booleans()] * 3), st.sampled_from([2, 40, 2100]))
def test_coinciding_atoms_are_found_through_any_boundary(seed, pbc, count):
    random = np.random.default_rng(seed)
    cell = (np.eye(3) + random.uniform(-0.3, 0.3, (3, 3))) * 3 * count ** (1 / 3)
    atoms = Atoms(
        numbers=[6] * count, positions=random.random((count, 3)) @ cell, cell=cell, pbc=pbc
    )
    direction = random.normal(size=3)
    image = atoms.positions[0] + random.integers(-9, 10, 3) * pbc @ cell
    atoms.positions[-1] = image + 0.011 * direction / np.linalg.norm(direction)
    assert len(read(atoms)) == 1
    atoms.positions[-1] = image + 0.009 * direction / np.linalg.norm(direction)
    with pytest.raises(PotfitError, match=f"frame 1: atoms 0 and {count - 1} coincide"):
        read([Atoms("H"), atoms])


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("H", pbc=True), "zero or not independent"),
        (Atoms("H", cell=[[1, 0, 0], [2, 0, 0], [0, 0, 1]], pbc=True), "not independent"),
        (Atoms("H", [[np.nan, 0, 0]]), "atom 0 is not finite"),
        (Atoms(), "no atoms"),
        (Atoms("X"), "atomic number"),
        (Atoms("H", info={"energy": np.inf}), "infinite"),
        (Atoms("H", info={"weight": -1}), "weight"),
    ],
)
def test_impossible_frames(atoms, message):
    with pytest.raises(PotfitError, match=message):
        read(atoms)


def molecules(formulas, energies, **info):
    return [
        Atoms(
            formula,
            np.arange(3.0 * len(Atoms(formula))).reshape(-1, 3),
            info={"energy": energy, **info},
        )
        for formula, energy in zip(formulas, energies, strict=True)
    ]


def test_references_by_least_squares_given_and_isolated():
    frames = molecules(["H2O", "H2", "CO", "N2"], [-2027.0, -27.0, -3000.0, np.nan])
    fitted = reference_energies(read(frames))
    assert fitted.energies == pytest.approx({1: -13.5, 6: -1000, 7: 0, 8: -2000}, abs=1e-9)
    assert fitted.origins == {1: "least squares", 6: "least squares", 7: "none", 8: "least squares"}

    data = read(frames + molecules(["H", "O"], [-13.0, -1990.0], config_type="IsolatedAtom"))
    mixed = reference_energies(data, {"o": -1995.0})
    assert mixed.energies == pytest.approx({1: -13, 6: -1005, 7: 0, 8: -1995})
    assert [mixed.origins[z] for z in (1, 6, 8)] == ["isolated atom", "least squares", "given"]


def test_references_with_one_composition_and_weights():
    frames = molecules(["H2O"] * 2, [-10.0, -14.0])
    frames[1].info["weight"] = 3
    energies = reference_energies(read(frames)).energies
    # The weighted mean is -13. What the cohesive energies leave of it is shared among the atoms, in
    # proportion to their number and to their cohesive energy plus 0.01 eV.
    shares = np.array([2 * 2.25, 2.61]) * (13 - 2 * 2.24 - 2.60) / (4 * 2.25 + 2.61)
    assert_allclose([energies[1], energies[8]], -np.array([2.24, 2.60]) - shares)


@pytest.mark.parametrize("given", [{"Xy": 1.0}, {"H": np.nan}, {"H": "low"}, {"H": 1, 1: 2}])
def test_bad_references(given):
    with pytest.raises(PotfitError):
        reference_energies(read(Atoms("H")), given)


def test_isolated_atoms_alone_joined_and_in_conflict():
    alone = read(molecules(["H"], [-13.0], config_type="isolated_atom"))
    assert (len(alone), alone.isolated_energies) == (0, {1: -13.0})
    assert "H -13.000000" in read([alone, *molecules(["H2"], [-30.0])]).summary()
    other = molecules(["H"], [-1.1], config_type="IsolatedAtom")
    with pytest.raises(PotfitError, match="isolated H atom"):
        read([alone, *other])
    assert len(read(other, isolated_atoms="keep")) == 1
    assert read(other, isolated_atoms="drop").isolated_energies == {}
