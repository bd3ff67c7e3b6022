"""Choosing the few static shapes that hold a data set with the least wasted work."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from potfit.graph.edges import Edges
from potfit.graph.packing import Group, Pack, fill_packs, frame_extra_rows
from potfit.graph.table import Shape, extra_rows

# The network's work for an atom and for a row of the table, in units of its work for an edge,
# from timing the gradient of the default network for several shapes.
_ATOM_WORK = 13
_ROW_WORK = 3
# Another shape means another compilation, so it has to save this share of the work.
_WORTHWHILE_SAVING = 0.04
# Packs beyond the budget mean fewer steps, which learn less from the same work.
_OVERSIZE_EXPONENT = 0.2
_TRIAL_FRAMES = 256
# Small structures run in about a millisecond, so padding them is cheaper than compiling for each.
_FEWEST_ATOMS = 16


def shape_work(shape: Shape) -> int:
    """The work for one pack, padding included, in edges."""
    rows = shape.atoms + shape.extra_rows
    return shape.atoms * _ATOM_WORK + rows * (_ROW_WORK + shape.width)


def frame_work(edges: Edges) -> np.ndarray:
    """(frames,) the work for each frame without any padding, in edges."""
    return np.add.reduceat(edges.neighbor_counts + _ATOM_WORK + _ROW_WORK, edges.first_atoms)


def padding_share(edges: Edges, batches: Sequence[tuple[Shape, list[Pack]]]) -> float:
    """The share of the work on one pass over all frames that goes to padding."""
    spent = sum(shape_work(shape) * len(packs) for shape, packs in batches)
    frames = [frame for _, packs in batches for pack in packs for frame in pack]
    return 1 - float(frame_work(edges)[frames].sum()) / spent


def best_width(neighbor_counts: np.ndarray) -> int:
    """The width of the cheapest table for atoms with these numbers of neighbors."""
    return _promising_widths(neighbor_counts)[0]


def group_frames(
    edges: Edges, pack_atoms: int, max_shapes: int, compiled: Sequence[Shape] = (), packs: int = 1
) -> list[Group]:
    """Divide all frames among at most `max_shapes` new shapes, each big enough for its frames.

    Args:
        edges: The frames.
        pack_atoms: The atoms that a pack should hold. Larger frames get larger packs.
        max_shapes: The limit on new shapes.
        compiled: Shapes that cost no compilation. A frame takes the cheapest that holds it.
        packs: The packs in a batch.
    """
    groups, left = [], np.ones(len(edges.atom_counts), bool)
    for shape in sorted(compiled, key=shape_work):
        fits = left & (edges.atom_counts <= shape.atoms)
        fits &= frame_extra_rows(edges, shape.width) <= shape.extra_rows
        if fits.any():
            groups.append(Group(shape, np.flatnonzero(fits)))
        left &= ~fits
    if not left.any():
        return groups

    def priced(frames: np.ndarray) -> tuple[float, Group]:
        return _cheapest_group(edges, frames, pack_atoms, packs)

    plan = [priced(np.flatnonzero(left))]
    while len(plan) < max_shapes:
        options = [
            [*plan[:index], *plan[index + 1 :], *map(priced, halves)]
            for index, (_, group) in enumerate(plan)
            for halves in _splits(edges, group.frames)
        ]
        best = min(options, key=_total, default=plan)
        if _total(best) > (1 - _WORTHWHILE_SAVING) * _total(plan):
            break
        plan = best
    return groups + [group for _, group in plan]


def _total(plan: Sequence[tuple[float, Group]]) -> float:
    return sum(price for price, _ in plan)


def _splits(edges: Edges, frames: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Ways to divide frames in two, by size or by density."""
    work = frame_work(edges)[frames]
    sizes = edges.atom_counts[frames]
    for measure in (sizes, work / sizes):
        order = np.argsort(measure, kind="stable")
        ranked, shares = measure[order], np.cumsum(work[order]) / work.sum()
        limits = ranked[np.searchsorted(shares, [0.2, 0.35, 0.5, 0.65, 0.8, 0.95])].tolist()
        if len(ranked) > 1:
            limits.append(ranked[np.argmax(ranked[1:] / ranked[:-1])])
        for limit in sorted(set(limits) - {ranked[-1]}):
            yield frames[measure <= limit], frames[measure > limit]


def _promising_widths(neighbor_counts: np.ndarray) -> list[int]:
    """The three best widths if packs filled perfectly, best first."""
    frequencies = np.bincount(neighbor_counts, minlength=2)
    counts = np.flatnonzero(frequencies)
    widths = np.arange(1, len(frequencies))
    rows = np.array(
        [(1 + extra_rows(counts, width)) @ frequencies[counts] for width in widths.tolist()]
    )
    return widths[np.argsort(rows * (widths + _ROW_WORK), kind="stable")[:3]].tolist()


def _cheapest_group(
    edges: Edges, frames: np.ndarray, pack_atoms: int, packs: int
) -> tuple[float, Group]:
    """Try some shapes on a sample of the frames. Returns the price of a pass with the best."""
    chosen = np.zeros(len(edges.atom_counts), bool)
    chosen[frames] = True
    counts = edges.neighbor_counts[np.repeat(chosen, edges.atom_counts)]
    sizes = edges.atom_counts[frames]
    sample = np.argsort(np.random.PCG64(0).random_raw(len(frames)))[:_TRIAL_FRAMES]

    largest, common = int(sizes.max()), int(np.bincount(sizes, weights=sizes).argmax())
    budget = max(largest, min(pack_atoms, int(sizes.sum())))
    multiples = (common * (budget // common), common * math.ceil(budget / common))
    capacities = {size for size in (budget, *multiples, budget * 5 // 4) if size >= largest}

    priced = []
    for width in {*_promising_widths(counts), max(int(counts.max()), 1)}:
        rows = frame_extra_rows(edges, width)[frames]
        demands = np.stack([sample, sizes[sample], rows[sample]], axis=1).tolist()
        for atoms in capacities:
            typical = atoms * rows.sum() / sizes.sum()
            for extra in {
                max(int(rows.max()), math.ceil(typical * slack)) for slack in (1, 1.1, 1.25)
            }:
                shape = Shape(min(atoms // int(sizes.min()), len(frames)), atoms, extra, width)
                filled = len(fill_packs(demands, shape)) * sizes.sum() / sizes[sample].sum()
                used = packs * math.ceil(filled / packs)
                oversize = max(atoms / pack_atoms, 1) ** _OVERSIZE_EXPONENT
                priced.append((used * shape_work(shape) * oversize, shape))
    price, shape = min(priced)
    return price, Group(shape, frames)


def roomy_shape(neighbor_counts: np.ndarray) -> Shape:
    """A shape that still fits after thermal motion, rounded so that similar structures share it."""
    atoms = _round_up(max(len(neighbor_counts), _FEWEST_ATOMS))
    # Counts that are all equal, as in a perfect crystal, spread out when the atoms move.
    grown = np.concatenate([neighbor_counts, np.ceil(1.08 * neighbor_counts).astype(int) + 1])
    width = max(4 * math.ceil(best_width(grown) / 4), _FEWEST_ATOMS)
    spare = max(
        extra_rows(grown, width).sum() * 0.75, 1.25 * extra_rows(neighbor_counts, width).sum()
    )
    return Shape(1, atoms, _round_up(math.ceil(spare) + atoms // 16), width)


def _round_up(count: int) -> int:
    """To four significant bits, which adds at most an eighth."""
    step = 1 << max(count.bit_length() - 4, 0)
    return step * math.ceil(count / step)
