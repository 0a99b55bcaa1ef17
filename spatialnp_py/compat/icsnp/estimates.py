"""Locations, shapes, signs and pairs. `in_R` is accepted and has no effect."""

from bisect import bisect_left
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from ..._input.keywords import suggest_keywords
from ..._input.options import SolverOptions, validate_bool, validate_float
from ..._input.sample import Sample
from ..._input.size_checks import check_memory_limit, check_more_rows_than_columns
from ..._input.tables import align_complete_rows, read_numeric_table
from ..._input.validation import IDENTITY_FACTOR, read_cholesky_factor, validate_vector
from ..._numerics import univariate
from ..._numerics.equations import (
    EquationSolution,
    apply_huber_weights,
    build_score_equation,
)
from ..._numerics.linalg import (
    compute_gram_factor,
    compute_shape_matrix,
    whiten_preserving_ties,
)
from ..._numerics.rows import compute_row_norms, find_unique_rows, normalize_rows
from ..._numerics.solve import solve_equation
from ..._tolerances import R_DEFAULT_EPS, TIED_MAGNITUDE_RTOL
from ..._types import Floats
from ...estimates.score_fit import fit_center_and_shape
from ..arguments import (
    NaAction,
    ValueOrFunction,
    build_solver_options,
    evaluate_vector_argument,
    match_arg,
    read_multivariate_sample,
    read_r_sample,
    read_start_factor,
    validate_na_action,
)
from ..results import RArray
from ..scores import spatial_signs
from ..shapes import symmhuber, symmsign_shape


@dataclass(frozen=True, eq=False)
class CenterScatter:
    """The list that ``HR.Mest`` returns."""

    center: Floats
    scatter: Floats


def compute_scaled_ranks(values: Floats) -> Floats:
    """Return the midranks of each column of `values` (n, ...), divided by n + 1."""
    n = len(values)
    # These are (2 * midrank - n - 1) / n.
    centered_ranks: Floats = np.apply_along_axis(
        univariate.compute_univariate_ranks, 0, values
    )
    return (n * centered_ranks + n + 1) / (2 * n + 2)


def compute_signed_scores(values: Floats, scores: str) -> Floats:
    """Return ``sign(x) K(r)`` for each entry x of `values` (n, ...).

    r is the scaled rank of |x| in its column. K(r) is 1 for "sign", sqrt(3) r for
    "rank" and the normal quantile of (1 + r) / 2 for "normal": the variance is about 1.
    """
    if scores == "sign":
        return np.sign(values)
    scaled_ranks = compute_scaled_ranks(np.abs(values))
    if scores == "rank":
        magnitudes = 3**0.5 * scaled_ranks
    else:
        magnitudes = special.ndtri((1 + scaled_ranks) / 2)
    return np.asarray(np.sign(values) * magnitudes)


def compute_signed_dense_ranks(values: Floats) -> Floats:
    """Return the dense ranks of ``abs(values)`` (n,), with the signs of `values`.

    Magnitudes that differ only by rounding share a rank, and zero has rank 0.
    """
    magnitudes, inverse_indices = np.unique(np.abs(values), return_inverse=True)
    tolerance = TIED_MAGNITUDE_RTOL * np.median(magnitudes)
    starts_new_rank = np.diff(magnitudes, prepend=0) > tolerance
    return np.asarray(np.sign(values) * starts_new_rank.cumsum()[inverse_indices])


def compute_rank_weighted_signs(rows: Floats, factor: Floats, score: str) -> Floats:
    """Return ``K(r) u`` for each of the `rows` (n, p), whitened by `factor`.

    u is the spatial sign and r the scaled rank of the Mahalanobis distance. K(r)^2 is
    p for "sign", 3 p r^2 for "rank" and the chi2(p) quantile of r for "normal".
    """
    p = rows.shape[1]
    whitened = whiten_preserving_ties(rows, factor)
    signs = normalize_rows(whitened)
    if score == "sign":
        return np.asarray(signs * p**0.5)
    scaled_ranks = compute_scaled_ranks(compute_row_norms(whitened)[:, None])
    if score == "rank":
        return np.asarray(signs * p**0.5 * (3**0.5 * scaled_ranks))
    return np.asarray(signs * special.chdtri(p, 1 - scaled_ranks) ** 0.5)


def _print_iteration_count(fit: EquationSolution, print_it: bool) -> None:
    if validate_bool("print_it", print_it) and fit.converged:
        print(f'[1] "convergence was reached after {fit.n_iter} iterations"')


@suggest_keywords
def spatial_median(
    X: ArrayLike,
    init: ValueOrFunction = None,
    maxiter: int = 500,
    eps: float = R_DEFAULT_EPS,
    print_it: bool = False,
    na_action: NaAction = "fail",
) -> Floats:
    """The point that minimises the sum of distances to the rows."""
    sample = read_r_sample(X, na_action)
    solver_options = build_solver_options(eps=eps, maxiter=maxiter)
    start = evaluate_vector_argument(init, sample, "init")
    fit = fit_center_and_shape(
        sample, "sign", None, IDENTITY_FACTOR, solver_options, start_center=start
    )
    _print_iteration_count(fit, print_it)
    return fit.location


@suggest_keywords
def tyler_shape(
    X: ArrayLike,
    location: ValueOrFunction = None,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    in_R: bool = False,
    print_it: bool = False,
    na_action: NaAction = "fail",
) -> Floats:
    """Tyler's shape about `location`, by default the mean."""
    sample = read_multivariate_sample(X, na_action)
    check_more_rows_than_columns(sample)
    if location is None:
        location = sample.values.mean(axis=0)
    center = validate_vector(location, sample, "location", allow_scalar=True)
    start = read_start_factor(init, sample)
    if start is None and steps != inf:
        start = compute_gram_factor(sample.values - center, sample)
    solver_options = build_solver_options(steps, eps, maxiter)
    fit = fit_center_and_shape(
        sample, "sign", center, None, solver_options, start_factor=start
    )
    _print_iteration_count(fit, print_it)
    return compute_shape_matrix(fit.factor)


@suggest_keywords
def HR_Mest(
    X: ArrayLike,
    maxiter: int = 100,
    eps_scale: float = R_DEFAULT_EPS,
    eps_center: float = R_DEFAULT_EPS,
    na_action: NaAction = "fail",
) -> CenterScatter:
    """Hettmansperger and Randles' median, with Tyler's shape about it."""
    eps = min(
        validate_float("eps_scale", eps_scale, 0),
        validate_float("eps_center", eps_center, 0),
    )
    solver_options = build_solver_options(eps=eps, maxiter=maxiter)
    fit = fit_center_and_shape(
        read_multivariate_sample(X, na_action), "sign", None, None, solver_options
    )
    return CenterScatter(fit.location, compute_shape_matrix(fit.factor))


def spatial_sign(
    X: ArrayLike,
    center: ArrayLike = True,
    shape: ArrayLike = True,
    na_action: NaAction = "fail",
    **options: Any,
) -> RArray:
    """Spatial signs, with the attributes "center" and "shape".

    Each of those is True, False, or the value to use. Further keywords are passed to
    `HR_Mest`, `tyler_shape` or `spatial_median`, whichever is needed.
    """
    rows = read_r_sample(X, na_action).values
    if rows.shape[1] > 1 and shape is True:
        if center is True:
            fit = HR_Mest(rows, **options)
            center = fit.center
            shape = fit.scatter
        else:
            shape = tyler_shape(rows, 0 if center is False else center, **options)
        options = {}
    options.pop("print_it", None)
    return spatial_signs(rows, center, shape, **options)


def HP1_shape(
    X: ArrayLike,
    location: ValueOrFunction = "Estimate",
    na_action: NaAction = "fail",
    **options: Any,
) -> Floats:
    """One step from Tyler's shape, with normal scores of the distances.

    `location` is "Estimate", "Origin" or a vector. Further keywords are passed to
    `HR_Mest` or `tyler_shape`.
    """
    sample = read_multivariate_sample(X, na_action)
    center: bool | Floats | None
    if isinstance(location, str):
        center = match_arg(location, ("Estimate", "Origin"), "location") == "Estimate"
    else:
        center = evaluate_vector_argument(location, sample, "location")
    if center is None:
        raise TypeError('location must be "Estimate", "Origin" or a vector; got None.')
    tyler_fit = spatial_sign(sample.values, center, True, **options).attributes
    factor = read_cholesky_factor(tyler_fit["shape"], sample, "Tyler's shape")
    centered = sample.values - tyler_fit["center"]
    scores = compute_rank_weighted_signs(centered, factor, "normal")
    return compute_shape_matrix(factor @ compute_gram_factor(scores, sample))


@suggest_keywords
def duembgen_shape(
    X: ArrayLike,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    in_R: bool = False,
    na_action: NaAction = "fail",
) -> Floats:
    """Dümbgen's shape: Tyler's shape of the differences of rows."""
    return symmsign_shape(X, init, steps, eps, maxiter, na_action)


@suggest_keywords
def symm_huber(
    X: ArrayLike,
    qg: float = 0.9,
    init: ValueOrFunction = None,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> Floats:
    """Symmetrised Huber scatter."""
    return symmhuber(X, qg, init, inf, eps, maxiter, na_action)


def _fit_weighted_pair_factor(
    X: ArrayLike,
    wt: ArrayLike | None,
    qg: float | None,
    init: ValueOrFunction,
    solver_options: SolverOptions,
    na_action: NaAction,
) -> Floats:
    """Return the Cholesky factor (p, p) of a scatter of weighted row differences.

    The pair (i, j) has weight ``wt[i] * wt[j]``. The estimator is Huber's with
    quantile `qg`, or Tyler's if `qg` is None.
    """
    sample = read_numeric_table(X, "X")
    weight_table = read_numeric_table(np.ones(sample.n) if wt is None else wt, "wt")
    sample, weight_table = align_complete_rows(
        [sample, weight_table], validate_na_action(na_action)
    )
    weights = weight_table.values[:, 0]
    is_positive = weights > 0
    if weight_table.p > 1 or weights.min() < 0 or is_positive.sum() <= sample.p:
        raise ValueError(
            f"wt must hold one weight for each row of X: none negative, and more than "
            f"{sample.p} above zero."
        )
    # The solver expects equal rows to be merged into one, with their total weight.
    rows = sample.values[is_positive]
    first_indices, inverse_indices, _ = find_unique_rows(rows)
    unique_rows = rows[first_indices]
    weights = weights[is_positive] / weights.max()
    weights *= len(unique_rows) / weights.sum()
    sample = Sample(unique_rows, columns=sample.columns, by_position=True)
    total_pair_weight = float(weights[1:] @ weights[:-1].cumsum())
    equation = build_score_equation("symmsign", sample.n, fit_shape=True)
    equation = equation._replace(n_points=total_pair_weight)
    if qg is not None:
        equation = apply_huber_weights(equation, sample.p, qg)
    start_factor = read_start_factor(init, sample)
    row_weights = np.bincount(inverse_indices.ravel(), weights).astype(float)
    solution = solve_equation(
        sample, equation, solver_options, factor=start_factor, weights=row_weights
    )
    return solution.factor


@suggest_keywords
def duembgen_shape_wt(
    X: ArrayLike,
    wt: ArrayLike | None = None,
    init: ValueOrFunction = None,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> Floats:
    """Dümbgen's shape, each pair weighted by the product of its rows' `wt`."""
    solver_options = build_solver_options(eps=eps, maxiter=maxiter)
    return compute_shape_matrix(
        _fit_weighted_pair_factor(X, wt, None, init, solver_options, na_action)
    )


@suggest_keywords
def symm_huber_wt(
    X: ArrayLike,
    wt: ArrayLike | None = None,
    qg: float = 0.9,
    init: ValueOrFunction = None,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> Floats:
    """`symm_huber`, each pair weighted by the product of its rows' `wt`."""
    solver_options = build_solver_options(eps=eps, maxiter=maxiter)
    qg = validate_float("qg", qg, 0, 1)
    factor = _fit_weighted_pair_factor(X, wt, qg, init, solver_options, na_action)
    return factor @ factor.T


def _read_single_column(x: ArrayLike, na_action: NaAction) -> Floats:
    sample: Sample = read_r_sample(x, na_action, "x")
    if sample.p > 1:
        raise ValueError(f"x must be a vector, but has {sample.p} columns.")
    return sample.values[:, 0]


@suggest_keywords
def hl_loc(x: ArrayLike, na_action: NaAction = "fail") -> float:
    """The Hodges-Lehmann estimate: the median of the Walsh averages."""
    return univariate.build_walsh_averages(
        _read_single_column(x, na_action)
    ).compute_median()


@suggest_keywords
def vdw_loc(
    x: ArrayLike, int_diff: int = 10, maxiter: int = 1000, na_action: NaAction = "fail"
) -> float:
    """The centre at which the signed normal scores sum to zero.

    It is interpolated between two neighbouring Walsh averages. Bisection always
    finds those, so `int_diff` and `maxiter`, which tune R's search, have no effect.
    """
    return estimate_normal_score_center(
        _read_single_column(x, na_action), merge_near_ties=False
    )


def estimate_normal_score_center(values: Floats, merge_near_ties: bool = True) -> float:
    """Return the centre of `values` (n,) at which signed normal scores sum to zero.

    The sum decreases in steps at the Walsh averages. Bisection finds the two between
    which it changes sign, and the root is interpolated linearly.

    Two values are equally far from their average only up to rounding;
    `merge_near_ties` ranks them as tied. Without it, rounding decides, as in R,
    unless Walsh averages near the root repeat.
    """
    averages = univariate.build_walsh_averages(values)
    indices = range(averages.count_sums())

    def sum_scores(index: int) -> float:
        residuals = values - averages.select_order_statistic(index)
        if merge_near_ties:
            residuals = compute_signed_dense_ranks(residuals)
        return float(compute_signed_scores(residuals, "normal").sum())

    upper = bisect_left(indices, True, key=lambda index: sum_scores(index) <= 0)
    if upper == 0:
        return averages.select_order_statistic(0)
    if not merge_near_ties:
        neighbors = indices[max(upper - 2, 0) : upper + 2]
        spacings = np.diff([averages.select_order_statistic(k) for k in neighbors])
        if spacings.min() <= TIED_MAGNITUDE_RTOL * np.median(np.abs(values)):
            return estimate_normal_score_center(values)
    bracket = [upper, upper - 1]  # in increasing order of the score sum
    centers = [averages.select_order_statistic(k) for k in bracket]
    return float(np.interp(0, [sum_scores(k) for k in bracket], centers))


def _combine_row_pairs(X: ArrayLike, combine: np.ufunc) -> Floats:
    rows = read_numeric_table(X, "X").values
    n, p = rows.shape
    shape = (n * (n - 1) // 2, p)
    check_memory_limit(shape, "The pairs of rows of X", "Pass fewer rows.")
    pairs = np.empty(shape)
    start = 0
    for index, row in enumerate(rows[:-1]):
        stop = start + n - 1 - index
        combine(row, rows[index + 1 :], out=pairs[start:stop])
        start = stop
    return pairs


def pair_diff(X: ArrayLike) -> Floats:
    """Row i minus row j, for all i < j."""
    return _combine_row_pairs(X, np.subtract)


def pair_sum(X: ArrayLike) -> Floats:
    """Row i plus row j, for all i < j."""
    return _combine_row_pairs(X, np.add)


def pair_prod(X: ArrayLike) -> Floats:
    """Row i times row j, entry by entry, for all i < j."""
    return _combine_row_pairs(X, np.multiply)
