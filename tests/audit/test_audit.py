"""Planted faults are found and their mends work; good data raise no alarm."""

import dataclasses
import shlex

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from potfit import read
from potfit.audit import full_checks, quick_checks
from potfit.audit.features import design
from potfit.audit.sampling import draw

HARTREE, BOHR, KCAL, GPA = 27.211386, 0.52917721, 0.04336410, 1 / 160.21766
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def good(alloy):
    return read(alloy)


def kinds(problems):
    return {(problem.target, problem.kind) for problem in problems}


def test_the_forces_of_the_terms_are_derivatives_of_their_energy(good):
    sample = draw(good, np.array([0]), 1e5, 4.5)
    matrices = design(sample)
    random = np.random.default_rng(0)
    # The shortest pairs and the median bond set the knots, so those atoms stay where they are.
    lengths = np.linalg.norm(sample.vectors, axis=1)
    nearest = np.minimum.reduceat(lengths, np.searchsorted(sample.centers, np.arange(16)))
    atom = int(np.argmax(nearest * (sample.data.numbers == 29)))
    move = 1e-6 * random.normal(size=3)
    change = np.outer(1.0 * (sample.others == atom) - (sample.centers == atom), move)
    plus, minus = (
        design(dataclasses.replace(sample, vectors=sample.vectors + sign * change))
        for sign in (1, -1)
    )
    assert plus.bond_ratio == minus.bond_ratio
    assert_allclose(
        (plus.energies - minus.energies)[0] / 2, -move @ matrices.forces[atom], atol=1e-10
    )


VASP_ORDER = [0, 1, 2, 5, 3, 4]
FAULTS = {
    "gradients": ({"forces": lambda d: -d.forces}, {("forces", "sign")}),
    "forces in kcal": ({"forces": lambda d: d.forces / KCAL}, {("forces", "unit")}),
    "atomic gradients": (
        {"forces": lambda d: -d.forces * BOHR / HARTREE},
        {("forces", "sign"), ("forces", "unit")},
    ),
    "energies in Hartree": ({"energies": lambda d: d.energies / HARTREE}, {("energy", "unit")}),
    "stress sign": ({"stresses": lambda d: -d.stresses}, {("stress", "sign")}),
    "stress in GPa": ({"stresses": lambda d: d.stresses / GPA}, {("stress", "unit")}),
    "stress order": ({"stresses": lambda d: d.stresses[:, VASP_ORDER]}, {("stress", "order")}),
    "stress as VASP prints it": (
        {"stresses": lambda d: -10 * d.stresses[:, VASP_ORDER] / GPA},
        {("stress", "order"), ("stress", "unit"), ("stress", "sign")},
    ),
    "virial": (
        {"stresses": lambda d: -d.stresses * np.linalg.det(d.cells)[:, None]},
        {("stress", "virial")},
    ),
    "nanometres": (
        {"positions": lambda d: d.positions / 10, "cells": lambda d: d.cells / 10},
        {("geometry", "unit")},
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_planted_conventions_are_found_and_mended(good, tmp_path, fault):
    changes, expected = FAULTS[fault]
    path = tmp_path / "faulty.xyz"
    dataclasses.replace(good, **{name: change(good) for name, change in changes.items()}).write(
        path
    )
    problems = quick_checks(read(path))
    assert kinds(problems) == expected
    assert all(p.certain and "faulty.xyz" in p.message and len(p.frames) == 60 for p in problems)
    mended = read(path, **problems[0].options)
    for name in changes:
        assert_allclose(getattr(mended, name), getattr(good, name), rtol=1e-6, atol=1e-12)


def test_a_mend_allows_for_the_options_already_given(good, tmp_path):
    good.write(tmp_path / "good.xyz")
    wrong = {"stress_order": "xx,yy,zz,xy,yz,zx", "stress_unit": "GPa", "force_sign": "gradient"}
    options = dict(wrong)
    for problem in quick_checks(read(tmp_path / "good.xyz", **wrong)):
        options |= problem.options
    assert read(tmp_path / "good.xyz", **options).fingerprint() == good.fingerprint()


def test_one_faulty_file_among_good_ones(good, tmp_path):
    first, second = good[:36], good[36:]
    first.write(tmp_path / "a.xyz")
    dataclasses.replace(second, forces=-second.forces).write(tmp_path / "b.xyz")
    (problem,) = quick_checks(read(tmp_path))
    assert (problem.kind, problem.frames) == ("sign", tuple(range(36, 60)))
    (problem,) = quick_checks(read(tmp_path / "a.xyz"), read(tmp_path / "b.xyz"))
    assert (problem.kind, "b.xyz" in problem.message) == ("sign", True)

    shifted = second.energies + 0.3 * second.atom_counts
    dataclasses.replace(second, energies=shifted).write(tmp_path / "b.xyz")
    (problem,) = quick_checks(read(tmp_path))
    assert (problem.target, problem.kind, problem.frames[0]) == ("energy", "offset", 36)
    assert problem.options["energy_shift"] == pytest.approx(-0.3, abs=0.01)


def test_the_mend_for_one_file_leaves_the_others_alone(good, tmp_path):
    first, second = tmp_path / "a.xyz", tmp_path / "b c.xyz"
    good[:36].write(first)
    dataclasses.replace(good, forces=-good.forces)[36:].write(second)
    for problems in (quick_checks(read(tmp_path)), quick_checks(read(first), read(second))):
        (entry,) = shlex.split(problems[0].mend.partition("For that file alone, write")[2])
        assert read([first, entry]).fingerprint() == good.fingerprint()
    assert "alone" not in quick_checks(read(second))[0].mend


@pytest.mark.parametrize("earlier", [None, "0.5", "Cu:0.5,Au:0.5"])
def test_a_held_out_set_on_another_energy_zero(good, tmp_path, earlier):
    path, train = tmp_path / "test.xyz", good[:36]
    good[36:].write(path)
    assert quick_checks(train, read(path)) == []
    dataclasses.replace(good, energies=good.energies + 2 * good.atom_counts)[36:].write(path)
    test = read(path, energy_shift=earlier)
    for (problem,) in (quick_checks(train, test), full_checks(train, test).problems):
        assert (problem.kind, problem.certain, problem.frames) == ("offset", True, ())
        assert "test.xyz" in problem.message
        assert problem.options["energy_shift"] == pytest.approx(-2, abs=0.02)


def test_the_frames_to_skip_include_those_skipped_already(good, tmp_path):
    good[[0, 1, 2, 3, 0]].write(tmp_path / "a.xyz")
    (problem,) = full_checks(read(tmp_path / "a.xyz", skip_frames="1-2")).problems
    assert problem.options == {"skip_frames": "1-2,4"}


@pytest.mark.parametrize(
    ("target", "name"), [("energy", "energies"), ("forces", "forces"), ("stress", "stresses")]
)
def test_zeros_in_place_of_labels(good, target, name):
    # In one cell, as in a run at constant volume: there only forces can change the energy.
    data = (
        good
        if target != "forces"
        else dataclasses.replace(good[[0] * 12], energies=good.energies[:12])
    )
    (problem,) = quick_checks(dataclasses.replace(data, **{name: getattr(data, name) * 0}))
    assert (problem.target, problem.kind) == (target, "placeholder")
    assert (problem.options, problem.certain) == ({f"{target}_key": "none"}, True)


def test_zeros_in_a_few_frames_only(good):
    stresses = good.stresses.copy()
    stresses[[4, 9, 50]] = 0
    for seconds in (0.1, 1):
        (problem,) = quick_checks(dataclasses.replace(good, stresses=stresses), seconds=seconds)
        assert (problem.kind, problem.frames, problem.options) == ("placeholder", (4, 9, 50), {})


def test_energies_of_other_frames(good):
    (problem,) = quick_checks(dataclasses.replace(good, energies=np.roll(good.energies, 2)))
    assert (problem.target, problem.kind, problem.certain) == ("energy", "mismatch", False)


def test_references_from_another_calculation(good):
    assert quick_checks(dataclasses.replace(good, isolated_energies={29: 3.51, 79: 3.8})) == []
    (problem,) = quick_checks(
        dataclasses.replace(good, isolated_energies={29: -1300.0, 79: -900.0})
    )
    assert (problem.kind, problem.certain) == ("reference", True)
    assert kinds(quick_checks(good, references={"Cu": -4.0, "Au": -3.0})) == {
        ("energy", "reference")
    }


def test_single_frames_at_fault(good, tmp_path):
    energies, forces, stresses = good.energies.copy(), good.forces.copy(), good.stresses.copy()
    energies[7] += 2
    forces[good.offsets[3] : good.offsets[4]] *= -1
    forces[good.offsets[11] : good.offsets[12]] += 0.05
    stresses[9] *= 160
    faulty = dataclasses.replace(good, energies=energies, forces=forces, stresses=stresses)
    shuffled = read(good[20].to_atoms()[0][::-1])
    read([faulty, shuffled]).write(tmp_path / "a.xyz")
    problems = full_checks(read(tmp_path / "a.xyz"), test=good[30:32]).problems
    assert {(p.target, p.kind): p.frames for p in problems} == {
        ("energy", "outlier"): (7,),
        ("forces", "outlier"): (3,),
        ("stress", "outlier"): (9,),
        ("forces", "net_force"): (11,),
        ("geometry", "duplicate"): (60,),
        ("geometry", "overlap"): (30, 31),
    }
    skipped = ",".join(problem.options["skip_frames"] for problem in problems)
    assert full_checks(read(tmp_path / "a.xyz", skip_frames=skipped), good[30:32]).problems == []


def test_one_wrong_energy_among_real_molecules(public_data):
    data = read(public_data / "acac/train_300K.xyz")
    energies = data.energies + (np.arange(len(data)) == 17)
    (problem,) = full_checks(dataclasses.replace(data, energies=energies)).problems
    assert (problem.target, problem.kind, problem.frames) == ("energy", "outlier", (17,))


def test_close_atoms_and_conflicting_duplicates():
    def dimer(distance, energy):
        return Atoms("Cu2", [[0, 0, 0], [distance, 0, 0]], info={"energy": energy})

    problems = full_checks(read([dimer(2.2, -2), dimer(0.2, 900), dimer(2.2, -1)])).problems
    assert {(p.target, p.kind): p.frames for p in problems} == {
        ("geometry", "close_atoms"): (1,),
        ("energy", "duplicate"): (2,),
    }


def test_stress_of_a_volume_scan_without_forces():
    images = [bulk("Cu", a=a) for a in np.linspace(3.3, 4.0, 20)]
    for atoms in images:
        atoms.calc = EMT()
        atoms.get_stress()
    scan = read(images)
    assert quick_checks(scan) == []
    (problem,) = quick_checks(dataclasses.replace(scan, stresses=-scan.stresses))
    assert (problem.kind, problem.certain) == ("sign", True)


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.integers(0, 30), st.integers(0, 15), st.sampled_from([0.1, 1]))
def test_small_mixes_of_good_frames_give_no_certain_fault(good, seed, crystals, clusters, seconds):
    random = np.random.default_rng(seed)
    parts = [good[random.choice(60, crystals, replace=False)]]
    for _ in range(clusters):
        atoms = bulk("Cu", cubic=True)[: random.integers(2, 5)]
        atoms.pbc = False
        atoms.rattle(0.15, rng=random)
        atoms.calc = EMT()
        atoms.get_forces()
        parts.append(atoms)
    assert not any(problem.certain for problem in quick_checks(read(parts), seconds=seconds))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("acac/train_300K.xyz", "acac/test_MD_300K.xyz"),
        ("ethanol/train.xyz", "ethanol/test_MD.xyz"),
        ("solvent/solvent_xtb_train_200.xyz", "solvent/solvent_xtb_test.xyz"),
        ("mlearn/Si_train.xyz", "mlearn/Si_test.xyz"),
        ("mlearn/Mo_train.xyz", "mlearn/Mo_test.xyz"),
        ("mlearn/Cu_train.xyz", "mlearn/Cu_test.xyz"),
        ("water/data_[012]", "water/data_3"),
    ],
)
def test_real_sets_raise_no_alarm_until_a_fault_is_planted(public_data, train, test):
    data = read(public_data / train)
    audit = full_checks(data, read(public_data / test))
    assert (audit.problems, "forces" in audit.tested, audit.frames_fitted) == ([], True, len(data))
    (problem,) = quick_checks(dataclasses.replace(data, forces=-data.forces))
    assert (problem.target, problem.kind, problem.certain) == ("forces", "sign", True)


@pytest.mark.parametrize("seconds", [0.1, 1])
@pytest.mark.parametrize(
    ("name", "expected", "options"),
    [
        (
            "tantalum",
            {("stress", "unit"), ("stress", "sign")},
            {"stress_unit": "bar", "stress_sign": "compression"},
        ),
        ("formats/hdf5", {("forces", "sign")}, {"force_sign": "gradient"}),
    ],
)
def test_the_real_faults(public_data, name, expected, options, seconds):
    problems = quick_checks(read(public_data / name), seconds=seconds)
    assert kinds(problems) == expected
    assert all(problem.certain and problem.options == options for problem in problems)
    assert quick_checks(read(public_data / name, **options), seconds=seconds) == []
