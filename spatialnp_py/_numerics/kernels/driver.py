"""The fixed-point driver, which starts, accelerates, counts and stops the iteration.

The caller alternates `accumulate_sums` with `advance_solver`, so the sums may come
from one thread, from many, or from a cluster.

With few rows or heavy ties, the equations can have several solutions, or none
although a nearby sample has one. Such a fit takes the *equivariant path*: it starts
from the mean and the covariance, and takes unaccelerated steps until it has nearly
converged. That path is the same in any coordinates and for any order of the rows, so
its limit is too. The thresholds in this module are heuristics.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._tolerances import (
    CYCLE_GRADIENT_RTOL,
    DOMINATED_WEIGHT_FRACTION,
    FLAT_OBJECTIVE_TOL_FACTOR,
    MACHINE_EPSILON,
    MAX_STEP_ROUNDING_ERROR,
    NEARLY_SOLVED_STEP_NORM,
    NEARLY_SOLVED_STEP_NORM_NEAR_POINT,
)
from ..._types import Floats
from ..equations import INFINITE_TUNING_CONSTANT, ROWS, EstimatingEquation
from .accelerate import (
    STEP,
    UNACCELERATED_STEP,
    accelerate_step,
    clear_history,
    has_converged,
    reset_history,
)
from .jit import kernel, register_jitable
from .start import (
    apply_given_start,
    set_center_to_central_row,
    set_center_to_medians,
    set_factor_to_scales,
)
from .tyler_weiszfeld import (
    apply_over_relaxation,
    apply_step,
    compute_invariant_shape_norm,
    compute_location_step,
    compute_shape_step,
    set_center_to_data_point,
)
from .vectors import compute_norm, copy_vector, fill_vector
from .workspace import (
    AndersonHistory,
    KernelData,
    Record,
    SumBuffers,
    Whitening,
)

# Values of state["status"]. Code relies on their order: CONVERGED and later are final,
# and those after MAX_ITER_REACHED have no usable estimate.
STARTING = 0
WARMING_UP = 1
COMPUTING_MOMENTS = 2
RUNNING = 3
CONVERGED = 4
MAX_ITER_REACHED = 5
NO_SOLUTION = 6
CONSTANT_COLUMN = 7
COLLINEAR_COLUMN = 8
OVERFLOW = 9

# The state of one fit, which starts as zeros.
SOLVER_STATE_DTYPE = np.dtype(
    [
        ("status", np.intp),
        ("n_iter", np.intp),
        ("degenerate_column", np.intp),  # for CONSTANT_COLUMN and COLLINEAR_COLUMN
        ("diagonal_growth_ratio", float),  # of the factor, since the start
        ("departure_count", np.intp),  # how often the centre has left a data point
        ("min_departure_gradient_norm", float),
        ("is_equivariant", bool),  # the fit is on the equivariant path
        ("was_equivariant", bool),  # it is or has been, so it is not restarted
        ("has_heavy_ties", bool),
        ("nearly_collinear", bool),
        ("nearly_solved", bool),
    ],
    align=True,
)
# Rows of `diagonals`, which holds the factor's diagonal at two earlier iterations.
_AT_START = 0
_WHEN_NEARLY_SOLVED = 1

# The warm-up solves Tyler's equation, which costs O(n) and is close to any shape.
SIGN_EQUATION = EstimatingEquation(ROWS, 0, 1.0, fit_location=True, fit_shape=True)
# With infinite degrees of freedom, t weights give the mean and the covariance.
_MOMENT_EQUATION = SIGN_EQUATION._replace(
    scaled=True,
    sqrt_location_weight=False,
    gain=INFINITE_TUNING_CONSTANT,
    offset=INFINITE_TUNING_CONSTANT,
)
_MAX_WARM_UP_STEPS = 8
_WARM_UP_STEP_NORM = 0.1  # a shorter step ends the warm-up
_MAX_START_VARIANCE = 1e6  # in robust units; above it, outliers dominate the moments

_MIN_EXCESS_ROWS = 15  # with n <= p + this, a fit takes the equivariant path
_MAX_SMALL_PAIRWISE_ROWS = 30  # more rows give pairs a smooth, well-curved objective
_MAX_RESTART_ROWS = 200  # with more rows, several solutions are improbable
_RESERVED_STEPS = 250  # left for acceleration, if the equivariant path is too slow

_FLAT_GROWTH_RATIO = 30  # above it, the shape may be collapsing slowly
_COLLAPSE_GROWTH_RATIO = 1e10
_COLLAPSE_GROWTH_RATIO_WHEN_NEARLY_SOLVED = 5

_MAX_CYCLE_LENGTH = 4  # data points that the centre may visit in a cycle
_CYCLE_PAUSE_INTERVAL = 50  # acceleration pauses one step longer after this many
_UNACCELERATED_STEPS_AFTER_DEPARTURE = 30  # of the centre from a data point
_RESTART_WEIGHT_RATIO = 0.15  # of the nearest point's weight to that of the others
# Values of `min_weight_fraction` in `compute_location_step`.
DOMINANT_WEIGHT_FRACTION = 0.55  # no other point can be equally near
_UNATTAINABLE_WEIGHT_FRACTION = 2.0  # only a point at the centre is treated exactly


class IterationSettings(NamedTuple):
    """The starting values and the stopping rule."""

    given: Whitening  # the driver chooses a (1, 0) centre or a (0, 0) factor itself
    tol: float
    max_iter: int
    fixed_steps: bool  # take max_iter unaccelerated steps from exactly `given`


class _LocationUpdate(NamedTuple):
    """What the stopping rule and the shape step need to know of a location step."""

    starts_on_point: bool  # the centre is on a data point
    ends_on_point: bool  # the step moves it to the nearest one, or keeps it there
    gradient_norm: float  # the norm of the mean location score
    mean_weight: float  # the mean location weight of the points; 1/|z| for signs
    nearly_solved_norm: float  # below this step norm, the fit is nearly solved


@register_jitable
def select_current_equation(
    equation: EstimatingEquation, status: int
) -> EstimatingEquation:
    """Return the equation whose sums `advance_solver` needs. STARTING needs none."""
    if status == WARMING_UP:
        return SIGN_EQUATION
    if status == COMPUTING_MOMENTS:
        return _MOMENT_EQUATION
    return equation


@register_jitable
def _has_singular_location_weights(equation: EstimatingEquation) -> bool:
    """Return True if a location is fitted with weights 1/|z|, infinite at a point."""
    return equation.fit_location and not equation.scaled


@register_jitable
def _copy_diagonal(out: Floats, factor: Floats) -> None:
    for k in range(factor.shape[0]):
        out[k] = factor[k, k]


@register_jitable
def _compute_diagonal_growth_ratio(
    factor: Floats, earlier_diagonal: Floats, is_scaled: bool
) -> float:
    """Return the ratio of the largest to the smallest growth of the factor's diagonal.

    If `is_scaled`, a growth of 1 is included, so that a common change also counts.
    """
    min_growth = 1.0 if is_scaled else math.inf
    max_growth = 1.0 if is_scaled else 0.0
    for k in range(factor.shape[0]):
        growth = factor[k, k] / earlier_diagonal[k]
        min_growth = min(min_growth, growth)
        max_growth = max(max_growth, growth)
    return max_growth / min_growth


@register_jitable
def _initialize_whitening(
    data: KernelData,
    equation: EstimatingEquation,
    settings: IterationSettings,
    whitening: Whitening,
    sums: SumBuffers,
    state: Record,
) -> int:
    """Centre and scale the columns robustly, choose the path, and return the status."""
    state["nearly_collinear"] = set_center_to_medians(data, equation, whitening, sums)
    whitening.factor[0, 0] = 1.0
    if not equation.fit_shape:
        return RUNNING
    constant_column, has_heavy_ties = set_factor_to_scales(data, whitening, sums)
    state["degenerate_column"] = constant_column
    if constant_column >= 0:
        return CONSTANT_COLUMN
    set_center_to_central_row(data, whitening)

    # Differences of many rows are never heavily tied, and their passes are expensive.
    if equation.source != ROWS and not equation.fit_location:
        has_heavy_ties &= data.n <= _MAX_SMALL_PAIRWISE_ROWS
    has_few_rows = data.n <= data.columns.shape[0] + _MIN_EXCESS_ROWS
    if (has_few_rows or has_heavy_ties) and not settings.fixed_steps:
        state["is_equivariant"] = True
        state["was_equivariant"] = True
        state["has_heavy_ties"] = has_heavy_ties
    return WARMING_UP


@register_jitable
def _select_status_after_warm_up_step(
    equation: EstimatingEquation, state: Record, step: Floats
) -> int:
    if state["n_iter"] == 1 and state["degenerate_column"] >= 0:
        return COLLINEAR_COLUMN
    if state["is_equivariant"]:
        return COMPUTING_MOMENTS
    if (
        equation.source == ROWS
        or compute_norm(step) < _WARM_UP_STEP_NORM
        or state["n_iter"] == _MAX_WARM_UP_STEPS
    ):
        return RUNNING
    return WARMING_UP


@register_jitable
def _are_moments_usable(scatter: Floats, p: int, state: Record) -> bool:
    """Return True if the covariance is nonsingular and not dominated by outliers."""
    mean_variance = 0.0
    for k in range(p):
        mean_variance += scatter[k, k] / scatter[p, p] / p
    return state["degenerate_column"] < 0 and mean_variance < _MAX_START_VARIANCE


@register_jitable
def _advance_start(
    data: KernelData,
    equation: EstimatingEquation,
    settings: IterationSettings,
    whitening: Whitening,
    sums: SumBuffers,
    history: AndersonHistory,
    state: Record,
    diagonals: Floats,
) -> int:
    """Take one step towards the starting values, and return the next status."""
    status: int = state["status"]
    starts_from_moments = False
    if status == STARTING:
        status = _initialize_whitening(data, equation, settings, whitening, sums, state)
    else:
        step = history.vectors[STEP]
        start_equation = select_current_equation(equation, status)
        compute_location_step(data, start_equation, whitening, sums, step, 0.0)
        state["degenerate_column"] = compute_shape_step(
            data, start_equation, sums, step, False
        )
        state["n_iter"] += 1
        if status == WARMING_UP:
            status = _select_status_after_warm_up_step(equation, state, step)
            apply_step(start_equation, whitening, step)
        else:
            status = RUNNING
            starts_from_moments = _are_moments_usable(
                sums.scatter, data.columns.shape[0], state
            )
            if starts_from_moments:
                apply_step(start_equation, whitening, step)
            elif equation.source != ROWS or equation.scaled:
                # The solution may follow the outliers, too far for unaccelerated steps.
                state["is_equivariant"] = False
                state["has_heavy_ties"] = False
    if status != RUNNING:
        return status

    apply_given_start(
        data,
        equation,
        whitening,
        sums,
        settings.given,
        settings.fixed_steps,
        starts_from_moments,
    )
    reset_history(history)
    state["n_iter"] = 0
    state["departure_count"] = 0
    state["min_departure_gradient_norm"] = 0.0
    state["nearly_solved"] = False
    _copy_diagonal(diagonals[_AT_START], whitening.factor)
    if settings.max_iter > 0:
        return RUNNING
    if equation.fit_location or equation.fit_shape:
        return MAX_ITER_REACHED
    return CONVERGED


@register_jitable
def _estimate_rounding_error(whitening: Whitening) -> float:
    """Estimate the rounding error in a step's norm: 8 p epsilon times a condition."""
    factor = whitening.factor
    condition = 1.0
    for k in range(factor.shape[0]):
        condition = max(condition, compute_norm(factor[k, : k + 1]) / factor[k, k])
    p: int = whitening.center.shape[1]
    return min(8 * MACHINE_EPSILON * p * condition, MAX_STEP_ROUNDING_ERROR)


@register_jitable
def _select_tolerances(
    n: int,
    equation: EstimatingEquation,
    tol: float,
    whitening: Whitening,
    state: Record,
) -> tuple[float, float]:
    """Return the `tol` and the `rounding_error` of the stopping rule.

    A short step does not imply a small error where the objective is flat, as it is
    for the spatial median of nearly collinear rows and for a collapsing shape.
    """
    rounding_error = _estimate_rounding_error(whitening)
    if state["nearly_collinear"] and equation.source == ROWS:
        return rounding_error / 8, rounding_error / 8
    has_few_points = equation.source == ROWS or n <= _MAX_SMALL_PAIRWISE_ROWS
    may_be_collapsing = state["diagonal_growth_ratio"] > _FLAT_GROWTH_RATIO
    if (has_few_points and not equation.fit_shape) or may_be_collapsing:
        tol *= FLAT_OBJECTIVE_TOL_FACTOR
    return max(tol, rounding_error), rounding_error


@register_jitable
def _select_max_equivariant_steps(
    n: int, equation: EstimatingEquation, max_iter: int, has_heavy_ties: bool
) -> int:
    """Return the iteration at which a slow fit leaves the equivariant path."""
    step_count = max(max_iter // 4, max_iter - _RESERVED_STEPS)
    is_erratic_if_accelerated = has_heavy_ties and (
        _has_singular_location_weights(equation) or n <= _MAX_RESTART_ROWS // 2
    )
    if is_erratic_if_accelerated and step_count >= 3 * _RESERVED_STEPS:
        return max_iter
    return step_count


@register_jitable
def _propose_location_step(
    data: KernelData,
    equation: EstimatingEquation,
    whitening: Whitening,
    sums: SumBuffers,
    step: Floats,
    fixed_steps: bool,
    is_equivariant: bool,
) -> _LocationUpdate:
    """Write the centre's unaccelerated shift to ``step[:p]``; zero if it is fixed."""
    p: int = data.columns.shape[0]
    starts_on_point = ends_on_point = False
    gradient_norm = mean_weight = 0.0
    nearly_solved_norm = NEARLY_SOLVED_STEP_NORM
    fill_vector(step[:p], 0.0)
    if equation.fit_location:
        min_weight_fraction = 0.0
        if fixed_steps:
            min_weight_fraction = _UNATTAINABLE_WEIGHT_FRACTION
        elif is_equivariant:
            min_weight_fraction = DOMINANT_WEIGHT_FRACTION
        ends_on_point = compute_location_step(
            data, equation, whitening, sums, step, min_weight_fraction
        )
        nearest = sums.nearest[0]
        starts_on_point = nearest["distance"] == 0 and not equation.scaled
        weight_sum: float = sums.location[p]
        mean_weight = weight_sum / equation.n_points
        shift_norm = compute_norm(step[:p])
        if shift_norm > 2 * MACHINE_EPSILON:
            gradient_norm = shift_norm * mean_weight

        # The other points' weight, in units where the nearest has its multiplicity.
        other_weight = weight_sum * nearest["distance"]
        is_dominated = 0 < other_weight < nearest["multiplicity"]
        if is_equivariant and not equation.scaled and is_dominated:
            # The centre may converge to this point without ever reaching it.
            nearly_solved_norm = NEARLY_SOLVED_STEP_NORM_NEAR_POINT
            if other_weight < DOMINATED_WEIGHT_FRACTION * nearest["multiplicity"]:
                ends_on_point = True
    return _LocationUpdate(
        starts_on_point, ends_on_point, gradient_norm, mean_weight, nearly_solved_norm
    )


@register_jitable
def _try_leave_data_point(state: Record, gradient_norm: float, tol: float) -> bool:
    """Return True, and record it, if the centre should leave a non-optimal data point.

    The point's sign enters the shape only when the centre is elsewhere, so there may
    be no joint solution. The centre then cycles. It stops when it returns to the
    point with the smallest gradient norm, which is recognised by that norm.
    """
    min_gradient_norm = state["min_departure_gradient_norm"]
    cycle_tolerance = CYCLE_GRADIENT_RTOL * gradient_norm + 100 * tol
    if abs(gradient_norm - min_gradient_norm) < cycle_tolerance:
        return False
    if (
        gradient_norm < min_gradient_norm
        or state["departure_count"] % _MAX_CYCLE_LENGTH == 0
    ):
        state["min_departure_gradient_norm"] = gradient_norm
    state["departure_count"] += 1
    return True


@register_jitable
def _propose_shape_step(
    data: KernelData,
    equation: EstimatingEquation,
    sums: SumBuffers,
    step: Floats,
    fixed_steps: bool,
    is_equivariant: bool,
) -> float:
    """Write the factor's unaccelerated update to ``step[p:]``, and return its norm."""
    if not equation.fit_shape:
        return 0.0
    p = data.columns.shape[0]
    compute_shape_step(data, equation, sums, step, fixed_steps)
    if is_equivariant:
        return compute_invariant_shape_norm(step, p)
    return compute_norm(step[p:])


@register_jitable
def _has_collapsed(
    factor: Floats, diagonals: Floats, state: Record, is_scaled: bool
) -> bool:
    """Return True if the shape is converging to a singular matrix."""
    max_growth_ratio = _COLLAPSE_GROWTH_RATIO
    if state["has_heavy_ties"]:
        max_growth_ratio = _COLLAPSE_GROWTH_RATIO**0.5
    if state["diagonal_growth_ratio"] > max_growth_ratio:
        return True
    if not state["nearly_solved"]:
        return False
    # Continued growth under very short steps means that the solution is at infinity.
    growth_ratio_since_nearly_solved = _compute_diagonal_growth_ratio(
        factor, diagonals[_WHEN_NEARLY_SOLVED], is_scaled
    )
    return growth_ratio_since_nearly_solved > _COLLAPSE_GROWTH_RATIO_WHEN_NEARLY_SOLVED


@register_jitable
def _advance_iteration(
    data: KernelData,
    equation: EstimatingEquation,
    settings: IterationSettings,
    whitening: Whitening,
    sums: SumBuffers,
    history: AndersonHistory,
    state: Record,
    diagonals: Floats,
) -> int:
    """Apply one fixed-point step from `sums`, and return the next status.

    Updates `whitening`, `history`, `state` and `diagonals` in place, and may modify
    `sums`. A step holds the centre's shift in ``[:p]`` and the factor's update in
    ``[p:]``. `diagonals` holds the factor's diagonal at the start and when the fit
    became nearly solved. With `settings.fixed_steps` (a k-step estimator) no step is
    accelerated. On the equivariant path (see the module docstring) none is
    accelerated until the fit is nearly solved.
    """
    p = data.columns.shape[0]
    factor = whitening.factor
    fixed_steps = settings.fixed_steps
    state["diagonal_growth_ratio"] = _compute_diagonal_growth_ratio(
        factor, diagonals[_AT_START], equation.scaled
    )
    tol, rounding_error = _select_tolerances(
        data.n, equation, settings.tol, whitening, state
    )
    max_equivariant_steps = _select_max_equivariant_steps(
        data.n, equation, settings.max_iter, state["has_heavy_ties"]
    )
    is_equivariant = state["is_equivariant"] and state["n_iter"] < max_equivariant_steps

    # Compute the unaccelerated step and its norm.
    proposal = history.vectors[UNACCELERATED_STEP]
    location = _propose_location_step(
        data, equation, whitening, sums, proposal, fixed_steps, is_equivariant
    )
    step_norm = _propose_shape_step(
        data, equation, sums, proposal, fixed_steps, is_equivariant
    )
    gradient_norm = location.gradient_norm
    leaves_point = location.starts_on_point and not location.ends_on_point
    if leaves_point and equation.fit_shape and not fixed_steps:
        if step_norm <= tol and _try_leave_data_point(state, gradient_norm, tol):
            clear_history(history, _UNACCELERATED_STEPS_AFTER_DEPARTURE)
            state["nearly_solved"] = False
        else:  # hold the centre until the shape has converged
            gradient_norm = 0.0
            fill_vector(proposal[:p], 0.0)
    # Large weights shorten the shift, even far from the solution.
    if gradient_norm != 0:
        step_norm = max(step_norm, gradient_norm / min(location.mean_weight, 1.0))

    # Accelerate the step where that is safe, and apply it.
    step = history.vectors[STEP]
    is_far = step_norm > location.nearly_solved_norm and not state["nearly_solved"]
    arrives_at_point = location.ends_on_point and not location.starts_on_point
    if fixed_steps or (is_equivariant and is_far) or arrives_at_point:
        error_estimate = math.inf
        copy_vector(step, proposal)
        # A pause that grows with the iteration count breaks cycles.
        pause_count = 0 if is_equivariant else state["n_iter"] // _CYCLE_PAUSE_INTERVAL
        clear_history(history, pause_count)
    else:
        apply_over_relaxation(equation, sums, p, proposal, step)
        error_estimate = accelerate_step(history)
        if location.starts_on_point and gradient_norm == 0:
            fill_vector(step[:p], 0.0)
    apply_step(equation, whitening, step)
    if location.ends_on_point:
        set_center_to_data_point(data, whitening, sums.nearest[0])
    state["n_iter"] += 1

    # Decide whether to stop. A fit that reaches the equivariant step limit counts as
    # nearly solved, which enables the stricter test in `_has_collapsed`. A limit below
    # _RESERVED_STEPS, which only a small `max_iter` gives, is excluded: after so few
    # steps a regular fit may still be far from its solution, and would fail that test.
    reached_equivariant_step_limit = (
        is_equivariant
        and state["n_iter"] == max_equivariant_steps
        and max_equivariant_steps >= _RESERVED_STEPS
    )
    is_near = step_norm < location.nearly_solved_norm
    if (is_near or reached_equivariant_step_limit) and not state["nearly_solved"]:
        state["nearly_solved"] = True
        _copy_diagonal(diagonals[_WHEN_NEARLY_SOLVED], factor)
    if not step_norm < math.inf:
        return OVERFLOW
    if not fixed_steps and _has_collapsed(factor, diagonals, state, equation.scaled):
        return NO_SOLUTION
    if (
        has_converged(step_norm, error_estimate, tol, rounding_error)
        and not arrives_at_point
    ):
        return CONVERGED
    return RUNNING if state["n_iter"] < settings.max_iter else MAX_ITER_REACHED


@register_jitable
def _needs_restart(
    data: KernelData, equation: EstimatingEquation, sums: SumBuffers, state: Record
) -> bool:
    """Return True if a finished fit should be repeated on the equivariant path.

    With few rows, a collapse or a centre near a data point may depend on the path.
    """
    if state["was_equivariant"] or not equation.fit_shape or data.n > _MAX_RESTART_ROWS:
        return False
    needs_restart: bool = state["status"] == NO_SOLUTION
    if state["status"] == CONVERGED and _has_singular_location_weights(equation):
        nearest = sums.nearest[0]
        other_weight = sums.location[data.columns.shape[0]] * nearest["distance"]
        needs_restart = nearest["multiplicity"] >= _RESTART_WEIGHT_RATIO * other_weight
    return needs_restart


@kernel
def advance_solver(
    data: KernelData,
    equation: EstimatingEquation,
    settings: IterationSettings,
    whitening: Whitening,
    sums: SumBuffers,
    history: AndersonHistory,
    state: Record,
    diagonals: Floats,
) -> None:
    """Update `whitening` and `state` from the sums of `select_current_equation`.

    `diagonals` has shape (2, len(factor)), and must be kept between calls.
    """
    if state["status"] != RUNNING:
        state["status"] = _advance_start(
            data, equation, settings, whitening, sums, history, state, diagonals
        )
        return
    state["status"] = _advance_iteration(
        data, equation, settings, whitening, sums, history, state, diagonals
    )
    if not settings.fixed_steps and _needs_restart(data, equation, sums, state):
        state["status"] = STARTING
        state["n_iter"] = 0
        state["is_equivariant"] = True
        state["was_equivariant"] = True
