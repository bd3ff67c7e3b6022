"""Charges, long-range electrostatics and dispersion in every MD code. None may drop a term."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import potfit
from potfit import export
from potfit.export.lammps.routing import _IN_LAMMPS
from potfit.export.lammps.running import run_lammps
from potfit.inference.evaluator import Evaluator
from potfit.models import Equivariant
from potfit.models.long_range.dispersion import Dispersion
from potfit.runtime import precision
from tests.export.potentials import crystal, need_module, potential_of
from tests.export.test_lammps import NPT, check, point
from tests.models.test_long_range import polar
from tests.structures import untrained


def record_of(folder):
    return json.loads((folder / "export.json").read_text())


def with_dispersion(name, functional="pbe"):
    return dataclasses.replace(potential_of(name), dispersion=Dispersion(functional, 11.7, 8.0))


@pytest.mark.parametrize("ranks", [1, 2])
def test_electrostatics_in_lammps(ranks, lmp, tmp_path):
    folder, atoms = export.to_lammps(polar(), tmp_path, charge=1), crystal((4, 1, 1))
    atoms.info["charge"], calculator = 1, potfit.Calculator(polar())
    calculator.calculate(atoms)
    script = point(folder, "cell", atoms, ["C", "O"]) + NPT.format(name="cell").replace("30 ", "3 ")
    assert "for 3 steps" in run_lammps(folder, script, ranks, lmp)
    virials = check(folder, "cell", calculator.results)
    np.testing.assert_allclose(
        virials.sum(axis=0) / atoms.cell.volume, calculator.results["stress"], atol=1e-5
    )


def test_electrostatics_in_jax_md_and_openmm(tmp_path):
    atoms = crystal()
    atoms.info["charge"], atoms.calc = 1, potfit.Calculator(polar())
    with precision("float64"):
        md = export.to_jax_md(polar(), atoms)
        energy, gradient = jax.jit(jax.value_and_grad(md.energy))(md.positions, md.allocate())
    assert float(energy) + md.reference_energy == pytest.approx(
        atoms.get_potential_energy(), abs=1e-4
    )
    np.testing.assert_allclose(-np.asarray(gradient), atoms.get_forces(), atol=3e-4)
    need_module("openmm")
    assert export.verify(polar(), export.to_openmm(polar(), tmp_path, charge=1)).differences


def test_a_state_is_folded_into_a_compiled_model(lmp, tmp_path):
    model = Equivariant(
        (6, 8), 3.0, 2, 4, 1, 1, element_scale=0.5, states=((0, 0), (0, 2), (-1, 0))
    )
    potential = dataclasses.replace(
        untrained(model), states={(0, 0): 0.0, (0, 2): 3.0, (-1, 0): -1.0}
    )
    found = [
        [
            Evaluator(potential, engine=engine).structure(crystal(), state).forces
            for state in model.states
        ]
        for engine in ("native", "jax")
    ]
    np.testing.assert_allclose(*found, atol=1e-10)
    assert np.abs(found[0][0] - found[0][1]).max() > 1e-4
    with pytest.raises(potfit.PotfitError, match=r"needs the spin. Give it as spin= \(--spin\)"):
        export.to_lammps(potential, tmp_path, charge=0)
    record = record_of(export.to_lammps(potential, tmp_path, charge=0, spin=3))
    assert record["packages"] == ["KIM"] and "Add 3 eV" in record["caveats"][0]
    assert export.verify(potential, tmp_path, lmp=lmp).differences


@pytest.mark.parametrize(
    ("name", "functional", "style"),
    [
        *(("morse", functional, "dispersion/d3") for functional in _IN_LAMMPS),
        ("local", "pbe", "dispersion/d3"),
        ("equivariant", "r2scan", "external"),
    ],
)
def test_dispersion_in_lammps(name, functional, style, lmp, tmp_path):
    potential = with_dispersion(name, functional)
    assert style in (export.to_lammps(potential, tmp_path) / "potential.in").read_text()
    assert export.verify(potential, tmp_path, lmp=lmp, ranks=1 + (name != "morse")).differences


def test_what_would_drop_a_term_is_refused(tmp_path):
    for write in (export.to_kim, export.to_stablehlo):
        with pytest.raises(potfit.PotfitError, match="D3 dispersion"):
            write(with_dispersion("local"), tmp_path)
        with pytest.raises(potfit.PotfitError, match=r"long-range|reads the positions"):
            write(polar(), tmp_path, charge=0)
    with pytest.raises(potfit.PotfitError, match="D3 dispersion"):
        export.to_jax_md(with_dispersion("local"), crystal())
    assert not record_of(export.to_openmm(with_dispersion("morse"), tmp_path))["tabulated"]
