"""Vectorised sums over the differences and averages of pairs of rows.

One quantity serves every pairwise method: ``G[i] = sum_j w_ij (z[i] - z[j])``.
With ``w_ij = 1 / |z[i] - z[j]|`` it is n times the spatial rank, and
``sum_i G[i] z[i]'`` is the weighted scatter of the differences, so a pair costs
O(p) operations. `definitions` has the same sums in NumPy.

`tiles` has the inner loops. The indices i and j count from `start`, the first row of
the task.
"""

import numpy as np

from ..._tolerances import (
    COINCIDENCE_ATOL,
    COINCIDENCE_SCREEN_ATOL,
    MAX_VECTORIZED_SQUARED_NORM,
    MIN_VECTORIZED_SQUARED_NORM,
    PAIR_CANCELLATION_RTOL,
    SINGLE_PRECISION_SCATTER_RTOL,
    SINGLE_PRECISION_SIGN_RTOL,
)
from ..._types import Floats
from ..equations import DIFFERENCES, ROWS, SIGNED_RANKS, WALSH, EstimatingEquation
from . import definitions
from .jit import kernel_for, register_jitable
from .row_sums import (
    accumulate_row_sums,
    add_cross_products,
    add_outer_product,
    clear_sums,
    get_row_weight,
    load_weighted_point,
    whiten_point,
    whiten_range,
)
from .tiles import NO_TILE, TileBuffers, accumulate_tile, find_next_tile
from .vectors import compute_norm, fill_vector, scale_vector, sum_products, sum_values
from .workspace import (
    AVERAGE,
    DIFFERENCE,
    TILE_PARTNERS,
    KernelData,
    Singles,
    SumBuffers,
    Whitening,
)

_MAX_SINGLE_PRECISION_ROW_WEIGHT = 1e9  # the product of two must not overflow


@register_jitable
def _are_rows_equal(columns: Floats, i: int, j: int, first: int, stop: int) -> bool:
    """Return True if rows i and j are equal in the columns `first` to `stop`."""
    are_equal = True
    for k in range(first, stop):
        are_equal &= columns[k, i] == columns[k, j]
    return are_equal


@register_jitable
def _add_pair(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    i: int,
    j: int,
    pair_sign: float,
) -> None:
    """Add one pair's term in scalar arithmetic; if i == j, those of a row's copies."""
    point = sums.point
    p = data.columns.shape[0]
    multiplicity = get_row_weight(data, start + i)
    if i == j:
        multiplicity *= equation.self_pair_weight * (multiplicity - 1) / 2
    else:
        multiplicity *= get_row_weight(data, start + j)
    sqrt_weight = load_weighted_point(
        data, equation, whitening, sums, start + i, start + j, pair_sign, multiplicity
    )
    if equation.source != DIFFERENCES:
        for k in range(p):
            sums.scores[k, i] += multiplicity * (sqrt_weight * point[k])
            sums.scores[k, j] -= pair_sign * multiplicity * (sqrt_weight * point[k])
        if pair_sign == AVERAGE:
            for k in range(p + 1):
                sums.location[k] += multiplicity * (sqrt_weight * point[k])
        return
    split = equation.split_column
    if split:  # each of the two sets of columns is normalised separately
        first_norm = compute_norm(point[:split])
        second_norm = compute_norm(point[split:p])
        if first_norm == 0 or second_norm == 0:
            return
        for k in range(p):
            point[k] /= (first_norm if k < split else second_norm) * sqrt_weight
    add_outer_product(sums, sqrt_weight, multiplicity)


@register_jitable
def _add_exact_pairs(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    stop: int,
    n: int,
    pair_sign: float,
) -> None:
    """Add to G the points ``z[i] - pair_sign * z[j]``, and their weights to ``z[p]``.

    The pairs that tiles exclude go to `_add_pair`. ``z[p + 1]`` holds the limits.
    """
    z = sums.whitened
    p = data.columns.shape[0]
    split = equation.split_column
    buffers = TileBuffers(
        z[:p],
        z[p + 1],
        data.row_weights[0, start:],
        sums.scores,
        z[p],
        sums.scratch,
        sums.excluded,
    )
    tracks_nearest = pair_sign == AVERAGE and equation.fit_location
    skips_ties = pair_sign == DIFFERENCE and equation.offset == 0  # they add nothing
    tile = find_next_tile(NO_TILE, equation, start, stop, n, TILE_PARTNERS)
    while tile.first_i < tile.stop_i:
        sum_norm = 2 * sums.nearest[0]["distance"] if tracks_nearest else 0.0
        excluded_count = accumulate_tile(
            buffers, equation, tile, pair_sign, sum_norm * sum_norm
        )
        for index in sums.excluded[:excluded_count]:
            a, b = divmod(index, tile.stop_j - tile.first_j)
            i = tile.first_i + a
            j = tile.first_j + b
            is_tie = _are_rows_equal(data.columns, start + i, start + j, split, p)
            if split:
                is_tie |= _are_rows_equal(data.columns, start + i, start + j, 0, split)
            if not (skips_ties and is_tie):
                _add_pair(data, equation, whitening, sums, start, i, j, pair_sign)
        tile = find_next_tile(tile, equation, start, stop, n, TILE_PARTNERS)


@register_jitable
def _convert_to_singles(
    data: KernelData, equation: EstimatingEquation, sums: SumBuffers, start: int, n: int
) -> bool:
    """Copy z, its limits and the row weights to ``sums.singles``; False on overflow.

    It has p rows of z, one of limits, p of partial sums and one of row weights.
    """
    z = sums.whitened
    singles = sums.singles
    p = data.columns.shape[0]
    for k in range(p):
        for i in range(n):
            singles[k, i] = z[k, i]
    rtol = SINGLE_PRECISION_SIGN_RTOL
    if equation.source == DIFFERENCES:
        rtol = SINGLE_PRECISION_SCATTER_RTOL
    is_in_range = True
    for i in range(n):
        squared_norm = z[p + 1, i] / PAIR_CANCELLATION_RTOL
        singles[p, i] = rtol * squared_norm + MIN_VECTORIZED_SQUARED_NORM
        row_weight = get_row_weight(data, start + i)
        singles[-1, i] = row_weight
        is_in_range &= squared_norm < MAX_VECTORIZED_SQUARED_NORM
        is_in_range &= row_weight < _MAX_SINGLE_PRECISION_ROW_WEIGHT
    return is_in_range


@register_jitable
def _flush_sums(partial_sums: Singles, out: Floats, first: int, stop: int) -> None:
    """Add the entries `first` to `stop` of `partial_sums` to `out`, and zero them."""
    source = partial_sums[first:stop]
    target = out[first:]
    for j in range(source.shape[0]):
        target[j] += source[j]
        source[j] = 0


@register_jitable
def _add_approximate_pairs(
    data: KernelData,
    equation: EstimatingEquation,
    sums: SumBuffers,
    start: int,
    stop: int,
    n: int,
    pair_sign: float,
) -> None:
    """Approximate `_add_exact_pairs` in single precision, without the excluded pairs.

    The tiles' sums are added in double precision, so the error does not grow with n.
    """
    singles = sums.singles
    p = data.columns.shape[0]
    scores = singles[p + 1 : -1]
    buffers = TileBuffers(
        singles[:p],
        singles[p],
        singles[-1, : data.row_weights.shape[1]],
        scores,
        sums.whitened[p],
        sums.scratch.view(np.float32),
        sums.excluded,
    )
    tile = find_next_tile(NO_TILE, equation, start, stop, n, 2 * TILE_PARTNERS)
    while tile.first_i < tile.stop_i:
        accumulate_tile(buffers, equation, tile, pair_sign, 0.0)
        for first, last in (tile.first_i, tile.stop_i), (tile.first_j, tile.stop_j):
            for k in range(p if equation.source != WALSH else 0):
                _flush_sums(scores[k], sums.scores[k], first, last)
        tile = find_next_tile(tile, equation, start, stop, n, 2 * TILE_PARTNERS)
    z = sums.whitened
    for k in range(p):
        for i in range(n):
            sums.scores[k, i] += z[p, i] * z[k, i]


@register_jitable
def _scale_self_pairs(
    data: KernelData,
    equation: EstimatingEquation,
    sums: SumBuffers,
    start: int,
    stop: int,
) -> None:
    """Rescale the sums over single rows into the terms of the pairs (i, i)."""
    scale_vector(sums.location, equation.self_pair_weight)
    sums.nearest[0]["multiplicity"] *= equation.self_pair_weight
    for k in range(data.columns.shape[0]):
        for i in range(stop - start):
            row_weight = get_row_weight(data, start + i)
            sums.scores[k, i] *= equation.self_pair_weight * row_weight


@register_jitable
def _clear_central_scores(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    n: int,
) -> None:
    """Zero the signed ranks of rows at the centre, which are only rounding error."""
    z = sums.whitened
    p = data.columns.shape[0]
    tolerance = COINCIDENCE_ATOL if equation.fit_location else 0.0
    for i in range(n):
        if (
            abs(z[0, i]) < COINCIDENCE_SCREEN_ATOL
            and abs(z[p - 1, i]) < COINCIDENCE_SCREEN_ATOL
        ):
            row = start + i
            if (
                whiten_point(data, whitening, row, row, AVERAGE, sums.point)
                <= tolerance
            ):
                for k in range(p):
                    sums.scores[k, i] = 0.0


@kernel_for(definitions.accumulate_sums)
def accumulate_sums(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    stop: int,
) -> None:
    """Overwrite `sums` with the terms whose first row is in `start` to `stop`."""
    z = sums.whitened
    p = data.columns.shape[0]
    n = min(stop + equation.lags, data.n) - start  # rows that these pairs involve
    has_averages = equation.source >= SIGNED_RANKS
    if equation.source != ROWS:
        for k in range(p):
            fill_vector(sums.scores[k], 0.0)
    if equation.source == ROWS or has_averages:
        # A centred row is its Walsh average with itself.
        accumulate_row_sums(data, equation, whitening, sums, start, stop)
    else:
        clear_sums(sums)
    if equation.source == ROWS:
        return

    weight_sums = z[p]
    limits = z[p + 1]  # as in `TileBuffers`
    whiten_range(data, whitening, start, n, z, limits)
    for i in range(n):
        limits[i] = PAIR_CANCELLATION_RTOL * limits[i] + MIN_VECTORIZED_SQUARED_NORM
    is_approximate = sums.singles.shape[0] > 0 and _convert_to_singles(
        data, equation, sums, start, n
    )
    if has_averages:
        _scale_self_pairs(data, equation, sums, start, stop)
    for pair_sign in AVERAGE, DIFFERENCE:
        is_needed = has_averages if pair_sign == AVERAGE else equation.source != WALSH
        if not is_needed:
            continue
        fill_vector(weight_sums, 0.0)
        if is_approximate:
            _add_approximate_pairs(data, equation, sums, start, stop, n, pair_sign)
        else:
            _add_exact_pairs(data, equation, whitening, sums, start, stop, n, pair_sign)
        for i in range(stop - start):
            if get_row_weight(data, start + i) != 1:
                _add_pair(data, equation, whitening, sums, start, i, i, pair_sign)
        if pair_sign == AVERAGE:
            for k in range(p):
                sums.location[k] += sum_products(weight_sums[:n], z[k])
            # Each pair is counted twice, but an average has half the norm of a sum.
            sums.location[p] += sum_values(weight_sums[:n])
    if equation.source == DIFFERENCES:
        sums.scatter[p, p] += sum_values(weight_sums[:n]) / 2
        add_cross_products(sums.scatter, p, sums.scores, z, weight_sums[:0], n)

    if data.row_weights.shape[1]:  # so far, G[i] is summed over the copies of row i
        for k in range(p):
            for i in range(n):
                sums.scores[k, i] /= data.row_weights[0, start + i]
    if equation.source == SIGNED_RANKS:
        _clear_central_scores(data, equation, whitening, sums, start, n)
