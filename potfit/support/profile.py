"""`DeviceProfile`: every size and rate that depends on the device which computes."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class DeviceProfile:
    """The defaults are those of two CPU cores. Work is counted in edges.

    Attributes:
        edges_at_once, atoms_at_once: Beyond these, a network runs in chunks that fit the cache.
        batch_atoms: In a training step.
        pack_atoms: In one call of an evaluation.
        part_atoms: Neighbor lists are built for this many at a time.
        most_devices: A batch is a handful of frames, so more CPU devices would get nothing to do.
        memory_share: Of the device's memory, what a fit may take.
        training_rate: The work on which the default network trains in a second.
        prediction_rate: The work that gets its forces in a second, at an `edge_cost` of 1.
        basis_rate: The atoms times basis functions that least squares takes in a second.
        work_per_shape: Evaluating this much takes as long as compiling for one more shape.
        seconds_per_shape: A fit of this length repays the compilation of one more shape.
    """

    edges_at_once: int = 16_384
    atoms_at_once: int = 1024
    batch_atoms: int = 60
    pack_atoms: int = 128
    part_atoms: int = 25_000
    most_devices: int = 4
    memory_share: float = 0.7
    training_rate: float = 250_000
    prediction_rate: float = 1e6
    basis_rate: float = 1e6
    work_per_shape: int = 5_000_000
    seconds_per_shape: float = 60


_CURRENT = DeviceProfile()


def device_profile() -> DeviceProfile:
    """The one in use. No GPU has been measured, so it serves for every device."""
    return _CURRENT
