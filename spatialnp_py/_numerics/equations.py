"""Estimating equations of locations and scatters, and their solutions.

Sirkiä (2007) defines the estimators; docs/methods.md gives their equations.
"""

import math
from typing import Any, NamedTuple

from .._types import Floats

# Values of `EstimatingEquation.source`: the points that the equation sums over.
# Kernels rely on the order: sources after DIFFERENCES have rank scores, and those from
# SIGNED_RANKS on include Walsh averages.
ROWS = 0  # rows minus the centre
DIFFERENCES = 1  # the weighted scatter of differences
RANKS = 2  # each row's sum of signs of differences
SIGNED_RANKS = 3  # each row's sum of signs of differences and of sums
WALSH = 4  # signs of Walsh averages: a signed-rank location without its shape

# A finite tuning constant so large that every weight rounds to 1.
INFINITE_TUNING_CONSTANT = 1e140

_SOURCE_OF_SCORE = {
    "sign": ROWS,
    "symmsign": DIFFERENCES,
    "rank": RANKS,
    "signrank": SIGNED_RANKS,
    "walsh": WALSH,
}


class EstimatingEquation(NamedTuple):
    """The definition of one estimator, in a form that kernels can read.

    A point with squared whitened norm t has the scatter weight
    ``gain / (max(t, floor) + offset)``, which covers sign, Huber and t weights.
    """

    source: int
    lags: int  # rows whose indices differ by more form no pair
    n_points: float  # the number of points that the location and scatter average over
    fit_location: bool = False
    fit_shape: bool = False
    scaled: bool = False  # the solution is a scatter with a scale, not only a shape
    sqrt_location_weight: bool = True  # otherwise it equals the scatter weight
    gain: float = 1.0
    floor: float = 0.0
    offset: float = 0.0
    consistency: float = 1.0  # divides the scatter
    split_column: int = 0  # columns before it and from it on have separate signs
    self_pair_weight: float = 1.0  # of a row's pairs with itself and with its copies
    first_partner: int = 0  # exact sums omit the pairs of two rows before this one


class EquationSolution(NamedTuple):
    """A solution. For a stack of samples every field has a leading axis."""

    location: Floats  # (p,)
    factor: Floats  # scatter = factor @ factor.T; (1, 1) for the identity
    scores: Floats  # (n, p), whitened by `factor`; empty unless requested
    score_scatter: Floats  # lower triangle of the weighted mean of z z', if requested
    n_iter: Any  # an int, or an array for a stack
    converged: Any  # a bool, or an array for a stack


def build_score_equation(
    score: str,
    n_samples: int,
    *,
    fit_location: bool = False,
    fit_shape: bool = False,
    n_lags: int | None = None,
) -> EstimatingEquation:
    """Return the equation that centres a score, makes it spherical, or both."""
    source = _SOURCE_OF_SCORE[score]
    lags = min(n_lags or n_samples, n_samples - 1)
    if source == ROWS:
        n_points = float(n_samples)
    elif source >= SIGNED_RANKS:
        n_points = n_samples * (n_samples + 1) / 2
    else:
        n_points = lags * (2 * n_samples - lags - 1) / 2
    return EstimatingEquation(source, lags, n_points, fit_location, fit_shape)


def apply_huber_weights(
    equation: EstimatingEquation, n_features: int, quantile: float
) -> EstimatingEquation:
    """Return `equation` with Huber's weights ``min(1, c / t)``.

    c is the `quantile` of chi-squared on p degrees of freedom. The divisor
    ``P(chi2(p + 2) < c) + c (1 - quantile) / p`` gives consistency for the covariance
    of normal data.
    """
    from scipy import special

    cutoff = float(special.chdtri(n_features, 1 - quantile))
    cutoff = min(cutoff, INFINITE_TUNING_CONSTANT)
    consistency = float(special.chdtr(n_features + 2, cutoff))
    consistency += cutoff * (1 - quantile) / n_features
    variance_ratio = 1 if equation.source == ROWS else 2  # of a point to a row
    return equation._replace(
        scaled=True,
        gain=variance_ratio * cutoff,
        floor=variance_ratio * cutoff,
        consistency=variance_ratio * consistency,
    )


def apply_t_weights(
    equation: EstimatingEquation, n_features: int, df: float
) -> EstimatingEquation:
    """Return `equation` with the t likelihood's weights ``(df + p) / (df + t)``."""
    df = INFINITE_TUNING_CONSTANT if math.isinf(df) else float(df)
    return equation._replace(
        scaled=True, sqrt_location_weight=False, gain=df + n_features, offset=df
    )
