"""Tyler's (1987) step for a shape matrix, in NumPy and on stacks of samples.

With S the scores of rows whitened by `factor`, one iteration is

    factor = factor @ compute_tyler_step(compute_sphericity_residual(S))

`kernels/tyler_weiszfeld.py` has the compiled step that `solve_equation` uses.
"""

import numpy as np

from .._types import Floats
from .linalg import try_cholesky


def compute_sphericity_residual(scores: Floats) -> Floats:
    """Return ``p S'S / trace(S'S) - I``, (..., p, p), for scores S of (..., n, p).

    It is zero if the scores are spherical, and -I if they are all zero.
    """
    return compute_scatter_residual(scores.mT @ scores)


def compute_scatter_residual(scatter: Floats) -> Floats:
    """Return `compute_sphericity_residual`, given the (..., p, p) matrix S'S."""
    p = scatter.shape[-1]
    trace = scatter.trace(0, -2, -1)
    scale = p / np.where(trace > 0, trace, 1.0)
    residual: Floats = scatter * scale[..., None, None] - np.eye(p)
    return residual


def compute_tyler_step(
    residual: Floats, relaxation: float | Floats = 1.0
) -> Floats | None:
    """Return the lower Cholesky factor of ``I + relaxation * residual``, (..., p, p).

    `relaxation` is a scalar or has shape (...). 1 gives Tyler's step, and 1 + 2/p
    converges faster near the solution. Returns None if any matrix of the stack is not
    positive definite.
    """
    relaxed = np.asarray(relaxation)[..., None, None] * residual
    return try_cholesky(np.eye(residual.shape[-1]) + relaxed)
