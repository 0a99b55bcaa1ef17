"""Tyler's shape, shrunk towards the identity (Chen, Wiesel and Hero 2011)."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import blas

from .._errors import ConvergenceWarning, RankDeficientError
from .._input.keywords import document_shared_keywords, warn_at_caller
from .._input.options import (
    DEFAULT_MAX_ITER,
    DEFAULT_TOL,
    SolverOptions,
    validate_choice,
    validate_float,
    validate_solver_options,
)
from .._input.sample import Sample
from .._input.size_checks import check_square_matrix_memory
from .._input.tables import read_sample
from .._input.validation import IDENTITY_FACTOR
from .._numerics.fixed_point import solve_fixed_point
from .._numerics.row_space import RowSpace
from .._tolerances import MACHINE_EPSILON, MIN_SHRINKAGE, SHRINKAGE_PILOT_TOL
from .._types import Center, Floats, MarginalNanPolicy, ReportSections, Workers
from .columns import (
    check_total_weight,
    get_row_weights,
    has_missing_cells,
    merge_duplicate_rows,
)
from .imputation import impute_missing_cells
from .result import Estimate
from .score_fit import fit_center_and_shape, validate_score_center

_MAX_SELECTION_ROUNDS = 4
_RIDGES = np.logspace(-8, 3, 89)  # the candidates of cross-validation


class RegularizedShape(NamedTuple):
    """The shape ``weighted_signs.T @ weighted_signs + ridge * I``, whose trace is p."""

    location: Floats  # (p,)
    weighted_signs: Floats  # (n, p), without the rows that lie at the centre
    ridge: float | Floats  # (p,) if cells were missing
    shrinkage: float
    leverage: float  # of each weighted sign; at the solution they are all equal
    n_iter: int
    converged: bool

    def build_matrix(self) -> Floats:
        """Return the shape as a (p, p) array."""
        matrix = self.weighted_signs.T @ self.weighted_signs
        matrix.flat[:: len(matrix) + 1] += self.ridge
        return matrix

    def add_variances(self, ratios: Floats) -> "RegularizedShape":
        """Add the (p,) `ratios` of the signs' own variances, and restore the trace."""
        signs = self.weighted_signs
        added = ratios * np.einsum("ij,ij->j", signs, signs)
        ridge = self.ridge + added
        # The leverages sum to Σ s² / (1 + s²), over the singular values s.
        old_sum, new_sum = (
            np.sum(1 - 1 / (1 + np.linalg.svdvals(signs / np.sqrt(variances)) ** 2))
            for variances in (self.ridge, ridge)
        )
        growth = 1 + added.mean()
        return self._replace(
            weighted_signs=signs / growth**0.5,
            ridge=ridge / growth,
            leverage=self.leverage * new_sum / (old_sum or 1),
        )


def fit_regularized_shape(
    sample: Sample,
    center: Floats | None,
    shrinkage: float | str,
    options: SolverOptions,
    *,
    cross_validate: bool = False,
) -> RegularizedShape:
    """Solve ``V ∝ (1 - ρ) (p / n) Σ w_i u_i u_i' + ρ I`` with ``trace(V) = p``.

    The u_i are the spatial signs about `center`, by default the spatial median. Their
    weights are ``w_i = 1 / (u_i' inv(V) u_i)``, and ρ is `shrinkage`. The sum and n
    count each row by its frequency weight. The iteration runs in the span of the signs,
    so it forms no (p, p) matrix if n < p.

    "auto" is the paper's shrinkage. With `cross_validate`, that gives only a pilot fit
    for `_select_shrinkage`. Missing cells take their conditional means, and their
    conditional variances are added to the diagonal.
    """
    if has_missing_cells(sample.values):
        imputation = impute_missing_cells(sample)
        completed = sample.replace_values(imputation.rows)
        return fit_regularized_shape(
            completed, center, shrinkage, options, cross_validate=cross_validate
        ).add_variances(imputation.lost_variance_ratios)
    if isinstance(shrinkage, str):
        validate_choice("shrinkage", shrinkage, ("auto",))
    else:
        shrinkage = validate_float(
            "shrinkage", shrinkage, MIN_SHRINKAGE, 1, include_lower=True
        )
    sign_fit = fit_center_and_shape(
        sample, "sign", center, IDENTITY_FACTOR, options, return_scores=True
    )
    off_center = sample.replace_values(sign_fit.scores).take_rows(
        np.flatnonzero(sign_fit.scores.any(axis=1))
    )
    signs = off_center.values
    row_weights = get_row_weights(off_center)
    n, p = signs.shape
    if n == 0:
        raise RankDeficientError(
            f"All rows of {sample.name} are equal, so it has no shape."
        )
    coordinates = RowSpace(signs.copy()).coordinates if n < p else signs
    if isinstance(shrinkage, str):
        check_total_weight(sample, 2)
        shrinkage = _estimate_shrinkage(coordinates, row_weights, p)
        if cross_validate and p > 1:
            shrinkage = _select_shrinkage(
                off_center.replace_values(coordinates),
                shrinkage,
                p,
                center is None,
                options,
            )

    weights, n_iter, converged = _solve_sign_weights(
        coordinates, row_weights, shrinkage, p, options
    )
    if not converged:
        warn_at_caller(
            f"The fit to {sample.name} did not converge to tol={options.tol:g} in "
            f"{options.max_iter} iterations.",
            ConvergenceWarning,
        )
    sign_coefficient, ridge = _compute_shape_coefficients(
        weights, row_weights, shrinkage, p
    )
    return RegularizedShape(
        location=sign_fit.location,
        weighted_signs=signs
        * np.sqrt(sign_coefficient * weights * row_weights)[:, None],
        ridge=ridge,
        shrinkage=shrinkage,
        leverage=sign_coefficient,
        n_iter=n_iter,
        converged=converged,
    )


def _solve_sign_weights(
    signs: Floats, row_weights: Floats, shrinkage: float, p: int, options: SolverOptions
) -> tuple[Floats, int, bool]:
    """Iterate ``w_i = 1 / (u_i' inv(V) u_i)`` for `signs` of shape (n, min(n, p)).

    Return the (n,) weights, the iteration count and whether they converged. A step is
    the change in log weights over √n, so that its norm is a root mean square.
    """
    n = len(signs)
    root_n = math.sqrt(n)

    def compute_step(weights: Floats) -> Floats:
        sign_coefficient, ridge = _compute_shape_coefficients(
            weights, row_weights, shrinkage, p
        )
        shape = (signs.T * (sign_coefficient * weights * row_weights)) @ signs
        shape.flat[:: len(shape) + 1] += ridge
        upper_factor = np.linalg.cholesky(shape).T
        whitened = blas.dtrsm(1.0, upper_factor, signs, side=1, lower=0)
        squared_distances = np.einsum("ij,ij->i", whitened, whitened)
        step: Floats = np.log(weights * squared_distances) / -root_n
        return step

    def apply_step(weights: Floats, step: Floats) -> Floats:
        return weights * np.exp(step * root_n)

    return solve_fixed_point(
        np.ones(n), compute_step, apply_step, tol=options.tol, max_iter=options.max_iter
    )


def _compute_shape_coefficients(
    weights: Floats, row_weights: Floats, shrinkage: float, p: int
) -> tuple[float, float]:
    """Return a and b for which ``a Σ w_i u_i u_i' + b I`` is the shape with trace p."""
    n = float(row_weights.sum())
    mean_eigenvalue = (1 - shrinkage) * float(weights @ row_weights) / n + shrinkage
    return (1 - shrinkage) * p / n / mean_eigenvalue, shrinkage / mean_eigenvalue


def _estimate_shrinkage(signs: Floats, row_weights: Floats, p: int) -> float:
    """Return the paper's plug-in estimate of the shrinkage of least squared error.

    With t = trace(R²) for ``R = (p / n) Σ u_i u_i'``, it is
    ``(p² + (1 - 2/p) t) / (p² - np - 2n + (n + 1 + 2 (n - 1) / p) t)``, at most 1.
    """
    if p == 1:
        return 1.0
    n = float(row_weights.sum())
    pilot_shape = (signs.T * row_weights) @ signs * (p / n)
    trace_of_square = float(np.vdot(pilot_shape, pilot_shape))
    numerator = p * p + (1 - 2 / p) * trace_of_square
    denominator = p * p - n * p - 2 * n + (n + 1 + 2 * (n - 1) / p) * trace_of_square
    return min(numerator / denominator, 1.0)


def _select_shrinkage(
    signs: Sample,
    pilot_shrinkage: float,
    p: int,
    is_centered: bool,
    options: SolverOptions,
) -> float:
    """Return the shrinkage that maximizes the leave-one-out likelihood of the signs.

    Unlike squared error, the likelihood is sensitive to the small eigenvalues, on which
    Mahalanobis distances depend. The search alternates with refitting the weights of
    the signs. Copies of a row are left out together. If the likelihood has no maximum,
    as for collinear columns, the result is `pilot_shrinkage`.
    """
    distinct = merge_duplicate_rows(signs)
    rows = distinct.values
    counts = get_row_weights(distinct)
    if len(rows) < 3:
        return pilot_shrinkage
    pilot_options = options._replace(tol=SHRINKAGE_PILOT_TOL)
    shrinkage = pilot_shrinkage
    for _ in range(_MAX_SELECTION_ROUNDS):
        weights = _solve_sign_weights(rows, counts, shrinkage, p, pilot_options)[0]
        selected = _maximize_held_out_likelihood(rows, counts, weights, p, is_centered)
        if selected is None:
            return pilot_shrinkage
        has_converged = 0.5 < selected / shrinkage < 2
        shrinkage = selected
        if has_converged:
            break
    return shrinkage


def _maximize_held_out_likelihood(
    signs: Floats, counts: Floats, weights: Floats, p: int, is_centered: bool
) -> float | None:
    """Return the best shrinkage for fixed `weights`; None if there is no maximum.

    The m distinct `signs` occur `counts` times. With the weighted signs a_i, write the
    shape as ``V = Σ a_i a_i' + λ I``, and let ``h_i = a_i' inv(V) a_i``.
    By the Sherman-Morrison formula, minus twice the held-out angular Gaussian
    log-likelihood is ``log det V + mean(p log h_i - (p - 1) log(1 - c_i h_i))``, where
    c_i allows for an estimated center as it would for a weighted mean.
    """
    fractions = counts / counts.sum()
    squared_norms = fractions * weights * (p / (fractions @ weights))  # they sum to p
    left, singular_values, _ = np.linalg.svd(
        signs * np.sqrt(squared_norms)[:, None], full_matrices=False
    )
    eigenvalues = singular_values[:, None] ** 2
    # A ridge far below the smallest eigenvalue has no effect, so it is not tried.
    min_ridge = min(eigenvalues.min() / counts.sum(), 1 / counts.sum())
    ridges = _RIDGES[min_ridge <= _RIDGES]
    leverages = left**2 @ (eigenvalues / (eigenvalues + ridges))  # (m, ridges)
    complements = 1 - leverages
    if is_centered:
        center_weights = fractions / weights
        complements = (
            1 - leverages / (1 - center_weights / center_weights.sum())[:, None]
        )
    row_losses = p * np.log(leverages)
    row_losses -= (p - 1) * np.log(np.maximum(complements, MACHINE_EPSILON))
    losses = fractions @ row_losses + np.log(eigenvalues + ridges).sum(axis=0)
    losses += (p - len(eigenvalues)) * np.log(ridges)
    index = losses.argmin()
    if ridges[index] == _RIDGES[0]:
        return None

    # Invert `_compute_shape_coefficients` for V, whose trace is p (1 + λ).
    new_weights = squared_norms / leverages[:, index] / (1 + ridges[index])
    odds = ridges[index] * (fractions @ new_weights)
    return max(float(odds / (1 + odds)), MIN_SHRINKAGE)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class RegularizedEstimate(Estimate):
    """An `Estimate` whose scatter was shrunk towards the identity.

    Attributes
    ----------
    shrinkage : float
        The weight of the identity, up to 1.
    """

    shrinkage: float

    def _build_sections(self) -> ReportSections:
        title, sections = super()._build_sections()
        return title, {**sections, "Shrinkage": f"{self.shrinkage:.4g}"}


@document_shared_keywords
def regularized_tyler(
    X: ArrayLike,
    *,
    shrinkage: float | Literal["auto"] = "auto",
    center: Center = "estimate",
    weights: ArrayLike | None = None,
    tol: float = DEFAULT_TOL,
    max_iter: int = DEFAULT_MAX_ITER,
    nan_policy: MarginalNanPolicy = "raise",
    workers: Workers = None,
) -> RegularizedEstimate:
    """Tyler's shape, shrunk towards the identity so that it always exists.

    It is positive definite for any number of columns. It follows rotations of
    the data, but not changes in one column's units.

    Parameters
    ----------
    %(X)s
    shrinkage : "auto" or float from 1e-8 to 1, default="auto"
        The weight of the identity in each update. "auto" estimates the weight
        with the least squared error.
    %(center)s
    %(weights)s
    tol : float, default=1e-8
        Stop at this relative change in the rows' weights.
    max_iter : int, default=1000
        Stop here with a `ConvergenceWarning`.
    %(common_marginalize)s

    Returns
    -------
    RegularizedEstimate
        `scatter` has trace n_features. An estimated `location` is the spatial
        median of the unwhitened data.

    References
    ----------
    .. [1] Chen, Wiesel and Hero (2011).

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).standard_cauchy((10, 50))
    >>> bool(np.linalg.eigvalsh(regularized_tyler(X).scatter).min() > 0)
    True
    """
    sample = read_sample(
        X, nan_policy=nan_policy, weights=weights, allow_marginalize=True
    )
    check_square_matrix_memory(sample.p)
    options = validate_solver_options(tol, max_iter, workers=workers)
    fixed_center = validate_score_center("sign", center, sample)

    shape = fit_regularized_shape(sample, fixed_center, shrinkage, options)
    sample = sample.convert_columns_to_index()
    return RegularizedEstimate(
        location=sample.label_vector(shape.location),
        scatter=sample.label_matrix(shape.build_matrix()),
        n_iter=shape.n_iter,
        converged=shape.converged,
        n_samples=sample.n,
        title="Regularized Tyler shape",
        shrinkage=shape.shrinkage,
    )
