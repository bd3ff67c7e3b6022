"""The public data sets that the benchmarks use, found through POTFIT_DATA."""

import os
from pathlib import Path

BUNDLED = Path(__file__).resolve().parent.parent / "data"

# Name -> the training files, and the files of each test set.
_PUBLIC = {
    "acac": (
        ["acac/train_300K.xyz", "acac/isolated_atoms.xyz"],
        {"300 K": ["acac/test_MD_300K.xyz"], "600 K": ["acac/test_MD_600K.xyz"]},
    ),
    "ethanol": (
        ["ethanol/train.xyz", "ethanol/isolated_atoms.xyz"],
        {"test": ["ethanol/test_MD.xyz"]},
    ),
    "Si": (["mlearn/Si_train.xyz"], {"test": ["mlearn/Si_test.xyz"]}),
    "Mo": (["mlearn/Mo_train.xyz"], {"test": ["mlearn/Mo_test.xyz"]}),
    "Cu": (["mlearn/Cu_train.xyz"], {"test": ["mlearn/Cu_test.xyz"]}),
    "NbMoTaW": (["NbMoTaW/train.xyz.gz"], {"test": ["NbMoTaW/test.xyz"]}),
    "solvent": (["solvent/solvent_xtb_train_200.xyz"], {"test": ["solvent/solvent_xtb_test.xyz"]}),
    "water": (["water/data_0", "water/data_1", "water/data_2"], {"test": ["water/data_3"]}),
}
NAMES = [*_PUBLIC, "mixed"]


def files(name: str) -> tuple[list[Path], dict[str, list[Path]]]:
    """The training files of a set, and its test sets by name. The first is the main one."""
    if name == "mixed":
        kinds = ("molecules", "crystals")
        tests = {kind: [BUNDLED / f"{kind}_test.xyz"] for kind in kinds}
        return [BUNDLED / f"{kind}_train.xyz" for kind in kinds], tests
    if "POTFIT_DATA" not in os.environ:
        raise SystemExit("Set POTFIT_DATA to the folder of public data; see docs/performance.md.")
    root = Path(os.environ["POTFIT_DATA"]).resolve()
    train, patterns = _PUBLIC[name]
    tests = {test: [root / path for path in paths] for test, paths in patterns.items()}
    return [root / path for path in train], tests
