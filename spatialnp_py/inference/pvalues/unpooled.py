"""P-values of groups whose scatters may differ, with checks on their tails."""

import numpy as np

from ..._input.options import SolverOptions
from ..._numerics.grouping import average_by_code, compute_row_kronecker, sum_by_code
from ..._numerics.linalg import whiten_rows
from ..._numerics.medians import compute_medians
from ..._numerics.rows import compute_row_norms, iterate_chunks, normalize_rows
from ..._tolerances import UNDERFLOW_GUARD
from ..._types import Booleans, Floats
from ...linear.column_scaling import winsorize_deviations
from ...linear.hypothesis import Hypothesis
from ...linear.score_influence import (
    allow_for_whitening_by_group,
    compute_influence_matrix,
    compute_loadings,
)
from ...linear.shape_influence import estimate_group_variance_ratios
from ...linear.standardization import ScoredSample
from .distributions import (
    NullDistribution,
    SignFlipNull,
    build_permutation_null,
    compute_min_permutation_pvalue,
)
from .options import PValueOptions
from .permutation import approximate_null_tail, compute_null_pvalues
from .satterthwaite import compute_satterthwaite_pvalues
from .selection import (
    MAX_APPROXIMATED_PVALUE,
    MAX_UNSAMPLED_PVALUE,
    InferencePlan,
    ReferenceDistribution,
    find_samples_for_location_check,
    find_unconfirmed_samples,
    has_majority_tie,
    is_statistic_extreme,
    needs_influence_matrix,
    needs_whitening_correction,
    select_studentized_count,
)
from .studentized import compute_studentized_pvalues
from .values import PValues

_SATTERTHWAITE_METHOD = "F approximation with each group's own scatter"
_TAIL_METHOD = "tail approximation beyond the studentized permutations"
_LOCATION_CHECK_METHOD = "Welch's test of the winsorized rows, as a lower bound"
# Heuristics. The median deviation of a few rows is erratic, so they are clipped less.
_WINSORIZING_RATIO = 3
_SMALL_GROUP_ALLOWANCE = 60
_MAX_UNRELAXED_PVALUE = 0.01
_MAX_INFLUENCE_ELEMENTS = 2**22
# With more loadings than this, the groups are taken as uncorrelated. The relative error
# in the variance is then of order 1 / k.
_MAX_CORRELATED_GROUPS = 12


def _estimate_loadings(
    scored: ScoredSample, hypothesis: Hypothesis, solver_options: SolverOptions
) -> Floats:
    """Return the loadings for the F approximation: (stack, N, q), or (stack, N, 1)."""
    element_count = scored.row_count * hypothesis.df * scored.p
    has_many_groups = hypothesis.df >= _MAX_CORRELATED_GROUPS
    if needs_influence_matrix(hypothesis, scored):
        influence = compute_influence_matrix(scored, hypothesis.blocks, solver_options)
        # The approximation centers the terms, and makes its own correction for that.
        loadings = influence @ hypothesis.tested * (1 - 1 / hypothesis.n) ** 0.5
    elif has_many_groups and element_count > _MAX_INFLUENCE_ELEMENTS:
        norms = compute_row_norms(whiten_rows(scored.values, scored.root))
        contrast_norms = compute_row_norms(hypothesis.contrasts)[hypothesis.groups]
        return np.asarray(norms * contrast_norms)[..., None]
    else:
        loadings = compute_loadings(scored, hypothesis, solver_options)
    if needs_whitening_correction(hypothesis, scored):
        loadings = allow_for_whitening_by_group(loadings, scored, hypothesis.groups)
    if scored.has_inner_shape:
        ratios = estimate_group_variance_ratios(scored, loadings, solver_options)
        loadings *= np.sqrt(ratios)[:, None, None]
    return np.asarray(loadings)


def _approximate_by_f(
    scored: ScoredSample,
    hypothesis: Hypothesis,
    solver_options: SolverOptions,
    *,
    limits_error_df: bool = False,
) -> Floats:
    """Return Satterthwaite's p-values, for a bounded chunk of the stack at a time."""
    stack_size, _, p = scored.values.shape
    elements_per_sample = scored.row_count * hypothesis.df * p
    if needs_influence_matrix(hypothesis, scored):
        elements_per_sample = scored.row_count * max(scored.row_count, p)
    pvalues = np.empty(stack_size)
    for chunk in iterate_chunks(
        stack_size, elements_per_sample, _MAX_INFLUENCE_ELEMENTS
    ):
        part = scored.take(chunk)
        trace = hypothesis.compute_statistic(part) / hypothesis.effective_n
        pvalues[chunk] = compute_satterthwaite_pvalues(
            trace,
            _estimate_loadings(part, hypothesis, solver_options),
            part,
            hypothesis,
            limits_error_df=limits_error_df,
        )
    return pvalues


def _approximate_pooled_tail(
    statistic: Floats,
    scored: ScoredSample,
    hypothesis: Hypothesis,
    options: PValueOptions,
) -> PValues:
    """Return the pooled p-value that confirms an F approximation.

    The pooled test is conservative if small groups have short scores, so the statistic
    is first scaled by the ratio of ``sum |T_i|^2 |s_i|^2`` to its permutation mean.
    Unlike a variance within groups, that is small by chance only with many ties.
    """
    leverages = (compute_row_norms(hypothesis.contrasts) ** 2)[hypothesis.groups]
    squared_norms = compute_row_norms(whiten_rows(scored.values, scored.root)) ** 2
    ratios = squared_norms @ leverages / (squared_norms.sum(axis=1) * leverages.mean())
    is_scaled = (ratios > 0) & (ratios < 1) & ~has_majority_tie(scored)
    statistic = statistic / np.where(is_scaled, ratios, 1)
    null = build_permutation_null(scored, hypothesis)
    return approximate_null_tail(null, statistic, options)


def _compute_checked_f_pvalues(
    statistic: Floats,
    scored: ScoredSample,
    hypothesis: Hypothesis,
    options: PValueOptions,
    solver_options: SolverOptions,
) -> PValues:
    """Return the F approximation, raised to the pooled p-value where unreliable."""
    values = _approximate_by_f(scored, hypothesis, solver_options)
    pvalues = PValues.from_values(values, _SATTERTHWAITE_METHOD)
    if scored.is_classical:
        return pvalues
    indices = find_unconfirmed_samples(hypothesis, scored, values)
    if len(indices):
        pooled = _approximate_pooled_tail(
            statistic[indices], scored.take(indices), hypothesis, options
        )
        pvalues = pvalues.replace_where(np.greater, pooled, indices)
    return pvalues


def _compute_permutation_pvalues(
    statistic: Floats,
    scored: ScoredSample,
    hypothesis: Hypothesis,
    options: PValueOptions,
    solver_options: SolverOptions,
) -> PValues:
    """Return studentized permutation p-values, approximated beyond their resolution.

    If hardly any random labeling reaches the data, the result is the larger of the F
    approximation and the pooled tail, but at most the Monte Carlo p-value.
    """
    count = select_studentized_count(hypothesis, options)
    is_decided = 2 / (count + 1) <= (options.decision_level or 0)
    is_sampled = compute_min_permutation_pvalue(hypothesis) * count < 1
    if options.method == "resample" or is_decided:
        return compute_studentized_pvalues(
            scored, hypothesis, count, options, solver_options
        )
    tails = np.full(len(statistic), np.inf)

    def approximate_tails(mask: Booleans) -> None:
        indices = np.flatnonzero(mask & np.isinf(tails))
        if len(indices):
            part = scored.take(indices)
            pooled = _approximate_pooled_tail(
                statistic[indices], part, hypothesis, options
            )
            unpooled = _approximate_by_f(part, hypothesis, solver_options)
            tails[indices] = np.maximum(pooled.values, unpooled)

    approximate_tails(is_sampled & is_statistic_extreme(statistic, hypothesis, scored))
    pvalues = PValues.from_values(tails.copy(), _TAIL_METHOD)
    indices = np.flatnonzero(~(tails <= MAX_UNSAMPLED_PVALUE))
    if not len(indices):
        return pvalues
    sampled = compute_studentized_pvalues(
        scored.take(indices), hypothesis, count, options, solver_options
    )
    pvalues = pvalues.replace_where(np.not_equal, sampled, indices)
    is_imprecise = (pvalues.values <= MAX_APPROXIMATED_PVALUE) & is_sampled
    is_imprecise |= pvalues.get_bound_mask()
    approximate_tails(is_imprecise)
    indices = np.flatnonzero(is_imprecise)
    return pvalues.replace_where(
        np.less, PValues.from_values(tails[indices], _TAIL_METHOD), indices
    )


def _project_on_largest_difference(
    scored: ScoredSample, hypothesis: Hypothesis
) -> Floats:
    """Return the units' coordinates, (stack, N, 1), along the first axis of T'S."""
    rows = scored.rows
    if rows.shape[-1] > 1:
        differences = hypothesis.project(scored.values)
        contrasts = np.linalg.eigh(differences @ differences.mT).eigenvectors[..., -1:]
        rows = whiten_rows(rows, scored.factor) @ (differences.mT @ contrasts)
    return average_by_code(rows, scored.row_units).copy()


def _check_locations(
    scored: ScoredSample, hypothesis: Hypothesis, solver_options: SolverOptions
) -> PValues:
    """Return a lower bound from Welch's test along the largest difference in scores.

    The projected rows are winsorized within groups. The bound keeps the far tail valid
    for one column, or for columns with one dominant direction, whatever the spreads.
    Above 1% it tends to half of Welch's p-value, so that it seldom costs power at 5%.
    """
    values = _project_on_largest_difference(scored, hypothesis)
    for group in range(len(hypothesis.sizes)):
        members = np.flatnonzero(hypothesis.groups == group)
        medians = compute_medians(values[:, members].mT)[..., None]
        deviations = values[:, members] - medians
        ratio = _WINSORIZING_RATIO * (1 + _SMALL_GROUP_ALLOWANCE / len(members) ** 2)
        values[:, members] = medians + winsorize_deviations(deviations, ratio)
    values -= values.mean(axis=1, keepdims=True)
    root = compute_row_norms(values.mT)[..., None] + UNDERFLOW_GUARD
    winsorized = ScoredSample("identity", values, root, whitened=True)
    pvalues = _approximate_by_f(
        winsorized, hypothesis, solver_options, limits_error_df=True
    )
    bounds = np.minimum(pvalues, (pvalues + _MAX_UNRELAXED_PVALUE) / 2)
    return PValues.from_values(bounds, _LOCATION_CHECK_METHOD)


def build_influence_flip_null(
    scored: ScoredSample, hypothesis: Hypothesis, solver_options: SolverOptions
) -> NullDistribution:
    """Build the distribution over sign flips of each cluster's estimated term."""
    loadings = compute_loadings(scored, hypothesis, solver_options)
    directions = normalize_rows(scored.compute_unit_scores())
    terms = sum_by_code(
        compute_row_kronecker(loadings, directions), hypothesis.clusters
    )
    return SignFlipNull(terms * hypothesis.effective_n**0.5)


def compute_unpooled_pvalues(
    statistic: Floats,
    hypothesis: Hypothesis,
    scored: ScoredSample,
    plan: InferencePlan,
    options: PValueOptions,
    solver_options: SolverOptions,
) -> PValues:
    """Return the p-values of the (stack,) `statistic`, as `plan` prescribes."""
    if plan.reference is ReferenceDistribution.INFLUENCE_FLIPS:
        null = build_influence_flip_null(scored, hypothesis, solver_options)
        return compute_null_pvalues(
            null, statistic, None, options, solver_options.workers
        )
    if np.count_nonzero(hypothesis.sizes > 1) < 2:
        method = "no test: the scatter of a single unit cannot be estimated"
        return PValues.from_values(np.ones(len(statistic)), method).bound_below(1.0)
    arguments = (statistic, scored, hypothesis, options, solver_options)
    if plan.reference is ReferenceDistribution.STUDENTIZED_PERMUTATION:
        pvalues = _compute_permutation_pvalues(*arguments)
    else:
        pvalues = _compute_checked_f_pvalues(*arguments)
    indices = find_samples_for_location_check(hypothesis, scored, pvalues.values)
    if len(indices) and options.method != "resample":
        check = _check_locations(scored.take(indices), hypothesis, solver_options)
        pvalues = pvalues.replace_where(np.greater, check, indices)
    if scored.is_classical and plan.reference is ReferenceDistribution.SATTERTHWAITE:
        return pvalues
    return pvalues.bound_below(compute_min_permutation_pvalue(hypothesis))
