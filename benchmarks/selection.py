"""Do frames that `potfit.select` takes from acetylacetone at 600 K help more than random ones?

For each seed, a model is fitted at 300 K, and then trained on with the frames of either choice.
"""

import argparse
from pathlib import Path

import numpy as np
import sets
from process import fresh_folder

import potfit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--epochs", type=int, default=20, help="of each of the three fits")
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    out = fresh_folder(arguments.out, "selection")

    files, tests = sets.files("acac")
    train, valid = potfit.read(files).split(0.95, seed=0)
    pool = potfit.read(files[0].with_name("train_600K.xyz"))
    test = potfit.read(tests["600 K"])

    print("Force errors at 600 K in meV/Å, as MAE / RMSE")
    print(f"{'Seed':<6}{'300 K alone':>16}{'+ random':>16}{'+ selected':>16}")
    rows = []
    for seed in arguments.seeds:
        settings = {"epochs": arguments.epochs, "seed": seed, "verbose": False}
        base = potfit.calibrate(potfit.fit(train, valid, **settings).potential, train, valid)
        added = {
            "random": pool[np.random.default_rng(seed).permutation(len(pool))[: arguments.count]],
            "selected": potfit.select(base, pool, arguments.count, keep_labels=True),
        }
        potentials = {"base": base}
        for name, frames in added.items():
            more = potfit.read([train, frames])
            potentials[name] = potfit.fit(more, valid, start_from=base, **settings).potential
        row = []
        for name, potential in potentials.items():
            potential.save(out / f"{name}-{seed}.h5")
            errors = potfit.evaluate(potential, test)["forces"]
            row.append((1000 * errors.mae, 1000 * errors.rmse))
        rows.append(row)
        print(line(seed, row), flush=True)
    print(line("Mean", np.mean(rows, axis=0)))


def line(title, row):
    return f"{title:<6}" + "".join(f"{mae:.1f} / {rmse:.1f}".rjust(16) for mae, rmse in row)


if __name__ == "__main__":
    main()
