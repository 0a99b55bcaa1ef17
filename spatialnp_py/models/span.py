"""Remove directions in which columns are constant, or collinear up to rounding."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from .._errors import RankDeficientError
from .._input.options import SolverOptions
from .._input.sample import Sample
from .._numerics.linalg import compute_gram_factor
from .._numerics.rows import compute_row_norms
from .._tolerances import COLLINEARITY_RTOL, DATA_ROUNDING_RTOL
from .._types import Floats, Integers
from ..estimates.columns import (
    compute_column_medians,
    find_nonzero_medians,
    get_row_weights,
    has_missing_cells,
    scale_by_root_weights,
    subtract_column_means,
)
from ..estimates.diagnosis import describe_tied_columns
from ..estimates.registry import (
    ScatterOptions,
    ValidatedScatter,
    fit_scatter_with_fallback,
)
from ..estimates.result import LocatedScatter
from ..estimates.reweighted import fit_reweighted_scatter

# Both limits are in units of each column's median absolute deviation.
_MAX_ROUNDING_DEVIATION = 0.05  # a direction that varies more is never rounding error
_MAX_ROUNDING_STEP = 0.2  # a coarser grid holds counts or categories, which are exact
_MIN_RELATION_FRACTION = 1e-3  # of the largest squared coefficient of a relation
_GRID_VALUE_COUNT = 20  # values from which a column's rounding step is estimated


class ColumnSpan(NamedTuple):
    """A sample of full rank, with the maps between it and the p original columns.

    ``sample.values ≈ (X - origin) @ projection``, and
    ``X ≈ origin + sample.values @ reconstruction``.
    """

    sample: Sample  # (n, rank)
    origin: Floats  # (p,)
    projection: Floats  # (p, rank); of minimum norm for the standardised columns
    reconstruction: Floats  # (rank, p)

    def restore_point(self, point: Floats) -> Floats:
        """Map a (rank,) point to the original columns."""
        return self.origin + point @ self.reconstruction

    def find_dependent_columns(self) -> Integers:
        """Return the indices of the columns that occur in a removed relation."""
        # For the standardized columns, this is the diagonal of a projection matrix.
        retained = np.einsum("ij,ji->i", self.projection, self.reconstruction)
        removed = 1 - retained
        return np.flatnonzero(removed > _MIN_RELATION_FRACTION * removed.max())


def reduce_to_span(sample: Sample) -> ColumnSpan:
    """Project on the principal axes that vary by more than the data's rounding error.

    A sample of full rank is unchanged. This heuristic lets an affine equivariant
    model accept, for example, rounded percentages that sum to 100. A sample with
    missing cells loses only its constant columns.
    """
    values = sample.values
    p = sample.p
    full_span = ColumnSpan(sample, np.zeros(p), np.eye(p), np.eye(p))
    if _is_well_conditioned(sample):
        return full_span

    origin = compute_column_medians(values, sample.weights)
    centered = values - origin
    scales = find_nonzero_medians(np.abs(centered), sample.weights)
    is_varying = scales > 0
    if not is_varying.any():
        raise RankDeficientError(
            f"All rows of {sample.name} are equal: every column is constant."
        )
    if has_missing_cells(values):
        selection = np.eye(p)[is_varying]
        origin[is_varying] = 0
        return ColumnSpan(
            sample.select_columns(is_varying), origin, selection.T, selection
        )
    scales = scales[is_varying]
    standardized = centered[:, is_varying] / scales
    # Without clipping, one outlier would make all other directions look negligible.
    weights = 1 / np.maximum(compute_row_norms(standardized) / (5 * p**0.5), 1)
    row_weights = get_row_weights(sample)
    mean_weights = row_weights * weights**2 / (row_weights @ weights**2)
    clipped = weights[:, None] * (standardized - mean_weights @ standardized)

    steps = np.array(
        [_estimate_rounding_step(column) for column in values.T[is_varying]]
    )
    axes = _find_varying_axes(sample.replace_values(clipped), steps / scales)
    rank = len(axes)
    if rank == p:
        return full_span

    projection = np.zeros((p, rank))
    projection[is_varying] = (axes / scales).T
    reconstruction = np.zeros((rank, p))
    reconstruction[:, is_varying] = axes * scales
    # Unlike a matrix product, einsum maps equal rows to exactly equal rows.
    reduced = np.einsum("ij,kj->ik", standardized, axes)
    # The columns' medians need not lie in the affine span, so move them onto it.
    mean_residual = mean_weights @ (standardized - reduced @ axes)
    origin[is_varying] += mean_residual * scales
    reduced_sample = Sample(reduced, sample.name, weights=sample.weights)
    return ColumnSpan(reduced_sample, origin, projection, reconstruction)


def reduce_to_span_about(
    sample: Sample, center: Floats | None
) -> tuple[ColumnSpan, Floats | None]:
    """Return the span of the rows and a fixed (p,) `center`, and the center in it."""
    if center is None:
        return reduce_to_span(sample), None
    weights = None if sample.weights is None else np.append(sample.weights, 1)
    values = np.vstack([sample.values, center])
    span = reduce_to_span(sample._replace(values=values, index=None, weights=weights))
    rows = span.sample.take_rows(slice(-1))
    return span._replace(sample=rows), span.sample.values[-1]


def fit_scatter_in_span(
    sample: Sample,
    span: ColumnSpan,
    scatter: ValidatedScatter,
    options: SolverOptions,
    scatter_options: ScatterOptions,
    describe_failure: Callable[[], str] | None = None,
) -> tuple[LocatedScatter, bool]:
    """Return `fit_scatter_with_fallback` for the `span` of `sample`.

    The center in `scatter_options` and the result are in the span's coordinates.
    """

    def fit_original_columns() -> LocatedScatter:
        center = scatter_options.center
        if center is not None:
            center = span.restore_point(center)
        fit = fit_reweighted_scatter(sample, center, options)
        return fit._replace(
            factor=compute_gram_factor(fit.factor.T @ span.projection, span.sample),
            location=(fit.location - span.origin) @ span.projection,
        )

    if describe_failure is None and span.sample.p < sample.p:
        describe_failure = partial(describe_tied_columns, sample)
    return fit_scatter_with_fallback(
        span.sample,
        scatter,
        options,
        scatter_options,
        fit_fallback=fit_original_columns,
        describe_failure=describe_failure,
    )


def _find_varying_axes(sample: Sample, steps: Floats) -> Floats:
    """Return the principal axes, (rank, p), that rounding error cannot explain.

    The rows are centered, and `steps`, (p,), are the columns' rounding steps.
    Rounding to a step h causes a uniform error with standard deviation h / √12 and
    range h. An axis is dropped if its scores are within twice both limits.
    """
    rows = sample.values
    upper = np.linalg.qr(scale_by_root_weights(rows, sample.weights), mode="r")
    _, singular_values, axes = np.linalg.svd(upper, full_matrices=False)
    residual_df = max(sample.total_weight - sample.p, 1)
    steps = np.where(steps > _MAX_ROUNDING_STEP, 0, steps)
    deviations = singular_values / residual_df**0.5
    deviation_limits = 2 * compute_row_norms(axes * steps) / 12**0.5
    has_small_deviation = deviations < np.minimum(
        deviation_limits, _MAX_ROUNDING_DEVIATION
    )
    has_small_range = np.abs(rows @ axes.T).max(axis=0) <= np.abs(axes) @ steps
    is_rounding_error = has_small_deviation & has_small_range
    is_nonzero = singular_values > COLLINEARITY_RTOL**0.5 * singular_values[0]
    varying_axes: Floats = axes[~is_rounding_error & is_nonzero]
    return varying_axes


def _is_well_conditioned(sample: Sample) -> bool:
    """Return True if the correlation matrix of `sample` is far from singular."""
    with np.errstate(all="ignore"):
        centered = subtract_column_means(sample.values, sample.weights)
        weighted = scale_by_root_weights(centered, sample.weights)
        cross_products = weighted.T @ weighted
        column_norms = np.sqrt(cross_products.diagonal())
        correlations = cross_products / np.outer(column_norms, column_norms)
    if not np.isfinite(correlations).all():
        return False
    return bool(np.linalg.eigvalsh(correlations)[0] > _MAX_ROUNDING_DEVIATION**2)


def _estimate_rounding_step(column: Floats) -> float:
    """Return the step to which `column`, (n,), was rounded; nearly 0 if it was not.

    It is the greatest common divisor of the spacings of the values, found by Euclid's
    algorithm with a running bound on the floating-point error of each remainder.
    """
    # Rounding to significant digits is coarsest for the largest magnitudes.
    sorted_values = np.unique(column)
    if -sorted_values[0] > sorted_values[-1]:
        extremes = sorted_values[:_GRID_VALUE_COUNT]
    else:
        extremes = sorted_values[-_GRID_VALUE_COUNT:]
    spacing_error = DATA_ROUNDING_RTOL * float(np.abs(extremes).max())

    step = 0.0
    step_error = 0.0
    for spacing in np.diff(extremes).tolist():
        divisor = spacing
        divisor_error = spacing_error
        while divisor > 10 * divisor_error:
            remainder = math.remainder(step, divisor)
            quotient = abs(step - remainder) / divisor
            remainder_error = step_error + quotient * divisor_error
            step = divisor
            step_error = divisor_error
            divisor = abs(remainder)
            divisor_error = remainder_error
    return step
