"""Properties on EMT itself, against values that ASE gives by other routes."""

import json
import subprocess
import sys

import numpy as np
import pytest
from ase import Atoms, units
from ase.build import bcc110, bulk, fcc100, fcc110, fcc111
from ase.calculators.emt import EMT
from ase.eos import EquationOfState
from ase.optimize import BFGS
from ase.phonons import Phonons

import potfit
from potfit.properties import defects, lattices, phonons
from potfit.properties.crystals import Bulk

J_PER_M2 = units.J / units.m**2


def energy(atoms, relax=False):
    atoms.calc = EMT()
    if relax:
        BFGS(atoms, logfile=None).run(0.003)
    return atoms.get_potential_energy()


@pytest.fixture(scope="module")
def copper():
    """The lattice constant, the energy per atom and the bulk modulus."""
    cells = [bulk("Cu", a=a) for a in np.linspace(3.55, 3.63, 7)]
    fit = EquationOfState([own.get_volume() for own in cells], list(map(energy, cells)))
    volume, lowest, modulus = fit.fit()
    return (4 * volume) ** (1 / 3), lowest, modulus / units.GPa


def values(structure, only, method="emt"):
    found = potfit.compute_properties(method, structure, only=only)
    return {name: own.value for name, own in found.items()}


def test_lattice_elasticity_and_bain_path_from_a_turned_supercell(copper):
    a, lowest, modulus = copper
    atoms = bulk("Cu", a=3.7) * (2, 1, 1)
    atoms.rotate(31, (1, 2, 3), rotate_cell=True)
    found = values(atoms, "lattice_a, C11 eos bain")

    def curvature(strain):
        ends = [bulk("Cu", a=a) for _ in range(2)]
        for own, sign in zip(ends, (1, -1), strict=True):
            own.set_cell(own.cell @ (np.eye(3) + 0.003 * sign * np.array(strain)), scale_atoms=True)
        rise = sum(map(energy, ends)) - 2 * energy(bulk("Cu", a=a))
        return rise / 0.003**2 / (a**3 / 4) / units.GPa

    assert found["lattice_a"] == pytest.approx(a, abs=2e-4)
    assert found["bulk_modulus"] == pytest.approx(modulus, rel=0.005)
    assert found["c11"] == pytest.approx(curvature(np.diag([1, 0, 0])), rel=0.005)
    shear = [[0, 0.5, 0], [0.5, 0, 0], [0, 0, 0]]
    assert found["c44"] == pytest.approx(curvature(shear), rel=0.005)
    squeezed = energy(bulk("Cu", a=a * 0.85 ** (1 / 3))) - lowest
    assert found["equation_of_state"][0] == pytest.approx(squeezed, abs=5e-4)
    as_bcc = energy(bulk("Cu", "bcc", a=(a**3 / 2) ** (1 / 3))) - lowest
    assert found["bain_path"][4] == pytest.approx(as_bcc, abs=1e-4)


def test_defects(copper, monkeypatch):
    a, lowest, _ = copper
    monkeypatch.setattr(defects, "_EDGE", 7.0)
    monkeypatch.setattr(defects, "_SLIPS", np.linspace(0, 1, 3))
    found, cell = (
        values(bulk("Cu"), "vacancy interstitial surfaces stacking_fault"),
        bulk("Cu", a=a, cubic=True) * 2,
    )
    assert found["vacancy_energy"] == pytest.approx(energy(cell[1:], True) - 31 * lowest, abs=0.005)
    dumbbell = cell[1:] + Atoms("Cu2", [[1.05, 0, 0], [-1.05, 0, 0]])
    starts = (
        dumbbell,
        cell + Atoms("Cu", [[a / 2, 0, 0]]),
        cell[1:] + Atoms("Cu2", [[0.75, 0.75, 0], [-0.75, -0.75, 0]]),
    )
    expected = min(energy(own, True) for own in starts) - 33 * lowest
    assert found["interstitial_energy"] == pytest.approx(expected, abs=0.01)
    for name, build in {"100": fcc100, "110": fcc110, "111": fcc111}.items():
        slab = build("Cu", (1, 1, 12), a=a, vacuum=8)
        expected = (energy(slab, True) - 12 * lowest) / (2 * slab.cell.area(2)) / J_PER_M2
        assert found[f"surface_energy_{name}"] == pytest.approx(expected, rel=0.003)
    faulted = fcc111("Cu", (1, 1, 13), a=a, vacuum=8)
    whole = energy(faulted.copy(), True)
    faulted.positions[6:, :2] += (faulted.positions[6] - faulted.positions[5])[:2]
    expected = (energy(faulted, True) - whole) / faulted.cell.area(2) / J_PER_M2
    assert found["stacking_fault_energy"] == pytest.approx(expected, abs=5e-4)
    assert found["unstable_stacking_fault_energy"] > 0.1


def test_a_whole_slip_restores_bcc(monkeypatch):
    monkeypatch.setattr(defects, "_SLIPS", np.array([0, 0.5, 1]))
    monkeypatch.setattr(defects, "relax", lambda atoms, *_: energy(atoms))
    crystal = Bulk(bulk("Cu", "bcc", a=2.85), EMT())
    a, (*_, curve) = crystal.conventional.cell[0, 0], next(defects.stacking_fault(crystal))
    slab = bcc110("Cu", (1, 1, 12), a=a, vacuum=8)
    whole = energy(slab)
    slab.positions[6:] += slab.cell[1] / 2
    expected = (energy(slab) - whole) / slab.cell.area(2) / J_PER_M2
    assert curve.value == pytest.approx([0, expected, 0], abs=1e-6)


def test_defects_of_a_compound_do_not_depend_on_the_zero_of_its_elements(monkeypatch):
    class Shifted(EMT):
        def calculate(self, atoms, *others):
            super().calculate(atoms, *others)
            for name in ("energy", "free_energy"):
                self.results[name] += 7.0 * (atoms.numbers == 79).sum() - 2.0 * len(atoms)

    monkeypatch.setattr(defects, "_EDGE", 7.0)
    alloy = bulk("Cu", a=3.75, cubic=True)
    alloy.symbols[2] = "Au"
    plain, shifted = (values(alloy, "vacancy", own) for own in (EMT, Shifted()))
    assert plain.keys() == {"vacancy_energy", "vacancy_energy_Cu", "vacancy_energy_Au"}
    assert shifted == pytest.approx(plain, abs=1e-6)


def test_silicon_is_cut_between_its_double_layers():
    cuts = lattices.slabs(bulk("Si", cubic=True), (1, 1, 1), 6, 10)
    bonds = [(own.get_all_distances(mic=True) < 2.5).sum(axis=1).min() - 1 for own in cuts]
    assert sorted(bonds) == [1, 3] and len({len(own) for own in cuts}) == 1


def test_phonons_and_thermal_expansion(copper, tmp_path, monkeypatch):
    a = copper[0]
    monkeypatch.setattr(phonons, "_EDGE", 10.0)
    found = values(bulk("Cu"), "phonons thermal_expansion")

    def energies(scale, points):
        own = Phonons(bulk("Cu", a=scale * a), EMT(), (5, 5, 5), name=tmp_path / str(scale))
        own.run()
        own.read()
        return own.band_structure(np.array(points), verbose=False)

    at_x = energies(1, [[0.5, 0, 0.5]]).max() * units._e / units._hplanck / 1e12
    assert found["highest_phonon_frequency"] == pytest.approx(at_x, rel=0.005)
    mesh, scales = (np.indices((6, 6, 6)).reshape(3, -1).T + 0.5) / 6, np.linspace(0.996, 1.02, 5)
    modes, lengths = np.array([energies(own, mesh) for own in scales]), []
    for thermal in units.kB * np.array([280, 320]):
        free = thermal * np.log(2 * np.sinh(modes / thermal / 2)).sum(axis=2).mean(axis=1)
        free += [energy(bulk("Cu", a=own * a)) for own in scales]
        lengths.append(EquationOfState(scales**3, free).fit()[0] ** (1 / 3))
    expected = 1e6 * np.log(lengths[1] / lengths[0]) / 40
    assert found["thermal_expansion"] == pytest.approx(expected, rel=0.02)


def test_the_command_compares_with_a_reference_and_with_given_values(tmp_path):
    bulk("Cu").write(tmp_path / "Cu.cif")
    (tmp_path / "known.yaml").write_text("c44: 75.4\n")
    (tmp_path / "mine.py").write_text("from ase.calculators.emt import EMT as make\n")
    command = [sys.executable, "-P", "-m", "potfit", "properties", "emt", "Cu.cif", "--json"]
    command += ["--reference", "mine:make", "--values", "known.yaml", "--only", "c11", "eos"]
    done = subprocess.run(
        [*command, "--report", "p.html"], cwd=tmp_path, capture_output=True, check=True
    )
    found = json.loads(done.stdout)
    assert found["c11"]["reference"] == pytest.approx(found["c11"]["value"])
    assert (found["c44"]["reference"], found["c44"]["unit"]) == (75.4, "GPa")
    assert "lattice_a" not in found and (tmp_path / "p.html").read_text().count("<img") == 1


@pytest.mark.parametrize(
    ("structure", "options", "message"),
    [
        (bulk("Cu"), {"only": "elastik"}, "Did you mean 'elastic'"),
        (bulk("Cu"), {"reference": "emt2"}, "is not a method"),
        (bulk("Cu"), {"reference": "ase.build:nothing"}, "cannot be imported"),
        (bulk("Cu"), {"reference": dict}, "no ASE calculator"),
        (bulk("Cu"), {"values": {"c11": "170 GPa"}}, "c11 cannot be '170 GPa'"),
        (fcc111("Cu", (1, 1, 3), vacuum=8, periodic=True), {}, "neither a crystal nor a molecule"),
        ([bulk("Cu"), bulk("Au")], {}, "2 structures"),
    ],
)
def test_refusals(structure, options, message):
    with pytest.raises(potfit.PotfitError, match=message):
        potfit.compute_properties("emt", structure, **options)
