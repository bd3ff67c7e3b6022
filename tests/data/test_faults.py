"""Labels that are known to be wrong are faults, which stop a fit, and not mere warnings."""

import dataclasses

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import molecule
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from numpy.testing import assert_allclose

from potfit import read
from potfit.audit import full_checks, quick_checks
from potfit.data.states import first_of_each_state

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def good(alloy):
    return read(alloy)


def faults(*sets, **options):
    return [problem for problem in quick_checks(*sets, seconds=0.25, **options) if problem.certain]


def saved(data, path, **changes):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataclasses.replace(data, **changes).write(path)
    return path


def test_stress_in_bar_in_nine_frames(inputs):
    (fault,) = faults(read(inputs / "stress_in_bar.xyz"))
    assert fault.options == {"stress_unit": "bar"}
    mended = read(inputs / "stress_in_bar.xyz", **fault.options)
    expected = [-0.007897, -0.010059, -0.025154, -0.00492, -0.022109, -0.036369]
    assert_allclose(mended.stresses[0], expected, atol=1e-6)
    assert quick_checks(mended) == []


def test_stress_in_kbar_in_one_frame(inputs):
    (fault,) = faults(read(inputs / "stress_in_kbar.xyz"))
    assert "250 eV/Å³" in fault.message and "stress_unit" in fault.mend and "kbar" in fault.mend
    assert quick_checks(read(inputs / "stress_in_kbar.xyz", stress_unit="kbar")) == []


@pytest.mark.parametrize("frames", [1, 3, 30])
def test_all_labels_in_one_small_unit_agree_but_are_impossible(good, frames):
    data = good[:frames]
    labels = {name: 1000 * getattr(data, name) for name in ("energies", "forces")}
    found = faults(dataclasses.replace(data, **labels, stresses=data.stresses * np.nan))
    assert any("meV/Ang" in fault.mend and "energy_unit" in fault.mend for fault in found)


@pytest.mark.parametrize("name", ["energies", "forces", "stresses"])
@pytest.mark.parametrize("value", [1e6, -1e6])
def test_one_impossible_label_among_good_ones(good, name, value):
    labels = getattr(good, name).copy()
    labels[good.offsets[7] if name == "forces" else 7] = value
    if name == "energies":
        labels[7] *= 10
    data = dataclasses.replace(good, **{name: labels})
    (fault,) = faults(data)
    assert (fault.kind, fault.options) == ("impossible", {"skip_frames": "7"})


@pytest.mark.parametrize(
    ("formula", "calculator", "shortest"),
    [("Cu2", EMT(), 0.4), ("H2", EMT(), 0.2), ("Ar2", LennardJones(sigma=3.4, epsilon=0.01), 0.8)],
)
def test_huge_labels_of_atoms_that_are_pressed_together_are_possible(formula, calculator, shortest):
    images = []
    for distance in np.geomspace(shortest, 4, 9):
        atoms = Atoms(formula, [[0, 0, 0], [distance, 0, 0]], cell=[5, 2.9 + distance, 9], pbc=True)
        atoms.arrays["forces"] = calculator.get_forces(atoms)
        atoms.info = {"energy": calculator.get_potential_energy(atoms)}
        atoms.info["stress"] = calculator.get_stress(atoms)
        images.append(atoms)
    assert np.abs(read(images).forces).max() > 100
    assert faults(read(images)) == faults(read(images[:1])) == []


@pytest.mark.parametrize("frames", [1, 60])
def test_positions_in_bohr_are_blamed_on_the_unit_of_length(good, tmp_path, frames):
    data = good[:frames]
    lengths = {name: getattr(data, name) / units.Bohr for name in ("positions", "cells")}
    path = saved(data, tmp_path / "bohr.xyz", **lengths)
    (fault,) = quick_checks(read(path))
    assert (fault.target, fault.certain, fault.options["length_unit"]) == ("geometry", True, "Bohr")
    if frames > 1:
        for name in ("positions", "cells", "forces", "stresses"):
            assert_allclose(getattr(read(path, **fault.options), name), getattr(data, name), 1e-6)


def test_a_scan_of_a_dimer_in_bohr():
    images = []
    for distance in np.linspace(0.9, 1.4, 30):
        atoms = Atoms("N2", [[0, 0, 0], [distance, 0, 0]])
        atoms.arrays["forces"] = EMT().get_forces(atoms)
        atoms.info["energy"] = EMT().get_potential_energy(atoms)
        atoms.positions /= units.Bohr
        images.append(atoms)
    (fault,) = faults(read(images))
    assert (fault.target, fault.options) == (
        "geometry",
        {"length_unit": "Bohr", "force_unit": "eV/Ang"},
    )


@pytest.mark.parametrize("shift", [0.03, -0.4])
@pytest.mark.parametrize("role", ["train", "valid", "test"])
def test_a_small_shift_of_the_energy_zero(good, tmp_path, shift, role):
    first = saved(good[:36], tmp_path / "a.xyz")
    second = saved(good, tmp_path / "b.xyz", energies=good.energies + shift * good.atom_counts)

    def found(**options):
        other = read(second, skip_frames="0-35", **options)
        if role == "train":
            return faults(read([first, other]))
        return faults(read(first), **{role: other})

    (fault,) = found()
    assert (fault.kind, "b.xyz" in fault.message) == ("offset", True)
    assert fault.options["energy_shift"] == pytest.approx(-shift, abs=0.002)
    assert found(**fault.options) == []


def test_a_shift_of_a_file_without_forces(good, tmp_path):
    path = saved(good[36:], tmp_path / "b.xyz")
    options = {"forces_key": "none", "stress_key": "none"}
    assert faults(good[:36], read(path, **options)) == []
    (fault,) = faults(good[:36], read(path, energy_shift=0.1, **options))
    assert fault.options["energy_shift"] == pytest.approx(0, abs=0.003)


def test_shifts_of_the_elements_that_cancel_on_average(good, tmp_path):
    shifted = good.energies + good.compositions() @ [0.1, -0.3]
    path = saved(good[36:], tmp_path / "b.xyz", energies=shifted[36:])
    (fault,) = faults(read([good[:36], path]))
    assert_allclose(read(path, **fault.options).energies, good.energies[36:], atol=0.1)


def test_a_folder_of_single_frames_on_another_zero(good, tmp_path):
    for index, frame in enumerate(good[:40]):
        shift = 0.2 * (index >= 28) * frame.atom_counts
        path = tmp_path / ("new" if index >= 28 else "old") / str(index) / "frame.xyz"
        saved(frame, path, energies=frame.energies + shift)
    data = read(tmp_path / "*/*/frame.xyz")
    (fault,) = faults(data)
    assert len(fault.frames) == 12 and all("new" in data.place(f) for f in fault.frames)


def test_a_fault_of_the_test_set_alone(good, tmp_path):
    path = saved(good[36:], tmp_path / "test.xyz", stresses=-good[36:].stresses)
    (fault,) = faults(good[:36], test=read(path))
    assert (fault.target, fault.kind, fault.frames) == ("stress", "sign", ())
    assert fault.mend.endswith("test.xyz::stress_sign=compression")


def waters(*infos):
    images = [molecule("H2O") for _ in infos]
    for index, (atoms, info) in enumerate(zip(images, infos, strict=True)):
        atoms.info = {"energy": -14.0 + 12 * index} | info
    return read(images)


@pytest.mark.parametrize(
    ("usual", "other", "kind"),
    [
        ({"charge": 0}, {"charge": 1}, "charge"),
        ({}, {"Total_Charge": "-1"}, "charge"),
        ({"chargeA": 1, "chargeB": -1}, {"chargeA": 1, "chargeB": 0}, "charge"),
        ({"spin": 0}, {"spin": 2}, "spin"),
        ({"charge": 0, "mult": 1}, {"charge": 0, "mult": 3}, "spin"),
        ({}, {"multiplicity": 3}, "spin"),
    ],
)
def test_another_charge_or_spin_is_found_and_is_no_duplicate(usual, other, kind):
    data = waters(usual, other)
    (problem,) = full_checks(data).problems
    assert (problem.kind, problem.certain, problem.frames) == (kind, False, (1,))
    assert [fault.kind for fault in quick_checks(data[:1], test=data[1:])] == [kind]
    assert sorted(first_of_each_state(data).values()) == [0, 1]


def test_spins_of_0_and_1_are_a_fault_since_the_second_may_be_a_triplet():
    (fault,) = faults(waters({"spin": 0}, {"spin": 1}))
    assert fault.frames == (1,) and "singlet or a triplet" in fault.message


@pytest.mark.parametrize(
    "infos",
    [
        ({"charge": 1, "mult": 2}, {"total_charge": 1.0, "mult": 2}),
        ({"charge": 0, "spin": 1}, {}),
        ({"charge": -1e-9}, {"charge": "unknown"}),
    ],
)
def test_one_state_in_several_spellings_is_fitted(infos):
    assert not any(own.kind in ("charge", "spin") for own in quick_checks(waters(*infos)))


def test_the_charges_of_the_atoms_add_up_to_that_of_the_frame():
    images = waters({}, {}).to_atoms()
    images[0].set_initial_charges([-0.8, 0.4, 0.4])
    assert quick_checks(read(images)) == []
    images[1].set_initial_charges([1, 0, 0])
    assert [fault.kind for fault in quick_checks(read(images))] == ["charge"]


def write_mtp(data, path, keyword, sign):
    lines = []
    for frame in data:
        atoms = np.column_stack([frame.numbers == 79, frame.positions, frame.forces])
        virial = -sign * frame.stresses[0] * np.linalg.det(frame.cells[0])
        lines += ["BEGIN_CFG", "Size", len(atoms), "Supercell", *frame.cells[0]]
        lines += ["AtomData: type cartes_x cartes_y cartes_z fx fy fz", *atoms]
        lines += ["Energy", frame.energies, f"{keyword}: xx yy zz yz xz xy", virial, "END_CFG"]
    path.write_text("".join(" ".join(map(str, np.ravel(line))) + "\n" for line in lines))
    return path


@pytest.mark.parametrize("frames", [1, 12, 30])
def test_the_data_decide_the_sign_of_the_old_stress_of_mlip(good, tmp_path, frames):
    def found(keyword, sign, **options):
        path = write_mtp(good[:frames], tmp_path / "a.cfg", keyword, sign)
        data = read(path, elements="Cu,Au", **options)
        return faults(data), data

    assert found("PlusStress", 1)[0] == []
    # One frame cannot tell, so its sign must be given.
    assert len(found("Stress", 1)[0]) == (frames == 1)
    assert found("Stress", 1, stress_sign="compression")[0] == []
    (fault,) = found("Stress", -1)[0]
    assert "stress_sign='tension'" in fault.mend
    left, mended = found("Stress", -1, stress_sign="tension")
    assert left == []
    assert_allclose(mended.stresses, good.stresses[:frames], atol=1e-12)
