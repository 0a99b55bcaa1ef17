"""Exact moments of a sum of squared scores, over all permutations or sign flips.

The statistics are quadratic forms, so their first three moments have closed forms,
which tests/inference/test_moments.py checks against full enumeration. Every array has
a leading axis over the samples of a stack, and each moment has shape (stack,).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._numerics.grouping import compute_smaller_gram
from ..._numerics.linalg import sum_squares
from ..._types import Floats, Integers

# With more rows than this and than 4p, the asymptotic third moment is used.
_MAX_ROWS_FOR_EXACT_THIRD_MOMENT = 1000


class GramParts(NamedTuple):
    """The Gram matrix G of centered rows, in components that permutations do not mix.

    They are a multiple of the centering matrix, a component determined by G's centered
    diagonal, and a remainder with zero diagonal and zero row sums.
    """

    trace: Floats | float
    diagonal: Floats | float  # sum_i (G_ii - trace / n)^2
    remainder: Floats | float  # its sum of squares


def _decompose_gram(
    n: int,
    trace: Floats | float,
    diagonal_squares: Floats | float,
    total_squares: Floats | float,
) -> GramParts:
    """Decompose G, given the sums of squares of its diagonal and of all its entries."""
    diagonal = diagonal_squares - trace * trace / n
    remainder = total_squares - trace * trace / (n - 1) - diagonal * (n / max(n - 2, 1))
    return GramParts(trace, diagonal, remainder)


def decompose_score_gram(scores: Floats) -> GramParts:
    """Decompose SS', for centered (stack, n, p) scores S."""
    squared_norms = np.einsum("...i,...i->...", scores, scores)
    trace = squared_norms.sum(axis=-1)
    diagonal_squares = np.vecdot(squared_norms, squared_norms)
    total_squares = sum_squares(compute_smaller_gram(scores))
    return _decompose_gram(scores.shape[-2], trace, diagonal_squares, total_squares)


def decompose_group_gram(sizes: Integers) -> GramParts:
    """Decompose TT', for orthonormal contrasts T among groups with these sizes."""
    size_list = sizes.tolist()
    df = len(size_list) - 1
    n = sum(size_list)
    diagonal_squares = sum(size * (1 / size - 1 / n) ** 2 for size in size_list)
    return _decompose_gram(n, df, diagonal_squares, df)


def compute_permutation_moments(
    left: GramParts, right: GramParts, n: int
) -> tuple[Floats, Floats]:
    """Return the mean and variance of ``n |L'R|^2`` over permutations of R's rows.

    `left` and `right` decompose LL' and RR'. The mean is n / (n - 1) times the product
    of the traces. Each other component adds n^2 times the product of its two squared
    norms, over its dimension, to the variance: n - 1 and n (n - 3) / 2.
    """
    diagonal_factor = n * n / max(n - 2, 1) ** 2 / (n - 1)
    remainder_factor = 2 / (n * max(n - 3, 1))
    variance = left.diagonal * right.diagonal * diagonal_factor
    variance = variance + left.remainder * right.remainder * remainder_factor
    mean = left.trace * right.trace * (n / (n - 1))
    return np.asarray(mean), np.asarray(n * n * variance)


def _sum_products(left: Floats, right: Floats) -> Floats:
    """Return the Frobenius inner products of two stacks of matrices."""
    return np.asarray(np.einsum("...ij,...ij->...", left, right))


class _CubicInvariants(NamedTuple):
    """Permutation-invariant sums of a Gram matrix's diagonal d and remainder R."""

    diagonal_cubes: Floats  # sum d_i^3
    diagonal_form: Floats  # sum d_i R_ij d_j
    weighted_squares: Floats  # sum d_i R_ij^2
    cubes: Floats  # sum R_ij^3
    triangles: Floats  # tr R^3


def _compute_cubic_invariants(rows: Floats) -> _CubicInvariants:
    """Return the invariants of the Gram matrix of centered (stack, n, p) rows."""
    n = rows.shape[-2]
    remainder = rows @ rows.mT
    diagonal_view = np.einsum("...ii->...i", remainder)
    trace = diagonal_view.sum(axis=-1, keepdims=True)
    diagonal = (diagonal_view - trace / n) * (n / (n - 2))
    margin = diagonal / n + trace / (2 * n * (n - 1))
    remainder += margin[..., None, :]
    remainder += margin[..., None]
    removed_diagonal = diagonal_view.copy()
    diagonal_view[...] = 0
    squared = remainder * remainder
    squared_row_norms = squared.sum(axis=-1)
    # R is the Gram matrix less a diagonal, plus margins that vanish between two R's.
    triangles = sum_squares(remainder @ rows) - np.vecdot(
        removed_diagonal, squared_row_norms
    )
    return _CubicInvariants(
        np.vecdot(diagonal, diagonal**2),
        np.vecdot(diagonal, np.vecdot(remainder, diagonal[..., None, :])),
        np.vecdot(diagonal, squared_row_norms),
        _sum_products(squared, remainder),
        triangles,
    )


def _compute_gram_eigenvalues(rows: Floats) -> Floats:
    """Return the eigenvalues of the smaller Gram matrix, in descending order."""
    return np.asarray(np.linalg.eigvalsh(compute_smaller_gram(rows))[..., ::-1])


def compute_permutation_third_moment_and_bound(
    left: Floats, right: Floats
) -> tuple[Floats, Floats]:
    """Return the third central moment of ``n |left' right|^2``, and an upper bound.

    The sides are centered, with shapes (..., n, q) and (..., n, p). With a and b the
    sorted eigenvalues of their Gram matrices, the bound is ``n sum a_k b_k``, by von
    Neumann's trace inequality, and the asymptotic moment is ``8 sum a^3 sum b^3``.
    """
    n, p = right.shape[-2:]
    left_values = _compute_gram_eigenvalues(left)
    right_values = _compute_gram_eigenvalues(right)
    rank = min(left_values.shape[-1], right_values.shape[-1])
    bound = n * np.vecdot(left_values[..., :rank], right_values[..., :rank])
    if n > max(_MAX_ROWS_FOR_EXACT_THIRD_MOMENT, 4 * p):
        return 8 * (left_values**3).sum(axis=-1) * (right_values**3).sum(axis=-1), bound
    return _compute_exact_third_moment(left, right), bound


def _compute_exact_third_moment(left: Floats, right: Floats) -> Floats:
    """Expand the cube of the centered statistic by its patterns of equal row indices.

    A pattern with k distinct indices contributes the product of the two sides' sums
    over that pattern, divided by n (n - 1) ... (n - k + 1). Because the remainders
    have zero row sums, every such sum reduces to the `_CubicInvariants`.
    """
    n = right.shape[-2]
    first = _compute_cubic_invariants(left)
    second = _compute_cubic_invariants(right)
    products = _CubicInvariants(*map(np.multiply, first, second))
    # The patterns R_ij R_jk R_kl, and those whose factors do not all share indices.
    paths = (first.triangles - first.cubes) * (second.triangles - second.cubes)
    disconnected = (first.triangles - 2 * first.cubes) * (
        second.triangles - 2 * second.cubes
    )
    n2, n3, n4, n5, n6 = (float(math.perm(n, k)) for k in range(2, 7))
    ratio = (n - 2) / n
    third_moment = (
        products.diagonal_cubes * ratio**2 / (n - 1)
        + 6 * products.diagonal_form * ratio**2 / (n * (n - 3))
        + 3 * products.weighted_squares * ratio * (4 / n2 + 20 / n3 + 52 / n4 + 64 / n5)
        + products.cubes * (4 / n2 + 24 / n3 + 56 / n4)
        + products.triangles * 8 / n3
        + paths * 24 / n4
        + disconnected * (48 / n5 + 64 / n6)
    )
    return np.asarray(n**3 * third_moment)


def compute_block_moments(scores: Floats) -> tuple[Floats, Floats]:
    """Return the mean and variance of ``|sum_b S_b|^2`` over permutations in blocks.

    `scores` has shape (stack, block_count, size, p), and each block S_b is centered. If
    size is 1, the blocks' signs are flipped instead. The mean is ``sum_b |S_b|^2``, and
    the variance is ``2 / max(size - 1, 1) * sum_{b != c} |S_b S_c'|^2``.
    """
    stack_size, _, size, p = scores.shape
    rows = scores.reshape(stack_size, -1, p)
    block_grams = np.einsum("...ik,...jk->...ij", scores, scores)
    within_blocks = sum_squares(block_grams).sum(axis=-1)
    between_blocks = sum_squares(compute_smaller_gram(rows)) - within_blocks
    return sum_squares(rows), between_blocks * (2 / max(size - 1, 1))


def compute_block_third_moment_and_bound(scores: Floats) -> tuple[Floats, Floats]:
    """Return the third central moment of ``|sum_b S_b|^2``, and an upper bound.

    `scores` is as in `compute_block_moments`. With G the rows' Gram matrix without its
    diagonal blocks and df = max(size - 1, 1), the moment is ``8 tr G^3 / df^2``, plus
    ``4 size / (df (size - 2)) sum G_ij^3`` if size > 2. The bound is block_count times
    the sum of the df largest eigenvalues of the whole Gram matrix.
    """
    stack_size, block_count, size, p = scores.shape
    rows = scores.reshape(stack_size, -1, p)
    df = max(size - 1, 1)
    eigenvalues = _compute_gram_eigenvalues(rows)
    bound = block_count * eigenvalues[..., :df].sum(axis=-1)
    if block_count * size > max(_MAX_ROWS_FOR_EXACT_THIRD_MOMENT, 4 * p):
        return 8 * (eigenvalues**3).sum(axis=-1) / df**2, bound
    gram = rows @ rows.mT
    blocked_view = gram.reshape(stack_size, block_count, size, block_count, size)
    np.einsum("sbibj->sbij", blocked_view)[...] = 0
    # One factor of tr G^3 is SS' less its diagonal blocks, which avoids n^3 time.
    block_rows = gram.reshape(stack_size, block_count, size, -1)
    removed = _sum_products(block_rows @ block_rows.mT, scores @ scores.mT).sum(axis=-1)
    third_moment = 8 * (sum_squares(gram @ rows) - removed) / df**2
    if size > 2:
        third_moment += 4 * size / (df * (size - 2)) * _sum_products(gram * gram, gram)
    return third_moment, bound


def compute_beta_tail(
    statistic: Floats,
    mean: Floats,
    variance: Floats,
    third_moment: Floats,
    bound: Floats,
) -> Floats:
    """Return the upper tail of the beta distribution with these moments and maximum.

    ``(bound - statistic) / width`` is taken as Beta(a, b), with a, b and the width
    solved from the three moments. The result is NaN if there is no solution. It is
    exact for Hotelling's statistic of normal data, and tends to Pearson's type III
    approximation as `bound` grows.
    """
    with np.errstate(all="ignore"):
        # The mean, coefficient of variation and skewness of ``bound - statistic``.
        reflected_mean = bound - mean
        cv = variance**0.5 / reflected_mean
        skewness = -third_moment / variance**1.5
        has_solution = (cv - 1 / cv < skewness) & (skewness < 2 * cv)
        a_plus_b = (1 + skewness * cv - cv**2) / (cv**2 - cv * skewness / 2)
        width = reflected_mean * (1 + cv**2 * (a_plus_b + 1))
        a = a_plus_b * reflected_mean / width
        quantile = np.clip((bound - statistic) / width, 0, 1)
    return np.where(has_solution, special.betainc(a, a_plus_b - a, quantile), np.nan)
