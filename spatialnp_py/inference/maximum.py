"""P-values of single columns, adjusted by the distribution of the largest statistic.

The columns are scored as a stack of one-column samples. All receive the same
permutations or sign flips, which preserves their dependence: this is Westfall and
Young's single-step max-T method. Unpooled groups have no such transformations, and use
rotations for the dependence alone.
"""

import numpy as np

from .._numerics.linalg import sum_squares
from .._tolerances import UNDERFLOW_GUARD
from .._types import Floats, Workers
from ..linear.hypothesis import Hypothesis
from ..linear.standardization import ScoredSample
from .multiple_comparisons import adjust_by_rotations
from .pvalues.distributions import (
    build_row_permutation_layout,
    compute_permuted_cross_products,
    compute_unit_terms,
)
from .pvalues.options import PValueOptions
from .pvalues.permutation import compute_resampling_pvalue
from .pvalues.resampling import (
    Permutations,
    Resampler,
    SignFlips,
    compute_rotation_invariant_order,
)
from .pvalues.selection import InferencePlan, NullScheme, VarianceModel
from .pvalues.values import PValues


def _compute_flipped_maxima(flips: Floats, terms: Floats, q: int) -> Floats:
    """Return the largest column statistic for each row of `flips`.

    `terms` has shape (unit_count, p * q), with q consecutive entries for each column.
    """
    sums = (flips @ terms).reshape(len(flips), -1, q)
    return np.asarray(np.einsum("...i,...i->...", sums, sums).max(axis=1))


def _compute_permuted_maxima(
    orders: Permutations, tested: Floats, scores: Floats
) -> Floats:
    """Return ``max_k |tested' scores[order, k]|^2`` for each order."""
    products = compute_permuted_cross_products(orders, tested, scores)
    return np.asarray(np.square(products).sum(axis=2).max(axis=1))


def _build_flip_resampler(
    scored: ScoredSample, hypothesis: Hypothesis
) -> tuple[Floats, Resampler]:
    """Return the normalized column statistics, and a resampler of their maximum."""
    terms = compute_unit_terms(scored, hypothesis)
    q = hypothesis.df
    scale = q / (sum_squares(terms) + UNDERFLOW_GUARD)  # gives each column the mean q
    statistics = hypothesis.compute_statistic(scored) * scale
    terms = (terms * np.sqrt(scale)[:, None, None]).swapaxes(0, 1)
    terms = terms.reshape(len(terms), -1)
    # The maximum is not rotation invariant, so the order also depends on the L1 norms.
    features = np.column_stack([terms, np.abs(terms).sum(axis=1)])
    total = features.sum(axis=0, keepdims=True)
    terms = terms[compute_rotation_invariant_order(features, total)]
    scheme = SignFlips(len(terms))
    cost = max(terms.shape)
    return statistics, Resampler(scheme, _compute_flipped_maxima, (terms, q), cost)


def _build_permutation_resampler(
    scored: ScoredSample, hypothesis: Hypothesis
) -> tuple[Floats, Resampler]:
    """Return the pooled column statistics, and a resampler of their maximum."""
    statistics = hypothesis.compute_statistic(scored)
    scores = scored.compute_unit_scores().T  # from (p, n, 1) to (1, n, p)
    layout = build_row_permutation_layout(scores, hypothesis)
    tested = hypothesis.tested[layout.design_order] * hypothesis.effective_n**0.5
    operands = (tested, scores[0, layout.row_order])
    resampler = Resampler(
        layout.scheme, _compute_permuted_maxima, operands, scores.size
    )
    return statistics, resampler


def adjust_by_maximum(
    pvalues: Floats,
    scored: ScoredSample,
    hypothesis: Hypothesis,
    plan: InferencePlan,
    options: PValueOptions,
    workers: Workers,
) -> tuple[Floats, PValues]:
    """Return the statistics of m `scored` columns, and their adjusted `pvalues`.

    Unless resampling was requested, Bonferroni's bound replaces an adjusted p-value
    that is beyond the resolution of the resamples.
    """
    bonferroni = np.minimum(pvalues * len(pvalues), 1)
    is_pooled = plan.variance_model is VarianceModel.POOLED
    if not is_pooled and plan.null_scheme is not NullScheme.SIGN_FLIP:
        dimension = hypothesis.effective_n - hypothesis.n_nuisance
        by_rotations = adjust_by_rotations(
            pvalues, scored.values[..., 0].T, hypothesis.df, dimension, options, workers
        )
        adjusted = np.clip(by_rotations, pvalues, bonferroni)
        method = (
            "the columns' own p-values, adjusted for their correlations by rotations"
        )
        return hypothesis.compute_statistic(scored), PValues.from_values(
            adjusted, method
        )

    build_resampler = (
        _build_permutation_resampler if is_pooled else _build_flip_resampler
    )
    statistics, resampler = build_resampler(scored, hypothesis)
    largest = compute_resampling_pvalue(resampler, statistics.max(), options, workers)
    (draws,) = largest.resamples
    adjusted = draws.compute_pvalue(statistics)
    is_bound = draws.is_floor(adjusted)
    if options.method != "resample":
        is_refined = is_bound & (bonferroni < adjusted)
        adjusted = np.where(is_refined, bonferroni, adjusted)
        is_bound &= ~is_refined
    count = len(pvalues)
    methods = list(largest.methods) * count
    return statistics, PValues(
        np.maximum(adjusted, pvalues), methods, [draws] * count, is_bound
    )
