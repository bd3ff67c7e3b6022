"""Carries neighbor lists from `pair_style mliap unified` to a potfit process, and forces back.

It runs in the Python inside LAMMPS, so it imports nothing of potfit.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

PROTOCOL = 1
# How much of LAMMPS's class MLIAPData is searched for its counts. It has about 500 bytes.
_SEARCHED_BYTES = 400

_worker: Worker | None = None


class SetupError(Exception):
    """The run cannot give the right forces."""


def send(stream: Any, *parts: Any) -> None:
    """Write arrays or bytes, each after its size."""
    for part in parts:
        content = part if isinstance(part, bytes) else part.tobytes()
        stream.write(len(content).to_bytes(8, "little"))
        stream.write(content)
    stream.flush()


def receive(stream: Any) -> bytes:
    """One part of what `send` wrote."""
    head = stream.read(8)
    size = int.from_bytes(head, "little")
    content = stream.read(size)
    if len(head) < 8 or len(content) < size:
        raise EOFError
    return content


class Worker:
    """A process that has loaded the potential. It ends when its socket is closed."""

    def __init__(self, python: str, potential: Path, options: list[str]) -> None:
        self.content = potential.read_bytes(), options
        environment = {name: text for name, text in os.environ.items() if name != "PYTHONHOME"}
        environment.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Several ranks may share a GPU.
        environment.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            module = "potfit.export.lammps.worker"
            self.process = subprocess.Popen(
                [python, "-P", "-m", module, str(potential), str(theirs.fileno()), *options],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
            self.stream = ours.makefile("rwb")
        self.facts = json.loads(self.reply())

    def reply(self) -> bytes:
        """The first part of an answer."""
        complaint = receive(self.stream)
        if complaint:
            raise SetupError(complaint.decode())
        return receive(self.stream)


def _options(record: dict[str, Any]) -> list[str]:
    return [record["limit"], "whole" if "whole" in record else "domain"]


def _start_worker(record: dict[str, Any]) -> Worker:
    chosen = os.environ.get("POTFIT_PYTHON")
    found = [chosen] if chosen else [record["python"], *map(shutil.which, ("python", "python3"))]
    pythons = list(dict.fromkeys(filter(None, found)))
    for python in pythons:
        try:
            return Worker(python, Path(record["potential"]).resolve(), _options(record))
        except (OSError, EOFError):
            continue
    raise SetupError(
        f"potfit does not start in {' or '.join(pythons)}. Install it on this machine, and set "
        "the variable POTFIT_PYTHON to the python that has it."
    )


def connect(pointer: object) -> None:
    """Offer the potential in the working folder to the commands of its potential.in."""
    global _worker
    import lammps

    instance = lammps.lammps(ptr=pointer)
    try:
        if instance.extract_global("units") != "metal":
            raise SetupError("this potential needs `units metal`.")
        record = json.loads(Path("export.json").read_bytes())
        content = Path(record["potential"]).read_bytes(), _options(record)
        if _worker is None or _worker.content != content:
            _worker = _start_worker(record)
        expected = {"protocol": PROTOCOL, "cutoff": record["cutoff"], "layers": record["layers"]}
        if any(_worker.facts[name] != value for name, value in expected.items()):
            raise SetupError(
                "this folder was written for another potential, or by a potfit that works "
                "differently. Export again."
            )
    except (SetupError, OSError) as error:
        _stop(instance, error)
        return
    if "whole" in record:
        sys.modules["potfit_whole"].connect(
            instance, _worker, record["elements"], sys.modules[__name__]
        )
        return
    import lammps.mliap

    # Only the lmp program has this module built in. A Python that loads LAMMPS has not.
    if "mliap_unified_couple" not in (*sys.builtin_module_names, *sys.modules):
        try:
            lammps.mliap.activate_mliappy(instance)
        except ImportError:
            _stop(instance, SetupError("LAMMPS needs the package ML-IAP with MLIAP_ENABLE_PYTHON."))
    lammps.mliap.load_unified(Unified(instance, _worker))


def _stop(instance: Any, error: Exception) -> None:
    if instance.extract_setting("world_size") == 1:
        raise SetupError(f"potfit: {error}") from None
    # After an exception on one rank, LAMMPS would wait for the others for ever.
    leave(error)


def leave(error: object) -> None:
    print(f"ERROR: potfit: {error}", file=sys.stderr, flush=True)
    os._exit(1)


class Unified:
    """The object that `pair_style mliap unified` calls. LAMMPS fixes its public names."""

    ndescriptors = nparams = 1

    def __init__(self, instance: Any, worker: Worker) -> None:
        self._instance, self._worker = instance, worker
        self._layers, self._most_listed = worker.facts["layers"], 0
        self.element_types = worker.facts["elements"]
        self.rcutfac = worker.facts["cutoff"] / 2

    def compute_descriptors(self, data: Any) -> None:
        pass

    def compute_gradients(self, data: Any) -> None:
        pass

    def compute_forces(self, data: Any) -> None:
        try:
            self._check(data)
            self._keep_rows_counted(data)
            self._compute(data)
        except (EOFError, ConnectionError):
            _stop(self._instance, SetupError("its process has ended, perhaps for lack of memory."))
        except Exception as error:
            _stop(self._instance, error)

    def _check(self, data: Any) -> None:
        # A pair leaves the neighbor list if both of its weights are zero.
        weights = (self._instance.extract_global(f"special_{kind}") for kind in ("lj", "coul"))
        if self._instance.extract_global("nbonds") and not np.add(*weights)[1:].all():
            raise SetupError(
                "the potential must see bonded neighbors too. Keep the special_bonds of "
                "potential.in."
            )
        if self._layers > 1 and data.nlistatoms and data.natomneigh < data.ntotal:
            raise SetupError(
                "several layers need the neighbors of all ghost atoms. Keep the pair style of "
                "potential.in, for all atom types."
            )

    def _keep_rows_counted(self, data: Any) -> None:
        """Prevent a write past the end of LAMMPS's array lmp_firstneigh.

        When the number of pairs sets a record, LAMMPS of 22 July 2025 cuts that array down to the
        atoms that are listed now, but still believes that it has a row for the most that ever
        were. Told the true number, it adds rows when it needs them.
        """
        if 0 < data.npairs == data.nneigh_max and data.natomneigh < self._most_listed:
            _believed_rows(data).value = self._most_listed = data.natomneigh
        self._most_listed = max(self._most_listed, data.natomneigh)

    def _compute(self, data: Any) -> None:
        data.energy = 0.0
        owned = data.nlistatoms
        if not owned:
            return
        # LAMMPS raises for an empty array.
        far = data.jatoms if data.npairs else np.zeros(0, np.int32)
        vectors = data.rij if data.npairs else np.zeros((0, 3))
        edges, *graph = needed_graph(
            data.iatoms, data.numneighs, far, data.elems, self._identify(data), owned, self._layers
        )
        stream = self._worker.stream
        integers = (np.asarray(array, np.int32) for array in ([owned], *graph))
        send(stream, *integers, vectors.take(edges, axis=0))
        energies = np.frombuffer(self._worker.reply()).copy()
        slopes = np.frombuffer(receive(stream)).reshape(-1, 3)
        data.eatoms, data.energy = energies, energies.sum()
        if len(edges):
            _add_forces(data, edges, slopes, int(data.numneighs[:owned].sum()))

    def _identify(self, data: Any) -> np.ndarray:
        """(atoms,) small integers that are equal only for the images of one atom."""
        if self._layers > 1:
            tags = self._instance.numpy.extract_atom("id", nelem=data.ntotal)[: data.ntotal]
            if len(tags) == data.ntotal and tags.min() > 0:
                return np.unique(tags, return_inverse=True)[1]
        return np.arange(data.ntotal)


def _believed_rows(data: Any) -> ctypes.c_int:
    """MLIAPData::natomneigh_max, which LAMMPS does not show to Python.

    It is known by the members on either side of it, natomneigh and the pointer numneighs.
    """
    members = struct.Struct("iiP")
    # The Python object holds nothing but a pointer to the C++ one.
    if type(data).__basicsize__ == object.__basicsize__ + struct.calcsize("P"):
        start = ctypes.c_size_t.from_address(id(data) + object.__basicsize__).value
        for address in range(start, start + _SEARCHED_BYTES, struct.calcsize("P")):
            listed, rows, counts = members.unpack(ctypes.string_at(address, members.size))
            if counts == data.numneighs.ctypes.data and data.natomneigh == listed <= rows:
                return ctypes.c_int.from_address(address + struct.calcsize("i"))
    raise SetupError(
        "the number of atoms and ghosts on a rank has changed, which can crash pair_style mliap. "
        "potfit cannot prevent that in this build of LAMMPS. Use LAMMPS of 22 July 2025, without "
        "KOKKOS."
    )


def needed_graph(
    listed: np.ndarray,
    counts: np.ndarray,
    far: np.ndarray,
    species: np.ndarray,
    identities: np.ndarray,
    owned: int,
    layers: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The least part of a rank's neighbor list that gives the energies of its own atoms.

    The images of an atom become one node. Of the outermost atoms only the element matters, so
    one further node of each element stands in for them.

    Args:
        listed, counts: (listed,) the atoms that have a list, the `owned` first, and its length.
        far: (pairs,) the atom at the far end of each pair.
        species, identities: (atoms,) with the ghosts.
        owned, layers: The number of the rank's own atoms, and of the model's layers.

    Returns:
        The pairs that are kept (edges,), the species and neighbor counts of the nodes (nodes,),
        and the node at the far end of each edge (edges,). The owned atoms come first.
    """
    starts, lengths = np.zeros((2, len(species)), np.int64)
    starts[listed], lengths[listed] = np.cumsum(counts) - counts, counts
    node_of = np.full(len(species), -1)
    shell, shells, kept = listed[:owned], list[np.ndarray](), list[np.ndarray]()
    for layer in range(layers):
        if layer:
            reached = far[kept[-1]]
            reached = reached[node_of[identities[reached]] < 0]
            shell = reached[np.unique(identities[reached], return_index=True)[1]]
        node_of[identities[shell]] = sum(map(len, shells)) + np.arange(len(shell))
        sizes = lengths[shell]
        shells.append(shell)
        kept.append(np.repeat(starts[shell] - np.cumsum(sizes) + sizes, sizes))
        kept[-1] += np.arange(len(kept[-1]))
    atoms, edges = np.concatenate(shells), np.concatenate(kept)

    absent = np.unique(species[species >= 0])
    kinds = np.concatenate([species[atoms], absent])
    stand_ins = np.zeros(kinds.max() + 1, np.int64)
    stand_ins[kinds] = np.arange(len(kinds))
    nodes = np.where(node_of[identities] < 0, stand_ins[species], node_of[identities])
    return edges, kinds, np.concatenate([lengths[atoms], 0 * absent]), nodes[far[edges]]


def _add_forces(data: Any, edges: np.ndarray, slopes: np.ndarray, own_edges: int) -> None:
    """Tally the energy's slopes (edges, 3) by the edge vectors as forces and virials.

    LAMMPS skips the pairs that start on a ghost. Each of those is tallied as three pairs that
    start on an owned atom, whose share cancels. So the stress of each atom is right as well.
    """
    forces = np.zeros((data.npairs, 3))
    forces[:own_edges] = slopes[:own_edges]
    data.update_pair_forces(forces)
    edges, slopes = edges[own_edges:], slopes[own_edges:]
    count = len(edges)
    if not count:
        return
    near, far, vectors = data.pair_i[edges], data.jatoms[edges], data.rij[edges]
    anchor = data.iatoms[0]
    # The lists are LAMMPS's own memory, which it fills again in each step.
    data.pair_i[:] = anchor
    if data.pair_i[edges[0]] != anchor:
        raise SetupError("this LAMMPS can run several layers on one rank only.")
    forces[count:] = 0
    for end, force_sign, vector_sign in ((far, 1, 1), (near, -1, -1), (anchor, 1, -1)):
        data.jatoms[:count], data.rij[:count] = end, vector_sign * vectors
        forces[:count] = force_sign * slopes
        data.update_pair_forces(forces)
