"""What an export writes and refuses, and the frames that it is verified on."""

import dataclasses
import functools
import itertools
import os
import pickle
from pathlib import Path

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms
from ase.data import covalent_radii
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit import thermo
from potfit.export import to_lammps, to_openmm
from potfit.export.folder import write_folder
from potfit.export.frames import in_standard_cell, trial_frames
from potfit.export.openmm import Computation
from potfit.models import ZBL
from potfit.models.beads.bonded import Bonded
from potfit.models.beads.model import BeadModel
from potfit.models.beads.repulsion import Repulsion
from potfit.models.beads.topology import partners_within
from potfit.models.pairwise import Pairwise
from tests.export.potentials import potential_of
from tests.thermo.systems import chain_priors

STORED = Path(__file__).parents[1] / "stored"


def test_only_unchanged_files_of_an_export_are_replaced(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    to_lammps(potential_of("local"), tmp_path)
    to_lammps(potential_of("equivariant"), tmp_path, elements="O C")
    assert "pair_coeff * * O C" in (tmp_path / "potential.in").read_text()

    (tmp_path / "example.in").write_text("my run")
    before = contents(tmp_path)
    assert len(list(tmp_path.glob("potfit_*"))) == 1
    with pytest.raises(potfit.PotfitError, match=r"example\.in: the file exists already"):
        to_lammps(potential_of("local"), tmp_path)
    with pytest.raises(potfit.PotfitError, match="holds an export for lammps"):
        to_openmm(potential_of("local"), tmp_path)
    with pytest.raises(potfit.PotfitError, match="is a file"):
        to_lammps(potential_of("local"), tmp_path / "notes.txt")
    assert contents(tmp_path) == before


def contents(folder):
    files = [path for path in folder.rglob("[!.]*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_nothing_is_written_through_a_linked_folder(tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "source").symlink_to(tmp_path / "mine")
    with pytest.raises(potfit.PotfitError, match="source is a link"):
        to_lammps(potential_of("local"), tmp_path)
    assert not contents(tmp_path)


def test_the_potential_that_is_exported_and_links_are_never_replaced(tmp_path):
    to_lammps = functools.partial(potfit.export.to_lammps, pair_style="mliap")
    folder = to_lammps(potential_of("local"), tmp_path / "out")
    with pytest.raises(potfit.PotfitError, match=r"exported\.h5: this file is one of the inputs"):
        to_lammps(folder / "exported.h5", folder, elements="O C")
    before = contents(folder)
    other = to_lammps(potential_of("local"), tmp_path / "other")
    (other / "exported.h5").unlink()
    (other / "exported.h5").symlink_to(folder / "exported.h5")
    with pytest.raises(potfit.PotfitError, match="exists already"):
        to_lammps(potential_of("equivariant"), other)
    with pytest.raises(potfit.PotfitError, match="name too long"):
        to_lammps(potential_of("local"), tmp_path / ("x" * 300))
    assert contents(folder) == before


def test_an_export_that_is_cut_short_at_any_point_leaves_no_mix(tmp_path, monkeypatch):
    def export(version, folder):
        files = {name: f"{name} {version}" for name in ("first", "second", f"only_{version}")}
        return write_folder(
            folder, "lammps", files, potential_of("morse"), "potential.h5", version=version
        )

    wholes = [contents(export(version, tmp_path / version)) for version in ("old", "new")]
    moments = []

    def watched(change):
        def call(*arguments, **options):
            change(*arguments, **options)
            moments.append(contents(tmp_path / "old"))

        return call

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, watched(getattr(os, name)))
        export("new", tmp_path / "old")
    assert len(moments) >= 7 and moments[-1] == wholes[1]
    for index, moment in enumerate(moments):
        assert any(moment.items() <= whole.items() for whole in wholes)
        (folder := tmp_path / str(index)).mkdir()
        for name, content in moment.items():
            (folder / name).write_bytes(content)
        assert contents(export("new", folder)) == wholes[1]


@pytest.mark.parametrize("elements", [["C", "Cu"], ["C", "O\nshell ls"], []])
def test_wrong_elements_are_refused(elements, tmp_path):
    with pytest.raises(potfit.PotfitError, match=r"not know Cu|not a chemical element|No element"):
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


def test_the_training_geometries_of_a_released_potential_are_not_exported(tmp_path):
    with h5py.File(STORED / "fast_models_1.h5") as file:
        private = file["attachments/frames/positions"][...]
    released = dataclasses.replace(potential_of("local"), attachments={"frames/positions": private})
    for index, export in enumerate([functools.partial(to_lammps, pair_style="mliap"), to_openmm]):
        written = contents(folder := export(released, tmp_path / str(index)))
        assert not potfit.load(folder / "exported.h5").attachments
        assert not any(private.tobytes() in content for content in written.values())
        assert (
            potfit.load(folder / "exported.h5").fingerprint() == potential_of("local").fingerprint()
        )
    assert private.tobytes() not in pickle.dumps(Computation(released, [6], False))


def test_priors_keep_no_geometry():
    assert not chain_priors().attachments


@given(st.sets(st.integers(1, 94), min_size=1, max_size=12))
def test_in_the_made_up_frames_all_atoms_interact_and_none_overlap(elements):
    loose, paired = trial_frames(potfit.Potential(ZBL(tuple(elements), 4.0), {}))
    centers, distances = neighbor_list("id", loose, 4.0)
    assert set(loose.numbers) == set(paired.numbers) == elements
    assert len(set(centers)) == len(loose) and distances.min() > 2
    bonds = np.minimum(covalent_radii[paired.numbers].reshape(-1, 2).sum(axis=1), 4.0)
    found = [paired.get_distance(atom, atom + 1, mic=True) for atom in range(0, len(paired), 2)]
    np.testing.assert_allclose(found, 0.9 * bonds)


@pytest.mark.parametrize(
    "bonds",
    [
        [(0, 1), (2, 3)],
        list(itertools.pairwise([*range(6), 0])),
        [*itertools.pairwise([*range(5), 0]), (0, 5), (5, 6), (5, 7)],
        list(itertools.pairwise(range(300))),
    ],
    ids=["apart", "ring", "branches", "polymer"],
)
def test_made_up_molecules_have_their_bonds_and_touch_each_other(bonds):
    topology = thermo.Topology(["A"] * (np.max(bonds) + 1), 14.0, bonds, dihedrals=())
    bonded = Bonded(topology, 2.5, ((1.5, 10.0),), ((1.9, 3.0),) * bool(topology.angles))
    model = BeadModel(topology, (bonded, Repulsion(topology.elements, 3.5, ((3.5,),), 0.025)))
    (frame,) = trial_frames(potfit.Potential(model, model.init(jax.random.key(0))))
    lengths = [frame.get_distance(*bond, mic=True) for bond in bonds]
    np.testing.assert_allclose(lengths, 1.5, atol=0.2)
    one, other, distances = neighbor_list("ijd", frame, 3.5)
    size = len(topology.names)
    apart = (partners_within(topology, 2)[one % size] != (other - one + one % size)[:, None]).all(1)
    assert 2.5 < distances[apart].min() < 3.4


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
