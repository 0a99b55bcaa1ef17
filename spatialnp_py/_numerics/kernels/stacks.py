"""The kernel that solves a stack of small problems, and its uncompiled fallback."""

import numpy as np

from ..._types import Floats
from ..equations import EstimatingEquation
from .batched import solve_regular_samples
from .driver import (
    CONVERGED,
    MAX_ITER_REACHED,
    STARTING,
    IterationSettings,
    advance_solver,
    select_current_equation,
)
from .jit import kernel_for
from .pairs import accumulate_sums
from .vectors import copy_vector
from .workspace import AndersonHistory, KernelData, Records, SumBuffers, Whitening


def _solve_stack_in_numpy(
    samples: Floats,
    data: KernelData,
    equation: EstimatingEquation,
    settings: IterationSettings,
    needs_final_pass: bool,
    sums: SumBuffers,
    history: AndersonHistory,
    diagonals: Floats,
    centers: Floats,
    factors: Floats,
    states: Records,
    scores: Floats,
    scatters: Floats,
) -> None:
    """Solve the regular samples together, and only the others one at a time."""
    outputs = (centers, factors, states, scores, scatters)
    if not data.row_weights.size:
        solve_regular_samples(samples, equation, settings, *outputs)
    shared = (data, equation, settings, needs_final_pass, sums, history, diagonals)
    solve_stack.__wrapped__(samples, *shared, *outputs)  # type: ignore[attr-defined]


@kernel_for(_solve_stack_in_numpy)
def solve_stack(
    samples: Floats,
    data: KernelData,
    equation: EstimatingEquation,
    settings: IterationSettings,
    needs_final_pass: bool,
    sums: SumBuffers,
    history: AndersonHistory,
    diagonals: Floats,
    centers: Floats,
    factors: Floats,
    states: Records,
    scores: Floats,
    scatters: Floats,
) -> None:
    """Solve a stack of small problems without returning to Python.

    `samples` has shape (stack, p, n), and `data` is a buffer for one sample. The last
    five arguments receive the results, with a leading axis over the stack. With
    `needs_final_pass`, the scores and scatters are recomputed after the last step.
    """
    start = int(np.intp(0))  # for a literal 0, numba would compile the sums again
    n = data.n
    for index in range(samples.shape[0]):
        state = states[index]
        if state["status"] == CONVERGED:
            continue
        whitening = Whitening(centers[index], factors[index])
        for k in range(samples.shape[1]):
            copy_vector(data.columns[k, :n], samples[index, k])
        while state["status"] < CONVERGED:
            if state["status"] != STARTING:
                current_equation = select_current_equation(equation, state["status"])
                accumulate_sums(data, current_equation, whitening, sums, start, n)
            advance_solver(
                data, equation, settings, whitening, sums, history, state, diagonals
            )
        if needs_final_pass and state["status"] <= MAX_ITER_REACHED:
            accumulate_sums(data, equation, whitening, sums, start, n)
        for k in range(scores.shape[1]):
            copy_vector(scores[index, k], sums.scores[k])
        for k in range(scatters.shape[1]):
            copy_vector(scatters[index, k], sums.scatter[k])
