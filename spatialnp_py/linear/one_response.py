"""One response: least absolute deviations of the rows, or of their differences.

Both are linear programs, whose minimum may be a whole edge or face. An interior point
method (Portnoy and Koenker 1997) ends inside that face, at a point that depends on
neither the order of the rows nor their units.

Shapes: `basis` is (n, k), with ``basis.T @ basis = n I``.
"""

from typing import NamedTuple

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.parallel import ProgressBar
from .._numerics.univariate import compute_univariate_ranks
from .._tolerances import DUALITY_GAP_TOL, WITHIN_TIES_GRAM_RTOL
from .._types import Floats, Integers
from .bases import WIDE_BASIS_COLUMN_COUNT, Basis, DenseBasis, PairDesign
from .solver import RegressionSolution, RegressionSolver, compute_starting_values

_DIVERGED_DUALITY_GAP = 1e30
_FRACTION_TO_BOUNDARY = 0.995
_MAX_EXHAUSTIVE_PAIRS = 20_000  # above this, only pairs that may change sign are listed
_MAX_DIFFERENCE_ELEMENTS = 4_000_000  # in the listed differences of the predictors
_MAX_WIDE_PAIRS = 1_000_000  # a wide basis lists no differences


class _LinearProgramSolution(NamedTuple):
    coefficients: Floats  # (m, k)
    signs: Floats  # (m, n), the dual solution, in [-1, 1]
    n_iter: int
    converged: bool


class _NewtonStep(NamedTuple):
    coefficients: Floats
    parts: Floats
    slacks: Floats
    length: Floats  # at most 1; keeps the parts and the slacks positive


def _compute_duality_gap(parts: Floats, slacks: Floats) -> Floats:
    """Return the mean product of two arrays (2, ..., n), with shape (..., 1)."""
    total = np.vecdot(parts, slacks).sum(axis=0)
    return np.asarray(total[..., None] / (2 * parts.shape[-1]))


def _minimize_absolute_deviations(
    design: Basis | PairDesign,
    residuals: Floats,
    linear_term: Floats | float,
    max_iter: int,
    progress: ProgressBar,
) -> _LinearProgramSolution:
    """Minimise ``sum(abs(residuals - design @ b)) - linear_term @ b``, from b = 0.

    `design` is (n, k), and `residuals` (m, n) for m separate problems. This is a
    primal-dual predictor-corrector method. Each residual is a positive part minus a
    negative part, whose dual slacks are ``1 - sign`` and ``1 + sign``. At the minimum,
    ``parts * slacks = 0``.
    """
    part_signs = np.reshape([1.0, -1.0], (2, 1, 1))
    # Start on the central path, where parts * slacks = 1.
    larger_part = 1 + np.hypot(residuals, 1) + np.abs(residuals)
    smaller_part = 1 + 1 / (larger_part - 1)
    parts = np.where(part_signs * residuals > 0, larger_part, smaller_part) / 2
    slacks = 1 / parts
    coefficients = np.zeros((len(residuals), design.column_count))

    def compute_newton_step(target: Floats | float) -> _NewtonStep:
        """Return the step from the current iterate to ``parts * slacks = target``."""
        part_deficits = target / slacks - parts
        working_residuals = part_deficits[1] - part_deficits[0]
        scores = weights * working_residuals + signs
        gradient = design.multiply_transposed(scores.T).T + linear_term
        step = solve_gram(gradient[..., None])[..., 0]
        change = design.multiply(step.T).T
        slack_step = -part_signs * (weights * (working_residuals - change))
        part_step = part_deficits - ratios * slack_step
        relative_steps = np.minimum(slack_step / slacks, part_step / parts)
        max_decrease = -relative_steps.min(axis=(0, -1))
        damping = np.maximum(max_decrease / _FRACTION_TO_BOUNDARY, 1)[..., None]
        # Problems that have finished get a length of zero.
        return _NewtonStep(step, part_step, slack_step, is_active / damping)

    for n_iter in range(1, max_iter + 1):
        signs = (slacks[1] - slacks[0]) / 2
        duality_gap = _compute_duality_gap(parts, slacks)
        is_active = (duality_gap > DUALITY_GAP_TOL) & (
            duality_gap < _DIVERGED_DUALITY_GAP
        )
        if not is_active.any():
            converged = bool((duality_gap <= DUALITY_GAP_TOL).all())
            return _LinearProgramSolution(coefficients, signs, n_iter, converged)
        ratios = parts / slacks
        weights = 1 / ratios.sum(axis=0)
        solve_gram = design.build_gram_solver(weights)
        progress.advance()

        predictor = compute_newton_step(0.0)
        predicted_duality_gap = _compute_duality_gap(
            parts + predictor.length * predictor.parts,
            slacks + predictor.length * predictor.slacks,
        )
        reduction = np.maximum(predicted_duality_gap / duality_gap, 0.1)
        second_order_term = predictor.length * predictor.parts * predictor.slacks
        corrector = compute_newton_step(duality_gap * reduction**2 - second_order_term)

        coefficients = coefficients + corrector.length * corrector.coefficients
        parts = parts + corrector.length * corrector.parts
        slacks = slacks + corrector.length * corrector.slacks
    return _LinearProgramSolution(coefficients, signs, max_iter, False)


def fit_median_regressions(
    basis: Basis, y: Sample, max_iter: int
) -> RegressionSolution:
    """Fit least absolute deviations to each column of `y` (n, p) separately.

    The solution's `factor` is a row of the columns' residual scales.
    """
    start, scales = compute_starting_values(basis, y.values, "sign", per_column=True)
    residuals = ((y.values - basis.multiply(start)) / scales).T.copy()
    if y.weights is not None:  # a weight multiplies its row
        weights = y.weights / y.weights.mean()
        basis = DenseBasis(basis.build_matrix() * weights[:, None])
        residuals *= weights
    with ProgressBar("regression") as progress:
        optimum = _minimize_absolute_deviations(
            basis, residuals, 0.0, max_iter, progress
        )
    return RegressionSolution(
        start + scales * optimum.coefficients.T,
        scales[None],
        optimum.signs.T,
        optimum.n_iter,
        optimum.converged,
        has_zeros=True,
    )


def _list_close_pairs(
    values: Floats, window: float, max_count: int
) -> tuple[Integers, Integers] | None:
    """Return the index pairs within `window`, or None if they exceed `max_count`."""
    n = len(values)
    order = np.argsort(values)
    sorted_values = values[order]
    window_ends = sorted_values.searchsorted(sorted_values + window, "right")
    partner_counts = window_ends - np.arange(1, n + 1)
    if partner_counts.sum() > max_count:
        return None
    first = np.repeat(np.arange(n), partner_counts)
    offsets = partner_counts.cumsum() - partner_counts
    second = first + 1 + np.arange(len(first)) - offsets[first]
    return order[first], order[second]


def _find_zero_slope_scores(basis: Floats, y: Floats) -> Floats | None:
    """Return ranks (n,) that prove that zero slopes are optimal for `y` (n,), or None.

    The sign of a tied pair may be any value in [-1, 1]. This tries the signs
    ``-(x_i - x_j) @ c``, with c chosen to make the ranks orthogonal to `basis`.
    """
    _, tie_codes, tie_counts = np.unique(y, return_inverse=True, return_counts=True)
    tie_means = np.column_stack(
        [np.bincount(tie_codes, column) / tie_counts for column in basis.T]
    )
    deviations = basis - tie_means[tie_codes]
    tie_fractions = tie_counts[tie_codes] / len(y)
    ranks = compute_univariate_ranks(y)
    gram = (deviations.T * tie_fractions) @ deviations
    c, _, gram_rank, _ = np.linalg.lstsq(gram, basis.T @ ranks, WITHIN_TIES_GRAM_RTOL)
    adjustments = deviations @ c
    if gram_rank < basis.shape[1] or np.ptp(adjustments) >= 1:
        return None
    return np.asarray(ranks - tie_fractions * adjustments)


class _ListedPairs(NamedTuple):
    """Some of the pairs among m unique rows."""

    first: Integers
    second: Integers
    counts: Integers  # (m,), the multiplicity of each unique row
    inverse_indices: Integers  # (n,), the unique row of each original row

    def sum_listed_signs(self, signs: Floats) -> Floats:
        """Return each unique row's sum of `signs`, which are of first minus second."""
        m = len(self.counts)
        as_first = np.bincount(self.first, signs * self.counts[self.second], m)
        as_second = np.bincount(self.second, signs * self.counts[self.first], m)
        return np.subtract(as_first, as_second, dtype=float)

    def sum_unlisted_signs(self, residuals: Floats) -> Floats:
        """Return each unique row's sum of signs over the pairs that are not listed."""
        ranks = compute_univariate_ranks(residuals[self.inverse_indices])
        totals = np.empty(len(self.counts))
        totals[self.inverse_indices] = np.rint(len(ranks) * ranks)
        signs = np.sign(residuals[self.first] - residuals[self.second])
        return totals - self.sum_listed_signs(signs)


def _fit_wilcoxon_regression(solver: RegressionSolver) -> RegressionSolution:
    """Minimise the sum of ``|e_i - e_j|`` over pairs of residuals of one response.

    Near an approximate solution, pairs whose difference exceeds a window keep their
    signs, so they enter the linear program as one linear term. The window is widened
    until the solution leaves that term unchanged.
    """
    basis = solver.basis.columns
    y = solver.y
    n, k = basis.shape
    unique_rows, inverse_indices, counts = np.unique(
        np.hstack([basis, y]), return_inverse=True, return_counts=True, axis=0
    )
    x = unique_rows[:, :k]
    m = len(unique_rows)
    window = np.inf
    if m * (m - 1) / 2 > _MAX_EXHAUSTIVE_PAIRS:
        scores = _find_zero_slope_scores(basis, y[:, 0])
        if scores is not None:
            return RegressionSolution(
                np.zeros((k, 1)), IDENTITY_FACTOR, scores[:, None], has_zeros=True
            )
        solver.solve_unsmoothed(k / n**1.5)
        window = 5 * max(2000, 50 * k) / m**2  # lists a few thousand pairs
    start, scale = solver.state
    residuals = (unique_rows[:, k] - x @ start[:, 0]) / scale[0]

    is_wide = k >= WIDE_BASIS_COLUMN_COUNT
    max_pair_count = _MAX_WIDE_PAIRS if is_wide else _MAX_DIFFERENCE_ELEMENTS // k
    while indices := _list_close_pairs(residuals, window, max_pair_count):
        i, j = indices
        pairs = _ListedPairs(i, j, counts, inverse_indices)
        weights = counts[i] * counts[j]
        unlisted_sums = pairs.sum_unlisted_signs(residuals)
        term_scale = min(window, 1) * weights.mean() if len(i) else 1.0
        design = (
            PairDesign(x, i, j, weights)
            if is_wide
            else DenseBasis((x[i] - x[j]) * weights[:, None])
        )
        (step,), (signs,), n_iter, converged = _minimize_absolute_deviations(
            design,
            (residuals[i] - residuals[j])[None] * weights / term_scale,
            (counts * unlisted_sums) @ x,
            min(solver.options.max_iter, 100),
            solver.progress,
        )
        is_final = window == np.inf
        if converged and not is_final:
            new_sums = pairs.sum_unlisted_signs(residuals - x @ step * term_scale)
            is_final = np.array_equal(new_sums, unlisted_sums)
        if is_final:
            coefficients = start + term_scale * scale * step[:, None]
            sign_sums = unlisted_sums + pairs.sum_listed_signs(signs)
            scores = sign_sums[inverse_indices, None] / n
            return RegressionSolution(
                coefficients, scale, scores, n_iter, converged, has_zeros=True
            )
        window *= 4
    return solver.solve()  # too many distinct rows have tied residuals to list


def solve_one_response_by_ranks(
    basis: Floats, y: Sample, score: str, options: SolverOptions
) -> RegressionSolution:
    """Regress `y` (n, 1) on `basis` by "rank" or "signrank" scores."""
    if y.weights is not None:  # the linear program counts its pairs
        return RegressionSolver(DenseBasis(basis), y, score, False, options).solve()
    n = y.n
    if score == "signrank":  # ranks among the rows and their reflections
        basis = np.vstack([basis, -basis])
        y = Sample(np.vstack([y.values, -y.values]))
    solver = RegressionSolver(DenseBasis(basis), y, "rank", False, options)
    with solver.progress:
        solution = _fit_wilcoxon_regression(solver)
    return solution._replace(scores=solution.scores[:n])
