"""A script can silence or capture what a fit says, and no later failure costs it the potential."""

import logging

import numpy as np
import pytest

import potfit
from tests.argon import fit, flat

SHORT = {"steps": 12, "report": False}


def test_messages_go_to_the_logger_and_warnings_to_warnings(caplog, capsys):
    with pytest.warns(potfit.PotfitWarning, match="time is not used"):
        fit(**SHORT, time=100, verbose=True)
    assert {record.name for record in caplog.records} == {"potfit"}
    assert "Validation errors" in caplog.text and "Validation errors" in capsys.readouterr().out
    with caplog.at_level(logging.WARNING, "potfit"):
        fit(**SHORT, verbose=True)
    assert capsys.readouterr().out == ""


def fail_with(error):
    def fail(*_, **__):
        raise error

    return fail


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ("potfit.train.finalize.calibrate", "uncertainty"),
        ("potfit.report.write_fit_report", "report"),
    ],
)
def test_an_unforeseen_error_after_training_is_raised_with_the_potential_saved(
    part, words, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError) as caught:
        patch.setattr(part, fail_with(ZeroDivisionError()))
        fit(steps=12, out=tmp_path)
    (note,) = caught.value.__notes__
    assert words in note and str(tmp_path) in note
    saved = flat(potfit.load(tmp_path))
    np.testing.assert_array_equal(saved, flat(caught.value.result.potential))
    np.testing.assert_array_equal(saved, flat(fit(**SHORT, out=tmp_path).potential))


def test_a_calibration_that_the_data_rule_out_is_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "potfit.train.finalize.calibrate", fail_with(potfit.PotfitError("Too few."))
    )
    with pytest.warns(potfit.PotfitWarning, match="could not be calibrated.*Too few"):
        result = fit(**SHORT, out=tmp_path)
    np.testing.assert_array_equal(flat(potfit.load(tmp_path)), flat(result.potential))
