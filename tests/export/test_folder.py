"""What an export writes and refuses, and the frames that it is verified on."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit.export import to_lammps, to_openmm
from potfit.export.frames import in_standard_cell, trial_frames, with_frames
from potfit.models import ZBL
from potfit.models.pairwise import Pairwise
from tests.export.potentials import potential_of
from tests.structures import cluster, mixed_frames


def test_only_unchanged_files_of_an_export_are_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    to_lammps(potential_of("local"), tmp_path)
    to_lammps(potential_of("equivariant"), tmp_path, elements="O C")
    assert "pair_coeff * * O C" in (tmp_path / "potential.in").read_text()

    (tmp_path / "example.in").write_text("my run")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(potfit.PotfitError, match=r"example\.in has been changed"):
        to_lammps(potential_of("local"), tmp_path)
    with pytest.raises(potfit.PotfitError, match="holds an export for lammps"):
        to_openmm(potential_of("local"), tmp_path)
    with pytest.raises(potfit.PotfitError, match="is a file"):
        to_lammps(potential_of("local"), tmp_path / "notes.txt")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("elements", [["C", "Cu"], ["C", "O\nshell ls"], []])
def test_wrong_elements_are_refused(elements, tmp_path):
    with pytest.raises(potfit.PotfitError, match=r"not know Cu|no chemical element|No element"):
        to_lammps(potential_of("local"), tmp_path / "out", elements=elements)
    assert not (tmp_path / "out").exists()


@dataclasses.dataclass(frozen=True)
class Own:
    elements: tuple = (6,)
    cutoff: float = 3.0

    def init(self, key):
        return {}

    def __call__(self, params, graph):
        return graph.sum_edges(graph.distances)


class Kinked(Pairwise, Own):
    def pair_energies(self, params, own, other, distances):
        return jnp.maximum(2 - distances, 0) + jnp.maximum(3 - distances, 0) ** 3


def test_what_lammps_cannot_run_is_refused(tmp_path):
    with pytest.raises(potfit.PotfitError, match="model of your own"):
        to_lammps(potfit.Potential(Own(), {}), tmp_path)
    with pytest.raises(potfit.PotfitError, match=r"C-C pair force at 2\.000 Å"):
        to_lammps(potfit.Potential(Kinked(), {}), tmp_path)


def test_the_stored_frames_are_few_hold_every_element_and_survive_saving(tmp_path):
    rare = cluster(3)
    rare.numbers[0] = 1
    data = potfit.read([*mixed_frames(40), rare])
    with_frames(potfit.Potential(ZBL((1, 6, 8)), {}), data).save(tmp_path / "potential.h5")
    frames = trial_frames(potfit.load(tmp_path / "potential.h5"))
    assert len(frames) == 3 and rare.get_chemical_formula() in [
        frame.get_chemical_formula() for frame in frames
    ]


@given(st.sets(st.integers(1, 94), min_size=1, max_size=12))
def test_without_frames_one_is_made_up_in_which_all_atoms_interact(elements):
    (frame,) = trial_frames(potfit.Potential(ZBL(tuple(elements), 4.0), {}))
    centers, distances = neighbor_list("id", frame, 4.0)
    assert set(frame.numbers) == elements
    assert len(set(centers)) == len(frame) and distances.min() > 2


@given(st.integers(0, 10**6), st.tuples(*[st.booleans()] * 3))
def test_the_standard_cell_keeps_all_distances(seed, pbc):
    random = np.random.default_rng(seed)
    cell = (4 * np.eye(3) + 3 * np.tri(3, k=-1) * random.normal(size=(3, 3))) * random.choice(
        [-1, 1]
    )
    cell = cell @ np.linalg.qr(random.normal(size=(3, 3)))[0] * np.array(pbc)[:, None]
    atoms = Atoms("C4", random.normal(0, 2, (4, 3)), cell=cell, pbc=pbc)
    standard = in_standard_cell(atoms, 3.0)
    before, after = (np.sort(neighbor_list("d", each, 3.0)) for each in (atoms, standard))
    np.testing.assert_allclose(after, before, atol=1e-9)
    tilts = standard.cell.array / standard.cell.array.diagonal() - np.eye(3)
    assert not np.triu(tilts).any() and np.abs(tilts).max() <= 0.5 + 1e-12


def test_a_pair_model_with_further_terms_of_its_own_is_not_taken_for_its_table(tmp_path):
    class WithField(potfit.models.LennardJones):
        def __call__(self, params, graph):
            return super().__call__(params, graph) + graph.sum_edges(graph.distances) ** 2

    potential = potfit.Potential(WithField((6, 8)), potential_of("lennard_jones").params)
    for export in (potfit.export.to_lammps, potfit.export.to_openmm):
        with pytest.raises(potfit.PotfitError, match="a model of your own"):
            export(potential, tmp_path)
