import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import potfit
from potfit import PotfitError, thermo
from tests.argon import flat
from tests.thermo import killable, systems


@pytest.mark.parametrize("method", ["difftre", "posterior"])
def test_a_killed_run_ends_where_an_unbroken_one_does(method, tmp_path):
    command = [sys.executable, "-m", "tests.thermo.killable", method, tmp_path, "5"]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=300)
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "potential.h5").exists()
    before = (tmp_path / "history.csv").read_text()

    resumed = killable.run(method, tmp_path)
    np.testing.assert_array_equal(flat(resumed), flat(killable.run(method)))
    np.testing.assert_array_equal(flat(resumed), flat(potfit.load(tmp_path)))
    after = (tmp_path / "history.csv").read_text()
    assert after.startswith(before) and len(after) > len(before) and before.count("\n") > 2


@pytest.mark.parametrize("method", ["difftre", "posterior"])
def test_a_checkpoint_of_version_1_goes_on(method, tmp_path):
    shutil.copytree(killable.STORED / method, tmp_path, dirs_exist_ok=True)
    before = (tmp_path / "history.csv").read_text()
    resumed, unbroken = killable.run(method, tmp_path), killable.run(method)
    assert (tmp_path / "history.csv").read_text().startswith(before)
    found, expected = (
        thermo.bonded_parameters(potential.members[-1])["bonds"]["A", "A"]
        for potential in (resumed, unbroken)
    )
    # Another processor rounds otherwise, and the trajectories part.
    assert found == pytest.approx(expected, rel=0.01)


def test_a_folder_resumes_its_own_run_only(tmp_path, capsys):
    data, settings = systems.exact_dimers(200, 2.2, 1.5), {"frames": 320, "out": tmp_path}
    first, again = (
        thermo.relative_entropy(systems.spring(), data, 300, updates=2, **settings) for _ in "12"
    )
    assert first.history == again.history and "Resuming from step 2" in capsys.readouterr().out
    with pytest.raises(PotfitError, match="differs in: seed"):
        thermo.relative_entropy(systems.spring(), data, 300, updates=2, seed=1, **settings)
    with pytest.raises(PotfitError, match="holds a run of relative_entropy"):
        killable.run("difftre", tmp_path)
    with pytest.raises(PotfitError, match="relative_entropy"):
        potfit.fit(data, priors=systems.spring(), out=tmp_path)
