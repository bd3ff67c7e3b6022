"""Alanine dipeptide as beads, with priors and a network: `force_matching_alanine.py --out DIR`.

The frames are in $POTFIT_DATA/cg_alanine, and are by Wang et al. The same command again resumes.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from ase import units
from matplotlib.figure import Figure

import potfit
from potfit import thermo

TEMPERATURE = 300.0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, required=True)
parser.add_argument("--epochs", type=int, default=6)
parser.add_argument("--updates", type=int, default=8)
parser.add_argument("--frames", type=int, default=3200, help="how many each MD run keeps")
arguments = parser.parse_args()
if "POTFIT_DATA" not in os.environ:
    parser.error("set POTFIT_DATA to the folder that has cg_alanine in it")
folder = Path(os.environ["POTFIT_DATA"]) / "cg_alanine"

backbone = thermo.Topology(
    ["C1", "N1", "CA", "C2", "N2"],
    masses=[12.011, 14.007, 12.011, 12.011, 14.007],
    bonds=[(0, 1), (1, 2), (2, 3), (3, 4)],
)
positions, forces = (np.load(folder / f"ala2_{name}.npy") for name in ("coordinates", "forces"))
data = backbone.frames(positions, forces, energy_unit="kcal/mol")

# A network cannot tell a molecule from its mirror image. The dihedral priors can.
priors = thermo.make_priors(backbone, data, TEMPERATURE, dihedral_order=4)
network = {"model": "local", "cutoff": 6.0, "channels": 16, "max_degree": 2}
out = arguments.out
fitted = potfit.fit(data, priors=priors, epochs=arguments.epochs, out=out / "forces", **network)

# Few frames lie between the basins, so the forces say little about their weights. The trajectory
# does, and relative entropy puts that into the dihedrals.
sampling = {"timestep": 3, "friction": 5, "frames": arguments.frames}
refined = thermo.relative_entropy(
    fitted.potential,
    data,
    TEMPERATURE,
    frozen=["bonds", "angles", "layer_0", "radial"],
    updates=arguments.updates,
    out=out / "entropy",
    **sampling,
)

runs = {"Reference": data}
state = thermo.State(data, TEMPERATURE, **sampling | {"frames": 2 * arguments.frames})
for name, result in {"Force matching": fitted, "Then relative entropy": refined}.items():
    runs[name] = thermo.simulate(result.potential, state)
    print(f"{name}: the MD had {runs[name].frame_fields['rollbacks'][0]} rollbacks.")

figure, shares = Figure(figsize=(12, 4), layout="constrained"), {}
panels = figure.subplots(1, 3, sharey=True)
for axes, (name, frames) in zip(panels, runs.items(), strict=True):
    found = thermo.internal_coordinates(backbone, frames)
    counts = np.histogram2d(*found["dihedrals"].T, 36, [(-180, 180)] * 2)[0]
    free = -1000 * units.kB * TEMPERATURE * np.ma.log(counts.T / counts.max())
    image = axes.imshow(free, origin="lower", extent=(-180, 180, -180, 180), vmin=0, vmax=150)
    axes.set(title=name, xlabel="φ, degrees", xticks=range(-180, 181, 90))
    shares[name] = counts.reshape(12, 3, 12, 3).sum(axis=(1, 3)) / counts.sum()
    print(
        f"{name}: bonds from {found['bonds'].min():.2f} to {found['bonds'].max():.2f} Å, and "
        f"{np.minimum(shares[name], shares['Reference']).sum():.0%} overlap in bins of 30°"
    )
panels[0].set(ylabel="ψ, degrees", yticks=range(-180, 181, 90))
figure.colorbar(image, label="Free energy, meV")
figure.savefig(out / "ramachandran.png")
