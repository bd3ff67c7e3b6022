"""Cells that are periodic along some axes only."""

import numpy as np

# Two atoms, or an atom and its image, that are closer than this coincide. In Å.
COINCIDENCE = 0.01


def periodic_metrics(cells: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """Gram matrices (..., 3, 3) of the periodic vectors, with the identity on the other axes."""
    vectors = cells * pbc[..., None]
    return vectors @ np.swapaxes(vectors, -1, -2) + np.eye(3) * ~pbc[..., None]


def is_degenerate(metrics: np.ndarray) -> np.ndarray:
    """(...,) whether a periodic vector is zero or depends on the others."""
    squares = np.diagonal(metrics, axis1=-2, axis2=-1)
    independent = np.linalg.det(metrics) > 1e-13 * squares.prod(axis=-1)
    return ~(independent & (squares.min(axis=-1) > COINCIDENCE**2))


def dual_vectors(cells: np.ndarray, pbc: np.ndarray, metrics: np.ndarray) -> np.ndarray:
    """Rows (..., 3, 3), in 1/Å, that give fractional coordinates; zero on the open axes."""
    return np.linalg.solve(metrics, cells * pbc[..., None])


def volumes(cells: np.ndarray) -> np.ndarray:
    """(...,) cell volumes in Å³."""
    return np.abs(np.linalg.det(cells))


def can_have_stress(cells: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """(...,) whether a cell has a volume and a periodic axis."""
    return (volumes(cells) > 1e-6) & pbc.any(axis=-1)


def duals(cells: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """(frames, 3, 3) 1/Å: a vector times a row counts cells along that axis, or is 0 if open."""
    pbc = np.broadcast_to(pbc, cells.shape[:-1])
    return np.linalg.pinv(cells.astype(np.float64) * pbc[..., None]).swapaxes(-1, -2)


def half_widths(cells: np.ndarray, pbc: np.ndarray) -> np.ndarray:
    """(frames,) Å, half of the least distance between opposite faces; infinite if all are open."""
    with np.errstate(divide="ignore"):
        return 0.5 / np.linalg.norm(duals(cells, pbc), axis=-1).max(axis=-1)
