"""What the verdict must catch: rare frames with wrong energies, and elements left unchecked."""

import dataclasses
import itertools
import re

import numpy as np
import pytest
from ase.build import bulk, fcc100

import potfit
from potfit import report
from potfit.dynamics import probe
from potfit.models import LennardJones
from potfit.report import measuring, write_fit_report
from potfit.report.energies import by_turns_of_kinds, kind_errors
from potfit.support.wording import in_thousandths
from tests.report.test_report import MARKUP, Page
from tests.structures import untrained

GASES = ("Ne", "Ar", "Kr", "Xe")


@pytest.fixture(scope="module")
def potential():
    return untrained(LennardJones((10, 18, 36, 54), 6.0, 0.05, 3.3))


def crystal(symbols, seed=0):
    atoms = bulk("Ar", a=5.2, cubic=True)
    atoms.symbols = list(np.resize(symbols, 4))
    atoms.rattle(0.05, seed=seed)
    return atoms


@pytest.fixture(scope="module")
def data(potential):
    """594 crystals and 6 slabs without group names, labelled by the potential with some noise."""
    frames = [crystal(["Ar"], seed) for seed in range(594)]
    frames[300:300] = [fcc100("Ar", (1, 1, n), 5.2, vacuum=6, periodic=True) for n in range(3, 9)]
    bare = potfit.read(frames)
    found = potfit.evaluate(
        potential, dataclasses.replace(bare, energies=np.zeros(600))
    ).predictions
    noise = np.random.default_rng(0).normal(0, 0.002, found.forces.shape)
    return dataclasses.replace(bare, energies=found.energies, forces=found.forces + noise)


def shifted(data, frames, per_atom):
    energies = data.energies.copy()
    energies[frames] += per_atom * data.atom_counts[frames]
    return dataclasses.replace(data, energies=energies)


@pytest.fixture
def short_report(tmp_path, monkeypatch):
    """Writes a report that has time for some tens of frames, and gives its page and contents."""
    seen = []
    monkeypatch.setattr(measuring, "_SAMPLE_ATOMS_PER_SECOND", 0.1)
    monkeypatch.setattr(measuring, "_ATOMS_FOR_KINDS", 40)
    monkeypatch.setattr(measuring, "_FOR_FIGURES", 1e9)
    monkeypatch.setattr(report, "draw", seen.append)

    def write(potential, sets, **known):
        write_fit_report(tmp_path / "report.html", potential, sets, [], {}, 500, **known)
        return Page(tmp_path / "report.html"), seen[-1]

    return write


def test_one_frame_in_a_hundred_with_a_wrong_energy_is_caught_in_a_sample(
    potential, data, short_report
):
    sets = {"train": shifted(data, slice(300, 306), 0.29), "valid": data[:20]}
    page, contents = short_report(potential, sets)
    assert len(contents.evaluations["training"].predictions.data) < 100
    assert "Do not rely" in page.sections["verdict"]
    assert re.search(
        r"training frames are off: Ar surfaces[^;]* \(\d frames?, (about )?290 meV/atom too low\)",
        page.sections["verdict"],
    )
    assert "Ar bulk" not in page.sections["verdict"] and "Ar bulk" in page.sections["errors"]
    assert "are off" not in short_report(potential, sets | {"train": data})[0].sections["verdict"]


def test_the_header_has_the_frames_of_the_plots_and_the_caveats(potential, data, short_report):
    potential = dataclasses.replace(potential, metadata={"caveats": ["One.", MARKUP]})
    whole = potfit.Errors(potfit.evaluate(potential, data))
    page, contents = short_report(
        potential, {"train": data[:9], "valid": data}, errors={"valid": whole}
    )
    plotted, verdict = contents.evaluations["validation"], page.sections["verdict"]
    assert f"On {len(plotted.predictions.data)} of 600 validation frames" in verdict
    assert f"Force RMSE {in_thousandths(plotted['forces'].rmse)} " in verdict
    assert in_thousandths(whole["forces"].rmse) in page.sections["errors"]
    assert f"One. {MARKUP}" in verdict and not page.count("script")


def test_a_wrong_energy_zero_shows_even_without_time(potential, data, tmp_path):
    sets = {"train": data, "valid": shifted(data[:30], slice(None), 0.04)}
    errors = {"valid": potfit.Errors(potfit.evaluate(potential, sets["valid"]))}
    write_fit_report(tmp_path / "report.html", potential, sets, [], {}, 0, errors=errors)
    verdict = Page(tmp_path / "report.html").sections["verdict"]
    assert "with care" in verdict and "validation frames is 40.0 meV/atom" in verdict
    assert "not judged by kind" in verdict


@pytest.mark.parametrize(
    ("bias", "scatter", "wrong"),
    [(0.013, 0, True), (0.007, 0, False), (0, 0.013, False), (0, 0.03, True)],
)
def test_a_group_is_judged_by_its_bias_and_its_scatter(data, bias, scatter, wrong):
    names = np.array(["late" if index >= 580 else "early" for index in range(600)], object)
    named = dataclasses.replace(data, frame_fields={"config_type": names})
    predicted = shifted(data, slice(580, None), bias + scatter * np.resize([1, -1], 20)).energies
    worst = kind_errors(named, np.arange(600), predicted).rows["group"][0]
    assert (worst["name"], worst["frames"], worst["excess"] > 1) == ("late", 20, wrong)
    assert (worst["bias"], worst["rmse"]) == pytest.approx((bias, bias + scatter))
    first = by_turns_of_kinds(named)[:5]
    assert (first >= 580).any() and ((first >= 300) & (first < 306)).any()


SYSTEMS = [*([gas] for gas in GASES), ["Ne", "Ar"], ["Kr", "Xe"]]
FRAMES = [crystal(symbols) for symbols in SYSTEMS]


def test_check_covers_every_element_and_alloy(potential):
    result = potfit.check(potential, FRAMES, steps=20, temperature=20)
    formulas = {"Ne8", "Ar8", "Kr8", "Xe8", "Ar4Ne4", "Kr4Xe4"}
    assert sorted(run.label for run in result.runs) == sorted(2 * [*formulas])
    assert {state.label for state in result.equations_of_state} == formulas
    assert {found.label for found in result.crystals} >= set(GASES)
    assert any(text.startswith("Squeezing Ne-Kr, Ne-Xe, Ar-Kr, Ar-Xe") for text in result.left_out)


def test_check_names_what_it_skips(potential, monkeypatch):
    left_out = " ".join(potfit.check(potential, FRAMES[:3], steps=20, frames=1).left_out)
    assert "All but the dimers of Xe" in left_out
    assert len(re.search("Runs of (.*?)\\. Ask", left_out)[1].split(", ")) == 2
    # Each look at this clock takes 5 ms.
    ticks = itertools.count()
    monkeypatch.setattr(probe, "monotonic", lambda: 0.005 * next(ticks))
    short = potfit.check(potential, FRAMES[:4], seconds=3, temperature=20)
    assert short.verdict == "unchecked" and short.elements_missed
    assert f"{short.elements_missed[0]} heated" in " ".join(short.left_out)
    # With alloys, two starts hold all four elements.
    assert not potfit.check(potential, FRAMES, seconds=5, temperature=20).elements_missed
