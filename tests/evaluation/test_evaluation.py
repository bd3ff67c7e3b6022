"""Breakdowns, worst frames, files and comparisons, against ASE's own Lennard-Jones calculator."""

import csv
import dataclasses
import sys

import ase.io
import numpy as np
import pytest
from ase.calculators.calculator import Calculator
from ase.calculators.lj import LennardJones as AseLennardJones
from hypothesis import given
from hypothesis import strategies as st

import potfit
from potfit.data.labels import ENERGY
from potfit.evaluation import breakdown
from potfit.evaluation.breakdown import GroupTally
from potfit.evaluation.results import evaluation_of
from potfit.inference.predictions import Predictions
from potfit.models import LennardJones
from tests.structures import mixed_frames, untrained, with_random_labels

KINDS = ["cluster", "crystal", "slab", "=large"]
FRAMES = with_random_labels(mixed_frames(23))
for number, frame in enumerate(FRAMES):
    frame.info = {"config_type": KINDS[number % 4], "volume": 1.5 * number, "step": number % 2}
    frame.arrays["layer"] = np.arange(len(frame)) % 3
del FRAMES[5].info["config_type"]


def reference():
    return AseLennardJones(epsilon=0.1, sigma=1.2, rc=3.5, smooth=True)


@pytest.fixture(scope="module")
def potential():
    return untrained(LennardJones((6, 8), 3.5, sigma=1.2))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sets")
    potfit.read(FRAMES[:9]).write(folder / "first.xyz")
    potfit.read(FRAMES[9:]).write(folder / "second.h5")
    return [str(folder / "first.xyz"), str(folder / "second.h5")]


@pytest.fixture(scope="module")
def errors(potential, files):
    return potfit.evaluate(potential, files)


@pytest.fixture(scope="module")
def atoms():
    """For each atom, from ASE: its frame, its index there, its element, its force and label."""
    rows = []
    for index, frame in enumerate(FRAMES):
        forces, labels = reference().get_forces(frame.copy()), frame.calc.results["forces"]
        rows += [
            (index, atom, frame[atom].symbol, forces[atom], labels[atom])
            for atom in range(len(frame))
            if np.isfinite(labels[atom]).all()
        ]
    return rows


def force_statistics(rows):
    forces, labels = (np.array([row[column] for row in rows]) for column in (3, 4))
    sizes = np.abs(forces - labels).ravel()
    lengths = np.linalg.norm(forces, axis=1) * np.linalg.norm(labels, axis=1)
    return {
        "mae": sizes.mean(),
        "rmse": np.sqrt(np.mean(sizes**2)),
        "median": np.median(sizes),
        "p90": np.percentile(sizes, 90),
        "p99": np.percentile(sizes, 99),
        "max": sizes.max(),
        "relative": np.linalg.norm(forces - labels) / np.linalg.norm(labels),
        "angle": np.degrees(np.arccos((forces * labels).sum(axis=1) / lengths)).mean(),
        "count": sizes.size,
    }


def force_range(label):
    names = {0.3: "0.1 to 0.3 eV/Å", 1: "0.3 to 1 eV/Å", 3: "1 to 3 eV/Å", 10: "3 to 10 eV/Å"}
    return next(name for limit, name in names.items() if np.linalg.norm(label) < limit)


@pytest.mark.parametrize(
    ("key", "group_of"),
    [
        ("target", lambda row: None),
        ("element", lambda row: row[2]),
        ("force", lambda row: force_range(row[4])),
        ("config_type", lambda row: FRAMES[row[0]].info.get("config_type")),
        ("field:step", lambda row: row[0] % 2),
        ("layer", lambda row: row[1] % 3),
    ],
)
def test_force_errors_in_each_group_are_those_from_ase(errors, atoms, key, group_of):
    rows = errors.by(key, "forces")
    assert {row.get("group") for row in rows} == set(map(group_of, atoms))
    for row in rows:
        expected = force_statistics([own for own in atoms if group_of(own) == row.get("group")])
        assert {name: row[name] for name in expected} == pytest.approx(expected, rel=1e-7, abs=1e-9)
        assert row["bias"] is None


def test_energy_and_stress_errors_by_file_are_those_from_ase(errors, files):
    for target, name in (("energy_per_atom", "energy"), ("stress", "stress")):
        for row, frames in zip(errors.by("file", target), (FRAMES[:9], FRAMES[9:]), strict=True):
            signed = np.ravel(
                [
                    (reference().get_property(name, frame.copy()) - frame.calc.results[name])
                    / (len(frame) if name == "energy" else 1)
                    for frame in frames
                    if name in frame.calc.results
                ]
            )
            expected = (signed.mean(), np.abs(signed).mean(), len(signed))
            assert (row["bias"], row["mae"], row["count"]) == pytest.approx(expected)
    assert [row["group"] for row in errors.by("file", "stress")] == files


def test_a_field_of_many_real_values_is_cut_into_ranges(errors, atoms):
    rows = errors.by("volume", "forces")
    assert len(rows) == 6
    for row in rows:
        low, high = map(float, row["group"].split(" to "))
        own = [atom for atom in atoms if low <= 1.5 * atom[0] <= high]
        assert row["rmse"] == pytest.approx(force_statistics(own)["rmse"])


def test_the_worst_frames_and_atoms_name_their_file_and_index(errors, atoms, files):
    def place(index):
        return (files[0], index) if index < 9 else (files[1], index - 9)

    by_frame = {
        index: force_statistics([atom for atom in atoms if atom[0] == index])["rmse"]
        for index in {atom[0] for atom in atoms}
    }
    worst = sorted(by_frame, key=by_frame.get, reverse=True)
    rows = errors.worst_frames(50)
    assert [(row["file"], row["frame"]) for row in rows] == list(map(place, worst))
    assert [row["index"] for row in rows] == worst
    assert [row["force_rmse"] for row in rows] == pytest.approx([by_frame[i] for i in worst])

    worst = sorted(atoms, key=lambda atom: -np.linalg.norm(atom[3] - atom[4]))[:20]
    found = [(r["file"], r["frame"], r["atom"], r["element"]) for r in errors.worst_atoms(20)]
    assert found == [(*place(atom[0]), atom[1], atom[2]) for atom in worst]

    sizes = [
        abs(row["energy_error_per_atom"]) for row in errors.worst_frames(50, "energy_per_atom")
    ]
    assert sizes == sorted(sizes, reverse=True) and len(sizes) == errors["energy"].count


def test_a_stream_gives_the_same_tables_without_keeping_predictions(
    potential, files, errors, small_device
):
    small_device(part_atoms=70)
    streamed = potfit.evaluate(potential, files, keep=False, by=["step", "layer"])
    for target in errors:
        assert streamed.to_dict()[target] == pytest.approx(errors.to_dict()[target])
        for ours, kept in zip(
            *(e.worst_frames(7, target) for e in (streamed, errors)), strict=True
        ):
            assert {key: ours.get(key) for key in kept} == pytest.approx(kept)
    for ours, kept in zip(streamed.worst_atoms(100), errors.worst_atoms(100), strict=True):
        assert ours == pytest.approx(kept)
    for key in ("target", "element", "force", "file", "config_type", "step", "layer"):
        for ours, kept in zip(streamed.by(key), errors.by(key), strict=True):
            for name in ("median", "p90", "p99"):
                assert ours.pop(name) == pytest.approx(kept.pop(name), rel=0.005)
            assert ours == pytest.approx(kept)
    with pytest.raises(potfit.PotfitError, match="without keep=False"):
        streamed.write("never.xyz")
    with pytest.raises(potfit.PotfitError, match=r"by=\['volume'\]"):
        streamed.by("volume")
    with pytest.raises(potfit.PotfitError, match="many different values"):
        potfit.evaluate(potential, files, keep=False, by="volume")


def test_a_stream_counts_the_groups_beyond_its_limit_in_one_row(potential, files, monkeypatch):
    monkeypatch.setattr(breakdown, "_MOST_STREAMED_GROUPS", 2)
    streamed = potfit.evaluate(potential, files, keep=False)
    rows = streamed.by("config_type", "forces")
    assert [row["group"] for row in rows] == ["cluster", "crystal", "(all others)"]
    assert sum(row["count"] for row in rows) == streamed["forces"].count


@given(st.lists(st.lists(st.just(0.0) | st.floats(1e-8, 1e6), min_size=1), min_size=1, max_size=4))
def test_streamed_percentiles_are_within_half_a_percent(parts):
    tally = GroupTally(ENERGY, exact=False)
    for part in parts:
        tally.add(np.zeros(len(part), int), np.array(part)[:, None], np.zeros((len(part), 1)))
    found = [tally.statistics(0)[name] for name in ("median", "p90", "p99")]
    expected = np.percentile(np.concatenate(parts), [50, 90, 99])
    assert found == pytest.approx(expected, rel=0.005)


def test_a_failed_prediction_is_the_worst_and_hides_in_no_statistic(errors):
    forces, data = errors.predictions.forces.copy(), errors.predictions.data
    atom = np.flatnonzero(np.isfinite(data.forces[:, 0]) & (data.frame_of_atom == 3))[0]
    forces[atom] = np.nan
    broken = evaluation_of(
        dataclasses.replace(
            errors.predictions, by_label=errors.predictions.by_label | {"forces": forces}
        ),
        None,
    )
    assert broken.worst_frames(1)[0]["index"] == broken.worst_atoms(1)[0]["index"] == 3
    (row,) = broken.by("target", "forces")
    assert np.isnan([row[name] for name in ("mae", "median", "max", "relative", "angle")]).all()
    assert "nan" in str(broken.worst_frames(1)) and "nan" in str(broken.by("element"))


def test_forces_of_zero_do_not_pass_for_parallel():
    data = potfit.read(FRAMES)
    nothing = evaluation_of(Predictions(data, {"forces": np.zeros_like(data.forces)}), None)
    (row,) = nothing.by("target")
    assert (row["angle"], row["relative"]) == pytest.approx((90, 1))


def test_predictions_are_written_for_ase_and_the_labels_stay(errors, tmp_path):
    errors.write(tmp_path / "out.xyz")
    for written, frame in zip(ase.io.read(tmp_path / "out.xyz", ":"), FRAMES, strict=True):
        forces = reference().get_forces(frame.copy())
        assert written.arrays["predicted_forces"] == pytest.approx(forces, abs=1e-9)
        lengths = np.linalg.norm(forces - frame.calc.results["forces"], axis=1)
        assert written.arrays["force_error"] == pytest.approx(lengths, nan_ok=True)
        energy = reference().get_potential_energy(frame.copy())
        assert written.info["predicted_energy"] == pytest.approx(energy)
        assert ("predicted_stress" in written.info) == (frame.cell.volume > 0)
    assert potfit.read(tmp_path / "out.xyz").fingerprint() == errors.predictions.data.fingerprint()


def test_predictions_never_replace_the_labels_or_a_potential(errors, files, tmp_path):
    (tmp_path / "link.xyz").symlink_to(files[0])
    with pytest.raises(potfit.PotfitError, match="one of the inputs"):
        errors.write(tmp_path / "link.xyz")
    with pytest.raises(potfit.PotfitError, match=r"\.xyz or \.extxyz"):
        errors.write(tmp_path / "potential.h5")


def test_names_stay_text_in_csv_and_numbers_stay_numbers(errors, tmp_path):
    errors.write(tmp_path / "frames.csv")
    errors.by("config_type").write(tmp_path / "groups.csv")
    frames, groups = (
        list(csv.DictReader((tmp_path / name).read_text("utf-8").splitlines()))
        for name in ("frames.csv", "groups.csv")
    )
    assert frames[3]["config_type"] == groups[0]["group"] == "'=large"
    written = [float(row["energy_error"]) for row in frames]
    assert written == pytest.approx(errors.to_pandas()["energy_error"].tolist(), nan_ok=True)
    assert np.nanmin(written) < 0


def test_data_frames_hold_the_same_errors_and_the_fields(errors, monkeypatch):
    by_atom, by_frame = errors.to_pandas("atom"), errors.to_pandas()
    assert len(by_frame) == len(FRAMES) and by_frame["volume"].dtype == float
    rmse = np.sqrt((by_atom["force_error"] ** 2).groupby(by_atom["layer"]).mean() / 3)
    assert rmse.tolist() == pytest.approx(errors.by("layer").to_pandas()["rmse"].tolist())
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(potfit.PotfitError, match="pip install pandas"):
        errors.to_pandas()


def test_a_potential_and_an_ase_calculator_compare_as_equal(potential, files):
    comparison = potfit.compare([potential, reference()], files)
    assert list(comparison) == ["potential", "LennardJones"]
    rows = comparison.by("config_type")
    for ours, theirs in zip(rows[::2], rows[1::2], strict=True):
        assert (ours.pop("potential"), theirs.pop("potential")) == tuple(comparison)
        assert ours == pytest.approx(theirs, abs=1e-9)
    assert str(comparison).count("LennardJones") == len(comparison.to_pandas()) / 2 == 4
    assert list(potfit.compare([potential, potential], files)) == ["potential 0", "potential 1"]


class OnlyEnergy(Calculator):
    implemented_properties = ("energy",)

    def calculate(self, atoms, *_):
        super().calculate(atoms)
        if len(atoms) > 20:
            raise RuntimeError("no convergence")
        self.results = {"energy": -7.0 * (atoms.numbers == 6).sum()}


def test_a_calculator_may_lack_targets_and_its_failure_names_the_frame():
    small = [frame for frame in FRAMES if len(frame) <= 20]
    errors = potfit.evaluate(OnlyEnergy(), small)
    assert list(errors) == ["energy", "energy_per_atom"]
    assert "gives no forces or stress" in str(errors) and len(errors.worst_frames(2)) == 2
    with pytest.raises(potfit.PotfitError, match=r"mine: Atoms, frame 11: .*no convergence"):
        potfit.compare({"mine": OnlyEnergy()}, FRAMES)


def test_aligning_removes_another_energy_zero_and_says_so(potential, errors):
    labels = dataclasses.replace(errors.predictions.data, energies=errors.predictions.energies)
    shifted = dataclasses.replace(potential, reference_energies={6: -1000.0, 8: 3.0})
    aligned = potfit.evaluate(shifted, labels, align_energies=True)
    assert aligned["energy"].max < 1e-8
    assert "C +1000.0000, O -3.0000" in str(aligned)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda errors: errors.by("config"), "Did you mean 'config_type'"),
        (
            lambda errors: errors.by("element", "energy"),
            "only the labels of atoms, such as the forces",
        ),
        (lambda errors: errors.worst_frames(3, "force"), "Did you mean 'forces'"),
        (lambda errors: errors.worst_frames("forces"), "whole number"),
        (lambda errors: potfit.evaluate(FRAMES[0], FRAMES), "not a Atoms"),
        (lambda errors: potfit.compare("a.h5", FRAMES), "a list or a dictionary"),
    ],
)
def test_mistakes_are_explained(errors, call, message):
    with pytest.raises(potfit.PotfitError, match=message):
        call(errors)


def test_notebooks_show_names_as_text(potential):
    frames = with_random_labels(mixed_frames(2))
    frames[0].info = {"config_type": "<b>a&b\x1b[2J", "<i>": 1}
    errors = potfit.evaluate(potential, frames)
    shown = [errors.predictions.data, errors.by("config_type"), errors.worst_frames()]
    for html in (one._repr_html_() for one in shown):
        assert "&lt;b&gt;a&amp;b" in html and "<b>" not in html and "<i>" not in html
    assert "\x1b" not in str(errors.by("config_type"))
    assert "lennard_jones" in potential._repr_html_() and "3.5 Å" in potential._repr_html_()
