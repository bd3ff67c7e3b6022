"""`Potential`: a fitted model, and its file of arrays and JSON."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import jax
import numpy as np

import potfit
from potfit.exceptions import PotfitError
from potfit.inference.derivatives import predict_atoms, predict_batch
from potfit.models import Model
from potfit.models.beads.model import topology_of
from potfit.models.beads.topology import Topology, name_of
from potfit.models.description import describe, rebuild, with_defaults
from potfit.models.ensemble import Ensemble, Shifted
from potfit.models.protocol import check_model
from potfit.runtime import QuickJit, precision
from potfit.support.archive import DAMAGE, read_archive, write_archive
from potfit.support.wording import as_listed

FORMAT_VERSION = 1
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
    """

    model: Model
    params: Any
    reference_energies: Mapping[int, float] = dataclasses.field(default_factory=dict)
    dtype: str = "float32"
    metadata: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    attachments: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        check_model(self.model)
        object.__setattr__(self, "dtype", as_listed(self.dtype, ("float32", "float64")))
        if self.dtype not in ("float32", "float64"):
            raise PotfitError(f"The dtype must be 'float32' or 'float64', not {self.dtype!r}.")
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

    @property
    def elements(self) -> tuple[int, ...]:
        """The atomic numbers that it knows."""
        return tuple(map(int, self.model.elements))

    @property
    def cutoff(self) -> float:
        """Å."""
        return float(self.model.cutoff)

    @property
    def topology(self) -> Topology | None:
        """That of its beads, or None for a potential of atoms."""
        return topology_of(self.model)

    @property
    def members(self) -> list["Potential"]:
        """The members of an ensemble as potentials of their own, or else just this one."""
        if not isinstance(self.model, Ensemble):
            return [self]
        leaves, structure = jax.tree.flatten(self.params)
        members = []
        for index in range(self.model.size):
            own = jax.tree.unflatten(structure, [leaf[index] for leaf in leaves])
            pairs = zip(self.reference_energies.items(), own["shifts"].tolist(), strict=True)
            references = {number: energy + shift for (number, energy), shift in pairs}
            members.append(Potential(self.model.member, own["model"], references, self.dtype))
        return members

    def astype(self, dtype: str) -> "Potential":
        """The same potential, run in "float32" or "float64"."""
        return self if dtype == self.dtype else dataclasses.replace(self, dtype=dtype)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the potential to an HDF5 file, atomically."""
        header = {
            "written_by": f"potfit {potfit.__version__}",
            "model": describe(self.model),
            "dtype": self.dtype,
            "metadata": dict(self.metadata),
        }
        # An older file may have brought training geometries, which may be private.
        arrays = self._attach("frames", {})._arrays()
        write_archive(path, "potential", FORMAT_VERSION, header, arrays)

    def _arrays(self) -> dict[str, np.ndarray]:
        references = np.array(list(self.reference_energies.values()))
        attached = {_ATTACHED + name: np.asarray(array) for name, array in self.attachments.items()}
        return {"reference_energies": references, **_named_leaves(self.params), **attached}

    def _attached(self, group: str) -> dict[str, np.ndarray]:
        """The attachments named "group/...", by the rest of their names."""
        return {
            name.removeprefix(f"{group}/"): array
            for name, array in self.attachments.items()
            if name.startswith(f"{group}/")
        }

    def _attach(self, group: str, arrays: Mapping[str, np.ndarray]) -> "Potential":
        """A copy with these arrays in the place of the group's. It shares what is compiled."""
        kept = {n: a for n, a in self.attachments.items() if not n.startswith(f"{group}/")}
        added = {f"{group}/{name}": np.asarray(array) for name, array in arrays.items()}
        copy = dataclasses.replace(self, attachments=kept | added)
        for name in ("_predict_atoms", "_predict_batch"):
            vars(copy)[name] = getattr(self, name)
        return copy

    # Compiled functions live on the potential, so that all its calculators share them.
    @cached_property
    def _predict_atoms(self) -> Callable[..., Any]:
        """`predict_atoms`, with a leading axis of members for an ensemble."""
        if isinstance(self.model, Ensemble):
            return QuickJit(jax.vmap(partial(predict_atoms, Shifted(self.model.member)), (0, None)))
        return QuickJit(partial(predict_atoms, self.model))

    @cached_property
    def _predict_batch(self) -> Callable[..., Any]:
        return QuickJit(partial(predict_batch, self.model))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        symbols = " ".join(name_of(number, self.topology) for number in self.elements)
        count = sum(leaf.size for leaf in jax.tree.leaves(self.params))
        size = f"{count:,} {self.dtype} parameters"
        if isinstance(self.model, Ensemble):
            size += f" in {self.model.size} members"
        return f"<Potential for {symbols}: cutoff {self.cutoff:g} Å, {size}>"

    def _repr_html_(self) -> str:
        from potfit.data.display import html_facts
        from potfit.display import potential_facts

        return html_facts(potential_facts(self))


def load(path: str | os.PathLike[str], *, model: Model | None = None) -> Potential:
    """Read a potential from its file, or from the folder of a fit.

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
        elif header["model"]["name"] == "ensemble" and not isinstance(model, Ensemble):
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
        return Potential(model, params, references, header["dtype"], header["metadata"], attached)
    except PotfitError as error:
        raise PotfitError(f"{path}: {error}") from error
    except DAMAGE as error:
        raise PotfitError(
            f"{path}: cannot be read as a potential ({error}). It is damaged or of another kind; "
            "copy the potential.h5 of the fit again."
        ) from error


def as_potential(source: Potential | str | os.PathLike[str]) -> Potential:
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
