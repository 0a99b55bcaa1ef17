"""Intervals for one variable that invert the sign test or a rank test."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from .._numerics import univariate
from .._numerics.medians import compute_medians
from .._types import Floats, Integers
from ..linear.sandwich import compute_hotelling_quantile


class _ListedSums(NamedTuple):
    """Like `PairwiseSums`, for a stack of samples with few enough pairs to list."""

    sorted_sums: Floats  # (m, pair_count)

    def count_sums(self) -> int:
        return int(self.sorted_sums.shape[-1])

    def compute_median(self) -> Floats:
        count = self.count_sums()
        return np.asarray(self.sorted_sums[:, [(count - 1) // 2, count // 2]].mean(1))

    def select_order_statistic(self, k: Integers) -> Floats:
        return np.asarray(self.sorted_sums[np.arange(len(self.sorted_sums)), k])


def _build_pair_sums(samples: list[Floats]) -> univariate.PairwiseSums | _ListedSums:
    """Return the Walsh averages of one sorted sample, or the differences of two."""
    first = samples[0]
    if first.ndim == 1 and len(samples) == 1:
        return univariate.build_walsh_averages(first)
    if first.ndim == 1:
        starts = np.zeros(len(first), dtype=np.intp)
        return univariate.PairwiseSums(first, -samples[1][::-1], starts)
    if len(samples) == 1:
        i, j = np.triu_indices(first.shape[1])
        return _ListedSums(np.sort(first[:, i] / 2 + first[:, j] / 2))
    differences = first[:, :, None] - samples[1][:, None]
    return _ListedSums(np.sort(differences.reshape(len(first), -1)))


def _select_pair_sums(
    pair_sums: univariate.PairwiseSums | _ListedSums, ranks: Integers
) -> Floats | float:
    """Return each sample's sum with the zero-based rank in `ranks`."""
    if isinstance(pair_sums, _ListedSums):
        return pair_sums.select_order_statistic(ranks)
    return pair_sums.select_order_statistic(int(ranks))


def _compute_placement_variance(values: Floats, sorted_reference: Floats) -> Floats:
    """Return n times the variance of the counts of reference values below `values`."""
    if values.ndim == 1:
        below = sorted_reference.searchsorted(values)
        placements = (below + sorted_reference.searchsorted(values, "right")) / 2
    else:
        placements = np.sign(values[:, :, None] - sorted_reference[:, None]).sum(2) / 2
    return np.asarray(values.shape[-1] * placements.var(axis=-1, ddof=1))


def _invert_sign_test(sorted_values: Floats, level: float) -> tuple[Floats, Floats]:
    """Return the exact binomial confidence limits for the median."""
    n = sorted_values.shape[-1]
    tails = special.bdtr(np.arange(n // 2 + 1), n, 0.5)
    k = np.count_nonzero(tails <= (1 - level) / 2)
    if k == 0:
        upper = np.full(sorted_values.shape[:-1], np.inf)
        return -upper, upper
    return sorted_values[..., k - 1], sorted_values[..., -k]


class OrderStatisticInterval:
    """The median or Hodges-Lehmann estimate, with limits that are order statistics.

    `samples` holds one array (..., n) for a location, or two for a shift; results have
    their leading shape. The intervals are closed, so ties cannot reduce their coverage.
    """

    def __init__(self, samples: list[Floats], score: str, pooled: bool) -> None:
        self.samples = [np.sort(values) for values in samples]
        self.sizes = [values.shape[-1] for values in samples]
        self.medians = [compute_medians(values) for values in self.samples]
        self.pooled = pooled or len(samples) == 1
        self.pair_sums = None
        if score == "sign":
            self.location = np.asarray(self.medians[0] - sum(self.medians[1:]))
        else:
            self.pair_sums = _build_pair_sums(self.samples)
            self.location = np.asarray(self.pair_sums.compute_median())

    @property
    def magnitude(self) -> float:
        """A limit that is a difference has the rounding error of values this large."""
        return float(np.abs(self.medians).max())

    def compute_limits(self, level: float) -> tuple[Floats, Floats]:
        """Return the limits, which are infinite if `level` is unattainable."""
        if self.pair_sums is None:
            return self._compute_median_limits(level)
        unbounded = np.full(self.location.shape, np.inf)
        if not self.pooled and min(self.sizes) == 1:
            return -unbounded, unbounded
        # The normal or t approximation, with a continuity correction.
        variance, df = self._estimate_rank_variance()
        pair_count = self.pair_sums.count_sums()
        half_width = np.sqrt(compute_hotelling_quantile(level, 1, df) * variance)
        index = np.floor(pair_count / 2 - half_width - 0.5).astype(np.intp)
        is_unbounded = (index < 0) & (self._compute_max_level() < level)
        index = np.maximum(index, 0)
        lower = _select_pair_sums(self.pair_sums, index)
        upper = _select_pair_sums(self.pair_sums, pair_count - 1 - index)
        return np.where(is_unbounded, -unbounded, lower), np.where(
            is_unbounded, unbounded, upper
        )

    def _estimate_rank_variance(self) -> tuple[Floats | float, Floats | float]:
        """Return the variance of the count of positive pair sums, and its df.

        For unpooled samples these are Brunner and Munzel's (2000), if positive. As in
        the sandwich, the df are at most those that equal spreads would give.
        """
        n = self.sizes[0]
        if len(self.sizes) == 1:
            return n * (n + 1) * (2 * n + 1) / 24, np.inf
        m = self.sizes[1]
        pooled_variance = n * m * (n + m + 1) / 12
        if self.pooled:
            return pooled_variance, np.inf
        first = self.samples[0] - self.location[..., None]
        first_term = _compute_placement_variance(first, self.samples[1])
        second_term = _compute_placement_variance(self.samples[1], first)
        variance = first_term + second_term
        fractions = [first_term / np.where(variance, variance, 1), m / (n + m)]
        inverse_dfs = [f**2 / (n - 1) + (1 - f) ** 2 / (m - 1) for f in fractions]
        return np.where(variance, variance, pooled_variance), 1 / np.maximum(
            *inverse_dfs
        )

    def _compute_median_limits(self, level: float) -> tuple[Floats, Floats]:
        """Return limits for a median, or for a difference by Zou and Donner's rule."""
        limits = [_invert_sign_test(values, level) for values in self.samples]
        if len(limits) == 1:
            return limits[0]
        first, second = np.array(limits) - np.array(self.medians)[:, None]
        lower = self.location - np.hypot(first[0], second[1])
        upper = self.location + np.hypot(first[1], second[0])
        return lower, upper

    def _compute_max_level(self) -> float:
        """Return the coverage of the range of all pairwise sums.

        With unequal spreads, the larger group can be as good as a constant.
        """
        if len(self.sizes) == 2 and self.pooled:
            return 1 - 2 / math.comb(sum(self.sizes), self.sizes[0])
        return 1 - 2 * 0.5 ** int(min(self.sizes))
