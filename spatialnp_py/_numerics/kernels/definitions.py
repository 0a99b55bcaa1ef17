"""The sums of an estimating equation in NumPy, which run until kernels are compiled.

`row_sums` and `pairs` are the compiled equivalents. Points are in columns, with shape
(p, m). Close rows are subtracted before they are whitened, so they keep their direction
and equal rows give exactly zero. `tiles` sums the other pairs.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._tolerances import (
    COINCIDENCE_ATOL,
    MACHINE_EPSILON,
    MIN_SAFE_DIVISOR,
    MIN_VECTORIZED_SQUARED_NORM,
    PAIR_CANCELLATION_RTOL,
    TIE_DISTANCE_RATIO,
)
from ..._types import Floats, Integers
from ..equations import (
    DIFFERENCES,
    RANKS,
    ROWS,
    SIGNED_RANKS,
    WALSH,
    EstimatingEquation,
)
from ..linalg import whiten_rows
from ..rows import compute_row_norms
from .tiles import (
    NO_TILE,
    PairWeightFunction,
    TileBuffers,
    accumulate_tile,
    accumulate_tile_in_numpy,
    find_next_tile,
)
from .workspace import (
    AVERAGE,
    CENTER_ROUNDING_FACTOR,
    DIFFERENCE,
    TILE_PARTNERS,
    KernelData,
    Record,
    SumBuffers,
    Whitening,
)

PAIR_SIGNS = {
    DIFFERENCES: (DIFFERENCE,),
    RANKS: (DIFFERENCE,),
    SIGNED_RANKS: (AVERAGE, DIFFERENCE),
    WALSH: (AVERAGE,),
}


def _whiten_columns(points: Floats, factor: Floats) -> Floats:
    try:
        return np.ascontiguousarray(whiten_rows(points.T, factor).T)
    except np.linalg.LinAlgError:
        return points * np.nan  # as in compiled code; the driver reports it


def _compute_rounding_bounds(
    data: KernelData, whitening: Whitening, i: Integers, j: Integers
) -> Floats:
    """Bound the rounding error in each coordinate of the averages of rows i and j.

    A heuristic that makes (0.1 + 0.5) / 2 tie with (0.2 + 0.4) / 2.
    """
    magnitudes = np.abs(data.columns.take(i, 1)) + np.abs(data.columns.take(j, 1))
    scales = whitening.factor.diagonal()[:, None]
    magnitudes += np.where(i != j, CENTER_ROUNDING_FACTOR * scales, 0.0)
    bounds: Floats = MACHINE_EPSILON * magnitudes
    return bounds


def whiten_points(
    data: KernelData, whitening: Whitening, i: Integers, j: Integers, pair_sign: float
) -> Floats:
    """Return the whitened differences or centred averages of rows i and j: (p, m)."""
    first = data.columns.take(i, 1)
    second = data.columns.take(j, 1)
    if pair_sign == DIFFERENCE:
        return _whiten_columns(first - second, whitening.factor)
    center_high, center_low = whitening.center[:, :, None]
    averages = ((first - center_high) + (second - center_high)) / 2 - center_low
    bounds = _compute_rounding_bounds(data, whitening, i, j)
    averages *= (np.abs(averages) > bounds).any(axis=0)  # zero those at the centre
    return _whiten_columns(averages, whitening.factor)


def whiten_point(
    data: KernelData,
    whitening: Whitening,
    i: int,
    j: int,
    pair_sign: float,
    out: Floats,
) -> float:
    """Write one point of `whiten_points` to `out`, and return its norm."""
    z = whiten_points(data, whitening, np.array([i]), np.array([j]), pair_sign)
    out[: len(z)] = z[:, 0]
    norm: float = compute_row_norms(z.T)[0]
    return norm


def _update_nearest_point(
    data: KernelData,
    whitening: Whitening,
    nearest: Record,
    distances: Floats,
    multiplicities: Floats,
    i: Integers,
    j: Integers,
) -> None:
    """Update `nearest` with the averages of rows i and j, and count its copies."""
    min_distance = distances.min()
    if not min_distance <= nearest["distance"] * TIE_DISTANCE_RATIO:
        return
    is_candidate = distances <= min_distance * TIE_DISTANCE_RATIO
    distances = distances[is_candidate]
    multiplicities = multiplicities[is_candidate]
    i = i[is_candidate]
    j = j[is_candidate]
    if nearest["multiplicity"]:
        distances = np.append(nearest["distance"], distances)
        multiplicities = np.append(nearest["multiplicity"], multiplicities)
        i = np.append(nearest["first_row"], i)
        j = np.append(nearest["second_row"], j)

    best = distances.argmin()
    nearest["distance"] = distances[best]
    nearest["multiplicity"] = multiplicities[best]
    nearest["first_row"] = i[best]
    nearest["second_row"] = j[best]
    if len(distances) > 1:
        first = data.columns.take(i, 1)
        second = data.columns.take(j, 1)
        differences = (first - first[:, [best]]) + (second - second[:, [best]])
        bounds = _compute_rounding_bounds(data, whitening, i, j)
        scales = whitening.factor.diagonal()[:, None]
        bounds += bounds[:, [best]] + COINCIDENCE_ATOL * scales
        is_copy = (np.abs(differences) <= bounds).all(axis=0) | (distances == 0)
        nearest["multiplicity"] = multiplicities @ is_copy


def _compute_weighted_points(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    i: Integers,
    j: Integers,
    pair_sign: float,
    multiplicities: Floats,
) -> tuple[Floats, Floats]:
    """Return the points z, (p, m), and the square roots of their scatter weights.

    The weight is ``gain / (max(|z|², floor) + offset)``, or zero where that is
    infinite. When the location is fitted, this also updates ``sums.nearest``.
    """
    z = whiten_points(data, whitening, i, j, pair_sign)
    norms = compute_row_norms(z.T)
    if pair_sign == AVERAGE and equation.fit_location:
        norms[norms < COINCIDENCE_ATOL] = 0
        z *= norms > 0
        nearest = sums.nearest[0]
        _update_nearest_point(data, whitening, nearest, norms, multiplicities, i, j)
    if equation.split_column:
        first_norms = compute_row_norms(z[: equation.split_column].T)
        second_norms = compute_row_norms(z[equation.split_column :].T)
        norms = np.sqrt(first_norms) * np.sqrt(second_norms)
    smoothed_norms = np.maximum(norms, equation.floor**0.5)
    if equation.offset:
        smoothed_norms = np.hypot(smoothed_norms, equation.offset**0.5)
    sqrt_weights = equation.gain**0.5 / smoothed_norms
    return z, np.where(smoothed_norms <= MIN_SAFE_DIVISOR, 0, sqrt_weights)


def _add_scatter(
    sums: SumBuffers, z: Floats, sqrt_weights: Floats, multiplicities: Floats
) -> None:
    """Add the weighted sum of ``[z, 1] [z, 1]'`` to the scatter, if there is one."""
    if sums.scatter.size:
        weighted = np.concatenate([z * sqrt_weights, sqrt_weights[None]])
        products = (weighted * multiplicities) @ weighted.T
        sums.scatter[:] += products * np.tri(len(weighted))


def _get_row_weights(data: KernelData, rows: Integers) -> Floats:
    if data.row_weights.size:
        row_weights: Floats = data.row_weights[0, rows]
        return row_weights
    return np.ones(len(rows))


def _clear_sums(sums: SumBuffers) -> None:
    sums.scatter[:] = 0
    sums.location[:] = 0
    sums.nearest["distance"] = np.inf
    sums.nearest["multiplicity"] = 0


def accumulate_row_sums(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    stop: int,
) -> None:
    """Overwrite `sums` with the terms of the centred rows `start` to `stop`."""
    _clear_sums(sums)
    rows = np.arange(start, stop)
    row_weights = _get_row_weights(data, rows)
    z, sqrt_weights = _compute_weighted_points(
        data, equation, whitening, sums, rows, rows, AVERAGE, row_weights
    )
    weights = sqrt_weights if equation.sqrt_location_weight else sqrt_weights**2
    scores = z * weights
    sums.location[:-1] = scores @ row_weights
    sums.location[-1] = weights @ row_weights
    if sums.scores.size:
        sums.scores[:, : stop - start] = scores
    _add_scatter(sums, z, sqrt_weights, row_weights)


class _PairTask(NamedTuple):
    """A sum over the pairs whose first row is in `start` to `stop`."""

    data: KernelData
    equation: EstimatingEquation
    whitening: Whitening
    sums: SumBuffers
    start: int
    stop: int
    weight_function: PairWeightFunction | None = None


def _add_pairs(task: _PairTask, i: Integers, j: Integers, pair_sign: float) -> None:
    """Add the terms of the pairs (i, j). If i == j, add the pairs of a row's copies."""
    data, equation, whitening, sums, start, _, weight_function = task
    first_weights = _get_row_weights(data, i)
    second_weights = _get_row_weights(data, j)
    copy_counts = equation.self_pair_weight * (second_weights - 1) / 2
    multiplicities = first_weights * np.where(i == j, copy_counts, second_weights)
    z, sqrt_weights = _compute_weighted_points(
        data, equation, whitening, sums, i, j, pair_sign, multiplicities
    )
    if weight_function:
        squared = np.vecdot(z.T, z.T)
        sqrt_weights[:] = 0  # at ties, where the function may be infinite
        sqrt_weights[squared > 0] = np.sqrt(weight_function(squared[squared > 0]))
    if equation.source == DIFFERENCES:
        _add_scatter(sums, z, sqrt_weights, multiplicities)
        return
    signs = z * sqrt_weights * multiplicities
    if pair_sign == AVERAGE:
        sums.location[:-1] += signs.sum(axis=1)
        sums.location[-1] += sqrt_weights @ multiplicities
    np.add.at(sums.scores.T, i - start, (signs / first_weights).T)
    np.add.at(sums.scores.T, j - start, (signs / (-pair_sign * second_weights)).T)


def _accumulate_self_pairs(task: _PairTask) -> None:
    """Overwrite the sums with the terms of each row with itself and with its copies."""
    data, equation, whitening, sums, start, stop, _ = task
    sums.scores[:] = 0
    if equation.source in (DIFFERENCES, RANKS):
        _clear_sums(sums)
    else:  # a centred row is its Walsh average with itself
        accumulate_row_sums(data, equation, whitening, sums, start, stop)
        sums.scores[:] *= equation.self_pair_weight
        sums.location[:] *= equation.self_pair_weight
        sums.nearest["multiplicity"] *= equation.self_pair_weight
    if data.row_weights.size:
        rows = np.arange(start, stop)
        for pair_sign in PAIR_SIGNS[equation.source]:
            _add_pairs(task, rows, rows, pair_sign)


def _build_tile_buffers(task: _PairTask, n: int) -> TileBuffers:
    """Centre and whiten the task's first `n` rows, and allocate zeroed outputs."""
    rows = slice(task.start, task.start + n)
    center_high, center_low = task.whitening.center[:, :, None]
    centered = task.data.columns[:, rows] - center_high
    centered -= center_low
    z = task.sums.whitened[:-2]
    z[:, :n] = _whiten_columns(centered, task.whitening.factor)
    squared_norms = np.einsum("ki,ki->i", z, z)
    return TileBuffers(
        z,
        PAIR_CANCELLATION_RTOL * squared_norms + MIN_VECTORIZED_SQUARED_NORM,
        task.data.row_weights[0, task.start :],
        np.zeros(z.shape),
        np.zeros(z.shape[1]),
        task.sums.scratch,
        task.sums.excluded,
    )


def _add_distinct_pairs(task: _PairTask, pair_sign: float) -> None:
    """Add the terms of the pairs i < j: by tiles, or else by `_add_pairs`."""
    data, equation, _, sums, start, stop, weight_function = task
    n = min(stop + equation.lags, data.n) - start
    buffers = _build_tile_buffers(task, n)
    add_tile = accumulate_tile
    if weight_function:  # a kernel cannot call a Python function
        add_tile = partial(accumulate_tile_in_numpy, weight_function=weight_function)
    tracks_nearest = pair_sign == AVERAGE and equation.fit_location
    tile = find_next_tile(NO_TILE, equation, start, stop, n, TILE_PARTNERS)
    while tile.first_i < tile.stop_i:
        nearest_squared = (
            (2 * sums.nearest[0]["distance"]) ** 2 if tracks_nearest else 0.0
        )
        excluded_count = add_tile(buffers, equation, tile, pair_sign, nearest_squared)
        if excluded_count:
            i, j = np.divmod(sums.excluded[:excluded_count], tile.stop_j - tile.first_j)
            _add_pairs(
                task, start + tile.first_i + i, start + tile.first_j + j, pair_sign
            )
        tile = find_next_tile(tile, equation, start, stop, n, TILE_PARTNERS)

    z = buffers.z[:, :n]
    row_sums = buffers.scores[:, :n]  # G, summed over the copies of each row
    weight_sums = buffers.weight_sums[:n]
    if equation.source == DIFFERENCES:
        sums.scatter[:-1, :-1] += np.tril(row_sums @ z.T)
        sums.scatter[-1, -1] += weight_sums.sum() / 2
        return
    if data.row_weights.size:
        row_sums /= buffers.row_weights[:n]
    sums.scores[:, :n] += row_sums
    if pair_sign == AVERAGE:
        sums.location[:-1] += z @ weight_sums
        sums.location[-1] += weight_sums.sum()  # an average has half the norm of a sum


def accumulate_sums(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    stop: int,
    weight_function: PairWeightFunction | None = None,
) -> None:
    """Overwrite `sums` with the terms whose first row is in `start` to `stop`."""
    if equation.source == ROWS:
        accumulate_row_sums(data, equation, whitening, sums, start, stop)
        return
    task = _PairTask(data, equation, whitening, sums, start, stop, weight_function)
    _accumulate_self_pairs(task)
    for pair_sign in PAIR_SIGNS[equation.source]:
        _add_distinct_pairs(task, pair_sign)

    if equation.source == SIGNED_RANKS:  # the terms of a row at the centre cancel
        rows = np.arange(start, min(stop + equation.lags, data.n))
        norms = compute_row_norms(whiten_points(data, whitening, rows, rows, AVERAGE).T)
        tolerance = COINCIDENCE_ATOL if equation.fit_location else 0.0
        sums.scores[:, : len(rows)] *= norms > tolerance
