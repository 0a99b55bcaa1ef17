"""Pairwise-difference covariances (Weeraratne, Hunt and Kurz 2025).

With a_ij the scaled difference of rows i and j, and ``s_i = Σ_j a_ij``, each kind is
``(Σ_i s_i s_i' + Σ_ij a_ij a_ij') / (n² (n - 1))``. The kinds differ in the scaling.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import document_shared_keywords
from .._input.options import validate_choice
from .._input.sample import Sample
from .._input.size_checks import check_min_rows, check_square_matrix_memory
from .._input.tables import read_sample
from .._numerics.linalg import build_variance_range_error
from .._numerics.parallel import ProgressBar
from .._tolerances import (
    LSPDC_RESIDUAL_RTOL,
    MAX_PDC_COLUMN_RANGE,
    MIN_PDC_COLUMN_RANGE,
    NYSTROM_EIGENVALUE_RTOL,
)
from .._types import Floats, Labelled, NanPolicy
from .columns import check_total_weight, get_row_weights, scale_by_root_weights

PdcKind: TypeAlias = Literal["pdc", "spdc", "lspdc", "maxpdc", "rpdc"]
PDC_KINDS = ("pdc", "spdc", "lspdc", "maxpdc", "rpdc")

_CACHE_ELEMENT_COUNT = 2**15  # differences computed at once, to stay in the CPU cache
_MAX_NYSTROM_PASSES = 8


class ScaledRows(NamedTuple):
    """The standardised data ``rows = (X - means) / divisors``."""

    rows: Floats  # (n, p)
    means: Floats  # (p,)
    divisors: Floats  # (p,)


@document_shared_keywords
def pdc_covariance(
    X: ArrayLike,
    *,
    kind: PdcKind = "pdc",
    weights: ArrayLike | None = None,
    nan_policy: NanPolicy = "raise",
) -> Labelled:
    """Estimate a covariance from rescaled differences between rows.

    All kinds but "lspdc" are the sample covariance of rescaled variables,
    times (n + 2) / n. None resists outliers.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Observations in rows; there may be more columns than rows.
    kind : {"pdc", "spdc", "lspdc", "maxpdc", "rpdc"}, default="pdc"
        What a difference is divided by:

        - "pdc": nothing, giving a multiple of the sample covariance;
        - "spdc": the standard deviation of each variable's differences,
          giving a multiple of the correlation matrix;
        - "lspdc": for each variable, the root of the sum of its variances
          without the one row and without the other;
        - "maxpdc": the largest range of any variable;
        - "rpdc": twice each variable's range.
    %(weights)s
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError or are dropped.

    Returns
    -------
    ndarray or DataFrame of shape (n_features, n_features)
        A constant variable's row and column are zero.

    See Also
    --------
    PairwiseDifferencePCA : The eigenvectors, without forming this matrix.

    Notes
    -----
    The scale is that of the paper's equations; its code listing is n times
    smaller. Time grows quadratically with the rows for "lspdc", else linearly.

    References
    ----------
    .. [1] Weeraratne, Hunt and Kurz (2025), Principal Component Analysis When
       n < p: Challenges and Solutions. Preprint.

    Examples
    --------
    >>> pdc_covariance([[0, 0], [1, 3], [4, 1], [2, 6]])
    array([[ 4.375,  0.75 ],
           [ 0.75 , 10.5  ]])
    """
    sample = read_sample(X, nan_policy=nan_policy, weights=weights)
    check_square_matrix_memory(sample.p)
    rows = scale_pdc_rows(sample, kind).rows
    return sample.label_matrix(compute_pdc_matrix(rows, kind, sample.weights))


def scale_pdc_rows(sample: Sample, kind: str) -> ScaledRows:
    """Centre the columns, and divide them by the divisors that `pdc_covariance` lists.

    "lspdc" has a divisor for each pair of rows, and here takes those of "spdc".
    """
    validate_choice("kind", kind, PDC_KINDS)
    min_rows = 3 if kind == "lspdc" else 2
    check_min_rows(sample, min_rows, f"kind={kind!r}")
    check_total_weight(sample, min_rows)
    n = sample.total_weight
    first_row = sample.values[0]
    # Column reductions of a tall array are faster in column-major order.
    order: Literal["F", "C"] = "F" if sample.n > sample.p else "C"
    rows = np.subtract(sample.values, first_row, order=order)
    ranges = rows.max(axis=0) - rows.min(axis=0)
    mean_offsets = get_row_weights(sample) @ rows / n
    rows -= mean_offsets
    means = first_row + mean_offsets
    max_range = ranges.max()

    if kind == "pdc":
        if max_range and not MIN_PDC_COLUMN_RANGE < max_range < MAX_PDC_COLUMN_RANGE:
            raise build_variance_range_error(sample)
        return ScaledRows(rows, means, np.ones(sample.p))

    divisors = np.full(sample.p, max_range) if kind == "maxpdc" else 2 * ranges
    divisors[divisors == 0] = 1
    rows /= divisors
    if kind in ("spdc", "lspdc"):
        # The rows are now in units of the range, so their squares cannot overflow.
        weighted = scale_by_root_weights(rows, sample.weights)
        sums_of_squares = np.einsum("ij,ij->j", weighted, weighted)
        difference_deviations = np.sqrt(2 * n / (n * (n - 1) - 1) * sums_of_squares)
        difference_deviations[ranges == 0] = 1
        rows /= difference_deviations
        divisors *= difference_deviations
    return ScaledRows(rows, means, divisors)


def compute_pdc_matrix(
    rows: Floats, kind: str, weights: Floats | None = None
) -> Floats:
    """Return the (p, p) matrix of `kind` from the (n, p) rows of `scale_pdc_rows`.

    Except for "lspdc", the module's formula reduces to (n + 2) / n times the sample
    covariance of `rows`.
    """
    sample = Sample(rows, weights=weights)
    n = sample.total_weight
    if kind != "lspdc":
        weighted = scale_by_root_weights(rows, weights)
        matrix = weighted.T @ weighted
        matrix *= (n + 2) / (n * (n - 1))
        return matrix
    matrix = np.zeros((sample.p, sample.p))
    row_sums = np.zeros_like(rows)
    for _, _, differences in _iterate_local_differences(sample, sample.p, row_sums):
        matrix += differences.T @ differences
    return matrix + row_sums.T @ row_sums / 2


def _compute_leave_one_out_variances(sample: Sample) -> Floats:
    """Return each column's variance without each of the centred rows, (n, p).

    They are multiplied by ``n² (n - 1) / 2``, which puts the divisor of the "lspdc"
    matrix into the scaled differences.
    """
    n = sample.total_weight
    variances = sample.values**2
    sums_of_squares = get_row_weights(sample) @ variances
    sums_of_squares[sums_of_squares == 0] = 1  # avoids 0 / 0 in a constant column
    variances *= -n / (n - 1)
    variances += sums_of_squares
    np.maximum(variances, 0, out=variances)
    variances *= n * n * (n - 1) / (2 * (n - 2))
    return variances


def _iterate_local_differences(
    sample: Sample, min_batch_size: int = 1, row_sums: Floats | None = None
) -> Iterator[tuple[int, slice, Floats]]:
    """Yield a row index i, a slice of later rows j, and their scaled differences.

    The differences are ``(x_i - x_j) / sqrt(v_i + v_j)``, one in each row, with v from
    `_compute_leave_one_out_variances`. Each batch overwrites the previous one. The sum
    of each row's differences is added to `row_sums`, (n, p). With frequency weights w,
    a difference is multiplied by ``sqrt(w_i w_j)``, and a row's sum by ``sqrt(w_i)``.

    With F all the batches stacked, the "lspdc" matrix is
    ``F'F + row_sums'row_sums / 2``. It has no closed form, because each pair scales
    each column differently.
    """
    rows = sample.values
    n, p = rows.shape
    root_weights = np.sqrt(get_row_weights(sample))
    variances = _compute_leave_one_out_variances(sample)
    chunk_size = max(_CACHE_ELEMENT_COUNT // p, 1)
    batch_size = max(chunk_size, min_batch_size)
    batch = np.empty_like(rows[:batch_size])
    buffer = np.empty_like(rows[:chunk_size])

    with ProgressBar("pairs", n * (n - 1) // 2) as progress:
        for i in range(n - 1):
            for start in range(i + 1, n, batch_size):
                stop = min(start + batch_size, n)
                for j in range(start, stop, chunk_size):
                    chunk = slice(j, min(j + chunk_size, stop))
                    differences = batch[j - start : chunk.stop - start]
                    scratch = buffer[: len(differences)]
                    np.add(variances[i], variances[chunk], out=scratch)
                    np.subtract(rows[i], rows[chunk], out=differences)
                    differences /= np.sqrt(scratch, out=scratch)
                    if sample.weights is not None:
                        differences *= root_weights[i] * root_weights[chunk, None]
                    if row_sums is not None:
                        row_sums[i] += root_weights[chunk] @ differences
                        np.multiply(root_weights[i], differences, out=scratch)
                        row_sums[chunk] -= scratch
                yield i, slice(start, stop), batch[: stop - start]
                progress.advance(stop - start)


class _LspdcOperator:
    """The "lspdc" matrix of wide rows, as ``weight * A'A + E'E``, never formed.

    A is `row_effects`, (n, p): the least-squares fit of ``A[i] - A[j]`` to the scaled
    difference of rows i and j. E holds the residuals of all pairs. It is small, and a
    product with it takes one pass over the pairs.
    """

    def __init__(self, sample: Sample) -> None:
        n = sample.total_weight
        self.sample = sample
        self.row_effects = np.zeros(sample.values.shape)
        batches = _iterate_local_differences(sample, row_sums=self.row_effects)
        sum_of_squares = sum(float(np.vdot(batch, batch)) for _, _, batch in batches)
        self.row_effects /= n
        self.weight = n + n * n / 2
        effect_trace = (self.row_effects @ self.row_effects.T).trace()
        self.residual_trace: float = sum_of_squares - n * effect_trace
        self.trace: float = self.weight * effect_trace + self.residual_trace

    def multiply_residual_term(self, axes: Floats) -> Floats:
        """Return ``axes @ E'E`` for `axes` of shape (k, p)."""
        from scipy.linalg import blas

        product = np.zeros(axes.shape)
        effect_scores = axes @ self.row_effects.T
        root_weights = np.sqrt(get_row_weights(self.sample))
        batches = _iterate_local_differences(self.sample, len(axes) // 2)
        for i, partners, batch in batches:
            fitted = effect_scores[:, [i]] * root_weights[partners]
            fitted -= effect_scores[:, partners] * root_weights[i]
            residuals = axes @ batch.T - fitted
            # product += residuals @ batch, without a temporary array.
            blas.dgemm(1.0, batch.T, residuals.T, 1.0, product.T, overwrite_c=True)
        return product

    def approximate_residual_factor(
        self, axes: Floats, max_eigenvalue: float
    ) -> Floats:
        """Return G, (r, p), for which G'G is Nyström's approximation of E'E.

        With Q = `axes` and M = E'E, it is ``M Q' pinv(Q M Q') Q M``. That is exact
        along the axes, and nowhere larger than M.
        """
        product = self.multiply_residual_term(axes)
        eigenvalues, eigenvectors = np.linalg.eigh(axes @ product.T)
        is_nonzero = eigenvalues > NYSTROM_EIGENVALUE_RTOL * max_eigenvalue
        inverse_root = eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
        factor: Floats = inverse_root.T @ product
        return factor

    def approximate_eigenpairs(
        self, residual_factor: Floats, count: int
    ) -> tuple[Floats, Floats]:
        """Return `count` leading eigenpairs, with G'G for E'E; G is `residual_factor`.

        They come from the Gram matrix of the rows of ``sqrt(weight) * A`` and of G.
        """
        from scipy.linalg import qr

        effects = self.row_effects
        n = len(effects)
        root_weight = self.weight**0.5
        cross_products = root_weight * (effects @ residual_factor.T)
        gram = np.block(
            [
                [self.weight * (effects @ effects.T), cross_products],
                [cross_products.T, residual_factor @ residual_factor.T],
            ]
        )
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        coefficients = eigenvectors.T[::-1][:count]
        axes = (root_weight * coefficients[:, :n]) @ effects
        axes += coefficients[:, n:].copy() @ residual_factor
        orthonormal_axes = qr(axes.T, mode="economic", overwrite_a=True)[0].T
        return eigenvalues[::-1][:count], orthonormal_axes

    def solve_by_lanczos(
        self, start_axes: Floats, shift: float
    ) -> tuple[Floats, Floats]:
        """Return as many leading eigenpairs as `start_axes`, (k, p), has rows.

        Adding `shift` to every eigenvalue makes ARPACK's relative tolerance absolute.
        """
        from scipy.sparse.linalg import LinearOperator, eigsh

        count, p = start_axes.shape
        effects = self.row_effects

        def multiply_shifted(vector: Floats) -> Floats:
            product: Floats = (
                self.weight * (effects @ vector) @ effects + shift * vector
            )
            return product + self.multiply_residual_term(vector[None]).ravel()

        operator = LinearOperator((p, p), multiply_shifted, dtype=float)
        shifted_eigenvalues, eigenvectors = eigsh(
            operator, count, v0=start_axes.sum(axis=0), tol=LSPDC_RESIDUAL_RTOL
        )
        return shifted_eigenvalues[::-1] - shift, eigenvectors.T[::-1]


def compute_lspdc_eigenpairs(
    sample: Sample, count: int
) -> tuple[Floats, Floats, float]:
    """Return the leading eigenvalues and eigenvectors, and the trace, of "lspdc".

    `sample` has the rows of `scale_pdc_rows`, with n < p. The eigenvalues, (count,),
    decrease, and the eigenvectors are the rows of a (count, p) array. Each pass
    approximates the residual term of `_LspdcOperator` along the current eigenvectors,
    and then updates them.
    """
    operator = _LspdcOperator(sample)
    eigenvalues, axes = operator.approximate_eigenpairs(np.zeros((0, sample.p)), count)
    for _ in range(_MAX_NYSTROM_PASSES):
        residual_factor = operator.approximate_residual_factor(axes, eigenvalues[0])
        omitted_trace = operator.residual_trace - np.vdot(
            residual_factor, residual_factor
        )
        previous_axes = axes
        eigenvalues, axes = operator.approximate_eigenpairs(residual_factor, count)
        del residual_factor  # lowers the peak memory
        # The omitted part of E'E acts only outside the span of the previous axes.
        residual_bound = omitted_trace * _measure_distance_from_span(
            axes, previous_axes
        )
        del previous_axes
        if residual_bound <= LSPDC_RESIDUAL_RTOL * eigenvalues[0]:
            return eigenvalues, axes, operator.trace

    # Some requested eigenvalues are as small as those of E'E.
    eigenvalues, axes = operator.solve_by_lanczos(axes, shift=eigenvalues[0])
    return eigenvalues, axes, operator.trace


def _measure_distance_from_span(vectors: Floats, basis: Floats) -> float:
    """Return the largest distance of `vectors` from the span of orthonormal `basis`."""
    residuals = (vectors @ basis.T) @ basis
    residuals -= vectors
    return float(np.vecdot(residuals, residuals).max() ** 0.5)
