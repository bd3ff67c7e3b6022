"""What `grow` returns, and the table of its rounds."""

import collections
import dataclasses
from typing import Literal

from potfit.active.store import ID, KIND, Store
from potfit.data import Dataset
from potfit.potential import Potential
from potfit.support.tables import Column, ShownAsTable, Table
from potfit.support.wording import in_thousandths

Ending = Literal["budget", "certain", "waiting"]
_COLUMNS = {
    "round": Column("round"),
    "labels": Column("labels"),
    "failed": Column("failed"),
    "picoseconds": Column("MD, ps", "{:.1f}".format),
    "runs": Column("runs"),
    "stopped": Column("stopped"),
    "energy_rmse": Column("energy, meV/atom", in_thousandths),
    "forces_rmse": Column("forces, meV/Å", in_thousandths),
    "expected": Column("expected, meV/Å", in_thousandths),
    "kinds": Column("kinds", str, True),
}
_NOTE = (
    "The errors are RMSEs on each round's frames, from before they were trained on. These frames "
    "were chosen for being the hardest, so usual frames have smaller errors. The expected error "
    "is the one that the potential's uncertainty predicted."
)


@dataclasses.dataclass(frozen=True, repr=False)
class GrowResult(ShownAsTable):
    """It prints as the table of its rounds.

    Attributes:
        potential: The latest, or None while the first labels are awaited.
        labelled: The frames that were labelled.
        rounds: A row for each, with errors in eV and Å.
        ending: "budget" if that is spent, "certain" if exploration found nothing uncertain, and
            "waiting" if the user is to label files.
    """

    potential: Potential | None
    labelled: Dataset | None
    rounds: Table
    ending: Ending

    def _table(self) -> Table:
        return self.rounds


def table_of(store: Store) -> Table:
    rows = []
    for number, asked in enumerate(store.rounds, 1):
        kinds = collections.Counter(a.info[KIND] for a in asked if a.info[ID] in store.labels)
        counts = {
            "round": number,
            "labels": kinds.total(),
            "failed": sum(own.info[ID] in store.failures for own in asked) or None,
            "kinds": ", ".join(f"{count} {kind}" for kind, count in kinds.most_common()),
        }
        rows.append({name: (store.facts(number) | counts).get(name) for name in _COLUMNS})
    return Table(rows, _COLUMNS, [_NOTE] * (len(rows) > 1))
