"""Labelling structures through an executor. Each label is saved as it arrives."""

import contextlib
import math
import sys
from concurrent import futures
from pathlib import Path
from typing import Any

import cloudpickle
from ase import Atoms

from potfit.active import worker
from potfit.active.store import ID, SECONDS, Store
from potfit.dynamics.methods import name_of
from potfit.exceptions import PotfitError
from potfit.support.machine import core_count
from potfit.support.messages import warn

# So many failures without a success are the fault of the set-up, and not of the structures.
_HOPELESS = 5


class Labeller:
    """Args:
    executor: By default, `workers` processes on this machine.
    timeout: Seconds for one calculation. By default it follows from those that have ended.
    """

    def __init__(
        self, method: Any, executor: futures.Executor | None, workers: int, timeout: float | None
    ) -> None:
        self._executor, self._workers, self._timeout = executor, workers, timeout
        self._name, self._home = name_of(method), Path.cwd()
        try:
            self._method = cloudpickle.dumps(method)
        except Exception as error:
            raise PotfitError(
                f"The reference {self._name} cannot be sent to another process ({error}). Give a "
                "function that returns the calculator."
            ) from error

    def __call__(self, store: Store) -> None:
        """Label all that the store still waits for."""
        waiting, failures = store.waiting(), dict[int, str]()
        with contextlib.ExitStack() as stack:
            executor = self._executor or stack.enter_context(
                futures.ThreadPoolExecutor(self._workers)
            )
            pending = {executor.submit(worker.label, self._job(store, a)): a for a in waiting}
            stack.callback(worker.stop_all)
            stack.callback(lambda: [own.cancel() for own in pending])
            known = len(store.labels)
            while pending:
                for atoms, outcome in self._arrivals(store, pending):
                    if outcome.labels:
                        store.add_label(atoms, outcome.labels, outcome.seconds)
                    else:
                        failures[atoms.info[ID]] = outcome.failure
                    hopeless = not store.labels and len(failures) >= _HOPELESS
                    if outcome.fatal or hopeless:
                        raise self._error(outcome.failure)
                # Failures count only once the reference is known to work today.
                if len(store.labels) > known:
                    _give_up(store, failures)
        if len(failures) >= _HOPELESS:
            raise self._error(failures.popitem()[1])
        _give_up(store, failures)

    def _arrivals(
        self, store: Store, pending: dict[futures.Future[worker.Outcome], Atoms]
    ) -> list[tuple[Atoms, worker.Outcome]]:
        """Wait for some outcomes, and take them out of `pending`."""
        limit = self._limit(store, max(map(len, pending.values())))
        # The first job of each worker has no limit of its own. All others end before this one.
        first = self._timeout is None and len(store.rounds) == 1
        patience = 1.5 * limit if limit and first else None
        done = futures.wait(pending, patience, futures.FIRST_COMPLETED).done
        if not done:
            worker.stop_all()
            done = futures.wait(pending, 5, futures.FIRST_COMPLETED).done
        if not done:
            reason = f"The calculation had not ended {patience:,.0f} s after all others."
            for own in pending:
                own.cancel()
            return [(pending.pop(own), worker.Outcome({}, failure=reason)) for own in list(pending)]
        arrivals = [(pending.pop(own), _outcome_of(own)) for own in done]
        return sorted(arrivals, key=lambda own: not own[1].labels)

    def _limit(self, store: Store, atoms: int) -> float | None:
        known = [(len(own), own.info[SECONDS]) for own in store.labels.values()]
        return self._timeout or worker.time_limit(known, atoms)

    def _job(self, store: Store, atoms: Atoms) -> worker.Job:
        threads = None if self._executor else math.ceil(core_count() / self._workers)
        place = store.calculation_folder(atoms), self._home, list(sys.path)
        return worker.Job(self._method, atoms, *place, threads, self._limit(store, len(atoms)))

    def _error(self, reason: str) -> PotfitError:
        return PotfitError(
            f"The reference {self._name} gives no labels. {reason}\nFix that, and give the same "
            "command again. These attempts do not count towards --labels."
        )


def _give_up(store: Store, failures: dict[int, str]) -> None:
    while failures:
        number, reason = failures.popitem()
        store.add_failure(number, reason)
        warn(f"Structure {number} gets no label. {reason}")


def _outcome_of(future: futures.Future[worker.Outcome]) -> worker.Outcome:
    try:
        return future.result()
    except Exception as error:
        # A cluster that is gone is no fault of the structure.
        gone = isinstance(error, futures.BrokenExecutor | futures.CancelledError)
        return worker.Outcome({}, failure=f"{type(error).__name__}: {error}", fatal=gone)
