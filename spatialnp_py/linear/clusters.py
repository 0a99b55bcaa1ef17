"""A regression on clustered rows, split into two strata as in a split-plot analysis.

The *within* stratum regresses each row's deviation from its cluster's level on the
predictors' deviations from their cluster means, so the levels cost no precision. The
*between* stratum has one row for each cluster, its level, and estimates the intercept
and the effects that are constant within clusters.

A robust level follows the rows with small residuals, so the within stratum centers the
predictors with the level's weights. The error of the slopes then has no first-order
effect on the centers, which its standard errors and tests can treat as known.

Shapes: n rows, G clusters, k predictors, p responses.
"""

from typing import NamedTuple

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._numerics.grouping import sum_by_code
from .._numerics.linalg import try_cholesky, whiten_rows
from .._numerics.medians import compute_median_nonzero_abs
from .._numerics.parallel import ProgressBar
from .._numerics.rows import compute_dense_ranks, compute_row_norms, find_unique_rows
from .._tolerances import (
    EQUAL_BETWEEN_ROWS_ATOL,
    LEVEL_ROUNDING_RTOL,
    SANDWICH_DENOMINATOR_FLOOR,
    SMOOTHED_CENTER_TOL,
    WITHIN_VARIANCE_ATOL,
)
from .._types import Floats, Integers
from .regression import (
    RegressionFit,
    RegressionOptions,
    build_design_matrix,
    fit_regression,
    orthogonalize_predictors,
    resolve_standardization,
)

_MAX_LEVEL_STEPS = 300


class StratifiedPredictors(NamedTuple):
    """Linear combinations of the predictors that do and do not vary within clusters."""

    deviations: Floats  # (n, k_within), orthogonal, with cluster means of zero
    within: Sample  # those of the clusters with several rows, times `within_scales`
    within_rows: Integers  # the indices of those rows
    within_scales: Floats  # a column
    within_codes: Integers  # their clusters, renumbered from 0
    within_clusters: Integers  # the original code of each of those clusters
    between: Sample  # (G, k_between)
    # (G, k_within): the within columns' cluster means, minus their between-stratum fit
    residual_means: Floats
    # These map each stratum's [slopes; intercept] to its part of the model's.
    within_loadings: Floats  # (k + 1, k_within + 1)
    between_loadings: Floats  # (k + 1, k_between + 1)

    def center_within(self, codes: Integers, weights: Floats) -> "StratifiedPredictors":
        """Return a copy whose `within` has cluster means of zero under `weights`."""
        means = _compute_weighted_means(self.deviations, codes, weights)
        centered = (self.deviations - means[codes])[self.within_rows]
        within = self.within.replace_values(centered * self.within_scales)
        return self._replace(within=within)


class StratifiedFit(NamedTuple):
    """The fits of both strata."""

    predictors: StratifiedPredictors
    within: RegressionFit | None  # None if no predictor varies within clusters
    between: RegressionFit
    level_weights: Floats  # (n, 1), each row's effect on its cluster's level

    def list_fits(self) -> list[RegressionFit]:
        return [fit for fit in (self.within, self.between) if fit is not None]

    def replace_solver_options(self, solver_options: SolverOptions) -> "StratifiedFit":
        """Return a copy whose fits have these `solver_options`."""
        *within, between = (
            fit._replace(options=fit.options._replace(solver_options=solver_options))
            for fit in self.list_fits()
        )
        return self._replace(within=within[0] if within else None, between=between)

    def combine(self, x: Sample, y: Sample) -> RegressionFit:
        """Return the whole model's fit, with the options of its first stratum."""
        fit = self.list_fits()[0]
        intercept = self.between.options.intercept
        coefficients = self.compute_coefficients()
        return fit._replace(
            x=x,
            y=y,
            options=fit.options._replace(intercept=intercept),
            basis=orthogonalize_predictors(x, intercept),
            slopes=coefficients[:-1],
            intercept=coefficients[-1],
            residuals=y.values - x.values @ coefficients[:-1] - coefficients[-1],
        )

    def compute_coefficients(self) -> Floats:
        """Return the model's ``[slopes; intercept]``, with shape (k + 1, p)."""
        between = np.vstack([self.between.slopes, self.between.intercept])
        coefficients = self.predictors.between_loadings @ between
        if self.within is None:
            return coefficients
        within_loadings = self.predictors.within_loadings[:, :-1]
        return coefficients + within_loadings @ self.within.slopes


def compute_cluster_means(values: Floats, codes: Integers) -> Floats:
    """Return the means (G, m) of the rows of `values` (n, m) in each cluster."""
    return np.asarray(sum_by_code(values, codes) / np.bincount(codes)[:, None])


def _compute_weighted_means(values: Floats, codes: Integers, weights: Floats) -> Floats:
    """Return the cluster means (G, m) of `values` (n, m), for `weights` (n, 1)."""
    return sum_by_code(weights * values, codes) / sum_by_code(weights, codes)


def _average_cluster_constants(x: Floats, codes: Integers) -> Floats:
    """Replace each column that is constant in most clusters by its cluster means.

    Otherwise one subject who changed treatment would determine the treatment's effect.
    Clusters with the most frequent constant do not count, since an interaction column
    is zero in every other group.
    """
    references = x[np.unique(codes, return_index=True)[1]]
    is_varying = sum_by_code(1.0 * (x != references[codes]), codes) > 0
    averaged = x.copy()
    for column in np.flatnonzero(is_varying.any(axis=0) & ~is_varying.all(axis=0)):
        constants = references[~is_varying[:, column], column]
        modal_count = np.unique(constants, return_counts=True)[1].max()
        if is_varying[:, column].sum() < len(constants) - modal_count:
            averaged[:, column] = compute_cluster_means(x[:, [column]], codes)[codes, 0]
    return averaged


def _merge_equal_rows(rows: Floats) -> Floats:
    """Make the `rows` (G, k) that differ only by rounding equal, as in a factor."""
    if not rows.size:
        return rows
    ranks = [
        compute_dense_ranks(column, atol=EQUAL_BETWEEN_ROWS_ATOL) for column in rows.T
    ]
    first_indices, inverse_indices, _ = find_unique_rows(
        np.column_stack(ranks).astype(np.float64)
    )
    return rows[first_indices[inverse_indices]]


def split_predictors(
    x: Sample, options: RegressionOptions, codes: Integers
) -> StratifiedPredictors:
    """Split the span of `x` by the eigenvectors of its within-cluster covariance."""
    intercept = options.intercept
    averaged = x.replace_values(_average_cluster_constants(x.values, codes))
    basis = orthogonalize_predictors(averaged, intercept)
    means = compute_cluster_means(basis.columns, codes)
    deviations = basis.columns - means[codes]
    variances, axes = np.linalg.eigh(deviations.T @ deviations / x.n)
    is_within = variances > WITHIN_VARIANCE_ATOL
    within_axes = axes[:, is_within] / np.sqrt(variances[is_within])
    between = _merge_equal_rows(means @ axes[:, ~is_within])

    within_means = means @ within_axes
    between_design = build_design_matrix(between, intercept)
    mean_slopes = np.linalg.lstsq(between_design, within_means)[0]
    loadings = basis.compute_loadings(intercept=True)
    between_loadings = np.hstack(
        [loadings[:, :-1] @ axes[:, ~is_within], loadings[:, -1:]]
    )
    within_loadings = loadings[:, :-1] @ within_axes
    within_loadings -= between_loadings[:, : len(mean_slopes)] @ mean_slopes
    deviations = deviations @ within_axes

    sizes = np.bincount(codes)
    rows = np.flatnonzero(sizes[codes] > 1)
    within_clusters, within_codes = np.unique(codes[rows], return_inverse=True)
    scales = _compute_row_scales(sizes[within_clusters], options.score)[
        within_codes, None
    ]
    return StratifiedPredictors(
        deviations=deviations,
        within=Sample(deviations[rows] * scales, x.name),
        within_rows=rows,
        within_scales=scales,
        within_codes=within_codes,
        within_clusters=within_clusters,
        between=Sample(between, x.name),
        residual_means=within_means - between_design @ mean_slopes,
        within_loadings=np.pad(within_loadings, [(0, 0), (0, 1)]),
        between_loadings=between_loadings,
    )


def _subtract_exactly(y: Floats, fitted: Floats) -> Floats:
    """Return ``y - fitted``, with zeros where that is only rounding error."""
    residuals = y - fitted
    return np.where(np.abs(residuals) <= LEVEL_ROUNDING_RTOL * np.abs(y), 0, residuals)


def _whiten_by_weighted_scatter(
    residuals: Floats, weights: Floats, standardization: str
) -> Floats:
    """Standardize `residuals` (n, p) by the scatter of their weighted rows."""
    if standardization == "outer":
        return residuals
    scales = np.abs(residuals * weights).max(axis=-2, keepdims=True)
    scaled = residuals / np.where(scales, scales, 1)
    scatter_rows = scaled * weights
    if standardization == "inner" and residuals.shape[-1] > 1:
        factor = try_cholesky(scatter_rows.mT @ scatter_rows)
        if factor is not None:
            return whiten_rows(scaled, factor)
    norms = compute_row_norms(scatter_rows.mT)[..., None, :]
    return np.asarray(scaled / np.where(norms, norms, 1))


class _LevelFit(NamedTuple):
    levels: Floats  # (G, p)
    fitted: Floats  # (n, p), ``deviations @ slopes``
    derivatives: Floats  # (n, 1), of the rows' scores, averaged over directions


def estimate_cluster_levels(
    y: Floats, deviations: Floats, codes: Integers, score: str, standardization: str
) -> Floats:
    """Return the levels (G, p) of `_fit_levels`."""
    return _fit_levels(y, deviations, codes, score, standardization).levels


def _fit_levels(
    y: Floats, deviations: Floats, codes: Integers, score: str, standardization: str
) -> _LevelFit:
    """Fit ``y = levels[codes] + deviations @ slopes + e``.

    For least squares the levels are the cluster means. Otherwise the fit minimises
    ``sum sqrt(1 + |e|^2)``, with e standardized to a median norm of 1: a spatial median
    that is smoothed, so that it is unique and efficient in clusters of a few rows.
    `deviations` (n, k) are orthogonal columns with a mean square of 1. If k is zero,
    `y` may be a stack of samples.
    """
    levels = compute_cluster_means(y, codes)
    fitted = deviations @ (deviations.T @ y / len(codes))
    weights = np.ones((len(codes), 1))
    if score == "identity":
        return _LevelFit(levels, fitted, weights)
    with ProgressBar("cluster levels") as progress:
        for _ in progress.track(range(_MAX_LEVEL_STEPS)):
            residuals = _subtract_exactly(y, fitted + levels[..., codes, :])
            if not residuals.any():
                break
            whitened = _whiten_by_weighted_scatter(residuals, weights, standardization)
            norms = compute_row_norms(whitened)
            medians = compute_median_nonzero_abs(norms.reshape(-1, len(codes)).T)
            medians = np.where(medians, medians, 1).reshape(*norms.shape[:-1], 1)
            weights = 1 / np.hypot(norms / medians, 1)[..., None]
            fitted_steps = np.zeros(y.shape)
            if deviations.size:
                means = _compute_weighted_means(deviations, codes, weights)
                centered = deviations - means[codes]
                weighted = (centered * weights).T
                slope_steps = np.linalg.lstsq(
                    weighted @ centered, weighted @ residuals
                )[0]
                fitted_steps = deviations @ slope_steps
            residuals -= fitted_steps
            level_steps = _compute_weighted_means(residuals, codes, weights)
            levels = levels + level_steps
            fitted = fitted + fitted_steps
            scores = weights * (residuals - level_steps[..., codes, :])
            steps = np.abs(level_steps[..., codes, :]) + np.abs(fitted_steps)
            if (
                steps
                <= SMOOTHED_CENTER_TOL * np.abs(scores).mean(axis=-2, keepdims=True)
            ).all():
                break
    p = y.shape[-1]
    derivatives = weights * (p - 1 + weights**2) / p + SANDWICH_DENOMINATOR_FLOOR
    return _LevelFit(levels, fitted, derivatives)


def _compute_row_scales(sizes: Integers, score: str) -> Floats:
    """Return factors that give no cluster more weight than one of median size.

    Scaling a row by c multiplies its term by c for signs, and by c^2 for least squares
    and, approximately, for ranks.
    """
    weights = np.minimum(np.median(sizes) / sizes, 1) if sizes.size else sizes
    return np.asarray(weights if score == "sign" else np.sqrt(weights))


def _resolve_stratum_options(
    options: RegressionOptions, p: int, residual_df: int
) -> RegressionOptions:
    """Select a stratum's standardization; "inner" needs `residual_df` of at least p."""
    if options.standardization == "inner" and residual_df < p:
        return options._replace(standardization="diagonal")
    return resolve_standardization(options, p, residual_df)


def fit_strata(
    x: Sample,
    y: Sample,
    options: RegressionOptions,
    codes: Integers,
    *,
    scores_within: bool = False,
) -> StratifiedFit:
    """Fit both strata; with `scores_within`, even a within one without predictors."""
    predictors = split_predictors(x, options, codes)
    cluster_count = predictors.between.n
    within_df = x.n - cluster_count - predictors.within.p
    within_options = _resolve_stratum_options(options, y.p, within_df)
    levels, fitted, weights = _fit_levels(
        y.values,
        predictors.deviations,
        codes,
        options.score,
        within_options.standardization,
    )
    within = None
    if predictors.within.p or scores_within:
        predictors = predictors.center_within(codes, weights)
        centers = levels + _compute_weighted_means(fitted, codes, weights)
        aligned = _subtract_exactly(y.values, centers[codes])[predictors.within_rows]
        if within_options.standardization == "inner" and not aligned.any(axis=0).all():
            within_options = within_options._replace(standardization="diagonal")
        within = fit_regression(
            predictors.within,
            Sample(aligned * predictors.within_scales, y.name, y.columns),
            within_options._replace(intercept=False),
        )
        levels = levels - predictors.residual_means @ within.slopes
    between_df = cluster_count - predictors.between.p - options.intercept
    between = fit_regression(
        predictors.between,
        Sample(levels, f"{y.name} (cluster levels)", y.columns),
        _resolve_stratum_options(options, y.p, between_df),
    )
    return StratifiedFit(predictors, within, between, weights)
