"""potfit with its defaults."""

from pathlib import Path
from typing import Any

import potfit


def train(data: Path, seconds: int, recorder: Any) -> None:
    before = recorder.now()
    result = potfit.fit(data / "train.xyz", data / "valid.xyz", time=seconds - before, out="run")
    recorder.progress += [(before + row["seconds"], row["frames"]) for row in result.history[1:]]
    recorder.last = recorder.now(), result.potential


def calculator(snapshot: Any, atoms: Any) -> Any:
    return potfit.Calculator(snapshot)
