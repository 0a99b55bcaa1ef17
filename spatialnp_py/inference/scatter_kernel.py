"""Bounded U-statistics of scatter, and their jackknife pseudo-values.

The *kernel* of a difference d between two rows is ``d d' / (|d|^2 + c^2)``. The spread
is its trace, for rows with a median norm of 1. The shape is its traceless part for
c = 0, which no scale affects. Arrays have a leading axis over the s samples of a stack.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._numerics.linalg import sum_squares
from .._numerics.rows import iterate_chunks
from .._tolerances import GRAM_TIE_RTOL, MIN_SQUARED_DIFFERENCE
from .._types import Floats

MAX_CORRELATED_COLUMNS = 50  # with more, only the kernel's diagonal is compared
_KERNEL_OFFSET = 2.0  # c^2: a typical squared difference of rows with norm 1
_CHUNK_ELEMENT_COUNT = 2**15
_MIN_CHUNK_ROWS = 64  # with fewer, matrix products are limited by memory


def count_shape_entries(p: int) -> int:
    """Return how many entries of the (p, p) kernel the shape test compares."""
    return p * (p + 1) // 2 if p <= MAX_CORRELATED_COLUMNS else p


def _compute_outer_product_entries(left: Floats, right: Floats, aspect: str) -> Floats:
    """Return the tested entries of each row's symmetrized ``left right'``: (s, m, d).

    For "spread" that is the trace. For "shape" it is the traceless part, scaled to
    preserve the Frobenius norm; with too many columns, only its diagonal.
    """
    p = left.shape[-1]
    trace = np.vecdot(left, right)[..., None]
    if aspect == "spread":
        return np.asarray(trace)
    diagonal: Floats = left * right - trace / p
    if p > MAX_CORRELATED_COLUMNS:
        return diagonal
    i, j = np.triu_indices(p, 1)
    off_diagonal = left[..., i] * right[..., j] + left[..., j] * right[..., i]
    return np.dstack([diagonal, off_diagonal / 2**0.5])


def _factorize_quartic_distances(rows: Floats) -> tuple[Floats, Floats]:
    """Return L and R such that ``(L @ R.T)[i, j] = sum((rows[i] - rows[j])**4)``."""
    squares = rows**2
    cubes = squares * rows
    quartic_sums = np.vecdot(squares, squares)[..., None]
    ones = np.ones_like(quartic_sums)
    left = np.dstack([quartic_sums, ones, 6 * squares, -4 * cubes, -4 * rows])
    right = np.dstack([ones, quartic_sums, squares, rows, cubes])
    return left, right


def _iterate_pair_weights(
    rows: Floats, offset: float
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Yield chunks of rows i, with ``|d|^2`` and ``1 / (|d|^2 + offset)`` for all j.

    d is ``x_i - x_j``. The weight of tied rows is zero.
    """
    stack_size, m, _ = rows.shape
    squared_norms = np.vecdot(rows, rows)[..., None]
    ones = np.ones_like(squared_norms)
    left = np.dstack([-2 * rows, squared_norms, ones])
    right = np.dstack([rows, ones, squared_norms]).mT
    min_distances = GRAM_TIE_RTOL * squared_norms + MIN_SQUARED_DIFFERENCE
    for chunk in iterate_chunks(
        m, stack_size * m, _CHUNK_ELEMENT_COUNT, min_items=_MIN_CHUNK_ROWS
    ):
        squared_distances = left[:, chunk] @ right
        is_tied = squared_distances <= min_distances[:, chunk]
        denominators = squared_distances + offset
        denominators[is_tied] = np.inf
        yield chunk, squared_distances, 1 / denominators


def _sum_pair_kernels(rows: Floats, aspect: str) -> tuple[Floats, Floats]:
    """Return the kernel's row sums, (s, m, d), and its sum of squares over all pairs.

    Expanding ``(x_i - x_j)(x_i - x_j)'`` turns the sums into matrix products with the
    weights ``1 / (|x_i - x_j|^2 + c^2)``.
    """
    stack_size, m, p = rows.shape
    row_entries = _compute_outer_product_entries(rows, rows, aspect)
    # A kernel's sum of squares is this multiple of its squared trace, plus, if only the
    # diagonal is tested, the diagonal's sum of squares.
    is_diagonal_only = aspect == "shape" and p > MAX_CORRELATED_COLUMNS
    if is_diagonal_only:
        trace_multiplier = -1 / p
        quartic_left, quartic_right = _factorize_quartic_distances(rows)
    elif aspect == "shape":
        trace_multiplier = 1 - 1 / p
    else:
        trace_multiplier = 1.0

    summands = np.dstack([rows, np.ones((stack_size, m, 1)), row_entries])
    sums = np.empty(summands.shape)
    total_squares = np.zeros(stack_size)
    offset = _KERNEL_OFFSET if aspect == "spread" else 0.0
    for chunk, squared_distances, weights in _iterate_pair_weights(rows, offset):
        sums[:, chunk] = weights @ summands
        total_squares += trace_multiplier * sum_squares(squared_distances * weights)
        if is_diagonal_only:
            quartic_distances = quartic_left[:, chunk] @ quartic_right.mT
            total_squares += np.vecdot(weights**2, quartic_distances).sum(axis=1)
    cross_terms = _compute_outer_product_entries(rows, sums[..., :p], aspect)
    row_sums = sums[..., p, None] * row_entries - 2 * cross_terms + sums[..., p + 1 :]
    return row_sums, total_squares


def compute_mean_kernel(rows: Floats) -> Floats:
    """Return the (s, p, p) mean of the kernel over all pairs of (s, m, p) `rows`."""
    m = rows.shape[1]
    weighted_differences = np.empty(rows.shape)  # sum_j w_ij (x_i - x_j)
    for chunk, _, weights in _iterate_pair_weights(rows, _KERNEL_OFFSET):
        totals = weights.sum(axis=-1, keepdims=True)
        weighted_differences[:, chunk] = totals * rows[:, chunk] - weights @ rows
    return np.asarray(rows.mT @ weighted_differences * (2 / (m * (m - 1))))


class Jackknife(NamedTuple):
    """The jackknife of a subsample's U-statistic."""

    mean: Floats  # (s, 1, d), the U-statistic
    deviations: Floats  # (s, m, d), the pseudo-values minus `mean`
    # (s,), the upward bias of their total variance, which counts the second-order term
    # of the Hoeffding decomposition twice.
    variance_bias: Floats


def compute_jackknife(rows: Floats, aspect: str) -> Jackknife:
    """Return the jackknife of the kernel's `aspect`, for (s, m, p) `rows`; m >= 4."""
    m = rows.shape[1]
    row_sums, total_squares = _sum_pair_kernels(rows, aspect)
    mean = row_sums.mean(axis=1, keepdims=True) / (m - 1)
    row_sums -= (m - 1) * mean
    # The residual sum of squares of the pairs, after their mean and the row effects.
    centered_squares = total_squares - m * (m - 1) * sum_squares(mean)
    residual_squares = centered_squares - 2 * sum_squares(row_sums) / (m - 2)
    residual_variance = np.maximum(residual_squares, 0) / (m * (m - 3))
    variance_bias = residual_variance * 2 * m / ((m - 1) * (m - 2))
    return Jackknife(mean, 2 * row_sums / (m - 2), variance_bias)
