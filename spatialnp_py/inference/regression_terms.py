"""Score tests of a regression's terms (Oja 2010)."""

from typing import NamedTuple

import numpy as np

from .._errors import InsufficientDataError, NoSolutionError
from .._input.sample import Sample
from .._numerics.linalg import center_columns
from .._numerics.medians import compute_median_nonzero_abs, compute_upper_median
from .._numerics.rows import find_unique_rows
from .._tolerances import (
    NESTED_DESIGN_ATOL,
    TESTED_PREDICTOR_RTOL,
    ZERO_RESIDUAL_SPREAD_RTOL,
)
from .._types import Floats, Integers
from ..linear.effective_scores import compute_effective_scores
from ..linear.hypothesis import GroupHypothesis, Hypothesis
from ..linear.regression import RegressionFit, build_design_matrix, check_residual_rank
from ..linear.standardization import (
    SCORE_NAMES,
    ScoredSample,
    Standardization,
    build_scored_sample,
)
from ..linear.ties import merge_tied_residuals
from .linear_hypothesis import run_linear_test
from .pvalues.distributions import SignFlipNull
from .pvalues.options import PValueOptions
from .pvalues.permutation import compute_null_pvalues
from .pvalues.values import PValues
from .result import HypothesisOutcome


def format_score_description(fit: RegressionFit) -> str:
    """Return the printed name of the scores and their standardization."""
    if fit.options.score == "identity":
        return "least squares"
    name = SCORE_NAMES[fit.options.score]
    return f"{name}s, {fit.options.standardization} standardization"


class ScoreTestOptions(NamedTuple):
    """The options of a score test, apart from those of the fits."""

    equal_scatter: bool | None
    pvalue_options: PValueOptions


def build_untestable_outcome(reason: str) -> HypothesisOutcome:
    """Return an outcome of NaN, whose method gives the `reason`."""
    pvalues = PValues.from_values(np.nan, f"none: {reason}")
    return HypothesisOutcome(np.full(1, np.nan), None, pvalues)


def run_regression_score_test(
    restricted: RegressionFit,
    x: Sample,
    design: Floats,
    options: ScoreTestOptions,
    clusters: Integers | None = None,
) -> HypothesisOutcome:
    """Test whether the full model's predictors `x` explain the restricted fit's scores.

    `design` (n, k) is an orthogonal basis of `x` and the intercept. Clusters are never
    pooled.
    """
    y = restricted.y
    equal_scatter, pvalue_options = options
    hypothesis = build_regression_hypothesis(restricted, x, design, clusters)
    if hypothesis.residual_df == 0:
        raise InsufficientDataError(
            f"A test needs more rows than the model's {y.n} coefficients; got {y.n}."
        )
    if not restricted.residuals.any():
        pvalues = PValues.from_values(1.0, "an exact fit without these terms")
        return HypothesisOutcome(np.zeros(1), hypothesis.df * y.p, pvalues)
    if equal_scatter is None:
        is_least_squares = restricted.options.score == "identity"
        equal_scatter = is_least_squares or pvalue_options.method != "auto"
    is_pooled = equal_scatter and clusters is None
    if is_pooled or isinstance(hypothesis, GroupHypothesis):
        return run_linear_test(
            _build_restricted_scores(restricted),
            hypothesis,
            is_pooled,
            pvalue_options,
            restricted.options.solver_options,
        )
    return _run_sign_flip_test(restricted, hypothesis, clusters, pvalue_options)


def _run_sign_flip_test(
    restricted: RegressionFit,
    hypothesis: Hypothesis,
    clusters: Integers | None,
    options: PValueOptions,
) -> HypothesisOutcome:
    """Refer ``n |T'S|^2`` to sign flips of the units' effective scores."""
    scored = _build_restricted_scores(restricted)
    terms = compute_effective_scores(
        restricted, scored, hypothesis.tested, hypothesis.nuisance, clusters
    )
    null = SignFlipNull(terms[None] * hypothesis.n**0.5)
    statistic = hypothesis.compute_statistic(scored)
    workers = restricted.options.solver_options.workers
    corrected = statistic
    is_univariate_sign = restricted.options.score == "sign" and restricted.y.p == 1
    if is_univariate_sign and hypothesis.n_nuisance:
        # The statistic lies on a lattice but its flips do not: correct for continuity.
        sign_size = np.abs(scored.compute_unit_scores()).max()
        half_step = hypothesis.lattice_spacing * sign_size * hypothesis.n**0.5
        corrected = np.maximum(statistic**0.5 - half_step, 0) ** 2
    pvalues = compute_null_pvalues(null, corrected, None, options, workers)
    df = None
    if scored.whitened and clusters is None and options.method != "resample":
        df = hypothesis.df * restricted.y.p
    return HypothesisOutcome(statistic, df, pvalues)


def _build_restricted_scores(fit: RegressionFit) -> ScoredSample:
    """Return the scores of the restricted `fit`, with the scaling that a test needs."""
    score, standardization, intercept, _ = fit.options
    if score == "identity" or standardization == "outer":
        _check_residual_variation(fit)
    scores = fit.solution.scores
    if intercept:
        scores = center_columns(scores)
    is_diagonal = standardization == "diagonal" and fit.y.p > 1
    scaling = Standardization("diagonal" if is_diagonal else "outer")
    scored = build_scored_sample(score, scores, fit.y, scaling)
    residuals = fit.whiten(merge_tied_residuals(fit))
    # The rows are whitened already, but a (p, p) factor marks the shape as fitted.
    factor = np.eye(len(fit.solution.factor))
    return scored.attach_source_rows(residuals, None, factor)


def compute_tested_columns(subdesign: Floats, design: Floats) -> Floats:
    """Return an orthonormal basis (n, q) of what `design` adds to `subdesign`.

    Both have orthogonal columns with a mean square of 1.
    """
    rotation = np.linalg.qr(design.T @ subdesign, mode="complete").Q
    complement: Floats = rotation[:, subdesign.shape[1] :] / len(design) ** 0.5
    return design @ complement


def build_regression_hypothesis(
    restricted: RegressionFit, x: Sample, design: Floats, clusters: Integers | None
) -> Hypothesis:
    """Return the hypothesis that `design` (n, k) adds no effect to `restricted`.

    The tested columns are an orthonormal basis of the part of `design` that is
    orthogonal to the restricted design. Without `clusters`, a one-way layout becomes
    a test of groups.
    """
    intercept = restricted.options.intercept
    if clusters is None and intercept and not restricted.x.p:
        _, codes, sizes = find_unique_rows(x.values)
        is_one_way = len(sizes) == design.shape[1]
        if is_one_way and restricted.options.score != "identity":
            return GroupHypothesis(codes)
    subdesign = build_design_matrix(restricted.basis.columns, intercept)
    tested = compute_tested_columns(subdesign, design)
    nuisance = subdesign / x.n**0.5
    hypothesis = Hypothesis(tested, nuisance, has_intercept=intercept)
    if hypothesis.df == 1 and x.p:
        hypothesis.lattice_spacing = _compute_lattice_spacing(tested[:, 0], x.values)
    return hypothesis


def _compute_lattice_spacing(tested: Floats, predictors: Floats) -> float:
    """Return the smallest increment of a predictor, in the units of `tested` (n,).

    Only the columns of `predictors` (n, k) that load on `tested` count.
    """
    centered = center_columns(predictors)
    loadings = np.abs(tested @ centered)
    is_tested = loadings > TESTED_PREDICTOR_RTOL * np.abs(centered).max(axis=0)
    spacings = [
        np.diff(np.unique(centered[:, column])).min() / loadings[column]
        for column in np.flatnonzero(is_tested)
    ]
    return float(min(spacings, default=0.0))


def check_nested_models(restricted: RegressionFit, full: RegressionFit) -> None:
    """Raise `ValueError` unless a score test can compare the two fits."""
    restricted_scores = format_score_description(restricted)
    full_scores = format_score_description(full)
    if restricted_scores != full_scores:
        raise ValueError(
            f"The full model uses {full_scores}, but the restricted model uses "
            f"{restricted_scores}. Fit both in the same way."
        )
    if not np.array_equal(restricted.y.values, full.y.values):
        raise ValueError(
            "The models must be fitted to the same responses, with the same rows in "
            "the same order. Drop incomplete rows before fitting either."
        )
    if restricted.residual_df <= full.residual_df:
        raise ValueError(
            "The restricted model must have fewer coefficients than the full model's "
            f"{full.y.n - full.residual_df}; got {full.y.n - restricted.residual_df}. "
            "Call larger.compare(smaller)."
        )
    subdesign = build_design_matrix(
        restricted.basis.columns, restricted.options.intercept
    )
    design = build_design_matrix(full.basis.columns, full.options.intercept)
    projection = design @ (design.T @ subdesign) / len(design)
    if np.abs(subdesign - projection).max(initial=0) > NESTED_DESIGN_ATOL:
        raise ValueError(
            "The models are not nested: the predictors of the restricted model must be "
            "linear combinations of those of the full model."
        )
    if not restricted.solution.converged:
        raise NoSolutionError(
            f"The restricted model did not converge in {restricted.solution.n_iter} "
            "iterations. Increase max_iter."
        )


def _check_residual_variation(fit: RegressionFit) -> None:
    """Raise a `DataError` if a column of residuals is only rounding error.

    Whitening its scores would turn that error into a dimension of the test.
    """
    max_residuals = np.abs(fit.residuals).max(axis=0)
    deviations = fit.y.values - compute_upper_median(fit.y.values)
    zero_atol = ZERO_RESIDUAL_SPREAD_RTOL * compute_median_nonzero_abs(deviations)
    if fit.residual_df < fit.y.p or (max_residuals <= zero_atol).any():
        design = build_design_matrix(fit.basis.columns, fit.options.intercept)
        check_residual_rank(design, fit.y)
