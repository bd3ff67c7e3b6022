import json
from pathlib import Path

import pytest
from ase import Atoms
from ase.build import bulk

from potfit.audit.inspection import inspect

INPUTS = Path(__file__).parents[1] / "inputs"


def test_figures_by_hand():
    salt = bulk("NaCl", "rocksalt", a=5.6)
    salt.info = {"config_type": "salt", "energy": -7.0, "stress": [-0.3, 0, 0, 0, 0, 0]}
    dimer = Atoms("Cl2", [[0, 0, 0], [2, 0, 0]], info={"energy": -3.0})
    dimer.arrays["forces"] = dimer.positions * [1.5, 0, 0]
    figures = inspect([salt, dimer]).statistics
    assert (figures.elements, figures.groups) == ({"Na": 1, "Cl": 3}, {"salt": 1})
    assert figures.energy_per_atom == {"min": -3.5, "median": -2.5, "max": -1.5}
    assert (figures.force_length["max"], figures.pressure["max"]) == pytest.approx((3, 0.1))
    # Rock salt has shells of 6, 12 and 8 atoms within 5 Å.
    assert (figures.neighbors["min"], figures.neighbors["max"]) == (1, 26)
    expected = {"Na-Na": 5.6 / 2**0.5, "Na-Cl": 2.8, "Cl-Cl": 2}
    assert figures.shortest_distances == pytest.approx(expected)


def test_missing_labels_count_nowhere():
    report = inspect(INPUTS / "missing_labels.xyz").to_dict()
    assert json.loads(json.dumps(report, allow_nan=False))["energy_per_atom"]["max"] == -3.625
    assert report["labels"] == {"energy": 2, "forces": 15, "stress": 1}


def test_names_stay_text():
    inspection = inspect(INPUTS / "atom_weights.xyz")
    assert "<b>défaut</b> & =1+1 (1)" in str(inspection)
    assert "&lt;b&gt;défaut&lt;/b&gt; &amp; =1+1" in inspection._repr_html_()
    assert "\x1b" not in str(inspect(Atoms("H", info={"config_type": "\x1b[2J"})))


def test_what_could_not_be_tested_is_said():
    assert "unit of the forces could not be tested" in str(inspect(INPUTS / "clean.xyz"))


def test_a_set_of_isolated_atoms_only():
    atom = Atoms("H", info={"config_type": "IsolatedAtom", "energy": -13.6})
    assert "H -13.600000" in str(inspect(atom))
