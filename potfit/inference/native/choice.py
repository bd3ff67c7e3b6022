"""Whether a potential runs on the compiled engine or on jax."""

import jax

from potfit.exceptions import PotfitError
from potfit.inference.estimator import Estimator
from potfit.inference.native.building import BuildError
from potfit.inference.native.engine import Engine
from potfit.inference.native.parameters import is_costly, split
from potfit.potential import Potential
from potfit.runtime import prepare_runtime
from potfit.support.messages import warn

# The precisions for which this process has tried in vain to build it.
_failed_dtypes: set[str] = set()


def choose_engine(
    potential: Potential, estimator: Estimator | None, wanted: str
) -> tuple[Engine, Potential | None] | None:
    """The engine and the terms that it leaves to jax, or None if jax runs all of them."""
    rest, own = (potential, None) if wanted == "jax" else split(potential)
    if own is None and wanted == "native":
        raise PotfitError(
            "The compiled engine cannot run a model of your own, or bonded priors without a "
            'model. Use engine="auto" or engine="jax".'
        )
    if own is None or (wanted == "auto" and not _is_faster(own)):
        return None
    try:
        # The estimator needs the features of all terms.
        return Engine(own, None if rest else estimator), rest
    except BuildError as error:
        if wanted == "native":
            raise
        if not _failed_dtypes:
            warn(
                "potfit computes the forces with jax, which is several times slower than its "
                f"compiled engine. {error}"
            )
        _failed_dtypes.add(own.dtype)
        return None


def _is_faster(potential: Potential) -> bool:
    if potential.dtype in _failed_dtypes or not is_costly(potential):
        return False
    prepare_runtime()
    return jax.default_backend() == "cpu"
