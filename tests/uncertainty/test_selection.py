import ase.io
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit.uncertainty import force_uncertainty, selection
from potfit.uncertainty.selection import Candidate, choose_different
from tests.structures import untrained
from tests.toy_models import Bumps, labelled, shaken


@pytest.fixture(scope="module")
def potential():
    plain = untrained(Bumps(), "float32")
    sets = (
        labelled(plain, shaken(n, 0.06, seed), lambda _: 0.03) for seed, n in enumerate((60, 40))
    )
    return potfit.calibrate(plain, *sets)


@pytest.fixture(scope="module")
def pool():
    """Frames 5, 15, ... are far from the training frames."""
    frames = shaken(50, 0.03, 2)
    frames[5::10] = shaken(5, 0.35, 3)
    for index, atoms in enumerate(frames):
        atoms.info["step"] = index
        atoms.arrays["tags"] = np.arange(4) + index
    return frames


def steps(data):
    return data.frame_fields["step"].tolist()


def test_it_takes_the_strange_frames_with_their_fields(potential, pool):
    chosen = potfit.select(potential, pool, 5)
    assert sorted(steps(chosen)) == [5, 15, 25, 35, 45]
    assert chosen.origins[:, 1].tolist() == steps(chosen)
    expected = force_uncertainty(potential, pool).reshape(50, 4)
    assert steps(chosen)[0] == (expected**2).sum(axis=1).argmax()
    for atoms in chosen.to_atoms():
        step = atoms.info["step"]
        np.testing.assert_array_equal(atoms.positions, pool[step].positions)
        np.testing.assert_array_equal(atoms.get_tags(), pool[step].get_tags())
        np.testing.assert_allclose(atoms.arrays["force_uncertainty"], expected[step], 1e-4)


def test_near_copies_do_not_crowd_out_other_frames(potential, pool):
    worst = pool[steps(potfit.select(potential, pool, 1))[0]]
    copies = [worst[[1, 0, 3, 2]] for _ in range(10)]
    for index, atoms in enumerate(copies):
        atoms.rotate(30 * index, (1, 2, 3))
        atoms.rattle(0.001, seed=index)
    assert sorted(steps(potfit.select(potential, copies + pool, 5))) == [5, 15, 25, 35, 45]


def test_a_pool_too_large_to_hold_gives_the_same_best_frames(
    potential, pool, monkeypatch, small_device
):
    expected = steps(potfit.select(potential, pool, 4))
    monkeypatch.setattr(selection, "_MOST_ATOMS", 40)
    small_device(part_atoms=100)
    assert steps(potfit.select(potential, pool, 4)) == expected


def test_the_range_limits_the_most_uncertain_atom(potential, pool):
    largest = force_uncertainty(potential, pool).reshape(50, 4).max(axis=1)
    ranked = np.sort(largest)
    low, high = ranked[-5:-3].mean(), ranked[-2:].mean()
    chosen = potfit.select(potential, pool, 10, min_uncertainty=low, max_uncertainty=high)
    assert sorted(steps(chosen)) == sorted(np.argsort(largest)[-4:-1])
    assert len(potfit.select(potential, pool, 10, min_uncertainty=2 * ranked[-1])) == 0


@given(st.lists(st.integers(0, 5), min_size=1, max_size=15), st.integers(1, 8))
def test_each_distinct_frame_is_chosen_at_most_once(kinds, count):
    def candidate(frame, kind):
        random = np.random.default_rng(kind)
        order = np.random.default_rng(frame).permutation(kind + 1)
        species, sizes = random.integers(2, size=kind + 1), random.uniform(0.1, 1, kind + 1)
        points = random.normal(size=(kind + 1, 6)).astype(np.float32)
        return Candidate(frame, species[order], sizes[order], points[order])

    chosen = choose_different([candidate(*pair) for pair in enumerate(kinds)], count)
    assert len({kinds[own.frame] for own in chosen}) == len(chosen) == min(count, len(set(kinds)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "whole number"),
        ({"count": 2.5}, "whole number"),
        ({"count": 1, "min_uncertainty": 2, "max_uncertainty": 1}, "Nothing lies between"),
    ],
)
def test_bad_options_are_refused(potential, pool, options, message):
    with pytest.raises(potfit.PotfitError, match=message):
        potfit.select(potential, pool, **options)


def test_a_potential_without_uncertainty_says_how_to_add_it(pool):
    with pytest.raises(potfit.PotfitError, match="potfit calibrate"):
        potfit.select(untrained(Bumps(), "float32"), pool, 1)


def test_the_predictions_of_a_trajectory_do_not_become_labels(potential, pool, tmp_path):
    trajectory = [atoms.copy() for atoms in pool[:8]]
    for atoms in trajectory:
        atoms.calc = potfit.Calculator(potential)
        atoms.get_forces()
    potfit.select(potential, trajectory, 3).write(tmp_path / "chosen.xyz")
    assert not any(potfit.read(tmp_path / "chosen.xyz").label_counts().values())
    for atoms in ase.io.read(tmp_path / "chosen.xyz", ":"):
        assert atoms.calc is None and "step" in atoms.info
    kept = potfit.select(potential, trajectory, 3, keep_labels=True)
    assert kept.energies.tolist() == [trajectory[i].get_potential_energy() for i in steps(kept)]
