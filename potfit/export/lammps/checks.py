"""checks.in, which stops a run whose set-up does not suit the potential, and sets unset masses.

An input script cannot ask for a type's mass or for the units. So it measures them on the atoms,
and puts back what it changed for that.
"""

import itertools
from collections.abc import Iterator, Sequence

from ase.data import atomic_masses

from potfit.exceptions import PotfitError
from potfit.export.lammps import molecules
from potfit.models.beads.topology import Topology, mass_of, name_of

# The variables that hold the mass of each type, and 1 eV in the run's unit of energy.
MASS, ELECTRONVOLT = "potfit_mass_{}", "potfit_ev"

# A mass within this many daltons of an element's is taken for that element's.
_SAME_MASS = 0.05
# An isotope is within the larger of these from its element: daltons, and a share of the mass.
_ISOTOPE_MARGIN, _ISOTOPE_SHARE = 2.1, 0.05
# LAMMPS's own energies of mass × velocity² in metal and in real units, and kcal/mol per eV.
_METAL, _REAL, _KCAL = 1.0364269e-4, 2390.0574, 23.060549

_BEGIN = """\
variable potfit_empty equal $(atoms==0)
if "${potfit_empty}" then "create_atoms 1 random 1 1 NULL"
fix potfit_kept all store/state 0 type vx
variable potfit_kept atom f_potfit_kept[1]"""
_READ_MASS = """\
group potfit_type type {index}
if "$(count(potfit_type))" then &
  "variable {mass} equal $(mass(potfit_type)/count(potfit_type):%.12g)" &
else "set group all type {index}" "variable {mass} equal $(mass(all)/atoms:%.12g)" &
  "set group all type v_potfit_kept"
group potfit_type delete"""
_READ_UNITS = f"""\
# The units show in the kinetic energy.
set group all vx 0
variable potfit_unit equal $(ke(all))
set group all vx 1
variable potfit_unit equal $(2*(ke(all)-v_potfit_unit)/mass(all))
variable potfit_kept atom f_potfit_kept[2]
set group all vx v_potfit_kept
variable {ELECTRONVOLT} equal &
  $((abs(v_potfit_unit/{_METAL}-1)<0.001)+(abs(v_potfit_unit/{_REAL}-1)<0.001)*{_KCAL})"""
_END = """\
variable potfit_kept delete
unfix potfit_kept
if "${potfit_empty}" then "delete_atoms group all\""""


def checks_script(
    types: Sequence[int], elements: Sequence[int], beads: Topology | None, is_stated: bool
) -> str:
    """The file's content.

    Args:
        types, elements: The atomic numbers of the atom types, and all that the potential knows.
        is_stated: Whether the user gave the types. If not, the masses must bear out their order.
    """
    mend = (
        f"The potential was exported for {listing(types, beads)}. Export it again with --elements "
        "and the elements of your atom types."
    )
    masses = [MASS.format(index) for index in range(1, len(types) + 1)]
    lines = ["# Stops unless the atom types are those of potential.in, and sets unset masses."]
    count = f"extract_setting(ntypes)!={len(types)}", f"the number of atom types differs. {mend}"
    for condition, fault in (count, *molecules.faults(beads)):
        lines += stop_if(condition, fault)
    lines += ["", _BEGIN]
    lines += [_READ_MASS.format(index=index, mass=mass) for index, mass in enumerate(masses, 1)]

    lines += ["", "# A mass that was never set reads as 0."]
    faults = list(_masses_of_others(types, elements, beads))
    if not is_stated and len(types) > 1:
        faults += _order_in_doubt(types, beads)
    for condition, fault in faults:
        lines += stop_if(condition, f"{fault}. {mend}")
    for index, (number, mass) in enumerate(zip(types, masses, strict=True), 1):
        usual, name = mass_of(number, beads), name_of(number, beads)
        note = f"atom type {index} is {name}, and keeps its mass of ${{{mass}}}"
        lines += [
            f'if "$(v_{mass}==0)" then "mass {index} {usual}" "variable {mass} equal {usual}"',
            f'if "$(!({_is_near(index, usual)}))" then &',
            f"""  "print 'WARNING: potfit: {note}.'\"""",
        ]
    # The pair styles see to their own units. Bonded terms do not.
    if beads is not None and beads.bonds:
        fault = "this potential needs units metal or units real."
        lines += ["", _READ_UNITS, *stop_if(f"v_{ELECTRONVOLT}==0", fault)]
    return "\n".join([*lines, "", _END]) + "\n"


def listing(types: Sequence[int], beads: Topology | None) -> str:
    """Such as "1 O, 2 H"."""
    return ", ".join(f"{index} {name_of(number, beads)}" for index, number in enumerate(types, 1))


def _masses_of_others(
    types: Sequence[int], elements: Sequence[int], beads: Topology | None
) -> Iterator[tuple[str, str]]:
    for (index, number), other in itertools.product(enumerate(types, 1), elements):
        if abs(mass_of(other, beads) - mass_of(number, beads)) > 2 * _SAME_MASS:
            fault = f"atom type {index} has the mass of {name_of(other, beads)}"
            yield _is_near(index, mass_of(other, beads)), fault


def _order_in_doubt(types: Sequence[int], beads: Topology | None) -> Iterator[tuple[str, str]]:
    """Conditions under which the masses do not show that the types are these, with their faults."""
    masses = [mass_of(number, beads) for number in types]
    for (one, first), (other, second) in itertools.combinations(zip(types, masses, strict=True), 2):
        if abs(first - second) <= 2 * _SAME_MASS:
            raise PotfitError(
                f"{name_of(one, beads)} and {name_of(other, beads)} have the same mass, so LAMMPS "
                "cannot check the order of the atom types. Give it with elements= (--elements), "
                f"such as {' '.join(name_of(number, beads) for number in types)}."
            )
    # One type without a mass is the one that is left.
    unset = "+".join(f"(v_{MASS.format(index)}==0)" for index in range(1, len(types) + 1))
    yield f"{unset}>1", "no masses are set before potential.in, so the order of types is unknown"
    for index, (number, own) in enumerate(zip(types, masses, strict=True), 1):
        margin, found = max(_ISOTOPE_MARGIN, _ISOTOPE_SHARE * own), f"v_{MASS.format(index)}"
        lowest = max([own - margin, *((own + mass) / 2 for mass in masses if mass < own)])
        highest = min([own + margin, *((own + mass) / 2 for mass in masses if mass > own)])
        doubts = [f"({found}>0&&{found}<{max(lowest, 0):g})", f"({found}>{highest:g})"]
        doubts += [
            f"({_is_near(index, mass)})"
            for mass in (() if beads else atomic_masses[1:])
            if lowest < mass < highest and abs(mass - own) > 2 * _SAME_MASS
        ]
        yield "||".join(doubts), f"atom type {index} has no mass of {name_of(number, beads)}"


def _is_near(index: int, mass: float) -> str:
    return f"abs(v_{MASS.format(index)}-{mass})<{_SAME_MASS}"


def stop_if(condition: str, message: str) -> list[str]:
    return [f'if "$({condition})" then &', f"""  "print 'ERROR: potfit: {message}'" "quit 1\""""]
