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
from ase import Atoms
from ase.data import chemical_symbols

from potfit.data.labels import ENERGY, FORCES, STRESS
from potfit.exceptions import PotfitError
from potfit.export.guard import Guard
from potfit.export.lammps.bridge import PROTOCOL, receive, send
from potfit.graph.edges import Edges
from potfit.inference.estimator import GROUP, domain_estimator, stored_estimator
from potfit.inference.evaluator import Evaluator
from potfit.inference.predictions import Readings
from potfit.potential import load


def serve(path: str, stream: Any, limit: str | None = None, scope: str = "domain") -> None:
    """Answer requests until the stream ends. Each answer opens with a complaint, mostly empty.

    Args:
        limit: "report", or the uncertainty in eV/Å at which to stop. Without it there is no guard.
        scope: Whether each request is for a rank's "domain" or for the "whole" system.
    """
    try:
        potential, whole = load(path), scope == "whole"
        potential = potential if limit else potential.attach(GROUP, {})
        estimator = (stored_estimator if whole else domain_estimator)(potential)
        guard = limit and Guard(estimator, potential, None if limit == "report" else float(limit))
        facts = {
            "protocol": PROTOCOL,
            "elements": [chemical_symbols[number] for number in potential.elements],
            "cutoff": potential.cutoff,
            "layers": potential.abilities.reach,
        }
        evaluator, references = (
            Evaluator(potential),
            np.array(list(potential.reference_energies.values())),
        )
        send(stream, b"", json.dumps(facts).encode())
        while True:
            readings, owned, atoms, further = (_whole if whole else _domain)(evaluator, stream)
            energies = (readings.by_atom[ENERGY.name] + references[readings.species])[:owned]
            if not all(np.isfinite(array).all() for array in (energies, *further)):
                raise PotfitError(
                    "an energy or force is not finite. Check the structure for atoms that coincide."
                )
            if guard:
                guard.inspect(readings, owned, atoms)
            send(stream, b"", energies + whole * sum(potential.states.values()) / owned, *further)
    except PotfitError as error:
        send(stream, str(error).encode())


def _domain(evaluator: Evaluator, stream: Any) -> tuple[Readings, int, None, list[np.ndarray]]:
    """Besides the readings, the gradients by the edge vectors."""
    potential = evaluator.potential
    owned, species, counts, neighbors = (np.frombuffer(receive(stream), np.int32) for _ in range(4))
    vectors = np.frombuffer(receive(stream)).reshape(-1, 3).astype(potential.dtype)
    edges = Edges(potential.cutoff, np.array([len(species)]), counts, neighbors, vectors)
    readings, gradients = evaluator.domain(edges, species, int(owned[0]))
    return readings, int(owned[0]), None, [gradients]


def _whole(evaluator: Evaluator, stream: Any) -> tuple[Readings, int, Atoms, list[np.ndarray]]:
    """Besides the readings, each atom's force and its derivative by strain."""
    species, pbc = (np.frombuffer(receive(stream), np.int32) for _ in range(2))
    positions, cell = (np.frombuffer(receive(stream)).reshape(-1, 3) for _ in range(2))
    atoms = Atoms(np.take(evaluator.potential.elements, species), positions, cell=cell, pbc=pbc)
    readings = evaluator.structure(atoms)
    return readings, len(atoms), atoms, [readings.by_atom[own.name] for own in (FORCES, STRESS)]


if __name__ == "__main__":
    # Ctrl-C is for LAMMPS, whose end closes the stream.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # The other cores have ranks of their own.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    with contextlib.suppress(EOFError, ConnectionError):
        serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])).makefile("rwb"), *sys.argv[3:])
