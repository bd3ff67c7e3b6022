"""Run by the Python inside LAMMPS, from the folder of an export: connects potfit_bridge.py."""

import importlib.machinery
import os
import sys


def potfit_start(pointer: object) -> None:
    """`pointer` is the LAMMPS instance."""
    if importlib.machinery.PathFinder.find_spec("lammps") is None:
        _potfit_use_own_libraries()
    try:
        import lammps  # noqa: F401
        import numpy  # noqa: F401
    except ImportError as error:
        raise ImportError(
            f"potfit: the Python inside LAMMPS ({sys.version.split()[0]}) needs the modules lammps "
            f"and numpy: {error}. Activate the environment that LAMMPS is installed in, or name "
            "their folder in PYTHONPATH."
        ) from None

    # The module outlives `clear`, and with it the process that has compiled the potential.
    for name in ("potfit_bridge", "potfit_whole"):
        if name not in sys.modules and os.access(f"{name}.py", os.R_OK):
            module = type(sys)(name)
            with open(f"{name}.py", "rb") as file:  # noqa: PTH123
                exec(compile(file.read(), file.name, "exec"), vars(module))
            sys.modules[name] = module
    sys.modules["potfit_bridge"].connect(pointer)


def _potfit_use_own_libraries() -> None:
    """An embedded Python takes the libraries of the first python3 on PATH, even another's.

    Its own lie beside libpython. Until they are found, importing even pathlib may fail.
    """
    try:
        with open("/proc/self/maps") as maps:  # noqa: PTH123
            loaded = [line[line.index("/") :] for line in maps if "/libpython3" in line]
    except OSError:
        return
    if loaded:
        home = "{}/python{}.{}".format(loaded[0].rpartition("/")[0], *sys.version_info)
        if os.access(f"{home}/os.py", os.R_OK):
            sys.path[:0] = [home, f"{home}/lib-dynload", f"{home}/site-packages"]
