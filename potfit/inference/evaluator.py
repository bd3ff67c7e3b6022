"""`Evaluator`: structures in, named arrays out. Whatever runs a potential goes through it."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from time import monotonic
from typing import Any

import jax
import numpy as np
from ase import Atoms

from potfit.data import Dataset
from potfit.data.dataset import runs_of_frames
from potfit.data.labels import ENERGY, FORCES, STRESS
from potfit.data.states import State
from potfit.exceptions import PotfitError
from potfit.graph import Graph
from potfit.graph.batch import Loader
from potfit.graph.edges import Edges, structure_edges
from potfit.graph.packing import Group, plan_batches
from potfit.graph.shapes import frame_work, group_frames, roomy_shape, shape_work
from potfit.graph.table import Placement, Shape, tabulate
from potfit.inference.derivatives import FEATURES, energy_gradients, hessian, predict_members
from potfit.inference.estimator import stored_estimator
from potfit.inference.kept_table import SCORES, SHORTEST, KeptTable, predict_moved
from potfit.inference.native.choice import choose_engine
from potfit.inference.native.engine import Engine
from potfit.inference.predictions import Predictions, Readings, gather_atoms
from potfit.inference.variants import in_state
from potfit.learn.validation import sweep
from potfit.neighbors.lattice import COINCIDENCE
from potfit.potential import Potential
from potfit.runtime import QuickJit, precision, prepare_runtime, require_own_jax
from potfit.support.machine import device_profile

# Below this work, padding is cheaper than compiling a tighter shape.
_SMALL_WORK = 2000


class Evaluator:
    """Builds graphs, compiles for few shapes, runs the model and takes the padding off.

    Args:
        features: Whether readings have features. By default they do if there is an uncertainty.
        engine: As for the calculator.

    Attributes:
        estimator: That of the potential's uncertainty, if it has one.
        shapes: Those that single structures have been run in.
    """

    def __init__(self, potential: Potential, features: bool = False, engine: str = "auto") -> None:
        self.potential, self.estimator = potential, stored_estimator(potential)
        self._features = features or self.estimator is not None
        self._choice, self._by_state = engine, dict[State, Evaluator]()
        self.shapes: list[Shape] = []
        self._pack_shapes: set[Shape] = set()
        # They go to the device with the first structure, in the process that computes it.
        self._params: Any = None

    def __getstate__(self) -> dict[str, Any]:
        # jax would unpickle float64 arrays as float32.
        state = vars(self) | {"_params": None}
        cached = ("_native", "_is_native_by_state", "_table")
        return {name: own for name, own in state.items() if name not in cached}

    @property
    def engine(self) -> str:
        """ "native" or "jax". Asking may compile the engine."""
        several = len(self.potential.states) > 1
        return "native" if (self._is_native_by_state if several else self._native) else "jax"

    @cached_property
    def _native(self) -> tuple[Engine, "Evaluator | None"] | None:
        """The compiled engine, and what runs the terms that it does not know."""
        if len(self.potential.states) > 1:
            return None
        if (chosen := choose_engine(self.potential, self.estimator, self._choice)) is None:
            return None
        engine, rest = chosen
        if rest is None:
            return engine, None
        return engine, Evaluator(
            rest, self._features and bool(rest.members[0].abilities.features), "jax"
        )

    def structure(self, atoms: Atoms, state: State | None = None) -> Readings:
        """One structure, as in a step of MD. A potential of several states needs its `state`."""
        several = len(self.potential.states) > 1 and state is not None
        own = self._for_state(state) if several and self._is_native_by_state else self
        readings, dispersion = own._model_on(atoms, state), self.potential.dispersion
        if dispersion:
            structure = atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc
            _add_dispersion(readings, slice(None), *dispersion(*structure))
        return readings

    def hessian(self, atoms: Atoms, state: State | None = None) -> np.ndarray:
        """(3 atoms, 3 atoms) eV/Å²."""
        graph = self._graph(self._edges(atoms, state), self.potential.species_of(atoms))
        size, dispersion = 3 * len(atoms), self.potential.dispersion
        found = np.array(self._run("hessian", hessian, graph), float)[:size, :size]
        if dispersion:
            found += dispersion.hessian(atoms.numbers, atoms.positions, atoms.cell.array, atoms.pbc)
        return (found + found.T) / 2

    def _for_state(self, state: Any) -> "Evaluator":
        if state not in self._by_state:
            self._by_state[state] = Evaluator(
                in_state(self.potential, state), self._features, self._choice
            )
        return self._by_state[state]

    @cached_property
    def _is_native_by_state(self) -> bool:
        """The engine takes one state at a time, where jax compiles once for all of them."""
        return self._for_state(next(iter(self.potential.states))).engine == "native"

    def _edges(self, atoms: Atoms, state: State | None) -> Edges:
        edges = structure_edges(atoms, self.potential.cutoff, self.potential.dtype)
        _refuse_coinciding_atoms(edges)
        return self._with_inputs(edges, state)

    def _with_inputs(self, edges: Edges, state: State | None) -> Edges:
        return edges.for_inputs(self.potential.abilities.inputs, lambda: np.array([state], float))

    def _model_on(self, atoms: Atoms, state: State | None) -> Readings:
        species = self.potential.species_of(atoms)
        engine, rest = self._native or (None, None)
        if engine and not rest:
            readings = engine.structure(atoms, species)
            if engine.shortest < COINCIDENCE:
                _refuse_coinciding_atoms(structure_edges(atoms, self.potential.cutoff))
            return readings
        if engine and rest:
            edges = self._edges(atoms, state)
            return _added(rest.structure(atoms), engine.frames(edges, species, self._features))
        edges, outputs = self._on_jax(atoms, state, species)
        further = outputs.pop(FEATURES, None), *outputs.pop(SCORES, (None, None))
        by_member = {name: own[:, : len(atoms)].astype(float) for name, own in outputs.items()}
        further = jax.tree.map(lambda own: own[: len(atoms)], further)
        return Readings(edges, species, by_member, *further)

    def _on_jax(self, atoms: Atoms, state: State | None, species: np.ndarray) -> tuple[Any, Any]:
        """The edges, if they are on the host, and the outputs with their padding."""
        if self._table is None:
            edges = self._edges(atoms, state)
            return edges, jax.device_get(self._outputs(self._graph(edges, species)))
        arguments = self._table.arguments(
            atoms, state, lambda edges: self._graph(self._with_inputs(edges, state), species)
        )
        predict = partial(predict_moved, features=self._features)
        outputs = jax.device_get(self._run(f"moved {self._features}", predict, *arguments))
        if outputs.pop(SHORTEST) < COINCIDENCE:
            self._edges(atoms, state)
        return None, outputs

    @cached_property
    def _table(self) -> KeptTable | None:
        prepare_runtime()
        own, skin = self.potential, device_profile().skin
        return KeptTable(own.cutoff, skin, own.dtype, self.estimator) if skin else None

    def domain(self, edges: Edges, species: np.ndarray, owned: int) -> tuple[Readings, np.ndarray]:
        """For a domain of an MD code: the mean energies of its first atoms as those of one member,
        and the gradient (edges, 3) of their sum by the edge vectors in eV/Å."""
        if self._native and not self._native[1]:
            return self._native[0].domain(edges, species, owned)
        graph = self._graph(edges, species)
        counted = np.arange(len(graph.species)) < owned
        at_once = self._features and self.potential.abilities.members == 1
        function = partial(energy_gradients, features=at_once)
        gradients, outputs = self._run(f"gradients {at_once}", function, graph, counted)
        features = (
            (outputs if at_once else self._outputs(graph))[FEATURES] if self._features else ()
        )
        # The table has each atom's first edges, and then those that went on in extra rows.
        ranks = np.arange(len(edges.neighbors)) - np.repeat(
            edges.first_edges, edges.neighbor_counts
        )
        places = np.empty(len(ranks), np.int64)
        order = np.argsort(ranks >= graph.neighbors.shape[1], kind="stable")
        places[order] = np.flatnonzero(graph.edge_mask)
        along = np.asarray(gradients["vectors"]).reshape(-1, 3).take(places, axis=0)
        energies = {ENERGY.name: np.asarray(outputs[ENERGY.name], float)[None, : len(species)]}
        features = np.asarray(features)[: len(species)]
        return Readings(edges, species, energies, features, owned=owned), along.astype(float)

    def __call__(self, data: Dataset, deadline: float = math.inf) -> Predictions:
        """The predictions for all frames, or for those that are done at `deadline`.

        It is on the monotonic clock. The frames are taken in order, and one batch is always run.
        """
        parts, finished, labels = [], [], self.potential.labels
        for frames, loader in self.parts(data):
            readings, done = self.frames(loader, deadline=deadline)
            uncertainty = self.estimator and self.estimator(readings)
            own = Predictions.of(loader, readings.by_atom, labels)
            parts.append((own.by_label, uncertainty))
            finished += frames[done].tolist()
            if monotonic() > deadline:
                break
        by_label, uncertainty = jax.tree.map(lambda *own: np.concatenate(own), *parts)
        found = Predictions(data, by_label, uncertainty, labels)
        return found if len(finished) == len(data) else found[np.array(finished)]

    def parts(self, data: Dataset) -> Iterator[tuple[np.ndarray, Loader]]:
        """Runs of frames whose neighbor lists fit into memory, each with its indices."""
        for frames in runs_of_frames(data.atom_counts) if len(data) else ():
            part = data if len(frames) == len(data) else data[frames]
            yield frames, self.potential.loader_for(part, ())

    def frames(
        self, loader: Loader, *, roomy: bool = False, deadline: float = math.inf
    ) -> tuple[Readings, np.ndarray]:
        """The readings of a loader's frames, and (frames,) whether each was done in time.

        With `roomy` it compiles one shape, in which `settle_shape` finds room for similar frames.
        """
        readings, done = self._model_on_frames(loader, roomy, deadline)
        data, dispersion = loader.data, self.potential.dispersion
        for frame in np.flatnonzero(done) if dispersion else ():
            atoms = slice(*data.offsets[frame : frame + 2])
            structure = (
                data.numbers[atoms],
                data.positions[atoms],
                data.cells[frame],
                data.pbc[frame],
            )
            _add_dispersion(readings, atoms, *dispersion(*structure))  # type: ignore[misc]
        return readings, done

    def _model_on_frames(
        self, loader: Loader, roomy: bool, deadline: float
    ) -> tuple[Readings, np.ndarray]:
        if self._native:
            engine, rest = self._native
            readings = engine.frames(loader.edges, loader.species, self._features)
            if rest:
                others = rest.frames(rest.potential.loader_for(loader.data, ()), roomy=roomy)[0]
                readings = _added(others, readings)
            return readings, np.ones(len(loader.data), bool)
        prepare_runtime()
        edges, profile = loader.edges, device_profile()
        most = 1 if roomy else min(1 + int(frame_work(edges).sum()) // profile.work_per_shape, 3)
        groups = group_frames(edges, profile.pack_atoms, most, sorted(self._pack_shapes))
        if roomy:
            shape = groups[0].shape
            shape = shape._replace(extra_rows=shape.extra_rows + shape.atoms // 8)
            groups = [Group(shape, groups[0].frames)]
        self._pack_shapes |= {group.shape for group in groups}
        self._compiled_shapes().update(self._pack_shapes)
        whole, done = dict[str, np.ndarray](), np.zeros(len(loader.data), bool)
        batches = loader.batches(plan_batches(edges, groups, 1))
        for batch, outputs in sweep(lambda own: self._outputs(_first_pack(own.graph)), batches):
            by_atom = {
                name: own[None] if name == FEATURES else own.swapaxes(0, 1)[None]
                for name, own in jax.device_get(outputs).items()
            }
            gather_atoms(whole, loader.data, batch, by_atom)
            done[batch.frames[batch.frames >= 0]] = True
            if monotonic() > deadline:
                break
        features = whole.pop(FEATURES, None)
        by_member = {name: own.swapaxes(0, 1).astype(float) for name, own in whole.items()}
        return Readings(edges, loader.species, by_member, features), done

    def settle_shape(self, data: Dataset) -> bool:
        """Choose shapes for all these frames, and say whether that costs a compilation.

        It is never more than one, and none if a shape that the potential has run in holds them.
        """
        if self._native:
            return bool((rest := self._native[1]) and rest.settle_shape(data))
        edges, known = self.potential.loader_for(data, ()).edges, self._compiled_shapes()
        groups = group_frames(edges, device_profile().pack_atoms, 1, sorted(known))
        self._pack_shapes |= {group.shape for group in groups}
        return not self._pack_shapes <= known

    def shape_for(self, neighbor_counts: np.ndarray) -> Shape:
        """A shape that is compiled already if one fits well enough, or else one with headroom."""
        needed = shape_work(Shape(1, len(neighbor_counts), 0, math.ceil(neighbor_counts.mean())))
        fitting = (shape for shape in self.shapes if shape.holds(neighbor_counts))
        best = min(fitting, key=shape_work, default=None)
        if best is None or shape_work(best) > max(3 * needed, _SMALL_WORK):
            best = roomy_shape(neighbor_counts)
            self.shapes += [best] * (best not in self.shapes)
        return best

    def _compiled_shapes(self) -> set[Shape]:
        return self.potential.compiled.setdefault(f"shapes {self._features}", set())

    def _graph(self, edges: Edges, species: np.ndarray) -> Graph:
        placement = Placement(edges, [[0]], self.shape_for(edges.neighbor_counts))
        return _first_pack(tabulate(edges, species, placement, self.potential.abilities.inputs))

    def _outputs(self, graph: Graph) -> dict[str, jax.Array]:
        predict = partial(predict_members, features=self._features)
        return self._run(f"outputs {self._features}", predict, graph)

    def _run(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(model, params, *arguments)`, compiled once for the potential under a name."""
        potential = self.potential
        require_own_jax()
        if name not in potential.compiled:
            potential.compiled[name] = QuickJit(partial(function, potential.model))
        if self._params is None:
            prepare_runtime()
        with precision(potential.dtype):
            if self._params is None:
                self._params = jax.device_put(potential.params)
            return potential.compiled[name](self._params, *arguments)


def compile_seconds(potential: Potential) -> float:
    """The time to compile its forces for one shape, from counts and never from a clock."""
    return 0.3 + potential.abilities.compile_seconds


def work_per_second(potential: Potential) -> float:
    """Likewise, the edges of work that it gives forces for in a second."""
    return device_profile().prediction_rate / (0.3 + potential.abilities.edge_cost)


def _add_dispersion(
    readings: Readings, atoms: slice, energy: float, forces: Any, strain: Any
) -> None:
    """The atoms of the frame get equal shares of its energy and stress."""
    for label, shares in (
        (ENERGY, energy / len(forces)),
        (FORCES, forces),
        (STRESS, strain / len(forces)),
    ):
        readings.by_member[label.name][:, atoms] += shares


def _added(first: Readings, second: Readings) -> Readings:
    """Those of a sum. The second have the edges of the whole."""
    sums = {name: own + second.by_member.get(name, 0) for name, own in first.by_member.items()}
    if first.features is not None:
        second = second._replace(features=np.concatenate([first.features, second.features], axis=1))
    return second._replace(by_member=sums)


def _first_pack(graphs: Graph) -> Graph:
    return jax.tree.map(lambda array: array[0], graphs)


def _refuse_coinciding_atoms(edges: Edges) -> None:
    close = np.flatnonzero(np.einsum("ek,ek->e", edges.vectors, edges.vectors) < COINCIDENCE**2)
    if len(close):
        center = np.searchsorted(edges.first_edges, close[0], side="right") - 1
        raise PotfitError(
            f"Atoms {center} and {edges.neighbors[close[0]]} coincide (counting from 0), perhaps "
            "through the periodic boundary. Remove one."
        )
