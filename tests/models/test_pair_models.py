import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.lj import LennardJones as AseLennardJones
from ase.calculators.morse import MorsePotential
from scipy import constants
from scipy.interpolate import BSpline

import potfit
from potfit.models import ACE, EAM, ZBL, Equivariant, LennardJones, Morse, PairSpline, Sum
from tests.structures import untrained


@pytest.mark.parametrize("pbc", [True, False, (True, False, True)])
def test_lennard_jones_matches_ase(pbc):
    atoms = bulk("Ar", "fcc", a=5.2) * (2, 2, 1)
    atoms.rattle(0.2, seed=1)
    atoms.pbc = pbc
    reference = atoms.copy()
    reference.calc = AseLennardJones(epsilon=0.0104, sigma=3.4, rc=8.0, ro=6.0, smooth=True)
    atoms.calc = potfit.Calculator(untrained(LennardJones((18,), 8.0, 0.0104, 3.4, onset=0.75)))
    for getter in ("get_potential_energy", "get_potential_energies", "get_forces", "get_stress"):
        np.testing.assert_allclose(
            getattr(atoms, getter)(), getattr(reference, getter)(), atol=1e-12
        )


def dimer_energies(model, distances):
    calculator = potfit.Calculator(untrained(model))
    return np.array(
        [calculator.get_potential_energy(Atoms("SiO", [[0, 0, 0], [d, 0, 0]])) for d in distances]
    )


def test_morse_matches_ase_before_it_is_switched_off():
    distances, lengths = np.linspace(1.0, 3.9, 7), ((1.2, 1.6), (1.6, 2.3))
    reference = MorsePotential(epsilon=0.7, r0=1.6, rho0=1.8 * 1.6, rcut1=3, rcut2=4)
    expected = [
        reference.get_potential_energy(Atoms("SiO", [[0] * 3, [d, 0, 0]])) for d in distances
    ]
    found = dimer_energies(Morse((8, 14), 6.0, 0.7, 1.8, lengths), distances)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_a_pair_spline_is_scipys_between_its_start_and_the_cutoff_and_straight_inside():
    model = PairSpline((8, 14), 5.0, knots=6, starts=((1.0, 1.5), (1.5, 2.0)))
    halves = untrained(model).params["weights"].reshape(2, 2, 6)
    own = halves[0, 1] + halves[1, 0]
    spline = BSpline(1.5 + 0.5 * np.arange(-3, 11), [2 * own[0] - own[1], *own, 0, 0, 0], 3)
    outside, inside = np.linspace(1.5, 5.0, 16), np.array([0.5, 1.2])
    np.testing.assert_allclose(dimer_energies(model, outside), spline(outside), atol=1e-12)
    line = spline(1.5) + spline(1.5, nu=1) * (inside - 1.5)
    np.testing.assert_allclose(dimer_energies(model, inside), line, atol=1e-12)


def test_zbl_is_the_universal_screened_repulsion_in_the_core():
    distances = np.array([0.1, 0.4, 0.8])
    bohr = constants.value("Bohr radius") * 1e10
    reduced = distances * (14**0.23 + 8**0.23) / (0.88534 * bohr)
    screening = np.exp(-np.outer(reduced, [3.2, 0.9423, 0.4029, 0.2016])) @ [
        0.1818,
        0.5099,
        0.2802,
        0.02817,
    ]
    coulomb = 14 * 8 * constants.e / (4 * np.pi * constants.epsilon_0 * distances * 1e-10)
    np.testing.assert_allclose(
        dimer_energies(ZBL((8, 14)), distances), coulomb * screening, rtol=1e-3
    )


def test_zbl_only_repels_and_ends_at_its_range():
    energies = dimer_energies(
        ZBL((8, 14), 5.0, ((1.0, 1.5), (1.5, 2.0))), np.linspace(0.5, 1.5, 21)
    )
    assert (np.diff(energies) < 0).all()
    assert energies[-1] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ZBL((1, 8), 5.0, ((1.0, 1.0), (2.0, 1.0))), "symmetric"),
        (lambda: ZBL((1,), 1.0, ((2.0,),)), "up to 1 Å"),
        (lambda: LennardJones((18,), sigma=-1.0), "positive"),
        (lambda: Morse((18,), depth=0.0), "positive"),
        (lambda: PairSpline((18,), knots=2), "4 knots"),
        (lambda: PairSpline((18,), 5.0, starts=((4.9,),)), "starts of PairSpline"),
        (lambda: EAM((13, 29), starts=((1.0,), (1.0, 2.0))), "symmetric table"),
        (lambda: ACE((14,), body_order=6), "body_order"),
        (lambda: Sum((ZBL((1, 8)), ZBL((8, 1)))), "same order"),
        (lambda: Sum((LennardJones(("Ar",)),)), "atomic numbers"),
        (lambda: Sum((LennardJones,)), "instance"),
        (lambda: Sum((len,)), "lacks elements, cutoff, init"),
        (lambda: Equivariant((1,), max_degree=1), "message_degree"),
        (lambda: Equivariant((1,), fade_power=2), "fade_power of at least 3"),
    ],
)
def test_a_model_that_cannot_work_is_refused(make, message):
    with pytest.raises(potfit.PotfitError, match=message):
        make()
