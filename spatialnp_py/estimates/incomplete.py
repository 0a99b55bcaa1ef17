"""M-estimators of location and scatter for rows with missing cells, by EM.

Each row enters through the marginal distribution of its k observed cells. With r the
row minus the center, completed by its conditional means, C the conditional covariance
and t the squared marginal distance, the scatter solves ``V = mean(w(t, k) r r' + C)``.
For Tyler's weights ``k / t`` this is the estimator of Frahm and Jaekel (2010), and for
t weights it is the maximum likelihood estimate. Cells must be missing completely at
random; the t and normal estimates need only "at random" if their model is true.

The symmetrized estimators solve the same equation for the differences of the rows.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._errors import ConvergenceWarning, InsufficientDataError, NoSolutionError
from .._input.keywords import warn_at_caller
from .._input.options import DEFAULT_MAX_ITER, SolverOptions
from .._input.sample import Sample
from .._numerics.equations import (
    apply_huber_weights,
    apply_t_weights,
    build_score_equation,
)
from .._numerics.fixed_point import FixedPointResult, solve_fixed_point
from .._numerics.linalg import (
    build_rank_deficient_error,
    try_cholesky,
    whiten_rows,
)
from .._numerics.parallel import ProgressBar
from .._numerics.rows import compute_row_norms
from .._tolerances import (
    EM_COLLAPSED_PIVOT_RTOL,
    EM_SIGN_DISTANCE_FLOOR,
    MAX_STANDARDIZED_VALUE,
)
from .._types import Floats, Integers
from .columns import (
    check_total_weight,
    compute_column_medians,
    find_nonzero_medians,
    get_row_weights,
    standardize_columns,
)
from .conditional import (
    IncompleteRows,
    find_unique_incomplete_rows,
)
from .incomplete_pairs import build_differences, build_walsh_averages
from .result import LocatedScatter, ScatterFit

# Each with the estimator that it applies to the differences.
_SYMMETRIZED_SCATTERS = {"symmsign": "sign", "symmt": "t", "symmhuber": "huber"}
MARGINALIZING_SCATTERS = ("sign", "t", "huber", "identity", *_SYMMETRIZED_SCATTERS)
# From the (n,) squared distances to the weights of the scatter and of the location.
_WeightFunction: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]


class _Parameters(NamedTuple):
    center: Floats  # (p,)
    factor: Floats  # (p, p), lower triangular


class EmModel(NamedTuple):
    """The estimator that the EM iteration solves for."""

    name: str  # one of `MARGINALIZING_SCATTERS`
    quantile: float = 0.9  # of Huber's weights
    df: float = 1  # of the t weights
    # The scatter is shrunk as if by this many rows with uncorrelated unit z-scores.
    prior_weight: float = 0.0
    # The same, for rows whose variances are the fit's own residual variances.
    residual_prior_weight: float = 0.0


def fit_incomplete_scatter(
    sample: Sample, model: EmModel, center: Floats | None, options: SolverOptions
) -> ScatterFit:
    """Fit the scatter of (n, p) rows with NaN cells, and `center` if it is None."""
    _check_no_steps(sample, options)
    _check_identifiable(sample)
    standardized, origin, scales = standardize_columns(sample, center)
    is_constant = np.nanmax(np.abs(standardized.values), axis=0) == 0
    if is_constant.any():
        raise build_rank_deficient_error(sample, int(is_constant.argmax()), 0, True)

    model = model._replace(residual_prior_weight=compute_bounding_prior(standardized))
    if model.name in _SYMMETRIZED_SCATTERS:
        result = _solve_for_differences(standardized, model, options)
        location = None
    else:
        result = solve_em_equations(standardized, model, center is None, options)
        location = origin + scales * result.state.center
    solution, n_iter, converged = result
    if not converged:
        # A solution that exists is found in far fewer than the default iterations.
        if n_iter < options.max_iter or n_iter >= DEFAULT_MAX_ITER:
            raise NoSolutionError(
                f"No solution exists for {sample.name}: too many points lie in a "
                "subspace, as happens with heavy ties, collinear columns or too few "
                "observed cells."
            )
        _warn_of_iteration_limit(sample, options)
    return ScatterFit(scales[:, None] * solution.factor, location, n_iter, converged)


def compute_bounding_prior(sample: Sample) -> float:
    """Return a `residual_prior_weight` κ under which the likelihood has a maximum.

    Let r variances of the scatter shrink to ε. A row with m missing cells fits that
    scatter if it meets ``max(r - m, 0)`` linear constraints, and then adds as many
    times ``-log(ε) / 2`` to the log-likelihood. The rows can all fit if the constraints
    do not outnumber the ``r (p - r + 1)`` parameters of a subspace. The prior adds
    ``κ p log(ε) / 2``, and κ is twice what cancels the gain, plus 1. It is 0 if no
    subspace fits, as when more than p rows are complete.
    """
    p = sample.p
    rows, weights, _ = find_unique_incomplete_rows(sample)
    missing_counts = np.count_nonzero(np.isnan(rows), axis=1)
    constraint_counts = np.bincount(missing_counts, None, p).cumsum().cumsum()
    gains = np.bincount(missing_counts, weights, p).cumsum().cumsum()
    codimensions = np.arange(1, p + 1)
    can_fit = constraint_counts <= codimensions * (p - codimensions + 1)
    if not can_fit.any():
        return 0.0
    return float(2 * gains[can_fit].max() / p + 1)


def _solve_for_differences(
    sample: Sample, model: EmModel, options: SolverOptions
) -> FixedPointResult[_Parameters]:
    """Solve the equation of a symmetrized `model`, for (n, p) z-scores."""
    check_total_weight(sample, 2)
    differences = build_differences(sample, options)
    if model.name == "symmsign":  # a tie has no direction
        is_untied = np.nan_to_num(differences.values).any(axis=1)
        differences = differences.take_rows(np.flatnonzero(is_untied))
    elif model.name == "symmhuber":  # it estimates the scatter of a row
        differences = differences.replace_values(differences.values / 2**0.5)
    # The pairs have fewer cells than the rows, so they may need a larger prior.
    pairs_per_row = differences.total_weight / sample.total_weight
    prior_weight = max(
        model.residual_prior_weight * pairs_per_row, compute_bounding_prior(differences)
    )
    model = model._replace(
        name=_SYMMETRIZED_SCATTERS[model.name], residual_prior_weight=prior_weight
    )
    return solve_em_equations(differences, model, False, options)


def fit_incomplete_location(
    sample: Sample, score: str, factor: Floats, options: SolverOptions
) -> LocatedScatter:
    """Fit the location of (n, p) rows with NaN cells, for the shape's fixed `factor`.

    It solves ``Σ w r = 0`` for the completed residuals r. For "identity" w is 1. For
    "sign" it is ``sqrt(k / t)``, so the sum of the marginal distances times √k is
    smallest. "signrank" applies that to the Walsh averages.
    """
    _check_no_steps(sample, options)
    if score == "signrank":
        sample = build_walsh_averages(sample, options)
    row_weights = get_row_weights(sample)
    observed_counts = np.count_nonzero(~np.isnan(sample.values), axis=1)
    origin = compute_column_medians(sample.values, sample.weights)
    # In these units of each column, a typical residual is near 1.
    scales = compute_row_norms(factor)
    rows = (sample.values - origin) / scales
    norms = compute_row_norms(np.nan_to_num(rows)) / observed_counts**0.5
    unit = find_nonzero_medians(norms[:, None], sample.weights)[0] or 1.0
    rows = (rows / unit).clip(-MAX_STANDARDIZED_VALUE, MAX_STANDARDIZED_VALUE)

    patterns = IncompleteRows(rows)
    whitening = np.linalg.inv(factor / scales[:, None]).T

    def compute_step(center: Floats) -> Floats:
        progress.advance()
        if len(factor) == 1:  # the identity, in any dimension
            residuals = whitened = np.nan_to_num(rows - center)
        else:
            precision = whitening @ whitening.T
            residuals, _ = patterns.complete_rows(center, precision, row_weights)
            whitened = residuals @ whitening
        weights = row_weights
        if score != "identity":
            floored = np.vecdot(whitened, whitened).clip(EM_SIGN_DISTANCE_FLOOR)
            weights = weights * np.sqrt(observed_counts / floored)
        return np.asarray(weights @ residuals / weights.sum())

    with ProgressBar("iteration") as progress:
        center, n_iter, converged = solve_fixed_point(
            np.zeros(sample.p),
            compute_step,
            np.add,
            tol=options.tol,
            max_iter=options.max_iter,
        )
    if not converged:
        _warn_of_iteration_limit(sample, options)
    return LocatedScatter(factor, origin + unit * scales * center, n_iter, converged)


def _warn_of_iteration_limit(sample: Sample, options: SolverOptions) -> None:
    warn_at_caller(
        f"The fit to {sample.name} did not converge to tol={options.tol:g} in "
        f"{options.max_iter} iterations.",
        ConvergenceWarning,
    )


def _check_no_steps(sample: Sample, options: SolverOptions) -> None:
    if options.steps is not None:
        raise ValueError(
            f"steps={options.steps} needs complete rows, but {sample.name} has missing "
            'values. Omit steps, or pass nan_policy="omit".'
        )


def _check_identifiable(sample: Sample) -> None:
    """Raise `InsufficientDataError` if the observed cells determine no scatter."""
    if sample.n <= sample.p:
        raise InsufficientDataError(
            f"{sample.name} has {sample.n} rows and {sample.p} columns, but an affine "
            "equivariant estimate needs more rows than columns. For wide data use "
            'regularized_tyler, SphericalPCA or spatial_location(shape="identity").'
        )
    is_observed = (~np.isnan(sample.values)).astype(float)
    unobserved_pairs = np.argwhere(is_observed.T @ is_observed == 0)
    if len(unobserved_pairs):
        first, second = map(sample.describe_column, unobserved_pairs[0])
        raise InsufficientDataError(
            f"No row has both {first} and {second}, so their covariance cannot be "
            "estimated. Drop one of them."
        )


def solve_em_equations(
    sample: Sample, model: EmModel, fit_location: bool, options: SolverOptions
) -> FixedPointResult[_Parameters]:
    """Iterate from the zero center and the identity scatter of (n, p) z-scores.

    A step, (p + 1, p), is in whitened coordinates: the Cholesky factor of the updated
    scatter with the logarithm of its diagonal, then the shift of the center. If the
    scatter collapses, the iteration ends early, unconverged.
    """
    p = sample.p
    rows = IncompleteRows(sample.values)
    row_weights = get_row_weights(sample)
    total_weight = row_weights.sum()
    compute_weights = _build_weight_function(model, rows.observed_counts, p)
    diagonal = np.diag_indices(p)
    failed_step = np.full((p + 1, p), np.inf)
    progress = ProgressBar("iteration")

    def compute_step(parameters: _Parameters) -> Floats:
        center, factor = parameters
        pivot_limits = EM_COLLAPSED_PIVOT_RTOL * np.maximum(
            compute_row_norms(factor), 1
        )
        if not (factor[diagonal] > pivot_limits).all():
            return failed_step
        progress.advance(1)
        whitening = whiten_rows(np.eye(p), factor)
        precision = whitening @ whitening.T
        completed, scatter_sum = rows.complete_rows(center, precision, row_weights)
        whitened = completed @ whitening
        squared_distances = np.einsum("ij,ij->i", whitened, whitened)
        scatter_weights, location_weights = compute_weights(squared_distances)
        scatter_weights = row_weights * scatter_weights
        location_weights = row_weights * location_weights

        scatter_sum[diagonal] += model.prior_weight
        scatter_sum[diagonal] += model.residual_prior_weight / precision[diagonal]
        scatter = whitening.T @ scatter_sum @ whitening
        scatter += (whitened.T * scatter_weights) @ whitened
        # The t weights sum to the total weight at the solution. Dividing by their sum
        # converges faster.
        divisor = scatter_weights.sum() if model.name == "t" else total_weight
        divisor += model.prior_weight + model.residual_prior_weight
        update = try_cholesky(scatter / divisor)
        if update is None:
            return failed_step
        log_pivots = np.log(update[diagonal])
        if model.name == "sign":
            # The shape has no scale. Give it one at which t / (t + k) has mean 1/2.
            fractions = squared_distances / (squared_distances + rows.observed_counts)
            log_pivots -= log_pivots.mean()
            log_pivots += 2 * (row_weights @ fractions / total_weight - 0.5)
        update /= update[diagonal].copy()
        update[diagonal] = log_pivots
        shift = np.zeros(p)
        if fit_location:
            shift = location_weights @ whitened / location_weights.sum()
        return np.vstack([update, shift])

    def apply_step(parameters: _Parameters, step: Floats) -> _Parameters:
        center, factor = parameters
        update = step[:p].copy()
        update[diagonal] = 1
        update *= np.exp(step[diagonal])
        return _Parameters(center + factor @ step[p], factor @ update)

    with progress:
        return solve_fixed_point(
            _Parameters(np.zeros(p), np.eye(p)),
            compute_step,
            apply_step,
            tol=options.tol,
            max_iter=options.max_iter,
        )


def _build_weight_function(
    model: EmModel, observed_counts: Integers, p: int
) -> _WeightFunction:
    """Give each row the complete-data weights of its own dimension k.

    Tyler's weights are capped within a small distance of the center. Otherwise a row
    with few observed cells could coincide with it, and have an infinite weight.
    """
    if model.name == "identity":
        ones = np.ones(len(observed_counts))
        return lambda squared_distances: (ones, ones)
    base = build_score_equation("sign", len(observed_counts))
    dimensions = range(1, p + 1)
    if model.name == "huber":
        equations = [apply_huber_weights(base, k, model.quantile) for k in dimensions]
    elif model.name == "t":
        equations = [apply_t_weights(base, k, model.df) for k in dimensions]
    else:
        equations = [
            base._replace(gain=k, floor=EM_SIGN_DISTANCE_FLOOR) for k in dimensions
        ]
    constants = [(e.gain, e.floor, e.offset, e.consistency) for e in equations]
    gains, floors, offsets, consistencies = np.array(constants)[observed_counts - 1].T

    def compute_weights(squared_distances: Floats) -> tuple[Floats, Floats]:
        weights = gains / (np.maximum(squared_distances, floors) + offsets)
        location_weights = weights if model.name == "t" else np.sqrt(weights)
        return weights / consistencies, location_weights

    return compute_weights
