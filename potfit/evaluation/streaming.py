"""Going through a data set that is not held in memory."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

from potfit.data import Dataset, read
from potfit.data.dataset import runs_of_frames
from potfit.data.labels import Label, field_names
from potfit.data.sources.store_view import StoreView, find_stores
from potfit.evaluation.breakdown import Breakdown
from potfit.evaluation.grouping import BUILT_IN, field_of, fields_in
from potfit.evaluation.worst import Worst
from potfit.inference.predictions import Predictions

KEPT_WORST = 100
# With their predictions and the temporary arrays of a breakdown, these take about a gigabyte.
_MOST_ATOMS_IN_MEMORY = 2_000_000


class Digest:
    """What is remembered of predictions that are not kept. Its size does not grow with them."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.breakdowns = {key: Breakdown(key, False) for key in (*BUILT_IN, "config_type", *keys)}
        self.worst = Worst(KEPT_WORST)
        self.fields: set[str] = set()

    def add(self, predictions: Predictions) -> None:
        self.fields |= fields_in(predictions.data)
        self.worst.add(predictions)
        for breakdown in self.breakdowns.values():
            breakdown.add(predictions)

    def parts(self, source: Any, labels: Sequence[Label]) -> Iterator[Dataset]:
        """The frames in order. Stores are read a part at a time, and other files together."""
        fields = [name for key in self.breakdowns if (name := field_of(key))]
        fields += field_names(labels)
        is_list = isinstance(source, list | tuple) and len(source) > 0
        by_file = is_list and all(isinstance(item, str | os.PathLike | dict) for item in source)
        runs = itertools.groupby(source, lambda item: bool(find_stores(item))) if by_file else ()
        for item in [list(run) for _, run in runs] or [source]:
            if stores := find_stores(item):
                view = StoreView(stores, fields)
                yield from (view.read(frames) for frames in runs_of_frames(view.atom_counts))
            else:
                data = read(item)
                yield from (data[frames] for frames in runs_of_frames(data.atom_counts))


def is_too_large(source: Any) -> bool:
    """Whether these are stores that had better be streamed."""
    stores = find_stores(source)
    return bool(stores) and StoreView(stores).atom_counts.sum() > _MOST_ATOMS_IN_MEMORY
