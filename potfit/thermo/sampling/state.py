"""`State`: a system, its thermodynamic conditions, and how it is sampled."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from potfit.data import read
from potfit.exceptions import PotfitError
from potfit.support.validation import Count, Finite, Positive, Whole, validate, validate_fields
from potfit.thermo.observables.geometry import stacked_positions, volumes
from potfit.thermo.observables.targets import Target


@dataclasses.dataclass(frozen=True, eq=False)
class State:
    """A state point, sampled by Langevin dynamics and, under a pressure, Monte Carlo volume moves.

    Attributes:
        start: One structure or more, as anything that `potfit.read` takes. The chains start from
            frames that are spread over it.
        temperature: K.
        pressure: Bar. Without it the volume is constant.
        targets: What `difftre` fits here.
        timestep: fs.
        friction: 1/ps.
        chains: Independent runs. By default from 2 for a large system to 32 for a small one.
        frames: How many are kept, over all chains. It is rounded up to equal shares.
        interval: Steps from one frame to the next.
        equilibration: Steps before the first frame. Chains that go on in a fit take a fifth.
    """

    start: Any
    temperature: Positive
    pressure: Finite | None = None
    _: dataclasses.KW_ONLY
    targets: Sequence[Target] = ()
    timestep: Positive = 2.0
    friction: Positive = 2.0
    chains: Any = None
    frames: Count = 400
    interval: Count = 50
    equilibration: Whole = 2000

    def __post_init__(self) -> None:
        validate_fields(self)
        start = read(self.start)
        atoms = stacked_positions(start).shape[1]
        chains = int(np.clip(512 // atoms, 2, 32)) if self.chains is None else self.chains
        chains = validate(Count, chains, "chains")
        if self.pressure is not None:
            volumes(start, "a pressure")

        elif (other := (np.abs(start.cells - start.cells[0]) > 1e-4)[:, start.pbc[0]]).any():
            raise PotfitError(
                f"{start.place(int(other.any(axis=(1, 2)).argmax()))} has another cell than the "
                "first frame. Give frames at one volume, or a pressure."
            )
        targets = self.targets if isinstance(self.targets, list | tuple) else [self.targets]
        for name, value in (("start", start), ("chains", chains), ("targets", tuple(targets))):
            object.__setattr__(self, name, value)
        for target in self.targets:
            if not isinstance(target, Target):
                raise PotfitError("targets must be a list of targets, such as thermo.Pressure(1).")
            target._require(self)
