"""What a fit says: its choices, its rows and its errors."""

import textwrap
from collections.abc import Sequence

import jax

from potfit.data.labels import Label, quantities_of
from potfit.graph.shapes import padding_share
from potfit.graph.table import Shape
from potfit.models.beads.topology import name_of
from potfit.runs.folder import RunFolder
from potfit.runs.progress import Progress
from potfit.support.wording import counted, duration, in_thousandths, thousandth_of
from potfit.train.result import FitResult
from potfit.train.schedule import ENDLESS
from potfit.train.settings.groups import LEAST_SQUARES, Settings
from potfit.train.settings.schema import Curve, Term, parts_of_name
from potfit.train.setup.plan import Plan
from potfit.train.state import TrainState

_ORIGINS = {
    "none": "no energy label, so energies are arbitrary",
    "estimate": "lone atoms, estimated",
}


class FitProgress(Progress):
    _rows_seen = 0

    def introduce(self, plan: Plan) -> None:
        """Print the choices that were made."""
        settings, references = plan.settings, plan.references
        sets = {"train": "training", "valid": "validation", "test": "test"}
        counts = {name: len(packed.loader.data) for name, packed in plan.sets.items()}
        counts["train"] = plan.train_frames
        frames = [f"{count:,} {sets[name]}" for name, count in counts.items()]
        if plan.unlabelled:
            frames.append(f"{plan.unlabelled:,} left out for having no label with a weight")
        if "valid" not in plan.sets:
            frames.append("none for validation, so the last weights are kept")
        by_origin: dict[str, list[str]] = {}
        for number, energy in references.energies.items():
            origin = references.origins[number]
            entry = f"{name_of(number, plan.hooks.topology)} {energy:.4f}"
            by_origin.setdefault(_ORIGINS.get(origin, origin), []).append(entry)
        model = [f"cutoff {settings.cutoff:g} Å", str(settings.dtype)]
        model.insert(
            0, f"from {settings.start_from}" if settings.start_from else str(settings.model)
        )
        if settings.layers:
            model += [counted(settings.layers, "layer"), counted(settings.channels or 0, "channel")]
            model.append(f"l ≤ {settings.max_degree}")
        if settings.basis_size:
            model.append(f"up to {settings.basis_size} functions of {settings.body_order} bodies")
        if settings.pair_form or settings.knots:
            model.append(f"{settings.knots} knots" if settings.knots else str(settings.pair_form))
        if settings.priors:
            model.append("on fixed priors")
        elif any(parts_of_name(settings.model)) and not settings.start_from:
            model.append("ZBL core")
        if settings.ensemble != 1:
            model.append(f"ensemble of {settings.ensemble}")
        train, batches, layout = plan.sets["train"], plan.epoch_plan(0), plan.layout
        drawn = sum(len(pack) for _, packs in batches for pack in packs)
        devices = counted(len(layout.devices), f"{jax.default_backend().upper()} device")
        devices += f" of {layout.processes.size} processes" * (layout.processes.size > 1)
        length = counted(settings.steps, "step") if settings.steps else duration(settings.time or 0)
        if settings.epochs:
            length = counted(settings.epochs, "epoch") + f" ({length})" * bool(settings.steps)
        training = [length, settings.optimizer, f"seed {settings.seed}"]
        if settings.learning_rate:
            training.insert(2, f"learning rate {settings.learning_rate:g}")
        lines = {
            "Frames": ", ".join(frames),
            "References": "; ".join(
                f"{', '.join(own)} eV ({origin})" for origin, own in by_origin.items()
            ),
            "Model": ", ".join(model),
            "Loss": " + ".join(_describe_term(name, term) for name, term in plan.terms.items()),
            "Batches": f"{drawn / len(batches):.1f} frames on {devices}, "
            f"{counted(len(train.groups), 'shape')}, "
            f"{padding_share(train.loader.edges, batches):.0%} padding",
            "Training": ", ".join(training),
        }
        if settings.optimizer == LEAST_SQUARES:
            del lines["Batches"]
            unused = ", whatever the length" * bool(settings.epochs or settings.steps)
            lines["Training"] = f"least squares, in one pass{unused}"
        self.say("")
        self.describe(lines.items())

    def advance(self, state: TrainState, labels: Sequence[Label]) -> None:
        """Called after every step."""
        steps = state.step if state.ending else state.pace.steps
        if not self._verbose or steps == ENDLESS:
            return
        self.watch(
            state.step / max(steps, 1),
            f"step {state.step:,} of {steps:,}, {self.left(state.step, steps)} left",
        )
        if len(state.history) > self._rows_seen:
            self._rows_seen, row = len(state.history), state.history[-1]
            shown = [
                own
                for own in quantities_of(labels).values()
                if not own.is_total and f"valid_{own.name}_rmse" in row
            ]
            cells = {"epoch": f"{row['epoch']:.1f}"}
            cells["loss"] = f"{row['train_loss']:.4f}" if "train_loss" in row else ""
            cells |= {
                own.label.name: in_thousandths(row[f"valid_{own.name}_rmse"]) for own in shown
            }
            title = "Training loss" + " and validation RMSE" * bool(shown)
            self.row(state.step, steps, cells, title, [thousandth_of(own.unit) for own in shown])

    def explain_pieces(self, smaller: dict[Shape, Shape]) -> None:
        """Say so if batches are cut into pieces."""
        if split := [small.atoms for shape, small in smaller.items() if small != shape]:
            self.say(f"Gradients are added up from pieces of up to {max(split)} atoms per device.")

    def recall(self, result: FitResult, folder: RunFolder) -> None:
        """Print that a run was finished before."""
        self.say(
            f"The run in {folder.name} is already finished, so nothing was done. To train "
            "it for longer, give a greater length and extend=True (--extend)."
        )
        self._print_errors(result)

    def conclude(
        self, result: FitResult, state: TrainState, settings: Settings, folder: RunFolder | None
    ) -> None:
        """Print why the run ended, and the errors of the potential that was kept."""
        if state.ending == "patience":
            self.say(
                "Stopped early, since the score did not improve in "
                f"{counted(state.selection.waited, 'validation')}."
            )
        if state.ending == "callback":
            self.say("Stopped on request.")
        self._print_errors(result)
        place = "" if folder is None else f" in {folder.name / 'potential.h5'}"
        elapsed = duration(self.seconds())
        origin = f"step {state.best_step:,}"
        if settings.optimizer == LEAST_SQUARES:
            origin = f"regularisation {state.history[state.best_step - 1]['regularisation']:g}"
        self.say(f"\nKept the weights of {origin}{place}, after {elapsed}.")
        for caveat in result.potential.metadata.get("caveats", ()):
            self.say(textwrap.fill(caveat, 100))
        if state.skipped:
            self.warn(f"{counted(state.skipped, 'step')} of {state.step:,} had to be skipped.")
        if settings.time and not settings.steps and self.seconds() > 1.15 * settings.time:
            self.warn(
                "Starting and compiling alone took longer than the time that was given. Give a "
                "longer time."
            )

    def _print_errors(self, result: FitResult) -> None:
        for name, table in result.errors.items():
            self.say(f"\n{'Validation' if name == 'valid' else 'Test'} errors\n{table}")


def _describe_term(name: str, term: Term) -> str:
    weight = "scheduled" if isinstance(term.weight, Curve) else f"{term.weight:g}"
    return f"{weight} × {name}" + (f" ({term.kind})" if term.kind else "")
