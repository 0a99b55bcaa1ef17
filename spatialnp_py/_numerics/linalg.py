"""Cholesky factors, whitening and other small matrix functions.

A `factor` is lower triangular, and the scatter is ``factor @ factor.T``. A factor of
shape (1, 1) stands for a multiple of the identity. In shapes, ``...`` is a stack.
"""

import math
from typing import Any, cast

import numpy as np

from .._errors import DataError, RankDeficientError
from .._input.sample import Sample
from .._tolerances import (
    COLLINEARITY_RTOL,
    GRAM_PIVOT_ATOL,
    GRAM_PIVOT_RTOL,
    MAX_SHAPE_PIVOT,
    MIN_SHAPE_PIVOT,
)
from .._types import Floats
from .rows import MIN_CHUNK_ROWS, iterate_chunks

_MAX_DENSE_IDENTITY_SIZE = 2000


def try_cholesky(matrix: Floats) -> Floats | None:
    """Return the lower Cholesky factor; None if `matrix` is not positive definite."""
    try:
        return cast(Floats, np.linalg.cholesky(matrix))
    except np.linalg.LinAlgError:
        return None


def get_diagonal(matrix: Floats) -> Floats:
    """Return a read-only view of the diagonal: (..., p, p) to (..., p)."""
    return matrix.diagonal(0, -2, -1)


def sum_squares(matrix: Floats) -> Any:
    """Return the squared Frobenius norm: a float, or an array for a stack."""
    return np.einsum("...ij,...ij->...", matrix, matrix)


def build_rank_deficient_error(
    sample: Sample, column: int, stack_index: int, is_constant: bool
) -> RankDeficientError:
    """Return the error for a `column` that is constant or collinear."""
    rows = sample.values.reshape(-1, sample.n, sample.p)[stack_index]
    if sample.p > 1 and (rows == rows[0]).all():
        return RankDeficientError(
            f"All rows of {sample.format_name(stack_index)} are equal: every column is "
            'constant, so no shape exists. A location or scores need shape="identity".'
        )
    defect = "constant" if is_constant else "collinear with the columns before it"
    return RankDeficientError(
        f"The data do not span their {sample.p} dimension(s): "
        f"{sample.describe_column(column, stack_index)} is {defect}. Drop that column."
    )


def build_variance_range_error(sample: Sample) -> DataError:
    """Return the error for a scatter that would overflow or underflow."""
    return DataError(
        f"The variances of {sample.name} are too large or too small for floating "
        "point. Change its units."
    )


def compute_gram_factor(rows: Floats, sample: Sample) -> Floats:
    """Return the Cholesky factor of ``rows.T @ rows``: (..., n, p) to (..., p, p).

    Raises `RankDeficientError`, which names the dependent column of `sample`.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        gram = rows.mT @ rows
    factor = try_cholesky(gram)
    min_squared_pivots = GRAM_PIVOT_RTOL * get_diagonal(gram) + GRAM_PIVOT_ATOL
    if factor is not None and (get_diagonal(factor) ** 2 > min_squared_pivots).all():
        return factor

    # Squaring lost precision or range, which a QR decomposition keeps.
    upper = cast(Floats, np.linalg.qr(rows, mode="r"))
    pivots = get_diagonal(upper)
    column_norms = np.hypot.reduce(upper, axis=-2)
    is_dependent = np.abs(pivots) <= COLLINEARITY_RTOL**0.5 * column_norms
    if is_dependent.any():
        index = tuple(np.argwhere(is_dependent)[0])
        stack_index = index[0] if rows.ndim > 2 else 0
        is_constant = column_norms[index] == 0
        raise build_rank_deficient_error(sample, index[-1], stack_index, is_constant)
    upper = upper * np.sign(pivots)[..., None]
    return upper.mT


def center_columns(values: Floats) -> Floats:
    """Subtract each column's mean, in (..., n, p). A constant becomes exactly zero."""
    n = values.shape[-2]
    centered = values - values[..., :1, :]
    centered -= (np.full(n, 1 / n) @ centered)[..., None, :]
    return centered


def compute_covariance_factor(sample: Sample) -> Floats:
    """Return the Cholesky factor of the sample covariance, with divisor n - 1."""
    gram_factor = compute_gram_factor(center_columns(sample.values), sample)
    return gram_factor / math.sqrt(sample.n - 1)


def whiten_rows(rows: Floats, factor: Floats) -> Floats:
    """Return ``rows @ inverse(factor).T``, for `rows` of shape (..., n, p)."""
    if factor.shape[-1] == 1:
        return rows / factor
    # An upper triangle is inverted without pivoting, so column scales do not mix.
    return rows @ np.linalg.inv(factor.mT)


def whiten_preserving_ties(rows: Floats, factor: Floats) -> Floats:
    """Like `whiten_rows`, but equal rows stay exactly equal.

    A BLAS product may round equal rows differently; elementwise substitution cannot.
    """
    if factor.shape[-1] == 1:
        return rows / factor
    columns = rows.mT.copy()
    n = rows.shape[-2]
    for chunk in iterate_chunks(n, rows.size // (n or 1), min_items=MIN_CHUNK_ROWS):
        z = columns[..., chunk]
        for k in range(factor.shape[-1]):
            z[..., k, :] /= factor[..., k, k, None]
            z[..., k + 1 :, :] -= factor[..., k + 1 :, k, None] * z[..., None, k, :]
    return columns.mT


def compute_symmetric_root_rotation(factor: Floats) -> Floats:
    """Return the orthogonal (p, p) matrix Q for which ``factor @ Q`` is symmetric.

    If z is whitened by `factor`, ``z @ Q`` is whitened by the symmetric square root of
    the scatter. Q is the orthogonal factor in the polar decomposition of ``factor.T``.
    """
    # With the largest rows first, the SVD resolves columns of very different scales.
    order = np.argsort(-np.abs(factor).max(axis=1))
    left, _, right = np.linalg.svd(factor[order].T)
    rotation = np.empty_like(factor)
    rotation[:, order] = left @ right
    return rotation


def compute_shape_matrix(factor: Floats, normalize: str = "det") -> Floats:
    """Return ``factor @ factor.T`` with determinant 1, trace p or first entry 1."""
    pivots = get_diagonal(factor).tolist()
    if normalize == "det":
        scale = math.exp(sum(map(math.log, pivots)) / len(pivots))
    elif normalize == "trace":
        scale = math.hypot(*factor.flat) / math.sqrt(len(pivots))
    else:
        scale = pivots[0]
    if (
        not MIN_SHAPE_PIVOT
        < min(pivots) / scale
        <= max(pivots) / scale
        < MAX_SHAPE_PIVOT
    ):
        raise DataError(
            "The columns' scales differ too much for their shape matrix to fit in "
            "floating point. Change their units."
        )
    normalized_factor = factor / scale
    shape: Floats = normalized_factor.dot(normalized_factor.T)
    return shape


def make_identity(p: int) -> Floats:
    """Return the identity matrix; for large `p`, a read-only view of 2p - 1 numbers."""
    if p <= _MAX_DENSE_IDENTITY_SIZE:
        return np.eye(p)
    unit_vector = np.eye(1, 2 * p - 1, p - 1)[0]
    return np.lib.stride_tricks.sliding_window_view(unit_vector, p)[::-1]


def symmetrize_lower(lower: Floats) -> Floats:
    """Return the symmetric (..., p, p) matrix of a lower-triangular one."""
    symmetric = lower + lower.mT
    np.einsum("...ii->...i", symmetric)[...] /= 2
    return symmetric
