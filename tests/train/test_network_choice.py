from pathlib import Path

import numpy as np
import pytest
from ase.build import bulk, molecule

import potfit
from potfit.graph.edges import dataset_edges
from potfit.runs.processes import Processes
from potfit.train.settings.groups import Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.resolve import settle
from potfit.train.setup.defaults import Sample, choose_cutoff, choose_network
from potfit.train.setup.inputs import read_inputs
from potfit.train.setup.layout import Layout
from potfit.train.setup.preparation import prepare

DATA = Path(__file__).parents[2] / "data"
MOLECULES, CRYSTALS = DATA / "molecules_test.xyz", DATA / "crystals_test.xyz"


@pytest.mark.parametrize(
    ("files", "given", "expected"),
    [
        ([MOLECULES], {"time": 300}, ("equivariant", 2, 3)),
        ([MOLECULES], {"time": 20}, ("local", 1, 3)),
        ([MOLECULES], {"epochs": 1}, ("equivariant", 2, 3)),
        ([MOLECULES, CRYSTALS], {"time": 300}, ("equivariant", 2, 3)),
        ([CRYSTALS], {"time": 60}, ("local", 1, 5)),
        ([CRYSTALS], {"time": 300}, ("equivariant", 2, 5)),
        ([CRYSTALS], {"time": 30, "model": "equivariant"}, ("equivariant", 2, 5)),
        ([CRYSTALS], {"layers": 3, "max_degree": 2}, ("equivariant", 3, 2)),
        ([CRYSTALS], {}, ("equivariant", 2, 5)),
        ([CRYSTALS], {"time": 60, "preset": "accurate"}, ("equivariant", 2, 5)),
        ([MOLECULES], {"model": "eam+local"}, ("eam+local", 1, 3)),
        ([MOLECULES], {"model": "local"}, ("local", 1, 3)),
    ],
)
def test_the_network_suits_the_data_and_the_budget_unless_it_is_given(files, given, expected):
    edges = dataset_edges(potfit.read(files), 5.0, np.float32)
    chosen = choose_network(Settings(batch_atoms=60, **given), edges, given.get("time", 1))
    assert (chosen["model"], chosen["layers"], chosen["max_degree"]) == expected
    assert chosen["channels"] == (64 if "preset" in given else 32)


def test_only_single_molecules_get_the_short_cutoff():
    molecules = potfit.read(MOLECULES)[:20]
    pair = molecule("H2O") + molecule("H2O")
    pair.positions[3:, 0] += 3
    assert [choose_cutoff(Sample(molecules), deep) for deep in (True, False)] == [4, 5]
    assert choose_cutoff(Sample(potfit.read([molecules, potfit.read(pair)])), True) == 5


@pytest.mark.parametrize(
    ("path", "given", "expected"),
    [
        (MOLECULES, {}, (5, 0.3, 0.05)),
        (MOLECULES, {"learning_rate": 0.01}, (5, 0.3, 0.01)),
        (CRYSTALS, {}, (3, 0.0, 0.03)),
    ],
)
def test_only_molecules_get_the_smoother_network_and_the_higher_rate(path, given, expected):
    settings, hooks = settle(Settings(steps=1, **given), Hooks()), Hooks()
    processes = Processes()
    inputs = read_inputs({"train": potfit.read(path)[:8]}, settings, hooks, processes)
    plan = prepare(settings, hooks, inputs, Layout(1, processes), None, print)
    network = plan.model.terms[0]
    assert network.products == (2 if path == MOLECULES else 1)
    assert (network.fade_power, network.angular_damping, plan.settings.learning_rate) == expected


@pytest.mark.parametrize(("symbols", "scale"), [("Cu2Au2", 0.2), ("Cu4", 1), ("Cu2O2", 1)])
def test_only_the_elements_of_an_alloy_start_alike(symbols, scale):
    atoms = bulk("Cu", cubic=True)
    atoms.symbols, atoms.info["energy"] = symbols, -1.0
    settings, hooks, processes = settle(Settings(steps=1), Hooks()), Hooks(), Processes()
    inputs = read_inputs({"train": potfit.read([atoms])}, settings, hooks, processes)
    plan = prepare(settings, hooks, inputs, Layout(1, processes), None, print)
    assert plan.model.terms[0].element_scale == scale


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (1800, 1, 0.003)),
        ({"time": "1h"}, (3600, 1, 0.003)),
        ({"epochs": 5, "ensemble": 2, "weight_decay": 0}, (None, 2, 0)),
    ],
)
def test_the_accurate_preset_gives_way_to_what_is_set(given, expected):
    settings = settle(Settings(preset="accurate", **given), Hooks())
    assert (settings.time, settings.ensemble, settings.weight_decay) == expected


def test_a_chosen_network_is_written_down_and_kept_when_the_run_is_extended(tmp_path):
    common = {"out": tmp_path, "channels": 4, "cutoff": 3.2, "devices": 1, "verbose": False}
    data = potfit.read(CRYSTALS)[:8]
    potfit.fit(data, time=1, **common)
    network = potfit.fit(data, time="2h", extend=True, callbacks=[Stop()], **common).potential.model
    assert (network.terms[0].layers, network.terms[0].max_degree) == (1, 5)
    assert "model: local" in (tmp_path / "config.yaml").read_text()


class Stop(potfit.train.Callback):
    def on_step_end(self, status):
        status.stop()
