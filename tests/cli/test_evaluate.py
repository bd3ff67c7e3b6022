import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import potfit
from potfit import report
from potfit.cli import app
from potfit.data.sources import collection as reading
from potfit.evaluation import streaming
from potfit.models import LennardJones
from tests.structures import untrained

INPUTS = Path(__file__).parent.parent / "inputs"


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=False)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "potential.h5"
    untrained(LennardJones((29,), 4.0, sigma=2.2)).save(path)
    return path


def test_the_table_and_the_json_are_those_of_python(path):
    data = INPUTS / "missing_labels.xyz"
    errors = potfit.evaluate(path, data)
    assert str(errors) in run("-m", "potfit", "eval", path, data).stdout
    assert json.loads(run("-m", "potfit", "eval", path, data, "--json").stdout) == errors.to_dict()


def invoke(*arguments):
    """In this process, which saves importing jax again."""
    return CliRunner().invoke(app, ["eval", *map(str, arguments)], catch_exceptions=False).stdout


def test_flags_add_the_tables_and_the_files_of_python(path, tmp_path):
    data, flags = INPUTS / "missing_labels.xyz", ["--by", "element", "--by", "force", "--worst", 2]
    errors = potfit.evaluate(path, data)
    text = invoke(path, data, *flags, "--predictions", tmp_path / "out.xyz")
    for table in (errors.by("element"), errors.by("force"), errors.worst_atoms(2)):
        assert str(table) in text
    written = potfit.read(tmp_path / "out.xyz", labels="predicted")
    assert (written.forces == errors.predictions.forces).all()

    found = json.loads(invoke(path, data, *flags, "--json"))
    assert found.pop("by")["force"] == list(errors.by("force"))
    assert found.pop("worst_frames") == list(errors.worst_frames(2))
    assert len(found.pop("worst_atoms")) == 2 and found == errors.to_dict()


def test_a_large_store_is_streamed_unless_its_predictions_are_wanted(path, tmp_path, monkeypatch):
    store = tmp_path / "frames.h5"
    potfit.read(INPUTS / "missing_labels.xyz").write(store)
    kept = json.loads(invoke(path, store, "--json"))
    monkeypatch.setattr(streaming, "_MOST_ATOMS_IN_MEMORY", 1)
    assert "Labels:" in invoke(path, store, "--predictions", tmp_path / "out.csv")
    monkeypatch.setattr(reading, "read_file", None)
    assert json.loads(invoke(path, store, "--json")) == kept


def test_streaming_applies_the_reading_flags(path):
    flags = [INPUTS / "clean.xyz", "--energy-unit", "kJ/mol", "--json"]
    assert invoke(path, *flags, "--stream") == invoke(path, *flags) != invoke(path, *flags[::3])


def test_potentials_are_compared_by_their_paths(path, tmp_path):
    data, other = INPUTS / "clean.xyz", tmp_path / "other.h5"
    untrained(LennardJones((29,), 4.0, sigma=2.2), references={29: -3.0}).save(other)
    assert str(potfit.compare([path, other], data)) in invoke(path, data, "--compare", other)
    found = json.loads(invoke(path, data, "--compare", other, "--json"))
    assert found[str(other)] == potfit.evaluate(other, data).to_dict() != found[str(path)]


def test_the_report_is_written(path, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "measure", lambda contents: None)
    monkeypatch.setattr(report, "draw", lambda contents: None)
    invoke(path, INPUTS / "clean.xyz", "--report", tmp_path / "page.html")
    assert "clean.xyz" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--by", "elements"], "Did you mean 'element'"),
        (["--report", "potential.h5"], "web page"),
        (["--predictions", INPUTS / "clean.xyz"], "one of the inputs"),
        (["--stream", "--predictions", "out.xyz"], "cannot be used"),
    ],
)
def test_wrong_flags_are_refused_before_the_work(path, flags, message, monkeypatch):
    monkeypatch.setattr(potfit, "evaluate", None)
    with pytest.raises(potfit.PotfitError, match=message):
        invoke(path, INPUTS / "clean.xyz", *flags)


@pytest.mark.parametrize(
    ("name", "message"), [("all_electron.xyz", "is Au"), ("same_position.xyz", "coincide")]
)
def test_bad_input_exits_with_2_and_no_traceback(path, name, message):
    result = run("-m", "potfit", "eval", path, INPUTS / name)
    assert result.returncode == 2
    assert name in result.stderr and message in result.stderr and "Traceback" not in result.stderr


def test_help_loads_no_heavy_library():
    result = run("-X", "importtime", "-m", "potfit", "--help")
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "eval" in result.stdout and "typer" in loaded
    assert not loaded & {"jax", "numpy", "ase", "h5py", "pydantic"}


def test_importing_changes_no_setting_of_jax():
    script = (
        "import jax, os; before = dict(jax.config.values), dict(os.environ); import potfit; "
        "[getattr(potfit, name) for name in dir(potfit)]; "
        "print(all(jax.config.values[k] == v for k, v in before[0].items()), "
        "before[1] == os.environ)"
    )
    assert run("-c", script).stdout.split() == ["True", "True"]
