"""The test of a linear hypothesis, which groups, blocks, pairs and regression share."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from .._errors import DataError
from .._input.design import Design, compare_within_clusters
from .._input.options import (
    LagCount,
    SolverOptions,
    validate_bool,
    validate_location_score,
    validate_solver_options,
    validate_standardize,
)
from .._types import Workers
from ..estimates.fallback import StackIndex, fit_stack_with_fallback, fit_with_fallback
from ..linear.column_scaling import has_dominant_directions
from ..linear.hypothesis import (
    Hypothesis,
    build_location_hypothesis,
    compute_null_scores,
)
from ..linear.standardization import (
    ScoredSample,
    Standardization,
    select_from_stack,
    select_second_standardization,
    select_standardization,
)
from .pvalues.classical import check_residual_df, convert_pillai_to_hotelling
from .pvalues.execution import compute_pvalues
from .pvalues.options import PValueOptions
from .pvalues.selection import select_inference_plan
from .pvalues.values import PValues
from .result import HypothesisOutcome


def run_linear_test(
    scored: ScoredSample,
    hypothesis: Hypothesis,
    equal_scatter: bool | None,
    pvalue_options: PValueOptions,
    solver_options: SolverOptions,
) -> HypothesisOutcome:
    """Compute the statistic n |T'S|^2 of each sample, and its p-value.

    For identity scores the statistic over n is Pillai's trace. That is reported
    instead, or Hotelling's T^2 for one or two samples.
    """
    p = scored.p
    if scored.is_classical:
        check_residual_df(hypothesis.residual_df, p)
    plan = select_inference_plan(hypothesis, scored, equal_scatter, pvalue_options)
    statistic = hypothesis.compute_statistic(scored)
    pvalues = compute_pvalues(
        statistic, hypothesis, scored, plan, pvalue_options, solver_options
    )
    statistic_name = "Q2"
    if scored.is_classical:
        statistic = statistic / hypothesis.effective_n
        statistic_name = "Pillai's trace"
        if hypothesis.is_one_or_two_sample:
            statistic = convert_pillai_to_hotelling(statistic, hypothesis.residual_df)
            statistic_name = "T2"
    return HypothesisOutcome(statistic, plan.df, pvalues, statistic_name, plan)


def _count_units(design: Design) -> tuple[int, int]:
    """Return the number of independent units, and the residual df of the scores."""
    if design.clusters is None:
        return design.sample.n, design.residual_df
    cluster_count = len(design.clusters.levels)
    if design.blocks is not None:
        return cluster_count, design.residual_df
    return cluster_count, max(design.residual_df - design.sample.n + cluster_count, 0)


class LocationAnalysis(NamedTuple):
    """The data and options that a location test shares with its follow-up methods."""

    design: Design
    score: str
    standardize: str  # as requested, so possibly "auto"
    equal_scatter: bool | None
    solver_options: SolverOptions

    def compare_within_clusters(self) -> "LocationAnalysis":
        """Return the analysis with clusters that span the groups as its blocks."""
        return self._replace(design=compare_within_clusters(self.design))

    def resolve_standardization(self, pvalue_options: PValueOptions) -> Standardization:
        """Return the standardization that `standardize` selects for this design."""
        design = self.design
        unit_count, residual_df = _count_units(design)
        if self.score == "identity":
            check_residual_df(residual_df, design.sample.p)
            return Standardization("inner")
        return select_standardization(
            self.standardize,
            design.sample.p,
            unit_count,
            residual_df,
            chi_squared=pvalue_options.method == "asymptotic",
        )


def build_location_analysis(
    design: Design,
    score: str,
    standardize: str,
    equal_scatter: bool | None,
    n_lags: LagCount,
    workers: Workers,
) -> LocationAnalysis:
    """Validate the options of a location test of `design`."""
    score = validate_location_score(score)
    standardize = validate_standardize(standardize)
    if equal_scatter is not None:
        equal_scatter = validate_bool("equal_scatter", equal_scatter)
    solver_options = validate_solver_options(
        workers=workers, require_convergence=True, n_lags=n_lags
    )
    return LocationAnalysis(design, score, standardize, equal_scatter, solver_options)


def _run_with_standardization(
    analysis: LocationAnalysis,
    hypothesis: Hypothesis,
    standardization: Standardization,
    options: PValueOptions,
) -> tuple[HypothesisOutcome, ScoredSample]:
    design, score, _, equal_scatter, solver_options = analysis
    scored = compute_null_scores(design, score, standardization, solver_options)
    outcome = run_linear_test(
        scored, hypothesis, equal_scatter, options, solver_options
    )
    return outcome, scored


def _select_samples(analysis: LocationAnalysis, index: StackIndex) -> LocationAnalysis:
    sample = select_from_stack(analysis.design.sample, index)
    return analysis._replace(design=analysis.design._replace(sample=sample))


def _compute_second_pvalues(
    analysis: LocationAnalysis,
    hypothesis: Hypothesis,
    second: Standardization,
    options: PValueOptions,
) -> PValues:
    """Return the p-values of `second`, or of partial whitening where it has no fit."""

    def run_test(part: LocationAnalysis, method: str) -> PValues:
        attempted = second._replace(method="inner" if method == "inner" else "partial")
        return _run_with_standardization(part, hypothesis, attempted, options)[
            0
        ].pvalues

    with suppress(DataError):
        return run_test(analysis, second.method)
    sample = analysis.design.sample
    parts = [
        fit_with_fallback(
            partial(run_test, _select_samples(analysis, index)),
            second.method,
            sample.name,
            errors=(DataError,),
            warn=False,
        )[0]
        for index in np.ndindex(sample.values.shape[:-2])
    ]
    return PValues.concatenate(parts)


def _combine_with_whitened_test(
    analysis: LocationAnalysis,
    hypothesis: Hypothesis,
    outcome: HypothesisOutcome,
    scored: ScoredSample,
    options: PValueOptions,
) -> HypothesisOutcome:
    """Combine a diagonal test with one that allows for correlated columns.

    Either can have far more power than the other. Simes's (1986) rule for two
    p-values, ``min(2 min, max)``, is valid because they are positively dependent.
    """
    sample = analysis.design.sample
    second = select_second_standardization(sample.p, *_count_units(analysis.design))
    indices = np.arange(len(scored.values))
    if second.method == "partial":  # it changes nothing without dominant directions
        indices = np.flatnonzero(has_dominant_directions(scored.values))
        if not len(indices):
            return outcome
        if sample.values.ndim > 2:
            subset = sample.replace_values(sample.values[indices])
            analysis = analysis._replace(design=analysis.design._replace(sample=subset))
    first = outcome.pvalues
    other = _compute_second_pvalues(analysis, hypothesis, second, options)
    pairs = np.array([first.values[indices], other.values])
    bounds = np.array([first.get_bound_mask()[indices], other.get_bound_mask()])
    values = first.values.copy()
    values[indices] = np.minimum(2 * pairs.min(axis=0), pairs.max(axis=0))
    is_bound = first.get_bound_mask()
    is_bound[indices] = bounds.any(axis=0)
    methods = list(first.methods)
    for index in indices:
        methods[index] += ", combined with a test of whitened columns"
    return outcome._replace(
        pvalues=PValues(values, methods, (), is_bound, first.minima)
    )


def run_location_test(
    analysis: LocationAnalysis,
    pvalue_options: PValueOptions,
    *,
    falls_back: bool = True,
) -> tuple[list[HypothesisOutcome], Standardization]:
    """Return the outcomes of consecutive parts of the stack, and their standardization.

    There is one part, unless some samples fall back to diagonal standardization.
    Unless `falls_back`, they raise `NoSolutionError` instead.
    """
    sample = analysis.design.sample
    hypothesis = build_location_hypothesis(analysis.design)
    standardization = analysis.resolve_standardization(pvalue_options)
    is_automatic = analysis.standardize == "auto" and pvalue_options.method == "auto"
    needs_second_test = is_automatic and standardization.method == "diagonal"

    def run_part(index: StackIndex, method: str) -> HypothesisOutcome:
        part = _select_samples(analysis, index)
        attempted = standardization._replace(method=method)
        outcome, scored = _run_with_standardization(
            part, hypothesis, attempted, pvalue_options
        )
        if needs_second_test:
            return _combine_with_whitened_test(
                part, hypothesis, outcome, scored, pvalue_options
            )
        return outcome

    if not falls_back:
        return [run_part((), standardization.method)], standardization
    outcomes, used_method = fit_stack_with_fallback(
        run_part, sample.values.shape[:-2], standardization.method, sample.name
    )
    return outcomes, standardization._replace(method=used_method)
