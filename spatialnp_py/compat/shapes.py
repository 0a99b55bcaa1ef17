"""Locations, shapes, scatters and covariances. `rng` stands for R's ``set.seed``."""

import sys
from math import inf

from numpy.typing import ArrayLike

from .._input.keywords import suggest_keywords
from .._input.options import SolverOptions, validate_float
from .._input.sample import Sample
from .._input.tables import read_sample
from .._input.validation import read_shape_factor
from .._numerics.linalg import compute_shape_matrix
from .._tolerances import R_DEFAULT_EPS
from .._types import Floats, Seed
from ..estimates.covariance import compute_score_covariance, normalize_scatter
from ..estimates.location import fit_spatial_location
from ..estimates.registry import ScatterOptions, build_scatter_matrix, fit_scatter
from ..estimates.result import get_reported_shape
from ..estimates.score_fit import CENTERED_SCORES, fit_center_and_shape
from .arguments import (
    NaAction,
    ValueOrFunction,
    build_solver_options,
    evaluate_vector_argument,
    match_arg,
    prepare_lagged_pairs,
    read_r_sample,
    read_start_factor,
    resolve_center_and_start,
    translate_estimate_flag,
)
from .results import LocationScatter, RArray


@suggest_keywords
def spatial_location(
    X: ArrayLike,
    score: str = "sign",
    init: ValueOrFunction = None,
    shape: ArrayLike = True,
    steps: float = inf,
    maxiter: int = 500,
    eps: float = R_DEFAULT_EPS,
    na_action: NaAction = "fail",
) -> RArray:
    """Location for a "sign" or "signrank" score."""
    sample = read_r_sample(X, na_action)
    shape = translate_estimate_flag(shape, "identity")
    fit = fit_spatial_location(
        sample,
        match_arg(score, ("sign", "signrank")),
        read_shape_factor(shape, sample),
        build_solver_options(steps, eps, maxiter),
        start=evaluate_vector_argument(init, sample, "init"),
    )
    if sample.p == 1:
        return RArray.from_array(fit.location)
    return RArray.from_array(
        fit.location, shape=get_reported_shape(shape, sample, fit.factor)
    )


@suggest_keywords
def ae_spatial_median(
    X: ArrayLike,
    init: ValueOrFunction = None,
    shape: ArrayLike = True,
    steps: float = inf,
    maxiter: int = 500,
    eps: float = R_DEFAULT_EPS,
    na_action: NaAction = "fail",
) -> RArray:
    """Spatial median, affine equivariant if `shape` is True."""
    return spatial_location(X, "sign", init, shape, steps, maxiter, eps, na_action)


@suggest_keywords
def ae_hl_estimate(
    X: ArrayLike,
    init: ValueOrFunction = None,
    shape: ArrayLike = True,
    steps: float = inf,
    maxiter: int = 500,
    eps: float = R_DEFAULT_EPS,
    na_action: NaAction = "fail",
) -> RArray:
    """Hodges-Lehmann estimate, affine equivariant if `shape` is True."""
    return spatial_location(X, "signrank", init, shape, steps, maxiter, eps, na_action)


@suggest_keywords
def spatial_shape(
    X: ArrayLike,
    score: str = "sign",
    fixed_loc: bool = False,
    location: ValueOrFunction = None,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> RArray:
    """Shape for a "sign", "symmsign", "rank" or "signrank" score."""
    score = match_arg(score, ("sign", "symmsign", "rank", "signrank"))
    sample = read_r_sample(X, na_action)
    has_center = score in CENTERED_SCORES
    center = start_center = None
    if has_center:
        center, start_center = resolve_center_and_start(fixed_loc, location, sample)
    fit = fit_center_and_shape(
        sample,
        score,
        center,
        None,
        build_solver_options(steps, eps, maxiter),
        start_center=start_center,
        start_factor=read_start_factor(init, sample),
    )
    shape = compute_shape_matrix(fit.factor)
    if has_center:
        return RArray.from_array(shape, location=fit.location)
    return RArray.from_array(shape)


@suggest_keywords
def signs_shape(
    X: ArrayLike,
    fixed_loc: bool = False,
    location: ValueOrFunction = None,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> RArray:
    """Tyler's shape, with the attribute "location"."""
    return spatial_shape(
        X, "sign", fixed_loc, location, init, steps, eps, maxiter, na_action
    )


@suggest_keywords
def signrank_shape(
    X: ArrayLike,
    fixed_loc: bool = False,
    location: ValueOrFunction = None,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> RArray:
    """Signed-rank shape, with the attribute "location"."""
    return spatial_shape(
        X, "signrank", fixed_loc, location, init, steps, eps, maxiter, na_action
    )


@suggest_keywords
def symmsign_shape(
    X: ArrayLike,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> RArray:
    """Dümbgen's shape."""
    return spatial_shape(
        X, "symmsign", False, None, init, steps, eps, maxiter, na_action
    )


@suggest_keywords
def rank_shape(
    X: ArrayLike,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> RArray:
    """Rank shape."""
    return spatial_shape(X, "rank", False, None, init, steps, eps, maxiter, na_action)


@suggest_keywords
def symmsign_shape_inc(
    X: ArrayLike,
    m: int = 10,
    init: ValueOrFunction = None,
    steps: float = inf,
    permute: bool = True,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> RArray:
    """Dümbgen's shape from rows at most `m` apart."""
    sample = read_r_sample(X, na_action)
    options = build_solver_options(steps, eps, maxiter)
    sample, options = prepare_lagged_pairs(sample, options, m, permute, rng)
    start_factor = read_start_factor(init, sample)
    fit = fit_center_and_shape(
        sample, "symmsign", None, None, options, start_factor=start_factor
    )
    return RArray.from_array(compute_shape_matrix(fit.factor))


def _build_huber_options(qg: float) -> ScatterOptions:
    return ScatterOptions(quantile=validate_float("qg", qg, 0, 1))


def _build_t_options(nu: float) -> ScatterOptions:
    return ScatterOptions(df=validate_float("nu", nu, 0, include_lower=True))


def _fit_m_estimator(
    estimator_name: str,
    scatter_options: ScatterOptions,
    init: ValueOrFunction,
    sample: Sample,
    solver_options: SolverOptions,
) -> tuple[Floats | None, Floats]:
    """Return the location (p,) and scatter (p, p) of a registered M-estimator."""
    start_factor = read_start_factor(init, sample)
    scatter_options = scatter_options._replace(start_factor=start_factor)
    fit = fit_scatter(sample, estimator_name, solver_options, scatter_options)
    return fit.location, build_scatter_matrix(fit.factor, sample)


@suggest_keywords
def mvhuberM(
    X: ArrayLike,
    qg: float = 0.9,
    fixed_loc: bool = False,
    location: ValueOrFunction = None,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> LocationScatter:
    """Huber's M-estimate: an object with `location` and `scatter`."""
    sample = read_r_sample(X, na_action)
    center, start_center = resolve_center_and_start(fixed_loc, location, sample)
    huber = _build_huber_options(qg)._replace(center=center, start_center=start_center)
    options = build_solver_options(steps, eps, maxiter)
    fitted_center, scatter = _fit_m_estimator("huber", huber, init, sample, options)
    assert fitted_center is not None  # only symmetrised estimators have no location
    return LocationScatter(fitted_center, scatter)


@suggest_keywords
def symmhuber(
    X: ArrayLike,
    qg: float = 0.9,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> RArray:
    """Symmetrised Huber scatter."""
    huber = _build_huber_options(qg)
    sample = read_r_sample(X, na_action)
    options = build_solver_options(steps, eps, maxiter)
    _, scatter = _fit_m_estimator("symmhuber", huber, init, sample, options)
    return RArray.from_array(scatter)


@suggest_keywords
def symmhuber_inc(
    X: ArrayLike,
    qg: float = 0.9,
    m: int = 10,
    init: ValueOrFunction = None,
    steps: float = inf,
    permute: bool = True,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> RArray:
    """Symmetrised Huber scatter from rows at most `m` apart."""
    sample = read_r_sample(X, na_action)
    options = build_solver_options(steps, eps, maxiter)
    sample, options = prepare_lagged_pairs(sample, options, m, permute, rng)
    huber = _build_huber_options(qg)
    _, scatter = _fit_m_estimator("symmhuber", huber, init, sample, options)
    return RArray.from_array(scatter)


@suggest_keywords
def symm_mvtmle(
    X: ArrayLike,
    nu: float = 1,
    init: ValueOrFunction = None,
    steps: float = inf,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
) -> RArray:
    """Scatter of the differences of rows under a t distribution."""
    t_options = _build_t_options(nu)
    sample = read_r_sample(X, na_action)
    options = build_solver_options(steps, eps, maxiter)
    _, scatter = _fit_m_estimator("symmt", t_options, init, sample, options)
    return RArray.from_array(scatter)


@suggest_keywords
def symm_mvtmle_inc(
    X: ArrayLike,
    nu: float = 1,
    m: int = 10,
    init: ValueOrFunction = None,
    steps: float = inf,
    permute: bool = True,
    eps: float = R_DEFAULT_EPS,
    maxiter: int = 100,
    na_action: NaAction = "fail",
    *,
    rng: Seed = None,
) -> RArray:
    """The t scatter of differences of rows at most `m` apart."""
    sample = read_r_sample(X, na_action)
    options = build_solver_options(steps, eps, maxiter)
    sample, options = prepare_lagged_pairs(sample, options, m, permute, rng)
    _, scatter = _fit_m_estimator("symmt", _build_t_options(nu), init, sample, options)
    return RArray.from_array(scatter)


def _compute_r_score_covariance(
    X: ArrayLike, score: str, location: ValueOrFunction, na_action: NaAction
) -> RArray:
    sample = read_r_sample(X, na_action)
    center = evaluate_vector_argument(location, sample, "location")
    return RArray.from_array(
        compute_score_covariance(sample, score, center, SolverOptions())
    )


@suggest_keywords
def SCov(
    X: ArrayLike, location: ValueOrFunction = None, na_action: NaAction = "fail"
) -> RArray:
    """Sign covariance matrix about `location`, by default the spatial median."""
    return _compute_r_score_covariance(X, "sign", location, na_action)


@suggest_keywords
def SSCov(X: ArrayLike, na_action: NaAction = "fail") -> RArray:
    """Symmetrised sign covariance matrix."""
    return _compute_r_score_covariance(X, "symmsign", None, na_action)


@suggest_keywords
def RCov(X: ArrayLike, na_action: NaAction = "fail") -> RArray:
    """Rank covariance matrix."""
    return _compute_r_score_covariance(X, "rank", None, na_action)


@suggest_keywords
def SRCov(
    X: ArrayLike, location: ValueOrFunction = None, na_action: NaAction = "fail"
) -> RArray:
    """Signed-rank covariance matrix, by default about the Hodges-Lehmann estimate."""
    return _compute_r_score_covariance(X, "signrank", location, na_action)


@suggest_keywords
def to_shape(
    M: ArrayLike,
    determ: float | None = None,
    trace: float | None = None,
    first: float | None = None,
) -> RArray:
    """Scale `M` to the first of these that is given; by default to determinant 1."""
    matrix = read_sample(M, name="M")
    normalizations = (
        ("determ", "det", determ),
        ("trace", "trace", trace),
        ("first", "first", first),
    )
    for name, normalize, value in normalizations:
        if value is not None:
            target = validate_float(name, value, 0, sys.float_info.max)
            return RArray.from_array(normalize_scatter(matrix, normalize, target))
    return RArray.from_array(normalize_scatter(matrix, "det"))
