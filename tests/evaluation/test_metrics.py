import dataclasses
from pathlib import Path

import numpy as np
import pytest

import potfit
from potfit.evaluation import errors as metrics
from potfit.models import LennardJones
from tests.structures import mixed_frames, untrained, with_random_labels

INPUTS = Path(__file__).parents[1] / "inputs"
FRAMES = with_random_labels(mixed_frames(23))


@pytest.fixture(scope="module")
def potential():
    return untrained(LennardJones((6, 8), 3.5, sigma=1.2), references={6: -0.5, 8: 0.25})


@pytest.fixture(scope="module")
def copper():
    return untrained(LennardJones((29,), 4.0, sigma=2.2))


@pytest.fixture(scope="module")
def differences(potential):
    """Frame by frame through the calculator, with no batch in sight."""
    calculator = potfit.Calculator(potential)
    found = {"energy": [], "energy_per_atom": [], "forces": [], "stress": []}
    for frame in FRAMES:
        for name, label in frame.calc.results.items():
            found[name].extend(np.ravel(calculator.get_property(name, frame) - label))
        if "energy" in frame.calc.results:
            found["energy_per_atom"].append(found["energy"][-1] / len(frame))
    return {name: np.abs(values)[np.isfinite(values)] for name, values in found.items()}


@pytest.mark.parametrize(("pack_atoms", "atoms_at_once"), [(1, 10**6), (50, 60), (1000, 10**6)])
def test_errors_do_not_depend_on_batch_size_or_padding(
    potential, differences, small_device, pack_atoms, atoms_at_once
):
    small_device(pack_atoms=pack_atoms, part_atoms=atoms_at_once)
    errors = potfit.evaluate(potential, FRAMES)
    assert list(errors) == list(differences)
    for name, values in differences.items():
        expected = (values.mean(), np.sqrt(np.mean(values**2)), values.max(), len(values))
        assert dataclasses.astuple(errors[name])[:4] == pytest.approx(expected, rel=1e-10)


def test_missing_labels_are_not_counted(copper):
    errors = potfit.evaluate(copper, INPUTS / "missing_labels.xyz")
    assert [errors[name].count for name in ("energy", "forces", "stress")] == [2, 15, 6]
    assert "stress" not in potfit.evaluate(copper, INPUTS / "clean.xyz")


def test_weights_stay_out_of_the_errors(copper):
    weighted = potfit.evaluate(copper, INPUTS / "atom_weights.xyz")
    assert weighted == potfit.evaluate(copper, potfit.read(INPUTS / "clean.xyz")[0])


def test_all_electron_energies_keep_their_last_digit_in_float32():
    faint = untrained(LennardJones((79,), 4.0, epsilon=1e-12), "float32", {79: -517560.0})
    errors = potfit.evaluate(faint, INPUTS / "all_electron.xyz")["energy"]
    assert (errors.mae, errors.max) == pytest.approx((0.0015, 0.002), abs=1e-9)


def test_a_broken_potential_does_not_get_a_good_score(copper):
    broken = dataclasses.replace(copper, params=copper.params | {"log_sigma": np.array([np.nan])})
    errors = potfit.evaluate(broken, INPUTS / "clean.xyz")["forces"]
    assert np.isnan([errors.mae, errors.rmse, errors.max]).all()


def test_the_table_is_in_millielectronvolts():
    errors = potfit.Errors({"forces": metrics.TargetErrors(0.01234, 0.5, 12.3456, 1200, "eV/Å")})
    assert str(errors).splitlines()[1].split() == [
        "forces",
        "meV/Å",
        "12.3",
        "500",
        "12346",
        "1,200",
    ]
    assert ">meV/Å</td><td>12.3</td>" in errors._repr_html_()


def test_an_unknown_element_is_named_with_its_place(potential):
    with pytest.raises(potfit.PotfitError, match=r"clean.xyz, frame 0: atom 0 is Cu.*only C, O"):
        potfit.evaluate(potential, INPUTS / "clean.xyz")


def test_frames_without_labels_are_refused(potential):
    with pytest.raises(potfit.PotfitError, match="no energies, forces or stresses"):
        potfit.evaluate(potential, mixed_frames(2))
