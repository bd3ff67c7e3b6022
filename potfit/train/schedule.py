"""How far a run has come, the learning rate there, and the turning of a time into steps."""

import dataclasses
import math

from potfit.runs.checkpoint import Checkpoint
from potfit.train.settings.groups import OptimizerSettings, Settings
from potfit.train.settings.schema import Curve

# Stands in for the length of a run until it can be estimated.
ENDLESS = 10**12

_FIRST_SHARE = 0.02
# The linear schedule stays at its peak for this share of the run.
_HELD_SHARE = 0.2
_FEWEST_STEPS = 10


@dataclasses.dataclass(frozen=True)
class Pace:
    """The plans that a run has had, each as (first step, fraction done by then, planned steps).

    Every schedule follows the fraction, so these few numbers repeat a timed run exactly.
    """

    plans: tuple[tuple[int, float, int], ...]

    @classmethod
    def over(cls, steps: int) -> "Pace":
        return cls(((0, 0.0, steps),))

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Pace":
        return cls(tuple(map(tuple, checkpoint.progress["pace"]["plans"])))

    @property
    def steps(self) -> int:
        return self.plans[-1][2]

    def fraction(self, step: int) -> float:
        """From 0 to 1."""
        first, done, steps = next(plan for plan in reversed(self.plans) if plan[0] <= step)
        return done + (1 - done) * (step - first) / (steps - first)

    def ending_at(self, steps: int, step: int, fraction: float | None = None) -> "Pace":
        """Another length from `step` on. The fraction goes on without a jump unless it is given."""
        done = self.fraction(step) if fraction is None else fraction
        return Pace((*(plan for plan in self.plans if plan[0] < step), (step, done, steps)))


def with_pace(settings: Settings, pace: Pace) -> Settings:
    """The settings with the length that is planned now, from which the run can be repeated."""
    if settings.epochs or pace.steps == ENDLESS:
        # Steps that follow from the epochs would go stale when those are edited.
        return settings.model_copy(update={"steps": None})
    plans = list(pace.plans) if len(pace.plans) > 1 else None
    return settings.model_copy(update={"steps": pace.steps, "pace": plans})


def rate_share(settings: OptimizerSettings, position: dict[str, float]) -> float:
    """The share of the highest learning rate at a run's "fraction", "step" and "epoch"."""
    schedule, fraction = settings.schedule, position["fraction"]
    if isinstance(schedule, Curve):
        share = schedule.at(position)
    elif schedule == "linear":
        share = min((1 - fraction) / (1 - _HELD_SHARE), 1.0)
    elif schedule == "cosine":
        share = (1 + math.cos(math.pi * fraction)) / 2
    else:
        share = 1.0
    if settings.warmup_steps and position["step"] < settings.warmup_steps:
        share *= _FIRST_SHARE + (1 - _FIRST_SHARE) * position["step"] / settings.warmup_steps
    return share


class Pacer:
    """Keeps the end of a run on a deadline. Times are seconds on one clock."""

    def __init__(self, budget: float, closing_steps: int = 0) -> None:
        """`closing_steps` is the work that follows the last step, counted in steps."""
        self._budget, self._closing_steps = budget, closing_steps
        self._deadline = budget - min(0.7, 0.03 * budget)
        self._marks: list[tuple[int, float]] = []

    def adjust(self, pace: Pace, done: int, now: float) -> Pace:
        """The pace to go on with after `done` steps."""
        if self._marks and now - self._marks[-1][1] < min(self._budget / 500, 10):
            return pace
        self._marks.append((done, now))
        if len(self._marks) < 3 or done >= pace.steps:
            return pace
        # The recent speed predicts best, over a span about as long as what is left.
        left = self._deadline - now
        span = max(left, self._budget / 20)
        start = next((mark for mark in self._marks[:-1] if now - mark[1] <= span), self._marks[-2])
        seconds_per_step = (now - start[1]) / (done - start[0])
        affordable = int(left / seconds_per_step) - self._closing_steps
        steps = max(done + max(affordable, 1), _FEWEST_STEPS)
        miss = abs(steps - pace.steps) * seconds_per_step
        if miss < max(0.1 * left, 0.01 * self._budget):
            return pace
        return pace.ending_at(steps, done)
