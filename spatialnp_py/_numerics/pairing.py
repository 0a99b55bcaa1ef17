"""Which pairs of rows a sum visits: all, those of distinct rows, or a cyclic band.

A mean over the pairs at most L apart on a circle is an incomplete U-statistic. It is
unbiased, and gives every row 2L partners, so its linear part is that of the mean over
all pairs. It adds only the variance (z2 - 2 z1) / (n L) to the statistic's 4 z1 / n,
where z1 and z2 are Hoeffding's variances. The ratio is 1.75 / L for Kendall's statistic
and up to 3 / L for products of ranks, so 512 lags add under 0.08 standard errors. Those
products also have a bias of order 1 / L, so L grows as the square root of n.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from .._input.options import SolverOptions
from .._tolerances import MIN_ROW_ORDER_AXIS_VARIANCE, REFLECTION_DISTANCE_PERTURBATION
from .._types import AnyArray, Floats, Integers
from .medians import compute_median_nonzero_abs, compute_medians
from .rows import (
    UniqueRows,
    compute_canonical_order,
    find_unique_rows_by_hash,
    hash_rows,
    split_row_chunks,
)

SHORTCUT_ROWS = 700  # with fewer rows, finding duplicates costs more than it saves
EXACT_ROWS = 50_000  # n_lags="auto" uses all pairs up to this many distinct rows
_MIN_AUTO_LAGS = 512
_CLIP_THRESHOLD = 1e5  # in median absolute deviations
_MAX_DISTINCT_FRACTION = 0.8  # with more distinct rows, merging duplicates saves little


class PairSelection(NamedTuple):
    """The pairs to visit, if not all.

    With `lags`, each row of `order` is paired with that many on either side, on a
    circle. Otherwise `order` lists the distinct rows, which are weighted by `counts`.
    """

    order: Integers
    lags: int | None
    inverse_indices: Integers  # for each row, the index of its distinct row
    counts: Integers  # the number of copies of each distinct row

    @property
    def scale(self) -> float:
        """The number of pairs that each visited pair represents."""
        return (len(self.order) - 1) / (2 * self.lags) if self.lags else 1.0

    def get_rows(self, start: int, stop: int) -> Integers:
        """Return ``order[start:stop]``, wrapping around at either end."""
        return self.order.take(np.arange(start, stop), mode="wrap")

    def expand_sums(self, sums: Floats) -> None:
        """Convert sums for the rows of `order` to all-pairs sums for the n rows.

        `sums` has shape (k, at least n), and is overwritten.
        """
        n = len(self.inverse_indices)
        if len(self.counts) == n:
            for column in sums:
                column[self.order] = column[:n] * self.scale
            return
        # With lags, equal rows had different partners, so their sums are averaged.
        unique_indices = self.inverse_indices[self.order]
        scales = self.scale / self.counts if self.lags else 1.0
        for column in sums:
            means = np.bincount(unique_indices, column[: len(unique_indices)]) * scales
            means.take(self.inverse_indices, out=column[:n], mode="clip")


def resolve_score_lag_count(
    values: Floats, options: SolverOptions, score: str = "rank"
) -> int | None:
    """Return the lags with which `score` is computed for `values`; None if exact."""
    if score in ("sign", "identity") or values.shape[-1] == 1:
        return None  # these need no pairs, or only sorting
    return resolve_lag_count(values, options)


def resolve_lag_count(values: Floats, options: SolverOptions) -> int | None:
    """Resolve ``options.n_lags`` for (..., n, p) `values`; None means all pairs."""
    n = values.shape[-2]
    lags = options.n_lags
    if lags != "auto":
        if not lags:
            return None
        # Without a seed the band is not cyclic, so the first row has half the partners.
        min_partner_count = lags if options.seed is None else 2 * lags
        return lags if min_partner_count < n - 1 else None
    if n <= EXACT_ROWS:
        return None
    samples = values.reshape(-1, *values.shape[-2:])
    if all(_has_few_distinct_rows(rows, EXACT_ROWS) for rows in samples):
        return None
    return max(_MIN_AUTO_LAGS, math.isqrt(n) // 2)


def describe_lags(n_lags: int | None) -> str | None:
    """Return the printed description of a result's pairs; None if all were used."""
    if n_lags is None:
        return None
    return f"each row with {2 * n_lags:,} others (n_lags={n_lags}; None uses all)"


def select_pairs(
    rows: Floats, options: SolverOptions, tie_breakers: tuple[AnyArray, ...] = ()
) -> PairSelection | None:
    """Return the pairs of (n, p) `rows` to visit, or None for all.

    Lagged pairs depend on the seed, but not on the order of the rows. `tie_breakers`
    are keys of shape (n,) that order equal rows, the most significant first.
    """
    if options.fixed_pairs is not None:
        return cast(PairSelection, options.fixed_pairs)
    lags = resolve_lag_count(rows, options)
    if not lags and not _should_merge_duplicates(rows):
        return None
    unique = find_unique_rows_by_hash(rows)
    if lags:
        order = _sort_rows_by_distance(rows, unique, tie_breakers)
        np.random.default_rng(options.seed).shuffle(order)
    else:
        order = unique.first_indices
    return PairSelection(order, lags, unique.inverse_indices, unique.counts)


def fix_lagged_pairs(options: SolverOptions, *tables: Floats) -> SolverOptions:
    """Return `options` with lagged pairs selected once, from the rows of `tables`.

    Pairs that changed with an iteration's residuals would prevent convergence.
    """
    rows = np.concatenate(tables, axis=1)
    lags = resolve_lag_count(rows, options)
    if lags:
        return options._replace(n_lags=lags, fixed_pairs=select_pairs(rows, options))
    return options._replace(n_lags=None)


def _should_merge_duplicates(rows: Floats) -> bool:
    n = len(rows)
    if n < SHORTCUT_ROWS:
        return False
    max_distinct_count = _MAX_DISTINCT_FRACTION * n
    if n > EXACT_ROWS:  # `resolve_lag_count` assumes that such rows are merged
        max_distinct_count = max(max_distinct_count, EXACT_ROWS)
    return _has_few_distinct_rows(rows, max_distinct_count)


def _has_few_distinct_rows(rows: Floats, max_count: float) -> bool:
    """Return True if at most `max_count` rows are distinct."""
    # The first column alone usually decides, and is faster than hashing.
    if np.count_nonzero(np.diff(np.sort(rows[:, 0]))) >= max_count:
        return False
    return bool(np.count_nonzero(np.diff(np.sort(hash_rows(rows)))) < max_count)


def _sort_rows_by_distance(
    rows: Floats, unique: UniqueRows, tie_breakers: tuple[AnyArray, ...]
) -> Integers:
    """Return the row indices in order of Mahalanobis distance from the mean."""
    distances = _compute_squared_distances(rows, unique)
    unique_count = len(unique.counts)
    half = len(rows) // 2
    if (rows[0] == -rows[half]).all() and np.array_equal(rows[:half], -rows[half:]):
        # Signed ranks append the rows' reflections, which must not tie with the rows.
        reflection_counts = np.bincount(
            unique.inverse_indices[half:], None, unique_count
        )
        distances *= (
            1 + REFLECTION_DISTANCE_PERTURBATION * reflection_counts / unique.counts
        )
    sort_indices = np.argsort(distances)
    del distances
    if unique_count == len(rows):
        return unique.first_indices[sort_indices]
    distance_ranks = np.argsort(sort_indices)[unique.inverse_indices]
    return compute_canonical_order([distance_ranks, *tie_breakers])


def _compute_squared_distances(rows: Floats, unique: UniqueRows) -> Floats:
    """Return the squared Mahalanobis distances of the distinct rows, up to a factor.

    They serve only as a sort key that is affine invariant. Wide data get Euclidean
    distances of standardised columns.
    """
    distinct = rows[unique.first_indices]
    for column in distinct.T:  # clip, or an extreme value would round the others away
        column -= compute_medians(column)
        clip_bound = _CLIP_THRESHOLD * compute_median_nonzero_abs(column[:, None])[0]
        column[:] = column.clip(-clip_bound, clip_bound) / (clip_bound or 1)
    distinct -= unique.counts @ distinct / len(rows)
    column_norms = np.sqrt(np.einsum("ij,ij->j", distinct, distinct))
    column_norms[column_norms == 0] = 1
    distinct /= column_norms
    if len(distinct) < 2 * rows.shape[1]:
        return np.asarray(np.vecdot(distinct, distinct))
    variances, axes = np.linalg.eigh(distinct.T @ distinct)
    is_kept = variances > MIN_ROW_ORDER_AXIS_VARIANCE
    whitening = axes[:, is_kept] / np.sqrt(variances[is_kept])
    chunks = (distinct[chunk] @ whitening for chunk in split_row_chunks(distinct))
    return np.concatenate([np.vecdot(z, z) for z in chunks])
