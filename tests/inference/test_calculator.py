import copy
import dataclasses
import multiprocessing
import pickle
import warnings

import ase.io
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.lj import LennardJones as AseLennardJones
from ase.filters import FrechetCellFilter
from ase.md.langevin import Langevin
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS

import potfit
from potfit.inference.calculator import UncertaintyWarning
from potfit.models import LennardJones
from potfit.uncertainty import uncertainty_limit
from tests.export.potentials import need_module
from tests.structures import skewed_crystal, untrained
from tests.toy_models import Bumps, labelled, shaken

ARGON = LennardJones((18,), 8.0, epsilon=0.0104, sigma=3.4)


@dataclasses.dataclass(frozen=True)
class Traced(LennardJones):
    """Notes each time that jax traces it, which is once for each compilation."""

    traces: list = dataclasses.field(default_factory=list, compare=False)

    def __call__(self, params, graph):
        self.traces.append(graph.neighbors.shape)
        return super().__call__(params, graph)


@pytest.fixture(scope="module")
def potential():
    return untrained(ARGON, "float32")


def test_melting_a_crystal_compiles_at_most_twice():
    model = Traced(**dataclasses.asdict(ARGON))
    atoms = bulk("Ar", "fcc", a=5.3, cubic=True) * 2
    atoms.calc = potfit.Calculator(untrained(model, "float32"))
    start = atoms.get_positions()
    random = np.random.default_rng(0)
    Langevin(atoms, 10 * units.fs, temperature_K=500, friction=0.02, fixcm=False, rng=random).run(
        400
    )
    assert np.abs(atoms.positions - start).max() > 3
    assert 1 <= len(model.traces) <= 2


def test_compression_outgrows_the_table_without_losing_a_pair(potential):
    calculator = potfit.Calculator(potential)
    for length in (7.0, 5.3, 4.0, 3.4, 7.0):
        atoms = bulk("Ar", "fcc", a=length, cubic=True) * 2
        distances = atoms.repeat(3).get_distances(0, range(1, 27 * 32), mic=True)
        distances = distances[distances < 8.0]
        depth = np.clip((64 - distances**2) / (64 - (0.66 * 8) ** 2), 0, 1)
        pairs = 4 * 0.0104 * ((3.4 / distances) ** 12 - (3.4 / distances) ** 6)
        expected = 16 * (pairs * depth**2 * (3 - 2 * depth)).sum()
        assert calculator.get_potential_energy(atoms) == pytest.approx(expected, rel=1e-5)


def test_a_relaxation_finds_the_cubic_crystal_with_one_compilation():
    model = Traced(**dataclasses.asdict(ARGON))
    atoms = bulk("Ar", "fcc", a=5.3, cubic=True)
    atoms.set_cell(atoms.cell @ [[1.02, 0.02, 0], [0, 0.99, 0], [0, 0, 1]], scale_atoms=True)
    atoms.rattle(0.05, seed=0)
    atoms.calc = potfit.Calculator(untrained(model))
    assert BFGS(FrechetCellFilter(atoms), logfile=None).run(fmax=1e-5, steps=200)
    np.testing.assert_allclose(atoms.cell.angles(), 90, atol=0.02)
    assert np.ptp(atoms.cell.lengths()) < 2e-3
    assert len(model.traces) == 1


def test_a_millielectronvolt_survives_beside_all_electron_energies():
    atoms = Atoms("Ar2", [[0, 0, 0], [3.8, 0, 0]])
    plain = potfit.Calculator(untrained(ARGON, "float32")).get_potential_energy(atoms)
    deep = potfit.Calculator(untrained(ARGON, "float32", {18: -517560.0005}))
    assert deep.get_potential_energy(atoms) + 1035120.001 == pytest.approx(plain, abs=1e-9)


def test_it_takes_a_path_and_can_be_copied(potential, tmp_path):
    potential.save(tmp_path / "argon.h5")
    atoms = bulk("Ar", "fcc", a=5.3)
    atoms.calc = potfit.Calculator(str(tmp_path / "argon.h5"))
    energy = atoms.get_potential_energy(force_consistent=True)
    twin = copy.deepcopy(atoms)
    twin.calc.reset()
    assert (
        twin.get_potential_energy()
        == energy
        == potfit.Calculator(potential).get_potential_energy(atoms)
    )


@pytest.mark.parametrize(
    ("atoms", "message"),
    [
        (Atoms("ArKr", [[0, 0, 0], [4, 0, 0]]), "Atom 1 is Kr, but the potential knows only Ar"),
        (
            Atoms("Ar3", [[2, 4, 0], [0, 0, 0], [9, 0, 0]], cell=[9] * 3, pbc=True),
            "1 and 2 coincide",
        ),
        (Atoms("Ar2", [[0, 0, 0], [np.nan, 0, 0]]), "not finite"),
        (Atoms("Ar", pbc=True), "periodic vectors"),
        (Atoms(), "no atoms"),
    ],
)
def test_a_bad_structure_is_refused_and_leaves_no_stale_result(potential, atoms, message):
    calculator = potfit.Calculator(potential)
    calculator.get_forces(Atoms("Ar2", [[0, 0, 0], [4, 0, 0]]))
    for _ in range(2):
        with pytest.raises(potfit.PotfitError, match=message):
            calculator.get_forces(atoms)


def test_a_molecule_has_no_stress(potential):
    with pytest.raises(PropertyNotImplementedError, match="volume"):
        potfit.Calculator(potential).get_stress(Atoms("Ar2", [[0, 0, 0], [4, 0, 0]]))


@pytest.fixture(scope="module")
def calibrated():
    plain = untrained(Bumps(), "float32")
    sets = (
        labelled(plain, shaken(n, 0.06, seed), lambda _: 0.03) for seed, n in enumerate((60, 40))
    )
    return potfit.calibrate(plain, *sets)


@pytest.mark.filterwarnings("ignore:The force on atom")
def test_uncertainty_changes_no_other_result_and_ase_can_still_write_them(calibrated, tmp_path):
    atoms = skewed_crystal()
    plain = potfit.Calculator(dataclasses.replace(calibrated, attachments={}))
    plain.get_stress(atoms)
    atoms.calc = potfit.Calculator(calibrated)
    atoms.get_stress()
    assert atoms.calc.results.keys() - plain.results.keys() == {"force_uncertainty"}
    assert atoms.calc.results["force_uncertainty"].shape == (4,)
    for name, value in plain.results.items():
        np.testing.assert_allclose(atoms.calc.results[name], value, atol=1e-6)
    for name in ("frame.xyz", "frame.traj"):
        ase.io.write(tmp_path / name, atoms)
        forces = ase.io.read(tmp_path / name).get_forces()
        np.testing.assert_allclose(forces, plain.results["forces"], atol=1e-6)


def test_a_run_stops_at_the_first_frame_above_the_threshold_and_keeps_it(calibrated):
    atoms = shaken(1, 0.0, 0)[0]
    atoms.info["name"] = "kept"
    atoms.calc = potfit.Calculator(calibrated, max_uncertainty=0.1)
    passed = []
    with pytest.raises(potfit.UncertaintyError, match=r"above max_uncertainty = 0\.1") as caught:
        for _ in VelocityVerlet(atoms, units.fs).irun(500):
            passed.append(atoms.calc.results["force_uncertainty"].max())
    kept = pickle.loads(pickle.dumps(caught.value)).atoms
    assert len(passed) > 3 and max(passed) <= 0.1 < kept.arrays["force_uncertainty"].max()
    np.testing.assert_array_equal(kept.positions, atoms.positions)
    assert kept.info == {"name": "kept"} and kept.calc is None
    with pytest.raises(potfit.UncertaintyError):
        atoms.get_forces()
    atoms.calc.max_uncertainty = None
    assert np.isfinite(atoms.get_forces()).all()


def test_a_threshold_is_never_silently_without_effect(potential, calibrated):
    with pytest.raises(potfit.PotfitError, match="has no uncertainty"):
        potfit.Calculator(potential, max_uncertainty=0.1)
    with pytest.raises(PropertyNotImplementedError, match="has no uncertainty"):
        potfit.Calculator(potential).get_property("force_uncertainty", Atoms("Ar"))
    for limit in (0, np.nan):
        with pytest.raises(potfit.PotfitError, match="positive"):
            potfit.Calculator(calibrated, max_uncertainty=limit)


def test_by_default_it_warns_above_the_stored_limit_but_not_at_every_step(calibrated):
    calm, far = shaken(1, 0.03, 5)[0], skewed_crystal()
    calculator = potfit.Calculator(calibrated)
    with warnings.catch_warnings(action="error", category=UncertaintyWarning):
        calculator.get_forces(calm)
        potfit.Calculator(calibrated, max_uncertainty=np.inf).get_forces(far)
    with pytest.warns(UncertaintyWarning, match="unlike the training frames") as caught:
        for seed in range(5):
            far.rattle(0.001, seed=seed)
            uncertainty = calculator.get_property("force_uncertainty", far)
            assert uncertainty.max() > uncertainty_limit(calibrated)
    assert len(caught) == 1


def test_settings_take_effect_or_are_refused(calibrated):
    atoms = shaken(1, 0.06, 5)[0]
    calculator = potfit.Calculator(calibrated)
    single = calculator.get_forces(atoms)
    assert calculator.set(dtype="Float64", max_uncertainty=None).keys() == {"dtype"}
    double = potfit.Calculator(calibrated, dtype="float64").get_forces(atoms)
    assert np.array_equal(calculator.get_forces(atoms), double) and (single != double).any()
    calculator.set(max_uncertainty=1e-6)
    with pytest.raises(potfit.UncertaintyError):
        calculator.get_forces(atoms)
    for settings in ({"max_uncertainity": 1}, {"dtype": "float16"}, {"max_uncertainty": -1}):
        with pytest.raises(potfit.PotfitError, match=r"not a known setting|must be"):
            calculator.set(**settings)


def test_each_atoms_stress_is_that_of_ases_own_lennard_jones(potential):
    atoms = bulk("Ar", "fcc", a=5.3, cubic=True)
    atoms.rattle(0.1, seed=0)
    atoms.calc = AseLennardJones(epsilon=0.0104, sigma=3.4, rc=8.0, smooth=True)
    expected = atoms.get_stresses()
    atoms.calc = potfit.Calculator(potential)
    np.testing.assert_allclose(atoms.get_stress(), expected.sum(axis=0), atol=1e-8)
    np.testing.assert_allclose(atoms.get_stresses(), expected, atol=1e-8)


def test_i_pis_own_driver_runs_a_calibrated_potential(calibrated, tmp_path):
    need_module("ipi")
    atoms = shaken(1, 0.06, 5)[0]
    atoms.center(vacuum=5)
    ase.io.write(tmp_path / "start.xyz", atoms)
    driver = need_module("ipi.pes._ase").ASEDriver(str(tmp_path / "start.xyz"))
    atoms.calc = driver.ase_calculator = potfit.Calculator(calibrated)
    forces = driver(atoms.cell.array.T / units.Bohr, atoms.positions / units.Bohr)[1]
    np.testing.assert_allclose(forces * units.Ha / units.Bohr, atoms.get_forces(), atol=1e-4)
    assert atoms.get_properties(["stresses"])["stresses"].shape == (len(atoms), 6)


def test_a_copy_keeps_its_precision():
    atoms, calculator = bulk("Ar", "fcc", a=5.3), potfit.Calculator(untrained(ARGON, "float64"))
    energy = calculator.get_potential_energy(atoms)
    for twin in (pickle.loads(pickle.dumps(calculator)), copy.deepcopy(calculator)):
        twin.reset()
        assert twin.get_potential_energy(atoms) == energy


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_pool_fails_at_once_with_the_remedy(potential):
    atoms = bulk("Ar", "fcc", a=5.3)
    atoms.calc = potfit.Calculator(potential)
    atoms.get_forces()
    atoms.rattle(seed=0)
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(potfit.PotfitError, match="spawn"),
    ):
        pool.apply_async(Atoms.get_forces, [atoms]).get(timeout=60)
