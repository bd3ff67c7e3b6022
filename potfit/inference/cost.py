"""What running a potential costs on two idle cores, estimated from counts and never a clock."""

from potfit.models import Equivariant, Model, Sum
from potfit.models.ensemble import Ensemble
from potfit.models.pairwise import Pairwise
from potfit.potential import Potential


def compile_seconds(potential: Potential) -> float:
    """The time to compile its forces for one shape."""
    return 0.3 + sum(_costs(term)[0] for term in _terms(potential.model))


def work_per_second(potential: Potential) -> float:
    """The edges of work, as `shape_work` counts them, that it gives forces for in a second."""
    members = potential.model.size if isinstance(potential.model, Ensemble) else 1
    return 1e6 / (0.3 + members * sum(_costs(term)[1] for term in _terms(potential.model)))


def _terms(model: Model) -> list[Model]:
    if isinstance(model, Ensemble):
        return _terms(model.member)
    if isinstance(model, Sum):
        return [plain for term in model.terms for plain in _terms(term)]
    return [model]


def _costs(term: Model) -> tuple[float, float]:
    """Seconds to compile, and microseconds for an edge."""
    if isinstance(term, Pairwise):
        return 0.1, 0.1
    if isinstance(term, Equivariant):
        width = max(term.channels / 32, 0.5) ** 1.5
        return 1.2 * term.layers, width * (0.2 * term.max_degree + 1.2 * (term.layers - 1))
    return 1.5, 2.0
