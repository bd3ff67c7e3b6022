"""The settings of a fit, in groups. A function that needs only one group takes only that.

The descriptions are the comments of the template.
"""

import json
import os
import re
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field

from potfit.data.electric import ELECTRIC
from potfit.data.labels import field_names
from potfit.data.options import ReadOptions
from potfit.models.long_range.dispersion import Dispersion
from potfit.support import limits
from potfit.support.validation import (
    Count,
    Positive,
    Section,
    Share,
    Weight,
    parsed_by,
    require_known,
)
from potfit.support.wording import as_listed, parse_duration, parse_size
from potfit.train.settings.schema import NameOrCurve, Plateau, Term, checked_name

# The optimizer of linear models.
LEAST_SQUARES = "least_squares"
# The column that picks its regularisation by default.
POOLED_LOSS = "valid_pooled_loss"
# Each of these says how long to train. One given later replaces all that were given before.
LENGTH_SETTINGS = ("epochs", "time", "steps", "pace")
# The name under which the reference energies are frozen.
REFERENCES = "reference_energies"
# Marks a setting whose value is a Python object.
CUSTOM = "custom "


def _setting(default: Any, description: str, example: str | None = None) -> Any:
    return Field(default, description=description, examples=[example] if example else None)


def spell_out_terms(loss: Any) -> Any:
    """A term that is a bare weight becomes a mapping."""
    if not isinstance(loss, dict):
        return loss
    return {
        name: term if isinstance(term, dict | Term) and "points" not in term else {"weight": term}
        for name, term in loss.items()
    }


def _model_name(name: str) -> str:
    return name if name.startswith(CUSTOM) else checked_name(name)


def _electric_labels(names: list[str]) -> list[str]:
    known = {own: label.name for label in ELECTRIC.values() for own in field_names([label])}
    names = [as_listed(name, known) for name in " ".join(names).replace(",", " ").split()]
    require_known([known.get(name, name) for name in names], ELECTRIC, "label", error=ValueError)
    return [name for name in ELECTRIC if name in map(known.get, names)]


def _column(name: str) -> str:
    return as_listed(name, ("loss", "valid_loss", POOLED_LOSS))


def _size(value: Any) -> Any:
    if isinstance(value, int | float) and value < 1000:
        raise ValueError("a bare number counts bytes; write a size such as 500MB or 2GB")
    return parse_size(value) if isinstance(value, str) else value


def _exponent(value: Any) -> Any:
    """YAML takes 1e-8 for text."""
    return float(value) if re.fullmatch(r"[\d.]+e[-+]?\d+", str(value), re.I) else value


def _ordered(pair: Any) -> Any:
    if None not in pair and pair[0] > pair[1]:
        raise ValueError("give the lowest value first, and null for no bound")
    return pair


def _converting(kind: type, convert: Callable[[Any], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(value) if isinstance(value, kind) else value)


Names = Annotated[list[str], _converting(str, lambda name: [name])]
Duration = Annotated[Positive, _converting(str, parse_duration)]
_Path = Annotated[str, _converting(os.PathLike, os.fspath)]


class ModelSettings(Section):
    """The model."""

    model: Annotated[str, AfterValidator(_model_name)] | None = _setting(
        None, "equivariant, local, ace, eam, pair, or a sum such as eam+local", "equivariant"
    )
    preset: Literal["accurate"] | None = _setting(
        None,
        "accurate: a network of 64 channels, for 30 minutes unless a length is given",
        "accurate",
    )
    cutoff: Positive | None = _setting(None, "radius of one layer in Å", "5.0")
    layers: Annotated[int, Field(gt=0, le=limits.MOST_LAYERS)] | None = _setting(
        None, "layers of the network", "2"
    )
    channels: Annotated[int, Field(gt=0, le=limits.MOST_CHANNELS)] | None = _setting(
        None, "width of the network", "32"
    )
    max_degree: Annotated[int, Field(ge=1, le=6)] | None = _setting(
        None, "highest angular degree l", "3"
    )
    basis_size: Annotated[int, Field(gt=0, le=limits.MOST_BASIS_FUNCTIONS)] | None = _setting(
        None, "many-body functions of ace, for each element", "800"
    )
    body_order: Annotated[int, Field(ge=3, le=5)] | None = _setting(
        None, "most atoms in a term of ace", "5"
    )
    pair_form: Literal["spline", "lennard_jones", "morse"] | None = _setting(
        None, "form of the pair model: spline, lennard_jones or morse", "spline"
    )
    knots: Annotated[int, Field(ge=8, le=200)] | None = _setting(
        None, "knots of each spline of pair and eam", "24"
    )
    long_range: bool = _setting(False, "add the Coulomb energy of charges that the network learns")
    also_fit: Annotated[Names, AfterValidator(_electric_labels)] = _setting(
        [], "further labels: dipole, charges, polarization, born_effective_charges", "[dipole]"
    )
    dispersion: Annotated[str, parsed_by(Dispersion)] | None = _setting(
        None, "add D3(BJ) for this functional to a potential whose labels lack it", "pbe"
    )
    dtype: Literal["float32", "float64"] | None = _setting(None, "float32 or float64", "float32")
    ensemble: Annotated[int, Field(gt=0, le=limits.MOST_MEMBERS)] | None = _setting(
        None, "number of models that are fitted and averaged, each with its own seed", "4"
    )
    start_from: _Path | None = _setting(None, "a potential to fine-tune", "old/potential.h5")
    priors: _Path | None = _setting(
        None, "a potential of beads that stays fixed, and is added to the model", "priors.h5"
    )
    reference_energies: dict[str | int, float] | None = _setting(
        None,
        "energy of a lone atom in eV, by element; by default it comes from the data",
        "{H: -13.6}",
    )


class DataSettings(Section):
    """The data."""

    read: Annotated[dict[str, Any], parsed_by(ReadOptions().updated), parsed_by(json.dumps)] = (
        _setting({}, "reading options for all files", "{energy_unit: eV}")
    )
    ignore_faults: bool = _setting(False, "go on although the labels are certainly wrong")
    group_field: str = _setting("config_type", "the field that names a frame's group")
    group_weights: dict[Annotated[str, BeforeValidator(str)], Weight] = _setting(
        {}, "factors for the frames of some groups", "{surface: 2.0}"
    )
    most_repeats: Annotated[int, Field(gt=0, le=1000)] | None = _setting(
        None, "how often an epoch may repeat a frame with rare surroundings; 1 repeats none", "16"
    )
    vacancy_frames: Annotated[int, Field(ge=0, le=100)] | None = _setting(
        None, "made-up frames with a vacancy, for each element that lacks them; 0 is off", "8"
    )
    stream: bool | None = _setting(None, "stream HDF5 stores; by default the large ones", "true")
    stream_atoms: Count = _setting(100_000, "atoms of a stream that are shuffled together")


class LengthSettings(Section):
    """The length, and the seed."""

    epochs: Annotated[int, Field(gt=0, le=limits.MOST_EPOCHS)] | None = _setting(
        None, "passes over the training frames", "100"
    )
    time: Duration | None = _setting(None, "budget for the whole fit, in place of epochs", "5m")
    steps: Count | None = _setting(
        None, "optimizer steps, in place of epochs; overrides time", "10000"
    )
    # A timed fit begins with a plan of more steps than any limit.
    pace: list[tuple[int, Weight, pydantic.PositiveInt]] | None = _setting(
        None, "written by a timed or extended fit, so that it can be repeated"
    )
    seed: Annotated[int, Field(ge=0, lt=2**30)] = _setting(
        0, "seed of the weights, the split and the order"
    )


class OptimizerSettings(Section):
    """The loss and the optimizer."""

    loss: Annotated[dict[str, Term], BeforeValidator(spell_out_terms)] = _setting(
        {},
        "terms by name: a weight, or target, kind (mse, mae, huber, length), weight and delta",
        "{energy: 3, forces: {kind: length, weight: 1}, stress: 5}",
    )
    optimizer: Annotated[str, pydantic.StringConstraints(strip_whitespace=True, to_lower=True)] = (
        _setting(
            "soap", "soap (a relative of Adam, not the descriptor), any of optax, or least_squares"
        )
    )
    regularisation: Positive | None = _setting(
        None,
        "strength of the penalty in least squares; by default the one that validates best",
        "1.0e-10",
    )
    optimizer_options: dict[str, Annotated[pydantic.JsonValue, AfterValidator(_exponent)]] = (
        _setting({}, "further arguments of the optimizer", "{b1: 0.9}")
    )
    learning_rate: Positive | None = _setting(None, "the highest learning rate", "0.03")
    schedule: NameOrCurve | None = _setting(
        None,
        "how the learning rate changes: linear, cosine, constant, or points by fraction, step or "
        "epoch",
        "{by: epoch, points: [[0, 1], [50, 0.1]]}",
    )
    warmup_steps: Annotated[int, Field(ge=0, le=limits.LARGEST_COUNT)] | None = _setting(
        None, "first steps, in which the learning rate rises from zero", "50"
    )
    plateau: Plateau | None = _setting(
        None,
        "lower the learning rate when the validation score stalls",
        "{factor: 0.5, patience: 5}",
    )
    weight_decay: Weight = _setting(
        0.0, "decay per unit of learning rate; a network may choose one"
    )
    clip_norm: Positive | None = _setting(None, "largest norm of the gradient", "10.0")
    clip_value: Positive | None = _setting(None, "largest entry of the gradient", "1.0")
    average_decay: Share = _setting(0.997, "decay per step of the average of the weights; 0 is off")
    frozen: Names = _setting([], "parameters that stay as they are", "[radial, layer_0]")
    bounds: dict[str, Annotated[tuple[float | None, float | None], AfterValidator(_ordered)]] = (
        _setting({}, "lowest and highest value of some parameters", "{readout: [-5, 5]}")
    )
    max_skipped_steps: Count = _setting(
        5, "the run stops after this many steps in a row that are not finite"
    )


class ValidationSettings(Section):
    """Validation."""

    validation_fraction: Share | None = _setting(
        None, "share of the frames held out if no validation set is given; 0 for none", "0.05"
    )
    validation_interval: Positive | None = _setting(None, "epochs between validations", "0.5")
    validation_steps: Count | None = _setting(None, "steps between validations, instead", "500")
    select_by: Annotated[str, AfterValidator(_column)] = _setting(
        "valid_loss", "the column of history.csv that picks the weights"
    )
    select_direction: Literal["min", "max"] = _setting(
        "min", "whether the min or the max of that column is best"
    )
    patience: Count | None = _setting(
        None, "the run stops after this many validations without a gain", "20"
    )
    min_gain: Weight = _setting(0.0, "the least change of the score that counts as a gain")


class BatchSettings(Section):
    """Batches and devices."""

    batch_atoms: Annotated[int, Field(gt=0, le=limits.MOST_ATOMS)] | None = _setting(
        None, "atoms in a training step; a larger frame is still taken whole", "60"
    )
    packs: Annotated[int, Field(gt=0, le=limits.MOST_PACKS)] | None = _setting(
        None, "parts of a batch; by default one for each device", "2"
    )
    max_shapes: Annotated[int, Field(gt=0, le=limits.MOST_SHAPES)] | None = _setting(
        None, "batch shapes, each compiled once", "3"
    )
    micro_batches: Annotated[int, Field(gt=0, le=limits.MOST_PACKS)] = _setting(
        1, "pieces that a step's gradient is added up from"
    )
    memory_limit: Annotated[pydantic.PositiveInt, BeforeValidator(_size)] | None = _setting(
        None, "most memory for a training step, on each GPU or on the whole CPU", "2GB"
    )
    devices: Count | None = _setting(None, "devices of each process; all by default", "1")


class OutputSettings(Section):
    """The output."""

    checkpoint_interval: Duration = _setting(60.0, "time between checkpoints", "60s")
    checkpoints_kept: Count = _setting(2, "latest checkpoints that are kept")
    report: bool = _setting(True, "write report.html")
    tensorboard: bool = _setting(False, "also write the history for TensorBoard")


GROUPS = (
    ModelSettings,
    DataSettings,
    LengthSettings,
    OptimizerSettings,
    ValidationSettings,
    BatchSettings,
    OutputSettings,
)


# pydantic lists the fields of the last base first.
class Settings(
    OutputSettings,
    BatchSettings,
    ValidationSettings,
    OptimizerSettings,
    LengthSettings,
    DataSettings,
    ModelSettings,
):
    """All groups under their flat names. None means that it is chosen from the data, or is off."""

    other_names: ClassVar[dict[str, str]] = {
        "batch_size": "batch_atoms",
        "r_max": "cutoff",
        "rcut": "cutoff",
        "lr": "learning_rate",
        "max_num_epochs": "epochs",
        "l_max": "max_degree",
        "max_ell": "max_degree",
        "num_interactions": "layers",
        "e0s": "reference_energies",
        "ema_decay": "average_decay",
    }
