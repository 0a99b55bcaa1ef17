"""Starting values: medians over a subsample of evenly spaced rows, or given values.

All of these are heuristics. They affect the number of iterations, and which solution
is reached if there are several.
"""

import math
from typing import TypeVar

import numpy as np

from ..._tolerances import COLLINEAR_ROWS_SQUARED_SINE, START_TIE_RTOL
from ..._types import Floats, Integers
from ..equations import EstimatingEquation
from ..medians import compute_medians
from ..rows import compute_row_norms
from . import definitions
from .jit import register_jitable, register_jitable_for
from .row_sums import get_column_scale, whiten_point
from .vectors import copy_vector, fill_vector, find_median, scale_vector
from .workspace import AVERAGE, KernelData, SumBuffers, Whitening

_Index = TypeVar("_Index", int, Integers)

_SUBSAMPLE_SIZE = 31
_MAX_START_RATIO = 1e3  # a given start that is off by more scale units is ignored


@register_jitable
def _locate_subsample_row(index: _Index, n: int) -> _Index:
    """Return the row, out of `n`, that is entry `index` of the subsample."""
    return (2 * index + 1) * n // (2 * min(n, _SUBSAMPLE_SIZE))


def _copy_subsample_in_numpy(column: Floats, n: int, out: Floats) -> None:
    column.take(_locate_subsample_row(np.arange(len(out)), n), out=out)


@register_jitable_for(_copy_subsample_in_numpy)
def _copy_subsample(column: Floats, n: int, out: Floats) -> None:
    for index in range(out.shape[0]):
        out[index] = column[_locate_subsample_row(index, n)]


@register_jitable
def _is_nearly_collinear(data: KernelData) -> bool:
    """Return True if the first, middle and last rows lie nearly on a line."""
    columns = data.columns
    middle_squared = last_squared = product = 0.0
    for k in range(columns.shape[0]):
        to_middle = columns[k, data.n // 2] - columns[k, 0]
        to_last = columns[k, data.n - 1] - columns[k, 0]
        middle_squared += to_middle * to_middle
        last_squared += to_last * to_last
        product += to_middle * to_last
    limit = (1 - COLLINEAR_ROWS_SQUARED_SINE) * middle_squared * last_squared
    return not product * product < limit


def _compute_subsample_medians_in_numpy(
    data: KernelData, _: Floats, out: Floats
) -> None:
    rows = _locate_subsample_row(np.arange(min(data.n, _SUBSAMPLE_SIZE)), data.n)
    out[:] = 2 * compute_medians(data.columns[:, rows] / 2)


@register_jitable_for(_compute_subsample_medians_in_numpy)
def _compute_subsample_medians(data: KernelData, scratch: Floats, out: Floats) -> None:
    subsample = scratch[: min(data.n, _SUBSAMPLE_SIZE)]
    for k in range(data.columns.shape[0]):
        _copy_subsample(data.columns[k], data.n, subsample)
        out[k] = find_median(subsample, subsample[:0])


@register_jitable
def set_center_to_medians(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
) -> bool:
    """Set the centre to the column medians of the subsample.

    Returns True if only a location is fitted and the rows are nearly collinear. The
    spatial median may then be a segment, so all rows are used, to give its midpoint.
    """
    n = data.n
    is_location_only = equation.fit_location and not equation.fit_shape
    nearly_collinear = is_location_only and _is_nearly_collinear(data)
    center = whitening.center
    fill_vector(center[1], 0.0)
    if nearly_collinear:
        for k in range(data.columns.shape[0]):
            center[0, k] = find_median(data.columns[k, :n], data.row_weights[0])
    else:
        _compute_subsample_medians(data, sums.scratch, center[0])
    return nearly_collinear


@register_jitable
def set_factor_to_scales(
    data: KernelData, whitening: Whitening, sums: SumBuffers
) -> tuple[int, bool]:
    """Set the factor to a diagonal of median nonzero absolute deviations.

    Returns the first constant column or -1, and whether a column has heavy ties: more
    than about a quarter of its deviations are zero or equal to their median.
    """
    deviations = sums.scratch[: min(data.n, _SUBSAMPLE_SIZE)]
    size = deviations.shape[0]
    has_heavy_ties = False
    for k in range(data.columns.shape[0]):
        center = whitening.center[0, k]
        _copy_subsample(data.columns[k], data.n, deviations)
        nonzero_count = 0
        for index in range(size):
            deviation = abs(deviations[index] - center)
            if deviation > START_TIE_RTOL * abs(center):
                deviations[nonzero_count] = deviation
                nonzero_count += 1

        scale = 0.0
        if nonzero_count:
            scale = find_median(deviations[:nonzero_count], deviations[:0])
        else:
            for i in range(data.n):
                scale = max(scale, abs(data.columns[k, i] - center))
        if scale == 0:
            return k, has_heavy_ties

        tie_count = size - nonzero_count
        for index in range(nonzero_count):
            if abs(deviations[index] - scale) <= START_TIE_RTOL * scale:
                tie_count += 1
        has_heavy_ties |= 4 * tie_count > size + 4
        fill_vector(whitening.factor[k], 0.0)
        whitening.factor[k, k] = scale
    return -1, has_heavy_ties


@register_jitable
def set_center_to_central_row(data: KernelData, whitening: Whitening) -> None:
    """Move the centre to the subsample's nearest row, in scaled L1 distance.

    About a row, collinear data have a singular sign covariance, which is detectable.
    """
    center, factor = whitening
    central_row = 0
    min_distance = math.inf
    for index in range(min(data.n, _SUBSAMPLE_SIZE)):
        row = _locate_subsample_row(index, data.n)
        distance = 0.0
        for k in range(center.shape[1]):
            distance += abs(data.columns[k, row] - center[0, k]) / factor[k, k]
        if distance < min_distance:
            central_row = row
            min_distance = distance
    for k in range(center.shape[1]):
        center[0, k] = data.columns[k, central_row]


def _compute_subsample_norms_in_numpy(
    data: KernelData, whitening: Whitening, _: Floats, out: Floats
) -> None:
    rows = _locate_subsample_row(np.arange(len(out)), data.n)
    points = definitions.whiten_points(data, whitening, rows, rows, AVERAGE)
    out[:] = compute_row_norms(points.T)


@register_jitable_for(_compute_subsample_norms_in_numpy)
def _compute_subsample_norms(
    data: KernelData, whitening: Whitening, scratch: Floats, out: Floats
) -> None:
    for index in range(out.shape[0]):
        row = _locate_subsample_row(index, data.n)
        out[index] = whiten_point(data, whitening, row, row, AVERAGE, scratch)


@register_jitable
def _rescale_factor(
    data: KernelData, whitening: Whitening, sums: SumBuffers, target_norm: float
) -> None:
    """Scale the factor so that the median nonzero whitened norm is `target_norm`."""
    norms = sums.scratch[: min(data.n, _SUBSAMPLE_SIZE)]
    _compute_subsample_norms(data, whitening, sums.point, norms)
    nonzero_count = 0
    for index in range(norms.shape[0]):
        if norms[index] > 0:
            norms[nonzero_count] = norms[index]
            nonzero_count += 1
    if nonzero_count:
        scale = find_median(norms[:nonzero_count], norms[:0]) / target_norm
        for k in range(whitening.factor.shape[0]):
            scale_vector(whitening.factor[k], scale)


@register_jitable
def _is_factor_plausible(given: Floats, factor: Floats, is_scaled: bool) -> bool:
    """Compare the diagonals of two factors; up to a multiple unless `is_scaled`."""
    min_ratio = 1.0 if is_scaled else math.inf
    max_ratio = 1.0 if is_scaled else 0.0
    for k in range(given.shape[0]):
        ratio = given[k, k] / factor[k, k]
        min_ratio = min(min_ratio, ratio)
        max_ratio = max(max_ratio, ratio)
    return max_ratio < _MAX_START_RATIO * min_ratio


@register_jitable
def _copy_center(center: Floats, given: Floats) -> None:
    for k in range(given.shape[1]):
        center[0, k] = given[0, k]
        center[1, k] = 0.0


@register_jitable
def apply_given_start(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    given: Whitening,
    force_given: bool,
    factor_has_scale: bool,
) -> None:
    """Copy the nonempty parts of `given` to `whitening`, and scale the factor.

    An implausible start for a fitted parameter is ignored unless `force_given`.
    `factor_has_scale` says that the factor already has the size of a scatter.
    """
    center, factor = whitening
    if (
        force_given
        or not equation.fit_shape
        or _is_factor_plausible(given.factor, factor, equation.scaled)
    ):
        for k in range(given.factor.shape[0]):
            copy_vector(factor[k, : k + 1], given.factor[k])
            factor_has_scale = True
    if not equation.fit_location:
        _copy_center(center, given.center)

    if not (equation.scaled and factor_has_scale):
        target_norm = math.sqrt(center.shape[1]) if equation.scaled else 1.0
        _rescale_factor(data, whitening, sums, target_norm)

    is_center_plausible = True
    for k in range(given.center.shape[1]):
        limit = _MAX_START_RATIO * get_column_scale(factor, k)
        is_center_plausible &= abs(given.center[0, k] - center[0, k]) < limit
    if force_given or is_center_plausible:
        _copy_center(center, given.center)
