"""The targets for a GPU, beside mace-torch on the same card. `make gpu-check` runs this."""

import argparse
import math
from pathlib import Path

import compare
import jax
import numpy as np
from process import fresh_folder

import potfit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", default="Si", help="one with periodic frames")
    parser.add_argument("--seconds", type=int, default=600, help="for mace-torch")
    parser.add_argument("--budgets", nargs="+", type=int, default=[30, 60, 150, 600])
    parser.add_argument("--md-atoms", nargs=1, type=int, default=[10_000])
    parser.add_argument("--environments", type=Path, default=compare.HERE / "environments")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    data = fresh_folder(arguments.out, "gpu") / "data"
    compare.write_split(arguments.set, data)
    # Each code has the card to itself, since this process starts jax only afterwards.
    results = {code: compare.run_code(code, data, arguments) for code in ("potfit", "mace")}
    ours, theirs = results.values()

    goal = theirs[-1]
    reached = (own["seconds"] for own in ours if own["force_rmse"] <= goal["force_rmse"])
    share = min(reached, default=math.inf) / goal["seconds"]
    ((atoms, step),) = ours[-1]["md_seconds"].items()
    potential = potfit.load(data.parent / f"potfit-{max(arguments.budgets)}/run")
    on_device, on_cpu = (potfit.Calculator(potential, engine=own) for own in ("jax", "native"))
    difference = max(
        np.abs(on_device.get_forces(frame) - on_cpu.get_forces(frame)).max()
        for frame in potfit.read(data / "test.xyz").to_atoms()
    )
    print(f"""
{jax.devices()[0].device_kind}, jax {jax.__version__}, the set {arguments.set}

{compare.table(results)}

| Measure | Target | Found |
|---|---|---|
| Time to mace-torch's force error, as a share of its time | At most 0.1 | {share:.2f} |
| Rate of MD with {int(atoms):,} atoms, against mace-torch | At least 10 | \
{goal["md_seconds"][atoms] / step:.1f} |
| Largest difference from the CPU's forces, eV/Å | At most 0.0001 | {difference:.1g} |""")


if __name__ == "__main__":
    main()
