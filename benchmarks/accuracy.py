"""Test errors, whole-process time and peak memory of `potfit fit` with default settings."""

import argparse
import json
import sys
from pathlib import Path

import sets
from process import fresh_folder, measure

import potfit


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other flags go to potfit fit.", allow_abbrev=False
    )
    parser.add_argument("--sets", nargs="+", choices=sets.NAMES, default=sets.NAMES)
    parser.add_argument("--time", default="5m")
    parser.add_argument("--out", type=Path)
    arguments, flags = parser.parse_known_args()
    out = fresh_folder(arguments.out, "accuracy")

    results = {}
    for name in arguments.sets:
        train, tests = sets.files(name)
        command = [sys.executable, "-m", "potfit", "fit", *train, "--time", arguments.time]
        usage = measure([*command, "--out", "run", *flags], out / name)
        print(f"\n{name}: {usage.seconds:.0f} s, {usage.peak_gigabytes:.2f} GB")
        potential = potfit.load(out / name / "run")
        results[name] = usage._asdict()
        for test, paths in tests.items():
            errors = potfit.evaluate(potential, paths)
            results[name][test] = errors.to_dict()
            print(f"{test}\n{errors}", flush=True)
        (out / "results.json").write_text(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
