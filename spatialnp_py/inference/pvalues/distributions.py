"""The null distributions of score statistics under sign flips and permutations.

Each provides its moments, its exact form where one exists, and a resampler. Every array
has a leading axis over the samples of a stack, which `index` and `indices` select from.
"""

import math
from abc import ABC, abstractmethod
from collections import Counter
from typing import NamedTuple

import numpy as np
from scipy import special

from ..._numerics.grouping import compute_row_kronecker, sum_by_code
from ..._numerics.kernels import permutations as permutation_kernels
from ..._numerics.linalg import sum_squares
from ..._tolerances import (
    MIN_PVALUE_LOG_MARGIN,
    SCORE_TIE_RTOL,
    STATISTIC_TIE_RTOL,
    ZERO_TERM_SQUARED_RTOL,
)
from ..._types import Floats, Integers
from ...linear.hypothesis import (
    GroupHypothesis,
    Hypothesis,
)
from ...linear.standardization import ScoredSample
from . import moments
from .resampling import (
    BlockPermutations,
    GroupPermutations,
    Permutations,
    Resampler,
    Scheme,
    SignFlips,
    compute_log_multinomial,
    compute_rotation_invariant_order,
)

_KERNEL_COLUMN_MULTIPLE = 4  # the between-group kernel sums this many columns at once


class ExactDistribution(NamedTuple):
    """Every value of a statistic, with its probability."""

    statistics: Floats
    probabilities: Floats
    name: str


class TieCounts(NamedTuple):
    """The ties among the rows of each sample."""

    distinct: Integers  # the number of distinct rows
    untied: Integers  # the number of rows that differ from the most frequent one


class Discreteness(NamedTuple):
    """How discrete the statistic of each sample is."""

    level_count: Integers  # the number of distinct scores
    expected_count: Floats  # analogous to a contingency table's smallest expected count


class NullDistribution(ABC):
    """The distribution of a statistic over equally likely transformations."""

    n: int  # rows or other units
    log_count: Floats | float  # the logarithm of the number of transformations
    chi_squared_scale: Floats | float = 1.0  # times the statistic: about chi-squared
    has_third_moment = True

    @abstractmethod
    def compute_moments(self) -> tuple[Floats, Floats]:
        """Return the mean and the variance, on the chi-squared scale."""

    @abstractmethod
    def compute_third_moment_and_bound(
        self, indices: Integers
    ) -> tuple[Floats, Floats]:
        """Return the third central moment, and an upper bound on the statistic."""

    @abstractmethod
    def measure_discreteness(self) -> Discreteness:
        """Return the counts that say whether a continuous approximation is safe."""

    @abstractmethod
    def build_resampler(self, index: int) -> Resampler:
        """Build one sample's resampler, with its rows in a canonical order."""

    def compute_min_pvalue(self) -> Floats | float:
        """Return the smallest p-value that an exact test can give."""
        return np.asarray(np.exp(-self.log_count - MIN_PVALUE_LOG_MARGIN))

    def find_exact_distribution(self, index: int) -> ExactDistribution | None:
        """Return the closed form, if the scores are one column with two values."""
        return None


def count_ties(scores: Floats, signed: bool = True) -> TieCounts:
    """Count ties among (stack, n, p) rows. Unless `signed`, opposite rows tie too."""
    n, p = scores.shape[-2:]
    keys = scores @ np.cos(np.arange(p))  # in practice, only equal rows have equal keys
    if not signed:
        keys = np.abs(keys)
    keys.sort()
    max_magnitude = np.maximum(-keys[..., :1], keys[..., -1:])
    starts_run = keys[..., 1:] - keys[..., :-1] > SCORE_TIE_RTOL * max_magnitude
    if starts_run.all():
        distinct = np.full(len(keys), n)
        return TieCounts(distinct, distinct - 1)
    run_starts = np.maximum.accumulate(starts_run * np.arange(1, n), axis=-1)
    longest_run = (np.arange(2, n + 1) - run_starts).max(axis=-1)
    return TieCounts(starts_run.sum(axis=-1) + 1, n - longest_run)


def _compute_log_binomial(n: int, k: Integers | int) -> Floats:
    return np.asarray(-special.betaln(n - k + 1, k + 1) - np.log(n + 1))


def _compute_flipped_statistics(flips: Floats, terms: Floats) -> Floats:
    """Return ``|sum_i flip_i term_i|^2`` for each row of `flips`."""
    sums = flips @ terms
    return np.asarray(np.vecdot(sums, sums))


class SignFlipNull(NullDistribution):
    """The distribution of ``|sum_i +-term_i|^2``, for (stack, n, k) `terms`."""

    def __init__(self, terms: Floats) -> None:
        self.terms = terms
        self.n = terms.shape[1]
        squared_norms = np.einsum("...i,...i->...", terms, terms)
        largest = squared_norms.max(axis=-1, keepdims=True)
        self.is_nonzero = squared_norms > ZERO_TERM_SQUARED_RTOL * largest
        self.log_count = self.is_nonzero.sum(axis=-1) * math.log(2)

    def compute_min_pvalue(self) -> Floats:
        # Flipping every sign gives the same statistic.
        return np.asarray(np.minimum(2 * super().compute_min_pvalue(), 1))

    def compute_moments(self) -> tuple[Floats, Floats]:
        return moments.compute_block_moments(self.terms[:, :, None])

    def compute_third_moment_and_bound(
        self, indices: Integers
    ) -> tuple[Floats, Floats]:
        return moments.compute_block_third_moment_and_bound(
            self.terms[indices, :, None]
        )

    def measure_discreteness(self) -> Discreteness:
        level_count = count_ties(self.terms, signed=False).distinct
        return Discreteness(level_count, self.is_nonzero.sum(axis=-1) / 2)

    def build_resampler(self, index: int) -> Resampler:
        terms = self.terms[index, self.is_nonzero[index]]
        n = len(terms)
        if n:
            total = terms.sum(axis=0, keepdims=True)
            terms = terms[compute_rotation_invariant_order(terms, total)]
        return Resampler(SignFlips(n), _compute_flipped_statistics, (terms,), n + 1)

    def find_exact_distribution(self, index: int) -> ExactDistribution | None:
        magnitudes = abs(self.terms[index, self.is_nonzero[index]])
        n, column_count = magnitudes.shape
        if column_count > 1 or n == 0:
            return None
        if np.ptp(magnitudes) > STATISTIC_TIE_RTOL * magnitudes[0]:
            return None
        positive_counts = np.arange(n + 1)
        return ExactDistribution(
            ((2 * positive_counts - n) * magnitudes[0]) ** 2,
            np.exp(_compute_log_binomial(n, positive_counts) - n * np.log(2)),
            "exact binomial distribution",
        )


def compute_permuted_cross_products(
    orders: Permutations, left: Floats, right: Floats
) -> Floats:
    """Return ``right[order].T @ left`` for each order, with shape (len(orders), p, q).

    `left` has shape (n, q) and `right` (n, p). All orders share one matrix product.
    """
    products = right.T.take(orders, axis=1).reshape(-1, len(left)) @ left
    return np.asarray(products.reshape(-1, len(orders), left.shape[1]).swapaxes(0, 1))


def _compute_permuted_statistics(
    orders: Permutations, left: Floats, right: Floats, scale: float
) -> Floats:
    """Return ``scale * |left' right[order]|^2`` for each order."""
    products = compute_permuted_cross_products(orders, left, right)
    return np.asarray(scale * sum_squares(products))


def _count_upper_values(column: Floats) -> int | None:
    """Count the rows with the larger of an (n, 1) column's two values; else None."""
    if column.shape[1] > 1:
        return None
    tolerance = STATISTIC_TIE_RTOL * np.ptp(column)
    is_upper = column > column.max() - tolerance
    if is_upper.all() or np.ptp(column[~is_upper]) > tolerance:
        return None
    return int(is_upper.sum())


def _find_hypergeometric(left: Floats, right: Floats) -> ExactDistribution | None:
    """Return the distribution of ``n (left' right)^2`` for centered binary columns.

    As in Fisher's exact test, the number of rows with both upper values is
    hypergeometric. Return None unless each side is one column with two values.
    """
    left_count = _count_upper_values(left)
    if left_count is None:
        return None
    right_count = _count_upper_values(right)
    if right_count is None:
        return None
    n = len(left)
    spacing = np.ptp(left) * np.ptp(right)
    min_overlap = max(left_count + right_count - n, 0)
    overlaps = np.arange(min_overlap, min(left_count, right_count) + 1)
    log_counts = _compute_log_binomial(left_count, overlaps)
    log_counts += _compute_log_binomial(n - left_count, right_count - overlaps)
    return ExactDistribution(
        n * ((overlaps - left_count * right_count / n) * spacing) ** 2,
        np.exp(log_counts - _compute_log_binomial(n, right_count)),
        "exact hypergeometric distribution",
    )


class PairingNull(NullDistribution):
    """The distribution of ``n |left' right|^2`` over all pairings of their rows.

    The sides are centered, with shapes (stack, n, q) and (stack, n, p).
    """

    def __init__(self, left: Floats, right: Floats) -> None:
        self.left = left
        self.right = right
        self.n = left.shape[1]
        self.log_count = math.lgamma(self.n + 1)

    @property
    def scheme(self) -> GroupPermutations:
        return GroupPermutations(self.n, (1,) * self.n)

    def compute_moments(self) -> tuple[Floats, Floats]:
        left_parts = moments.decompose_score_gram(self.left)
        right_parts = moments.decompose_score_gram(self.right)
        return moments.compute_permutation_moments(left_parts, right_parts, self.n)

    def compute_third_moment_and_bound(
        self, indices: Integers
    ) -> tuple[Floats, Floats]:
        return moments.compute_permutation_third_moment_and_bound(
            self.left[indices], self.right[indices]
        )

    def measure_discreteness(self) -> Discreteness:
        left_ties = count_ties(self.left)
        right_ties = count_ties(self.right)
        level_count = np.maximum(left_ties.distinct, right_ties.distinct)
        return Discreteness(level_count, left_ties.untied * right_ties.untied / self.n)

    def compute_row_orders(self, index: int) -> tuple[Integers, Integers]:
        """Return the canonical order of each side's rows."""
        left = self.left[index]
        right = self.right[index]
        cross_products = left.T @ right
        left_order = compute_rotation_invariant_order(left, cross_products.T)
        right_order = compute_rotation_invariant_order(right, cross_products)
        return left_order, right_order

    def build_resampler(self, index: int) -> Resampler:
        left_order, right_order = self.compute_row_orders(index)
        left = self.left[index, left_order]
        right = self.right[index, right_order]
        operands = (left, right, self.n)
        return Resampler(
            self.scheme, _compute_permuted_statistics, operands, right.size
        )

    def find_exact_distribution(self, index: int) -> ExactDistribution | None:
        return _find_hypergeometric(self.left[index], self.right[index])


def _compute_between_group_statistics(
    assignments: Permutations, padded_scores: Floats, sizes: Integers
) -> Floats:
    """Return n times the between-group sum of squares, for each assignment of rows."""
    sums = np.zeros(len(assignments))
    permutation_kernels.add_between_group_squares(
        np.ascontiguousarray(assignments, np.uint32), sizes, padded_scores, sums
    )
    return len(padded_scores) * sums


def compute_min_group_pvalue(sizes: list[int]) -> float:
    """Return the fraction of labelings that only exchange groups of equal size.

    These all give the observed statistic, so no exact p-value is smaller.
    """
    log_exchanges = sum(math.lgamma(count + 1) for count in Counter(sizes).values())
    log_labelings = compute_log_multinomial(sizes)
    return math.exp(log_exchanges - log_labelings - MIN_PVALUE_LOG_MARGIN)


class GroupPermutationNull(NullDistribution):
    """The distribution of n times the between-group sum of squares, over labelings.

    `scores` are centered, with shape (stack, n, p).
    """

    def __init__(self, scores: Floats, hypothesis: GroupHypothesis) -> None:
        self.scores = scores
        self.hypothesis = hypothesis
        self.n = hypothesis.n
        self.log_count = compute_log_multinomial(hypothesis.sizes.tolist())

    def compute_min_pvalue(self) -> float:
        return compute_min_group_pvalue(self.hypothesis.sizes.tolist())

    def compute_moments(self) -> tuple[Floats, Floats]:
        group_parts = moments.decompose_group_gram(self.hypothesis.sizes)
        score_parts = moments.decompose_score_gram(self.scores)
        return moments.compute_permutation_moments(group_parts, score_parts, self.n)

    def compute_third_moment_and_bound(
        self, indices: Integers
    ) -> tuple[Floats, Floats]:
        return moments.compute_permutation_third_moment_and_bound(
            self.hypothesis.tested, self.scores[indices]
        )

    def measure_discreteness(self) -> Discreteness:
        ties = count_ties(self.scores)
        fraction_outside_largest = 1 - self.hypothesis.sizes.max() / self.n
        return Discreteness(ties.distinct, ties.untied * fraction_outside_largest)

    def compute_row_order(self, index: int) -> Integers:
        """Return the canonical order of the rows."""
        scores = self.scores[index]
        return compute_rotation_invariant_order(scores, self.hypothesis.project(scores))

    def build_resampler(self, index: int) -> Resampler:
        scores = self.scores[index]
        p = scores.shape[1]
        padding = -p % _KERNEL_COLUMN_MULTIPLE
        padded_scores = np.zeros((self.n, p + padding))
        padded_scores[:, :p] = scores[self.compute_row_order(index)]
        # The largest group is implicit, so its rows are neither drawn nor summed.
        sizes = np.sort(self.hypothesis.sizes)
        scheme = GroupPermutations(self.n, tuple(sizes[:-1].tolist()))
        operands = (padded_scores, sizes)
        cost = sum(scheme.sizes)
        return Resampler(scheme, _compute_between_group_statistics, operands, cost)

    def find_exact_distribution(self, index: int) -> ExactDistribution | None:
        if self.hypothesis.df > 1:
            return None
        return _find_hypergeometric(self.hypothesis.tested, self.scores[index])


class BlockPermutationNull(NullDistribution):
    """The distribution of the score statistic over permutations within blocks.

    `scores` have shape (stack, n, p), and sum to zero within each block.
    """

    def __init__(self, scores: Floats, hypothesis: Hypothesis) -> None:
        assert hypothesis.blocks is not None
        self.scores = scores
        self.hypothesis = hypothesis
        self.n = hypothesis.n
        self.sizes = np.bincount(hypothesis.blocks)
        # In a complete design, each block holds each treatment once.
        group_count = hypothesis.df + 1
        self.is_complete = bool((self.sizes == group_count).all()) and np.allclose(
            hypothesis.tested[group_count:], hypothesis.tested[:-group_count]
        )
        ascending_sizes = tuple(np.sort(self.sizes).tolist())
        self.scheme = BlockPermutations(ascending_sizes, symmetric=self.is_complete)
        self.log_count = self.scheme.compute_log_count()

    def _split_into_blocks(self, scores: Floats) -> Floats:
        """Return a complete design's blocks S_b, scaled so that Q = |sum_b S_b|^2."""
        size = self.sizes[0]
        blocks = scores.reshape(-1, len(self.sizes), size, scores.shape[-1])
        return np.asarray(blocks * (size - 1) ** 0.5)

    def compute_moments(self) -> tuple[Floats, Floats]:
        if not self.is_complete:  # there is no closed form, and NaN selects resampling
            unknown = np.full(len(self.scores), np.nan)
            return unknown, unknown
        return moments.compute_block_moments(self._split_into_blocks(self.scores))

    def compute_third_moment_and_bound(
        self, indices: Integers
    ) -> tuple[Floats, Floats]:
        blocks = self._split_into_blocks(self.scores[indices])
        return moments.compute_block_third_moment_and_bound(blocks)

    def measure_discreteness(self) -> Discreteness:
        level_count = count_ties(self.scores, signed=False).distinct
        nonzero_count = self.scores.any(axis=-1).sum(axis=-1)
        return Discreteness(level_count, nonzero_count / self.sizes.mean() / 2)

    def compute_row_order(
        self, index: int, tie_breaker: Floats | None = None
    ) -> Integers:
        """Order the rows by block size, by canonical block order, and then by cell.

        An (n,) `tie_breaker` orders replicates that have equal scores.
        """
        scores = self.scores[index]
        tested = self.hypothesis.tested
        blocks = self.hypothesis.blocks
        projection = self.hypothesis.project(scores)
        # Contributions to the statistic distinguish blocks whose terms cancel.
        contributions = np.vecdot(tested @ projection, scores)
        row_terms = compute_row_kronecker(tested, scores)
        features = np.column_stack([row_terms, np.abs(contributions)])
        block_features = sum_by_code(features, blocks)
        total = block_features.sum(axis=0, keepdims=True)
        block_order = compute_rotation_invariant_order(
            block_features, total, labelled=True
        )
        sort_keys: list[Floats | Integers] = [
            block_order.argsort()[blocks],
            self.sizes[blocks],
        ]
        cells = self.hypothesis.cells
        if cells[-1] < self.n - 1:
            # Order replicates too. A row and its reflection differ in contribution.
            row_ranks = compute_rotation_invariant_order(scores, projection).argsort()
            sort_keys = [contributions.round(9), cells, *sort_keys]
            if tie_breaker is not None:
                sort_keys.insert(0, tie_breaker)
            sort_keys.insert(0, row_ranks)
        return np.lexsort(sort_keys)

    def build_resampler(self, index: int) -> Resampler:
        order = self.compute_row_order(index)
        scores = self.scores[index][order]
        operands = (self.hypothesis.tested[order], scores, self.hypothesis.effective_n)
        return Resampler(
            self.scheme, _compute_permuted_statistics, operands, scores.size
        )


def compute_unit_terms(scored: ScoredSample, hypothesis: Hypothesis) -> Floats:
    """Return each cluster's, block's or row's term of sqrt(n) T'S, flattened.

    The shape is (stack, unit_count, qp). The statistic is the squared norm of the sum.
    """
    scores = scored.compute_unit_scores() * hypothesis.effective_n**0.5
    if hypothesis.blocks is None:
        products = compute_row_kronecker(hypothesis.tested, scores)
        return sum_by_code(products, hypothesis.clusters)
    # Scores sum to zero in each block, so only their sums by group are needed.
    units = hypothesis.blocks if hypothesis.clusters is None else hypothesis.clusters
    group_count = len(hypothesis.sizes)
    used_cells, cells = np.unique(
        units * group_count + hypothesis.groups, return_inverse=True
    )
    stack_size, _, p = scores.shape
    unit_count = units.max() + 1
    sums = np.zeros((stack_size, unit_count * group_count, p))
    sums[:, used_cells] = sum_by_code(scores, cells)
    terms = hypothesis.contrasts.T @ sums.reshape(
        stack_size, unit_count, group_count, p
    )
    return terms.reshape(stack_size, unit_count, -1)


def build_permutation_null(
    scored: ScoredSample, hypothesis: Hypothesis
) -> NullDistribution:
    """Build the distribution that is exact if all errors have one distribution."""
    if hypothesis.has_symmetric_terms:
        return SignFlipNull(compute_unit_terms(scored, hypothesis))
    scores = scored.compute_unit_scores()
    if isinstance(hypothesis, GroupHypothesis):
        return GroupPermutationNull(scores, hypothesis)
    if hypothesis.blocks is not None:
        return BlockPermutationNull(scores, hypothesis)
    stacked_shape = (len(scores), *hypothesis.tested.shape)
    return PairingNull(np.broadcast_to(hypothesis.tested, stacked_shape), scores)


def compute_min_permutation_pvalue(hypothesis: Hypothesis) -> float:
    """Return the smallest p-value of permuting the groups, within any blocks."""
    if hypothesis.blocks is None:
        return compute_min_group_pvalue(hypothesis.sizes.tolist())
    no_scores = np.zeros((0, hypothesis.n, 1))
    return float(BlockPermutationNull(no_scores, hypothesis).compute_min_pvalue())


class RowPermutationLayout(NamedTuple):
    """A draw of `scheme` permutes ``rows[row_order]`` over ``design[design_order]``."""

    scheme: Scheme
    row_order: Integers
    design_order: Integers


def build_row_permutation_layout(
    scores: Floats, hypothesis: Hypothesis
) -> RowPermutationLayout:
    """Order the (1, n, p) scores of a group or block design for permutation."""
    if isinstance(hypothesis, GroupHypothesis):
        scheme = GroupPermutations(hypothesis.n, tuple(hypothesis.sizes.tolist()))
        row_order = GroupPermutationNull(scores, hypothesis).compute_row_order(0)
        design_order = hypothesis.groups.argsort(kind="stable")
        return RowPermutationLayout(scheme, row_order, design_order)
    null = BlockPermutationNull(scores, hypothesis)
    order = null.compute_row_order(0)
    return RowPermutationLayout(null.scheme, order, order)
