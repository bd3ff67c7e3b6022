import json
import shutil
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from hypothesis import given, settings
from hypothesis import strategies as st

import potfit
from potfit.active import exploring, growing
from potfit.active.store import Store
from potfit.active.systems import System, apportioned, first_structures
from potfit.dynamics.molecules import BondWatch
from tests.active.references import Moody, calls

QUICK = {"time": 0.1, "verbose": False, "report": False}
TINY = {"model": "local", "channels": 8, "max_degree": 2, "cutoff": 4.2, "steps": 120, "devices": 1}


@pytest.fixture(autouse=True)
def short_runs(monkeypatch):
    monkeypatch.setattr(exploring, "_STRETCHES", 7)


def alloy():
    atoms = bulk("Cu", a=3.75, cubic=True)
    atoms.symbols[0] = "Au"
    return atoms


@pytest.mark.parametrize(
    ("atoms", "kinds"),
    [
        (alloy(), "bulk compressed vacancy interstitial surface composition"),
        (bulk("MgO", "rocksalt", a=4.2), "bulk compressed vacancy interstitial surface"),
        (bulk("Mg"), "bulk compressed vacancy interstitial surface"),
        (molecule("H2O", cell=[3.1] * 3, pbc=True), "bulk compressed"),
        (molecule("CH3CH2OH"), "thermal torsion hot_bonds"),
    ],
)
def test_the_first_structures_suit_the_material(atoms, kinds):
    made = list(first_structures([System(atoms, 0)], 16, np.random.default_rng(0)))
    assert {own.info["config_type"] for own in made} == set(kinds.split())
    assert all(len(own) >= 24 or not atoms.pbc.any() for own in made)
    if not atoms.pbc.any():
        assert all(BondWatch(atoms).strayed(own) is None for own in made)


def test_an_ion_keeps_its_state():
    atoms = molecule("H2O")
    atoms.info = {"total_charge": 1, "mult": 4}
    made = System(atoms, 0).made("thermal", np.random.default_rng(0))
    assert (made.info["charge"], made.info["spin"]) == (1, 4)


@settings(max_examples=30)
@given(st.lists(st.floats(0.5, 5), min_size=1, max_size=8), st.integers(8, 200))
def test_labels_are_shared_in_proportion(weights, count):
    shares = np.bincount(apportioned(np.array(weights), count), minlength=len(weights))
    assert shares.sum() == count and shares.min() >= 1
    assert np.abs(shares - count * np.divide(weights, sum(weights))).max() <= len(weights)


def test_a_network_grows_and_a_second_call_repeats_nothing(tmp_path):
    options = {"temperature": (300, 900), "out": tmp_path / "run", **QUICK, **TINY}
    reference = Moody(tmp_path / "log", {9: "raise"})
    with pytest.warns(potfit.PotfitWarning, match="Structure 9 gets no label"):
        result = potfit.grow(bulk("Cu"), reference, 14, **options)
    assert result.ending == "budget" and len(result.labelled) == 13
    assert [row["failed"] for row in result.rounds] == [None, 1, None]
    assert all(0 < row["forces_rmse"] < 1 for row in result.rounds[1:])
    assert len({own.fingerprint() for own in result.labelled}) == 13
    assert 'id="rounds"' in (tmp_path / "run/report.html").read_text()

    again = potfit.grow(bulk("Cu"), reference, 14, **options)
    assert again.potential.fingerprint() == result.potential.fingerprint()
    assert sorted(calls(tmp_path / "log")) == list(range(1, 15))
    for changed in ((bulk("Cu"), "emt"), (bulk("Ni"), reference)):
        with pytest.raises(potfit.PotfitError, match="was grown with another"):
            potfit.grow(*changed, 14, **options)

    found = potfit.compute_properties(tmp_path / "run", bulk("Cu"), reference="emt", only="lattice")
    assert abs(found["lattice_a"].difference) < 0.04 and found["lattice_a"].uncertain is False
    dimer = potfit.compute_properties(result.potential, ase.Atoms("Cu2", [[0, 0, 0], [2.3, 0, 0]]))
    assert dimer["frequencies"].uncertain and "uncertain" in str(dimer)


def test_a_fit_that_the_clock_has_cut_short_is_made_good(tmp_path, monkeypatch):
    monkeypatch.setattr(growing, "_LEAST_FIT_SECONDS", 0.1)
    monkeypatch.setattr(growing, "_FEWEST_STEPS", 40)
    monkeypatch.setattr(growing._Growth, "_explore", lambda _: pytest.fail("explored"))
    monkeypatch.setattr(growing, "_FIRST_SHARE", 1)
    result = potfit.grow(bulk("Cu"), "emt", 10, out=tmp_path, **QUICK | TINY | {"steps": None})
    assert result.potential.metadata["settings"]["steps"] == 40


def test_the_user_labels_files_until_nothing_is_uncertain(tmp_path):
    options = {"out": tmp_path, "model": "ace", "basis_size": 20, "cutoff": 4.2, **QUICK}
    options["read"] = {"energy_unit": "eV"}
    assert potfit.grow(bulk("Cu"), "files", 30, **options).potential is None
    for path in tmp_path.glob("to_label/round-1/*.xyz"):
        atoms = ase.io.read(path)
        atoms.calc = EMT()
        atoms.get_forces()
        atoms.write(tmp_path / "outputs" / path.name)
    known = potfit.read(Path(__file__).parents[1] / "stored/grown_1/labels")
    result = potfit.grow(bulk("Cu"), "files", 30, tolerance=1e4, data=known, **options)
    assert (result.ending, len(result.labelled)) == ("certain", 6)
    assert not (tmp_path / "to_label/round-2").exists()


def test_a_missing_output_does_not_let_later_rounds_run_without_labels(tmp_path):
    options = {"out": tmp_path, "model": "ace", "basis_size": 20, "cutoff": 4.2, **QUICK}
    potfit.grow(bulk("Cu"), "files", 30, **options)
    for path in sorted(tmp_path.glob("to_label/round-1/*.xyz"))[1:]:
        atoms = ase.io.read(path)
        atoms.calc = EMT()
        atoms.get_forces()
        atoms.write(tmp_path / "outputs" / path.name)
    result = potfit.grow(bulk("Cu"), "files", 30, tolerance=0, **options)
    assert (result.ending, len(result.rounds)) == ("waiting", 2)


def test_a_folder_of_version_1_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "stored/grown_1", tmp_path / "run")
    store = Store(folder, {})
    assert (sorted(store.labels), store.failures, len(store.waiting())) == ([1, 3], {2}, 1)
    (folder / "grow.json").write_text(json.dumps(store.state | {"version": 2}))
    with pytest.raises(potfit.PotfitError, match="later potfit"):
        Store(folder, {})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": 3}, "labels cannot be 3"),
        ({"temperature": (900, 300)}, "lower value first"),
        ({"time": "soon"}, "such as 90s"),
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({}, "potential.h5 exists already"),
    ],
)
def test_refusals_lose_nothing(tmp_path, options, message):
    (tmp_path / "potential.h5").write_text("mine")
    with pytest.raises(potfit.PotfitError, match=message):
        potfit.grow(bulk("Cu"), "emt", **{"labels": 20, "out": tmp_path} | options)
    assert (tmp_path / "potential.h5").read_text() == "mine"
