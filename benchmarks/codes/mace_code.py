"""mace-torch: `32x0e+32x1o` in float32, with its weight average, AMSGrad and stage two."""

import copy
import importlib
import sys
from pathlib import Path
from typing import Any

import torch
from mace.calculators import MACECalculator
from mace.cli import run_train

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(data: Path, epochs: int, recorder: Any) -> None:
    loop = importlib.import_module("mace.tools.train")
    train_one_epoch = loop.train_one_epoch

    def recorded_epoch(*, model: Any, ema: Any, **others: Any) -> None:
        def averaged_model() -> Any:
            with ema.average_parameters():
                return copy.deepcopy(model)

        train_one_epoch(model=model, ema=ema, **others)
        recorder.end_epoch(averaged_model)

    loop.train_one_epoch = recorded_epoch
    settings = {
        "name": "benchmark",
        "train_file": data / "train.xyz",
        "valid_file": data / "valid.xyz",
        "energy_key": "energy",
        "forces_key": "forces",
        "E0s": "average",
        "model": "MACE",
        "hidden_irreps": "32x0e+32x1o",
        "r_max": 5.0,
        "batch_size": 5,
        "default_dtype": "float32",
        "ema_decay": 0.99,
        "max_num_epochs": epochs,
        "start_swa": 3 * epochs // 4,
        "device": DEVICE,
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    sys.argv = ["mace_run_train", *flags, "--ema", "--amsgrad", "--swa"]
    run_train.main()


def calculator(snapshot: Any, atoms: Any) -> Any:
    return MACECalculator(models=[snapshot], device=DEVICE, default_dtype="float32")
