"""The design matrix: what each weight of a linear model adds to each label."""

import functools
import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from potfit.graph.batch import Loader
from potfit.models.basis.linear import Polynomials
from potfit.runtime import QuickJit, precision

_EDGES_AT_ONCE = 512
# More centers make larger matrix products, in which more entries are zero.
_CENTERS_AT_ONCE = 32
# The place in Voigt order of each entry of the strain, and its share.
_VOIGT = np.array([[0, 5, 4], [5, 1, 3], [4, 3, 2]])
_VOIGT_SHARES = (1 + np.eye(3)) / 2


class _Pairs(NamedTuple):
    """Edges, with atoms and frames counted within their run of frames."""

    centers: np.ndarray
    neighbors: np.ndarray
    frames: np.ndarray
    vectors: np.ndarray


class Design:
    """For one `Linear` model. Everything is in float64."""

    def __init__(self, model: Any) -> None:
        self._elements, polynomials = len(model.elements), model.polynomials
        self._functions, self._width = polynomials.size, polynomials.blocks[-1]
        self._basis_gradients = BasisGradients(polynomials, self._elements)

        def with_gradients(own: Any, other: Any, vectors: Any) -> tuple[jax.Array, jax.Array]:
            values, along = jax.linearize(lambda v: model.edge_functions(own, other, v), vectors)
            axes = jnp.broadcast_to(jnp.eye(3)[:, None], (3, *vectors.shape))
            return values, jax.vmap(along, out_axes=1)(axes)

        self._edge_functions = QuickJit(with_gradients)

    def __call__(self, loader: Loader, first: int, stop: int) -> np.ndarray:
        """(weights, labels) for a run of frames.

        The labels are the frames' energies in eV, the atoms' forces in eV/Å, and the frames'
        derivatives by strain in eV and Voigt order.
        """
        offsets, frames = loader.data.offsets[first : stop + 1], stop - first
        atoms = slice(offsets[0], offsets[-1])
        species, counts = loader.species[atoms], loader.edges.neighbor_counts[atoms]
        frame_of_atom = np.repeat(np.arange(frames), np.diff(offsets))
        result = np.zeros((self._elements, self._functions, 7 * frames + 3 * len(species)))
        for own in np.unique(species):
            alike = np.flatnonzero((species == own) & (counts > 0))
            for part in np.array_split(alike, len(alike) // (_CENTERS_AT_ONCE + 1) + 1):
                if not len(part):
                    continue
                centers = np.repeat(part, counts[part])
                starts = loader.edges.first_edges[atoms][part] - np.cumsum(counts[part])
                edges = np.arange(len(centers)) + np.repeat(starts + counts[part], counts[part])
                own_frames = frame_of_atom[centers]
                neighbors = loader.edges.neighbors[edges] + offsets[own_frames] - offsets[0]
                vectors = loader.edges.vectors[edges].astype(np.float64)
                pairs = _Pairs(centers, neighbors, own_frames, vectors)
                self._add(result[own], pairs, species, frame_of_atom)
        return result.reshape(-1, result.shape[2])

    def _add(
        self, result: np.ndarray, pairs: _Pairs, species: np.ndarray, frame_of_atom: np.ndarray
    ) -> None:
        """Add the part of some centers of one element to (functions, labels)."""
        atoms, places = np.unique(pairs.centers, return_inverse=True)
        others, count, frames = species[pairs.neighbors], len(atoms), frame_of_atom[-1] + 1
        values, gradients = self._evaluate(species[pairs.centers], others, pairs.vectors)
        edges = np.arange(len(others))
        summing = sparse.csr_array(
            (np.ones(len(edges)), (others * count + places, edges)),
            (self._elements * count, len(edges)),
        )
        sums = (summing @ values).reshape(self._elements, count, -1).transpose(0, 2, 1)
        functions, by_sum = self._basis_gradients(sums.reshape(-1, count))
        result[:, :frames] += functions @ (frame_of_atom[atoms, None] == np.arange(frames))

        labels, axes, factors = _label_entries(pairs, frames, len(species))
        for other in np.unique(others):
            own = others == other
            touched, rows = np.unique(labels[own], return_inverse=True)
            rows = rows.reshape(-1, len(axes)) + places[own, None] * len(touched)
            columns = 3 * edges[own, None] + axes
            to_labels = sparse.csr_array(
                (factors[own].ravel(), (rows.ravel(), columns.ravel())),
                (count * len(touched), 3 * len(edges)),
            )
            # (functions of an edge, centers × labels): each label's derivative by each sum.
            by_sums = np.ascontiguousarray((to_labels @ gradients.reshape(-1, self._width)).T)
            part = np.zeros((self._functions, len(touched)))
            for block in self._basis_gradients.blocks:
                if block.species == other:
                    left = by_sum[block.entries].reshape(len(block.functions), -1)
                    right = by_sums[block.edge_functions].reshape(-1, len(touched))
                    part[block.functions] += left @ right
            result[:, touched] += part

    def _evaluate(self, *arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The functions of the edges (edges, functions) and gradients (edges, 3, functions)."""
        count = len(arrays[0])
        # Repeating the last edge gives every call the one shape that is compiled.
        indices = np.minimum(np.arange(count + -count % _EDGES_AT_ONCE), count - 1)
        with precision("float64"):
            parts = [
                self._edge_functions(*(array[own] for array in arrays))
                for own in indices.reshape(-1, _EDGES_AT_ONCE)
            ]
        values, gradients = (np.concatenate(own)[:count] for own in zip(*parts, strict=True))
        return values, gradients


@functools.lru_cache(maxsize=4)
def design_for(model: Any) -> Design:
    """Shared, so that a model is compiled once for all its sets of frames."""
    return Design(model)


def _label_entries(
    pairs: _Pairs, frames: int, atoms: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """How the gradient along each edge enters 6 forces and 9 entries of the derivative by strain.

    Returns the labels (edges, 15), the gradient's axis (15,) and the factors (edges, 15).
    """
    axes, ones = np.arange(3), np.ones((len(pairs.centers), 3))
    labels = [
        frames + 3 * pairs.centers[:, None] + axes,
        frames + 3 * pairs.neighbors[:, None] + axes,
        frames + 3 * atoms + 6 * pairs.frames[:, None] + _VOIGT.ravel(),
    ]
    factors = [ones, -ones, (pairs.vectors[:, :, None] * _VOIGT_SHARES).reshape(-1, 9)]
    return np.concatenate(labels, axis=1), np.tile(axes, 5), np.concatenate(factors, axis=1)


class GradientBlock(NamedTuple):
    """The gradients of some basis functions by a run of sums over the neighbors of one element.

    Attributes:
        species: That of the neighbors.
        edge_functions: The run, among the functions of an edge.
        functions: The basis functions that depend on it.
        entries: Where its (functions, run) gradients lie among all gradients.
    """

    species: int
    edge_functions: slice
    functions: np.ndarray
    entries: slice


class BasisGradients:
    """A basis function depends on a few blocks only, so most gradients are never formed."""

    def __init__(self, polynomials: Polynomials, elements: int) -> None:
        bounds = np.array(polynomials.blocks)
        count, size = elements * bounds[-1], polynomials.size
        highest = max(terms.factors.shape[1] for terms in polynomials.terms)
        orders, parts = np.zeros(size), []
        for functions, coefficients, factors in polynomials.terms:
            orders[functions] = factors.shape[1]
            # The index past the last sum stands for a factor of 1.
            padded = np.pad(
                factors,
                [(0, 0), (0, highest + 1 - factors.shape[1])],
                "constant",
                constant_values=count,
            )
            for axis, by in enumerate(factors.T):
                parts.append((functions, coefficients, by, np.delete(padded, axis, axis=1)))
        functions, coefficients, by, rest = map(np.concatenate, zip(*parts, strict=True))
        rest = rest[:, : max(highest - 1, 1)]
        keys = np.ravel_multi_index(tuple(rest.T), (count + 1,) * rest.shape[1])
        _, firsts, products = np.unique(keys, return_index=True, return_inverse=True)
        self._products = rest[firsts].T

        self.blocks: list[GradientBlock] = []
        entries, total = np.zeros(len(by), int), 0
        for species in range(elements):
            for start, stop in itertools.pairwise(bounds):
                within = by - species * bounds[-1] - start
                own = (within >= 0) & (within < stop - start)
                used, places = np.unique(functions[own], return_inverse=True)
                entries[own] = total + places * (stop - start) + within[own]
                run = slice(total, total + len(used) * (stop - start))
                total = run.stop
                if len(used):
                    self.blocks.append(GradientBlock(species, slice(start, stop), used, run))
        self._matrix = sparse.csr_array((coefficients, (entries, products)), (total, len(firsts)))
        # A function of one order is the sum of its gradients times the sums, over that order.
        _, firsts = np.unique(entries, return_index=True)
        self._to_values = sparse.csr_array(
            (1 / orders[functions[firsts]], (functions[firsts], entries[firsts])), (size, total)
        )
        self._by = np.zeros(total, int)
        self._by[entries] = by

    def __call__(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From (sums, atoms), the functions (functions, atoms) and gradients (entries, atoms)."""
        padded = np.concatenate([sums, np.ones_like(sums[:1])])
        products = padded[self._products[0]]
        for column in self._products[1:]:
            products *= padded[column]
        gradients = self._matrix @ products
        return self._to_values @ (gradients * sums[self._by]), gradients
