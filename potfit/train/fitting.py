"""`fit`: from labelled frames to a potential."""

from typing import Any

from potfit.support.destinations import PathLike
from potfit.train.result import FitResult
from potfit.train.run import Run


def fit(
    train: Any,
    valid: Any = None,
    *,
    test: Any = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    extend: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> FitResult:
    """Fit a potential. Whatever is not set is chosen from the data, and printed.

    >>> result = potfit.fit("train.xyz", test="test.xyz", model="pair", verbose=False)
    >>> result.errors["test"]["forces"].rmse < 0.01
    True

    Args:
        train: A data set, or anything that `potfit.read` takes.
        valid: The frames that select the weights. By default some of `train` are held out.
        test: Frames that are only scored, once, at the end.
        out: The folder for potential.h5, config.yaml, history.csv and the checkpoints. The same
            call again resumes the run there. Without it nothing is saved.
        config: A YAML file of settings, which keyword arguments override.
        extend: Allow the run in `out` a greater length or more patience than it was given.
        verbose: Whether to print the choices, the progress and the errors.
        **settings: Those that `potfit template` lists, such as `epochs=50`, `time="5m"` or
            `model="local"`. `model`, `optimizer`, `learning_rate`, `start_from` and `priors` also
            take objects. Only Python has `terms`, `targets`, `fields`, `penalties`, `metrics`,
            `project`, `update_state` and `callbacks`. See docs/controls.md.
    """
    sources = {"train": train, "valid": valid, "test": test}
    return complete(Run(sources, settings, out, config, extend, verbose))


def fit_stepwise(
    train: Any,
    valid: Any = None,
    *,
    test: Any = None,
    out: PathLike | None = None,
    config: PathLike | None = None,
    extend: bool = False,
    verbose: bool = True,
    **settings: Any,
) -> Run:
    """`fit`, pausing after each validation.

    >>> with potfit.fit_stepwise("train.xyz", model="pair", verbose=False) as run:
    ...     scores = [status.score for status in run]
    >>> potential = run.result.potential
    """
    sources = {"train": train, "valid": valid, "test": test}
    return Run(sources, settings, out, config, extend, verbose)


def complete(run: Run) -> FitResult:
    """Take a run to its end."""
    with run:
        for _ in run:
            pass
    return run.result
