import signal
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase.build import bulk, molecule
from ase.calculators.emt import EMT
from distributed import Client, LocalCluster

import potfit
from potfit.active import outputs, worker
from potfit.active.labelling import Labeller
from potfit.active.store import Store
from potfit.active.systems import System, first_structures
from tests.active.references import Moody, calls


def store_with(folder, count, atoms=None):
    store, system = Store(folder, {}), System(atoms or bulk("Cu"), 0)
    store.add_round(list(first_structures([system], count, np.random.default_rng(0))))
    return store


def assert_true_labels(store):
    for atoms in Store(store.folder, {}).labelled():
        assert atoms.get_forces() == pytest.approx(EMT().get_forces(atoms.copy()), abs=1e-4)


def test_a_bad_calculation_costs_only_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_PATIENCE", 1)
    monkeypatch.setattr(worker, "_LEAST_SECONDS", 6)
    moods = {1: "hang", 3: "hang", 4: "raise", 5: "crash", 7: "nan", 8: "unconverged"}
    store = store_with(tmp_path / "run", 9)
    label = Labeller(Moody(tmp_path / "log", moods), None, 2, None)
    with pytest.warns(potfit.PotfitWarning, match="gets no label"):
        label(store)
    again = Store(store.folder, {})
    assert again.failures == moods.keys() and not again.waiting()
    assert "SCF failed" in (store.folder / "labels/000004.failed").read_text()
    assert sorted(calls(tmp_path / "log")) == list(range(1, 10))
    assert_true_labels(store)


def test_a_reference_that_never_works_spends_nothing(tmp_path):
    store = store_with(tmp_path, 8, bulk("Si"))
    for method, message in (("emt", "No EMT-potential for Si"), ("no.such:thing", "be imported")):
        with pytest.raises(potfit.PotfitError, match=message):
            Labeller(method, None, 1, None)(store)
    assert len(Store(tmp_path, {}).waiting()) == 8


def test_no_label_is_computed_twice_after_a_kill(tmp_path):
    store, log = store_with(tmp_path / "run", 6), tmp_path / "log"
    script = f"""
from pathlib import Path
from potfit.active.labelling import Labeller
from potfit.active.store import Store
from tests.active.references import Moody
class Slow(Moody):
    def calculate(self, *arguments):
        __import__("time").sleep(0.2)
        super().calculate(*arguments)
reference = Slow({str(log)!r}, {{4: "kill the caller"}})
Labeller(reference, None, 1, None)(Store(Path({str(store.folder)!r}), {{}}))"""
    statuses = [subprocess.run([sys.executable, "-c", script]).returncode for _ in range(2)]
    assert statuses == [-signal.SIGKILL, 0] and calls(log) == [1, 2, 3, 4, 4, 5, 6]
    assert_true_labels(store)


def test_a_dask_cluster_loses_a_worker(tmp_path):
    store, log = store_with(tmp_path / "run", 8), tmp_path / "log"
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path)}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        Client(cluster) as own,
    ):
        Labeller(Moody(log, {3: "kill the caller"}), own.get_executor(), 1, None)(store)
    assert sorted(store.labels) == list(range(1, 9)) and calls(log).count(3) == 2
    assert_true_labels(store)


@pytest.mark.parametrize("start", [bulk("Cu"), molecule("CH3OH")], ids=["crystal", "molecule"])
def test_outputs_are_known_by_their_geometry(tmp_path, start):
    store, random = store_with(tmp_path, 5, start), np.random.default_rng(0)
    outputs.exchange(store, {})
    for path in sorted(tmp_path.glob("to_label/round-1/*.xyz"))[:4]:
        atoms = ase.io.read(path)
        atoms, atoms.info = atoms[random.permutation(len(atoms))], {}
        if not atoms.pbc.any():
            atoms.center(vacuum=6)
            atoms.pbc = True
        atoms.rotate(40, (1, 1, 0), rotate_cell=True)
        atoms.wrap()
        atoms.positions[0] += 0.05 * (path.stem == "000004")
        atoms.info, atoms.calc = {}, EMT()
        atoms.get_forces()
        (job := tmp_path / f"outputs/jobs/{random.integers(10**6)}").mkdir(parents=True)
        atoms.write(job / "result.xyz")
    (tmp_path / "outputs/jobs/cut.xyz").write_text("32\nenergy=1\nCu 0 0 0\n")
    with pytest.warns(potfit.PotfitWarning) as caught:
        outputs.exchange(store, {})
    assert "cut.xyz" in str(caught[0].message) and "without relaxing" in str(caught[1].message)
    assert sorted(store.labels) == [1, 2, 3]
    assert all(own.pbc.all() == start.pbc.all() for own in store.labelled())
    assert_true_labels(store)
