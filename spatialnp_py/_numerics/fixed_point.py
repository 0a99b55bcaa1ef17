"""The accelerated fixed-point loop, for iterations that are written in NumPy."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from .._tolerances import DEFAULT_STEP_ROUNDING_ERROR
from .._types import Floats
from .kernels.accelerate import STEP, UNACCELERATED_STEP, accelerate_step, has_converged
from .kernels.workspace import allocate_history

State = TypeVar("State")


class FixedPointResult(NamedTuple, Generic[State]):
    """The state at which an iteration stopped."""

    state: State
    n_iter: int
    converged: bool


def solve_fixed_point(
    state: State,
    compute_step: Callable[[State], Floats],
    apply_step: Callable[[State, Floats], State],
    *,
    tol: float,
    max_iter: int,
    rounding_error: float = DEFAULT_STEP_ROUNDING_ERROR,
    relaxation: float | Floats = 1.0,
) -> FixedPointResult[State]:
    """Find a state whose step is zero, with Anderson acceleration.

    A step is an array in dimensionless coordinates, such as whitened ones, in which
    a norm of 1 is large. `rounding_error` is the error in that norm, and
    ``relaxation * step`` is a better step near the solution. `has_converged` is the
    stopping rule. On convergence, the state is the last that `compute_step` received.
    """
    history = None
    for n_iter in range(1, max_iter + 1):
        step = compute_step(state)
        step_norm = float(np.vdot(step, step)) ** 0.5
        if not step_norm < np.inf:
            return FixedPointResult(state, n_iter, False)
        if history is None:
            history = allocate_history(step.size)
        history.vectors[UNACCELERATED_STEP] = step.ravel()
        history.vectors[STEP] = (relaxation * step).ravel()
        error_estimate = accelerate_step(history)
        if has_converged(step_norm, error_estimate, tol, rounding_error):
            return FixedPointResult(state, n_iter, True)
        state = apply_step(state, history.vectors[STEP].reshape(step.shape).copy())
    return FixedPointResult(state, max_iter, False)
