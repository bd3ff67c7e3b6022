"""One bead for water, fitted to its measured O-O distribution: `difftre_water.py --out DIR`.

The data are in $POTFIT_DATA/cg_water: the distribution is by Soper and Benmore, and the box by
Thaler and Zavadlav. The same command again resumes.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from potfit import thermo

TEMPERATURE = 296.15

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--updates", type=int, default=12)
parser.add_argument("--frames", type=int, default=300)
arguments = parser.parse_args()
if "POTFIT_DATA" not in os.environ:
    parser.error("set POTFIT_DATA to the folder that has cg_water in it")
folder = Path(os.environ["POTFIT_DATA"]) / "cg_water"

# The files are in nm.
distances, values = np.loadtxt(folder / "O_O_RDF.csv", unpack=True)
lines = (folder / "Water_experimental.gro").read_text().splitlines()
positions = 10 * np.array([line[20:44].split() for line in lines[2:-1]], float)
cell = 10 * np.array(lines[-1].split(), float)

water = thermo.Topology(["O"], masses=18.015)
measured = thermo.RadialDistribution(10 * distances, values)
start = thermo.invert_radial(water, measured, TEMPERATURE, cutoff=9.0)
state = thermo.State(
    water.atoms(positions, cell),
    TEMPERATURE,
    targets=[measured],
    timestep=8,
    interval=15,
    equilibration=1000,
    frames=arguments.frames,
)
result = thermo.difftre(start, state, updates=arguments.updates, out=arguments.out)

grid, found, wanted = result.averages["radial"]
errors = (found - wanted)[(grid > 2) & (grid < 8)]
print(f"From 2 to 8 Å, the distribution is off by an RMS of {np.sqrt(np.mean(errors**2)):.3f}.")
figure = Figure(figsize=(6, 3.6), layout="constrained")
axes = figure.subplots(subplot_kw={"xlabel": "Distance, Å", "ylabel": "g(r)", "xlim": (2, 10)})
axes.plot(grid, wanted, "k.", label="Measured")
axes.plot(grid, found, label="Fitted")
axes.legend()
figure.savefig(arguments.out / "radial.png")
