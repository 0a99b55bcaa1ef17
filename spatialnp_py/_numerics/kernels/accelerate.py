"""Safeguarded Anderson acceleration, for any fixed-point iteration.

It receives only steps, each in the whitened coordinates of its own iterate, so it
is independent of the parameters and their units. The *residual* r is the step that
the iteration proposes. With dR the recent changes in r, and dX the steps that
caused them, the accelerated step is

    r - (dX + dR) g,  where g minimises |r - dR g|

(Anderson, 1965). The safeguards around it are heuristics.
"""

import math
from typing import Any

from ..._tolerances import ANDERSON_INDEPENDENCE_RTOL, ANDERSON_STAGNATION_RTOL
from ..._types import Floats
from .jit import kernel, register_jitable
from .vectors import add_scaled, copy_vector, scale_vector, sum_products
from .workspace import HISTORY_DEPTH, AndersonHistory

# Rows of AndersonHistory.vectors: four groups of HISTORY_DEPTH, then three vectors.
_STEPS_TAKEN = 0  # dX, a ring buffer
_RESIDUAL_CHANGES = HISTORY_DEPTH  # dR, a ring buffer
_BASIS = 2 * HISTORY_DEPTH  # dR, orthonormalised
_CORRECTIONS = 3 * HISTORY_DEPTH  # dX + dR, under the same transformation
_RESIDUAL = 4 * HISTORY_DEPTH
UNACCELERATED_STEP = _RESIDUAL + 1
STEP = _RESIDUAL + 2

_MAX_LINEAR_NORM = 1.0  # for larger residuals, linear extrapolation is unreliable
_MAX_STEP_NORM = 2.0


@register_jitable
def clear_history(history: AndersonHistory, pause_count: int) -> None:
    """Discard the stored steps, and pause acceleration for `pause_count` steps."""
    state = history.state[0]
    state["stored_count"] = 0
    state["previous_norm"] = 0.0
    state["pause_count"] = max(state["pause_count"], pause_count)


@register_jitable
def reset_history(history: AndersonHistory) -> None:
    """Restore the state of a newly allocated history."""
    state = history.state[0]
    state["stored_count"] = 0
    state["failure_count"] = 0
    state["pause_count"] = 0
    state["previous_norm"] = 0.0
    state["trust_radius"] = 0.0


@register_jitable
def _restart_after_ascent(history: AndersonHistory) -> None:
    """Clear the history and shrink the trust region if the last step was an ascent.

    A good step can increase the residual where the objective is curved. So the
    change in the objective is estimated by the trapezoid rule, with the residuals
    before and after the step as negative gradients.
    """
    vectors = history.vectors
    state = history.state[0]
    last_step = vectors[_STEPS_TAKEN + (state["stored_count"] - 1) % HISTORY_DEPTH]
    descent_before = sum_products(last_step, vectors[_RESIDUAL])
    descent_after = sum_products(last_step, vectors[STEP])
    if descent_before + descent_after < 0:
        state["failure_count"] += 1
        state["trust_radius"] = math.sqrt(sum_products(last_step, last_step)) / 4
        clear_history(history, state["failure_count"] // 2 + 1)


@register_jitable
def _extrapolate_step(vectors: Floats, stored_count: int) -> None:
    """Subtract ``(dX + dR) g`` from the step.

    The least-squares problem is solved by Gram-Schmidt, newest secant first, so
    that the older of two nearly dependent secants is the one that is dropped.
    """
    basis_size = 0
    for age in range(min(stored_count, HISTORY_DEPTH)):
        slot = (stored_count - 1 - age) % HISTORY_DEPTH
        change = vectors[_RESIDUAL_CHANGES + slot]
        direction = vectors[_BASIS + basis_size]
        correction = vectors[_CORRECTIONS + basis_size]
        copy_vector(direction, change)
        copy_vector(correction, change)
        add_scaled(correction, 1.0, vectors[_STEPS_TAKEN + slot])
        for other in range(basis_size):
            projection = sum_products(direction, vectors[_BASIS + other])
            add_scaled(direction, -projection, vectors[_BASIS + other])
            add_scaled(correction, -projection, vectors[_CORRECTIONS + other])
        squared_norm = sum_products(direction, direction)
        if squared_norm > ANDERSON_INDEPENDENCE_RTOL * sum_products(change, change):
            scale_vector(direction, 1 / math.sqrt(squared_norm))
            scale_vector(correction, 1 / math.sqrt(squared_norm))
            coefficient = sum_products(direction, vectors[_RESIDUAL])
            add_scaled(vectors[STEP], -coefficient, correction)
            basis_size += 1


@register_jitable
def _replace_stagnant_step(vectors: Floats, slot: int, residual_norm: float) -> None:
    """Replace a step that is not a descent direction, or is short under stagnation.

    Both indicate a distant solution along a flat direction. The replacement is the
    residual plus twice the last step (in `slot`), so steps grow geometrically.
    """
    step = vectors[STEP]
    residual = vectors[_RESIDUAL]
    last_step = vectors[_STEPS_TAKEN + slot]
    change = vectors[_RESIDUAL_CHANGES + slot]
    last_descent = max(sum_products(last_step, residual), 0.0)
    min_descent = 0.0
    stagnation_limit = ANDERSON_STAGNATION_RTOL * residual_norm * residual_norm
    if sum_products(change, change) < stagnation_limit:
        min_descent = 2 * last_descent
    if sum_products(step, residual) <= min_descent:
        copy_vector(step, residual)
        if last_descent > 0:
            add_scaled(step, 2.0, last_step)


@register_jitable
def _limit_step(history: AndersonHistory, step_norm: float, min_radius: float) -> None:
    """Truncate the step to the trust region, which grows whenever it is binding."""
    state = history.state[0]
    radius = state["trust_radius"] or _MAX_STEP_NORM
    radius = min(max(radius, min_radius), _MAX_STEP_NORM)
    scale_vector(history.vectors[STEP], radius / max(step_norm, radius))
    if step_norm > radius:
        state["trust_radius"] = 1.5 * radius


@kernel
def accelerate_step(history: AndersonHistory) -> float:
    """Choose the next step, and return the estimated distance to the solution.

    On entry, ``history.vectors[UNACCELERATED_STEP]`` holds the iteration's step, and
    ``history.vectors[STEP]`` the same step with any over-relaxation. On return,
    ``history.vectors[STEP]`` holds the step to take.
    """
    vectors = history.vectors
    state = history.state[0]
    step = vectors[STEP]
    residual_norm = math.sqrt(sum_products(step, step))
    if 0 < state["previous_norm"] < residual_norm:
        _restart_after_ascent(history)

    stored_count = state["stored_count"]
    newest_slot = (stored_count - 1) % HISTORY_DEPTH
    if stored_count > 0:
        change = vectors[_RESIDUAL_CHANGES + newest_slot]
        copy_vector(change, step)
        add_scaled(change, -1.0, vectors[_RESIDUAL])
    copy_vector(vectors[_RESIDUAL], step)
    if stored_count > 0:
        _extrapolate_step(vectors, stored_count)
        _replace_stagnant_step(vectors, newest_slot, residual_norm)
    error_estimate = math.sqrt(sum_products(step, step))

    if 0 < residual_norm < _MAX_LINEAR_NORM and state["pause_count"] == 0:
        _limit_step(history, error_estimate, residual_norm)
        state["previous_norm"] = residual_norm
    else:
        copy_vector(step, vectors[UNACCELERATED_STEP])
        state["previous_norm"] = 0.0
        state["pause_count"] = max(state["pause_count"] - 1, 0)
    copy_vector(vectors[_STEPS_TAKEN + stored_count % HISTORY_DEPTH], step)
    state["stored_count"] = stored_count + 1 if residual_norm < _MAX_LINEAR_NORM else 0
    return error_estimate


@register_jitable
def has_converged(
    step_norm: float | Floats,
    error_estimate: float | Floats,
    tol: float,
    rounding_error: float,
) -> Any:
    """Apply the stopping rule, to scalars or elementwise to arrays.

    It holds if `step_norm` is at most `rounding_error`, or if it is below `tol` and
    `error_estimate` is below ``10 * tol``.
    """
    is_within_tol = (step_norm < tol) & (error_estimate < 10 * tol)
    return (step_norm <= rounding_error) | is_within_tol
