"""The compiled engine against jax, which defines every model."""

import dataclasses
import functools
import os
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from hypothesis import given, settings
from hypothesis import strategies as st

import potfit
from potfit import thermo
from potfit.graph.edges import structure_edges
from potfit.inference.estimator import Estimator, Whitening
from potfit.inference.evaluator import Evaluator
from potfit.inference.native import building, choice, engine
from potfit.inference.native.parameters import feature_count
from potfit.inference.scale import Scale
from potfit.models import ACE, EAM, Equivariant, LennardJones, Morse, PairSpline, Sum
from potfit.models.ensemble import Ensemble
from potfit.models.zbl import core_for
from tests.structures import cluster, skewed_crystal, slab
from tests.thermo.systems import chain_priors, chains

pytestmark = pytest.mark.filterwarnings("ignore::potfit.UncertaintyWarning")
ELEMENTS, CUTOFF, CLOSEST = (6, 8), 3.5, ((1.4, 1.2), (1.2, 1.3))
BOUND = {"binding_energies": (-3.0, -2.0), "closest": CLOSEST, "least_coordination": (4.0, 9.0)}
CORE = core_for(ELEMENTS, CUTOFF, CLOSEST)


def network(elements=ELEMENTS, cutoff=CUTOFF, channels=5, **fields):
    return Equivariant(elements, cutoff, channels=channels, typical_neighbors=8.0, **fields)


# The estimator in Python keeps its coordinates in float32.
ROUNDED = 1e-6
SMALL = {"layers": 1, "max_degree": 1, "message_degree": 1}
MODELS = {
    "two layers": Sum((network(**BOUND, element_scale=0.6), CORE)),
    "one element": network((6,), channels=20, max_degree=6, products=2, radial_damping=0.03),
    "four layers": network(
        layers=4, max_degree=1, message_degree=1, products=3, angular_damping=0.3, fade_power=5
    ),
    "scalars": network(max_degree=0, message_degree=0, radial_functions=11, channels=33),
    "every term": Sum(
        (
            PairSpline(ELEMENTS, 3.0, knots=6, starts=((1.5, 1.3), (1.3, 1.4))),
            network(cutoff=3.2, **SMALL, **BOUND),
            EAM(ELEMENTS, CUTOFF, knots=8, typical_density=2.0, closest=CLOSEST),
            ACE(ELEMENTS, 3.3, basis_size=150, body_order=5, typical_neighbors=40.0),
            Morse(ELEMENTS, CUTOFF),
        )
    ),
    "ensemble": Ensemble(Sum((network(**SMALL, **BOUND), CORE)), 3),
}
STRUCTURES = {
    "cluster": cluster(),
    "slab": slab(),
    "several blocks": skewed_crystal() * (3, 2, 2),
    "lone atoms": Atoms("COC", [[0, 0, 0], [1.3, 0.1, 0], [20, 0, 0]]),
    "one atom": Atoms("O"),
    "cell under the cutoff": Atoms("C", cell=[[1.9, 0, 0], [0.3, 2, 0], [0, 0.2, 2.2]], pbc=True),
    "on top of each other": Atoms("COC", [[0, 0, 0], [0.01, 0.01, 0.02], [1.2, 0.3, 0]]),
    "200 neighbors": Atoms("CO", [[0, 0, 0], [0.5, 0.7, 0.6]], cell=[1.1, 1.2, 1.3], pbc=True),
}


def with_random_weights(model):
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(model.init, jax.random.key(0))
    params = jax.tree.map(lambda leaf: 0.6 * random.normal(size=leaf.shape), shapes)
    return potfit.Potential(model, params, dict.fromkeys(model.elements, -1000.5), "float64")


def with_estimator(potential, features):
    random, count = np.random.default_rng(1), len(potential.elements)
    whitenings = [
        Whitening(random.normal(size=features), random.normal(size=(features, 21)))
        for _ in range(count)
    ]
    scale = Scale(np.linspace(0.01, 0.02, count), 0.8)
    return Estimator(whitenings, scale, 10, True, 5.0).attach_to(potential)


@functools.cache
def potential_of(name):
    potential = with_random_weights(MODELS[name])
    return with_estimator(potential, feature_count(potential))


def structures_for(potential):
    frames = [atoms.copy() for atoms in STRUCTURES.values()]
    for atoms in frames:
        atoms.numbers[~np.isin(atoms.numbers, potential.elements)] = potential.elements[0]
    return frames


def results(calculator, atoms):
    calculator.calculate(atoms, ["stresses"] if atoms.pbc.all() else ["energy"])
    return calculator.results


def assert_close(found, expected, tolerance, name=""):
    scale = max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale, err_msg=name)


@pytest.mark.parametrize("name", MODELS)
def test_it_gives_what_jax_gives(name):
    potential = potential_of(name)
    frames = structures_for(potential)
    loader = potential.loader_for(potfit.read(frames), ())
    reference = Evaluator(potential, engine="jax")
    expected = reference.frames(loader)[0]
    found = Evaluator(potential, engine="native").frames(loader)[0]
    uncertainty = reference.estimator(expected)
    exact, single = (
        potfit.Calculator(potential, dtype=dtype, engine="native")
        for dtype in ("float64", "float32")
    )
    # Only Morse's table is not exact.
    tolerance = 1e-6 if name == "every term" else 1e-10
    ends = loader.data.offsets
    for title, atoms, own in zip(STRUCTURES, frames, map(slice, ends, ends[1:]), strict=True):
        for label, values in expected.by_member.items():
            assert_close(found.by_member[label][:, own], values[:, own], tolerance, title)
        assert_close(found.features[own], expected.features[own], tolerance, title)
        for calculator, limit in ((exact, tolerance), (single, 1e-4)):
            alone = results(calculator, atoms)
            assert_close(alone["forces"], expected.by_atom["forces"][own], limit, title)
            assert_close(alone["energies"] + 1000.5, expected.by_atom["energy"][own], limit, title)
            assert_close(alone["force_uncertainty"], uncertainty[own], max(limit, ROUNDED), title)


@pytest.mark.parametrize("name", ["two layers", "ensemble"])
def test_a_domain_counts_only_its_own_atoms_and_may_have_none(name):
    potential, atoms = potential_of(name), skewed_crystal() * (4, 1, 1)
    edges, species = structure_edges(atoms, CUTOFF), potential.species_of(atoms)
    evaluators = [Evaluator(potential, engine=own) for own in ("native", "jax")]
    for owned in (3, 0):
        (found, gradients), (expected, wanted) = (
            e.domain(edges, species, owned) for e in evaluators
        )
        assert_close(gradients, wanted, 1e-10)
        assert_close(found.by_atom["energy"], expected.by_atom["energy"], 1e-10)
        assert wanted.any() == bool(owned)
        estimator = evaluators[0].estimator
        np.testing.assert_allclose(estimator(found)[:owned], estimator(expected)[:owned], ROUNDED)


def test_bonded_priors_stay_with_jax():
    priors = chain_priors(3.4)
    learned = with_random_weights(network(priors.elements, 5.0, **SMALL))
    atoms, found = chains(), {}
    potential = thermo.add_model(priors.astype("float64"), learned.model)
    potential = dataclasses.replace(potential, params=[*priors.params, learned.params])
    potential = with_estimator(potential, feature_count(learned))
    for name in ("native", "jax"):
        calculator = potfit.Calculator(potential, engine=name)
        found[calculator.engine] = results(calculator, atoms)
    for key, expected in found["jax"].items():
        assert_close(found["native"][key], expected, ROUNDED, key)


@settings(max_examples=15)
@given(seed=st.integers(0, 10_000), step=st.sampled_from([0.05, 0.3]), strain=st.floats(0, 0.08))
def test_a_list_that_is_reused_misses_no_pair(seed, step, strain):
    potential, random = potential_of("two layers"), np.random.default_rng(seed)
    atoms, kept = skewed_crystal() * (2, 1, 1), potfit.Calculator(potential, engine="native")
    for _ in range(6):
        atoms.positions += random.normal(0, step, atoms.positions.shape)
        deformation = np.eye(3) + random.uniform(-strain, strain, (3, 3))
        atoms.set_cell(atoms.cell @ deformation, scale_atoms=seed % 2)
        atoms.pbc[2] ^= random.random() < 0.2
        fresh = results(potfit.Calculator(potential, engine="native"), atoms)
        assert_close(results(kept, atoms)["forces"], fresh["forces"], 1e-10)


def test_threads_and_domains_change_nothing(monkeypatch):
    potential, cell = potential_of("two layers"), bulk("C", "diamond", 4.6, cubic=True)
    cell.numbers[:3] = 8
    cell.rattle(0.1)
    small = results(potfit.Calculator(potential, engine="native"), cell)
    # With so many threads, this takes two domains.
    monkeypatch.setattr(engine, "core_count", lambda: 62)
    monkeypatch.setenv("OMP_NUM_THREADS", "62")
    order = np.random.default_rng(0).permutation(8 * 11**3)
    large = results(potfit.Calculator(potential, engine="native"), (cell * 11)[order])
    for name in ("energies", "forces", "force_uncertainty"):
        assert_close(large[name], small[name][order % 8], 1e-10, name)


def test_the_choice_of_an_engine():
    calculator = potfit.Calculator(potential_of("two layers"))
    forces = results(calculator, cluster())["forces"]
    assert calculator.engine == "native"
    assert_close(results(pickle.loads(pickle.dumps(calculator)), cluster())["forces"], forces, 0)
    assert calculator.set(engine="jax") and calculator.engine == "jax"
    assert potfit.Calculator(with_random_weights(LennardJones(ELEMENTS))).engine == "jax"
    with pytest.raises(potfit.PotfitError, match="engine"):
        calculator.engine = "fast"


def test_a_subclass_is_not_taken_for_its_parent():
    class Doubled(Equivariant):
        def __call__(self, params, graph):
            return 2 * super().__call__(params, graph)

    potential = with_random_weights(Doubled(ELEMENTS))
    assert potfit.Calculator(potential).engine == "jax"
    with pytest.raises(potfit.PotfitError, match="cannot run a model of your own"):
        results(potfit.Calculator(potential, engine="native"), cluster())


@pytest.mark.parametrize(
    ("compiler", "message"), [("absent", "no C.. compiler"), ("false", "failed")]
)
def test_without_a_compiler_it_says_so_once_and_uses_jax(compiler, message, monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(engine, "_load", engine._load.__wrapped__)
    monkeypatch.setattr(choice, "_failed_dtypes", set())
    with pytest.warns(potfit.PotfitWarning, match=f"forces with jax.*{message}") as caught:
        used = [potfit.Calculator(potential_of("two layers")).engine for _ in range(2)]
    assert used == ["jax", "jax"] and len(caught) == 1
    with pytest.raises(potfit.PotfitError, match=message):
        results(potfit.Calculator(potential_of("two layers"), engine="native"), cluster())


def test_a_damaged_library_is_built_again(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    build = functools.partial(building.library, {"a.cpp": b"int answer = 42;"}, "a.cpp", [])
    content = build().read_bytes()
    build().write_bytes(content[:100])
    assert build().read_bytes() == content


SANITIZED = """
import pickle, sys, numpy as np, potfit
for potential, frames, forces in pickle.load(sys.stdin.buffer):
    calculator = potfit.Calculator(potential, engine="native")
    for atoms, expected in zip(frames, forces):
        limit = 2e-4 * max(abs(expected).max(), 1)
        np.testing.assert_allclose(calculator.get_forces(atoms), expected, rtol=0, atol=limit)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it preloads GCC's sanitizer")
def test_it_is_free_of_warnings_and_undefined_behaviour_with_the_widest_vectors(all_cores):
    def runtime(name):
        return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()

    cases = []
    for potential in map(potential_of, MODELS):
        frames, calculator = (
            structures_for(potential),
            potfit.Calculator(potential, engine="native"),
        )
        cases.append(
            (potential.astype("float32"), frames, list(map(calculator.get_forces, frames)))
        )
    flags = "-O0 -Wall -Wextra -Wshadow -Wpedantic -Werror -Wno-psabi -D_GLIBCXX_ASSERTIONS "
    flags += "-fsanitize=address,undefined -fno-sanitize-recover=all -DPOTFIT_VECTOR_BYTES=64"
    environment = os.environ | {
        "CXX": "g++",
        "POTFIT_CXXFLAGS": flags,
        "LD_PRELOAD": f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        "ASAN_OPTIONS": "detect_leaks=0",
    }
    done = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", SANITIZED],
        input=pickle.dumps(cases),
        env=environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
    )
    assert done.returncode == 0, done.stderr.decode()[-4000:]
