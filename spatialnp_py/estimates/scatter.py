"""Shape matrices that make scores spherical, and M-estimators of scatter."""

from typing import Literal

from numpy.typing import ArrayLike

from .._errors import NoSolutionError
from .._input.keywords import document_shared_keywords
from .._input.options import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    NORMALIZATIONS,
    LagCount,
    SolverOptions,
    check_lags_applicable,
    validate_bool,
    validate_choice,
    validate_score,
    validate_solver_options,
)
from .._input.sample import Sample
from .._input.tables import read_sample
from .._input.validation import read_cholesky_factor
from .._numerics.equations import EquationSolution
from .._numerics.linalg import compute_shape_matrix
from .._numerics.pairing import resolve_lag_count, resolve_score_lag_count
from .._types import (
    Center,
    Floats,
    MarginalNanPolicy,
    NanPolicy,
    Normalize,
    Seed,
    WeightFunction,
    Workers,
)
from .columns import has_missing_cells
from .incomplete_pairs import limit_incomplete_lags
from .registry import (
    PAIRWISE_SCATTERS,
    SYMMETRIZED_M_ESTIMATORS,
    ScatterOptions,
    build_scatter_matrix,
    fit_scatter,
    validate_scatter_options,
)
from .result import Estimate, ScatterFit, build_estimate
from .score_fit import CENTERED_SCORES, fit_center_and_shape, validate_score_center

_TITLES = {
    "sign": "Tyler's shape",
    "symmsign": "Dümbgen's shape",
    "rank": "Spatial rank shape",
    "signrank": "Spatial signed-rank shape",
    "identity": "Shape of the covariance",
    "huber": "Huber M-estimate",
    "symmhuber": "Symmetrized Huber M-estimate",
    "t": "t M-estimate",
    "symmt": "Symmetrized t M-estimate",
    "symm": "Symmetrized M-estimate",
}


@document_shared_keywords
def spatial_shape(
    X: ArrayLike,
    *,
    score: Literal["sign", "symmsign", "rank", "signrank", "identity"] = "sign",
    center: Center = "estimate",
    normalize: Normalize = "det",
    weights: ArrayLike | None = None,
    n_lags: LagCount = "auto",
    shuffle: bool = True,
    rng: Seed = 0,
    init: ArrayLike | None = None,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: MarginalNanPolicy = "raise",
    workers: Workers = None,
) -> Estimate:
    """Estimate the shape: the covariance up to size, with no moments assumed.

    It is the matrix that whitens the data so that their scores are spherical.

    Parameters
    ----------
    %(X)s
    score : {"sign", "symmsign", "rank", "signrank", "identity"}, default="sign"
        "sign" gives Tyler's shape about a fixed centre, and the
        Hettmansperger-Randles shape about an estimated one. "symmsign" gives
        Dümbgen's.
    %(center)s
    normalize : {"det", "trace", "first"}, default="det"
        Make the determinant 1, the trace n_features, or the first entry 1.
    %(weights)s
    %(n_lags)s
    %(shuffle)s
    %(init)s
    %(iteration)s
    %(common_marginalize)s

    Returns
    -------
    Estimate

    Raises
    ------
    NoSolutionError
        If too many points lie in a subspace. The message names its columns.

    Notes
    -----
    In R: ``spatial.shape``, ``signs.shape``, ``symmsign.shape``,
    ``symmsign.shape.inc``, ``rank.shape`` and ``signrank.shape``. Time grows
    linearly with the number of rows for "sign", and otherwise with the pairs.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((5000, 2)) * [4, 1]
    >>> np.diag(spatial_shape(X, normalize="first").scatter).round(2).tolist()
    [1.0, 0.06]
    """
    score_name = validate_score(score)
    validate_choice("normalize", normalize, NORMALIZATIONS)
    sample = read_sample(
        X, nan_policy=nan_policy, weights=weights, allow_marginalize=True
    )
    options = validate_solver_options(
        tol, max_iter, steps, workers, n_lags=n_lags, shuffle=shuffle, rng=rng
    )
    is_pairwise = score_name in PAIRWISE_SCATTERS
    check_lags_applicable(
        is_pairwise, options, 'score="symmsign", "rank" or "signrank"'
    )
    if options.seed is None and options.n_lags and score_name != "symmsign":
        raise ValueError(
            f'shuffle=False applies to score="symmsign" only; got score={score!r}.'
        )
    fixed_center = validate_score_center(score_name, center, sample)
    start_factor = _read_start_factor(init, sample)

    solution: EquationSolution | ScatterFit
    if has_missing_cells(sample.values):
        options = limit_incomplete_lags(sample, options)
        solution = fit_scatter(
            sample, score_name, options, ScatterOptions(fixed_center)
        )
    else:
        solution = fit_center_and_shape(
            sample, score_name, fixed_center, None, options, start_factor=start_factor
        )
    title = _TITLES[score_name]
    if score_name == "sign" and fixed_center is None:
        title = "Hettmansperger-Randles shape"
    return build_estimate(
        title,
        sample,
        solution,
        location=solution.location if score_name in CENTERED_SCORES else None,
        scatter=compute_shape_matrix(solution.factor, normalize),
        lag_count=resolve_score_lag_count(sample.values, options, score_name),
    )


def _read_start_factor(init: ArrayLike | None, sample: Sample) -> Floats | None:
    """Return the Cholesky factor of `init`, or None if it was omitted."""
    if init is None:
        return None
    return read_cholesky_factor(init, sample, "init")


def _estimate_m_scatter(
    sample: Sample,
    name: str,
    scatter_options: ScatterOptions,
    options: SolverOptions,
    init: ArrayLike | None,
    center: Center = "estimate",
) -> Estimate:
    """Validate `center` and `init`, fit the M-estimator `name` and label the result."""
    is_symmetrized = name in SYMMETRIZED_M_ESTIMATORS
    check_lags_applicable(is_symmetrized, options, "symmetrized=True")
    # `center` is validated as for a score of differences, or of centred rows.
    analogous_score = "symmsign" if is_symmetrized else "identity"
    scatter_options = scatter_options._replace(
        center=validate_score_center(analogous_score, center, sample),
        start_factor=_read_start_factor(init, sample),
    )
    if is_symmetrized:
        options = limit_incomplete_lags(sample, options)
    fit = fit_scatter(sample, name, options, scatter_options)
    return build_estimate(
        _TITLES[name],
        sample,
        fit,
        location=fit.location,
        scatter=build_scatter_matrix(fit.factor, sample),
        lag_count=resolve_lag_count(sample.values, options) if is_symmetrized else None,
    )


@document_shared_keywords
def huber_scatter(
    X: ArrayLike,
    *,
    quantile: float = 0.9,
    symmetrized: bool = False,
    center: Center = "estimate",
    weights: ArrayLike | None = None,
    n_lags: LagCount = "auto",
    shuffle: bool = True,
    rng: Seed = 0,
    init: ArrayLike | None = None,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: MarginalNanPolicy = "raise",
    workers: Workers = None,
) -> Estimate:
    """Huber's M-estimate, which equals the covariance at the normal model.

    Parameters
    ----------
    %(X)s
    quantile : float in (0, 1], default=0.9
        Fraction of normal data that keep their full weight.
    symmetrized : bool, default=False
        Use differences of rows. The scatter then needs no centre, and is
        diagonal for independent columns.
    %(center)s
    %(weights)s
    %(n_lags)s
    %(shuffle)s
    %(init)s
    %(iteration)s
    %(common_marginalize)s

    Returns
    -------
    Estimate

    Notes
    -----
    In R: ``mvhuberM``, ``symmhuber`` and ``symmhuber.inc``.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((5000, 2)) * [2, 1]
    >>> X[0] = 1e9
    >>> np.diag(huber_scatter(X).scatter).round().tolist()
    [4.0, 1.0]
    """
    options = validate_solver_options(
        tol, max_iter, steps, workers, n_lags=n_lags, shuffle=shuffle, rng=rng
    )
    sample = read_sample(
        X, nan_policy=nan_policy, weights=weights, allow_marginalize=True
    )
    name = "symmhuber" if validate_bool("symmetrized", symmetrized) else "huber"
    scatter_options = validate_scatter_options(quantile=quantile)
    return _estimate_m_scatter(sample, name, scatter_options, options, init, center)


@document_shared_keywords
def t_scatter(
    X: ArrayLike,
    *,
    df: float = 1,
    symmetrized: bool = False,
    center: Center = "estimate",
    weights: ArrayLike | None = None,
    n_lags: LagCount = "auto",
    shuffle: bool = True,
    rng: Seed = 0,
    init: ArrayLike | None = None,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: MarginalNanPolicy = "raise",
    workers: Workers = None,
) -> Estimate:
    """Maximum likelihood estimate under a multivariate t distribution.

    Parameters
    ----------
    %(X)s
    df : float, default=1
        Degrees of freedom, above 0. Fewer give more resistance to outliers.
    symmetrized : bool, default=False
        Fit the differences of rows. As in R the result is their scatter, not
        half of it.
    %(center)s
    %(weights)s
    %(n_lags)s
    %(shuffle)s
    %(init)s
    %(iteration)s
    %(common_marginalize)s

    Returns
    -------
    Estimate

    Notes
    -----
    In R: ``symm.mvtmle`` and ``symm.mvtmle.inc``.

    Examples
    --------
    >>> x = 3 * np.random.default_rng(0).standard_cauchy(50_000)
    >>> t_scatter(x, df=1).scatter.round().tolist()
    [[9.0]]
    """
    options = validate_solver_options(
        tol, max_iter, steps, workers, n_lags=n_lags, shuffle=shuffle, rng=rng
    )
    sample = read_sample(
        X, nan_policy=nan_policy, weights=weights, allow_marginalize=True
    )
    name = "symmt" if validate_bool("symmetrized", symmetrized) else "t"
    scatter_options = validate_scatter_options(df=df)
    return _estimate_m_scatter(sample, name, scatter_options, options, init, center)


@document_shared_keywords
def symmetrized_scatter(
    X: ArrayLike,
    weight: WeightFunction,
    *,
    weights: ArrayLike | None = None,
    n_lags: LagCount = "auto",
    shuffle: bool = True,
    rng: Seed = 0,
    init: ArrayLike | None = None,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: NanPolicy = "raise",
) -> Estimate:
    """Symmetrised M-estimate of scatter with a custom weight function.

    Solves ``V = mean(weight(t) * d d')`` over the differences d of rows, where
    ``t = d' inv(V) d`` (Sirkiä 2007, section 3.3).

    Parameters
    ----------
    %(X)s
    weight : callable
        Maps an array of positive squared distances t to their weights. A unique
        solution needs ``t * weight(t)`` to increase, and to exceed n_features.
    %(weights)s
    %(n_lags)s
    %(shuffle)s
    %(init)s
    %(iteration)s
    nan_policy : {"raise", "omit"}, default="raise"
        Whether incomplete rows raise ValueError or are dropped.

    Returns
    -------
    Estimate

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((50, 2))
    >>> custom = symmetrized_scatter(X, lambda t: (3 + 2) / (3 + t))
    >>> np.allclose(custom.scatter, t_scatter(X, df=3, symmetrized=True).scatter)
    True
    """
    if not callable(weight):
        raise TypeError(
            f"weight must be a function of squared distances; got {weight!r}."
        )
    sample = read_sample(X, nan_policy=nan_policy, weights=weights)
    options = validate_solver_options(
        tol, max_iter, steps, n_lags=n_lags, shuffle=shuffle, rng=rng
    )
    scatter_options = ScatterOptions(weight=weight)
    try:
        return _estimate_m_scatter(sample, "symm", scatter_options, options, init)
    except NoSolutionError as error:
        raise NoSolutionError(
            "No solution exists for X with this weight. Either t * weight(t) never "
            f"exceeds the number of columns, {sample.p}, or too many points lie in a "
            f"subspace. {error.diagnosis}".rstrip()
        ) from error
