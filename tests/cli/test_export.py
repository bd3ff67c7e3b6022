import dataclasses
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import potfit
from potfit.cli import app
from tests.export.potentials import need_lammps, potential_of


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "potential.h5"
    dataclasses.replace(potential_of("morse"), metadata={"caveats": ["Mind the gap."]}).save(path)
    return path


def test_an_export_is_verified_on_two_ranks(path, tmp_path):
    out = tmp_path / "a folder with $igns # in it"
    flags = ["--elements", "O", "C", "--verify", "--ranks", "2", "--lmp", need_lammps()]
    command = [sys.executable, "-m", "potfit", "export", path, "--to", "lammps", "--out", out]
    result = subprocess.run([*command, *flags], capture_output=True, encoding="utf-8", timeout=300)
    assert result.returncode == 0, result.stderr
    assert "types 1 O, 2 C" in result.stdout and "on 2 ranks" in result.stdout
    assert "Mind the gap." in result.stdout
    rows = [line.split() for line in result.stdout.splitlines() if " eV/" in line]
    assert [row[0] for row in rows] == ["energy", "forces", "stress"]
    assert all(float(row[2]) < float(row[3]) for row in rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--to gromacs", "no non-bonded tables"),
        ("--to i-pi", "SocketClient"),
        ("--to jax-md", "to_jax_md"),
        ("--to amber", "Choose lammps"),
        ("--to openmm --elements C O", "only for --to lammps"),
        ("--to lammps --ranks 2", "Add --verify"),
        ("--to lammps C O", "unexpected"),
        ("--to lammps --elements C,H", "does not know H"),
    ],
)
def test_a_pairing_that_cannot_work_is_refused(flags, message, path, tmp_path):
    arguments = ["export", str(path), "--out", str(tmp_path / "out"), *flags.split()]
    error = CliRunner().invoke(app, arguments).exception
    assert isinstance(error, potfit.PotfitError) and message in str(error)
    assert not (tmp_path / "out").exists()
