"""A location or a shift as a regression, with an interval for each variable."""

from typing import NamedTuple

import numpy as np

from .._errors import InsufficientDataError, RankDeficientError
from .._input.design import Design
from .._input.options import SolverOptions
from .._input.sample import Sample
from .._numerics.linalg import compute_gram_factor
from .._numerics.medians import compute_medians
from .._numerics.rows import compute_row_norms, iterate_chunks, normalize_rows
from .._types import Booleans, Floats
from ..linear.cluster_scores import compute_unit_weights
from ..linear.clusters import estimate_cluster_levels
from ..linear.influence import MAX_STACKED_ROWS
from ..linear.regression import (
    REGRESSION_MAX_ITER,
    RegressionFit,
    RegressionOptions,
    fit_regression,
    orthogonalize_predictors,
)
from ..linear.sandwich import (
    Sandwich,
    build_sandwich,
    compute_hotelling_quantile,
    estimate_sandwich,
)
from ..linear.stacked_shifts import fit_stacked_shifts
from ..linear.standardization import select_from_stack, standardize_diagonally
from ..linear.ties import rescale_to_median_norm
from .order_intervals import OrderStatisticInterval

_STACK_CHUNK_ELEMENTS = 2**19
_MAX_ROWS_FOR_LISTED_PAIRS = 500


class MarginalEstimates(NamedTuple):
    """An estimate with each variable's marginal uncertainty, as arrays (..., p).

    A standard error is NaN, and its interval unbounded, if one unit determines it.
    """

    location: Floats
    standard_errors: Floats
    df: Floats
    skewness: Floats | float = 0.0  # of the estimate
    order_interval: OrderStatisticInterval | None = None  # replaces the t interval

    @classmethod
    def from_sandwich(cls, location: Floats, sandwich: Sandwich) -> "MarginalEstimates":
        """Return `location` with the uncertainty of the first coefficient."""
        contrast = np.eye(1, len(sandwich.loadings))
        errors, df = sandwich.compute_errors_and_df(contrast)
        skewness = sandwich.compute_skewness(contrast, errors)
        return cls(location, errors[..., 0, :], df[..., 0, :], skewness[..., 0, :])

    def compute_limits(self, level: float) -> tuple[Floats, Floats]:
        """Return each variable's lower and upper confidence limits.

        For skewness g, the t quantile on the side of the longer tail gains the
        Cornish-Fisher term ``|g| (2 t^2 + 1) / 6`` of a studentized mean.
        """
        if self.order_interval is not None:
            lower, upper = np.array(self.order_interval.compute_limits(level))[:, None]
            return lower, upper
        t_quantile = compute_hotelling_quantile(level, 1, self.df) ** 0.5
        extension = self.skewness * (2 * t_quantile**2 + 1) / 6
        widths = t_quantile + np.maximum([-extension, extension], 0)
        widths *= self.standard_errors
        widths[np.isnan(widths)] = np.inf
        return self.location - widths[0], self.location + widths[1]

    def build_table_columns(self, lower: Floats, upper: Floats) -> dict[str, Floats]:
        return {
            "estimate": self.location,
            "standard_error": self.standard_errors,
            "lower": lower,
            "upper": upper,
        }


def _build_indicator_columns(design: Design) -> Floats:
    """Return dummy variables (n, k) for the first group and all blocks but one."""
    if design.groups is None:
        return np.empty((design.sample.n, 0))
    indicators: Floats = 1.0 * (design.groups.codes == 0)[:, None]
    if design.blocks is None:
        return indicators
    block_indicators = np.eye(len(design.blocks.levels))[design.blocks.codes, 1:]
    return np.hstack([indicators, block_indicators])


def reduce_to_cluster_levels(
    design: Design, score: str, standardization: str
) -> Design:
    """Replace the rows of each cluster, in each group and block, by their level.

    Every cluster then has the same weight, whatever its size. Pairwise differences are
    symmetric about the shift, but for skewed data their levels are not. For signs and
    ranks they are therefore kept, and `fit_location_regression` weights them.
    """
    if design.clusters is None or (design.is_pairwise and score != "identity"):
        return design
    factors = [design.clusters, design.groups, design.blocks]
    labels = np.column_stack([factor.codes for factor in factors if factor is not None])
    _, first_rows, codes = np.unique(labels, True, True, axis=0)
    sample = design.sample
    residual_df = sample.n - len(first_rows)
    if standardization == "inner" and residual_df < 4 * sample.p:
        standardization = "diagonal"
    levels = estimate_cluster_levels(
        sample.values, np.empty((sample.n, 0)), codes, score, standardization
    )
    reduced = design.take_rows(first_rows)
    reduced = reduced._replace(sample=reduced.sample.replace_values(levels))
    if len(first_rows) == len(design.clusters.levels):
        return reduced._replace(clusters=None)
    return reduced


def _build_solver_options(options: SolverOptions) -> SolverOptions:
    # tol bounds the mean score, which is smaller than the error of the estimate.
    return options._replace(
        tol=options.tol / 10, max_iter=REGRESSION_MAX_ITER, require_convergence=True
    )


def fit_location_regression(
    design: Design,
    score: str,
    standardization: str,
    options: SolverOptions,
    pooled: bool,
    calibrated: bool = True,
) -> tuple[RegressionFit, Sandwich, MarginalEstimates]:
    """Regress one sample on an intercept, or two on group and block indicators."""
    sample = design.sample
    groups = design.groups
    clusters = design.clusters
    indicators = _build_indicator_columns(design)
    is_shift = indicators.shape[1] == 1
    options = _build_solver_options(options)
    predictors = indicators
    responses = sample
    if design.is_pairwise and clusters is not None:
        # Scaling a row by c weights it by c for signs, and by about c^2 for ranks.
        weights = compute_unit_weights(clusters.codes)[:, None]
        predictors = weights if score == "sign" else np.sqrt(weights)
        responses = sample.replace_values(sample.values * predictors)
    has_intercept = responses is sample
    fit = fit_regression(
        Sample(predictors),
        responses,
        RegressionOptions(score, standardization, has_intercept, options),
        slopes_only=is_shift,
    )
    if groups is None:
        group_rows = [sample.values]
        location = fit.intercept if has_intercept else fit.slopes[0]
    else:
        group_rows = [sample.values[groups.codes == code] for code in (0, 1)]
        location = fit.slopes[0]
    is_univariate = sample.p == 1 and score != "identity"
    sandwich = estimate_sandwich(
        fit,
        pooled=pooled,
        cluster_codes=None if clusters is None else clusters.codes,
        # Without smoothing, univariate signs have a Jacobian of zero.
        calibrated=calibrated or is_univariate,
        is_shift=is_shift,
    )
    marginals = MarginalEstimates.from_sandwich(location, sandwich)
    # A constant column must not inherit rounding error from the other columns.
    is_varying = (sample.values != sample.values[0]).any(axis=0)
    marginals = marginals._replace(
        standard_errors=marginals.standard_errors * is_varying
    )
    if is_univariate and clusters is None and design.blocks is None:
        samples = [rows[:, 0] for rows in group_rows]
        order_interval = OrderStatisticInterval(samples, score, pooled)
        marginals = marginals._replace(
            location=order_interval.location[None], order_interval=order_interval
        )
    return fit, sandwich, marginals


def check_within_group_rank(design: Design) -> None:
    """Raise a `DataError` unless the rows have rank p within groups and blocks."""
    sample = design.sample
    groups = design.groups
    min_row_count = sample.p + sample.n - design.residual_df
    if sample.n < min_row_count:
        advice = "For each variable's interval use posthoc_test or group_locations."
        if groups is None:
            advice = "Estimate fewer columns at a time."
        raise InsufficientDataError(
            f"{sample.name} has {sample.n} row(s), but a confidence region for "
            f"{sample.p} column(s) needs at least {min_row_count}. {advice}"
        )
    group_block_codes = np.zeros(sample.n) if groups is None else groups.codes
    if design.blocks is not None:
        group_block_codes = group_block_codes + 2 * design.blocks.codes
    values = standardize_diagonally(sample, None).values
    differences = []
    for code in np.unique(group_block_codes):
        rows = values[group_block_codes == code]
        # Unlike the column medians, a row satisfies every linear relation of the data.
        central_index = compute_row_norms(rows - compute_medians(rows.T)).argmin()
        differences.append(rows - rows[central_index])
    if groups is not None:
        sample = sample._replace(name=f"{sample.name} (within groups)")
    compute_gram_factor(normalize_rows(np.concatenate(differences)), sample)


def estimate_marginals(
    design: Design,
    score: str,
    standardization: str,
    options: SolverOptions,
    pooled: bool,
) -> MarginalEstimates:
    """Estimate each variable's location or shift, with its marginal uncertainty.

    Intervals need no shape, so wide or rank-deficient data are standardized diagonally
    without a warning. Without residual degrees of freedom the errors are NaN.
    """
    design = reduce_to_cluster_levels(design, score, standardization)
    undefined = np.full(design.sample.p, np.nan)
    groups = design.groups
    is_unpooled = design.blocks is None and not pooled
    if is_unpooled and groups is not None and np.bincount(groups.codes).min() == 1:
        # The limits are infinite, and a joint fit can be slow if that row is extreme.
        first, second = (
            estimate_marginals(
                Design(
                    "One-sample", design.sample.take_rows(mask), None, design.null_value
                ),
                score,
                standardization,
                options,
                pooled,
            ).location
            for mask in (groups.codes == 0, groups.codes == 1)
        )
        return MarginalEstimates(first - second, undefined, undefined)
    if standardization == "inner":
        try:
            check_within_group_rank(design)
        except (InsufficientDataError, RankDeficientError):
            standardization = "diagonal"
    if design.residual_df:
        _, _, marginals = fit_location_regression(
            design, score, standardization, options, pooled
        )
        return marginals
    rows = design.sample.values
    return MarginalEstimates(rows[0] - rows[1:].sum(axis=0), undefined, undefined)


def estimate_stacked_limits(
    design: Design,
    score: str,
    standardization: str,
    options: SolverOptions,
    pooled: bool,
    level: float,
) -> Floats:
    """Return the estimates, lower and upper limits of a stack, with shape (3, m, p).

    Small univariate or two-sample problems are solved together, and others separately.
    """
    design = reduce_to_cluster_levels(design, score, standardization)
    values = design.sample.values
    m, n, p = values.shape
    limits = np.full((3, m, p), np.nan)
    masks = [np.full(n, True)]
    if design.groups is not None:
        masks = [design.groups.codes == code for code in (0, 1)]
    is_plain = design.blocks is None and design.clusters is None
    is_shift = len(masks) == 2 and min(mask.sum() for mask in masks) > 1
    is_small_shift = is_shift and 2 * p + 2 <= n <= MAX_STACKED_ROWS
    regression_options = RegressionOptions(
        score, standardization, True, _build_solver_options(options)
    )
    for chunk in iterate_chunks(m, n * n * p, _STACK_CHUNK_ELEMENTS):
        if (
            is_plain
            and p == 1
            and score != "identity"
            and n <= _MAX_ROWS_FOR_LISTED_PAIRS
        ):
            interval = OrderStatisticInterval(
                [values[chunk][:, mask, 0] for mask in masks], score, pooled
            )
            limits[:, chunk, 0] = interval.location, *interval.compute_limits(level)
        elif is_plain and is_small_shift:
            limits[:, chunk] = _solve_stack(
                values[chunk], masks[0], regression_options, pooled, level
            )
    for index in np.flatnonzero(np.isnan(limits[0, :, 0])).tolist():
        single = design._replace(sample=select_from_stack(design.sample, (index,)))
        marginals = estimate_marginals(single, score, standardization, options, pooled)
        limits[:, index] = marginals.location, *marginals.compute_limits(level)
    return limits


def _solve_stack(
    y: Floats,
    in_first: Booleans,
    options: RegressionOptions,
    pooled: bool,
    level: float,
) -> Floats:
    """Return the shifts and limits (3, m, p) of `y` (m, n, p); NaN where unsolved."""
    m, n, p = y.shape
    limits = np.full((3, m, p), np.nan)
    shifts, whitened, unwhitening, converged = fit_stacked_shifts(
        y, in_first, options.score, options.standardization, options.solver_options.tol
    )
    if not converged.any():
        return limits
    whitened = whitened[converged]
    unwhitening = unwhitening[converged]
    if options.score != "identity":
        whitened, unwhitening = rescale_to_median_norm(whitened, unwhitening, n - 2)
    indicator = in_first[:, None].astype(np.float64)
    basis = orthogonalize_predictors(Sample(indicator), intercept=True)
    sandwich = build_sandwich(
        basis, options, whitened, unwhitening, pooled=pooled, is_shift=True
    )
    marginals = MarginalEstimates.from_sandwich(shifts[converged], sandwich)
    limits[:, converged] = marginals.location, *marginals.compute_limits(level)
    return limits
