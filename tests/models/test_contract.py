"""What every model has to satisfy. Add a new model to MODELS."""

import dataclasses
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms, units
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.md.verlet import VelocityVerlet
from ase.stress import voigt_6_to_full_3x3_stress
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import potfit
from potfit.graph.batch import Loader
from potfit.graph.table import Shape
from potfit.inference.derivatives import predict_batch
from potfit.models import ACE, EAM, ZBL, Equivariant, LennardJones, Morse, PairSpline, Sum
from potfit.models.zbl import core_for
from potfit.runtime import precision
from tests.structures import cluster, skewed_crystal, slab, untrained

ELEMENTS = (6, 8)
CUTOFF = 3.5
REFERENCES = {6: -1027.25, 8: -2037.5}


@dataclasses.dataclass(frozen=True)
class Embedding:
    """A user's own many-body model."""

    elements: tuple[int, ...]
    cutoff: float

    def init(self, key):
        return {"strength": jnp.array([1.0, 2.0])}

    def __call__(self, params, graph):
        density = graph.sum_edges((1 - graph.distances / self.cutoff) ** 3)
        return params["strength"][graph.species] * (1 - jnp.sqrt(1 + 9 * density))


def network(**fields):
    return Equivariant(ELEMENTS, CUTOFF, channels=4, typical_neighbors=8.0, **fields)


CLOSEST = ((1.4, 1.2), (1.2, 1.3))
MODELS = {
    "local": network(layers=1, max_degree=5, products=2, radial_damping=0.03),
    "equivariant": Sum(
        (
            network(binding_energies=(-3.0, -2.0), closest=CLOSEST, least_coordination=(4.0, 9.0)),
            core_for(ELEMENTS, CUTOFF, CLOSEST),
        )
    ),
    "three layers": network(
        layers=3, max_degree=1, message_degree=1, products=3, angular_damping=0.3, fade_power=5
    ),
    "zbl": ZBL(ELEMENTS, CUTOFF, ((3.0, 2.5), (2.5, 3.5))),
    "lennard-jones": LennardJones(ELEMENTS, CUTOFF, epsilon=0.3, sigma=1.2),
    "morse": Morse(ELEMENTS, CUTOFF),
    "pair spline": PairSpline(ELEMENTS, CUTOFF, knots=6, starts=((1.5, 1.3), (1.3, 1.4))),
    "eam": EAM(ELEMENTS, CUTOFF, knots=8, typical_density=2.0, closest=CLOSEST),
    "ace": ACE(ELEMENTS, CUTOFF, basis_size=150, body_order=5, typical_neighbors=40.0),
    "sum of two cutoffs": Sum(
        (LennardJones(ELEMENTS, 2.5, sigma=1.2), Embedding(ELEMENTS, CUTOFF))
    ),
    "own": Embedding(ELEMENTS, CUTOFF),
}
STRUCTURES = {"cluster": cluster, "crystal": skewed_crystal, "slab": slab}
few_examples = settings(max_examples=6)
seeds = st.integers(0, 10_000)
structures = st.sampled_from(list(STRUCTURES.values()))


@pytest.fixture(scope="module", params=MODELS)
def calculator(request):
    calculator = potfit.Calculator(untrained(MODELS[request.param], references=REFERENCES))
    # Starting with the largest structure lets all others share its compilation.
    results(calculator, skewed_crystal() * (2, 2, 1))
    return calculator


def results(calculator, atoms):
    calculator.calculate(atoms)
    return calculator.results


def assert_close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("handedness", [1, -1], ids=["rotation", "reflection"])
@few_examples
@given(make=structures, seed=seeds)
def test_turning_the_structure_turns_the_results(calculator, handedness, make, seed):
    atoms = make(seed=seed)
    matrix = handedness * Rotation.random(rng=seed).as_matrix()
    turned = Atoms(
        atoms.numbers, atoms.positions @ matrix.T, cell=atoms.cell @ matrix.T, pbc=atoms.pbc
    )
    before, after = results(calculator, atoms), results(calculator, turned)
    assert np.abs(before["forces"]).max() > 1e-3
    assert_close(after["energies"], before["energies"])
    assert_close(after["forces"], before["forces"] @ matrix.T)
    if atoms.pbc.all():
        stress = voigt_6_to_full_3x3_stress(before["stress"])
        assert_close(voigt_6_to_full_3x3_stress(after["stress"]), matrix @ stress @ matrix.T)


@few_examples
@given(make=structures, seed=seeds)
def test_translation_changes_nothing(calculator, make, seed):
    atoms = make(seed=seed)
    before = results(calculator, atoms)
    random = np.random.default_rng(seed)
    atoms.positions += random.uniform(-50, 50, 3)
    atoms.positions += (random.integers(-3, 4, (len(atoms), 3)) * atoms.pbc) @ atoms.cell
    after = results(calculator, atoms)
    for name in before:
        assert_close(after[name], before[name])


@few_examples
@given(make=structures, seed=seeds)
def test_permutation_permutes_the_results(calculator, make, seed):
    atoms = make(seed=seed)
    order = np.random.default_rng(seed).permutation(len(atoms))
    before, after = results(calculator, atoms), results(calculator, atoms[order])
    assert_close(after["energies"], before["energies"][order])
    assert_close(after["forces"], before["forces"][order])


@pytest.mark.parametrize("name", STRUCTURES)
def test_forces_match_finite_differences(calculator, name):
    atoms = STRUCTURES[name]()
    atoms.calc = calculator
    assert_close(atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), 2e-6)


def test_stress_matches_finite_differences(calculator):
    atoms = skewed_crystal()
    atoms.calc = calculator
    assert np.abs(atoms.get_stress()).min() > 1e-5
    assert_close(atoms.get_stress(), calculate_numerical_stress(atoms, 1e-5), 1e-7)


def test_a_supercell_repeats_the_primitive_cell(calculator):
    primitive = results(calculator, skewed_crystal())
    supercell = results(calculator, skewed_crystal() * (2, 1, 2))
    assert_close(supercell["energy"], 4 * primitive["energy"])
    assert_close(supercell["forces"], np.tile(primitive["forces"], (4, 1)))
    assert_close(supercell["stress"], primitive["stress"])


def test_energy_and_forces_are_continuous_at_the_cutoff(calculator):
    def visited_from(distance):
        visitor = Atoms("COCO", [[0, 0, 0], [-1.2, 0.3, 0], [-0.6, 1.2, 0.4], [distance, 0, 0]])
        return results(calculator, visitor + Atoms("C", [[distance + 1.3, 0.2, 0]]))

    outside = visited_from(CUTOFF + 1e-9)
    assert_close(visited_from(CUTOFF + 1)["forces"], outside["forces"])
    for gap in (1e-4, 1e-6):
        inside = visited_from(CUTOFF - gap)
        assert_close(inside["energy"], outside["energy"], 1e-9 + 10 * gap**2)
        assert_close(inside["forces"], outside["forces"], 10 * gap)


def test_an_isolated_atom_has_its_reference_energy(calculator):
    lone = results(calculator, Atoms("O"))
    assert lone["energy"] == REFERENCES[8]
    assert not lone["forces"].any()
    apart = results(calculator, Atoms("CO", [[0, 0, 0], [CUTOFF - 1e-6, 0, 0]]))
    assert_close(apart["energies"], list(REFERENCES.values()))


def test_frames_in_one_pack_do_not_see_each_other_or_the_padding(calculator):
    potential = calculator.potential
    frames = [cluster(5), skewed_crystal(), cluster(3, seed=1), slab()]
    loader = Loader(potfit.read(frames), ELEMENTS, CUTOFF, [0, 0], "float64")
    batch = loader.batch(Shape(frames=4, atoms=15, extra_rows=30, width=5), [[1, 0, 2], [3], []])
    with precision("float64"):
        prediction = jax.jit(partial(predict_batch, potential.model))(potential.params, batch)
    for pack, slot in np.argwhere(batch.frames >= 0):
        frame = frames[batch.frames[pack, slot]]
        alone = results(calculator, frame)
        own = (batch.frame_of_atom[pack] == slot) & batch.graph.atom_mask[pack]
        baseline = sum(REFERENCES[number] for number in frame.numbers)
        assert_close(np.asarray(prediction.energies)[pack, slot], alone["energy"] - baseline)
        assert_close(np.asarray(prediction.forces)[pack, own], alone["forces"])
        if frame.pbc.all():
            assert_close(np.asarray(prediction.stresses)[pack, slot], alone["stress"])
    assert not any(np.asarray(values)[2].any() for values in jax.tree.leaves(prediction))


def test_dynamics_conserves_energy_as_the_step_squared(calculator):
    def drift(step, steps):
        atoms = skewed_crystal()
        atoms.set_velocities(np.random.default_rng(0).normal(0, 0.1, (len(atoms), 3)))
        atoms.calc = calculator
        energies = [
            (atoms.get_total_energy(), atoms.get_potential_energy())
            for _ in VelocityVerlet(atoms, step * units.fs).irun(steps)
        ]
        total, potential = np.ptp(energies, axis=0)
        return total / potential

    coarse, fine = drift(0.2, 100), drift(0.1, 200)
    assert fine < 1e-3
    assert coarse / fine == pytest.approx(4, rel=0.2)


def test_float32_agrees_with_float64(calculator):
    atoms = skewed_crystal()
    atoms.positions += 1000.0
    exact = results(calculator, atoms)
    single = results(potfit.Calculator(calculator.potential, dtype="float32"), atoms)
    assert 0 < np.abs(single["forces"] - exact["forces"]).max() < 1e-4
    assert_close(single["energy"], exact["energy"], 2e-5)


def test_the_saved_file_gives_the_same_potential(calculator, tmp_path):
    potential = calculator.potential
    potential.save(tmp_path / "potential.h5")
    own = potential.model if "Embedding" in repr(potential.model) else None
    loaded = potfit.load(tmp_path, model=own)
    assert (loaded.model, loaded.dtype) == (potential.model, "float64")
    assert loaded.reference_energies == REFERENCES
    np.testing.assert_equal(loaded.params, potential.params)
