import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms, units
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit import PotfitError, thermo
from potfit.models import LennardJones
from potfit.thermo.observables.weights import weigh
from potfit.thermo.sampling import sampler
from tests.thermo import systems
from tests.thermo.systems import LENGTHS, TEMPERATURE, THERMAL, spring, spring_shares

pytestmark = pytest.mark.usefixtures("all_cores")


def lengths_of(frames):
    return thermo.internal_coordinates(systems.DIMER, frames)["bonds"][:, 0]


@pytest.fixture(scope="module")
def dimers():
    return thermo.simulate(spring(), systems.dimer_state(frames=16_000), verbose=False)


def test_chains_sample_the_exact_distribution_of_a_spring(dimers):
    lengths = lengths_of(dimers)
    found = np.searchsorted(np.sort(lengths), LENGTHS) / len(lengths)
    assert np.abs(found - spring_shares().cumsum()).max() < 0.015
    np.testing.assert_allclose(dimers.energies, (lengths - 2) ** 2 / 2, atol=1e-5)
    assert len(set(dimers.frame_fields["chain"])) == len(set(lengths[::500])) == 32


def test_reweighted_averages_and_the_effective_size_are_those_of_another_spring(dimers):
    weights, size = thermo.reweight(spring(2.08, 1.3), dimers, TEMPERATURE)
    old, new, lengths = spring_shares(), spring_shares(2.08, 1.3), lengths_of(dimers)
    mean = new @ LENGTHS
    assert weights @ lengths == pytest.approx(mean, abs=0.004)
    assert weights @ (lengths - mean) ** 2 == pytest.approx(new @ (LENGTHS - mean) ** 2, rel=0.04)
    assert size / len(dimers) == pytest.approx(np.exp(-new @ np.log(new / old)), rel=0.02)


@given(st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=30), st.floats(-1e4, 1e4))
def test_weights_hold_for_any_energies_and_ignore_a_shift(changes, shift):
    weights, size = weigh(np.array(changes), THERMAL)
    assert weights.sum() == pytest.approx(1) and 1 - 1e-9 <= size <= len(changes) + 1e-9
    np.testing.assert_allclose(weigh(np.array(changes) + shift, THERMAL)[0], weights, atol=1e-8)


def test_an_ideal_gas_under_pressure_has_the_exact_volumes():
    gas = Atoms("Ar4", 8 * np.eye(4, 3), cell=[30, 30, 30], pbc=True)
    state = thermo.State(gas, TEMPERATURE, 10.0, frames=6400, interval=200, timestep=0.5)
    frames = thermo.simulate(systems.argon(1e-6, 0.01, 1.0), state, verbose=False)
    volumes = np.linalg.det(frames.cells) * 10 * units.bar / THERMAL
    assert volumes.mean() == pytest.approx(5, rel=0.03)
    assert volumes.var() == pytest.approx(5, rel=0.1)


def test_a_gas_is_squeezed_to_its_pressure_while_its_lists_grow(monkeypatch):
    widths, find = set(), sampler.find_neighbors

    def watched(*arguments):
        found = find(*arguments)
        widths.add(found.indices.shape[-1])
        return found

    monkeypatch.setattr(sampler, "find_neighbors", watched)
    potential, start = systems.argon(), systems.argon_crystal(3, 9.0)
    state = thermo.State(start, 200, 3000, timestep=10, frames=160, interval=25)
    frames = thermo.simulate(potential, state, verbose=False)
    assert max(widths) >= 2 * min(widths)
    calculator, pressures = potfit.Calculator(potential), []
    for atoms, energy in zip(frames.to_atoms(), frames.energies, strict=True):
        assert calculator.get_potential_energy(atoms) == pytest.approx(energy, abs=1e-4)
        ideal = len(atoms) * units.kB * 200 / atoms.get_volume()
        pressures.append((ideal - calculator.get_stress(atoms)[:3].mean()) / units.bar)
    assert np.mean(pressures) == pytest.approx(3000, rel=0.03)


@dataclasses.dataclass(frozen=True)
class Pitted(LennardJones):
    """A well, whose forces are NaN beyond a distance."""

    edge: float = 0.0

    def pair_energies(self, params, own, other, distances):
        return (distances - 2) ** 2 / 2 + 1e-9 * jnp.sqrt(self.edge - distances)


def pitted(edge):
    return dataclasses.replace(systems.argon(), model=Pitted((18,), 7.0, edge=edge))


def test_a_chain_is_rolled_back_only_before_its_first_frame(capsys):
    def state(**settings):
        return thermo.State(Atoms("Ar2", [[0, 0, 0], [2, 0, 0]]), TEMPERATURE, **settings)

    early = state(friction=20, equilibration=3000, frames=32, interval=1)
    frames = thermo.simulate(pitted(2.56), early)
    rollbacks = frames.frame_fields["rollbacks"][0]
    assert rollbacks and "".join(capsys.readouterr()).count("was rolled back") == rollbacks
    assert np.isfinite(frames.energies).all()
    late = state(friction=20, equilibration=0, frames=3200)
    with pytest.raises(PotfitError, match=r"blew up in step [\d,]+\. Shorten"):
        thermo.simulate(pitted(2.56), late, verbose=False)
    with pytest.raises(PotfitError, match=r"blew up in step .* after 5 rollbacks\. Shorten"):
        thermo.simulate(pitted(2.1), early, verbose=False)


def test_distributions_are_those_of_ases_neighbor_list():
    atoms = systems.chains(3)
    heads, middles = atoms.arrays["bead"] == "Head", atoms.arrays["bead"] == "B"
    one, other, distances = neighbor_list("ijd", atoms, 4.5)
    counts, edges = np.histogram(distances[heads[one] & middles[other]], 9, (0, 4.5))
    ideal = heads.sum() * middles.sum() / atoms.get_volume() * 4 * np.pi / 3 * np.diff(edges**3)
    found = thermo.radial_distribution(atoms, 4.5, pair=("Head", "B"), width=0.5)[1]
    np.testing.assert_allclose(found, counts / ideal)

    near = [other[(one == atom) & (distances < 3)] for atom in range(len(atoms))]
    triplets = [(a, apex, b) for apex, own in enumerate(near) for a in own for b in own if a != b]
    angles = np.radians(atoms.get_angles(triplets, mic=True))
    expected = np.histogram(angles, 18, (0, np.pi), density=True)[0]
    np.testing.assert_allclose(thermo.angular_distribution(atoms, 3, width=10)[1], expected)
