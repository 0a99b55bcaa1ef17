"""Tests of location, independence and sphericity. `rng` stands for R's ``set.seed``."""

import numpy as np
from numpy.typing import ArrayLike

from .._errors import InsufficientDataError, RankDeficientError
from .._input.design import Design, read_design
from .._input.group_labels import read_labels
from .._input.keywords import suggest_keywords, warn_at_caller
from .._input.options import SolverOptions, validate_bool, validate_integer
from .._input.sample import Sample
from .._input.size_checks import check_min_rows
from .._input.tables import align_complete_rows, read_numeric_table
from .._input.validation import IDENTITY_FACTOR, read_cholesky_factor
from .._numerics.linalg import make_identity, sum_squares, try_cholesky, whiten_rows
from .._numerics.pair_sums import iterate_row_sign_scatters
from .._numerics.rows import normalize_rows
from .._tolerances import (
    OFF_CENTER_WARNING_PVALUE,
    R_DEFAULT_EPS,
    WALD_SPHERICITY_PIVOT_RTOL,
)
from .._types import Floats, Seed
from ..estimates.score_fit import fit_center_and_shape, rotate_to_symmetric_root
from ..inference.independence import run_independence_test
from ..inference.linear_hypothesis import run_linear_test
from ..inference.pvalues.options import PValueOptions
from ..inference.pvalues.values import compute_chi_squared_pvalues
from ..inference.sphericity_scores import (
    compute_sign_sphericity_statistic,
    compute_sphericity_df,
)
from ..linear.hypothesis import build_location_hypothesis, compute_null_scores
from ..linear.standardization import Standardization
from .arguments import (
    NaAction,
    ValueOrFunction,
    build_solver_options,
    match_arg,
    read_r_sample,
    select_first_block,
    validate_na_action,
)
from .printing import format_c
from .results import HTest, HTestLabels, build_chi_squared_htest, convert_to_htest

_SCORE_TITLES = {"sign": "signs", "symmsign": "symmetrized signs", "rank": "ranks"}
_INDEPENDENCE_SOLVER_OPTIONS = SolverOptions(
    tol=R_DEFAULT_EPS, require_convergence=True
)
_INNER = Standardization("inner")
# With fewer rows per degree of freedom, the Wald test rejects over 7% of true nulls.
_MIN_WALD_ROWS_PER_DF = 40
_SPHERICITY_ADVICE = (
    'spatialnp_py.sphericity_test(X, score="symmsign") is valid at any size.'
)


def _build_pvalue_options(cond: bool, cond_n: int, rng: Seed) -> PValueOptions:
    if not validate_bool("cond", cond):
        return PValueOptions("asymptotic")
    return PValueOptions("resample", validate_integer("cond_n", cond_n, 1), rng)


@suggest_keywords
def sr_loc_test(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    g: ArrayLike | None = None,
    score: str = "sign",
    nullvalue: ArrayLike | None = None,
    cond: bool = False,
    cond_n: int = 1000,
    na_action: NaAction = "fail",
    *,
    eps: float = R_DEFAULT_EPS,
    maxiter: float = 1000,
    steps: float | None = None,
    init: ValueOrFunction = None,
    rng: Seed = None,
) -> HTest:
    """Sign or rank test of location: one sample, `X` against `Y`, or groups `g`.

    As in R, `steps` and `init` have no effect.
    """
    score = match_arg(score, ("sign", "rank"))
    policy = validate_na_action(na_action)
    pvalue_options = _build_pvalue_options(cond, cond_n, rng)
    solver_options = build_solver_options(eps=eps, maxiter=maxiter)
    solver_options = solver_options._replace(require_convergence=True)
    null_value = 0 if nullvalue is None else nullvalue
    groups = None
    if Y is None and g is not None:
        groups = read_labels(g, "g")
        group_count = len(groups.levels)
        if group_count <= 1:  # R treats a single group as one sample
            groups = None
        elif group_count > 2:  # R prints `nullvalue`, but does not use it
            null_value = 0
    design = read_design(
        X,
        Y,
        groups=groups,
        null_value=null_value,
        nan_policy=policy,
        groups_name="g",
        null_name="nullvalue",
    )
    if design.sample.values.ndim > 2:
        raise ValueError("X must be a matrix. location_test takes stacks of samples.")
    labels = _describe_location_test(design, score, nullvalue, has_y=Y is not None)

    is_signed_rank = design.groups is None and score == "rank"
    if is_signed_rank and not cond:
        statistic = _compute_r_signed_rank_statistic(design, solver_options)
        return build_chi_squared_htest(statistic, design.sample.p, labels)
    scored = compute_null_scores(design, score, _INNER, solver_options)
    hypothesis = build_location_hypothesis(design)
    outcome = run_linear_test(scored, hypothesis, True, pvalue_options, solver_options)
    if is_signed_rank:
        # R's statistic has no exact null distribution, so the p-value comes from
        # sign flips of the statistic that is standardised at the null value.
        statistic = _compute_r_signed_rank_statistic(design, solver_options)
        outcome = outcome._replace(statistic=np.array([statistic]))
    return convert_to_htest(outcome, labels)


def _describe_location_test(
    design: Design, score: str, nullvalue: ArrayLike | None, *, has_y: bool
) -> HTestLabels:
    """Return the text that R's ``sr.loc.test`` prints for `design`."""
    score_title = _SCORE_TITLES[score]
    if design.groups is None:
        design_title = "One sample"
        data_name = "X"
        null_name = "location"
        if score == "rank":
            score_title = "signed ranks"
    else:
        design_title = "Several samples"
        data_name = "X and Y" if has_y else "X by g"
        null_name = "difference between group locations"
        if len(design.groups.levels) > 2:
            null_name = "difference between some group locations"
    if nullvalue is None or np.ndim(nullvalue) == 0:
        nullvalue = design.null_value
    return {
        "method": f"{design_title} location test using spatial {score_title}",
        "null_value": format_c(nullvalue),
        "null_name": null_name,
        "data_name": data_name,
    }


@suggest_keywords
def sr_indep_test(
    X: ArrayLike,
    Y: ArrayLike | None = None,
    g: ArrayLike | None = None,
    score: str = "sign",
    regexp: bool = False,
    cond: bool = False,
    cond_n: int = 1000,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> HTest:
    """Test the independence of `X` and `Y`, or of the blocks of `X` that `g` defines.

    `g` is a factor over the columns, or the first block's 1-based indices, names
    or, with `regexp`, pattern.
    """
    score = match_arg(score, tuple(_SCORE_TITLES))
    if g is not None:
        sample = read_r_sample(X, na_action)
        mask, data_name = select_first_block(sample, g, validate_bool("regexp", regexp))
        first = sample.select_columns(mask, "the first block of X")
        second = sample.select_columns(~mask, "the second block of X")
    elif Y is not None:
        blocks = [read_numeric_table(X, "X"), read_numeric_table(Y, "Y")]
        first, second = align_complete_rows(blocks, validate_na_action(na_action))
        data_name = "X and Y"
    else:
        raise ValueError(
            "Give the second block as Y, or split the columns of X with g."
        )
    outcome = run_independence_test(
        (first, second),
        score,
        (_INNER, _INNER),
        _build_pvalue_options(cond, cond_n, rng),
        _INDEPENDENCE_SOLVER_OPTIONS,
    )
    score_title = _SCORE_TITLES[score]
    labels: HTestLabels = {
        "method": f"Multivariate independence test using spatial {score_title}",
        "null_value": 0,
        "null_name": "measure of dependence",
        "data_name": data_name,
    }
    if cond:
        return convert_to_htest(outcome, labels)
    return build_chi_squared_htest(outcome.statistic[0], first.p * second.p, labels)


@suggest_keywords
def sr_sphere_test(
    X: ArrayLike,
    score: str = "sign",
    shape: ArrayLike | None = None,
    na_action: NaAction = "fail",
) -> HTest:
    """Test sphericity, or the given `shape`. Signs are taken about the origin."""
    score = match_arg(score, ("sign", "symmsign"))
    sample = read_r_sample(X, na_action)
    df = compute_sphericity_df(sample)
    check_min_rows(sample, 2, "a test of shape")
    factor = IDENTITY_FACTOR
    if shape is not None:
        factor = read_cholesky_factor(shape, sample, "shape")
    if score == "sign":
        signs = normalize_rows(whiten_rows(sample.values, factor))
        statistic = float(compute_sign_sphericity_statistic(signs, sample.p))
        _warn_if_off_center(signs)
    else:
        statistic = _compute_wald_sphericity_statistic(sample, factor, df)
    labels: HTestLabels = {
        "method": f"Test of sphericity using spatial {_SCORE_TITLES[score]}",
        "null_value": f"diag({sample.p})",
        "null_name": "shape",
        "data_name": "X",
    }
    return build_chi_squared_htest(statistic, df, labels)


def _warn_if_off_center(signs: Floats) -> None:
    """Warn if the sign test p |sum(u)|^2 / n of `signs` (n, p) rejects the origin."""
    n, p = signs.shape
    sign_sum = signs.sum(axis=0)
    pvalues = compute_chi_squared_pvalues(p * (sign_sum @ sign_sum) / n, p)
    if pvalues.values[0] < OFF_CENTER_WARNING_PVALUE:
        warn_at_caller(
            "R's test takes signs about the origin, but X is not centred there. "
            "spatialnp_py.sphericity_test(X) needs no centre."
        )


def _compute_r_signed_rank_statistic(design: Design, options: SolverOptions) -> float:
    """Return the one-sample rank statistic of R's ``sr.loc.test``.

    It is ``p |t|^2 / ((n + 1)^2 sum |r_i|^2)``, where r_i are the spatial ranks and
    t sums the signs of x_i + x_j over i <= j, for rows x minus the null value. The
    signed-rank shape whitens all but the terms i = j, which R leaves unwhitened.
    """
    sample = design.sample
    n, p = sample.values.shape
    rows = sample.values - design.null_value
    factor = fit_center_and_shape(sample, "signrank", None, None, options).factor
    signed_ranks = fit_center_and_shape(
        sample, "signrank", design.null_value, factor, options, return_scores=True
    ).scores
    ranks = fit_center_and_shape(
        sample, "rank", None, factor, options, return_scores=True
    ).scores
    if not ranks.any():
        raise RankDeficientError("X is constant, so its ranks have no variance.")
    whitened_sign_sum = normalize_rows(whiten_rows(rows, factor)).sum(axis=0)
    off_diagonal_sum = n * signed_ranks.sum(axis=0) - whitened_sign_sum / 2
    diagonal_sum = normalize_rows(rows).sum(axis=0)
    total = rotate_to_symmetric_root(off_diagonal_sum, factor) + diagonal_sum
    return float(p * (total @ total) / (n + 1) ** 2 / sum_squares(ranks))


def _compute_wald_sphericity_statistic(
    sample: Sample, factor: Floats, df: int
) -> float:
    """Return the Wald statistic that Kendall's matrix is proportional to I.

    It is ``n / 4 * m' C^-1 m``, where m (df,) and C (df, df) are the mean and the
    covariance of the rows of `_compute_kendall_deviations`. The 4 is the variance
    factor of a U-statistic of order two.
    """
    n, p = sample.values.shape
    if n <= df:
        raise InsufficientDataError(
            f"X has {n} rows, but R's statistic for {p} columns needs more than "
            f"{df}. {_SPHERICITY_ADVICE}"
        )
    if n < _MIN_WALD_ROWS_PER_DF * df:
        warn_at_caller(
            f"With {n} rows and {p} columns R's test rejects too often. "
            f"{_SPHERICITY_ADVICE}"
        )
    deviations = _compute_kendall_deviations(sample, factor)
    mean = deviations.mean(axis=0)
    deviations -= mean
    root = try_cholesky(deviations.T @ deviations / n)
    if root is None or root.diagonal().min() < WALD_SPHERICITY_PIVOT_RTOL * n:
        raise RankDeficientError(
            "R's statistic does not exist for X: its rows are collinear, constant or "
            f"too heavily tied. {_SPHERICITY_ADVICE}"
        )
    return float(n / 4 * (np.linalg.solve(root, mean) ** 2).sum())


def _compute_kendall_deviations(sample: Sample, factor: Floats) -> Floats:
    """Return the free entries of each row's traceless sign scatter, shape (n, df).

    Row i's scatter is ``sum_j u_ij u_ij'``, where u_ij is the sign of x_i - x_j
    whitened by `factor`. The rows of the result are in no particular order.
    """
    p = sample.p
    free_entries = np.flatnonzero(np.tri(p))[:-1]  # the trace fixes the last entry
    chunks = []
    for scatters, multiplicities in iterate_row_sign_scatters(
        sample.values, factor, SolverOptions()
    ):
        scatters -= scatters.trace(0, 1, 2)[:, None, None] / p * make_identity(p)
        entries = scatters.reshape(-1, p * p)[:, free_entries]
        chunks.append(entries.repeat(multiplicities.astype(int), 0))
    return np.concatenate(chunks)
