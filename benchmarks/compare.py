"""potfit and its peers in turn, on the same split and the same processors.

Each peer is installed from PyPI into an environment of its own, on first use.
"""

import argparse
import json
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import ase.io
import matplotlib.pyplot as plt
import sets
from process import fresh_folder, measure

import potfit

HERE = Path(__file__).resolve().parent
PEERS = {
    # Its e3nn needs torch.jit.script, which the latest torch has dropped.
    "mace": "mace-torch==0.3.17 torch<2.10",
    "apax": "apax==0.14.0",
    "mlip": "mlip==0.2.5",
}
CODES = ["potfit", *PEERS]
# Each run is scored on evenly spaced test frames of this many atoms, or scoring a peer would
# take as long as training it.
TEST_ATOMS = 2000


def peer_python(code: str, environments: Path) -> Path:
    """The interpreter of a peer's environment, which is made if it is not there."""
    folder = environments / code
    python, marker = folder / "bin" / "python", folder / "installed.txt"
    requirements = PEERS[code].split()
    if code != "mace" and shutil.which("nvidia-smi"):
        requirements.append("jax[cuda12]")
    if not marker.exists() or marker.read_text().split() != requirements:
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
        marker.write_text("\n".join(requirements))
    return python


def write_split(name: str, folder: Path) -> None:
    """Energies and forces only, in plain extended XYZ, so that every code fits the same labels."""
    train_files, tests = sets.files(name)
    train, valid = potfit.read(train_files).split(0.95, seed=0)
    test = potfit.read(next(iter(tests.values())))
    test = test[:: -(-len(test.numbers) // TEST_ATOMS)]
    folder.mkdir(parents=True)
    for part, data in {"train": train, "valid": valid, "test": test}.items():
        frames = data.to_atoms()
        for frame in frames:
            frame.info.clear()
            frame.calc.results.pop("stress", None)
            if not frame.pbc.any():
                frame.cell = None
        ase.io.write(folder / f"{part}.xyz", frames)


def run_code(code: str, data: Path, arguments: argparse.Namespace) -> list[dict]:
    """What `trial.py` found in each run, from the shortest to the longest.

    Every run has a schedule that ends with it. A peer plans in epochs, so a run of two epochs
    shows how many fit into its time.
    """
    own = code == "potfit"
    python = sys.executable if own else peer_python(code, arguments.environments.resolve())

    def trial(length: int, md_atoms: list[int]) -> dict:
        folder = data.parent / f"{code}-{length}"
        measure([python, HERE / "trial.py", code, data, length, *md_atoms], folder)
        return json.loads((folder / "result.json").read_text())

    if own:
        return [trial(budget, arguments.md_atoms) for budget in sorted(arguments.budgets)]
    first = trial(2, arguments.md_atoms)
    epoch = (data / "train.xyz").read_text().count("Properties=") / first["frames_per_second"]
    more = int((arguments.seconds - first["seconds"]) / epoch)
    return [first, trial(2 + more, arguments.md_atoms)] if more > 0 else [first]


def table(results: dict[str, list[dict]]) -> str:
    lines = [
        "| Code | Process, s | Epochs | Start-up and compiling, s | Frames/s | Force RMSE, meV/Å "
        "| Energy MAE, meV/atom | Peak memory, GB | MD step, ms |",
        "|---" * 9 + "|",
    ]
    for code, run in ((code, run) for code, runs in results.items() for run in runs):
        steps = ", ".join(f"{1000 * t:.1f} ({n} atoms)" for n, t in run["md_seconds"].items())
        # It is the first epoch less a usual one, which noise outweighs when epochs are long.
        start = f"{run['start_seconds']:.0f}" if run["start_seconds"] > 0 else "unknown"
        lines.append(
            f"| {code} | {run['seconds']:.0f} | {run['epochs']:.0f} | {start} "
            f"| {run['frames_per_second']:.1f} | {1000 * run['force_rmse']:.1f} "
            f"| {1000 * run['energy_mae']:.2f} | {run['peak_gigabytes']:.2f} | {steps} |"
        )
    return "\n".join(lines)


def draw(results: dict[str, dict[str, list[dict]]], path: Path) -> None:
    figure, axes = plt.subplots(
        1, len(results), figsize=(4.6 * len(results), 3.6), squeeze=False, layout="constrained"
    )
    for axis, (name, by_code) in zip(axes[0], results.items(), strict=True):
        for code, runs in by_code.items():
            points = [(run["seconds"], 1000 * run["force_rmse"]) for run in runs]
            axis.loglog(*zip(*points, strict=True), "o-", color=f"C{CODES.index(code)}", label=code)
        axis.set(title=name, xlabel="Whole-process time (s)", ylabel="Test force RMSE (meV/Å)")
        for scale in (axis.xaxis, axis.yaxis):
            scale.set_major_locator(plt.LogLocator(subs=(1, 2, 3, 5)))
            scale.set_major_formatter("{x:g}")
            scale.set_minor_formatter("")
        axis.grid(alpha=0.3)
        axis.legend()
    figure.savefig(path, dpi=130)
    plt.close(figure)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=sets.NAMES, default=["acac", "Si"])
    parser.add_argument("--codes", nargs="+", choices=CODES, default=CODES)
    parser.add_argument("--seconds", type=int, default=300, help="time for each peer and set")
    parser.add_argument("--budgets", nargs="+", type=int, default=[30, 60, 120], help="potfit's")
    parser.add_argument("--md-atoms", nargs="*", type=int, default=[64])
    parser.add_argument("--environments", type=Path, default=HERE / "environments")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    out = fresh_folder(arguments.out, "compare")

    results: dict[str, dict[str, list[dict]]] = {}
    for name in arguments.sets:
        write_split(name, out / name / "data")
        results[name] = {}
        for code in arguments.codes:
            results[name][code] = run_code(code, out / name / "data", arguments)
            (out / "results.json").write_text(json.dumps(results, indent=2))
        print(f"\n{name}\n\n{table(results[name])}", flush=True)
    draw(results, out / "error_against_time.png")
    print(f"\nResults and the plot are in {out}")


if __name__ == "__main__":
    main()
