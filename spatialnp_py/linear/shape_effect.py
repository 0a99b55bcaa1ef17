"""The part of the coefficients' error that comes from estimating the shape.

With skewed errors the coefficients and the inner shape depend on each other, even in
large samples. The sandwich of their joint equations, with the shape eliminated, adds a
term to each score and one to the Jacobian. Both vanish for symmetric errors.

For n spherical scores r, signs or ranks, the whitened shape has an error of about
``E = (p + 2) (sum r r' / sum |r|^2 - I / p)``; for signs that is Tyler's (1987) result.
E changes the estimating equations by ``M E / 2``, for ``M = sum (d (x) u) vec(u u')'``
over the design rows d and signs u of the rows, or of the pairs.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .._numerics.grouping import compute_row_kronecker
from .._numerics.linalg import sum_squares
from .._numerics.rows import iterate_chunks, normalize_rows
from .._types import Floats
from .jacobian import SignTerms

# The effect falls as 1 / p, but its cost rises as p^3.
_MAX_RESPONSES = 20
_MAX_UNKNOWNS = 400
_CHUNK_ELEMENT_COUNT = 2**18


def has_shape_effect(k: int, p: int) -> bool:
    """Return True if the effect is computed for k coefficients of p responses."""
    return 1 < p <= _MAX_RESPONSES and k * p <= _MAX_UNKNOWNS


class ShapeTerms(NamedTuple):
    """Some of the m rows, or pairs, whose signs the estimating equations sum."""

    jacobian_terms: SignTerms
    weights: Floats  # (m,), in the estimating equations
    scores: Floats  # (..., m, p): a row's sign, or the difference of a pair's ranks


def add_shape_effect(
    equations: Floats,
    jacobian: Floats,
    scores: Floats,
    chunks: Iterable[ShapeTerms],
    copy_count: int = 1,
) -> tuple[Floats, Floats]:
    """Return the rows' `equations` (..., n, k p) and their `jacobian`, both adjusted.

    `scores` (..., n, p) are the rows' signs or ranks. `chunks` contain each row
    `copy_count` times: twice if the rows are also reflected. A row's effect on its own
    term is a small-sample artifact, and is removed.
    """
    n, p = scores.shape[-2:]
    moments, changes = _sum_third_moments(chunks)
    factor = (p + 2) / np.asarray(sum_squares(scores))[..., None, None]
    diagonal_effects = np.vecdot(scores, scores)[..., None] ** 2 * (1 - 1 / p)
    adjusted = equations * (1 - factor / 2 * diagonal_effects)
    for rows in iterate_chunks(n, scores.size // n * p, _CHUNK_ELEMENT_COUNT):
        products = compute_row_kronecker(scores[..., rows, :], scores[..., rows, :])
        adjusted[..., rows, :] += factor / 2 * (products @ moments.mT)
    return adjusted, jacobian + factor / copy_count * (moments @ changes.mT)


def _sum_third_moments(chunks: Iterable[ShapeTerms]) -> tuple[Floats, Floats]:
    """Return M, and ``sum w (d (x) (I - u u')) (x) r``, each of shape (..., k p, p^2).

    The second, with derivatives w, is half the change of ``sum r r'`` per coefficient.
    """
    moments = np.zeros(())
    radial_part = np.zeros(())
    isotropic_part = np.zeros(())
    for terms, weights, scores in chunks:
        p = scores.shape[-1]
        signs = normalize_rows(terms.residuals)
        equations = compute_row_kronecker(terms.design, signs).mT
        derivatives = terms.compute_derivatives()[..., None] * (p / (p - 1))
        weighted_scores = scores * derivatives
        moments = moments + (equations * weights) @ compute_row_kronecker(signs, signs)
        radial_part = radial_part + equations @ compute_row_kronecker(
            signs, weighted_scores
        )
        isotropic_part = isotropic_part + terms.design.T @ weighted_scores
    expanded = np.eye(p)[:, :, None] * isotropic_part[..., None, None, :]
    return moments, expanded.reshape(moments.shape) - radial_part
