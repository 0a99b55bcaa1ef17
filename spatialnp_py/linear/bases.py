"""Orthogonal bases of the predictors, with the linear algebra that the solvers need.

A basis X is (n, q), with ``X'X = n I``. For a many-level factor and m other columns, a
solver's step takes O(n m^2) time with `FactorBasis`, and O(n q^2) with `DenseBasis`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from .._numerics.grouping import average_by_code, compute_row_kronecker, sum_by_code
from .._tolerances import INTERIOR_POINT_RIDGE
from .._types import Floats, Integers
from .jacobian import SignTerms, compute_sign_jacobian, invert_sign_jacobian

WIDE_BASIS_COLUMN_COUNT = 30  # from here, products of the basis dominate the cost

GramSolver: TypeAlias = Callable[[Floats], Floats]


def _invert_gram(gram: Floats) -> GramSolver:
    """Return the solver; a ridge keeps rounding from moving a non-unique solution."""
    ridge = INTERIOR_POINT_RIDGE * gram.trace(axis1=-2, axis2=-1)[..., None, None]
    inverse = np.linalg.inv(gram + ridge * np.eye(gram.shape[-1]))
    return lambda gradient: inverse @ gradient


class DenseBasis(NamedTuple):
    """A basis that is stored as a matrix."""

    columns: Floats  # (n, q)

    @property
    def column_count(self) -> int:
        return int(self.columns.shape[1])

    def build_matrix(self) -> Floats:
        return self.columns

    def compute_squared_row_norms(self) -> Floats:
        return np.asarray(np.vecdot(self.columns, self.columns))

    def multiply(self, coefficients: Floats) -> Floats:
        """Return ``X B``, for `coefficients` B of shape (q, p)."""
        return self.columns @ coefficients

    def multiply_preserving_ties(self, coefficients: Floats) -> Floats:
        """Like `multiply`, but equal rows of the basis give exactly equal rows."""
        return np.asarray(np.vecdot(self.columns[:, None], coefficients.T))

    def multiply_transposed(self, scores: Floats) -> Floats:
        """Return ``X'S``, for `scores` S of shape (n, p)."""
        return self.columns.T @ scores

    def build_gram_solver(self, weights: Floats) -> GramSolver:
        """Return the map of G (..., q, p) to ``(X'WX)^-1 G``; `weights` is (..., n)."""
        return _invert_gram((self.columns.T * weights[..., None, :]) @ self.columns)

    def solve_newton(
        self, residuals: Floats, bandwidths: Floats, weights: Floats, gradient: Floats
    ) -> Floats:
        """Return the inverse Jacobian of `SignTerms` times `gradient` (q, p)."""
        terms = SignTerms(self.columns, residuals, bandwidths, weights)
        step = invert_sign_jacobian(compute_sign_jacobian([terms])) @ gradient.ravel()
        return step.reshape(gradient.shape)


class FactorBasis(NamedTuple):
    """The scaled indicators of G groups, then m columns with group means of zero.

    It has the methods of `DenseBasis`. They eliminate the groups' coefficients, whose
    equations are block diagonal, and solve the Schur complement for the others.
    """

    codes: Integers  # (n,)
    scales: Floats  # (G, 1), the nonzero value of each indicator
    columns: Floats  # (n, m)

    @classmethod
    def from_groups(cls, codes: Integers, covariates: Floats) -> "FactorBasis":
        """Return a basis of the groups' indicators and `covariates` (n, m)."""
        n = len(codes)
        centered = covariates - average_by_code(covariates, codes)[codes]
        upper = np.linalg.qr(centered, mode="r")
        # Unlike the orthogonal factor, this product keeps equal rows equal.
        columns = np.vecdot(centered[:, None], np.linalg.inv(upper).T) * n**0.5
        return cls(codes, np.sqrt(n / np.bincount(codes))[:, None], columns)

    @property
    def column_count(self) -> int:
        return len(self.scales) + int(self.columns.shape[1])

    def build_matrix(self) -> Floats:
        return np.hstack([np.diagflat(self.scales)[self.codes], self.columns])

    def compute_squared_row_norms(self) -> Floats:
        squared_norms: Floats = np.vecdot(self.columns, self.columns)
        return np.asarray(squared_norms + self.scales[self.codes, 0] ** 2)

    def multiply(self, coefficients: Floats) -> Floats:
        levels, slopes = np.split(coefficients, [len(self.scales)])
        covariate_effects: Floats = np.vecdot(self.columns[:, None], slopes.T)
        return (levels * self.scales)[self.codes] + covariate_effects

    def multiply_preserving_ties(self, coefficients: Floats) -> Floats:
        return self.multiply(coefficients)

    def multiply_transposed(self, scores: Floats) -> Floats:
        group_sums = sum_by_code(scores, self.codes) * self.scales
        return np.vstack([group_sums, self.columns.T @ scores])

    def build_gram_solver(self, weights: Floats) -> GramSolver:
        weights = weights[..., None]
        totals = sum_by_code(weights, self.codes)
        means = sum_by_code(weights * self.columns, self.codes) / totals
        centered = self.columns - means[..., self.codes, :]
        complement = (centered * weights).mT @ centered
        ridge = INTERIOR_POINT_RIDGE * weights.sum(axis=-2, keepdims=True)
        inverse = np.linalg.inv(complement + ridge * np.eye(complement.shape[-1]))

        def solve(gradient: Floats) -> Floats:
            group_part, covariate_part = np.split(gradient, [len(self.scales)], -2)
            group_sums = group_part / self.scales
            slopes = inverse @ (covariate_part - means.mT @ group_sums)
            levels = group_sums / totals - means @ slopes
            return np.concatenate([levels / self.scales, slopes], axis=-2)

        return solve

    def solve_newton(
        self, residuals: Floats, bandwidths: Floats, weights: Floats, gradient: Floats
    ) -> Floats:
        n, p = residuals.shape
        group_count = len(self.scales)
        terms = SignTerms(self.columns, residuals, bandwidths, weights)
        row_jacobians = terms.compute_row_jacobians().reshape(n, -1)
        blocks = sum_by_code(row_jacobians, self.codes).reshape(-1, p, p)
        inverse_blocks = invert_sign_jacobian(blocks)
        group_sums = (gradient[:group_count] / self.scales)[..., None]
        slopes = gradient[group_count:].ravel()
        if slopes.size:
            products = compute_row_kronecker(self.columns, row_jacobians)
            cross = sum_by_code(products, self.codes).reshape(group_count, -1, p)
            ratios = cross @ inverse_blocks
            complement = compute_sign_jacobian([terms])
            complement -= np.tensordot(ratios, cross, ((0, 2), (0, 2)))
            reduced = slopes - (ratios @ group_sums).sum(axis=0)[:, 0]
            slopes = invert_sign_jacobian(complement) @ reduced
            group_sums = group_sums - (slopes @ cross)[..., None]
        levels = (inverse_blocks @ group_sums)[..., 0] / self.scales
        return np.vstack([levels, slopes.reshape(-1, p)])


Basis: TypeAlias = DenseBasis | FactorBasis


class PairDesign:
    """The rows ``weights * (columns[first] - columns[second])``, which are not stored.

    It has the products of `DenseBasis`, for one problem at a time.
    """

    def __init__(
        self, columns: Floats, first: Integers, second: Integers, weights: Integers
    ) -> None:
        from scipy.sparse import csr_array

        self.columns = columns
        self.column_count = int(columns.shape[1])
        indices = np.tile(np.arange(len(first)), 2), np.append(first, second)
        self.differences = csr_array(
            (np.append(weights, -weights), indices), (len(first), len(columns)), float
        )

    def multiply(self, coefficients: Floats) -> Floats:
        return np.asarray(self.differences @ (self.columns @ coefficients))

    def multiply_transposed(self, scores: Floats) -> Floats:
        return np.asarray(self.columns.T @ (self.differences.T @ scores))

    def build_gram_solver(self, weights: Floats) -> GramSolver:
        laplacian = self.differences.T.multiply(weights) @ self.differences
        return _invert_gram(self.columns.T @ (laplacian @ self.columns))


def find_group_codes(design: Floats, max_group_count: int) -> Integers | None:
    """Return a code for each row, or None if too many rows of `design` are distinct."""
    keys = np.vecdot(design, np.cos(np.arange(design.shape[1])))  # hashes of the rows
    unique_keys, codes = np.unique(keys, return_inverse=True)
    return codes if len(unique_keys) <= max_group_count else None


def find_factor_basis(x: Floats, design: Floats, intercept: bool) -> FactorBasis | None:
    """Return a basis of `x` (n, k) and the intercept if they have a many-level factor.

    `design` holds the orthogonalized `x`. The factor is either the whole model, in any
    coding, or a set of disjoint indicator columns, which are taken smallest first.
    """
    n, k = x.shape
    if k < WIDE_BASIS_COLUMN_COUNT:
        return None
    codes = find_group_codes(design, k + intercept)
    if codes is not None:
        return FactorBasis.from_groups(codes, np.empty((n, 0)))
    is_one = x.T == 1
    candidates = np.flatnonzero((is_one | (x.T == 0)).all(axis=1))
    codes = np.full(n, -1)
    indicators: list[int] = []
    for column in candidates[is_one[candidates].sum(axis=1).argsort(kind="stable")]:
        rows = np.flatnonzero(is_one[column])
        if (codes[rows] < 0).all():
            codes[rows] = len(indicators)
            indicators.append(column)
    is_reference = codes < 0
    if len(indicators) < WIDE_BASIS_COLUMN_COUNT or is_reference.any() != intercept:
        return None
    codes[is_reference] = len(indicators)
    return FactorBasis.from_groups(codes, np.delete(x, indicators, axis=1))
