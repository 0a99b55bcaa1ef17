"""Fit the centre and the shape that standardise a sample for a given score.

Outer standardisation passes the identity as the shape. Inner standardisation
estimates the shape.
"""

import numpy as np

from .._errors import NoSolutionError
from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.size_checks import check_more_rows_than_columns
from .._input.validation import validate_center
from .._numerics import univariate
from .._numerics.equations import EquationSolution, build_score_equation
from .._numerics.linalg import (
    compute_covariance_factor,
    compute_gram_factor,
    compute_symmetric_root_rotation,
    whiten_rows,
)
from .._numerics.medians import compute_medians
from .._numerics.solve import solve_equation
from .._types import Center, Floats
from .columns import (
    check_total_weight,
    compute_weighted_ranks,
    compute_weighted_untied_fraction,
    compute_weighted_walsh_median,
    scale_by_root_weights,
    subtract_column_means,
)
from .diagnosis import add_diagnosis

# The other scores depend only on differences of rows.
CENTERED_SCORES = ("sign", "signrank", "identity")
# With more rows, starting Hodges-Lehmann near the spatial median saves time.
_MAX_ROWS_WITHOUT_WARM_START = 300
_NOT_COMPUTED = np.zeros((0, 0))


def fit_center_and_shape(
    sample: Sample,
    score: str,
    center: Floats | None,
    factor: Floats | None,
    options: SolverOptions,
    *,
    return_scores: bool = False,
    return_score_scatter: bool = False,
    start_center: Floats | None = None,
    start_factor: Floats | None = None,
    weights: Floats | None = None,
) -> EquationSolution:
    """Estimate whichever of `center` and `factor` is None, and score the rows.

    Let S hold the scores of the whitened rows ``inv(factor) (x_i - center)``. The
    centre makes the mean of S zero, and the factor makes S'S proportional to the
    identity (Sirkiä 2007).

    Parameters
    ----------
    sample : Sample
        Values of shape (n, p), or (m, n, p) for a stack of samples.
    score : {"sign", "symmsign", "rank", "signrank", "identity"}
    center : ndarray of shape (p,), or None
    factor : ndarray of shape (p, p), or None
        The Cholesky factor of the shape, or `IDENTITY_FACTOR`.
    options : SolverOptions
    return_scores, return_score_scatter : bool
        Whether the solution includes S, and the mean outer product of the scores.
    start_center, start_factor : ndarray, optional
        Starting values. With ``options.steps``, the defaults are the sample's mean
        and covariance.
    weights : ndarray of shape (n,), optional
        Frequency weights of the rows; by default those of `sample`.
    """
    if weights is not None:
        sample = sample._replace(weights=weights)
    weights = sample.weights
    if score == "identity":
        return _fit_mean_and_covariance(sample, center, factor, return_scores)
    if weights is not None and score != "sign":
        check_total_weight(sample, 2)
    if sample.p == 1:
        return _fit_univariate(
            sample.values[..., 0], score, center, weights, return_scores
        )

    fit_location = center is None and score in CENTERED_SCORES
    fit_shape = factor is None
    if fit_location:
        center = start_center
        if center is None and options.steps is not None:
            center = np.average(sample.values, axis=0, weights=weights)
    if fit_shape:
        factor = start_factor
        if factor is None and options.steps is not None:
            check_more_rows_than_columns(sample)
            factor = compute_weighted_covariance_factor(sample)

    # For a known shape, this centre is the spatial median of the Walsh averages.
    uses_walsh_averages = score == "signrank" and fit_location and not fit_shape
    if uses_walsh_averages and center is None:
        center = _approximate_hodges_lehmann(sample, factor, options)
    equation = build_score_equation(
        "walsh" if uses_walsh_averages else score,
        sample.n,
        fit_location=fit_location,
        fit_shape=fit_shape,
    )
    try:
        solution = solve_equation(
            sample,
            equation,
            options,
            center=center,
            factor=factor,
            weights=weights,
            return_scores=return_scores and not uses_walsh_averages,
            return_score_scatter=return_score_scatter,
        )
    except NoSolutionError as error:
        if not fit_shape:
            raise
        raise add_diagnosis(error, sample, None if fit_location else center) from None
    if uses_walsh_averages and return_scores:
        signed_ranks = fit_center_and_shape(
            sample, score, solution.location, factor, options, return_scores=True
        ).scores
        return solution._replace(scores=signed_ranks)
    return solution


def compute_weighted_covariance_factor(sample: Sample) -> Floats:
    """Return the Cholesky factor of the covariance, with the divisor n - 1.

    n is the total weight. If it is at most 1, the weights are proportions, and the
    divisor is n.
    """
    if sample.weights is None:
        return compute_covariance_factor(sample)
    n = sample.total_weight
    divisor = n - 1 if n > 1 and not np.isclose(n, 1) else n
    centered = subtract_column_means(sample.values, sample.weights)
    return compute_gram_factor(
        scale_by_root_weights(centered, sample.weights / divisor), sample
    )


def _approximate_hodges_lehmann(
    sample: Sample, factor: Floats | None, options: SolverOptions
) -> Floats | None:
    """Return a coarse spatial median as a start; None for a stack or a small sample.

    It costs O(n), and saves an O(n²) iteration over the pairs.
    """
    if sample.values.ndim != 2 or sample.n <= _MAX_ROWS_WITHOUT_WARM_START:
        return None
    coarse_options = SolverOptions(tol=1.0, workers=options.workers)
    return fit_center_and_shape(sample, "sign", None, factor, coarse_options).location


def _fit_mean_and_covariance(
    sample: Sample,
    center: Floats | None,
    factor: Floats | None,
    return_scores: bool,
) -> EquationSolution:
    """Standardise for the identity score, whose solution has a closed form.

    The covariance has the divisor n - 1. With a fixed `center`, it is n.
    """
    weights = sample.weights
    if center is None:
        location = np.average(sample.values, axis=-2, weights=weights)
    else:
        location = center
    centered = sample.values - location[..., None, :]
    if factor is None:
        check_more_rows_than_columns(sample)
        if center is None:
            factor = compute_weighted_covariance_factor(sample)
        else:
            gram_factor = compute_gram_factor(
                scale_by_root_weights(centered, weights), sample
            )
            factor = gram_factor / sample.total_weight**0.5
    scores = whiten_rows(centered, factor) if return_scores else _NOT_COMPUTED
    return EquationSolution(
        location, factor, scores, _NOT_COMPUTED, n_iter=0, converged=True
    )


def _fit_univariate(
    values: Floats,
    score: str,
    center: Floats | None,
    weights: Floats | None,
    return_scores: bool,
) -> EquationSolution:
    """Standardise one variable, (..., n), by sorting. Its shape is always 1."""
    stack_shape = values.shape[:-1]
    if center is None:
        center = _compute_univariate_center(values, score, weights).reshape(
            *stack_shape, 1
        )
    else:
        center = np.full((*stack_shape, 1), center)

    scores = _NOT_COMPUTED
    score_scatter = _NOT_COMPUTED
    if score == "symmsign" and weights is not None:
        score_scatter = np.array([[compute_weighted_untied_fraction(values, weights)]])
    elif score == "symmsign":
        score_scatter = univariate.compute_untied_pair_fraction(values)[..., None, None]
    elif return_scores:
        scores = _compute_univariate_scores(values, score, center, weights)[..., None]
    factor = np.ones((*stack_shape, 1, 1))
    return EquationSolution(
        center,
        factor,
        scores,
        score_scatter,
        n_iter=np.zeros(stack_shape),
        converged=np.full(stack_shape, True),
    )


def _compute_univariate_center(
    values: Floats, score: str, weights: Floats | None
) -> Floats:
    """Return the median along the last axis; for "signrank", of the Walsh averages."""
    if score == "signrank" and weights is not None:
        return np.array(compute_weighted_walsh_median(values, weights))
    if score == "signrank":
        samples = values.reshape(-1, values.shape[-1])
        walsh_averages = map(univariate.build_walsh_averages, samples)
        return np.array([averages.compute_median() for averages in walsh_averages])
    if weights is None:
        return compute_medians(values)
    return np.array(univariate.compute_weighted_median(values, weights))


def _compute_univariate_scores(
    values: Floats, score: str, center: Floats, weights: Floats | None
) -> Floats:
    """Return the ranks, signs or signed ranks of `values`, (..., n)."""
    if score == "sign":
        return univariate.compute_univariate_signs(values, center)
    if score == "rank":
        ranks = univariate.compute_univariate_ranks(values)
    else:
        ranks = univariate.compute_univariate_signed_ranks(values, center)
    if weights is None:
        return ranks
    # The unweighted ranks have the same order, with ties already resolved for rounding.
    if score == "rank":
        return compute_weighted_ranks(ranks, weights)
    return np.sign(ranks) * (compute_weighted_ranks(np.abs(ranks), weights) + 1) / 2


def rotate_to_symmetric_root(rows: Floats, factor: Floats) -> Floats:
    """Convert (n, p) rows whitened by a Cholesky `factor` to the symmetric root.

    The two square roots of a shape differ by a rotation, and so do their scores.
    """
    if len(factor) == 1:  # one variable, or IDENTITY_FACTOR
        return rows
    return rows @ compute_symmetric_root_rotation(factor)


def validate_score_center(score: str, center: Center, sample: Sample) -> Floats | None:
    """Return a fixed centre, (p,), or None if it is estimated or `score` needs none."""
    if score == "sign" and isinstance(center, str) and center == "spatial_median":
        return None
    fixed_center = validate_center(center, sample)
    if fixed_center is not None and score not in CENTERED_SCORES:
        raise ValueError(
            "center has no effect on a method that uses only differences of rows, so "
            f'it must be "estimate" or omitted; got {center!r}.'
        )
    return fixed_center
