"""apax: GMNN with the settings of `apax template train`, whose rate falls to the last epoch."""

import importlib
from pathlib import Path
from typing import Any

import jax
from apax.md import ASECalculator


def train(data: Path, epochs: int, recorder: Any) -> None:
    entry, trainer = map(importlib.import_module, ("apax.train.run", "apax.train.trainer"))
    make_step_fns, initialize_callbacks = trainer.make_step_fns, entry.initialize_callbacks
    validated = {}

    # Its callbacks do not get the weights, so they are noted where they are validated.
    def noting_steps(*arguments: Any, **options: Any) -> Any:
        train_step, validate = make_step_fns(*arguments, **options)

        def noting_validate(params: Any, *others: Any) -> Any:
            validated["params"] = params
            return validate(params, *others)

        return train_step, noting_validate

    def recording_callbacks(*arguments: Any) -> Any:
        callbacks = initialize_callbacks(*arguments)
        callbacks.on_epoch_end = lambda epoch, logs: recorder.end_epoch(
            lambda: jax.device_get(validated["params"])
        )
        return callbacks

    trainer.make_step_fns, entry.initialize_callbacks = noting_steps, recording_callbacks
    counts = {
        part: (data / f"{part}.xyz").read_text().count("Properties=") for part in ("train", "valid")
    }
    settings = {
        "n_epochs": epochs,
        "data": {
            "directory": "models",
            "experiment": "apax",
            "train_data_path": str(data / "train.xyz"),
            "val_data_path": str(data / "valid.xyz"),
            "n_train": counts["train"],
            "n_valid": counts["valid"],
            "batch_size": 4,
            "valid_batch_size": counts["valid"],
        },
        "loss": [{"name": "energy"}, {"name": "forces", "weight": 4.0}],
        "progress_bar": {"disable_epoch_pbar": True},
    }
    entry.run(settings)


def calculator(snapshot: Any, atoms: Any) -> Any:
    made = ASECalculator(Path("models/apax").resolve())
    made.params = jax.device_put(snapshot)
    return made
