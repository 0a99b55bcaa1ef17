"""The tests, effect sizes and shifts of pairs of groups, computed in stacks."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple, TypeAlias

import numpy as np

from .._errors import DataError
from .._input.design import (
    Design,
    select_two_groups,
    stack_designs,
)
from .._input.keywords import warn_at_caller
from .._input.sample import Groups
from .._numerics.linalg import sum_squares
from .._numerics.medians import compute_medians
from .._numerics.parallel import ProgressBar
from .._numerics.rows import iterate_chunks
from .._tolerances import CONSTANT_SCALE_RTOL, UNDERFLOW_GUARD
from .._types import Floats
from ..estimates.fallback import fit_with_fallback
from ..linear.blocks import subtract_block_medians
from ..linear.column_scaling import winsorize_deviations
from ..linear.hypothesis import build_location_hypothesis, compute_null_scores
from ..linear.standardization import Standardization
from .linear_hypothesis import (
    LocationAnalysis,
    run_location_test,
)
from .pvalues.options import PValueOptions
from .regions import compute_shift_intervals
from .result import HypothesisOutcome

CodePair: TypeAlias = tuple[int, int]

FIT_ERRORS = (DataError, np.linalg.LinAlgError)
_MAX_STACK_ELEMENTS = 2**20
_WINSORIZING_RATIO = 3
# With more rows, an effect size uses lagged pairs, in linear time.
_MAX_ROWS_FOR_ALL_PAIRS = 2000
_EFFECT_SIZE_LAG_COUNT = 20


class Comparison(NamedTuple):
    """The test of one pair of groups."""

    codes: CodePair
    sizes: tuple[int, int]
    statistic: float
    pvalue: float
    min_pvalue: float
    effect_size: float
    standardize: str
    is_pooled: bool
    has_replicates: bool  # in blocks, so that the pair is not a paired design


def select_pair(
    analysis: LocationAnalysis, groups: Groups, codes: CodePair
) -> LocationAnalysis:
    """Restrict `analysis` to two groups. Blocks of two rows become differences."""
    design = select_two_groups(analysis.design, groups, *codes)
    if design.blocks is not None and design.sample.n == 2 * len(design.blocks.levels):
        design = design.to_paired_differences()
    return analysis._replace(design=design)


def is_constant(design: Design) -> bool:
    """Return whether a pair's rows are all equal, within any blocks."""
    values = design.sample.values
    if design.blocks is not None:
        return not subtract_block_medians(values, design.blocks.codes).any()
    if design.groups is None:  # paired differences
        return not values.any()
    return not (values - values[0]).any()


def _count_pair_rows(design: Design) -> tuple[int, int]:
    """Return the two groups' row counts; for paired data, the pair count twice."""
    if design.groups is None:  # paired differences
        return design.sample.n, design.sample.n
    first_size, second_size = np.bincount(design.groups.codes).tolist()
    return first_size, second_size


def _scale_within_groups(design: Design) -> Design:
    """Divide each column by its winsorized mean deviation within the groups."""
    values = design.sample.values
    if design.blocks is not None:
        values = subtract_block_medians(values, design.blocks.codes)
    deviations = values.copy()
    codes = np.zeros(design.sample.n) if design.groups is None else design.groups.codes
    for code in np.unique(codes):
        rows = values[..., codes == code, :]
        deviations[..., codes == code, :] = (
            rows - compute_medians(rows.mT)[..., None, :]
        )
    magnitudes = np.abs(winsorize_deviations(deviations, _WINSORIZING_RATIO))
    scales = magnitudes.mean(axis=-2, keepdims=True)
    # A column that varies only between the groups separates them completely.
    smallest = CONSTANT_SCALE_RTOL * np.abs(values).max(axis=-2, keepdims=True)
    scales = np.where(scales > 0, scales, smallest + UNDERFLOW_GUARD)
    return design._replace(sample=design.sample.replace_values(values / scales))


def _compute_effect_sizes(pair: LocationAnalysis, statistics: Floats) -> Floats:
    """Return the length of the mean sign of the differences between the two groups.

    It is 0 for equal groups and 1 for groups far apart, with any number of columns,
    because they are scaled within the groups. For one column it is Cliff's delta. For
    identity scores, return the Mahalanobis distance between the means instead.
    """
    hypothesis = build_location_hypothesis(pair.design)
    n = hypothesis.n
    # |T'S| / sqrt(n) is the distance between the means times sqrt(n1 n2) / n.
    balance = 1.0
    if pair.design.groups is not None:
        balance = np.prod(hypothesis.sizes / n) ** 0.5
    if pair.score == "identity":
        t_squared = statistics
        if pair.design.blocks is not None:  # the statistic is Pillai's trace
            unexplained = np.maximum(1 - statistics, UNDERFLOW_GUARD)
            t_squared = pair.design.residual_df * statistics / unexplained
        return np.asarray(np.sqrt(t_squared / n) / balance)
    options = pair.solver_options
    if pair.design.sample.n > _MAX_ROWS_FOR_ALL_PAIRS and pair.design.blocks is None:
        options = options._replace(n_lags=_EFFECT_SIZE_LAG_COUNT)
    unwhitened = Standardization("outer", is_wide=True)
    ranks = compute_null_scores(
        _scale_within_groups(pair.design), "rank", unwhitened, options
    )
    distances = np.sqrt(sum_squares(hypothesis.project(ranks.values)) / n) / balance
    if pair.design.groups is None:  # a mean signed rank is at most 1/2
        distances *= 2
    return np.asarray(np.minimum(distances, 1))


def _list_comparisons(
    pairs: list[CodePair],
    stack: LocationAnalysis,
    outcome: HypothesisOutcome,
    standardize: str,
) -> list[Comparison]:
    sizes = _count_pair_rows(stack.design)
    results = zip(
        outcome.statistic,
        outcome.pvalues.values,
        outcome.pvalues.get_minima(),
        _compute_effect_sizes(stack, outcome.statistic),
        strict=True,
    )
    has_replicates = stack.design.blocks is not None
    return [
        Comparison(
            codes, sizes, *result, standardize, outcome.is_pooled, has_replicates
        )
        for codes, result in zip(pairs, results, strict=True)
    ]


def _compare_one_pair(
    codes: CodePair, pair: LocationAnalysis, options: PValueOptions
) -> Comparison:
    """Test a pair that may be constant, or that may need diagonal standardization."""
    if is_constant(pair.design):
        sizes = _count_pair_rows(pair.design)
        has_replicates = pair.design.blocks is not None
        return Comparison(codes, sizes, 0, 1, 0, 0, "diagonal", False, has_replicates)

    def run_test(method: str) -> Comparison:
        requested = "diagonal" if method != selected_method else pair.standardize
        (outcome,), used = run_location_test(
            pair._replace(standardize=requested), options
        )
        return _list_comparisons([codes], pair, outcome, used.method)[0]

    selected_method = pair.resolve_standardization(options).method
    if pair.standardize != "auto" or pair.score == "identity":
        return run_test(selected_method)
    # A column may be constant, or collinear, in these two groups alone.
    comparison, _ = fit_with_fallback(
        run_test,
        selected_method,
        pair.design.sample.name,
        errors=FIT_ERRORS,
        warn=False,
    )
    return comparison


def _iterate_stacks(
    analysis: LocationAnalysis, designs: list[Design]
) -> Iterator[tuple[list[int], LocationAnalysis]]:
    """Yield the indices of designs with the same labels, and their stacked analysis."""
    elements_per_design = max(design.sample.values.size for design in designs)
    for chunk in iterate_chunks(len(designs), elements_per_design, _MAX_STACK_ELEMENTS):
        for indices, design in stack_designs(designs[chunk]):
            yield (
                [chunk.start + index for index in indices],
                analysis._replace(design=design),
            )


def compare_pairs(
    analysis: LocationAnalysis,
    groups: Groups,
    pairs: list[CodePair],
    options: PValueOptions,
) -> list[Comparison]:
    """Test each pair, and omit with a warning those that the data cannot compare.

    If no pair can be compared, raise the first error.
    """
    errors: dict[CodePair, Exception] = {}
    designs: dict[CodePair, Design] = {}
    for codes in pairs:
        try:
            designs[codes] = select_pair(analysis, groups, codes).design
        except DataError as error:
            errors[codes] = error
    if not designs:
        raise errors[pairs[0]]

    comparisons = []
    selected_pairs = list(designs)
    with ProgressBar("pairs", len(designs)) as progress:
        for indices, stack in _iterate_stacks(analysis, list(designs.values())):
            stacked_pairs = [selected_pairs[index] for index in indices]
            with suppress(*FIT_ERRORS):
                (outcome,), used = run_location_test(stack, options, falls_back=False)
                comparisons += _list_comparisons(
                    stacked_pairs, stack, outcome, used.method
                )
                progress.advance(len(indices))
                continue
            for codes in progress.track(stacked_pairs):
                try:
                    pair = analysis._replace(design=designs[codes])
                    comparisons.append(_compare_one_pair(codes, pair, options))
                except FIT_ERRORS as error:
                    if analysis.score != "identity":
                        raise  # the user can select another standardization
                    errors[codes] = error
    if not comparisons:
        raise errors[min(errors)]
    for (first, second), reason in sorted(errors.items()):
        warn_at_caller(
            f"The comparison of {groups.levels[first]!r} and {groups.levels[second]!r} "
            f"is left out. {reason}"
        )
    return sorted(comparisons)


def estimate_pair_shifts(
    analysis: LocationAnalysis,
    groups: Groups,
    comparisons: list[Comparison],
    confidence_level: float,
) -> Floats:
    """Return each column's shift, lower and upper limit: (len(comparisons), p, 3)."""
    shifts = np.empty((len(comparisons), analysis.design.sample.p, 3))
    methods = np.array([comparison.standardize for comparison in comparisons])
    with ProgressBar("shifts", len(comparisons)) as progress:
        for method in set(methods.tolist()):
            positions = np.flatnonzero(methods == method)
            designs = [
                select_two_groups(
                    analysis.design, groups, *comparisons[position].codes
                ).to_paired_differences()
                for position in positions
            ]
            for indices, stack in _iterate_stacks(analysis, designs):
                intervals = compute_shift_intervals(
                    stack.design,
                    stack.score,
                    method,
                    stack.solver_options,
                    confidence_level,
                    stack.equal_scatter,
                )
                shifts[positions[indices]] = np.stack(intervals, axis=-1)
                progress.advance(len(indices))
    return shifts
