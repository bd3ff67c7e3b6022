"""What the plots draw, read back from their axes."""

import dataclasses
import io

import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.lj import LennardJones as AseLennardJones
from matplotlib.figure import Figure

import potfit
from potfit import plots
from potfit.evaluation.results import evaluation_of
from potfit.inference.predictions import Predictions
from potfit.models import LennardJones
from tests.structures import mixed_frames, untrained, with_random_labels

NAMES = ["_hidden", r"$\broken{$", "plain"]
FRAMES = with_random_labels(mixed_frames(12))
for number, frame in enumerate(FRAMES):
    frame.info["config_type"] = NAMES[number % 3]
DATA = potfit.read(FRAMES)
HISTORY = [
    {"epoch": 0, "valid_loss": 2.0, "valid_forces_rmse": 1.0, "valid_forces_mae": 0.8},
    {"epoch": 1, "train_loss": 1.0, "valid_loss": 0.5, "valid_forces_rmse": 0.1},
]


def off_by(data, force_error, uncertainty=None):
    """An evaluation whose errors are known."""
    energies = data.energies + 0.002 * data.atom_counts
    by_label = {"energy": energies, "forces": data.forces + force_error, "stress": data.stresses}
    found = Predictions(data, by_label, uncertainty)
    return evaluation_of(found, None)


@pytest.fixture
def ax():
    return Figure().subplots()


def texts(ax):
    ax.figure.savefig(io.BytesIO(), format="svg")
    legend = ax.get_legend().get_texts() if ax.get_legend() else []
    return [text.get_text() for text in (*ax.texts, *legend, *ax.get_yticklabels())]


def test_parity_shows_each_labelled_component_with_units(ax):
    assert plots.parity(off_by(DATA, 0.05), ax=ax) is ax
    x, y = np.asarray(ax.collections[0].get_offsets()).T
    assert x == pytest.approx(DATA.forces[np.isfinite(DATA.forces)]) and y == pytest.approx(
        x + 0.05
    )
    assert "eV/Å" in ax.get_xlabel() and "Predicted" in ax.get_ylabel()
    assert "RMSE 50.0 meV/Å" in texts(ax)


def test_parity_of_energies_is_free_of_the_composition(ax):
    data = dataclasses.replace(DATA, energies=DATA.energies + DATA.compositions() @ [-1e3, -2e3])
    plots.parity(off_by(data, 0), "energy_per_atom", ax=ax)
    x, y = np.asarray(ax.collections[0].get_offsets()).T
    assert np.abs(x).max() < 5 and y - x == pytest.approx(0.002)


def test_a_million_points_become_a_density_that_keeps_the_outlier(ax):
    data = DATA[np.arange(56_000) % len(DATA)]
    error = np.zeros_like(data.forces)
    error[np.isfinite(data.forces[:, 0]).argmax(), 0] = 40
    errors = off_by(data, error)
    plots.parity(errors, ax=ax)
    counts = ax.collections[0].get_array()
    assert counts.sum() == errors["forces"].count > 1e6
    assert counts[-1].sum() == 1 and ax.get_ylim()[1] > 35


def test_the_distribution_counts_every_error(ax):
    error = np.random.default_rng(0).normal(0, 0.01, DATA.forces.shape)
    plots.error_distribution({"a": off_by(DATA, error), "b": off_by(DATA, 100 * error)}, ax=ax)
    modes = []
    for patch in ax.patches:
        shares, edges, _ = patch.get_data()
        assert shares.sum() == pytest.approx(100)
        modes.append(edges[shares.argmax()])
    assert 3 < modes[0] < 30 and 300 < modes[1] < 3000 and "meV/Å" in ax.get_xlabel()


def test_bars_have_each_groups_error_and_names_stay_text(ax):
    error = np.repeat(0.01 * (1 + np.arange(len(DATA)) % 3), DATA.atom_counts)[:, None]
    both = {NAMES[0]: off_by(DATA, error), NAMES[1]: off_by(DATA, 2 * error)}
    plots.errors_by(both, "config_type", ax=ax)
    assert [bar.get_width() for bar in ax.patches] == pytest.approx([20, 10, 30, 40, 20, 60])
    formula = r"\$\broken{\$"
    assert texts(ax) == ["_hidden", formula, formula, "_hidden", "plain"]


def test_an_exact_uncertainty_lies_on_the_diagonal(ax):
    sizes = np.repeat(0.01 * (1 + np.arange(len(DATA))), DATA.atom_counts)
    plots.uncertainty(off_by(DATA, sizes[:, None], sizes), ax=ax)
    x, y = np.asarray(ax.collections[0].get_offsets()).T
    assert x == pytest.approx(y) and x.max() == pytest.approx(120)
    assert "Rank correlation 1.00" in texts(ax)
    with pytest.raises(potfit.PotfitError, match="no uncertainty"):
        plots.uncertainty(off_by(DATA, 0.1))


@pytest.mark.parametrize("error", [0.0, np.nan])
@pytest.mark.parametrize("plot", [plots.parity, plots.error_distribution, plots.errors_by])
@pytest.mark.filterwarnings("error")
def test_perfect_and_broken_potentials_can_be_drawn(ax, plot, error):
    plot(off_by(DATA, error), ax=ax)
    assert any("not finite" in text for text in texts(ax)) == np.isnan(error)


def test_training_curves_come_from_rows_or_a_folder(ax, tmp_path):
    plots.training_curves(HISTORY, ax=ax)
    assert ax.lines[0].get_ydata() == pytest.approx([1000, 100]) and "meV/Å" in ax.get_ylabel()
    (tmp_path / "history.csv").write_text("epoch,train_loss,valid_loss\n0,,2\n1,1,0.5\n")
    lines = plots.training_curves(tmp_path, ax=Figure().subplots()).lines
    assert [line.get_xydata().tolist() for line in lines] == [[[1, 1]], [[0, 2], [1, 0.5]]]
    linear = [{"regularisation": 1e-3, "valid_forces_rmse": 0.1}]
    assert "regularisation" in plots.training_curves(linear, ax=Figure().subplots()).get_xlabel()
    with pytest.raises(potfit.PotfitError, match="no curve of 'stress'"):
        plots.training_curves(HISTORY, "stress")


def test_the_curves_of_a_potential_are_those_of_ase(ax):
    potential = untrained(LennardJones((18,), 6.0, epsilon=0.02, sigma=3.3))
    distances, energies = plots.dimer_curves(potential, ax=ax).lines[0].get_xydata().T
    assert distances[energies.argmin()] == pytest.approx(3.3 * 2 ** (1 / 6), abs=0.03)
    assert ax.get_ylim()[0] < -0.02 and ax.get_ylim()[1] < 0.1

    ax = plots.equation_of_state(potential, bulk("Ar", a=5.2), ax=Figure().subplots())
    volumes, energies = ax.lines[0].get_xydata().T
    reference = AseLennardJones(epsilon=0.02, sigma=3.3, rc=6.0, smooth=True)
    expected = [reference.get_potential_energy(bulk("Ar", a=(4 * v) ** (1 / 3))) for v in volumes]
    assert energies == pytest.approx(expected - np.min(expected), abs=1e-9)


def test_errors_without_predictions_are_explained():
    with pytest.raises(potfit.PotfitError, match=r"potfit\.evaluate"):
        plots.parity(potfit.Errors(off_by(DATA, 0.1)))
