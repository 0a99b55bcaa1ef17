"""The leverages of rows and clusters, and the adjustments of their influence.

Deleting a unit changes the coefficients by about ``(I - H)^-1`` times its influence,
where H is the unit's part of the Jacobian: one Newton step from the full fit. Signs and
ranks use these changes, which gives the jackknife covariance, HC3 or CR3. Least squares
uses the power -1/2, which gives HC2 or CR2 (Bell and McCaffrey 2002).

Shapes: n rows, k design columns, p responses. Without clusters, weights and terms may
have leading axes over the samples of a stack.
"""

from typing import NamedTuple

import numpy as np

from .._numerics.grouping import compute_row_kronecker, sum_by_code
from .._tolerances import SANDWICH_LEVERAGE_ATOL
from .._types import Booleans, Floats, Integers


def is_saturated(leverage: Floats) -> Booleans:
    """Return where a unit determines a direction, which leaves it no residual."""
    return leverage > 1 - SANDWICH_LEVERAGE_ATOL


def compute_residual_fractions(leverage: Floats) -> Floats:
    """Return ``1 - leverage``, bounded away from zero."""
    return np.maximum(1 - leverage, SANDWICH_LEVERAGE_ATOL)


def compute_deletion_factors(leverage: Floats) -> Floats:
    """Return ``1 / (1 - leverage)``, or zero for a leverage of 1."""
    return np.asarray(~is_saturated(leverage) / compute_residual_fractions(leverage))


class ClusterLeverage:
    """The clusters of an orthonormal design, with the eigenvectors of their ``D'D``.

    They come from the singular vectors of a cluster's design rows D, which need no
    (k, k) matrix.
    """

    def __init__(self, codes: Integers, design: Floats) -> None:
        self.codes = codes
        sizes = np.bincount(codes)
        self.cluster_count = len(sizes)
        order = np.argsort(codes, kind="stable")
        starts = sizes.cumsum() - sizes
        parts = []
        for size in np.unique(sizes):
            members = np.flatnonzero(sizes == size)
            rows = design[order[starts[members, None] + np.arange(size)]]
            _, values, axes = np.linalg.svd(rows, full_matrices=False)
            parts.append(
                (
                    members.repeat(values.shape[1]),
                    values.ravel() ** 2,
                    np.concatenate(axes),
                )
            )
        # The cluster, eigenvalue and eigenvector of each axis of every D'D.
        self.axis_codes, self.leverages, self.axes = (
            np.concatenate(field) for field in zip(*parts, strict=True)
        )

    def sum_rows(self, rows: Floats) -> Floats:
        """Return the sums of `rows` (n, ...) within each cluster."""
        sums = sum_by_code(rows.reshape(len(rows), -1), self.codes)
        return sums.reshape(-1, *rows.shape[1:])

    def get_saturated_axes(self) -> Floats:
        """Return, as rows, the design directions that one cluster determines."""
        return np.asarray(self.axes[is_saturated(self.leverages)])

    def apply_adjustments(self, terms: Floats, power: float) -> Floats:
        """Multiply the clusters' `terms` (cluster_count, k, p) by ``(I - D'D)^-power``.

        The inverse is a pseudo-inverse.
        """
        factors = compute_deletion_factors(self.leverages) ** power - 1
        coordinates = (self.axes[:, None] @ terms[self.axis_codes])[:, 0]
        changes = compute_row_kronecker(self.axes * factors[:, None], coordinates)
        return terms + sum_by_code(changes, self.axis_codes).reshape(terms.shape)


class WeightedDesign(NamedTuple):
    """The QR decomposition of a design whose Gram matrix approximates the Jacobian.

    A sign or rank fit passes close to a leverage point however noisy that point is. Its
    score then has a large derivative, so that its leverage here is near 1.
    """

    columns: Floats  # (n, k), orthonormal
    upper: Floats  # (k, k)

    @classmethod
    def from_derivatives(cls, design: Floats, derivatives: Floats) -> "WeightedDesign":
        """Weight the rows of `design` by their scores' positive `derivatives` (n,)."""
        return cls(*np.linalg.qr(design * np.sqrt(derivatives)[..., None]))

    def compute_row_factors(self) -> Floats:
        """Return the ratios (n,) of the effect of deleting a row to its influence."""
        return compute_deletion_factors(np.vecdot(self.columns, self.columns))

    def compute_cluster_deletions(self, terms: Floats, codes: Integers) -> Floats:
        """Return the effects of deleting the clusters whose influence is `terms`."""
        clusters = ClusterLeverage(codes, self.columns)
        adjusted = clusters.apply_adjustments(self.upper @ terms, power=1)
        return np.asarray(np.linalg.inv(self.upper) @ adjusted)
