import json

import jax
import numpy as np
import pytest
from ase.neighborlist import neighbor_list

import potfit
from potfit.export import to_stablehlo
from potfit.runtime import precision
from tests.export.potentials import MODELS, crystal, in_ase, need_module, potential_of
from tests.structures import cluster


@pytest.fixture(autouse=True)
def flatbuffers():
    need_module("flatbuffers")


def arguments(atoms, reach):
    centers, others, vectors = neighbor_list("ijD", atoms, reach)
    counts = np.bincount(centers, minlength=len(atoms))
    real = np.arange(counts.max() + 1) < counts[:, None]
    neighbors, table = np.full(real.shape, -1, np.int32), np.zeros((*real.shape, 3))
    neighbors[real], table[real] = others, vectors
    return atoms.numbers.astype(np.int32), neighbors, table


@pytest.mark.parametrize(
    ("name", "structures"),
    [("equivariant", [crystal(), cluster(5)]), ("native_sum", [crystal()])],
)
def test_one_program_takes_any_size_and_a_list_with_a_skin(name, structures, tmp_path):
    folder = to_stablehlo(potential_of(name), tmp_path)
    record = json.loads((folder / "export.json").read_text())
    program = jax.export.deserialize(bytearray((folder / "potential.jax").read_bytes()))
    assert "tensor<?x?x3xf64>" in (folder / "potential.mlir").read_text()
    for atoms in structures:
        numbers, *table = arguments(atoms, record["cutoff"] + 0.5)
        with precision(record["dtype"]):
            energies, forces, slope = map(np.asarray, program.call(numbers, *table))
            numbers[0] = 29
            assert all(np.isnan(result).all() for result in program.call(numbers, *table))
        expected = in_ase(name, atoms)
        energies = energies + [record["reference_energies"][symbol] for symbol in atoms.symbols]
        np.testing.assert_allclose(energies, expected["energies"], atol=1e-9, rtol=0)
        np.testing.assert_allclose(forces, expected["forces"], atol=1e-9, rtol=0)
        if atoms.pbc.all():
            np.testing.assert_allclose(slope / atoms.cell.volume, expected["stress"], atol=1e-9)


@pytest.mark.parametrize("name", ["lennard_jones", "morse", "eam_and_network"])
def test_the_other_models_have_symbolic_sizes_too(name, tmp_path):
    assert (
        "tensor<?x3xf64>"
        in (to_stablehlo(potential_of(name), tmp_path) / "potential.mlir").read_text()
    )


def test_verify_tells_one_potential_from_another(tmp_path):
    folder = to_stablehlo(potential_of("pair").astype("float32"), tmp_path)
    assert potfit.export.verify(potential_of("pair"), folder).differences["stress"] < 1e-5
    with pytest.raises(potfit.PotfitError, match="does not match"):
        potfit.export.verify(potential_of("morse"), folder)


def test_a_model_that_needs_fixed_sizes_is_told_so(tmp_path):
    class Counting:
        elements, cutoff, init = (6, 8), 3.0, MODELS["morse"].init

        def __call__(self, params, graph):
            return graph.sum_edges(graph.distances) / len(graph.species)

    with pytest.raises(potfit.PotfitError, match="symbolic sizes"):
        to_stablehlo(potfit.Potential(Counting(), {}), tmp_path)
