"""The examples and the notebooks, run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import potfit

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.usefixtures("own_devices", "optimized")


def run(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    process = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert process.returncode == 0, process.stderr
    return process.stdout


def run_notebook(name, last_cell=""):
    """All that it shows as text. It must draw as many pictures as it is stored with."""

    def outputs():
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    def pictures():
        return sum("image/png" in output.get("data", {}) for output in outputs())

    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    stored = pictures()
    notebook.cells.append(nbformat.v4.new_code_cell(last_cell))
    resources = {"metadata": {"path": ROOT / "notebooks"}}
    NotebookClient(notebook, timeout=600, resources=resources).execute()
    assert pictures() == stored > 0
    return "".join(output.get("text") or output["data"]["text/plain"] for output in outputs())


def test_a_notebook_tells_wrong_labels_from_a_gap_in_the_training_set():
    text = run_notebook("force_errors.ipynb")
    assert "uncertainty: [20, 75, 130]" in text and "Chosen: ['pyridine']" in text


def test_a_notebook_takes_diamond_from_a_fit_to_dynamics():
    text = run_notebook("fit_to_md.ipynb")
    assert float(re.search(r"a = ([\d.]+) Å", text)[1]) == pytest.approx(3.63, abs=0.01)
    assert "Verdict: stable" in text and "Stopped at" in text and "pair_style" in text


def test_a_notebook_fits_a_potential_that_relaxes_and_moves_molecules(tmp_path):
    saved = tmp_path / "potential.h5"
    text = run_notebook("first_fit.ipynb", f"result.potential.save({str(saved)!r})")
    assert float(re.search(r"methanol is ([\d.]+) Å", text)[1]) == pytest.approx(1.41, abs=0.03)

    lengths = run("ase_dynamics.py", saved)
    carbon, oxygen, drift = map(float, re.findall(r"([\d.]+) (?:Å|meV)", lengths))
    assert (carbon, oxygen) == pytest.approx((1.52, 1.41), abs=0.03) and drift < 10


def test_a_notebook_gives_the_infrared_spectrum_of_its_labels():
    misses = re.search(
        r"([\d.]+) cm⁻¹ off,\s+and the intensities ([\d.]+)", run_notebook("infrared.ipynb")
    )
    # The strongest band has about 500 km/mol.
    assert float(misses[1]) < 15 and float(misses[2]) < 15


def test_a_model_of_ones_own_learns_diamond():
    rows = re.findall(r"^forces +meV/Å +[\d.]+ +([\d.]+)", run("own_model.py"), re.MULTILINE)
    # The forces themselves are about 2,000 meV/Å.
    assert len(rows) == 2 and all(float(rmse) < 200 for rmse in rows)


def test_the_search_prunes_a_trial_that_falls_behind():
    assert re.search(r"Pruned [1-9]\. Best: \d+ meV/Å", run("optuna_search.py", "3"))


def test_relative_entropy_recovers_the_bond_of_ethane(public_data, tmp_path):
    text = run("relative_entropy_ethane.py", "--out", tmp_path)
    mapped, fitted, start = np.array(re.findall(r"([\d.]+) ± ([\d.]+)", text), float)
    assert fitted == pytest.approx(mapped, abs=0.005) and start != pytest.approx(mapped, abs=0.1)


def test_the_water_example_comes_closer_to_the_experiment(public_data, all_cores, tmp_path):
    run("difftre_water.py", "--out", tmp_path, "--updates", "1", "--frames", "100")
    history = np.genfromtxt(tmp_path / "history.csv", delimiter=",", names=True)
    assert history["radial_rmse"][1] < 0.8 * history["radial_rmse"][0]
    assert potfit.load(tmp_path / "potential.h5").topology.names == ("O",)


def test_the_alanine_example_keeps_its_bonds(public_data, tmp_path):
    brief = "--epochs", "1", "--updates", "1", "--frames", "64"
    text = run("force_matching_alanine.py", "--out", tmp_path, *brief)
    lengths = np.array(re.findall(r"from ([\d.]+) to ([\d.]+) Å", text), float)
    assert text.count("had 0 rollbacks") == 2 and np.abs(lengths - [1.25, 1.62]).max() < 0.1
    assert (tmp_path / "ramachandran.png").exists()
