"""The Jacobian of a sum of spatial signs with respect to regression coefficients.

Its inverse is the bread of the sandwich covariance. It is also the Hessian that
Newton's method needs to minimise the sum of the residual norms.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .._numerics.grouping import compute_row_kronecker
from .._numerics.rows import compute_row_norms, iterate_chunks
from .._tolerances import (
    JACOBIAN_ABSOLUTE_RIDGE,
    JACOBIAN_RELATIVE_RIDGE,
    TIED_DIFFERENCE_ATOL,
)
from .._types import Floats

CHUNK_ELEMENT_COUNT = 2**14


class SignTerms(NamedTuple):
    """The m terms of ``sum_i w_i d_i (x) e_i / sqrt(|e_i|^2 + b_i^2)``.

    (x) is the Kronecker product. For ranks, d and e are differences of two rows. All
    fields but `design` may have leading axes over the samples of a stack.
    """

    design: Floats  # d, of shape (m, k)
    residuals: Floats  # e, of shape (m, p)
    bandwidths: Floats  # b, of shape (m,); zero gives the exact spatial sign
    weights: Floats  # w, of shape (m,)

    def iterate_chunks(self) -> Iterator["SignTerms"]:
        """Yield consecutive subsets of the terms, to bound the memory of their sum."""
        design, residuals, bandwidths, weights = self
        row_size = design.shape[1] * residuals.shape[-1]
        for rows in iterate_chunks(
            len(design), row_size, CHUNK_ELEMENT_COUNT, min_items=256
        ):
            yield SignTerms(
                design[rows],
                residuals[..., rows, :],
                bandwidths[..., rows],
                weights[..., rows],
            )

    def compute_row_jacobians(self) -> Floats:
        """Return each term's ``w (I / r - e e' / r^3)``, with shape (m, p, p)."""
        norms = np.hypot(compute_row_norms(self.residuals), self.bandwidths)
        signs = self.residuals / norms[:, None]
        projections = np.eye(signs.shape[1]) - signs[:, :, None] * signs[:, None]
        return np.asarray(projections * (self.weights / norms)[:, None, None])

    def compute_derivatives(self) -> Floats:
        """Return each term's derivative (m,), averaged over the p directions."""
        norms = compute_row_norms(self.residuals)
        smoothed_norms = np.hypot(norms, self.bandwidths)
        radial_fractions = (norms / smoothed_norms) ** 2 / self.residuals.shape[-1]
        return np.asarray(self.weights * (1 - radial_fractions) / smoothed_norms)


def compute_kronecker_product(left: Floats, right: Floats) -> Floats:
    """Return `numpy.kron` of two matrices, or of two stacks of matrices."""
    product = left[..., :, None, :, None] * right[..., None, :, None, :]
    return product.reshape(*product.shape[:-4], left.shape[-2] * right.shape[-2], -1)


def compute_sign_jacobian(chunks: Iterable[SignTerms]) -> Floats:
    """Return the negative Jacobian of the summed terms, of shape (k p, k p).

    With ``e = y - B'd`` and ``r = sqrt(|e|^2 + b^2)``, differentiation by the
    row-major entries of B gives ``sum w d d' (x) (I / r - e e' / r^3)``. Terms with
    r = 0 are omitted.
    """
    gram: Floats = np.zeros(())
    radial_term: Floats = np.zeros(())
    for design, residuals, bandwidths, weights in chunks:
        norms = np.hypot(compute_row_norms(residuals), bandwidths)
        is_nonzero = norms > TIED_DIFFERENCE_ATOL
        inverse_norms = is_nonzero / np.maximum(norms, TIED_DIFFERENCE_ATOL)
        gram_weights = weights * inverse_norms
        gram = gram + (design.T * gram_weights[..., None, :]) @ design
        weighted_signs = residuals * (inverse_norms * np.sqrt(gram_weights))[..., None]
        products = compute_row_kronecker(design, weighted_signs)
        radial_term = radial_term + products.mT @ products
    p = radial_term.shape[-1] // gram.shape[-1]
    return np.asarray(compute_kronecker_product(gram, np.eye(p)) - radial_term)


def invert_sign_jacobian(jacobian: Floats) -> Floats:
    """Return the inverse, with a ridge that matters only for residuals on a line."""
    identity = np.eye(jacobian.shape[-1])
    ridge = (JACOBIAN_RELATIVE_RIDGE * jacobian + JACOBIAN_ABSOLUTE_RIDGE) * identity
    return np.asarray(np.linalg.inv(jacobian + ridge))
