"""Public data sets that load by name, pinned by commit and checksum.

`acac` is by Batatia et al., arXiv:2205.06643. `ethanol` comes from rMD17, by Christensen and von
Lilienfeld, Mach. Learn.: Sci. Technol. 1, 045018. Both are fetched from the repository
davkovacs/BOTNet-datasets, which has the MIT licence.
"""

import hashlib
import os
from pathlib import Path

from potfit.exceptions import PotfitError
from potfit.support.wording import as_listed, suggest

_COMMIT = "29e6d467317e4b5967b7ea5cbee54de953fa0d45"
_ADDRESS = f"https://raw.githubusercontent.com/davkovacs/BOTNet-datasets/{_COMMIT}"
_DEFAULT_PARTS = {"acac": "train_300K", "ethanol": "train"}
_CHECKSUMS = {
    "acac": {
        "isolated_atoms": "b74f321b453374621b447d65c60979f70df1b7182c8ee0215388b2c574f33823",
        "test_H_transfer": "ea4d76c79cf4cfccd2f93eaf755172b0b648886c4907eb0f82dff07a77530743",
        "test_MD_300K": "2291f3186a3cc6a5e05e92952c84a9237ca53f862d78fd3316a769360719ec43",
        "test_MD_600K": "d5a5bba154ec43f915eb7529f86ec3af60e6f911743859daba030181a0378ff7",
        "test_dihedral": "0c2246a593579de5a4450698d5f4ba5802b095824b7f211aa5889339967c6809",
        "train_300K": "8f5706d6902360555a5be59395612d2afc3489a75688388a58e7275fdad68af3",
        "train_600K": "180c2538508f7810a623c279426f44953ee7cfb2af77e48ea3986ff97645a71c",
    },
    "ethanol": {
        "isolated_atoms": "a2a662390f31ad623ce493038e680bc34214f88d4432566bf8fbd0761be57583",
        "test_H_removal": "8d9f13272eb1c7570edaf6afc31e6f8670df38c41b82611504878576708b1a1c",
        "test_MD": "b8726933d5b9083989d8e3cc7013c18e0950cf0cbc6f6cd570fdb9759001031c",
        "test_dimers": "6beaf368c2caed6493a39c643438317246926675f14b188b7a2dcbd7868f7342",
        "test_eth_meth": "e9109584eb66d2ffe7509dd792c436e4b54bed2583a4de555bda9b2cd4799adf",
        "train": "a26a16d8910581fa321fedc3bd3dfe31f2460e8cbfdc7a8f65243f4fd7250dd0",
        "train_eth_meth": "2aea243261f05b7d556cca37d73de335a98573d198441f32dc6f835cd948e3a0",
    },
}


def is_name(text: str) -> bool:
    """Whether text has the form "acac" or "acac:PART"."""
    return text.partition(":")[0].lower() in _CHECKSUMS


def fetch(text: str) -> list[Path]:
    """The checked files of a named part and of its set's isolated atoms."""
    name, _, part = text.partition(":")
    name = name.lower()
    part = as_listed(part, _CHECKSUMS[name]) or _DEFAULT_PARTS[name]
    if part not in _CHECKSUMS[name]:
        raise PotfitError(f"{name} has no part {part!r}. {suggest(part, _CHECKSUMS[name])}")
    return [_fetch_file(name, wanted) for wanted in dict.fromkeys([part, "isolated_atoms"])]


def _fetch_file(name: str, part: str) -> Path:
    checksum = _CHECKSUMS[name][part]
    folder = os.environ.get("POTFIT_DATA")
    if folder and (path := Path(folder) / name / f"{part}.xyz").is_file():
        if hashlib.sha256(path.read_bytes()).hexdigest() != checksum:
            raise PotfitError(
                f"{path}: the file differs from the published one. Copy it again, or read it by "
                "its path."
            )
        return path
    elsewhere = f"put it at {name}/{part}.xyz in the folder that POTFIT_DATA names"
    try:
        import pooch
    except ImportError:
        raise PotfitError(
            f"Downloading {name} needs pooch: pip install 'potfit[download]', or {elsewhere}."
        ) from None
    address = f"{_ADDRESS}/dataset_{name}/{part}.xyz"
    try:
        cache = pooch.os_cache("potfit") / name
        return Path(pooch.retrieve(address, f"sha256:{checksum}", f"{part}.xyz", cache))
    except (OSError, ValueError) as error:
        raise PotfitError(
            f"{address}: cannot be downloaded ({error}). Fetch it another way and {elsewhere}."
        ) from error
