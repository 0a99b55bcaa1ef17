"""Medians by sorting, which is faster than `np.median` for small arrays."""

import numpy as np

from .._types import Floats
from .rows import compute_row_norms


def compute_medians(values: Floats) -> Floats:
    """Return the median along the last axis; a midpoint for an even count."""
    n = values.shape[-1]
    ordered = values.copy()
    ordered.sort()
    return (ordered[..., n // 2] + ordered[..., (n - 1) // 2]) / 2


def compute_upper_median(values: Floats) -> Floats:
    """Return the upper median of a vector, or of each column of (..., n, p) values."""
    ordered = (values.mT if values.ndim > 1 else values).copy()
    ordered.sort()
    return ordered[..., ordered.shape[-1] // 2]


def compute_median_nonzero_abs(values: Floats) -> Floats:
    """Return a robust scale for each column of (n, p) values; zero for a zero column.

    It is the median of the nonzero absolute values. If at most a quarter of a column
    is zero, its zeros are included, which is faster.
    """
    ordered = np.abs(values.T, order="C")
    ordered.sort()
    n = len(values)
    has_few_zeros = ordered[:, n // 4] > 0
    if has_few_zeros.all():
        return ordered[:, n // 2]
    median_indices = n - 1 - np.count_nonzero(ordered, axis=1) // 2
    median_indices[has_few_zeros] = n // 2
    scales: Floats = ordered[np.arange(len(ordered)), median_indices]
    return scales


def compute_median_nonzero_norm(rows: Floats) -> float:
    """Return the lower median of the nonzero row norms; zero if there are none."""
    norms = np.sort(compute_row_norms(rows))
    zero_count = norms.searchsorted(0, "right")
    return float(norms[(zero_count + len(norms) - 1) // 2])
