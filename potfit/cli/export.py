"""`potfit export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import potfit
from potfit.exceptions import PotfitError

_NEXT_STEPS = {
    "lammps": "Include potential.in after read_data, or try it from there: lmp -in example.in",
    "openmm": "Try it from there: python example.py",
    "stablehlo": "export.json describes the program's arguments and results.",
}
_NO_EXPORT = {
    "ase": "ASE needs no export: set atoms.calc = potfit.Calculator(POTENTIAL).",
    "gromacs": "GROMACS takes no non-bonded tables since 2020. Use lammps or openmm.",
    "ipi": "i-PI needs no export: connect potfit.Calculator through ASE's SocketClient.",
    "jaxmd": "jax-md needs no folder: call potfit.export.to_jax_md(POTENTIAL, atoms) in Python.",
}


def export(
    potential: Annotated[Path, Argument(help="A potential.h5, or the folder of its fit.")],
    to: Annotated[str, Option(metavar="CODE", help="lammps, openmm or stablehlo.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write. It can be moved.")],
    elements: Annotated[
        list[str] | None,
        Option(
            metavar="A B ...",
            help="The element or bead of each LAMMPS atom type. By default, all by atomic number.",
        ),
    ] = None,
    verify: Annotated[
        bool, Option("--verify", help="Run the export in the code, and compare it with ASE.")
    ] = False,
    ranks: Annotated[int, Option(metavar="N", min=1, help="MPI ranks for --verify.")] = 1,
    lmp: Annotated[
        str | None, Option(metavar="PATH", help="The LAMMPS for --verify, if not lmp on PATH.")
    ] = None,
    # An option takes one word, so the elements after the first arrive as arguments.
    further: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
) -> None:
    """Write a potential for an MD code."""
    code = to.lower().replace("-", "").replace("_", "")
    if code not in _NEXT_STEPS:
        fault = f"There is no export to {to!r}. Choose lammps, openmm or stablehlo."
        raise PotfitError(_NO_EXPORT.get(code, fault))
    if further and len(elements or ()) != 1:
        raise PotfitError(
            f"{further[0]!r} is unexpected. Give one potential, and elements as --elements A B."
        )
    if code != "lammps" and (elements or ranks != 1 or lmp):
        raise PotfitError("--elements, --ranks and --lmp are only for --to lammps.")
    if not verify and (ranks != 1 or lmp):
        raise PotfitError("--ranks and --lmp say how to verify. Add --verify.")

    from potfit.export.folder import read_record

    if code == "lammps":
        words = [*(elements or ()), *(further or ())]
        symbols = " ".join(words).replace(",", " ").split() if words else None
        record = read_record(potfit.export.to_lammps(potential, out, elements=symbols))
        types = ", ".join(f"{index} {name}" for index, name in enumerate(record["names"], 1))
        print(f"Wrote {out}, for the atom types {types}.")
    else:
        write = potfit.export.to_openmm if code == "openmm" else potfit.export.to_stablehlo
        record = read_record(write(potential, out))
        print(f"Wrote {out}.")
    for caveat in record["caveats"]:
        print(caveat)
    print(_NEXT_STEPS[code], flush=True)
    if verify:
        print(f"\n{potfit.export.verify(potential, out, ranks=ranks, lmp=lmp)}\nThey match.")
