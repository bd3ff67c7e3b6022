"""What potfit asks of a model, and what a model can say of itself."""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal, Protocol

import jax
import numpy as np
import pydantic
from ase.data import chemical_symbols

from potfit.data.electric import BORN, DIPOLE
from potfit.data.elements import HEAVIEST
from potfit.data.labels import LABELS, Label, quantities_of
from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.support.validation import validate_fields


class Model(Protocol):
    """Per-atom energies from a graph. Write it as a frozen dataclass of plain values.

    Forces and stress are derived from it, and reference energies are added to it.
    """

    @property
    def elements(self) -> tuple[int, ...]:
        """The atomic numbers that `graph.species` indexes."""

    @property
    def cutoff(self) -> float:
        """Å. The graph holds the pairs that are closer."""

    def init(self, key: jax.Array) -> Any:
        """Starting parameters: a pytree of floating-point arrays, all of which are trained."""

    def __call__(self, params: Any, graph: Graph) -> jax.Array:
        """(atoms,) eV. The values for padded atoms are ignored."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Abilities:
    """What a model can do, given as its attribute `abilities`. Ask with `abilities_of`.

    Attributes:
        labels: Further labels, which its `predict_labels(params, graph)` gives by name, each as
            (atoms, *shape).
        inputs: What its graph must carry besides the edges: "positions", "cells", "states" or
            "mesh".
        reach: How many edges in a row an atom's energy sees, or None if that is not known.
        features: Whether `energies_and_features` gives its energies and invariants (atoms,
            features) that they are linear in. By default, whether it has that method.
        form: The closed form that all of it has: "sum" of `terms`, "beads" for such a sum with
            exclusions, or one that MD codes have, "pairs", "eam", "ace" or "bonded".
        only_pairs: Whether it is a sum over pairs, in however many terms.
        linear: Whether least squares can fit it: its terms are `Linear`, or a `core`.
        members: Those of an ensemble, whose `member` is their model.
        topology: That of its beads.
        network: Its first network.
        shortest: (elements, elements) Å, the shortest distances that a fit built it for.
        compile_seconds, edge_cost: The time to compile its forces, and their work for an edge.
    """

    labels: Annotated[tuple[pydantic.InstanceOf[Label], ...], "give a tuple of labels"] = ()
    inputs: tuple[Literal["positions", "cells", "states", "mesh"], ...] = ()
    reach: int | None = None
    features: bool | None = None
    form: str | None = None
    only_pairs: bool = False
    linear: bool = False
    core: bool = False
    members: int = 1
    topology: Any = None
    network: Any = None
    shortest: Any = ()
    compile_seconds: float = 1.5
    edge_cost: float = 2.0

    def __post_init__(self) -> None:
        validate_fields(self)


# Without these claims, a model is only ever called.
OPAQUE: dict[str, Any] = {"form": None, "only_pairs": False, "linear": False, "core": False}


def abilities_of(model: Any) -> Abilities:
    """Those of any model. A subclass with energies of its own loses its parent's closed forms."""
    own = getattr(model, "abilities", Abilities())
    if _is_replaced(model, "abilities"):
        own = dataclasses.replace(own, reach=None, **OPAQUE)
    shown = hasattr(model, "energies_and_features") and not _is_replaced(
        model, "energies_and_features"
    )
    return dataclasses.replace(own, features=shown and own.features is not False)


def _is_replaced(model: Any, name: str) -> bool:
    """Whether `__call__` comes from a subclass of the class that `name` comes from."""
    owners = [vars(kind) for kind in type(model).__mro__]
    nearest: Any = next((own for own in owners if name in own or "__call__" in own), {})
    return name not in nearest and any(name in own for own in owners)


def own_labels(model: Any) -> list[Label]:
    """Those that it predicts itself. Born charges are the derivatives of its dipole."""
    labels = abilities_of(model).labels
    return list(dict.fromkeys(DIPOLE if own == BORN else own for own in labels))


def labels_of(model: Any, params: Any, graph: Graph) -> dict[str, jax.Array]:
    """The model's predictions of its further labels, each as (atoms, *shape)."""
    labels = own_labels(model)
    wanted = {own.name: (*graph.species.shape, *own.shape) for own in labels}
    values = model.predict_labels(params, graph) if wanted else {}
    if (found := jax.tree.map(np.shape, values)) != wanted:
        raise PotfitError(
            f"The labels were predicted with the shapes {found}. Return a value for each atom, "
            f"here {wanted}; a frame's label is made from those of its atoms."
        )
    return values


def with_network(model: Any, params: Any, change: Callable[..., Any]) -> tuple[Any, Any]:
    """The model and its parameters, with `change(network, params)` in the place of each network."""
    if hasattr(model, "with_network"):
        return model.with_network(params, change)
    return change(model, params) if abilities_of(model).network is model else (model, params)


def require_edges_alone(model: Model, what: str) -> None:
    """Raise for a model with further inputs, which `what` cannot give it."""
    if inputs := abilities_of(model).inputs:
        raise PotfitError(
            f"The model reads the {' and '.join(inputs)}, but {what} has only the vectors between "
            "atoms. Run it with potfit.Calculator, in ASE, i-PI or OpenMM."
        )


def add_elements(
    model: Model, params: Any, elements: tuple[int, ...], nearest: Any, least: np.ndarray
) -> tuple[Model, Any]:
    """A model that gives the same results for the old elements, and its parameters.

    A model that can follow new data has a method `adapted`, which takes these arguments.

    Args:
        params: NumPy arrays, which may have a leading axis of ensemble members.
        elements: The model's atomic numbers, followed by the new ones.
        nearest: (elements, elements) Å, where the core should begin for the old and the new data. A
            model comes to see down to these, so that it can learn closer pairs than it knew.
        least: (elements,) the least coordination in those data, which it likewise comes to see.
    """
    if hasattr(model, "adapted"):
        model, params = model.adapted(params, elements, np.minimum(nearest, model.cutoff), least)
    if new := ", ".join(chemical_symbols[number] for number in elements[len(model.elements) :]):
        raise PotfitError(
            f"The data have {new}, which the {type(model).__name__} model that the fit starts "
            "from cannot be given. Leave those frames out, or fit from scratch."
        )
    return model, params


def check_model(model: Any) -> None:
    """Raise unless `model` follows the protocol, in all that shows without running it."""
    name = type(model).__name__
    if isinstance(model, type):
        raise PotfitError(f"The model is the class {model.__name__}. Pass an instance of it.")
    missing = [
        part for part in ("elements", "cutoff", "init", "__call__") if not hasattr(model, part)
    ]
    if missing:
        raise PotfitError(
            f"The model {name} lacks {', '.join(missing)}. potfit.models.Model lists the parts."
        )
    elements = list(model.elements)
    numbers = all(isinstance(z, int | np.integer) and 1 <= z <= HEAVIEST for z in elements)
    if not elements or not numbers or len(set(elements)) < len(elements):
        raise PotfitError(
            f"The elements of {name} are {model.elements!r}. Give distinct atomic numbers, "
            "such as (1, 8)."
        )
    if not 0 < model.cutoff < np.inf:
        raise PotfitError(f"The cutoff of {name} is {model.cutoff}. Give a positive length in Å.")
    labels = abilities_of(model).labels
    names = [name for label in (*LABELS, *labels) for name in quantities_of([label])]
    if len(set(names)) < len(names) or (labels and not hasattr(model, "predict_labels")):
        raise PotfitError(
            f"The model {name} has the labels {', '.join(label.name for label in labels)}. Give "
            "each a name that no other label has, and give the model a method predict_labels."
        )
