"""The two updates: Weiszfeld's (1937) for a centre, and Tyler's (1987) for a shape.

With whitened points z, and weights w of 1/|z| and 1/|z|² (or Huber's, or t weights):

    center += factor @ sum(w z) / sum(w)
    factor @= cholesky(mean(w z z'))

For ranks, each row's rank replaces z/|z|. A *step* is a vector: the p entries of the
centre's whitened shift, then the packed rows of that Cholesky factor, with logarithms
on its diagonal. A step of zeros therefore changes nothing.
"""

import math
from functools import lru_cache

import numpy as np

from ..._tolerances import (
    COLLINEARITY_RTOL,
    MIN_SAFE_DIVISOR,
    MIN_SQUARED_STEP_PIVOT,
    WEISZFELD_SUM_RTOL,
)
from ..._types import Booleans, Floats
from ..equations import DIFFERENCES, ROWS, WALSH, EstimatingEquation
from ..linalg import try_cholesky
from .jit import register_jitable, register_jitable_for
from .row_sums import add_cross_products, whiten_point
from .vectors import (
    add_scaled,
    compute_norm,
    copy_vector,
    fill_vector,
    scale_vector,
    sum_products,
)
from .workspace import AVERAGE, KernelData, Record, SumBuffers, Whitening

_GAUSS_SEIDEL_PASSES = 4  # few, so that the step is bounded for nearly collinear data


@register_jitable
def compute_location_step(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    step: Floats,
    min_weight_fraction: float,
) -> bool:
    """Write the centre's shift to ``step[:p]``; True if it ends on the nearest point.

    Weiszfeld's step converges slowly near a data point. So the distance to the nearest
    point y, of multiplicity m, is kept exact, and only the others are majorised:

        shift = y + max(1 - m / |R|, 0) R / W,  R = sum(w (z - y)),  W = sum(w),

    with sums over the other points. ``sums.location[p]`` then becomes W. With the
    centre on y this is the step of Vardi and Zhang (2000, PNAS 97, 1423-1426).
    Weiszfeld's step is used if y has under `min_weight_fraction` of the total weight.
    """
    p: int = data.columns.shape[0]
    shift = step[:p]
    nearest = sums.nearest[0]
    distance = nearest["distance"]
    multiplicity = nearest["multiplicity"]
    total_weight: float = sums.location[p]
    copy_vector(shift, sums.location)
    if (
        equation.scaled
        or multiplicity == 0
        or multiplicity < min_weight_fraction * total_weight * distance
    ):
        scale_vector(shift, 1 / total_weight)
        return False

    point = sums.point
    whiten_point(
        data, whitening, nearest["first_row"], nearest["second_row"], AVERAGE, point
    )
    point_weight = multiplicity / distance if distance > MIN_SAFE_DIVISOR else 0.0
    other_weight = max(total_weight - point_weight, WEISZFELD_SUM_RTOL * total_weight)
    sums.location[p] = other_weight
    add_scaled(shift, -(point_weight + other_weight), point)  # now R
    resultant_norm = compute_norm(shift)
    ends_on_point: bool = resultant_norm <= multiplicity * (1 + WEISZFELD_SUM_RTOL)
    if ends_on_point:
        scale_vector(shift, 0.0)
    else:
        scale_vector(shift, (1 - multiplicity / resultant_norm) / other_weight)
    add_scaled(shift, 1.0, point)
    return ends_on_point


@register_jitable
def apply_over_relaxation(
    equation: EstimatingEquation, sums: SumBuffers, p: int, step: Floats, out: Floats
) -> None:
    """Write a lengthened `step` to `out`: a heuristic that speeds up convergence.

    For spherical data, an update leaves about 1/p of the error in the centre and
    2/(p + 2) of that in the shape. Huber and t weights leave less, like a larger p.
    """
    effective_dimension = p + equation.offset + equation.floor * equation.floor
    copy_vector(out, step)
    scale_vector(out[:p], 1 + 1 / effective_dimension)
    scale_vector(out[p:], 1 + 2 / effective_dimension)
    if equation.offset > 0 and equation.fit_shape:
        # With t weights an update leaves almost none of the error in the size.
        log_size = 0.0
        for k in range(p):
            log_size += step[_locate_diagonal(p, k)] / p
        for k in range(p):
            out[_locate_diagonal(p, k)] -= 2 / effective_dimension * log_size
    if equation.source != WALSH or sums.scatter.shape[0] == 0:
        return
    # The Hessian is close to a multiple of I - C, with C the rows' sign covariance.
    # Solve (I - C) out = step approximately.
    scatter = sums.scatter
    trace = MIN_SAFE_DIVISOR
    for k in range(p):
        trace += scatter[k, k]
    for _ in range(_GAUSS_SEIDEL_PASSES):
        for k in range(p):
            product = 0.0
            for m in range(p):
                product += scatter[max(k, m), min(k, m)] * out[m]
            out[k] = step[k] + product / trace


def _compute_rank_scatter_in_numpy(
    data: KernelData, ranks: Floats, out: Floats
) -> None:
    ranks = ranks[:, : data.n]
    row_weights = data.row_weights[0, : data.n] if data.row_weights.size else 1
    out[:-1, :-1] = np.tril((ranks * row_weights) @ ranks.T)


@register_jitable_for(_compute_rank_scatter_in_numpy)
def _compute_rank_scatter(data: KernelData, ranks: Floats, out: Floats) -> None:
    """Write the lower triangle of the weighted ``ranks @ ranks.T`` to `out`."""
    for k in range(ranks.shape[0]):
        fill_vector(out[k], 0.0)
    add_cross_products(out, ranks.shape[0], ranks, ranks, data.row_weights[0], data.n)


def _compute_packed_cholesky_by_rows(scatter: Floats, p: int, out: Floats) -> int:
    """Write the packed rows of the Cholesky factor of ``scatter[:p, :p]`` to `out`.

    Returns the first collinear column, or -1. Its pivot is raised to a positive floor.
    """
    collinear_column = -1
    row_k = 0  # where row k starts in `out`
    for k in range(p):
        row_m = 0
        for m in range(k + 1):
            remainder = scatter[k, m] - sum_products(
                out[row_k : row_k + m], out[row_m:]
            )
            if m < k:
                out[row_k + m] = remainder / out[row_m + m]
            else:
                floor = max(COLLINEARITY_RTOL * scatter[k, k], MIN_SQUARED_STEP_PIVOT)
                if remainder <= floor and collinear_column < 0:
                    collinear_column = k
                out[row_k + k] = math.sqrt(max(remainder, floor))
            row_m += m + 1
        row_k += k + 1
    return collinear_column


@lru_cache(4)
def _get_lower_triangle_mask(p: int) -> Booleans:
    return np.tri(p, dtype=bool)


def _compute_packed_cholesky(scatter: Floats, p: int, out: Floats) -> int:
    """Call LAPACK if no pivot is small. Kernels always factorise by rows."""
    factor = try_cholesky(scatter[:p, :p])
    floors = COLLINEARITY_RTOL * scatter.diagonal()[:p] + MIN_SQUARED_STEP_PIVOT
    if factor is None or not (factor.diagonal() ** 2 > 2 * floors).all():
        return _compute_packed_cholesky_by_rows(scatter, p, out)
    out[:] = factor[_get_lower_triangle_mask(p)]
    return -1


register_jitable_for(_compute_packed_cholesky)(_compute_packed_cholesky_by_rows)


@register_jitable
def _locate_diagonal(p: int, k: int) -> int:
    """Return the index in a step of entry (k, k) of the factor's update."""
    return p + k * (k + 3) // 2


@register_jitable
def compute_shape_step(
    data: KernelData,
    equation: EstimatingEquation,
    sums: SumBuffers,
    step: Floats,
    is_unaccelerated: bool,
) -> int:
    """Write Tyler's update to ``step[p:]``; return the first collinear column, or -1.

    ``step[:p]`` must hold the centre's shift. ``sums.scatter`` is overwritten.
    """
    p = data.columns.shape[0]
    scatter = sums.scatter
    if equation.source > DIFFERENCES:
        _compute_rank_scatter(data, sums.scores, scatter)
    elif equation.source == ROWS and equation.scaled and equation.fit_location:
        for k in range(p):  # take the scatter about the shifted centre
            row = scatter[k, : k + 1]
            add_scaled(row, step[k] * scatter[p, p] - scatter[p, k], step)
            add_scaled(row, -step[k], scatter[p])
    collinear_column = _compute_packed_cholesky(scatter, p, step[p:])

    if not equation.scaled:  # keep the determinant
        log_divisor = 0.0
        for k in range(p):
            log_divisor += np.log(step[_locate_diagonal(p, k)]) / p
        divisor = np.exp(log_divisor)
    elif equation.offset > 0 and not is_unaccelerated:
        # t weights have mean 1 at the solution. Dividing by their sum converges faster.
        divisor = np.sqrt(scatter[p, p])
    else:
        divisor = np.sqrt(equation.n_points * equation.consistency)
    scale_vector(step[p:], 1 / divisor)
    for k in range(p):
        index = _locate_diagonal(p, k)
        step[index] = np.log(step[index])
    return collinear_column


@register_jitable
def compute_invariant_shape_norm(step: Floats, p: int) -> float:
    """Return a norm of ``step[p:]`` that is affine invariant to first order.

    An update I + E of the factor changes the shape by E + E'. This is the Frobenius
    norm of that change over sqrt(2), in which the diagonal of E counts twice.
    """
    squared_norm = sum_products(step[p:], step[p:])
    for k in range(p):
        diagonal_entry = step[_locate_diagonal(p, k)]
        squared_norm += diagonal_entry * diagonal_entry
    return math.sqrt(squared_norm)


def _update_center_in_numpy(whitening: Whitening, step: Floats) -> None:
    center, factor = whitening
    p = center.shape[1]
    shift = center[1] + (
        factor @ step[:p] if len(factor) == p else factor[0] * step[:p]
    )
    high = center[0] + shift
    center[1] = shift - (high - center[0])
    center[0] = high


@register_jitable_for(_update_center_in_numpy)
def _update_center(whitening: Whitening, step: Floats) -> None:
    """Add ``factor @ step[:p]`` to the centre, by compensated summation."""
    center, factor = whitening
    p = center.shape[1]
    for k in range(p):
        shift = center[1, k]
        if factor.shape[0] < p:
            shift += factor[0, 0] * step[k]
        else:
            shift += sum_products(factor[k, : k + 1], step)
        high = center[0, k] + shift
        center[1, k] = shift - (high - center[0, k])
        center[0, k] = high


def _update_factor_in_numpy(factor: Floats, step: Floats) -> None:
    p = len(factor)
    update = np.zeros_like(factor)
    update[_get_lower_triangle_mask(p)] = step[p:]
    np.fill_diagonal(update, np.exp(update.diagonal()))
    factor @= update


@register_jitable_for(_update_factor_in_numpy)
def _update_factor(factor: Floats, step: Floats) -> None:
    """Multiply `factor` on the right by the triangular matrix of ``step[p:]``."""
    p = factor.shape[0]
    for k in range(p):
        index = _locate_diagonal(p, k)
        step[index] = np.exp(step[index])
        row_m = p  # where row m of the update starts in `step`
        for m in range(k + 1):  # in place, since entry (k, m) is not read again
            entry = factor[k, m]
            factor[k, m] = 0.0
            add_scaled(factor[k, : m + 1], entry, step[row_m:])
            row_m += m + 1


@register_jitable
def apply_step(
    equation: EstimatingEquation, whitening: Whitening, step: Floats
) -> None:
    """Update `whitening` in place. The logarithms in `step` may be overwritten."""
    if equation.fit_location:
        _update_center(whitening, step)
    if equation.fit_shape:
        _update_factor(whitening.factor, step)


@register_jitable
def set_center_to_data_point(
    data: KernelData, whitening: Whitening, nearest: Record
) -> None:
    """Set the centre exactly to the nearest point."""
    i = nearest["first_row"]
    j = nearest["second_row"]
    for k in range(data.columns.shape[0]):
        whitening.center[0, k] = data.columns[k, i] / 2 + data.columns[k, j] / 2
        whitening.center[1, k] = 0.0
