"""The compiled programs of a fit, and the placing of arrays on its devices."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from potfit.graph import Batch
from potfit.graph.table import Shape
from potfit.inference.derivatives import Prediction
from potfit.learn.soap import rotation_is_due
from potfit.learn.stepping import Weights
from potfit.runtime import quick_compiler_options, release_freed_memory, without_collection
from potfit.support.machine import core_count, device_profile
from potfit.train.gradient.stepping import Steps
from potfit.train.objective import Objective
from potfit.train.setup.plan import Plan

Key = tuple[str, Shape | None]

# Each takes some 400 MB while it runs.
_MOST_COMPILATIONS = 4


class Programs:
    """One program for each method of `Steps` and each shape. Batches hold this process's packs.

    Attributes:
        template: The shapes and types of the weights.
        accumulates: Whether steps are added up from pieces.
        has_state: Whether some parameters follow the batches, and are not trained.
    """

    def __init__(self, plan: Plan, objective: Objective) -> None:
        self._plan, self._terms = plan, len(objective.names)
        self._alone = plan.layout.processes.size == 1
        on_cpu = plan.layout.devices[0].platform == "cpu"
        self._options = quick_compiler_options() if on_cpu else None
        mesh = Mesh(np.array(plan.layout.devices), ("packs",))
        self._everywhere = NamedSharding(mesh, PartitionSpec())
        self._split = NamedSharding(mesh, PartitionSpec("packs"))
        self._steps = Steps(plan, objective, mesh)
        self._start_arguments = (np.int32(plan.settings.seed), plan.start_params)
        self._start = jax.jit(self._steps.start, out_shardings=self._everywhere).trace(
            *self._start_arguments
        )
        self.template: Weights = self._start.out_info
        self._compiled: dict[Key, Any] = {}
        self.accumulates, self.has_state = False, self._steps.constraints.has_state
        self._rotates = plan.settings.optimizer == "soap" and not device_profile().branches

    def start(self) -> Weights:
        """The weights before the first step."""
        self.compile([("start", None)])
        return self._compiled["start", None](*self._start_arguments)

    def keys_for(self, purpose: str, shape: Shape) -> list[Key]:
        """The programs that "train" or "score" needs for a shape. The largest comes first."""
        if purpose == "score":
            return [("score", shape)]
        keys: list[Key] = [("step", shape)]
        if self.accumulates:
            keys = [("accumulate", shape), ("count", shape), ("no_gradient", None), ("apply", None)]
        return (
            keys + [("advance_state", shape)] * self.has_state + [("rotate", None)] * self._rotates
        )

    def compile(self, keys: Iterable[Key]) -> None:
        """Side by side and ahead of time, so that no step stalls."""
        with (
            without_collection(),
            ThreadPoolExecutor(min(core_count(), _MOST_COMPILATIONS)) as pool,
        ):
            # Tracing takes one core, so the small programs go first and compile on the others.
            jobs = {
                key: pool.submit(self._compile, key, self._lower(*key))
                for key in sorted(dict.fromkeys(keys), key=lambda key: key[0] != "score")
                if key not in self._compiled
            }
        self._compiled |= {key: job.result() for key, job in jobs.items()}

    def memory(self, purpose: str, shape: Shape) -> int:
        """Bytes on each device, as the compiler has laid them out."""
        keys = self.keys_for(purpose, shape)
        self.compile(keys)
        use = self._compiled[keys[0]].memory_analysis()
        results = use.output_size_in_bytes - use.alias_size_in_bytes
        return use.temp_size_in_bytes + use.argument_size_in_bytes + results

    def place(self, tree: Any) -> Any:
        """Copy arrays from the host to every device."""
        if self._alone:
            return jax.device_put(tree, self._everywhere)
        # `device_put` would compare all processes' copies, which fails if their devices differ.
        return jax.jit(lambda same: same, out_shardings=self._everywhere)(tree)

    def step(
        self, weights: Weights, shape: Shape, pieces: Sequence[Batch], controls: np.ndarray
    ) -> tuple[Weights, jax.Array]:
        """Start one step, as `Steps.step`. The weights that are passed in become invalid."""
        programs, batches = self._compiled, [self._spread(piece) for piece in pieces]
        if not self.accumulates:
            (batch,) = batches
            return programs["step", shape](weights, batch, controls)
        params = weights.params
        counts = sum(np.asarray(programs["count", shape](params, batch)) for batch in batches)
        total = programs["no_gradient", None](params)
        for batch in batches:
            # Pieces that ran side by side would each take their own memory.
            jax.block_until_ready(total)
            total = programs["accumulate", shape](total, params, batch, controls, counts)
        return programs["apply", None](weights, total, controls)

    def rotate(self, weights: Weights, step: int) -> Weights:
        """The part of the optimizer's work after this step that the step itself has left."""
        due = self._rotates and rotation_is_due(step, **self._plan.settings.optimizer_options)  # type: ignore[arg-type]
        return self._compiled["rotate", None](weights) if due else weights

    def advance_state(self, weights: Weights, shape: Shape, pieces: Sequence[Batch]) -> Weights:
        """Nothing happens unless the fit has an `update_state`."""
        for piece in pieces if self.has_state else ():
            weights = self._compiled["advance_state", shape](weights, self._spread(piece))
        return weights

    def score(self, params: Any, shape: Shape, batch: Batch) -> tuple[Prediction, jax.Array]:
        """As `Steps.score`, for a batch that holds the packs of all processes."""
        if not self._alone:
            batch = jax.tree.map(lambda array: array[self._plan.layout.own_packs], batch)
        return self._compiled["score", shape](params, self._spread(batch))

    def _spread(self, batch: Batch) -> Batch:
        return batch if self._alone else jax.make_array_from_process_local_data(self._split, batch)

    def _compile(self, key: Key, lowered: Any) -> Any:
        options = self._options
        if options and key[0] == "start":
            # It runs once, so it is not worth optimizing at all.
            options = options | {"xla_backend_optimization_level": 0}
        compiled = lowered.compile(options)
        release_freed_memory()
        return compiled

    def _lower(self, name: str, shape: Shape | None) -> Any:
        if name == "start":
            return self._start.lower()
        plan, weights, params = self._plan, self.template, self.template.params
        batch = shape and plan.train.batch(shape, [[] for _ in plan.layout.devices])
        batch = jax.tree.map(lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype), batch)
        controls = np.zeros(2 + self._terms, plan.settings.dtype)
        gradient = jax.eval_shape(self._steps.no_gradient, params) if self.accumulates else None
        counts = gradient and np.zeros((*gradient.terms.shape[:-2], self._terms), controls.dtype)
        arguments: tuple[Any, ...] = {
            "step": (weights, batch, controls),
            "count": (params, batch),
            "no_gradient": (params,),
            "accumulate": (gradient, params, batch, controls, counts),
            "apply": (weights, gradient, controls),
            "advance_state": (weights, batch),
            "rotate": (weights,),
            "score": (params, batch),
        }[name]
        return jax.jit(
            getattr(self._steps, name),
            in_shardings=[self._split if a is batch else self._everywhere for a in arguments],
            out_shardings=None if name == "score" and self._alone else self._everywhere,
            donate_argnums=() if arguments[0] is params else 0,
        ).lower(*arguments)
