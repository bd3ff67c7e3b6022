"""Coulomb sums against known answers, and the network with charges against finite differences."""

import dataclasses
import functools

import ase.io
import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bulk
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from ase.vibrations import Infrared
from dftd3.ase import DFTD3
from scipy.spatial.transform import Rotation

import potfit
from potfit.export.lammps.running import run_lammps
from potfit.models import Abilities, Morse, Polar, Sum
from potfit.models.long_range.coulomb import coulomb_energies
from potfit.models.long_range.dispersion import Dispersion
from tests.export.potentials import crystal, need_lammps
from tests.structures import cluster, untrained

COULOMB = units.Hartree * units.Bohr


@dataclasses.dataclass(frozen=True)
class Ions:
    elements: tuple = (11, 17)
    cutoff: float = 4.0

    abilities = Abilities(inputs=("positions", "cells", "mesh"))

    def init(self, key):
        return {}

    def __call__(self, params, graph):
        charges = graph.atom_mask * jnp.array([1.0, -1.0])[graph.species]
        return coulomb_energies(charges, graph, self.cutoff)


IONS = potfit.Calculator(potfit.Potential(Ions(), {}, dtype="float64"))


@pytest.mark.parametrize(
    ("lattice", "constant"),
    [("rocksalt", 1.747565), ("cesiumchloride", 1.762675), ("zincblende", 1.638055)],
)
def test_madelung_constants(lattice, constant):
    atoms = bulk("NaCl", lattice, a=5.6)
    expected = -constant * COULOMB / atoms.get_distance(0, 1, mic=True)
    assert IONS.get_potential_energy(atoms) == pytest.approx(expected, rel=1e-4)


def test_a_lone_charge_in_its_background_and_an_open_pair():
    boxed = Atoms("Na", [[1, 2, 3]], cell=[9, 9, 9], pbc=True)
    assert IONS.get_potential_energy(boxed) == pytest.approx(-2.837297 * COULOMB / 18, rel=2e-4)
    for distance in (2.1, 3.9, 50):
        pair = Atoms("NaCl", [[0, 0, 0], [distance, 0, 0]])
        assert IONS.get_potential_energy(pair) == pytest.approx(-COULOMB / distance, rel=1e-4)
    with pytest.raises(potfit.PotfitError, match="Make a slab periodic"):
        IONS.get_potential_energy(Atoms("Na", cell=[9, 9, 9], pbc=(1, 1, 0)))


EWALD = """
units metal
atom_style charge
read_data ions.data
pair_style coul/long 8
pair_coeff * *
pair_modify table 0
kspace_style ewald 1e-9
thermo_style custom pe pxx pyy pzz pyz pxz pxy
run 0 post no
print "$(pe) $(pxx) $(pyy) $(pzz) $(pyz) $(pxz) $(pxy)" file totals
write_dump all custom forces fx fy fz modify sort id format float %.12g
"""


@pytest.mark.parametrize("vacuum", [0, 12], ids=["dense", "sparse"])
def test_a_skewed_cell_matches_the_ewald_sum_of_lammps(tmp_path, vacuum):
    atoms = bulk("NaCl", "rocksalt", a=5.8, cubic=True) * (2, 1, 1)
    atoms.set_cell(atoms.cell + np.tri(3, k=-1) * 0.5, scale_atoms=True)
    atoms.rattle(0.12, seed=0)
    atoms.cell += vacuum * np.eye(3)
    atoms.positions[::3] += atoms.cell[1]
    atoms.set_initial_charges(np.where(atoms.numbers == 11, 1, -1))
    ase.io.write(
        tmp_path / "ions.data", atoms, format="lammps-data", atom_style="charge", masses=True
    )
    run_lammps(tmp_path, EWALD, 1, need_lammps())
    energy, *pressure = np.loadtxt(tmp_path / "totals")
    assert IONS.get_potential_energy(atoms) == pytest.approx(energy, rel=1e-4)
    np.testing.assert_allclose(
        IONS.get_forces(atoms), np.loadtxt(tmp_path / "forces", skiprows=9), atol=2e-3
    )
    np.testing.assert_allclose(IONS.get_stress(atoms), -np.array(pressure) * units.bar, atol=1e-4)


@functools.cache
def polar():
    sizes = {"channels": 4, "max_degree": 1, "message_degree": 1, "typical_neighbors": 8.0}
    model = Polar(
        (6, 8), 3.0, 1, **sizes, states=((0, 0), (1, 0)), long_range=True, labels=("dipole",)
    )
    potential = untrained(model)
    for name in ("charges", "dipoles"):
        potential.params["layer_0"][name] *= 10
    return dataclasses.replace(potential, states={(0, 0): 0.0, (1, 0): 7.5})


@pytest.fixture(scope="module")
def calculator():
    return potfit.Calculator(polar())


@pytest.mark.parametrize("make", [cluster, lambda: crystal((1, 1, 1))], ids=["molecule", "cell"])
def test_all_derivatives_match_finite_differences(calculator, make):
    atoms = make()
    atoms.info["charge"], atoms.calc = 1, calculator
    assert atoms.get_charges().sum() == pytest.approx(1) and atoms.get_charges().std() > 0.01
    np.testing.assert_allclose(
        atoms.get_forces(), calculate_numerical_forces(atoms, 1e-5), atol=1e-6
    )
    if atoms.pbc.any():
        np.testing.assert_allclose(
            atoms.get_stress(), calculate_numerical_stress(atoms, 1e-6), atol=1e-6
        )
    born, hessian = (
        calculator.get_property("born_effective_charges", atoms),
        calculator.get_hessian(atoms),
    )
    step, ends = np.random.default_rng(0).normal(0, 1e-5, (len(atoms), 3)), []
    for change in (step, -2 * step):
        atoms.positions += change
        ends.append(np.append(atoms.get_dipole_moment(), -atoms.get_forces()))
    expected = np.append(np.einsum("apk,ak->p", born, step), hessian @ step.ravel())
    np.testing.assert_allclose((ends[0] - ends[1]) / 2, expected, atol=1e-10)


def test_a_supercell_repeats_its_cell_and_a_dipole_turns(calculator):
    cell, atoms = crystal((1, 1, 1)), cluster()
    cell.info["charge"] = atoms.info["charge"] = 0
    forces = calculator.get_forces(cell)
    np.testing.assert_allclose(
        calculator.get_forces(cell * (2, 1, 1)), np.tile(forces, (2, 1)), atol=3e-4
    )
    turn, dipole = -Rotation.random(rng=0).as_matrix(), calculator.get_dipole_moment(atoms)
    atoms.positions = atoms.positions @ turn.T + 3
    np.testing.assert_allclose(calculator.get_dipole_moment(atoms), turn @ dipole, atol=1e-9)


def test_frames_in_one_pack_do_not_feel_each_other(calculator):
    frames = [cluster(3), crystal((1, 1, 1)), cluster(4, seed=1)]
    for charge, atoms in zip((1, 0, 0), frames, strict=True):
        atoms.info["charge"] = charge
    found = potfit.evaluate(polar(), frames, allow_unlabelled=True).predictions
    np.testing.assert_allclose(found.energies, list(map(calculator.get_potential_energy, frames)))


@dataclasses.dataclass(frozen=True)
class Springs(Ions):
    abilities = Abilities(reach=1)

    def __call__(self, params, graph):
        return graph.sum_edges(10 * (graph.distances - 1.2) ** 2)


@pytest.mark.parametrize(("formula", "count"), [("CO", 1), ("CO2", 3)])
def test_vibrations_match_those_of_ase(formula, count, tmp_path):
    dipoles = Polar((6, 8), 3.0, 1, 4, 1, 1, energy_scale=0.0, labels=("dipole",))
    potential = untrained(Sum((dipoles, Springs((6, 8), 3.0))))
    positions = 1.2 * np.array([[0, 0, 0], [1, 0, 0], [0.5, 0.75**0.5, 0]])
    atoms = Atoms(formula, positions[: len(Atoms(formula))])
    atoms.calc = potfit.Calculator(potential, engine="jax")
    reference = Infrared(atoms, name=tmp_path / "ir", delta=1e-4)
    reference.run()
    found = potfit.vibrations(potential, atoms)
    np.testing.assert_allclose(
        found.frequencies, reference.get_frequencies().real[-count:], rtol=1e-5
    )
    # ASE's unit is (D/Å)²/Da.
    np.testing.assert_allclose(
        found.intensities, 42.255 * reference.intensities[-count:], rtol=1e-3
    )
    area = np.trapezoid(found.spectrum(grid := np.linspace(-2e4, 2e4, 40_000)), grid)
    assert area == pytest.approx(found.intensities.sum(), rel=1e-2)


@pytest.mark.parametrize("pbc", [False, True, (True, True, False)])
def test_dispersion_is_that_of_dftd3_and_survives_the_file(pbc, tmp_path):
    plain, atoms = untrained(Morse((6, 8), 3.0)), crystal((1, 1, 1))
    atoms.pbc = pbc
    dataclasses.replace(plain, dispersion=Dispersion("PBE", 11.7, 8)).save(
        tmp_path / "potential.h5"
    )
    atoms.calc = whole = potfit.Calculator(tmp_path)
    boxed = atoms.copy()
    if not atoms.pbc.all():
        boxed.cell[2] = 0, 0, 60
        boxed.pbc = atoms.pbc.any()
    d3 = DFTD3(method="pbe", damping="d3bj", realspace_cutoff={"disp2": 11.7, "cn": 8})
    for name in ("energy", "forces", "stress")[: 2 + atoms.pbc.all()]:
        added = whole.get_property(name, atoms) - potfit.Calculator(plain).get_property(name, atoms)
        np.testing.assert_allclose(added, d3.get_property(name, boxed), atol=1e-7)
    hessian, before = whole.get_hessian(atoms), atoms.get_forces()
    atoms.positions[1, 2] += 1e-7
    np.testing.assert_allclose((before - atoms.get_forces()).ravel() / 1e-7, hessian[5], atol=1e-4)
