"""The spatial median and the Hodges-Lehmann estimate."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from .._input.keywords import document_shared_keywords
from .._input.options import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    LagCount,
    SolverOptions,
    check_lags_applicable,
    validate_location_score,
    validate_solver_options,
)
from .._input.sample import Sample
from .._input.tables import read_sample
from .._input.validation import IDENTITY_FACTOR, read_shape_factor, validate_vector
from .._numerics import univariate
from .._numerics.equations import EquationSolution
from .._numerics.linalg import whiten_rows
from .._numerics.pairing import resolve_score_lag_count
from .._types import Floats, MarginalNanPolicy, Shape, Workers
from .columns import has_missing_cells
from .fallback import fit_with_shape_fallback
from .incomplete import fit_incomplete_location
from .incomplete_pairs import limit_incomplete_lags
from .registry import fit_scatter_with_fallback
from .result import Estimate, build_estimate, get_reported_shape
from .score_fit import fit_center_and_shape, rotate_to_symmetric_root

_TITLES = {
    "sign": "Spatial median",
    "signrank": "Hodges-Lehmann estimate",
    "identity": "Mean",
}


def fit_spatial_location(
    sample: Sample,
    score: str,
    factor: Floats | None,
    options: SolverOptions,
    *,
    start: Floats | None = None,
) -> EquationSolution:
    """Fit the (p,) location at which the scores of the whitened rows sum to zero.

    The shape is fitted jointly if its Cholesky `factor` is None. A k-step estimate
    (``options.steps``) depends on its starting values, so these are chosen as in R.
    """
    start_factor = None
    if options.steps is not None and sample.p > 1:
        if factor is None:
            start, start_factor = _fit_joint_starts(sample, score, options, start)
        elif start is None:
            start = _compute_whitened_column_medians(
                sample.values, factor, sample.weights
            )
    return fit_center_and_shape(
        sample,
        score,
        None,
        factor,
        options,
        start_center=start,
        start_factor=start_factor,
    )


def _fit_joint_starts(
    sample: Sample,
    score: str,
    options: SolverOptions,
    center: Floats | None,
) -> tuple[Floats, Floats]:
    """Return `center`, by default the spatial median, and the shape factor about it."""
    full_options = options._replace(
        tol=DEFAULT_TOL, max_iter=DEFAULT_MAX_ITER, steps=None
    )
    if center is None:
        center = fit_center_and_shape(
            sample, "sign", None, IDENTITY_FACTOR, full_options
        ).location
    solution = fit_center_and_shape(sample, score, center, None, full_options)
    return center, solution.factor


def _compute_whitened_column_medians(
    values: Floats, factor: Floats, weights: Floats | None
) -> Floats:
    """Return ``V^(1/2) median(V^(-1/2) x_i)``, (p,), with a median for each column.

    V is ``factor @ factor.T``, its roots are symmetric, and `values` is (n, p).
    """
    columns = rotate_to_symmetric_root(whiten_rows(values, factor), factor).T
    medians: Floats = np.array(
        [univariate.compute_weighted_median(column, weights) for column in columns]
    )
    if len(factor) == 1:
        return medians
    symmetric_root = rotate_to_symmetric_root(factor, factor)
    center: Floats = symmetric_root @ medians
    return center


@document_shared_keywords
def spatial_location(
    X: ArrayLike,
    *,
    score: Literal["sign", "rank", "signrank", "identity"] = "sign",
    shape: Shape = "estimate",
    weights: ArrayLike | None = None,
    n_lags: LagCount = "auto",
    init: ArrayLike | None = None,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    steps: int | None = None,
    nan_policy: MarginalNanPolicy = "raise",
    workers: Workers = None,
) -> Estimate:
    """Estimate the centre of the data robustly.

    Parameters
    ----------
    %(X)s
    score : {"sign", "rank", "identity"}, default="sign"
        The spatial median, the Hodges-Lehmann estimate (the spatial median of
        the averages of all pairs), or the mean. "signrank" is the same as "rank".
    %(shape)s
    %(weights)s
    %(n_lags)s
    init : array-like of shape (n_features,), optional
        Starting centre.
    %(iteration)s
    %(common_marginalize)s

    Returns
    -------
    Estimate
        `scatter` is the shape that was used. If heavy ties or collinear columns leave
        no shape to estimate, it is diagonal, and a warning names the columns.

    Notes
    -----
    In R: ``spatial.location``, ``ae.spatial.median`` and ``ae.hl.estimate``.
    With ``shape="identity"`` the spatial median minimises the sum of Euclidean
    distances. An estimated shape is fitted with it, which makes it affine
    equivariant.

    Examples
    --------
    >>> X = [[0, 0], [2, 0], [0, 2], [2, 2], [1, 1], [900, 900]]
    >>> spatial_location(X, shape="identity").location.tolist()
    [1.0, 1.0]
    """
    score_name = validate_location_score(score)
    if score_name == "rank":
        score_name = "signrank"
    options = validate_solver_options(tol, max_iter, steps, workers, n_lags=n_lags)
    check_lags_applicable(score_name == "signrank", options, 'score="rank"')
    sample = read_sample(
        X, nan_policy=nan_policy, weights=weights, allow_marginalize=True
    )
    start = None if init is None else validate_vector(init, sample, "init")
    if has_missing_cells(sample.values):
        return _estimate_marginal_location(sample, score_name, shape, options)
    if _are_rows_identical(sample.values) and read_shape_factor(shape, sample) is None:
        shape = "identity"  # none can be estimated, but all give the same location

    def estimate_location(used_shape: Shape) -> Estimate:
        factor = read_shape_factor(used_shape, sample)
        solution = fit_spatial_location(
            sample, score_name, factor, options, start=start
        )
        return build_estimate(
            _TITLES[score_name],
            sample,
            solution,
            location=solution.location,
            scatter=get_reported_shape(used_shape, sample, solution.factor),
            lag_count=resolve_score_lag_count(sample.values, options, score_name),
        )

    return fit_with_shape_fallback(estimate_location, sample, shape, None)


def _estimate_marginal_location(
    sample: Sample, score: str, shape: Shape, options: SolverOptions
) -> Estimate:
    """Estimate the location from rows with missing cells.

    The Hodges-Lehmann estimate takes Dümbgen's shape, which needs no center.
    """
    options = limit_incomplete_lags(sample, options)
    factor = read_shape_factor(shape, sample)
    if factor is not None:
        fit = fit_incomplete_location(sample, score, factor, options)
    elif score == "signrank":
        factor = fit_scatter_with_fallback(sample, "symmsign", options)[0].factor
        fit = fit_incomplete_location(sample, score, factor, options)
    else:
        fit, _ = fit_scatter_with_fallback(sample, score, options)
    return build_estimate(
        _TITLES[score],
        sample,
        fit,
        location=fit.location,
        scatter=get_reported_shape(shape, sample, fit.factor),
        lag_count=resolve_score_lag_count(sample.values, options, score),
    )


def _are_rows_identical(rows: Floats) -> bool:
    # Comparing two entries first usually avoids a pass over the data.
    return rows[0, 0] == rows[-1, 0] and bool((rows == rows[0]).all())
