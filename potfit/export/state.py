"""The one charge and spin that an export is for."""

from typing import Annotated, Any

import numpy as np
import pydantic

from potfit.inference.variants import for_dynamics, in_state, state_of
from potfit.potential import Potential, PotentialLike, as_potential

Spin = Annotated[int, pydantic.Field(ge=1), "give the multiplicity 2S + 1, which is at least 1"]


def for_export(potential: PotentialLike, charge: float | None, spin: int | None) -> Potential:
    """The potential for this total charge and multiplicity, with only what forces need."""
    potential = as_potential(potential)
    stated = np.array([charge, spin and 2 * ((spin - 1) // 2)], float)
    state = state_of(potential, stated, "The export", "Give it as {0}= (--{0}).")
    return for_dynamics(in_state(potential, state))


def state_facts(potential: Potential, whole_energy: bool) -> dict[str, Any]:
    """For the record. Not every MD code can add a constant to the energy of a frame."""
    facts: dict[str, Any] = {}
    for (charge, spin), energy in potential.states.items():
        facts["state"] = [charge, spin]
        if energy and not whole_energy:
            facts["missing_energy"] = energy
            facts["caveats"] = [
                f"Add {energy:g} eV to the energies of this export before you compare them with "
                "those of another charge or spin. Forces and stress need no such correction."
            ]
    return facts
