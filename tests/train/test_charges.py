"""Fits to frames of several charges, and to the labels of charges."""

import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.singlepoint import SinglePointCalculator

import potfit
from potfit.data.electric import DIPOLE, POLARIZATION
from potfit.data.states import states

SMALL = {"model": "local", "channels": 8, "max_degree": 1, "verbose": False, "devices": 1}
# By charge: the bond in Å, and the energy in eV.
BONDS = {0: (1.10, 0.0), 1: (1.25, 14.0)}


def diatomics(count=80, **info):
    """CO and its cation as springs, with fixed charges of 0.3 e and the rest."""
    random, frames = np.random.default_rng(0), []
    for index in range(count):
        (bond, zero), axis = BONDS[index % 2], random.normal(size=3)
        axis, length = axis / np.linalg.norm(axis), random.uniform(1.0, 1.35)
        atoms = Atoms("CO", np.outer([0, length], axis) + random.normal(size=3))
        atoms.info = {"charge": index % 2, **info}
        pull, dipole = 20 * (length - bond) * axis, [0.3, index % 2 - 0.3] @ atoms.positions
        energy = zero + 10 * (length - bond) ** 2 - 900
        atoms.calc = SinglePointCalculator(
            atoms, energy=energy, forces=[pull, -pull], dipole=dipole
        )
        frames.append(atoms)
    return frames


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("ions")
    return potfit.fit(diatomics(), out=out, steps=400, also_fit="dipole", **SMALL), out


def test_a_network_tells_charges_apart_and_learns_dipoles(run):
    result, out = run
    errors = potfit.evaluate(out, diatomics()).to_dict()
    # A model that is blind to the charge would be 7 eV and 1.5 eV/Å off.
    assert errors["energy"]["mae"] < 0.03 and errors["forces"]["mae"] < 0.05
    assert errors["dipole"]["mae"] < 0.02 and "valid_dipole_mae" in result.history[-1]
    assert result.potential.states[1, 0] == pytest.approx(14, abs=0.2)
    assert "dipole" in (out / "report.html").read_text()


def test_the_calculator_follows_the_charge_and_refuses_what_it_cannot_know(run):
    atoms, found = Atoms("CO", [[0, 0, 0], [1.2, 0, 0]]), []
    atoms.calc = potfit.Calculator(run[1])
    with pytest.raises(potfit.PotfitError, match=r"needs the charge. Set atoms.info\['charge'\]"):
        atoms.get_forces()
    for charge in (0, 1, 0):
        atoms.info["charge"] = charge
        found.append([atoms.get_potential_energy() + 900, atoms.get_forces()[0, 0]])
    np.testing.assert_allclose(found, [[0.1, 2], [14.025, -1], [0.1, 2]], atol=0.15)
    assert atoms.calc.engine == "native"
    np.testing.assert_allclose(atoms.get_dipole_moment(), [-0.36, 0, 0], atol=0.05)
    for info, message in [
        ({"charge": -1}, "has charge -1, but the potential has seen only charge 0, charge .1"),
        ({"charge": 0, "spin": 3}, "multiplicity 2 above the lowest"),
        ({"charge": 0, "spin": 2}, "14 electrons cannot have the multiplicity 2"),
        ({"charge": "one"}, "Give a number"),
    ]:
        atoms.info = info
        with pytest.raises(potfit.PotfitError, match=message):
            atoms.get_forces()


def test_fine_tuning_keeps_the_states_and_can_add_dispersion(run):
    before = run[0].potential
    tuned = potfit.fit(
        diatomics()[1::2], start_from=before, steps=2, dispersion="pbe", verbose=False
    )
    assert tuned.potential.states == before.states
    assert tuned.potential.dispersion.functional == "pbe"
    assert tuned.errors["valid"].to_dict()["energy"]["mae"] < 0.05


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "ace"}, "no other model can tell"),
        ({"model": "eam", "long_range": True}, "long_range is a setting of"),
        ({"also_fit": ["dipol"]}, "Did you mean 'dipole'"),
        ({"also_fit": ["born_charge"]}, "no training frame has a field born_effective_charges"),
        ({"dispersion": "nothing"}, "no D3.BJ. parameters"),
        ({"test": diatomics(2, charge=2)}, "frame 0 has charge .2"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(potfit.PotfitError, match=message):
        potfit.fit(diatomics(12), steps=1, verbose=False, **settings)


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"spin": 0}, 0), ({"mult": 1}, 0), ({"uhf": 2}, 2), ({"Multiplicity": 3}, 2),
        ({"total_spin": 1}, 2), ({"charge": 1, "spin": 0.5}, 0), ({"charge": 1, "mult": 4}, 2),
    ],
)  # fmt: skip
def test_spins_are_read_in_any_count(info, expected):
    assert states(potfit.read([Atoms("CO", np.eye(3)[:2], info=info)]))[0, 1] == expected


@pytest.mark.parametrize(
    ("info", "options", "label", "expected"),
    [
        ({"dipole": np.ones(3)}, {}, DIPOLE, 1),
        ({"dipole_debye": np.ones(3)}, {}, DIPOLE, units.Debye),
        ({"mu": np.ones(3), "dipole_unit": "a.u."}, {}, DIPOLE, units.Bohr),
        ({"dipole": np.ones(3)}, {"dipole_unit": "Debye"}, DIPOLE, 0.20819),
        ({"dipole": np.ones(3)}, {"length_unit": "Bohr"}, DIPOLE, 0.52918),
        ({"polarization": np.ones(3)}, {"polarization_unit": "C/m^2"}, POLARIZATION, 62.415),
    ],
)
def test_moments_are_converted_once(info, options, label, expected, tmp_path):
    data = potfit.read(
        [Atoms("CO", np.eye(3)[:2] * 2, cell=[10] * 3, pbc=True, info=info)], **options
    )
    assert f"also_fit names them: {label.name}" in data.summary()
    for name in ("again.h5", "again.xyz"):
        data.write(tmp_path / name)
        np.testing.assert_allclose(label.values(potfit.read(tmp_path / name)), expected, rtol=1e-4)


def test_a_polarization_is_compared_on_its_nearest_branch():
    cells = np.array([[[4.0, 0, 0], [1, 5, 0], [0, 2, 6]]] * 2)
    labels = np.array([[0.1, 0.2, 0.3]] * 2) + [2, -1, 1] @ cells
    found = POLARIZATION.nearest_to(np.zeros((2, 3)), labels, cells, np.array([True, False]))
    np.testing.assert_allclose(found, [[0.1, 0.2, 0.3], labels[1]])


def test_the_audit_finds_dipoles_in_debye_and_charges_that_do_not_add_up():
    frames = diatomics()[::2]
    for atoms in frames:
        atoms.calc.results["charges"] = np.array([0.3, -0.3])
        atoms.calc.results["dipole"] /= units.Debye
    frames[3].calc.results["charges"] += 1
    found = {own.target: own for own in potfit.inspect(frames).problems}
    assert found["charges"].frames == (3,) and "dipole_unit='Debye'" in found["dipole"].mend
    with pytest.raises(potfit.PotfitError, match="Debye"):
        potfit.fit(frames, also_fit="dipole", steps=1, verbose=False)
