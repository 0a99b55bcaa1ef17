"""Scatter estimators, selected by name or supplied as a function."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from .._errors import (
    DataError,
    InsufficientDataError,
    NoSolutionError,
    RankDeficientError,
)
from .._input.options import SolverOptions, validate_float, validate_score
from .._input.sample import Sample
from .._input.size_checks import check_more_rows_than_columns
from .._input.validation import read_cholesky_factor, validate_vector
from .._numerics.equations import (
    apply_huber_weights,
    apply_t_weights,
    build_score_equation,
)
from .._numerics.linalg import (
    build_rank_deficient_error,
    build_variance_range_error,
    compute_gram_factor,
    whiten_rows,
)
from .._numerics.rows import compute_row_norms
from .._numerics.solve import solve_equation
from .._tolerances import MAX_SQUARABLE_MAGNITUDE, MIN_SQUARABLE_MAGNITUDE
from .._types import Floats, Integers, WeightFunction
from .columns import (
    check_total_weight,
    compute_column_medians,
    has_missing_cells,
    scale_by_root_weights,
    subtract_column_means,
)
from .conditional import condition_on_observed
from .diagnosis import add_diagnosis
from .fallback import fit_with_fallback
from .incomplete import (
    MARGINALIZING_SCATTERS,
    EmModel,
    fit_incomplete_location,
    fit_incomplete_scatter,
)
from .pdc import PDC_KINDS, compute_pdc_matrix, scale_pdc_rows
from .result import LocatedScatter, ScatterFit
from .reweighted import fit_reweighted_scatter
from .score_fit import (
    CENTERED_SCORES,
    compute_weighted_covariance_factor,
    fit_center_and_shape,
)

ScatterName: TypeAlias = Literal[
    "sign", "symmsign", "rank", "signrank", "huber", "symmhuber", "t", "symmt",
    "identity", "cov", "cov4", "pdc", "spdc", "lspdc", "maxpdc", "rpdc",
]  # fmt: skip
# It returns a matrix, an `Estimate` or a fitted scikit-learn covariance estimator.
ScatterFunction: TypeAlias = Callable[[Floats], Any]
Scatter: TypeAlias = ScatterName | ScatterFunction
ValidatedScatter: TypeAlias = str | ScatterFunction

SHAPE_SCATTERS = ("sign", "symmsign", "rank", "signrank")  # defined only up to scale
M_ESTIMATORS = ("huber", "symmhuber", "t", "symmt")
EQUIVARIANT_SCATTERS = (*SHAPE_SCATTERS, *M_ESTIMATORS, "identity", "cov4")
SCATTER_NAMES = (*EQUIVARIANT_SCATTERS, *PDC_KINDS)
# These sum over pairs of rows, and so accept n_lags.
PAIRWISE_SCATTERS = ("symmsign", "rank", "signrank", "symmhuber", "symmt")
# "symm" is internal: it takes its weight function from `ScatterOptions.weight`.
SYMMETRIZED_M_ESTIMATORS = ("symmhuber", "symmt", "symm")


class ScatterOptions(NamedTuple):
    """Options of the named scatters. Each ignores those that do not apply to it."""

    center: Floats | None = None  # None estimates it
    quantile: float = 0.9  # of Huber's weights
    df: float = 1  # of the t weights
    weight: WeightFunction | None = None
    start_center: Floats | None = None
    start_factor: Floats | None = None


_DEFAULT_SCATTER_OPTIONS = ScatterOptions()


def validate_scatter_options(
    center: Floats | None = None, quantile: float = 0.9, df: float = 1
) -> ScatterOptions:
    """Validate `quantile` and `df`. `center` must already be validated."""
    return ScatterOptions(
        center,
        quantile=validate_float("quantile", quantile, 0, 1),
        df=validate_float("df", df, 0),
    )


def validate_scatter(scatter: Scatter, parameter_name: str) -> ValidatedScatter:
    """Return the canonical name of an affine equivariant scatter, or a callable."""
    if callable(scatter):
        return scatter
    return validate_score(scatter, EQUIVARIANT_SCATTERS, parameter_name, "a function")


def check_rows_for_model(sample: Sample, model_name: str) -> None:
    """Raise `InsufficientDataError` if n ≤ p, which makes every scatter singular."""
    if sample.n <= sample.p:
        raise InsufficientDataError(
            f"{sample.name} has {sample.n} sample(s) and {sample.p} columns, but "
            f"{model_name} needs more rows than columns. Reduce them with SphericalPCA."
        )


def fit_scatter(
    sample: Sample,
    scatter: ValidatedScatter,
    options: SolverOptions,
    scatter_options: ScatterOptions = _DEFAULT_SCATTER_OPTIONS,
) -> ScatterFit:
    """Estimate a scatter. The scale of one of the `SHAPE_SCATTERS` is arbitrary.

    The sample may have frequency weights and, for the `MARGINALIZING_SCATTERS`,
    missing cells.
    """
    if has_missing_cells(sample.values):
        return _fit_marginal_scatter(sample, scatter, options, scatter_options)
    if callable(scatter):
        return _call_scatter_function(scatter, sample)
    if scatter in SHAPE_SCATTERS:
        return _fit_shape(sample, scatter, options, scatter_options)
    check_more_rows_than_columns(sample, "estimating a scatter")
    if scatter in (*M_ESTIMATORS, "symm"):
        return _fit_m_estimator(sample, scatter, options, scatter_options)
    return _compute_moment_scatter(sample, scatter)


def _fit_marginal_scatter(
    sample: Sample,
    scatter: ValidatedScatter,
    options: SolverOptions,
    scatter_options: ScatterOptions,
) -> ScatterFit:
    """Fit a sample that has missing cells. "identity" has the divisor n - 1."""
    if not isinstance(scatter, str) or scatter not in MARGINALIZING_SCATTERS:
        raise ValueError(
            f'{sample.name} has missing values, and nan_policy="marginalize" supports '
            f"only the scatters {MARGINALIZING_SCATTERS}; got {scatter!r}."
        )
    model = EmModel(scatter, scatter_options.quantile, scatter_options.df)
    try:
        fit = fit_incomplete_scatter(sample, model, scatter_options.center, options)
    except NoSolutionError as error:
        raise add_diagnosis(error, sample, scatter_options.center) from None
    n = sample.total_weight
    if scatter == "identity" and n > 1:
        return fit._replace(factor=fit.factor * (n / (n - 1)) ** 0.5)
    return fit


def _fit_shape(
    sample: Sample, score: str, options: SolverOptions, scatter_options: ScatterOptions
) -> ScatterFit:
    """Fit the shape for which the scores of the whitened rows are spherical."""
    solution = fit_center_and_shape(
        sample,
        score,
        scatter_options.center,
        None,
        options,
        start_center=scatter_options.start_center,
        start_factor=scatter_options.start_factor,
    )
    location = solution.location if score in CENTERED_SCORES else None
    return ScatterFit(
        solution.factor, location, int(solution.n_iter), bool(solution.converged)
    )


def _fit_m_estimator(
    sample: Sample, name: str, options: SolverOptions, scatter_options: ScatterOptions
) -> ScatterFit:
    """Solve ``V = mean(w(d' inv(V) d) d d')`` for the weight function w of `name`.

    The vectors d are the centred rows or, for a symmetrised estimator, the differences
    of pairs of rows (Sirkiä 2007, section 3.3).
    """
    is_symmetrized = name in SYMMETRIZED_M_ESTIMATORS
    fit_location = scatter_options.center is None and not is_symmetrized
    equation = build_score_equation(
        "symmsign" if is_symmetrized else "sign",
        sample.n,
        fit_location=fit_location,
        fit_shape=True,
    )
    if name in ("huber", "symmhuber"):
        equation = apply_huber_weights(equation, sample.p, scatter_options.quantile)
    elif name in ("t", "symmt"):
        equation = apply_t_weights(equation, sample.p, scatter_options.df)
    else:
        equation = equation._replace(scaled=True)

    center = scatter_options.start_center if fit_location else scatter_options.center
    factor = scatter_options.start_factor
    if options.steps is not None:
        # As in R, a k-step estimate starts from the covariance and the mean.
        if factor is None:
            factor = compute_weighted_covariance_factor(sample)
        if center is None:
            center = np.average(sample.values, axis=0, weights=sample.weights)
    if is_symmetrized:
        check_total_weight(sample, 2)
    try:
        solution = solve_equation(
            sample,
            equation,
            options,
            center=None if is_symmetrized else center,
            factor=factor,
            weights=sample.weights,
            weight_function=scatter_options.weight,
        )
    except NoSolutionError as error:
        raise add_diagnosis(error, sample, scatter_options.center) from None
    location = None if is_symmetrized else solution.location
    return ScatterFit(
        solution.factor, location, int(solution.n_iter), bool(solution.converged)
    )


def _compute_moment_scatter(sample: Sample, name: str) -> ScatterFit:
    """Return the mean, with the covariance, "cov4" or "lspdc" in the data's units.

    In those units the other `PDC_KINDS` are multiples of the covariance.
    """
    centered = subtract_column_means(sample.values, sample.weights)
    factor = compute_weighted_covariance_factor(sample)
    if name == "cov4":
        factor = factor @ compute_cov4_factor(whiten_rows(centered, factor), sample)
    elif name == "lspdc":
        scaled = scale_pdc_rows(sample, name)
        scaled_factor = np.linalg.cholesky(
            compute_pdc_matrix(scaled.rows, name, sample.weights)
        )
        factor = scaled.divisors[:, None] * scaled_factor
    mean = sample.values[0] - centered[0]
    return ScatterFit(factor, mean)


def _call_scatter_function(function: ScatterFunction, sample: Sample) -> ScatterFit:
    """Call a user's function on a copy of the rows, and validate its result."""
    if sample.weights is not None:
        raise ValueError("Frequency weights need a named scatter, not a function.")
    result = function(sample.values.copy())
    matrix: Any = getattr(result, "scatter", getattr(result, "covariance_", result))
    location = getattr(result, "location", getattr(result, "location_", None))
    if np.shape(matrix) == (sample.n, sample.n):
        raise ValueError(
            f"The scatter function returned shape {np.shape(matrix)} instead of "
            f"{(sample.p, sample.p)}, so it treats the rows as variables. For np.cov, "
            'pass "cov" or lambda X: np.cov(X, rowvar=False).'
        )
    unlabelled = Sample(sample.values, sample.name)
    factor = read_cholesky_factor(
        np.atleast_2d(matrix), unlabelled, "The scatter function's result"
    )
    if location is not None:
        location = validate_vector(
            location, unlabelled, "The scatter function's location"
        )
    return ScatterFit(factor, location)


def build_scatter_matrix(factor: Floats, sample: Sample) -> Floats:
    """Return ``factor @ factor.T``, or raise if it would underflow or overflow."""
    minimum = min(factor.diagonal().tolist())
    maximum = np.abs(factor).max()
    if not MIN_SQUARABLE_MAGNITUDE < minimum <= maximum < MAX_SQUARABLE_MAGNITUDE:
        raise build_variance_range_error(sample)
    return factor @ factor.T


def compute_cov4_factor(whitened: Floats, sample: Sample) -> Floats:
    """Return the Cholesky factor of cov4, ``mean(|z|² z z') / (p + 2)``.

    The rows z of `whitened`, (n, p), have zero mean and identity covariance. For normal
    data the scatter is then the identity too.
    """
    weighted = whitened * compute_row_norms(whitened)[:, None]
    weighted = scale_by_root_weights(weighted, sample.weights)
    divisor = sample.total_weight * (sample.p + 2)
    factor: Floats = compute_gram_factor(weighted, sample) / divisor**0.5
    return factor


def fit_spatial_median(
    sample: Sample, factor: Floats, options: SolverOptions
) -> Floats:
    """Return the (p,) point m that minimises ``Σ |inv(factor) (x_i - m)|``."""
    if has_missing_cells(sample.values):
        return fit_incomplete_location(sample, "sign", factor, options).location
    return fit_center_and_shape(sample, "sign", None, factor, options).location


def fit_located_scatter(
    sample: Sample,
    scatter: ValidatedScatter,
    options: SolverOptions,
    scatter_options: ScatterOptions = _DEFAULT_SCATTER_OPTIONS,
) -> LocatedScatter:
    """Estimate a scatter. If it has no centre, add the spatial median in its metric."""
    fit = fit_scatter(sample, scatter, options, scatter_options)
    if scatter_options.center is not None:
        location = scatter_options.center
    elif fit.location is not None:
        location = fit.location
    else:
        location = fit_spatial_median(sample, fit.factor, options)
    return LocatedScatter(fit.factor, location, fit.n_iter, fit.converged)


def fit_scatter_with_fallback(
    sample: Sample,
    scatter: ValidatedScatter,
    options: SolverOptions,
    scatter_options: ScatterOptions = _DEFAULT_SCATTER_OPTIONS,
    *,
    fit_fallback: Callable[[], LocatedScatter] | None = None,
    describe_failure: Callable[[], str] | None = None,
) -> tuple[LocatedScatter, bool]:
    """Return `fit_located_scatter`, or with a warning `fit_reweighted_scatter`.

    The flag is True after a fallback, whose scatter estimates the covariance of normal
    data. If `sample` holds combinations of the user's columns, `fit_fallback` and
    `describe_failure` fit and name the original columns, in which ties are evident.
    """
    errors: tuple[type[DataError], ...] = (NoSolutionError,)
    if fit_fallback is not None or has_missing_cells(sample.values):
        errors = (NoSolutionError, RankDeficientError)  # these fallbacks have full rank

    def fit_standardized(method: str) -> LocatedScatter:
        if method == "diagonal" and fit_fallback is not None:
            return fit_fallback()
        if method == "diagonal":
            return fit_reweighted_scatter(sample, scatter_options.center, options)
        try:
            return fit_located_scatter(sample, scatter, options, scatter_options)
        except errors as error:
            if describe_failure is not None:
                error.diagnosis = describe_failure()
            raise

    fit, method = fit_with_fallback(
        fit_standardized,
        "inner",
        sample.name,
        errors=errors,
        description="a reweighted covariance from diagonal standardization",
    )
    return fit, method != "inner"


def fit_scaled_scatter(
    sample: Sample, scatter: ValidatedScatter, options: SolverOptions
) -> tuple[Floats, Floats]:
    """Return the (p, p) factor and the (p,) center of a scatter with a scale."""
    fit = fit_located_scatter(sample, scatter, options)
    if scatter not in SHAPE_SCATTERS:
        return fit.factor, fit.location
    return fit.factor * estimate_shape_scale(sample, fit), fit.location


def estimate_shape_scale(sample: Sample, fit: LocatedScatter) -> float:
    """Return the multiplier of a shape's factor that matches the normal covariance."""
    centered = sample.values - fit.location
    if not centered.any():
        raise build_rank_deficient_error(sample, 0, 0, is_constant=True)
    if not has_missing_cells(centered):
        distances = compute_row_norms(whiten_rows(centered, fit.factor))
        return estimate_consistency_scale(distances, sample.p, sample.weights)
    moments = condition_on_observed(centered, fit.factor)
    return estimate_consistency_scale(
        np.sqrt(moments.squared_distances), moments.observed_counts, sample.weights
    )


def estimate_consistency_scale(
    distances: Floats, dimensions: int | Integers, weights: Floats | None
) -> float:
    """Return s for which half of the ``(distances / s)²`` exceed the median of χ².

    `dimensions` are its degrees of freedom, for all of the (n,) distances or for each.
    If most distances are zero, the mean is matched instead.
    """
    from scipy import special

    # Dividing by a typical distance first prevents overflow in the squares.
    unit = compute_column_medians(distances[:, None], weights)[0] or distances.max()
    squares = np.minimum(distances / unit, MAX_SQUARABLE_MAGNITUDE) ** 2
    ratios = squares / special.chdtri(dimensions, 0.5)
    variance_ratio = compute_column_medians(ratios[:, None], weights)[0]
    if variance_ratio == 0:
        variance_ratio = np.average(squares / dimensions, weights=weights)
    return float(unit * variance_ratio**0.5)
