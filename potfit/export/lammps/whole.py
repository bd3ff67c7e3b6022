"""Carries the whole system from `fix external` to a potfit process, and forces back.

It runs in the Python inside LAMMPS, so it imports nothing of potfit. `bridge.py` starts it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

_FIX = "potfit"
# LAMMPS orders a tensor xx yy zz xy xz yz.
_ORDER = [0, 1, 2, 5, 4, 3]
# LAMMPS holds no reference of its own to the callback.
_connected: list[Any] = []


def connect(instance: Any, worker: Any, symbols: list[str], bridge: Any) -> None:
    """`symbols` are the elements of the atom types."""
    species = np.array([worker.facts["elements"].index(symbol) for symbol in symbols], np.int32)

    def callback(_: Any, step: int, count: int, tags: Any, positions: Any, forces: Any) -> None:
        try:
            _compute(instance, worker, species, bridge, tags if count else [], forces)
        except Exception as error:
            ended = isinstance(error, (EOFError, ConnectionError))
            # An exception would not get through LAMMPS, and the run would go on without forces.
            bridge.leave("its process has ended, perhaps for lack of memory." if ended else error)

    _connected[:] = [instance]
    instance.set_fix_external_callback(_FIX, callback)


def _compute(
    instance: Any, worker: Any, species: np.ndarray, bridge: Any, tags: Any, out: Any
) -> None:
    all_tags, types = (
        np.array(instance.gather_atoms_concat(name, 0, 1)) for name in ("id", "type")
    )
    positions = np.array(instance.gather_atoms_concat("x", 1, 3)).reshape(-1, 3)
    if not len(all_tags):
        instance.fix_external_set_energy_global(_FIX, 0.0)
        return
    # An order that stays when atoms change ranks lets potfit keep its neighbor list.
    order = np.argsort(all_tags)
    low, high, xy, yz, xz, periodic, _ = instance.extract_box()
    cell = np.diag(np.subtract(high, low)) + [[0, 0, 0], [xy, 0, 0], [xz, yz, 0]]  # noqa: RUF005
    pbc = np.array(periodic, np.int32)
    bridge.send(worker.stream, species[types[order] - 1], pbc, positions[order], cell)
    energies = np.frombuffer(worker.reply())
    forces = np.frombuffer(bridge.receive(worker.stream)).reshape(-1, 3)
    virials = -np.frombuffer(bridge.receive(worker.stream)).reshape(-1, 6)[:, _ORDER]
    instance.fix_external_set_energy_global(_FIX, energies.sum())
    instance.fix_external_set_virial_global(_FIX, virials.sum(axis=0).tolist())
    if len(tags):
        own = np.searchsorted(all_tags[order], np.ravel(tags))
        out[:] = forces[own]
        instance.fix_external_set_energy_peratom(_FIX, energies[own].tolist())
        instance.fix_external_set_virial_peratom(_FIX, virials[own].tolist())
