import dataclasses
import itertools
import json
import re

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk, fcc111, molecule
from ase.calculators.lj import LennardJones as AseLennardJones
from scipy.optimize import minimize_scalar

import potfit
from potfit.dynamics import probe
from potfit.dynamics.molecules import BondWatch, molecules
from potfit.models import LennardJones
from potfit.properties.lattices import ideal_crystal, is_bulk
from potfit.properties.scans import dimer_curves, equation_of_state
from potfit.stability.starts import kinds_of_frames, starting_frames
from tests.structures import untrained
from tests.toy_models import Flawed

EPSILON, SIGMA, CUTOFF = 0.05, 3.3, 6.0
QUICK = {"steps": 60, "frames": 1, "temperature": 100}


def reference():
    return AseLennardJones(epsilon=EPSILON, sigma=SIGMA, rc=CUTOFF, smooth=True)


@pytest.fixture(scope="module")
def sound():
    return untrained(Flawed((18,), CUTOFF, epsilon=EPSILON, sigma=SIGMA), references={18: -7.0})


def with_flaws(potential, **flaws):
    flawed = dataclasses.replace(potential, params=potential.params | flaws)
    vars(flawed)["compiled"] = potential.compiled
    return flawed


@pytest.fixture(scope="module")
def crystal():
    """Turned, strained and rattled, as in a training set."""
    atoms = bulk("Ar", a=5.3) * (2, 2, 2)
    atoms.set_cell(atoms.cell @ np.diag([1.01, 1, 0.99]), scale_atoms=True)
    atoms.rotate(25, (1, 2, 3), rotate_cell=True)
    atoms.rattle(0.04, seed=0)
    return atoms


@pytest.fixture(scope="module")
def result(sound, crystal):
    return potfit.check(sound, crystal, **QUICK)


def kinds(result, level):
    return {finding.kind for finding in result.findings if finding.level == level}


def test_dimers_and_the_equation_of_state_are_those_of_ase(sound, crystal):
    (curve,) = dimer_curves(sound)
    assert curve.label == "Ar-Ar" and curve.distances[-1] > CUTOFF
    for index in range(0, len(curve.distances), 7):
        dimer = Atoms("Ar2", [[0, 0, 0], [0, 0, curve.distances[index]]], calculator=reference())
        assert curve.energies[index] == pytest.approx(dimer.get_potential_energy())
        assert curve.forces[index] == pytest.approx(dimer.get_forces()[1, 2])
    state = equation_of_state(sound, crystal)
    for index in (0, 16, -1):
        atoms = crystal.copy()
        scale = (8 * state.volumes[index] / atoms.get_volume()) ** (1 / 3)
        atoms.set_cell(scale * atoms.cell, scale_atoms=True)
        atoms.calc = reference()
        assert state.energies[index] == pytest.approx(atoms.get_potential_energy() / 8 - 7)
        assert state.pressures[index] == pytest.approx(-atoms.get_stress()[:3].mean() / units.GPa)
    with pytest.raises(potfit.PotfitError, match="periodic"):
        equation_of_state(sound, Atoms("Ar"))


def test_a_sound_potential_is_stable(result):
    assert result.verdict == "stable" and not result.findings
    assert [(run.kind, run.times[-1]) for run in result.runs] == [("NVE", 120), ("heated", 120)]
    assert all(np.abs(run.energies).max() < 1e-5 for run in result.runs)
    assert "Verdict: stable" in str(result) and "2 runs" in result.reasons[1]
    plain = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    assert plain["dimers"][0]["energies"] == result.dimers[0].energies.tolist()


def test_lattice_and_elastic_constants_match_curvatures_of_the_energy_in_ase(result):
    def energy(length, strain=0.0):
        atoms = bulk("Ar", a=length, cubic=True)
        atoms.set_cell(atoms.cell @ (np.eye(3) + strain), scale_atoms=True)
        return reference().get_potential_energy(atoms)

    def curvature(strain):
        step = 1e-3 * np.array(strain)
        bend = energy(length, step) + energy(length, -step) - 2 * energy(length)
        return bend / 1e-6 / length**3 / units.GPa

    length = minimize_scalar(energy, bounds=(5, 5.5), options={"xatol": 1e-7}).x
    c11 = curvature(np.diag([1, 0, 0]))
    c12 = curvature(np.diag([1, 1, 0])) / 2 - c11
    c44 = curvature([[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]])
    expected = np.diag([c11 - c12] * 3 + [c44] * 3)
    expected[:3, :3] += c12
    (found,) = result.crystals
    assert found.space_group == "Fm-3m"
    np.testing.assert_allclose(found.lengths, length, atol=1e-3)
    np.testing.assert_allclose(found.elastic_constants, expected, atol=0.01 * c11)


def test_a_planted_hole_is_found_behind_a_wall_that_dynamics_does_not_climb(sound, crystal):
    found = potfit.check(with_flaws(sound, well=200.0, place=2.0, width=0.2), crystal, **QUICK)
    assert found.verdict == "unstable" and kinds(found, "fault") == {"hole"}
    assert "Ar-Ar dimer has a hole at 2.0" in found.reasons[0]
    assert all(run.ending is None for run in found.runs)


def test_a_shallow_hole_is_found_by_pushing_atoms_together(sound, crystal):
    found = potfit.check(with_flaws(sound, well=4.0, place=2.7, width=0.12), crystal, **QUICK)
    assert found.verdict == "unstable"
    assert re.search(r"pushed together.*hole at 2\.[67]", "\n".join(found.reasons))


def test_dynamics_that_falls_into_a_hole_is_stopped(sound, crystal):
    found = potfit.check(with_flaws(sound, well=300.0, place=2.0, width=0.7), crystal, **QUICK)
    assert {"hole", "collapse"} <= kinds(found, "fault")
    assert all(run.ending == "collapse" for run in found.runs)
    json.dumps(found.to_dict(), allow_nan=False)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"step": 0.002, "place": 4.567}, "energy of the Ar-Ar dimer jumps by 0.002 eV at 4.567"),
        ({"kink": 0.02, "place": 4.123}, "force of the Ar-Ar dimer jumps by 0.02 eV/Å at 4.123"),
        ({"step": 0.002, "place": CUTOFF}, "jumps by 0.002 eV at 6.000"),
    ],
)
def test_a_kink_is_located_and_measured(sound, crystal, flaw, words):
    found = potfit.check(with_flaws(sound, **flaw), crystal, **QUICK)
    assert found.verdict != "stable" and any(words in reason for reason in found.reasons)


def test_a_narrow_but_smooth_bump_is_no_kink(sound, crystal):
    found = potfit.check(with_flaws(sound, well=0.002, place=4.5, width=0.03), crystal, **QUICK)
    assert found.verdict == "stable"


def test_energy_that_is_not_kept_shows_as_drift(sound):
    # The atoms fly apart, and lose the step's energy at a place where no force acts.
    cluster = Atoms("Ar2", [[0, 0, 0], [3.0, 0, 0]])
    found = potfit.check(with_flaws(sound, step=0.1, place=3.9), cluster, **QUICK)
    assert "drift" in kinds(found, "fault") and found.runs[0].drift < 0


def test_distances_that_training_lacks_are_reported(sound, crystal):
    loose = potfit.calibrate(sound, bulk("Ar", a=7.0), None, 0)
    found = potfit.check(loose, crystal, **QUICK)
    assert found.training_distances == pytest.approx({"Ar-Ar": 7 / np.sqrt(2)})
    assert found.verdict == "doubtful" and kinds(found, "doubt") == {"unseen"}


def test_a_molecule_that_falls_apart_is_a_fault():
    weak = untrained(LennardJones((7,), 4.0, epsilon=0.005, sigma=1.1))
    found = potfit.check(weak, molecule("N2"), steps=400, frames=1, temperature=1000)
    assert kinds(found, "fault") == {"broken"} and kinds(found, "doubt") == {"broken"}
    assert "(N) left its molecule" in found.reasons[0]


def test_time_limits_the_work_and_what_was_left_out_is_said(sound, crystal, monkeypatch):
    nothing = potfit.check(sound, crystal, seconds=0)
    assert nothing.verdict == "unchecked" and "lack of time" in nothing.reasons[0]
    # Each look at this clock takes 5 ms.
    ticks = itertools.count()
    monkeypatch.setattr(probe, "monotonic", lambda: 0.005 * next(ticks))
    short = potfit.check(sound, [crystal, crystal], seconds=3, temperature=100)
    assert 2.9 < 0.005 * next(ticks) < 3.1
    assert short.verdict == "stable" and len(short.runs) == 2
    assert "Part of 2 runs" in str(short) and "1 more frame" in str(short)


def test_molecules_are_found_across_the_boundary_and_a_proton_may_move():
    water = molecule("H2O")
    pair = water + water
    pair.positions[3:] += (2.8, 0, 0)
    pair.set_cell([8, 8, 8])
    pair.pbc = True
    pair.wrap()
    assert molecules(pair).tolist() == [0, 0, 0, 1, 1, 1]
    watch = BondWatch(pair)
    pair.positions[1] = pair.positions[3] + (1.0, 0, 0)
    assert watch.strayed(pair) is None
    pair.positions[1] = (4, 4, 4)
    assert watch.strayed(pair) == 1


def test_only_crystals_are_taken_for_crystals():
    hexagonal = bulk("Mg") * (3, 3, 2)
    hexagonal.rattle(0.05, seed=0)
    assert len(ideal_crystal(hexagonal)) == 2
    hexagonal.rattle(1.0, seed=1)
    assert ideal_crystal(hexagonal) is None
    boxed = molecule("H2O", vacuum=4, pbc=True)
    slab = fcc111("Cu", (2, 2, 3), vacuum=4, periodic=True)
    assert [is_bulk(atoms) for atoms in (hexagonal, bulk("Cs"), boxed, slab)] == [1, 1, 0, 0]


def test_runs_start_from_the_calmest_frame_of_each_kind():
    from tests.argon import TRAIN

    frames = starting_frames(TRAIN, kinds_of_frames(TRAIN)[0], 2)
    assert sorted(frame.atoms.pbc.any() for frame in frames) == [False, True]
    energies = TRAIN.energies / TRAIN.atom_counts
    alike = np.flatnonzero((TRAIN.pbc == frames[0].atoms.pbc).all(axis=1))
    assert frames[0].place == TRAIN.place(alike[energies[alike].argmin()])


def test_a_name_from_a_file_stays_text(result):
    odd = dataclasses.replace(result, left_out=["<script>\x1b[2J"])
    assert "<script>" not in odd._repr_html_() and "\x1b" not in str(odd)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (Atoms("Ar"), {}, "no frame with two atoms"),
        (molecule("N2"), {}, "atom 0 is N"),
        (bulk("Ar"), {"temperature": -1}, "temperature cannot be .*: it must be greater"),
        (bulk("Ar"), {"timestep": 0}, "timestep cannot be .*: it must be greater"),
        (bulk("Ar"), {"steps": 3}, "steps cannot be .*: it must be greater"),
    ],
)
def test_bad_input_is_refused(sound, data, options, message):
    with pytest.raises(potfit.PotfitError, match=message):
        potfit.check(sound, data, **options)
