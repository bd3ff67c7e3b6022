"""The flags for reading files, which every command that takes data shares."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

FILES_HELP = "Files, globs or folders. FILE::option=value sets an option for one of them."

PANEL = "Reading files"
METHOD_HELP = (
    "It is emt, xtb, the path of a potential, or package.module:function for a function that "
    "returns an ASE calculator."
)

# Option of `potfit.read` -> its type, the name of its value in the help, and the help.
_FLAGS: dict[str, tuple[type, str | None, str]] = {
    "format": (str, "NAME", "The format, if the content does not show it."),
    "labels": (
        str,
        "TAG",
        "Which labels to take if there are several: dft means dft_energy and dft_forces, and "
        "plain means energy and forces.",
    ),
    "energy_key": (str, "KEY", "The file's name for the energy. The word none leaves it out."),
    "forces_key": (str, "KEY", "The file's name for the forces. The word none leaves them out."),
    "stress_key": (str, "KEY", "The file's name for the stress. The word none leaves it out."),
    "virial_key": (
        str,
        "KEY",
        "The file's name for the virial, from which the stress is computed.",
    ),
    "energy_unit": (str, "UNIT", "eV, meV, Hartree, Rydberg, kcal/mol or kJ/mol."),
    "length_unit": (str, "UNIT", "Ang, Bohr, nm or pm."),
    "force_unit": (str, "UNIT", "Such as Hartree/Bohr. Default: energy unit over length unit."),
    "stress_unit": (str, "UNIT", "Such as GPa, kbar, bar or eV/Ang^3."),
    "dipole_unit": (str, "UNIT", "e*Ang, Debye or e*Bohr. Default: e times the length unit."),
    "polarization_unit": (str, "UNIT", "C/m^2, uC/cm^2, or the unit of the whole cell's dipole."),
    "force_sign": (str, "WHAT", "What the file holds: force or gradient."),
    "stress_sign": (str, "WHAT", "What is positive in the file: tension or compression."),
    "stress_order": (
        str,
        "LIST",
        "The order of the components in the file, such as xx,yy,zz,xy,yz,zx.",
    ),
    "energy_shift": (
        str,
        "EV",
        "An energy in eV that is added for each atom: one number, or H:0.1,O:-2.5.",
    ),
    "elements": (str, "LIST", "The elements of the atom types: O,H or 1:O,2:H."),
    "cell": (str, "LIST", "3 edges or 9 components in Å, for frames without a cell."),
    "pbc": (str, "TTT", "Which axes are periodic, such as TTF."),
    "weight": (float, "NUMBER", "Multiplies the weight of each frame."),
    "isolated_atoms": (
        str,
        "HOW",
        "What a frame of one lone atom is used for: reference takes it as the zero of energy "
        "(the default), keep trains on it, and drop ignores it.",
    ),
    "skip_frames": (str, "LIST", "Frames to leave out, counted from 0: 3,10-19."),
    "every": (int, "N", "Take every N-th frame, beginning with the first."),
    "keep_whole_frames": (bool, None, "Read a file that is cut off, up to the cut."),
    "keep_unconverged": (bool, None, "Keep steps whose electronic loop did not converge."),
}


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Add the flags to a typer command, which gets those given as its `read_options: dict`."""
    signature = inspect.signature(command, eval_str=True)
    parameters = [p for p in signature.parameters.values() if p.name != "read_options"]
    # A flag of the command's own keeps its name. FILE::option=value still reaches the other.
    flags = {name: own for name, own in _FLAGS.items() if name not in signature.parameters}
    for name, (kind, metavar, text) in flags.items():
        flag = "--" + name.replace("_", "-")
        option = typer.Option(flag, metavar=metavar, help=text, rich_help_panel=PANEL)
        parameters.append(
            inspect.Parameter(
                f"read_{name}",
                inspect.Parameter.KEYWORD_ONLY,
                default=False if kind is bool else None,
                annotation=Annotated[kind if kind is bool else kind | None, option],
            )
        )

    @functools.wraps(command)
    def wrapped(**arguments: Any) -> None:
        values = {name: arguments.pop(f"read_{name}") for name in flags}
        given = {
            name: value
            for name, value in values.items()
            if value is not None and value is not False
        }
        command(**arguments, read_options=given)

    wrapped.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapped
