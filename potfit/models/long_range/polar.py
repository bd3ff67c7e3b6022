"""`Polar`: the network, with a charge and a dipole on each atom."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from potfit.data.electric import CHARGES, DIPOLE, ELECTRIC, POLARIZATION
from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.equivariant.features import dense
from potfit.models.equivariant.network import Arrays, Equivariant
from potfit.models.long_range.coulomb import coulomb_energies
from potfit.models.protocol import Abilities, own_labels


@dataclasses.dataclass(frozen=True)
class Polar(Equivariant):
    """The charges are shifted alike so that they add up to the frame's total.

    A molecule's dipole is that of the charges plus the atoms' own dipoles. A cell has only the
    second part, since an atom's position in it is known only up to a lattice vector.

    Attributes:
        long_range: Whether the charges' Coulomb energy is added.
        labels: The names of those that it predicts, of `potfit.data.electric.ELECTRIC`.
    """

    long_range: bool = False
    labels: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (set(self.labels) <= ELECTRIC.keys() and self.message_degree):
            raise PotfitError(
                f"Polar needs a positive message_degree, and labels among {', '.join(ELECTRIC)}."
            )

    @property
    def abilities(self) -> Abilities:
        own = super().abilities
        mesh: Any = ("mesh",) if self.long_range else ()
        return dataclasses.replace(
            own,
            labels=tuple(ELECTRIC[name] for name in self.labels),
            inputs=(*own.inputs, "positions", "cells", *mesh),
            reach=None if self.long_range else own.reach,
            compile_seconds=own.compile_seconds * (1.5 + len(self.labels) / 2),
        )

    def __call__(self, params: dict[str, Arrays], graph: Graph) -> jax.Array:
        return self.energies_and_features(params, graph)[0]

    def energies_and_features(self, params: Any, graph: Graph) -> tuple[jax.Array, jax.Array]:
        energies, features = super().energies_and_features(params, graph)
        if self.long_range:
            energies += coulomb_energies(self._charges(params, graph, features), graph, self.cutoff)
        return energies, features

    def predict_labels(self, params: Any, graph: Graph) -> dict[str, jax.Array]:
        _, switch, hidden, dipoles = self._run_layers(params, graph)
        charges = self._charges(params, graph, switch[:, None] * jnp.concatenate(hidden, axis=1))
        moments = (
            jnp.where(graph.periodic[graph.frame_of_atom], 0, charges)[:, None] * graph.positions
        )
        moments += switch[:, None] * sum(dipoles)
        values = {CHARGES: charges, DIPOLE: moments, POLARIZATION: moments}
        return {label.name: values[label] for label in own_labels(self)}

    def without_charges(self, params: Any) -> tuple[Equivariant, Any]:
        """The plain network, which has the same energies unless this one has a long range."""
        fields = {own.name: getattr(self, own.name) for own in dataclasses.fields(Equivariant)}
        model = Equivariant(**fields)
        shapes = model._weight_shapes()
        return model, {group: {n: params[group][n] for n in own} for group, own in shapes.items()}

    def _charges(self, params: Any, graph: Graph, features: jax.Array) -> jax.Array:
        weights = jnp.vstack([params[f"layer_{n}"]["charges"] for n in range(self.layers)])
        charges = jnp.where(graph.atom_mask, dense(features, weights)[:, 0], 0)
        total = graph.states[:, 0] if len(self.states) > 1 else sum(own[0] for own in self.states)
        sums, counts = (
            jax.ops.segment_sum(own, graph.frame_of_atom, len(graph.cells))[graph.frame_of_atom]
            for own in (charges, graph.atom_mask.astype(charges.dtype))
        )
        return jnp.where(graph.atom_mask, charges + (total - sums) / counts.clip(1), 0)

    def _weight_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        shapes, hidden = super()._weight_shapes(), 2 * self.channels
        for layer in range(self.layers):
            shapes[f"layer_{layer}"] |= {"charges": (hidden, 1), "dipoles": (hidden, self.channels)}
        return shapes

    def _further_output(self, weights: Arrays, state: jax.Array, hidden: jax.Array) -> jax.Array:
        """(atoms, 3) e·Å. The harmonics of degree 1 are in the order y, z, x."""
        mixed = (state[np.array([3, 1, 2])] * dense(hidden, weights["dipoles"])).sum(axis=2)
        return mixed.T / math.sqrt(self.channels)
