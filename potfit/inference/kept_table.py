"""A neighbor table that stays on the device for as long as its skin holds.

A step sends only how far each atom has moved since the search. Those moves are small, so float32
loses no digits of an edge, however far from the origin its atoms are.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ase import Atoms

from potfit.graph import Graph
from potfit.graph.edges import Edges, structure_edges
from potfit.graph.graph import only_edges
from potfit.graph.mesh import mesh_for
from potfit.inference.derivatives import FEATURES, predict_members
from potfit.inference.estimator import Estimator, scores_on_graph
from potfit.neighbors.lattice import duals
from potfit.neighbors.skin import Neighbors, deformation_of, still_holds, times
from potfit.runtime import precision

# Among the outputs: the shortest edge in Å, and what `scores_on_graph` gives.
SHORTEST, SCORES = " shortest", " scores"


class KeptTable:
    """`cutoff` and `skin` are in Å."""

    def __init__(self, cutoff: float, skin: float, dtype: str, estimator: Estimator | None) -> None:
        self._cutoff, self._reach, self._dtype = cutoff, cutoff + skin, dtype
        self._identity: Any = None
        with precision(dtype):
            self._scoring = estimator and jax.device_put(estimator.arrays(dtype))

    def arguments(self, atoms: Atoms, state: Any, graph_of: Callable[[Edges], Graph]) -> tuple:
        """Those of `predict_moved` after the parameters."""
        positions, cell = atoms.positions, atoms.cell.array * atoms.pbc[:, None]
        identity = atoms.numbers.tobytes(), atoms.pbc.tobytes(), state
        limits = self._cutoff, self._reach
        if identity != self._identity or not still_holds(self._searched, positions, cell, *limits):
            edges = structure_edges(atoms, self._reach, self._dtype)
            graph = graph_of(dataclasses.replace(edges, cutoff=self._cutoff))
            with precision(self._dtype):
                self._graph = jax.device_put(graph)
            self._searched: Neighbors = Neighbors(
                (), None, positions.copy(), cell, duals(cell, atoms.pbc)
            )
            self._identity = identity
        graph, deformation = self._graph, deformation_of(self._searched, cell)

        def padded(values: np.ndarray) -> np.ndarray:
            return np.pad(values, ((0, len(graph.species) - len(atoms)), (0, 0))).astype(
                self._dtype
            )

        cells, sizes = atoms.cell.array[None], np.array([len(atoms)])
        graph = dataclasses.replace(
            graph,
            positions=None if graph.positions is None else padded(positions),
            cells=None if graph.cells is None else cells.astype(self._dtype),
            mesh=graph.mesh and mesh_for(cells, atoms.pbc[None], sizes, self._cutoff),
        )
        moves = padded(positions - self._searched.positions @ deformation)
        return graph, moves, (deformation - np.eye(3)).astype(self._dtype), self._scoring


def predict_moved(
    model: Any,
    params: Any,
    graph: Graph,
    moves: jax.Array,
    strain: jax.Array,
    scoring: Any,
    features: bool,
) -> dict[str, Any]:
    """`predict_members` after a `strain` (3, 3) of the table, and then `moves` (atoms, 3) in Å.

    With an estimator's arrays as `scoring`, its scores take the place of the features.
    """
    changes = times(graph.vectors, strain) + (moves[graph.neighbors] - moves[graph.centers, None])
    graph = dataclasses.replace(graph, vectors=graph.vectors + changes)
    graph = only_edges(graph, graph.distances < model.cutoff, model.cutoff)
    outputs = predict_members(model, params, graph, features)
    if scoring is not None:
        outputs[SCORES] = scores_on_graph(scoring, outputs.pop(FEATURES), graph, model.cutoff)
    return outputs | {SHORTEST: jnp.min(graph.distances)}
