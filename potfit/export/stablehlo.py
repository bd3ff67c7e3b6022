"""A potential as a StableHLO program for any number of atoms and neighbors."""

from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from ase import Atoms
from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.folder import Results, read_record, write_folder
from potfit.export.state import Spin, for_export, state_facts
from potfit.graph.edges import structure_edges
from potfit.graph.graph import table_graph
from potfit.inference.derivatives import predict_atoms
from potfit.models.beads.model import refuse_beads
from potfit.models.protocol import require_edges_alone
from potfit.neighbors.skin import in_rows
from potfit.potential import PotentialLike
from potfit.runtime import precision, prepare_runtime
from potfit.support.destinations import PathLike
from potfit.support.validation import Finite, validated

_PROGRAM = "potential.jax"
_ARGUMENTS = {
    "numbers": "(atoms,) int32 atomic numbers; with an unknown one, all results are NaN",
    "neighbors": "(atoms, width) int32 indices, -1 for padding; each pair once from either side",
    "vectors": "(atoms, width, 3) angstrom, towards the neighbor; ignored beyond the cutoff",
}
_RESULTS = {
    "energies": "(atoms,) eV, to which the reference energies must be added",
    "forces": "(atoms, 3) eV/angstrom",
    "strain_derivative": "(6,) eV, as xx yy zz yz xz xy; over the volume, it is the stress",
}


@validated
def to_stablehlo(
    potential: PotentialLike,
    out: PathLike,
    *,
    charge: Finite | None = None,
    spin: Spin | None = None,
) -> Path:
    """Write a folder with the program for `jax.export.deserialize` and as text, and return it.

    Its `export.json` describes the arguments and results.

    >>> folder = potfit.export.to_stablehlo("run", "program")
    >>> (folder / "potential.mlir").exists()
    True
    """
    source, potential = potential, for_export(potential, charge, spin)
    potential.refuse_dispersion("a StableHLO program")
    refuse_beads(potential.model, "The route to StableHLO", "It runs in LAMMPS, ASE and jax-md.")
    require_edges_alone(potential.model, "a StableHLO program")
    lookup = np.full(len(chemical_symbols), -1, np.int32)
    lookup[list(potential.elements)] = np.arange(len(potential.elements))

    @jax.jit
    def predict(numbers: jax.Array, neighbors: jax.Array, vectors: jax.Array) -> list[jax.Array]:
        species = jnp.asarray(lookup).at[numbers].get(mode="fill", fill_value=-1)
        valid = (species >= 0).all() & (numbers > 0).all() & (neighbors < numbers.shape[0]).all()
        graph = table_graph(
            jnp.maximum(species, 0), jnp.where(valid, neighbors, -1), vectors, potential.cutoff
        )
        params = jax.tree.map(jnp.asarray, potential.params)
        outputs = predict_atoms(potential.model, params, graph)
        results = outputs["energy"], outputs["forces"], outputs["stress"].sum(axis=0)
        return [jnp.where(valid, result, jnp.nan) for result in results]

    atoms, width = jax.export.symbolic_shape("atoms, width")
    arguments = (
        jax.ShapeDtypeStruct((atoms,), np.int32),
        jax.ShapeDtypeStruct((atoms, width), np.int32),
        jax.ShapeDtypeStruct((atoms, width, 3), potential.dtype),
    )
    try:
        with precision(potential.dtype):
            program = jax.export.export(predict, platforms=("cpu", "cuda"))(*arguments)
            # For one platform, the text has no further argument that picks it.
            text = jax.export.export(predict, platforms=("cpu",))(*arguments).mlir_module()
    except (TypeError, jax.errors.InconclusiveDimensionOperation) as error:
        raise PotfitError(
            "The model cannot be traced with symbolic sizes. Use array.shape[0] for len(array), "
            f"and do not branch on the number of atoms or neighbors. jax says: {error}"
        ) from error
    try:
        content = bytes(program.serialize())
    except ImportError as error:
        raise PotfitError("StableHLO needs flatbuffers: pip install flatbuffers") from error
    symbols = [chemical_symbols[number] for number in potential.elements]
    return write_folder(
        out,
        "stablehlo",
        {_PROGRAM: content, "potential.mlir": text},
        potential,
        source,
        elements=symbols,
        reference_energies=dict(zip(symbols, potential.reference_energies.values(), strict=True)),
        cutoff=potential.cutoff,
        dtype=potential.dtype,
        jax=jax.__version__,
        arguments=_ARGUMENTS,
        results=_RESULTS,
        **state_facts(potential, False),
    )


def stablehlo_results(folder: Path, frames: Sequence[Atoms]) -> list[Results]:
    """What the program in the folder gives for periodic frames."""
    prepare_runtime()
    record = read_record(folder)
    try:
        program = jax.export.deserialize(bytearray((folder / _PROGRAM).read_bytes()))
    except Exception as error:
        raise PotfitError(
            f"{folder / _PROGRAM}: cannot be read ({error}). Export again."
        ) from error
    results = []
    for frame in frames:
        edges = structure_edges(frame, record["cutoff"], record["dtype"])
        counts, width = edges.neighbor_counts, max(int(edges.neighbor_counts.max()), 1)
        with precision(record["dtype"]):
            arrays = program.call(
                frame.numbers.astype(np.int32),
                in_rows(edges.neighbors, counts, width, -1),
                in_rows(edges.vectors, counts, width, 0),
            )
        energies, forces, gradient = (np.asarray(array, np.float64) for array in arrays)
        reference = sum(record["reference_energies"][symbol] for symbol in frame.symbols)
        results.append(Results(energies.sum() + reference, forces, gradient / frame.cell.volume))
    return results
