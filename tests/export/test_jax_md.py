import dataclasses
import re
import runpy
import subprocess
import sys
from pathlib import Path

import ase.io
import jax
import numpy as np
import pytest
from ase import Atoms
from ase.md.verlet import VelocityVerlet

import potfit
from potfit.export import to_jax_md
from tests.export.potentials import crystal, in_ase, potential_of
from tests.structures import cluster, slab

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


def test_a_network_in_a_thin_cell_has_gradients_by_positions_box_and_parameters(float64):
    atoms, potential = crystal(), potential_of("equivariant")
    md = to_jax_md(potential, atoms)
    neighbor, expected = md.allocate(), in_ase("equivariant", atoms)

    @jax.jit
    @jax.value_and_grad
    def evaluate(arguments):
        positions, box, params = arguments
        return md.energy(positions, neighbor, box=box, params=params)

    energy, (by_positions, by_box, by_params) = evaluate((md.positions, md.box, md.params))
    assert energy + md.reference_energy == pytest.approx(expected["energy"], abs=1e-9)
    np.testing.assert_allclose(-by_positions, expected["forces"], atol=1e-9)
    stress = np.asarray(by_box @ md.box.T)[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
    np.testing.assert_allclose(stress / atoms.cell.volume, expected["stress"], atol=1e-9)

    by_params = jax.tree.map(np.asarray, by_params)
    ends = [
        evaluate(
            (
                md.positions,
                md.box,
                jax.tree.map(lambda p, g, s=step: p + s * g, potential.params, by_params),
            )
        )[0]
        for step in (1e-7, -1e-7)
    ]
    square = sum((leaf**2).sum() for leaf in jax.tree.leaves(by_params))
    assert (ends[0] - ends[1]) / 2e-7 == pytest.approx(square, rel=1e-5)


@pytest.mark.parametrize("atoms", [crystal(), slab(), cluster()], ids=["bulk", "slab", "molecule"])
def test_a_stale_list_is_right_or_nan(atoms, float64):
    md = to_jax_md(potential_of("morse"), atoms, skin=0.3)
    neighbor, random = md.allocate(), np.random.default_rng(0)
    evaluate = jax.jit(jax.value_and_grad(lambda x, box: md.energy(x, neighbor, box=box)))
    update = jax.jit(neighbor.update)
    overflows = []
    for scale, shake in [(1, 0.03), (1, 0.2), (0.985, 0), (1.3, 0), (0.92, 0), (0.6, 0)]:
        box = scale * np.asarray(md.box)
        positions = md.positions + random.normal(0, shake, (len(atoms), 3)) @ np.linalg.inv(box.T)
        positions += atoms.pbc * random.integers(-1, 2, positions.shape)
        energy, slopes = evaluate(positions, box)
        overflows.append(bool(update(positions, box).did_buffer_overflow))
        if overflows[-1]:
            assert np.isnan(energy) and np.isnan(slopes).all()
            continue
        expected = in_ase(
            "morse", Atoms(atoms.numbers, positions @ box.T, cell=box.T, pbc=atoms.pbc)
        )
        assert energy + md.reference_energy == pytest.approx(expected["energy"], abs=1e-9)
        np.testing.assert_allclose(-slopes, expected["forces"], atol=1e-9)
    assert not any(overflows[:4]) and overflows[-1] == atoms.pbc.any()


def test_the_list_grows_as_atoms_collide_and_the_trajectory_is_that_of_ase(float64):
    from jax_md import simulate

    atoms = Atoms("C4O4", 5.0 * np.indices((2, 2, 2)).reshape(3, -1).T)
    atoms.rattle(0.1)
    atoms.set_velocities(-0.2 * (atoms.positions - 2.5))
    md = to_jax_md(potential_of("morse"), atoms)
    start, step = simulate.nve(md.energy, md.shift, 0.0625)
    narrow = md.allocate()
    state = jax.jit(start)(jax.random.key(0), md.positions, 0.0, md.masses, neighbor=narrow)
    state, wide = md.run(step, state.set(momentum=atoms.get_momenta()), narrow, 60)
    assert wide.table.indices.shape[1] > narrow.table.indices.shape[1]

    atoms.calc = potfit.Calculator(potential_of("morse"))
    VelocityVerlet(atoms, 0.0625).run(60)
    np.testing.assert_allclose(state.position, atoms.positions, atol=1e-8)
    with pytest.raises(potfit.PotfitError, match="blown up"):
        md.run(step, dataclasses.replace(state, momentum=1e30 * state.momentum), wide, 3)


def test_float32_gives_the_stress_of_ase_and_is_not_taken_for_float64():
    from jax_md import quantity

    atoms = crystal()
    with pytest.raises(potfit.PotfitError, match="jax_enable_x64"):
        to_jax_md(potential_of("morse"), atoms)
    md = to_jax_md(potential_of("morse").astype("float32"), atoms)
    stress = jax.jit(quantity.stress, static_argnums=0)(
        md.energy, md.positions, md.box, neighbor=md.allocate()
    )
    # jax-md counts compression as positive.
    voigt = -np.asarray(stress)[[0, 1, 2, 1, 0, 0], [0, 1, 2, 2, 2, 1]]
    np.testing.assert_allclose(voigt, in_ase("morse", atoms)["stress"], atol=1e-5)


@pytest.fixture
def files(tmp_path):
    potential_of("morse").save(tmp_path / "potential.h5")
    ase.io.write(tmp_path / "crystal.xyz", crystal())
    return [str(tmp_path / "potential.h5"), str(tmp_path / "crystal.xyz")]


def test_the_example_runs_at_constant_pressure(files, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", *files, "25"])
    try:
        runpy.run_path(str(EXAMPLES / "jax_md_dynamics.py"))
    finally:
        jax.config.update("jax_enable_x64", False)
    rows = np.array(re.findall(r"(\S+) eV, (\S+)", capsys.readouterr().out), float)
    assert rows[0, 0] == pytest.approx(in_ase("morse", crystal())["energy"], abs=1e-5)
    assert np.isfinite(rows).all() and abs(rows[-1, 1] - rows[0, 1]) > 0.1


def test_the_integrators_load_when_the_libraries_of_jax_mds_networks_do_not():
    script = """
import sys
sys.modules["flax"] = None
from potfit.dynamics.jax_md_modules import simulate, space
print(simulate.nvt_langevin.__name__, space.free()[1](1.0, 2.0), "jax_md" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout.split() == ["nvt_langevin", "3.0", "False"], done.stderr


def test_no_product_is_left_at_the_default_precision():
    from potfit.dynamics.jax_md_modules import simulate

    md = to_jax_md(potential_of("local"), crystal())
    neighbor = md.allocate()
    start, step = simulate.npt_nose_hoover(md.energy, md.shift, 0.1, 0.0, 0.025)

    def everything(positions, box):
        state = start(jax.random.key(0), positions, box, mass=md.masses, neighbor=neighbor)
        energy = jax.jit(lambda positions, box: md.energy(positions, neighbor, box=box))
        slopes = jax.grad(energy, (0, 1))(positions, box)
        return step(state, neighbor=neighbor), slopes, md.displacement(*positions[:2])

    lines = jax.jit(everything).lower(md.positions, md.box).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products and not [line for line in products if "[HIGHEST, HIGHEST]" not in line]
