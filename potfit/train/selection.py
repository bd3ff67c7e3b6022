"""Following the score: the best so far, the patience that is left, and plateaus."""

import dataclasses
import math

import jax.numpy as jnp
import optax

from potfit.train.settings.groups import Settings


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
