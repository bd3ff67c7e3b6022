"""Compiling C++ with the machine's compiler, once for each text, set of flags and processor."""

import atexit
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from potfit.exceptions import PotfitError
from potfit.support.compile_cache import cache_folder

FLAGS = (
    "-std=c++17", "-O2", "-ffp-contract=fast", "-fno-math-errno", "-fPIC", "-shared", "-pthread",
    "-fvisibility=hidden",
)  # fmt: skip
REALS = {"float32": "-DPOTFIT_REAL=float", "float64": "-DPOTFIT_REAL=double"}
IS_X86 = platform.machine() in ("x86_64", "AMD64")


class BuildError(PotfitError):
    """There is no C++ compiler, or it failed."""


def sources_in(package: str) -> dict[str, bytes]:
    """The files in the folder `source` of a package, by name."""
    files = (resources.files(package) / "source").iterdir()
    return {file.name: file.read_bytes() for file in sorted(files, key=str)}


def engine_library(dtype: str) -> Path:
    """The engine for this processor. On ARM, the vector instructions need no flag."""
    flags = [REALS[dtype], *["-march=native"] * IS_X86]
    return library(sources_in(__package__), "engine.cpp", flags)


def library(sources: Mapping[str, bytes], main: str, flags: Sequence[str]) -> Path:
    """A shared library of the file `main`, from the cache if it is there."""
    arguments = [main, *FLAGS, *flags, *shlex.split(os.environ.get("POTFIT_CXXFLAGS", ""))]
    # Machines that share a home may have different C libraries.
    key = hashlib.sha256(repr((sources, arguments, platform.libc_ver())).encode()).hexdigest()[:24]
    folder = cache_folder() or _scratch_folder()
    # The name holds a digest of the content, since loading a damaged library would crash.
    for path in folder.glob(f"{key}-*.so"):
        if path.name == _name(key, path):
            return path
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        for name, content in sources.items():
            Path(scratch, name).write_bytes(content)
        _compile([*arguments, "-o", "library.so"], scratch)
        built = Path(scratch, "library.so")
        return built.replace(folder / _name(key, built))


def _name(key: str, path: Path) -> str:
    return f"{key}-{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}.so"


def _compile(arguments: Sequence[str], folder: str) -> None:
    found = next(filter(shutil.which, ("c++", "g++", "clang++")), "c++")
    compiler = shlex.split(os.environ.get("CXX", "")) or [found]
    advice = "Install GCC 9 or Clang 10 or a newer one, or name it in the variable CXX."
    if not (program := shutil.which(compiler[0])):
        raise BuildError(f"There is no C++ compiler named {compiler[0]}. {advice}")
    command = [str(Path(program).absolute()), *compiler[1:], *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
    if done.returncode:
        raise BuildError(f"{program} failed. {advice} Its output begins:\n{done.stderr[:2000]}")


@functools.cache
def _scratch_folder() -> Path:
    """For a process without a home that it can write to."""
    folder = Path(tempfile.mkdtemp(prefix="potfit-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
