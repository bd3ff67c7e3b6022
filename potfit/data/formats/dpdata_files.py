"""Formats that only dpdata reads, such as those of ABACUS and PWmat."""

from pathlib import Path

from potfit.data.formats.arrays import add_arrays
from potfit.data.reading.frames import Reading


def read_with_dpdata(path: Path, reading: Reading, name: str) -> None:
    """Add the frames of a file or folder in the dpdata format `name`; dpdata gives eV and Å."""
    try:
        import dpdata
    except ImportError:
        raise reading.error("this format needs dpdata: pip install 'potfit[dpdata]'.") from None
    if name.lower().startswith("ase"):
        raise reading.error("potfit reads ASE's files itself. Leave the format out.")
    system = dpdata.LabeledSystem(str(path.resolve()), fmt=name).data
    arrays = {
        "positions": system["coords"],
        "symbols": [system["atom_names"][kind] for kind in system["atom_types"]],
    }
    if not system.get("nopbc"):
        arrays["cells"] = system["cells"]
    arrays |= {key: system[key] for key in ("energies", "forces", "virials") if key in system}
    add_arrays(arrays, reading)
