"""The statistics of sphericity for each score, and p-values that assume ellipticity."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from .._errors import RankDeficientError
from .._input.options import (
    SolverOptions,
)
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.grouping import compute_smaller_gram
from .._numerics.linalg import (
    center_columns,
    sum_squares,
    whiten_preserving_ties,
    whiten_rows,
)
from .._numerics.medians import compute_upper_median
from .._numerics.pair_sums import (
    compute_rank_scatter_influence,
)
from .._numerics.rows import compute_row_norms
from .._tolerances import (
    MIN_COSINE_PAIR_WEIGHT,
    MIN_SQUARED_RANK_NORM,
    MIN_SQUARED_RELATIVE_RADIUS,
)
from .._types import Floats
from ..estimates.score_fit import fit_center_and_shape
from .pvalues.options import PValueOptions
from .pvalues.permutation import compute_resampling_pvalue
from .pvalues.resampling import Resampler, Rotations
from .pvalues.values import CHI_SQUARED_METHOD, PValues, compute_chi_squared_pvalues
from .sphericity_kendall import (
    CONSTANT_DATA_MESSAGE,
    PairedRows,
    compute_all_pairs_ratio,
    reduce_wide_rows,
)
from .sphericity_null import count_shape_parameters

# An error of one row in the effective sample size moves a statistic by p / 2n standard
# deviations. At this ratio that is 0.05, which changes a size of 5% by half a point.
_MIN_ROWS_PER_COLUMN = 10
_LIMIT_DIMENSION = 2**50  # represents p -> inf, where spherical rows are orthogonal


def compute_sphericity_df(sample: Sample) -> int:
    """Return the number of free entries of a shape matrix; `sample` needs p >= 2."""
    if sample.p < 2:
        raise ValueError(
            f"{sample.name} has one column, but a shape needs at least two."
        )
    return count_shape_parameters(sample.p)


def _compute_anisotropy(scores: Floats, p: int) -> tuple[Floats, Floats]:
    """Return ``|C / trace(C) - I / p|^2`` and ``trace(C)``, for C = scores' scores.

    `scores` is (..., n, p), and the norm is Frobenius's.
    """
    gram = scores.mT @ scores if scores.shape[-2] > p else scores @ scores.mT
    trace = gram.trace(axis1=-2, axis2=-1)
    if not trace.all():
        raise RankDeficientError(
            "Every row lies at the centre: constant data have no shape."
        )
    return np.maximum(sum_squares(gram / trace[..., None, None]) - 1 / p, 0), trace


def compute_sign_sphericity_statistic(signs: Floats, p: int) -> Floats:
    """Return ``n p (p + 2) / 2`` times the anisotropy of `signs` (Sirkiä 2007).

    `signs` is (..., n, p). Rows at the center have sign zero, and do not count in n.
    """
    anisotropy, nonzero_count = _compute_anisotropy(signs, p)
    return nonzero_count * p * (p + 2) / 2 * anisotropy


def compute_john_statistic(residuals: Floats, p: int, residual_df: int) -> Floats:
    """Return ``residual_df p^2 / 2`` times the anisotropy of the `residuals`."""
    anisotropy, _ = _compute_anisotropy(residuals, p)
    return residual_df * p * p / 2 * anisotropy


def _map_over_stack(
    function: Callable[[Floats], Floats | float], values: Floats
) -> Floats:
    """Apply a function of one (n, p) sample to each sample of `values` (..., n, p)."""
    samples = values.reshape(-1, *values.shape[-2:])
    results = np.array([function(sample) for sample in samples])
    return results.reshape(values.shape[:-2] + results.shape[1:])


def _divide_by_median_norm(rows: Floats) -> Floats:
    """Scale each sample of `rows` (..., n, p) by its median norm, or else maximum."""
    norms = compute_row_norms(rows)
    scale = np.sort(norms)[..., rows.shape[-2] // 2]
    scale = np.where(scale > 0, scale, norms.max(axis=-1))
    if not scale.all():
        raise RankDeficientError(CONSTANT_DATA_MESSAGE)
    return rows / scale[..., None, None]


def _compute_rank_ratio(
    rows: Floats, p: int, signed: bool, options: SolverOptions
) -> Floats:
    """Return the squared traceless norm of the rank covariance over its null mean.

    `rows` is (..., n, p); `signed` ranks are about the origin. The null mean is
    estimated to first order, by the sum of the rows' squared influences.
    """
    n = rows.shape[-2]
    if rows.shape[-1] > n:
        rows = _map_over_stack(reduce_wide_rows, rows)
    rows = _divide_by_median_norm(rows)
    score = "signrank" if signed else "rank"
    center = np.zeros(rows.shape[-1]) if signed else None
    ranks = fit_center_and_shape(
        Sample(rows), score, center, IDENTITY_FACTOR, options, return_scores=True
    ).scores
    # A row also influences the covariance through the ranks of the other rows.
    if signed:  # signed ranks are ranks among the rows and their reflections
        all_rows = np.concatenate([rows, -rows], axis=-2)
        all_ranks = np.concatenate([ranks, -ranks], axis=-2)
        indirect = (
            compute_rank_scatter_influence(all_rows, all_ranks, n, p, options) / 2
        )
    else:
        indirect = compute_rank_scatter_influence(rows, ranks, n, p, options)

    # Under the null a row's influence is c (e e' - I / p), where e is the direction of
    # its rank. `influences` holds c (1 - 1 / p).
    scatter = ranks.mT @ ranks
    squared_norms = np.vecdot(ranks, ranks)
    trace = squared_norms.sum(axis=-1)
    centering = np.vecdot(ranks @ scatter, ranks) - squared_norms * trace[..., None] / p
    divisors = np.maximum(squared_norms, MIN_SQUARED_RANK_NORM)
    influences = squared_norms * (1 - 1 / p)
    influences -= 2 / n * (indirect + centering) / divisors
    variance = np.vecdot(influences, influences) / (1 - 1 / p)
    return np.asarray(np.maximum(sum_squares(scatter) - trace**2 / p, 0) / variance)


class _CosineRegression(NamedTuple):
    """A least-squares fit that removes the center's error from the signs' cosines.

    With w the inverse distances, a shift of the center adds ``w_i b_j + b_i w_j`` to
    the cosine of rows i and j, for some b. The residuals from fitting b are therefore
    free of that error, even if a few rows determine the median. The matrix of the
    normal equations is ``diag(1 / a) + w w'``. The vectors are (..., n).
    """

    residual_sum_squares: Floats  # over the ordered pairs
    squared_norms: Floats  # of each row about the true center, divided by `scales`
    scales: Floats
    w: Floats  # normalized to length 1
    a: Floats

    @classmethod
    def fit(cls, rows: Floats) -> "_CosineRegression":
        """Fit `rows` (..., n, p), about their spatial median; zero rows get w = 0."""
        distances = compute_row_norms(rows)
        is_nonzero = distances > 0
        # Raising the two smallest distances to the third keeps each w^2 at most 1/3,
        # so the fit is never singular.
        max_distance = distances.max(axis=-1, keepdims=True)
        nonzero_distances = np.where(is_nonzero, distances, max_distance)
        third_smallest = np.partition(nonzero_distances, 2)[..., 2:3]
        scales = np.maximum(distances, third_smallest)
        w = is_nonzero * (third_smallest / scales)
        w /= np.sqrt(np.vecdot(w, w))[..., None]
        a = 1 / (1 - 2 * np.minimum(w * w, 1 / 3))
        signs = rows / scales[..., None]
        squared_norms = (distances / scales) ** 2
        right_side = np.vecdot(signs, w[..., None, :] @ signs) - w * squared_norms
        # Solve for b by the Sherman-Morrison formula.
        rank_one_term = np.vecdot(a * w, right_side) / (1 + np.vecdot(a * w, w))
        b = a * (right_side - w * rank_one_term[..., None])
        diagonal_squares = np.vecdot(squared_norms, squared_norms)
        total_squares = sum_squares(compute_smaller_gram(signs)) - diagonal_squares
        residual_squares = total_squares - 2 * np.vecdot(b, right_side)
        return cls(residual_squares, squared_norms - 2 * w * b, scales, w, a)

    def sum_pair_products(self, values: Floats) -> Floats:
        """Return the sum over i != j of ``values_i values_j (1 - leverage_ij)``."""
        a = self.a
        squared_w = self.w**2
        total = np.vecdot(values, squared_w)
        weighted = values * squared_w * a
        # The leverages have the two terms of the Sherman-Morrison inverse.
        diagonal_term = np.vecdot(values, a) * total - np.vecdot(values, weighted)
        numerator = np.vecdot(weighted, a) * total + weighted.sum(axis=-1) ** 2
        numerator = numerator - 2 * np.vecdot(weighted, weighted)
        rank_one_term = numerator / (1 + np.vecdot(squared_w, a))
        all_products = values.sum(axis=-1) ** 2 - np.vecdot(values, values)
        result: Floats = all_products - 2 * (diagonal_term - rank_one_term)
        return result


def _compute_center_corrected_statistic(rows: Floats, p: int) -> Floats:
    """Return a sign statistic of centered `rows` (..., n, p), free of centering error.

    It is the residual sum of squares of `_CosineRegression`, shifted and scaled to
    have the mean and variance of the chi-squared limit.
    """
    fit = _CosineRegression.fit(rows)
    excess = fit.residual_sum_squares - fit.sum_pair_products(fit.squared_norms) / p
    pair_weight = fit.sum_pair_products(fit.squared_norms**2)
    # The cosines of three rows are fitted exactly.
    has_residuals = np.count_nonzero(fit.w, axis=-1) > 3
    has_residuals &= pair_weight > MIN_COSINE_PAIR_WEIGHT
    scale = p * (p + 2) / 2 / np.sqrt(np.where(has_residuals, pair_weight, np.inf))
    statistic: Floats = count_shape_parameters(p) + excess * scale
    return statistic


def _estimate_sorted_radii(
    rows: Floats, is_center_estimated: bool, options: SolverOptions
) -> Floats:
    """Return sorted distances (..., n) from the origin, or from the unknown center."""
    if not is_center_estimated:
        return np.sort(compute_row_norms(rows))
    median = fit_center_and_shape(
        Sample(rows), "sign", None, IDENTITY_FACTOR, options
    ).location
    fit = _CosineRegression.fit(rows - median[..., None, :])
    squared_norms = np.maximum(fit.squared_norms, MIN_SQUARED_RELATIVE_RADIUS)
    return np.sort(fit.scales * np.sqrt(squared_norms))


def _compute_rank_bias_factor(
    rows: Floats,
    p: int,
    signed: bool,
    is_center_estimated: bool,
    options: SolverOptions,
) -> Floats | float:
    """Return ``1 - m / n``, which removes the second-order bias of the rank ratio.

    Heuristic: the bias matters only for large p. Spherical rows are then nearly
    orthogonal, so the ratio's null mean is its value for orthogonal rows with the same
    norms. The effective loss of m rows hardly depends on n, so quantiles of the norms
    suffice. Estimating the center of signed ranks costs one more row.
    """
    n = rows.shape[-2]
    lost_rows: Floats | float = 1.0  # the limit for equal norms
    if n < _MIN_ROWS_PER_COLUMN * p:
        count = min(n, p + 64)
        indices = np.linspace(0, n - 1, count).round().astype(int)
        radii = _estimate_sorted_radii(rows, is_center_estimated, options)
        orthogonal = radii[..., indices, None] * np.eye(count)
        null_mean = _compute_rank_ratio(orthogonal, _LIMIT_DIMENSION, signed, options)
        lost_rows = count * (1 - 1 / null_mean)
    bias_factor: Floats | float = 1 - lost_rows / n
    if signed and is_center_estimated:
        bias_factor = bias_factor * (1 - 1 / n)
    return bias_factor


class SphericityStatistic(NamedTuple):
    value: Floats  # one for each sample of a stack
    center: Floats | None  # given or estimated; None if the score reports none
    bias_factor: Floats | float = 1.0  # included in `value`; for ranks only


def compute_sphericity_statistic(
    sample: Sample,
    p: int,
    score: str,
    center: Floats | None,
    factor: Floats,
    options: SolverOptions,
    bias_factor: Floats | float | None = None,
) -> SphericityStatistic:
    """Return the statistic of `score`, on the scale of its chi-squared limit.

    `factor` is the Cholesky factor of the null shape. A `center` or `bias_factor` of
    None is estimated. Rotations of wide data may have fewer than `p` columns.
    """
    values = sample.values
    is_center_estimated = center is None
    df = count_shape_parameters(p)
    if score == "sign":
        fit = fit_center_and_shape(
            sample, score, center, factor, options, return_scores=True
        )
        statistic = compute_sign_sphericity_statistic(fit.scores, p)
        return SphericityStatistic(
            statistic, fit.location if center is None else center
        )
    if score == "identity":
        rows = center_columns(values) if center is None else values - center
        residual_df = sample.n - 1 if is_center_estimated else sample.n
        statistic = compute_john_statistic(whiten_rows(rows, factor), p, residual_df)
        return SphericityStatistic(statistic, center)
    if score == "symmsign":
        ratio = _map_over_stack(
            lambda rows: compute_all_pairs_ratio(
                PairedRows.from_values(rows, None, factor), p, options
            ),
            values,
        )
        return SphericityStatistic(df * ratio, center)

    signed = score == "signrank"
    if is_center_estimated and signed:
        center = fit_center_and_shape(sample, score, None, factor, options).location
    origin = compute_upper_median(values) if center is None else center
    rows = whiten_preserving_ties(values - origin[..., None, :], factor)
    ratio = _compute_rank_ratio(rows, p, signed, options)
    if bias_factor is None:
        bias_factor = _compute_rank_bias_factor(
            rows, p, signed, is_center_estimated, options
        )
    return SphericityStatistic(df * ratio * bias_factor, center, bias_factor)


def _compute_skew_corrected_pvalues(statistic: Floats, n: int, p: int) -> Floats:
    """Return the tail of a chi-squared variable matched to three moments.

    Heuristic: the skewness is that of the limit plus that of a sum of n (n - 3) / 2
    independent squared cosines. Skewness is in units of sqrt(8), so that a chi-squared
    variable has ``df^(-1/2)``.
    """
    df = count_shape_parameters(p)
    pair_count = max(n * (n - 3) // 2, 1)
    pair_skewness = (p - 2) / (p + 4) * ((p + 2) / (p - 1)) ** 0.5
    matched_df = (df**-0.5 + pair_skewness / pair_count**0.5) ** -2
    matched = matched_df + (statistic - df) * (matched_df / df) ** 0.5
    return np.asarray(special.chdtrc(matched_df, np.maximum(matched, 0)))


def _compute_rotated_statistics(
    directions: Floats,
    radii: Floats,
    p: int,
    score: str,
    is_center_estimated: bool,
    options: SolverOptions,
    bias_factor: Floats | float,
) -> Floats:
    """Return the statistics (m,) of `directions` (m, n, r) scaled by `radii` (n,)."""
    center = None if is_center_estimated else np.zeros(directions.shape[-1])
    sample = Sample(directions * radii[:, None])
    statistic, center, _ = compute_sphericity_statistic(
        sample, p, score, center, IDENTITY_FACTOR, options, bias_factor
    )
    if center is not None and is_center_estimated and score == "sign":
        return _compute_center_corrected_statistic(sample.values - center[:, None], p)
    return statistic


def compute_rotation_pvalue(
    sample: Sample,
    score: str,
    center: Floats | None,
    factor: Floats,
    pvalue_options: PValueOptions,
    options: SolverOptions,
) -> PValues:
    """Rotate each row of one sample at random; exact if `center` is given."""
    n, p = sample.values.shape
    is_center_estimated = center is None
    origin = center
    if origin is None:
        origin = fit_center_and_shape(sample, "sign", None, factor, options).location
    rows = whiten_preserving_ties(sample.values - origin, factor)
    reported, _, bias_factor = compute_sphericity_statistic(
        sample, p, score, center, factor, options
    )
    arguments = (
        p,
        score,
        is_center_estimated,
        options._replace(workers=1),
        bias_factor,
    )
    observed = _compute_rotated_statistics(rows[None], np.ones(n), *arguments)[0]
    radii = _estimate_sorted_radii(rows, is_center_estimated, options)
    cost = (min(n, p) + 8) * (n + 128) * (1 + n // 200)
    resampler = Resampler(
        Rotations(n, p), _compute_rotated_statistics, (radii, *arguments), cost
    )
    pvalues = compute_resampling_pvalue(
        resampler, observed, pvalue_options, options.workers
    )
    # Sign statistics are compared after the center correction, but reported without it.
    (resamples,) = pvalues.resamples
    shifted = resamples._replace(
        statistics=resamples.statistics + (reported - observed)
    )
    return pvalues._replace(resamples=[shifted])


def approximate_pvalues(
    statistic: SphericityStatistic,
    sample: Sample,
    score: str,
    is_center_estimated: bool,
    factor: Floats,
    calibrated: bool,
    options: SolverOptions,
) -> PValues:
    """Return chi-squared p-values, with small-sample corrections if `calibrated`."""
    n, p = sample.values.shape[-2:]
    df = count_shape_parameters(p)
    value = statistic.value
    has_estimated_median = score == "sign" and is_center_estimated
    is_small_rank_test = score in ("rank", "signrank") and n < _MIN_ROWS_PER_COLUMN * p
    if calibrated and (has_estimated_median or is_small_rank_test):
        method = CHI_SQUARED_METHOD
        if is_center_estimated and statistic.center is not None:
            method += ", corrected for the estimated center"
            if score == "sign":
                centered = sample.values - statistic.center[..., None, :]
                rows = whiten_rows(centered, factor)
                value = _compute_center_corrected_statistic(rows, p)
            else:  # ranks are equivalent to signed ranks, and need no center
                value = compute_sphericity_statistic(
                    sample, p, "rank", None, factor, options
                ).value
        return PValues.from_values(_compute_skew_corrected_pvalues(value, n, p), method)
    if has_estimated_median:  # the center costs one row
        value = value * (1 - 1 / n)
    return compute_chi_squared_pvalues(value, df)
