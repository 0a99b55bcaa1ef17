"""Find the inliers of a sample, so that its outliers cannot mask one another.

The method is a heuristic forward search. From each of several robust starts, a subset
admits every row that its own fit would not flag. It stops when the remaining rows are
further away, singly or as a cluster, than normal data would plausibly be.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from .._numerics.medians import compute_median_nonzero_abs, compute_medians
from .._numerics.parallel import ProgressBar
from .._numerics.row_space import compute_row_space_coordinates
from .._numerics.rows import (
    clip_row_norms,
    compute_canonical_order,
    compute_dense_ranks,
    compute_row_norms,
    normalize_rows,
)
from .._tolerances import (
    CONSTANT_SCORE_RTOL,
    MAX_OUTLIER_CUTOFF_RATIO,
    OUTLIER_EXCLUSION_PROBABILITY,
    OUTLIER_SEARCH_TIE_RTOL,
    ZERO_THIRD_MOMENT_ATOL,
)
from .._types import Booleans, Floats, Integers
from .distances import (
    SCORE_COLUMN,
    ReferenceFit,
    SubspaceOptions,
    compute_cutoff_ratios,
    compute_hotelling_limit,
    fit_reference,
    fit_subspace,
)
from .mcd import MAX_MCD_TRIAL_ROWS, find_mcd_subset

ADMISSION_PROBABILITY = 0.025  # rows within this tail's cutoff join the subset at once
# The fraction of rows that may be excluded without a clear separation from the rest.
MAX_EXCLUDED_FRACTION = 0.25
_MIN_SEARCH_ROWS = 8
# A sample above both limits is thinned. Gross outliers remain evident in fewer rows.
_MAX_SEARCH_ROWS = 4000
_MAX_SEARCH_ROWS_PER_COLUMN = 20
_MAX_MCD_COLUMNS = 30  # with more, the MCD is slow and detects less than other starts
_MAX_NORM_RATIO = 1e4  # to the median norm; longer rows would swamp the others' digits
_MAX_START_COMPONENTS = 10
_SKEWNESS_ITERATION_COUNT = 10


class InlierFit(NamedTuple):
    """The m rows of a sample that are not gross outliers."""

    is_inlier: Booleans  # (n,)
    reference: ReferenceFit
    scores: Floats  # (m, k), standardized


def find_inliers(rows: Floats, options: SubspaceOptions) -> InlierFit:
    """Search the (n, p) complete rows for gross outliers, and fit the others."""
    with ProgressBar("outlier search") as progress:
        if len(rows) >= _MIN_SEARCH_ROWS and options.excludes_clusters:
            is_inlier = _run_forward_searches(rows, options, progress)
        else:
            is_inlier = np.ones(len(rows), dtype=bool)
        return _exclude_single_outliers(rows, is_inlier, options, progress)


def _exclude_single_outliers(
    rows: Floats, is_inlier: Booleans, options: SubspaceOptions, progress: ProgressBar
) -> InlierFit:
    """Remove from the (n,) `is_inlier` the rows with extreme held-out distances.

    The forward search ignores heavily tied columns, and so misses their outliers.
    """
    n = len(rows)
    if options.is_affine:
        options = set_column_scales(rows, options)
    max_ratio = 1
    while True:
        progress.advance()
        reference = fit_reference(rows[is_inlier], options)
        ratios = compute_cutoff_ratios(
            reference.held_out_distances,
            reference.compute_cutoffs(OUTLIER_EXCLUSION_PROBABILITY),
        )
        is_excluded = ratios > max_ratio
        min_inliers = max(
            (1 - MAX_EXCLUDED_FRACTION) * n, reference.subspace.dimension + 2
        )
        if not is_excluded.any() or np.count_nonzero(~is_excluded) < min_inliers:
            scores = reference.subspace.standardize_rows(rows[is_inlier])
            return InlierFit(is_inlier, reference, scores)
        is_inlier[is_inlier] = ~is_excluded
        # Otherwise each pass would remove another level of discrete data.
        max_ratio = 2


def compute_column_scales(rows: Floats) -> Floats:
    """Return the (p,) median absolute deviations; 1 for a constant column."""
    deviations = compute_median_nonzero_abs(rows - compute_medians(rows.T))
    return np.where(deviations == 0, 1, deviations)


def set_column_scales(rows: Floats, options: SubspaceOptions) -> SubspaceOptions:
    """Return `options` with the fixed scales of (n, p) `rows`.

    Scaling changes no affine invariant distance, but improves the conditioning.
    """
    scales = compute_column_scales(rows)
    return options._replace(compute_scales=lambda _: scales)


def _run_forward_searches(
    rows: Floats, options: SubspaceOptions, progress: ProgressBar
) -> Booleans:
    """Return the inliers by principal components, Mahalanobis distances, or both."""
    rows = drop_tied_columns(rows)
    rows = rows - compute_medians(rows.T)
    n, p = rows.shape
    is_inlier = np.ones(n, dtype=bool)
    if p == 0:
        return is_inlier

    scales = compute_median_nonzero_abs(rows)
    max_row_count = max(_MAX_SEARCH_ROWS, _MAX_SEARCH_ROWS_PER_COLUMN * p)
    if n > max_row_count:
        return _search_thinned_rows(rows / scales, max_row_count, options, progress)

    subsets: list[Booleans] = []
    if options.is_affine:
        if n > p + 3:
            subsets += _search_by_mahalanobis(
                rows / scales, options.max_components, progress
            )
    else:
        if n < 20 * p:
            # A model that does not scale its columns gets one common divisor.
            divisors = scales.max() if options.compute_scales is None else scales
            subsets += _search_by_components(
                rows / divisors, options.max_components, progress
            )
        if n > 2 * p:
            subsets += _search_by_mahalanobis(rows / scales, p, progress)

    # A later start may lie in a cluster of outliers, so it may only exclude more rows.
    for subset in subsets:
        if is_inlier[subset].all():
            is_inlier = subset
    return is_inlier


def _search_thinned_rows(
    rows: Floats, count: int, options: SubspaceOptions, progress: ProgressBar
) -> Booleans:
    """Search `count` of the (n, p) rows, evenly spaced in their distances.

    Return an (n,) mask of the rows nearer to the inliers' fit than every outlier found.
    """
    n, p = rows.shape
    rows = _clip_extreme_rows(rows)
    options = SubspaceOptions(
        options.max_components if options.is_affine else p, is_affine=True
    )
    norms = compute_row_norms(fit_subspace(rows, options).standardize_rows(rows))
    indices = np.argsort(norms)[(2 * np.arange(count) + 1) * n // (2 * count)]
    is_inlier = _run_forward_searches(rows[indices], options, progress)
    if is_inlier.all():
        return np.ones(n, dtype=bool)
    reference = fit_reference(rows[indices[is_inlier]], options)
    ratios = compute_cutoff_ratios(
        reference.subspace.compute_distances(rows),
        reference.compute_cutoffs(ADMISSION_PROBABILITY),
    )
    limit = ratios[indices[~is_inlier]].min() * (1 - OUTLIER_SEARCH_TIE_RTOL)
    return np.asarray(ratios < limit)


def drop_tied_columns(rows: Floats) -> Floats:
    """Drop the columns in which at least half of the rows have the same value.

    From those rows, all others would appear infinitely distant.
    """
    n = len(rows)
    sorted_columns = np.sort(rows, axis=0)
    offset = (n - 1) // 2
    is_untied = (sorted_columns[offset:] > sorted_columns[: n - offset]).all(axis=0)
    return rows[:, is_untied]


def _search_by_components(
    rows: Floats, component_count: int, progress: ProgressBar
) -> list[Booleans]:
    """Return each start's final subset, by distances from a principal subspace."""
    n, p = rows.shape
    rows = _clip_extreme_rows(rows)
    if n <= p:
        rows = compute_row_space_coordinates(rows)
    options = SubspaceOptions(component_count)
    return [
        _expand_subset(rows, outlyingness, n // 2 + 1, options, progress)
        for outlyingness in _generate_orthogonal_starts(rows, component_count)
    ]


def _search_by_mahalanobis(
    rows: Floats, max_rank: int, progress: ProgressBar
) -> list[Booleans]:
    """Return each start's final subset, by Mahalanobis distances."""
    n = len(rows)
    rows = _clip_extreme_rows(rows)
    rank = fit_subspace(rows, SubspaceOptions(max_rank, is_affine=True)).dimension
    options = SubspaceOptions(rank, is_affine=True)
    # (n + rank + 1) // 2 is the subset size of the minimum covariance determinant.
    start_size = min((n + rank + 1) // 2, int((1 - MAX_EXCLUDED_FRACTION) * n))
    start_size = max(start_size, rank + 2)
    return [
        _expand_subset(rows, outlyingness, start_size, options, progress)
        for outlyingness in _generate_affine_starts(rows, options)
    ]


def _clip_extreme_rows(rows: Floats) -> Floats:
    """Shrink each row to at most `_MAX_NORM_RATIO` times the median norm."""
    norms = compute_row_norms(rows)
    max_norm = _MAX_NORM_RATIO * compute_medians(norms)
    return clip_row_norms(rows, max_norm, norms)


def _compute_outlyingness(scores: Floats) -> Floats:
    """Return the (n,) norms of (n, k) scores standardised by medians and MADs."""
    centered = scores - compute_medians(scores.T)
    scales = compute_median_nonzero_abs(centered)
    is_varying = scales > CONSTANT_SCORE_RTOL * scales.max()
    return compute_row_norms(centered / np.where(is_varying, scales, np.inf))


def _generate_orthogonal_starts(rows: Floats, component_count: int) -> Iterator[Floats]:
    """Yield (n,) measures of outlyingness that invert no matrix, and so suit wide data.

    They are the norms of the rows, and of their leading spherical principal components.
    """
    yield compute_row_norms(rows)
    _, _, sign_axes = np.linalg.svd(normalize_rows(rows), full_matrices=False)
    axis_count = min(component_count + 2, _MAX_START_COMPONENTS)
    yield _compute_outlyingness(rows @ sign_axes[:axis_count].T)


def _generate_affine_starts(rows: Floats, options: SubspaceOptions) -> Iterator[Floats]:
    """Yield (n,) measures of outlyingness, each sensitive to different clusters.

    They are the norms of the rows, the distances along the most skewed direction, and
    the distances from the minimum covariance determinant (MCD) subset.
    """
    yield compute_row_norms(rows)

    whitened = fit_subspace(rows, options).standardize_rows(rows)
    norms = compute_row_norms(whitened)
    skewed_scores = _project_on_skewed_direction(whitened, norms)
    yield _compute_outlyingness(skewed_scores[:, None])

    # Sorted and without ties, so that the MCD's random subsets ignore the row order.
    norm_ranks = compute_dense_ranks(norms, rtol=OUTLIER_SEARCH_TIE_RTOL)
    sort_indices = compute_canonical_order([norm_ranks, skewed_scores])
    _, first_indices = np.unique(norm_ranks[sort_indices], return_index=True)
    distinct_indices = sort_indices[first_indices]
    n, p = whitened.shape
    if len(distinct_indices) >= max(n / 2, p + 3) and 1 < p <= _MAX_MCD_COLUMNS:
        mcd_subspace = fit_subspace(
            _select_mcd_subset(whitened, distinct_indices), options
        )
        yield mcd_subspace.compute_distances(whitened)[:, SCORE_COLUMN]


def _project_on_skewed_direction(whitened: Floats, norms: Floats) -> Floats:
    """Return the (n,) scores along a direction u of locally maximal skewness.

    A one-sided cluster skews its direction. The power iteration ``u ∝ Σ (u'z)² z``
    over the whitened rows z starts from ``Σ |z|² z``. Symmetric data give zeros.
    """
    scores = norms
    for _ in range(_SKEWNESS_ITERATION_COUNT):
        third_moments = scores**2 @ whitened
        if third_moments @ third_moments <= ZERO_THIRD_MOMENT_ATOL:
            return np.zeros(len(whitened))
        scores = whitened @ normalize_rows(third_moments[None])[0]
    return scores


def _select_mcd_subset(rows: Floats, indices: Integers) -> Floats:
    """Return the MCD subset of up to `MAX_MCD_TRIAL_ROWS` evenly spaced `indices`."""
    count = min(len(indices), MAX_MCD_TRIAL_ROWS)
    candidates = rows[indices[np.arange(count) * len(indices) // count]]
    size = (count + rows.shape[1] + 2) // 2
    return candidates[find_mcd_subset(candidates, size)]


def _expand_subset(
    rows: Floats,
    outlyingness: Floats,
    start_size: int,
    options: SubspaceOptions,
    progress: ProgressBar,
) -> Booleans:
    """Start from the `start_size` least outlying rows, and admit others while they fit.

    Return an (n,) mask of the final subset. If at some step the rows outside formed a
    significantly shifted cluster, return the subset of the most significant step.
    """
    n = len(rows)
    k = options.max_components
    start_limit = np.sort(outlyingness)[start_size - 1] * (1 + OUTLIER_SEARCH_TIE_RTOL)
    in_subset: Booleans = outlyingness <= start_limit
    separated_subset = None
    min_log_pvalue = np.log(OUTLIER_EXCLUSION_PROBABILITY)

    while not in_subset.all():
        progress.advance()
        reference = fit_reference(rows[in_subset], options)
        distances = reference.subspace.compute_distances(rows[~in_subset])
        is_admitted = (
            compute_cutoff_ratios(
                distances, reference.compute_cutoffs(ADMISSION_PROBABILITY)
            )
            <= 1
        )
        if is_admitted.any():
            in_subset[~in_subset] = is_admitted
            continue

        # Every remaining row is flagged. Decide whether they are gross outliers.
        subset_size = int(in_subset.sum())
        max_squared_ratio = 1.0
        if options.is_affine and reference.subspace.dimension == k:
            # Bonferroni's correction for the binomial(n, subset_size) possible subsets.
            log_subset_count = -np.log(n + 1) - special.betaln(
                subset_size + 1, n - subset_size + 1
            )
            log_pvalue = log_subset_count + _compute_shift_log_pvalue(
                rows, in_subset, options
            )
            if log_pvalue < min_log_pvalue:
                separated_subset = in_subset.copy()
                min_log_pvalue = log_pvalue
            max_squared_ratio = _compute_selection_inflation(
                subset_size, k, log_subset_count
            )

        ratios = compute_cutoff_ratios(
            distances, reference.compute_cutoffs(OUTLIER_EXCLUSION_PROBABILITY)
        )
        is_degenerate = ratios.min() >= MAX_OUTLIER_CUTOFF_RATIO
        if is_degenerate and subset_size < (1 - MAX_EXCLUDED_FRACTION) * n:
            # The subset is singular, and too many rows are outside its span.
            return np.ones(n, dtype=bool)
        squared_ratios = np.minimum(ratios, MAX_OUTLIER_CUTOFF_RATIO) ** 2
        if squared_ratios.min() > max_squared_ratio:
            break
        # Admit about the nearest tenth of the remaining rows.
        limit = np.clip(np.quantile(squared_ratios, 0.1), 1, max_squared_ratio)
        in_subset[~in_subset] = squared_ratios <= limit * (1 + OUTLIER_SEARCH_TIE_RTOL)

    if separated_subset is not None:
        return separated_subset
    return in_subset


def _compute_selection_inflation(m: int, k: int, log_subset_count: float) -> float:
    """Return the factor by which selecting a subset can inflate a squared cutoff.

    This is a heuristic. The smallest variance of m rows in k dimensions is below ε with
    probability of order ``ε^((m - k) / 2)``. So the most concentrated of N subsets
    underestimates it by about ``N^(2 / (m - k))``. That factor is applied to the part
    of the cutoff that belongs to one direction.
    """
    variance_ratio = np.exp(2 * log_subset_count / (m - k))
    tail_probability = OUTLIER_EXCLUSION_PROBABILITY
    direction_limit = (
        compute_hotelling_limit(m - k + 1, 1, tail_probability) * m / (m - k)
    )
    total_limit = compute_hotelling_limit(m, k, tail_probability)
    return float(1 + (variance_ratio - 1) * direction_limit / total_limit)


def _compute_shift_log_pvalue(
    rows: Floats, in_subset: Booleans, options: SubspaceOptions
) -> float:
    """Return the log p-value of Hotelling's test of the subset against the other rows.

    In k dimensions, Wilks' lambda is distributed as Beta((n - k - 1) / 2, k / 2).
    """
    n = len(rows)
    m = int(in_subset.sum())
    k = options.max_components
    means = np.array([rows[~in_subset].mean(axis=0), rows[in_subset].mean(axis=0)])
    pooled_subspace = fit_subspace(rows - means[in_subset.astype(int)], options)
    distance = pooled_subspace.compute_distances(means[:1] - means[1:])[0, SCORE_COLUMN]
    wilks_lambda = 1 / (1 + distance**2 * m * (n - m) / (n * (n - 1)))
    return _compute_beta_log_cdf((n - k - 1) / 2, k / 2, wilks_lambda)


def _compute_beta_log_cdf(a: float, b: float, x: float) -> float:
    """Return log P(Beta(a, b) ≤ x); on underflow, from its series' leading term."""
    probability = special.betainc(a, b, x)
    if probability > 0:
        return float(np.log(probability))
    return float(
        a * np.log(x) + (b - 1) * np.log1p(-x) - np.log(a) - special.betaln(a, b)
    )
