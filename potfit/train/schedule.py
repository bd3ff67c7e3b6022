"""The course of a run: how far it has come, its learning rate, its best score and its deadline."""

import dataclasses
import math

import jax.numpy as jnp
import optax

from potfit.runs.folder import Checkpoint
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


@dataclasses.dataclass
class Selection:
    """Attributes:
    score: The latest value of the column that selects.
    lowest: The best so far, with the sign that makes lower better.
    mark: Likewise, the value of the last gain that was large enough to count.
    waited: The validations since that gain.
    plateau: The state of optax's `reduce_on_plateau`, as numbers.
    """

    score: float | None = None
    lowest: float = math.inf
    mark: float = math.inf
    waited: int = 0
    plateau: dict[str, float] = dataclasses.field(default_factory=dict)

    @property
    def rate_factor(self) -> float:
        """What the plateaus so far have left of the learning rate."""
        return self.plateau.get("scale", 1.0)

    def observe(self, score: float, settings: Settings) -> bool:
        """Take in a score, and say whether it is finite and the best so far."""
        self.score = score
        value = score if settings.select_direction == "min" else -score
        if not math.isfinite(value):
            value = math.inf
        if value < self.mark - settings.min_gain:
            self.mark, self.waited = value, 0
        else:
            self.waited += 1
        if settings.plateau is not None:
            self._follow_plateau(settings)
        best, self.lowest = value < self.lowest, min(value, self.lowest)
        return best

    def _follow_plateau(self, settings: Settings) -> None:
        assert settings.plateau is not None
        rule = optax.contrib.reduce_on_plateau(
            factor=settings.plateau.factor,
            patience=settings.plateau.patience,
            rtol=0.0,
            atol=0.5,
            cooldown=settings.plateau.cooldown,
            min_scale=settings.plateau.lowest,
        )
        state = rule.init(jnp.zeros(()))
        state = state._replace(
            **{
                name: jnp.asarray(value, getattr(state, name).dtype)
                for name, value in self.plateau.items()
            }
        )
        # It sees a value that falls by 1 at each gain, so that gains are judged once, in float64.
        shown = min(self.plateau.get("best_value", 0.0), 0.0) - (self.waited == 0)
        state = rule.update(jnp.zeros(()), state, value=shown)[1]
        self.plateau = {name: value.item() for name, value in state._asdict().items()}
