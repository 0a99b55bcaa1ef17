"""Scores and medians of one column, which need only sorting.

The median of an even count is a midpoint.
"""

import math
from typing import NamedTuple

import numpy as np

from .._tolerances import MACHINE_EPSILON, WEIGHTED_MEDIAN_ATOL
from .._types import Floats, Integers
from .medians import compute_medians

_MAX_LISTED_SUMS = 2**13
# The rounding error of an estimated centre, in median absolute deviations times 4 eps.
_CENTER_ROUNDING_FACTOR = 2048


def compute_weighted_median(values: Floats, weights: Floats | None = None) -> float:
    """Return the median of `values`, (n,), weighted if `weights`, (n,), is given.

    `weights` must be nonnegative with a positive sum. If a cumulative weight
    fraction is 1/2, within WEIGHTED_MEDIAN_ATOL, the result is a midpoint.
    """
    if weights is None:
        return float(compute_medians(values))
    order = np.argsort(values)
    ordered = values[order]
    fractions = np.cumsum(weights[order]) / weights.sum()
    lower, upper = np.searchsorted(
        fractions, [0.5 - WEIGHTED_MEDIAN_ATOL, 0.5 + WEIGHTED_MEDIAN_ATOL]
    )
    return float(ordered[lower] + ordered[upper]) / 2


class PairwiseSums(NamedTuple):
    """The sums ``left[i] + right[j]`` for j >= ``starts[i]``, without storing them.

    `right` is sorted.
    """

    left: Floats
    right: Floats
    starts: Integers

    def count_sums(self) -> int:
        return int((len(self.right) - self.starts).sum())

    def compute_median(self) -> float:
        count = self.count_sums()
        middle_indices = {(count - 1) // 2, count // 2}
        return sum(map(self.select_order_statistic, middle_indices)) / len(
            middle_indices
        )

    def select_order_statistic(self, k: int) -> float:
        """Return the sum with zero-based rank `k`.

        For each i, the candidates are j in ``range(first[i], stop[i])``. Bisection on
        the value narrows them until few enough remain to be listed.
        """
        first = self.starts
        stop = np.full_like(self.starts, len(self.right))
        while True:
            rows = np.flatnonzero(first < stop)
            counts = (stop - first)[rows]
            if counts.sum() <= _MAX_LISTED_SUMS:
                offsets = np.repeat(first[rows] - counts.cumsum() + counts, counts)
                sums = np.repeat(self.left[rows], counts)
                sums += self.right[offsets + np.arange(len(sums))]
                index = k - (first - self.starts).sum()
                return float(np.partition(sums, index)[index])
            low = float((self.left[rows] + self.right[first[rows]]).min())
            high = float((self.left[rows] + self.right[stop[rows] - 1]).max())
            pivot = low / 2 + high / 2
            cuts = np.clip(
                self.right.searchsorted(pivot - self.left, "right"), first, stop
            )
            if (cuts == first).all() or (cuts == stop).all():
                return low  # the candidates differ only by rounding
            if (cuts - self.starts).sum() > k:
                stop = cuts
            else:
                first = cuts


def build_walsh_averages(values: Floats) -> PairwiseSums:
    """Return the averages ``(values[i] + values[j]) / 2`` for i <= j."""
    halves = np.sort(values) / 2
    return PairwiseSums(halves, halves, np.arange(len(halves)))


def _count_smaller_values(
    values: Floats, opposite_atol: Floats | None = None
) -> tuple[Integers, Integers, Integers]:
    """Return the sort order, and each value's count of those < and <= it.

    With `opposite_atol`, absolute values are compared, and values of opposite sign tie
    if they are within that tolerance.
    """
    n = values.shape[-1]
    order = (values if opposite_atol is None else abs(values)).argsort()
    ordered = np.take_along_axis(values, order, -1)
    lower = ordered[..., :-1]
    upper = ordered[..., 1:]
    if opposite_atol is not None:
        is_opposite = (lower < 0) != (upper < 0)
        tolerance = opposite_atol + 4 * MACHINE_EPSILON * abs(lower)
        lower = abs(lower) + np.where(is_opposite, tolerance, 0.0)
        upper = abs(upper)
    is_increase = upper > lower

    # Each run of ties takes its counts from the increases that delimit it.
    positions = np.arange(1, n)
    below_counts = np.zeros(values.shape, np.intp)
    below_counts[..., 1:] = np.maximum.accumulate(is_increase * positions, -1)
    at_most_counts = np.full(values.shape, n)
    reversed_ends = np.where(is_increase, positions, n)[..., ::-1]
    at_most_counts[..., :-1] = np.minimum.accumulate(reversed_ends, -1)[..., ::-1]
    for counts in (below_counts, at_most_counts):
        np.put_along_axis(counts, order, counts.copy(), -1)
    return order, below_counts, at_most_counts


def compute_univariate_ranks(
    values: Floats, opposite_atol: Floats | None = None
) -> Floats:
    """Return spatial ranks along the last axis: ``(2 * midrank - n - 1) / n``.

    With `opposite_atol`, absolute values are ranked, as in `_count_smaller_values`.
    """
    n = values.shape[-1]
    _, below_counts, at_most_counts = _count_smaller_values(values, opposite_atol)
    ranks: Floats = (below_counts + at_most_counts - n) / n
    return ranks


def compute_univariate_signs(values: Floats, center: Floats) -> Floats:
    """Return the signs of ``values - center``; zero within rounding error."""
    deviations = values - center
    is_nonzero = np.abs(deviations) > 2 * MACHINE_EPSILON * np.abs(values)
    return np.where(is_nonzero, np.sign(deviations), 0.0)


def compute_univariate_signed_ranks(values: Floats, center: Floats) -> Floats:
    """Return ``sign(d) * (midrank(|d|) - 1/2) / n`` for ``d = values - center``.

    Ties allow for rounding, so that 0.1 and 0.5 tie about the centre 0.3.
    """
    deviations = values - center
    scale = compute_medians(abs(deviations))[..., None]
    tolerance = 4 * MACHINE_EPSILON * (np.abs(center) + _CENTER_ROUNDING_FACTOR * scale)
    absolute_ranks = compute_univariate_ranks(deviations, tolerance)
    return compute_univariate_signs(values, center) * (absolute_ranks + 1) / 2


def sum_weighted_univariate_signs(values: Floats, weights: Floats) -> Floats:
    """Return ``sum_j weights[j] * sign(values[i] - values[j])``.

    `values` has shape (..., n), `weights` (n, q), and the result (..., n, q).
    """
    order, below_counts, at_most_counts = _count_smaller_values(values)
    cumulative = np.zeros((*values.shape[:-1], len(weights) + 1, weights.shape[1]))
    np.cumsum(weights[order], axis=-2, out=cumulative[..., 1:, :])
    weight_below = np.take_along_axis(cumulative, below_counts[..., None], -2)
    weight_at_most = np.take_along_axis(cumulative, at_most_counts[..., None], -2)
    weight_above = cumulative[..., -1:, :] - weight_at_most
    sums: Floats = weight_below - weight_above
    return sums


def compute_untied_pair_fraction(values: Floats) -> Floats:
    """Return the fraction of pairs along the last axis whose values differ."""
    n = values.shape[-1]
    _, below_counts, _ = _count_smaller_values(values)
    fraction: Floats = below_counts.sum(axis=-1) / max(n * (n - 1) / 2, 1)
    return fraction


def compute_kendall_tau_a(first: Floats, second: Floats) -> float:
    """Return the mean over pairs of the product of two columns' difference signs."""
    from scipy.stats import kendalltau

    # SciPy computes tau-b, which is tau-a over this factor.
    tie_factor = math.sqrt(
        compute_untied_pair_fraction(first) * compute_untied_pair_fraction(second)
    )
    if tie_factor == 0:
        return 0.0
    return tie_factor * float(kendalltau(first, second).statistic)
