"""Tests of location: one sample, paired, several samples, and blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike

from .._input.design import Design, drop_incomplete_rows, read_design
from .._input.keywords import document_shared_keywords, suggest_keywords
from .._input.options import LagCount, validate_choice, validate_solver_options
from .._input.tables import validate_nan_policy
from .._numerics.pairing import resolve_score_lag_count
from .._report import format_vector
from .._types import NanPolicy, Seed, Standardize, Workers
from ..linear.standardization import SCORE_NAMES, Standardization, select_from_stack
from .linear_hypothesis import (
    LocationAnalysis,
    build_location_analysis,
    run_location_test,
)
from .pvalues.options import Method, PValueOptions, parse_pvalue_options
from .result import HypothesisOutcome, HypothesisResult

if TYPE_CHECKING:
    import pandas as pd

    from .regions import LocationEstimate

_CENTER_NAMES = {
    "sign": "spatial median",
    "rank": "Hodges-Lehmann center",
    "identity": "mean",
}
_EQUAL_QUANTITIES = {
    "sign": "spatial median",
    "rank": "mean spatial rank",
    "identity": "mean",
}
_MANOVA_TITLES = {"Several-sample": "One-way MANOVA", "Blocked": "Two-way MANOVA"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LocationTestResult(HypothesisResult):
    """A `HypothesisResult` with methods for estimates and further comparisons.

    It keeps a copy of its data. Its methods use the test's options, except for
    `statistic`, `method` and `rng`.
    """

    # The methods import their modules, so that a first test does not wait for them.
    _analysis: LocationAnalysis | None  # None for a stack
    _is_max_type: bool = False

    def _restore_analysis(
        self, workers: Workers, *, keeps_incomplete_rows: bool = False
    ) -> LocationAnalysis:
        """Return the test's data and options, to be run on `workers`."""
        if self._analysis is None:
            raise ValueError(
                "This method follows a location_test of one data set; got the result "
                f"for a stack of {np.size(self.pvalue)}."
            )
        workers = validate_solver_options(workers=workers).workers
        solver_options = self._analysis.solver_options._replace(workers=workers)
        analysis = self._analysis._replace(solver_options=solver_options)
        if keeps_incomplete_rows:
            return analysis
        return _select_complete_rows(analysis)

    def _get_estimate_standardization(self) -> str:
        """Return the standardization of estimates that matches the test's."""
        if self.standardize is not None:
            return self.standardize
        return "diagonal" if self._is_max_type else "inner"

    @suggest_keywords
    def estimate(
        self,
        *,
        pair: Sequence[object] | None = None,
        confidence_level: float = 0.95,
        equal_scatter: bool | None = None,
        method: Literal["auto", "asymptotic"] = "auto",
        workers: Workers = None,
    ) -> "LocationEstimate":
        """The location or shift that was tested, as from `location_estimate`."""
        from .regions import estimate_location

        analysis = self._restore_analysis(workers)
        if equal_scatter is None:
            equal_scatter = analysis.equal_scatter
        return estimate_location(
            analysis.design,
            analysis.score,
            self._get_estimate_standardization(),
            analysis.solver_options,
            pair=pair,
            confidence_level=confidence_level,
            equal_scatter=equal_scatter,
            method=method,
        )

    @suggest_keywords
    def locations(
        self,
        *,
        confidence_level: float = 0.95,
        adjust: Literal["none", "bonferroni"] = "none",
        workers: Workers = None,
    ) -> "pd.DataFrame":
        """Each group's location with its intervals, as from `group_locations`."""
        from .regions import tabulate_group_locations

        analysis = self._restore_analysis(workers)
        return tabulate_group_locations(
            analysis.design,
            analysis.score,
            self._get_estimate_standardization(),
            analysis.solver_options,
            confidence_level=confidence_level,
            adjust=adjust,
        )

    @suggest_keywords
    def posthoc(
        self,
        *,
        control: object = None,
        adjust: str = "holm",
        confidence_level: float | None = 0.95,
        layout: Literal["wide", "long"] = "wide",
        method: Method = "auto",
        rng: Seed = None,
        workers: Workers = None,
    ) -> "pd.DataFrame":
        """Compare the groups in pairs, as `posthoc_test` does."""
        from .posthoc import compare_groups

        analysis = self._restore_analysis(workers)
        pvalue_options = parse_pvalue_options(method, rng)
        return compare_groups(
            analysis, control, adjust, confidence_level, layout, pvalue_options
        )

    @suggest_keywords
    def variables(
        self,
        *,
        adjust: str = "max",
        method: Method = "auto",
        rng: Seed = None,
        workers: Workers = None,
    ) -> "pd.DataFrame":
        """Find which variables differ, by testing each one on its observed rows.

        Parameters
        ----------
        adjust : str, default="max"
            "max" controls the familywise error and allows for the correlations between
            the variables. "fdr_bh" controls the false discovery rate. The other rules
            of `posthoc_test` are accepted too.

        Returns
        -------
        DataFrame
            A row for each variable: statistic, pvalue, pvalue_adjusted, the number n
            of observed rows, and its shift from the null hypothesis. For two groups
            that is the first minus the second. For more, shift_<label> is each group
            minus the first.
        """
        from .variables import tabulate_variable_tests

        analysis = self._restore_analysis(workers, keeps_incomplete_rows=True)
        options = parse_pvalue_options(method, rng)
        return tabulate_variable_tests(analysis, adjust, options)


def _select_complete_rows(analysis: LocationAnalysis) -> LocationAnalysis:
    if not np.isnan(analysis.design.sample.values).any():
        return analysis
    return analysis._replace(design=drop_incomplete_rows(analysis.design))


def _describe_group_claim(design: Design, score: str, is_pooled: bool) -> str:
    """Return what is equal under the null hypothesis of a test of groups."""
    assert design.groups is not None
    groups = f"the {len(design.groups.levels)} groups"
    if design.null_value.any():
        first, second = design.groups.levels
        groups = f"{first}, less {format_vector(design.null_value)}, and {second}"
    if is_pooled:
        return f"{groups} have the same distribution"
    if score == "sign" and design.blocks is not None:
        return f"{groups} have the same mean spatial sign"
    return f"{groups} have the same {_EQUAL_QUANTITIES[score]}"


def _describe_null_hypothesis(design: Design, score: str, is_pooled: bool) -> str:
    """Return the printed null hypothesis, including what pooling assumes."""
    if design.groups is None:
        null_value = format_vector(design.null_value)
        claim = f"the {_CENTER_NAMES[score]} of {design.sample.name} is {null_value}"
        if score == "rank":
            claim += ", about which it is symmetric"
    else:
        claim = _describe_group_claim(design, score, is_pooled)
    if design.blocks is not None:
        claim += " within blocks" if design.name == "Blocked" else " within clusters"
    if design.clusters is not None:
        claim += ", with each cluster weighted equally"
    if design.groups is not None and not is_pooled:
        claim += "; their spreads may differ"
    return claim


def _format_title(
    design: Design, score: str, standardization: Standardization | None
) -> str:
    """Return the test's title. The max-type test has no `standardization`."""
    if score == "rank" and design.groups is None:
        score = "signrank"
    score_name = SCORE_NAMES.get(score, "mean")
    if standardization is None:
        title = f"{design.name} max-type {score_name} test of location"
    elif score == "identity":
        title = _MANOVA_TITLES.get(design.name, f"{design.name} Hotelling test")
    else:
        title = f"{design.name} {score_name} test of location, {standardization}"
    if design.clusters is not None:
        title += f", {len(design.clusters.levels)} clusters"
    return title


def _run_maximum_tests(
    analysis: LocationAnalysis, options: PValueOptions
) -> list[HypothesisOutcome]:
    """Run the max-type test on each sample of the stack."""
    from .variables import run_maximum_test

    stack = analysis.design.sample
    outcomes = []
    for index in np.ndindex(stack.values.shape[:-2]):
        design = analysis.design._replace(sample=select_from_stack(stack, index))
        outcomes.append(run_maximum_test(analysis._replace(design=design), options))
    return outcomes


def _copy_for_result(analysis: LocationAnalysis) -> LocationAnalysis:
    """Copy the data, and drop `workers`, since an executor cannot be pickled."""
    return analysis._replace(
        design=analysis.design.copy_values(),
        solver_options=analysis.solver_options._replace(workers=None),
    )


@document_shared_keywords
def location_test(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    *,
    groups: ArrayLike | str | None = None,
    blocks: ArrayLike | str | None = None,
    clusters: ArrayLike | str | None = None,
    paired: bool = False,
    null_value: ArrayLike = 0,
    score: Literal["sign", "rank", "identity"] = "sign",
    standardize: Standardize = "auto",
    equal_scatter: bool | None = None,
    statistic: Literal["sum", "max"] = "sum",
    method: Method = "auto",
    rng: Seed = None,
    n_lags: LagCount = "auto",
    nan_policy: NanPolicy = "raise",
    workers: Workers = None,
) -> LocationTestResult:
    """Test the location of one sample, or compare those of several.

    Parameters
    ----------
    %(samples)s
    Y : array-like, optional
        A second sample of the same variables.
    %(design)s
    paired : bool, default=False
        Test the differences ``X - Y`` of matching rows.
    null_value : float or array-like of shape (n_features,), default=0
        The location under the null hypothesis. For two samples it is X's minus
        Y's, or the first group's minus the second's, in sorted order.
    score : {"sign", "rank", "identity"}, default="sign"
        Signs resist outliers best. Ranks (signed ranks for one sample) have more
        power for light tails. "identity" gives Hotelling's test or MANOVA.
    %(standardize)s
    %(equal_scatter)s
    statistic : {"sum", "max"}, default="sum"
        "max" tests the largest of the columns' own statistics. It has more power when
        few of many columns differ, and always ignores their units.
    %(method)s
    %(n_lags)s
    %(common)s

    Returns
    -------
    LocationTestResult

    Notes
    -----
    In R: ``sr.loc.test``, and MNM's ``mv.1sample.test``, ``mv.Csample.test`` and
    ``mv.2way.test``. The one-sample rank statistic is standardised at the null, so
    unlike R's it is affine invariant.

    Examples
    --------
    >>> X, Y = np.random.default_rng(0).standard_t(2, size=(2, 80, 3))
    >>> location_test(X, Y + 1).pvalue < 0.001
    True
    """
    pvalue_options = parse_pvalue_options(method, rng)
    is_max_type = validate_choice("statistic", statistic, ("sum", "max")) == "max"
    policy = validate_nan_policy(nan_policy)
    design = read_design(
        X,
        Y,
        groups=groups,
        blocks=blocks,
        clusters=clusters,
        paired=paired,
        null_value=null_value,
        # Incomplete rows are kept for the tests of single columns.
        nan_policy=policy._replace(marginalize=policy.omit),
    )
    analysis = build_location_analysis(
        design, score, standardize, equal_scatter, n_lags, workers
    )
    tested = analysis
    if policy.omit and not is_max_type:
        tested = _select_complete_rows(analysis)
    tested = tested.compare_within_clusters()
    standardization = None
    used_method = None
    lag_count = None
    if is_max_type:
        outcomes = _run_maximum_tests(analysis, pvalue_options)
    else:
        outcomes, standardization = run_location_test(tested, pvalue_options)
        if analysis.score != "identity":
            used_method = standardization.method
        if tested.design.blocks is None:
            lag_count = resolve_score_lag_count(
                tested.design.sample.values, analysis.solver_options, analysis.score
            )
    is_stack = design.sample.values.ndim > 2
    return LocationTestResult.from_outcomes(
        outcomes,
        is_stack,
        title=_format_title(tested.design, analysis.score, standardization),
        null_hypothesis=_describe_null_hypothesis(
            tested.design, analysis.score, outcomes[0].is_pooled
        ),
        n_samples=tested.design.sample.n,
        standardize=used_method,
        n_lags=lag_count,
        _analysis=None if is_stack else _copy_for_result(analysis),
        _is_max_type=is_max_type,
    )
