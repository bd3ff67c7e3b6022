"""`Potential`: a fitted model, and its file of arrays and JSON."""

import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
from ase import Atoms

import potfit
from potfit.data import Dataset
from potfit.data.elements import NAME_FIELD
from potfit.data.labels import LABELS, Label
from potfit.data.states import State, describe_states, settle_states, stated_states
from potfit.exceptions import PotfitError
from potfit.graph.batch import Loader
from potfit.graph.edges import species_of
from potfit.models import Model
from potfit.models.beads.model import require_bead_frames, require_beads
from potfit.models.beads.topology import Topology, name_of
from potfit.models.description import describe, model_title, rebuild, with_defaults
from potfit.models.ensemble import Ensemble
from potfit.models.long_range.dispersion import Dispersion
from potfit.models.protocol import Abilities, abilities_of, check_model
from potfit.runtime import precision
from potfit.support.archive import DAMAGE, checksum, read_archive, write_archive
from potfit.support.destinations import PathLike
from potfit.support.tables import html_of
from potfit.support.validation import validate
from potfit.support.wording import counted, listed

# Version 2 has terms beside the model. A potential without any is still written as version 1.
FORMAT_VERSION = 2
_ATTACHED = "attachments/"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Potential:
    """A model with its parameters and reference energies.

    Attributes:
        model: The architecture.
        params: Its parameters, as a pytree of NumPy arrays.
        reference_energies: Atomic number -> eV, added to each atom's energy in float64.
            All are 0 if none is given.
        dtype: "float32" or "float64", the precision that the model runs in.
        metadata: JSON values that say how it was made.
        attachments: Numeric arrays that potfit's own tools keep with it, by a name such as
            "uncertainty/factors". They never change energies or forces.
        states: Each `State` of charge and spin that it was fitted to -> eV, added once to a frame's
            energy. If there is none, it takes a structure in any state.
        dispersion: What is added to the model's energies and forces, if anything.
    """

    model: Model
    params: Any
    reference_energies: Mapping[int, float] = dataclasses.field(default_factory=dict)
    dtype: str = "float32"
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    attachments: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    states: Mapping[State, float] = dataclasses.field(default_factory=dict)
    dispersion: Dispersion | None = None

    def __post_init__(self) -> None:
        check_model(self.model)
        object.__setattr__(
            self, "dtype", validate(Literal["float32", "float64"], self.dtype, "dtype")
        )
        given = self.reference_energies or dict.fromkeys(self.elements, 0.0)
        if not all(np.isfinite(given.get(number, np.nan)) for number in self.elements):
            raise PotfitError(
                f"The reference energies {dict(given)} must give a finite number for each of the "
                f"atomic numbers {self.elements}."
            )
        references = {number: float(given[number]) for number in self.elements}
        object.__setattr__(self, "reference_energies", references)
        params = jax.tree.map(lambda leaf: np.array(leaf, self.dtype), self.params)
        object.__setattr__(self, "params", params)
        if not self.states:
            known = getattr(self.abilities.network, "states", ())
            object.__setattr__(self, "states", dict.fromkeys(known, 0.0))

    @property
    def elements(self) -> tuple[int, ...]:
        """The atomic numbers that it knows."""
        return tuple(map(int, self.model.elements))

    @property
    def cutoff(self) -> float:
        """Å."""
        return float(self.model.cutoff)

    @cached_property
    def abilities(self) -> Abilities:
        """Those of its model."""
        return abilities_of(self.model)

    @property
    def labels(self) -> tuple[Label, ...]:
        """All that it predicts."""
        return (*LABELS, *self.abilities.labels)

    @property
    def topology(self) -> Topology | None:
        """That of its beads, or None for a potential of atoms."""
        return self.abilities.topology

    @property
    def members(self) -> list["Potential"]:
        """The members of an ensemble as potentials of their own, or else just this one."""
        model: Any = self.model
        if self.abilities.members == 1:
            return [self]
        members = []
        for index in range(self.abilities.members):
            own = jax.tree.map(itemgetter(index), self.params)
            pairs = zip(self.reference_energies.items(), own["shifts"].tolist(), strict=True)
            references = {number: energy + shift for (number, energy), shift in pairs}
            beside: dict[str, Any] = {"states": self.states, "dispersion": self.dispersion}
            members.append(Potential(model.member, own["model"], references, self.dtype, **beside))
        return members

    def astype(self, dtype: str) -> "Potential":
        """The same potential, run in "float32" or "float64"."""
        return self if dtype == self.dtype else dataclasses.replace(self, dtype=dtype)

    def save(self, path: PathLike) -> None:
        """Write the potential to an HDF5 file, atomically."""
        header = {
            "written_by": f"potfit {potfit.__version__}",
            "model": describe(self.model),
            "dtype": self.dtype,
            "metadata": dict(self.metadata),
            "states": [[*state, energy] for state, energy in self.states.items()],
            "dispersion": self.dispersion and dataclasses.asdict(self.dispersion),
        }
        version = FORMAT_VERSION if self.dispersion or any(self.states.values()) else 1
        # An older file may have brought training geometries, which may be private.
        arrays = self.attach("frames", {})._arrays()
        write_archive(path, "potential", version, header, arrays)

    def without_dispersion(self) -> "Potential":
        """As it was fitted, since its labels lack the dispersion."""
        return dataclasses.replace(self, dispersion=None) if self.dispersion else self

    def fingerprint(self) -> str:
        """A hash of its model and all its arrays."""
        return checksum(json.dumps(describe(self.model)), self._arrays())

    def species_of(self, atoms: Atoms) -> np.ndarray:
        """(atoms,) the index in `elements` of each atom or bead of a structure."""
        require_beads(self.topology, atoms.numbers, atoms.arrays.get(NAME_FIELD), "The structure")
        return species_of(atoms.numbers, self.elements)

    def loader_for(self, data: Dataset, labels: Sequence[Label] = LABELS) -> Loader:
        """The frames with their neighbor lists, ready to be cut into batches for this potential."""
        require_bead_frames(self.topology, data)
        references, inputs = list(self.reference_energies.values()), self.abilities.inputs
        offsets = self.state_energies(stated_states(data), data.place)
        loader = Loader(data, self.elements, self.cutoff, references, self.dtype, labels, inputs)
        loader.baselines += offsets
        return loader

    def state_energies(self, stated: np.ndarray, place: Callable[[int], str]) -> np.ndarray:
        """(frames,) eV for `stated_states`. One that it has not seen is an error."""
        found = settle_states(stated, self.states, place)[:, None]
        known = (found == np.reshape(list(self.states), (-1, 2))).all(axis=2)
        return known @ np.array(list(self.states.values()), float)

    def refuse_dispersion(self, what: str) -> None:
        """Raise if it has dispersion, which `what` would leave out."""
        if self.dispersion:
            raise PotfitError(
                f"The potential adds D3 dispersion, which {what} cannot compute. It runs in "
                "LAMMPS, ASE, i-PI and OpenMM."
            )

    def facts(self) -> dict[str, str]:
        """What a potential is, and what is known of its fit."""
        count = sum(leaf.size for leaf in jax.tree.leaves(self.params))
        data, step = self.metadata.get("data"), self.metadata.get("step")
        frames = data.get("frames") if isinstance(data, dict) else None
        origin = [counted(frames, "frame")] if isinstance(frames, int) else []
        origin += [f"the weights of step {step:,}"] if isinstance(step, int) and step else []
        names = {number: name_of(number, self.topology) for number in self.elements}
        return {
            "Model": model_title(describe(self.model)),
            "Beads" if self.topology else "Elements": " ".join(names.values()),
            "Cutoff": f"{self.cutoff:g} Å",
            "Parameters": f"{count:,} in {self.dtype}",
            "Reference energies": listed(
                f"{names[number]} {energy:.4f} eV"
                for number, energy in self.reference_energies.items()
            ),
            "States": describe_states(self.states) * (set(self.states) != {(0, 0)}),
            "Dispersion": f"D3(BJ) for {self.dispersion.functional}" if self.dispersion else "",
            "Fit": ", ".join(origin),
        }

    def _arrays(self) -> dict[str, np.ndarray]:
        references = np.array(list(self.reference_energies.values()))
        attached = {_ATTACHED + name: np.asarray(array) for name, array in self.attachments.items()}
        return {"reference_energies": references, **_named_leaves(self.params), **attached}

    def attached(self, group: str) -> dict[str, np.ndarray]:
        """The attachments named "group/...", by the rest of their names."""
        return {
            name.removeprefix(f"{group}/"): array
            for name, array in self.attachments.items()
            if name.startswith(f"{group}/")
        }

    def attach(self, group: str, arrays: Mapping[str, np.ndarray]) -> "Potential":
        """A copy with these arrays in the place of the group's. It shares what is compiled."""
        kept = {n: a for n, a in self.attachments.items() if not n.startswith(f"{group}/")}
        added = {f"{group}/{name}": np.asarray(array) for name, array in arrays.items()}
        copy = dataclasses.replace(self, attachments=kept | added)
        vars(copy)["compiled"] = self.compiled
        return copy

    @cached_property
    def compiled(self) -> dict[str, Any]:
        """Where evaluators keep their programs, so that all of one potential share them."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        # An OpenMM system that an earlier version saved lacks the newer fields.
        Potential.__init__(self, **state)

    def __repr__(self) -> str:
        symbols = " ".join(name_of(number, self.topology) for number in self.elements)
        count = sum(leaf.size for leaf in jax.tree.leaves(self.params))
        size = f"{count:,} {self.dtype} parameters"
        if self.abilities.members > 1:
            size += f" in {self.abilities.members} members"
        return f"<Potential for {symbols}: cutoff {self.cutoff:g} Å, {size}>"

    def _repr_html_(self) -> str:
        return html_of("facts", self.facts())


PotentialLike = Potential | PathLike


def load(path: PathLike, *, model: Model | None = None) -> Potential:
    """Read a potential from its file, or from the folder of a fit.

    >>> potfit.load("run").elements
    (18,)

    Args:
        path: The file or folder.
        model: For a model of your own, whose code the file cannot hold: the one that was fitted.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        path /= "potential.h5"
    if not path.exists():
        raise PotfitError(f"{path}: no such file. Give the potential.h5 that a fit wrote.")
    try:
        header, arrays = read_archive(path, "potential", FORMAT_VERSION)
        if model is None:
            model = rebuild(header["model"])
        elif header["model"]["name"] == "ensemble" and abilities_of(model).members == 1:
            model = Ensemble(model, header["model"]["fields"]["size"])
        check_model(model)
        if describe(model) != with_defaults(header["model"]):
            raise PotfitError(
                f"it was fitted with the model {header['model']}, not {describe(model)}. "
                "Pass the same model."
            )
        references = dict(zip(model.elements, arrays.pop("reference_energies"), strict=True))
        names = [name for name in arrays if name.startswith(_ATTACHED)]
        attached = {name.removeprefix(_ATTACHED): arrays.pop(name) for name in names}
        params = _restore_params(model, arrays, header["dtype"])
        states = {(charge, spin): energy for charge, spin, energy in header.get("states", ())}
        dispersion = header.get("dispersion") and Dispersion(**header["dispersion"])
        return Potential(
            model,
            params,
            references,
            header["dtype"],
            header["metadata"],
            attached,
            states,
            dispersion,
        )
    except PotfitError as error:
        raise PotfitError(f"{path}: {error}") from error
    except DAMAGE as error:
        raise PotfitError(
            f"{path}: cannot be read as a potential ({error}). It is damaged or of another kind; "
            "copy the potential.h5 of the fit again."
        ) from error


def as_potential(source: PotentialLike) -> Potential:
    """The potential itself, or the one in the file."""
    if isinstance(source, Potential):
        return source
    if not isinstance(source, str | os.PathLike):
        raise PotfitError(
            f"Expected a potential or the path of its file, not a {type(source).__name__}. "
            "The result of a fit has it as `.potential`."
        )
    return load(source)


def _named_leaves(params: Any) -> dict[str, Any]:
    """The leaves in jax's order, under the names that they have in the file."""
    leaves = {}
    for path, leaf in jax.tree.leaves_with_path(params):
        name = ".".join(["params", *(jax.tree_util.keystr((key,), simple=True) for key in path)])
        leaves["parameters/" + name.replace("/", "%2F")] = leaf
    return leaves


def _restore_params(model: Model, arrays: dict[str, np.ndarray], dtype: str) -> Any:
    with precision(dtype):
        template = jax.eval_shape(lambda: model.init(jax.random.key(0)))
    wanted = {name: leaf.shape for name, leaf in _named_leaves(template).items()}
    if wanted != {name: array.shape for name, array in arrays.items()}:
        raise PotfitError(
            "its parameters are not those that the model's init gives. Use the model's code as it "
            "was when the potential was fitted."
        )
    return jax.tree.unflatten(jax.tree.structure(template), [arrays[name] for name in wanted])
