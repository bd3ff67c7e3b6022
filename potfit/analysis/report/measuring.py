"""The work behind a report: predictions, the audit, stability and speed, as far as time allows."""

import statistics
from time import monotonic

import numpy as np

from potfit.analysis import stability
from potfit.analysis.cost import compile_seconds, work_per_second
from potfit.analysis.evaluation import evaluation_of
from potfit.analysis.predictions import side_by_side
from potfit.analysis.predictors import BatchPredictor
from potfit.analysis.report.contents import Contents
from potfit.calculator import Calculator
from potfit.data import Dataset
from potfit.data.audit import full_checks, quick_checks
from potfit.data.hints import counted
from potfit.graph.packing import shuffled
from potfit.potential import Potential

# All in seconds on two idle cores.
_FOR_FIGURES = 3.5
_LEAST_FOR_PREDICTIONS = 2.0
_LEAST_FOR_CHECK = 1.5
_LONGEST_CHECK = 120.0
_LEAST_FOR_FULL_AUDIT = 45.0
_FOR_TIMING = 0.3

# The work for an atom of a condensed phase, in edges.
_ATOM_WORK = 70
_SAMPLE_ATOMS_PER_SECOND = 1500
_TIMED_ATOMS = 600


def measure(contents: Contents) -> None:
    """Fill in what there is time for, and leave enough of it for the figures."""
    potential, commands = contents.potential, contents.commands
    if potential is not None and not contents.evaluations:
        with contents.attempt("Predicting", commands.report):
            _predict(contents, potential)
    # The audit and the check know what is usual for atoms, but not for beads.
    of_atoms = potential is None or potential.topology is None
    if of_atoms:
        with contents.attempt("The audit", commands.audit):
            _audit(contents)
    if potential is None:
        return
    # Timing a step takes a compilation of its own, which must not starve the check.
    for_step = compile_seconds(potential) + _FOR_TIMING
    times_step = contents.seconds_left() - _FOR_FIGURES > 5 * for_step + _LEAST_FOR_CHECK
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
    compiling = compile_seconds(potential)
    spare = contents.seconds_left() - compiling
    if spare < _LEAST_FOR_PREDICTIONS:
        missing = "There was no time to predict again, for the breakdowns, plots and worst frames."
        contents.left_out.append((missing, contents.commands.report))
        return
    seconds = spare / 6
    atoms = min(seconds * work_per_second(potential) / _ATOM_WORK, _SAMPLE_ATOMS_PER_SECOND * spare)
    samples = {title: _sample(data, 2 * atoms) for title, data in contents.sets.items()}
    predict = BatchPredictor(potential)
    predict.settle_shape(side_by_side(samples.values()))
    first = next(iter(samples.values()))
    predict(first[:1])
    # The smallest goes first and leaves its time to the others.
    end = monotonic() + min(seconds, contents.seconds_left() / 4)
    found = {}
    for index, title in enumerate(sorted(samples, key=lambda title: len(samples[title].numbers))):
        deadline = monotonic() + (end - monotonic()) / (len(samples) - index)
        found[title] = predict(samples[title], deadline)
    for title in samples:
        if any(found[title].data.label_counts().values()):
            contents.evaluations[title] = evaluation_of(found[title], potential)
    sampled = [
        contents.frames_of(title, evaluation)
        for title, evaluation in contents.evaluations.items()
        if len(evaluation.predictions.data) < len(contents.sets[title])
    ]
    if sampled:
        missing = f"Breakdowns, plots and worst frames are from {' and '.join(sampled)}, at random."
        contents.left_out.append((missing, contents.commands.report))
    timed, started = _sample(first, _TIMED_ATOMS), monotonic()
    done = predict(timed, started + _FOR_TIMING).data
    microseconds = 1e6 * (monotonic() - started) / len(done.numbers)
    contents.speed["Forces in batches"] = f"{microseconds:,.0f} µs per atom, with neighbor lists"


def _sample(data: Dataset, atoms: float) -> Dataset:
    """Frames in a seeded random order, with about this many atoms, and one at the least."""
    order = shuffled(len(data), np.random.PCG64(0))
    return data[order[: 1 + np.searchsorted(np.cumsum(data.atom_counts[order]), atoms)]]


def _audit(contents: Contents) -> None:
    data = contents.sets.get("training") or next(iter(contents.sets.values()))
    spare = contents.seconds_left() - _FOR_FIGURES
    if spare > _LEAST_FOR_FULL_AUDIT:
        contents.problems = full_checks(data, contents.sets.get("test")).problems
        contents.audited_fully = True
    elif spare > 1:
        contents.problems = quick_checks(data, contents.sets.get("validation"), spare / 25)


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
    (atoms,) = data[np.argsort(data.atom_counts, kind="stable")[len(data) // 2]].to_atoms()
    calculator = Calculator(potential)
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
