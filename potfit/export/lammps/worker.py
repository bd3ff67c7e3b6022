"""The process that evaluates a potential for one rank of LAMMPS. `bridge.py` starts it."""

import contextlib
import dataclasses
import json
import signal
import socket
import sys
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.lammps.bridge import PROTOCOL, receive, send
from potfit.export.lammps.mliap import layers_of
from potfit.graph import Graph
from potfit.graph.edges import Edges
from potfit.graph.table import Placement, tabulate
from potfit.inference.calculator import Calculator
from potfit.potential import Potential, load
from potfit.runtime import QuickJit, precision, prepare_runtime


class RankEnergy:
    """The energies of a graph's first atoms, and the gradient of their sum by all its edges."""

    def __init__(self, potential: Potential) -> None:
        prepare_runtime()
        self._potential = potential
        self._shape_for = Calculator(potential)._shape_for
        self._references = np.array(list(potential.reference_energies.values()))
        self._gradients = QuickJit(jax.grad(self._energy, has_aux=True))
        with precision(potential.dtype):
            self._params = jax.device_put(potential.params)

    def _energy(self, vectors: jax.Array, params: Any, graph: Graph, owned: jax.Array) -> Any:
        energies = self._potential.model(params, dataclasses.replace(graph, vectors=vectors))
        return jnp.where(jnp.arange(len(energies)) < owned, energies, 0).sum(), energies

    def __call__(
        self,
        owned: int,
        species: np.ndarray,
        counts: np.ndarray,
        neighbors: np.ndarray,
        vectors: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Energies (owned,) in eV and gradients (edges, 3) in eV/Å, for a `needed_graph`."""
        cutoff, dtype = self._potential.cutoff, self._potential.dtype
        edges = Edges(cutoff, np.array([len(species)]), counts, neighbors, vectors.astype(dtype))
        shape = self._shape_for(edges)
        graph = jax.tree.map(
            lambda array: array[0], tabulate(edges, species, Placement(edges, [[0]], shape))
        )
        with precision(dtype):
            table, padded = self._gradients(graph.vectors, self._params, graph, owned)
        energies = np.asarray(padded)[:owned] + self._references[species[:owned]]

        # The table has each atom's first edges, and then those that went on in extra rows.
        extra = np.arange(len(neighbors)) - np.repeat(edges.first_edges, counts) >= shape.width
        places = np.empty(len(neighbors), np.int64)
        places[np.argsort(extra, kind="stable")] = np.flatnonzero(graph.edge_mask)
        gradients = np.asarray(table).reshape(-1, 3).take(places, axis=0).astype(np.float64)
        if not (np.isfinite(energies).all() and np.isfinite(gradients).all()):
            raise PotfitError(
                "an energy or force is not finite. Check the structure for atoms that coincide."
            )
        return energies, gradients


def serve(path: str, stream: Any) -> None:
    """Answer requests until the stream ends. Each answer opens with a complaint, mostly empty."""
    try:
        potential = load(path)
        energy = RankEnergy(potential)
        facts = {
            "protocol": PROTOCOL,
            "elements": [chemical_symbols[number] for number in potential.elements],
            "cutoff": potential.cutoff,
            "layers": layers_of(potential.model),
        }
        send(stream, b"", json.dumps(facts).encode())
        while True:
            owned, species, counts, neighbors = (
                np.frombuffer(receive(stream), np.int32) for _ in range(4)
            )
            vectors = np.frombuffer(receive(stream)).reshape(-1, 3)
            send(stream, b"", *energy(int(owned[0]), species, counts, neighbors, vectors))
    except PotfitError as error:
        send(stream, str(error).encode())


if __name__ == "__main__":
    # Ctrl-C is for LAMMPS, whose end closes the stream.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(EOFError, ConnectionError):
        serve(sys.argv[1], socket.socket(fileno=int(sys.argv[2])).makefile("rwb"))
