"""Cheap passes that bring a large pairwise fit close to its solution.

The first passes visit a narrow band of pairs, and the next visit all pairs, both in
single precision. Neither can end a fit. The passes that follow are exact, so errors
here affect only their number. The thresholds are heuristics.
"""

from collections.abc import Callable

from .._tolerances import NEARLY_SOLVED_STEP_NORM
from .accumulator import SumAccumulator
from .equations import ROWS, EstimatingEquation
from .kernels.accelerate import clear_history
from .kernels.driver import IterationSettings
from .kernels.workspace import AndersonHistory

_MIN_PARTNERS = 250
_MIN_LAGGED_START_PARTNERS = 1500
# The warm-up on signs is close to a shape, so a band improves on it only if it is wide.
_SHAPE_PARTNER_FACTOR = 4
_PARTNERS_PER_LAG = 64
_MAX_LAGGED_STEPS = 6
_LAGGED_STEP_NORM = 0.02  # after a shorter step, the band's own error dominates
_MAX_SINGLE_PRECISION_STEPS = 12
_MAX_GAIN = 1e6  # larger tuning constants may overflow single precision
_STAGNATION_RATIO = 0.7


def should_approximate_passes(
    equation: EstimatingEquation,
    settings: IterationSettings,
    accumulator: SumAccumulator,
) -> bool:
    """Return True if a fit has enough pairs and iterations for approximate passes."""
    max_step_count = _MAX_LAGGED_STEPS + _MAX_SINGLE_PRECISION_STEPS
    return (
        equation.source != ROWS
        and not settings.fixed_steps
        and settings.max_iter >= 4 * max_step_count
        and equation.gain < _MAX_GAIN
        and accumulator.partner_count >= _MIN_PARTNERS
    )


def run_approximate_steps(
    run_step: Callable[[SumAccumulator], float],
    equation: EstimatingEquation,
    accumulator: SumAccumulator,
    history: AndersonHistory,
    tol: float,
) -> None:
    """Iterate until the next step is expected to be below `tol`, or rounding error.

    `run_step` advances the fit by one single-precision pass, and returns the norm
    of its step.
    """
    band = None
    min_partner_count = _MIN_LAGGED_START_PARTNERS
    if equation.fit_shape and not equation.scaled:
        min_partner_count *= _SHAPE_PARTNER_FACTOR
    if accumulator.partner_count >= min_partner_count:
        band = accumulator.restrict_to_band(
            accumulator.partner_count // _PARTNERS_PER_LAG
        )
    if band:
        for _ in range(_MAX_LAGGED_STEPS):
            if not run_step(band) > _LAGGED_STEP_NORM:
                break
        clear_history(history, 0)  # a secant between two sets of pairs is invalid

    target_norm = max(tol, accumulator.single_precision_error)
    previous_norm = run_step(accumulator)
    previous_ratio = 0.0
    for _ in range(_MAX_SINGLE_PRECISION_STEPS - 1):
        if not previous_norm > target_norm:
            break
        step_norm = run_step(accumulator)
        ratio = step_norm / previous_norm
        is_stagnant = ratio > _STAGNATION_RATIO and step_norm < NEARLY_SOLVED_STEP_NORM
        if is_stagnant or step_norm * max(ratio, previous_ratio) < target_norm:
            break
        previous_norm = step_norm
        previous_ratio = ratio
    clear_history(history, 0)  # the last secants are mostly rounding error
