"""The manual: its examples run, and its generated pages are current."""

import doctest
import inspect
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from ase.build import bulk

import potfit
from potfit import learn, thermo
from tests import argon
from tests.export.potentials import need_lammps

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "docs/tools/reference.py"))
FUNCTIONS = {
    f"{module}.{name}": own
    for module, name, own in REFERENCE["public"]()
    if inspect.isfunction(own) or own is potfit.Calculator
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("examples")
    argon.TRAIN.write(path / "train.xyz")
    argon.VALID.write(path / "test.xyz")
    potfit.fit(argon.TRAIN, model="pair", cutoff=6, out=path / "run", report=False, verbose=False)
    return path


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_public_function_has_an_example_that_runs(name, folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = {"np": np, "potfit": potfit, "learn": learn, "thermo": thermo}
    names["atoms"] = bulk("Ar", cubic=True)
    example = doctest.DocTestParser().get_doctest(FUNCTIONS[name].__doc__, names, name, name, 0)
    failed, attempted = doctest.DocTestRunner().run(example)
    plt.close("all")
    assert attempted and not failed


def test_the_generated_pages_are_current():
    for name, text in REFERENCE["pages"]().items():
        assert (ROOT / "docs" / name).read_text("utf-8") == text, "Run make docs."


def test_troubleshooting_quotes_real_messages():
    source = " ".join(own.read_text("utf-8") for own in (ROOT / "potfit").rglob("*.py"))
    source = re.sub(r'"\s+f?"', "", source)
    quoted = re.findall(
        r"^\| `(.+?)` \|", (ROOT / "docs/troubleshooting.md").read_text("utf-8"), re.M
    )
    assert len(quoted) > 20 and not [own for own in quoted if own not in source]


def test_one_version_is_stated_everywhere():
    assert f"\nversion: {potfit.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert f"\n## {potfit.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def test_the_tutorial_leads_to_a_warm_crystal_in_lammps(tmp_path):
    text = (
        (ROOT / "docs/tutorial.md")
        .read_text("utf-8")
        .replace("--time 1m", "--epochs 2 --model local --set report=false")
    )
    script = "".join(
        code if language == "sh" else f"python - <<'END'\n{code}END\n"
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.S)
    )
    (tmp_path / "data").symlink_to(ROOT / "data")
    folders = [Path(sys.executable).parent, Path(need_lammps()).parent, os.environ["PATH"]]
    environment = os.environ | {
        "PATH": os.pathsep.join(map(str, folders)),
        "JAX_NUM_CPU_DEVICES": "1",
        "JAX_DISABLE_MOST_OPTIMIZATIONS": "0",
    }
    done = subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0 and "They match." in done.stdout, done.stderr
    assert float(re.search(r"lattice_a +(\S+)", done.stdout)[1]) == pytest.approx(3.63, abs=0.01)
    assert float(re.search(r"\n +1000 +\S+ +\S+ +(\S+)", done.stdout)[1]) == pytest.approx(
        10.92, abs=0.08
    )
