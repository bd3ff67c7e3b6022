"""Test error against the speed in LAMMPS on one core, for potfit's models and published ones."""

import argparse
import json
import tempfile
from pathlib import Path

import lammps
import numpy as np
import sets
import yaml
from ase import Atoms
from ase.build import bulk
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

import potfit
from potfit.export.frames import in_standard_cell
from potfit.export.lammps.running import lammps_results

SETS = ("Si", "Mo", "NbMoTaW")
COLORS = {"potfit": "#0072b2", "peer": "#d55e00"}


def crystal(name: str) -> Atoms:
    """About 4,096 atoms."""
    if name == "Si":
        return bulk("Si", a=5.47, cubic=True) * 8
    atoms = bulk("Mo", a=3.17 if name == "Mo" else 3.24, cubic=True) * 13
    if name == "NbMoTaW":
        atoms.symbols = np.random.default_rng(0).choice(["Nb", "Mo", "Ta", "W"], len(atoms))
    return atoms


def mtp_error(folder: Path, test: potfit.Dataset, lmp: str | None) -> float:
    """The force MAE in meV/Å. LAMMPS needs each frame turned, so the forces are turned back."""
    frames, forces = test.to_atoms(), []
    turned = [in_standard_cell(frame, 10.0) for frame in frames]
    for frame, found in zip(frames, lammps_results(folder, turned, 1, lmp), strict=True):
        cell = frame.cell.array * [[1], [1], [frame.cell.handedness]]
        forces.append(found.forces @ np.linalg.solve(np.linalg.cholesky(cell @ cell.T), cell))
    return 1000 * float(np.abs(np.concatenate(forces) - test.forces).mean())


def measure(name: str, arguments: argparse.Namespace) -> dict[str, tuple[float | None, float]]:
    """For each model its force MAE in meV/Å, and its atom-steps per second."""
    (train, *_), tests = sets.files(name)
    peers, atoms, test = train.parents[1] / "peers", crystal(name), potfit.read(tests["test"])
    runs = [own for folder in arguments.folders if (own := folder / name / "run").is_dir()]
    paths = {yaml.safe_load((run / "config.yaml").read_bytes())["model"]: run for run in runs}
    points: dict[str, tuple[float | None, float]] = {}
    for model, path in (paths | {"MTP": peers / f"{name}.mtp"}).items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = lammps.export(path, atoms, Path(scratch))
            speed = lammps.rate(folder, atoms, arguments.seconds, 1, arguments.lmp)
            if model == "MTP":
                points[model] = mtp_error(folder, test, arguments.lmp), speed
            else:
                forces = potfit.evaluate(path, test).to_dict()["forces"]
                points[model] = 1000 * forces["mae"], speed
    if (nep := peers / f"{name}_nep.txt").exists():
        from calorine.calculators import CPUNEP

        # It was fitted to other data, so only its speed can be compared.
        points["NEP"] = None, lammps.in_ase(CPUNEP(str(nep)), atoms, arguments.seconds)
    return points


def draw(results: dict[str, dict[str, tuple[float | None, float]]], path: Path) -> None:
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    panels = figure.subplots(1, len(results), sharex=True, squeeze=False)[0]
    for ax, (name, points) in zip(panels, results.items(), strict=True):
        ax.set(title=name, xscale="log", yscale="log", xlabel="Atom-steps per second on one core")
        for model, (error, speed) in points.items():
            color = COLORS["peer" if model in ("MTP", "NEP") else "potfit"]
            style = {"textcoords": "offset points", "color": color}
            if error is None:
                ax.axvline(speed, 0.55, color=color, linestyle=":")
                top = {"xycoords": ax.get_xaxis_transform(), "va": "top"}
                ax.annotate(f"{model}\n(speed only)", (speed, 1), (4, -4), **top, **style)
            else:
                ax.plot(speed, error, "o", color=color)
                # The most accurate model has no other below it.
                lift = -14 if model == "equivariant" else 6
                ax.annotate(model, (speed, error), (0, lift), ha="center", **style)
        ax.margins(0.12, 0.17)
        ax.set_yticks(
            [
                own
                for own in (50, 70, 100, 150, 200, 300, 500)
                if own < ax.get_ylim()[1] and own > ax.get_ylim()[0]
            ]
        )
        ax.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    panels[0].set_ylabel("Test force MAE, meV/Å")
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="each an --out of accuracy.py")
    parser.add_argument("--seconds", type=int, default=4, help="for each speed")
    parser.add_argument("--lmp", help="the program, if not lmp on PATH")
    parser.add_argument("--picture", type=Path, default="error_against_speed.png")
    arguments = parser.parse_args()
    results = {name: measure(name, arguments) for name in SETS}
    print(json.dumps(results))
    draw(results, arguments.picture)


if __name__ == "__main__":
    main()
