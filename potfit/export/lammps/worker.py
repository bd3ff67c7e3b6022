"""The process that evaluates a potential for one rank of LAMMPS. `bridge.py` starts it.

Exported folders name this module and speak its protocol, so both must stay.
"""

import contextlib
import json
import os
import signal
import socket
import sys
from typing import Any

import numpy as np
from ase.data import chemical_symbols

from potfit.data.labels import ENERGY
from potfit.exceptions import PotfitError
from potfit.export.guard import Guard
from potfit.export.lammps.bridge import PROTOCOL, receive, send
from potfit.graph.edges import Edges
from potfit.inference.estimator import GROUP
from potfit.inference.evaluator import Evaluator
from potfit.potential import load


def serve(path: str, stream: Any, limit: str | None = None) -> None:
    """Answer requests until the stream ends. Each answer opens with a complaint, mostly empty.

    `limit` is "report", or the uncertainty in eV/Å at which to stop. Without it there is no guard.
    """
    try:
        potential = load(path)
        guard = limit and Guard(potential, None if limit == "report" else float(limit))
        evaluator = Evaluator(potential if guard else potential.attach(GROUP, {}))
        references = np.array(list(potential.reference_energies.values()))
        facts = {
            "protocol": PROTOCOL,
            "elements": [chemical_symbols[number] for number in potential.elements],
            "cutoff": potential.cutoff,
            "layers": potential.abilities.reach,
        }
        send(stream, b"", json.dumps(facts).encode())
        while True:
            owned, species, counts, neighbors = (
                np.frombuffer(receive(stream), np.int32) for _ in range(4)
            )
            vectors = np.frombuffer(receive(stream)).reshape(-1, 3).astype(potential.dtype)
            edges = Edges(potential.cutoff, np.array([len(species)]), counts, neighbors, vectors)
            readings, gradients = evaluator.domain(edges, species, count := int(owned[0]))
            results = (readings.by_atom[ENERGY.name] + references[species])[:count], gradients
            if not all(np.isfinite(array).all() for array in results):
                raise PotfitError(
                    "an energy or force is not finite. Check the structure for atoms that coincide."
                )
            if guard:
                guard.inspect(readings, count)
            send(stream, b"", *results)
    except PotfitError as error:
        send(stream, str(error).encode())


if __name__ == "__main__":
    # Ctrl-C is for LAMMPS, whose end closes the stream.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The other cores have ranks of their own.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with contextlib.suppress(EOFError, ConnectionError):
        serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])).makefile("rwb"), *sys.argv[3:])
