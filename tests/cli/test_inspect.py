import dataclasses
import json
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from potfit import cli
from potfit.cli.data import inspect
from potfit.data import ReadOptions

INPUTS = Path(__file__).parents[1] / "inputs"
app = typer.Typer(rich_markup_mode=None)
app.command()(inspect)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_json_names_the_faults_and_the_flags_mend_them(public_data):
    problems = json.loads(run(public_data / "tantalum", "--json"))["problems"]
    faults = [problem for problem in problems if problem["certain"]]
    assert {(p["target"], p["kind"]) for p in faults} == {("stress", "unit"), ("stress", "sign")}
    assert "--stress-unit bar" in faults[0]["mend"]
    assert faults[0]["files"][str(public_data / "tantalum/Liquid.xyz")] == [0, 1, 2]
    flags = ("--stress-unit", "bar", "--stress-sign", "compression")
    assert "Fault" not in run(public_data / "tantalum", *flags)


def test_text_shows_groups_as_typed_and_shared_frames():
    text = run(INPUTS / "atom_weights.xyz", "--test", INPUTS / "clean.xyz")
    assert "<b>défaut</b> & =1+1" in text
    assert "Warning (geometry, overlap)" in text


@pytest.mark.parametrize("command", ["inspect", "convert", "eval"])
def test_every_reading_option_has_a_flag(command):
    text = CliRunner().invoke(cli.app, [command, "--help"]).stdout
    for field in dataclasses.fields(ReadOptions):
        assert f"--{field.name.replace('_', '-')} " in text


def test_the_commands_import_nothing_heavy():
    code = (
        "import sys, potfit.cli.data, potfit.cli.data;"
        "print({'numpy', 'ase', 'jax'} & set(sys.modules));"
        "import potfit.audit.inspection;"
        "print({'jax', 'h5py', 'scipy', 'ase.io'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["set()"] * 2


def test_eval_reads_with_the_flags(tmp_path):
    from potfit.models import LennardJones
    from tests.structures import untrained

    path = tmp_path / "potential.h5"
    untrained(LennardJones((29,), 4.0, sigma=2.2)).save(path)
    arguments = ["eval", str(path), str(INPUTS / "clean.xyz"), "--json", "--skip-frames", "1"]
    errors = json.loads(CliRunner().invoke(cli.app, arguments, catch_exceptions=False).stdout)
    assert (errors["energy"]["count"], errors["forces"]["count"]) == (1, 6)
