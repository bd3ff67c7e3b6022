"""Ethane as two beads, by relative entropy: `relative_entropy_ethane.py --out DIR`.

The all-atom frames are in $POTFIT_DATA/cg_ethane, and are by the chemtrain authors.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import potfit
from potfit import thermo

TEMPERATURE = 300.0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True)
out = parser.parse_args().out
if "POTFIT_DATA" not in os.environ:
    parser.error("set POTFIT_DATA to the folder that has cg_ethane in it")
positions = np.load(Path(os.environ["POTFIT_DATA"]) / "cg_ethane" / "positions_ethane.npy")

arrays = {"numbers": [6, 6, 1, 1, 1, 1, 1, 1], "positions": positions, "cells": np.eye(3)}
atoms = potfit.read(arrays, length_unit="nm")
ethane = thermo.Topology(["CH3", "CH3"], masses=15.035, bonds=[(0, 1)])
beads = thermo.coarse_grain(atoms, ethane, [[0, 2, 3, 4], [1, 5, 6, 7]])

# Boltzmann inversion would solve a lone bond outright, so this starts from a poor guess.
start = thermo.make_priors(ethane, beads, TEMPERATURE, bonds={"CH3-CH3": (2.1, 4.0)})
sampling = {"timestep": 1, "friction": 20, "frames": 32_000}
result = thermo.relative_entropy(start, beads, TEMPERATURE, out=out, **sampling)

first = thermo.simulate(start, thermo.State(beads, TEMPERATURE, **sampling))
figure = Figure(figsize=(6, 3.6), layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "Bond length, Å", "ylabel": "Density, 1/Å"})
for name, frames in {"Mapped": beads, "Fitted": result.trajectories[0], "Start": first}.items():
    lengths = thermo.internal_coordinates(ethane, frames)["bonds"].ravel()
    print(f"{name}: {lengths.mean():.4f} ± {lengths.std():.4f} Å")
    axes.hist(lengths, np.arange(1.1, 2.5, 0.025), density=True, histtype="step", label=name)
axes.legend()
figure.savefig(out / "bond.png")
