"""Charges and spins decide which frames are references, and which may be fitted together."""

import pytest
from ase import Atoms
from ase.build import molecule
from ase.calculators.singlepoint import SinglePointCalculator

import potfit
from potfit.audit.structures import check_states


def labelled(atoms, energy, **info):
    atoms.info |= info
    atoms.calc = SinglePointCalculator(atoms, energy=energy)
    return atoms


@pytest.mark.parametrize(
    "ion",
    [
        labelled(Atoms("Na", charges=[1]), 5.1),
        labelled(Atoms("Na"), 5.1, molecular_charge=1),
        labelled(Atoms("Na"), 5.1, charge=1, config_type="IsolatedAtom"),
    ],
)
def test_a_lone_ion_is_not_the_reference_of_its_element(ion):
    data = potfit.read([labelled(molecule("NaCl"), -4.0), ion, labelled(Atoms("Cl"), -0.3)])
    assert data.isolated_energies == {17: -0.3}
    assert len(check_states(data)) == 1


def test_a_radical_in_its_ground_state_may_be_fitted_with_closed_shells():
    frames = [
        labelled(molecule("H2"), -6.8, multiplicity=1),
        labelled(molecule("OH"), -7.6, multiplicity=2),
    ]
    assert check_states(potfit.read(frames)) == []
