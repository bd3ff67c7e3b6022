"""The part of a neighbor list that a rank evaluates."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from potfit.export.lammps.bridge import needed_graph


def surroundings(atom, depth, species, lists):
    """All that a network of this depth can know of an atom."""
    if not depth:
        return species[atom]
    return species[atom], [surroundings(other, depth - 1, species, lists) for other in lists[atom]]


@given(st.integers(0, 10**6), st.integers(1, 12), st.integers(1, 4), st.booleans())
def test_each_owned_atom_keeps_its_surroundings(seed, atoms, layers, identified):
    random = np.random.default_rng(seed)
    owned, images = random.integers(1, atoms + 1), 3
    species = np.tile(random.integers(0, 3, atoms), images)
    originals = [random.integers(0, atoms, random.integers(0, 4)) for _ in range(atoms)]
    # Each image of an atom has some image of each of its neighbors.
    lists = [own + atoms * random.integers(0, images, len(own)) for own in originals * images]
    listed = np.concatenate([random.permutation(owned), np.arange(owned, images * atoms)])
    far = np.concatenate([lists[atom] for atom in listed])
    counts = np.array([len(lists[atom]) for atom in listed])
    identities = np.arange(images * atoms) % (atoms if identified else images * atoms)

    edges, kinds, sizes, ends = needed_graph(
        listed, counts, far, species, identities, owned, layers
    )
    kept = np.split(ends, np.cumsum(sizes)[:-1])
    for node, atom in enumerate(listed[:owned]):
        expected = surroundings(atom, layers, species, lists)
        assert surroundings(node, layers, kinds, kept) == expected
    assert np.array_equal(species[far[edges]], kinds[ends]) and len(set(edges)) == len(edges)
    assert not identified or len(kinds) <= atoms + len(set(species))
