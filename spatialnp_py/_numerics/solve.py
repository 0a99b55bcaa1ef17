"""Solve an estimating equation: run the driver, and raise or warn if it fails."""

from typing import NamedTuple

import numpy as np

from .._errors import ConvergenceWarning, DataError, NoSolutionError
from .._input.keywords import warn_at_caller
from .._input.options import DEFAULT_MAX_ITER, SolverOptions
from .._input.sample import Sample
from .._input.size_checks import check_more_rows_than_columns
from .._types import Floats, WeightFunction
from .accumulator import SumAccumulator, apply_unshuffled_lags, estimate_pass_seconds
from .early_passes import run_approximate_steps, should_approximate_passes
from .equations import (
    RANKS,
    ROWS,
    SIGNED_RANKS,
    WALSH,
    EquationSolution,
    EstimatingEquation,
)
from .kernels import driver, jit
from .kernels.accelerate import UNACCELERATED_STEP
from .kernels.stacks import solve_stack
from .kernels.workspace import (
    NO_ROW_WEIGHTS,
    AndersonHistory,
    KernelData,
    Records,
    Whitening,
    allocate_history,
    allocate_sums,
    compute_padded_length,
    to_padded_columns,
)
from .linalg import build_rank_deficient_error
from .newton_correction import add_predicted_residuals, should_correct_steps
from .pairing import resolve_lag_count
from .parallel import SERIAL_SECONDS, ProgressBar, run_tasks, split_into_tasks

_EMPTY_MATRIX = np.zeros((0, 0))
_NO_CENTER = np.zeros((1, 0))
_TYPICAL_PASS_COUNT = 6
_KERNEL_OVERHEAD_SECONDS = 1e-6  # of one compiled iteration, apart from its sums
# Above this, early passes in single precision repay driving the fit from Python.
_MIN_APPROXIMATED_PASS_SECONDS = 2.5e-4
# Ctrl-C cannot interrupt a kernel, so longer iterations are driven from Python.
_MAX_KERNEL_ITERATIONS = 10 * DEFAULT_MAX_ITER


class _EquationProblem(NamedTuple):
    """What all the samples of a stack have in common."""

    equation: EstimatingEquation
    settings: driver.IterationSettings
    row_weights: Floats  # as in `KernelData`
    return_scores: bool
    return_score_scatter: bool


class _DriverOutput(NamedTuple):
    """The driver's results. Every field has a leading axis over the samples."""

    centers: Floats  # (stack, 2, p), as in `Whitening`
    factors: Floats
    states: Records
    score_sums: Floats  # (stack, p, n), if requested
    scatter_sums: Floats  # (stack, at least p, at least p), if requested


def solve_equation(
    sample: Sample,
    equation: EstimatingEquation,
    options: SolverOptions,
    *,
    center: Floats | None = None,
    factor: Floats | None = None,
    weights: Floats | None = None,
    weight_function: WeightFunction | None = None,
    return_scores: bool = False,
    return_score_scatter: bool = False,
) -> EquationSolution:
    """Solve `equation` for a sample of shape (n, p), or for each sample of a stack.

    `center` and `factor` are starting values for what `equation` fits, and fixed values
    for what it does not. The default start is robust, and the default fixed shape is
    the identity. `weights`, (n,), are positive frequency weights: the solution is that
    of the sample with each row repeated so many times, and `equation` is still built
    for n rows. `weight_function` maps the squared norms of differences to weights.
    """
    n = sample.n
    p = sample.p
    if equation.fit_shape:
        check_more_rows_than_columns(sample)
    settings = _build_settings(equation, options, center, factor)
    equation = apply_unshuffled_lags(equation, sample.values, options)
    row_weights = NO_ROW_WEIGHTS
    total_weight = float(n)
    if weights is not None:
        if equation.source == ROWS:  # only ratios matter; this prevents overflow
            weights = weights / weights.mean()
        equation = _apply_row_weights(equation, weights)
        row_weights = to_padded_columns(weights[:, None])
        total_weight = float(weights.sum())
    problem = _EquationProblem(
        equation, settings, row_weights, return_scores, return_score_scatter
    )
    output = _run_driver(
        sample.values.reshape(-1, n, p), problem, options, weight_function
    )

    index: slice | int = slice(None) if sample.values.ndim == 3 else 0
    state = output.states[index]
    converged = state["status"] == driver.CONVERGED
    # `all` is slow on a NumPy scalar.
    if not (converged.all() if converged.ndim else converged):
        _report_failure(sample, output.states, settings, options)
    scores = _EMPTY_MATRIX
    if return_scores:
        scores = output.score_sums[index].mT
        if equation.source != ROWS:
            scores /= total_weight * (2 if equation.source == SIGNED_RANKS else 1)
    score_scatter = _EMPTY_MATRIX
    if return_score_scatter:
        score_scatter = output.scatter_sums[index, :p, :p] / equation.n_points
    return EquationSolution(
        output.centers[index, 0],
        output.factors[index],
        scores,
        score_scatter,
        state["n_iter"],
        converged,
    )


def _count_points(equation: EstimatingEquation, weights: Floats) -> float:
    """Return the number of points if row i has ``weights[i]`` copies."""
    if equation.source == ROWS:
        return float(weights.sum())
    cumulative = weights.cumsum()
    last_partners = np.arange(len(weights)) + equation.lags
    partner_weights = cumulative.take(last_partners, mode="clip") - cumulative
    self_count = 1 if equation.source >= SIGNED_RANKS else 0
    return float(weights @ (partner_weights + (weights - 1) / 2 + self_count))


def _apply_row_weights(
    equation: EstimatingEquation, weights: Floats
) -> EstimatingEquation:
    """Scale ``equation.n_points`` from one copy of each row to `weights` copies."""
    point_count = _count_points(equation, weights)
    if not 0 < point_count < np.inf:
        raise DataError(
            "Weights of a method that uses pairs of rows are frequencies, so their sum "
            f"must exceed 1, and its square must be finite; got {weights.sum():g}."
        )
    unweighted_count = _count_points(equation, np.ones(len(weights)))
    if unweighted_count:
        point_count *= equation.n_points / unweighted_count
    return equation._replace(n_points=point_count)


def _build_settings(
    equation: EstimatingEquation,
    options: SolverOptions,
    center: Floats | None,
    factor: Floats | None,
) -> driver.IterationSettings:
    given = Whitening(
        _NO_CENTER if center is None else np.array([center], float),
        _EMPTY_MATRIX if factor is None else factor.copy(),
    )
    step_count = options.steps if equation.fit_location or equation.fit_shape else 0
    if step_count is None:
        return driver.IterationSettings(given, options.tol, options.max_iter, False)
    return driver.IterationSettings(given, options.tol, step_count, True)


def _run_driver(
    stack: Floats,
    problem: _EquationProblem,
    options: SolverOptions,
    weight_function: WeightFunction | None,
) -> _DriverOutput:
    """Solve a (stack, n, p) array, in parallel within large samples or across small."""
    stack_size, n, p = stack.shape
    equation = problem.equation
    max_iter = problem.settings.max_iter
    is_pairwise = equation.source != ROWS
    pass_seconds = estimate_pass_seconds(equation, n, p)
    pass_count = stack_size * (min(max_iter, _TYPICAL_PASS_COUNT) or 1)
    point_count = n * min(equation.lags, n / 2) if is_pairwise else n
    uncompiled_pass_seconds = 2e-4 + point_count * (p + 4) * 5e-9
    jit.record_expected_runtime(pass_count * uncompiled_pass_seconds)

    has_cyclic_lags = (
        is_pairwise and options.seed is not None and resolve_lag_count(stack, options)
    )
    is_long = pass_seconds > SERIAL_SECONDS or max_iter > _MAX_KERNEL_ITERATIONS
    if stack_size == 1 and is_pairwise and not problem.settings.fixed_steps:
        is_long |= pass_seconds > _MIN_APPROXIMATED_PASS_SECONDS
    if is_long or has_cyclic_lags or weight_function:
        with ProgressBar("samples" if stack_size > 1 else "", stack_size) as progress:
            outputs = [
                _solve_with_accumulator(rows, problem, options, weight_function)
                for rows in progress.track(stack)
            ]
    elif stack_size == 1:
        return _solve_in_kernel(stack, problem)
    else:
        seconds = pass_count * (pass_seconds + _KERNEL_OVERHEAD_SECONDS)
        tasks = [
            (stack[start:stop], problem)
            for start, stop in split_into_tasks(stack_size, seconds)
        ]
        outputs = list(
            run_tasks(
                _solve_in_kernel,
                tasks,
                options.workers,
                estimated_seconds=seconds,
                title="samples",
            )
        )
    if len(outputs) == 1:
        return outputs[0]
    return _DriverOutput(*map(np.concatenate, zip(*outputs, strict=True)))


def _get_factor_size(problem: _EquationProblem, p: int) -> int:
    if problem.equation.fit_shape:
        return p
    return max(len(problem.settings.given.factor), 1)


def _needs_scatter(problem: _EquationProblem, n: int, p: int) -> bool:
    equation = problem.equation
    if problem.return_score_scatter or equation.fit_shape:
        return True
    return equation.source == WALSH and p < n  # for `apply_over_relaxation`


def _allocate_step_history(equation: EstimatingEquation, p: int) -> AndersonHistory:
    shape_entry_count = p * (p + 1) // 2 if equation.fit_shape else 0
    return allocate_history(p + shape_entry_count)


def _solve_in_kernel(stack: Floats, problem: _EquationProblem) -> _DriverOutput:
    """Solve a (stack, n, p) array of small samples in one kernel call."""
    equation, settings, row_weights, return_scores, return_score_scatter = problem
    stack_size, n, p = stack.shape
    factor_size = _get_factor_size(problem, p)
    scatter_size = p if return_score_scatter else 0
    output = _DriverOutput(
        np.zeros((stack_size, 2, p)),
        np.zeros((stack_size, factor_size, factor_size)),
        np.zeros(stack_size, driver.SOLVER_STATE_DTYPE),
        np.zeros((stack_size, p, n if return_scores else 0)),
        np.zeros((stack_size, scatter_size, scatter_size)),
    )
    with_scatter = _needs_scatter(problem, n, p)
    solve_stack(
        stack.mT.copy(),
        KernelData(np.zeros((p, compute_padded_length(n))), row_weights, n),
        equation,
        settings,
        settings.fixed_steps and (return_scores or return_score_scatter),
        allocate_sums(
            equation, n, p, with_scatter=with_scatter, with_scores=return_scores
        ),
        _allocate_step_history(equation, p),
        np.zeros((2, factor_size)),
        *output,
    )
    return output


def _solve_with_accumulator(
    rows: Floats,
    problem: _EquationProblem,
    options: SolverOptions,
    weight_function: WeightFunction | None,
) -> _DriverOutput:
    """Solve one (n, p) sample from Python, with each pass split into tasks."""
    equation, settings, row_weights, return_scores, return_score_scatter = problem
    n, p = rows.shape
    data = KernelData(to_padded_columns(rows), row_weights, n)
    factor_size = _get_factor_size(problem, p)
    whitening = Whitening(np.zeros((2, p)), np.zeros((factor_size, factor_size)))
    history = _allocate_step_history(equation, p)
    diagonals = np.zeros((2, factor_size))
    states = np.zeros(1, driver.SOLVER_STATE_DTYPE)
    state = states[0]
    with_scatter = _needs_scatter(problem, n, p)
    # The tasks have their own scratch space, so the totals need only that of ROWS.
    start_totals = allocate_sums(
        driver.SIGN_EQUATION, n, p, with_scatter=with_scatter, with_scores=False
    )
    totals = start_totals
    if equation.source in (RANKS, SIGNED_RANKS):
        totals = totals._replace(scores=np.zeros_like(data.columns))

    def advance_solver() -> None:
        driver.advance_solver(
            data, equation, settings, whitening, totals, history, state, diagonals
        )

    def run_approximate_step(source: SumAccumulator) -> float:
        source.accumulate(whitening, totals, progress, is_approximate=True)
        if source is accumulator and is_corrected:
            add_predicted_residuals(data, equation, whitening, totals)
        advance_solver()
        state["status"] = driver.RUNNING  # only an exact pass ends the fit
        return float(np.linalg.norm(history.vectors[UNACCELERATED_STEP]))

    accumulator = SumAccumulator(data, equation, options, weight_function)
    needs_approximation = not weight_function and should_approximate_passes(
        equation, settings, accumulator
    )
    is_corrected = should_correct_steps(equation, p, accumulator.partner_count)
    with ProgressBar("iteration") as progress:
        while state["status"] < driver.CONVERGED:
            if state["status"] == driver.RUNNING:
                if needs_approximation and not state["is_equivariant"]:
                    run_approximate_steps(
                        run_approximate_step,
                        equation,
                        accumulator,
                        history,
                        settings.tol,
                    )
                    state["nearly_solved"] = False
                needs_approximation = False
                accumulator.accumulate(whitening, totals, progress)
            elif state["status"] != driver.STARTING:
                start_equation = driver.select_current_equation(
                    equation, state["status"]
                )
                start_accumulator = SumAccumulator(data, start_equation, options)
                start_accumulator.accumulate(whitening, start_totals, ProgressBar(""))
            advance_solver()

        has_estimate = state["status"] <= driver.MAX_ITER_REACHED
        are_sums_stale = settings.fixed_steps or equation.source == ROWS
        if (return_scores or return_score_scatter) and are_sums_stale and has_estimate:
            if return_scores and equation.source == ROWS:
                if len(accumulator.task_ranges) > 1:
                    # A finished task's scores can overwrite its rows, to save memory.
                    totals = totals._replace(scores=data.columns)
                else:
                    totals = totals._replace(scores=np.zeros_like(data.columns))
            accumulator.accumulate(whitening, totals, progress)

    score_sums = totals.scores[None, :, :n]
    if 2 * n < compute_padded_length(n):  # release padding that would dominate a stack
        score_sums = score_sums.copy()
    return _DriverOutput(
        whitening.center[None],
        whitening.factor[None],
        states,
        score_sums,
        totals.scatter[None],
    )


def _has_diverged(growth_ratio: float, max_iter: int) -> bool:
    """Return True if an unconverged shape is evidently collapsing.

    A heuristic: a shape that exists is found in tens of iterations.
    """
    if growth_ratio > 100:
        return max_iter >= 100
    return growth_ratio > 1 and max_iter >= DEFAULT_MAX_ITER


def _report_failure(
    sample: Sample,
    states: Records,
    settings: driver.IterationSettings,
    options: SolverOptions,
) -> None:
    """Raise or warn for the sample of a stack with the most severe status."""
    stack_index = int(states["status"].argmax())
    state = states[stack_index]
    status = state["status"]
    name = sample.format_name(stack_index)
    if status in (driver.CONSTANT_COLUMN, driver.COLLINEAR_COLUMN):
        column = int(state["degenerate_column"])
        is_constant = status == driver.CONSTANT_COLUMN
        raise build_rank_deficient_error(sample, column, stack_index, is_constant)
    if status == driver.OVERFLOW:
        raise DataError(f"The values in {name} span too wide a range to compute with.")
    if settings.fixed_steps:
        return
    growth_ratio = state["diagonal_growth_ratio"]
    if status == driver.NO_SOLUTION or _has_diverged(growth_ratio, settings.max_iter):
        raise NoSolutionError(
            f"No solution exists for {name}: too many points lie in a subspace (on "
            "a line or a plane, say), as happens with heavy ties or many far "
            'outliers. Methods that fit no shape (shape="identity", '
            'standardize="outer") still apply.'
        )
    message = (
        f"The fit to {name} did not converge to {settings.tol:g} in "
        f"{settings.max_iter} iterations."
    )
    if options.require_convergence:
        raise NoSolutionError(f"{message} Too many points may lie near a subspace.")
    warn_at_caller(message, ConvergenceWarning)
