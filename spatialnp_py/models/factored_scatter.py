"""A covariance in factored form, which needs no (p, p) array for wide data."""

from typing import Literal, NamedTuple

import numpy as np

from .._input.size_checks import check_square_matrix_memory
from .._numerics.rows import compute_row_norms
from .._types import Floats
from ..estimates.conditional import ConditionalMoments, condition_on_observed


class FactoredScatter(NamedTuple):
    """The scatter ``factor @ factor.T``, plus ``diag(noise_scales**2)`` if it has them.

    With noise scales, the columns of ``factor / noise_scales[:, None]`` are orthogonal.
    Without them the scatter is singular if r < p, and distances ignore the directions
    in which it has no variance.
    """

    factor: Floats  # (p, r)
    whitening: Floats  # (p, r): from centered rows to scores of unit variance
    log_determinant: float  # the pseudo-determinant, if the scatter is singular
    noise_scales: Floats | None = None  # (p,)

    @property
    def rank(self) -> int:
        """The number of dimensions in which distances are measured."""
        p, factor_rank = self.factor.shape
        return int(factor_rank if self.noise_scales is None else p)

    def rescale_factor(self, multiplier: float) -> "FactoredScatter":
        """Return this scatter times ``multiplier**2``."""
        return FactoredScatter(
            self.factor * multiplier,
            self.whitening / multiplier,
            self.log_determinant + 2 * self.rank * np.log(multiplier),
            None if self.noise_scales is None else self.noise_scales * multiplier,
        )

    def compute_deviations(self) -> Floats:
        """Return the (p,) standard deviations."""
        deviations = compute_row_norms(self.factor)
        if self.noise_scales is None:
            return deviations
        return np.hypot(deviations, self.noise_scales)

    def compute_distances(self, centered: Floats) -> Floats:
        """Return the (n,) Mahalanobis distances of (n, p) complete, centered rows."""
        distances = compute_row_norms(centered @ self.whitening)
        if self.noise_scales is None:
            return distances
        axes = self._compute_axes(self.noise_scales)
        residuals = centered / self.noise_scales
        residuals -= residuals @ axes @ axes.T
        return np.hypot(distances, compute_row_norms(residuals))

    def compute_moments(self, centered: Floats) -> ConditionalMoments:
        """Return the distances and conditional means of (n, p) centered rows."""
        n = len(centered)
        with np.errstate(over="ignore"):
            squared_distances = self.compute_distances(centered) ** 2
        moments = ConditionalMoments(
            centered.copy(),
            squared_distances,
            np.full(n, self.rank),
            np.full(n, self.log_determinant),
        )
        is_incomplete = np.isnan(centered).any(axis=1)
        if is_incomplete.any():
            marginal = condition_on_observed(
                centered[is_incomplete], self.factor, self.noise_scales
            )
            for field, values in zip(moments, marginal, strict=True):
                field[is_incomplete] = values
        return moments

    def build_matrix(self, power: Literal[1, -1]) -> Floats:
        """Return the (p, p) scatter (``power=1``) or its inverse (``power=-1``).

        The inverse of a singular scatter is a generalized inverse.
        """
        p = len(self.factor)
        check_square_matrix_memory(p)
        root = self.factor if power == 1 else self.whitening
        matrix: Floats = root @ root.T
        if self.noise_scales is None:
            return matrix
        if power == -1:  # `whitening` already includes the noise along the axes
            axes = self._compute_axes(self.noise_scales) / self.noise_scales[:, None]
            matrix -= axes @ axes.T
        matrix.flat[:: p + 1] += self.noise_scales ** (2 * power)
        return matrix

    def _compute_axes(self, noise_scales: Floats) -> Floats:
        """Return the orthonormal (p, r) axes of the columns over `noise_scales`."""
        scaled = self.whitening * noise_scales[:, None]
        axes: Floats = scaled / compute_row_norms(scaled.T)
        return axes


def build_spiked_scatter(
    axes: Floats, deviations: Floats, noise_deviation: float, column_scales: Floats
) -> FactoredScatter:
    """Return ``D (A diag(deviations²) A' + noise_deviation² I) D``.

    A is `axes`, (p, r), with orthonormal columns, and D is ``diag(column_scales)``.
    """
    p, rank = axes.shape
    totals = np.hypot(deviations, noise_deviation)
    whitening = axes / totals / column_scales[:, None]
    log_root = np.log(totals).sum() + np.log(column_scales).sum()
    if rank == p:
        factor = axes * totals * column_scales[:, None]
        return FactoredScatter(factor, whitening, 2 * log_root)
    log_root += (p - rank) * np.log(noise_deviation)
    factor = axes * deviations * column_scales[:, None]
    return FactoredScatter(
        factor, whitening, 2 * log_root, noise_deviation * column_scales
    )
