"""Kernels for the sums over pairs of `pair_sums`, each with its NumPy fallback.

Rows z are in the layout of `to_padded_columns`, and u is the spatial sign. Rows whose
indices differ by more than `lags` form no pair.
"""

import math

import numpy as np

from ..._tolerances import MAX_SAFE_VALUE, MAX_VECTORIZED_SQUARED_NORM, MIN_SAFE_DIVISOR
from ..._types import Floats, Integers
from ..equations import EstimatingEquation
from ..rows import normalize_rows
from .jit import kernel, kernel_for, register_jitable, register_reordered
from .row_sums import accumulate_row_sums, add_cross_products
from .tiles import convert_to_sign_weights, pad_width, store_squared_distances
from .vectors import fill_vector, sum_values
from .workspace import (
    CHUNK_ROWS,
    DIFFERENCE,
    STRIP_STRIDE,
    KernelData,
    SumBuffers,
    Whitening,
)

_MAX_CHUNK_ELEMENTS = 2**18


def _compute_pair_signs(columns: Floats, i: Integers, j: Integers, lags: int) -> Floats:
    """Return ``u(z[i] - z[j])``, of shape (stack, i, j, p); zero beyond `lags`."""
    rows = columns.mT
    signs = normalize_rows(rows[:, i, None] - rows[:, None, j])
    signs *= (np.abs(i[:, None] - j) <= lags)[..., None]
    return signs


def _split_row_indices(start: int, stop: int, elements_per_row: int) -> list[Integers]:
    """Split ``arange(start, stop)`` into equal chunks with small temporary arrays."""
    row_count = stop - start
    chunk_count = 1 + row_count * elements_per_row // _MAX_CHUNK_ELEMENTS
    return np.array_split(np.arange(start, stop), min(row_count, chunk_count))


def _sum_rank_influence_in_numpy(
    columns: Floats,
    ranks: Floats,
    partner_ranks: Floats,
    n: int,
    dimension: int,
    start: int,
    lags: int,
    _strip: Floats,
    out: Floats,
) -> None:
    for i in _split_row_indices(start, start + out.shape[1], columns.size):
        signs = _compute_pair_signs(columns, i, np.arange(n), lags)
        row_ranks = ranks.mT[:, i]
        products = signs.mT @ partner_ranks.mT[:, None, :n]  # sum over j of u_ij r_j'
        quadratic_forms = np.einsum("sik,sikl,sil->si", row_ranks, products, row_ranks)
        trace_terms = products.trace(0, 2, 3) * np.vecdot(row_ranks, row_ranks)
        out[:, i - start] = quadratic_forms - trace_terms / dimension


@register_reordered
def _sum_influence_terms(
    z: Floats,
    ranks: Floats,
    partner_ranks: Floats,
    dimension: int,
    i: int,
    first_j: int,
    width: int,
    strip: Floats,
) -> float:
    """Return the terms of `sum_rank_influence` for row i and `width` partners.

    With d the difference, the rows of `strip` receive d.d, d.r_i, d.r_j and r_i.r_j.
    """
    trace_factor = 0.0  # |r_i|² / dimension
    for k in range(z.shape[0]):
        anchor = z[k, i]
        rank = ranks[k, i]
        partners = z[k, first_j:]
        other_ranks = partner_ranks[k, first_j:]
        trace_factor += rank * rank / dimension
        for j in range(width):
            difference = anchor - partners[j]
            other_rank = other_ranks[j]
            sum0 = strip[j] if k else 0.0
            sum1 = strip[STRIP_STRIDE + j] if k else 0.0
            sum2 = strip[2 * STRIP_STRIDE + j] if k else 0.0
            sum3 = strip[3 * STRIP_STRIDE + j] if k else 0.0
            strip[j] = sum0 + difference * difference
            strip[STRIP_STRIDE + j] = sum1 + difference * rank
            strip[2 * STRIP_STRIDE + j] = sum2 + difference * other_rank
            strip[3 * STRIP_STRIDE + j] = sum3 + rank * other_rank
    result = 0.0
    for j in range(width):
        term = strip[STRIP_STRIDE + j] * strip[3 * STRIP_STRIDE + j]
        term -= trace_factor * strip[2 * STRIP_STRIDE + j]
        result += term / np.sqrt(max(strip[j], MIN_SAFE_DIVISOR))
    return result


@kernel_for(_sum_rank_influence_in_numpy, compiles_quickly=True)
def sum_rank_influence(
    columns: Floats,
    ranks: Floats,
    partner_ranks: Floats,
    n: int,
    dimension: int,
    start: int,
    lags: int,
    strip: Floats,
    out: Floats,
) -> None:
    """Write `compute_rank_scatter_influence` of row i to ``out[:, i - start]``.

    `out` has shape (stack, rows). r_i is from `ranks` and r_j from `partner_ranks`.
    `strip` is scratch.
    """
    for sample in range(out.shape[0]):
        arrays = (columns[sample], ranks[sample], partner_ranks[sample])
        for i in range(start, start + out.shape[1]):
            stop = min(i + lags + 1, n)
            influence = 0.0
            for j in range(max(i - lags, 0), stop, CHUNK_ROWS):
                width = min(CHUNK_ROWS, stop - j)
                influence += _sum_influence_terms(
                    *arrays, dimension, i, j, width, strip
                )
            out[sample, i - start] = influence


@kernel
def sum_row_sign_scatters(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    lags: int,
    out: Floats,
) -> None:
    """Write ``sum_j u_ij u_ij'`` to ``out[i - start]``; `out` is (rows, p, p)."""
    p = data.columns.shape[0]
    for offset in range(out.shape[0]):
        i = start + offset
        for k in range(p):
            whitening.center[0, k] = data.columns[k, i]
        first = max(i - lags, 0)
        stop = min(i + lags + 1, data.n)
        accumulate_row_sums(data, equation, whitening, sums, first, stop)
        for k in range(p):
            for m in range(k + 1):
                out[offset, k, m] = out[offset, m, k] = sums.scatter[k, m]


@register_jitable
def _compute_scaled_inverse_distance(z: Floats, i: int, j: int) -> float:
    """Return ``1 / |z[i] - z[j]|`` without overflow or underflow; zero for a tie."""
    scale = 0.0
    for k in range(z.shape[0]):
        scale = max(scale, abs(z[k, i] - z[k, j]))
    if not MIN_SAFE_DIVISOR < scale < np.inf:
        return 0.0
    squared = 0.0
    for k in range(z.shape[0]):
        difference = (z[k, i] - z[k, j]) / scale
        squared += difference * difference
    return 1 / (scale * math.sqrt(squared))


@register_jitable
def _convert_to_inverse_distances(
    z: Floats, member: int, first_i: int, count: int, lags: int, values: Floats
) -> None:
    """Convert the squared distances from row `member` to the rows from `first_i`.

    Ties, and rows beyond `lags` or `count`, get zero.
    """
    first = max(member - lags - first_i, 0)
    stop = min(member + lags + 1 - first_i, count)
    for i in range(min(first, values.shape[0])):
        values[i] = 0.0
    for i in range(max(stop, 0), values.shape[0]):
        values[i] = 0.0
    zero_count = convert_to_sign_weights(values, 1 / MAX_VECTORIZED_SQUARED_NORM)
    contains_member = first <= member - first_i < stop
    if zero_count > values.shape[0] - max(stop - first, 0) + contains_member:
        for i in range(first, stop):
            if values[i] == 0:
                values[i] = _compute_scaled_inverse_distance(z, first_i + i, member)


@register_reordered
def _add_member_signs(
    z: Floats,
    members: tuple[int, int, int, int],
    weights: tuple[float, float, float, float],
    strip: Floats,
    first_i: int,
    width: int,
    out: Floats,
    out_column: int,
) -> None:
    """Add four members' weighted signs to ``out[:p, out_column:]``, for `width` rows.

    `strip` holds the inverse distances from the members to the rows from `first_i`.
    """
    c0, c1, c2, c3 = weights
    for k in range(z.shape[0]):
        coordinates = z[k, first_i:]
        sums = out[k, out_column:]
        a0 = z[k, members[0]]
        a1 = z[k, members[1]]
        a2 = z[k, members[2]]
        a3 = z[k, members[3]]
        for i in range(pad_width(width)):
            x = coordinates[i]
            sums[i] += (
                (x - a0) * strip[i] * c0
                + (x - a1) * strip[STRIP_STRIDE + i] * c1
                + (x - a2) * strip[2 * STRIP_STRIDE + i] * c2
                + (x - a3) * strip[3 * STRIP_STRIDE + i] * c3
            )


@register_jitable
def _add_group_signs(
    z: Floats,
    members: Integers,
    weights: Floats,
    first_i: int,
    count: int,
    lags: int,
    strip: Floats,
    out: Floats,
    out_column: int,
) -> None:
    """Add a group's sums for `count` rows from `first_i` to ``out[:, out_column:]``."""
    first_m = 0
    stop_m = members.shape[0]
    while first_m < stop_m and members[first_m] < first_i - lags:
        first_m += 1
    while first_m < stop_m and members[stop_m - 1] >= first_i + count + lags:
        stop_m -= 1
    for m in range(first_m, stop_m, 4):  # any of the four beyond the last has no pairs
        m1 = min(m + 1, stop_m - 1)
        m2 = min(m + 2, stop_m - 1)
        m3 = min(m + 3, stop_m - 1)
        batch = (members[m], members[m1], members[m2], members[m3])
        store_squared_distances(z, batch, DIFFERENCE, first_i, count, strip)
        for slot in range(4):
            values = strip[slot * STRIP_STRIDE :][: pad_width(count)]
            pair_count = count if m + slot < stop_m else 0
            _convert_to_inverse_distances(
                z, batch[slot], first_i, pair_count, lags, values
            )
        for c in range(weights.shape[1]):
            scales = (weights[m, c], weights[m1, c], weights[m2, c], weights[m3, c])
            sums = out[c * z.shape[0] :]
            _add_member_signs(z, batch, scales, strip, first_i, count, sums, out_column)


def _sum_weighted_signs_in_numpy(
    columns: Floats,
    members: Integers,
    group_ends: Integers,
    weights: Floats,
    start: int,
    stop: int,
    lags: int,
    _strip: Floats,
    out: Floats,
) -> None:
    stack_size = len(columns)
    out = out.reshape(stack_size, len(group_ends), -1, out.shape[-1])
    for i in _split_row_indices(start, stop, columns.size):
        signs = _compute_pair_signs(columns, i, members, lags)
        group_start = 0
        for group, group_end in enumerate(group_ends):
            in_group = slice(group_start, group_end)
            sums = weights[in_group].T @ signs[:, :, in_group]
            out[:, group][..., i - start] = sums.reshape(stack_size, len(i), -1).mT
            group_start = group_end


@kernel_for(_sum_weighted_signs_in_numpy, compiles_quickly=True)
def sum_weighted_signs(
    columns: Floats,
    members: Integers,
    group_ends: Integers,
    weights: Floats,
    start: int,
    stop: int,
    lags: int,
    strip: Floats,
    out: Floats,
) -> None:
    """Sum ``weights[m, c] u(z[i] - z[members[m]])`` over each group of members m.

    `members` is sorted by group and then by row, and `group_ends` delimits the groups.
    `out` has shape (stack, groups * weight columns * p, padded rows), for the rows i
    from `start` to `stop`, and starts as zeros. `strip` is scratch.
    """
    sums_per_group = weights.shape[1] * columns.shape[1]
    for sample in range(columns.shape[0]):
        for first_i in range(start, stop, CHUNK_ROWS):
            for group in range(group_ends.shape[0]):
                first = group_ends[group - 1] if group else 0
                _add_group_signs(
                    columns[sample],
                    members[first : group_ends[group]],
                    weights[first : group_ends[group]],
                    first_i,
                    min(CHUNK_ROWS, stop - first_i),
                    lags,
                    strip,
                    out[sample, group * sums_per_group :],
                    first_i - start,
                )


@register_jitable
def _add_jacobians(
    scratch: Floats,
    count: int,
    squared_bandwidth: float,
    squared_tie_distance: float,
    out: Floats,
) -> None:
    """Add the terms of the `count` differences in ``scratch[:p]`` to `out`."""
    p = out.shape[0]
    squared = weights = scratch[p, :count]
    fill_vector(squared, 0.0)
    for k in range(p):
        for j in range(count):
            squared[j] += scratch[k, j] * scratch[k, j]
    for j in range(count):
        t = squared[j]
        is_pair = (t > squared_tie_distance) & (t < MAX_SAFE_VALUE)
        weight = 1 / math.sqrt(t + squared_bandwidth)
        weights[j] = weight if is_pair else 0.0
    weight_sum = sum_values(weights)
    for k in range(p):
        out[k, k] += weight_sum
    for j in range(count):
        weights[j] *= -weights[j] * weights[j]
    add_cross_products(out, p, scratch, scratch, weights, count)


def _sum_sign_jacobians_in_numpy(
    anchors: Floats,
    columns: Floats,
    n: int,
    offset: int,
    squared_bandwidth: float,
    squared_tie_distance: float,
    out: Floats,
    _scratch: Floats,
) -> None:
    for i in _split_row_indices(0, len(anchors), columns.size):
        is_pair = i[:, None] + offset <= np.arange(n)
        differences = (anchors[i, None] - columns.T[:n])[is_pair]
        squared = np.vecdot(differences, differences)
        weights = np.where(
            squared > squared_tie_distance, (squared + squared_bandwidth) ** -0.5, 0
        )
        radial_term = (differences.T * weights**3) @ differences
        out += np.tril(weights.sum() * np.eye(len(out)) - radial_term)


@kernel_for(_sum_sign_jacobians_in_numpy, compiles_quickly=True)
def sum_sign_jacobians(
    anchors: Floats,
    columns: Floats,
    n: int,
    offset: int,
    squared_bandwidth: float,
    squared_tie_distance: float,
    out: Floats,
    scratch: Floats,
) -> None:
    """Add the lower triangle of `sum_pairwise_sign_jacobians` to `out`, (p, p).

    Row i of `anchors`, (m, p), is paired with the rows j >= i + `offset` of `columns`.
    `scratch` has shape (p + 1, at least CHUNK_ROWS).
    """
    p = columns.shape[0]
    tolerances = (squared_bandwidth, squared_tie_distance)
    count = 0  # of the differences in `scratch`
    for i in range(anchors.shape[0]):
        first_j = max(i + offset, 0)
        while first_j < n:
            width = min(CHUNK_ROWS - count, n - first_j)
            for k in range(p):
                anchor = anchors[i, k]
                partners = columns[k, first_j:]
                differences = scratch[k, count:]
                for j in range(width):
                    differences[j] = anchor - partners[j]
            first_j += width
            count += width
            if count == CHUNK_ROWS:
                _add_jacobians(scratch, count, *tolerances, out)
                count = 0
    _add_jacobians(scratch, count, *tolerances, out)
