"""Files that earlier versions wrote, which must go on working."""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import potfit
from tests.argon import flat

STORED = Path(__file__).parents[1] / "stored"
CONFIG = STORED / "run_1" / "config.yaml"


@pytest.mark.parametrize("name", ["run_1", "run_1_soap"])
def test_a_checkpoint_of_version_1_leads_where_it_led_when_written(tmp_path, name):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    expected = json.loads((STORED / f"{name}.json").read_text())
    result = potfit.fit(STORED / "run_1_data.h5", config=STORED / name / "config.yaml", out=run)
    assert flat(result.potential) == pytest.approx(expected["weights"], rel=1e-6, abs=1e-9)
    assert result.history[1]["seconds"] == expected["seconds"]


def test_a_config_of_version_1_gives_a_new_fit_all_its_settings_and_todays_physics():
    result = potfit.fit(STORED / "run_1_data.h5", config=CONFIG)
    stated = {
        name: own for name, own in yaml.safe_load(CONFIG.read_text()).items() if own is not None
    }
    assert {name: result.settings[name] for name in stated} == stated
    assert result.history[-1]["valid_loss"] < result.history[0]["valid_loss"]
    assert result.potential.model.terms[0].least_coordination
