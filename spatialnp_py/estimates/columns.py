"""Statistics of single columns, with frequency weights.

An integer weight equals repeating its row. The medians also skip missing (NaN) cells.
"""

import math
from typing import NamedTuple

import numpy as np

from .._errors import InsufficientDataError
from .._input.sample import Sample
from .._numerics.linalg import center_columns
from .._numerics.medians import compute_medians
from .._numerics.rows import find_unique_rows
from .._numerics.univariate import sum_weighted_univariate_signs
from .._tolerances import MAX_STANDARDIZED_VALUE, WEIGHTED_MEDIAN_ATOL
from .._types import Floats

_NORMAL_MAD = 0.6744897501960817  # the median of |z| for standard normal z


def get_row_weights(sample: Sample) -> Floats:
    """Return the (n,) frequency weights, which are ones if the sample has none."""
    return np.ones(sample.n) if sample.weights is None else sample.weights


def check_total_weight(sample: Sample, minimum: int) -> None:
    """Raise `InsufficientDataError` if the weights count fewer than `minimum` rows."""
    if sample.weights is not None and sample.total_weight < minimum:
        raise InsufficientDataError(
            f"The weights sum to {sample.total_weight:g}, but this method needs at "
            f"least {minimum} observations. Frequency weights are counts of rows, so "
            "do not normalize them."
        )


def merge_duplicate_rows(sample: Sample) -> Sample:
    """Return the distinct rows, each with the total weight of its copies."""
    unique = find_unique_rows(sample.values)
    weights = np.bincount(unique.inverse_indices, get_row_weights(sample))
    return sample.take_rows(unique.first_indices)._replace(
        weights=weights.astype(float)
    )


def has_missing_cells(values: Floats) -> bool:
    """Return True if any of the validated `values` is NaN."""
    return math.isnan(np.minimum.reduce(values, None))


def subtract_column_means(values: Floats, weights: Floats | None) -> Floats:
    """Center (n, p) complete values. A constant column becomes exactly zero."""
    if weights is None:
        return center_columns(values)
    centered: Floats = values - values[weights.argmax()]
    centered -= weights / weights.sum() @ centered
    return centered


def scale_by_root_weights(rows: Floats, weights: Floats | None) -> Floats:
    """Return (n, p) rows R for which R'R is the weighted sum of outer products."""
    if weights is None:
        return rows
    return rows * np.sqrt(weights)[:, None]


def find_median_bounds(values: Floats, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the lower and the upper median, (p,), of each column of (n, p) values.

    Both are NaN for a column without an observed value.
    """
    columns = np.ascontiguousarray(values.T)
    column_indices = np.arange(len(columns))
    if weights is None:
        ordered = np.sort(columns)  # NaN sorts last
        counts = np.count_nonzero(~np.isnan(ordered), axis=1)
        lower_indices = (counts - 1) // 2
        upper_indices = counts // 2
    else:
        order = columns.argsort()
        ordered = np.take_along_axis(columns, order, axis=1)
        cumulative = np.where(np.isnan(ordered), 0, weights[order]).cumsum(axis=1)
        totals = cumulative[:, -1:]
        lower_indices = (cumulative >= totals * (0.5 - WEIGHTED_MEDIAN_ATOL)).argmax(1)
        upper_indices = (cumulative >= totals * (0.5 + WEIGHTED_MEDIAN_ATOL)).argmax(1)
    lower = ordered[column_indices, lower_indices]
    return lower, ordered[column_indices, upper_indices]


def compute_column_medians(values: Floats, weights: Floats | None = None) -> Floats:
    """Return the (p,) medians of (n, p) values; a midpoint for an even count."""
    if weights is None and not has_missing_cells(values):
        return compute_medians(values.T)
    lower, upper = find_median_bounds(values, weights)
    return (lower + upper) / 2


def find_nonzero_medians(magnitudes: Floats, weights: Floats | None) -> Floats:
    """Return the lower median of each column's positive values; 0 if it has none."""
    positive = np.where(magnitudes > 0, magnitudes, np.nan)
    return np.fmax(find_median_bounds(positive, weights)[0], 0)


class StandardizedColumns(NamedTuple):
    """The robust z-scores ``(X - centers) / scales``."""

    sample: Sample  # (n, p)
    centers: Floats  # (p,)
    scales: Floats  # (p,)

    def compute_tied_fractions(self) -> Floats:
        """Return the (p,) fractions of the observed values that equal the center."""
        weights = get_row_weights(self.sample)
        values = self.sample.values
        fractions: Floats = weights @ (values == 0) / (weights @ ~np.isnan(values))
        return fractions


def standardize_columns(
    sample: Sample, center: Floats | None = None
) -> StandardizedColumns:
    """Subtract `center`, by default the medians, and divide by robust scales.

    A scale is the median of the nonzero absolute deviations, made consistent for
    normal data, so a column that is mostly tied has one too. It is 1 for a constant.
    """
    if center is None:
        center = compute_column_medians(sample.values, sample.weights)
    deviations = sample.values - center
    scales = find_nonzero_medians(np.abs(deviations), sample.weights) / _NORMAL_MAD
    scales[scales == 0] = 1
    with np.errstate(over="ignore"):
        deviations /= scales
    deviations.clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE, out=deviations)
    return StandardizedColumns(sample.replace_values(deviations), center, scales)


def compute_weighted_ranks(values: Floats, weights: Floats) -> Floats:
    """Return ``Σ_j w_j sign(x_i - x_j) / Σ_j w_j`` for a vector x of `values`."""
    sums = sum_weighted_univariate_signs(values, weights[:, None])[:, 0]
    ranks: Floats = sums / weights.sum()
    return ranks


def compute_weighted_untied_fraction(values: Floats, weights: Floats) -> float:
    """Return the fraction of the pairs of observations whose (n,) `values` differ."""
    tie_weights = np.bincount(np.unique(values, return_inverse=True)[1], weights)
    total = tie_weights.sum()
    return float(tie_weights @ (total - tie_weights) / (total * (total - 1)))


def compute_weighted_walsh_median(values: Floats, weights: Floats) -> float:
    """Return the median of the averages of all pairs i ≤ j of the repeated `values`.

    Counting ordered pairs, and each observation's pair with itself once more, doubles
    every count. Bisection on the value then takes O(n log n) time for each step.
    """
    order = values.argsort()
    halves = values[order] / 2
    weights = weights[order]
    cumulative = np.append(0, weights.cumsum())
    total = cumulative[-1] * (cumulative[-1] + 1)

    def select_quantile(fraction: float) -> float:
        # The quantile is halves[i] + halves[j] for some first[i] <= j < stop[i].
        first = np.zeros(len(halves), np.intp)
        stop = np.full(len(halves), len(halves))
        while True:
            rows = np.flatnonzero(first < stop)
            low = (halves[rows] + halves[first[rows]]).min()
            high = (halves[rows] + halves[stop[rows] - 1]).max()
            pivot = low / 2 + high / 2
            cuts = halves.searchsorted(pivot - halves, "right").clip(first, stop)
            if (cuts == first).all() or (cuts == stop).all():
                return float(low)  # the candidates differ only by rounding
            includes_self = cuts > np.arange(len(halves))
            if weights @ (cumulative[cuts] + includes_self) >= fraction * total:
                stop = cuts
            else:
                first = cuts

    lower = select_quantile(0.5 - WEIGHTED_MEDIAN_ATOL)
    return (lower + select_quantile(0.5 + WEIGHTED_MEDIAN_ATOL)) / 2
