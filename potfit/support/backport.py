"""Putting the standard `dataclasses` back in front of its obsolete backport.

jax-sgmc installs the backport. It comes first where packages are found through PYTHONPATH, and
fails on the first class that it is given.
"""

import dataclasses
import importlib.machinery
import importlib.util
import sys
import sysconfig


def restore_dataclasses() -> None:
    """Called before any library is imported. It does nothing where the standard module is found."""
    if hasattr(dataclasses, "KW_ONLY"):
        return
    spec = importlib.machinery.PathFinder.find_spec("dataclasses", [sysconfig.get_path("stdlib")])
    if spec is not None and spec.loader is not None:
        sys.modules["dataclasses"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["dataclasses"])
