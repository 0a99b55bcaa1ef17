"""Pairwise comparisons of groups, adjusted for their number."""

from contextlib import suppress
from itertools import combinations
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._errors import NoSolutionError
from .._input.design import Design, get_group_code, read_design
from .._input.keywords import document_shared_keywords, warn_at_caller
from .._input.options import LagCount, validate_choice
from .._input.sample import Groups, Sample
from .._types import Floats, NanPolicy, Seed, Standardize, Workers
from ..linear.hypothesis import compute_null_scores
from .linear_hypothesis import (
    LocationAnalysis,
    build_location_analysis,
)
from .multiple_comparisons import (
    PVALUE_ADJUSTMENTS,
    adjust_by_normal_range,
    adjust_pvalues,
)
from .pairs import CodePair, Comparison, compare_pairs, estimate_pair_shifts
from .posthoc_maximum import adjust_by_permuted_maximum
from .pvalues.options import Method, PValueOptions, parse_pvalue_options
from .regions import validate_confidence_level

if TYPE_CHECKING:
    import pandas as pd


_MAX_GROUPS = 500
_DEFAULT_ALPHA = 0.05  # for can_reject, if confidence_level is None


def _should_permute_maximum(
    design: Design, comparisons: list[Comparison], options: PValueOptions
) -> bool:
    """Return whether ``adjust="max"`` by permutation is valid and fast enough."""
    # With replicates in blocks, refitting every permutation would take minutes.
    prefers_permutation = all(
        comparison.is_pooled and not comparison.has_replicates
        for comparison in comparisons
    )
    return design.clusters is None and (
        options.method == "resample" or prefers_permutation
    )


def _adjust_comparisons(
    analysis: LocationAnalysis,
    comparisons: list[Comparison],
    adjust: str,
    has_control: bool,
    options: PValueOptions,
) -> tuple[Floats, Floats]:
    """Return the adjusted p-values, and lower bounds on those of any data."""
    design = analysis.design
    assert design.groups is not None
    pvalues = np.array([comparison.pvalue for comparison in comparisons], float)
    minima = np.array([comparison.min_pvalue for comparison in comparisons], float)
    if adjust == "max" and _should_permute_maximum(design, comparisons, options):
        pairs = [comparison.codes for comparison in comparisons]
        return adjust_by_permuted_maximum(analysis, pairs, options), minima
    rule = "sidak" if adjust == "max" else adjust
    adjusted = np.array([adjust_pvalues(pvalues, rule), adjust_pvalues(minima, rule)])
    if adjust == "max" and not has_control:
        by_range = adjust_by_normal_range(
            np.array([pvalues, minima]),
            len(design.groups.levels),
            design.sample.p,
            options.seed,
        )
        adjusted = np.minimum(adjusted, by_range)
    return adjusted[0], adjusted[1]


def _list_pairs(design: Design, control: object) -> tuple[Groups, list[CodePair]]:
    """Return the groups, and all their pairs or those with the `control` group."""
    groups = design.groups
    if groups is None:
        raise ValueError("Post-hoc comparisons need groups; got groups=None.")
    if design.sample.values.ndim > 2:
        raise ValueError(
            "Post-hoc comparisons take one data set, not a stack: X must have 1 or 2 "
            f"dimensions; got shape {design.sample.values.shape}."
        )
    group_count = len(groups.levels)
    if group_count > _MAX_GROUPS:
        raise ValueError(
            f"groups has {group_count} labels, and more than {_MAX_GROUPS} make too "
            "many pairs. Is it a measurement or an identifier?"
        )
    if control is None:
        return groups, list(combinations(range(group_count), 2))
    control_code = get_group_code(groups, control, "control")
    other_codes = [code for code in range(group_count) if code != control_code]
    return groups, [(code, control_code) for code in other_codes]


def _tabulate_tests(comparisons: list[Comparison], groups: Groups) -> "pd.DataFrame":
    """Return a row for each comparison, with pvalue_adjusted still missing."""
    import pandas as pd

    return pd.DataFrame(
        [
            {
                "group1": groups.levels[comparison.codes[0]],
                "group2": groups.levels[comparison.codes[1]],
                "n1": comparison.sizes[0],
                "n2": comparison.sizes[1],
                "statistic": comparison.statistic,
                "pvalue": comparison.pvalue,
                "pvalue_adjusted": np.nan,
                "effect_size": comparison.effect_size,
                "standardize": comparison.standardize,
                "equal_scatter": comparison.is_pooled,
            }
            for comparison in comparisons
        ]
    )


def _join_shifts(
    table: "pd.DataFrame", shifts: Floats, sample: Sample, layout: str
) -> "pd.DataFrame":
    """Add the (pair_count, p, 3) shifts and their limits to the pairs' `table`."""
    import pandas as pd

    columns = ["shift", "lower", "upper"]
    names = list(range(sample.p)) if sample.columns is None else sample.columns.tolist()
    if layout == "long":
        table = table.loc[table.index.repeat(sample.p)].reset_index(drop=True)
        table["variable"] = names * len(shifts)
    elif sample.p > 1:
        columns = [f"{prefix}_{name}" for name in names for prefix in columns]
    shift_table = pd.DataFrame(shifts.reshape(len(table), -1), columns=columns)
    return pd.concat([table, shift_table], axis=1)


def compare_groups(
    analysis: LocationAnalysis,
    control: object,
    adjust: str,
    confidence_level: float | None,
    layout: str,
    options: PValueOptions,
) -> "pd.DataFrame":
    """Return the table of `posthoc_test`, for a validated design."""
    validate_choice("adjust", adjust, (*PVALUE_ADJUSTMENTS, "max"))
    if (
        validate_choice("layout", layout, ("wide", "long")) == "long"
        and confidence_level is None
    ):
        raise ValueError(
            'layout="long" lists the shifts, so confidence_level must be a number; '
            "got None."
        )
    design = analysis.design
    p = design.sample.p
    groups, pairs = _list_pairs(design, control)
    alpha = _DEFAULT_ALPHA
    interval_level = None
    if confidence_level is not None:
        alpha = 1 - validate_confidence_level(confidence_level)
        simultaneous_count = 1 if adjust == "none" else len(pairs) * p
        interval_level = 1 - alpha / simultaneous_count  # Bonferroni
    null_design = design._replace(sample=design.shift_to_null(), null_value=np.zeros(p))
    null_analysis = analysis._replace(design=null_design)
    comparisons = compare_pairs(null_analysis, groups, pairs, options)

    table = _tabulate_tests(comparisons, groups)
    adjusted, min_adjusted = _adjust_comparisons(
        null_analysis, comparisons, adjust, control is not None, options
    )
    table["pvalue_adjusted"] = np.maximum(adjusted, table.pvalue)
    can_reject = min_adjusted <= alpha
    table["can_reject"] = can_reject
    unrejectable_count = np.count_nonzero(~can_reject)
    if unrejectable_count:
        warn_at_caller(
            f"{unrejectable_count} of the {len(comparisons)} comparisons have too "
            f"few rows ever to reach an adjusted p-value of {alpha:.3g}, as "
            "can_reject shows."
        )
    if interval_level is None:
        return table
    shifts = estimate_pair_shifts(analysis, groups, comparisons, interval_level)
    return _join_shifts(table, shifts, design.sample, layout)


@document_shared_keywords
def posthoc_test(
    X: ArrayLike,
    *,
    groups: ArrayLike | str,
    blocks: ArrayLike | str | None = None,
    clusters: ArrayLike | str | None = None,
    control: object = None,
    score: Literal["sign", "rank", "identity"] = "sign",
    standardize: Standardize = "auto",
    equal_scatter: bool | None = None,
    adjust: str = "holm",
    confidence_level: float | None = 0.95,
    layout: Literal["wide", "long"] = "wide",
    method: Method = "auto",
    rng: Seed = None,
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> "pd.DataFrame":
    """Find which groups differ in location, by testing each pair.

    Each pair is scored separately, as `location_test` would score those two groups
    alone, so no comparison depends on where the other groups lie.

    Parameters
    ----------
    %(X)s
    %(design)s
    control : a group's label, optional
        Compare each other group with this one only.
    score : {"sign", "rank", "identity"}, default="sign"
        As in `location_test`.
    %(standardize)s
    %(equal_scatter)s
    adjust : str, default="holm"
        "holm", "bonferroni", "sidak", "holm-sidak", "simes-hochberg", "hommel",
        "fdr_bh" or "fdr_by", from statsmodels' `multipletests`; "max" for the
        distribution of the largest statistic; or "none".
    confidence_level : float or None, default=0.95
        The simultaneous level of all the shifts' intervals, or the level of each if
        ``adjust="none"``. None omits the shifts, which is faster.
    layout : {"wide", "long"}, default="wide"
        "long" has a row for each pair and variable, with the columns variable, shift,
        lower and upper. It suits many variables.
    %(method)s
    %(n_lags)s
    %(common)s

    Returns
    -------
    DataFrame
        A row for each pair: group1, group2, their sizes n1 and n2, statistic,
        pvalue, pvalue_adjusted and effect_size; the standardize and equal_scatter
        that were used; can_reject, which is False if the groups are too small ever
        to differ significantly; and for each variable the shift of group1 from
        group2, with its lower and upper limits.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_t(3, size=(90, 2))
    >>> X[60:] += 2
    >>> table = posthoc_test(X, groups=np.repeat(["a", "b", "c"], 30))
    >>> table.query("pvalue_adjusted < 0.05")[["group1", "group2"]]
      group1 group2
    1      a      c
    2      b      c
    """
    design = read_design(
        X, groups=groups, blocks=blocks, clusters=clusters, nan_policy=nan_policy
    )
    analysis = build_location_analysis(
        design, score, standardize, equal_scatter, n_lags, workers
    )
    options = parse_pvalue_options(method, rng)
    table = compare_groups(analysis, control, adjust, confidence_level, layout, options)
    analysis = analysis.compare_within_clusters()
    standardization = analysis.resolve_standardization(options)
    if (table.standardize != standardization.method).any():
        # Pairs fall back silently. Raise if a column is degenerate in all the groups.
        with suppress(NoSolutionError):
            compute_null_scores(
                analysis.design,
                analysis.score,
                standardization,
                analysis.solver_options,
            )
    return table
