"""Distances and conditional means of rows with missing (NaN) cells.

With o the observed and m the missing cells of a centered row x, and V the scatter, the
conditional mean is ``V_mo inv(V_oo) x_o`` for any elliptical distribution, and the
squared marginal distance is ``x_o' inv(V_oo) x_o``.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._input.sample import Sample
from .._numerics.parallel import ProgressBar
from .._numerics.rows import (
    compute_row_norms,
    find_unique_rows,
    iterate_chunks,
)
from .._tolerances import MIN_EQUATED_TAIL_PROBABILITY, SUBSPACE_ROUNDING_RTOL
from .._types import Booleans, Floats, Integers

_MAX_BATCH_ELEMENTS = 2**20  # in the stack of a batch's conditional covariances


class ConditionalMoments(NamedTuple):
    """What the observed cells of n rows determine, for a given scatter."""

    completed: Floats  # (n, p): the rows, with conditional means in the missing cells
    squared_distances: Floats  # (n,); 0 for a row with no observed cell
    observed_counts: Integers  # (n,): the rank of V_oo
    log_determinants: Floats  # (n,): of V_oo; its pseudo-determinant if it is singular


def find_unique_incomplete_rows(sample: Sample) -> tuple[Floats, Floats, Integers]:
    """Return the distinct rows, their total weights, and each row's index in them."""
    unique = find_unique_rows(np.nan_to_num(sample.values, nan=np.inf))
    weights = np.bincount(unique.inverse_indices, sample.weights).astype(float)
    return sample.values[unique.first_indices], weights, unique.inverse_indices


class _PatternBatch(NamedTuple):
    """m rows that each miss k cells, in u distinct patterns."""

    row_indices: Integers  # (m,)
    pattern_indices: Integers  # (m,): each row's index in `missing_columns`
    missing_columns: Integers  # (u, k)


class IncompleteRows:
    """The rows of an (n, p) array, grouped once by their patterns of missing cells.

    With K = inv(V), the conditional covariance of the missing cells is ``inv(K_mm)``,
    and their conditional mean is ``-inv(K_mm) K_mo x_o``. Patterns with equally many
    missing cells are inverted as one stack, so a pass takes O(n p² + u k³) time for u
    patterns of k cells, with no Python loop over the patterns.
    """

    def __init__(self, values: Floats) -> None:
        self.values = values
        self.is_missing: Booleans = np.isnan(values)
        missing_counts = np.count_nonzero(self.is_missing, axis=1)
        self.observed_counts: Integers = values.shape[1] - missing_counts
        self._batches = []
        for count in np.unique(missing_counts[missing_counts > 0]).tolist():
            row_indices = np.flatnonzero(missing_counts == count)
            for chunk in iterate_chunks(
                len(row_indices), count**2, _MAX_BATCH_ELEMENTS
            ):
                rows = row_indices[chunk]
                columns = np.nonzero(self.is_missing[rows])[1].reshape(-1, count)
                unique = find_unique_rows(columns.astype(float))
                self._batches.append(
                    _PatternBatch(
                        rows, unique.inverse_indices, columns[unique.first_indices]
                    )
                )

    def complete_rows(
        self, center: Floats | float, precision: Floats, weights: Floats
    ) -> tuple[Floats, Floats]:
        """Run the E-step for a `center`, (p,), and a `precision` K, (p, p).

        Return the completed rows minus `center`, (n, p), and the (p, p) sum of their
        conditional covariances times the (n,) `weights`.
        """
        p = len(precision)
        completed = np.where(self.is_missing, 0.0, self.values - center)
        gradients = completed @ precision
        covariance_sum = np.zeros(p * p)
        for row_indices, pattern_indices, columns in self._batches:
            flat_indices = columns[:, :, None] * p + columns[:, None, :]
            covariances = np.linalg.inv(precision.take(flat_indices))
            cells = row_indices[:, None], columns[pattern_indices]
            completed[cells] = -np.einsum(
                "ijk,ik->ij", covariances[pattern_indices], gradients[cells]
            )
            pattern_weights = np.bincount(pattern_indices, weights[row_indices])
            covariances *= pattern_weights[:, None, None]
            covariance_sum += np.bincount(
                flat_indices.ravel(), covariances.ravel(), p * p
            )
        return completed, covariance_sum.reshape(p, p)

    def compute_missing_log_determinants(self, precision: Floats) -> Floats:
        """Return ``log det K_mm`` for each row, (n,); 0 for a complete row."""
        log_determinants = np.zeros(len(self.values))
        for row_indices, pattern_indices, columns in self._batches:
            blocks = precision[columns[:, :, None], columns[:, None, :]]
            log_determinants[row_indices] = np.linalg.slogdet(blocks)[1][
                pattern_indices
            ]
        return log_determinants


def condition_on_observed(
    centered: Floats, factor: Floats, noise_scales: Floats | None = None
) -> ConditionalMoments:
    """Return the moments of (n, p) `centered` rows, given their observed cells.

    The scatter is ``factor @ factor.T + diag(noise_scales**2)``, for a `factor` of
    shape (p, r). It is singular if r < p and `noise_scales` is None.
    """
    p, rank = factor.shape
    if noise_scales is not None:
        return _condition_on_spiked(centered, factor, noise_scales)
    if rank < p:
        return _condition_on_singular(centered, factor)
    scales = compute_row_norms(factor)
    inverse_factor = np.linalg.inv(factor / scales[:, None])
    precision = inverse_factor.T @ inverse_factor
    rows = IncompleteRows(centered / scales)
    completed, _ = rows.complete_rows(0.0, precision, np.ones(len(centered)))
    with np.errstate(over="ignore"):
        squared_distances = compute_row_norms(completed @ inverse_factor.T) ** 2
    # det V_oo = det V det K_mm
    log_determinants = rows.compute_missing_log_determinants(precision)
    log_determinants -= 2 * np.linalg.slogdet(inverse_factor)[1]
    log_determinants += 2 * (~rows.is_missing @ np.log(scales))
    completed = np.where(rows.is_missing, completed * scales, centered)
    return ConditionalMoments(
        completed, squared_distances, rows.observed_counts, log_determinants
    )


def _iterate_patterns(centered: Floats) -> Iterator[tuple[Integers, Booleans]]:
    """Yield the indices of the rows of each pattern, and its (p,) observed cells."""
    is_observed = ~np.isnan(centered)
    patterns = find_unique_rows(is_observed.astype(float))
    sorted_indices = np.argsort(patterns.inverse_indices)
    groups = np.split(sorted_indices, patterns.counts.cumsum()[:-1])
    with ProgressBar("patterns of missing cells", len(groups)) as progress:
        for indices in progress.track(groups):
            yield indices, is_observed[indices[0]]


def _condition_on_spiked(
    centered: Floats, factor: Floats, noise_scales: Floats
) -> ConditionalMoments:
    """Condition by the Woodbury identity, in units of the noise.

    With the loadings L, a row's latent scores are ``u = inv(I + L_o' L_o) L_o' x_o``,
    and its squared distance is ``|u|² + |x_o - L_o u|²``.
    """
    loadings = factor / noise_scales[:, None]
    is_missing = np.isnan(centered)
    rows = np.where(is_missing, 0, centered) / noise_scales
    latent = rows @ loadings
    full_precision = np.eye(factor.shape[1]) + loadings.T @ loadings
    log_determinants = 2 * (~is_missing @ np.log(noise_scales))
    for indices, is_observed in _iterate_patterns(centered):
        missing_loadings = loadings[~is_observed]
        precision = full_precision - missing_loadings.T @ missing_loadings
        latent[indices] = np.linalg.solve(precision, latent[indices].T).T
        log_determinants[indices] += np.linalg.slogdet(precision)[1]
    fitted = latent @ loadings.T
    residual_norms = compute_row_norms(np.where(is_missing, 0, rows - fitted))
    with np.errstate(over="ignore"):
        squared_distances = residual_norms**2 + np.vecdot(latent, latent)
    return ConditionalMoments(
        np.where(is_missing, fitted * noise_scales, centered),
        squared_distances,
        np.count_nonzero(~is_missing, axis=1),
        log_determinants,
    )


def _condition_on_singular(centered: Floats, factor: Floats) -> ConditionalMoments:
    """Condition by an SVD of the observed rows of `factor`, once for each pattern."""
    scales = compute_row_norms(factor)
    scales = np.where(scales > 0, scales, 1.0)
    loadings = factor / scales[:, None]
    n = len(centered)
    moments = ConditionalMoments(
        centered.copy(), np.zeros(n), np.zeros(n, np.intp), np.zeros(n)
    )
    for indices, is_observed in _iterate_patterns(centered):
        left, values, right = np.linalg.svd(loadings[is_observed], full_matrices=False)
        is_kept = values > SUBSPACE_ROUNDING_RTOL * values.max(initial=0)
        left = left[:, is_kept]
        values = values[is_kept]

        rows = centered[indices][:, is_observed] / scales[is_observed]
        whitened = rows @ left / values
        cells = indices[:, None], np.flatnonzero(~is_observed)
        moments.completed[cells] = whitened @ right[is_kept] @ factor[~is_observed].T
        with np.errstate(over="ignore"):
            moments.squared_distances[indices] = compute_row_norms(whitened) ** 2
        moments.observed_counts[indices] = len(values)
        moments.log_determinants[indices] = compute_gram_log_determinant(
            left * values * scales[is_observed, None]
        )
    return moments


def compute_gram_log_determinant(basis: Floats) -> float:
    """Return ``log det(basis.T @ basis)`` for a (p, r) `basis`, without squaring it."""
    upper = np.asarray(np.linalg.qr(basis, mode="r"))
    return float(2 * np.log(np.abs(upper.diagonal())).sum())


def equate_squared_distances(
    squared_distances: Floats, observed_counts: Integers, p: int
) -> Floats:
    """Map squared marginal distances, (n,), to the same quantiles of χ²(p).

    For normal data, a row with k observed cells has a χ²(k) distance. Beyond the
    tail probability that can be represented, the map continues with slope 1. The
    result is NaN for a row with no observed cell.
    """
    from scipy import special

    equated = np.where(observed_counts > 0, squared_distances, np.nan)
    is_incomplete = (observed_counts > 0) & (observed_counts < p)
    counts = observed_counts[is_incomplete]
    distances = squared_distances[is_incomplete]
    limits = special.chdtri(np.arange(1, p + 1), MIN_EQUATED_TAIL_PROBABILITY)
    clipped = np.minimum(distances, limits[counts - 1])
    quantiles = special.chdtri(p, special.chdtrc(counts, clipped))
    equated[is_incomplete] = quantiles + (distances - clipped)
    return equated
