import shutil
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from potfit import PotfitError, read
from potfit.cli.data import convert

INPUTS = Path(__file__).parents[1] / "inputs"
app = typer.Typer(rich_markup_mode=None)
app.command()(convert)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_there_and_back(tmp_path):
    files = [INPUTS / f"{name}.xyz" for name in ("atom_weights", "isolated_atom", "missing_labels")]
    assert "Wrote 6 frames" in run(*files, "--out", tmp_path / "a.h5")
    run(tmp_path / "a.h5", "--out", tmp_path / "b.xyz.gz")
    assert read(tmp_path / "b.xyz.gz").fingerprint() == read(files).fingerprint()


def test_flags_for_all_files_and_for_one(tmp_path):
    cut, clean = INPUTS / "cut_short.xyz", INPUTS / "clean.xyz"
    run(
        f"{cut}::keep_whole_frames::energy_unit=eV",
        clean,
        "--energy-unit",
        "meV",
        "--weight",
        0,
        "--out",
        tmp_path / "a.xyz",
    )
    data = read(tmp_path / "a.xyz")
    assert data.energies.tolist() == pytest.approx([-7.25, -0.00725, -0.0075])
    assert data.frame_weights.tolist() == [0, 0, 0]


def test_nothing_is_overwritten_unasked(tmp_path):
    path = Path(shutil.copy(INPUTS / "clean.xyz", tmp_path))
    with pytest.raises(PotfitError, match="--overwrite"):
        run(INPUTS / "slab.xyz", "--out", path)
    with pytest.raises(PotfitError, match="one of the inputs"):
        run(path, "--out", path, "--overwrite")
    with pytest.raises(PotfitError, match="cut off"):
        run(INPUTS / "cut_short.xyz", "--out", path, "--overwrite")
    assert path.read_bytes() == (INPUTS / "clean.xyz").read_bytes()
    run(INPUTS / "slab.xyz", "--out", path, "--overwrite")
    assert read(path).energies.tolist() == [-6]
