"""mlip: its MACE with 32 channels, and its default optimizer and loss with a falling rate."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
from mlip.data import ExtxyzReader, GraphDatasetBuilder
from mlip.models import ForceField, Mace
from mlip.models.loss import MSELoss
from mlip.simulation.ase.mlip_ase_calculator import MLIPForceFieldASECalculator
from mlip.training import TrainingLoop, get_default_mlip_optimizer
from mlip.training.optimizer_config import OptimizerConfig


def train(data: Path, epochs: int, recorder: Any) -> None:
    class RecordedLoop(TrainingLoop):
        def _run_evaluation(self) -> None:
            super()._run_evaluation()
            if self.epoch_number:
                recorder.end_epoch(lambda: self.best_model)

    readers = {part: ExtxyzReader(str(data / f"{part}.xyz")) for part in ("train", "valid")}
    settings = GraphDatasetBuilder.Config(
        graph_cutoff_angstrom=5.0, batch_size=5, use_formation_energies=True
    )
    builder = GraphDatasetBuilder(readers, settings)
    sets = builder.get_datasets()
    network = Mace(Mace.Config(num_channels=32), builder.dataset_info)
    steps = epochs * len(sets["train"])
    schedule = OptimizerConfig(warmup_steps=0, transition_steps=steps, final_learning_rate=1e-4)
    RecordedLoop(
        sets["train"],
        sets["valid"],
        ForceField.from_mlip_network(network),
        MSELoss(),
        get_default_mlip_optimizer(schedule),
        TrainingLoop.Config(num_epochs=epochs),
    ).run()


def calculator(snapshot: Any, atoms: Any) -> Any:
    field = dataclasses.replace(snapshot, params=jax.device_put(snapshot.params))
    return MLIPForceFieldASECalculator(atoms.copy(), 1.25, field, allow_nodes_to_change=True)
