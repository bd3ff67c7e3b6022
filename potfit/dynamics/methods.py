"""A method that gives energies and forces, from the name or object that a user gave for it."""

import os
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from ase import Atoms

from potfit.data.states import stated_state
from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed

# The user computes the labels, and potfit only writes and reads files.
FILES = "files"
_FUNCTION = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def name_of(method: Any) -> str:
    """What a table or a message calls it."""
    if isinstance(method, str | os.PathLike):
        return as_listed(os.fspath(method), ("emt", "xtb", FILES))
    return getattr(method, "__name__", type(method).__name__)


def calculator_for(method: Any, atoms: Atoms) -> Any:
    """An ASE calculator for structures with the charge and the spin of `atoms`.

    Args:
        method: "emt", "xtb", "package.module:function", a potential or its path, a calculator, or
            a function that returns one.
    """
    name, is_text = name_of(method), isinstance(method, str)
    if is_text and name == "emt":
        from ase.calculators.emt import EMT

        return EMT()
    if is_text and name == "xtb":
        return _xtb(atoms)
    if is_text and _FUNCTION.fullmatch(name.strip()) and not Path(name).exists():
        method = _imported(name.strip())
    elif isinstance(method, str | os.PathLike) and not Path(name).expanduser().exists():
        raise PotfitError(
            f"{name!r} is not a method, and no file of that name exists. Give emt, xtb, the path "
            "of a potential, or package.module:function for a function that returns an ASE "
            "calculator."
        )
    elif isinstance(method, str | os.PathLike) or hasattr(method, "reference_energies"):
        from potfit.inference.calculator import Calculator

        return Calculator(method, dtype="float64")
    calculator = method if _is_calculator(method) or not callable(method) else method()
    if not _is_calculator(calculator):
        raise PotfitError(
            f"{name} gives a {type(calculator).__name__}, which is no ASE calculator. Give a "
            "calculator, or a function without arguments that returns one."
        )
    return calculator


def _is_calculator(value: Any) -> bool:
    return hasattr(value, "get_forces") and not isinstance(value, type | Atoms)


def _imported(name: str) -> Any:
    # An installed command does not look in the working folder, where users keep their scripts.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise PotfitError(
            f"{name} cannot be imported ({error}). For the function make in reference.py in the "
            "working folder, write reference:make."
        ) from error


def _xtb(atoms: Atoms) -> Any:
    try:
        from tblite.ase import TBLite
    except ImportError:
        raise PotfitError("xtb needs tblite. Install it: pip install 'potfit[xtb]'") from None
    charge, spin = (own if own == own else 0 for own in stated_state(atoms.info, atoms.numbers))
    lowest = 1 + round(atoms.numbers.sum() - charge) % 2 * (not atoms.pbc.any())
    return TBLite(charge=charge, multiplicity=lowest + round(spin), verbosity=0)
