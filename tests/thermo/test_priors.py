import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.neighborlist import neighbor_list

import potfit
from potfit import PotfitError, thermo
from potfit.export.lammps.running import run_lammps
from potfit.models import Equivariant, LennardJones
from tests.export.potentials import need_lammps
from tests.thermo import systems
from tests.thermo.systems import CHAIN, CHAIN_TERMS, TEMPERATURE, THERMAL, chain_priors, chains

ATTRACTION = LennardJones(CHAIN.elements, 5.5, epsilon=0.01, sigma=2.4)


def attached(potential, atoms):
    atoms.calc = potfit.Calculator(potential, dtype="float64")
    return atoms


def energy_by_hand(atoms, wall, exclusions):
    energy, factors = 0.0, CHAIN_TERMS["dihedrals"]["Head-B-B-C"]
    for first in range(0, len(atoms), 4):
        for bead, (length, stiffness) in enumerate(CHAIN_TERMS["bonds"].values(), first):
            energy += stiffness / 2 * (atoms.get_distance(bead, bead + 1, True) - length) ** 2
        for bead, (angle, stiffness) in enumerate(CHAIN_TERMS["angles"].values(), first):
            found = atoms.get_angle(bead, bead + 1, bead + 2, True)
            energy += stiffness / 2 * np.radians(found - angle) ** 2
        turn = np.radians(atoms.get_dihedral(*range(first, first + 4), True))
        energy += np.dot(factors, [np.cos(turn), np.sin(turn), np.cos(2 * turn), np.sin(2 * turn)])
    one, other, distances = neighbor_list("ijd", atoms, wall)
    kept = (one // 4 != other // 4) | (abs(one - other) > exclusions)
    return energy + THERMAL / 2 * (((wall / distances[kept]) ** 4 - 1) ** 3).sum()


@pytest.mark.parametrize("exclusions", [1, 2, 3])
def test_the_energy_is_the_sum_of_the_terms_less_the_excluded_pairs(exclusions):
    priors = chain_priors(3.9, dataclasses.replace(CHAIN, exclusions=exclusions))
    atoms = attached(priors, chains(1))
    assert atoms.get_potential_energy() == pytest.approx(energy_by_hand(atoms, 3.9, exclusions))


def test_forces_and_stress_are_the_slopes_of_the_energy():
    atoms = attached(thermo.add_model(chain_priors(), ATTRACTION), chains(2, (2, 1, 1)))
    np.testing.assert_allclose(atoms.get_forces(), calculate_numerical_forces(atoms), atol=1e-6)
    np.testing.assert_allclose(atoms.get_stress(), calculate_numerical_stress(atoms), atol=1e-7)


def test_boltzmann_inversion_allows_for_the_volume_of_a_soft_bond():
    priors = thermo.make_priors(systems.DIMER, systems.exact_dimers(2000, 2, 0.4), TEMPERATURE)
    assert thermo.bonded_parameters(priors)["bonds"]["A", "A"] == pytest.approx((2, 0.4), rel=3e-3)


@pytest.fixture(scope="module")
def sampled():
    """Frames of lone chains, under the bonded terms alone."""
    atoms = chains(0, (2, 1, 1))[:4]
    atoms.positions = atoms.get_distances(1, range(4), mic=True, vector=True)
    state = thermo.State(CHAIN.atoms(atoms.positions), TEMPERATURE, friction=10, frames=6400)
    return thermo.simulate(chain_priors(False), state, verbose=False)


def test_boltzmann_inversion_gives_back_the_terms_that_were_sampled(sampled):
    priors = thermo.make_priors(CHAIN, sampled, TEMPERATURE, dihedral_order=2, repulsion=False)
    found, wanted = map(thermo.bonded_parameters, (priors, chain_priors(False)))
    for kind in ("bonds", "angles"):
        for names, (middle, stiffness) in wanted[kind].items():
            assert found[kind][names][0] == pytest.approx(middle, rel=0.005)
            assert found[kind][names][1] == pytest.approx(stiffness, rel=0.07)
    np.testing.assert_allclose(
        *(list(own["dihedrals"].values()) for own in (found, wanted)), 0, 3e-3
    )


@pytest.fixture(scope="module")
def labelled():
    """Frames with the forces of the priors and an attraction."""
    calculator, frames = potfit.Calculator(thermo.add_model(chain_priors(), ATTRACTION)), []
    for seed in range(30):
        atoms = chains(seed, (2, 2, 2))
        frames.append((atoms.positions, calculator.get_forces(atoms)))
    return CHAIN.frames(*map(np.array, zip(*frames, strict=True)), atoms.cell.array)


@pytest.mark.parametrize("model", ["pair", dataclasses.replace(ATTRACTION, sigma=2.2)])
def test_force_matching_learns_what_the_priors_leave(model, labelled, tmp_path):
    settings = {"cutoff": 5.5} if model == "pair" else {"epochs": 60, "learning_rate": 0.03}
    chain_priors().save(tmp_path / "priors.h5")
    settings |= {"priors": tmp_path / "priors.h5", "out": tmp_path / "run", "verbose": False}
    result = potfit.fit(labelled[:20], labelled[20:25], model=model, **settings)
    potential = potfit.load(tmp_path / "run")
    assert thermo.bonded_parameters(potential) == thermo.bonded_parameters(chain_priors())
    before, after = (potfit.evaluate(own, labelled[25:]) for own in (chain_priors(), potential))
    assert after["forces"].rmse < 0.05 * before["forces"].rmse
    whole = potfit.evaluate(potential, labelled[20:25])["forces"].rmse
    assert result.errors["valid"]["forces"].rmse == pytest.approx(whole, abs=2e-6)
    assert "Head" in (tmp_path / "run" / "report.html").read_text()


def test_beads_are_shown_by_name_and_not_as_the_elements_that_stand_in(labelled, tmp_path):
    frames = labelled[:3]
    errors = potfit.evaluate(chain_priors(), frames)
    for row in errors.worst_atoms(10):
        assert row["element"] == CHAIN.names[row["atom"] % 4]
    formula = errors.worst_frames(1)[0]["formula"]
    assert sorted(formula.split(", ")) == ["16 B", "8 C", "8 Head"]
    assert potfit.inspect(frames).statistics.elements == {"Head": 24, "B": 48, "C": 24}
    errors.write_report(tmp_path / "report.html", seconds=1)
    page = (tmp_path / "report.html").read_text()
    assert "Head 24" in page
    assert "potfit inspect" not in page


def test_frames_that_do_not_match_the_topology_are_refused(labelled):
    priors = chain_priors()
    with pytest.raises(PotfitError, match="bead 0 is C, but the topology has Head there"):
        attached(priors, chains()[::-1]).get_forces()
    with pytest.raises(PotfitError, match="not whole copies"):
        attached(priors, chains()[:-1]).get_forces()
    other = thermo.Topology("Tail B B C", CHAIN.masses, CHAIN.bonds)
    with pytest.raises(PotfitError, match="is Tail"):
        thermo.simulate(priors, thermo.State(other.atoms(chains().positions), TEMPERATURE))
    torn = chains()
    torn.positions[5] += torn.cell.sum(axis=0) / 2
    with pytest.raises(PotfitError, match="bonded beads 4 and 5"):
        thermo.make_priors(CHAIN, torn, TEMPERATURE, **CHAIN_TERMS)
    with pytest.raises(PotfitError, match="not finite"):
        attached(priors, torn).get_forces()
    with pytest.raises(PotfitError, match="an angle in degrees"):
        thermo.make_priors(CHAIN, labelled, TEMPERATURE, angles={"B-B-C": (2.1, 3)})


@pytest.mark.parametrize("kind", ["bonded", "pairs", "network"])
def test_lammps_has_the_same_forces(kind, tmp_path):
    potential = chain_priors(kind != "bonded" and 3.4)
    if kind != "bonded":
        network = Equivariant(CHAIN.elements, 3.5, channels=4, layers=1)
        potential = thermo.add_model(potential, ATTRACTION if kind == "pairs" else network)
    random = np.random.default_rng(0)
    moved = jax.tree.map(lambda own: own + 0.2 * random.normal(size=own.shape), potential.params)
    potential = dataclasses.replace(potential, params=moved)
    folder = potfit.export.to_lammps(potential, tmp_path)
    for ranks in (1, 2):
        potfit.export.verify(potential, folder, ranks=ranks, lmp=need_lammps())
    output = run_lammps(folder, "include example.in\n", 2, need_lammps())
    assert "for 100 steps" in output and "image flags" not in output

    script = (folder / "potential.in").read_text()
    (folder / "potential.in").write_text(script + "angle_coeff 1 1.0 100\n")
    with pytest.raises(PotfitError):
        potfit.export.verify(potential, folder, lmp=need_lammps())


def test_a_stored_potential_of_beads_gives_the_forces_that_it_gave():
    stored = Path(__file__).parents[1] / "stored"
    potential = potfit.load(stored / "beads_1.h5")
    expected = json.loads((stored / "beads_1.json").read_text())
    atoms = attached(potential, potential.topology.atoms(expected["positions"], expected["cell"]))
    assert potential.topology == CHAIN
    assert atoms.get_potential_energy() == pytest.approx(expected["energy"], rel=1e-9)
    np.testing.assert_allclose(atoms.get_forces(), expected["forces"], atol=1e-9)
