"""Holding out stretches of trajectories, and the kinds of frame that must stay in training."""

import dataclasses

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc100, molecule

import potfit
from potfit.data.kinds import broad_kinds, fine_kinds
from potfit.data.splitting import trajectories


def trajectory(count, seed=0, memory=0.99, element="Cu"):
    """Atoms that wander 0.1 Å about their sites, wrapped into the cell. Memory 0 is unrelated."""
    random, sites = np.random.default_rng(seed), bulk(element, "fcc", 3.6, cubic=True) * (2, 1, 1)
    shifts, frames = random.normal(size=(8, 3)), []
    for _ in range(count):
        shifts = memory * shifts + np.sqrt(1 - memory**2) * random.normal(size=(8, 3))
        frames.append(
            Atoms(sites.numbers, sites.positions + 0.1 * shifts, cell=sites.cell, pbc=True)
        )
        frames[-1].wrap()
    return frames


def indices(part):
    return part.origins[:, 1]


def distances_to(held, trained):
    return np.abs(held[:, None] - trained).min(axis=1)


@pytest.mark.parametrize("seed", range(4))
def test_each_trajectory_gives_its_share_as_a_stretch(seed):
    data = potfit.read([*trajectory(300, seed), *trajectory(200, 9), *trajectory(100, 8, 0)])
    assert [found[:2] for found in trajectories(data)] == [(0, 300), (300, 500)]
    train, valid = map(indices, data.split(0.9, seed))
    assert sorted([*train, *valid]) == list(range(600))
    assert len(valid) == 60
    for start, stop in ((0, 300), (300, 500)):
        own = valid[(valid >= start) & (valid < stop)]
        assert 0.04 < len(own) / (stop - start) < 0.18
        assert (np.diff(own) == 1).all()
    assert np.median(distances_to(valid[valid >= 500], train)) == 1


def test_unrelated_frames_are_drawn_one_by_one():
    data = potfit.read(trajectory(200, memory=0))
    order = np.argsort(np.random.PCG64(3).random_raw(200))
    assert indices(data.split(0.9, 3)[1]).tolist() == sorted(order[180:])


def test_a_small_share_of_many_trajectories_is_pooled_into_stretches():
    data = potfit.read([frame for seed in range(40) for frame in trajectory(60, seed)])
    valid = indices(data.split(0.025)[0])
    assert len(valid) == 60
    assert 8 <= 1 + (np.diff(valid) > 1).sum() <= 15


def test_most_of_a_rare_kind_element_or_group_stays_in_training():
    slabs = [fcc100("Cu", (1, 1, layers), vacuum=6, periodic=True) for layers in (3, 4, 5)]
    named = trajectory(2, 1, 0)
    for frame in named:
        frame.info["config_type"] = "rare"
    data = potfit.read([*slabs, *trajectory(1, element="Ag"), *named, *trajectory(30, memory=0)])
    counts = np.array(
        [np.histogram(indices(data.split(0.4, seed)[0]), [0, 3, 4, 5.5])[0] for seed in range(50)]
    )
    assert counts.max(axis=0).tolist() == [1, 0, 1]


def test_a_name_for_each_frame_does_not_change_the_draw():
    data = potfit.read(trajectory(40, memory=0))
    names = np.array([f"frame {index}" for index in range(40)], object)
    named = dataclasses.replace(data, frame_fields={"config_type": names})
    assert indices(named.split(0.8)[1]).tolist() == indices(data.split(0.8)[1]).tolist()


def test_kinds_are_found_without_names():
    crystal = bulk("Cu", cubic=True) * 2
    slab = fcc100("Cu", (2, 2, 3), vacuum=5, periodic=True)
    slab.positions[:, 2] += 9  # Across the boundary.
    boxed, dense = molecule("H2O", vacuum=5, pbc=True), bulk("Cu", a=3.2)
    data = potfit.read([slab, boxed, molecule("H2O"), dense, crystal, *[crystal[1:]] * 10])
    water = "H-O molecules or clusters"
    kinds = broad_kinds(data)
    assert [kinds.names[code] for code in kinds.codes[:4]] == [
        "Cu surfaces",
        water,
        water,
        "Cu bulk",
    ]
    kinds = fine_kinds(data)
    names = [kinds.names[code] for code in kinds.codes[3:6]]
    assert names == ["Cu bulk, compressed", "Cu bulk", "Cu bulk, 31 atoms"]
