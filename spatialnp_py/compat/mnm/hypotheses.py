"""The tests of location, independence and sphericity."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..._input.design import Design
from ..._input.keywords import suggest_keywords
from ..._input.options import SolverOptions, validate_integer
from ..._input.sample import Sample
from ..._input.size_checks import check_more_rows_than_columns
from ..._input.tables import align_complete_rows, read_numeric_table
from ..._input.validation import IDENTITY_FACTOR
from ..._numerics.linalg import sum_squares, whiten_preserving_ties
from ..._tolerances import R_DEFAULT_BLOCK_EPS
from ..._types import Floats, Seed
from ...estimates.score_fit import fit_center_and_shape
from ...inference.independence import run_independence_test
from ...inference.pvalues.distributions import PairingNull, build_permutation_null
from ...inference.pvalues.options import PValueOptions
from ...inference.pvalues.permutation import compute_null_pvalues
from ...inference.result import HypothesisOutcome
from ...inference.sphericity_scores import (
    compute_sign_sphericity_statistic,
    compute_sphericity_df,
)
from ...linear.hypothesis import build_location_hypothesis, compute_null_scores
from ...linear.standardization import Standardization, compute_standardized_scores
from ..arguments import NaAction, match_arg, read_r_sample, validate_na_action
from ..hypotheses import sr_sphere_test
from ..printing import format_c
from ..results import HTest, HTestLabels, build_chi_squared_htest, convert_to_htest
from .common import (
    match_score_and_stand,
    parse_solver_keywords,
    read_block_design,
    read_grouped_design,
    read_one_sample_design,
)

_INNER = Standardization("inner")
_OUTER = Standardization("outer")
_GROUP_NULL_NAME = "location difference between some groups"
_INDEPENDENCE_TITLES = {
    "identity": "Test of independence using Pillai's trace",
    "sign": "Spatial sign test of independence using inner standardization",
    "symmsign": "Symmetrized spatial sign test of independence using inner "
    "standardization",
    "rank": "Spatial rank test of independence using inner standardization",
}


def _build_pvalue_options(
    method: str, resampling_method: str, n_simu: int, rng: Seed
) -> PValueOptions:
    if (
        match_arg(method, ("approximation", resampling_method), "method")
        == resampling_method
    ):
        return PValueOptions("resample", validate_integer("n_simu", n_simu, 1), rng)
    return PValueOptions("asymptotic")


def _run_location_test(
    design: Design,
    score: str,
    stand: str,
    pvalue_options: PValueOptions,
    solver_options: SolverOptions,
    labels: HTestLabels,
) -> HTest:
    """Run the pooled score test, which MNM also uses for identity scores."""
    scored = compute_null_scores(design, score, Standardization(stand), solver_options)
    hypothesis = build_location_hypothesis(design)
    statistic = hypothesis.compute_statistic(scored)
    df = hypothesis.df * design.sample.p
    null = build_permutation_null(scored, hypothesis)
    pvalues = compute_null_pvalues(null, statistic, df, pvalue_options, None)
    labels["null_value"] = format_c(design.null_value)
    return convert_to_htest(HypothesisOutcome(statistic, df, pvalues), labels)


@suggest_keywords
def mv_1sample_test(
    X: ArrayLike,
    mu: ArrayLike = 0,
    score: str = "identity",
    stand: str = "outer",
    method: str = "approximation",
    n_simu: int = 1000,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> HTest:
    """Test that the location is `mu`, by "identity", "sign" or "rank" scores.

    The inner signed-rank test fits its shape about `mu`. R fits it about the estimated
    centre, and then rejects too often.
    """
    score, stand = match_score_and_stand(score, stand)
    if score == "identity":
        title = "Hotelling's one sample T2-test"
    else:
        score_title = "signed-rank" if score == "rank" else score
        title = f"One sample spatial {score_title} test\n using {stand} standardization"
    return _run_location_test(
        read_one_sample_design(X, mu, na_action),
        score,
        stand,
        _build_pvalue_options(method, "signchange", n_simu, rng),
        parse_solver_keywords({}),
        {"method": title, "data_name": "X"},
    )


def mv_Csample_test(
    X: ArrayLike,
    g: ArrayLike,
    score: str = "identity",
    stand: str = "outer",
    method: str = "approximation",
    n_simu: int = 1000,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
    **options: float,
) -> HTest:
    """Test that the groups `g` have one location. `options` are `eps` and `maxiter`."""
    score, stand = match_score_and_stand(score, stand)
    prefix = "Equivariant several" if stand == "inner" else "Several"
    title = f"{prefix} samples location test using spatial {score}s"
    if score == "identity":
        title = "Several samples location test using Hotellings T2"
    return _run_location_test(
        read_grouped_design(X, g, na_action),
        score,
        stand,
        _build_pvalue_options(method, "permutation", n_simu, rng),
        parse_solver_keywords(options),
        {"method": title, "data_name": "X by g", "null_name": _GROUP_NULL_NAME},
    )


@suggest_keywords
def mv_2way_test(
    x: ArrayLike,
    block: ArrayLike,
    treatment: ArrayLike,
    score: str = "identity",
    stand: str = "outer",
    method: str = "approximation",
    n_simu: int = 1000,
    eps: float = R_DEFAULT_BLOCK_EPS,
    n_iter: int = 10000,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> HTest:
    """Test that treatments do not differ within randomised complete blocks."""
    score, stand = match_score_and_stand(score, stand)
    prefix = "Affine invariant multivariate" if stand == "inner" else "Multivariate"
    title = f"{prefix} Friedman test using spatial {score}s"
    if score == "identity":
        title = "MANOVA test in a randomized complete block design"
    return _run_location_test(
        read_block_design(x, block, treatment, na_action),
        score,
        stand,
        _build_pvalue_options(method, "permutation", n_simu, rng),
        parse_solver_keywords({"eps": eps, "maxiter": n_iter}),
        {
            "method": title,
            "data_name": "x by treatment within block",
            "null_name": _GROUP_NULL_NAME,
            "statistic_name": "Q2",
        },
    )


def _run_symmsign_independence_test(
    first: Sample,
    second: Sample,
    pvalue_options: PValueOptions,
    solver_options: SolverOptions,
    labels: HTestLabels,
) -> HTest:
    """Run the symmetrised sign test on blocks whitened by their rank shapes."""
    for block in (first, second):
        check_more_rows_than_columns(block, "this test")
    blocks = (
        _whiten_by_rank_shape(first, solver_options),
        _whiten_by_rank_shape(second, solver_options),
    )
    outcome = run_independence_test(
        blocks, "symmsign", (_OUTER, _OUTER), pvalue_options, solver_options
    )
    # Undo SpatialNP's rescaling of the ranks of a one-column block, which MNM omits.
    univariate_block_count = (first.p, second.p).count(1)
    statistic = outcome.statistic / (1 - 1 / first.n**2) ** univariate_block_count
    df = first.p * second.p
    if pvalue_options.method == "resample":
        return convert_to_htest(
            HypothesisOutcome(statistic, df, outcome.pvalues), labels
        )
    # The library's asymptotic p-value is not the chi-squared tail that MNM reports.
    return build_chi_squared_htest(statistic[0], df, labels)


def _whiten_by_rank_shape(block: Sample, solver_options: SolverOptions) -> Sample:
    factor = fit_center_and_shape(block, "rank", None, None, solver_options).factor
    return block.replace_values(whiten_preserving_ties(block.values, factor))


@suggest_keywords
def mv_ind_test(
    X: ArrayLike,
    Y: ArrayLike,
    score: str = "identity",
    method: str = "approximation",
    n_simu: int = 1000,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> HTest:
    """Test independence by "identity", "sign", "symm" or "rank" scores.

    For "identity" the statistic is n times Pillai's trace, which R's is not.
    """
    score = match_arg(score, tuple(_INDEPENDENCE_TITLES))
    solver_options = parse_solver_keywords({})
    pvalue_options = _build_pvalue_options(method, "permutation", n_simu, rng)
    tables = [read_numeric_table(X, "X"), read_numeric_table(Y, "Y")]
    first, second = align_complete_rows(tables, validate_na_action(na_action))
    labels: HTestLabels = {
        "method": _INDEPENDENCE_TITLES[score],
        "null_value": 0,
        "null_name": "measure of dependence",
        "data_name": "X and Y",
    }
    if score == "symmsign":
        return _run_symmsign_independence_test(
            first, second, pvalue_options, solver_options, labels
        )

    def compute_block_scores(block: Sample) -> Floats:
        scored = compute_standardized_scores(block, score, _INNER, None, solver_options)
        return scored.compute_unit_scores()

    first_scores = compute_block_scores(first)
    second_scores = compute_block_scores(second)
    statistic = np.asarray(first.n * sum_squares(first_scores.mT @ second_scores))
    df = first.p * second.p
    null = PairingNull(first_scores, second_scores)
    pvalues = compute_null_pvalues(null, statistic, df, pvalue_options, None)
    return convert_to_htest(HypothesisOutcome(statistic, df, pvalues), labels)


def _compute_log_mauchly_ratio(
    sample: Sample, center: Floats | None, solver_options: SolverOptions
) -> float:
    """Return ``n / 2 * log(det(S) / (trace(S) / p)^p)`` for the covariance S.

    This is the logarithm of Mauchly's likelihood ratio, which underflows for large n.
    """
    factor = fit_center_and_shape(
        sample, "identity", center, None, solver_options
    ).factor
    root_mean_variance = math.hypot(*factor.flat) / sample.p**0.5
    return float(sample.n * np.log(factor.diagonal() / root_mean_variance).sum())


def mv_shape_test(
    X: ArrayLike,
    score: str = "identity",
    location: str = "est",
    na_action: NaAction = "fail",
    **options: float,
) -> HTest:
    """Test sphericity by "identity", "sign" or "symmsign" scores.

    `location` is "est" or "origin". `options` are `eps` and `maxiter`.
    """
    score = match_arg(score, ("identity", "sign", "symmsign"))
    location = match_arg(location, ("estimate", "origin"), "location")
    sample = read_r_sample(X, na_action)
    solver_options = parse_solver_keywords(options)
    df = compute_sphericity_df(sample)
    if score == "symmsign":
        return replace(
            sr_sphere_test(sample.values, score),
            method="Test of sphericity based on TCOV",
            statistic_name="Q2",
            null_value=None,
            alternative=None,
        )
    center = None if location == "estimate" else np.zeros(sample.p)
    labels: HTestLabels = {"data_name": "X", "alternative": None}
    if score == "sign":
        fit = fit_center_and_shape(
            sample, score, center, IDENTITY_FACTOR, solver_options, return_scores=True
        )
        statistic = float(compute_sign_sphericity_statistic(fit.scores, sample.p))
        labels["method"] = "Test for sphericity based on UCOV"
        labels["statistic_name"] = "Q2"
        return build_chi_squared_htest(statistic, df, labels)
    statistic = max(-2 * _compute_log_mauchly_ratio(sample, center, solver_options), 0)
    labels["method"] = "Mauchly test for sphericity"
    labels["statistic_name"] = "L"
    # R reports the likelihood ratio L, with the p-value of -2 log(L).
    test = build_chi_squared_htest(statistic, df, labels)
    return replace(test, statistic=math.exp(-statistic / 2))
