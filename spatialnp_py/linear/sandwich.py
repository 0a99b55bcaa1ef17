"""The sandwich covariance of a fit's coefficients, and its degrees of freedom.

The covariance is ``A^-1 B A^-1``. The bread ``A^-1`` is the inverse Jacobian of the
summed scores, and the meat B sums the outer products of the scores of the independent
units: rows, or clusters. influence.py applies the bread to each row's score, so here
the covariance is a sum of outer products of influence terms.

Each term is adjusted for its leverage (leverage.py), and the degrees of freedom are
Satterthwaite's, as Bell and McCaffrey (2002) proposed. For two means that gives Welch's
interval.

Shapes: n rows, k design columns, p responses, q contrasts. A *contrast* multiplies
``[slopes; intercept]``. A *design contrast* multiplies the coefficients of the
orthonormal design. Standard errors can be computed for a stack of samples with one
design, whose arrays have a leading axis.
"""

from typing import NamedTuple

import numpy as np

from .._errors import InsufficientDataError
from .._input.options import SolverOptions
from .._numerics.grouping import sum_by_code
from .._numerics.linalg import sum_squares, try_cholesky, whiten_rows
from .._numerics.pairing import resolve_score_lag_count
from .._numerics.rows import compute_row_norms, iterate_chunks, normalize_rows
from .._numerics.tyler import compute_sphericity_residual, compute_tyler_step
from .._tolerances import (
    CLUSTER_WEIGHT_FLOOR,
    INTEGER_DF_ATOL,
    SANDWICH_DENOMINATOR_FLOOR,
    SINGLE_CLUSTER_PROJECTION_ATOL,
)
from .._types import Booleans, Floats, Integers
from .influence import (
    CoefficientInfluence,
    WhitenedResiduals,
    compute_local_means,
    compute_rank_influence,
    compute_sign_influence,
)
from .jacobian import compute_kronecker_product
from .leverage import (
    ClusterLeverage,
    compute_deletion_factors,
    compute_residual_fractions,
    is_saturated,
)
from .regression import (
    PredictorBasis,
    RegressionFit,
    RegressionOptions,
    build_design_matrix,
)
from .ties import (
    ResponseLattice,
    center_robustly,
    detect_response_lattice,
    rescale_to_median_norm,
    whiten_residuals,
)

_MAX_EXACT_DF_ELEMENTS = 2_000_000
_CONTRAST_CHUNK_ELEMENTS = 2**20
_MAX_FINITE_DF = 1e9  # above this, the chi-squared limit is used


def compute_hotelling_quantile(level: float, p: int, df: Floats | float) -> Floats:
    """Return the quantile of ``T2(p, df) = df p / (df - p + 1) F(p, df - p + 1)``.

    For infinite `df` it is the chi-squared quantile.
    """
    from scipy import special

    df = np.minimum(df, 1e300)  # avoids inf / inf
    chi_squared_quantile = special.chdtri(p, 1 - level)
    f_quantile = special.fdtri(p, np.minimum(df - p + 1, _MAX_FINITE_DF), level)
    quantile = df * p / (df - p + 1) * f_quantile
    return np.asarray(np.where(df > _MAX_FINITE_DF, chi_squared_quantile, quantile))


def _compute_shape_df(residual_df: int, p: int) -> float:
    """Return the degrees of freedom of a Wishart matrix as noisy as an inner shape.

    Tyler's (1987) shape is unique only from p + 1 signs, where it has those of p rows.
    Further ones count with its efficiency at the normal model, ``p / (p + 2)``. Ranks
    are treated alike, to allow for skewed data.
    """
    return min(p + max(residual_df - p - 1, 0) * p / (p + 2), residual_df)


class JointCovariance(NamedTuple):
    """The covariance of q contrasts of all p responses."""

    factor: Floats  # (q p, q p), Cholesky factor; the response index varies fastest
    df: float  # of the covariance; with `has_pooled_shape`, of its (p, p) factor
    has_pooled_shape: bool  # the covariance is a Kronecker product


class Sandwich(NamedTuple):
    """The sandwich covariance of a fit, from which that of any contrast follows."""

    covariance: Floats  # (k, p, k, p), for `design` and the whitened responses
    design: Floats  # (n, k), orthonormal columns
    loadings: Floats  # (n_features + 1, k), maps contrasts to design contrasts
    unwhitening: Floats  # maps whitened responses to responses
    residuals: Floats  # (n, p), whitened
    pseudo_residuals: Floats  # (n, p), would give least squares the same influence
    unit_terms: Floats  # (unit_count, k, p), the adjusted influence, unless pooled
    clusters: ClusterLeverage | None
    lattice: ResponseLattice | None
    pooled: bool  # all rows have one error distribution
    calibrated: bool
    is_least_squares: bool
    shape_df: float  # of the residuals' shape, which joint tests and regions need

    @property
    def residual_df(self) -> int:
        return len(self.design) - len(self.design.T)

    def compute_errors_and_df(self, contrasts: Floats) -> tuple[Floats, Floats]:
        """Return the standard errors and their degrees of freedom, each (q, p).

        The error is NaN for a contrast that a single unit partly determines.
        """
        size = len(self.design) * self.unwhitening.shape[-1]
        parts = [
            self._compute_chunk_errors_and_df(contrasts[chunk])
            for chunk in iterate_chunks(len(contrasts), size, _CONTRAST_CHUNK_ELEMENTS)
        ]
        errors, df = zip(*parts, strict=True)
        return np.concatenate(errors, axis=-2), np.concatenate(df, axis=-2)

    def _compute_chunk_errors_and_df(self, contrasts: Floats) -> tuple[Floats, Floats]:
        design_contrasts = contrasts @ self.loadings
        # Unit vectors keep the variances from overflowing.
        response_norms = compute_row_norms(self.unwhitening.mT)[..., None, :]
        scales = compute_row_norms(design_contrasts)[:, None] * response_norms
        design_contrasts = normalize_rows(design_contrasts)
        response_axes = normalize_rows(self.unwhitening.mT)
        right_product = design_contrasts @ self.covariance
        covariances = np.einsum("...aiqj,qa->...qij", right_product, design_contrasts)
        axes = response_axes[..., None, :, :]
        errors = scales * np.vecdot(axes @ covariances, axes).clip(0) ** 0.5
        errors = np.maximum(errors, self._compute_min_errors(contrasts))
        errors[..., self._find_single_unit_contrasts(design_contrasts), :] = np.nan
        if not self.calibrated:
            return errors, np.full(errors.shape, np.inf)
        if self._has_common_scatter():
            return errors, np.full(errors.shape, float(self.residual_df))
        row_variances = self._estimate_row_variances(response_axes, summed=False)
        largest = row_variances.max(axis=-1, keepdims=True)
        row_variances /= largest + SANDWICH_DENOMINATOR_FLOOR
        df = self._compute_satterthwaite_df(design_contrasts[:, None], row_variances)
        return errors, df

    def compute_unit_errors(self, contrasts: Floats) -> Floats:
        """Return each unit's influence (unit_count, q, p), in the original units."""
        whitened = (contrasts @ self.loadings) @ self.unit_terms
        *stack_shape, unit_count, q, r = whitened.shape
        errors = whitened.reshape(*stack_shape, -1, r) @ self.unwhitening
        return errors.reshape(*stack_shape, unit_count, q, -1)

    def compute_skewness(self, contrasts: Floats, errors: Floats) -> Floats:
        """Return the skewness (q, p) of the estimates whose standard errors are given.

        It is zero for the textbook intervals: pooled, asymptotic or least squares.
        """
        if self.pooled or self.is_least_squares or not self.calibrated:
            return np.zeros(errors.shape)
        scales = np.where(errors > 0, errors, np.inf)[..., None, :, :]
        terms = self.compute_unit_errors(contrasts) / scales
        return np.asarray((terms * terms * terms).sum(axis=-3))

    def compute_contrast_covariance(self, contrasts: Floats) -> Floats:
        """Return the covariance (q, p, q, p) of `contrasts`, in the original units."""
        whitened = self._project_covariance(contrasts @ self.loadings)
        covariance = np.einsum("aibj,ik->akbj", whitened, self.unwhitening)
        covariance = covariance @ self.unwhitening
        errors = np.einsum("aiai->ai", covariance) ** 0.5
        inflation = self._compute_lattice_inflation(contrasts, errors)
        return np.asarray(covariance * inflation[:, :, None, None] * inflation)

    def compute_joint_covariance(self, contrasts: Floats) -> JointCovariance | None:
        """Return the covariance for a joint test or region, or None if inestimable."""
        q = len(contrasts)
        p = self.unwhitening.shape[1]
        # Orthonormal contrasts keep the covariance well conditioned.
        rotation, upper = np.linalg.qr((contrasts @ self.loadings).T)
        signs = np.sign(upper.diagonal())
        orthonormal = (rotation * signs).T
        contrast_factor = upper.T * signs
        if self.residual_df < p:
            return None
        if self._find_single_unit_contrasts(orthonormal).any():
            return None
        factor, df, has_pooled_shape = self._select_joint_factor(orthonormal)
        if factor is None:
            return None
        factor = compute_kronecker_product(contrast_factor, self.unwhitening.T) @ factor
        errors = compute_row_norms(factor).reshape(q, p)
        factor *= self._compute_lattice_inflation(contrasts, errors).reshape(-1, 1)
        if not self.calibrated:
            df = np.inf
        return JointCovariance(factor, df, has_pooled_shape)

    def _select_joint_factor(
        self, design_contrasts: Floats
    ) -> tuple[Floats | None, float, bool]:
        """Return the whitened Cholesky factor or None, its df, and `has_pooled_shape`.

        The degrees of freedom are those of a Wishart matrix with the same total
        variance (Tipton and Pustejovsky 2015). Heuristic: if they are below ``2 q p``,
        the region of independent rows takes the shape of the residuals. Its size then
        rests on a trace, whose degrees of freedom allow for another true shape by
        Box's (1954) effective dimension.
        """
        q = len(design_contrasts)
        p = self.unwhitening.shape[1]
        covariance = self._project_covariance(design_contrasts)
        matrix = covariance.reshape(q * p, -1)
        factor = try_cholesky(matrix)
        has_common_scatter = self._has_common_scatter()
        if has_common_scatter or not self.calibrated:
            return factor, self.shape_df, has_common_scatter

        trace_df = self._compute_trace_df(design_contrasts, covariance)
        df = trace_df * (q * p + 1) / (q * (p + 1))
        is_unstable = q * p > 1 and (df < 2 * q * p - INTEGER_DF_ATOL or factor is None)
        if is_unstable and trace_df and self.clusters is None:
            factor = self._compute_common_shape_factor(design_contrasts, covariance)
            if p == 1:
                return factor, trace_df / q, True
            if factor is None:
                return None, df, False
            whitened = whiten_rows(whiten_rows(matrix, factor).T, factor)
            dimension = whitened.trace() ** 2 / sum_squares(whitened) / q
            # The sampling variance of the spreads adds to that of the shape.
            inverse_df = 1 / (self.shape_df - p + 1) + 1 / (dimension * trace_df)
            return factor, p - 1 + 1 / inverse_df, True
        if self.shape_df < self.residual_df:
            df = min(df, self.shape_df)
        if df < q * p - 0.5:
            return None, df, False
        return factor, df, False

    def _has_common_scatter(self) -> bool:
        """Return True if all rows contribute equally to one scatter estimate."""
        is_one_sample = len(self.loadings) == 1 and self.clusters is None
        return is_one_sample or self.pooled

    def _find_single_unit_contrasts(self, design_contrasts: Floats) -> Booleans:
        """Return a mask (q,) of the contrasts that one unit partly determines."""
        if self.pooled:
            return np.zeros(len(design_contrasts), dtype=bool)
        if self.clusters is None:
            axes = self.design[is_saturated(np.vecdot(self.design, self.design))]
        else:
            axes = self.clusters.get_saturated_axes()
        projections = design_contrasts @ axes.T
        squared_norms: Floats = np.vecdot(projections, projections)
        return squared_norms > SINGLE_CLUSTER_PROJECTION_ATOL

    def _project_covariance(self, design_contrasts: Floats) -> Floats:
        """Return the covariance (q, p, q, p) of contrasts of the whitened responses."""
        right_product = design_contrasts @ self.covariance
        return np.asarray(np.tensordot(design_contrasts, right_product, 1))

    def _compute_min_errors(self, contrasts: Floats) -> Floats | float:
        """Return the bounds (q, 1) that a discrete response sets on standard errors."""
        if self.lattice is None:
            return 0.0
        weights = contrasts @ self.loadings @ self.design.T
        deviations = compute_row_norms(weights)
        if self.clusters is not None:  # allow for perfect correlation within clusters
            cluster_weights = self.clusters.sum_rows(weights.T).T
            deviations = np.maximum(deviations, compute_row_norms(cluster_weights))
        return self.lattice.compute_min_standard_errors(weights, deviations)[:, None]

    def _compute_lattice_inflation(self, contrasts: Floats, errors: Floats) -> Floats:
        """Return the factors (q, p) that raise `errors` to their lower bounds."""
        min_errors = self._compute_min_errors(contrasts)
        return np.maximum(min_errors / (errors + SANDWICH_DENOMINATOR_FLOOR), 1)

    def _estimate_row_variances(self, response_axes: Floats, summed: bool) -> Floats:
        """Return each row's variance along the m rows of `response_axes`, as (m, n).

        With `summed`, return the sum over the axes, as (1, n). Heuristic: the squared
        pseudo-residuals are smoothed twice by `compute_local_means`.
        """
        squared = (response_axes @ self.pseudo_residuals.mT) ** 2
        if summed:
            squared = squared.sum(axis=-2, keepdims=True)
        variances = compute_local_means(self.design, squared)
        return compute_local_means(self.design, variances)

    def _compute_common_shape_factor(
        self, design_contrasts: Floats, covariance: Floats
    ) -> Floats | None:
        """Return a Cholesky factor (q p, q p) for rows that differ only in spread.

        Heuristic: `covariance` (q, p, q, p) is replaced by ``c W (x) V``. V is Tyler's
        shape of the residuals, and W the contrasts' covariance under the smoothed row
        variances. Smoothing understates the differences between rows, so c matches the
        trace to that of `covariance`.
        """
        shape_factor = _approximate_tyler_factor(self.residuals)
        if shape_factor is None:
            return None
        p = len(shape_factor)
        response_axes = whiten_rows(np.eye(p), shape_factor).T / p**0.5
        weights = self.design @ design_contrasts.T
        row_variances = self._estimate_row_variances(response_axes, summed=True)
        smoothed = weights.T @ (weights * row_variances.T)
        smoothed_factor = try_cholesky(smoothed)
        if smoothed_factor is None:
            return None
        unsmoothed = _sum_over_responses(covariance, response_axes)
        c = np.linalg.solve(smoothed, unsmoothed).trace() / len(design_contrasts)
        if not c > 0:
            return None
        return compute_kronecker_product(smoothed_factor * c**0.5, shape_factor)

    def _compute_trace_df(self, design_contrasts: Floats, covariance: Floats) -> float:
        """Return the degrees of freedom of the trace of `covariance` (q, p, q, p).

        Responses and contrasts are whitened first. Return 0 if either is singular.
        """
        response_factor = try_cholesky(covariance.trace(axis1=0, axis2=2))
        if response_factor is None:
            return 0.0
        response_axes = whiten_rows(np.eye(len(response_factor)), response_factor).T
        contrast_factor = try_cholesky(_sum_over_responses(covariance, response_axes))
        if contrast_factor is None:
            return 0.0
        row_variances = self._estimate_row_variances(response_axes, summed=True)
        whitened = whiten_rows(design_contrasts.T, contrast_factor).T
        df = self._compute_satterthwaite_df(whitened[None], row_variances)
        return float(df[0, 0])

    def _compute_satterthwaite_df(
        self, contrast_sets: Floats, row_variances: Floats
    ) -> Floats:
        """Return Satterthwaite's ``mean^2 / (variance / 2)`` of variance estimates.

        Each estimate sums over one of m sets of q design contrasts, in `contrast_sets`
        (m, q, k), for one row of `row_variances` (r, n). The result is (m, r).

        The estimated variances are themselves too small just when an interval is too
        short. Signs and ranks therefore take no more degrees of freedom than equal
        variances give, which are Bell and McCaffrey's.
        """
        m, q, k = contrast_sets.shape
        n = len(self.design)
        stacked_contrasts = contrast_sets.reshape(-1, k).T
        weights = (self.design @ stacked_contrasts).reshape(n, m, q)
        variances = np.vstack([row_variances.reshape(-1, n), np.ones(n)]).T
        if self.clusters is None:
            mean, half_variance = _compute_row_moments(self.design, weights, variances)
        else:
            mean, half_variance = _compute_cluster_moments(
                self.clusters, stacked_contrasts, weights, variances
            )
        df = np.full(mean.shape, np.inf)
        np.divide(mean**2, half_variance, where=half_variance > 0, out=df)
        max_df = np.inf if self.is_least_squares else df[:, -1:]
        df = np.minimum(df[:, :-1], max_df).clip(1, self.residual_df * q)
        stacked_df: Floats = df.reshape(m, *row_variances.shape[:-1])
        return np.moveaxis(stacked_df, 0, -2)


def _compute_row_moments(
    design: Floats, weights: Floats, row_variances: Floats
) -> tuple[Floats, Floats]:
    """Return the mean and half the variance (m, r) of HC2 variance estimates.

    `weights` is (n, m, q). With hat matrix H and ``a_i = |w_i|^2 v_i / (1 - H_ii)`` for
    `row_variances` v (n, r), half the variance is ``sum_ij (I - H)_ij^2 a_i a_j``, as
    for normal errors.
    """
    squared_weights = np.vecdot(weights, weights).T
    leverage = np.vecdot(design, design)
    hc2_factors = compute_deletion_factors(leverage)
    mean = squared_weights @ row_variances
    if design.size * mean.size > _MAX_EXACT_DF_ELEMENTS:
        # This upper bound is tight for groups, and for low leverages.
        return mean, (squared_weights**2 * hc2_factors) @ row_variances**2
    a = (squared_weights * hc2_factors)[:, None] * row_variances.T
    hat_terms = (a * compute_local_means(design, a)) @ leverage
    return mean, a**2 @ (1 - 2 * leverage) + hat_terms


def _compute_cluster_moments(
    clusters: ClusterLeverage, contrasts: Floats, weights: Floats, row_variances: Floats
) -> tuple[Floats, Floats]:
    """Return the mean and half the variance (m, r) of CR2 estimates, up to scale.

    `contrasts` is (k, m q) and `weights` (n, m, q). Heuristic: the correlation within
    clusters is 1/2, and each cluster's term has ``1 - leverage`` degrees of freedom.
    """
    _, m, q = weights.shape
    squared_weights = np.vecdot(weights, weights)
    deviations = np.sqrt(row_variances)[:, None, None]
    terms = clusters.sum_rows(squared_weights[..., None] * row_variances[:, None])
    terms += (clusters.sum_rows(weights[..., None] * deviations) ** 2).sum(axis=2)
    projections = (clusters.leverages[:, None] * clusters.axes) @ contrasts
    squared_projections = (projections.reshape(-1, m, q) ** 2).sum(axis=2)
    cluster_weights = clusters.sum_rows(squared_weights) + CLUSTER_WEIGHT_FLOOR
    leverage = sum_by_code(squared_projections, clusters.axis_codes) / cluster_weights
    term_df = compute_residual_fractions(leverage)[..., None]
    return terms.sum(axis=0), (terms**2 / term_df).sum(axis=0)


def _sum_over_responses(covariance: Floats, response_axes: Floats) -> Floats:
    """Sum `covariance` (q, p, q, p) along the rows of `response_axes`, to (q, q)."""
    metric = response_axes.T @ response_axes
    return np.asarray(np.einsum("aibj,ij->ab", covariance, metric))


def _approximate_tyler_factor(residuals: Floats) -> Floats | None:
    """Return the shape factor (p, p) after ten of Tyler's steps; None if singular."""
    factor = np.eye(residuals.shape[1])
    for _ in range(10):
        signs = normalize_rows(whiten_rows(residuals, factor))
        update = compute_tyler_step(compute_sphericity_residual(signs))
        if update is None:
            return None
        factor = factor @ update
    return factor


def _compute_influence(
    regression_options: RegressionOptions, residuals: WhitenedResiduals, is_shift: bool
) -> CoefficientInfluence:
    """Return each row's influence on the coefficients of the orthonormal design."""
    score, standardization, intercept, options = regression_options
    values, design, _, pooled, _ = residuals
    fits_shape = standardization == "inner"
    if score == "identity" or not values.any():
        multipliers = 1 if pooled else design[:, :, None]
        return CoefficientInfluence(values[..., None, :] * multipliers)
    if score == "sign":
        return compute_sign_influence(residuals, fits_shape)
    # Resolve the lags now, so that reflected rows do not count towards the sample size.
    options = options._replace(n_lags=resolve_score_lag_count(values, options, score))
    if not (intercept and design.shape[1] > 1):
        return compute_rank_influence(residuals, design, True, options, fits_shape)
    slope_influence = compute_rank_influence(
        residuals, design[:, :-1], False, options, fits_shape
    )
    if pooled:
        return slope_influence
    slope_terms = slope_influence.terms
    if is_shift:  # as in least squares, the terms are proportional to the design row
        terms = slope_terms * (design / design[:, :1])[:, :, None]
    else:
        intercept_terms = _compute_intercept_terms(residuals, slope_terms, options)
        terms = np.concatenate([slope_terms, intercept_terms], axis=1)
    return slope_influence._replace(terms=terms)


def _compute_intercept_terms(
    residuals: WhitenedResiduals, slope_terms: Floats, options: SolverOptions
) -> Floats:
    """Return the influence (n, 1, p) on the Hodges-Lehmann intercept of a rank fit.

    It is the signed-rank influence, minus the effect of the slopes' error at a weighted
    mean of the predictors. Heuristic: the weights decrease with the local spread, since
    rows with small residuals determine the intercept most.
    """
    design = residuals.design
    terms = compute_rank_influence(
        residuals, design[:, -1:], True, options, fits_shape=False
    ).terms
    norms = np.minimum(compute_row_norms(residuals.values), 3)
    weights = 1 / np.hypot(compute_local_means(design, norms), norms.mean())
    mean_predictors = weights @ design[:, :-1] / (weights @ design[:, -1])
    terms -= (mean_predictors @ slope_terms)[:, None]
    return terms


def _compute_effective_leverage(
    design: Floats, leverage: Floats, clusters: ClusterLeverage
) -> Floats:
    """Return leverages (n,) for a correlation of 1/2 within clusters (a heuristic)."""
    cluster_leverage = np.vecdot(design, clusters.sum_rows(design)[clusters.codes])
    return np.asarray(((leverage + cluster_leverage) / 2).clip(leverage, 1))


def _compute_unit_terms(
    influence: CoefficientInfluence,
    design: Floats,
    clusters: ClusterLeverage | None,
    adjusts_leverage: bool,
) -> tuple[Floats, Floats]:
    """Return the units' terms (unit_count, k, p), and pseudo-residuals (n, p).

    The terms are the jackknife's if `influence` has a weighted design. Otherwise, with
    `adjusts_leverage`, they are those of HC2 or CR2.
    """
    terms, weighted, _ = influence
    leverage = np.vecdot(design, design).clip(SANDWICH_DENOMINATOR_FLOOR, 1)
    if clusters is None and weighted is not None:
        terms *= weighted.compute_row_factors()[..., None, None]
    elif clusters is None and adjusts_leverage:
        terms *= np.sqrt(compute_deletion_factors(leverage))[:, None, None]
    pseudo_residuals = (design[:, None] @ terms)[..., 0, :] / leverage[:, None]
    if clusters is not None:
        terms = clusters.sum_rows(terms)
        if weighted is not None:
            terms = weighted.compute_cluster_deletions(terms, clusters.codes)
        elif adjusts_leverage:
            terms = clusters.apply_adjustments(terms, power=0.5)
    return terms, pseudo_residuals


def estimate_sandwich(
    fit: RegressionFit,
    *,
    pooled: bool = False,
    cluster_codes: Integers | None = None,
    calibrated: bool = True,
    is_shift: bool = False,
) -> Sandwich:
    """Estimate the covariance for independent rows, or for independent clusters.

    With `pooled`, independent rows have one error distribution. Without `calibrated`
    the formula is the asymptotic one. `is_shift` marks a fit to one dummy variable with
    ``slopes_only=True``.
    """
    n = fit.x.n
    if fit.residual_df == 0:
        raise InsufficientDataError(
            f"Standard errors need more rows than the {n} coefficients; got {n} rows."
        )
    sandwich = build_sandwich(
        fit.basis,
        fit.options,
        *whiten_residuals(fit),
        pooled=pooled and cluster_codes is None,
        cluster_codes=cluster_codes,
        calibrated=calibrated,
        is_shift=is_shift,
    )
    if not calibrated:
        return sandwich
    return sandwich._replace(lattice=detect_response_lattice(fit))


def build_sandwich(
    basis: PredictorBasis,
    options: RegressionOptions,
    whitened: Floats,
    unwhitening: Floats,
    *,
    pooled: bool,
    cluster_codes: Integers | None = None,
    calibrated: bool = True,
    is_shift: bool = False,
) -> Sandwich:
    """Return the sandwich covariance from `whitened` residuals, (..., n, r).

    `whitened` and `unwhitening` are as from `whiten_residuals`, with optional stack
    axes. `estimate_sandwich` describes the keyword arguments.
    """
    score, standardization, intercept, _ = options
    *stack_shape, n, p = whitened.shape
    design = build_design_matrix(basis.columns, intercept) / n**0.5
    k = design.shape[1]
    leverage = np.vecdot(design, design).clip(SANDWICH_DENOMINATOR_FLOOR, 1)
    clusters = None
    if cluster_codes is not None:
        clusters = ClusterLeverage(cluster_codes, design)
        leverage = _compute_effective_leverage(design, leverage, clusters)
    if is_shift and score == "rank" and whitened.any():
        # Differences need no center, but the local spreads need an equivariant one.
        whitened, unwhitening = rescale_to_median_norm(
            center_robustly(whitened), unwhitening, n - k
        )
    residuals = WhitenedResiduals(whitened, design, leverage, pooled, calibrated)
    adjusts_leverage = calibrated or score == "identity"

    influence = _compute_influence(options, residuals, is_shift)
    terms = influence.terms
    pseudo_residuals = whitened
    if not pooled:
        terms, pseudo_residuals = _compute_unit_terms(
            influence, design, clusters, adjusts_leverage
        )
    flat_terms = terms.reshape(*terms.shape[:-2], -1)
    covariance = flat_terms.mT @ flat_terms + influence.zero_residual_covariance
    if pooled:
        divisor = n - k if adjusts_leverage else n
        covariance = compute_kronecker_product(np.eye(k), covariance / divisor)
    shape_df = float(n - k)
    if score != "identity" and standardization == "inner" and p > 1:
        shape_df = _compute_shape_df(n - k, p)
    return Sandwich(
        covariance=covariance.reshape(*stack_shape, k, p, k, p),
        design=design,
        loadings=basis.compute_loadings(intercept) / n**0.5,
        unwhitening=unwhitening,
        residuals=whitened,
        pseudo_residuals=pseudo_residuals,
        unit_terms=terms,
        clusters=clusters,
        lattice=None,
        pooled=pooled,
        calibrated=calibrated,
        is_least_squares=score == "identity",
        shape_df=shape_df,
    )
