import dataclasses

import jax
import numpy as np
import pytest

import potfit
from potfit.graph.edges import frame_edges, species_of
from potfit.graph.table import Placement, Shape, tabulate
from potfit.inference.evaluator import Evaluator
from potfit.models import ZBL, Equivariant, Sum
from potfit.runtime import precision
from tests.structures import cluster, skewed_crystal, untrained
from tests.toy_models import Bumps


def graph_of(atoms, cutoff):
    edges = frame_edges(atoms.positions, atoms.cell.array, atoms.pbc, cutoff, np.float64)
    placement = Placement(edges, [[0]], Shape(1, 8, 16, 16))
    graphs = tabulate(edges, species_of(atoms.numbers, (6, 8)), placement)
    return jax.tree.map(lambda array: array[0], graphs)


def test_the_energy_of_the_network_is_linear_in_its_features():
    model = Equivariant((6, 8), 4.0, channels=4, max_degree=1, message_degree=1, energy_scale=0.7)
    params, atoms = untrained(model).params, cluster()
    turned = atoms.copy()
    turned.rotate(50, (1, 2, 3))
    with precision("float64"):
        run = jax.jit(model.energies_and_features)
        energies, features = run(params, graph_of(atoms, 4.0))
        np.testing.assert_allclose(run(params, graph_of(turned, 4.0))[1], features, atol=1e-10)
        readouts = np.concatenate([params[f"layer_{layer}"]["readout"][:, 0] for layer in (0, 1)])
        np.testing.assert_allclose(0.7 * features @ readouts / np.sqrt(8), energies, atol=1e-12)
        assert np.abs(energies).max() > 1e-3


def test_a_sum_joins_the_features_of_its_terms_each_within_its_own_cutoff():
    near, far = Bumps(cutoff=2.5, count=3), Bumps(count=5)
    potential = untrained(Sum((near, ZBL((6, 8), 3.0), Sum((far,)))))
    atoms = skewed_crystal()
    readings = Evaluator(potential, features=True).structure(atoms)
    features = readings.features
    for term, own in ((near, features[:4, :3]), (far, features[:4, 3:])):
        graph = graph_of(atoms, term.cutoff)
        with precision("float64"):
            alone = jax.jit(term.energies_and_features)({"weights": np.ones(term.count)}, graph)
        np.testing.assert_allclose(own, alone[1][:4], atol=1e-12)
    for name, expected in Evaluator(potential).structure(atoms).by_atom.items():
        np.testing.assert_allclose(readings.by_atom[name], expected, atol=1e-12)


def test_a_subclass_with_energies_of_its_own_does_not_inherit_features():
    @dataclasses.dataclass(frozen=True)
    class Doubled(Bumps):
        def __call__(self, params, graph):
            return 2 * super().__call__(params, graph)

    assert Sum((ZBL((6, 8)), Bumps())).abilities.features
    assert not Sum((ZBL((6, 8)), Doubled())).abilities.features
    with pytest.raises(potfit.PotfitError, match="no method energies_and_features"):
        potfit.calibrate(untrained(Doubled()), cluster())
