"""Means and shrunk covariances of classes, with frequency weights and missing cells.

A covariance is ``(1 - λ) S + λ D``, where D is diagonal, so the fit does not depend on
the columns' units. λ maximises the leave-one-out normal likelihood (Hoffbeck and
Landgrebe 1996), which has a closed form in the eigenvectors of S.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from .._tolerances import CLASS_RANK_RTOL, MIN_CLASS_LEVERAGE_COMPLEMENT
from .._types import Floats, Integers
from ..estimates.conditional import (
    ConditionalMoments,
    IncompleteRows,
    condition_on_observed,
)

# From about 1e-6 to 1, in equal steps of the logit.
SHRINKAGE_GRID = np.append(special.expit(np.linspace(-14, 4, 28)), 1)
_POOLING_GRID = (1, 0.75, 0.5, 0.25, 0.1, 0.02, 0)


class ShrunkScatter(NamedTuple):
    """A covariance of ``rows / scales`` that is `ridge` off the span of `axes`."""

    scales: Floats  # (p,)
    axes: Floats  # (r, p), orthonormal
    eigenvalues: Floats  # (r,)
    ridge: float
    shrinkage: float

    def apply_power(self, rows: Floats, power: float) -> Floats:
        """Multiply (n, p) rows by a power of the covariance of the scaled columns."""
        ridge_power = self.ridge**power
        scores = rows @ self.axes.T * (self.eigenvalues**power - ridge_power)
        product: Floats = ridge_power * rows + scores @ self.axes
        return product

    def whiten_rows(self, rows: Floats) -> Floats:
        """Return (n, p) rows whose norms are the Mahalanobis distances of `rows`."""
        return self.apply_power(rows / self.scales, -0.5)

    def build_factor(self) -> Floats:
        """Return a (p, p) matrix F for which F F' is the covariance."""
        return self.scales[:, None] * self.apply_power(np.eye(len(self.scales)), 0.5)

    def build_precision(self) -> Floats:
        """Return the (p, p) inverse of the covariance."""
        return self.apply_power(np.diag(1 / self.scales), -1) / self.scales

    def compute_moments(self, centered: Floats) -> ConditionalMoments:
        """Return the distances and conditional means of (n, p) incomplete rows."""
        if len(self.axes) == len(self.scales):
            return condition_on_observed(centered, self.build_factor())
        spikes = np.sqrt((self.eigenvalues - self.ridge).clip(0))
        factor = self.scales[:, None] * self.axes.T * spikes
        return condition_on_observed(centered, factor, self.scales * self.ridge**0.5)

    def compute_log_determinant(self) -> float:
        """Return the logarithm of the covariance's determinant."""
        ridge_count = len(self.scales) - len(self.eigenvalues)
        total = np.log(self.eigenvalues).sum() + ridge_count * np.log(self.ridge)
        return float(total + 2 * np.log(self.scales).sum())


class ClassRows(NamedTuple):
    """Rows sorted by class. Every class has at least one."""

    values: Floats  # (n, p); NaN in missing cells
    weights: Floats  # (n,); 0 for an excluded row
    codes: Integers  # (n,), increasing from 0
    slices: Sequence[slice]  # one for each class

    def sum_by_class(self, values: Floats) -> Floats:
        """Return each class's sum of `values`, along their first axis of length n."""
        return np.add.reduceat(values, [rows.start for rows in self.slices])


class ClassResiduals(NamedTuple):
    """Completed rows minus their class's mean."""

    centers: Floats  # (g, p)
    values: Floats  # (n, p)
    weights: Floats  # (n,)
    class_weights: Floats  # (n,): the total weight of the row's class
    df: float  # the total weight less the number of fitted means
    # Weighted sums, (p, p), of the conditional covariances of the missing cells: none
    # for complete rows, and otherwise one for each covariance that was conditioned on.
    conditional_sums: Sequence[Floats]


class ScatterSelection(NamedTuple):
    """The best of several covariances by the leave-one-out likelihood."""

    scatter: ShrunkScatter
    squared_distances: Floats  # (m,): of the evaluated rows, each from a fit without it
    deviance: float


class MissingCells:
    """The E-step for `rows`, under one covariance or under one for each class."""

    def __init__(self, rows: ClassRows, equal_scatter: bool = True) -> None:
        self._slices = [slice(None)] if equal_scatter else rows.slices
        self._patterns = [IncompleteRows(rows.values[part]) for part in self._slices]

    def impute_cells(
        self, rows: ClassRows, centers: Floats, scatters: Sequence[ShrunkScatter]
    ) -> tuple[Floats, list[Floats]]:
        """Return the (n, p) completed rows, and the sums of conditional covariances."""
        completed = centers[rows.codes]
        conditional_sums = []
        parts = zip(self._slices, self._patterns, scatters, strict=True)
        for part, patterns, scatter in parts:
            centered, conditional_sum = patterns.complete_rows(
                completed[part], scatter.build_precision(), rows.weights[part]
            )
            completed[part] += centered
            conditional_sums.append(conditional_sum)
        return completed, conditional_sums


def subtract_class_means(
    rows: ClassRows,
    completed: Floats,
    default_centers: Floats,
    conditional_sums: Sequence[Floats] = (),
) -> ClassResiduals:
    """Center (n, p) `completed` rows. A class without weight keeps its default."""
    totals = rows.sum_by_class(rows.weights)
    offsets = completed - default_centers[rows.codes]
    shifts = rows.sum_by_class(rows.weights[:, None] * offsets)
    shifts /= np.where(totals > 0, totals, 1)[:, None]
    return ClassResiduals(
        centers=default_centers + shifts,
        values=offsets - shifts[rows.codes],
        weights=rows.weights,
        class_weights=totals[rows.codes],
        df=max(float(totals.sum() - np.count_nonzero(totals)), 1),
        conditional_sums=conditional_sums,
    )


def fit_pooled_scatter(
    residuals: ClassResiduals, shrinkages: Floats
) -> ScatterSelection:
    """Shrink the pooled covariance to its diagonal, by the best of `shrinkages`."""
    coefficients = np.full(len(residuals.values), 1 / residuals.df)
    variances = residuals.weights @ residuals.values**2 / residuals.df
    conditional = None
    if residuals.conditional_sums:
        conditional = np.sum(residuals.conditional_sums, axis=0) / residuals.df
        variances += conditional.diagonal()
    # The columns are z-scores, so a smaller variance is the rounding error of ties.
    scales = np.sqrt(np.where(variances > CLASS_RANK_RTOL, variances, 1))
    return _select_scatter(
        residuals, coefficients, conditional, scales, shrinkages, slice(None)
    )


def fit_class_scatters(
    residuals: ClassResiduals, slices: Sequence[slice], pooled: ShrunkScatter
) -> Iterator[ShrunkScatter]:
    """Yield the covariance of each class, whose rows are one of the `slices`.

    Unless the rows are wide, the other classes enter as one (p, p) sum, so that the
    time does not grow as the classes times the rows.
    """
    n, p = residuals.values.shape
    conditional_sums = residuals.conditional_sums
    if n <= p and not conditional_sums:
        for part in slices:
            yield _fit_class_scatter(residuals, part, pooled)
        return
    weighted = residuals.values * np.sqrt(residuals.weights)[:, None]
    total = weighted.T @ weighted + sum(conditional_sums)
    for index, part in enumerate(slices):
        class_residuals = residuals._replace(
            values=residuals.values[part],
            weights=residuals.weights[part],
            class_weights=residuals.class_weights[part],
            conditional_sums=conditional_sums[index : index + 1],
        )
        other_sum = total - weighted[part].T @ weighted[part]
        yield _fit_class_scatter(class_residuals, slice(None), pooled, other_sum)


def _fit_class_scatter(
    residuals: ClassResiduals,
    part: slice,
    pooled: ShrunkScatter,
    other_sum: Floats | None = None,
) -> ShrunkScatter:
    """Return the covariance of the class whose rows are `part`.

    S is ``(1 - γ) S_class + γ S_pooled`` (Friedman 1989), with the γ of the highest
    leave-one-out likelihood. λ is that of `pooled`, and D a multiple of its diagonal.
    `other_sum`, (p, p), is the part of the pooled sum of squares that the rows lack.
    """
    class_df = residuals.weights[part].sum() - 1
    if class_df < 2 or not residuals.values[part][residuals.weights[part] > 0].any():
        return pooled
    scaled = residuals.values[part] / pooled.scales
    class_variance = residuals.weights[part] @ (scaled**2).mean(axis=1) / class_df
    selections = []
    for pooling in _POOLING_GRID:
        coefficients = np.full(len(residuals.values), pooling / residuals.df)
        coefficients[part] += (1 - pooling) / class_df
        conditional = None
        if other_sum is not None:
            conditional = pooling / residuals.df * other_sum
            conditional += (1 - pooling) / class_df * sum(residuals.conditional_sums)
        scales = pooled.scales * ((1 - pooling) * class_variance + pooling) ** 0.5
        shrinkages = np.array([pooled.shrinkage])
        selections.append(
            _select_scatter(
                residuals, coefficients, conditional, scales, shrinkages, part
            )
        )
    return min(selections, key=lambda selection: selection.deviance).scatter


def _select_scatter(
    residuals: ClassResiduals,
    coefficients: Floats,
    conditional: Floats | None,
    scales: Floats,
    shrinkages: Floats,
    evaluated: slice,
) -> ScatterSelection:
    """Select λ for ``S = Σ w a r r' + conditional`` and ``D = diag(scales²)``.

    The r are the residuals, w their weights, and a the (n,) `coefficients`. Leaving
    one observation out of a class of m multiplies its residual by ``c = m / (m - 1)``
    and subtracts ``a c r r'`` from S. With ``q = r' inv(V) r`` and
    ``h = (1 - λ) a c q``, its squared distance becomes ``c² q / (1 - h)``, and the
    determinant is multiplied by 1 - h. The likelihood is that of the `evaluated` rows.
    """
    scaled = residuals.values / scales
    if conditional is not None:
        conditional = conditional / np.outer(scales, scales)
    eigenvalues, axes = _decompose_covariance(
        scaled, residuals.weights * coefficients, conditional
    )
    shrunk = np.outer(eigenvalues, 1 - shrinkages) + shrinkages  # (r, grid size)
    rank, p = axes.shape

    rows = scaled[evaluated]
    scores = rows @ axes.T
    forms = scores**2 @ (1 / shrunk)
    if rank < p:
        forms += np.outer(((rows - scores @ axes) ** 2).sum(axis=1), 1 / shrinkages)
    weights = residuals.weights[evaluated]
    class_weights = residuals.class_weights[evaluated]
    removed_weights = np.minimum(weights, 1)
    is_replicated = class_weights > removed_weights
    ratios = np.ones(len(rows))
    np.divide(
        class_weights, class_weights - removed_weights, out=ratios, where=is_replicated
    )
    leverages = forms * np.outer(
        coefficients[evaluated] * removed_weights * ratios, 1 - shrinkages
    )
    complements = np.maximum(1 - leverages, MIN_CLASS_LEVERAGE_COMPLEMENT)
    squared_distances = ratios[:, None] ** 2 * forms / complements

    log_determinants = np.log(shrunk).sum(axis=0) + 2 * np.log(scales).sum()
    # If no row varies in some direction, the likelihood would favour λ = 0 without end.
    if len(shrinkages) == 1 or rank >= residuals.df:
        log_determinants += (p - rank) * np.log(shrinkages)
    deviances = (weights * is_replicated) @ (
        squared_distances + np.log(complements) + log_determinants
    )
    best = len(shrinkages) - 1 - int(deviances[::-1].argmin())  # the last among ties
    shrinkage = float(shrinkages[best])
    # With full rank any ridge gives the same matrix; 1 loses the fewest digits.
    ridge = shrinkage if rank < p else 1.0
    scatter = ShrunkScatter(scales, axes, shrunk[:, best], ridge, shrinkage)
    return ScatterSelection(scatter, squared_distances[:, best], float(deviances[best]))


def _decompose_covariance(
    rows: Floats, weights: Floats, conditional: Floats | None
) -> tuple[Floats, Floats]:
    """Return the r nonzero eigenvalues and (r, p) axes of ``Σ w r r' + conditional``.

    Complete wide rows need no (p, p) array.
    """
    is_used = weights > 0
    weighted = rows[is_used] * np.sqrt(weights[is_used, None])
    is_wide = len(weighted) < rows.shape[1] and conditional is None
    gram = weighted @ weighted.T if is_wide else weighted.T @ weighted
    if conditional is not None:
        gram += conditional
    eigenvalues, vectors = np.linalg.eigh(gram)
    is_nonzero = eigenvalues > CLASS_RANK_RTOL * max(eigenvalues[-1], 1)
    eigenvalues = eigenvalues[is_nonzero]
    axes = vectors.T[is_nonzero]
    if is_wide:
        axes = axes @ weighted / np.sqrt(eigenvalues)[:, None]
    return eigenvalues, axes
