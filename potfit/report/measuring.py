"""The work behind a report: predictions, the audit, stability and speed, as far as time allows."""

import statistics
from time import monotonic

import numpy as np
from ase import Atoms

from potfit import stability
from potfit.audit import full_checks, quick_checks
from potfit.data import Dataset
from potfit.data.dataset import side_by_side
from potfit.data.states import states
from potfit.evaluation.results import evaluation_of
from potfit.graph.packing import shuffled
from potfit.inference.calculator import Calculator
from potfit.inference.evaluator import Evaluator, compile_seconds, work_per_second
from potfit.inference.variants import in_state
from potfit.potential import Potential
from potfit.report.contents import Contents
from potfit.report.energies import by_turns_of_kinds, kind_errors
from potfit.support.wording import counted

# All in seconds on two idle cores.
_FOR_FIGURES = 2.5
_LEAST_FOR_PREDICTIONS = 1.0
_LEAST_FOR_CHECK, _AMPLE_FOR_CHECK = 1.5, 30.0
_LONGEST_CHECK = 120.0
_LEAST_FOR_FULL_AUDIT = 45.0
_FOR_TIMING = 0.3

# The work for an atom of a condensed phase, in edges.
_ATOM_WORK = 70
_SAMPLE_ATOMS_PER_SECOND = 1500
_TIMED_ATOMS = 600
# Of the time, for a sample of the set to judge by or of another, and for a set's kinds of frame.
_MAIN_SHARE, _OTHER_SHARE, _KINDS_SHARE = 0.22, 0.04, 0.05
# These are predicted however little time there is. They hold a frame of some twenty kinds.
_ATOMS_FOR_KINDS = 800


def measure(contents: Contents) -> None:
    """Fill in what there is time for, and leave enough of it for the figures."""
    potential, commands = contents.potential, contents.commands
    if potential is not None and not contents.evaluations:
        with contents.attempt("Predicting", commands.report):
            _predict(contents, potential)
    with contents.attempt("Judging the energies", commands.report):
        _judge_whole_sets(contents)
    # The audit and the check know what is usual for atoms, but not for beads.
    of_atoms = potential is None or potential.topology is None
    if of_atoms:
        with contents.attempt("The audit", commands.audit):
            _audit(contents)
    if potential is None:
        return
    # Timing a step takes a compilation of its own, which must not starve the check.
    for_step = compile_seconds(potential) + _FOR_TIMING
    times_step = contents.seconds_left() - _FOR_FIGURES > 5 * for_step + _AMPLE_FOR_CHECK
    if times_step:
        with contents.attempt("Timing a step", commands.report):
            _time_step(contents, potential)
    if of_atoms:
        with contents.attempt("The check of stability", commands.check):
            _check(contents, potential)
    else:
        missing = "The audit and the check of stability are for atoms. Simulate beads instead."
        contents.left_out.append((missing, "potfit.thermo.simulate(potential, state)"))


def _predict(contents: Contents, potential: Potential) -> None:
    sets, main = contents.sets, next(iter(contents.sets))
    spare, compiling = contents.seconds_left(), compile_seconds(potential)
    if spare < _LEAST_FOR_PREDICTIONS:
        _leave_predictions_out(contents)
        return
    # The frames that a fast machine would get through. A random sample would miss the rare kinds,
    # which are the likeliest to be wrong.
    atoms = spare * min(work_per_second(potential) / _ATOM_WORK, 5 * _SAMPLE_ATOMS_PER_SECOND)
    shares = dict.fromkeys(sets, _OTHER_SHARE) | {main: _MAIN_SHARE}
    orders = {
        title: data.first_frames(shuffled(len(data), np.random.PCG64(0)), 2 * shares[title] * atoms)
        for title, data in sets.items()
    }
    by_kind = {
        title: data.first_frames(
            by_turns_of_kinds(data), max(_KINDS_SHARE * atoms, _ATOMS_FOR_KINDS)
        )
        for title, data in sets.items()
        if np.isfinite(data.energies).any()
    }
    predict = Evaluator(potential)
    everything = (sets[t][np.union1d(own, by_kind.get(t, own))] for t, own in orders.items())
    if spare < compiling * predict.settle_shape(side_by_side(everything)) + _LEAST_FOR_PREDICTIONS:
        _leave_predictions_out(contents)
        return
    timed = sets[main][sets[main].first_frames(orders[main], _TIMED_ATOMS)]
    rate = _time_batches(contents, predict, timed)
    # The check must not starve, however slow the machine is.
    spare = max(contents.seconds_left() - _FOR_FIGURES - compiling, _LEAST_FOR_PREDICTIONS)
    for title, data in sets.items():
        atoms = shares[title] * spare * rate
        # A whole set is worth half as much time again.
        frames = data.first_frames(
            orders[title], atoms * (1.5 if len(data.numbers) < 1.5 * atoms else 1)
        )
        found = predict(data[np.sort(frames)])
        if any(found.data.label_counts(found.labels).values()):
            contents.evaluations[title] = evaluation_of(found, potential)
        if len(frames) < len(data) and title in by_kind:
            frames = data.first_frames(
                by_kind[title], max(_KINDS_SHARE * spare * rate, _ATOMS_FOR_KINDS)
            )
            contents.energies[title] = kind_errors(data, frames, predict(data[frames]).energies)
    sampled = [
        contents.frames_of(title, evaluation)
        for title, evaluation in contents.evaluations.items()
        if len(evaluation.predictions.data) < len(sets[title])
    ]
    if sampled:
        missing = f"Breakdowns, plots and worst frames are from {' and '.join(sampled)}, at random."
        contents.left_out.append((missing, contents.commands.report))


def _time_batches(contents: Contents, predict: Evaluator, data: Dataset) -> float:
    """Atoms a second, after compiling."""
    predict(data, 0.0)
    started = monotonic()
    done = predict(data, started + _FOR_TIMING).data
    rate = len(done.numbers) / (monotonic() - started)
    contents.speed["Forces in batches"] = f"{1e6 / rate:,.0f} µs per atom, with neighbor lists"
    return rate


def _leave_predictions_out(contents: Contents) -> None:
    missing = "There was no time to predict again, for the breakdowns, plots and worst frames."
    contents.left_out.append((missing, contents.commands.report))


def _judge_whole_sets(contents: Contents) -> None:
    for title, evaluation in contents.evaluations.items():
        data, energies = contents.sets[title], evaluation.predictions.energies
        if energies is not None and "energy" in evaluation and title not in contents.energies:
            contents.energies[title] = kind_errors(data, np.arange(len(data)), energies)


def _audit(contents: Contents) -> None:
    data = contents.sets.get("training") or next(iter(contents.sets.values()))
    spare = contents.seconds_left() - _FOR_FIGURES
    if spare > _LEAST_FOR_FULL_AUDIT:
        contents.problems = full_checks(data, contents.sets.get("test")).problems
        contents.audited_fully = True
    elif spare > 1:
        contents.problems = quick_checks(data, contents.sets.get("validation"), spare / 40)


def _check(contents: Contents, potential: Potential) -> None:
    seconds = min(contents.seconds_left() - _FOR_FIGURES, _LONGEST_CHECK)
    if seconds < compile_seconds(potential) + _LEAST_FOR_CHECK:
        missing = "There was no time for scans and molecular dynamics."
        contents.left_out.append((missing, contents.commands.check))
        return
    data = contents.sets.get("training") or next(iter(contents.sets.values()))
    contents.stability = stability.check(potential, data, seconds=seconds)
    if contents.stability.left_out:
        missing = "The check of stability left out what its section lists."
        contents.left_out.append((missing, contents.commands.check))


def _time_step(contents: Contents, potential: Potential) -> None:
    data = next(iter(contents.sets.values()))
    frame = data[np.argsort(data.atom_counts, kind="stable")[len(data) // 2]]
    atoms = Atoms(frame.numbers, frame.positions, cell=frame.cells[0], pbc=frame.pbc[0])
    calculator = Calculator(in_state(potential, tuple(states(frame)[0].tolist())))
    calculator.calculate(atoms)
    times, end = list[float](), monotonic() + _FOR_TIMING
    while not times or monotonic() < end:
        started = monotonic()
        calculator.calculate(atoms)
        times.append(monotonic() - started)
    step = statistics.median(times)
    contents.speed[f"MD step of {counted(len(atoms), 'atom')} in ASE"] = (
        f"{1000 * step:,.1f} ms, or {0.0864 / step:.3g} ns a day with steps of 1 fs"
    )
