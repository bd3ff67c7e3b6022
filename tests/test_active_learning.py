"""The example of the whole loop, at its smallest."""

import os
import re

import pytest

from tests.test_examples import run


def test_a_round_of_active_learning_lowers_the_error_at_high_temperature(own_devices):
    if not os.environ.get("CI"):
        pytest.importorskip("tblite", reason="install potfit[xtb]")
    text = run("active_learning.py", "--rounds", "1", "--steps", "200")
    before, after = map(float, re.findall(r"RMSE (\d+) meV", text))
    assert after < 0.7 * before and "Verdict:" in text
