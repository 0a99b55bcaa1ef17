"""The fit of a linear model by signs, ranks or least squares.

A location is the model with an intercept alone, and a shift adds one dummy variable.

Shapes: `design` is (n, q), with ``design.T @ design = n I``; responses are (n, p).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._errors import (
    ConvergenceWarning,
    InsufficientDataError,
    NoSolutionError,
    RankDeficientError,
)
from .._input.keywords import warn_at_caller
from .._input.options import DEFAULT_MAX_ITER, SolverOptions
from .._input.sample import Sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics import univariate
from .._numerics.linalg import (
    center_columns,
    compute_gram_factor,
    whiten_preserving_ties,
    whiten_rows,
)
from .._numerics.medians import (
    compute_median_nonzero_abs,
    compute_medians,
    compute_upper_median,
)
from .._numerics.parallel import ProgressBar
from .._numerics.row_space import RowSpace
from .._numerics.rows import (
    compute_row_norms,
    find_unique_rows,
    iterate_chunks,
    normalize_rows,
)
from .._numerics.sparse_gram import try_factor_sparse_gram
from .._tolerances import (
    COLLINEARITY_RTOL,
    RESPONSE_RANK_RTOL,
    SMOOTHED_ZERO_RESIDUAL_RTOL,
    ZERO_RESIDUAL_RTOL,
)
from .._types import Floats, Integers
from ..estimates.fallback import estimate_diagonal_scales, fit_with_fallback
from ..estimates.score_fit import fit_center_and_shape
from .bases import Basis, DenseBasis, FactorBasis, find_factor_basis, find_group_codes
from .one_response import fit_median_regressions, solve_one_response_by_ranks
from .solver import (
    RegressionSolution,
    RegressionSolver,
    RegressionState,
)
from .standardization import select_standardization

STANDARDIZATIONS = ("inner", "diagonal", "outer")
REGRESSION_MAX_ITER = 10_000  # continuation solves a sequence of smoothed problems
_MAX_ROWS_FOR_COLUMN_ORDERING = 200
_CHUNK_ELEMENT_COUNT = 2**16


class RegressionOptions(NamedTuple):
    """The validated options of a regression."""

    score: str
    standardization: str
    intercept: bool
    solver_options: SolverOptions


class PredictorBasis(NamedTuple):
    """The predictors as ``center + columns @ factor.T``."""

    columns: Floats  # (n, n_features), orthogonal, with a mean square of 1
    center: Floats
    factor: Floats

    def compute_loadings(self, intercept: bool) -> Floats:
        """Return the map from the design's coefficients to ``[slopes; intercept]``."""
        feature_count = len(self.center)
        inverse_factor = np.zeros((0, 0))
        if feature_count:
            inverse_factor = whiten_rows(np.eye(feature_count), self.factor)
        loadings = np.vstack([inverse_factor, -self.center @ inverse_factor])
        if not intercept:
            return loadings
        return np.hstack([loadings, np.eye(feature_count + 1)[:, feature_count:]])


class _Design(NamedTuple):
    """The columns whose coefficients a solver finds."""

    columns: Floats  # (n, q)
    factor_basis: FactorBasis | None  # spans them; for ranks, also the constant

    def solve(
        self,
        solve_on_basis: Callable[[Basis, RegressionState | None], RegressionSolution],
        start: RegressionState | None = None,
    ) -> RegressionSolution:
        """Solve on the faster basis; the coefficients are always those of `columns`."""
        columns, basis = self
        if basis is None:
            return solve_on_basis(DenseBasis(columns), start)
        if start is not None:
            products = basis.multiply_transposed(columns @ start.coefficients)
            start = start._replace(coefficients=products / len(columns))
        solution = solve_on_basis(basis, start)
        products = columns.T @ basis.multiply(solution.coefficients)
        return solution._replace(coefficients=products / len(columns))

    def fit_medians(self, y: Sample, max_iter: int) -> RegressionSolution:
        """Fit least absolute deviations to each column of `y`."""
        return self.solve(lambda basis, _: fit_median_regressions(basis, y, max_iter))

    def solve_iteratively(
        self,
        y: Sample,
        score: str,
        inner: bool,
        options: SolverOptions,
        start: RegressionState | None = None,
    ) -> RegressionSolution:
        """Run `RegressionSolver`."""

        def run_solver(
            basis: Basis, state: RegressionState | None
        ) -> RegressionSolution:
            return RegressionSolver(basis, y, score, inner, options, state).solve()

        return self.solve(run_solver, start)


class RegressionFit(NamedTuple):
    """A fitted regression, with all that inference needs."""

    x: Sample
    y: Sample
    options: RegressionOptions  # with the standardization that was used
    basis: PredictorBasis
    slopes: Floats  # (n_features, p)
    intercept: Floats  # (p,)
    residuals: Floats  # (n, p)
    response_scales: Floats  # (p,); divide the responses before they are whitened
    solution: RegressionSolution

    @property
    def residual_df(self) -> int:
        return self.x.n - self.x.p - self.options.intercept

    def whiten(self, rows: Floats) -> Floats:
        """Transform `rows` from the responses' units to the scores' coordinates."""
        return whiten_preserving_ties(rows / self.response_scales, self.solution.factor)


def resolve_standardization(
    options: RegressionOptions, p: int, residual_df: int
) -> RegressionOptions:
    """Replace a standardization of "auto" by the one that suits `p` responses."""
    if options.standardization != "auto":
        return options
    is_least_squares = options.score == "identity"
    selected = select_standardization(
        "auto", p, residual_df + 2, residual_df, is_least_squares
    )
    return options._replace(standardization=selected.method)


def orthogonalize_predictors(x: Sample, intercept: bool) -> PredictorBasis:
    """Return an orthogonal basis of `x`, or raise `RankDeficientError`."""
    if x.p == 0:
        return PredictorBasis(x.values, np.zeros(0), np.zeros((0, 0)))
    sparse = try_factor_sparse_gram(x.values, intercept)
    if sparse is not None:
        return PredictorBasis(
            sparse.whiten(), sparse.shift + sparse.means, sparse.factor
        )
    rows = center_columns(x.values) if intercept else x.values
    factor = compute_gram_factor(rows, x) / x.n**0.5
    if len(np.unique(rows[:, 0])) < x.n:
        # A matrix product can round equal rows differently, so each is whitened once.
        first_indices, inverse_indices, _ = find_unique_rows(rows)
        columns = whiten_rows(rows[first_indices], factor)[inverse_indices]
    else:
        columns = whiten_rows(rows, factor)
    return PredictorBasis(columns, x.values[0] - rows[0], factor)


def build_design_matrix(basis: Floats, intercept: bool) -> Floats:
    """Return a copy of `basis`, with a last column of ones if `intercept` is true."""
    return np.concatenate([basis, np.ones((len(basis), int(intercept)))], axis=1)


def build_orthogonal_design(x: Sample, intercept: bool) -> Floats:
    """Return orthogonal columns with a mean square of 1 that span the model of `x`."""
    return build_design_matrix(
        orthogonalize_predictors(x, intercept).columns, intercept
    )


def fit_regression(
    x: Sample,
    y: Sample,
    options: RegressionOptions,
    *,
    slopes_only: bool = False,
    full_fit: RegressionFit | None = None,
) -> RegressionFit:
    """Find the coefficients that make the residuals' scores orthogonal to `x`.

    Ranks are invariant to the intercept, which is therefore the Hodges-Lehmann estimate
    of the residuals. With `slopes_only` it is their column medians, which suffices for
    a test or a shift. `full_fit`, of a model that contains this one, gives starting
    values. The estimating equations are those of Oja (2010), with any weights of `y`.
    """
    basis = orthogonalize_predictors(x, options.intercept)
    origin = compute_medians(y.values.T) if options.intercept else np.zeros(y.p)
    centered = y.replace_values(y.values - origin)
    score = options.score
    if score == "rank" and not (options.intercept and (x.p or slopes_only)):
        score = "signrank"  # unlike ranks, these identify the center of the errors
    design = _Design(
        build_design_matrix(basis.columns, options.intercept and score != "rank"),
        find_factor_basis(x.values, basis.columns, options.intercept),
    )

    def solve_standardized(standardization: str) -> tuple[Floats, RegressionSolution]:
        """Return the response scales, (p,), and the scaled responses' solution."""
        inner = standardization == "inner"
        scales = np.ones(y.p)
        if standardization == "diagonal" and score != "identity" and y.p > 1:
            columns = build_design_matrix(basis.columns, options.intercept)
            scales = _estimate_response_scales(
                design._replace(columns=columns), centered
            )
        start = None
        if full_fit is not None:
            start = _project_full_fit(full_fit, design.columns, origin, scales, inner)
        scaled = centered.replace_values(centered.values / scales)
        return scales, _solve_coefficients(
            design, scaled, score, inner, options.solver_options, start
        )

    (scales, solution), standardization = fit_with_fallback(
        solve_standardized, options.standardization, y.name
    )
    if not solution.converged:
        _report_nonconvergence(solution.n_iter, options.solver_options)

    coefficients = solution.coefficients * scales
    slopes = coefficients[: x.p]
    residuals = centered.values - np.vecdot(basis.columns[:, None], slopes.T)
    if x.p:
        slopes = np.asarray(np.linalg.solve(basis.factor.T, slopes))
    zero_atol: Floats | float = 0.0
    if solution.has_zeros:
        zero_atol = ZERO_RESIDUAL_RTOL * compute_median_nonzero_abs(centered.values)

    if score == "rank":
        offset = compute_medians(residuals.T)
    else:
        offset = coefficients[x.p :].sum(axis=0)  # zero without an intercept
    if score == "rank" and not slopes_only:
        deviations = residuals - offset
        deviations = np.where(np.abs(deviations) <= zero_atol, 0, deviations)
        hodges_lehmann = fit_center_and_shape(
            y.replace_values(deviations / scales),
            "signrank",
            None,
            solution.factor,
            options.solver_options._replace(max_iter=DEFAULT_MAX_ITER),
        )
        offset = offset + hodges_lehmann.location * scales
    residuals -= offset
    intercept = origin + offset - basis.center @ slopes

    residuals[np.abs(residuals) <= zero_atol] = 0
    slopes[np.abs(slopes) * basis.factor.diagonal()[:, None] <= zero_atol] = 0
    intercept[np.abs(intercept) <= zero_atol] = 0
    options = options._replace(standardization=standardization)
    return RegressionFit(
        x, y, options, basis, slopes, intercept, residuals, scales, solution
    )


def _project_full_fit(
    full_fit: RegressionFit, design: Floats, origin: Floats, scales: Floats, inner: bool
) -> RegressionState | None:
    """Return starting values that project the full model's fit on `design`.

    Return None if only one of the two models has a shape.
    """
    factor = full_fit.solution.factor
    if factor.size != (full_fit.y.p**2 if inner else 1):
        return None
    fitted = full_fit.x.values @ full_fit.slopes + (full_fit.intercept - origin)
    return RegressionState(design.T @ (fitted / scales) / len(design), factor)


def _report_nonconvergence(n_iter: int, options: SolverOptions) -> None:
    message = f"The regression did not converge in {n_iter} iterations."
    if options.require_convergence:
        raise NoSolutionError(f"{message} Increase max_iter={options.max_iter}.")
    warn_at_caller(message, ConvergenceWarning)


def _solve_coefficients(
    design: _Design,
    y: Sample,
    score: str,
    inner: bool,
    options: SolverOptions,
    start: RegressionState | None,
) -> RegressionSolution:
    """Solve for the coefficients of `design` by the fastest method that applies."""
    columns = design.columns
    least_squares = columns.T @ y.values / y.n
    if score == "identity" and y.weights is not None:
        roots = np.sqrt(y.weights)[:, None]
        least_squares = np.asarray(
            np.linalg.lstsq(columns * roots, y.values * roots)[0]
        )
    residuals = y.values - columns @ least_squares
    deviations = center_columns(residuals) if score == "rank" else residuals
    if _is_exact_fit(deviations, y.values):
        return RegressionSolution(
            least_squares, IDENTITY_FACTOR, 0.0 * residuals, has_zeros=True
        )
    if score == "identity":
        return RegressionSolution(least_squares, IDENTITY_FACTOR, residuals)
    if y.p > 2 * y.n and not inner:
        return _solve_in_row_space(design, y, score, options)
    if y.p == 1 and columns.size:
        return _solve_one_response(design, y, score, options)

    try:
        solution = _try_solve_iteratively(design, y, score, inner, options, start)
    except NoSolutionError:
        if not inner:
            raise
        solution = None
    if solution is None:
        solution = _find_exact_majority_fit(design, y, score, options)
    if solution is None:
        check_residual_rank(build_design_matrix(columns, score == "rank"), y)
        raise NoSolutionError(f"No shape matrix exists for the residuals of {y.name}.")
    return solution


def _solve_one_response(
    design: _Design, y: Sample, score: str, options: SolverOptions
) -> RegressionSolution:
    if y.weights is None:
        solution = _try_solve_by_sorting(design.columns, y.values, score)
        if solution is not None:
            return solution
    if score == "sign":
        return design.fit_medians(y, options.max_iter)
    return solve_one_response_by_ranks(design.columns, y, score, options)


def _solve_in_row_space(
    design: _Design, y: Sample, score: str, options: SolverOptions
) -> RegressionSolution:
    """Solve a wide outer problem in the n coordinates that its rows span."""
    space = RowSpace(y.values.copy())
    reduced = Sample(space.coordinates, y.name, weights=y.weights)
    solution = _solve_coefficients(design, reduced, score, False, options, None)
    expanded = space.expand(np.vstack([solution.coefficients, solution.scores]))
    expanded *= y.values.any(axis=0)  # a zero column must not gain rounding error
    coefficients, scores = np.split(expanded, [len(solution.coefficients)])
    factor = solution.factor.max(keepdims=True)
    return solution._replace(coefficients=coefficients, factor=factor, scores=scores)


def _try_solve_iteratively(
    design: _Design,
    y: Sample,
    score: str,
    inner: bool,
    options: SolverOptions,
    start: RegressionState | None,
) -> RegressionSolution | None:
    """Run the iterative solver; return None if the shape is degenerate."""
    columns = design.columns
    if columns.shape[1] <= 1 and (columns == 1).all():
        return _solve_location(columns, y, score, inner, options)
    if inner and not _has_full_column_rank(y.values):
        return None
    if inner and y.n <= _MAX_ROWS_FOR_COLUMN_ORDERING:
        solution = _solve_in_canonical_order(design, y, score, options, start)
    else:
        solution = design.solve_iteratively(y, score, inner, options, start)
    if solution.has_collapsed:
        return None
    spreads = compute_upper_median(np.abs(y.values - columns @ solution.coefficients))
    zero_atol = SMOOTHED_ZERO_RESIDUAL_RTOL * compute_median_nonzero_abs(y.values)
    if (spreads <= zero_atol).all():
        return _find_exact_majority_fit(design, y, score, options) or solution
    return solution


def _has_full_column_rank(y: Floats) -> bool:
    """Return True if no column is zero or an exact combination of the others."""
    scales = compute_median_nonzero_abs(y)
    if not scales.all():
        return False
    rank = np.linalg.matrix_rank(normalize_rows(y / scales), rtol=RESPONSE_RANK_RTOL)
    return bool(rank == len(scales))


def _solve_in_canonical_order(
    design: _Design,
    y: Sample,
    score: str,
    options: SolverOptions,
    start: RegressionState | None,
) -> RegressionSolution:
    """Solve the inner problem with the responses sorted by a scale-invariant key.

    A small sample can have several solutions, and the one that is returned must not
    depend on the order of the columns. The form of the key is arbitrary.
    """
    magnitudes = np.abs(y.values) / np.abs(y.values).max(axis=0)
    keys = magnitudes + np.sqrt(magnitudes) * compute_row_norms(design.columns)[:, None]
    order = np.argsort(keys.sum(axis=0))
    if start is not None:
        start_factor, _ = _rotate_to_lower_triangular(start.factor[order])
        start = RegressionState(start.coefficients[:, order], start_factor)
    solution = design.solve_iteratively(
        y.select_columns(order), score, True, options, start
    )
    inverse_order = order.argsort()
    factor, rotation = _rotate_to_lower_triangular(solution.factor[inverse_order])
    return solution._replace(
        coefficients=solution.coefficients[:, inverse_order],
        factor=factor,
        scores=solution.scores @ rotation,
    )


def _rotate_to_lower_triangular(root: Floats) -> tuple[Floats, Floats]:
    """Return the Cholesky factor L of ``root @ root.T``, and Q with L = root @ Q."""
    rotation, upper = np.linalg.qr(root.T)
    signs = np.copysign(1, upper.diagonal())
    return upper.T * signs, rotation * signs


def _solve_location(
    design: Floats, y: Sample, score: str, inner: bool, options: SolverOptions
) -> RegressionSolution:
    """Fit an empty or intercept-only design with the compiled one-sample solver."""
    q = design.shape[1]
    center = None if q else np.zeros(y.p)
    factor = None if inner else IDENTITY_FACTOR
    options = options._replace(
        max_iter=min(options.max_iter, DEFAULT_MAX_ITER),
        require_convergence=inner or options.require_convergence,
    )
    fit = fit_center_and_shape(y, score, center, factor, options, return_scores=True)
    return RegressionSolution(
        fit.location[None][:q], fit.factor, fit.scores, int(fit.n_iter), has_zeros=True
    )


def _compute_group_medians(y: Floats, codes: Integers) -> Floats:
    """Return, for each row of `y` (n, p), the column medians of its group."""
    medians = [compute_medians(y[codes == code].T) for code in range(codes.max() + 1)]
    return np.array(medians)[codes]


def _try_solve_by_sorting(
    design: Floats, y: Floats, score: str
) -> RegressionSolution | None:
    """Solve for `y` (n, 1) in closed form; return None if `design` has none.

    The closed forms are the group medians for signs, the median difference between two
    groups for ranks, and the median Walsh average of one group for signed ranks.
    """
    n, q = design.shape
    codes = find_group_codes(design, {"sign": q, "rank": 2, "signrank": 1}[score])
    if codes is None:
        return None
    if score == "sign":
        fitted = _compute_group_medians(y, codes)
        scores = _compute_balanced_signs((y - fitted)[:, 0], codes)
    elif score == "rank":
        first = y[codes == 0, 0]
        negated_second = np.sort(-y[codes == 1, 0])
        differences = univariate.PairwiseSums(
            first, negated_second, np.zeros(len(first), dtype=np.intp)
        )
        fitted = differences.compute_median() * (codes == 0)[:, None]
        scores = univariate.compute_univariate_ranks((y - fitted)[:, 0])
    else:
        walsh_averages = univariate.build_walsh_averages(y[:, 0])
        fitted = np.full((n, 1), walsh_averages.compute_median())
        residuals = (y - fitted)[:, 0]
        scores = univariate.compute_univariate_ranks(np.append(residuals, -residuals))
    coefficients = design.T @ fitted / n
    return RegressionSolution(
        coefficients, IDENTITY_FACTOR, scores[:n, None], has_zeros=True
    )


def _compute_balanced_signs(residuals: Floats, codes: Integers) -> Floats:
    """Return signs (n,) whose values at zero residuals make each group sum to zero."""
    signs: Floats = np.sign(residuals)
    is_zero = residuals == 0
    excess_per_zero = np.bincount(codes, signs) / np.bincount(codes, is_zero).clip(1)
    signs -= is_zero * excess_per_zero[codes]
    return signs


def _estimate_response_scales(design: _Design, responses: Sample) -> Floats:
    """Return diagonal scales (p,) of the residuals of columnwise median regressions.

    A column that is fitted exactly takes its median absolute value instead.
    """
    y = responses.values
    magnitudes = compute_median_nonzero_abs(y)
    codes = find_group_codes(design.columns, design.columns.shape[1])
    residuals = y.copy()
    if codes is not None and responses.weights is None:
        residuals = y - _compute_group_medians(y, codes)
    elif design.columns.size:
        nonzero_columns = np.flatnonzero(magnitudes)
        chunks = list(
            iterate_chunks(
                len(nonzero_columns), design.columns.size, _CHUNK_ELEMENT_COUNT
            )
        )
        with ProgressBar("response scales", len(chunks)) as progress:
            for chunk in progress.track(chunks):
                columns = nonzero_columns[chunk]
                selected = responses.select_columns(columns)
                solution = design.fit_medians(selected, DEFAULT_MAX_ITER)
                residuals[:, columns] -= design.columns @ solution.coefficients
    residuals[np.abs(residuals) <= SMOOTHED_ZERO_RESIDUAL_RTOL * magnitudes] = 0
    is_exact = ~residuals.any(axis=0) & (magnitudes > 0)
    scales = estimate_diagonal_scales(residuals, responses.weights)[0]
    return np.where(is_exact, magnitudes, scales)


def _is_exact_fit(residuals: Floats, y: Floats) -> bool:
    """Return True if every residual is within the rounding error of `y`."""
    # One entry usually decides, which avoids a sort.
    if abs(residuals[0, 0]) > ZERO_RESIDUAL_RTOL * np.abs(y[:, 0]).max():
        return False
    zero_atol = ZERO_RESIDUAL_RTOL * compute_median_nonzero_abs(y)
    return bool((np.abs(residuals) <= zero_atol).all())


def _find_exact_majority_fit(
    design: _Design, y: Sample, score: str, options: SolverOptions
) -> RegressionSolution | None:
    """Return an outer fit that is exact for more than (n + q + 1) / 2 rows, or None.

    Such a fit needs no shape estimate.
    """
    q = design.columns.shape[1]
    scales = compute_median_nonzero_abs(y.values)
    scales[scales == 0] = 1
    scaled = y.values / scales
    solution = design.solve_iteratively(y.replace_values(scaled), score, False, options)
    residuals = scaled - design.columns @ solution.coefficients
    if score == "rank":
        residuals -= compute_upper_median(residuals)
    # Least squares on the nearly exact rows removes the error due to smoothing.
    is_close = (np.abs(residuals) <= SMOOTHED_ZERO_RESIDUAL_RTOL).all(axis=1)
    full_design = build_design_matrix(design.columns, score == "rank")
    correction = np.linalg.lstsq(full_design[is_close], residuals[is_close])[0]
    corrected_residuals = residuals - full_design @ correction
    exact_count = (np.abs(corrected_residuals) <= ZERO_RESIDUAL_RTOL).all(axis=1).sum()
    if 2 * exact_count <= y.n + q + 1:
        return None
    return solution._replace(
        coefficients=(solution.coefficients + correction[:q]) * scales,
        factor=np.diag(solution.factor[0] * scales),
        has_zeros=True,
    )


def check_residual_rank(design: Floats, y: Sample) -> None:
    """Raise a `DataError` unless the least-squares residuals of `y` have rank p."""
    q = design.shape[1]
    if y.n < q + y.p:
        raise InsufficientDataError(
            f"A residual shape for {y.p} responses with {q} coefficients each needs at "
            f"least {q + y.p} rows; got {y.n}."
        )
    upper = np.linalg.qr(np.concatenate([design, y.values], axis=1)).R[:, q:]
    pivots = np.abs(upper[q:].diagonal())
    residual_norms = np.hypot.reduce(np.abs(upper[q:]))
    response_norms = np.hypot.reduce(np.abs(upper))
    is_dependent = pivots <= np.maximum(
        COLLINEARITY_RTOL**0.5 * residual_norms, ZERO_RESIDUAL_RTOL * response_norms
    )
    if is_dependent.any():
        raise RankDeficientError(
            f"The residuals do not span their {y.p} dimension(s): "
            f"{y.describe_column(int(is_dependent.argmax()))} is constant, or "
            "collinear with the predictors and the responses before it. Drop that "
            "column."
        )
