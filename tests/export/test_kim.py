"""The compiled model in LAMMPS and in ASE's KIM calculator, and the guard on both routes."""

import json
import os
import re
import subprocess
from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase import Atoms

import potfit
from potfit.export import to_kim, to_lammps
from potfit.export.lammps.running import run_lammps
from potfit.inference.estimator import domain_estimator
from potfit.inference.evaluator import Evaluator
from potfit.inference.native import building
from tests.export.potentials import crystal, in_ase, potential_of
from tests.export.test_lammps import check, point

pytestmark = pytest.mark.filterwarnings("ignore::potfit.UncertaintyWarning")


def record_of(folder):
    return json.loads((folder / "export.json").read_text())


def test_newton_off_a_short_ghost_cutoff_and_threads_change_nothing(lmp, tmp_path):
    folder, atoms = to_lammps(potential_of("equivariant"), tmp_path), crystal((6, 2, 2))
    script = point(folder, "off", atoms, ["C", "O"], "metal\nnewton off")
    script = script.replace("run 0", "comm_modify cutoff 1\nneighbor 2.5 bin\nrun 0")
    run_lammps(folder, script, 2, lmp, OMP_NUM_THREADS="2")
    expected = in_ase("equivariant", atoms)
    virials = check(folder, "off", expected)
    np.testing.assert_allclose(
        virials.sum(axis=0) / atoms.cell.volume, expected["stress"], atol=1e-5
    )


@pytest.mark.parametrize(
    "commands",
    ["minimize 0 0 10 50", "fix swap all atom/swap 1 10 7 3000 ke no types 1 2\nrun 3"],
    ids=["minimize", "swap"],
)
def test_minimisation_and_swaps_end_at_the_energy_that_ase_gives(commands, lmp, tmp_path):
    folder, start = to_lammps(potential_of("equivariant"), tmp_path), crystal((4, 1, 1))
    ase.io.write(folder / "start.data", start, format="lammps-data", masses=True)
    script = f"units metal\nread_data start.data\ninclude potential.in\n{commands}\n"
    run_lammps(folder, script + 'print "$(pe)" file energy\nwrite_data end.data nocoeff\n', 2, lmp)
    end = ase.io.read(folder / "end.data", format="lammps-data", atom_style="atomic")
    energy = in_ase("equivariant", end)["energy"]
    assert np.loadtxt(folder / "energy") == pytest.approx(energy, abs=1e-6)
    assert abs(energy - in_ase("equivariant", start)["energy"]) > 1e-3


def test_an_atom_that_is_taken_out_of_the_lists_counts_as_alone(lmp, tmp_path):
    folder, atoms = to_lammps(potential_of("equivariant"), tmp_path), crystal((3, 3, 3))
    hiding = "group hidden id 5\nneigh_modify exclude group hidden all\nrun 0"
    run_lammps(folder, point(folder, "rest", atoms, ["C", "O"]).replace("run 0", hiding), 1, lmp)
    parts = atoms[np.arange(len(atoms)) != 4], Atoms(atoms.numbers[4:5])
    calculator = potfit.Calculator(potential_of("equivariant"))
    energy = sum(map(calculator.get_potential_energy, parts))
    assert np.loadtxt(folder / "rest.totals")[0] == pytest.approx(energy, abs=1e-6)


IN_ASE = """
import sys, ase.io, numpy
from ase.calculators.kim import KIM
atoms = ase.io.read("frame.xyz")
atoms.calc = KIM(sys.argv[1])
numpy.savez("found", energy=atoms.get_potential_energy(), forces=atoms.get_forces(),
            stress=atoms.get_stress())
"""


def test_a_model_that_is_built_again_without_warnings_runs_in_ase(lmp, tmp_path, all_cores):
    folder = to_kim(potential_of("equivariant"), tmp_path / "a folder")
    name = record_of(folder)["model"]
    for library in folder.glob("*/*.so"):
        library.unlink()
    compiler = tmp_path / "strict"
    compiler.write_text('#!/bin/sh\nexec c++ "$@" -O0 -Wall -Wextra -Wshadow -Wpedantic -Werror\n')
    compiler.chmod(0o755)
    subprocess.run(["sh", folder / "build.sh"], env=os.environ | {"CXX": str(compiler)}, check=True)

    ase.io.write(tmp_path / "frame.xyz", crystal())
    # `make lammps` puts kimpy beside LAMMPS.
    python, variables = Path(lmp).parent / "python", {"KIM_API_PORTABLE_MODELS_DIR": str(folder)}
    subprocess.run(
        [python, "-c", IN_ASE, name], cwd=tmp_path, env=os.environ | variables, check=True
    )
    expected = in_ase("equivariant", crystal())
    for key, found in np.load(tmp_path / "found.npz").items():
        np.testing.assert_allclose(found, expected[key], rtol=0, atol=1e-5)
    assert potfit.export.verify(potential_of("equivariant"), folder, lmp=lmp).differences


def test_a_cut_file_of_parameters_is_named(lmp, tmp_path):
    (path,) = to_lammps(potential_of("local"), tmp_path).glob("*/parameters.bin")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(potfit.PotfitError, match=r"parameters\.bin is damaged"):
        run_lammps(tmp_path, "include example.in\n", 1, lmp)


def test_the_export_says_why_it_takes_mliap(tmp_path, monkeypatch):
    program = tmp_path / "lmp"
    program.write_text("#!/bin/sh\nprintf 'Installed packages:\\nML-IAP PYTHON\\nList of'\n")
    program.chmod(0o755)
    record = record_of(to_lammps(potential_of("local"), tmp_path / "out", lmp=program))
    assert "lacks the package KIM" in record["choice"] and "PYTHON" in record["packages"]

    monkeypatch.setenv("CXX", "absent")
    monkeypatch.setattr(building, "cache_folder", lambda: tmp_path)
    assert (
        "no C++ compiler" in record_of(to_lammps(potential_of("local"), tmp_path / "out"))["choice"]
    )
    with pytest.raises(potfit.PotfitError, match="kim cannot be used"):
        to_lammps(potential_of("local"), tmp_path / "out", pair_style="kim")


@pytest.fixture(scope="module", params=["equivariant", "eam_and_network"])
def calibrated(request):
    """It knows a crystal, and has errors of 0.2 eV/Å there."""
    potential, frames, random = potential_of(request.param), [], np.random.default_rng(0)
    calculator = potfit.Calculator(potential)
    for seed in range(40):
        frames.append(atoms := crystal())
        atoms.rattle(0.02, seed=seed)
        atoms.arrays["forces"] = calculator.get_forces(atoms) + random.normal(0, 0.2, (8, 3))
    return potfit.calibrate(potential, frames[:30], frames[30:])


def damaged_crystal():
    atoms = crystal() * (3, 4, 4)
    center = np.linalg.norm(atoms.get_scaled_positions() - 0.5, axis=1).argmin()
    atoms.positions[center] += [0.6, 0.5, 0.1]
    return atoms


@pytest.mark.parametrize("style", ["kim", "mliap"])
def test_the_guard_reports_the_first_uncertain_atom_or_stops(calibrated, style, lmp, tmp_path):
    estimator, atoms = domain_estimator(calibrated), damaged_crystal()
    loader = calibrated.loader_for(potfit.read([atoms]), ())
    expected = estimator(Evaluator(calibrated).domain(loader.edges, loader.species, len(atoms))[0])
    folder = to_lammps(calibrated, tmp_path / "reports", pair_style=style)
    assert "potfit:" not in run_lammps(folder, point(folder, "calm", crystal(), ["C", "O"]), 1, lmp)

    (folder / "uncertain.xyz").write_text("mine")
    output = run_lammps(folder, point(folder, "bad", atoms, ["C", "O"]) + "run 2\n", 1, lmp)
    (reported,) = re.findall(r"WARNING: potfit: .* uncertain by (\S+) .* uncertain_2.xyz", output)
    assert float(reported) == pytest.approx(expected.max(), rel=0.01)
    assert (folder / "uncertain.xyz").read_text() == "mine"
    (around,) = potfit.read(folder / "uncertain_2.xyz").to_atoms()
    calculator = potfit.Calculator(calibrated)
    energy = calculator.get_potential_energies(atoms)[expected.argmax()]
    assert calculator.get_potential_energies(around)[0] == pytest.approx(energy, abs=1e-5)

    folder = to_lammps(calibrated, folder, pair_style=style, max_uncertainty=expected.max() / 2)
    with pytest.raises(potfit.PotfitError, match="ERROR: potfit: the force on"):
        run_lammps(folder, point(folder, "bad", atoms, ["C", "O"]), 2, lmp)
    assert potfit.export.verify(calibrated, folder, lmp=lmp).differences


def test_a_limit_needs_an_uncertainty(tmp_path):
    assert "Nothing warns" in record_of(to_kim(potential_of("local"), tmp_path))["guard"]
    for export in (to_kim, to_lammps):
        with pytest.raises(potfit.PotfitError, match="potfit calibrate"):
            export(potential_of("ace"), tmp_path / "out", max_uncertainty=0.5)
        with pytest.raises(potfit.PotfitError, match="positive force"):
            export(potential_of("ace"), tmp_path / "out", max_uncertainty=-1)
