"""Vectorised sums over rows, and scalar code for the points that they exclude.

The scalar code handles ties, and norms outside the range of the vector code. It
subtracts rows before it whitens them, so equal rows give exactly zero and close rows
keep their direction. `definitions` has the same sums in NumPy.
"""

import math

from ..._tolerances import (
    COINCIDENCE_ATOL,
    MACHINE_EPSILON,
    MAX_VECTORIZED_SQUARED_NORM,
    MIN_SAFE_DIVISOR,
    MIN_VECTORIZED_SQUARED_NORM,
    TIE_DISTANCE_RATIO,
)
from ..._types import Floats
from ..equations import EstimatingEquation
from . import definitions
from .jit import (
    kernel,
    kernel_for,
    register_contracted,
    register_jitable,
    register_jitable_for,
    register_reordered,
)
from .vectors import (
    compute_norm,
    compute_reciprocal_sqrt,
    fill_vector,
    find_minimum,
    sum_products,
)
from .workspace import (
    AVERAGE,
    CENTER_ROUNDING_FACTOR,
    CHUNK_ROWS,
    DIFFERENCE,
    KernelData,
    Records,
    SumBuffers,
    Whitening,
)


@register_jitable
def get_row_weight(data: KernelData, i: int) -> float:
    """Return the number of copies that row i represents."""
    return data.row_weights[0, i] if data.row_weights.shape[1] else 1.0


@register_jitable
def get_column_scale(factor: Floats, k: int) -> float:
    """Return diagonal entry k of a factor, which may have shape (1, 1)."""
    index = min(k, factor.shape[0] - 1)
    scale: float = factor[index, index]
    return scale


@register_jitable
def _compute_rounding_bound(
    data: KernelData, whitening: Whitening, k: int, i: int, j: int
) -> float:
    """Bound the rounding error in coordinate k of the average of rows i and j.

    A heuristic that makes (0.1 + 0.5) / 2 tie with (0.2 + 0.4) / 2.
    """
    magnitude: float = abs(data.columns[k, i]) + abs(data.columns[k, j])
    if i != j:
        magnitude += CENTER_ROUNDING_FACTOR * get_column_scale(whitening.factor, k)
    return MACHINE_EPSILON * magnitude


@register_jitable_for(definitions.whiten_point)
def whiten_point(
    data: KernelData,
    whitening: Whitening,
    i: int,
    j: int,
    pair_sign: float,
    out: Floats,
) -> float:
    """Write the whitened difference or centred average of two rows to ``out[:p]``.

    Returns its norm. An average within rounding error of the centre becomes zero.
    """
    columns = data.columns
    center, factor = whitening
    p = columns.shape[0]
    is_zero = True
    for k in range(p):
        if pair_sign == DIFFERENCE:
            out[k] = columns[k, i] - columns[k, j]
            is_zero &= out[k] == 0
        else:
            doubled = (columns[k, i] - center[0, k]) + (columns[k, j] - center[0, k])
            out[k] = doubled / 2 - center[1, k]
            is_zero &= abs(out[k]) <= _compute_rounding_bound(data, whitening, k, i, j)
    for k in range(p):
        if is_zero:
            out[k] = 0.0
        elif factor.shape[0] < p:
            out[k] /= factor[0, 0]
        else:  # forward substitution
            remainder = out[k]
            for m in range(k):
                remainder -= factor[k, m] * out[m]
            out[k] = remainder / factor[k, k]
    return 0.0 if is_zero else compute_norm(out[:p])


@kernel
def update_nearest_point(
    data: KernelData,
    whitening: Whitening,
    nearest_buffer: Records,
    distance: float,
    multiplicity: float,
    i: int,
    j: int,
) -> None:
    """Update the nearest point with the average of rows i and j, at `distance`.

    A copy of the nearest point adds to its multiplicity; a nearer point replaces it.
    """
    nearest = nearest_buffer[0]
    if distance > nearest["distance"] * TIE_DISTANCE_RATIO:
        return
    is_copy = nearest["multiplicity"] > 0
    if distance > 0 or nearest["distance"] > 0:
        x = data.columns
        first = nearest["first_row"]
        second = nearest["second_row"]
        for k in range(x.shape[0]):
            difference = (x[k, i] - x[k, first]) + (x[k, j] - x[k, second])
            bound = _compute_rounding_bound(data, whitening, k, i, j)
            bound += _compute_rounding_bound(data, whitening, k, first, second)
            bound += COINCIDENCE_ATOL * get_column_scale(whitening.factor, k)
            is_copy &= abs(difference) <= bound
    if is_copy:
        nearest["multiplicity"] += multiplicity
    elif distance < nearest["distance"]:
        nearest["distance"] = distance
        nearest["multiplicity"] = multiplicity
        nearest["first_row"] = i
        nearest["second_row"] = j


@register_jitable
def load_weighted_point(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    i: int,
    j: int,
    pair_sign: float,
    multiplicity: float,
) -> float:
    """Write [z, 1] to ``sums.point``, and return the square root of its weight.

    z is the point of `whiten_point`. Its scatter weight is
    ``gain / (max(|z|², floor) + offset)``, or zero where that is infinite. When the
    location is fitted, this also updates ``sums.nearest``.
    """
    point = sums.point
    p = data.columns.shape[0]
    norm = whiten_point(data, whitening, i, j, pair_sign, point)
    if pair_sign == AVERAGE and equation.fit_location:
        if norm < COINCIDENCE_ATOL:
            norm = 0.0
            for k in range(p):
                point[k] = 0.0
        update_nearest_point(data, whitening, sums.nearest, norm, multiplicity, i, j)
    point[p] = 1.0
    smoothed_norm = max(norm, math.sqrt(equation.floor))
    if equation.offset > 0:
        smoothed_norm = math.hypot(smoothed_norm, math.sqrt(equation.offset))
    if smoothed_norm > MIN_SAFE_DIVISOR:
        return math.sqrt(equation.gain) / smoothed_norm
    return 0.0


@register_jitable
def add_outer_product(
    sums: SumBuffers, sqrt_weight: float, multiplicity: float
) -> None:
    """Add the weighted outer product of ``sums.point``, which is overwritten."""
    point = sums.point
    for k in range(sums.scatter.shape[0]):
        point[k] *= sqrt_weight
        for m in range(k + 1):
            sums.scatter[k, m] += multiplicity * point[k] * point[m]


@register_jitable
def _add_row(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    offset: int,
) -> None:
    """Add the terms of row ``start + offset`` in scalar arithmetic."""
    p = data.columns.shape[0]
    i = start + offset
    row_weight = get_row_weight(data, i)
    sqrt_weight = load_weighted_point(
        data, equation, whitening, sums, i, i, AVERAGE, row_weight
    )
    weight = sqrt_weight if equation.sqrt_location_weight else sqrt_weight * sqrt_weight
    for k in range(p + 1):
        sums.location[k] += row_weight * weight * sums.point[k]
    if sums.scores.shape[1]:
        for k in range(p):
            sums.scores[k, offset] = weight * sums.point[k]
    add_outer_product(sums, sqrt_weight, row_weight)


@register_jitable
def clear_sums(sums: SumBuffers) -> None:
    """Reset every sum except the scores."""
    for k in range(sums.scatter.shape[0]):
        for m in range(k + 1):
            sums.scatter[k, m] = 0.0
    for k in range(sums.location.shape[0]):
        sums.location[k] = 0.0
    sums.nearest[0]["distance"] = math.inf
    sums.nearest[0]["multiplicity"] = 0.0


@register_contracted
def whiten_range(
    data: KernelData,
    whitening: Whitening,
    start: int,
    count: int,
    z: Floats,
    squared_norms: Floats,
) -> None:
    """Whiten `count` rows from `start` into ``z[:p]``, by forward substitution."""
    center, factor = whitening
    p = data.columns.shape[0]
    for first in range(0, count, CHUNK_ROWS):
        stop = min(first + CHUNK_ROWS, count)
        squared = squared_norms[first:stop]
        fill_vector(squared, 0.0)
        for k in range(p):
            out = z[k, first:stop]
            source = data.columns[k, start + first :]
            high = center[0, k]
            low = center[1, k]
            scale = 1 / get_column_scale(factor, k)
            if k == 0 or factor.shape[0] < p:
                for j in range(out.shape[0]):
                    coordinate = ((source[j] - high) - low) * scale
                    out[j] = coordinate
                    squared[j] += coordinate * coordinate
                continue
            for m in range(0, k, 4):  # any of the four beyond k - 1 has coefficient 0
                z0 = z[m, first:]
                z1 = z[min(m + 1, k - 1), first:]
                z2 = z[min(m + 2, k - 1), first:]
                z3 = z[min(m + 3, k - 1), first:]
                c0 = factor[k, m]
                c1 = factor[k, m + 1] if m + 1 < k else 0.0
                c2 = factor[k, m + 2] if m + 2 < k else 0.0
                c3 = factor[k, m + 3] if m + 3 < k else 0.0
                is_last = m + 4 >= k
                for j in range(out.shape[0]):
                    x = out[j] if m else (source[j] - high) - low
                    x = x - c0 * z0[j] - c1 * z1[j] - c2 * z2[j] - c3 * z3[j]
                    if is_last:
                        x *= scale
                        squared[j] += x * x
                    out[j] = x


@register_reordered
def add_cross_products(
    out: Floats, size: int, left: Floats, right: Floats, weights: Floats, count: int
) -> None:
    """Add the lower triangle of ``(left[:size] * weights) @ right[:size].T`` to `out`.

    The product runs over the first `count` columns. Empty `weights` stand for ones.
    """
    for first in range(0, count, CHUNK_ROWS):
        chunk_weights = weights[first:]
        for k in range(0, size, 2):  # two rows by four columns of `out` at a time
            last = min(k + 1, size - 1)
            upper_row = left[k, first:]
            lower_row = left[last, first:]
            for m in range(0, last + 1, 4):
                right0 = right[m, first:]
                right1 = right[min(m + 1, last), first:]
                right2 = right[min(m + 2, last), first:]
                right3 = right[min(m + 3, last), first:]
                upper0 = upper1 = upper2 = upper3 = 0.0
                lower0 = lower1 = lower2 = lower3 = 0.0
                for j in range(min(CHUNK_ROWS, count - first)):
                    weight = chunk_weights[j] if weights.shape[0] else 1.0
                    x = weight * upper_row[j]
                    y = weight * lower_row[j]
                    upper0 += x * right0[j]
                    upper1 += x * right1[j]
                    upper2 += x * right2[j]
                    upper3 += x * right3[j]
                    lower0 += y * right0[j]
                    lower1 += y * right1[j]
                    lower2 += y * right2[j]
                    lower3 += y * right3[j]
                upper = (upper0, upper1, upper2, upper3)
                lower = (lower0, lower1, lower2, lower3)
                for index in range(4):
                    if m + index <= k:
                        out[k, m + index] += upper[index]
                    if k < last and m + index <= last:
                        out[last, m + index] += lower[index]


@register_jitable
def _convert_to_sqrt_weights(
    equation: EstimatingEquation, values: Floats, lower: float
) -> int:
    """Replace squared norms with square roots of scatter weights; count the zeros.

    A row gets zero if its squared norm is at most `lower`, or is out of range.
    """
    inverse_gain = 1 / equation.gain
    zero_count = 0
    for j in range(values.shape[0]):
        t = values[j]
        is_regular = (t > lower) & (t < MAX_VECTORIZED_SQUARED_NORM)
        smoothed = max(t, equation.floor) + equation.offset
        sqrt_weight = compute_reciprocal_sqrt(smoothed * inverse_gain)
        values[j] = sqrt_weight if is_regular else 0.0
        zero_count += not is_regular
    return zero_count


@register_jitable_for(definitions.accumulate_row_sums)
def accumulate_row_sums(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    stop: int,
) -> None:
    """Overwrite `sums` with the terms of the centred rows `start` to `stop`."""
    z = sums.whitened
    p = data.columns.shape[0]
    chunk_length = min(z.shape[1] - 8, CHUNK_ROWS)
    clear_sums(sums)
    fill_vector(z[p, :chunk_length], 1.0)
    for first in range(start, stop, chunk_length):
        count = min(chunk_length, stop - first)
        squared = sqrt_weights = sums.scratch[:count]
        location_weights = sums.scratch[CHUNK_ROWS:][:count]
        scatter_weights = sums.scratch[2 * CHUNK_ROWS :][:count]
        whiten_range(data, whitening, first, count, z, squared)
        lower = MIN_VECTORIZED_SQUARED_NORM
        if equation.fit_location and not equation.scaled:
            # Candidates for the nearest point go to the scalar code, which tracks it.
            nearest_distance = sums.nearest[0]["distance"]
            min_squared = find_minimum(squared, nearest_distance * nearest_distance)
            lower = max(lower, TIE_DISTANCE_RATIO * min_squared)
        excluded_count = _convert_to_sqrt_weights(equation, squared, lower)

        for j in range(count):
            sqrt_weight = sqrt_weights[j]
            weight = sqrt_weight * sqrt_weight
            scatter_weights[j] = weight
            location_weights[j] = (
                sqrt_weight if equation.sqrt_location_weight else weight
            )
        if sums.scores.shape[1]:
            for k in range(p):
                scores = sums.scores[k, first - start :]
                for j in range(count):
                    scores[j] = location_weights[j] * z[k, j]
        if data.row_weights.shape[1]:
            row_weights = data.row_weights[0, first:]
            for j in range(count):
                location_weights[j] *= row_weights[j]
                scatter_weights[j] *= row_weights[j]
        for k in range(p + 1):
            sums.location[k] += sum_products(location_weights, z[k])
        add_cross_products(
            sums.scatter, sums.scatter.shape[0], z, z, scatter_weights, count
        )

        for j in range(count if excluded_count else 0):
            if sqrt_weights[j] == 0:
                _add_row(data, equation, whitening, sums, start, first - start + j)


@kernel_for(definitions.accumulate_row_sums)
def run_row_pass(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    start: int,
    stop: int,
) -> None:
    """Call `accumulate_row_sums` from Python, without compiling the sums over pairs."""
    accumulate_row_sums(data, equation, whitening, sums, start, stop)
