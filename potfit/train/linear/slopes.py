"""The derivatives of a polynomial basis by an atom's sums, in blocks that suit matrix products."""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import sparse

from potfit.models.polynomials import Polynomials


class Block(NamedTuple):
    """The slopes of some basis functions by a run of sums over the neighbors of one element.

    Attributes:
        species: That of the neighbors.
        edge_functions: The run, among the functions of an edge.
        functions: The basis functions that depend on it.
        entries: Where its (functions, run) slopes lie among all slopes.
    """

    species: int
    edge_functions: slice
    functions: np.ndarray
    entries: slice


class Slopes:
    """A basis function depends on a few blocks only, so most slopes are never formed."""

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

        self.blocks: list[Block] = []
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
                    self.blocks.append(Block(species, slice(start, stop), used, run))
        self._matrix = sparse.csr_array((coefficients, (entries, products)), (total, len(firsts)))
        # A function of one order is the sum of its slopes times the sums, over that order.
        _, firsts = np.unique(entries, return_index=True)
        self._to_values = sparse.csr_array(
            (1 / orders[functions[firsts]], (functions[firsts], entries[firsts])), (size, total)
        )
        self._by = np.zeros(total, int)
        self._by[entries] = by

    def __call__(self, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(sums, atoms) -> the basis functions (functions, atoms) and slopes (entries, atoms)."""
        padded = np.concatenate([sums, np.ones_like(sums[:1])])
        products = padded[self._products[0]]
        for column in self._products[1:]:
            products *= padded[column]
        slopes = self._matrix @ products
        return self._to_values @ (slopes * sums[self._by]), slopes
