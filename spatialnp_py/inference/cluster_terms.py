"""Tests of a clustered regression's terms, each in the stratum where it varies."""

import numpy as np

from .._errors import InsufficientDataError
from .._input.sample import Sample
from .._numerics.medians import compute_median_nonzero_abs
from .._tolerances import SINGLE_CLUSTER_PROJECTION_ATOL, STRATUM_CONTRAST_RTOL
from .._types import Floats, Integers
from ..linear.clusters import StratifiedFit, fit_strata, split_predictors
from ..linear.leverage import ClusterLeverage
from ..linear.regression import (
    RegressionFit,
    RegressionOptions,
    build_orthogonal_design,
)
from ..linear.sandwich import estimate_sandwich
from ..linear.stratified_sandwich import StratifiedSandwich
from .coefficients import run_wald_test
from .pvalues.options import PValueOptions
from .pvalues.values import PValues
from .regression_terms import (
    ScoreTestOptions,
    build_untestable_outcome,
    compute_tested_columns,
    run_regression_score_test,
)
from .result import HypothesisOutcome

# A score test between clusters treats the within slopes as known. Neglecting this
# fraction of the variance raises a size of 5% by about half a point.
_MAX_NEGLECTED_VARIANCE_FRACTION = 0.05


def run_clustered_test(
    restricted_x: Sample,
    restricted_intercept: bool,
    x: Sample,
    y: Sample,
    options: RegressionOptions,
    codes: Integers,
    pvalue_options: PValueOptions,
) -> HypothesisOutcome:
    """Test that the predictors `x` add no effect to those of `restricted_x`."""
    full = split_predictors(x, options, codes)
    restricted_options = options._replace(intercept=restricted_intercept)
    restricted = fit_strata(
        restricted_x, y, restricted_options, codes, scores_within=bool(full.within.p)
    )
    full = full.center_within(codes, restricted.level_weights)
    test_options = ScoreTestOptions(False, pvalue_options)
    outcomes = []
    if restricted.within is not None and full.within.p > restricted.within.x.p:
        outcomes.append(
            _run_within_test(
                restricted.within, full.within, full.within_codes, test_options
            )
        )
    design = build_orthogonal_design(full.between, options.intercept)
    if design.shape[1] > restricted.between.x.p + restricted_intercept:
        if len(design) == design.shape[1]:
            return build_untestable_outcome(
                "the model has a coefficient for each cluster"
            )
        if _is_confounded_with_within_slopes(restricted, design):
            subdesign = build_orthogonal_design(restricted_x, restricted_intercept)
            return _run_wald_test(subdesign, x, y, options, codes)
        try:
            outcomes.append(
                run_regression_score_test(
                    restricted.between, full.between, design, test_options
                )
            )
        except InsufficientDataError:
            return build_untestable_outcome(
                "there are too few clusters for this many responses"
            )
    return _combine_strata(outcomes)


def _run_within_test(
    restricted: RegressionFit, x: Sample, codes: Integers, options: ScoreTestOptions
) -> HypothesisOutcome:
    design = build_orthogonal_design(x, intercept=False)
    tested = compute_tested_columns(restricted.basis.columns, design)
    orthonormal = design / x.n**0.5
    saturated_axes = ClusterLeverage(codes, orthonormal).get_saturated_axes()
    projections = tested.T @ orthonormal @ saturated_axes.T
    if (np.vecdot(projections, projections) > 1 - SINGLE_CLUSTER_PROJECTION_ATOL).all():
        return build_untestable_outcome("each of its effects rests on one cluster")
    return run_regression_score_test(restricted, x, design, options, codes)


def _is_confounded_with_within_slopes(
    restricted: StratifiedFit, design: Floats
) -> bool:
    """Return True if the error of the within slopes would distort a between test.

    It does if the cluster means of the within predictors are confounded with the
    columns that the full model's between `design` (G, k) adds.
    """
    within = restricted.within
    if within is None or not within.x.p:
        return False
    between = restricted.between
    subdesign = build_orthogonal_design(between.x, between.options.intercept)
    tested = compute_tested_columns(subdesign, design)
    contrasts = tested.T @ restricted.predictors.residual_means
    if np.abs(contrasts).max() < STRATUM_CONTRAST_RTOL:
        return False
    sandwich = estimate_sandwich(
        within, cluster_codes=restricted.predictors.within_codes
    )
    errors, _ = sandwich.compute_errors_and_df(np.pad(contrasts, [(0, 0), (0, 1)]))
    residuals = between.residuals - tested @ (tested.T @ between.residuals)
    deviations = compute_median_nonzero_abs(residuals) / 0.6745  # as for normal errors
    max_errors = _MAX_NEGLECTED_VARIANCE_FRACTION**0.5 * deviations
    return bool((np.hypot.reduce(errors) > max_errors * len(errors) ** 0.5).any())


def _run_wald_test(
    subdesign: Floats, x: Sample, y: Sample, options: RegressionOptions, codes: Integers
) -> HypothesisOutcome:
    """Test that the fitted values lie in the span of `subdesign` (n, k)."""
    fit = fit_strata(x, y, options, codes)
    design = build_orthogonal_design(x, options.intercept)
    tested = compute_tested_columns(subdesign, design)
    contrasts = tested.T @ np.column_stack([x.values, np.ones(x.n)])
    sandwich = StratifiedSandwich(fit)
    deviations = contrasts @ fit.compute_coefficients()
    statistic, pvalue = run_wald_test(sandwich, contrasts, deviations)
    if np.isnan(pvalue):
        return build_untestable_outcome(
            "there are too few clusters for this many effects"
        )
    pvalues = PValues.from_values(pvalue, "Wald test, as the strata are confounded")
    return HypothesisOutcome(np.array([statistic]), deviations.size, pvalues, "Wald T2")


def _combine_strata(outcomes: list[HypothesisOutcome]) -> HypothesisOutcome:
    """Return the only outcome, or combine two by Bonferroni's rule."""
    if not outcomes:
        return build_untestable_outcome("its columns vary in too few clusters")
    if len(outcomes) == 1:
        return outcomes[0]
    best = min(
        outcomes, key=lambda outcome: np.nan_to_num(outcome.pvalues.values[0], nan=2)
    )
    stratum = "within" if best is outcomes[0] else "between"
    method = (
        f"{best.pvalues.methods[0]}, {stratum} clusters, doubled for the two strata"
    )
    pvalues = PValues.from_values(np.minimum(2 * best.pvalues.values, 1), method)
    return best._replace(pvalues=pvalues)
