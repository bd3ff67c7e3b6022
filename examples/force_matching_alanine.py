"""Five beads for alanine dipeptide, as priors plus a network: `force_matching_alanine.py --out DIR`.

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
parser.add_argument("--epochs", type=int, default=10)
parser.add_argument("--frames", type=int, default=10_000, help="how many the MD keeps")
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
result = potfit.fit(data, priors=priors, cutoff=6.0, epochs=arguments.epochs, out=arguments.out)

state = thermo.State(data, TEMPERATURE, friction=5, frames=arguments.frames)
frames = thermo.simulate(result.potential, state)
print(f"The MD had {frames.frame_fields['rollbacks'][0]} rollbacks.")

figure, shares = Figure(figsize=(9, 4), layout="constrained"), []
panels = figure.subplots(1, 2, sharey=True)
for axes, name, own in zip(panels, ("Reference", "Fitted"), (data, frames), strict=True):
    found = thermo.internal_coordinates(backbone, own)
    counts = np.histogram2d(*found["dihedrals"].T, 36, [(-180, 180)] * 2)[0]
    shares.append(counts.reshape(12, 3, 12, 3).sum(axis=(1, 3)) / counts.sum())
    free = -1000 * units.kB * TEMPERATURE * np.ma.log(counts.T / counts.max())
    image = axes.imshow(free, origin="lower", extent=(-180, 180, -180, 180), vmin=0, vmax=150)
    axes.set(title=name, xlabel="φ, degrees", xticks=range(-180, 181, 90))
    print(f"{name}: bonds from {found['bonds'].min():.2f} to {found['bonds'].max():.2f} Å")
panels[0].set(ylabel="ψ, degrees", yticks=range(-180, 181, 90))
figure.colorbar(image, label="Free energy, meV")
figure.savefig(arguments.out / "ramachandran.png")
print(f"In bins of 30°, the maps share {np.minimum(*shares).sum():.0%} of their frames.")
