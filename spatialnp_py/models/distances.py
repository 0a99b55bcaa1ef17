"""Distances from the principal subspace of a normal sample, and their cutoffs.

An array of distances is (n, 2). Column `SCORE_COLUMN` holds the Mahalanobis distance
within the subspace, and `ORTHOGONAL_COLUMN` the Euclidean distance from it.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import special

from .._numerics.rows import compute_dense_ranks, compute_row_norms
from .._tolerances import (
    DATA_ROUNDING_RTOL,
    GRAM_EIGENVALUE_RTOL,
    MIN_OUTLIER_CUTOFF,
    OUTLIER_SEARCH_TIE_RTOL,
    SUBSPACE_ROUNDING_RTOL,
)
from .._types import Floats

SCORE_COLUMN = 0
ORTHOGONAL_COLUMN = 1
_FOLD_COUNT = 10

ScaleFunction: TypeAlias = Callable[[Floats], Floats]  # (n, p) rows to (p,) divisors


class SubspaceOptions(NamedTuple):
    """The subspace in which a model measures distances."""

    max_components: int
    # True if the components span the data, so that distances are affine invariant.
    is_affine: bool = False
    compute_scales: ScaleFunction | None = None
    # If False, the search for inliers excludes only rows that are outliers singly.
    excludes_clusters: bool = True


class PrincipalSubspace(NamedTuple):
    """The k leading classical principal components of ``(rows - center) / scales``."""

    center: Floats  # (p,)
    scales: Floats | float  # (p,)
    axes: Floats  # (k, p), orthonormal
    deviations: Floats  # (k,): standard deviations along the axes
    residual_spectrum: Floats  # sums of squares along the remaining principal axes
    rounding_error: float  # orthogonal distances up to this are zero
    row_count: int

    @property
    def dimension(self) -> int:
        """The number of components, k."""
        return len(self.axes)

    def standardize_rows(self, rows: Floats) -> Floats:
        """Return the (m, k) scores of (m, p) rows, each over its standard deviation."""
        return (rows - self.center) / self.scales @ self.axes.T / self.deviations

    def compute_distances(self, rows: Floats) -> Floats:
        """Return the (m, 2) score and orthogonal distances of (m, p) rows.

        The score distance d is the norm of the standardised scores. The orthogonal
        distance is the norm of the residual over ``sqrt(1 + d² / row_count)``: as in
        regression, the error of the fitted axes inflates residuals at high leverage.
        """
        rows = (rows - self.center) / self.scales
        scores = rows @ self.axes.T
        distances = np.zeros((len(rows), 2))
        if self.dimension > 0:
            distances[:, SCORE_COLUMN] = compute_row_norms(scores / self.deviations)
        if self.dimension < rows.shape[1]:
            residual_norms = compute_row_norms(rows - scores @ self.axes)
            tolerances = (
                SUBSPACE_ROUNDING_RTOL * compute_row_norms(rows) + self.rounding_error
            )
            residual_norms[residual_norms <= tolerances] = 0
            inflation = np.hypot(1, distances[:, SCORE_COLUMN] / self.row_count**0.5)
            distances[:, ORTHOGONAL_COLUMN] = residual_norms / inflation
        return distances


def fit_subspace(
    rows: Floats, options: SubspaceOptions, covariance_root: Floats | None = None
) -> PrincipalSubspace:
    """Fit at most ``options.max_components`` principal components to (n, p) rows.

    For imputed rows, R'R is added to their sums of squares, with R `covariance_root`.
    """
    n, p = rows.shape
    center = rows[0] + (rows - rows[0]).mean(axis=0)  # exact for a constant column
    scales = 1.0 if options.compute_scales is None else options.compute_scales(rows)
    rows = (rows - center) / scales
    rounding_error = DATA_ROUNDING_RTOL * float(np.abs(center / scales).max()) * p**0.5
    if covariance_root is not None:
        rows = np.vstack([rows, covariance_root / scales])

    is_tall = len(rows) > p
    if is_tall:
        _, singular_values, right_vectors = np.linalg.svd(np.linalg.qr(rows, mode="r"))
    else:
        eigenvalues, left_vectors = np.linalg.eigh(rows @ rows.T)
        eigenvalues[eigenvalues <= GRAM_EIGENVALUE_RTOL * eigenvalues[-1]] = 0
        singular_values = np.sqrt(eigenvalues)[::-1]
    tolerance = SUBSPACE_ROUNDING_RTOL * singular_values[0] + rounding_error * n**0.5
    singular_values = singular_values[singular_values > tolerance]

    k = _select_component_count(singular_values, n, options)
    if is_tall:
        axes = right_vectors[:k]
    else:
        axes = (left_vectors[:, ::-1][:, :k] / singular_values[:k]).T @ rows
    if options.is_affine and k < p:
        # The residuals are only the rounding errors of collinear columns.
        residual_norms = compute_row_norms(rows - rows @ axes.T @ axes)
        rounding_error += 3 * float(residual_norms.max())
    return PrincipalSubspace(
        center=center,
        scales=scales,
        axes=axes,
        deviations=singular_values[:k] / max(n - 1, 1) ** 0.5,
        residual_spectrum=singular_values[k:] ** 2,
        rounding_error=rounding_error,
        row_count=n,
    )


def _select_component_count(
    singular_values: Floats, n: int, options: SubspaceOptions
) -> int:
    """Return how many of the nonzero, decreasing `singular_values` to keep."""
    rank = len(singular_values)
    count = min(options.max_components, rank)
    if not options.is_affine and (count < rank or 2 * count > n):
        # Heuristic: components beyond n / 4 are mostly sampling error.
        count = min(count, max(n // 4, 1))
    if count < rank:
        # Axes tied with the first omitted axis are not identifiable, so omit them too.
        threshold = singular_values[count] * (1 + OUTLIER_SEARCH_TIE_RTOL)
        count = int(np.count_nonzero(singular_values > threshold))
    return count


class ReferenceFit(NamedTuple):
    """A subspace, and the distances of each of its rows from a fit without that row."""

    subspace: PrincipalSubspace
    held_out_distances: Floats  # (n, 2)

    @property
    def has_orthogonal_distance(self) -> bool:
        """Whether any row lies off the subspace."""
        return bool(self.held_out_distances[:, ORTHOGONAL_COLUMN].any())

    def split_tail_probability(self, tail_probability: float) -> float:
        """Return each distance's tail probability: Šidák's correction for two."""
        if not self.has_orthogonal_distance:
            return tail_probability
        return float(1 - (1 - tail_probability) ** 0.5)

    def estimate_degrees_of_freedom(self) -> Floats:
        """Return the (2,) degrees of freedom of the squared distances of normal rows.

        For the orthogonal distance they are Satterthwaite's ``(Σ λ)² / Σ λ²``.
        """
        k = self.subspace.dimension
        residual_df = len(self.held_out_distances) - 1 - k
        orthogonal_df = 1.0
        if self.has_orthogonal_distance and residual_df > 2:
            square_sum, _ = _estimate_eigenvalue_power_sums(
                self.subspace.residual_spectrum,
                residual_df,
                float(np.mean(self.held_out_distances[:, ORTHOGONAL_COLUMN] ** 2)),
            )
            orthogonal_df = 1 / max(square_sum, 1 / len(self.subspace.center))
        return np.maximum([k, orthogonal_df], 1)

    def compute_cutoffs(self, tail_probability: float) -> Floats:
        """Return the (2,) cutoffs of the score distance and the orthogonal distance.

        A new normal row exceeds at least one of them with about `tail_probability`.
        """
        n = len(self.held_out_distances)
        k = self.subspace.dimension
        if not self.has_orthogonal_distance:
            # A held-out row is compared with only n - 1 others.
            limit = compute_hotelling_limit(max(n - 1, k + 1), k, tail_probability)
            return np.sqrt([limit, 0.0])

        single_tail = self.split_tail_probability(tail_probability)
        score_squares, orthogonal_squares = self.held_out_distances.T**2
        # Components selected for their variance overestimate it, so Hotelling's limit
        # is too high. Heuristic: cap it by an empirical limit at a stricter level.
        score_limit = min(
            compute_hotelling_limit(n, k, single_tail),
            _estimate_quadratic_form_limit(score_squares, None, k, single_tail / 5),
        )
        orthogonal_limit = _estimate_quadratic_form_limit(
            orthogonal_squares, self.subspace.residual_spectrum, k, single_tail
        )
        return np.sqrt([score_limit, orthogonal_limit])


def compute_cutoff_ratios(distances: Floats, cutoffs: Floats) -> Floats:
    """Return the larger ratio of each row's (m, 2) distances to the (2,) cutoffs, (m,).

    A ratio above 1 marks an outlier; a tie up to rounding stays below 1.
    """
    with np.errstate(over="ignore"):
        ratios = distances / np.maximum(cutoffs, MIN_OUTLIER_CUTOFF)
    return np.asarray(ratios.max(axis=1) * (1 - SUBSPACE_ROUNDING_RTOL))


def fit_reference(rows: Floats, options: SubspaceOptions) -> ReferenceFit:
    """Fit a subspace to (n, p) rows, and cross-validate their distances from it.

    If the subspace contains every row, leaving one out has a closed form. Otherwise
    the subspace is refitted without each of ten folds.
    """
    n = len(rows)
    subspace = fit_subspace(rows, options)
    distances = subspace.compute_distances(rows)
    if not distances[:, ORTHOGONAL_COLUMN].any():
        distances[:, SCORE_COLUMN] = _compute_leave_one_out_distances(
            distances[:, SCORE_COLUMN]
        )
        return ReferenceFit(subspace, distances)

    # Folds assigned by norm ignore the row order, and keep equal rows together.
    norms = compute_row_norms((rows - subspace.center) / subspace.scales)
    folds = compute_dense_ranks(norms, rtol=OUTLIER_SEARCH_TIE_RTOL) % _FOLD_COUNT
    for fold in range(folds.max() + 1):
        is_held_out = folds == fold
        training_rows = rows[~is_held_out]
        if len(training_rows) > n // 2:
            fold_subspace = fit_subspace(training_rows, options)
            distances[is_held_out] = fold_subspace.compute_distances(rows[is_held_out])
    return ReferenceFit(subspace, distances)


def _compute_leave_one_out_distances(distances: Floats) -> Floats:
    """Convert (n,) Mahalanobis distances d to those from the fit to the other rows.

    By the Sherman-Morrison formula, with ``h = n d² / (n - 1)²``, the squared distance
    is ``h / (1 - h) * n (n - 2) / (n - 1)``.
    """
    n = len(distances)
    leverages = distances**2 * n / max(n - 1, 1) ** 2
    odds = leverages / np.maximum(1 - leverages, SUBSPACE_ROUNDING_RTOL)
    held_out_distances: Floats = np.sqrt(odds * n * (n - 2) / max(n - 1, 1))
    return held_out_distances


def compute_hotelling_limit(n: int, k: int, tail_probability: float) -> float:
    """Return an upper quantile of a new row's squared Mahalanobis distance.

    From n normal rows in k dimensions, it is distributed as
    ``(n² - 1) / n * (1 - B) / B``, where B is Beta((n - k) / 2, k / 2).
    """
    if k == 0:
        return 0.0
    beta_quantile = special.betaincinv((n - k) / 2, k / 2, tail_probability)
    return float((n * n - 1) / n * (1 - beta_quantile) / beta_quantile)


def _estimate_quadratic_form_limit(
    squared_distances: Floats, spectrum: Floats | None, k: int, tail_probability: float
) -> float:
    """Return an upper prediction limit for ``Q = Σ λ_j z_j²``, with standard normal z.

    `squared_distances`, (n,), are a sample of Q after fitting k components, and
    `spectrum` holds their residual sums of squares along each principal axis.

    This is a heuristic. Q is approximated by a constant plus a gamma variable with the
    same three moments. The cube root of that variable is nearly normal (the
    Wilson-Hilferty transformation), so Student's prediction limit applies to it.
    """
    n = len(squared_distances)
    mean = squared_distances.mean()
    if mean == 0:
        return 0.0
    normalized = squared_distances / mean  # so that Σ λ = 1
    residual_df = n - 1 - k
    if spectrum is not None and residual_df > 2:
        square_sum, cube_sum = _estimate_eigenvalue_power_sums(
            spectrum, residual_df, mean
        )
    else:
        square_sum = normalized.var(ddof=1) / 2
        cube_sum = square_sum**1.5  # the largest skewness that Q can have

    # The gamma variable has mean (Σ λ²)² / Σ λ³, and the constant is the rest of 1.
    gamma_mean = 1.0
    if cube_sum > square_sum**2:
        gamma_mean = min(square_sum**2 / min(cube_sum, square_sum**1.5), 1)
    cube_roots = np.cbrt(np.maximum(normalized - 1 + gamma_mean, 0))
    delta_method_deviation = (2 * square_sum) ** 0.5 / (3 * gamma_mean ** (2 / 3))
    deviation = max(cube_roots.std(ddof=1), delta_method_deviation)
    t_quantile = -special.stdtrit(n - 1, tail_probability)
    root_limit = cube_roots.mean() + t_quantile * deviation * (1 + 1 / n) ** 0.5
    return float(mean * (root_limit**3 + 1 - gamma_mean))


def _estimate_eigenvalue_power_sums(
    spectrum: Floats, df: int, unit: float
) -> tuple[float, float]:
    """Return unbiased estimates of Σ λ² and Σ λ³, with λ in multiples of `unit`.

    λ are the eigenvalues of a covariance, and `spectrum` holds those of a Wishart
    matrix with that covariance and `df` degrees of freedom.
    """
    eigenvalues = np.pad(spectrum, (0, max(df - len(spectrum), 0))) / (df * unit)
    centered = eigenvalues - eigenvalues.mean()
    square_correction = df**2 / ((df - 1) * (df + 2))
    cube_correction = square_correction * df**2 / ((df - 2) * (df + 4))
    return square_correction * np.sum(centered**2), cube_correction * np.sum(
        centered**3
    )
