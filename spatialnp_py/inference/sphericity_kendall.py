"""Whether Kendall's matrix, or the signs' covariance, is proportional to the identity.

For rows i and j of one group, with difference d, ``A_ij`` is the traceless part of
``d d' / |d|^2``. Its mean is zero for spherical rows, and for independent columns whose
differences have one distribution. The statistic is ``|sum A_ij|^2`` over its null mean,
which is estimated by the sum of ``<A_ij, A_kl>`` over the pairs that share a row.

The reference distribution needs independent terms (see `sphericity_null`). In a small
sample they are the rows' jackknife pseudo-values, and in a large one the sums over
disjoint batches of rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._errors import RankDeficientError
from .._input.options import SolverOptions
from .._input.validation import IDENTITY_FACTOR
from .._numerics.grouping import compute_row_kronecker
from .._numerics.linalg import get_diagonal, sum_squares, whiten_preserving_ties
from .._numerics.medians import compute_median_nonzero_norm, compute_upper_median
from .._numerics.pair_sums import iterate_row_sign_scatters
from .._numerics.parallel import ProgressBar
from .._numerics.rows import clip_row_norms, compute_row_norms, iterate_chunks
from .._tolerances import GRAM_TIE_RTOL, MIN_SQUARED_DIFFERENCE
from .._types import AnyArray, Floats, Integers
from ..linear.blocks import subtract_block_medians
from .sphericity_null import NormRatio

CONSTANT_DATA_MESSAGE = "All rows are equal: constant data have no shape."
MAX_JACKKNIFE_ROWS = 500  # the jackknife's time is cubic in the rows
_MAX_GRAM_ROWS = 200  # with more, the compiled sums over pairs are faster
_MAX_RELATIVE_NORM = 1e30  # fourth powers of longer rows could overflow
_MAX_SORT_KEY_NORM = 1e8  # with longer rows in the mean, the distances would all tie
_SEED_RESOLUTION = 10**6  # coarse enough that rounding errors do not change the seed
_LAGGED_PAIR_COUNT = 40_000
_MIN_LAG_COUNT = 6
_MIN_BATCH_COUNT = 32
_MAX_BATCH_COUNT = 128
_MAX_SCATTER_ELEMENTS = 2**23  # of the batches' matrices that are in memory at once
_CHUNK_ELEMENTS = 2**15


def _count_batches(n: int, p: int) -> int:
    """Return a number of batches of 32 rows or more, within the limits."""
    count = min(n // 32, _MAX_SCATTER_ELEMENTS // p**2, _MAX_BATCH_COUNT)
    return max(count, _MIN_BATCH_COUNT)


def count_batch_lags(n: int, p: int) -> int:
    """Return the lags that keep the number of pairs constant, within the limits."""
    lag_count = max(_LAGGED_PAIR_COUNT // n, _MIN_LAG_COUNT)
    return min(lag_count, n // _count_batches(n, p) - 1)


def reduce_wide_rows(rows: Floats) -> Floats:
    """Return at most n coordinates of (n, p) `rows` that keep distances and ties."""
    if rows.shape[1] <= len(rows):
        return rows
    # Imported here because it loads scipy.linalg.
    from .._numerics.row_space import compute_row_space_coordinates

    return compute_row_space_coordinates(rows)


class PairedRows(NamedTuple):
    """One sample, centered and scaled. Only rows of the same group are paired."""

    rows: Floats  # (n, r); if there are batches, in pseudorandom order within groups
    codes: Integers  # (n,), the group of each row, in ascending order

    @classmethod
    def from_values(
        cls, values: Floats, codes: Integers | None, factor: Floats = IDENTITY_FACTOR
    ) -> "PairedRows":
        """Prepare (n, p) `values`, for the null shape with the Cholesky `factor`."""
        if codes is None:
            codes = np.zeros(len(values), np.intp)
            rows = values - compute_upper_median(values)
        else:
            rows = subtract_block_medians(values, codes)
        if not rows.any():
            raise RankDeficientError(
                "All rows of each group are equal: constant data have no shape."
                if codes.any()
                else CONSTANT_DATA_MESSAGE
            )
        rows = whiten_preserving_ties(rows, factor)
        scale = compute_median_nonzero_norm(rows)
        rows = clip_row_norms(rows, scale * _MAX_RELATIVE_NORM) / scale
        if len(rows) <= MAX_JACKKNIFE_ROWS:
            return cls(rows, codes)
        order = _draw_batch_order(rows, codes)
        return cls(reduce_wide_rows(rows.take(order, axis=0)), codes[order])

    def reduce_columns(self) -> "PairedRows":
        """Return the same sample in at most n coordinates."""
        return self._replace(rows=reduce_wide_rows(self.rows))

    def compute_kendall_matrix(self) -> Floats:
        """Return a multiple of Kendall's (r, r) matrix, pooled over the groups."""
        rows = self.rows
        if len(rows) <= MAX_JACKKNIFE_ROWS:
            weights = _compute_pair_weights(rows @ rows.T, self.codes)
            difference_sums = weights.sum(axis=1)[:, None] * rows - weights @ rows
            return np.asarray(rows.T @ difference_sums)
        batches = _Batches.from_rows(self)
        total = np.zeros((rows.shape[1], rows.shape[1]))
        for chunk in batches.iterate_chunks():
            for signs in batches.iterate_lagged_signs(chunk):
                total += (signs @ signs.mT).sum(axis=0)
        return total

    def compute_ratio(self, dimension: float, nuisance_count: int = 0) -> NormRatio:
        """Return the statistic of all pairs, or in a large sample of lagged pairs.

        The first `nuisance_count` columns enter only the norms of the differences. The
        others are coordinates in a space of the given `dimension`.
        """
        if len(self.rows) <= MAX_JACKKNIFE_ROWS:
            return _compute_jackknife_ratio(self, dimension, nuisance_count)
        batches = _Batches.from_rows(self)

        def iterate_signs(chunk: slice) -> Iterator[Floats]:
            for signs in batches.iterate_lagged_signs(chunk):
                yield signs[:, nuisance_count:]

        tested_count = self.rows.shape[1] - nuisance_count
        gram = batches.compute_gram(iterate_signs, tested_count, dimension)
        return NormRatio.from_gram(gram)


def _draw_batch_order(rows: Floats, codes: Integers) -> Integers:
    """Return indices that sort (n, p) `rows` by group, and shuffle each group.

    The shuffle starts from the order of the distances from the groups' means, so it
    does not depend on the order of the rows or on a rotation.
    """
    rows = clip_row_norms(rows, _MAX_SORT_KEY_NORM)
    counts = np.bincount(codes)
    means = np.array([np.bincount(codes, column) for column in rows.T]).T
    distances = compute_row_norms(rows - (means / counts[:, None]).take(codes, axis=0))
    # One fixed shuffle would pair the same lattice points in every sample of discrete
    # data, which is a bias. The seed is therefore an invariant function of the sample.
    seed = int(_SEED_RESOLUTION * distances.mean() / (distances.max() or 1))
    order = np.random.default_rng(seed).permutation(distances.argsort())
    return order[codes[order].argsort(kind="stable")] if len(counts) > 1 else order


def compute_all_pairs_ratio(
    sample: PairedRows, dimension: float, options: SolverOptions
) -> Floats:
    """Return the statistic of all pairs, or of ``options.n_lags``, without its moments.

    The null mean is 4 times the products of pairs that share one row, plus 2 times the
    squares of the pairs.
    """
    if len(sample.rows) <= _MAX_GRAM_ROWS and not isinstance(options.n_lags, int):
        return _compute_gram_ratio(sample, dimension)
    rows = reduce_wide_rows(sample.rows)
    group_ends = np.bincount(sample.codes).cumsum()[:-1]
    max_size = 2 * options.n_lags + 1 if isinstance(options.n_lags, int) else len(rows)
    total = np.zeros(())
    row_squares = 0.0
    pair_squares = 0.0
    for group in np.split(rows, group_ends):
        weight = 1 / min(len(group), max_size)
        for sums, counts in iterate_row_sign_scatters(group, IDENTITY_FACTOR, options):
            total = total + np.einsum("i,ijk->jk", weight * counts, sums)
            traces = sums.trace(axis1=1, axis2=2)
            squares = sum_squares(sums) - traces**2 / dimension
            row_squares += weight**2 * counts @ squares
            pair_squares += weight**2 * counts @ traces * (1 - 1 / dimension)
    squared_norm = max(sum_squares(total) - total.trace() ** 2 / dimension, 0)
    return np.asarray(squared_norm / _compute_null_mean(row_squares, pair_squares))


def _compute_gram_ratio(sample: PairedRows, dimension: float) -> Floats:
    """Return `compute_all_pairs_ratio` from (n, n) matrices, without compiled code.

    See `_sum_pair_products` for W, L, m and R_i; only the norms of the R_i are formed.
    """
    rows, codes = sample
    G = rows @ rows.T
    L = _compute_pair_weights(G, codes)
    row_traces = np.count_nonzero(L, axis=1) / np.bincount(codes)[codes]
    pair_squares = row_traces @ (1 / np.bincount(codes))[codes] * (1 - 1 / dimension)
    m = L @ rows
    weight_sums = L.sum(axis=1)
    np.fill_diagonal(L, weight_sums)
    if rows.shape[1] ** 2 < len(rows):
        row_squares = sum_squares(L @ compute_row_kronecker(rows, rows))
    else:
        row_squares = np.vdot(L @ (G * G), L)
    row_squares -= 4 * np.vdot((L * G) @ rows, m)
    row_squares += 2 * get_diagonal(G) @ np.vecdot(m, m)
    row_squares += 2 * np.sum(np.vecdot(rows, m) ** 2)
    row_squares -= row_traces @ row_traces / dimension
    # The sum of the R_i is twice ``rows.T @ differences``.
    differences = weight_sums[:, None] * rows - m
    total_squares = 4 * np.vdot(G @ differences, differences)
    squared_norm = max(total_squares - row_traces.sum() ** 2 / dimension, 0)
    return np.asarray(squared_norm / _compute_null_mean(row_squares, pair_squares))


def _compute_null_mean(row_squares: float, pair_squares: float) -> float:
    """Return the null mean of ``|sum A_ij|^2``, with sums over ordered pairs.

    The arguments are ``sum_i |sum_j A_ij|^2`` and ``sum_ij |A_ij|^2``.
    """
    return 4 * max(row_squares - pair_squares, 0) + 2 * pair_squares


def compute_sign_ratio(signs: Floats) -> NormRatio:
    """Return the statistic of (n, p) `signs` about a known center."""
    n, p = signs.shape
    if n <= MAX_JACKKNIFE_ROWS:
        cosines = signs @ signs.T
        traces = get_diagonal(cosines)
        return NormRatio.from_gram(cosines**2 - np.outer(traces, traces) / p)
    codes = np.zeros(n, np.intp)
    rows = reduce_wide_rows(signs.take(_draw_batch_order(signs, codes), axis=0))
    batches = _Batches.from_rows(PairedRows(rows, codes))
    gram = batches.compute_gram(
        lambda chunk: iter([batches.columns[chunk]]), rows.shape[1], p
    )
    return NormRatio.from_gram(gram)


class _Batches(NamedTuple):
    """B batches of m consecutive rows. The last ones are padded with zeros."""

    columns: Floats  # (B, r, m)
    codes: Integers  # (B, m)
    weights: Floats  # (B, m); zero for padding
    lag_count: int

    @classmethod
    def from_rows(cls, sample: PairedRows) -> "_Batches":
        n, r = sample.rows.shape
        batch_count = _count_batches(n, r)
        lag_count = count_batch_lags(n, r)

        def split_into_batches(values: AnyArray) -> AnyArray:
            padding = np.zeros((-n % batch_count, *values.shape[1:]), values.dtype)
            padded = np.concatenate([values, padding])
            return padded.reshape(batch_count, -1, *values.shape[1:])

        # These weights give each row nearly the same total, whatever its group's size.
        group_weights = 1 / np.minimum(np.bincount(sample.codes), 2 * lag_count + 1)
        return cls(
            split_into_batches(sample.rows).mT.copy(),
            split_into_batches(sample.codes),
            split_into_batches(group_weights[sample.codes]),
            lag_count,
        )

    def iterate_chunks(self) -> Iterator[slice]:
        """Yield ranges of batches that fit in the cache."""
        return iterate_chunks(len(self.columns), self.columns[0].size, _CHUNK_ELEMENTS)

    def iterate_lagged_signs(self, chunk: slice) -> Iterator[Floats]:
        """Yield (b, r, m - lag) signs of differences, times their weights' roots."""
        columns = self.columns[chunk]
        codes = self.codes[chunk]
        for lag in range(1, self.lag_count + 1):
            differences = columns[..., lag:] - columns[..., :-lag]
            squares = np.einsum("bjm,bjm->bm", differences, differences)
            weights = self.weights[chunk, lag:] * (codes[:, lag:] == codes[:, :-lag])
            differences *= np.sqrt(weights / (squares + MIN_SQUARED_DIFFERENCE))[
                :, None
            ]
            yield differences

    def compute_gram(
        self,
        iterate_signs: Callable[[slice], Iterator[Floats]],
        column_count: int,
        dimension: float,
    ) -> Floats:
        """Return the (B, B) inner products of the batches' traceless sums of ``u u'``.

        `iterate_signs` yields the u of a range of batches, as (b, column_count, any).
        """
        batch_count = len(self.columns)
        gram = np.zeros((batch_count, batch_count))
        traces = np.zeros(batch_count)
        chunks = list(self.iterate_chunks())
        row_elements = batch_count * column_count
        bands = list(iterate_chunks(column_count, row_elements, _MAX_SCATTER_ELEMENTS))
        with ProgressBar("pairs", len(bands) * len(chunks)) as progress:
            for band in bands:  # rows of the batches' matrices
                sums = np.zeros((batch_count, band.stop - band.start, column_count))
                for chunk in progress.track(chunks):
                    for signs in iterate_signs(chunk):
                        sums[chunk] += signs[:, band] @ signs.mT
                traces += sums.trace(band.start, 1, 2)
                entries = sums.reshape(batch_count, -1)
                gram += entries @ entries.T
        return gram - np.outer(traces, traces) / dimension


def _compute_squared_distances(gram: Floats) -> Floats:
    squared_norms = get_diagonal(gram)
    return squared_norms[:, None] + squared_norms - 2 * gram


def _compute_pair_weights(gram: Floats, codes: Integers) -> Floats:
    """Return ``1 / (m |x_i - x_j|^2)`` for untied rows of a group of m, or else 0."""
    distances = _compute_squared_distances(gram)
    min_distances = GRAM_TIE_RTOL * get_diagonal(gram) + MIN_SQUARED_DIFFERENCE
    is_paired = distances > np.maximum.outer(min_distances, min_distances)
    if codes[-1]:
        is_paired &= codes[:, None] == codes
    distances[~is_paired] = np.inf
    return np.asarray(1 / np.bincount(codes)[codes] / distances)


class _PairProducts(NamedTuple):
    """Sums of ``<A_ij, A_kl>`` over j and l, for each i and k."""

    all_pairs: Floats  # (n, n)
    disjoint_pairs: Floats  # (n, n): i, j, k and l are distinct
    pair_squares: float  # the sum of |A_ij|^2


def _sum_pair_products(G: Floats, W: Floats, dimension: float) -> _PairProducts:
    """Sum the products of the traceless ``A_ij = W_ij (x_i - x_j)(x_i - x_j)'``.

    G is the rows' (n, n) Gram matrix, and W is symmetric with a zero diagonal. Before
    its trace is removed, ``R_i = sum_j A_ij`` is
    ``sum_j L_ij x_j x_j' - x_i m_i' - m_i x_i'``, where ``m = W x`` and
    ``L = W + diag(W 1)``. Every sum is therefore a product of (n, n) matrices, and the
    time does not depend on `dimension`.
    """
    squared_norms = get_diagonal(G)
    traces = W * _compute_squared_distances(G)
    row_traces = traces.sum(axis=1)
    L = W.copy()
    np.fill_diagonal(L, W.sum(axis=1))
    M = W @ G  # m_i . x_k
    squared_gram = G * G
    doubled_cross_terms = 2 * G * M
    quadratic = L @ squared_gram  # x_k' R_i x_k
    quadratic -= doubled_cross_terms

    # <R_i, R_k>, which is `half` plus its transpose
    half = (quadratic - doubled_cross_terms) @ L
    half *= 0.5
    half += G * (M @ W)
    half += M * M.T
    half -= row_traces[:, None] * (row_traces / (2 * dimension))
    all_pairs = half + half.T

    # <R_i, A_ik>, from x_i' R_i x_i, x_i' R_i x_k and x_k' R_i x_k
    overlaps = (L * G) @ G
    overlaps -= squared_norms[:, None] * M
    overlaps -= get_diagonal(M)[:, None] * G
    overlaps *= -2
    overlaps += quadratic
    overlaps += get_diagonal(quadratic)[:, None]
    overlaps *= W
    overlaps -= traces * (row_traces / dimension)[:, None]
    half -= overlaps

    # sum_j <A_ij, A_kj>, from (x_i - x_j) . (x_k - x_j) = G_ik - a_ij - a_kj
    a = G - squared_norms / 2
    weighted_a = W * a
    half -= (weighted_a * a) @ W
    half += 2 * G * (weighted_a @ W)
    disjoint_pairs = half + half.T
    disjoint_pairs -= squared_gram * (W @ W.T)
    disjoint_pairs -= 2 * (weighted_a @ weighted_a.T)
    disjoint_pairs += traces @ traces.T / dimension

    # |A_ik|^2 was subtracted twice.
    pair_squares = traces * traces * (1 - 1 / dimension)
    disjoint_pairs += pair_squares
    np.fill_diagonal(disjoint_pairs, 0)
    return _PairProducts(all_pairs, disjoint_pairs, float(pair_squares.sum()))


class _PseudoValueMap(NamedTuple):
    """The linear map from the row sums R_i to jackknife pseudo-values.

    In a group of m, it multiplies deviations from the mean by ``2 (m - 1) / (m - 2)``.
    A group of under 4 rows has no disjoint pairs, and becomes a single term: its sum.
    """

    codes: Integers  # (n,), ascending
    starts: Integers  # the first row of each group
    row_weights: Floats  # (n,), of the row's own R_i
    group_weights: Floats  # (n,), of its group's sum

    @classmethod
    def from_codes(cls, codes: Integers) -> "_PseudoValueMap":
        counts = np.bincount(codes)
        starts = counts.cumsum() - counts
        sizes = counts[codes]
        row_weights = (sizes >= 4) * 2 * (sizes - 1) / np.maximum(sizes - 2, 1)
        is_first = np.arange(len(codes)) == starts[codes]
        group_weights = np.where(sizes >= 4, (1 - row_weights) / sizes, is_first)
        return cls(codes, starts, row_weights, group_weights)

    def sum_within_groups(self, products: Floats) -> tuple[Floats, Floats]:
        """Sum (n, n) `products` over each row's partners, and over each row's group."""
        codes = self.codes
        sums = np.add.reduceat(products, self.starts, axis=1)
        row_sums = sums[np.arange(len(codes)), codes]
        return row_sums, np.add.reduceat(row_sums, self.starts)[codes]

    def map_products(self, products: Floats) -> Floats:
        """Convert symmetric (n, n) `products` of the R_i to those of pseudo-values."""
        for _ in range(2):
            sums = np.add.reduceat(products, self.starts, axis=1).T[self.codes]
            sums *= self.group_weights[:, None]
            sums += self.row_weights[:, None] * products.T
            products = sums
        return products

    def sum_squares(self, products: Floats) -> float:
        """Return the trace of `map_products`."""
        row_sums, group_sums = self.sum_within_groups(products)
        row_terms = self.row_weights * products.diagonal()
        row_terms += 2 * self.group_weights * row_sums
        return float(self.row_weights @ row_terms + self.group_weights**2 @ group_sums)


def _compute_jackknife_ratio(
    sample: PairedRows, dimension: float, nuisance_count: int
) -> NormRatio:
    """Return the statistic of all pairs, with moments from the rows' pseudo-values.

    The products of two pseudo-values omit the pairs that share a row. Those have a
    positive mean, which for wide data would exceed the products' standard deviation.
    """
    rows, codes = sample
    tested = rows[:, nuisance_count:]
    nuisance = rows[:, :nuisance_count]
    gram = tested @ tested.T
    weights = _compute_pair_weights(gram + nuisance @ nuisance.T, codes)
    all_pairs, disjoint, pair_squares = _sum_pair_products(gram, weights, dimension)
    null_mean = _compute_null_mean(all_pairs.trace(), pair_squares)
    value = max(all_pairs.sum(), 0) / null_mean

    # The diagonal is the fit of row and column effects, as in U-centering (Székely and
    # Rizzo 2014), so that it contributes no interaction to the pseudo-values.
    pseudo_value_map = _PseudoValueMap.from_codes(codes)
    sizes = np.bincount(codes)[codes]
    m = np.maximum(sizes, 3)
    row_sums, group_sums = pseudo_value_map.sum_within_groups(disjoint)
    np.fill_diagonal(disjoint, (2 * row_sums - group_sums / (m - 1)) / (m - 2))
    # Heuristic: the pseudo-values' sum of squares also estimates the null mean, and
    # differs by O(1 / n). Alone it leaves 10 rows no power, and `null_mean` alone is
    # liberal in the far tail, so the moments use the geometric mean.
    pseudo_value_squares = max(pseudo_value_map.sum_squares(all_pairs), 0.0)
    scale = np.sqrt(null_mean * pseudo_value_squares) or np.inf
    ratio = NormRatio.from_products(
        np.asarray(value), pseudo_value_map.map_products(disjoint), np.asarray(scale)
    )
    # Equal rows flip together: only the other rows add sign patterns.
    max_copy_count = (sizes - np.count_nonzero(weights, axis=1)).max()
    return ratio._replace(min_pvalue=0.5 ** float(len(rows) - max_copy_count))
