"""Execution of an `InferencePlan`: the p-values of a linear hypothesis."""

import numpy as np

from ..._input.options import SolverOptions
from ..._types import Floats
from ...linear.hypothesis import Hypothesis
from ...linear.shape_influence import estimate_one_sample_variance_ratios
from ...linear.standardization import ScoredSample
from .classical import compute_linear_f_pvalues
from .distributions import (
    NullDistribution,
    SignFlipNull,
    build_permutation_null,
    compute_unit_terms,
)
from .options import PValueOptions
from .permutation import compute_null_pvalues
from .selection import (
    MIN_SKEWNESS_Z,
    InferencePlan,
    NullScheme,
    ReferenceDistribution,
    get_chi_squared_df,
    needs_skewness_check,
)
from .unpooled import compute_unpooled_pvalues
from .values import PValues, compute_chi_squared_pvalues


def compute_pvalues(
    statistic: Floats,
    hypothesis: Hypothesis,
    scored: ScoredSample,
    plan: InferencePlan,
    options: PValueOptions,
    solver_options: SolverOptions,
) -> PValues:
    """Return the p-values of the (stack,) score `statistic`, as `plan` prescribes."""
    if plan.reference is ReferenceDistribution.CLASSICAL_F:
        trace = statistic / hypothesis.effective_n
        return compute_linear_f_pvalues(trace, scored.p, hypothesis)
    if plan.reference is ReferenceDistribution.CHI_SQUARED:
        assert plan.df is not None
        return compute_chi_squared_pvalues(statistic, plan.df)
    if plan.reference is not ReferenceDistribution.PERMUTATION:
        return compute_unpooled_pvalues(
            statistic, hypothesis, scored, plan, options, solver_options
        )
    df = get_chi_squared_df(hypothesis, scored)
    if hypothesis.n_nuisance > int(hypothesis.has_intercept):
        statistic = _adjust_for_nuisance_columns(statistic, hypothesis, scored, df)
    if plan.null_scheme is NullScheme.SIGN_FLIP:
        null: NullDistribution = SignFlipNull(compute_unit_terms(scored, hypothesis))
    else:
        null = build_permutation_null(scored, hypothesis)
    if not needs_skewness_check(hypothesis, scored, options):
        return compute_null_pvalues(
            null, statistic, df, options, solver_options.workers
        )
    ratios, standard_errors = estimate_one_sample_variance_ratios(
        scored, solver_options
    )
    is_skewed = ratios - 1 > MIN_SKEWNESS_Z * standard_errors
    statistic = np.where(is_skewed, statistic / ratios, statistic)
    pvalues = compute_null_pvalues(null, statistic, df, options, solver_options.workers)
    methods = [
        f"{method}, corrected for skewness" if is_corrected else method
        for method, is_corrected in zip(pvalues.methods, is_skewed, strict=True)
    ]
    return pvalues._replace(methods=methods)


def _adjust_for_nuisance_columns(
    statistic: Floats, hypothesis: Hypothesis, scored: ScoredSample, df: int | None
) -> Floats:
    """Make a regression's statistic comparable with those of permuted scores.

    Permuted scores are not orthogonal to the nuisance columns, as the observed ones
    are. Two heuristic corrections allow for that.
    """
    n = hypothesis.n
    # Observed scores span n - n_nuisance dimensions, which inflates the statistic.
    df_ratio = (n - hypothesis.n_nuisance) / (n - int(hypothesis.has_intercept))
    statistic = statistic * df_ratio
    if scored.score == "sign" and df == 1 and hypothesis.n_nuisance > 1:
        # The observed statistic lies on a lattice, but the permuted ones do not.
        sign_size = np.abs(scored.compute_unit_scores()).max()
        continuity_correction = hypothesis.lattice_spacing * sign_size * n**0.5
        statistic = np.maximum(statistic**0.5 - continuity_correction, 0) ** 2
    return statistic
