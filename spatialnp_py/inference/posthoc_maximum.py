"""Post-hoc comparisons adjusted by the permutation distribution of the largest."""

from contextlib import suppress

import numpy as np

from .._input.sample import Sample
from .._types import Floats
from ..estimates.fallback import fit_with_fallback
from ..linear.hypothesis import build_location_hypothesis, compute_null_scores
from ..linear.standardization import ScoredSample, Standardization
from .linear_hypothesis import (
    LocationAnalysis,
    run_linear_test,
)
from .pairs import FIT_ERRORS, CodePair, is_constant, select_pair
from .pvalues.distributions import build_row_permutation_layout
from .pvalues.options import PValueOptions
from .pvalues.resampling import Permutations, Resampler, resample_statistic

_DEFAULT_REFIT_COUNT = 1999  # each permutation refits every pair


def _refit_pair(
    pair: LocationAnalysis, stack: Floats, standardization: Standardization
) -> Floats:
    """Return the pair's statistic for each (n, p) sample of `stack`.

    A sample that has no statistic gets infinity, which keeps the permutation test
    conservative, or 0 if it is constant. Such samples are isolated by bisection.
    """
    design = pair.design._replace(sample=pair.design.sample.replace_values(stack))
    serial_options = pair.solver_options._replace(workers=1)

    def compute_statistics(method: str) -> Floats:
        attempted = standardization._replace(method=method)
        scored = compute_null_scores(design, pair.score, attempted, serial_options)
        hypothesis = build_location_hypothesis(design)
        if pair.score != "identity":
            return hypothesis.compute_statistic(scored)
        outcome = run_linear_test(
            scored, hypothesis, True, PValueOptions("auto"), serial_options
        )
        return outcome.statistic

    with suppress(*FIT_ERRORS):
        if len(stack) > 1 or pair.score == "identity":
            return compute_statistics(standardization.method)
        statistics, _ = fit_with_fallback(
            compute_statistics,
            standardization.method,
            design.sample.name,
            errors=FIT_ERRORS,
            warn=False,
        )
        return statistics
    if len(stack) > 1:
        halves = np.array_split(stack, 2)
        return np.concatenate(
            [_refit_pair(pair, half, standardization) for half in halves]
        )
    if is_constant(design._replace(sample=Sample(stack[0]))):
        return np.zeros(1)
    return np.full(1, np.inf)


def _compute_pair_statistics(
    orders: Permutations,
    rows: Floats,
    analysis: LocationAnalysis,
    pairs: list[CodePair],
    options: PValueOptions,
) -> Floats:
    """Return the (len(pairs), len(orders)) statistics of the data ``rows[order]``."""
    design = analysis.design
    assert design.groups is not None
    permuted_design = design._replace(sample=design.sample.replace_values(rows[orders]))
    permuted = analysis._replace(design=permuted_design)
    statistics = []
    for codes in pairs:
        pair = select_pair(permuted, design.groups, codes)
        standardization = pair.resolve_standardization(options)
        statistics.append(_refit_pair(pair, pair.design.sample.values, standardization))
    return np.array(statistics)


def _compute_max_pair_statistics(
    orders: Permutations,
    rows: Floats,
    analysis: LocationAnalysis,
    pairs: list[CodePair],
    options: PValueOptions,
) -> Floats:
    """Return the largest of the pairs' statistics, for each order."""
    statistics = _compute_pair_statistics(orders, rows, analysis, pairs, options)
    return np.asarray(statistics.max(axis=0))


def adjust_by_permuted_maximum(
    analysis: LocationAnalysis, pairs: list[CodePair], options: PValueOptions
) -> Floats:
    """Refer each pair's statistic to the permutation distribution of the largest."""
    design, score, _, _, solver_options = analysis
    standardization = analysis.resolve_standardization(options)

    def score_all_groups(method: str) -> ScoredSample:
        attempted = standardization._replace(method=method)
        return compute_null_scores(design, score, attempted, solver_options)

    # These scores only put the rows in canonical order, so a fallback needs no warning.
    scored, _ = fit_with_fallback(
        score_all_groups, standardization.method, design.sample.name, warn=False
    )
    hypothesis = build_location_hypothesis(design)
    layout = build_row_permutation_layout(scored.compute_unit_scores(), hypothesis)
    rows = design.sample.values
    ordered = analysis._replace(design=design.take_rows(layout.design_order))
    observed = _compute_pair_statistics(
        layout.design_order[None], rows, ordered, pairs, options
    )
    operands = (rows[layout.row_order], ordered, pairs, options)
    resampler = Resampler(
        layout.scheme, _compute_max_pair_statistics, operands, 4 * rows.size
    )
    count = (
        options.n_resamples if options.method == "resample" else _DEFAULT_REFIT_COUNT
    )
    draws = resample_statistic(resampler, count, options.seed, solver_options.workers)
    return draws.compute_pvalue(observed.ravel())
