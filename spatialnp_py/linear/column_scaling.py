"""Rescaling of the columns for tests with too few rows to estimate a shape.

Arrays have shape (..., n, p). Nothing here uses the labels of a test, so permutation
tests stay exact.
"""

import numpy as np

from .._numerics.grouping import average_by_code, compute_smaller_gram
from .._numerics.medians import compute_medians
from .._numerics.rows import compute_row_norms, normalize_rows
from .._tolerances import NONZERO_EIGENVALUE_RTOL, UNDERFLOW_GUARD
from .._types import Booleans, Floats, Integers

# Deviations are winsorized at this multiple of their median. A low limit keeps a scale
# nearly uncorrelated with the mean of a skewed column.
_WINSORIZING_RATIO = 2
# The root of t^2 - 6t + 6 = 0; see `scale_columns`.
_LEAVE_OUT_EXPONENT = 3 - 3**0.5
# A unit with most of a column's variation leaves too little to estimate its scale.
_MAX_UNIT_FRACTION = 0.5
_WEISZFELD_STEP_COUNT = 2
# An eigenvalue above this multiple of the median one marks correlated columns.
_MAX_EIGENVALUE_RATIO = 4


def winsorize_deviations(deviations: Floats, ratio: float) -> Floats:
    """Clip each column at `ratio` times its median nonzero absolute value."""
    magnitudes = np.abs(deviations.mT, order="C")
    magnitudes.sort()
    nonzero_counts = np.count_nonzero(magnitudes, axis=-1, keepdims=True)
    median_indices = magnitudes.shape[-1] - 1 - nonzero_counts // 2
    limits = ratio * np.take_along_axis(magnitudes, median_indices, axis=-1).mT
    return np.asarray(np.minimum(np.maximum(deviations, -limits), limits))


def _replace_zeros(divisors: Floats) -> Floats:
    return np.where(divisors > 0, divisors, 1)


def _center_at_approximate_median(rows: Floats) -> Floats:
    """Subtract a few Weiszfeld steps towards the spatial median, from the origin."""
    for _ in range(_WEISZFELD_STEP_COUNT):
        norms = compute_row_norms(rows)
        typical_norm = _replace_zeros(compute_medians(norms))[..., None]
        weights = typical_norm / np.maximum(norms, typical_norm / 4)
        weights /= weights.sum(axis=-1, keepdims=True)
        rows = rows - weights[..., None, :] @ rows
    return rows


def scale_columns(
    deviations: Floats, units: Integers | None = None, *, recenter: bool = False
) -> Floats:
    """Divide each entry by a scale of its column that leaves out the entry's unit.

    `deviations` are from the null value or, with `recenter`, from the column medians.
    `units` holds the code of each row's cluster or block.

    Let a_i be unit i's winsorized absolute deviation in a column, relative to its row's
    norm, and S the sum of the a_i. For skewed data S is correlated with the entries,
    so ``E[x_i x_j / S^2]`` is not zero, and this bias adds up over the columns (Park
    and Ayyala 2013). Each entry therefore becomes ``x_i / S * (S / (S - a_i))^t``. The
    coefficient of a_i a_j in the expansion of a product of two entries is proportional
    to t^2 - 6t + 6, and t makes it zero. This has the effect of leave-two-out scales,
    in O(np) time.
    """
    magnitudes = np.abs(winsorize_deviations(deviations, _WINSORIZING_RATIO))
    initial_scales = _replace_zeros(magnitudes.mean(axis=-2, keepdims=True))
    magnitudes = normalize_rows(magnitudes / initial_scales)
    magnitudes = average_by_code(magnitudes, units)
    totals = _replace_zeros(magnitudes.sum(axis=-2, keepdims=True))
    rows = deviations / (initial_scales * totals)
    if recenter:
        rows = _center_at_approximate_median(rows)
    fractions = np.minimum(magnitudes / totals, _MAX_UNIT_FRACTION)
    inflation = (1 - fractions) ** -_LEAVE_OUT_EXPONENT
    if units is not None:
        inflation = inflation.take(units, axis=-2)
    return np.asarray(rows * inflation)


def _compute_eigenvalue_limits(eigenvalues: Floats) -> Floats:
    """Return the limit, (..., 1), for ascending eigenvalues of shape (..., d)."""
    is_nonzero = eigenvalues > NONZERO_EIGENVALUE_RTOL * eigenvalues[..., -1:]
    nonzero_counts = np.count_nonzero(is_nonzero, axis=-1, keepdims=True)
    median_indices = eigenvalues.shape[-1] - 1 - nonzero_counts // 2
    medians = np.take_along_axis(eigenvalues, median_indices, axis=-1)
    return _MAX_EIGENVALUE_RATIO * medians


def has_dominant_directions(rows: Floats) -> Booleans:
    """Return, for each sample, whether its sign covariance has dominant eigenvalues."""
    gram = compute_smaller_gram(normalize_rows(rows))
    eigenvalues = np.asarray(np.linalg.eigvalsh(gram), dtype=np.float64)
    limits = _compute_eigenvalue_limits(eigenvalues)
    return np.asarray(eigenvalues[..., -1] > limits[..., 0])


def shrink_dominant_directions(rows: Floats) -> Floats:
    """Rescale centered rows so that no eigenvalue of their signs' scatter dominates.

    Along an eigenvector whose eigenvalue v exceeds the limit, the rows are multiplied
    by sqrt(limit / v). This is a heuristic, partial whitening: it removes the common
    factors of correlated columns, and is defined for any number of rows.
    """
    signs = normalize_rows(rows)
    eigenvalues, eigenvectors = np.linalg.eigh(compute_smaller_gram(signs))
    limits = _compute_eigenvalue_limits(eigenvalues)
    eigenvalues = np.maximum(eigenvalues, limits + UNDERFLOW_GUARD)
    if signs.shape[-2] <= signs.shape[-1]:  # these are the eigenvectors of the rows
        eigenvectors = signs.mT @ eigenvectors / np.sqrt(eigenvalues)[..., None, :]
    reductions = 1 - np.sqrt(limits / eigenvalues)
    excess: Floats = (rows @ eigenvectors * reductions[..., None, :]) @ eigenvectors.mT
    return rows - excess
