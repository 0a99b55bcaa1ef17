"""Coefficients that make the signs or ranks of residuals orthogonal to the predictors.

They minimise the sum of the norms of the residuals, or of their pairwise differences.
The solver uses iteratively reweighted least squares, with Tyler's (1987) step for the
shape.

The objective is not differentiable where a term is zero. If the minimum is at such a
point, the rows ``[smoothing * x, e]`` are scored in place of the residuals e, for a
decreasing sequence of `smoothing`. A zero term then gets the score, of norm below 1,
that solves the estimating equations.

Shapes: `basis` X is (n, q), with ``X'X = n I``; the responses are (n, p).
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._input.options import SolverOptions
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.fixed_point import solve_fixed_point
from .._numerics.grouping import compute_row_kronecker
from .._numerics.linalg import (
    sum_squares,
    try_cholesky,
    whiten_preserving_ties,
    whiten_rows,
)
from .._numerics.medians import (
    compute_median_nonzero_abs,
    compute_medians,
    compute_upper_median,
)
from .._numerics.pairing import fix_lagged_pairs
from .._numerics.parallel import ProgressBar
from .._numerics.rows import compute_row_norms, normalize_rows
from .._numerics.univariate import compute_univariate_ranks
from .._tolerances import (
    COARSE_FIT_GRADIENT_TOL,
    COARSE_SMOOTHING,
    EARLY_STAGE_GRADIENT_TOL,
    FLAT_DIRECTION_ATOL,
    INFLATED_SCALE_RESIDUAL_NORM,
    MAX_ACCEPTABLE_SMOOTHING,
    MAX_WHITENED_ROUNDING_ERROR,
    MIN_DESIGN_ROW_NORM,
    MIN_DIRECTED_RESIDUAL_NORM,
    MIN_RANK_WEIGHT_BANDWIDTH,
    MIN_SMOOTHING,
    NEWTON_TOL_RATIO,
    RESIDUAL_ROUNDING_RTOL,
    SUBSPACE_SPLIT_ATOL,
    UNIQUENESS_ZERO_RESIDUAL_ATOL,
    ZERO_RESIDUAL_SPREAD_RTOL,
)
from .._types import Floats
from ..estimates.score_fit import fit_center_and_shape
from .bases import WIDE_BASIS_COLUMN_COUNT, Basis, DenseBasis, GramSolver
from .jacobian import SignTerms, compute_sign_jacobian, invert_sign_jacobian

_INITIAL_SMOOTHING = 0.1
_MIN_SMOOTHING_TO_ROUNDING_RATIO = 1e3
# The condition number of the change in the shape factor over a tenfold decrease of
# the smoothing is about 1 if the shape converges, and about 10 if it collapses.
_MAX_SHAPE_CHANGE = 2.5
_MAX_FINAL_SHAPE_CHANGE = 1.001
_MAX_NEWTON_UNKNOWNS = 400  # that are not eliminated group by group
_MAX_NEWTON_BLOCK_SIZE = 20  # responses, as a factor stores each row's Jacobian
_STEPS_PER_ROUND = 25  # more are needed only near a zero term
_MAX_SMOOTH_MEAN_WEIGHT = 1e3  # the mean weight is about 1 without zero residuals


class RegressionSolution(NamedTuple):
    """A fit on an orthogonal basis of the predictors."""

    coefficients: Floats  # (q, p)
    factor: Floats  # (p, p), whitens the residuals; (1, 1) for a scale alone
    scores: Floats  # (n, p), of the whitened residuals
    n_iter: int = 1
    converged: bool = True
    has_collapsed: bool = False  # the shape equation has no solution
    has_zeros: bool = False  # some residuals, or their differences, are zero


class RegressionState(NamedTuple):
    """An iterate of the solver, with the shapes of `RegressionSolution`."""

    coefficients: Floats
    factor: Floats


def compute_starting_values(
    basis: Basis, y: Floats, score: str, per_column: bool = False
) -> tuple[Floats, Floats]:
    """Return starting coefficients (q, p) and a residual scale for each column (p,).

    Heuristic: use least squares, unless its median absolute residual exceeds twice the
    median absolute response, which indicates outliers; then use zero. One such column
    rejects least squares for all columns, unless `per_column` is true.
    """
    coefficients = basis.multiply_transposed(y) / len(y)
    magnitudes = compute_median_nonzero_abs(y)
    residuals = y - basis.multiply(coefficients)
    if score == "rank":
        residuals = residuals - compute_medians(residuals.T)
    spreads = compute_upper_median(np.abs(residuals))
    is_accepted = spreads <= 2 * magnitudes
    if not per_column:
        is_accepted &= is_accepted.all()
    has_spread = is_accepted & (spreads > ZERO_RESIDUAL_SPREAD_RTOL * magnitudes)
    return coefficients * is_accepted, np.where(has_spread, spreads, magnitudes)


def find_flat_directions(basis: Floats, residuals: Floats) -> Floats:
    """Return the coefficient directions along which the sum of norms is linear.

    Such a direction changes each nonzero residual only along itself, and leaves zero
    residuals at zero. At a minimum the objective is constant along it, so the minimum
    is not unique. The directions are the eigenvectors with eigenvalue 1 of the mean of
    ``x x' (x) u u'``, for basis rows x and signs u, as columns of a (q p, m) array.
    """
    is_nonzero = compute_row_norms(residuals) > UNIQUENESS_ZERO_RESIDUAL_ATOL
    signs = normalize_rows(residuals) * is_nonzero[:, None]
    products = compute_row_kronecker(basis, signs)
    eigenvalues, eigenvectors = np.linalg.eigh(products.T @ products / len(residuals))
    return np.asarray(eigenvectors[:, eigenvalues > 1 - FLAT_DIRECTION_ATOL])


def _are_in_complementary_subspaces(residuals: Floats) -> bool:
    """Return True if the nonzero rows of `residuals` (n, p) split into subspaces.

    The relative scale of the subspaces, and so the shape, is then undetermined. The hat
    matrix H of the signs is block diagonal in that case, and each block gives the
    matrix of ``H_ij^2 / sqrt(H_ii H_jj)`` an eigenvalue of 1.
    """
    is_nonzero = compute_row_norms(residuals) > MIN_DIRECTED_RESIDUAL_NORM
    signs = normalize_rows(residuals[is_nonzero])
    if len(signs) <= residuals.shape[1]:
        return True
    orthonormal = np.linalg.qr(signs).Q
    products = compute_row_kronecker(orthonormal, normalize_rows(orthonormal))
    singular_values = np.linalg.svd(products, compute_uv=False)
    return bool(singular_values[1] > 1 - SUBSPACE_SPLIT_ATOL)


def _search_descent_length(
    change: Floats,
    residuals: Floats,
    bandwidths: Floats,
    norms: Floats,
    weights: Floats,
) -> float:
    """Halve a `change` (n, p) of the fitted values until it decreases the objective.

    That is the sum of the smoothed `norms` (n,) times `weights`. Return the fraction of
    `change` that remains, or zero if none descends.
    """
    for exponent in range(40):
        new_norms = np.hypot(compute_row_norms(residuals - change), bandwidths)
        # r - s = (r^2 - s^2) / (r + s) avoids the cancellation of two large sums.
        numerators = np.vecdot(change, 2 * residuals - change)
        if numerators @ (weights / (norms + new_norms)) > 0:
            return 0.5**exponent
        change = change / 2
    return 0.0


class RegressionSolver:
    """Solves ``basis.T @ scores(residuals) = 0`` for the coefficients.

    With `inner` it also solves for the shape that makes the scores spherical. The
    `responses` must not be zero, nor, with `inner`, any of their columns. Their weights
    multiply the terms of the rows and pairs. A `start`, from a larger model, marks the
    fit as the restricted fit of a score test, which needs less precision.
    """

    def __init__(
        self,
        basis: Basis,
        responses: Sample,
        score: str,
        inner: bool,
        options: SolverOptions,
        start: RegressionState | None = None,
    ) -> None:
        y = responses.values
        if score != "sign":
            options = fix_lagged_pairs(options, basis.build_matrix(), y)
        self.frequencies = responses.weights
        self.row_weights = np.ones(len(y))  # with a mean of 1
        if responses.weights is not None:
            self.row_weights = responses.weights / responses.weights.mean()
        self.progress = ProgressBar("regression")
        self.basis = basis
        self.y = y
        self.score = score
        self.options = options
        self.fits_shape = inner and y.shape[1] > 1
        self.is_restricted_fit = start is not None
        self.shape_depends_on_smoothing = False
        self.uses_newton = False  # set once the reweighted steps stagnate
        self.magnitudes = compute_median_nonzero_abs(y)
        # A row's bandwidth is the smoothing parameter times this norm.
        self.basis_norms = np.sqrt(basis.compute_squared_row_norms()).clip(
            MIN_DESIGN_ROW_NORM
        )

        coefficients, scales = compute_starting_values(basis, y, score)
        self.step_scales: Floats | float
        if self.fits_shape:
            factor = np.diag(scales)
            self.step_scales = 1.0
        else:
            factor = np.diag([scales.max()])
            # Without a shape, each response must still converge on its own scale.
            self.step_scales = np.where(scales, scales / scales.max(), 1)
        if start is None:
            self.state = RegressionState(coefficients, factor)
        else:
            self.state = start
            self._rescale_factor()
        self.initial_state = self.state

        self.n_iter = 0
        # Each step overwrites these two.
        self.scores = y
        self.mean_weight = 1.0

    def solve(self) -> RegressionSolution:
        """Solve without smoothing if possible, and otherwise by continuation."""
        with self.progress:
            converged = self.solve_unsmoothed(self.options.tol)
            has_zeros = not converged
            if has_zeros:
                converged = self._solve_with_zero_terms()
        if converged:
            self._select_among_minima()
        has_collapsed = self._detect_degenerate_shape(converged, has_zeros)
        return RegressionSolution(
            *self.state, self.scores, self.n_iter, converged, has_collapsed, has_zeros
        )

    def solve_unsmoothed(self, gradient_tol: float) -> bool:
        """Iterate with negligible smoothing; return True for a differentiable minimum.

        Rounds repeat while the residual scale is still shrinking quickly.
        """
        while True:
            smoothing = self._compute_min_smoothing() if self.score == "sign" else 0.0
            converged = self._run_round(smoothing, gradient_tol)
            min_scale_ratio = 0.01 if converged else 0.3
            if self._has_collapsed() or self._rescale_factor() > min_scale_ratio:
                return converged and self.mean_weight < _MAX_SMOOTH_MEAN_WEIGHT

    def _solve_with_zero_terms(self) -> bool:
        """Solve a problem whose minimum has zero terms; return True on convergence."""
        is_wide = self.basis.columns.shape[1] >= WIDE_BASIS_COLUMN_COUNT
        if self.is_restricted_fit and is_wide:
            # Each of many terms needs a fit, and its statistic only three digits.
            return self._solve_smoothed(COARSE_SMOOTHING, COARSE_FIT_GRADIENT_TOL)
        # The unsmoothed iterate depends on rounding, so restart, unless outliers made
        # the starting scale far too large.
        on_initial_scale = self.state._replace(factor=self.initial_state.factor)
        norms = compute_row_norms(self._compute_whitened_residuals(on_initial_scale))
        if np.quantile(norms, 0.9) > INFLATED_SCALE_RESIDUAL_NORM:
            self.state = self.initial_state
        return self._solve_by_continuation()

    def _solve_by_continuation(self) -> bool:
        """Solve for smoothing 0.1, 0.01, ...; return True on convergence.

        For small smoothing the solution is linear in it, so each stage extrapolates to
        the next, and the last to zero.
        """
        smoothing = _INITIAL_SMOOTHING
        previous: RegressionState | None = None
        fallback: tuple[RegressionState, Floats] | None = None
        has_heavy_ties = (self.y == 0).mean(axis=0).max() >= 0.25
        while not self._has_collapsed():
            # The factors of 2 allow for the rounding of repeated division by 10.
            is_last = smoothing < 2 * self._compute_min_smoothing()
            is_acceptable = smoothing < 2 * MAX_ACCEPTABLE_SMOOTHING
            gradient_tol = EARLY_STAGE_GRADIENT_TOL
            if is_last or smoothing < 2 * COARSE_SMOOTHING:
                gradient_tol = self.options.tol
            converged = self._solve_smoothed(smoothing, gradient_tol)
            if fallback is not None and not converged:
                # A residual is nearly zero, so less smoothing would stagnate too.
                self.state, self.scores = fallback
                return True
            if converged and is_acceptable:
                fallback = (self.state, self.scores)
            current = self.state
            if previous is not None:
                # Without heavy ties, early changes of shape only remove the effect of
                # outliers on the starting values.
                if self.fits_shape and (has_heavy_ties or is_acceptable):
                    is_final = converged and smoothing < 2 * MIN_SMOOTHING
                    self._record_shape_change(previous, is_final)
                self._extrapolate_coefficients(previous, to_zero=is_last)
            if is_last:
                return converged
            smoothing /= 10
            previous = current
        return False

    def _record_shape_change(self, previous: RegressionState, is_final: bool) -> None:
        """Record whether the shape changed too much since the `previous` stage."""
        change = np.linalg.cond(whiten_rows(self.state.factor.T, previous.factor))
        # A shape that still changes in the final stage is not unique.
        max_change = _MAX_FINAL_SHAPE_CHANGE if is_final else _MAX_SHAPE_CHANGE
        self.shape_depends_on_smoothing = change > max_change

    def _extrapolate_coefficients(
        self, previous: RegressionState, to_zero: bool
    ) -> None:
        """Extrapolate linearly from smoothing 10 s and s, to s / 10 or to zero."""
        coefficients, factor = self.state
        change = (coefficients - previous.coefficients) / (9 if to_zero else 10)
        self.state = RegressionState(coefficients + change, factor)

    def _solve_smoothed(self, smoothing: float, gradient_tol: float) -> bool:
        """Run rounds, up to a fifth of `max_iter` steps; return True on convergence."""
        round_count = max(self.options.max_iter // (5 * _STEPS_PER_ROUND), 1)
        for round_index in range(round_count):
            previous = self.state.coefficients
            converged = self._run_round(smoothing, gradient_tol)
            if converged or self._has_collapsed():
                return converged
            if self._supports_newton():
                # A restricted fit starts near its solution: try cheap steps once more.
                if round_index > 0 or not self.is_restricted_fit:
                    self.uses_newton = True
            elif round_index % 2:
                self._search_line(self.state.coefficients - previous, smoothing)
        return False

    def _supports_newton(self) -> bool:
        p = self.y.shape[1]
        if (
            self.score != "sign"
            or self.basis.columns.shape[1] * p > _MAX_NEWTON_UNKNOWNS
        ):
            return False
        return isinstance(self.basis, DenseBasis) or p <= _MAX_NEWTON_BLOCK_SIZE

    def _select_among_minima(self) -> None:
        """Among equal minima, move to the one that minimises the smoothed objective."""
        is_small = self.state.coefficients.size <= _MAX_NEWTON_UNKNOWNS
        if self.is_restricted_fit or self.score != "sign" or not is_small:
            return
        if self._has_collapsed():
            return
        residuals = self._compute_whitened_residuals(self.state)
        directions = find_flat_directions(self.basis.build_matrix(), residuals)
        if directions.size:
            self.state = self._minimize_newton(self.state, COARSE_SMOOTHING, directions)

    def _detect_degenerate_shape(self, converged: bool, has_zeros: bool) -> bool:
        """Return True if the final shape is singular or undetermined (a heuristic)."""
        growth = self.state.factor.diagonal() / self.initial_state.factor.diagonal()
        has_drifted = growth.max() > 100 * growth.min()
        if self._has_collapsed() or (has_drifted and not converged):
            return True
        if self.fits_shape and self.score == "sign" and (has_zeros or has_drifted):
            residuals = self._compute_whitened_residuals(self.state)
            return _are_in_complementary_subspaces(residuals)
        return False

    def _run_round(self, smoothing: float, gradient_tol: float) -> bool:
        """Take up to `_STEPS_PER_ROUND` steps; return True on convergence."""

        def apply_step_with_newton(
            state: RegressionState, step: Floats
        ) -> RegressionState:
            return self._minimize_newton(self._apply_step(state, step), smoothing)

        self.state, n_iter, converged = solve_fixed_point(
            self.state,
            partial(self._compute_step, smoothing=smoothing, gradient_tol=gradient_tol),
            apply_step_with_newton if self.uses_newton else self._apply_step,
            tol=0.0,  # near a zero term, steps are short long before the gradient is
            rounding_error=0.0,
            max_iter=min(_STEPS_PER_ROUND, self.options.max_iter - self.n_iter),
            relaxation=1 + 1 / self.y.shape[1],
        )
        self.n_iter += n_iter
        return converged

    def _compute_step(
        self, state: RegressionState, smoothing: float, gradient_tol: float
    ) -> Floats:
        """Return the unaccelerated step, or zeros if the equations hold.

        With scores S and weighted Gram matrix G, the first q rows are ``G^-1 X'S / n``.
        If a shape is fitted, p rows follow: ``(p S'S / trace(S'S) - I) / 2``.
        """
        n, p = self.y.shape
        self.progress.advance()
        residuals = self._compute_whitened_residuals(state)
        self.scores, solve_gram = self._compute_scores(residuals, smoothing)
        weighted_scores = self.scores * self.row_weights[:, None]
        gradient = self.basis.multiply_transposed(weighted_scores)
        gradient /= n * self.step_scales
        step = solve_gram(gradient)
        squared_error = sum_squares(gradient)
        if self.fits_shape:
            scatter = self.scores.T @ weighted_scores
            shape_step = (scatter * (p / (scatter.trace() or 1)) - np.eye(p)) / 2
            step = np.concatenate([step, shape_step])
            squared_error = max(squared_error, sum_squares(shape_step) / 100)
        rounding_error = self._estimate_rounding_error(state) * self.mean_weight
        if squared_error >= max(gradient_tol, rounding_error) ** 2:
            return np.asarray(step)
        return np.asarray(0 * step)

    def _apply_step(self, state: RegressionState, step: Floats) -> RegressionState:
        """Return `state` after a whitened `step`; the factor keeps its determinant."""
        q, p = state.coefficients.shape
        factor = state.factor
        change = step[:q] * self.step_scales
        if not self.fits_shape:
            return RegressionState(state.coefficients + change * factor, factor)
        coefficients = state.coefficients + change @ factor.T
        shape_change = 2 * step[q:]
        while (update := try_cholesky(np.eye(p) + shape_change)) is None:
            shape_change = shape_change * 0.7
        factor = factor @ update / update.diagonal().prod() ** (1 / p)
        return RegressionState(coefficients, factor)

    def _compute_whitened_residuals(self, state: RegressionState) -> Floats:
        if self.score == "sign":
            residuals = self.y - self.basis.multiply(state.coefficients)
            return whiten_rows(residuals, state.factor)
        residuals = self.y - self.basis.multiply_preserving_ties(state.coefficients)
        if self.score == "rank":
            residuals -= compute_upper_median(residuals)
        return whiten_preserving_ties(residuals, state.factor)

    def _compute_ranks(self, rows: Floats) -> Floats:
        """Return the spatial ranks or signed ranks of `rows`, as `score` requires."""
        if self.score == "rank" and rows.shape[1] == 1 and self.frequencies is None:
            return compute_univariate_ranks(rows[:, 0])[:, None]
        origin = np.zeros(rows.shape[1])
        return fit_center_and_shape(
            Sample(rows, weights=self.frequencies),
            self.score,
            origin,
            IDENTITY_FACTOR,
            self.options,
            return_scores=True,
        ).scores

    def _compute_scores(
        self, residuals: Floats, smoothing: float
    ) -> tuple[Floats, GramSolver]:
        """Return the scores (n, p), and a solver for the Gram matrix ``X'WX / n``.

        A term's weight is the inverse of its smoothed norm.
        """
        if self.score != "sign" and smoothing:
            scores, gram = self._compute_smoothed_ranks(residuals, smoothing)
        else:
            norms = compute_row_norms(residuals)
            if self.score == "sign":
                weights = 1 / np.hypot(norms, smoothing * self.basis_norms)
                scores = residuals * weights[:, None]
            else:  # this approximates a row's mean weight over its pairs
                median_norm = float(compute_upper_median(norms))
                bandwidth = max(median_norm, MIN_RANK_WEIGHT_BANDWIDTH)
                weights = 1 / np.hypot(norms, bandwidth)
                scores = self._compute_ranks(residuals)
            weights *= self.row_weights / len(weights)
            if not isinstance(self.basis, DenseBasis):
                self.mean_weight = float(weights.sum())
                return scores, self.basis.build_gram_solver(weights)
            gram = self._compute_dense_gram(weights)
        self.mean_weight = gram.trace() / max(len(gram), 1)
        return scores, partial(np.linalg.solve, gram)

    def _compute_smoothed_ranks(
        self, residuals: Floats, smoothing: float
    ) -> tuple[Floats, Floats]:
        """Return the ranks (n, p), and the pairs' weighted Gram matrix (q, q)."""
        matrix = self.basis.build_matrix()
        n, q = matrix.shape
        # The first q columns of these ranks sum the weighted basis differences.
        ranks = self._compute_ranks(np.hstack([smoothing * matrix, residuals]))
        gram = (ranks[:, :q].T * self.row_weights) @ matrix / (n * smoothing)
        if self.score == "rank":  # a factor spans the constant, which ranks ignore
            means = matrix.mean(axis=0)
            gram += np.outer(means, means)
        return ranks[:, q:], gram

    def _compute_dense_gram(self, weights: Floats) -> Floats:
        """Return ``X'WX`` for `weights` (n,), about the weighted means for ranks.

        For signs, a wide basis replaces all but the largest weights by their mean. It
        is orthogonal, so only the rows with large weights then need a product.
        """
        columns = self.basis.columns
        n, q = columns.shape
        if self.score == "rank":
            columns = columns - weights @ columns / weights.sum()
        if self.score != "sign" or q < WIDE_BASIS_COLUMN_COUNT:
            return (columns.T * weights) @ columns
        is_large = weights > 4 * compute_upper_median(weights)
        mean_weight = weights[~is_large].mean()
        rows = columns[is_large]
        excess = (rows.T * (weights[is_large] - mean_weight)) @ rows
        return np.asarray(n * mean_weight * np.eye(q) + excess)

    def _search_line(self, direction: Floats, smoothing: float) -> None:
        """Take doubling steps along `direction` (q, p) while the objective decreases.

        Reweighted steps are very short where the objective is nearly flat.
        """
        whitened_direction = whiten_rows(direction, self.state.factor)
        for exponent in range(50):
            coefficients = self.state.coefficients + 2**exponent * direction
            trial = self.state._replace(coefficients=coefficients)
            residuals = self._compute_whitened_residuals(trial)
            self.scores, _ = self._compute_scores(residuals, smoothing)
            weighted_scores = self.scores * self.row_weights[:, None]
            gradient = self.basis.multiply_transposed(weighted_scores)
            if not np.vdot(gradient, whitened_direction) > 0:
                return
            self.state = trial

    def _minimize_newton(
        self, state: RegressionState, smoothing: float, directions: Floats | None = None
    ) -> RegressionState:
        """Minimise the sum of smoothed residual norms by damped Newton steps.

        The shape is fixed. The coefficients move in the span of the orthonormal columns
        of `directions` (q p, m), if given. For sign scores only.
        """
        basis = self.basis
        weights = self.row_weights
        n, p = self.y.shape
        residuals = self._compute_whitened_residuals(state)
        bandwidths = smoothing * self.basis_norms
        gradient_tol = max(
            NEWTON_TOL_RATIO * self.options.tol,
            self._estimate_rounding_error(state) / (100 * smoothing),
        )
        total_step = np.zeros(state.coefficients.shape)
        for _ in range(2 * _STEPS_PER_ROUND):
            norms = np.hypot(compute_row_norms(residuals), bandwidths)
            gradient = basis.multiply_transposed(residuals * (weights / norms)[:, None])
            if directions is not None:
                gradient = directions.T @ gradient.reshape(-1, 1)
            if sum_squares(gradient) < (n * gradient_tol) ** 2:
                break
            if directions is None:
                step = basis.solve_newton(residuals, bandwidths, weights, gradient)
            else:
                terms = SignTerms(basis.build_matrix(), residuals, bandwidths, weights)
                hessian = directions.T @ compute_sign_jacobian([terms]) @ directions
                step = directions @ invert_sign_jacobian(hessian) @ gradient
                step = step.reshape(-1, p)
            change = basis.multiply(step)
            length = _search_descent_length(
                change, residuals, bandwidths, norms, weights
            )
            if not length:
                break
            residuals = residuals - length * change
            total_step += length * step
        shape_step = np.zeros((p if self.fits_shape else 0, p))
        step = np.vstack([total_step / self.step_scales, shape_step])
        return self._apply_step(state, step)

    def _estimate_rounding_error(self, state: RegressionState) -> float:
        """Return the rounding error of a whitened residual."""
        whitened_magnitudes = self.magnitudes / state.factor.diagonal()
        return float(RESIDUAL_ROUNDING_RTOL * whitened_magnitudes.max())

    def _compute_min_smoothing(self) -> float:
        """Return the smallest smoothing that is well above the rounding error."""
        rounding_error = self._estimate_rounding_error(self.state)
        return max(MIN_SMOOTHING, _MIN_SMOOTHING_TO_ROUNDING_RATIO * rounding_error)

    def _has_collapsed(self) -> bool:
        """Return True if the shape is numerically singular or follows the smoothing."""
        if not self.fits_shape:
            return False
        rounding_error = self._estimate_rounding_error(self.state)
        is_resolved = rounding_error < MAX_WHITENED_ROUNDING_ERROR
        return self.shape_depends_on_smoothing or not is_resolved

    def _rescale_factor(self) -> float:
        """Make the median whitened residual norm 1; return the multiplier used."""
        norms = compute_row_norms(self._compute_whitened_residuals(self.state))
        # After an exact fit, rounding errors must not be scaled up to norm 1.
        min_multiplier = min(1e9 * self._estimate_rounding_error(self.state), 1.0)
        multiplier = max(float(compute_upper_median(norms)), min_multiplier)
        self.state = self.state._replace(factor=self.state.factor * multiplier)
        return multiplier
