"""`to_kim`, and the files of the model, which an export for LAMMPS has too."""

import hashlib
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from ase.data import chemical_symbols

from potfit.exceptions import PotfitError
from potfit.export.folder import write_folder
from potfit.export.guard import MaxUncertainty, describe_guard
from potfit.export.state import Spin, for_export, state_facts
from potfit.inference import native
from potfit.inference.estimator import domain_estimator
from potfit.inference.native.building import FLAGS, IS_X86, REALS, library, sources_in
from potfit.inference.native.parameters import packed, parameters_of, split
from potfit.potential import Potential, PotentialLike
from potfit.support.destinations import PathLike
from potfit.support.machine import core_count
from potfit.support.validation import Finite, validated

# Each library with its source and its flags. The model picks its engine by the processor.
_EVERYWHERE = {
    "libkim-api-portable-model.so": ("model.cpp", "-ldl"),
    "engine-basic.so": ("engine.cpp",),
}
_ON_X86 = {
    "engine-avx2.so": ("engine.cpp", "-mavx2", "-mfma"),
    "engine-avx512.so": ("engine.cpp", "-mavx512f", "-mfma"),
}
_BUILD_SCRIPT = """\
#!/bin/sh
# Builds the model again for this machine: sh build.sh
# It needs a C++17 compiler, which the variable CXX may name, and nothing else.
set -e
cd "$(dirname "$0")/source"
build() {{
    library=../{name}/$1
    shift
    ${{CXX:-c++}} "$@" {flags} -o "$library.new"
    mv "$library.new" "$library"
}}
{everywhere}
if [ "$(uname -m)" = x86_64 ]; then
    {on_x86}
fi
echo "Built {name}."
"""


@validated
def to_kim(
    potential: PotentialLike,
    out: PathLike,
    *,
    max_uncertainty: MaxUncertainty | None = None,
    charge: Finite | None = None,
    spin: Spin | None = None,
) -> Path:
    """Write a folder with one KIM portable model, whose name is "model" in `export.json`.

    >>> folder = potfit.export.to_kim("run", "models")

    Args:
        potential: A potential, or the path of its file.
        out: The folder, which is returned. It can be moved.
        max_uncertainty: eV/Å. A simulation stops when an atom has more. By default it only reports
            the first atom above the potential's own limit.
        charge, spin: The total charge and the multiplicity, if the potential knows several.
    """
    source, potential = potential, for_export(potential, charge, spin)
    potential.refuse_dispersion("a KIM model")
    if split(potential)[0] is not None:
        raise PotfitError(
            "A KIM model cannot hold long-range electrostatics, bonds or a model of your own. Use "
            "the export for LAMMPS, or potfit.Calculator."
        )
    facts = {
        "guard": describe_guard(domain_estimator(potential), potential, max_uncertainty),
        "packages": ["KIM"],
    }
    facts |= state_facts(potential, False)
    name, files = model_files(potential, max_uncertainty)
    symbols = [chemical_symbols[number] for number in potential.elements]
    return write_folder(out, "kim", files, potential, source, model=name, elements=symbols, **facts)


def model_files(
    potential: Potential, max_uncertainty: float | None
) -> tuple[str, dict[str, str | bytes]]:
    """The model's name, and its files by their paths. Raises `BuildError` without a compiler."""
    parameters = _parameters(potential, max_uncertainty).astype("<f8").tobytes()
    # A program that has loaded one model keeps it, if it is then asked for another of that name.
    name = f"potfit_{hashlib.sha256(parameters + potential.dtype.encode()).hexdigest()[:12]}"
    sources, real = sources_in(native.__name__) | sources_in(__package__), REALS[potential.dtype]
    wanted = _EVERYWHERE | (_ON_X86 if IS_X86 else {})
    with ThreadPoolExecutor(core_count()) as pool:
        paths = pool.map(lambda own: library(sources, own[0], [*own[1:], real]), wanted.values())
        libraries = {file: path.read_bytes() for file, path in zip(wanted, paths, strict=True)}
    everywhere, on_x86 = (
        [" ".join(["build", file, *arguments]) for file, arguments in own.items()]
        for own in (_EVERYWHERE, _ON_X86)
    )
    script = _BUILD_SCRIPT.format(
        name=name,
        flags=" ".join([*FLAGS, real]),
        everywhere="\n".join(everywhere),
        on_x86="\n    ".join(on_x86),
    )
    return name, {
        "build.sh": script,
        f"{name}/parameters.bin": parameters,
        **{f"{name}/{file}": content for file, content in libraries.items()},
        **{f"source/{file}": content for file, content in sources.items()},
    }


def _parameters(potential: Potential, max_uncertainty: float | None) -> np.ndarray:
    """In the order of `Model` in source/model.cpp."""
    estimator, layers = domain_estimator(potential), potential.abilities.reach or 1
    letters = [list(chemical_symbols[number].ljust(2).encode()) for number in potential.elements]
    guard = [(), 1, 0, math.inf, False]
    if estimator is not None:
        known = [whitening is not None for whitening in estimator.whitenings]
        guard = [np.where(known, estimator.scale.factors, np.inf), estimator.scale.exponent]
        guard += [
            estimator.per_loneliness,
            max_uncertainty or estimator.limit,
            bool(max_uncertainty),
        ]
    engine = parameters_of(potential, estimator, references=True)
    return packed([potential.cutoff, layers * potential.cutoff, letters, *guard, engine])
