"""Conversions from the eigenvalues of sample matrices to those of the covariance."""

import numpy as np
from numpy.typing import ArrayLike

from .._input.options import validate_integer
from .._input.tables import read_numeric_table
from .._tolerances import (
    MAX_SAFE_VALUE,
    NEGATIVE_EIGENVALUE_RTOL,
    TOTAL_VARIANCE_NEWTON_RTOL,
)
from .._types import Floats
from .columns import find_nonzero_medians

_MAX_NEWTON_STEPS = 200


def to_sign_eigenvalues(eigenvalues: ArrayLike) -> Floats:
    """Map a covariance's eigenvalues to those of the sign covariance.

    For elliptical data the sign and Kendall covariances share the
    covariance's eigenvectors, but their eigenvalues are closer together.

    Parameters
    ----------
    eigenvalues : array-like of shape (n_features,)
        All the eigenvalues of a covariance or shape, at any scale.

    Returns
    -------
    ndarray of shape (n_features,)
        In the same order, summing to one. Zeros stay zero.

    See Also
    --------
    from_sign_eigenvalues : The inverse.

    Notes
    -----
    In R: sscor's ``evShape2evSSCM``.

    References
    ----------
    .. [1] Dürre, Tyler and Vogel (2016), Statistics & Probability Letters 111.

    Examples
    --------
    >>> to_sign_eigenvalues([4, 1]).round(4)
    array([0.6667, 0.3333])
    """
    from .._numerics.kernels.spectrum import convert_to_sign_eigenvalues

    return convert_to_sign_eigenvalues(_read_normalized_eigenvalues(eigenvalues))


def from_sign_eigenvalues(eigenvalues: ArrayLike) -> Floats:
    """Map a sign or Kendall covariance's eigenvalues to variance ratios.

    This holds for elliptical data. It does not apply to the rank, signed-rank
    or Spearman covariance.

    Parameters
    ----------
    eigenvalues : array-like of shape (n_features,)
        All the eigenvalues of the sign or Kendall covariance, at any scale.

    Returns
    -------
    ndarray of shape (n_features,)
        In the same order, summing to one. Zeros stay zero.

    See Also
    --------
    to_sign_eigenvalues : The inverse.

    Notes
    -----
    In R: sscor's ``evSSCM2evShape``.

    Examples
    --------
    >>> from_sign_eigenvalues([2, 1]).round(4)
    array([0.8, 0.2])
    """
    from .._numerics.kernels.spectrum import convert_from_sign_eigenvalues

    return convert_from_sign_eigenvalues(_read_normalized_eigenvalues(eigenvalues))


def denoise_eigenvalues(eigenvalues: ArrayLike, n_samples: int) -> Floats:
    """Remove the noise that inflates the leading eigenvalues of wide data.

    The j-th largest loses the sum of all smaller ones over ``n_samples - 1 - j``.
    From ``j = n_samples - 1`` on, the result is zero.

    Parameters
    ----------
    eigenvalues : array-like of shape (n_eigenvalues,)
        All the nonzero eigenvalues of a sample covariance, in any order.
    n_samples : int
        The number of rows in the sample; at least 3.

    Returns
    -------
    ndarray of shape (n_eigenvalues,)
        In the same order and units. Their sum falls by the noise removed.

    References
    ----------
    .. [1] Yata and Aoshima (2012).

    Examples
    --------
    >>> denoise_eigenvalues([10, 2, 1], n_samples=4)
    array([8.5, 1. , 0. ])
    """
    return subtract_eigenvalue_noise(
        _read_eigenvalues(eigenvalues), validate_integer("n_samples", n_samples, 3)
    )


def subtract_eigenvalue_noise(eigenvalues: Floats, n: float) -> Floats:
    """Apply the noise reduction of Yata and Aoshima (2012) to validated eigenvalues.

    With λ_1 ≥ λ_2 ≥ ... from n rows, λ_j becomes ``λ_j - Σ_{i>j} λ_i / (n - 1 - j)``
    for j ≤ n - 2, clipped at zero. The others become zero. The order is preserved.
    """
    sort_indices = np.argsort(-eigenvalues, kind="stable")
    descending = eigenvalues[sort_indices]
    trailing_sums = np.append(np.cumsum(descending[:0:-1])[::-1], 0)
    leading_indices = sort_indices[: int(n) - 2]
    leading_count = len(leading_indices)
    noise = trailing_sums[:leading_count] / (n - 2 - np.arange(leading_count))
    denoised = np.zeros(len(eigenvalues))
    denoised[leading_indices] = np.maximum(eigenvalues[leading_indices] - noise, 0)
    return denoised


def estimate_total_variance(
    squared_distances: Floats, ratios: Floats, weights: Floats | None
) -> float:
    """Estimate the covariance's trace T from (n,) squared distances d² to the center.

    For normal data whose covariance has the eigenvalues T λ, with λ the `ratios`,
    ``exp(-d² / T)`` has the mean ``Π (1 + 2λ)^(-1/2)``. The M-estimate that solves this
    for T is consistent in any dimension, and resists 36% of outliers. If too many rows
    equal the center for a solution, the result is the mean of d².
    """
    if weights is None:
        weights = np.ones(len(squared_distances))
    fractions = weights / weights.sum()
    target = np.exp(-np.log1p(2 * ratios).sum() / 2)
    if fractions @ (squared_distances == 0) >= target:
        return float(fractions @ squared_distances)
    unit = find_nonzero_medians(squared_distances[:, None], weights)[0]
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.minimum(squared_distances / unit, MAX_SAFE_VALUE)
    rate = 0.8  # unit / T, found by Newton's method
    for _ in range(_MAX_NEWTON_STEPS):
        terms = fractions * np.exp(-rate * scaled)
        step = (terms.sum() - target) / (terms @ scaled)
        # The function is convex, so Newton's method can only overshoot downward.
        rate = max(rate + step, rate / 4)
        if not abs(step) > TOTAL_VARIANCE_NEWTON_RTOL * rate:
            break
    return float(unit / rate)


def _read_eigenvalues(eigenvalues: ArrayLike) -> Floats:
    """Validate a vector of eigenvalues, and set negative rounding errors to zero."""
    table = read_numeric_table(eigenvalues, "eigenvalues").values
    if table.shape[1] != 1 or table.size == 0:
        raise ValueError(
            f"eigenvalues must be a vector; got a table of shape {table.shape}. For "
            "a matrix, pass numpy.linalg.eigvalsh(matrix)."
        )
    maximum = table.max()
    minimum = table.min()
    if not (0 < maximum < np.inf and minimum >= -NEGATIVE_EIGENVALUE_RTOL * maximum):
        raise ValueError(
            "eigenvalues must be finite, non-negative and not all zero; got values "
            f"from {minimum:g} to {maximum:g}."
        )
    return np.maximum(table[:, 0], 0)


def _read_normalized_eigenvalues(eigenvalues: ArrayLike) -> Floats:
    """Validate a vector of eigenvalues, and scale it to sum to one."""
    fractions = _read_eigenvalues(eigenvalues)
    fractions /= fractions.max()  # so that the sum cannot overflow
    fractions /= fractions.sum()
    return fractions
