"""Outlier distances of rows with missing (NaN) cells, from their observed cells."""

from typing import NamedTuple

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._numerics.linalg import whiten_rows
from .._numerics.rows import compute_canonical_order, compute_row_norms, normalize_rows
from .._tolerances import MIN_OUTLIER_PRIOR_WEIGHT, OUTLIER_EM_TOL
from .._types import Floats
from ..estimates.columns import standardize_columns
from ..estimates.conditional import (
    IncompleteRows,
    condition_on_observed,
    equate_squared_distances,
)
from ..estimates.imputation import impute_missing_cells
from ..estimates.incomplete import EmModel, solve_em_equations
from .distances import (
    ORTHOGONAL_COLUMN,
    SCORE_COLUMN,
    PrincipalSubspace,
    ReferenceFit,
    SubspaceOptions,
    fit_subspace,
)
from .forward_search import InlierFit, find_inliers, set_column_scales

_EM_OPTIONS = SolverOptions(tol=OUTLIER_EM_TOL, max_iter=100)


class _EmFit(NamedTuple):
    """A fit by EM to the z-scores ``(rows - origin) / scales`` of (n, p) rows."""

    rows: Floats
    origin: Floats  # (p,)
    scales: Floats  # (p,)
    factor: Floats  # (p, p): the scatter of the z-scores is ``factor @ factor.T``

    def run_expectation_step(self, z_scores: Floats) -> tuple[Floats, Floats]:
        """Return the completed z-scores, and the sum of conditional covariances."""
        whitening = whiten_rows(np.eye(len(self.factor)), self.factor)
        return IncompleteRows(z_scores).complete_rows(
            0.0, whitening @ whitening.T, np.ones(len(z_scores))
        )

    def impute_means(self) -> tuple[Floats, Floats]:
        """Return the completed rows, and a (p, p) root R of the uncertainty left.

        R'R is the sum of the conditional covariances of the missing cells.
        """
        completed, covariance_sum = self.run_expectation_step(
            (self.rows - self.origin) / self.scales
        )
        eigenvalues, axes = np.linalg.eigh(covariance_sum)
        root = (axes * eigenvalues.clip(0) ** 0.5).T * self.scales
        imputed = self.origin + self.scales * completed
        return np.where(np.isnan(self.rows), imputed, self.rows), root

    def impute_draws(self) -> Floats:
        """Return the rows with conditional normal draws in their missing cells.

        The error of imputing a simulated row has the conditional distribution.
        """
        completed, _ = self.impute_means()
        simulated = _draw_noise(Sample(completed)) @ self.factor.T
        imputed, _ = self.run_expectation_step(
            np.where(np.isnan(self.rows), np.nan, simulated)
        )
        return completed + self.scales * (simulated - imputed)


def _draw_noise(sample: Sample) -> Floats:
    """Return (n, p) seeded normal draws, in an order that the rows determine."""
    norms = compute_row_norms(standardize_columns(sample).sample.values)
    noise = np.empty(sample.values.shape)
    draws = np.random.default_rng(0).standard_normal(noise.shape)
    noise[compute_canonical_order([norms])] = draws
    return noise


def compute_marginal_distances(subspace: PrincipalSubspace, rows: Floats) -> Floats:
    """Return the (m, 2) distances of (m, p) rows; NaN for a row with no observed cell.

    Missing cells take their conditional means under probabilistic PCA, so they add
    nothing to a distance. To compensate, a Mahalanobis distance in q dimensions is
    mapped to the same quantile of χ²(k). If there are residuals, their norm is instead
    multiplied by ``sqrt(p / q)``, for q observed cells.
    """
    is_incomplete = np.isnan(rows).any(axis=1)
    distances = np.empty((len(rows), 2))
    distances[~is_incomplete] = subspace.compute_distances(rows[~is_incomplete])
    if not is_incomplete.any():
        return distances

    k = subspace.dimension
    p = rows.shape[1]
    scales = np.broadcast_to(subspace.scales, p)
    factor = scales[:, None] * subspace.axes.T * subspace.deviations
    noise_scales = None
    if len(subspace.residual_spectrum):
        residual_df = (subspace.row_count - 1) * (p - k)
        noise_scales = scales * (subspace.residual_spectrum.sum() / residual_df) ** 0.5
    centered = rows[is_incomplete] - subspace.center
    moments = condition_on_observed(centered, factor, noise_scales)
    marginal = subspace.compute_distances(subspace.center + moments.completed)
    observed_counts = np.count_nonzero(~np.isnan(centered), axis=1)
    if noise_scales is not None:
        marginal[:, ORTHOGONAL_COLUMN] *= np.sqrt(p / np.maximum(observed_counts, 1))
    elif k > 0:
        marginal[:, SCORE_COLUMN] = np.sqrt(
            equate_squared_distances(
                moments.squared_distances, np.maximum(moments.observed_counts, 1), k
            )
        )
    marginal[observed_counts == 0] = np.nan
    distances[is_incomplete] = marginal
    return distances


def find_incomplete_inliers(rows: Floats, options: SubspaceOptions) -> InlierFit:
    """Search (n, p) rows with missing cells for gross outliers, and fit the others.

    The forward search runs on rows completed by draws from a Cauchy fit; conditional
    means would lie in hyperplanes. The subspace is that of the normal maximum
    likelihood fit to the inliers. Leaving out a row is taken to inflate its distances
    by as much as it does among the completed rows. Wide rows are completed by draws
    from a regularized fit, and then treated as complete.
    """
    if len(rows) <= rows.shape[1]:
        imputation = impute_missing_cells(Sample(rows))
        noise = imputation.deviations * _draw_noise(Sample(imputation.rows))
        return find_inliers(imputation.rows + noise, options)

    completed = _fit_by_em(rows, "t").impute_draws()
    is_inlier, search_fit, _ = find_inliers(completed, options)
    fitted_distances = search_fit.subspace.compute_distances(completed[is_inlier])
    inflation = np.divide(
        search_fit.held_out_distances,
        fitted_distances,
        out=np.ones_like(fitted_distances),
        where=fitted_distances > 0,
    )

    inliers, covariance_root = _fit_by_em(rows[is_inlier], "identity").impute_means()
    if options.is_affine:
        options = set_column_scales(completed, options)
    subspace = fit_subspace(inliers, options, covariance_root)
    distances = compute_marginal_distances(subspace, rows[is_inlier])
    directions = normalize_rows(subspace.standardize_rows(inliers))
    scores = directions * distances[:, [SCORE_COLUMN]]
    return InlierFit(is_inlier, ReferenceFit(subspace, distances * inflation), scores)


def _fit_by_em(rows: Floats, scatter_name: str) -> _EmFit:
    """Fit the center and the scatter of (n, p) rows.

    A heuristic prior, which grows with the missing fraction and with p² / n, keeps the
    scatter regular if columns are collinear or few rows are complete.
    """
    n, p = rows.shape
    standardized, medians, scales = standardize_columns(Sample(rows))
    prior_weight = max(np.isnan(rows).mean() * p * p / n, MIN_OUTLIER_PRIOR_WEIGHT)
    model = EmModel(scatter_name, prior_weight=prior_weight)
    (center, factor), _, _ = solve_em_equations(standardized, model, True, _EM_OPTIONS)
    return _EmFit(rows, medians + scales * center, scales, factor)
