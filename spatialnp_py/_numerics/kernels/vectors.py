"""Vector operations, in NumPy and as loops, which numba compiles much faster.

Each runs over the length of its first argument; the others may be longer.
"""

import math

import numpy as np

from ..._tolerances import MAX_SAFE_SQUARED_NORM, MIN_SAFE_SQUARED_NORM
from ..._types import Floats
from .jit import (
    register_approximate,
    register_jitable,
    register_jitable_for,
    register_reordered,
)
from .workspace import Reals


@register_jitable_for(
    lambda left, right: left.dot(right[: len(left)]), reorder_sums=True
)
def sum_products(left: Floats, right: Floats) -> float:
    """Return the dot product."""
    result = 0.0
    for k in range(left.shape[0]):
        result += left[k] * right[k]
    return result


@register_jitable_for(
    lambda out, scale, vector: np.add(out, scale * vector[: len(out)], out)
)
def add_scaled(out: Floats, scale: float, vector: Floats) -> None:
    """``out += scale * vector``."""
    for k in range(out.shape[0]):
        out[k] += scale * vector[k]


@register_jitable_for(lambda out, vector: np.copyto(out, vector[: len(out)]))
def copy_vector(out: Floats, vector: Floats) -> None:
    """``out[:] = vector``."""
    for k in range(out.shape[0]):
        out[k] = vector[k]


@register_jitable_for(lambda out, value: out.fill(value))
def fill_vector(out: Floats, value: float) -> None:
    """``out[:] = value``."""
    for k in range(out.shape[0]):
        out[k] = value


@register_jitable_for(lambda out, scale: np.multiply(out, scale, out))
def scale_vector(out: Floats, scale: float) -> None:
    """``out *= scale``."""
    for k in range(out.shape[0]):
        out[k] *= scale


@register_reordered
def sum_values(values: Floats) -> float:
    """Return the sum."""
    result = 0.0
    for k in range(values.shape[0]):
        result += values[k]
    return result


@register_jitable
def find_minimum(values: Reals, initial: float) -> float:
    """Return the minimum of `initial` and the `values` that are not NaN."""
    smaller_count = 0  # the compiler vectorises a count, but not a minimum
    for k in range(values.shape[0]):
        smaller_count += values[k] < initial
    minimum = initial
    for k in range(values.shape[0] if smaller_count else 0):
        minimum = values[k] if values[k] < minimum else minimum
    return minimum


@register_approximate
def compute_reciprocal_sqrt(value: float) -> float:
    """Return ``1 / sqrt(value)``, for a value within the range of single precision."""
    estimate = np.float32(1) / np.sqrt(np.float32(value))
    if isinstance(value, np.float32):
        return estimate
    # One third-order correction gives every digit, faster than a division.
    root = np.float64(estimate)
    error = 1 - value * root * root
    return root + root * error * (0.5 + 0.375 * error)


@register_jitable
def compute_norm(vector: Floats) -> float:
    """Return the Euclidean norm, without overflow or underflow."""
    norm = 0.0
    squared_norm = sum_products(vector, vector)
    if MIN_SAFE_SQUARED_NORM < squared_norm < MAX_SAFE_SQUARED_NORM:
        norm = np.sqrt(squared_norm)
    else:
        for k in range(vector.shape[0]):
            norm = np.hypot(norm, vector[k])
    return norm


def _find_median_by_sorting(values: Floats, weights: Floats) -> float:
    order = values.argsort()
    lower = (len(values) - 1) // 2
    upper = len(values) // 2
    if len(weights):
        cumulative = weights[order].cumsum()
        lower = cumulative.searchsorted(cumulative[-1] / 2, "left")
        upper = cumulative.searchsorted(cumulative[-1] / 2, "right")
    median: float = values[order[lower]] / 2 + values[order[upper]] / 2
    return median


@register_jitable_for(_find_median_by_sorting)
def find_median(values: Floats, weights: Floats) -> float:
    """Return the median, weighted unless `weights` is empty.

    Bisection on the value needs no scratch space. The median stays in [low, high].
    """
    low = -math.inf
    high = math.inf
    pivot = values[0]
    while low < high:
        weight_balance = 0.0  # the weight up to the pivot, minus the weight above it
        next_below = low
        next_above = high
        minimum = math.inf
        maximum = -math.inf
        for i in range(values.shape[0]):
            value = values[i]
            weight = weights[i] if weights.shape[0] else 1.0
            # Conditional expressions compile to selects; branches would mispredict.
            weight_balance += weight if value <= pivot else -weight
            next_below = max(next_below, value if value <= pivot else low)
            next_above = min(next_above, high if value <= pivot else value)
            minimum = min(minimum, value)
            maximum = max(maximum, value)
        if weight_balance == 0:
            return next_below / 2 + next_above / 2
        if weight_balance > 0:
            low = max(low, minimum)
            high = next_below
        else:
            low = next_above
            high = min(high, maximum)
        pivot = low / 2 + high / 2
        if not low < pivot < high:
            pivot = low
    return low
