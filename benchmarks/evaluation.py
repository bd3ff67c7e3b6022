"""Time and peak memory of `potfit eval` on a store that is streamed.

The bundled molecules are repeated to the wanted number of frames. Without --potential, a
Lennard-Jones potential stands in, so that the time is that of reading, packing and counting.
"""

import argparse
import json
import multiprocessing
import sys
from pathlib import Path

from process import fresh_folder, measure
from streaming import write_store


def write_potential(path: Path) -> None:
    import jax

    import potfit

    model = potfit.models.LennardJones((1, 6, 7, 8), 5.0, sigma=1.0)
    potfit.Potential(model, model.init(jax.random.key(0))).save(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, nargs="+", default=[10_000, 1_000_000])
    parser.add_argument("--potential", type=Path)
    parser.add_argument("--out", type=Path)
    arguments = parser.parse_args()
    out = fresh_folder(arguments.out, "evaluation")
    potential, store = (arguments.potential or out / "potential.h5").resolve(), out / "frames.h5"

    def in_a_child(function, *values) -> None:
        # A child inherits its parent's peak memory, so this process must stay small.
        child = multiprocessing.Process(target=function, args=values)
        child.start()
        child.join()

    if arguments.potential is None:
        in_a_child(write_potential, potential)
    print("| Frames | Seconds | Frames/s | Peak memory, GB |\n|---|---|---|---|")
    for frames in arguments.frames:
        in_a_child(write_store, frames, store)
        flags = ["--stream", "--by", "config_type", "--worst", "10", "--json"]
        command = [sys.executable, "-m", "potfit", "eval", potential, store, *flags]
        usage = measure(command, out / str(frames))
        store.unlink()
        log = (out / str(frames) / "log.txt").read_text()
        counted = json.loads(log[log.index("{\n") :])["energy"]["count"]
        rate = counted / usage.seconds
        print(f"| {counted:,} | {usage.seconds:.0f} | {rate:,.0f} | {usage.peak_gigabytes:.2f} |")


if __name__ == "__main__":
    main()
