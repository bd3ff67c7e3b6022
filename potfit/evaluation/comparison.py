"""`compare`: several potentials or calculators on the same frames."""

import collections
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from potfit.data import read
from potfit.data.labels import LABELS, quantities_of
from potfit.evaluation.errors import error_columns, require_labels
from potfit.evaluation.predictors import predictor_for
from potfit.evaluation.results import Evaluation, evaluation_of
from potfit.exceptions import PotfitError
from potfit.potential import Potential
from potfit.support.tables import Column, ShownAsTable, Table

if TYPE_CHECKING:
    import pandas


class Comparison(ShownAsTable, dict[str, Evaluation]):
    """The `Evaluation` of each potential, by its name. It prints and displays as one table."""

    def by(self, key: str, target: str | None = None) -> Table:
        """As `Evaluation.by`, with the potentials under each other in each group."""
        having = {name: one for name, one in self.items() if target is None or target in one}
        groups: dict[tuple[str, Any], list[dict[str, Any]]] = {}
        for name, evaluation in (having or self).items():
            for row in evaluation.by(key, target):
                own = groups.setdefault((row["target"], row.get("group")), [])
                own.append({"potential": name} | row)
        targets = [*quantities_of(LABELS), *(target for target, _ in groups)]
        order = sorted(groups, key=lambda group: targets.index(group[0]))
        columns = error_columns(key)
        first = {name: columns[name] for name in ("target", "group")}
        first["potential"] = Column("potential", str, True)
        return Table((row for group in order for row in groups[group]), first | columns)

    def to_pandas(self) -> "pandas.DataFrame":
        """One row for each target and potential, in eV and Å."""
        return self.by("target").to_pandas()

    def _table(self) -> Table:
        table = self.by("target")
        table.notes = [f"{name}: {note}" for name, one in self.items() for note in one.notes]
        return table


def compare(
    potentials: Mapping[str, Any] | Iterable[Any], data: Any, *, align_energies: bool = False
) -> Comparison:
    """Evaluate several potentials, paths or ASE calculators on one set.

    >>> from ase.calculators.morse import MorsePotential
    >>> both = potfit.compare({"ours": "run", "Morse": MorsePotential()}, "test.xyz")
    >>> both["ours"]["forces"].mae < both["Morse"]["forces"].mae
    True

    Args:
        potentials: A list, or a mapping from the names that the tables should show.
        data: A data set, or anything that `potfit.read` takes.
        align_energies: As for `evaluate`, and for each potential on its own.
    """
    if isinstance(potentials, str) or not isinstance(potentials, Iterable):
        raise PotfitError("compare takes a list or a dictionary of potentials, and then the data.")
    named = dict(potentials) if isinstance(potentials, Mapping) else _named(list(potentials))
    if not named:
        raise PotfitError("There is nothing to compare: the list of potentials is empty.")
    predictors = {str(name): predictor_for(source) for name, source in named.items()}
    data = read(data)
    require_labels(data, "compare with")
    evaluations = {}
    for name, predict in predictors.items():
        try:
            evaluations[name] = evaluation_of(predict(data), predict.potential, align_energies)
        except PotfitError as error:
            raise PotfitError(f"{name}: {error}") from error
    return Comparison(evaluations)


def _named(sources: list[Any]) -> dict[str, Any]:
    """By path or by kind. Names that occur twice get their position in the list."""
    names = [
        os.fspath(source)
        if isinstance(source, str | os.PathLike)
        else ("potential" if isinstance(source, Potential) else type(source).__name__)
        for source in sources
    ]
    counts = collections.Counter(names)
    return {
        f"{name} {index}" if counts[name] > 1 else name: source
        for index, (name, source) in enumerate(zip(names, sources, strict=True))
    }
