import dataclasses
import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import potfit
from potfit.models import LennardJones
from potfit.models.description import describe
from tests.structures import skewed_crystal, untrained

STORED = Path(__file__).parent / "stored"
INPUTS = Path(__file__).parent / "inputs"


@dataclasses.dataclass(frozen=True)
class Mine(LennardJones):
    pass


@pytest.fixture(scope="module")
def potential():
    made = untrained(LennardJones((6, 8)), "float32", {6: -1027.123456789, 8: -2037.5})
    return dataclasses.replace(made, metadata={"note": "<b>défaut</b>"})


@pytest.fixture(scope="module")
def contents(potential, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "potential.h5"
    potential.save(path)
    return path.read_bytes()


@pytest.fixture
def path(contents, tmp_path):
    (tmp_path / "potential.h5").write_bytes(contents)
    return tmp_path / "potential.h5"


def assert_same(loaded, potential):
    np.testing.assert_equal(loaded.__getstate__(), potential.__getstate__())


@pytest.mark.parametrize("stem", ["potential_1", "fast_models_1", "models_2"])
def test_a_file_of_format_version_1_gives_the_results_that_it_gave_when_written(stem):
    calculator = potfit.Calculator(STORED / f"{stem}.h5")
    calculator.calculate(skewed_crystal())
    for name, value in json.loads((STORED / f"{stem}.json").read_text()).items():
        # The uncertainty is computed in float32.
        share = 1e-4 if name == "force_uncertainty" else 0
        np.testing.assert_allclose(calculator.results[name], value, rtol=share, atol=1e-9)


def test_a_file_of_format_version_2_keeps_its_states_its_charges_and_its_dispersion():
    atoms, calculator = skewed_crystal(), potfit.Calculator(STORED / "potential_2.h5")
    atoms.info["charge"] = 1
    for name, value in json.loads((STORED / "potential_2.json").read_text()).items():
        np.testing.assert_allclose(calculator.get_property(name, atoms), value, rtol=0, atol=1e-8)


@pytest.mark.parametrize("model", ["equivariant", "local", "ace", "eam", "pair", "ensemble"])
def test_a_calibrated_potential_of_version_1_keeps_its_results_and_its_uncertainty(model):
    calculator = potfit.Calculator(STORED / "calibrated_1" / f"{model}.h5")
    calculator.calculate(skewed_crystal())
    expected = json.loads((STORED / "calibrated_1" / "results.json").read_text())[model]
    assert calculator.results.keys() == expected.keys() >= {"stress", "force_uncertainty"}
    for name, value in expected.items():
        share = 1e-4 if name == "force_uncertainty" else 0
        np.testing.assert_allclose(calculator.results[name], value, rtol=share, atol=1e-9)


@pytest.mark.parametrize("stem", ["potential_1", "fast_models_1", "models_2"])
def test_a_stored_model_is_described_as_it_was_so_that_its_fingerprint_holds(stem):
    with h5py.File(STORED / f"{stem}.h5") as file:
        stored = json.loads(file["header"][()])["model"]
    found = describe(potfit.load(STORED / f"{stem}.h5").model)
    for old, new in zip(stored["fields"]["terms"], found["fields"]["terms"], strict=True):
        assert new["version"] == old["version"]
        assert not {"least_coordination", "exact"} & (new["fields"].keys() - old["fields"].keys())
        assert old["fields"].items() <= new["fields"].items()


def test_training_geometries_that_a_potential_came_with_are_not_saved(potential, tmp_path):
    attachments = {"frames/positions": np.ones((2, 3)), "other/numbers": np.ones(2)}
    dataclasses.replace(potential, attachments=attachments).save(tmp_path / "potential.h5")
    assert list(potfit.load(tmp_path).attachments) == ["other/numbers"]


def test_the_file_holds_only_numbers_and_json(path, potential):
    with h5py.File(path) as file:
        arrays = [file["reference_energies"], *file["parameters"].values()]
        assert {array.dtype.kind for array in arrays} == {"f"}
        assert json.loads(file["header"][()])["model"]["name"] == "lennard_jones"
    assert_same(potfit.load(path), potential)


@settings(max_examples=150)
@given(place=st.floats(0, 1, exclude_max=True), flipped=st.integers(0, 255))
def test_a_damaged_file_gives_the_right_potential_or_an_error(
    potential, contents, tmp_path_factory, place, flipped
):
    damaged, index = bytearray(contents), int(place * len(contents))
    damaged[index] ^= flipped
    path = tmp_path_factory.getbasetemp() / "damaged.h5"
    path.write_bytes(damaged if flipped else damaged[:index])
    try:
        loaded = potfit.load(path)
    except potfit.PotfitError as error:
        assert "damaged.h5" in str(error)
    else:
        assert_same(loaded, potential)


def test_an_altered_weight_is_noticed(path):
    with h5py.File(path, "r+") as file:
        file["parameters/params.log_sigma"][0] += 1e-6
    with pytest.raises(potfit.PotfitError, match="checksum"):
        potfit.load(path)


def test_a_newer_format_asks_for_an_upgrade(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(potfit.PotfitError, match=r"version 99.*Upgrade"):
        potfit.load(path)


def test_a_newer_architecture_asks_for_an_upgrade(potential, path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(LennardJones, "version", 99)
        potential.save(path)
    with pytest.raises(potfit.PotfitError, match=r"version 99 of the model.*Upgrade"):
        potfit.load(path)


def test_other_files_are_not_taken_for_a_potential(tmp_path):
    potfit.read(INPUTS / "clean.xyz").write(tmp_path / "data.h5")
    for path, message in [
        (tmp_path / "data.h5", "not a potential"),
        (INPUTS / "clean.xyz", "of another kind"),
        (tmp_path, "no such file"),
    ]:
        with pytest.raises(potfit.PotfitError, match=message):
            potfit.load(path)


def test_a_model_of_ones_own_has_to_be_passed_and_to_match(path):
    untrained(Mine((6, 8), 4.0)).save(path)
    with pytest.raises(potfit.PotfitError, match=r"custom Mine.*model="):
        potfit.load(path)
    for other in (Mine((8, 6), 4.0), Mine((6, 8), 4.5), LennardJones((6, 8), 4.0)):
        with pytest.raises(potfit.PotfitError, match="Pass the same model"):
            potfit.load(path, model=other)
    assert potfit.load(path, model=Mine((6, 8), 4.0)).cutoff == 4.0
