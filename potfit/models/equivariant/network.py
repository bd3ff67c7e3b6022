"""An E(3)-equivariant many-body network. docs/architecture.md explains the design."""

import dataclasses
import math
from functools import partial
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from potfit.data.states import State
from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.models.basis import sphere
from potfit.models.basis.lengths import (
    CLOSEST_SHARE,
    Lengths,
    bond_orders,
    held_apart,
    learned_share,
    settle_lengths,
)
from potfit.models.basis.matmul import chunk_rows, fits_at_once, in_chunks, matmul
from potfit.models.equivariant import features
from potfit.models.equivariant.features import dense, linear
from potfit.models.equivariant.growth import BY_ELEMENT, adapted_network
from potfit.models.equivariant.states import BY_STATE, with_state_rows, with_state_shapes
from potfit.models.protocol import Abilities
from potfit.support.limits import MOST_CHANNELS, MOST_LAYERS, require_within
from potfit.support.machine import device_profile

Arrays = dict[str, jax.Array]

# An atom's energy is switched off as 1 - exp(-this * density) when its last neighbor leaves.
BINDING_STEEPNESS = 12.0
# Products after the first stop at this degree, above which their grid would cost the most.
_FURTHER_DEGREE = 3
# Weights that do not start with unit variance.
_STARTING_SPREADS = {
    "pair_gains": 0.5,
    "neighbor_gains": 0.5,
    "element_biases": 0.3,
    "gates": 0.5,
    "readout": 0.1,
    "charges": 0.1,
    "dipoles": 0.1,
    **dict.fromkeys(BY_STATE.values(), 0.7),
}


@dataclasses.dataclass(frozen=True)
class Equivariant:
    """Layers that sum over neighbors and multiply the sums on each atom.

    An atom with no neighbor has no energy. `potfit.fit` chooses the fields from
    `typical_neighbors` on to suit the data, and adds `ZBL`.

    Attributes:
        elements: Atomic numbers.
        cutoff: Å. Each layer sees this much further.
        layers: 1 makes the model strictly local.
        channels: The width of the features.
        max_degree: The highest angular degree l in the first layer.
        message_degree: The highest in later layers, and of what passes between atoms.
        radial_functions: The size of the radial basis.
        typical_neighbors: The usual number of neighbors, which the sums are scaled by.
        energy_scale: eV, the usual size of the network's output.
        binding_energies: eV, for each element the usual energy of an atom that has neighbors.
        closest: (elements, elements) Å. A pair that comes closer seems to stay within a tenth of
            this distance, so that the network cannot outweigh a core there. By default none does.
        least_coordination: For each element, the sum of `bond_orders` below which the network
            gives way to a share of the binding energy for each bond. By default it never does.
        products: How often a layer multiplies its features. Each adds a body to its terms.
        radial_damping: Radial function n, counted from 0, is scaled by exp(-this × n²).
        angular_damping: The harmonics of degree l are scaled by exp(-this × l).
        fade_power: A neighbor counts as (1 - r²/cutoff²) to this power, which is at least 3.
        element_scale: Scales the weights that tell the elements apart.
        states: The charges and spins that it knows, each a `State`. Several are told apart.
    """

    elements: tuple[int, ...]
    cutoff: float = 5.0
    layers: int = 2
    channels: int = 32
    max_degree: int = 3
    message_degree: int = 2
    radial_functions: int = 8
    typical_neighbors: float = 20.0
    energy_scale: float = 1.0
    binding_energies: tuple[float, ...] = ()
    closest: Lengths = ()
    least_coordination: tuple[float, ...] = ()
    products: int = 1
    radial_damping: float = 0.0
    angular_damping: float = 0.0
    fade_power: int = 3
    element_scale: float = 1.0
    states: tuple[State, ...] = ()

    version: ClassVar[int] = 2

    def __post_init__(self) -> None:
        sizes = (self.layers, self.channels, self.radial_functions, self.typical_neighbors)
        if min(sizes) <= 0 or not 0 <= self.message_degree <= self.max_degree <= 6:
            raise PotfitError(
                "Equivariant needs positive layers, channels, radial_functions and "
                "typical_neighbors, and 0 <= message_degree <= max_degree <= 6."
            )
        if not (1 <= self.products <= 4 and self.fade_power >= 3):
            raise PotfitError("Equivariant needs 1 to 4 products, and a fade_power of at least 3.")
        require_within(self.channels, MOST_CHANNELS, "The number of channels", "Use fewer.")
        require_within(self.layers, MOST_LAYERS, "The number of layers", "Use fewer.")
        if len(self.binding_energies) not in (0, len(self.elements)):
            raise PotfitError("Equivariant needs one binding energy for each element, or none.")
        if len(self.closest):
            settle_lengths(self, "closest", 1.0, self.cutoff)
        if self.least_coordination and not (
            len(self.least_coordination) == len(self.closest)
            and np.max(self.closest) < CLOSEST_SHARE * self.cutoff
        ):
            raise PotfitError(
                "Equivariant needs a least coordination for each element or for none, and with "
                f"them closest distances under {CLOSEST_SHARE} of the cutoff."
            )

    @property
    def abilities(self) -> Abilities:
        width = max(self.channels / 32, 0.5) ** 1.5
        return Abilities(
            inputs=("states",) if len(self.states) > 1 else (),
            reach=self.layers,
            network=self,
            shortest=np.divide(self.closest, CLOSEST_SHARE),
            compile_seconds=1.2 * self.layers,
            edge_cost=width * (0.2 * self.max_degree + 1.2 * (self.layers - 1)),
        )

    adapted = adapted_network

    def bound_by(self, energies: np.ndarray) -> "Equivariant":
        """A copy with these binding energies (elements,) in eV."""
        return dataclasses.replace(self, binding_energies=tuple((energies.round(3) + 0.0).tolist()))

    def init(self, key: jax.Array) -> dict[str, Arrays]:
        shapes = self._weight_shapes()
        total = sum(math.prod(shape) for group in shapes.values() for shape in group.values())
        # One draw, because jax compiles its generator again for each shape.
        noise, start = jax.random.normal(key, (total,)), 0
        params: dict[str, Arrays] = {}
        for group, named_shapes in shapes.items():
            params[group] = {}
            for name, shape in named_shapes.items():
                values = noise[start : start + math.prod(shape)].reshape(shape)
                params[group][name] = _STARTING_SPREADS.get(name, 1.0) * values
                start += values.size
        return params

    def __call__(self, params: dict[str, Arrays], graph: Graph) -> jax.Array:
        return self._run_layers(params, graph)[0]

    def energies_and_features(
        self, params: dict[str, Arrays], graph: Graph
    ) -> tuple[jax.Array, jax.Array]:
        """Energies (atoms,), and what the readouts weigh (atoms, layers × 2 × channels)."""
        energies, switch, hidden, _ = self._run_layers(params, graph)
        return energies, switch[:, None] * jnp.concatenate(hidden, axis=1)

    def _run_layers(
        self, params: dict[str, Arrays], graph: Graph
    ) -> tuple[jax.Array, jax.Array, list[jax.Array], list[Any]]:
        """Energies, the factor (atoms,) that switches off lone atoms, and for each layer its
        readout's input and its `_further_output`."""
        one_hot = jax.nn.one_hot(graph.species, len(self.elements), dtype=graph.vectors.dtype)
        params = self.scaled_by_element(params)
        if len(self.states) > 1:
            # A state is a second element of each atom.
            in_state = (jnp.abs(graph.states[:, None] - np.array(self.states)) < 0.01).all(axis=2)
            one_hot, params = jnp.hstack([one_hot, in_state]), with_state_rows(params)
        rows_at_once = chunk_rows(graph.neighbors.shape[1])
        expand = partial(self._expand_edges, params["radial"], one_hot)
        edges = graph.vectors, graph.centers, graph.neighbors
        # A large graph expands its edges again in each chunk of each layer. Keeping them would take
        # most of the memory, and more time.
        expanded = expand(*edges) if fits_at_once(edges[0].shape[0], rows_at_once) else None

        def sum_rows(weights: Arrays, sent: Any, *edges: jax.Array) -> tuple[jax.Array, jax.Array]:
            radial, angular, density = expanded or expand(*edges)
            if sent is None:
                return matmul(angular, radial), density
            return self._convolve(weights, sent, radial, angular, edges[-1]), density

        energies, kept, sent = jnp.zeros((), one_hot.dtype), None, None
        hidden_by_layer, further, densities = [], [], []
        for layer in range(self.layers):
            weights = params[f"layer_{layer}"]
            sums, density = in_chunks(partial(sum_rows, weights, sent), rows_at_once, *edges)
            update = partial(self._update_atoms, weights)
            energy, (hidden, output), kept, sent = in_chunks(
                update, device_profile().atoms_at_once, graph.sum_rows(sums), one_hot, kept
            )
            energies += self.energy_scale * energy
            hidden_by_layer.append(hidden)
            further.append(output)
            densities.append(density)
        binding = jnp.asarray(self.binding_energies or [0] * len(self.elements), one_hot.dtype)
        binding = binding[graph.species]
        density, *coordination = graph.sum_rows(densities[0]).T
        switch, bonds = -jnp.expm1(-BINDING_STEEPNESS * density), 0.0
        if self.least_coordination:
            least = jnp.asarray(self.least_coordination, one_hot.dtype)[graph.species]
            share = learned_share(coordination[0], least)
            bonds = (1 - share) * binding * coordination[0] / jnp.where(least > 0, least, 1)
            switch *= share
        return switch * (energies + binding) + bonds, switch, hidden_by_layer, further

    def scaled_by_element(self, params: dict[str, Arrays]) -> dict[str, Arrays]:
        """The weights as they are used. A small scale makes the elements share what is learned."""
        return {
            group: {
                name: self.element_scale * own if name in BY_ELEMENT else own
                for name, own in weights.items()
            }
            for group, weights in params.items()
        }

    def _weight_shapes(self) -> dict[str, dict[str, tuple[int, ...]]]:
        elements, channels, hidden = len(self.elements), self.channels, 2 * self.channels
        sent_degrees = self.message_degree + 1
        paths = sphere.couplings(*[self.message_degree] * 3).shape[1]
        shapes: dict[str, dict[str, tuple[int, ...]]] = {
            "radial": {
                "basis": (self.radial_functions, channels),
                "pair_gains": (2 * elements, channels),
                "neighbor_gains": (elements, channels),
            }
        }
        for layer in range(self.layers):
            degrees = sent_degrees if layer else self.max_degree + 1
            own: dict[str, tuple[int, ...]] = {
                "sums": (degrees, (paths if layer else 1) * channels, channels),
                "first_factor": (degrees, channels, channels),
                "second_factor": (degrees, channels, channels),
                "product": (degrees, channels, channels),
                "third_factor": (degrees, channels, channels),
                "invariants": ((degrees + 1) * channels, hidden),
                "element_biases": (elements, hidden),
                "readout": (hidden, 1),
            }
            for number in range(2, self.products + 1):
                own[f"product_{number}"] = (min(degrees, _FURTHER_DEGREE + 1), channels, channels)
            if layer == 0:
                own["embedding"] = (elements, channels)
            else:
                own["radial"] = (sent_degrees, channels, channels)
            if layer < self.layers - 1:
                own["gates"] = (hidden, (sent_degrees + 1) * channels)
                own["messages"] = (sent_degrees, channels, channels)
            shapes[f"layer_{layer}"] = own
        return with_state_shapes(shapes, len(self.states))

    def _further_output(self, weights: Arrays, state: jax.Array, hidden: jax.Array) -> Any:
        """For a subclass, from a layer's features (components, atoms, channels) and invariants."""
        return None

    def _expand_edges(
        self,
        weights: Arrays,
        one_hot: jax.Array,
        vectors: jax.Array,
        centers: jax.Array,
        neighbors: jax.Array,
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """Radial functions (rows, width, channels), harmonics (rows, components, width) that fade
        out at the cutoff, and smooth counts of neighbors (rows, counts): one for the last neighbor
        that leaves, and the coordination if the model has a use for it."""
        rows, width = neighbors.shape
        x, y, z = (vectors.reshape(-1, 3)[:, axis] for axis in range(3))
        distances = jnp.sqrt(x * x + y * y + z * z)
        traits, elements = one_hot[neighbors.ravel()], len(self.elements)
        own, other = jnp.repeat(one_hot[centers, :elements], width, axis=0), traits[:, :elements]
        seen, counts = distances, []
        if self.closest:
            limits = (matmul(own, np.array(self.closest, distances.dtype)) * other).sum(axis=1)
            seen = held_apart(distances, limits)
            if self.least_coordination:
                counts.append(bond_orders(distances, limits / CLOSEST_SHARE, self.cutoff))
        scaled = jnp.minimum(seen / self.cutoff, 1)
        nearness = 1 - scaled * scaled

        frequencies = (np.pi * np.arange(1, self.radial_functions + 1)).astype(vectors.dtype)
        basis = jnp.sin(frequencies * scaled[:, None]) * (0.5 / scaled)[:, None]
        pair = jnp.concatenate([own, other], axis=1)
        gains = (1 + matmul(pair, weights["pair_gains"])) * (
            1 + matmul(traits, weights["neighbor_gains"])
        )
        # Training moves all weights alike, so what is damped is learned only where the data ask.
        damping = np.exp(-self.radial_damping * np.arange(self.radial_functions) ** 2)
        radial = dense(basis, weights["basis"] * damping.astype(basis.dtype)[:, None]) * gains

        inverse = 1 / distances
        harmonics = sphere.harmonics(x * inverse, y * inverse, z * inverse, self.max_degree)
        fade = nearness**self.fade_power / (0.6 * math.sqrt(self.typical_neighbors))
        damping = np.exp(-self.angular_damping * sphere.component_degrees(self.max_degree))
        angular = jnp.stack(
            [own * (fade * scale) for own, scale in zip(harmonics, damping.tolist(), strict=True)]
        )
        return (
            radial.reshape(rows, width, -1),
            angular.reshape(-1, rows, width).transpose(1, 0, 2),
            jnp.stack([c.reshape(rows, width).sum(axis=1) for c in (nearness**4, *counts)], axis=1),
        )

    def _convolve(
        self,
        weights: Arrays,
        sent: Any,
        radial: jax.Array,
        angular: jax.Array,
        neighbors: jax.Array,
    ) -> jax.Array:
        """The full tensor product of the neighbors' features with the harmonics of the edges.

        Summing over a row comes first, as a matrix product, so the coupling of degrees is paid
        per row and not per edge. Returns (rows, components, paths × channels).
        """
        rows, width, channels = radial.shape
        couplings = sphere.couplings(*[self.message_degree] * 3).astype(radial.dtype)
        components = len(couplings)
        by_component = features.repeat_by_degree(weights["radial"]).transpose(1, 0, 2)
        filters = dense(radial.reshape(-1, channels), by_component.reshape(channels, -1))
        messages = sent.at[neighbors.ravel()].get(mode="promise_in_bounds") * filters
        moments = matmul(angular[:, :components], messages.reshape(rows, width, -1))
        table = couplings.reshape(-1, components**2)
        coupled = matmul(
            jnp.broadcast_to(table, (rows, *table.shape)), moments.reshape(rows, -1, channels)
        )
        return coupled.reshape(rows, components, -1)

    def _update_atoms(
        self, weights: Arrays, sums: jax.Array, one_hot: jax.Array, kept: jax.Array | None
    ) -> tuple[jax.Array, Any, jax.Array | None, jax.Array | None]:
        """Many-body products of the sums (atoms, components, inputs).

        Returns energies (atoms,), the readout's input (atoms, 2 × channels) with any further output
        and, except in the last layer,
        the features that each atom keeps (atoms, components, channels) and sends
        (atoms, components × channels).
        """
        atoms = sums.shape[0]
        state = linear(sums.transpose(1, 0, 2), weights["sums"])
        if kept is None:
            state = features.add_to_scalars(state, matmul(one_hot, weights["embedding"]))
        else:
            state += kept.transpose(1, 0, 2)
        state = features.soft_normalize(state)

        first, second, third = (
            linear(state, weights[f"{which}_factor"]) for which in ("first", "second", "third")
        )
        state += linear(features.product(first, second), weights["product"] / self.products)
        for number in range(2, self.products + 1):
            mixing = weights[f"product_{number}"] / self.products
            low = len(mixing) ** 2
            further = linear(features.product(state[:low], second[:low]), mixing)
            state += jnp.pad(further, ((0, len(state) - low), (0, 0), (0, 0)))
        invariants = jnp.concatenate([state[:1], features.inner_products(state, third)])
        hidden = dense(invariants.transpose(1, 0, 2).reshape(atoms, -1), weights["invariants"])
        hidden = 1.6 * features.silu(hidden + matmul(one_hot, weights["element_biases"]))
        energies = dense(hidden, weights["readout"])[:, 0]
        outputs = hidden, self._further_output(weights, state, hidden)
        if "gates" not in weights:
            return energies, outputs, None, None

        gates = dense(hidden, weights["gates"]).reshape(atoms, -1, self.channels).transpose(1, 0, 2)
        gains = 1 + features.repeat_by_degree(gates[1:])
        state = features.add_to_scalars(state[: len(gains)] * gains, gates[0])
        sent = linear(state, weights["messages"]).transpose(1, 0, 2).reshape(atoms, -1)
        return energies, outputs, state.transpose(1, 0, 2), sent
