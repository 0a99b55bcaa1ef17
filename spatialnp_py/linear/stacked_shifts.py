"""The shifts of a stack of small two-sample problems, iterated together.

The equations are those of `fit_regression` on one dummy variable. That function handles
every degenerate case, so a sample that does not converge here is left to it.

Shapes: `y` is (m, n, p), and the mask `in_first` (n,) selects the first group.
"""

from typing import NamedTuple

import numpy as np

from .._numerics.linalg import sum_squares, try_cholesky, whiten_rows
from .._numerics.medians import compute_medians
from .._numerics.rows import compute_row_norms
from .._numerics.tyler import compute_sphericity_residual
from .._tolerances import (
    MIN_GRAM_DISTANCE,
    STACKED_SHAPE_RIDGE,
    TIED_DIFFERENCE_ATOL,
)
from .._types import Booleans, Floats
from ..estimates.fallback import estimate_diagonal_scales

_MAX_STEPS = 150
_MAX_SQUARED_RESIDUAL_TO_RELAX = 0.1


class StackedShifts(NamedTuple):
    """The fits of m samples."""

    shifts: Floats  # (m, p), the first group minus the second
    whitened: Floats  # (m, n, p) residuals
    unwhitening: Floats  # (m, p, p), maps them to the responses' units
    converged: Booleans  # (m,)


def _compute_median_step(residuals: Floats, norms: Floats) -> tuple[Floats, Floats]:
    """Return a Weiszfeld step (m, 1, p) from zero, and the signs (m, n, p) at zero.

    `norms` has shape (m, n). The nearest row is treated exactly, so the step reaches it
    if it is the median. Its sign is then the shorter vector that balances the others.
    """
    nearest_indices = (np.arange(len(norms)), norms.argmin(axis=1))
    weights = 1 / np.maximum(norms, TIED_DIFFERENCE_ATOL)
    weights[nearest_indices] = 0
    total_weight = weights.sum(axis=1, keepdims=True)
    nearest = residuals[nearest_indices]
    resultant = (weights[:, None] @ residuals)[:, 0] - total_weight * nearest
    nearest_sign = -resultant / np.maximum(compute_row_norms(resultant), 1)[:, None]
    divisor = np.where(total_weight, total_weight, 1)  # a single row has no weight
    step = nearest + (resultant + nearest_sign) / divisor
    signs = weights[..., None] * residuals
    signs[nearest_indices] = nearest_sign
    return step[:, None], signs


def _compute_sign_step(
    residuals: Floats, in_first: Booleans
) -> tuple[Floats, Floats, Floats]:
    """Return the steps and signs, each (m, n, p), and the third-smallest norm, (m,).

    The first group's rows come first.
    One residual in each group may be zero, so a third near zero indicates a tie.
    """
    steps = np.empty_like(residuals)
    scores = np.empty_like(residuals)
    norms = compute_row_norms(residuals)
    first_size = np.count_nonzero(in_first)
    for group in (slice(first_size), slice(first_size, None)):
        steps[:, group], scores[:, group] = _compute_median_step(
            residuals[:, group], norms[:, group]
        )
    third_smallest_norms = np.sort(norms, axis=1)[:, 2]
    return steps, scores, third_smallest_norms


def _compute_rank_step(
    residuals: Floats, in_first: Booleans
) -> tuple[Floats, Floats, Floats]:
    """Return the steps, the sums of signs, and the minimum distance between rows.

    The shapes are (m, n, p), (m, n, p) and (m,). The step is Weiszfeld's for the median
    of the between-group differences, and is zero in the second group.
    """
    gram = residuals @ residuals.mT
    squared_norms = np.einsum("mii->mi", gram)[..., None]
    squared_distances = squared_norms + squared_norms.mT - 2 * gram
    np.einsum("mii->mi", squared_distances)[...] = np.inf
    weights = np.maximum(squared_distances, TIED_DIFFERENCE_ATOL) ** -0.5
    scores = residuals * weights.sum(axis=2, keepdims=True) - weights @ residuals
    total_weight = in_first @ weights @ ~in_first
    step = in_first @ scores / total_weight[:, None]
    return step[:, None] * in_first[:, None], scores, 1 / weights.max(axis=(1, 2))


def fit_stacked_shifts(
    y: Floats, in_first: Booleans, score: str, standardization: str, tol: float
) -> StackedShifts:
    """Fit each sample's shift by signs, ranks or least squares."""
    m, _, p = y.shape
    first, second = (
        rows.mean(axis=1) if score == "identity" else compute_medians(rows.mT)
        for rows in (y[:, in_first], y[:, ~in_first])
    )
    shifts = first - second
    residuals = y - np.where(in_first[:, None], first[:, None], second[:, None])
    scales = estimate_diagonal_scales(residuals)
    if standardization == "outer":
        scales = scales.max(axis=-1, keepdims=True)
    order = (~in_first).argsort(kind="stable")  # slices are faster than masks
    in_first = in_first[order]
    whitened = residuals[:, order] / scales
    factors = np.tile(np.eye(p), (m, 1, 1))
    converged = np.full(m, score == "identity")
    has_varying_columns = np.abs(residuals).max(axis=1).min(axis=1) > 0
    active = np.flatnonzero(~converged & has_varying_columns)
    take_step = _compute_sign_step if score == "sign" else _compute_rank_step
    for _ in range(_MAX_STEPS):
        if not active.size:
            break
        rows = whitened[active]
        steps, scores, min_distances = take_step(rows, in_first)
        rows -= steps
        shift_steps = (steps[:, 0] - steps[:, -1])[:, None]
        shifts[active] += (shift_steps @ factors[active].mT * scales[active])[:, 0]
        squared_errors = sum_squares(steps[:, [0, -1]])
        if standardization == "inner":
            residual = compute_sphericity_residual(scores)
            squared_residuals = sum_squares(residual)
            squared_errors += squared_residuals
            # Near the solution, Tyler's step is too short by the factor p / (p + 2).
            residual[squared_residuals < _MAX_SQUARED_RESIDUAL_TO_RELAX] *= 1 + 2 / max(
                p, 3
            )
            update = try_cholesky(residual + (1 + STACKED_SHAPE_RIDGE) * np.eye(p))
            if update is None:
                break
            rows = whiten_rows(rows, update)
            factors[active] = factors[active] @ update
        whitened[active] = rows
        is_regular = min_distances > MIN_GRAM_DISTANCE
        has_converged = squared_errors < tol**2
        converged[active] = has_converged & is_regular
        active = active[is_regular & ~has_converged]
    return StackedShifts(
        shifts, whitened[:, order.argsort()], factors.mT * scales, converged
    )
