"""An F approximation to |T'S|^2 that lets each group have its own scatter.

With V the covariance of T'S, the statistic is asymptotically a weighted sum of
chi-squared variables, with cumulants tr V, 2 tr V^2 and 8 tr V^3. This is the
ANOVA-type statistic of Brunner, Dette and Munk (1997), with a third moment as in Zhang
(2005). For one column and two groups it is Welch's test of means, and Brunner and
Munzel's of ranks.

V is approximated by the Kronecker product of Omega, the q x q scatter of the units'
loadings, and Sigma, the scatter of their directions. The *concentration* of a matrix is
``tr A^2 / (tr A)^2``, the reciprocal of its effective rank.
"""

from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..._numerics.grouping import compute_smaller_gram
from ..._numerics.linalg import sum_squares, whiten_rows
from ..._numerics.rows import compute_row_norms
from ..._tolerances import (
    MIN_UNEXPLAINED_FRACTION,
    MIN_VARIANCE_FRACTION,
    UNDERFLOW_GUARD,
    ZERO_STATISTIC_ATOL,
)
from ..._types import Floats
from ...linear.hypothesis import Hypothesis
from ...linear.standardization import ScoredSample
from .moments import compute_block_moments, compute_block_third_moment_and_bound

Precision = TypeVar("Precision", np.float32, np.float64)


class GramSums(NamedTuple, Generic[Precision]):
    """Sums of a Gram matrix of scores, for B labelings of k groups."""

    sizes: NDArray[Precision]  # (k, 1)
    traces: NDArray[Precision]  # (stack, k, B): of each group's diagonal
    # Of the entries off the diagonal, and of their squares.
    within: NDArray[Precision]  # (2, stack, k, B): in each group
    overall: NDArray[Precision]  # (2, stack, 1)


def estimate_concentration(
    sums: GramSums[Precision],
    variance_fractions: NDArray[Precision],
    omega_concentration: NDArray[Precision],
    p: int,
    is_whitened: bool,
) -> NDArray[Precision]:
    """Estimate the concentration of Sigma, (stack, B), from the scores' inner products.

    For independent rows from groups g and h, the variance of the inner product is
    ``tr(Sigma_g Sigma_h)``, with any number of columns (Chen and Qin 2010). The values
    within groups are weighted by their (stack, k, B) `variance_fractions` of tr V. The
    value between groups has the weight of the products of different groups in
    tr Omega^2.

    Whitening multiplies the variance by ``(1 - g)^2 / (1 - h)`` in a group whose
    leverage is g, where h is the mean leverage.
    """
    sizes, traces, within, overall = sums
    n = float(sizes.sum())
    scales = traces / sizes
    if is_whitened:
        scales = scales * (1 - scales) / (1 - p / n) ** 0.5
    moments = within / np.maximum(sizes * (sizes - 1), 1)
    by_group = (moments[1] - moments[0] ** 2) / (scales**2 + ZERO_STATISTIC_ATOL)
    within_groups = (variance_fractions * by_group).sum(axis=1)

    first, second = overall - within.sum(axis=2)
    centered_squares = second - first**2 / (n * n - float((sizes**2).sum()))
    totals = scales * sizes
    products = totals.sum(axis=1) ** 2 - (totals**2).sum(axis=1)
    between_groups = centered_squares / (products + ZERO_STATISTIC_ATOL)
    within_weight = (variance_fractions**2).sum(axis=1) / omega_concentration
    # By the Cauchy-Schwarz inequality, the value between groups is the smaller one.
    reduction = np.maximum(1 - within_weight, 0) * np.maximum(
        within_groups - between_groups, 0
    )
    concentration: NDArray[Precision] = (within_groups - reduction).clip(1 / p, 1)
    return concentration


def convert_to_odds(
    traces: NDArray[Precision], reciprocal_ranks: NDArray[Precision]
) -> NDArray[Precision]:
    """Return ``V / (1 - V / s)``, for Pillai's traces V whose effective rank is s.

    Whitening bounds V by s. Its odds are unbounded, and about F distributed.
    """
    remainders = np.maximum(1 - traces * reciprocal_ranks, MIN_UNEXPLAINED_FRACTION)
    return np.asarray(traces / remainders)


def _sum_gram(scores: Floats) -> Floats:
    """Return the trace of SS', and the sums of its other entries and their squares."""
    squared_norms = np.einsum("snp,snp->sn", scores, scores)
    trace = squared_norms.sum(axis=1)
    total = sum_squares(np.ones((1, scores.shape[1])) @ scores)
    total_squares = sum_squares(compute_smaller_gram(scores))
    diagonal_squares = np.vecdot(squared_norms, squared_norms)
    return np.array([trace, total - trace, total_squares - diagonal_squares])


def _summarize_groups(
    loadings: Floats, scores: Floats, hypothesis: Hypothesis
) -> tuple[Floats, GramSums[np.float64]]:
    """Return each group's part of tr V, (stack, k), and the sums of the Gram matrix.

    That part is the sum of squares of the group's terms about their mean, times
    m / (m - 1) for m units. A unit's term is its loadings times its direction.
    """
    sizes = hypothesis.sizes
    variances = np.empty((len(scores), len(sizes)))
    by_group = np.empty((3, len(scores), len(sizes), 1))
    order = hypothesis.groups.argsort(kind="stable")
    for group, members in enumerate(np.split(order, sizes.cumsum()[:-1])):
        size = len(members)
        group_scores = scores.take(members, axis=1)
        group_loadings = loadings.take(members, axis=1)
        variance = sum_squares(group_loadings)
        if size > 1:
            norms = compute_row_norms(group_scores)[..., None] + UNDERFLOW_GUARD
            total = sum_squares((group_loadings / norms).mT @ group_scores)
            variance = np.maximum(size * variance - total, 0) / (size - 1)
        variances[:, group] = variance
        by_group[:, :, group, 0] = _sum_gram(group_scores)
    overall = _sum_gram(scores)[1:, :, None]
    group_sizes = sizes[:, None].astype(np.float64)
    return variances, GramSums(group_sizes, by_group[0], by_group[1:], overall)


def _compute_loading_moments(
    loadings: Floats, variances: Floats, contrast_count: int
) -> tuple[Floats, Floats]:
    """Return tr Omega^2 and tr Omega^3, for Omega scaled to the trace 1.

    One column of loadings for several contrasts means that the groups are taken as
    uncorrelated, so that Omega is diagonal.
    """
    if loadings.shape[-1] < contrast_count:
        eigenvalues = variances
    else:
        eigenvalues = np.asarray(np.linalg.eigvalsh(loadings.mT @ loadings), np.float64)
    fractions = eigenvalues / eigenvalues.sum(axis=1, keepdims=True)
    return (fractions**2).sum(axis=1), (fractions**3).sum(axis=1)


def _estimate_spectral_skewness(scores: Floats) -> Floats:
    """Estimate ``tr Sigma^3 / (tr Sigma^2)^1.5`` from products of different units."""
    _, variance = compute_block_moments(scores[:, :, None])
    third_moment, _ = compute_block_third_moment_and_bound(scores[:, :, None])
    return np.asarray(np.clip(third_moment / 8 / (variance / 2) ** 1.5, 0, 1))


def _allow_for_whitening(
    statistic: Floats,
    trace: Floats,
    omega_concentration: Floats,
    p: int,
    hypothesis: Hypothesis,
) -> tuple[Floats, Floats]:
    """Return the F ratio of whitened scores, and whitening's part of the error e.

    For equal scatter these give Pillai's F approximation, which is Hotelling's exact
    test for two groups.
    """
    residual_df = max(hypothesis.residual_df, 1)
    # The scatter within groups is what the statistic leaves of the total, p.
    within_fraction = np.maximum(1 - statistic / p, MIN_UNEXPLAINED_FRACTION)
    mean = trace / within_fraction * residual_df / (residual_df + hypothesis.df)
    reciprocal_rank = np.maximum(omega_concentration, 1 / p)
    ratio = convert_to_odds(statistic, reciprocal_rank) / convert_to_odds(
        mean, reciprocal_rank
    )
    rank = 1 / reciprocal_rank
    error_df = rank * np.maximum(residual_df - p + rank, 1)
    return ratio, p / omega_concentration / error_df


def compute_satterthwaite_pvalues(
    statistic: Floats,
    loadings: Floats,
    scored: ScoredSample,
    hypothesis: Hypothesis,
    *,
    limits_error_df: bool = False,
) -> Floats:
    """Return the p-value of ``statistic = |T'S|^2`` for each sample of a stack.

    `loadings` has shape (stack, N, q). With f2 and f3 the degrees of freedom
    that match the variance and the skewness,
    ``F = 1 + (statistic / tr V - 1) sqrt(f2 / f3)`` has f3 and f3 / e degrees of
    freedom. Here e is Satterthwaite's relative variance of the estimate of tr V.

    With `limits_error_df`, e is at least its value for equal scatter. Otherwise a small
    group whose variance is underestimated by chance also raises the degrees of freedom.
    """
    scores = whiten_rows(scored.values, scored.root)
    n = hypothesis.n
    p = scored.p
    is_whitened = scored.whitened and p > 1
    q = hypothesis.df
    variances, gram_sums = _summarize_groups(loadings, scores, hypothesis)
    error_dfs = np.maximum(hypothesis.sizes - 1, 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        trace = variances.sum(axis=1)
        fractions = variances / trace[:, None]
        second, third = _compute_loading_moments(loadings, variances, q)
        concentration = estimate_concentration(
            gram_sums, fractions[..., None], second[:, None], p, is_whitened
        )[:, 0]
        spectral_skewness = np.sqrt(concentration)
        if not is_whitened and p > 1:
            estimate = _estimate_spectral_skewness(scores)
            spectral_skewness = np.fmax(spectral_skewness, estimate)
        variance_df = 1 / (second * concentration)
        skewness_df = second**3 / (third * spectral_skewness) ** 2

        relative_error = (fractions**2 / error_dfs).sum(axis=1) / second
        if limits_error_df:
            equal_fractions = (1 - hypothesis.sizes / n) / q
            equal_error = (equal_fractions**2 / error_dfs).sum() * q
            relative_error = np.maximum(relative_error, equal_error)
        ratio = statistic / trace
        if is_whitened:
            ratio, added_error = _allow_for_whitening(
                statistic, trace, second, p, hypothesis
            )
            balanced_error = q / error_dfs.sum()  # included in `added_error`
            relative_error = (
                np.maximum(relative_error - balanced_error, 0) + added_error
            )
        ratio = 1 + (ratio - 1) * np.sqrt(variance_df / skewness_df)
        pvalues = special.fdtrc(
            skewness_df, skewness_df / relative_error, np.maximum(ratio, 0)
        )
    # Without variation within groups, any difference between them is significant.
    has_variance = trace > MIN_VARIANCE_FRACTION * statistic + ZERO_STATISTIC_ATOL
    return np.where(has_variance, pvalues, statistic < ZERO_STATISTIC_ATOL)
