"""The inner loops of every sum over pairs, in single or double precision.

A *tile* pairs a range of rows i, the anchors, with a range of rows j, their partners.
Rows are in columns, with shape (p, padded n). The loops take four anchors at a time,
and the compiler vectorises them over j. It chooses the order of the sums, which depends
on the processor but not on the workers.

A *strip* holds one number for each pair of those four anchors: pair (a, j) is at
``a * STRIP_STRIDE + j``. A constant stride proves to the compiler that rows of the
strip do not overlap.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..._tolerances import (
    GRAM_CANCELLATION_RTOL,
    MAX_VECTORIZED_SQUARED_NORM,
    MIN_VECTORIZED_SQUARED_NORM,
    TIE_DISTANCE_RATIO,
)
from ..._types import Booleans, Floats
from ..equations import DIFFERENCES, WALSH, EstimatingEquation
from .jit import kernel_for, register_jitable, register_reordered
from .vectors import compute_reciprocal_sqrt, find_minimum
from .workspace import AVERAGE, STRIP_STRIDE, TILE_ANCHORS, VECTOR_MULTIPLE, Reals

_VECTOR_BYTES = 32

# Maps the squared norms of differences to weights that replace those of the equation.
PairWeightFunction: TypeAlias = Callable[[Floats], Floats]


class Tile(NamedTuple):
    """The pairs in these ranges that have ``0 < j - i <= equation.lags``."""

    first_i: int
    stop_i: int
    first_j: int
    stop_j: int


NO_TILE = Tile(0, 0, 0, 0)  # precedes the first tile


class TileBuffers(NamedTuple):
    """The inputs, outputs and scratch space of `accumulate_tile`."""

    z: Reals  # (p, padded n) whitened rows; the padding is finite
    limits: Reals  # (n,) the squared distance from row i up to which a pair is excluded
    row_weights: Reals  # (padded n,), or empty
    scores: Reals  # (p, padded n) output: G
    weight_sums: Floats  # (padded n,) output: sum_j w_ij
    strips: Reals  # scratch: two strips
    excluded: NDArray[np.int32]  # output, in double precision only


@register_jitable
def find_next_tile(
    tile: Tile, equation: EstimatingEquation, start: int, stop: int, n: int, width: int
) -> Tile:
    """Return the next tile, of up to `width` partners. After the last, it is empty.

    The anchors are the rows `start` to `stop`. A tile's indices count from `start`, and
    are below `n`.
    """
    first_i, stop_i, _, first_j = tile
    if stop_i == 0 or first_j >= min(stop_i + equation.lags, n):
        first_i = stop_i
        stop_i = min(first_i + TILE_ANCHORS, stop - start)
        first_j = max(first_i, equation.first_partner - start)
    stop_j = min(first_j - first_j % 8 + width, stop_i + equation.lags, n)
    return Tile(first_i, stop_i, first_j, stop_j)


@register_jitable
def pad_width(width: int) -> int:
    """Round up to a positive multiple of the vector length.

    The compiler then omits the code for an empty loop and for a remainder.
    """
    return max((width + VECTOR_MULTIPLE - 1) & -VECTOR_MULTIPLE, VECTOR_MULTIPLE)


@register_reordered
def store_squared_distances(
    z: Reals,
    anchors: tuple[int, int, int, int],
    pair_sign: float,
    first_j: int,
    width: int,
    strip: Reals,
) -> None:
    """Write ``|z[i] - pair_sign * z[first_j + j]|²`` to `strip`, for j < `width`."""
    i0, i1, i2, i3 = anchors
    real = z.dtype.type
    sign = real(pair_sign)
    p = z.shape[0]
    for k in range(0, p, 2):  # two coordinates at a time; one beyond the last is zero
        m = min(k + 1, p - 1)
        factor = real(m - k)
        first = z[k, first_j:]
        second = z[m, first_j:]
        a0 = sign * z[k, i0]
        a1 = sign * z[k, i1]
        a2 = sign * z[k, i2]
        a3 = sign * z[k, i3]
        b0 = factor * sign * z[m, i0]
        b1 = factor * sign * z[m, i1]
        b2 = factor * sign * z[m, i2]
        b3 = factor * sign * z[m, i3]
        for j in range(pad_width(width)):
            x = first[j]
            y = factor * second[j]
            t0 = strip[j] if k else real(0)
            t1 = strip[STRIP_STRIDE + j] if k else real(0)
            t2 = strip[2 * STRIP_STRIDE + j] if k else real(0)
            t3 = strip[3 * STRIP_STRIDE + j] if k else real(0)
            strip[j] = t0 + (a0 - x) * (a0 - x) + (b0 - y) * (b0 - y)
            strip[STRIP_STRIDE + j] = t1 + (a1 - x) * (a1 - x) + (b1 - y) * (b1 - y)
            strip[2 * STRIP_STRIDE + j] = t2 + (a2 - x) * (a2 - x) + (b2 - y) * (b2 - y)
            strip[3 * STRIP_STRIDE + j] = t3 + (a3 - x) * (a3 - x) + (b3 - y) * (b3 - y)


@register_jitable
def _multiply_distances(values: Reals, others: Reals, limit: float) -> None:
    """Multiply `values` by `others`, or by zero where either is at most `limit`."""
    real = values.dtype.type
    for j in range(pad_width(values.shape[0])):
        other = others[j]
        is_regular = (values[j] > real(limit)) & (other > real(limit))
        values[j] *= other if is_regular else real(0)


@register_reordered
def convert_to_sign_weights(values: Reals, limit: float) -> int:
    """Replace each t with ``1 / sqrt(t)``; zero unless it is in range, above `limit`.

    Returns the number of zeros; 0 in single precision, where they are not listed.
    """
    real = values.dtype.type
    zero_count = 0
    for j in range(pad_width(values.shape[0])):
        t = values[j]
        is_regular = (t > real(limit)) & (t < real(MAX_VECTORIZED_SQUARED_NORM))
        weight = compute_reciprocal_sqrt(t)
        values[j] = weight if is_regular else real(0)
        if isinstance(t, float):
            zero_count += not is_regular
    return zero_count


@register_reordered
def _convert_to_scatter_weights(
    values: Reals, limit: float, equation: EstimatingEquation
) -> int:
    """Like `convert_to_sign_weights`, for the scatter weights of `equation`."""
    real = values.dtype.type
    zero_count = 0
    for j in range(pad_width(values.shape[0])):
        t = values[j]
        divisor = max(t, real(equation.floor)) + real(equation.offset)
        is_regular = (divisor > real(limit)) & (t < real(MAX_VECTORIZED_SQUARED_NORM))
        weight = real(equation.gain) / divisor
        values[j] = weight if is_regular else real(0)
        if isinstance(t, float):
            zero_count += not is_regular
    return zero_count


@register_reordered
def _add_weight_sums(
    strip: Reals, i: int, first_j: int, width: int, out: Floats
) -> None:
    """Add each w_ij of `strip` to ``out[i]`` and ``out[j]``."""
    partner_sums = out[first_j:]
    sum0 = sum1 = sum2 = sum3 = 0.0
    for j in range(pad_width(width)):
        w0 = strip[j]
        w1 = strip[STRIP_STRIDE + j]
        w2 = strip[2 * STRIP_STRIDE + j]
        w3 = strip[3 * STRIP_STRIDE + j]
        sum0 += w0
        sum1 += w1
        sum2 += w2
        sum3 += w3
        partner_sums[j] += w0 + w1 + w2 + w3
    out[i] += sum0
    out[i + 1] += sum1
    out[i + 2] += sum2
    out[i + 3] += sum3


@register_reordered
def _add_weighted_differences(
    z: Reals,
    strip: Reals,
    pair_sign: float,
    i: int,
    first_j: int,
    width: int,
    scores: Reals,
) -> None:
    """Add ``w_ij (z[i] - pair_sign * z[j])`` to G[i], and its counterpart to G[j]."""
    sign = z.dtype.type(pair_sign)
    for k in range(z.shape[0]):
        partners = z[k, first_j:]
        partner_sums = scores[k, first_j:]
        a0 = sign * z[k, i]
        a1 = sign * z[k, i + 1]
        a2 = sign * z[k, i + 2]
        a3 = sign * z[k, i + 3]
        sum0 = sum1 = sum2 = sum3 = z.dtype.type(0)
        for j in range(pad_width(width)):
            x = partners[j]
            term0 = strip[j] * (a0 - x)
            term1 = strip[STRIP_STRIDE + j] * (a1 - x)
            term2 = strip[2 * STRIP_STRIDE + j] * (a2 - x)
            term3 = strip[3 * STRIP_STRIDE + j] * (a3 - x)
            sum0 += term0
            sum1 += term1
            sum2 += term2
            sum3 += term3
            partner_sums[j] -= term0 + term1 + term2 + term3
        scores[k, i] += sign * sum0
        scores[k, i + 1] += sign * sum1
        scores[k, i + 2] += sign * sum2
        scores[k, i + 3] += sign * sum3


@register_reordered
def _add_weighted_partners(
    z: Reals,
    strip: Reals,
    pair_sign: float,
    i: int,
    first_j: int,
    width: int,
    scores: Reals,
) -> None:
    """Like `_add_weighted_differences`, but without ``w_ij z[i]`` in each G[i]."""
    sign = z.dtype.type(pair_sign)
    for k in range(z.shape[0]):
        partners = z[k, first_j:]
        partner_sums = scores[k, first_j:]
        a0 = sign * z[k, i]
        a1 = sign * z[k, i + 1]
        a2 = sign * z[k, i + 2]
        a3 = sign * z[k, i + 3]
        sum0 = sum1 = sum2 = sum3 = z.dtype.type(0)
        for j in range(pad_width(width)):
            x = partners[j]
            w0 = strip[j]
            w1 = strip[STRIP_STRIDE + j]
            w2 = strip[2 * STRIP_STRIDE + j]
            w3 = strip[3 * STRIP_STRIDE + j]
            sum0 += w0 * x
            sum1 += w1 * x
            sum2 += w2 * x
            sum3 += w3 * x
            partner_sums[j] -= w0 * a0 + w1 * a1 + w2 * a2 + w3 * a3
        scores[k, i] -= sign * sum0
        scores[k, i + 1] -= sign * sum1
        scores[k, i + 2] -= sign * sum2
        scores[k, i + 3] -= sign * sum3


def _compute_gram_distances(
    z: Reals, i: slice, j: slice, pair_sign: float
) -> tuple[Floats, Booleans]:
    """Return ``|z[i] - pair_sign * z[j]|²`` by a product, and where it is accurate."""
    anchor_norms = np.einsum("ki,ki->i", z[:, i], z[:, i])[:, None]
    squared = (-2 * pair_sign * z[:, i].T) @ z[:, j]
    squared += anchor_norms
    squared += np.einsum("kj,kj->j", z[:, j], z[:, j])
    limits = GRAM_CANCELLATION_RTOL * anchor_norms + MIN_VECTORIZED_SQUARED_NORM
    return squared, (squared > limits) & (squared < MAX_VECTORIZED_SQUARED_NORM)


def _compute_pair_weights(equation: EstimatingEquation, squared: Floats) -> Floats:
    """Return w_ij for positive squared distances, which may be overwritten."""
    if equation.source != DIFFERENCES or equation.split_column:
        return np.reciprocal(np.sqrt(squared, squared), squared)
    if equation.floor or equation.offset:
        squared = np.maximum(squared, equation.floor) + equation.offset
    return np.divide(equation.gain, squared, squared)


def accumulate_tile_in_numpy(
    buffers: TileBuffers,
    equation: EstimatingEquation,
    tile: Tile,
    pair_sign: float,
    nearest_squared: float,
    weight_function: PairWeightFunction | None = None,
) -> int:
    """Compute `accumulate_tile` by matrix products, which exclude more pairs."""
    z = buffers.z
    i = slice(tile.first_i, tile.stop_i)
    j = slice(tile.first_j, tile.stop_j)
    split = equation.split_column
    squared, is_regular = _compute_gram_distances(z[split:], i, j, pair_sign)
    if split:
        first_squared, is_accurate = _compute_gram_distances(z[:split], i, j, pair_sign)
        squared *= first_squared
        is_regular &= is_accurate
    is_pair: Booleans | bool = True
    shape = (i.stop - i.start, j.stop - j.start)
    if j.start < i.stop:
        is_pair = ~np.tri(*shape, i.start - j.start, bool)
    if j.stop - 1 - i.start > equation.lags:
        is_pair &= np.tri(*shape, i.start - j.start + equation.lags, bool)
    if is_pair is not True:
        is_regular &= is_pair
    if nearest_squared:
        min_squared = squared.min(where=is_regular, initial=nearest_squared)
        is_regular &= squared > TIE_DISTANCE_RATIO * min_squared

    is_irregular = ~is_regular
    excluded = np.flatnonzero(
        is_irregular if is_pair is True else is_irregular & is_pair
    )
    buffers.excluded[: len(excluded)] = excluded
    squared[is_irregular] = 1.0
    if weight_function:
        weights = weight_function(squared.ravel()).reshape(squared.shape) * is_regular
    else:
        weights = _compute_pair_weights(equation, squared)
        weights[is_irregular] = 0.0
    if buffers.row_weights.size:
        weights *= buffers.row_weights[i, None] * buffers.row_weights[j]
    for rows, partners, matrix in (i, j, weights.T), (j, i, weights):
        weight_sums = np.ones(len(matrix)) @ matrix
        buffers.weight_sums[rows] += weight_sums
        partner_sums = z[:, partners] @ matrix
        buffers.scores[:, rows] += z[:, rows] * weight_sums - pair_sign * partner_sums
    return len(excluded)


@kernel_for(accumulate_tile_in_numpy, compiles_quickly=True)
def accumulate_tile(
    buffers: TileBuffers,
    equation: EstimatingEquation,
    tile: Tile,
    pair_sign: float,
    nearest_squared: float,
) -> int:
    """Add a tile's ``w_ij (z[i] - pair_sign * z[j])`` to G, and w_ij to their sums.

    Each output is valid only if `equation` needs it. w_ij includes the row weights.

    Pairs that are too close or too distant for these loops are excluded. So are the
    candidates for the nearest point, whose squared distance so far is
    `nearest_squared`; 0 if it is not tracked. Returns the number of excluded pairs,
    and writes their flat indices in the tile to ``buffers.excluded``.
    """
    z, limits, row_weights, scores, weight_sums, strip, excluded = buffers
    split = equation.split_column
    alignment = _VECTOR_BYTES // z.itemsize
    excluded_count = 0
    for i in range(tile.first_i, tile.stop_i, 4):
        first_j = max(i, tile.first_j)
        first_j -= first_j % alignment
        width = min(i + 4 + equation.lags, tile.stop_j) - first_j
        if width <= 0:
            continue
        width = pad_width(width)
        anchors = (i, i + 1, i + 2, i + 3)
        for part in range(2 if split else 1):
            coordinates = z[:split] if part else z[split:]
            out = strip[4 * STRIP_STRIDE * part :]
            store_squared_distances(
                coordinates, anchors, pair_sign, first_j, width, out
            )

        for a in range(4):
            row = i + a
            w = strip[a * STRIP_STRIDE : a * STRIP_STRIDE + width]
            first = max(row + 1, tile.first_j) - first_j
            stop = min(row + 1 + equation.lags, tile.stop_j) - first_j
            if row >= tile.stop_i or stop < first:
                first = stop = 0
            for j in range(np.uint64(first)):
                w[j] = np.inf
            for j in range(np.uint64(stop), np.uint64(width)):
                w[j] = np.inf
            limit: float = np.float64(limits[row])
            if split:  # each of the two sets of columns is normalised separately
                _multiply_distances(w, strip[(4 + a) * STRIP_STRIDE :], limit)
                limit = 0.0
            if nearest_squared:
                min_squared = max(find_minimum(w, nearest_squared), limit)
                nearest_squared = min(nearest_squared, min_squared)
                limit = max(limit, TIE_DISTANCE_RATIO * nearest_squared)

            if equation.source == DIFFERENCES and not split:
                zero_count = _convert_to_scatter_weights(w, limit, equation)
            else:
                zero_count = convert_to_sign_weights(w, limit)
            if zero_count > width - (stop - first):
                tile_width = tile.stop_j - tile.first_j
                offset = (row - tile.first_i) * tile_width + first_j - tile.first_j
                for j in range(first, stop):  # without a branch, which ties mispredict
                    excluded[excluded_count] = offset + j
                    excluded_count += w[j] == 0
            if row_weights.shape[0]:
                partner_weights = row_weights[first_j:]
                row_weight = row_weights[row]
                for j in range(width):
                    w[j] *= row_weight * partner_weights[j]

        # Single precision takes fewer operations, and leaves G's largest part to the
        # caller: z[i] times its weight sum, both in double precision.
        if z.itemsize == 4 or pair_sign == AVERAGE or equation.offset > 0:
            _add_weight_sums(strip, i, first_j, width, weight_sums)
        if equation.source == WALSH:
            continue
        if isinstance(strip[0], float):
            _add_weighted_differences(z, strip, pair_sign, i, first_j, width, scores)
        else:
            _add_weighted_partners(z, strip, pair_sign, i, first_j, width, scores)
    return excluded_count
