"""What a topology with bonds adds to input scripts and data files. Without one, that is little."""

from collections.abc import Iterator

import numpy as np

from potfit.models.beads.topology import KINDS, Topology, partners_within, term_types


def atom_style(beads: Topology | None) -> str:
    return "molecular" if _kinds(beads) else "atomic"


def special_bonds(beads: Topology | None) -> list[str]:
    """The commands for the exclusions."""
    if beads is None or not beads.bonds:
        return ["# The potential acts between bonded atoms too.", "special_bonds lj/coul 1 1 1"]
    weights = " ".join(str(int(bonds > beads.exclusions)) for bonds in (1, 2, 3))
    return [
        "# Pair tables skip close partners. The coul weights keep them for many-body terms.",
        f"special_bonds lj {weights} coul 1 1 1",
    ]


def faults(beads: Topology | None) -> Iterator[tuple[str, str]]:
    """Conditions under which a structure does not have the topology, each with its message."""
    for kind in _kinds(beads):
        assert beads is not None
        size, terms, types = len(beads.names), len(getattr(beads, kind)), term_types(beads, kind)[0]
        yield (
            f"(extract_setting(n{kind[:-1]}types)!={len(types)})||({kind}*{size}!=atoms*{terms})",
            f"the potential has {len(types)} {kind[:-1]} types, and {terms} {kind} for {size} "
            "beads. Write the data file like example.data.",
        )


def counts(beads: Topology | None, atoms: int) -> Iterator[str]:
    """Lines of a data file's header."""
    for kind in _kinds(beads):
        assert beads is not None
        yield f"{len(getattr(beads, kind)) * atoms // len(beads.names)} {kind}"
        yield f"{len(term_types(beads, kind)[0])} {kind[:-1]} types"


def labels(beads: Topology | None, atoms: int) -> list[str]:
    """What stands before each atom's type in a data file: its number, and that of its molecule."""
    if beads is None or not beads.bonds:
        return [str(atom + 1) for atom in range(atoms)]
    return [f"{atom + 1} {atom // len(beads.names) + 1}" for atom in range(atoms)]


def image_flags(beads: Topology | None, scaled: np.ndarray) -> list[str]:
    """What follows each atom's position, and makes molecules whole. `scaled` is in cells."""
    if beads is None or not beads.bonds:
        return [""] * len(scaled)
    size = len(beads.names)
    scaled, partners = scaled.reshape(-1, size, 3), partners_within(beads, 1)
    images, unseen = np.zeros(scaled.shape, int), set(range(size))
    while unseen:
        reached = [unseen.pop()]
        for bead in reached:
            for other in unseen.intersection(partners[bead].tolist()):
                images[:, other] = images[:, bead] - np.round(scaled[:, other] - scaled[:, bead])
                unseen.remove(other)
                reached.append(other)
    return [f" {x} {y} {z}" for x, y, z in images.reshape(-1, 3).tolist()]


def sections(beads: Topology | None, atoms: int) -> Iterator[str]:
    """The lines that follow the atoms in a data file."""
    for kind in _kinds(beads):
        assert beads is not None
        terms = list(zip(term_types(beads, kind)[1], getattr(beads, kind), strict=True))
        rows = (
            [own + 1, *(first + bead for bead in row)]
            for first in range(1, atoms + 1, len(beads.names))
            for own, row in terms
        )
        yield from ("", kind.capitalize(), "")
        yield from (" ".join(map(str, [index, *row])) for index, row in enumerate(rows, 1))


def _kinds(beads: Topology | None) -> list[str]:
    return [kind for kind in KINDS if beads is not None and getattr(beads, kind)]
