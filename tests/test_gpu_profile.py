"""The sizes and routes of a GPU, on whichever device there is, against those of a CPU."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk

import potfit
from potfit import runtime
from potfit.graph.batch import Loader
from potfit.graph.table import Shape
from potfit.inference import kept_table
from potfit.learn.soap import scale_by_soap
from potfit.runs.processes import Processes, gpus_of_task
from potfit.support import machine
from potfit.train.gradient import loop
from potfit.train.gradient.programs import Programs
from tests import argon
from tests.argon import TRAIN, VALID, fit, flat
from tests.models.test_long_range import Ions

CPU, GPU = machine.DeviceProfile(), machine.gpu_profile(8e9)
SOAP = {"optimizer": "soap", "dtype": "float64", "optimizer_options": {"basis_interval": 5}}


@pytest.fixture
def use(monkeypatch):
    runtime.prepare_runtime()
    return lambda profile: monkeypatch.setattr(machine, "_CURRENT", profile)


def test_steps_run_ahead_without_a_branch_and_train_as_on_a_cpu(use, monkeypatch, tmp_path):
    use(CPU)
    expected = fit(**SOAP)
    use(GPU)
    ahead, texts, catch_up, compile = [], {}, loop.Loop._catch_up, Programs._compile

    def noting_depth(self, *arguments):
        catch_up(self, *arguments)
        ahead.append(len(self._unreported))

    def noting_text(self, key, lowered):
        texts[key[0]] = lowered.as_text()
        return compile(self, key, lowered)

    monkeypatch.setattr(loop.Loop, "_catch_up", noting_depth)
    monkeypatch.setattr(Programs, "_compile", noting_text)
    found = fit(**SOAP)
    assert max(ahead) == 4 and "stablehlo.case" not in texts["step"]
    assert flat(found.potential) == pytest.approx(flat(expected.potential), rel=1e-6)
    losses = [[row["train_loss"] for row in own.history[1:]] for own in (found, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-6)

    settings = argon.QUICK | SOAP | {"epochs": 3, "out": tmp_path}
    with potfit.fit_stepwise(TRAIN, VALID, **settings) as run:
        next(run), next(run)
    resumed = potfit.fit(TRAIN, VALID, **settings)
    assert flat(resumed.potential) == pytest.approx(flat(found.potential), rel=1e-12)


def test_a_run_that_diverges_ends_at_the_same_step(use):
    ends = []
    for profile in (CPU, GPU):
        use(profile)
        with pytest.raises(potfit.PotfitError) as caught, pytest.warns(match="skipped"):
            fit(optimizer="sgd", learning_rate=1e30, warmup_steps=0, max_skipped_steps=3)
        ends.append(caught.value.result.history[-1])
    assert [(row["step"], row["skipped_steps"]) for row in ends] == [(ends[0]["step"], 3)] * 2


def test_a_larger_batch_gets_a_higher_rate_and_small_sets_keep_a_small_one(use):
    use(GPU)
    rates = [
        potfit.fit(TRAIN, model=argon.MODEL, steps=10, verbose=False, devices=1, **batch).settings
        for batch in ({}, {"batch_atoms": 240})
    ]
    assert rates[0]["batch_atoms"] == 60 and rates[1]["learning_rate"] > rates[0]["learning_rate"]


def test_an_overflow_does_not_spoil_the_eigenbases_for_good():
    soap, gradient = scale_by_soap(block_size=4), jnp.arange(16.0).reshape(4, 4) % 5 - 2
    update, state = jax.jit(soap.update), soap.init(gradient)
    for scale in (1, 1e25, 1, 1):
        direction, state = update(scale * gradient, state)
    assert all(np.isfinite(own).all() for own in state) and np.abs(direction).max() > 0


def test_padding_is_spread_over_the_atoms():
    graph = Loader(TRAIN, (18,), 6.0).batch(Shape(2, 40, 30, 24), [[0]]).graph
    assert np.bincount(graph.neighbors[~graph.edge_mask]).max() <= 2 * 24


def calibrated():
    potential = potfit.load(Path(__file__).parent / "stored/calibrated_1/local.h5")
    atoms = bulk("Cu", cubic=True) * (2, 1, 1)
    atoms.numbers = np.resize(potential.elements, len(atoms))
    return potential, atoms, ("energy", "forces", "stress", "force_uncertainty")


def ions():
    atoms = bulk("NaCl", "rocksalt", a=5.6, cubic=True)
    return potfit.Potential(Ions(), {}), atoms, ("energy", "forces", "stress")


@pytest.mark.parametrize(("make", "far"), [(calibrated, 1e5), (ions, 0)])
@pytest.mark.filterwarnings("ignore::potfit.UncertaintyWarning")
def test_a_kept_table_gives_what_a_new_search_does(use, monkeypatch, make, far):
    (potential, atoms, names), random, searches = make(), np.random.default_rng(0), []
    search = kept_table.structure_edges
    monkeypatch.setattr(kept_table, "structure_edges", lambda *a: searches.append(a) or search(*a))
    atoms.positions += far
    calculators = []
    for profile in (CPU, GPU):
        use(profile)
        calculators.append(potfit.Calculator(potential, engine="jax", dtype="float32"))
        calculators[-1].get_forces(atoms)
    for _ in range(12):
        atoms.positions += random.normal(0.03, 0.02, (len(atoms), 3))
        atoms.set_cell(atoms.cell @ (np.eye(3) + random.normal(0, 1e-3, (3, 3))), scale_atoms=True)
        for name in names:
            expected, found = (own.get_property(name, atoms) for own in calculators)
            assert found == pytest.approx(expected, rel=2e-4, abs=1e-4), name
    assert 1 < len(searches) < 6
    close = Atoms(atoms.numbers[:2], [[0, 0, 0], [1e-3, 0, 0]], cell=atoms.cell, pbc=True)
    with pytest.raises(potfit.PotfitError, match="coincide"):
        calculators[1].get_forces(close)


@pytest.mark.parametrize(
    ("visible", "tasks", "others", "expected"),
    [
        ("0", 4, {"SLURM_GPUS_PER_TASK": "1"}, [0]),
        ("0", 4, {}, [0]),
        ("2,3", 4, {"SLURM_GPUS_PER_TASK": "2"}, [0, 1]),
        ("0,1,2,3", 4, {}, [1]),
        ("0,1,2,3", 2, {}, [2, 3]),
        ("0,1,2,3", 1, {"SLURM_LOCALID": "0"}, [0, 1, 2, 3]),
        ("", 4, {}, None),
    ],
)
def test_each_slurm_task_takes_gpus_that_it_sees(visible, tasks, others, expected):
    slurm = {"SLURM_STEP_NUM_TASKS": str(2 * tasks), "SLURM_STEP_NUM_NODES": "2"}
    slurm |= {"SLURM_LOCALID": "1", "CUDA_VISIBLE_DEVICES": visible}
    assert gpus_of_task(slurm | others) == expected


def test_a_failed_exchange_keeps_its_message():
    processes = Processes()
    processes.size = 2
    with pytest.raises(potfit.PotfitError, match="out of memory"), processes.noticing_losses():
        raise ValueError("NCCL operation failed: out of memory")


def test_a_card_without_cuda_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(runtime.importlib.metadata, "entry_points", lambda group: [])
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert not runtime.has_idle_gpu(tmp_path)
    (tmp_path / "nvidia0").touch()
    assert runtime.has_idle_gpu(tmp_path) == (not jax.config.values["jax_platforms"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not runtime.has_idle_gpu(tmp_path)


def test_the_cpu_stays_beside_a_named_platform():
    script = "import jax, potfit.runtime as r; r.configure_jax(); print(jax.config.jax_platforms)"
    environment = os.environ | {"JAX_PLATFORMS": "cuda"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment) == b"cuda,cpu\n"


def test_a_block_of_jax_md_steps_has_no_callback():
    from potfit.dynamics.jax_md_modules import simulate
    from potfit.export import jax_md

    potential = potfit.Potential(argon.MODEL, argon.MODEL.init(jax.random.key(0)))
    system = jax_md.to_jax_md(potential, bulk("Ar", cubic=True))
    start, step = simulate.nve(system.energy, system.shift, 0.1)
    neighbor = system.allocate()
    state = start(jax.random.key(0), system.positions, 0.01, mass=system.masses, neighbor=neighbor)
    block = jax_md._advance.lower(step, state, neighbor, 10, system.box, {}).as_text()
    assert "callback" not in block
    assert "callback" in jax.jit(step).lower(state, neighbor=neighbor).as_text()
