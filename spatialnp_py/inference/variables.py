"""Tests of each variable alone, on the rows in which it is observed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from .._errors import InsufficientDataError, RankDeficientError
from .._input.containers import Label
from .._input.decimals import subtract_decimals
from .._input.design import (
    Design,
    compare_within_clusters,
    select_design_rows,
    select_two_groups,
    stack_designs,
)
from .._input.options import SolverOptions, validate_choice
from .._input.sample import Sample
from .._numerics.parallel import ProgressBar
from .._types import Booleans, Floats, Integers
from ..linear.blocks import subtract_block_medians
from ..linear.hypothesis import (
    Hypothesis,
    build_location_hypothesis,
    compute_null_scores,
)
from ..linear.standardization import ScoredSample, Standardization
from .linear_hypothesis import LocationAnalysis, run_linear_test
from .maximum import adjust_by_maximum
from .multiple_comparisons import PVALUE_ADJUSTMENTS, adjust_pvalues
from .pvalues.options import PValueOptions
from .pvalues.selection import (
    InferencePlan,
    ReferenceDistribution,
    VarianceModel,
    can_permute_columns,
    select_inference_plan,
)
from .pvalues.values import PValues
from .regions import compute_shift_intervals
from .result import HypothesisOutcome

if TYPE_CHECKING:
    import pandas as pd

_SHIFT_CONFIDENCE_LEVEL = 0.95


class _ColumnStack(NamedTuple):
    """Columns whose observed rows have the same labels."""

    columns: Integers
    design: Design  # a stack with one (n, 1) sample for each column


class _ColumnTests(NamedTuple):
    """The tests of the varying columns of a `_ColumnStack`."""

    columns: Integers
    scored: ScoredSample
    hypothesis: Hypothesis
    plan: InferencePlan
    pvalues: PValues


class _VariableTable(NamedTuple):
    """Arrays of shape (p,). A column with too few observed rows has NaN."""

    statistics: Floats
    pvalues: Floats
    tests: list[_ColumnTests]


def _split_into_columns(design: Design, columns: Integers) -> Design:
    """Return some columns as a stack, with any null value subtracted."""
    sample = design.shift_to_null()
    values = sample.values
    if design.groups is None:
        values = subtract_decimals(values, design.null_value)
    stack = Sample(values.T[columns, :, None], sample.name)
    return design._replace(sample=stack, null_value=np.zeros(1))


def _stack_columns(design: Design) -> list[_ColumnStack]:
    """Collect the columns into stacks, without those that have too few rows."""
    all_columns = np.arange(design.sample.p)
    stack = _split_into_columns(design, all_columns)
    is_observed = ~np.isnan(stack.sample.values[..., 0])
    if is_observed.all():
        return [_ColumnStack(all_columns, stack)]
    order = np.arange(design.sample.n)
    if design.groups is not None and design.blocks is None:
        order = design.groups.codes.argsort(kind="stable")  # so that equal sizes stack
    # Equal codes mean equal labels only among columns that have the same groups.
    by_levels: dict[tuple[Label, ...], dict[int, Design]] = {}
    for column, values in enumerate(stack.sample.values):
        rows = order[is_observed[column, order]]
        if len(rows):
            with suppress(InsufficientDataError):
                single = stack._replace(sample=Sample(values, design.sample.name))
                single = select_design_rows(single, rows)
                levels = () if single.groups is None else tuple(single.groups.levels)
                by_levels.setdefault(levels, {})[column] = single
    return [
        _ColumnStack(np.take(list(designs), indices), stacked)
        for designs in by_levels.values()
        for indices, stacked in stack_designs(list(designs.values()))
    ]


def _find_varying_samples(design: Design) -> Booleans:
    """Return a mask of the one-column samples that have something to test."""
    values = design.sample.values
    if design.blocks is not None:
        values = subtract_block_medians(values, design.blocks.codes)
    elif design.groups is not None:
        values = values - values[:, :1]
    return np.asarray(values.any(axis=(1, 2)))


def _score_varying_samples(
    design: Design, score: str, solver_options: SolverOptions
) -> tuple[Booleans, ScoredSample | None]:
    """Return a mask of the one-column samples whose scores vary, and those scores."""

    def score_samples(mask: Booleans) -> ScoredSample | None:
        if not mask.any():
            return None
        sample = design.sample.replace_values(design.sample.values[mask])
        inner = Standardization("inner")
        with suppress(RankDeficientError):
            return compute_null_scores(
                design._replace(sample=sample), score, inner, solver_options
            )
        return None

    is_varying = _find_varying_samples(design)
    scored = score_samples(is_varying)
    if scored is None:  # rows can vary although their clusters' mean scores do not
        indices = np.arange(len(is_varying))
        for index in np.flatnonzero(is_varying):
            is_varying[index] = score_samples(indices == index) is not None
        scored = score_samples(is_varying)
    return is_varying, scored


def _select_column_options(
    design: Design, hypothesis: Hypothesis, plan: InferencePlan, options: PValueOptions
) -> PValueOptions:
    """Ask for the F approximation if too many columns would be permuted singly."""
    is_permuted = plan.reference is ReferenceDistribution.STUDENTIZED_PERMUTATION
    if not is_permuted or options.method != "auto":
        return options
    values = design.sample.values[..., 0]
    pattern_count = len(values)
    if design.blocks is None and design.clusters is None:  # untied ones share a pattern
        has_ties = ~np.diff(np.sort(values)).all(axis=1)
        pattern_count = int(np.count_nonzero(has_ties))
    if can_permute_columns(hypothesis, pattern_count):
        return options
    return options._replace(method="asymptotic")


def _iterate_column_tests(
    analysis: LocationAnalysis, stacks: list[_ColumnStack], options: PValueOptions
) -> Iterator[_ColumnTests]:
    _, score, _, equal_scatter, solver_options = analysis
    with ProgressBar("variables", len(stacks)) as progress:
        for columns, unblocked_design in progress.track(stacks):
            design = compare_within_clusters(unblocked_design)
            is_varying, scored = _score_varying_samples(design, score, solver_options)
            if scored is None:
                continue
            hypothesis = build_location_hypothesis(design)
            plan = select_inference_plan(hypothesis, scored, equal_scatter, options)
            outcome = run_linear_test(
                scored,
                hypothesis,
                plan.variance_model is VarianceModel.POOLED,
                _select_column_options(design, hypothesis, plan, options),
                solver_options,
            )
            yield _ColumnTests(
                columns[is_varying], scored, hypothesis, plan, outcome.pvalues
            )


def _test_variables(
    analysis: LocationAnalysis, stacks: list[_ColumnStack], options: PValueOptions
) -> _VariableTable:
    """Test every column. A constant one has the statistic 0 and the p-value 1."""
    sample = analysis.design.sample
    statistics = np.full(sample.p, np.nan)
    pvalues = np.full(sample.p, np.nan)
    for columns, _ in stacks:
        statistics[columns] = 0
        pvalues[columns] = 1
    tests = list(_iterate_column_tests(analysis, stacks, options))
    if not tests:
        raise RankDeficientError(f"{sample.name} is constant in every column.")
    for test in tests:
        statistics[test.columns] = test.hypothesis.compute_statistic(test.scored)
        pvalues[test.columns] = test.pvalues.values
    return _VariableTable(statistics, pvalues, tests)


def _adjust_variables(
    analysis: LocationAnalysis,
    table: _VariableTable,
    adjust: str,
    options: PValueOptions,
) -> tuple[Integers, Floats, PValues]:
    """Return the tested columns, their statistics and their adjusted p-values.

    Columns with different observed rows cannot be resampled together, so for them
    "max" becomes Holm's rule.
    """
    if adjust == "max" and not np.isnan(analysis.design.sample.values).any():
        ((columns, scored, hypothesis, plan, pvalues),) = table.tests
        workers = analysis.solver_options.workers
        statistics, adjusted = adjust_by_maximum(
            pvalues.values, scored, hypothesis, plan, options, workers
        )
        return columns, statistics, adjusted._replace(minima=pvalues.minima)
    columns = np.concatenate([test.columns for test in table.tests])
    values = adjust_pvalues(
        table.pvalues[columns], "holm" if adjust == "max" else adjust
    )
    method = "the columns' own p-values, adjusted by Holm's rule"
    return columns, table.statistics[columns], PValues.from_values(values, method)


def run_maximum_test(
    analysis: LocationAnalysis, options: PValueOptions
) -> HypothesisOutcome:
    """Test one sample by the smallest of its columns' adjusted p-values."""
    table = _test_variables(analysis, _stack_columns(analysis.design), options)
    _, statistics, adjusted = _adjust_variables(analysis, table, "max", options)
    best = [int(adjusted.values.argmin())]
    pvalues = PValues(
        adjusted.values[best],
        adjusted.methods[:1],
        adjusted.resamples[:1],
        adjusted.get_bound_mask()[best],
        float(np.min(adjusted.minima)),
    )
    maximum = statistics.max(keepdims=True)
    return HypothesisOutcome(maximum, None, pvalues, "max Q2", table.tests[0].plan)


def _iterate_shift_designs(
    design: Design, levels: Sequence[Label]
) -> Iterator[tuple[str, Design]]:
    """Yield the name and the design of each shift, for all groups' `levels`."""
    groups = design.groups
    if groups is None:
        yield "shift", design
        return
    pairs = {f"shift_{level}": (level, levels[0]) for level in levels[1:]}
    if len(levels) == 2:
        pairs = {"shift": (levels[0], levels[1])}
    codes = {level: code for code, level in enumerate(groups.levels)}
    for name, (first, second) in pairs.items():
        if first in codes and second in codes:
            with suppress(InsufficientDataError):
                pair = select_two_groups(design, groups, codes[first], codes[second])
                yield name, pair.to_paired_differences()


def _estimate_shifts(
    analysis: LocationAnalysis, stacks: list[_ColumnStack]
) -> dict[str, Floats]:
    """Estimate each column's shifts from the null hypothesis."""
    design, score, _, equal_scatter, solver_options = analysis
    levels = [] if design.groups is None else design.groups.levels
    shifts: dict[str, Floats] = {}
    for columns, stack in stacks:
        for name, pair in _iterate_shift_designs(stack, levels):
            estimates, _, _ = compute_shift_intervals(
                pair,
                score,
                "inner",
                solver_options,
                _SHIFT_CONFIDENCE_LEVEL,
                equal_scatter,
            )
            column = shifts.setdefault(name, np.full(design.sample.p, np.nan))
            column[columns] = estimates[:, 0]
    return shifts


def tabulate_variable_tests(
    analysis: LocationAnalysis, adjust: str, options: PValueOptions
) -> "pd.DataFrame":
    """Return the table of `LocationTestResult.variables`."""
    import pandas as pd

    validate_choice("adjust", adjust, ("max", *PVALUE_ADJUSTMENTS))
    sample = analysis.design.sample
    stacks = _stack_columns(analysis.design)
    table = _test_variables(analysis, stacks, options)
    columns, statistics, adjusted = _adjust_variables(analysis, table, adjust, options)
    table.statistics[columns] = statistics
    adjusted_pvalues = table.pvalues.copy()
    adjusted_pvalues[columns] = adjusted.values
    entries = {
        "statistic": table.statistics,
        "pvalue": table.pvalues,
        "pvalue_adjusted": adjusted_pvalues,
        "n": np.count_nonzero(~np.isnan(sample.values), axis=0),
        **_estimate_shifts(analysis, stacks),
    }
    return pd.DataFrame(entries, index=sample.columns)
