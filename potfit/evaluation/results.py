"""`evaluate`: where a potential is wrong on a data set."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from potfit.data import Dataset, read
from potfit.data.elements import chemical_symbols
from potfit.data.labels import ENERGY, LABELS, Quantity, quantities_of, telling
from potfit.data.references import doubt_about, fit_by_composition
from potfit.evaluation.breakdown import Breakdown
from potfit.evaluation.columns import atom_columns, frame_columns
from potfit.evaluation.errors import (
    Errors,
    Tally,
    TargetErrors,
    error_columns,
    require_labels,
    require_target,
)
from potfit.evaluation.grouping import BUILT_IN, fields_in, require_key
from potfit.evaluation.prediction_files import write_predictions
from potfit.evaluation.predictors import predictor_for
from potfit.evaluation.streaming import KEPT_WORST, Digest
from potfit.evaluation.worst import ATOMS, Worst
from potfit.exceptions import PotfitError
from potfit.inference.predictions import Predictions
from potfit.potential import Potential
from potfit.support.destinations import PathLike
from potfit.support.tables import Table, data_frame
from potfit.support.validation import Whole, validate, validated
from potfit.support.wording import as_listed

if TYPE_CHECKING:
    import pandas


class Evaluation(Errors):
    """`Errors`, with what it takes to find where they come from.

    Attributes:
        notes: What must be known to read the errors. They are shown under the table.
    """

    def __init__(
        self,
        targets: Mapping[str, TargetErrors],
        details: Predictions | Digest,
        potential: Potential | None,
        notes: Sequence[str] = (),
    ) -> None:
        super().__init__(targets)
        self._details, self._potential, self.notes = details, potential, list(notes)
        self._breakdowns: dict[str, list[dict[str, Any]]] = {}

    @property
    def quantities(self) -> dict[str, Quantity]:
        """What each of its targets is."""
        labels = LABELS if self._potential is None else self._potential.labels
        return {name: own for name, own in quantities_of(labels).items() if name in self}

    @property
    def predictions(self) -> Predictions:
        """The predicted arrays, and the data set with the labels."""
        if isinstance(self._details, Digest):
            raise PotfitError("This needs the predictions. Evaluate again, without keep=False.")
        return self._details

    def by(self, key: str, target: str | None = None) -> Table:
        """The statistics of the errors in each group.

        Args:
            key: "target", "element", "force" for its magnitude, "file", or the name of a field of
                frames or atoms, such as "config_type".
            target: The one target to list. By default groups leave out only the total energy.
        """
        details = self._details
        if isinstance(details, Predictions):
            key = require_key(key, fields_in(details.data))
            if key not in self._breakdowns:
                breakdown = Breakdown(key, exact=True)
                breakdown.add(details)
                self._breakdowns[key] = breakdown.rows()
            rows = self._breakdowns[key]
        elif (key := as_listed(key, details.breakdowns)) in details.breakdowns:
            require_key(key, details.fields)
            rows = details.breakdowns[key].rows()
        else:
            raise PotfitError(
                f"The predictions were not kept. Evaluate again with by=[{key!r}], or keep them."
            )
        if target is None:
            shown = self if key == "target" else telling(self.quantities)
            rows = [row for row in rows if row["target"] in shown]
        else:
            target = require_target(target, self)
            if not (rows := [row for row in rows if row["target"] == target]):
                raise PotfitError(
                    f"{key!r} groups atoms, so it breaks down only the labels of atoms, "
                    "such as the forces."
                )
        return Table(rows, error_columns(key))

    def worst_frames(self, count: int = 10, target: str | None = None) -> Table:
        """The frames with the largest errors of `target`; by default forces, if there are any."""
        first = next(iter(telling(self.quantities)), "forces")
        return self._worst(require_target(target or first, self), count)

    def worst_atoms(self, count: int = 10) -> Table:
        """The atoms with the longest error vectors of the force."""
        require_target("forces", self)
        return self._worst(ATOMS, count)

    def _worst(self, name: str, count: int) -> Table:
        count = validate(Whole, count, "count")
        if isinstance(self._details, Digest):
            if count > KEPT_WORST:
                raise PotfitError(
                    f"Without the predictions, only the worst {KEPT_WORST} are known."
                )
            return self._details.worst.table(name, count)
        worst = Worst(count, name)
        worst.add(self._details)
        return worst.table(name, count)

    @validated
    def to_pandas(self, per: Literal["frame", "atom"] = "frame") -> "pandas.DataFrame":
        """One row for each "frame" or "atom", with its place, errors and fields, in eV and Å."""

        columns = (frame_columns if per == "frame" else atom_columns)(self.predictions)
        return data_frame(columns).infer_objects()

    def write(self, path: PathLike) -> None:
        """Write the frames with predictions and errors as extended XYZ, or their rows as CSV."""
        write_predictions(self.predictions, path)

    def write_report(self, path: PathLike, *, seconds: float = 60.0) -> None:
        """Write the report as one HTML file. Its audit and MD take about `seconds` at most."""
        from potfit.report import write_evaluation_report

        require_labels(self.predictions.data, "report on", self.predictions.labels)
        write_evaluation_report(path, self, self._potential, seconds)


def evaluate(
    potential: Any,
    data: Any,
    *,
    keep: bool = True,
    by: str | Sequence[str] = (),
    align_energies: bool = False,
    allow_unlabelled: bool = False,
) -> Evaluation:
    """The errors for each target, over every label and without weights.

    >>> errors = potfit.evaluate("run", "test.xyz")
    >>> errors["forces"].rmse < 0.01
    True

    Args:
        potential: A potential, the path of its file, or any ASE calculator.
        data: A data set, or anything that `potfit.read` takes.
        keep: Whether to keep the predictions. Without them, stores are streamed from disk.
        by: The fields besides "config_type" to break the errors down by if they are not kept.
        align_energies: Shift the energies by the constant for each element that fits these labels
            best, for a potential with another energy zero.
        allow_unlabelled: Take a set without any label, for the predictions that are kept.
    """
    predict, keys = predictor_for(potential), [by] if isinstance(by, str) else list(by)
    labels = LABELS if predict.potential is None else predict.potential.labels
    if keep:
        data = read(data)
        if not (allow_unlabelled and len(data)):
            require_labels(data, "compare with", labels)
        for key in keys:
            require_key(key, fields_in(data))
        return evaluation_of(predict(data), predict.potential, align_energies)
    if align_energies:
        raise PotfitError("Energies can be aligned only if the predictions are kept.")
    keys = [as_listed(key, BUILT_IN) for key in keys]
    tally, digest, labelled, doubts = Tally(), Digest(keys), set[str](), list[str]()
    for part in digest.parts(data, labels):
        if len(part):
            predictions = predict(part)
            digest.add(predictions)
            labelled |= _count(tally, predictions)
            doubts = doubts or _doubts(predict.potential, part)
    if not labelled:
        require_labels(part, "compare with")
    errors = tally.errors()
    return Evaluation(errors, digest, predict.potential, _gaps(errors, labelled) + doubts)


def evaluation_of(
    predictions: Predictions, potential: Potential | None, align_energies: bool = False
) -> Evaluation:
    """The evaluation that keeps these predictions."""
    data, tally, notes = predictions.data, Tally(), []
    if align_energies and predictions.energies is not None and data.label_counts()["energy"]:
        shifts, totals = fit_by_composition(data, data.energies - predictions.energies)
        aligned = predictions.by_label | {ENERGY.name: predictions.energies + totals}
        predictions = dataclasses.replace(predictions, by_label=aligned)
        named = zip(data.elements, shifts.tolist(), strict=True)
        each = ", ".join(f"{chemical_symbols[number]} {shift:+.4f}" for number, shift in named)
        notes.append(f"The energies were shifted to fit these labels, by {each} eV per atom.")
    else:
        notes += _doubts(potential, data)
    labelled = _count(tally, predictions)
    errors = tally.errors()
    return Evaluation(errors, predictions, potential, _gaps(errors, labelled) + notes)


def _doubts(potential: Potential | None, data: Dataset) -> list[str]:
    if potential is None:
        return []
    doubt = doubt_about(potential.metadata, potential.elements, data.numbers, data.offsets)
    return [doubt] if doubt else []


def _count(tally: Tally, predictions: Predictions) -> set[str]:
    """Add the errors to the tally. Returns the targets that have labels."""
    tally.add(predictions)
    return {
        name for name, count in predictions.data.label_counts(predictions.labels).items() if count
    }


def _gaps(errors: Errors, labelled: set[str]) -> list[str]:
    lacking = " or ".join(sorted(labelled - set(errors)))
    if not labelled:
        return ["The frames have no labels, so there are predictions but no errors."]
    if not errors:
        raise PotfitError(f"The calculator gives no {lacking}, and the frames have no other label.")
    return [f"The calculator gives no {lacking}."] if lacking else []
