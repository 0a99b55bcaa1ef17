"""The null distribution of the squared norm of a sum of independent terms.

For terms y_1, ..., y_B with mean zero, ``|sum y|^2 - sum |y|^2`` is the sum of the
products ``<y_b, y_c>`` over b != c (Chen and Qin 2010). Under random sign flips of the
terms, its second and third cumulants are ``2 tr(H^2)`` and ``8 tr(H^3)``, where H holds
those products and has a zero diagonal. They assume nothing about the terms' covariance.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from .._numerics.linalg import get_diagonal, sum_squares
from .._tolerances import MIN_CHI_SQUARED_SKEWNESS, MIN_NORM_RATIO_VARIANCE
from .._types import Floats, Integers

SIGN_FLIP_METHOD = "chi-squared with the first three moments under sign flips"
_MAX_EXPANSION_Z = 3  # a series does not hold in the far tail


def _trace_cube(matrices: Floats) -> Floats:
    """Return ``tr(H^3)`` for symmetric (..., B, B) `matrices`."""
    return np.asarray(np.vecdot(matrices @ matrices.mT, matrices).sum(axis=-1))


class NormRatio(NamedTuple):
    """A squared norm over its null mean, with the moments of its null distribution.

    Each field has one value for each sample of a stack.
    """

    value: Floats
    variance: Floats
    skewness: Floats
    min_pvalue: Floats | float = 0.0
    # ``4 sum H_bc^3 / variance^1.5``: the skewness that sign flips do not reproduce.
    product_skewness: Floats | float = 0.0

    @classmethod
    def from_products(
        cls, value: Floats, products: Floats, null_mean: Floats
    ) -> "NormRatio":
        """Take the moments from (..., B, B) `products`, whose diagonal is ignored."""
        scaled = products / null_mean[..., None, None]
        np.einsum("...ii->...i", scaled)[...] = 0
        squares = scaled * scaled
        variance = 2 * squares.sum(axis=(-2, -1))
        ratio = cls.from_cumulants(value, variance, 8 * _trace_cube(scaled))
        cubes = np.vecdot(squares, scaled).sum(axis=-1)
        return ratio._replace(product_skewness=4 * cubes / ratio.variance**1.5)

    @classmethod
    def from_cumulants(
        cls, value: Floats, variance: Floats, third_cumulant: Floats
    ) -> "NormRatio":
        """Standardize `third_cumulant`, even if `variance` is zero."""
        variance = np.maximum(variance, MIN_NORM_RATIO_VARIANCE)
        return cls(value, variance, third_cumulant / variance**1.5)

    @classmethod
    def from_gram(cls, gram: Floats) -> "NormRatio":
        """Return the ratio of independent terms with the (..., B, B) Gram matrix."""
        null_mean = get_diagonal(gram).sum(axis=-1)
        null_mean = np.where(null_mean > 0, null_mean, 1)
        value = np.maximum(gram.sum(axis=(-2, -1)), 0) / null_mean
        return cls.from_products(value, gram, null_mean)

    def replace_value(self, value: Floats, df: int) -> "NormRatio":
        """Use these moments for another estimate of the same `df` parameters.

        That estimate is not bounded by the terms that gave the moments, so they are
        raised to their lower limits, which are those of chi-squared over `df`.
        """
        variance = np.maximum(self.variance, 2 / df)
        skewness = np.maximum(self.skewness, (8 / df) ** 0.5)
        return NormRatio(value, variance, skewness, self.min_pvalue)

    def compute_pvalues(self) -> Floats:
        """Return the tail of the chi-squared with these three moments (Zhang 2005).

        If the products are skewed, the estimated variance grows with the value, which
        is conservative. As for a t statistic z with skewness g, the Cornish-Fisher term
        ``g (2 z^2 + 1) / 6`` corrects that (Johnson 1978).
        """
        z = (self.value - 1) / np.sqrt(self.variance)
        z = z + self.product_skewness * (2 * z.clip(0, _MAX_EXPANSION_Z) ** 2 + 1) / 6
        df = 8 / np.maximum(self.skewness, MIN_CHI_SQUARED_SKEWNESS) ** 2
        matched = df + z * np.sqrt(2 * df)
        pvalues = special.chdtrc(df, np.maximum(matched, 0))
        has_variance = self.variance > MIN_NORM_RATIO_VARIANCE
        return np.where(has_variance, np.maximum(pvalues, self.min_pvalue), 1.0)


class BetweenGroupForm(NamedTuple):
    """A sum of squares between groups, with its cumulants under sign flips: (s,)."""

    value: Floats
    mean: Floats
    variance: Floats
    third_cumulant: Floats

    @classmethod
    def from_terms(cls, terms: Floats, sizes: Integers) -> "BetweenGroupForm":
        """Sum centered (s, n, d) `terms` Y in consecutive groups with these `sizes`.

        Here ``H = B - Y Y' / n``, where B is block diagonal. The traces of its powers
        are expanded, so that the time is linear in the number of groups.
        """
        stack_size, n, d = terms.shape
        if d > n:
            terms = np.asarray(np.linalg.qr(terms.mT, mode="r")).mT
        value, mean, squares, cubes = np.zeros((4, stack_size))
        images = []  # B Y
        for group in np.split(terms, sizes.cumsum()[:-1], axis=1):
            m = group.shape[1]
            block = group @ group.mT / m
            value += block.sum(axis=(1, 2))
            mean += block.trace(axis1=1, axis2=2) * (1 - m / n)
            np.einsum("sii->si", block)[:] *= m / n
            squares += sum_squares(block)
            cubes += _trace_cube(block)
            images.append(block @ group)
        image = np.hstack(images)
        scatter = terms.mT @ terms / n
        mixed = terms.mT @ image / n
        squares += sum_squares(scatter) - 2 * mixed.trace(axis1=1, axis2=2)
        cubes += 3 * np.vecdot(mixed, scatter).sum(axis=1) - _trace_cube(scatter)
        cubes -= 3 * sum_squares(image) / n
        return cls(value, mean, 2 * squares, 8 * cubes)


def count_shape_parameters(p: int) -> int:
    """Return the number of free entries of a (p, p) shape matrix."""
    return (p + 2) * (p - 1) // 2
