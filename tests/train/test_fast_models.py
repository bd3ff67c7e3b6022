import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.emt import EMT

import potfit
from potfit.models import ACE, EAM, ZBL, Equivariant, LennardJones, Morse, PairSpline
from tests import argon

COMMON = {"devices": 1, "max_shapes": 1, "verbose": False}


@pytest.fixture(scope="module")
def crystals():
    """A copper-gold alloy, labelled by ASE's effective medium theory."""
    random, frames = np.random.default_rng(0), []
    for seed in range(50):
        atoms = bulk("Cu", a=random.uniform(3.7, 4.0)) * 2
        atoms.numbers[random.permutation(8)[: random.integers(1, 8)]] = 79
        atoms.rattle(0.1, seed=seed)
        atoms.calc = EMT()
        atoms.get_stress()
        frames.append(atoms)
    return potfit.read(frames[:40]), potfit.read(frames[40:])


def force_share(result, valid):
    return result.errors["valid"]["forces"].rmse / np.sqrt(np.nanmean(valid.forces**2))


@pytest.mark.parametrize(
    ("settings", "kind", "share"),
    [
        ({"model": "ace", "basis_size": 80, "epochs": 1}, ACE, 0.1),
        ({"model": "eam", "epochs": 200}, EAM, 0.1),
    ],
    ids=["ace", "eam"],
)
def test_a_fast_model_fits_an_alloy_and_keeps_its_atoms_apart(crystals, settings, kind, share):
    result = potfit.fit(*crystals, **settings, **COMMON)
    potential = result.potential
    assert [type(term) for term in potential.model.terms] == [kind, ZBL]
    assert len(potential.elements) > 1
    assert force_share(result, crystals[1]) < share
    calculator, numbers = potfit.Calculator(potential), potential.elements[:2]
    closest = potential.model.terms[0].starts[0][1]
    energies = [
        calculator.get_potential_energy(Atoms(numbers, [[0, 0, 0], [part * closest, 0, 0]]))
        for part in np.linspace(0.2, 0.8, 13)
    ]
    assert (np.diff(energies) < 0).all()


@pytest.mark.parametrize(
    ("form", "kind", "share"), [("lennard_jones", LennardJones, 0.02), ("morse", Morse, 0.1)]
)
def test_a_pair_form_fits_argon_from_its_own_start(form, kind, share):
    settings = {"model": "pair", "pair_form": form, "cutoff": argon.CUTOFF, "steps": 300}
    result = potfit.fit(argon.TRAIN, argon.VALID, **settings, **COMMON)
    assert type(result.potential.model.terms[0]) is kind
    assert force_share(result, argon.VALID) < share


def test_a_network_learns_what_a_solved_model_leaves_and_does_not_disturb_it(crystals, tmp_path):
    alone = potfit.fit(*crystals, model="pair", epochs=1, **COMMON)
    network = {"channels": 4, "max_degree": 1, "epochs": 40, "report": False, "out": tmp_path}
    both = potfit.fit(*crystals, model="local + pair", **network, **COMMON)
    saved = potfit.load(tmp_path)
    assert both.settings["model"] == "pair+local"
    assert [type(term) for term in saved.model.terms] == [Equivariant, PairSpline, ZBL]
    # A pair's energy is the sum of its two atoms' splines, which may share it in any way.
    found, solved = (
        (halves := own["weights"].reshape(2, 2, -1)) + halves.transpose(1, 0, 2)
        for own in (saved.params[1], alone.potential.params[0])
    )
    np.testing.assert_allclose(found, solved, rtol=1e-3, atol=1e-4)
    assert force_share(both, crystals[1]) < 0.9 * force_share(alone, crystals[1])
