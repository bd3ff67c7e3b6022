"""`potfit export`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import potfit
from potfit.exceptions import PotfitError

_NEXT_STEPS = {
    "lammps": "Include potential.in after read_data, or try it from there: lmp -in example.in",
    "kim": "Run a KIM code from that folder, or name it in KIM_API_PORTABLE_MODELS_DIR.",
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
    to: Annotated[
        str, Option(metavar="CODE", help="The MD code: lammps, kim, openmm or stablehlo.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write. It can be moved.")],
    elements: Annotated[
        list[str] | None,
        Option(
            metavar="A B ...",
            help="The element or bead of each LAMMPS atom type. Default: all elements, from the "
            "lightest to the heaviest.",
        ),
    ] = None,
    max_uncertainty: Annotated[
        float | None,
        Option(metavar="X", help="Stop a run at a force that is uncertain by over X eV/Å."),
    ] = None,
    pair_style: Annotated[
        str | None,
        Option(
            metavar="STYLE",
            help="The pair style that runs a network: kim or mliap. Default: kim, where that is "
            "possible.",
        ),
    ] = None,
    charge: Annotated[
        float | None,
        Option(metavar="Q", help="The total charge, if the potential was fitted to several."),
    ] = None,
    spin: Annotated[
        int | None,
        Option(
            metavar="M", help="The multiplicity 2S + 1, if the potential was fitted to several."
        ),
    ] = None,
    verify: Annotated[
        bool, Option("--verify", help="Run the export in the code, and compare it with ASE.")
    ] = False,
    ranks: Annotated[int, Option(metavar="N", min=1, help="MPI ranks for --verify.")] = 1,
    lmp: Annotated[
        str | None, Option(metavar="PATH", help="Your LAMMPS, if it is not lmp on PATH.")
    ] = None,
    # An option takes one word, so the elements after the first arrive as arguments.
    further: Annotated[list[str] | None, Argument(hidden=True, metavar="")] = None,
) -> None:
    """Write a potential for an MD code."""
    code = to.lower().replace("-", "").replace("_", "")
    if code not in _NEXT_STEPS:
        fault = f"There is no export to {to!r}. Choose lammps, kim, openmm or stablehlo."
        raise PotfitError(_NO_EXPORT.get(code, fault))
    if further and len(elements or ()) != 1:
        raise PotfitError(
            f"{further[0]!r} is unexpected. Give one potential, and elements as --elements A B."
        )
    if code != "lammps" and (elements or pair_style):
        raise PotfitError("--elements and --pair-style are only for --to lammps.")
    if code not in ("lammps", "kim") and (ranks != 1 or lmp or max_uncertainty is not None):
        raise PotfitError("--ranks, --lmp and --max-uncertainty are only for --to lammps or kim.")
    if not verify and ranks != 1:
        raise PotfitError(
            "--ranks sets the number of MPI ranks for --verify. Add --verify, or leave --ranks out."
        )

    from potfit.export.folder import read_record

    state: dict[str, Any] = {"charge": charge, "spin": spin}
    if code == "lammps":
        words = [*(elements or ()), *(further or ())]
        symbols = " ".join(words).replace(",", " ").split() if words else None
        options: dict[str, Any] = {"max_uncertainty": max_uncertainty, "pair_style": pair_style}
        record = read_record(
            potfit.export.to_lammps(potential, out, elements=symbols, lmp=lmp, **options, **state)
        )
        types = ", ".join(f"{index} {name}" for index, name in enumerate(record["names"], 1))
        print(f"Wrote {out}, for the atom types {types}.")
    elif code == "kim":
        record = read_record(
            potfit.export.to_kim(potential, out, max_uncertainty=max_uncertainty, **state)
        )
        print(f"Wrote {out}, with the KIM model {record['model']}.")
    else:
        write = potfit.export.to_openmm if code == "openmm" else potfit.export.to_stablehlo
        record = read_record(write(potential, out, **state))
        print(f"Wrote {out}.")
    for line in filter(None, [record.get("choice"), record.get("guard"), *record["caveats"]]):
        print(line)
    print(_NEXT_STEPS[code], flush=True)
    if verify:
        print(f"\n{potfit.export.verify(potential, out, ranks=ranks, lmp=lmp)}\nThey match.")
