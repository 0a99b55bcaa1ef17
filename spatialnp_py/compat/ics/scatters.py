"""Scatters that weight rows by their Mahalanobis distance, and the t estimate."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._input.keywords import suggest_keywords
from ..._input.options import validate_bool, validate_float
from ..._input.sample import Sample
from ..._input.size_checks import (
    check_more_rows_than_columns,
    check_square_matrix_memory,
)
from ..._numerics.equations import apply_t_weights, build_score_equation
from ..._numerics.linalg import center_columns, compute_gram_factor, whiten_rows
from ..._numerics.solve import solve_equation
from ..._tolerances import CENTRAL_ROW_SQUARED_DISTANCE_ATOL, R_DEFAULT_EPS
from ..._types import Floats
from ..arguments import (
    NaAction,
    ValueOrFunction,
    build_solver_options,
    evaluate_vector_argument,
    match_arg,
    read_r_sample,
    read_start_factor,
)
from ..results import LocationScatter

_MAX_FLOAT = sys.float_info.max


@dataclass(frozen=True, eq=False)
class TEstimate:
    """The list that ``tM`` returns. `iter` counts this library's iterations."""

    mu: Floats
    V: Floats
    gam: float | None
    iter: int


@dataclass(frozen=True, eq=False)
class ICSScatter:
    """R's class ``ICS_scatter``."""

    location: Floats | None
    scatter: Floats
    label: str


def _compute_mahalanobis_terms(
    sample: Sample, center: Floats | None
) -> tuple[Floats, Floats]:
    """Return the centred rows (n, p) and their squared Mahalanobis distances (n,).

    The metric is the second-moment matrix about `center`, or the sample covariance
    (divisor n - 1) if `center` is None.
    """
    check_more_rows_than_columns(sample, "a Mahalanobis distance")
    if center is None:
        centered = center_columns(sample.values)
        divisor = sample.n - 1
    else:
        centered = sample.values - center
        divisor = sample.n
    whitened = whiten_rows(centered, compute_gram_factor(centered, sample))
    return centered, np.vecdot(whitened, whitened) * divisor


def _compute_weighted_scatter(
    sample: Sample, power: float, center: Floats | None = None
) -> Floats:
    """Return ``mean(d^(2 power) x x')`` over centred rows x at distances d: (p, p)."""
    centered, squared_distances = _compute_mahalanobis_terms(sample, center)
    # A negative power would amplify the rounding error of a row at the centre.
    included = (squared_distances > CENTRAL_ROW_SQUARED_DISTANCE_ATOL) | (power >= 0)
    weighted = centered[included] * squared_distances[included, None] ** (power / 2)
    scatter: Floats = weighted.T @ weighted / sample.n
    return scatter


def cov(X: ArrayLike) -> Floats:
    """Base R's ``cov``: the covariance of the columns."""
    sample = read_r_sample(X, "fail")
    check_square_matrix_memory(sample.p)
    return np.atleast_2d(np.cov(sample.values, rowvar=False))


@suggest_keywords
def cov4(
    X: ArrayLike, location: ValueOrFunction = "Mean", na_action: NaAction = "fail"
) -> Floats:
    """Scatter of fourth moments about the "Mean", the "Origin" or a vector."""
    sample = read_r_sample(X, na_action)
    if isinstance(location, str):
        at_mean = match_arg(location, ("Mean", "Origin"), "location") == "Mean"
        location = None if at_mean else np.zeros(sample.p)
    center = evaluate_vector_argument(location, sample, "location")
    return _compute_weighted_scatter(sample, 1, center) / (sample.p + 2)


@suggest_keywords
def covAxis(X: ArrayLike, na_action: NaAction = "fail") -> Floats:
    """One step of Tyler's iteration from the mean and the covariance."""
    sample = read_r_sample(X, na_action)
    return sample.p * _compute_weighted_scatter(sample, -1)


@suggest_keywords
def covW(
    X: ArrayLike, na_action: NaAction = "fail", alpha: float = 1, cf: float = 1
) -> Floats:
    """`cf` times the scatter with weights ``squared distance ** alpha``."""
    power = validate_float("alpha", alpha, -_MAX_FLOAT, _MAX_FLOAT)
    scale = validate_float("cf", cf, 0, _MAX_FLOAT)
    return scale * _compute_weighted_scatter(read_r_sample(X, na_action), power)


@suggest_keywords
def covOrigin(
    X: ArrayLike, location: ValueOrFunction = None, na_action: NaAction = "fail"
) -> Floats:
    """Second moments about `location`, by default the origin."""
    sample = read_r_sample(X, na_action)
    check_square_matrix_memory(sample.p)
    center = evaluate_vector_argument(location, sample, "location")
    rows = sample.values if center is None else sample.values - center
    scatter: Floats = rows.T @ rows / sample.n
    return scatter


@suggest_keywords
def mean3(X: ArrayLike, na_action: NaAction = "fail") -> Floats:
    """Location from third moments: the mean weighted by squared distances."""
    sample = read_r_sample(X, na_action)
    _, squared_distances = _compute_mahalanobis_terms(sample, None)
    return np.asarray(np.average(sample.values, axis=0, weights=squared_distances))


@suggest_keywords
def tM(
    X: ArrayLike,
    df: float = 1,
    alg: str = "alg3",
    mu_init: ValueOrFunction = None,
    V_init: ValueOrFunction = None,
    gamma_init: float | None = None,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> TEstimate:
    """Maximum likelihood location and scatter of a multivariate t distribution.

    R's three algorithms share one solution, so `alg` only decides whether the result
    has `gam`, which is 1 at that solution, and `gamma_init` has no effect.
    """
    sample = read_r_sample(X, na_action)
    alg = match_arg(alg, ("alg1", "alg2", "alg3"), "alg")
    equation = build_score_equation("sign", sample.n, fit_location=True, fit_shape=True)
    fit = solve_equation(
        sample,
        apply_t_weights(equation, sample.p, validate_float("df", df, 0)),
        build_solver_options(eps=eps, maxiter=maxiter),
        center=evaluate_vector_argument(mu_init, sample, "mu_init"),
        factor=read_start_factor(V_init, sample, "V_init"),
    )
    gamma = 1.0 if alg == "alg2" else None
    return TEstimate(fit.location, fit.factor @ fit.factor.T, gamma, int(fit.n_iter))


def MeanCov(x: ArrayLike) -> LocationScatter:
    """The mean and the covariance, for `ics2`."""
    return LocationScatter(read_r_sample(x, "fail").values.mean(axis=0), cov(x))


def Mean3Cov4(x: ArrayLike) -> LocationScatter:
    """`mean3` and `cov4`, for `ics2`."""
    return LocationScatter(mean3(x), cov4(x))


def _compute_optional_mean(x: ArrayLike, location: bool) -> Floats | None:
    """Return the column means of `x`, or None if `location` is False."""
    if not validate_bool("location", location):
        return None
    return np.asarray(read_r_sample(x, "fail").values.mean(axis=0))


def ICS_cov(x: ArrayLike, location: bool = True) -> ICSScatter:
    """The covariance and the mean, for `ICS`."""
    return ICSScatter(_compute_optional_mean(x, location), cov(x), "COV")


def ICS_cov4(x: ArrayLike, location: bool | str = "mean") -> ICSScatter:
    """`cov4` with the location "mean", "mean3" or "none", for `ICS`."""
    if isinstance(location, str):
        location = match_arg(location, ("mean", "mean3", "none"), "location")
    if location == "mean3":
        return ICSScatter(mean3(x), cov4(x), "COV4")
    center = _compute_optional_mean(x, location not in ("none", False))
    return ICSScatter(center, cov4(x), "COV4")


def ICS_covW(
    x: ArrayLike, location: bool = True, alpha: float = 1, cf: float = 1
) -> ICSScatter:
    """`covW` and the mean, for `ICS`."""
    return ICSScatter(
        _compute_optional_mean(x, location), covW(x, alpha=alpha, cf=cf), "COVW"
    )


def ICS_covAxis(x: ArrayLike, location: bool = True) -> ICSScatter:
    """`covAxis` and the mean, for `ICS`."""
    return ICSScatter(_compute_optional_mean(x, location), covAxis(x), "COVAxis")


def ICS_tM(
    x: ArrayLike, location: bool = True, df: float = 1, **options: Any
) -> ICSScatter:
    """`tM`, for `ICS`."""
    fit = tM(x, df, **options)
    center = fit.mu if validate_bool("location", location) else None
    return ICSScatter(center, fit.V, "MLT")
