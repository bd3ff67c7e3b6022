import numpy as np
import optax
import pytest
from ase import Atoms, units

import potfit
from potfit import PotfitError, thermo
from potfit.learn import mae_loss
from tests.argon import flat
from tests.thermo import systems
from tests.thermo.systems import LENGTHS, TEMPERATURE, THERMAL, bond_length, spring, spring_shares

pytestmark = pytest.mark.usefixtures("optimized")
RATE = 1e-3
ONE_STEP = {"updates": 1, "optimizer": optax.sgd(RATE), "verbose": False}


def spring_of(potential):
    return thermo.bonded_parameters(potential)["bonds"]["A", "A"]


def exact_gradient(function):
    """Of a function of the length and the stiffness, by the parameters of `spring()`."""

    def value(shift):
        potential = spring().astype("float64")
        moved = potfit.Potential(potential.model, [{"bonds": shift[None]}], dtype="float64")
        return function(*spring_of(moved))

    return np.array([value(shift) - value(-shift) for shift in 1e-5 * np.eye(2)]) / 2e-5


def gradient_taken(result):
    return -result.potential.params[0]["bonds"][0] / RATE


def test_the_gradient_of_the_relative_entropy_is_the_exact_one():
    reference = spring_shares(2.1, 8.0)
    exact = exact_gradient(lambda *own: reference @ np.log(reference / spring_shares(*own)))
    data, settings = systems.exact_dimers(4000, 2.1, 8.0), {"friction": 20, "frames": 16_000}
    result = thermo.relative_entropy(spring(), data, TEMPERATURE, **settings, **ONE_STEP)
    assert np.abs(exact).min() > 0.1
    np.testing.assert_allclose(gradient_taken(result), exact, atol=0.025)


def test_the_gradient_of_difftre_is_the_exact_one_at_two_temperatures():
    def loss(length, stiffness):
        cold, hot = (spring_shares(length, stiffness, n * THERMAL) for n in (1, 2))
        # The energy depends on the parameters in each frame, and the length does not.
        energy = hot @ (stiffness / 2 * (LENGTHS - length) ** 2)
        moment = cold @ (LENGTHS - 2) ** 2
        return abs(moment - 0.01) / 0.02 + ((energy - 0.1) / 0.05) ** 2 + (hot @ LENGTHS - 2.9) ** 2

    cold = thermo.Average(
        lambda own: (bond_length(own) - 2) ** 2, 0.01, tolerance=0.02, loss=mae_loss
    )
    hot = [
        thermo.Average(lambda own: own.energy, 0.1, tolerance=0.05),
        thermo.Average(bond_length, 2.9),
    ]
    states = [
        systems.dimer_state(frames=32_000, targets=[cold]),
        systems.dimer_state(2 * TEMPERATURE, frames=32_000, targets=hot),
    ]
    result = thermo.difftre(spring(), states, **ONE_STEP)
    assert result.history[0]["loss"] == pytest.approx(loss(2.0, 1.0), rel=0.02)
    np.testing.assert_allclose(gradient_taken(result), exact_gradient(loss), atol=0.07)
    assert list(result.averages) == ["average_1", "average_2", "average_3"]


def test_frames_are_reweighted_until_their_effective_share_drops():
    data = systems.exact_dimers(2000, 2.3, 2.0)
    result = thermo.relative_entropy(
        spring(), data, TEMPERATURE, updates=20, frames=3200, friction=20, verbose=False
    )
    assert spring_of(result.potential) == pytest.approx((2.3, 2.0), rel=0.05)
    shares = [row["effective_share"] for row in result.history]
    assert 0.9 <= min(shares) < 0.999 and 8 < result.history[-1]["samplings"] < 16


def test_a_fit_that_ends_far_from_its_optimum_says_so(capsys):
    state = systems.dimer_state(frames=640, targets=[thermo.Average(bond_length, 2.8)])
    for updates in (1, 12):
        thermo.difftre(spring(), state, updates=updates)
        assert ("has not converged" in "".join(capsys.readouterr())) == (updates == 1)


def test_force_matching_settles_what_the_target_leaves_open():
    target = thermo.Average(bond_length, spring_shares(2.2, 2.0) @ LENGTHS, tolerance=0.01)
    settings = {"force_data": systems.exact_dimers(500, 2.2, 2.0), "force_learning_rate": 0.02}
    state = systems.dimer_state(targets=[target])
    result = thermo.difftre(spring(), state, updates=20, verbose=False, **settings)
    assert spring_of(result.potential) == pytest.approx((2.2, 2.0), rel=0.02)
    assert result.history[-2]["force_rmse"] < 0.1 * result.history[0]["force_rmse"]


def test_an_update_that_blows_up_is_rolled_back_and_says_so(capsys):
    state = systems.dimer_state(frames=320, targets=[thermo.Average(bond_length, 3.0)])
    result = thermo.difftre(spring(), state, updates=8, optimizer=optax.sgd(150))
    assert "Update 1 is rolled back" in "".join(capsys.readouterr())
    assert result.history[-1]["rollbacks"] and result.history[-1]["samplings"] > 1
    with pytest.raises(potfit.train.DivergenceError, match="5 rollbacks in a row") as error:
        thermo.difftre(spring(), state, optimizer=optax.sgd(1e5), verbose=False)
    np.testing.assert_array_equal(flat(error.value.result.potential), flat(spring()))


FLUID = {"timestep": 20, "interval": 20, "equilibration": 500, "chains": 4}
HOT = 130.0


@pytest.fixture(scope="module")
def fluid():
    grid = Atoms("Ar", cell=[3.72] * 3, pbc=True) * 4
    state = thermo.State(grid, HOT, frames=3200, **FLUID)
    return thermo.simulate(systems.argon(), state, seed=1, verbose=False)


def assert_is_argon(potential):
    found = np.exp([potential.params[name][0] for name in ("log_epsilon", "log_sigma")])
    assert found == pytest.approx([0.0103, 3.4], rel=0.03)


def test_relative_entropy_recovers_a_lennard_jones_fluid(fluid):
    settings = {"updates": 10, "frames": 800, "verbose": False, **FLUID}
    result = thermo.relative_entropy(systems.argon(0.007, 3.2), fluid, HOT, **settings)
    assert_is_argon(result.potential)


def test_difftre_recovers_a_lennard_jones_fluid(fluid):
    calculator = potfit.Calculator(systems.argon())
    virial = np.mean([calculator.get_stress(atoms)[:3] for atoms in fluid[::4].to_atoms()])
    pressure = (64 * units.kB * HOT / np.linalg.det(fluid.cells[0]) - virial) / units.bar
    targets = [
        thermo.RadialDistribution(*thermo.radial_distribution(fluid, 7.4, width=0.03), width=0.1),
        thermo.AngularDistribution(*thermo.angular_distribution(fluid[::4], 4.5), 4.5),
        thermo.Pressure(pressure),
    ]
    state = thermo.State(fluid, HOT, targets=targets, frames=600, **FLUID)
    result = thermo.difftre(systems.argon(0.007, 3.2), state, updates=10, verbose=False)
    assert_is_argon(result.potential)
    assert result.averages["pressure"].found == pytest.approx(pressure, abs=20)
    assert result.history[-1]["radial_rmse"] < 0.02 < result.history[0]["radial_rmse"]


def test_a_density_is_reached_under_pressure():
    start, target = systems.argon_crystal(2, 5.6), thermo.Density(1.25)
    state = thermo.State(start, 250, 3500, targets=[target], frames=200, **FLUID)
    settings = {"updates": 12, "frozen": "log_epsilon", "verbose": False}
    result = thermo.difftre(systems.argon(cutoff=5.0), state, **settings)
    densities = 32 * 39.948 * 1.66054 / np.linalg.det(result.trajectories[0].cells)
    assert densities.mean() == pytest.approx(1.25, rel=0.015) and result.history[0]["loss"] > 100
    assert result.potential.params["log_epsilon"] == pytest.approx(np.log(0.0103))


def test_a_target_on_an_uneven_grid_is_interpolated():
    grid = np.geomspace(2, 8, 90)
    target = thermo.RadialDistribution(grid, 1 + np.sin(grid) / 2)
    np.testing.assert_allclose(target._wanted(), 1 + np.sin(target._grid()) / 2, atol=2e-3)


def test_wrong_targets_and_settings_are_explained():
    def difftre(*targets, start=None, **settings):
        state = thermo.State(start or systems.argon_crystal(), 100, targets=targets)
        return thermo.difftre(systems.argon(), state, **settings)

    with pytest.raises(PotfitError, match=r"reaches 9 Å, beyond half the box, 8\.55 Å"):
        difftre(thermo.RadialDistribution([0, 9], [0, 1]))
    with pytest.raises(PotfitError, match="seem to be in nm"):
        thermo.RadialDistribution([0, 0.9], [0, 1])
    with pytest.raises(PotfitError, match="Give degrees"):
        thermo.AngularDistribution([0, np.pi], [1, 1], 3)
    with pytest.raises(PotfitError, match="Point 1 of the distribution"):
        thermo.RadialDistribution([0, 4, 8], [0, np.nan, 1])
    with pytest.raises(PotfitError, match="Give 2 names from Ar"):
        difftre(thermo.RadialDistribution([0, 8], [0, 1], pair=("O", "O")))
    with pytest.raises(PotfitError, match="Give it a pressure"):
        difftre(thermo.Density(1))
    with pytest.raises(PotfitError, match="periodic along all axes"):
        difftre(thermo.Pressure(1), start=Atoms("Ar2", [[0, 0, 0], [4, 0, 0]]))
    with pytest.raises(PotfitError, match="updates"):
        difftre(thermo.Pressure(1), update=3)
