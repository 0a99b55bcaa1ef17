"""A robust covariance that exists for heavily tied data, where M-estimators collapse.

It is a heuristic, which the estimators use when inner standardization has no solution.
"""

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._tolerances import MIN_METRIC_VARIANCE
from .._types import Floats
from .columns import (
    get_row_weights,
    has_missing_cells,
    scale_by_root_weights,
    standardize_columns,
    subtract_column_means,
)
from .conditional import condition_on_observed, equate_squared_distances
from .incomplete import EmModel, solve_em_equations
from .result import LocatedScatter

_STEP_COUNT = 3  # a fixed number of steps cannot collapse
_DOWNWEIGHTED_FRACTION = 0.05  # of normal data
_QUADRATURE_NODE_COUNT = 1000


def fit_reweighted_scatter(
    sample: Sample, center: Floats | None, options: SolverOptions
) -> LocatedScatter:
    """Return a reweighted covariance, and the mean with it if `center` is None.

    From diagonal standardization, each of three steps gives a row with squared distance
    t the weight ``min(1, c / t)²``, where c is the 95% quantile of χ²(p), and takes the
    weighted mean and covariance. For these distances, each column's variance is
    increased by its squared robust scale times its fraction of ties with the center, so
    that the rare level of a binary column is no outlier. The result is consistent for
    normal data, and does not depend on the columns' units. Its factor is singular if
    complete columns are collinear.
    """
    from scipy import special

    p = sample.p
    columns = standardize_columns(sample, center)
    values = columns.sample.values
    added_variances = np.maximum(columns.compute_tied_fractions(), MIN_METRIC_VARIANCE)
    cutoff = special.chdtri(p, _DOWNWEIGHTED_FRACTION)
    consistency = _compute_normal_variance(cutoff, p)

    location = np.zeros(p)
    metric_factor = np.eye(p)
    for _ in range(_STEP_COUNT):
        moments = condition_on_observed(values - location, metric_factor)
        squared_distances = equate_squared_distances(
            moments.squared_distances, moments.observed_counts, p
        )
        weights = get_row_weights(sample) * _compute_weights(squared_distances, cutoff)
        location, factor = _fit_weighted_moments(
            columns.sample._replace(weights=weights), center is None, options
        )
        factor = factor / consistency**0.5
        metric_factor = np.linalg.cholesky(factor @ factor.T + np.diag(added_variances))
    return LocatedScatter(
        columns.scales[:, None] * factor,
        columns.centers + columns.scales * location,
        _STEP_COUNT,
    )


def _compute_weights(squared_distances: Floats, cutoff: float) -> Floats:
    return (cutoff / np.maximum(squared_distances, cutoff)) ** 2


def _compute_normal_variance(cutoff: float, p: int) -> float:
    """Return the weighted variance of standard normal data, by the midpoint rule."""
    from scipy import special

    probabilities = (np.arange(_QUADRATURE_NODE_COUNT) + 0.5) / _QUADRATURE_NODE_COUNT
    squared_distances = special.chdtri(p, probabilities)
    weights = _compute_weights(squared_distances, cutoff)
    return float(np.average(squared_distances, weights=weights)) / p


def _fit_weighted_moments(
    sample: Sample, fit_location: bool, options: SolverOptions
) -> tuple[Floats, Floats]:
    """Return the (p,) mean of weighted z-scores, and their covariance's (p, p) factor.

    For incomplete rows, a prior with the weight of one row keeps the estimate
    nonsingular.
    """
    if has_missing_cells(sample.values):
        model = EmModel("identity", prior_weight=1.0)
        return solve_em_equations(sample, model, fit_location, options).state
    weights = get_row_weights(sample) / sample.total_weight
    location = np.zeros(sample.p)
    centered = sample.values
    if fit_location:
        location = weights @ sample.values
        centered = subtract_column_means(sample.values, weights)
    weighted = scale_by_root_weights(centered, weights)
    upper = np.asarray(np.linalg.qr(weighted, mode="r"))
    return location, upper.T * np.copysign(1, upper.diagonal())
