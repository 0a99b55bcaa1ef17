"""Solve the regular samples of a stack together, in NumPy.

This runs until `stacks.py` is compiled, since the uncompiled driver costs
milliseconds for each sample. A shape follows the driver's equivariant path: from the
mean and the covariance, by unaccelerated steps. There are no safeguards, so every
sample that is ill-conditioned, slow or ambiguous is left to the driver.

Rows are in columns: a stack has shape (stack, p, n).
"""

from typing import NamedTuple, cast

import numpy as np

from ..._tolerances import (
    COINCIDENCE_ATOL,
    DEFAULT_STEP_ROUNDING_ERROR,
    FLAT_OBJECTIVE_TOL_FACTOR,
    MAX_VECTORIZED_SQUARED_NORM,
    MIN_BATCHED_CONDITION,
    NEARLY_SOLVED_STEP_NORM,
    PAIR_CANCELLATION_RTOL,
    WEISZFELD_SUM_RTOL,
)
from ..._types import Booleans, Floats
from ..equations import DIFFERENCES, ROWS, EstimatingEquation
from ..linalg import get_diagonal, sum_squares
from ..medians import compute_medians
from ..rows import iterate_chunks
from .definitions import PAIR_SIGNS
from .driver import CONVERGED, DOMINANT_WEIGHT_FRACTION, IterationSettings
from .workspace import AVERAGE, Records

_MIN_STACK_SIZE = 4
_MAX_CHUNK_ELEMENTS = 2**17
_MAX_ITERATIONS = 200
_MAX_NEWTON_COLUMNS = 30
_MAX_GROWTH_RATIO = 300  # a shape that changes by more may be collapsing


class _StackSums(NamedTuple):
    """The sums of one pass, as in `SumBuffers`, and the centre's whitened shift."""

    scores: Floats  # (stack, p, n)
    scatter: Floats  # (stack, p, p)
    shift: Floats  # (stack, p, 1)
    shift_norm: Floats  # (stack,) as the stopping rule measures it
    is_regular: Booleans  # (stack,) the iteration may continue
    is_acceptable: Booleans  # (stack,) it may stop here


def solve_regular_samples(
    samples: Floats,
    equation: EstimatingEquation,
    settings: IterationSettings,
    centers: Floats,
    factors: Floats,
    states: Records,
    scores: Floats,
    scatters: Floats,
) -> None:
    """Write the outputs of `solve_stack`, and CONVERGED, for the regular samples."""
    stack_size, p, n = samples.shape
    given = settings.given
    is_pairwise = equation.source != ROWS
    elements_per_sample = max(n * max(p, n if is_pairwise else 1), factors[0].size)
    if (
        min(stack_size, _MAX_CHUNK_ELEMENTS // elements_per_sample) < _MIN_STACK_SIZE
        or equation.scaled
        or equation.split_column
        or (scatters.size and (equation.fit_location or equation.source > DIFFERENCES))
        or equation.lags < n - 1
        or (settings.fixed_steps and (equation.fit_location or equation.fit_shape))
        or (equation.fit_location and given.center.size)
        or (equation.fit_shape and given.factor.size)
    ):
        return
    for chunk in iterate_chunks(stack_size, elements_per_sample, _MAX_CHUNK_ELEMENTS):
        outputs = (centers[chunk], factors[chunk], states[chunk])
        _solve_chunk(
            samples[chunk], equation, settings, *outputs, scores[chunk], scatters[chunk]
        )


def _solve_chunk(
    samples: Floats,
    equation: EstimatingEquation,
    settings: IterationSettings,
    centers: Floats,
    factors: Floats,
    states: Records,
    scores: Floats,
    scatters: Floats,
) -> None:
    origins = compute_medians(samples)[..., None]
    if settings.given.center.size:
        origins[:] = settings.given.center.T
    deviations = samples - origins
    offset, factor, is_regular = _compute_start(deviations, equation, settings)
    tol = settings.tol / 10
    if not equation.fit_shape:
        tol = settings.tol * FLAT_OBJECTIVE_TOL_FACTOR
    tol = max(tol, DEFAULT_STEP_ROUNDING_ERROR)

    start_diagonals = get_diagonal(factor)
    active = np.arange(len(samples))
    for n_iter in range(1, min(max(settings.max_iter, 1), _MAX_ITERATIONS) + 1):
        z = _whiten_stack(deviations[active] - offset, factor)
        if equation.source == ROWS:
            sums = _sum_rows(z, equation)
        else:
            sums = _sum_pairs(z, samples[active], equation)
        is_regular &= sums.is_regular
        step_norm = sums.shift_norm
        if equation.fit_shape:
            update, shape_norm, is_nonsingular = _compute_shape_update(sums.scatter)
            growth = get_diagonal(factor) / start_diagonals[active]
            is_regular &= is_nonsingular
            is_regular &= growth.max(axis=1) < _MAX_GROWTH_RATIO * growth.min(axis=1)
            step_norm = np.maximum(step_norm, shape_norm)

        is_finished = ~is_regular | ~(step_norm >= tol)
        is_solved = is_regular & (step_norm < tol) & sums.is_acceptable
        if is_solved.any():
            solved = active[is_solved]
            centers[solved, 0] = (origins[solved] + offset[is_solved])[..., 0]
            if equation.fit_location and equation.source == ROWS:
                # A centre on a row must equal it, so that the row's sign is zero.
                sample, row = np.nonzero(~sums.scores[is_solved].any(axis=1))
                centers[solved[sample], 0] = samples[solved[sample], :, row]
            factors[solved] = factor[is_solved]
            states["status"][solved] = CONVERGED
            states["n_iter"][solved] = n_iter if settings.max_iter else 0
            if scores.size:
                scores[solved] = sums.scores[is_solved]
            if scatters.size:
                scatters[solved] = np.tril(sums.scatter[is_solved])
        if is_finished.all():
            return

        offset += factor @ sums.shift if factor.shape[-1] > 1 else factor * sums.shift
        if equation.fit_shape:
            factor = factor @ update
        active = active[~is_finished]
        offset = offset[~is_finished]
        factor = factor[~is_finished]
        is_regular = is_regular[~is_finished]


def _whiten_stack(columns: Floats, factors: Floats) -> Floats:
    if factors.shape[-1] == 1:
        return columns / factors
    return np.linalg.inv(factors.mT).mT @ columns


def _compute_squared_norms(z: Floats) -> Floats:
    """Return the squared norms of the columns: (stack, p, n) to (stack, 1, n)."""
    squared: Floats = np.einsum("skn,skn->sn", z, z)[:, None]
    return squared


def _factorize_scatters(scatters: Floats) -> tuple[Floats, Booleans]:
    """Return Cholesky factors of matrices with trace p, and which are nonsingular."""
    identity = np.eye(scatters.shape[-1])
    is_finite = np.isfinite(scatters).all(axis=(1, 2), keepdims=True)
    scatters = np.where(is_finite, scatters, 0)
    # Shrinking towards the identity keeps singular matrices from raising an error,
    # and does not move the fixed point.
    shrinkage = MIN_BATCHED_CONDITION / 10
    shrunk = (1 - shrinkage) * scatters + shrinkage * identity
    factors = cast(Floats, np.linalg.cholesky(shrunk))
    min_pivots = get_diagonal(factors).min(axis=1)
    return factors, min_pivots**2 > MIN_BATCHED_CONDITION


def _compute_start(
    deviations: Floats, equation: EstimatingEquation, settings: IterationSettings
) -> tuple[Floats, Floats, Booleans]:
    """Return the centre's offset, a factor, and whether that start is usable."""
    stack_size = len(deviations)
    offset = np.zeros_like(deviations[..., :1])
    if equation.fit_shape:
        means = deviations.mean(axis=2, keepdims=True)
        if equation.fit_location:
            offset = means
        centered = deviations - means
        scales = np.sqrt(np.vecdot(centered, centered))[..., None]
        centered /= scales
        factor, is_regular = _factorize_scatters(centered @ centered.mT)
        factor *= np.where(is_regular[:, None, None], scales, 1)
    else:
        given = settings.given.factor if settings.given.factor.size else np.ones((1, 1))
        factor = np.tile(given, (stack_size, 1, 1))
        is_regular = np.ones(stack_size, bool)
    squared_norms = _compute_squared_norms(_whiten_stack(deviations - offset, factor))
    median_squares = compute_medians(squared_norms)
    max_squares = squared_norms.max(axis=2)
    typical_norms = np.sqrt(np.where(median_squares, median_squares, max_squares))[
        ..., None
    ]
    is_regular &= (typical_norms[:, 0, 0] > 0) & np.isfinite(typical_norms[:, 0, 0])
    factor *= np.where(is_regular[:, None, None], typical_norms, 1)
    return offset, factor, is_regular


def _compute_shape_update(scatters: Floats) -> tuple[Floats, Floats, Booleans]:
    """Return Tyler's update of the factor, its norm, and whether it is nonsingular."""
    p = scatters.shape[-1]
    identity = np.eye(p)
    residuals = scatters * (p / scatters.trace(0, 1, 2))[:, None, None] - identity
    step_norms = np.sqrt(sum_squares(residuals)) / 2
    relaxation = np.where(step_norms < NEARLY_SOLVED_STEP_NORM, 1 + 2 / p, 1.0)
    updates, is_nonsingular = _factorize_scatters(
        identity + relaxation[:, None, None] * residuals
    )
    return updates, step_norms, is_nonsingular


def _sum_rows(z: Floats, equation: EstimatingEquation) -> _StackSums:
    """Sum over the signs of the whitened rows `z`."""
    stack_size, p, n = z.shape
    squared = _compute_squared_norms(z)
    is_regular = squared.max(axis=(1, 2)) < MAX_VECTORIZED_SQUARED_NORM
    weights = np.where(squared > COINCIDENCE_ATOL**2, squared**-0.5, 0)
    signs = z * weights
    has_scatter = equation.fit_shape or p <= _MAX_NEWTON_COLUMNS
    scatter = signs @ signs.mT if has_scatter or not equation.fit_location else z[:, :0]
    if not equation.fit_location:
        # Whether a row is within rounding error of the centre is left to the driver.
        is_regular &= weights.all(axis=(1, 2))
        no_shift = np.zeros((stack_size, p, 1))
        return _StackSums(
            signs, scatter, no_shift, np.zeros(stack_size), is_regular, is_regular
        )

    # The step of `compute_location_step`, which is exact for the nearest point y.
    nearest = np.take_along_axis(z, squared.argmin(axis=2, keepdims=True), 2)
    distance = np.sqrt(_compute_squared_norms(nearest))
    is_copy = _compute_squared_norms(z - nearest) <= COINCIDENCE_ATOL**2
    multiplicity = is_copy.sum(axis=2, keepdims=True)
    other_weights = np.where(is_copy, 0, weights)
    other_weight = other_weights.sum(axis=2, keepdims=True)
    resultant = z @ other_weights.mT - other_weight * nearest
    ratio = multiplicity / np.sqrt(_compute_squared_norms(resultant))
    shift = nearest + np.where(ratio < 1, 1 - ratio, 0) * resultant / other_weight
    starts_on_point = distance <= COINCIDENCE_ATOL
    ends_on_point = ratio * (1 + WEISZFELD_SUM_RTOL) >= 1
    is_strict_optimum = ratio > 1 + MIN_BATCHED_CONDITION

    total_weight = weights.sum(axis=2, keepdims=True)
    sign_sum = signs.sum(axis=2, keepdims=True)
    if equation.fit_shape:
        is_dominant = multiplicity >= DOMINANT_WEIGHT_FRACTION * total_weight * distance
        shift = np.where(is_dominant, shift, sign_sum / total_weight)
        shift = np.where(starts_on_point, nearest, shift)  # until the shape converges
        is_acceptable = ~starts_on_point | is_strict_optimum
    else:
        if has_scatter:
            shift = _try_newton_step(z, weights, shift, ends_on_point)
        # For collinear rows the median may be a segment, whose midpoint is required.
        products = scatter if has_scatter else signs.mT @ signs
        line_fraction = sum_squares(products) / products.trace(0, 1, 2) ** 2
        is_unique = (line_fraction < 1 - MIN_BATCHED_CONDITION)[:, None, None]
        is_unique |= starts_on_point & is_strict_optimum
        is_acceptable = is_unique & (starts_on_point == ends_on_point)
    shift_norm = np.sqrt(_compute_squared_norms(shift)) * np.maximum(
        total_weight / n, 1
    )
    return _StackSums(
        signs, scatter, shift, shift_norm[:, 0, 0], is_regular, is_acceptable[:, 0, 0]
    )


def _try_newton_step(
    z: Floats, weights: Floats, shift: Floats, ends_on_point: Booleans
) -> Floats:
    """Return Newton's step for the sum of distances, unless `shift` is better.

    Weiszfeld's step alone needs hundreds of iterations for blocks of a few rows.
    """
    p = z.shape[1]
    signs = np.nan_to_num(z * weights)
    diagonal = (1 + WEISZFELD_SUM_RTOL) * weights.sum(axis=2, keepdims=True)
    diagonal += WEISZFELD_SUM_RTOL
    hessian = diagonal * np.eye(p) - (signs * weights) @ signs.mT
    newton_shift = np.linalg.solve(hessian, signs.sum(axis=2, keepdims=True))
    newton_objective, objective = (
        np.sqrt(_compute_squared_norms(z - candidate)).sum(axis=2, keepdims=True)
        for candidate in (newton_shift, shift)
    )
    is_better = newton_objective < objective * (1 + WEISZFELD_SUM_RTOL)
    return np.where(is_better & ~ends_on_point, newton_shift, shift)


def _sum_pairs(z: Floats, samples: Floats, equation: EstimatingEquation) -> _StackSums:
    """Sum over the pairs of the whitened rows `z`, by the identity of `pairs`.

    A sample is irregular if two of its rows are close but not equal, or if a Walsh
    average is close to the centre.
    """
    stack_size, p, n = z.shape
    squared_norms = _compute_squared_norms(z)
    limits = PAIR_CANCELLATION_RTOL * np.maximum(squared_norms, 1)
    is_regular = squared_norms.max(axis=(1, 2)) < MAX_VECTORIZED_SQUARED_NORM
    scores = np.zeros_like(z)
    shift = np.zeros((stack_size, p, 1))
    shift_norm = np.zeros(stack_size)
    for pair_sign in PAIR_SIGNS[equation.source]:
        squared = np.zeros((stack_size, n, n))
        for column in z.swapaxes(0, 1):
            differences = column[:, :, None] - pair_sign * column[:, None]
            squared += np.square(differences, differences)
        if pair_sign != AVERAGE:
            squared[:, np.arange(n), np.arange(n)] = np.inf
        is_close = squared <= limits
        if is_close.any():
            sample, i, j = np.unravel_index(np.flatnonzero(is_close), is_close.shape)
            is_tie = (samples[sample, :, i] == samples[sample, :, j]).all(axis=1)
            is_regular[sample[~is_tie | (pair_sign == AVERAGE)]] = False
            squared[sample, i, j] = np.inf
        if equation.source != DIFFERENCES:
            np.sqrt(squared, squared)
        weights = np.reciprocal(squared, squared)
        weight_sums = np.ones((1, n)) @ weights
        row_sums = z * weight_sums - pair_sign * (z @ weights)
        scores += row_sums
        if pair_sign == AVERAGE and equation.fit_location:
            # The matrix holds each pair twice, but a row with itself only once.
            self_weights = get_diagonal(weights)[:, None]
            total_weight = (weight_sums + self_weights).sum(axis=2, keepdims=True)
            sign_sum = (row_sums / 2 + z * self_weights).sum(axis=2, keepdims=True)
            shift = sign_sum / total_weight
            mean_weight = total_weight / equation.n_points
            norm_scale = np.maximum(mean_weight, 1)
            scaled_shift_norm = np.sqrt(_compute_squared_norms(shift)) * norm_scale
            shift_norm = scaled_shift_norm[:, 0, 0]
    scatter = z[:, :0]
    if equation.source == DIFFERENCES:
        scatter = scores @ z.mT
    elif equation.fit_shape:
        scatter = scores @ scores.mT
    return _StackSums(scores, scatter, shift, shift_norm, is_regular, is_regular)
