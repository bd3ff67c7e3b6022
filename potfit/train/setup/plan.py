"""`Plan`: the data, the model and every setting of a fit, resolved."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from potfit.data import Dataset
from potfit.data.references import References
from potfit.data.states import State
from potfit.graph.batch import Loader
from potfit.graph.packing import Group, Pack, plan_batches
from potfit.graph.table import Shape
from potfit.models import Model
from potfit.models.description import describe
from potfit.train.linear.rows import Anchors
from potfit.train.settings.groups import Settings
from potfit.train.settings.hooks import Hooks
from potfit.train.settings.schema import Term
from potfit.train.settings.terms import has_weighted_label, weigh_groups
from potfit.train.setup.layout import Layout
from potfit.train.setup.stream_summary import StreamSummary


@dataclasses.dataclass(frozen=True)
class PackedSet:
    """A data set, ready to be cut into batches of `packs` packs."""

    loader: Loader
    groups: list[Group]
    packs: int

    def plan(self, seed: Sequence[int] | None = None) -> list[tuple[Shape, list[Pack]]]:
        """The batches of one pass, shuffled if there is a seed."""
        return plan_batches(self.loader.edges, self.groups, self.packs, seed)


@dataclasses.dataclass(frozen=True)
class Plan:
    """What is to be fitted.

    Attributes:
        settings: With every choice made, except for steps that are planned as the fit runs.
        model: That of one member.
        start_params: The parameters to start from, if they are not drawn at random.
        references: The starting reference energies, for the model's elements.
        shift_unit: eV. A shift of a reference energy by this much is a parameter of 1, so that it
            learns at the pace of the others.
        terms: The terms of the loss that have a weight and labels.

        sets: "train", and "valid" and "test" where there are any.
        given: Their frames. With priors, the labels in `sets` are what those leave of these,
            and made-up frames follow the training frames there.
        stream: The training frames on disk, of which `sets` then has only a sample.
        unlabelled: The number of frames left out because they have no label that counts.
        seconds: The budget, or else a rough length of the fit that depends on no clock.
        split_version: Of the rule by which validation frames were held out.
        anchors: Made-up frames for least squares.
        states: eV for each charge and spin, which the labels in `sets` are counted from.
    """

    settings: Settings
    hooks: Hooks
    layout: Layout
    model: Model
    start_params: Any
    references: References
    shift_unit: float
    terms: dict[str, Term]

    sets: dict[str, PackedSet]
    given: dict[str, Dataset]
    stream: StreamSummary | None
    unlabelled: int
    seconds: float
    split_version: int
    anchors: Anchors | None
    states: dict[State, float] = dataclasses.field(default_factory=dict)

    @property
    def train(self) -> Loader:
        return self.sets["train"].loader

    @property
    def train_frames(self) -> int:
        return len(self.given["train"]) if self.stream is None else int(self.stream.trained.sum())

    def epoch_plan(self, epoch: int) -> list[tuple[Shape, list[Pack]]]:
        """The training batches of an epoch, counted from 0."""
        return self.sets["train"].plan((self.settings.seed, epoch))

    def streamed(self, frames: np.ndarray) -> Loader | None:
        """Those of some frames on disk that are trained on, in a loader like the sample's."""
        assert self.stream is not None
        data = weigh_groups(
            self.stream.view.read(frames[self.stream.trained[frames]]), self.settings
        )
        data, own = data[has_weighted_label(data, self.terms, self.hooks.labels)], self.train
        references, dtype = list(self.references.energies.values()), own.edges.vectors.dtype
        if not len(data):
            return None
        return Loader(
            data, own.elements, own.edges.cutoff, references, dtype, own.labels, own.inputs
        )

    def choices(self) -> dict[str, Any]:
        """Plain values for a checkpoint, so that a resume does not have to choose alike."""
        references = self.references
        return {
            "settings": self.settings.model_dump(mode="json"),
            "model": describe(self.model),
            "references": [[z, e, references.origins[z]] for z, e in references.energies.items()],
            "shift_unit": self.shift_unit,
            "split_version": self.split_version,
        }
