import dataclasses

import jax
import numpy as np
import pytest
from ase import Atoms

import potfit
from potfit.models import LennardJones
from potfit.models.ensemble import Ensemble
from potfit.uncertainty import (
    INTERVAL_90,
    calibration,
    describe_uncertainty,
    force_uncertainty,
    has_uncertainty,
    uncertainty_limit,
)
from potfit.uncertainty.distances import stored_distances
from tests.structures import mixed_frames, untrained
from tests.toy_models import Bumps, labelled, shaken


@pytest.fixture(scope="module")
def plain():
    return untrained(Bumps(), "float32")


@pytest.fixture(scope="module")
def train(plain):
    return labelled(plain, shaken(60, 0.06, seed=0), lambda atoms: 0.01)


@pytest.fixture(scope="module")
def valid(plain):
    return labelled(plain, shaken(40, 0.06, seed=1), lambda atoms: 0.03, seed=1)


@pytest.fixture(scope="module")
def potential(plain, train, valid):
    return potfit.calibrate(plain, train, valid)


def test_intervals_cover_nine_in_ten_errors_of_new_frames(plain, potential):
    test = labelled(plain, shaken(200, 0.06, seed=2), lambda atoms: 0.03, seed=2)
    calculator = potfit.Calculator(plain)
    errors = np.concatenate([calculator.get_forces(a) for a in test.to_atoms()]) - test.forces
    inside = np.abs(errors) < INTERVAL_90 * force_uncertainty(potential, test)[:, None]
    assert 0.85 < inside.mean() < 0.95
    assert "last layer, calibrated on 40 validation frames" in describe_uncertainty(potential)


def test_it_grows_away_from_the_training_frames(potential):
    medians = [np.median(force_uncertainty(potential, shaken(25, s, 3))) for s in (0.05, 0.15, 0.3)]
    assert 1.3 * medians[0] < medians[1] < medians[2] / 1.3


def test_batches_give_what_the_calculator_gives(potential):
    frames = [*mixed_frames(8), Atoms("C"), *shaken(2, 0.1, 0)]
    calculator = potfit.Calculator(potential)
    single = [calculator.get_property("force_uncertainty", atoms) for atoms in frames]
    np.testing.assert_allclose(force_uncertainty(potential, frames), np.concatenate(single), 1e-3)


def test_it_repeats_and_survives_the_file_and_another_precision(
    plain, train, valid, potential, tmp_path
):
    potential.save(tmp_path / "potential.h5")
    again = potfit.calibrate(plain, train, valid)
    for other in (potfit.load(tmp_path / "potential.h5", model=Bumps()), again):
        assert other.attachments.keys() == potential.attachments.keys()
        for name, array in potential.attachments.items():
            np.testing.assert_array_equal(other.attachments[name], array)
        assert has_uncertainty(other) and has_uncertainty(other.astype("float64"))


def test_other_parameters_do_not_inherit_it(potential):
    changed = dataclasses.replace(potential, params={"weights": 2 * potential.params["weights"]})
    assert not has_uncertainty(changed)


def test_without_time_nothing_is_compiled_and_it_can_be_added_later(
    plain, train, valid, potential, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.delattr(calibration, "Evaluator")
        hurried = potfit.calibrate(plain, train, valid, 1.0)
        assert not has_uncertainty(potfit.calibrate(potential, train, valid, 1.0))
    assert "potfit calibrate" in describe_uncertainty(hurried)
    assert stored_distances(hurried) == stored_distances(potential)
    # The user has one file, of which the fit held out some frames.
    later = potfit.calibrate(hurried, [train[:7], valid, train[7:]])
    np.testing.assert_array_equal(
        force_uncertainty(later, valid), force_uncertainty(potential, valid)
    )


def test_the_shortest_distances_are_those_of_ase(potential, train):
    tables = np.array([atoms.get_all_distances() for atoms in train.to_atoms()]).min(axis=0)
    expected = {(6, 6): tables[0, 1], (6, 8): tables[:2, 2:].min(), (8, 8): tables[2, 3]}
    assert stored_distances(potential).shortest == pytest.approx(expected, rel=1e-6)
    assert stored_distances(potential).complete


def test_a_sample_of_a_large_set_holds_the_frame_with_the_largest_force(plain, train, monkeypatch):
    monkeypatch.setattr(calibration, "_SEARCHED_PER_SECOND", 10_000)
    close = labelled(plain, [Atoms("O2", [[0, 0, 0], [0.7, 0, 0]])], lambda atoms: 50.0)
    found = stored_distances(potfit.calibrate(plain, [train, close], None, 0))
    assert not found.complete and found.shortest[8, 8] == pytest.approx(0.7)


def test_without_validation_forces_training_frames_stand_in_and_it_says_so(plain, train, valid):
    unlabelled = dataclasses.replace(valid, forces=np.full_like(valid.forces, np.nan))
    for given in (None, unlabelled):
        text = describe_uncertainty(potfit.calibrate(plain, train, given, 10))
        assert "6 training frames" in text and "underestimates" in text
    assert not has_uncertainty(potfit.calibrate(plain, unlabelled, None, 10))
    with pytest.raises(potfit.PotfitError, match="No frame has forces"):
        potfit.calibrate(plain, unlabelled)


def test_an_element_may_be_missing_from_validation_or_from_training(plain, train):
    carbon = [
        labelled(plain, [atoms[:2] for atoms in shaken(20, 0.06, seed)], lambda atoms: 0.03)
        for seed in (4, 5)
    ]
    found = force_uncertainty(potfit.calibrate(plain, train, carbon[0]), train[:5])
    assert np.isfinite(found).all() and (found > 0).all()
    narrow = potfit.calibrate(plain, *carbon)
    assert np.isinf(force_uncertainty(narrow, train[0])).tolist() == [False, False, True, True]
    assert "infinite for O" in describe_uncertainty(narrow)


@pytest.mark.parametrize("member", [Bumps(), LennardJones((6, 8), 4.0, sigma=1.2)])
def test_an_ensemble_calibrates_the_spread_of_its_members(member):
    random = np.random.default_rng(0)
    start = untrained(Ensemble(member, 4), "float32")
    params = jax.tree.map(lambda leaf: leaf + random.normal(0, 0.05, leaf.shape), start.params)
    ensemble = dataclasses.replace(start, params=params)
    members = [potfit.Calculator(own) for own in ensemble.members]

    def spread(atoms):
        forces = [calculator.get_forces(atoms) for calculator in members]
        return np.sqrt(np.var(forces, axis=0, ddof=1).mean(axis=1))

    valid = labelled(ensemble, shaken(100, [0.03, 0.2], 1), lambda atoms: 3 * spread(atoms))
    calibrated = potfit.calibrate(ensemble, shaken(20, 0.1, 0), valid)
    atoms, calculator = shaken(1, 0.1, 2)[0], potfit.Calculator(calibrated)
    found = calculator.get_property("force_uncertainty", atoms)
    np.testing.assert_allclose(found, 3 * spread(atoms), rtol=0.15)
    mean = np.mean([own.get_potential_energy(atoms) for own in members])
    assert calculator.get_potential_energy(atoms) == pytest.approx(mean, abs=1e-5)
    assert not any(map(has_uncertainty, calibrated.members))
    assert len(potfit.select(calibrated, [atoms, atoms, *shaken(2, 0.1, 3)], 4)) == 3


def test_bad_input_is_refused(plain, train):
    with pytest.raises(potfit.PotfitError, match="frame 0: atom 0 is N"):
        potfit.calibrate(plain, train, Atoms("N2", [[0, 0, 0], [1, 0, 0]]))
    with pytest.raises(potfit.PotfitError, match="no training frames besides"):
        potfit.calibrate(plain, train, train)
    with pytest.raises(potfit.PotfitError, match="seconds"):
        potfit.calibrate(plain, train, None, -1)


@pytest.mark.parametrize("stored", [True, False])
def test_the_limit_lies_between_frames_like_those_of_training_and_wild_ones(potential, stored):
    if not stored:
        # As a potential that was calibrated before limits were stored.
        arrays = {name: own for name, own in potential.attachments.items() if "limit" not in name}
        potential = dataclasses.replace(potential, attachments=arrays)
    alike, wild = (force_uncertainty(potential, shaken(200, s, 4)).max() for s in (0.06, 0.6))
    assert alike < uncertainty_limit(potential) < wild
