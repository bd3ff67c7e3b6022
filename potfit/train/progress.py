"""What a fit prints. Plain lines read the same in a terminal, a notebook and a log file."""

import contextlib
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import TextIO

import jax

from potfit.evaluation.errors import UNITS, in_thousandths
from potfit.graph.shapes import padding_share
from potfit.graph.table import Shape
from potfit.models.beads.topology import name_of
from potfit.runs.folder import RunFolder
from potfit.support.quantities import duration
from potfit.support.wording import counted
from potfit.train.result import FitResult
from potfit.train.schedule import ENDLESS
from potfit.train.settings.groups import LEAST_SQUARES, Settings
from potfit.train.settings.model_names import parts_of_name
from potfit.train.settings.schema import Curve, Term
from potfit.train.setup.plan import Plan
from potfit.train.state import TrainState

_COLUMNS = {"energy_per_atom": "energy", "forces": "forces", "stress": "stress"}
_ORIGINS = {
    "none": "no energy label, so energies are arbitrary",
    "estimate": "lone atoms, estimated",
}
_ROWS = 20
_LONGEST_SILENCE = 60.0  # seconds


class Progress:
    """Prints a row at every twentieth of the run, and a live line where someone can watch it."""

    def __init__(
        self, clock: Callable[[], float], verbose: bool, leads: bool, folder: RunFolder | None
    ) -> None:
        verbose &= leads
        self._clock, self._verbose, self._leads, self._folder = clock, verbose, leads, folder
        self._live = False
        # A stream that was closed raises, or is None.
        with contextlib.suppress(AttributeError, ValueError):
            self._live = verbose and (
                sys.stdout.isatty() or "ipykernel" in type(sys.stdout).__module__
            )
        self._live_width = 0
        self._start: tuple[int, float] | None = None
        self._last_line = self._last_live = 0.0
        self._rows_printed = self._rows_seen = 0
        self.warnings: list[str] = []

    @staticmethod
    def show(text: str, end: str = "\n", file: TextIO | None = None) -> None:
        """Print if that can be done. A closed pipe or a full disk must not end a run."""
        with contextlib.suppress(OSError, ValueError):
            print(text, end=end, file=file, flush=True)

    def say(self, text: str) -> None:
        """Print lines that stay."""
        if self._verbose:
            erase = "\r" + " " * self._live_width + "\r" if self._live_width else ""
            self.show(erase + text)
        self._live_width, self._last_line = 0, self._clock()

    def warn(self, text: str, *, from_any_process: bool = False) -> None:
        """Print to standard error, also in a quiet fit."""
        self.warnings.append(text)
        if self._leads or from_any_process:
            self.show("\n" * bool(self._live_width) + f"Warning: {text}", file=sys.stderr)
            self._live_width = 0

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
        self.describe(list(lines.items()))

    def describe(self, lines: Sequence[tuple[str, str]]) -> None:
        """Print texts under their headings."""
        for name, text in lines:
            self.say(
                textwrap.fill(text, 100, initial_indent=f"{name:<12}", subsequent_indent=" " * 12)
            )

    def advance(self, state: TrainState) -> None:
        """Called after every step."""
        if not self._verbose:
            return
        now = self._clock()
        self._start = self._start or (state.step, now)
        steps, silent = state.pace.steps, self._is_silent()
        pace = (now - self._start[1]) / max(state.step - self._start[0], 1)
        if steps == ENDLESS:
            return
        left = duration(pace * (steps - state.step) * (not state.ending)) if pace else ""
        fresh, self._rows_seen = len(state.history) > self._rows_seen, len(state.history)
        if fresh and (silent or state.step * _ROWS >= self._rows_printed * steps or state.ending):
            self._print_row(state.history[-1], left)
            self._rows_printed = state.step * _ROWS // steps + 1
            return
        self._show_status(f"step {state.step:,} of {steps:,}, {left} left")

    def _show_status(self, status: str) -> None:
        now = self._clock()
        if self._live and now - self._last_live > 0.5:
            self.show("\r" + status.ljust(self._live_width), end="")
            self._live_width, self._last_live = max(len(status), self._live_width), now
        elif self._is_silent() and not self._live:
            self.say(status)

    def _is_silent(self) -> bool:
        return self._clock() - self._last_line > _LONGEST_SILENCE

    def count_frames(self, done: int, total: int) -> None:
        """Called while the equations of least squares are added up."""
        if self._verbose:
            self._show_status(f"frame {done:,} of {total:,}")

    def explain_pieces(self, smaller: dict[Shape, Shape]) -> None:
        """Say so if batches are cut into pieces."""
        if split := [small.atoms for shape, small in smaller.items() if small != shape]:
            self.say(f"Gradients are added up from pieces of up to {max(split)} atoms per device.")

    def interrupted(self, state: TrainState) -> None:
        rest = "Nothing was saved, since the fit has no output folder."
        if self._folder is not None:
            rest = "The same command resumes from there."
        self.say(f"\nInterrupted after step {state.step:,}. {rest}")

    def recall(self, result: FitResult) -> None:
        """Print that a run was finished before."""
        assert self._folder is not None
        self.say(
            f"The run in {self._folder.name} is already finished, so nothing was done. To train "
            "it for longer, give a greater length and extend=True (--extend)."
        )
        self._print_errors(result)

    def conclude(self, result: FitResult, state: TrainState, settings: Settings) -> None:
        """Print why the run ended, and the errors of the potential that was kept."""
        if state.ending == "patience":
            self.say(f"Stopped early: no gain in {counted(state.selection.waited, 'validation')}.")
        if state.ending == "callback":
            self.say("Stopped on request.")
        self._print_errors(result)
        place = "" if self._folder is None else f" in {self._folder.name / 'potential.h5'}"
        elapsed = duration(self._clock())
        origin = f"step {state.best_step:,}"
        if settings.optimizer == LEAST_SQUARES:
            origin = f"regularisation {state.history[state.best_step - 1]['regularisation']:g}"
        self.say(f"\nKept the weights of {origin}{place}, after {elapsed}.")
        for caveat in result.potential.metadata.get("caveats", ()):
            self.say(textwrap.fill(caveat, 100))
        if state.skipped:
            self.warn(f"{counted(state.skipped, 'step')} of {state.step:,} had to be skipped.")
        if settings.time and not settings.steps and self._clock() > 1.15 * settings.time:
            self.warn("The time was too short for starting and compiling. Give more.")

    def _print_errors(self, result: FitResult) -> None:
        for name, table in result.errors.items():
            self.say(f"\n{'Validation' if name == 'valid' else 'Test'} errors\n{table}")

    def _print_row(self, row: dict[str, float], left: str) -> None:
        targets = [target for target in _COLUMNS if f"valid_{target}_rmse" in row]

        def line(*cells: str) -> str:
            return "".join(cell.rjust(10) for cell in cells)

        if not self._rows_printed:
            names = ["step", "epoch", "elapsed", "left", "loss", *(_COLUMNS[t] for t in targets)]
            self.say(f"\n{'Training loss and validation RMSE' if targets else 'Training loss'}")
            self.say(line(*names))
            if targets:
                self.say(line(*[""] * 5, *(f"m{UNITS[target]}" for target in targets)))
        errors = (in_thousandths(row[f"valid_{target}_rmse"]) for target in targets)
        position = (f"{row['step']:,}", f"{row['epoch']:.1f}", duration(row["seconds"]), left)
        loss = f"{row['train_loss']:.4f}" if "train_loss" in row else ""
        self.say(line(*position, loss, *errors))


def _describe_term(name: str, term: Term) -> str:
    weight = "scheduled" if isinstance(term.weight, Curve) else f"{term.weight:g}"
    return f"{weight} × {name}" + (f" ({term.kind})" if term.kind else "")
