"""Made-up frames that keep a linear model plausible where it has no data."""

import dataclasses
import itertools

import numpy as np
from ase import Atoms
from ase.data import covalent_radii

from potfit.data import Dataset, read
from potfit.data.dataset import join
from potfit.graph.batch import Loader
from potfit.graph.packing import shuffled
from potfit.models.basis.lengths import are_metals, bond_orders, coordinations
from potfit.train.linear.rows import Anchors
from potfit.train.setup.extent import Extent

_DIMERS = 16
_STRETCHES = (1.3, 1.4, 1.5, 1.65, 1.8)
# Of the binding curve of Rose, Smith and Ferrante, by relative stretch. Metals have 4 to 7.
_STIFFNESS = 5.5
_SAME_SIZE = 0.2  # A share of the covalent radius.
_MIXED_ATOMS = 3000


def anchors_for(data: Dataset, extent: Extent, binding: np.ndarray) -> Anchors:
    """`binding` is (elements,) eV, the usual energy of a bonded atom less that of a lone one."""
    dilute = join([_dimers(extent, binding), _stretched(data, extent, binding)])
    # Where the data reach to lone atoms, they need no help.
    dilute = dilute[dilute.compositions() @ (extent.least == 0) == 0]
    loaders = (
        Loader(frames, extent.elements, extent.cutoff, 0 * binding, "float64")
        if len(frames)
        else None
        for frames in (dilute, _mixed(data))
    )
    return Anchors(*loaders)


def _mixed(data: Dataset) -> Dataset:
    """Warm frames in which metals of about one size take each other's places at random."""
    radii = covalent_radii[list(data.elements)]
    swaps = (np.abs(np.log(radii / radii[:, None])) < _SAME_SIZE) & are_metals(data.elements)
    if not (swaps.sum(axis=1) > 1).any():
        return data[:0]
    swaps |= np.eye(len(radii), dtype=bool)
    heat = np.add.reduceat(np.nan_to_num(data.forces**2).sum(axis=1), data.offsets[:-1])
    warm = np.flatnonzero(heat / data.atom_counts >= np.mean(heat / data.atom_counts) / 2)
    bits = np.random.PCG64(0)
    warm = warm[shuffled(len(warm), bits)]
    part = data[warm[np.cumsum(data.atom_counts[warm]) - data.atom_counts[warm] < _MIXED_ATOMS]]
    draws = bits.random_raw((len(part.numbers), len(radii))) / 2.0**64
    species = (draws * swaps[np.searchsorted(data.elements, part.numbers)]).argmax(axis=1)
    return dataclasses.replace(
        part,
        numbers=np.array(data.elements)[species],
        energies=np.zeros(len(part)),
        forces=np.zeros_like(part.forces),
    )


def _dimers(extent: Extent, binding: np.ndarray) -> Dataset:
    """As a network has them, but with a wall that leads up to the core, which is left out."""
    frames, energies = [], []
    bonds = binding / np.maximum(extent.least, 1)
    for pair in itertools.combinations_with_replacement(range(len(binding)), 2):
        shortest, depth = extent.shortest[pair], bonds[list(pair)].sum()
        for distance in np.geomspace(0.7 * shortest, 0.97 * extent.cutoff, _DIMERS):
            wall = np.expm1(2 * max(1.1 - distance / shortest, 0)) ** 2
            energies.append(
                depth * bond_orders(distance, shortest, extent.cutoff) + abs(depth) * wall
            )
            frames.append(Atoms([extent.elements[i] for i in pair], [(0, 0, 0), (distance, 0, 0)]))
    return dataclasses.replace(read(frames), energies=np.array(energies))


def _stretched(data: Dataset, extent: Extent, binding: np.ndarray) -> Dataset:
    """For each element the calmest of the frames that are richest in it, blown up evenly."""
    compositions = data.compositions()
    above = np.nan_to_num(data.energies / data.atom_counts, nan=np.inf)
    chosen = np.unique([np.lexsort((above, -own / data.atom_counts))[0] for own in compositions.T])
    parts = []
    for stretch in _STRETCHES:
        part, excess = data[chosen], _STIFFNESS * (stretch - 1)
        part = dataclasses.replace(
            part,
            positions=stretch * part.positions,
            cells=stretch * part.cells,
            forces=part.forces * np.nan,
            stresses=part.stresses * np.nan,
            frame_fields={},
            frame_weights=np.full(len(part), _DIMERS / len(_STRETCHES)),
        )
        share = np.minimum((1 + excess) * np.exp(-excess), _bonded_share(part, extent))
        parts.append(dataclasses.replace(part, energies=share * (compositions[chosen] @ binding)))
    return join(parts)


def _bonded_share(data: Dataset, extent: Extent) -> np.ndarray:
    """(frames,) which falls to 0 as the last neighbors pass the cutoff."""
    loader = Loader(data, extent.elements, extent.cutoff, extent.least, "float64")
    shares = (
        coordinations(loader.edges, loader.species, extent.shortest)
        / np.maximum(extent.least, 1)[loader.species]
    )
    return np.add.reduceat(shares, data.offsets[:-1]) / data.atom_counts
