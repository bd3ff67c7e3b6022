"""The report, read by a parser and by headless Chromium."""

import dataclasses
import html.parser
import re
import shlex

import pytest
import yaml

import potfit
from potfit import report
from potfit.models import LennardJones
from potfit.report import measuring, write_fit_report
from potfit.support.wording import in_thousandths
from tests import argon
from tests.browser import assert_page_fits
from tests.structures import untrained

MARKUP = "<img src=x><script>document.title='changed'</script>&amp;$x^{$"
HISTORY = [
    {"step": 0, "epoch": 0.0, "frames": 0, "seconds": 2.0, "valid_forces_rmse": 0.5},
    {"step": 9, "epoch": 3.0, "frames": 72, "seconds": 4.0, "valid_forces_rmse": 0.0123},
]
SETTINGS = {"model": "pair", "epochs": 3, "group_weights": {MARKUP: 2.0}}


class Page(html.parser.HTMLParser):
    """The text of each section, and every tag."""

    def __init__(self, path):
        super().__init__()
        self.sections, self.tags, self.code, self._name = {}, [], [], None
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag == "section":
            self._name = dict(attributes)["id"]

    def handle_data(self, text):
        if self._name:
            self.sections[self._name] = f"{self.sections.get(self._name, '')} {text}"
        if self.tags and self.tags[-1][0] == "pre":
            self.code.append(text)

    def count(self, wanted):
        return sum(tag == wanted for tag, _ in self.tags)


@pytest.fixture(scope="module")
def potential():
    return untrained(LennardJones((18,), argon.CUTOFF, 1.02 * argon.EPSILON, argon.SIGMA))


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    frames = argon.frames(6, seed=1)
    frames[0].info["config_type"] = MARKUP
    potfit.read(frames).write(folder / "<b> valid.xyz")
    argon.TRAIN.write(folder / "train.xyz")
    return {
        "train": potfit.read(folder / "train.xyz"),
        "valid": potfit.read(folder / "<b> valid.xyz"),
    }


@pytest.fixture(scope="module")
def whole(tmp_path_factory, potential, sets):
    """A report with all the time that it wants, but for a short check."""
    path = tmp_path_factory.mktemp("run") / "report.html"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(measuring, "_LONGEST_CHECK", 6)
        write_fit_report(path, potential, sets, HISTORY, SETTINGS, 3000, [MARKUP])
    return path


def test_the_whole_report_has_the_verdict_first_and_the_right_numbers(whole, potential, sets):
    page, errors = Page(whole), potfit.evaluate(potential, sets["valid"])
    assert list(page.sections)[:10] == [
        *("verdict", "data", "audit", "errors", "plots", "worst", "stability", "fit", "speed"),
        "settings",
    ]
    assert not re.search("failed|no time (for plots|to predict)", page.sections.get("left-out", ""))
    assert f"Force RMSE {in_thousandths(errors['forces'].rmse)} " in page.sections["verdict"]
    assert "Relative force error 2.00 " in page.sections["verdict"]
    worst = errors.worst_frames(1)[0]
    assert f"{worst['file']} {worst['frame']} " in page.sections["worst"]
    assert "36 frames a second" in page.sections["speed"] and "MD step" in page.sections["speed"]
    assert SETTINGS in [yaml.safe_load(text) for text in page.code if text.startswith("model:")]
    command = shlex.split(next(text for text in page.code if text.startswith("potfit fit")))
    assert command[2:5] == [sets["train"].sources[0].name, "--valid", worst["file"]]


def test_names_stay_text_and_nothing_is_loaded_from_outside(whole):
    page = Page(whole)
    assert all(MARKUP in page.sections[name] for name in ("verdict", "data", "errors", "worst"))
    assert not page.count("script") and not page.count("link") and page.count("img") >= 8
    for _, attributes in page.tags:
        assert attributes.get("src", "data:").startswith("data:")
        assert attributes.get("href", "#").startswith("#")


def test_chromium_shows_every_picture_within_the_window(whole, browser):
    browser.get(whole.as_uri())
    assert browser.title == "potfit: Report of a fit"
    assert browser.find_element("id", "verdict").location["y"] < 200
    verdict = browser.find_element("class name", "verdict")
    assert verdict.value_of_css_property("border-left-width") == "6px"
    assert len(browser.find_elements("tag name", "img")) == Page(whole).count("img")
    assert_page_fits(browser)


@pytest.mark.parametrize(
    "history", [HISTORY, [{"regularisation": 1e-4, "valid_forces_rmse": 0.0123}]]
)
def test_without_time_nothing_is_run_and_the_page_says_how_to_get_the_rest(
    tmp_path, potential, sets, history
):
    errors = {"valid": potfit.Errors(potfit.evaluate(potential, sets["valid"]))}
    fresh = dataclasses.replace(potential)
    write_fit_report(tmp_path / "report.html", fresh, sets, history, SETTINGS, 0, errors=errors)
    page = Page(tmp_path / "report.html")
    assert not any(fresh.compiled.values()) and not page.count("img")
    assert "Not checked for molecular dynamics" in page.sections["verdict"]
    assert in_thousandths(errors["valid"]["forces"].mae) in page.sections["errors"]
    assert " 12.3" in page.sections["fit"]
    assert f"potfit eval {tmp_path / 'potential.h5'}" in page.sections["left-out"]
    assert "potfit check" in page.sections["left-out"]


def test_a_short_budget_takes_a_sample_and_says_so(tmp_path, potential, sets, monkeypatch):
    monkeypatch.setattr(measuring, "_SAMPLE_ATOMS_PER_SECOND", 0.01)
    monkeypatch.setattr(measuring, "_FOR_FIGURES", 1e9)
    monkeypatch.setattr(report, "draw", lambda contents: None)
    write_fit_report(tmp_path / "report.html", potential, {"train": sets["train"]}, [], {}, 1000)
    page = Page(tmp_path / "report.html")
    assert re.search(r"from \d of 24 training frames", page.sections["left-out"])
    assert re.search(r"On \d of 24 training frames", page.sections["verdict"])
    assert "No frames were held out" in page.sections["verdict"]


def test_wrong_labels_spoil_the_verdict_and_a_failing_part_spares_the_rest(
    tmp_path, potential, monkeypatch
):
    def fail(*_, **__):
        raise potfit.PotfitError("It is too large.")

    monkeypatch.setattr(measuring.stability, "check", fail)
    monkeypatch.setattr(report, "draw", lambda contents: None)
    flipped = dataclasses.replace(argon.TRAIN, forces=-argon.TRAIN.forces)
    potfit.evaluate(potential, flipped).write_report(tmp_path / "report.html", seconds=3000)
    page = Page(tmp_path / "report.html")
    assert "Do not rely" in page.sections["verdict"] and "202%" in page.sections["verdict"]
    assert "stability failed. It is too large." in page.sections["left-out"]
    assert "worst" in page.sections


def test_a_report_cannot_replace_another_kind_of_file(tmp_path, potential, sets):
    with pytest.raises(potfit.PotfitError, match=r"End its name in \.html"):
        potfit.evaluate(potential, sets["valid"]).write_report(tmp_path / "potential.h5")


@pytest.mark.parametrize(("steps", "headline"), [(20, "Not checked"), (100, "No problem found")])
def test_a_few_steps_are_too_little_to_pass(tmp_path, potential, monkeypatch, steps, headline):
    def check(potential, data, seconds):
        return real(potential, data[0], steps=steps, temperature=20)

    real = measuring.stability.check
    monkeypatch.setattr(measuring.stability, "check", check)
    monkeypatch.setattr(report, "draw", lambda contents: None)
    potfit.evaluate(potential, argon.TRAIN).write_report(tmp_path / "report.html", seconds=30)
    assert headline in Page(tmp_path / "report.html").sections["verdict"]
